//! Whether a load of a cooperative matrix takes a row from each lane, as `ldmatrix` does.

use super::Prober;
use crate::emit::native_tiles;
use crate::ir::matrix::{Mma, TILE_LINES, Tiles};
use crate::ir::sync::WARP_SIZE;
use crate::runtime::error::Result;
use crate::target::{DirectMatrices, TileLayout, TileLoads};

const TILES: &str = include_str!("../../../shaders/probes/tiles.wgsl");

/// The row that a lane names. These are scattered, and nobody names the row after one.
fn named_row(lane: u32) -> u32 {
    2 * ((11 * lane + 5) % WARP_SIZE)
}

impl Prober<'_> {
    /// For a device on which these direct matrices work.
    pub(super) fn tile_loads(&self, direct: DirectMatrices) -> Result<Option<TileLoads>> {
        let has_shapes = Mma::F16.among(direct).is_some_and(|layout| !layout.is_wide);
        if !has_shapes || !self.finishing.is_some_and(|it| it.aliased_workgroup) {
            return Ok(None);
        }
        let mut found = TileLoads::default();
        let rows: Vec<_> = (0..WARP_SIZE).map(|lane| [named_row(lane); 4]).collect();
        for tiles in Tiles::ALL {
            let source = TILES.replace("NATIVE_TILES", &native_tiles(tiles));
            let lanes = self.run_wgsl(&source, 1, &rows)?;
            log::debug!("a load of {tiles:?} gave {lanes:x?}");
            for tile in 0..tiles.count {
                let Some(layout) = find(tiles, tile.into(), &lanes) else { return Ok(None) };
                found[tiles.index()][usize::from(tile)] = layout;
            }
        }
        Ok(Some(found))
    }
}

/// Where the tile is among the registers of `lanes`.
fn find(tiles: Tiles, tile: u32, lanes: &[[u32; 4]]) -> Option<TileLayout> {
    let both = |register| [false, true].map(|is_ahead| TileLayout { register, is_ahead });
    (0..tiles.count).flat_map(both).find(|layout| {
        (0..).zip(lanes).all(|(lane, words)| {
            let [low, high] = [0, 1].map(|half| {
                let (row, place) = tiles.source(lane, half);
                8 * (named_row(tile * TILE_LINES + row) + u32::from(layout.is_ahead)) + place
            });
            words[usize::from(layout.register)] == low | high << 16
        })
    })
}
