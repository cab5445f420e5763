//! Where each warp's operands lie in the staging area, and which subgroup multiplies which tile.
//!
//! A warp has some *panels* of 8 lines of factors, and 16 rows of sums. A unit of side 8 takes a
//! product as two tiles. One of side 16 takes two products side by side, or one alone, and then what
//! it makes of the right half is never read.

use super::plan::Batch;
use crate::ir::matrix::{
    Accumulator, Factor, Fragment, Mma, Role, Staging, StagingArea, TILE_LINES,
};
use crate::ir::sync::{Collective, SubgroupOp, WARP_SIZE};
use crate::ir::{Builder, Op, Value, Values};

const ROWS: u32 = 2 * TILE_LINES;
/// The sums that a lane holds of a product.
pub(super) const SUMS: u32 = 4;
const PANEL: u32 = TILE_LINES * StagingArea::DEPTH;
/// A pair of products takes four panels. More let their neighbours share their barriers.
const PANELS: std::ops::RangeInclusive<u32> = 4..=12;

/// The threads that work through their tiles together.
#[derive(Clone, Copy)]
pub(super) enum Team {
    /// A warp, made of subgroups of this size.
    Warp { subgroup: u32 },
    /// The block, made of at least this many subgroups.
    Block { subgroups: u32 },
}

#[derive(Clone, Copy)]
pub(super) struct Area {
    side: u32,
    warps: u32,
    team: Team,
    /// For each warp.
    pub panels: u32,
}

pub(super) fn stage(b: &mut Builder, op: Staging, args: &[Value]) -> Values {
    b.inst(Op::Subgroup(SubgroupOp::Staging(op)), args)
}

impl Area {
    /// An area of at most a quarter of the device's shared memory, and of what the kernel leaves.
    /// Failing that it is the smallest, or `None` if even half of the memory is too little.
    pub fn new(side: u32, warps: u32, team: Team, [device_bytes, taken]: [u32; 2]) -> Option<Self> {
        let with = |panels| Self { side, warps, team, panels };
        let room = device_bytes.saturating_sub(taken).min(device_bytes / 4);
        let roomy = PANELS.rev().map(with).find(|it| it.arrays().bytes() <= room);
        roomy.or(Some(with(*PANELS.start())).filter(|it| it.arrays().bytes() <= device_bytes / 2))
    }

    /// Whether the unit takes two products at once.
    pub fn is_wide(self) -> bool {
        self.side > TILE_LINES
    }

    pub fn arrays(self) -> StagingArea {
        // The unread half of a tile of side 16 lies in the next panel.
        let factors = (self.warps * self.panels + 1) * PANEL;
        StagingArea { side: self.side, factors, sums: self.warps * ROWS * self.side }
    }

    pub fn sync(self, b: &mut Builder) {
        let everyone = b.b32(u32::MAX);
        match self.team {
            Team::Warp { .. } => drop(b.inst(Op::Collective(Collective::Sync), &[everyone])),
            Team::Block { .. } => b.synchronize(),
        }
    }

    /// The index of a factor in a warp's panels, where lines are counted from the start of `panel`.
    fn factor(self, b: &mut Builder, warp: Value, panel: u32, line: Value) -> Value {
        let (first, offset) = (b.mul(warp, self.panels * PANEL), b.mul(line, StagingArea::DEPTH));
        let start = b.add(first, offset);
        b.add(start, panel * PANEL)
    }

    fn sum(self, b: &mut Builder, warp: Value, row: Value) -> Value {
        let first = b.mul(warp, ROWS);
        let row = b.add(first, row);
        b.mul(row, self.side)
    }

    /// Writes the registers of A or of B, from this panel on.
    pub fn put_factors(self, b: &mut Builder, panel: u32, registers: &[Value]) {
        let layout = Mma::F16.fragments()[usize::from(registers.len() == Mma::B_WORDS)];
        let (warp, (line, along)) = (b.warp(), layout.first_place(b));
        let start = self.factor(b, warp, panel, line);
        let start = b.add(start, along);
        for (element, &word) in (0..).step_by(layout.run as usize).zip(registers) {
            let (line, along) = layout.place(0, element);
            let index = b.add(start, line * StagingArea::DEPTH + along);
            stage(b, Staging::PutFactors, &[index, word]);
        }
    }

