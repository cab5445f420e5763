//! Where each warp's operands lie in the staging area, and which subgroup multiplies which tile.
//!
//! A warp has some *panels* of 8 lines of factors, and one 16x8 matrix of sums. A unit of side 8
//! takes those sums as two tiles. One of side 16 takes them as the left half of a tile, and what it
//! makes of the right half is never read.

use crate::ir::matrix::{Accumulator, Mma, Staging, StagingArea, TILE_LINES};
use crate::ir::sync::{Barrier, Collective, SubgroupOp, WARP_SIZE};
use crate::ir::{Builder, Op, Special, Value, Values};

const ROWS: u32 = 2 * TILE_LINES;
const PANEL: u32 = TILE_LINES * StagingArea::DEPTH;
/// One product takes three panels. More let neighbouring products share their barriers.
const PANELS: std::ops::RangeInclusive<u32> = 3..=12;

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

fn own_warp(b: &mut Builder) -> Value {
    let thread = b.special(Special::ThreadIndex);
    b.shr_u(thread, WARP_SIZE.ilog2())
}

impl Area {
    /// An area of about a quarter of the device's shared memory, or `None` if half is too little.
    pub fn new(side: u32, warps: u32, team: Team, device_bytes: u32) -> Option<Self> {
        let with = |panels| Self { side, warps, team, panels };
        let roomy = PANELS.rev().map(with).find(|it| it.arrays().bytes() <= device_bytes / 4);
        roomy.or(Some(with(*PANELS.start())).filter(|it| it.arrays().bytes() <= device_bytes / 2))
    }

    pub fn arrays(self) -> StagingArea {
        // The unread half of a tile of side 16 lies in the next panel.
        let factors = (self.warps * self.panels + 1) * PANEL;
        StagingArea { side: self.side, factors, sums: self.warps * ROWS * self.side }
    }

    pub fn sync(self, b: &mut Builder) {
        let (everyone, zero) = (b.b32(u32::MAX), b.b32(0));
        match self.team {
            Team::Warp { .. } => b.inst(Op::Collective(Collective::Sync), &[everyone]),
            Team::Block { .. } => b.inst(Op::Barrier(Barrier::Sync), &[zero, zero]),
        };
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
        let (warp, (line, along)) = (own_warp(b), layout.first_place(b));
        let start = self.factor(b, warp, panel, line);
        let start = b.add(start, along);
        for (element, &word) in (0..).step_by(layout.run as usize).zip(registers) {
            let (line, along) = layout.place(0, element);
            let index = b.add(start, line * StagingArea::DEPTH + along);
            stage(b, Staging::PutFactors, &[index, word]);
        }
    }

    /// The indices of the caller's own sums.
    fn own_sums(self, b: &mut Builder) -> [Value; 4] {
        let [.., layout] = Mma::F16.fragments();
        let (warp, (row, column)) = (own_warp(b), layout.first_place(b));
        let start = self.sum(b, warp, row);
        let start = b.add(start, column);
        [0, 1, 2, 3]
            .map(|it| layout.place(0, it))
            .map(|(row, column)| b.add(start, row * self.side + column))
    }

    pub fn put_sums(self, b: &mut Builder, sums: &[Value]) {
        for (index, &sum) in self.own_sums(b).into_iter().zip(sums) {
            stage(b, Staging::PutSum, &[index, sum]);
        }
    }

    pub fn get_sums(self, b: &mut Builder) -> Values {
        self.own_sums(b).into_iter().flat_map(|index| stage(b, Staging::GetSum, &[index])).collect()
    }

    /// Has each subgroup do `work` for each of its share of the team's tiles.
    pub fn run(self, b: &mut Builder, work: &[(u32, Work)]) {
        let tiles_in_warp = ROWS / self.side;
        let (first_warp, tiles, fewest, place) = match self.team {
            Team::Warp { subgroup } => {
                let (lane, count) = (b.lane(), WARP_SIZE / subgroup);
                (own_warp(b), tiles_in_warp, count, [b.div_u(lane, subgroup), b.b32(count)])
            }
            Team::Block { subgroups } => {
                let place = b.inst(Op::Subgroup(SubgroupOp::Place), &[]);
                (b.b32(0), self.warps * tiles_in_warp, subgroups, [place[0], place[1]])
            }
        };
        let turns = tiles.div_ceil(fewest);
        for turn in 0..turns {
            let skipped = b.mul(place[1], turn);
            let tile = b.add(place[0], skipped);
            let exists = b.lt_u(tile, tiles);
            b.if_then(exists, |b| {
                let (warp, height) = (b.div_u(tile, tiles_in_warp), b.rem_u(tile, tiles_in_warp));
                let (warp, row) = (b.add(first_warp, warp), b.mul(height, self.side));
                for &(chain, work) in work {
                    self.on_tile(b, Accumulator(chain * turns + turn), work, warp, row);
                }
            });
        }
    }

    fn on_tile(
        self,
        b: &mut Builder,
        accumulator: Accumulator,
        work: Work,
        warp: Value,
        row: Value,
    ) {
        let sums = self.sum(b, warp, row);
        match work {
            Work::Clear => _ = stage(b, Staging::Clear(accumulator), &[]),
            Work::Load => _ = stage(b, Staging::Load(accumulator), &[sums]),
            Work::Store => _ = stage(b, Staging::Store(accumulator), &[sums]),
            Work::Multiply([left, right]) => {
                let zero = b.b32(0);
                let starts = [self.factor(b, warp, left, row), self.factor(b, warp, right, zero)];
                for inner in (0..StagingArea::DEPTH).step_by(self.side as usize) {
                    let starts = starts.map(|start| b.add(start, inner));
                    stage(b, Staging::MultiplyAdd(accumulator), &starts);
                }
            }
        }
    }
}

/// A step for one chain's accumulator.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    Clear,
    Load,
    /// The first panels of A and of B.
    Multiply([u32; 2]),
    Store,
}
