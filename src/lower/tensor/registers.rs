//! Loads and stores between a warp's registers and its quarter of tensor memory.

use super::{Context, Result, Ty, take_address};
use crate::ir::sync::WARP_SIZE;
use crate::ir::tensor::{Cell, LANES};
use crate::ir::{Builder, Value, Values};
use crate::lower::immediate;

const MAX_REGISTERS: u32 = 128;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// `.32x32b`: each thread has a lane.
    Lanes,
    /// `.16x32bx2`: each half of the warp has 16 lanes, at columns of its own.
    Halves,
    /// `.16x64b`: each quad has two lanes, and each of its threads every other column of one.
    Alternate,
    /// `.16x128b` and `.16x256b`: as a matrix fragment, in runs of this many columns.
    Runs(u32),
}

impl Shape {
    /// The lane and the word of the caller's first register.
    fn first_place(self, b: &mut Builder) -> (Value, Value) {
        let (lane, (quad, member), zero) = (b.lane(), b.quad_place(), b.b32(0));
        match self {
            Self::Lanes => (lane, zero),
            Self::Halves => (b.and(lane, 15), zero),
            Self::Alternate => {
                let odd = b.and(member, 1);
                let skip = b.mul(odd, 8);
                (b.add(quad, skip), b.shr_u(member, 1))
            }
            Self::Runs(run) => (quad, b.mul(member, run)),
        }
    }

    /// The lanes and the words from a thread's first register to another.
    fn distance(self, register: u32) -> (u32, u32) {
        match self {
            Self::Lanes | Self::Halves => (0, register),
            Self::Alternate => (0, 2 * register),
            Self::Runs(run) => {
                (register / run % 2 * 8, register / (2 * run) * 4 * run + register % run)
            }
        }
    }
}

/// Takes the modifiers and the address, and gives the first cell of each register. A register of
/// `halves` has two cells.
fn take_cells(cx: &mut Context, halves: bool) -> Result<Vec<Cell>> {
    let shape = cx.require(&[
        ("32x32b", Shape::Lanes),
        ("16x32bx2", Shape::Halves),
        ("16x64b", Shape::Alternate),
        ("16x128b", Shape::Runs(1)),
        ("16x256b", Shape::Runs(2)),
    ])?;
    let each = if let Shape::Runs(run) = shape { 2 * run } else { 1 };
    let repeats = cx.take_with(|word| word.strip_prefix('x')?.parse::<u32>().ok());
    let repeats = repeats.filter(|it| it.is_power_of_two() && *it <= MAX_REGISTERS / each);
    let repeats = repeats.ok_or_else(|| {
        cx.error(format!("this shape needs a power of two from .x1 to .x{}", MAX_REGISTERS / each))
    })?;

    // A warp reaches only its own quarter, whichever the address names.
    let (address, warp) = (take_address(cx)?, cx.warp_in_group());
    let address = cx.and(address, !((LANES - WARP_SIZE) << 16));
    let (quarter, (lane, word)) = (cx.mul(warp, WARP_SIZE), shape.first_place(cx));
    let width = 1 + u32::from(halves);
    let (lane, mut column) = (cx.add(quarter, lane), cx.mul(word, width));
    if shape == Shape::Halves {
        let (split, thread) = (immediate(cx.operand()?)? as u32, cx.lane());
        let half = cx.shr_u(thread, 4);
        column = cx.mul(half, split);
    }
    let first = Cell::at(cx, address).moved(cx, lane, column);
    let distances = (0..repeats * each).map(|register| shape.distance(register));
    Ok(distances.map(|(lanes, words)| first.moved(cx, lanes, words * width)).collect())
}

pub(super) fn load(cx: &mut Context, ty: Ty) -> Result {
    let (packs, d) = (cx.take("pack::16b"), cx.operand()?);
    let cells = take_cells(cx, packs)?;
    let load = |cell: Cell| {
        let word = cell.load(cx);
        if !packs {
            return word;
        }
        let next = cell.moved(cx, 0, 1).load(cx);
        let (low, high) = (cx.and(word, 0xffff), cx.shl(next, 16));
        cx.or(low, high)
    };
    let words: Values = cells.into_iter().map(load).collect();
    cx.write_vector(d, ty, &words)
}

pub(super) fn store(cx: &mut Context, ty: Ty) -> Result {
    let unpacks = cx.take("unpack::16b");
    let (cells, registers) = (take_cells(cx, unpacks)?, cx.operand()?);
    for (word, cell) in cx.read_vector(registers, ty, cells.len())?.into_iter().zip(cells) {
        if unpacks {
            let (low, high) = (cx.and(word, 0xffff), cx.shr_u(word, 16));
            cell.store(cx, low);
            cell.moved(cx, 0, 1).store(cx, high);
        } else {
            cell.store(cx, word);
        }
    }
    Ok(())
}
