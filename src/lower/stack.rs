//! Local memory: a thread's variables, and the stack that recursion and `alloca` use.
//!
//! Only a recursive function keeps its variables on the stack. Any other's are objects of their
//! own, which the optimiser can move into registers.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::call::result_vars;
use super::declaration::{Declaration, MAX_PRIVATE_BYTES, check_alignment};
use super::scope::{Memory, Place};
use super::{Context, Result, Ty, immediate};
use crate::ir::memory::{Access, LocalObject, ObjectLayout, Space};
use crate::ir::{Block, Builder, FaultKind, Function, Op, Type, Value, Var};
use crate::syntax::{Diagnostic, Span};

/// CUDA's limit on a thread's stack, until a program sets another.
pub const DEFAULT_STACK_LIMIT: u64 = 1 << 10;

/// Programs set generous limits that they never reach, and a driver takes the room for every thread
/// that the device can hold.
const MAX_ROOM: u64 = 64 << 10;

/// The alignment of `alloca` where it names none.
const DEFAULT_ALIGN: u64 = 8;

pub struct Stack {
    object: Option<LocalObject>,
    /// How many bytes are in use.
    top: Var,
    capacity: Var,
    frame_bytes: u64,
    /// Variables before this one belong to the thread, not to a call.
    pub first_saved: Var,
    /// The frame of the function being lowered.
    pub frame: Frame,
    calls: Vec<Call>,
}

#[derive(Default)]
pub struct Frame {
    /// The frame's address, if the function is recursive.
    base: Option<Var>,
    used: u64,
    /// What was in use as each open scope began.
    marks: Vec<u64>,
    bytes: u64,
    align: u32,
    has_alloca: bool,
}

/// The empty blocks that run before and after a call.
struct Call {
    save: Block,
    restore: Block,
    /// The `call`, if the callee may run the caller again.
    reentrant: Option<Span>,
}

impl Frame {
    pub fn open_scope(&mut self) {
        self.marks.push(self.used);
    }

    pub fn close_scope(&mut self) {
        self.used = self.marks.pop().unwrap_or_default();
    }
}

impl Stack {
    pub fn new(b: &mut Builder) -> Self {
        Self {
            object: None,
            top: b.var(Type::B32),
            capacity: b.var(Type::B32),
            frame_bytes: 0,
            first_saved: b.func.vars.next_key(),
            frame: Frame::default(),
            calls: Vec::new(),
        }
    }

    pub fn note_call(&mut self, save: Block, restore: Block, reentrant: Option<Span>) {
        self.calls.push(Call { save, restore, reentrant });
    }
}

pub fn alloca(cx: &mut Context, ty: Ty) -> Result {
    cx.take("local");
    let d = cx.operand()?;
    let size = cx.source(ty)?;
    let align = cx.optional_operand().map_or(Ok(DEFAULT_ALIGN), immediate)?.max(DEFAULT_ALIGN);
    check_alignment(align, cx.span)?;
    let size = cx.min_u(size, MAX_PRIVATE_BYTES);
    let size = cx.resize(size, Ty::U32);
    cx.stack.frame.has_alloca = true;
    let address = cx.push(size, align as u32);
    cx.write(d, ty, address)
}

pub fn stacksave(cx: &mut Context, ty: Ty) -> Result {
    let d = cx.operand()?;
    let top = cx.stack.top;
    let top = cx.get(top);
    cx.write(d, ty, top)
}

pub fn stackrestore(cx: &mut Context, ty: Ty) -> Result {
    let saved = cx.source(ty)?;
    let (top, saved) = (cx.stack.top, cx.resize(saved, Ty::U32));
    cx.set(top, saved);
    Ok(())
}

