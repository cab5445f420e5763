//! Which of a device's float instructions give what PTX asks for.

use std::f32::consts::TAU;

use bytemuck::Pod;
use half::f16;

use super::Prober;
use crate::runtime::error::Result;
use crate::target::{Finishing, Floats, Target};

const ARITHMETIC: &str = include_str!("../../../shaders/probes/arithmetic.wgsl");
const HALF_CONVERSIONS: &str = include_str!("../../../shaders/probes/half_conversions.wgsl");
const HALF_ARITHMETIC: &str = include_str!("../../../shaders/probes/half_arithmetic.wgsl");
const MIN_MAX: &str = include_str!("../../../shaders/probes/min_max.wgsl");
const FLUSHING: &str = include_str!("../../../shaders/probes/flushing.wgsl");
const SATURATION: &str = include_str!("../../../shaders/probes/saturation.wgsl");
const ESTIMATES: &str = include_str!("../../../shaders/probes/estimates.wgsl");
const ROUNDING: &str = include_str!("../../../shaders/probes/rounding.wgsl");
const FROM_UNSIGNED: &str = include_str!("../../../shaders/probes/from_unsigned.wgsl");

#[derive(Default)]
struct Arithmetic {
    subnormals: bool,
    fused_fma: bool,
}

impl Prober<'_> {
    /// Also returns whether these take [`Finishing::split_fma`].
    pub(super) fn floats(&self, target: &Target) -> Result<(Floats, bool)> {
        let (single, split_fma) = self.f32_arithmetic()?;
        let double = match target.f64 {
            true => self.arithmetic("f64", |number| number, -1060, 27)?,
            false => Arithmetic::default(),
        };
        let [accurate_exp2, accurate_log2, accurate_sin_cos] = self.accurate_estimates()?;
        let floats = Floats {
            f32_subnormals: single.subnormals,
            f64_subnormals: double.subnormals,
            f32_fused_fma: single.fused_fma,
            f64_fused_fma: double.fused_fma,
            keeps_fma_chains: self.keeps_fma_chains()?,
            misrounds_unsigned: self.misrounds_unsigned()?,
            misrounds_ties: self.misrounds_ties()?,
            exact_f16_conversions: self.exact_f16_conversions()?,
            exact_f16_arithmetic: target.f16 && self.exact_f16_arithmetic()?,
            exact_min_max: self.exact_min_max()?,
            f32_flushes: self.f32_flushes()?,
            saturating_conversions: self.saturating_conversions()?,
            accurate_exp2,
            accurate_log2,
            accurate_sin_cos,
        };
        Ok((floats, split_fma))
    }

    fn f32_arithmetic(&self) -> Result<(Arithmetic, bool)> {
        let probe = |prober: &Prober| prober.arithmetic("f32", |number| number as f32, -140, 13);
        let whole = probe(self)?;
        let splitting = self.finishing.map(|it| Finishing { split_fma: true, ..it });
        if !whole.subnormals && splitting.is_some() {
            let prober = Prober { finishing: splitting, ..*self };
            let split = probe(&prober)?;
            if split.subnormals && split.fused_fma && prober.contracts_exactly()? {
                return Ok((split, true));
            }
        }
        Ok((whole, false))
    }

    /// `2^tiny_exponent` is subnormal, and the square of `1 + 2^-half_precision` is inexact.
    fn arithmetic<T: Pod + PartialEq>(
        &self,
        name: &str,
        narrow: fn(f64) -> T,
        tiny_exponent: i32,
        half_precision: i32,
    ) -> Result<Arithmetic> {
        let root = 2f64.powi(tiny_exponent / 2);
        let tiny = root * root;
        let step = 2f64.powi(-half_precision);
        let mut numbers = vec![1.0, tiny, root, 1.0 + step, -1.0 - 2.0 * step];
        let operands = numbers.len();
        numbers.resize(operands + 7, 0.0);
        let numbers: Vec<T> = numbers.into_iter().map(narrow).collect();

        let enable = if name == "f64" { "enable wgpu_f64;" } else { "" };
        let source = format!("{enable} alias Float = {name}; {ARITHMETIC}");
        let numbers = self.run_wgsl(&source, 1, &numbers)?;
        Ok(Arithmetic {
            fused_fma: numbers[operands] == narrow(step * step),
            subnormals: numbers[operands + 1..]
                == [tiny, 2.0 * tiny, tiny, 2.0 * tiny, 1.0, 1.0].map(narrow),
        })
    }

    fn exact_f16_conversions(&self) -> Result<bool> {
        let (ulp, least) = (f16::EPSILON.to_f32(), f16::MIN_POSITIVE_SUBNORMAL.to_f32());
        let ties = [1.0 + ulp * 0.5, 1.0 + ulp * 1.5, -1.0 - ulp * 1.5, least * 0.5, least * 1.5];
        let others = [1.0 + ulp * 0.51, least, least * 0.51, least * -700.7, 65519.0, 65520.0, 1e9];
        let case = |single: f32| {
            let half = f16::from_f32(single);
            let bits = u32::from(half.to_bits());
            ([single.to_bits(), bits], [bits, half.to_f32().to_bits()])
        };
        self.passes(HALF_CONVERSIONS, ties.into_iter().chain(others).map(case))
    }

    fn exact_f16_arithmetic(&self) -> Result<bool> {
        // The bits of three operands, and of the sum, product and fma that the shader makes of them.
        let cases: [([u16; 3], [u16; 3]); 4] = [
            // Subnormal operands and results.
            ([0x0001, 0x3c00, 0x0002], [0x0003, 0x0002, 0x0003]),
            ([0x0c00, 0x0c00, 0x8bff], [0x0002, 0x8001, 0x8bfe]),
            // The fma leaves only the product's rounding error.
            ([0x3c01, 0x3c01, 0xbc02], [0x9400, 0xbc03, 0x0010]),
            // The product is a tie that the addend breaks, which rounding through f32 would lose.
            ([0x3e00, 0x4c03, 0x0001], [0x3e00, 0x0010, 0x4e05]),
        ];
        let pairs = |numbers: [u16; 3]| numbers.map(|bits| [bits; 2]);
        self.passes(HALF_ARITHMETIC, cases.into_iter().map(|(x, y)| (pairs(x), pairs(y))))
    }

    fn exact_min_max(&self) -> Result<bool> {
        let [zero, minus_zero, one] = [0.0, -0.0, 1.0].map(f32::to_bits);
        let [quiet, signalling] = [0x7fc0_0000u32, 0x7f80_0001];
        let cases = [
            ([zero, minus_zero], [minus_zero, zero]),
            ([one, quiet], [one, one]),
            ([one, signalling], [one, one]),
        ];
        let both_orders =
            |([x, y], expected): ([u32; 2], [u32; 2])| [([x, y], expected), ([y, x], expected)];
        self.passes(MIN_MAX, cases.into_iter().flat_map(both_orders))
    }

    /// See [`Floats::f32_flushes`].
    fn f32_flushes(&self) -> Result<bool> {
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

    fn misrounds_ties(&self) -> Result<bool> {
        let ties = [0.5f32, 1.5, -2.5, 128.5];
        Ok(self.run_wgsl(ROUNDING, 1, &ties)? != ties.map(f32::round_ties_even))
    }

    /// The numbers lie at and beside ties, in the upper half of the range.
    fn misrounds_unsigned(&self) -> Result<bool> {
        let ties = [0x8000_0080u32, 0x8000_0180, 0xffff_f680, 0xffff_f780];
        let numbers = ties.into_iter().flat_map(|tie| tie - 1..=tie + 1);
        Ok(!self.passes(FROM_UNSIGNED, numbers.map(|it| (it, (it as f32).to_bits())))?)
    }

    /// See [`Floats::saturating_conversions`]. Rust's casts are PTX's.
    fn saturating_conversions(&self) -> Result<bool> {
        let limits = [31, 32, 100].map(|exponent| 2f32.powi(exponent));
        let others = [0.75, 1.5, f32::INFINITY, f32::NAN, f32::from_bits(0x7f80_0001)];
        let sizes =
            limits.into_iter().flat_map(|it| [it.next_down(), it, it.next_up()]).chain(others);
        let case = |it: f32| ([it.to_bits(); 2], [it as i32 as u32, it as u32]);
        let cases = sizes.flat_map(|it| [it, -it]).map(case);
        Ok(self.finishing.is_some() && self.passes(SATURATION, cases)?)
    }

    /// Whether `exp2`, `log2`, and `sin` with `cos`, keep within the PTX manual's bounds.
    fn accurate_estimates(&self) -> Result<[bool; 3]> {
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