    /// The indices of the caller's own sums, of this many products side by side.
    fn own_sums(self, b: &mut Builder, products: u32) -> Values {
        let [.., layout] = Mma::F16.fragments();
        let (warp, (row, column)) = (b.warp(), layout.first_place(b));
        let start = self.sum(b, warp, row);
        let start = b.add(start, column);
        let places = (0..products * SUMS).map(|it| Fragment::sums(2, self.side).place(0, it));
        places.map(|(row, column)| b.add(start, row * self.side + column)).collect()
    }

    pub fn put_sums(self, b: &mut Builder, sums: &[Value]) {
        for (index, &sum) in self.own_sums(b, sums.len() as u32 / SUMS).into_iter().zip(sums) {
            stage(b, Staging::PutSum, &[index, sum]);
        }
    }

    pub fn get_sums(self, b: &mut Builder, products: usize) -> Values {
        self.own_sums(b, products as u32)
            .into_iter()
            .flat_map(|index| stage(b, Staging::GetSum, &[index]))
            .collect()
    }

    /// Has each subgroup do the batch for each of its share of the team's tiles.
    pub fn run(self, b: &mut Builder, batch: &Batch) {
        let tiles_in_warp = ROWS / self.side;
        let (first_warp, tiles, fewest, place) = match self.team {
            Team::Warp { subgroup } => {
                let (lane, count) = (b.lane(), WARP_SIZE / subgroup);
                (b.warp(), tiles_in_warp, count, [b.div_u(lane, subgroup), b.b32(count)])
            }
            Team::Block { subgroups } => {
                let place = b.inst(Op::Subgroup(SubgroupOp::Place), &[]);
                (b.b32(0), self.warps * tiles_in_warp, subgroups, [place[0], place[1]])
            }
        };
        let (turns, depths) = (tiles.div_ceil(fewest), StagingArea::DEPTH / self.side);
        for turn in 0..turns {
            let skipped = b.mul(place[1], turn);
            let tile = b.add(place[0], skipped);
            let (exists, tile) = (b.lt_u(tile, tiles), b.min_u(tile, tiles - 1));
            let (warp, height) = (b.div_u(tile, tiles_in_warp), b.rem_u(tile, tiles_in_warp));
            let (warp, row) = (b.add(first_warp, warp), b.mul(height, self.side));
            // All of one warp's tiles have the same B.
            let owner = |role| match (role, self.team) {
                (Role::Right, Team::Warp { .. }) => 0,
                _ => turn,
            };
            let factor =
                |role, operand, depth| Factor((operand * turns + owner(role)) * depths + depth);

            // Under the test, a driver would keep the last trip's factors for when it fails.
            for &Fetch { role, operand, panel } in
                batch.fetches.iter().filter(|it| owner(it.role) == turn)
            {
                let line = if role == Role::Left { row } else { b.b32(0) };
                let start = self.factor(b, warp, panel, line);
                for depth in 0..depths {
                    let index = b.add(start, depth * self.side);
                    stage(b, Staging::Fetch(role, factor(role, operand, depth)), &[index]);
                }
            }
            let sums = self.sum(b, warp, row);
            b.if_then(exists, |b| {
                for &(track, work) in &batch.work {
                    let accumulator = Accumulator(track * turns + turn);
                    match work {
                        Work::Clear => _ = stage(b, Staging::Clear(accumulator), &[]),
                        Work::Load => _ = stage(b, Staging::Load(accumulator), &[sums]),
                        Work::Store => _ = stage(b, Staging::Store(accumulator), &[sums]),
                        Work::Multiply([left, right]) => (0..depths).for_each(|depth| {
                            let both = [
                                factor(Role::Left, left, depth),
                                factor(Role::Right, right, depth),
                            ];
                            stage(b, Staging::MultiplyAdd(accumulator, both), &[]);
                        }),
                    }
                }
            });
        }
    }
}

/// Takes the operand of this number from the panels into matrices.
pub(super) struct Fetch {
    pub role: Role,
    pub operand: u32,
    pub panel: u32,
}

/// A step for one track's accumulator.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    Clear,
    Load,
    /// The numbers of two operands.
    Multiply([u32; 2]),
    Store,
}
