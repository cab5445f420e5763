//! Whether a device's inexact float instructions happen to be what PTX asks for.

use std::f32::consts::TAU;

use super::{Prober, Result};
use crate::target::Finishing;

const FLUSHING: &str = include_str!("../../../shaders/probes/flushing.wgsl");
const CONTRACTION: &str = include_str!("../../../shaders/probes/contraction.wgsl");
const CHAINS: &str = include_str!("../../../shaders/probes/chains.wgsl");
const SATURATION: &str = include_str!("../../../shaders/probes/saturation.wgsl");
const ESTIMATES: &str = include_str!("../../../shaders/probes/estimates.wgsl");
const FROM_UNSIGNED: &str = include_str!("../../../shaders/probes/from_unsigned.wgsl");

/// Adding this and taking it away rounds to a whole number.
const ROUNDER: f32 = 12_582_912.0;

/// Four numbers with long fractions.
fn scattered(index: u8) -> [f32; 4] {
    [1.0, 2.0, 3.0, 4.0].map(|it: f32| (it * f32::from(index)).sin() * 3.0)
}

impl Prober<'_> {
    /// See [`crate::target::Floats::f32_flushes`].
    pub(super) fn f32_flushes(&self) -> Result<bool> {
        const SIGN: u32 = 1 << 31;
        let [normal, below_one, one] = [f32::MIN_POSITIVE, 1f32.next_down(), 1.0].map(f32::to_bits);
        let (tiny, huge) = (normal - 1, 2f32.powi(100).to_bits());
        let cases = [
            // Subnormal operands count as zeros of their sign.
            ([tiny, tiny | SIGN, huge | SIGN, huge], [0, SIGN, 0, 0]),
            ([normal, tiny, one, one], [normal, normal, normal, 1]),
            // So do results, even those that would round up to a normal number.
            ([normal, (normal + 1) | SIGN, below_one, one], [SIGN, 0, SIGN, 1]),
            ([normal | SIGN, 0, below_one, below_one], [normal | SIGN, SIGN, SIGN, 0]),
        ];
        let plain = Prober { finishing: self.finishing.map(Finishing::flushing_f32), ..*self };
        Ok(plain.passes(FLUSHING, cases.into_iter())?
            && plain.exact_f16_conversions()? == self.exact_f16_conversions()?)
    }

    pub(super) fn contracts_exactly(&self) -> Result<bool> {
        let case = |index: u8| {
            let [x, y, z, w] = scattered(index);
            let results = [
                w.mul_add(x, w.mul_add(y, w.mul_add(z, x))),
                x.mul_add(y, y * z),
                x.mul_add(1.7, ROUNDER) - ROUNDER,
                (-y).mul_add(1.3, z.mul_add(1.3, 0.7)),
            ];
            ([x, y, z, w].map(f32::to_bits), results.map(f32::to_bits))
        };
        self.passes(CONTRACTION, (1..64).map(case))
    }

    /// See [`crate::target::Floats::keeps_fma_chains`].
    pub(super) fn keeps_fma_chains(&self) -> Result<bool> {
        let case = |index: u8| {
            let [x, y, z, w] = scattered(index);
            let results = [
                w.mul_add(x, w.mul_add(y, w.mul_add(z, x))),
                x.mul_add(y, y * z),
                x.mul_add(z, ROUNDER) - ROUNDER,
                z.mul_add(z, y.mul_add(y, x.mul_add(x, 0.7))),
                x * w * y * z,
                x + y + z - x,
                x.mul_add(w, -(x * w)),
                y * w + z,
            ];
            ([x, y, z, w, 1.0, -1.0, -0.0, 0.0].map(f32::to_bits), results.map(f32::to_bits))
        };
        self.passes(CHAINS, (1..64).map(case))
    }

    /// The numbers lie at and beside ties, in the upper half of the range.
    pub(super) fn misrounds_unsigned(&self) -> Result<bool> {
        let ties = [0x8000_0080u32, 0x8000_0180, 0xffff_f680, 0xffff_f780];
        let numbers = ties.into_iter().flat_map(|tie| tie - 1..=tie + 1);
        Ok(!self.passes(FROM_UNSIGNED, numbers.map(|it| (it, (it as f32).to_bits())))?)
    }

    /// See [`crate::target::Floats::saturating_conversions`]. Rust's casts are PTX's.
    pub(super) fn saturating_conversions(&self) -> Result<bool> {
        let limits = [31, 32, 100].map(|exponent| 2f32.powi(exponent));
        let others = [0.75, 1.5, f32::INFINITY, f32::NAN, f32::from_bits(0x7f80_0001)];
        let sizes =
            limits.into_iter().flat_map(|it| [it.next_down(), it, it.next_up()]).chain(others);
        let case = |it: f32| ([it.to_bits(); 2], [it as i32 as u32, it as u32]);
        let cases = sizes.flat_map(|it| [it, -it]).map(case);
        Ok(self.finishing.is_some() && self.passes(SATURATION, cases)?)
    }

    /// Whether `exp2`, `log2`, and `sin` with `cos`, keep within the PTX manual's bounds.
    pub(super) fn accurate_estimates(&self) -> Result<[bool; 3]> {
        const SAMPLES: u32 = 4096;
        let sample = |index: u32| {
            // The golden ratio spreads the samples, and gives them long fractions.
            let spread = (f64::from(index) * 0.618_033_988_749_895).fract() as f32 * 2.0 - 1.0;
            let (power, angle) =
                if index.is_multiple_of(2) { (1.0, TAU) } else { (120.0, 50.0 * TAU) };
            [spread * power, (spread * power).exp2(), spread * angle, spread * angle]
        };
        let given: Vec<_> = (0..SAMPLES).map(sample).collect();
        let results = self.run_wgsl(ESTIMATES, SAMPLES, &given)?;

        let mut accurate = [true; 3];
        for (given, got) in given.into_iter().zip(results) {
            let ([x, y, angle, _], [_, log, sin, cos]) = (given.map(f64::from), got.map(f64::from));
            let angle_bound = if angle.abs() <= TAU.into() { -20.5f64 } else { -14.7 }.exp2();
            accurate[0] &= got[0].to_bits().abs_diff((x.exp2() as f32).to_bits()) <= 2;
            accurate[1] &= (log - y.log2()).abs() <= y.log2().abs().max(1.0) * 2f64.powi(-22);
            accurate[2] &= (sin - angle.sin()).abs() <= angle_bound;
            accurate[2] &= (cos - angle.cos()).abs() <= angle_bound;
        }
        Ok(accurate)
    }
}
