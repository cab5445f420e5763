//! How a product's sums are shared among a block's warps: in *patches* of tiles of 16x8.

use crate::ir::matrix::{Fragment, Mma, TILE_LINES};
use crate::ir::sync::WARP_SIZE;
use crate::ir::tensor::{Cell, Field, LANES, Operands};
use crate::ir::{Builder, Function, Value, Values};

pub(super) const TILE_ROWS: u32 = 2 * TILE_LINES;
/// The sums that a lane holds of a tile.
pub(super) const TILE_SUMS: u32 = 4;
/// The most sums that a thread keeps in registers.
pub(super) const MAX_SUMS: u32 = 128;

#[derive(Clone, Copy)]
pub(super) struct Warps {
    pub count: u32,
    /// Whether each lies within a subgroup. If not, a tile's product is long, and is built once.
    pub are_native: bool,
    /// Whether a tile's product is one instruction of the device's.
    pub multiply_directly: bool,
    /// Whether the device loads [`Tiles`](crate::ir::matrix::Tiles).
    pub load_tiles: bool,
}

/// The tiles down a patch and across it, both powers of two.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub down: u32,
    pub across: u32,
}

impl Extent {
    /// The largest and squarest patches that leave no warp idle, and their number if it is known.
    pub fn new(func: &Function, warps: Warps, operands: &Operands) -> (Self, Option<u32>) {
        Self::within(func, warps, operands, MAX_SUMS)
    }

    /// The same, among those with at most this many sums for a thread.
    pub fn within(
        func: &Function,
        warps: Warps,
        operands: &Operands,
        sums: u32,
    ) -> (Self, Option<u32>) {
        let tiles = |field, size: u32| {
            let lines = func.as_const(operands[field]).filter(|&it| it > 0);
            lines.map(|it| it as u32 / size)
        };
        let shape = tiles(Field::Rows, TILE_ROWS).zip(tiles(Field::Columns, TILE_LINES));
        let Some((rows, columns)) = shape else { return (Self { down: 1, across: 1 }, None) };
        let [down, across] =
            [rows, columns].map(|it| if warps.are_native { 1 << it.trailing_zeros() } else { 1 });
        let mut extent = Self { down, across };
        let count = |it: Self| rows * columns / (it.down * it.across);
        while extent.sums() > sums || (count(extent) < warps.count && extent.sums() > TILE_SUMS) {
            match extent.across > extent.down {
                true => extent.across /= 2,
                false => extent.down /= 2,
            }
        }
        (extent, Some(count(extent)))
    }

    pub fn sums(self) -> u32 {
        self.down * self.across * TILE_SUMS
    }

    /// The patches in a product.
    pub fn count(self, b: &mut Builder, operands: &Operands) -> Value {
        let area = b.mul(operands[Field::Rows], operands[Field::Columns]);
        b.div_u(area, self.sums() * WARP_SIZE)
    }

    /// The patch of this number. Past the last, a warp goes through the motions of the first.
    pub fn patch(self, b: &mut Builder, operands: &Operands, number: Value) -> Patch {
        let count = self.count(b, operands);
        let exists = b.lt_u(number, count);
        let number = b.select(exists, number, 0);
        let is_tall = b.eq(operands[Field::Rows], LANES);
        let stack_bits = b.select32(is_tall, 3, 2);
        let first_tile = b.mul(number, self.down);
        let stack = b.shr_u(first_tile, stack_bits);
        let skipped = b.shl(stack, stack_bits);
        let tile = b.sub(first_tile, skipped);
        Patch {
            extent: self,
            exists,
            first_row: b.mul(tile, TILE_ROWS),
            first_column: b.mul(stack, self.across * TILE_LINES),
            // With 64 rows, each tile has a quarter of the lanes to itself.
            lanes_per_row: b.select32(is_tall, 1, 2),
        }
    }
}

pub(super) struct Patch {
    pub extent: Extent,
    pub exists: Value,
    pub first_row: Value,
    pub first_column: Value,
    lanes_per_row: Value,
}

impl Patch {
    pub fn sums_layout() -> Fragment {
        Mma::F16.fragments()[2]
    }

    /// The lanes from a matrix's first to the caller's first row, in this tile down the patch.
    pub fn lanes_to(&self, b: &mut Builder, tile: u32) -> [Value; 2] {
        let (first, (quad, _)) = (b.mul(self.first_row, self.lanes_per_row), b.quad_place());
        [b.add(first, quad), b.mul(self.lanes_per_row, tile * TILE_ROWS)]
    }

    /// The caller's first row in a tile, of the matrix at `address`, from `column` on.
    pub fn row(&self, b: &mut Builder, address: Value, tile: u32, column: Value) -> Cell {
        let [first, skip] = self.lanes_to(b, tile);
        Cell::at(b, address).moved(b, first, column).moved(b, skip, 0)
    }

    /// The cells of the caller's sums, tile after tile along each row of tiles.
    fn cells(&self, b: &mut Builder, address: Value) -> Vec<Cell> {
        let layout = Self::sums_layout();
        let (_, column) = layout.first_place(b);
        let column = b.add(self.first_column, column);
        let mut cells = Vec::new();
        for down in 0..self.extent.down {
            let first = self.row(b, address, down, column);
            for across in 0..self.extent.across {
                let places = (0..TILE_SUMS).map(|sum| layout.place(0, sum));
                cells.extend(places.map(|it| first.moved(b, it.0, across * TILE_LINES + it.1)));
            }
        }
        cells
    }

    pub fn load(&self, b: &mut Builder, address: Value) -> Values {
        self.cells(b, address).into_iter().map(|cell| cell.load(b)).collect()
    }

    pub fn store(&self, b: &mut Builder, address: Value, sums: &[Value]) {
        b.if_then(self.exists, |b| {
            for (cell, &sum) in self.cells(b, address).into_iter().zip(sums) {
                cell.store(b, sum);
            }
        });
    }
}
