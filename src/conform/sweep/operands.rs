//! The operands that every form runs on. Changing them invalidates the recording.
//!
//! The first half of the rows pairs each of 32 edge values in `a` with each in `b`, so `a` is
//! uniform across a warp there. The second half is random, and leans toward ties, the limits of
//! narrower types, equal operands and cancellation.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use super::kind::{Element, Format, Kind, low_bits};

const EDGES: usize = 32;
pub const ROWS: usize = 2 * EDGES * EDGES;

/// The operands `a`, `b`, `c` and `e` of one row.
type Row = [u64; 4];

/// The values of one of a [`Row`]'s operands. Each `variant` takes the rows in another order.
pub fn column(kind: Kind, operand: usize, variant: usize) -> Vec<u64> {
    let rows = rows(kind.element);
    let element = |row: usize| rows[(row + variant * (EDGES + 1)) % ROWS][operand];
    let packed = |row| element(ROWS - 1 - row) << kind.element.bits() | element(row);
    (0..ROWS).map(|row| if kind.lanes == 1 { element(row) } else { packed(row) }).collect()
}

fn rows(element: Element) -> Vec<Row> {
    let mut random = Random(Xoshiro256PlusPlus::seed_from_u64(element.bits().into()));
    let Some(edges) = edges(element) else {
        return (0..ROWS).map(|_| random.row(element)).collect();
    };
    let mut rows: Vec<Row> = (0..EDGES * EDGES)
        .map(|i| [edges[i / EDGES], edges[i % EDGES], random.pick(&edges), random.pick(&edges)])
        .collect();
    rows.resize_with(ROWS, || random.row(element));
    let mask = low_bits(if element == Element::Lane { 5 } else { element.bits() });
    rows.into_iter().map(|row| row.map(|value| value & mask)).collect()
}

/// Half of the edges are the other half's negations or complements.
fn edges(element: Element) -> Option<Vec<u64>> {
    const COUNTS: [u64; 16] = [0, 1, 2, 7, 8, 15, 16, 17, 24, 30, 31, 32, 33, 63, 64, 65];
    let (half, flip) = match element {
        Element::Float(format) => (float_edges(format), format.sign()),
        Element::Integer(bits) => (integer_edges(bits), u64::MAX),
        Element::Count => (COUNTS, 0xff),
        Element::Shift | Element::Lane | Element::Predicate => (COUNTS, u64::MAX),
        Element::Exact(_) | Element::Metadata(_) => return None,
    };
    Some([half, half.map(|edge| edge ^ flip)].concat())
}

#[rustfmt::skip]
fn integer_edges(bits: u32) -> [u64; 16] {
    [
        0, 1, 2, 0x7f, 0x80, 0xff, 0x7fff, 0x8000, 0xffff, 0x7f_ffff, 0x8000_0000, 0xffff_ffff,
        low_bits(bits - 1), low_bits(bits - 1) - 1, 1 << (bits / 2), 0x807f_ff00_807f_ff00,
    ]
}

#[rustfmt::skip]
fn float_edges(format: Format) -> [u64; 16] {
    let (one, normal, infinity) = (format.near(1.0), 1 << format.mantissa, format.infinity());
    let half_step = format.compose(-1 - format.mantissa as i32, 0);
    // In f16 and bf16 this is the NaN that `fma.oob` treats as out of bounds.
    let marked_nan = format.canonical_nan() - 8;
    [
        0, 1, normal - 1, normal, half_step, format.near(0.5), one - 1, one, one + 1,
        format.near(1.5), format.near(2.5), infinity - 1, infinity, infinity + 1,
        infinity + normal / 2, marked_nan,
    ]
}

/// Draws only on the generator's raw output, which `rand` keeps the same between versions.
struct Random(Xoshiro256PlusPlus);

