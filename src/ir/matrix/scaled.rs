//! Block scaling: the inner dimension is cut into blocks, and each row of A and column of B has a
//! scale for each block.

use super::{Mma, Product, QUAD, TILE_LINES};
use crate::ir::float::{Format, Kind, Layout};
use crate::ir::{Builder, Value, Values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleType {
    Ue8m0,
    Ue4m3,
}

/// The scales of the rows and columns of the caller's four sums. Byte `i` is for block `i`.
#[derive(Clone, Copy, Debug)]
pub struct Scales {
    pub ty: ScaleType,
    /// 1, 2 or 4.
    pub blocks: u32,
    pub rows: [Value; 2],
    pub columns: [Value; 2],
}

impl Product {
    /// [`Self::apply`] with block scaling.
    pub fn apply_scaled(
        self,
        b: &mut Builder,
        left: &[Value],
        right: &[Value],
        sums: &[Value],
        scales: Scales,
    ) -> Values {
        let [.., layout] = Mma::F16.fragments();
        let (mut sums, zeros) = (Values::from(sums), [b.b32(0); 4]);
        let words = right.len() as u32 * QUAD / scales.blocks;
        for block in 0..scales.blocks {
            let first = (block * words / QUAD) as usize;
            let end = first + words.div_ceil(QUAD) as usize;
            let mut columns = Values::from(&right[first..end]);
            if words < QUAD {
                let (_, member) = b.quad_place();
                let part = b.div_u(member, words);
                let is_inside = b.eq(part, block % (QUAD / words));
                columns[0] = b.select(is_inside, columns[0], 0);
            }
            let products = self.apply(b, &left[2 * first..2 * end], &columns, &zeros);
            for (index, (sum, product)) in (0..).zip(sums.iter_mut().zip(products)) {
                let (row, column) = layout.place(0, index);
                let pair =
                    [scales.rows[(row / TILE_LINES) as usize], scales.columns[column as usize]];
                let bytes = pair.map(|word| b.shr_u(word, 8 * block));
                let [first, second] = scales.ty.factors(b, bytes);
                let scaled = b.float(Format::F32.op(Kind::Mul).native(), &[product, first]);
                *sum = b.fma_f32(scaled, second, *sum);
            }
        }
        sums
    }
}

impl ScaleType {
    /// Two f32s whose product is that of the scales in the low bytes of these words.
    fn factors(self, b: &mut Builder, words: [Value; 2]) -> [Value; 2] {
        if self == Self::Ue4m3 {
            return words.map(|word| {
                let magnitude = b.magnitude(Layout::E4M3, word);
                b.widen_to_f32(Layout::E4M3, magnitude)
            });
        }
        // Sharing the exponents evenly keeps one factor from overflowing what the other brings back.
        let [x, y] = words.map(|word| b.and(word, 0xff));
        let (total, greatest) = (b.add(x, y), b.max_u(x, y));
        let half = b.shr_u(total, 1);
        let [first, second] =
            [half, b.sub(total, half)].map(|it| b.shl(it, Layout::F32.fraction_bits));
        let is_nan = b.eq(greatest, 0xff);
        [first, b.select32(is_nan, Layout::F32.nan(), second)]
    }
}
