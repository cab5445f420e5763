//! State spaces, the addresses of variables, and address operands.

use rustc_hash::FxHashMap;

use super::declaration::MAX_PRIVATE_BYTES;
use super::scope::{Binding, Memory, Place};
use super::{Context, Result, Ty, special};
use crate::ir::memory::{Access, Space, Variable};
use crate::ir::sync::Barrier;
use crate::ir::{Builder, Input, Op, Special, Type, Value, Var};
use crate::syntax::ast::{Operand, OperandKind};
use crate::syntax::{Diagnostic, Span};

/// What the `%reserved_smem_offset` registers point to. Cooperative groups rely on this much.
pub const RESERVED_SHARED_BYTES: u32 = 288;

/// A state space as an instruction names it. A function's `.param` variables are local.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    /// The kernel's parameters.
    Param,
}

impl Segment {
    /// The IR's space for accesses to this one.
    pub fn space(self) -> Space {
        match self {
            Self::Generic => Space::Generic,
            Self::Global | Self::Const => Space::Global,
            Self::Shared => Space::Shared,
            Self::Local => Space::Local,
            Self::Param => Space::Param,
        }
    }

    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Const | Self::Param)
    }

    /// Whether threads can write there for one another.
    pub fn is_common(self) -> bool {
        matches!(self, Self::Generic | Self::Global | Self::Shared)
    }

    fn of(place: Place) -> Self {
        match place {
            Place::Global(_) => Self::Global,
            Place::Const(_) => Self::Const,
            Place::Shared { .. } | Place::DynamicShared { .. } => Self::Shared,
            Place::Parameter(_) => Self::Param,
            Place::Local(_) | Place::Indirect { .. } => Self::Local,
        }
    }

    /// Whether an instruction that names this space may name a variable that lies in `home`.
    fn admits(self, home: Self) -> bool {
        let is_private = |segment| matches!(segment, Self::Param | Self::Local);
        self == home || self == Self::Generic || (is_private(self) && is_private(home))
    }
}

/// Where the shared variables lie. Only those that the kernel uses take room.
pub struct SharedLayout {
    offsets: FxHashMap<Span, u64>,
    bytes: u64,
    dynamic_align: u32,
    /// The bytes before the dynamic array, which are known only once everything is lowered.
    pub dynamic_start: Var,
}

impl SharedLayout {
    pub fn new(b: &mut Builder) -> Self {
        let dynamic_start = b.var(Type::B32);
        Self { offsets: FxHashMap::default(), bytes: 0, dynamic_align: 16, dynamic_start }
    }
}

impl<'a> Context<'a> {
    /// Takes the state space, where a bare `.param` means the kernel's parameters.
    pub(super) fn take_segment(&mut self) -> Segment {
        let named = self.choose(&[
            ("global", Segment::Global),
            ("const", Segment::Const),
            ("shared", Segment::Shared),
            ("shared::cta", Segment::Shared),
            ("shared::cluster", Segment::Shared),
            ("local", Segment::Local),
            ("param", Segment::Param),
            ("param::entry", Segment::Param),
            ("param::func", Segment::Local),
        ]);
        named.unwrap_or(Segment::Generic)
    }

    /// Evaluates `[a+4]` or `a[1]` to an address in the [`Segment::space`] of the segment returned.
    /// That is `named`, unless a variable says better.
    pub(super) fn address(
        &mut self,
        operand: &Operand<'a>,
        named: Segment,
    ) -> Result<(Segment, Value)> {
        let error = |message: &str| Diagnostic::new(operand.span, message);
        let (base, offset) = match operand.kind {
            OperandKind::Address { base, offset } => (base.map(|base| base.text), offset),
            OperandKind::Element { name, .. } => (Some(name), 0),
            _ => return Err(error("expected an address in brackets")),
        };
        let segment = match base.and_then(|name| self.lookup(name)) {
            Some(Binding::Memory(memory)) => Segment::of(memory.place),
            _ => named,
        };
        if !named.admits(segment) {
            return Err(error("this variable lies in another state space"));
        }
        let start = match (&operand.kind, base) {
            (OperandKind::Element { .. }, _) => self.symbol_value(operand)?,
            (_, Some(name)) => self.named_value(name, None, operand.span)?,
            (_, None) => self.b64(0),
        };
        let is_wide = matches!(segment, Segment::Generic | Segment::Global);
        let start = match self.ty(start) {
            Type::Pred => return Err(error("a predicate is not an address")),
            Type::B32 if is_wide => return Err(error("32-bit addressing is not supported")),
            _ if is_wide => start,
            _ => self.resize(start, Ty::U32),
        };
        let address = self.displace(start, offset);
        Ok((segment, if segment == Segment::Const { self.in_data(address) } else { address }))
    }

