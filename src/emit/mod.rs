//! IR to a naga module.
//!
//! Emission makes no choices about PTX: the passes have left only operations with a direct form.
//! What it does decide is how byte-addressed accesses map to typed views (`views`), and which values
//! must travel through variables because naga scopes them by statement (`body`).

mod body;
mod builder;
mod float;
mod inputs;
mod integer;
mod interface;
mod library;
mod memory;
mod pairs;
mod params;
mod staging;
mod stand_ins;
mod subgroup;
mod subroutines;
mod views;
pub mod write;

pub use interface::{ENTRY_POINT, Interface, Resource};
pub(crate) use memory::Transfer;
pub(crate) use subgroup::{native_mma, native_tiles};
pub(crate) use views::{BYTE_VIEW_SUFFIX, SHARED_VIEW_PREFIX};

use cranelift_entity::SecondaryMap;
use naga::{Handle, Scalar};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::builder::{Builder, Expr};
use crate::ir::{Def, Function, InstData, Op, Type, Value};
use crate::passes::Legalized;
use crate::target::Target;

/// Builds the shader for a kernel that has been through the passes.
pub fn emit(kernel: &Legalized, target: &Target) -> (naga::Module, Interface) {
    let func = &kernel.function;
    let mut interface = Interface::new(kernel, target);
    let mut emitter = Emitter {
        func,
        subroutines: subroutines::Subroutines::new(func),
        target,
        interface: &interface,
        b: Builder::default(),
        library: library::Importer::default(),
        stand_ins: FxHashMap::default(),
        views: views::Views::new(func, target),
        inputs: inputs::Inputs::default(),
        stage: None,
        values: func.value_table(Place::Undefined),
    };
    let pairs =
        (!target.int64).then(|| pairs::Pairs::import(&mut emitter.library, &mut emitter.b.module));
    emitter.stage = func.staging.map(|area| emitter.declare_stage(area));
    emitter.body(&kernel.structure);
    let repeated = emitter.views.repeated_bindings;
    let mut module = emitter.b.finish(kernel.threads);
    if let Some(pairs) = pairs {
        pairs.split(&mut module);
    }
    interface.bindings.extend(repeated);
    (module, interface)
}

type Exprs = SmallVec<[Expr; 4]>;

/// Where a use finds a value.
#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Undefined,
    Expression(Expr),
    /// A variable, for a value that is used outside the statement that defines it.
    Variable(Handle<naga::Expression>, Scalar),
}

struct Emitter<'a> {
    /// The kernel, or the subroutine that is being emitted.
    func: &'a Function,
    subroutines: subroutines::Subroutines<'a>,
    target: &'a Target,
    interface: &'a Interface,
    b: Builder,
    library: library::Importer,
    stand_ins: FxHashMap<String, Handle<naga::Function>>,
    views: views::Views,
    inputs: inputs::Inputs,
    stage: Option<staging::Stage>,
    values: SecondaryMap<Value, Place>,
}

/// The naga type that carries a value's bits.
fn bits_of(ty: Type) -> Scalar {
    match ty {
        Type::Pred => Scalar::BOOL,
        Type::B32 => Scalar::U32,
        Type::B64 => Scalar::U64,
    }
}

impl Emitter<'_> {
    /// A value in whichever type it was computed.
    fn value(&mut self, value: Value) -> Expr {
        match (self.func.def(value), self.values[value]) {
            (Def::Const(bits), _) => self.b.constant(bits_of(self.func.ty(value)), bits),
            (_, Place::Expression(expr)) => expr,
            (_, Place::Variable(pointer, scalar)) => self.b.load(pointer, scalar),
            (_, Place::Undefined) => unreachable!("{value} is used before it is defined"),
        }
    }

    /// A value's bits, read as `scalar`.
    fn value_as(&mut self, value: Value, scalar: Scalar) -> Expr {
        if let Some(bits) = self.func.as_const(value) {
            return self.b.constant(scalar, bits);
        }
        let expr = self.value(value);
        self.b.bitcast(expr, scalar)
    }

    /// A value as a `bool`, `u32` or `u64`.
    fn bits(&mut self, value: Value) -> Expr {
        self.value_as(value, bits_of(self.func.ty(value)))
    }

    fn call(&mut self, name: &str, args: &[Value], results: &[Type]) -> Exprs {
        let function = self.library.import(name, &mut self.b.module);
        let args: Exprs = args.iter().map(|&arg| self.bits(arg)).collect();
        let result = self.b.call(function, &args, bits_of(results[0]));
        self.b.components(result, results.len())
    }

    /// Emits an instruction and returns its results.
    fn instruction(&mut self, inst: &InstData) -> Exprs {
        let args = &inst.args[..];
        match inst.op {
            Op::Unary(op) => smallvec![self.unary(op, args[0])],
            Op::Binary(op) => smallvec![self.binary(op, args[0], args[1])],
            Op::Compare(op) => smallvec![self.compare(op, args[0], args[1])],
            Op::Select => smallvec![self.select(args[0], args[1], args[2])],
            Op::Pack => smallvec![self.pack(args[0], args[1])],
            Op::Float(op) => smallvec![self.float(op, args)],
            Op::Call(routine) => self.call(routine.name, args, routine.results),
            Op::Invoke(callee) => self.invoke(callee, args),
            Op::Special(special) => smallvec![self.special(special)],
            Op::Input(input) => smallvec![self.input(input)],
            Op::Load(access) => self.load(access, args[0]),
            Op::Store(access) => self.store(access, args[0], &args[1..]),
            Op::Atomic(op, access) => smallvec![self.atomic(op, access, args[0], &args[1..])],
            Op::Fence(_) => self.fence(),
            Op::Subgroup(op) => self.subgroup(op, args),
            Op::LocalAddress(_)
            | Op::VariableOffset(_)
            | Op::GetVar(_)
            | Op::SetVar(_)
            | Op::Barrier(_)
            | Op::Collective(_)
            | Op::Aligned(_)
            | Op::Yield(_)
            | Op::Suspend
            | Op::Part
            | Op::Gather
            | Op::Async(_)
            | Op::Request(_)
            | Op::Allocated
            | Op::Fault => unreachable!("the passes left {}", inst.op),
        }
    }
}
