//! The middle end. [`run`] lists the passes in order.

mod accesses;
mod aligned;
mod asynchronous;
mod bounds;
mod branches;
mod coarsen;
mod dead;
mod exits;
mod facts;
mod fences;
mod float_atomics;
mod floats;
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

use self::asynchronous::{bulk, clusters, copies, elections, idle_barriers, mbarriers, requests};
use crate::ir::asynchronous::Async;
use crate::ir::heap::{HeapShape, Rooms};
use crate::ir::memory::Space;
use crate::ir::sync::Collective;
use crate::ir::{self, Function, Input, Op};
use crate::lower::Signature;
use crate::syntax::Diagnostic;
use crate::target::{Options, Target};

/// What a shader is specialised for. Launches with equal shapes share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Default))]
pub struct Shape {
    pub block: [u32; 3],
    /// The blocks of a cluster, if the launch or the kernel names them.
    pub cluster: Option<[u32; 3]>,
    /// From [`Shape::shared_bucket`].
    pub dynamic_shared_bytes: u32,
    /// From [`Shape::team_limit`].
    pub max_team: u32,
    pub heap: HeapShape,
    /// Whether long loops are cut into several dispatches.
    pub is_suspendable: bool,
    /// The value of each [`Input::TextureMode`].
    pub texture_modes: [u32; 2],
    /// Inputs whose values the shader may assume, sorted.
    pub known: Vec<(Input, u32)>,
    /// The most room that the shader may assume. Its interface says how much it does.
    pub rooms: Rooms,
}

impl Shape {
    /// A likely shape, for compiling with no launch at hand. Unless it is given, the block is the
    /// one that the kernel declares, or 128 threads.
    pub fn before_launch(signature: &Signature, block: Option<[u32; 3]>) -> Self {
        let within = |limit| {
            move |it: &[u32; 3]| {
                (1..=limit).contains(&it.map(u128::from).into_iter().product::<u128>())
            }
        };
        let declared = signature.required_block.or(signature.max_block).filter(within(1024));
        let cluster = signature.required_cluster.filter(within(16));
        Self {
            block: block.or(declared).unwrap_or([128, 1, 1]),
            cluster,
            dynamic_shared_bytes: 0,
            max_team: 1,
            is_suspendable: false,
            texture_modes: [0; 2],
            heap: HeapShape::default(),
            known: Vec::new(),
            rooms: Rooms::new(),
        }
    }

    fn cluster_size(&self) -> u32 {
        self.cluster.iter().flatten().product()
    }

    fn value_of(&self, input: Input) -> Option<u32> {
        let index = self.known.binary_search_by_key(&input, |&(input, _)| input).ok()?;
        Some(self.known[index].1)
    }

    /// The most threads that one invocation may run, if a launch of this many is still to fill a
    /// large GPU.
    pub fn team_limit(threads: u128) -> u32 {
        match threads >> 20 {
            0 => 1,
            1..8 => 4,
            _ => 16,
        }
    }

    /// Rounds a dynamic shared size up, by little enough to leave occupancy nearly as it was.
    pub fn shared_bucket(bytes: u32) -> u32 {
        bytes.next_multiple_of((bytes.next_power_of_two() / 32).max(SHARED_GRANULE))
    }
}

/// CUDA hands out shared memory in these units, and kernels get away with reading the rest of one.
const SHARED_GRANULE: u32 = 128;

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
        let result = $pass(&mut $func $(, $arg)*);
        after_pass(&$func, stringify!($pass), started);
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
    mut func: Function,
    shape: &Shape,
    target: &Target,
    options: &Options,
) -> Result<Legalized, Diagnostic> {
    let threads = shape.block.iter().product();
    let optimizes = !options.force.no_opt;
    let tidy_for = |mut func: Function, threads: u32| {
        if optimizes {
            pass!(optimize::run, func, threads);
        }
        func
    };
    let tidy = |func| tidy_for(func, threads);

    // From PTX's registers and state spaces to values and known spaces.
    pass!(specialize::coordinates, func, shape);
    if !options.memcheck {
        pass!(layout::variables, func);
    }
    pass!(ssa::run, func);
    if !options.memcheck {
        pass!(specialize::arguments, func, shape);
    }
    pass!(reducible::within_limit, func)?;
    if optimizes {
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
        func = tidy(func);
    }
    if pass!(aligned::run, func, threads) {
        func = tidy(func);
    }
    pass!(floats::contract, func);
    if optimizes && pass!(merge_accesses::run, func, threads) | pass!(paired_halves::run, func) {
        func = tidy(func);
    }
    let coarsen::Workgroup { invocations: threads, blocks } =
        pass!(coarsen::run, func, shape, &options.force);
    let tidy = |func| tidy_for(func, threads);
    pass!(specialize::dispatches, func);

    // From asynchronous work to plain accesses.
    if func.any_op(|op| matches!(op, Op::Async(_) | Op::Request(_)) || tensor::is_access(op)) {
        pass!(clusters::barriers, func, threads, shape.cluster_size(), shape.dynamic_shared_bytes);
        if pass!(mbarriers::find_waits, func) {
            func = tidy(func);
        }
        if pass!(elections::run, func, threads) || func.any_op(|op| matches!(op, Op::Request(_))) {
            func = tidy(func);
        }
        if pass!(tensor::chains::run, func) {
            func = tidy(func);
            pass!(tensor::chains::run, func);
        }
        if pass!(requests::run, func, threads, target) {
            func = tidy(func);
        }
        if optimizes {
            pass!(idle_barriers::run, func, threads);
        }
        pass!(tensor::run, func, threads, target)?;
        pass!(bulk::run, func, threads, target, optimizes);
        pass!(copies::run, func, optimizes);
        pass!(mbarriers::expand, func, threads, target);
        func = tidy(func);
    }
    if optimizes && func.any_op(|op| matches!(op, Op::Collective(Collective::Mma(_)))) {
        pass!(thread_offsets::run, func, threads);
        func = tidy(func);
    }
    let uses_shared = func.any_op(|op| op == Op::Async(Async::Await) || op.accesses(Space::Shared));
    let shared_bytes = (func.shared_bytes + shape.dynamic_shared_bytes).max(1);
    func.shared_bytes = if uses_shared { shared_bytes.next_multiple_of(SHARED_GRANULE) } else { 0 };

    // From PTX's machine to the device's.
    pass!(waits::run, func);
    pass!(exits::unify, func);
    pass!(warp_synchronous::run, func, threads);
    if func.peers > 1 {
        pass!(clusters::join_memories, func);
    }
    let (windows, rooms) = pass!(bounds::run, func, threads, shape, target);
    pass!(tensor::place, func);
    pass!(warps::run, func, threads, shape.is_suspendable, target, &options.force)?;
    if func.peers > 1 {
        pass!(clusters::move_to_scratch, func);
    }
    pass!(layout::shared, func, threads, target);
    let invocations = pass!(warps::folding::run, func, threads, target);

    pass!(fences::run, func, target);
    pass!(float_atomics::run, func, target);
    pass!(tile_loads::run, func, target);
    pass!(accesses::run, func, target);

    pass!(loop_bounds::run, func);
    pass!(floats::legalize, func, target, options);
    func = tidy(func);
    if target.finishing.is_some_and(|it| it.split_fma) {
        pass!(lone_products::run, func);
    }
    pass!(exits::share_aborts, func);

    let structure = structurize::run(&func)?;
    Ok(Legalized { function: func, structure, threads: invocations, blocks, windows, rooms })
}
