//! Tiles that a warp reads a row at a time and then shares out, as `ldmatrix` does.

use super::{QUAD, TILE_LINES};
use crate::ir::memory::{Access, Space};
use crate::ir::sync::Collective;
use crate::ir::{Builder, Op, Value, Values};

/// Two or four tiles of 8x8 halves. Lane `i` brings row `i` of them all, and each lane leaves with
/// its register of every tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiles {
    pub count: u8,
    /// Whether a row runs across the fragment's lines, and not along one.
    pub transposed: bool,
}

impl Tiles {
    pub const ALL: [Self; 4] = [
        Self { count: 2, transposed: false },
        Self { count: 2, transposed: true },
        Self { count: 4, transposed: false },
        Self { count: 4, transposed: true },
    ];
    pub const ROW: Access = Access::weak(Space::Shared, 16);

    /// The place of this form in [`Self::ALL`].
    pub fn index(self) -> usize {
        usize::from(self.count) - 2 + usize::from(self.transposed)
    }

    /// The row that the caller brings. Spare lanes repeat the others' rows.
    pub fn own_row(self, b: &mut Builder) -> Value {
        let lane = b.lane();
        b.and(lane, u32::from(self.count) * TILE_LINES - 1)
    }

    /// Loads the tiles from shared memory, given the address of [`Self::own_row`].
    pub fn load(self, b: &mut Builder, address: Value) -> Values {
        let (everyone, row) = (b.b32(u32::MAX), b.load(Self::ROW, address));
        b.inst(Op::Collective(Collective::Distribute(self)), &[&[everyone], &row[..]].concat())
    }

    /// The row of a tile that has this half of a lane's register, and the half's place in that row.
    pub fn source(self, lane: u32, half: u32) -> (u32, u32) {
        let (line, along) = (lane / QUAD, lane % QUAD * 2 + half);
        if self.transposed { (along, line) } else { (line, along) }
    }
}
