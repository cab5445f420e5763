//! Writes a long sequence once for a kernel, and calls it from each operation that needs it.
//!
//! Written out at every operation, these would be most of a shader and of the time to compile it.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::Legalizer;
use super::bounds::{Bounds, Table};
use super::guard::{self, Origin};
use crate::ir::float::FloatOp;
use crate::ir::{Builder, Function, Op, Subroutine, SubroutineData, Type, Value, Values};

/// A sequence of a smaller [`size`] is worth more to the optimiser than a call would save.
const MIN_SIZE: usize = 12;

/// What a sequence depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Whole(FloatOp, SmallVec<[Operand; 3]>),
    /// The path of an operation that takes any operands.
    SlowPath(FloatOp),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Constant(u64),
    Within(Bounds),
}

/// What became of a sequence.
#[derive(Clone, Copy)]
enum Fate {
    Short,
    LongAndUsedOnce,
    Outlined(Op),
}

pub(super) struct Outliner {
    pub subroutines: PrimaryMap<Subroutine, SubroutineData>,
    fates: FxHashMap<Key, Fate>,
}

impl Outliner {
    /// The subroutines that a kernel has already keep their places.
    pub fn after(subroutines: PrimaryMap<Subroutine, SubroutineData>) -> Self {
        Self { subroutines, fates: FxHashMap::default() }
    }
}

/// A block costs about as much to compile as three instructions.
fn size(func: &Function) -> usize {
    func.insts.len() + 3 * func.blocks.len()
}

impl Legalizer<'_> {
    /// What `build` gives for `args`, as a call if the kernel has had the same long sequence before.
    ///
    /// Finished code has few of those, and its driver gains from seeing each in its place.
    pub(super) fn outlined_if_repeated(
        &mut self,
        op: FloatOp,
        args: &[Value],
        build: impl FnOnce(&mut Legalizer, &[Value]) -> Value,
    ) -> Value {
        if self.device.target.finishing.is_some() {
            return build(self, args);
        }
        let describe = |&arg: &Value| match self.func.as_const(arg) {
            Some(bits) => Operand::Constant(bits),
            None => Operand::Within(self.bounds(arg)),
        };
        let operands: SmallVec<[_; 3]> = args.iter().map(describe).collect();
        let key = Key::Whole(op, operands.clone());
        let call = match self.outliner.fates.get(&key) {
            Some(Fate::Short) => return build(self, args),
            Some(&Fate::Outlined(call)) => call,
            Some(Fate::LongAndUsedOnce) => self.outline(key, op, &operands, build),
            None => {
                let (before, result) = (size(self.func), build(self, args));
                let is_long = size(self.func) - before >= MIN_SIZE;
                let fate = if is_long { Fate::LongAndUsedOnce } else { Fate::Short };
                self.outliner.fates.insert(key, fate);
                return result;
            }
        };
        let variables = args.iter().filter(|&&arg| self.func.as_const(arg).is_none());
        let variables: Values = variables.copied().collect();
        self.value(call, &variables)
    }

    /// What `build` gives for `args`, as a call to the one such path that `op` has.
    pub(super) fn outlined_slow_path(
        &mut self,
        op: FloatOp,
        args: &[Value],
        build: impl FnOnce(&mut Legalizer, &[Value]) -> Value,
    ) -> Value {
        let key = Key::SlowPath(FloatOp { fusable: false, ..op });
        let call = match self.outliner.fates.get(&key) {
            Some(&Fate::Outlined(call)) => call,
            _ => self.outline(key, op, &vec![Operand::Within(Bounds::UNKNOWN); args.len()], build),
        };
        self.value(call, args)
    }

    /// Builds a subroutine that takes the operands that are not constant, and returns its call.
    fn outline(
        &mut self,
        key: Key,
        op: FloatOp,
        operands: &[Operand],
        build: impl FnOnce(&mut Legalizer, &[Value]) -> Value,
    ) -> Op {
        let (device, outliner) = (self.device, &mut *self.outliner);
        let typed = || operands.iter().copied().zip(op.arg_types().iter().copied());
        let variables = typed().filter(|(operand, _)| matches!(operand, Operand::Within(_)));
        let params: Vec<Type> = variables.map(|(_, ty)| ty).collect();
        let body = |b: &mut Builder, params: &[Value]| {
            let (mut table, mut params) = (Table::default(), params.iter());
            let argument = |(operand, ty)| match operand {
                Operand::Constant(bits) => b.func.constant(ty, bits),
                Operand::Within(bounds) => {
                    let &param = params.next().expect("each variable has a parameter");
                    table.set(param, bounds);
                    param
                }
            };
            let args: Values = typed().map(argument).collect();
            let builder = Builder { func: b.func, block: b.block, span: b.span };
            let mut legalizer = Legalizer { builder, device, table: &mut table, outliner };
            let result = build(&mut legalizer, &args);
            b.block = legalizer.block;
            smallvec![result]
        };
        let mut data = SubroutineData::new(name(&key), self.builder.span, &params, body);
        guard::place_in_subroutine(&mut data.body, device, Origin::Unseen);
        let call = data.invocation(self.outliner.subroutines.next_key());
        self.outliner.subroutines.push(data);
        self.outliner.fates.insert(key, Fate::Outlined(call));
        call
    }
}

/// A name for those who read the shader. It need not be unique.
fn name(key: &Key) -> String {
    let (prefix, op) = match key {
        Key::Whole(op, _) => ("exact", op),
        Key::SlowPath(op) => ("scaled", op),
    };
    let text = format!("{prefix} {:?} {:?}", op.format, op.kind).to_lowercase();
    let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_")
}
