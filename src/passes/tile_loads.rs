//! Builds [`SubgroupOp::LoadTiles`]: as the device's own instruction where the rows are in workgroup
//! memory, and otherwise as a load for each element.

use rustc_hash::FxHashMap;

use crate::ir::matrix::{Mma, TILE_LINES, Tiles};
use crate::ir::memory::Access;
use crate::ir::sync::SubgroupOp;
use crate::ir::{Builder, Def, Function, Op, Value, Values};
use crate::target::Target;

const ROW_BYTES: u32 = Tiles::ROW.bytes as u32;

/// Joins a distribution with the load that gave it this row, which is part of the same instruction.
pub(super) fn join(b: &mut Builder, tiles: Tiles, row: &[Value]) -> Option<Values> {
    let Def::Result(load) = b.func.def(row[0]) else { return None };
    let load = &b.func.insts[load];
    let (Op::Load(access), true) = (load.op, load.results[..] == *row) else { return None };
    let address = load.args[0];
    // A cluster's shared memory is all in storage.
    Some(match b.func.peers {
        ..=1 => b.inst(Op::Subgroup(SubgroupOp::LoadTiles(tiles, access)), &[address]),
        _ => Elements::default()
            .load(b, tiles, (access, address), &|b, access, address| b.load(access, address)[0]),
    })
}

/// For the tiles that are still in workgroup memory once it is laid out.
pub fn run(func: &mut Function, target: &Target) {
    let Some(layouts) = target.tile_loads() else { return };
    let is_load = |op| matches!(op, Op::Subgroup(SubgroupOp::LoadTiles(..)));
    Builder::rewrite_where(func, is_load, |b, _, inst| {
        let Op::Subgroup(SubgroupOp::LoadTiles(tiles, access)) = inst.op else { return None };
        let layouts = &layouts[tiles.index()][..tiles.count.into()];
        let ahead: u32 = (0..).zip(layouts).map(|(tile, it)| u32::from(it.is_ahead) << tile).sum();
        let (ahead, row) = (b.b32(ahead * ROW_BYTES), tiles.own_row(b));
        let tile = b.div_u(row, TILE_LINES);
        let shifted = b.shr_u(ahead, tile);
        let lead = b.and(shifted, ROW_BYTES);
        // An address that has an offset must not be negative.
        let borrowed = access.offset.min(ROW_BYTES);
        let (lag, access) =
            (b.sub(lead, borrowed), Access { offset: access.offset - borrowed, ..access });
        let address = b.sub(inst.args[0], lag);
        let words = b.inst(Op::Subgroup(SubgroupOp::LoadMatrix(tiles, access)), &[address]);
        Some(layouts.iter().map(|it| words[usize::from(it.register)]).collect())
    });
}

/// Loads tiles an element at a time. Within one block, each address goes round the warp once.
#[derive(Default)]
pub(super) struct Elements(FxHashMap<(Value, Tiles), Values>);

impl Elements {
    pub fn load(
        &mut self,
        b: &mut Builder,
        tiles: Tiles,
        (row, address): (Access, Value),
        load: &dyn Fn(&mut Builder, Access, Value) -> Value,
    ) -> Values {
        let addresses = self.0.entry((address, tiles)).or_insert_with(|| share(b, tiles, address));
        let access = Access { bytes: if tiles.transposed { 2 } else { 4 }, ..row };
        let elements: Values = addresses.iter().map(|&it| load(b, access, it)).collect();
        if !tiles.transposed {
            return elements;
        }
        let join = |halves: &[Value]| {
            let high = b.shl(halves[1], 16);
            b.or(halves[0], high)
        };
        elements.chunks(2).map(join).collect()
    }
}

/// The address of each of the caller's words, or of each half if they are transposed.
fn share(b: &mut Builder, tiles: Tiles, own_row: Value) -> Values {
    let (line, along) = Mma::F16.fragments()[1].first_place(b);
    let (first_row, place) = if tiles.transposed { (along, line) } else { (line, along) };
    let offset = b.mul(place, 2);
    let halves = 0..=u32::from(tiles.transposed);
    let rows = (0..u32::from(tiles.count))
        .flat_map(|tile| halves.clone().map(move |half| tile * TILE_LINES + half));
    let address = |row: u32| {
        let lane = b.add(first_row, row);
        let start = b.value(Op::Subgroup(SubgroupOp::Shuffle), &[own_row, lane]);
        b.add(start, offset)
    };
    rows.map(address).collect()
}
