//! The product of one warp's fragments, of any types and depth, in terms of the primitive.

use super::{Element, Mma};
use crate::ir::float::Rounding;
use crate::ir::sync::Collective;
use crate::ir::{Builder, Op, Value, Values};

/// A register from each of A's two tiles of rows, and one of B, which share their inner indices.
type Step = [Value; 3];

#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub a: Element,
    pub b: Element,
    /// Whether an integer sum is clamped, where it would otherwise wrap.
    pub saturates: bool,
    /// Whether the product of two single bits is their `xor`, and not their `and`.
    pub xor: bool,
    /// For f64.
    pub rounding: Rounding,
    primitive: Mma,
}

impl Product {
    /// `None` if PTX never multiplies these two types.
    pub fn new(a: Element, b: Element) -> Option<Self> {
        let rounding = Rounding::Nearest;
        let primitive = match (a, b) {
            _ if a.bits() != b.bits() => return None,
            _ if a.small_float().and(b.small_float()).is_some() => Mma::F16,
            (Element::F16, Element::F16) => Mma::F16,
            (Element::Bf16, Element::Bf16) => Mma::Bf16,
            (Element::Tf32, Element::Tf32) => Mma::Tf32,
            (Element::F64, Element::F64) => Mma::F64(rounding),
            (Element::B1, Element::B1) => Mma::B1,
            (Element::U8, Element::U8) => Mma::U8,
            _ if a.is_integer() && b.is_integer() && a.bits() <= 8 => Mma::S8,
            _ => return None,
        };
        Some(Self { a, b, saturates: false, xor: false, rounding, primitive })
    }

    /// `A * B + C` for a 16xK matrix A and a Kx8 matrix B, in the registers of `mma.m16n8kK`. The
    /// whole warp must run this together.
    ///
    /// K is whatever fills `right`, and `left` has twice as many registers. `sums` and the result
    /// are four f32s, s32s or f64s; see [`Element::unpack_sums`] for f16.
    pub fn apply(self, b: &mut Builder, left: &[Value], right: &[Value], sums: &[Value]) -> Values {
        let steps = left.chunks(2).zip(right).map(|(rows, &column)| [rows[0], rows[1], column]);
        if let Mma::F64(_) = self.primitive {
            return steps.fold(sums.into(), |sums, step| doubles(b, self.rounding, step, &sums));
        }
        let mut widened = Vec::new();
        for [upper, lower, column] in steps {
            let (upper, lower) = (self.a.widen(b, upper), self.a.widen(b, lower));
            let column = self.b.widen(b, column);
            widened.extend((0..column.len()).map(|part| [upper[part], lower[part], column[part]]));
        }
        if !self.saturates {
            return self.wrapping(b, widened, sums);
        }
        // No instruction has enough terms to overflow without C.
        let zeros = [b.b32(0); 4];
        let products = self.wrapping(b, widened, &zeros);
        products.into_iter().zip(sums).map(|(it, &sum)| saturating_add(b, it, sum)).collect()
    }

    /// The same for one register each of A and B, and two sums: `mma.m8n8kK`.
    pub fn apply_to_tile(
        self,
        b: &mut Builder,
        left: Value,
        right: Value,
        sums: &[Value],
    ) -> Values {
        self.apply(b, &[left; 2], &[right], &sums.repeat(2))[..sums.len()].into()
    }

    fn wrapping(self, b: &mut Builder, mut steps: Vec<Step>, sums: &[Value]) -> Values {
        if self.xor {
            let one_sided = |&[upper, lower, column]: &Step| {
                [[upper, lower, b.not(column)], [b.not(upper), b.not(lower), column]]
            };
            steps = steps.iter().flat_map(one_sided).collect();
        }
        if self.a.bits() != 8 || self.a.is_signed_integer() == self.b.is_signed_integer() {
            return chain(b, self.primitive, &steps, sums);
        }
        // Flipping an unsigned byte's top bit gives a signed byte that is less by 128, and the
        // flipped bits alone read as -128.
        let unsigned = if self.a == Element::U8 { 0..2 } else { 2..3 };
        let (top_bits, mut errors) = (b.b32(0x8080_8080_u32), steps.clone());
        for (step, error) in steps.iter_mut().zip(&mut errors) {
            step[unsigned.clone()].iter_mut().for_each(|word| *word = b.xor(*word, top_bits));
            error[unsigned.clone()].fill(top_bits);
        }
        let zeros = [b.b32(0); 4];
        let (short, errors) = (chain(b, Mma::S8, &steps, sums), chain(b, Mma::S8, &errors, &zeros));
        short.into_iter().zip(errors).map(|(short, error)| b.sub(short, error)).collect()
    }
}

fn primitive(b: &mut Builder, mma: Mma, words: &[Value]) -> Values {
    let everyone = b.b32(u32::MAX);
    b.inst(Op::Collective(Collective::Mma(mma)), &[&[everyone], words].concat())
}

/// The primitive takes two steps at a time.
fn chain(b: &mut Builder, mma: Mma, steps: &[Step], sums: &[Value]) -> Values {
    let padding = [b.b32(0); 3];
    steps.chunks(2).fold(sums.into(), |sums, pair| {
        let (first, second) = (pair[0], pair.get(1).unwrap_or(&padding));
        let factors = [first[0], first[1], second[0], second[1], first[2], second[2]];
        primitive(b, mma, &[&factors, &sums[..]].concat())
    })
}

fn doubles(b: &mut Builder, rounding: Rounding, step: Step, sums: &[Value]) -> Values {
    let words: Values = step.iter().chain(sums).flat_map(|&it| [b.low(it), b.high(it)]).collect();
    let words = primitive(b, Mma::F64(rounding), &words);
    words.chunks(2).map(|halves| b.pack(halves[0], halves[1])).collect()
}

fn saturating_add(b: &mut Builder, x: Value, y: Value) -> Value {
    let (sum, is_negative) = (b.add(x, y), b.lt_s(x, 0));
    let went_down = b.lt_s(sum, y);
    let overflowed = b.xor(went_down, is_negative);
    let limit = b.select32(is_negative, i32::MIN, i32::MAX);
    b.select(overflowed, limit, sum)
}