impl Context<'_> {
    pub(super) fn allocate_local(&mut self, declared: &Declaration) -> Result<Memory> {
        let frame = &mut self.stack.frame;
        let Some(base) = frame.base else {
            let layout = ObjectLayout { bytes: declared.bytes as u32, align: declared.align };
            return Ok(declared.at(Place::Local(self.func.locals.push(layout))));
        };
        let offset = declared.append_to(&mut frame.used) as u32;
        frame.bytes = frame.bytes.max(frame.used);
        frame.align = frame.align.max(declared.align);
        if self.stack.frame_bytes + frame.bytes > MAX_PRIVATE_BYTES {
            return Err(Diagnostic::new(declared.name, "the call stack is too large"));
        }
        Ok(declared.at(Place::Indirect { base, offset }))
    }

    pub(super) fn begin_frame(&mut self) {
        let is_recursive = self.graph.is_recursive(self.activation().function);
        self.stack.frame =
            Frame { base: is_recursive.then(|| self.var(Type::B32)), ..Frame::default() };
    }

    /// Fills the activation's entry, which leads to `start`, and its exit.
    pub(super) fn end_frame(&mut self, start: Block) {
        let frame = std::mem::take(&mut self.stack.frame);
        let (entry, exit, top) = (self.activation().entry, self.activation().exit, self.stack.top);
        if frame.bytes > 0 || frame.has_alloca {
            let callers_top = self.var(Type::B32);
            self.copy_var_in(entry, top, callers_top);
            self.copy_var_in(exit, callers_top, top);
        }
        self.block = entry;
        if let Some(base) = frame.base.filter(|_| frame.bytes > 0) {
            self.stack.frame_bytes += frame.bytes;
            let bytes = self.b32(frame.bytes);
            let address = self.push(bytes, frame.align);
            self.set(base, address);
        }
        self.jump(start);
    }

    fn copy_var_in(&mut self, block: Block, from: Var, to: Var) {
        self.block = block;
        let value = self.get(from);
        self.set(to, value);
    }

    /// Gives the stack its size, now that every frame is known. It has one frame of each recursive
    /// function and room for more than CUDA's `limit`, since our frames are larger than its own.
    pub(super) fn finish_stack(&mut self, limit: u64) {
        if let Some(object) = self.stack.object {
            let room = limit.saturating_add(DEFAULT_STACK_LIMIT).saturating_mul(2).min(MAX_ROOM);
            let bytes = (room + self.stack.frame_bytes).next_multiple_of(16) as u32;
            self.func.locals[object].bytes = bytes;
            let capacity = self.stack.capacity;
            self.set(capacity, bytes);
        }
    }

    /// The address of the byte at `offset` in the stack.
    fn stack_address(&mut self, offset: Value, align: u32) -> Value {
        let fresh = ObjectLayout { bytes: 0, align };
        let object = self.stack.object.unwrap_or_else(|| self.func.locals.push(fresh));
        self.stack.object = Some(object);
        self.func.locals[object].align = self.func.locals[object].align.max(align);
        let base = self.value(Op::LocalAddress(object), &[]);
        self.add(base, offset)
    }

    /// Takes room on the stack, and returns its address. The top stays a multiple of 4.
    fn push(&mut self, bytes: Value, align: u32) -> Value {
        let Stack { top, capacity, .. } = self.stack;
        let used = self.get(top);
        let start = self.round_up(used, align);
        let end = self.add(start, bytes);
        let end = self.round_up(end, 4);
        let capacity = self.get(capacity);
        let overflows = self.gt_u(end, capacity);
        self.abort_if(overflows, FaultKind::StackOverflow);
        self.set(top, end);
        self.stack_address(start, align)
    }

    fn round_up(&mut self, value: Value, align: u32) -> Value {
        let raised = self.add(value, align - 1);
        self.and(raised, -i64::from(align))
    }

    /// Makes each reentrant call push the variables that its caller reads later, and pop them.
    pub(super) fn save_registers_across_calls(&mut self) {
        let calls = std::mem::take(&mut self.stack.calls);
        if calls.iter().all(|call| call.reentrant.is_none()) {
            return;
        }
        let mut live = live_after_calls(self.func, &calls, self.reads_on_return());
        for Call { save, restore, reentrant } in calls {
            let Some(span) = reentrant else { continue };
            self.span = span;
            let mut vars = live.remove(&restore).unwrap_or_default();
            vars.retain(|&var| var >= self.stack.first_saved);
            self.insert_in(save, |cx| cx.push_vars(&vars));
            self.insert_in(restore, |cx| cx.pop_vars(&vars));
        }
    }

    /// What is read once each activation reaches its exit.
    fn reads_on_return(&self) -> Vec<(Block, Var)> {
        let mut reads = Vec::new();
        for activation in self.calls.activations.values() {
            reads.push((activation.exit, activation.return_site));
            let results = self.program.links.functions[activation.function].results.len();
            let results = activation.formals.get(..results).unwrap_or_default();
            reads.extend(result_vars(results).map(|var| (activation.exit, var)));
        }
        reads
    }

    fn insert_in(&mut self, block: Block, build: impl FnOnce(&mut Self)) {
        let terminator = std::mem::take(&mut self.func.blocks[block].terminator);
        self.block = block;
        build(self);
        self.terminate(terminator);
    }

    fn saved_bytes(&self, vars: &[Var]) -> u32 {
        vars.iter().map(|&var| self.func.vars[var].bits().div_ceil(32) * 4).sum()
    }

    fn push_vars(&mut self, vars: &[Var]) {
        let bytes = self.saved_bytes(vars);
        self.stack.frame_bytes += u64::from(bytes);
        let bytes = self.b32(bytes);
        let mut address = self.push(bytes, 4);
        for &var in vars {
            let value = self.get(var);
            let words = match self.ty(value) {
                Type::Pred => vec![self.select32(value, 1, 0)],
                Type::B32 => vec![value],
                Type::B64 => vec![self.low(value), self.high(value)],
            };
            for word in words {
                self.store(Access::weak(Space::Local, 4), address, &[word]);
                address = self.add(address, 4);
            }
        }
    }

    fn pop_vars(&mut self, vars: &[Var]) {
        let (top, bytes) = (self.stack.top, self.saved_bytes(vars));
        let end = self.get(top);
        let start = self.sub(end, bytes);
        self.set(top, start);
        let mut address = self.stack_address(start, 4);
        let mut next_word = |cx: &mut Self| {
            let word = cx.load(Access::weak(Space::Local, 4), address)[0];
            address = cx.add(address, 4);
            word
        };
        for &var in vars {
            let word = next_word(self);
            let value = match self.func.vars[var] {
                Type::Pred => self.ne(word, 0),
                Type::B32 => word,
                Type::B64 => {
                    let high = next_word(self);
                    self.pack(word, high)
                }
            };
            self.set(var, value);
        }
    }
}

