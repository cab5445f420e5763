//! The middle end. [`run`] lists its stages in order, and each of those its passes.

mod accesses;
mod aligned;
mod asynchronous;
mod bounds;
mod branches;
mod coarsen;
mod constant_halves;
mod dataflow;
mod dead;
mod exits;
mod facts;
mod fences;
mod float_atomics;
mod floats;
mod integer_guards;
mod layout;
mod locals;
mod lone_products;
mod loop_bounds;
mod loop_exits;
mod memcheck;
mod merge_accesses;
mod narrow;
mod optimize;
mod paired_halves;
mod params;
mod reducible;
mod shape;
mod simplify;
mod spaces;
mod specialize;
mod spill;
mod ssa;
pub mod structurize;
mod tensor;
mod thread_offsets;
mod tile_loads;
mod uniformity;
mod waits;
mod warp_synchronous;
mod warps;

pub use floats::choose_subnormal_mode;
pub use shape::Shape;

use self::asynchronous::{bulk, clusters, copies, elections, idle_barriers, mbarriers, requests};
use self::shape::SHARED_GRANULE;
use crate::ir::asynchronous::Async;
use crate::ir::heap::Rooms;
use crate::ir::memory::Space;
use crate::ir::sync::Collective;
use crate::ir::{self, Function, Op};
use crate::syntax::Diagnostic;
use crate::target::{Options, Target};

/// A kernel that is ready for emission.
pub struct Legalized {
    pub function: Function,
    pub structure: Vec<structurize::Node>,
    pub threads: u32,
    /// How many consecutive blocks along x a workgroup runs.
    pub blocks: u32,
    /// The number of the heap window in each slot.
    pub windows: Vec<u16>,
    /// The room that unchecked accesses rely on.
    pub rooms: Rooms,
}

/// Runs a pass, and then logs and verifies its result.
macro_rules! pass {
    ($pass:path, $func:ident $(, $arg:expr)*) => {{
        let started = std::time::Instant::now();
        let result = $pass($func $(, $arg)*);
        after_pass($func, stringify!($pass), started);
        result
    }};
}

fn after_pass(func: &Function, name: &str, started: std::time::Instant) {
    log::debug!("{name} took {:?}", started.elapsed());
    log::trace!("after {name}:\n{func}");
    if cfg!(debug_assertions)
        && let Err(broken) = ir::verify(func)
    {
        panic!("after {name}, {broken}");
    }
}

pub fn run(
    mut function: Function,
    shape: &Shape,
    target: &Target,
    options: &Options,
) -> Result<Legalized, Diagnostic> {
    let func = &mut function;
    let mut stages = Stages { shape, target, options, threads: shape.block.iter().product() };
    stages.find_values_and_spaces(func)?;
    let blocks = stages.combine_work(func);
    stages.expand_asynchronous_work(func)?;
    stages.settle_shared_memory(func);
    let (windows, rooms) = stages.make_safe(func);
    let threads = stages.fit_block_to_device(func)?;
    stages.legalize_operations(func);
    let structure = structurize::run(func)?;
    Ok(Legalized { function, structure, threads, blocks, windows, rooms })
}

fn has_asynchronous_work(func: &Function) -> bool {
    func.any_op(|op| matches!(op, Op::Async(_) | Op::Request(_)) || tensor::is_access(op))
}

#[derive(Clone, Copy)]
struct Stages<'a> {
    shape: &'a Shape,
    target: &'a Target,
    options: &'a Options,
    /// Those of a block, or once teams are formed, the teams of a workgroup.
    threads: u32,
}