    /// Takes an address in global memory.
    pub(super) fn global_operand(&mut self) -> Result<Value> {
        let operand = self.operand()?;
        Ok(self.address(operand, Segment::Global)?.1)
    }

    /// Takes an address in shared memory. It may be a generic one, whose low word is the same.
    pub(super) fn shared_operand(&mut self) -> Result<Value> {
        let operand = self.operand()?;
        Ok(self.address(operand, Segment::Shared)?.1)
    }

    /// Takes a state space, which must be shared or generic, and then a [`Self::shared_operand`].
    pub(super) fn take_shared_address(&mut self) -> Result<Value> {
        match self.take_segment() {
            Segment::Shared | Segment::Generic => self.shared_operand(),
            _ => Err(self.error(format!("`{}` works on shared memory", self.opcode()))),
        }
    }

    /// The generic address that a register holds, or that a variable has.
    pub(super) fn generic_address(&mut self, operand: &Operand<'a>) -> Result<Value> {
        let binding = match operand.kind {
            OperandKind::Name { name, .. } | OperandKind::Offset { name, .. } => self.lookup(name),
            _ => None,
        };
        let address = self.read(operand, Ty::U64)?;
        Ok(match binding {
            Some(Binding::Memory(memory)) => self.make_generic(Segment::of(memory.place), address),
            _ => address,
        })
    }

    /// The generic form of a B64 address in a state space.
    pub(super) fn make_generic(&mut self, segment: Segment, address: Value) -> Value {
        let offset = self.low(address);
        match segment.space().generic_window() {
            // Never folded, since passes look for the window to learn what a pointer may point to.
            Some(window) => {
                let window = self.b32(window);
                self.inst(Op::Pack, &[offset, window])[0]
            }
            None if segment == Segment::Const => self.in_data(offset),
            None => address,
        }
    }

    /// The value of a name, with any offset or index: a register's contents, a special register's,
    /// or the address of a variable or a function.
    pub(super) fn symbol_value(&mut self, operand: &Operand<'a>) -> Result<Value> {
        let error = |message: &str| Diagnostic::new(operand.span, message);
        match operand.kind {
            OperandKind::Name { name, selector } => self.named_value(name, selector, operand.span),
            OperandKind::Offset { name, offset } => {
                let base = self.integer_value(name, operand.span)?;
                Ok(self.displace(base, offset))
            }
            OperandKind::Element { name, index, offset } => {
                let Some(Binding::Memory(array)) = self.lookup(name) else {
                    return Err(error("expected an array"));
                };
                let base = self.address_of(array)?;
                let mut position = self.like(base, offset);
                if let Some(index) = index {
                    let index = self.integer_value(index.text, index.span)?;
                    let index = match (self.ty(index), self.ty(base)) {
                        (Type::B32, Type::B64) => self.sign_extend(index),
                        (Type::B64, Type::B32) => self.low(index),
                        _ => index,
                    };
                    position = self.add(index, position);
                }
                let bytes = self.mul(position, array.element_bytes);
                Ok(self.add(base, bytes))
            }
            _ => Err(error("expected a name")),
        }
    }

    pub(super) fn integer_value(&mut self, name: &'a str, span: Span) -> Result<Value> {
        let value = self.named_value(name, None, span)?;
        let is_integer = self.ty(value) != Type::Pred;
        is_integer.then_some(value).ok_or_else(|| Diagnostic::new(span, "expected an integer"))
    }

    fn named_value(&mut self, name: &'a str, selector: Option<&str>, span: Span) -> Result<Value> {
        let error = |problem: &str| Diagnostic::new(span, format!("`{name}` {problem}"));
        match self.lookup(name) {
            Some(_) if selector.is_some() => Err(error("takes no selector here")),
            Some(Binding::Memory(memory)) => self.address_of(memory),
            Some(Binding::Register(register)) if register.vars().count() == 1 => {
                Ok(self.contents_of(register.var()))
            }
            Some(Binding::Register(_)) => Err(error("is too wide to stand here")),
            None => match self.program.links.function(self.function().file, name) {
                Some(function) => Ok(self.b64(function.address())),
                None => special::read(self, name, selector).ok_or_else(|| match selector {
                    Some(selector) => error(&format!("is not declared, or has no `.{selector}`")),
                    None if special::read(self, name, Some("x")).is_some() => {
                        error("needs `.x`, `.y` or `.z`")
                    }
                    None if name.starts_with('%') => error("is not declared"),
                    None => error("is not declared, or no file defines it"),
                }),
            },
        }
    }

