//! Gives each generic access a state space: by tracing its address, or else by testing it.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use super::dataflow;
use super::facts::Facts;
use crate::ir::Binary::{Add, And, Mul, Or, Shl, Sub, Xor};
use crate::ir::memory::{Access, Order, Space};
use crate::ir::{Builder, Def, Function, InstData, Op, Type, Unary, Value, Values, cfg};

/// No block has more.
const MAX_THREADS: u32 = 1024;

/// No offset or host pointer is this large, and every window is far larger.
const PLAIN_LIMIT: u64 = 1 << 57;

pub fn run(func: &mut Function) {
    let windows = windows(func);
    trace(func, &windows);
    expand(func, &windows);
}

/// The spaces whose generic addresses the kernel forms, if it has an access that they matter to.
pub fn windows(func: &Function) -> Vec<Space> {
    let mut formed = Vec::new();
    if !func.any_op(is_generic) {
        return formed;
    }
    for data in cfg::reverse_postorder(func).into_iter().map(|block| &func.blocks[block]) {
        let insts = data.insts.iter().map(|&inst| &func.insts[inst]);
        let args =
            insts.filter(|inst| !matches!(inst.op, Op::Compare(_))).flat_map(|inst| &inst.args);
        for value in args.copied().chain(data.terminator.uses()) {
            if let Some(bits) = func.as_const(value)
                && let Origin::Window(space) = Origin::of_constant(func.ty(value), bits)
                && !formed.contains(&space)
            {
                formed.push(space);
            }
        }
    }
    formed
}

/// Resolves the accesses whose space can be told from their address. Returns whether there was any.
pub fn trace(func: &mut Function, windows: &[Space]) -> bool {
    if !func.any_op(is_generic) {
        return false;
    }
    let origins = find_origins(func);
    let spaces: Vec<_> = (func.reachable_insts().map(|inst| &func.insts[inst]))
        .filter(|inst| is_generic(inst.op))
        .map(|inst| match origins[inst.args[0]] {
            Origin::Window(space) if allows(space, inst.op) => Some(space),
            Origin::Unknown if windows.iter().any(|&space| allows(space, inst.op)) => None,
            _ => Some(Space::Global),
        })
        .collect();
    let mut remaining = spaces.iter();
    Builder::rewrite_where(func, is_generic, |b, _, inst| {
        let access = inst.op.access()?;
        Some(access_in(b, (*remaining.next()?)?, inst, access))
    });
    spaces.iter().any(Option::is_some)
}

/// Makes each generic access test its address for each window. Returns whether there was any.
pub fn expand(func: &mut Function, windows: &[Space]) -> bool {
    if !func.any_op(is_generic) {
        return false;
    }
    let has_locals = func.any_op(|op| matches!(op, Op::LocalAddress(_)));
    Builder::rewrite_where(func, is_generic, |b, _, inst| {
        let access = inst.op.access()?;
        let possible =
            |&space: &Space| allows(space, inst.op) && (space != Space::Local || has_locals);
        let spaces: SmallVec<[Space; 3]> = windows.iter().copied().filter(possible).collect();
        Some(test_windows(b, &spaces, inst, access))
    });
    true
}

fn test_windows(b: &mut Builder, spaces: &[Space], inst: &InstData, access: Access) -> Values {
    let Some((space, window)) =
        spaces.first().and_then(|&space| Some((space, space.generic_window()?)))
    else {
        return access_in(b, Space::Global, inst, access);
    };
    let high = b.high(inst.args[0]);
    let inside = b.eq(high, window);
    b.if_else(
        inside,
        |b| access_in(b, space, inst, access),
        |b| test_windows(b, &spaces[1..], inst, access),
    )
}

fn is_generic(op: Op) -> bool {
    op.accesses(Space::Generic)
}

/// An access that its space does not allow is left to fault as a global one.
fn allows(space: Space, op: Op) -> bool {
    match space {
        Space::Param => matches!(op, Op::Load(_)),
        Space::Local => !matches!(op, Op::Atomic(..)),
        _ => true,
    }
}

fn access_in(b: &mut Builder, space: Space, inst: &InstData, access: Access) -> Values {
    let mut args = inst.args.clone();
    if space != Space::Global {
        args[0] = b.low(args[0]);
    }
    let order = match (space, access.order) {
        (Space::Local | Space::Param, _) | (Space::Shared, Order::Invariant) => Order::Weak,
        (_, order) => order,
    };
    b.inst(inst.op.with_access(Access { space, order, ..access }), &args)
}

