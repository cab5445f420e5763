//! Cutting a grid into dispatches.

/// Every device takes this many workgroups along each axis.
const MAX_EXTENT: u32 = 65535;
/// The width of a folded dispatch. Grids tend to be multiples of it, and then leave no remainder.
const FOLD_WIDTH: u32 = 1 << 15;
/// Drivers count a dispatch's workgroups in 32 bits, some with a sign.
pub const MAX_WORKGROUPS: u32 = 1 << 30;

/// The blocks that one dispatch runs. See [`Input::FirstBlock`](crate::ir::Input::FirstBlock).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub first_block: [u32; 3],
    pub workgroups: [u32; 3],
    pub fold_width: u32,
}

impl Slice {
    pub fn count(self) -> u32 {
        self.workgroups.into_iter().product()
    }
}

/// Covers a grid with slices of whole clusters, in the order of its blocks.
#[derive(Clone)]
pub struct Slices {
    /// The grid in which each cluster's blocks lie in a row along x.
    grid: [u32; 3],
    cluster_size: u32,
    /// The most blocks that a slice may have.
    pub limit: u32,
    next: [u32; 3],
}

impl Slices {
    /// `None` if the rows would be too wide.
    pub fn new(grid: [u32; 3], cluster: [u32; 3], limit: u32) -> Option<Self> {
        let cluster_size: u32 = cluster.iter().product();
        let [x, y, z] = std::array::from_fn(|axis| grid[axis] / cluster[axis]);
        let width = x.checked_mul(cluster_size).filter(|&width| width <= i32::MAX as u32)?;
        // A fold might fall within a cluster.
        let limit = if cluster_size > 1 { limit.min(MAX_EXTENT) } else { limit };
        let limit = limit - limit % cluster_size;
        Some(Self { grid: [width, y, z], cluster_size, limit, next: [0; 3] })
    }

    pub fn total(&self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }

    pub fn is_done(&self) -> bool {
        self.next[2] == self.grid[2]
    }

    /// The next slice, of as near to `wanted` blocks as may be.
    pub fn take(&mut self, wanted: u32) -> Option<Slice> {
        if self.is_done() {
            return None;
        }
        let limit = wanted.min(self.limit).next_multiple_of(self.cluster_size);
        let ([width, height, depth], [mut x, mut y, mut z]) = (self.grid, self.next);
        let mut slice = Slice { first_block: self.next, workgroups: [1; 3], fold_width: 0 };
        let rows = if x == 0 && width <= MAX_EXTENT { limit / width } else { 0 };
        if y == 0 && rows >= height {
            slice.workgroups = [width, height, (rows / height).min(depth - z)];
            z += slice.workgroups[2];
        } else if rows > 0 {
            slice.workgroups = [width, rows.min(height - y), 1];
            y += slice.workgroups[1];
        } else {
            let blocks = limit.min(width - x);
            if blocks <= MAX_EXTENT {
                slice.workgroups[0] = blocks;
            } else {
                slice.workgroups = [FOLD_WIDTH, blocks / FOLD_WIDTH, 1];
                slice.fold_width = FOLD_WIDTH;
            }
            x += slice.count();
        }
        if x == width {
            (x, y) = (0, y + 1);
        }
        if y == height {
            (y, z) = (0, z + 1);
        }
        self.next = [x, y, z];
        Some(slice)
    }

    /// The rest, in slices that are as large as may be.
    pub fn largest(mut self) -> impl Iterator<Item = Slice> + Clone {
        std::iter::from_fn(move || self.take(self.limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The blocks of a slice, as a shader works them out.
    fn blocks(slice: Slice) -> impl Iterator<Item = [u32; 3]> {
        let ([x0, y0, z0], [width, height, depth]) = (slice.first_block, slice.workgroups);
        (0..width * height * depth).map(move |index| {
            let [x, y, z] = [index % width, index / width % height, index / width / height];
            match slice.fold_width {
                0 => [x0 + x, y0 + y, z0 + z],
                fold => [x0 + x + y * fold, y0, z0 + z],
            }
        })
    }

    fn slices(grid: [u32; 3], limit: u32) -> impl Iterator<Item = Slice> + Clone {
        Slices::new(grid, [1; 3], limit).unwrap().largest()
    }

    #[test]
    fn slices_may_change_in_size() {
        let grid = [7, 5, 9];
        let mut slices = Slices::new(grid, [1; 3], MAX_WORKGROUPS).unwrap();
        let taken = [3, 80, 15, 80, 80, 1].into_iter().cycle().map_while(|size| slices.take(size));
        let whole = Slice { first_block: [0; 3], workgroups: grid, fold_width: 0 };
        assert!(taken.flat_map(blocks).eq(blocks(whole)));
    }

    #[test]
    fn slices_run_each_block_once_and_in_order() {
        for grid in [[1, 1, 1], [7, 5, 3], [65535, 2, 1], [65536, 1, 2], [100_003, 2, 1]] {
            for limit in [1, 6, 7, 20, 35, 80, 70_000, MAX_WORKGROUPS] {
                let sizes = slices(grid, limit).map(|slice| slice.workgroups);
                assert!(sizes.clone().flatten().all(|extent| extent <= MAX_EXTENT));
                assert!(sizes.clone().all(|[x, y, z]| (1..=limit).contains(&(x * y * z))));
                let whole = Slice { first_block: [0; 3], workgroups: grid, fold_width: 0 };
                assert!(slices(grid, limit).flat_map(blocks).eq(blocks(whole)), "{grid:?} {limit}");
            }
        }
    }

    #[test]
    fn slices_hold_whole_clusters() {
        for limit in [6, 7, 40, MAX_WORKGROUPS] {
            let slices = Slices::new([60_000, 4, 1], [3, 2, 1], limit).unwrap();
            assert_eq!(slices.grid, [120_000, 2, 1]);
            let is_whole = |it: Slice| it.workgroups[0].is_multiple_of(6) && it.fold_width == 0;
            assert!(slices.largest().all(is_whole));
        }
    }

    #[test]
    fn wide_grids_take_few_dispatches() {
        let count = |width| slices([width, 1, 1], MAX_WORKGROUPS).count();
        assert_eq!([count(262_144), count(262_145), count(i32::MAX as u32)], [1, 2, 3]);
    }
}