impl Stages<'_> {
    fn optimizes(self) -> bool {
        !self.options.force.no_opt
    }

    fn tidy(self, func: &mut Function) {
        if self.optimizes() {
            pass!(optimize::run, func, self.threads);
        }
    }

    fn clear_up(self, func: &mut Function) {
        if self.optimizes() {
            pass!(optimize::clear_up, func);
        }
    }

    fn find_values_and_spaces(self, func: &mut Function) -> Result<(), Diagnostic> {
        let Self { shape, options, threads, .. } = self;
        pass!(ssa::run, func);
        pass!(specialize::coordinates, func, shape);
        // The memory checker traces addresses to variables and parameters.
        if !options.memcheck {
            pass!(layout::variables, func);
            pass!(specialize::arguments, func, shape);
        }
        pass!(reducible::within_limit, func)?;
        if self.optimizes() {
            pass!(optimize::promote, func, threads);
        }
        pass!(spaces::run, func);
        if options.memcheck {
            pass!(memcheck::run, func, shape);
            pass!(layout::variables, func);
        }
        // Optimising may have shown which parameter a load reads.
        let has_arguments = options.memcheck || func.any_op(|op| op.accesses(Space::Param));
        if has_arguments {
            pass!(specialize::arguments, func, shape);
        }
        if pass!(layout::locals, func)? || has_arguments {
            self.tidy(func);
        }
        Ok(())
    }

    /// Merges operations, accesses and threads. Returns the blocks that a workgroup then runs.
    fn combine_work(&mut self, func: &mut Function) -> u32 {
        let Self { shape, options, threads, .. } = *self;
        if pass!(aligned::run, func, threads) {
            // Expanding asynchronous work ends by tidying, which is soon enough.
            if has_asynchronous_work(func) { self.clear_up(func) } else { self.tidy(func) }
        }
        pass!(floats::contract, func);
        if self.optimizes()
            && pass!(merge_accesses::run, func, threads) | pass!(paired_halves::run, func)
        {
            self.tidy(func);
        }
        let workgroup = pass!(coarsen::run, func, shape, &options.force);
        self.threads = workgroup.invocations;
        pass!(specialize::dispatches, func);
        workgroup.blocks
    }

    /// Leaves plain accesses, barriers and waits.
    fn expand_asynchronous_work(self, func: &mut Function) -> Result<(), Diagnostic> {
        let Self { shape, target, threads, .. } = self;
        if !has_asynchronous_work(func) {
            return Ok(());
        }
        pass!(clusters::barriers, func, threads, shape.cluster_size(), shape.dynamic_shared_bytes);
        let has_changed = pass!(mbarriers::find_waits, func) | pass!(elections::run, func, threads);
        if has_changed || func.any_op(|op| matches!(op, Op::Request(_))) {
            self.tidy(func);
        }
        if pass!(tensor::chains::run, func) {
            self.clear_up(func);
            pass!(tensor::chains::run, func);
        }
        if pass!(requests::run, func, threads, target) {
            self.clear_up(func);
        }
        if self.optimizes() {
            pass!(idle_barriers::run, func, threads);
        }
        pass!(tensor::run, func, threads, target)?;
        pass!(bulk::run, func, threads, target, self.optimizes());
        pass!(copies::run, func, threads, self.optimizes());
        pass!(mbarriers::expand, func, threads, target);
        self.tidy(func);
        Ok(())
    }

    fn settle_shared_memory(self, func: &mut Function) {
        if self.optimizes() && func.any_op(|op| matches!(op, Op::Collective(Collective::Mma(_)))) {
            pass!(thread_offsets::run, func, self.threads);
            self.clear_up(func);
        }
        let uses_shared =
            func.any_op(|op| op == Op::Async(Async::Await) || op.accesses(Space::Shared));
        let shared_bytes = (func.shared_bytes + self.shape.dynamic_shared_bytes).max(1);
        func.shared_bytes =
            if uses_shared { shared_bytes.next_multiple_of(SHARED_GRANULE) } else { 0 };
    }

    /// Marks where threads rely on one another, and keeps accesses in bounds. Returns the window in
    /// each slot, and the room that is relied on.
    fn make_safe(self, func: &mut Function) -> (Vec<u16>, Rooms) {
        let Self { shape, target, threads, .. } = self;
        pass!(waits::run, func);
        pass!(exits::unify, func);
        pass!(warp_synchronous::run, func, threads);
        if func.peers > 1 {
            pass!(clusters::join_memories, func);
        }
        pass!(bounds::run, func, threads, shape, target)
    }

    /// Makes a workgroup of the block, with its warps and its memory. Returns the invocations.
    fn fit_block_to_device(self, func: &mut Function) -> Result<u32, Diagnostic> {
        let Self { shape, target, options, threads } = self;
        pass!(tensor::place, func);
        pass!(layout::spill_locals, func, threads, target);
        pass!(warps::run, func, threads, shape.is_suspendable, target, &options.force)?;
        if func.peers > 1 {
            pass!(clusters::move_to_scratch, func);
        }
        pass!(layout::shared, func, threads, target);
        Ok(pass!(warps::folding::run, func, threads, target))
    }

    /// Leaves only the operations that emission has a form for.
    fn legalize_operations(self, func: &mut Function) {
        let Self { target, options, threads, .. } = self;
        pass!(fences::run, func, target);
        pass!(float_atomics::run, func, target);
        pass!(tile_loads::run, func, target);
        pass!(accesses::run, func, target);

        pass!(loop_bounds::run, func, target);
        pass!(floats::legalize, func, target, options);
        self.tidy(func);
        pass!(integer_guards::run, func, threads);
        if target.finishing.is_some() {
            pass!(constant_halves::run, func);
        }
        if target.finishing.is_some_and(|it| it.split_fma) {
            pass!(lone_products::run, func);
        }
        pass!(exits::share_aborts, func);
    }
}
