//! `ldmatrix`, `stmatrix` and `movmatrix`.

use super::form::take_sync;
use super::tiles::Transfer;
use super::{Context, Result, synchronized};
use crate::ir::matrix::{Fragment, TILE_LINES, Tiles};
use crate::ir::memory::Space;
use crate::ir::sync::Aligned;
use crate::ir::{Builder, Op, Value, Values};
use crate::lower::Ty;

/// An 8x8 matrix of 16-bit elements.
fn halves() -> Fragment {
    Fragment::factor(1, TILE_LINES, 16)
}

/// Up to four matrices, whose rows have 16 bytes. Lane `i` gives the address of row `i` of them all.
struct Matrices {
    each: Transfer,
    count: u32,
}

impl Matrices {
    fn take(cx: &mut Context, fragment: Fragment, lines: u32, bits: [u32; 2]) -> Result<Self> {
        take_sync(cx)?;
        let ([bits, stored_bits], transposed) = (bits, cx.take("trans"));
        if bits == 8 && transposed != (lines == 16) {
            return Err(cx.error("bytes are moved with `.trans` if, and only if, M is 16"));
        }
        let each =
            Transfer { fragment, lines, bits, stored_bits, transposed, space: Space::Shared };
        let mut matrices = Self { each, count: 0 };
        let counts = [("x1", 1), ("x2", 2), ("x4", 4)];
        matrices.count = cx.require(&counts[..if matrices.registers() == 1 { 3 } else { 2 }])?;
        Ok(matrices)
    }

    fn as_tiles(&self) -> Option<Tiles> {
        let tiles = Tiles { count: self.count as u8, transposed: self.each.transposed };
        (self.each.bits == 16 && self.count > 1).then_some(tiles)
    }

    /// For one matrix.
    fn registers(&self) -> u32 {
        self.each.fragment.elements(self.each.lines) * self.each.bits / 32
    }

    fn rows(&self, matrix: u32, address: Value) -> impl Fn(&mut Builder, Value) -> Value + use<> {
        let first = matrix * self.registers() * TILE_LINES;
        move |b, row| {
            let lane = b.add(row, first);
            b.value(Op::Aligned(Aligned::Address), &[address, lane])
        }
    }
}

pub(super) fn ldmatrix(cx: &mut Context) -> Result {
    let matrices = match cx.require(&[("m8n8", None), ("m8n16", Some(8)), ("m16n16", Some(16))])? {
        None => cx.expect("b16").and_then(|()| Matrices::take(cx, halves(), 8, [16; 2]))?,
        Some(lines) => {
            let mut stored_bits = 8;
            if lines == 8 || !cx.take("b8") {
                cx.expect("b8x16")?;
                stored_bits = cx.require(&[("b6x16_p32", 6), ("b4x16_p64", 4)])?;
            }
            Matrices::take(
                cx,
                Fragment::factor(lines / TILE_LINES, 16, 8),
                lines,
                [8, stored_bits],
            )?
        }
    };
    let (d, address) = (cx.operand()?, cx.take_shared_address()?);
    let words: Values = synchronized(cx, |cx| {
        if let Some(tiles) = matrices.as_tiles().filter(|_| cx.target.tile_loads().is_some()) {
            let row = tiles.own_row(cx);
            let address =
                if tiles.count == 4 { address } else { matrices.rows(0, address)(cx, row) };
            return tiles.load(cx, address);
        }
        let load = |matrix| matrices.each.load(cx, &matrices.rows(matrix, address));
        (0..matrices.count).flat_map(load).collect()
    });
    cx.write_vector(d, Ty::B32, &words)
}

pub(super) fn stmatrix(cx: &mut Context) -> Result {
    let forms =
        [("m8n8", ("b16", halves(), 8, 16)), ("m16n8", ("b8", Fragment::sums(2, 8), 16, 8))];
    let (ty, fragment, lines, bits) = cx.require(&forms)?;
    cx.expect(ty)?;
    let matrices = Matrices::take(cx, fragment, lines, [bits; 2])?;
    let (address, r) = (cx.take_shared_address()?, cx.operand()?);
    let words = cx.read_vector(r, Ty::B32, matrices.count as usize)?;
    synchronized(cx, |cx| {
        for (matrix, word) in (0..).zip(words) {
            matrices.each.store(cx, &matrices.rows(matrix, address), &[word]);
        }
    });
    Ok(())
}

pub(super) fn movmatrix(cx: &mut Context) -> Result {
    take_sync(cx)?;
    ["m8n8", "trans", "b16"].into_iter().try_for_each(|word| cx.expect(word))?;
    let d = cx.operand()?;
    let word = cx.source(Ty::B32)?;
    let (line, along) = halves().first_place(cx);
    let (member, half) = (cx.shr_u(line, 1), cx.and(line, 1));
    let shift = cx.shl(half, 4);
    let [low, high] = [0, 1].map(|skip| {
        let quad = cx.add(along, skip);
        let lane = cx.quad_lane(quad, member);
        let pair = cx.shuffle(word, lane);
        cx.shr_u(pair, shift)
    });
    let (low, high) = (cx.and(low, 0xffff), cx.shl(high, 16));
    let both = cx.or(low, high);
    cx.write(d, Ty::B32, both)
}