    /// A variable's address in its own state space.
    pub(super) fn address_of(&mut self, memory: Memory) -> Result<Value> {
        Ok(match memory.place {
            Place::Global(offset) => {
                let offset = match self.module_variable(offset, memory.bytes) {
                    Some(offset) => self.zero_extend(offset),
                    None => self.b64(offset),
                };
                let data = self.input64(Input::ModuleData);
                self.add(data, offset)
            }
            Place::Const(offset) => {
                self.module_variable(offset, memory.bytes).unwrap_or_else(|| self.b32(offset))
            }
            Place::Parameter(offset) => self.b32(offset),
            Place::Shared { declaration, align } => {
                let address = self.shared_variable(declaration, memory.bytes, align);
                if self.shared.bytes > MAX_PRIVATE_BYTES {
                    return Err(Diagnostic::new(declaration, "too much shared memory"));
                }
                address
            }
            Place::DynamicShared { align } => {
                self.shared.dynamic_align = self.shared.dynamic_align.max(align);
                self.value(Op::VariableOffset(Variable::DynamicShared), &[])
            }
            Place::Local(object) => self.value(Op::LocalAddress(object), &[]),
            Place::Indirect { base, offset } => {
                let base = self.get(base);
                self.displace(base, offset.into())
            }
        })
    }

    /// The address of a shared variable, which is given room on its first use.
    fn shared_variable(&mut self, declaration: Span, bytes: u64, align: u32) -> Value {
        let SharedLayout { offsets, bytes: used, .. } = &mut self.shared;
        let offset = *offsets.entry(declaration).or_insert_with(|| {
            let offset = used.next_multiple_of(align.into());
            *used = offset + bytes;
            offset
        });
        let (offset, bytes) = (offset as u32, bytes as u32);
        self.value(Op::VariableOffset(Variable::Shared { offset, bytes }), &[])
    }

    /// The address of what CUDA reserves, as a variable that the kernel's own name declares.
    pub(super) fn reserved_shared_memory(&mut self) -> Value {
        self.shared_variable(self.func.span, RESERVED_SHARED_BYTES.into(), 16)
    }

    /// Cooperative groups keep barriers there, and never initialise them.
    fn clear_reserved_shared_memory(&mut self) {
        let (start, thread) = (self.reserved_shared_memory(), self.special(Special::ThreadIndex));
        let (is_first, zero) = (self.eq(thread, 0), self.b32(0));
        self.if_then(is_first, |b| {
            for offset in (0..RESERVED_SHARED_BYTES).step_by(16) {
                let address = b.add(start, offset);
                b.store(Access::weak(Space::Shared, 16), address, &[zero; 4]);
            }
        });
        self.inst(Op::Barrier(Barrier::Sync), &[zero, zero]);
    }

    /// The offset of a module's variable, if its size is known and both fit in a B32.
    fn module_variable(&mut self, offset: u64, bytes: u64) -> Option<Value> {
        let (offset, bytes) = (offset.try_into().ok()?, bytes.try_into().ok()?);
        (bytes > 0).then(|| self.value(Op::VariableOffset(Variable::Module { offset, bytes }), &[]))
    }

    /// The global address of a B32 offset in the module's data.
    pub(super) fn in_data(&mut self, offset: Value) -> Value {
        let (data, offset) = (self.input64(Input::ModuleData), self.zero_extend(offset));
        self.add(data, offset)
    }

    pub(super) fn displace(&mut self, address: Value, offset: i64) -> Value {
        if offset == 0 { address } else { self.add(address, offset) }
    }

    /// Puts the dynamic array after the static variables. Call it at the kernel's entry.
    pub(super) fn finish_shared_memory(&mut self) {
        if self.shared.offsets.contains_key(&self.func.span) {
            self.clear_reserved_shared_memory();
        }
        let SharedLayout { bytes, dynamic_align, dynamic_start, .. } = self.shared;
        let start = bytes.next_multiple_of(dynamic_align.into()) as u32;
        self.func.shared_bytes = start;
        self.set(dynamic_start, start);
    }
}

/// Whether a generic address lies in a space's window.
pub fn is_in_window(b: &mut Builder, address: Value, space: Space) -> Value {
    let high = b.high(address);
    match space.generic_window() {
        Some(window) => b.eq(high, window),
        None => b.pred(false),
    }
}