impl Random {
    fn below(&mut self, limit: u32) -> u32 {
        (self.0.next_u64() % u64::from(limit)) as u32
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    fn nudge(&mut self, value: u64) -> u64 {
        value.wrapping_add_signed(self.pick(&[-1, 0, 0, 1]))
    }

    fn row(&mut self, element: Element) -> Row {
        let [a, b, c, e] = [(); 4].map(|()| self.element(element));
        match (element, self.below(8)) {
            (Element::Integer(_) | Element::Float(_), 0) => [a, self.nudge(a), c, e],
            (Element::Float(format), 1) => [a, self.nudge(a) ^ format.sign(), c, e],
            (Element::Float(format), 2) => {
                [a, b, self.nudge(format.near(-format.value(a) * format.value(b))), e]
            }
            // A product at the boundary between normal and subnormal.
            (Element::Float(format), 3) => {
                let smallest = format.value(1 << format.mantissa);
                [a, self.nudge(format.near(smallest / format.value(a))), c, e]
            }
            _ => [a, b, c, e],
        }
    }

    fn element(&mut self, element: Element) -> u64 {
        match element {
            Element::Predicate | Element::Lane => self.0.next_u64(),
            Element::Count => self.below(70).into(),
            Element::Shift => match self.below(8) {
                0 => self.0.next_u64(),
                1 => !u64::from(self.below(20)),
                2 => 256 + u64::from(self.below(20)),
                _ => self.below(70).into(),
            },
            Element::Integer(bits) => self.integer(bits),
            Element::Float(format) => self.float(format),
            Element::Exact(format) => {
                let numbers =
                    [0.5, -0.5, 1.0, -1.0, 1.5, -1.5, 2.0, -3.0].map(|it| format.near(it));
                self.packed(&[&numbers[..], &[0]].concat(), Element::Float(format).bits())
            }
            Element::Metadata(nibbles) => self.packed(nibbles, 4),
        }
    }

    /// At least a word of elements of this width.
    fn packed(&mut self, choices: &[u64], bits: u32) -> u64 {
        (0..32).step_by(bits as usize).map(|shift| self.pick(choices) << shift).sum()
    }

    fn integer(&mut self, bits: u32) -> u64 {
        match self.below(4) {
            0 => self.0.next_u64(),
            1 => u64::from_le_bytes([(); 8].map(|()| self.pick(&[0, 1, 5, 31, 0x7f, 0x80, 0xff]))),
            _ => {
                let below_top = self.below(bits);
                let magnitude = 1 << below_top | self.fraction(below_top);
                self.pick(&[magnitude, magnitude.wrapping_neg()])
            }
        }
    }

    fn float(&mut self, format: Format) -> u64 {
        const LIMITS: [i32; 16] =
            [-149, -133, -126, -24, -16, -14, -9, -6, 7, 8, 15, 16, 31, 32, 63, 127];
        let (highest, lowest) = (format.bias(), 1 - format.bias() - format.mantissa as i32);
        let any = lowest + self.below((highest - lowest + 1) as u32) as i32;
        let exponent = match self.below(8) {
            0..=2 => self.below(14) as i32 - 6,
            3..=5 => self.pick(&LIMITS) + self.pick(&[-1, 0, 0, 1]),
            6 => self.pick(&[highest, highest - 1, 1 - highest, -highest, -highest - 2]),
            _ => any,
        };
        let exponent = if (lowest..=highest).contains(&exponent) { exponent } else { any };
        format.compose(exponent, self.fraction(format.mantissa)) | self.pick(&[0, format.sign()])
    }

    /// The bits after a leading one: often at or beside a tie for some shorter format.
    fn fraction(&mut self, bits: u32) -> u64 {
        let (noise, any) = (self.0.next_u64(), self.below(bits + 1));
        let dropped = bits.saturating_sub(self.pick(&[2, 3, 7, 10, 23, 52, any, any]));
        let kept = self.pick(&[noise, noise, noise, u64::MAX]) & !low_bits(dropped);
        let fraction = match self.below(8) {
            0..=3 => self.nudge(kept | 1 << dropped >> 1),
            4 => self.nudge(0),
            _ => noise,
        };
        fraction & low_bits(bits)
    }
}