/// The variables that are live at each call's `restore` block, with every call stepped over.
fn live_after_calls(
    func: &Function,
    calls: &[Call],
    mut reads: Vec<(Block, Var)>,
) -> FxHashMap<Block, Vec<Var>> {
    let mut predecessors = SecondaryMap::<Block, Vec<Block>>::new();
    let mut written = FxHashSet::default();
    for (block, data) in &func.blocks {
        data.terminator.edges().iter().for_each(|edge| predecessors[edge.block].push(block));
        for &inst in &data.insts {
            match func.insts[inst].op {
                Op::SetVar(var) => _ = written.insert((block, var)),
                Op::GetVar(var) if !written.contains(&(block, var)) => reads.push((block, var)),
                _ => {}
            }
        }
    }
    for call in calls {
        predecessors[call.restore] = vec![call.save];
    }
    let mut live: FxHashMap<_, _> = calls.iter().map(|call| (call.restore, Vec::new())).collect();
    let mut live_in = FxHashSet::default();
    while let Some((block, var)) = reads.pop() {
        if live_in.insert((block, var)) {
            live.entry(block).and_modify(|vars| vars.push(var));
            let earlier = predecessors[block].iter().map(|&predecessor| (predecessor, var));
            reads.extend(earlier.filter(|read| !written.contains(read)));
        }
    }
    live
}
