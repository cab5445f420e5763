//! Decides when a block suspends, and tells the runtime why.

use crate::ir::memory::{AtomicOp, status};
use crate::ir::{Block, Builder, Function, Op, Special, Type, Value, Var};
use crate::passes::accesses::status_word;

/// The rounds in a row that a block waits for other blocks before it makes way for them.
const PATIENCE: u32 = 512;
/// The same for all such rounds of a dispatch, since short waits may be the steps of a long one.
const TOTAL_PATIENCE: u32 = 64 * PATIENCE;
/// The rounds between suspensions, when they are forced.
const FORCED_PATIENCE: u32 = 4;

/// What a meeting found of the block.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// Whether the region has any wait that may end the dispatch.
    pub may_suspend: bool,
    pub has_moved: Value,
    pub waits_for_others: Value,
    /// Whether a thread has spent its budget.
    pub is_spent: Value,
}

/// What a block keeps count of within one dispatch.
pub(super) struct Patience {
    pub is_forced: bool,
    in_a_row: Var,
    in_all: Var,
    has_moved: Var,
}

impl Patience {
    pub fn new(func: &mut Function, is_forced: bool) -> Self {
        let [in_a_row, in_all] = [(); 2].map(|()| func.vars.push(Type::B32));
        Self { is_forced, in_a_row, in_all, has_moved: func.vars.push(Type::Pred) }
    }

    /// Ends a round with a jump to `header`, in this dispatch or in the next.
    pub fn go_round(&self, b: &mut Builder, standing: Standing, header: Block) {
        let (runs_out, suspending) = (self.runs_out(b, standing), b.func.add_block());
        b.branch(runs_out, suspending, header);
        b.block = suspending;
        self.suspend(b, standing);
        b.jump(header);
    }

    /// Notes that the block has come through a region.
    pub fn leave(&self, b: &mut Builder) {
        b.set(self.in_a_row, 0);
        b.set(self.has_moved, true);
    }

    /// Counts a round, and returns whether it was the dispatch's last.
    fn runs_out(&self, b: &mut Builder, standing: Standing) -> Value {
        let forced = self.is_forced;
        let [in_a_row, in_all, had_moved] =
            [self.in_a_row, self.in_all, self.has_moved].map(|var| b.get(var));
        let counts = b.or(standing.waits_for_others, forced);
        let (longer, step) = (b.add(in_a_row, 1), b.select32(counts, 1, 0));
        let (in_a_row, in_all) = (b.select(counts, longer, 0), b.add(in_all, step));
        let has_moved = b.or(had_moved, standing.has_moved);
        b.set(self.in_a_row, in_a_row);
        b.set(self.in_all, in_all);
        b.set(self.has_moved, has_moved);
        let is_long = b.eq(in_a_row, if forced { FORCED_PATIENCE } else { PATIENCE });
        let is_often = b.eq(in_all, TOTAL_PATIENCE);
        let is_tired = b.or(is_long, is_often);
        b.or(is_tired, standing.is_spent)
    }

    /// Suspends, and starts the counts of the next dispatch.
    fn suspend(&self, b: &mut Builder, standing: Standing) {
        let has_moved = b.get(self.has_moved);
        let moved = b.select32(has_moved, status::SUSPENDED | status::MOVED, status::SUSPENDED);
        let spent = b.select32(standing.is_spent, status::SPENT, 0);
        let flags = b.or(moved, spent);
        report(b, flags);
        b.inst(Op::Suspend, &[]);
        b.set(self.in_a_row, 0);
        b.set(self.in_all, 0);
        b.set(self.has_moved, false);
    }
}

/// Reports a suspension that the whole block makes outside a region, for having spent its budget.
pub(super) fn report_spent(b: &mut Builder) {
    let flags = b.b32(status::SUSPENDED | status::MOVED | status::SPENT);
    report(b, flags);
}

/// Sets flags in [`status::PROGRESS`], for the whole block.
pub(super) fn report(b: &mut Builder, flags: Value) {
    let (thread, zero) = (b.special(Special::ThreadIndex), b.b32(0));
    let is_first = b.eq(thread, 0);
    b.if_then(is_first, |b| {
        _ = b.atomic(AtomicOp::Or, status_word(status::PROGRESS), zero, &[flags])
    });
}
