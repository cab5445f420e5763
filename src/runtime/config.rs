//! The shape of a launch, and CUDA's rules for it.

use super::error::{Error, Result};
use crate::compile::Shape;
use crate::ir::heap::{HeapShape, Rooms};
use crate::lower;

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
/// CUDA promises 8, and an H100 allows this many on request.
const MAX_CLUSTER: u32 = 16;
const MAX_THREADS: u128 = 1024;
const MAX_SHARED_BYTES: u64 = 227 << 10;

/// How many threads a launch runs, and what they share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchConfig {
    /// Blocks along x, y and z, or clusters for a kernel that has `.blocksareclusters`.
    pub grid: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// Blocks of a cluster along x, y and z. `None` leaves it to the kernel.
    pub cluster: Option<[u32; 3]>,
    /// Whether the blocks may wait for one another, as in `cuLaunchCooperativeKernel`.
    pub cooperative: bool,
}

fn product(extents: [u32; 3]) -> u128 {
    extents.into_iter().map(u128::from).product()
}

fn within(extents: [u32; 3], limits: [u32; 3]) -> bool {
    extents.into_iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(&extent))
}

impl LaunchConfig {
    /// A plain launch, with no dynamic shared memory.
    pub const fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0, cluster: None, cooperative: false }
    }

    /// At least a thread for each of `count` elements, in blocks of 256.
    pub fn for_elements(count: u32) -> Self {
        Self::new([count.div_ceil(256).max(1), 1, 1], [256, 1, 1])
    }

    /// The same, with this much dynamic shared memory.
    #[must_use]
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    pub(super) fn blocks(&self) -> u64 {
        product(self.grid) as u64
    }

    pub(super) fn cluster_of(&self, kernel: &lower::Kernel) -> Option<[u32; 3]> {
        self.cluster.or(kernel.signature.required_cluster)
    }

    pub(super) fn shape(&self, kernel: &lower::Kernel, heap: HeapShape) -> Shape {
        let dynamic_shared_bytes = Shape::shared_bucket(self.shared_bytes);
        Shape {
            block: self.block,
            cluster: self.cluster_of(kernel),
            dynamic_shared_bytes,
            max_team: Shape::team_limit(product(self.grid) * product(self.block)),
            texture_modes: [0; 2],
            heap,
            is_suspendable: false,
            known: Vec::new(),
            rooms: Rooms::new(),
        }
    }

    /// The blocks and threads that the kernel will run, unless they break a rule.
    pub(super) fn resolve(&self, kernel: &lower::Kernel) -> Result<Self> {
        let (signature, mut config) = (&kernel.signature, *self);
        if let (true, Some(block), Some(cluster)) =
            (signature.grid_counts_clusters, signature.required_block, signature.required_cluster)
        {
            config.grid = std::array::from_fn(|axis| self.grid[axis].saturating_mul(cluster[axis]));
            if self.block == [1; 3] {
                config.block = block;
            }
        }
        let refuse = |reason| Error::InvalidLaunch { kernel: signature.name.clone(), reason };
        config.broken_rule(kernel).map(refuse).map_or(Ok(config), Err)
    }

    fn broken_rule(&self, kernel: &lower::Kernel) -> Option<String> {
        let Self { grid, block, .. } = *self;
        let lower::Signature { required_block, max_block, required_cluster, .. } = kernel.signature;
        let threads = product(block);
        let max_cluster = kernel.signature.max_cluster_size.unwrap_or(MAX_CLUSTER).min(MAX_CLUSTER);
        let shared = u64::from(kernel.function.shared_bytes) + u64::from(self.shared_bytes);
        Some(if !within(grid, MAX_GRID) {
            format!("the grid is {grid:?}, and must lie between [1, 1, 1] and {MAX_GRID:?}")
        } else if !within(block, MAX_BLOCK) {
            format!("the block is {block:?}, and must lie between [1, 1, 1] and {MAX_BLOCK:?}")
        } else if threads > MAX_THREADS {
            format!("the block has {threads} threads, and may have {MAX_THREADS}")
        } else if let Some(required) = required_block.filter(|&required| required != block) {
            format!("the block is {block:?}, and the kernel's `.reqntid` is {required:?}")
        } else if let Some(limit) = max_block.map(product).filter(|&limit| threads > limit) {
            format!("the block has {threads} threads, and the kernel's `.maxntid` allows {limit}")
        } else if shared > MAX_SHARED_BYTES {
            format!(
                "a block needs {shared} bytes of shared memory, and may have {MAX_SHARED_BYTES}"
            )
        } else if let (Some(cluster), Some(required)) = (self.cluster, required_cluster)
            && cluster != required
        {
            format!("the cluster is {cluster:?}, and the kernel requires {required:?}")
        } else if let Some(cluster) = self.cluster_of(kernel)
            && !grid.into_iter().zip(cluster).all(|(blocks, size)| blocks.is_multiple_of(size))
        {
            format!("the cluster {cluster:?} does not divide the grid {grid:?}")
        } else if let Some(cluster) = self.cluster_of(kernel)
            && product(cluster) > max_cluster.into()
        {
            format!("the cluster is {cluster:?}, and may have {max_cluster} blocks")
        } else if kernel.signature.needs_cluster && self.cluster_of(kernel).is_none() {
            "the kernel's `.explicitcluster` asks for a cluster's shape".to_owned()
        } else {
            return None;
        })
    }
}