/// What a B64 is as an address, or a B32 as the high word of one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Origin {
    /// No definition has been seen yet.
    #[default]
    Pending,
    /// None of its bits comes from a window's address, or from memory that could hold one.
    Clean,
    /// A global pointer or an offset.
    Plain,
    Window(Space),
    Unknown,
}

impl Origin {
    fn of_constant(ty: Type, bits: u64) -> Self {
        let address = if ty == Type::B64 { bits } else { bits << 32 };
        // Folding may have moved an address a little below its window.
        let high = (address.wrapping_add(1 << 31) >> 32) as u32;
        match Space::WINDOWED.into_iter().find(|space| space.generic_window() == Some(high)) {
            Some(space) => Self::Window(space),
            None if (bits as i64).unsigned_abs() < PLAIN_LIMIT => Self::Clean,
            None => Self::Unknown,
        }
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Pending, only) | (only, Self::Pending) => only,
            _ if self == other => self,
            (Self::Clean | Self::Plain, Self::Clean | Self::Plain) => Self::Plain,
            _ => Self::Unknown,
        }
    }
}

fn find_origins(func: &Function) -> SecondaryMap<Value, Origin> {
    let facts = Facts::new(func, MAX_THREADS);
    let insts = func.reachable_insts().map(|inst| &func.insts[inst]);
    let addresses = insts.filter(|inst| is_generic(inst.op)).map(|inst| inst.args[0]);
    dataflow::solve(func, addresses, |value, inputs, origins| {
        let origin = match func.def(value) {
            Def::Const(bits) => Origin::of_constant(func.ty(value), bits),
            Def::Param(_) => {
                inputs.iter().fold(Origin::Pending, |all, &arg| all.join(origins[arg]))
            }
            Def::Result(inst) => of_result(func, &facts, &func.insts[inst], origins),
        };
        match origin.join(origins[value]) {
            Origin::Unknown if is_small(func, &facts, value) => Origin::Plain,
            origin => origin,
        }
    })
}

fn is_small(func: &Function, facts: &Facts, value: Value) -> bool {
    let (least, greatest) = facts.signed(value);
    let limit = PLAIN_LIMIT >> (64 - func.ty(value).bits());
    least.unsigned_abs().max(greatest.unsigned_abs()) < limit
}

fn of_result(
    func: &Function,
    facts: &Facts,
    inst: &InstData,
    origins: &SecondaryMap<Value, Origin>,
) -> Origin {
    use Origin::{Clean, Pending, Plain, Unknown, Window};
    let origin = |index: usize| origins[inst.args[index]];
    let args = || inst.args.iter().map(|&arg| origins[arg]);
    match inst.op {
        Op::Select => origin(1).join(origin(2)),
        // The host cannot form a window's address.
        Op::Load(access) if access.space == Space::Param || access.order == Order::Invariant => {
            Clean
        }
        _ if !inst.op.is_pure() => Unknown,
        _ if args().any(|arg| arg == Pending) => Pending,
        _ if args().all(|arg| arg == Clean) => Clean,
        Op::Pack if origin(1) == Clean => Plain,
        Op::Pack => origin(1),
        Op::Unary(Unary::High) => origin(0),
        // These could put a window's address together from small pieces.
        Op::Binary(Shl | Mul) => Unknown,
        Op::Binary(op) if func.ty(inst.args[0]) == Type::B64 => {
            let high = |bits: u64| bits >> 32 == u32::MAX.into();
            let keeps_window = |other: usize| match op {
                Add => true,
                Sub => other == 1,
                And => high(facts.ones(inst.args[other])),
                Or | Xor => high(facts.zeros(inst.args[other])),
                _ => false,
            };
            match (origin(0), origin(1)) {
                (Clean | Plain, Clean | Plain) => Plain,
                (Window(space), Clean | Plain) if keeps_window(1) => Window(space),
                (Clean | Plain, Window(space)) if keeps_window(0) => Window(space),
                (Window(a), Window(b)) if a == b && op == Sub => Plain,
                _ => Unknown,
            }
        }
        _ => Unknown,
    }
}
