//! What is known of a launch when its shader is compiled.

use crate::ir::Input;
use crate::ir::heap::{HeapShape, Rooms};
use crate::lower::Signature;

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

    pub(super) fn cluster_size(&self) -> u32 {
        self.cluster.iter().flatten().product()
    }

    pub(super) fn value_of(&self, input: Input) -> Option<u32> {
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
pub(super) const SHARED_GRANULE: u32 = 128;
