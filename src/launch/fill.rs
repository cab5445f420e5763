//! Contents for a buffer that has no file.

use std::f32::consts::TAU;
use std::marker::PhantomData;
use std::str::FromStr;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use serde::{Deserialize, Deserializer};

use super::dtype::NumberVisitor;
use super::{Array, Dtype, Number};

/// Random data repeats after this many elements, so that a large fill is mostly copying. It is a
/// prime, which no kernel's stride shares a factor with.
const RANDOM_PERIOD: usize = (1 << 24) + 43;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fill {
    Constant(Number),
    Normal,
    /// From 0 to 1.
    Uniform,
    /// Every bit is random.
    Bits,
}

impl Fill {
    /// Random contents depend on the buffer's name, and on nothing else.
    pub(super) fn array(
        self,
        name: &str,
        dtype: Dtype,
        shape: Vec<usize>,
    ) -> Result<Array, String> {
        let too_large = || format!("{dtype}{shape:?} does not fit in memory");
        let size = Array::size(dtype, &shape).ok_or_else(too_large)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| too_large())?;

        let seed = name.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(257) ^ u64::from(byte));
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let period = if matches!(self, Self::Constant(_)) { 1 } else { RANDOM_PERIOD };
        for _ in 0..period.min(size / dtype.bytes()) {
            let bits = match self {
                Self::Constant(number) => dtype.bits_of(number)?,
                Self::Normal => dtype.encode(normal(&mut rng).into()),
                Self::Uniform => dtype.encode(rng.random::<f32>().into()),
                Self::Bits if dtype == Dtype::Bool => rng.random::<bool>().into(),
                Self::Bits => rng.next_u64(),
            };
            bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.bytes()]);
        }
        while bytes.len() < size {
            bytes.extend_from_within(..bytes.len().min(size - bytes.len()));
        }
        Ok(Array { dtype, shape, bytes })
    }
}

/// The Box-Muller transform.
fn normal(rng: &mut impl Rng) -> f32 {
    let radius = (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt();
    radius * (TAU * rng.random::<f32>()).cos()
}

impl From<Number> for Fill {
    fn from(number: Number) -> Self {
        Self::Constant(number)
    }
}

impl FromStr for Fill {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "normal" => Ok(Self::Normal),
            "uniform" => Ok(Self::Uniform),
            "bits" => Ok(Self::Bits),
            _ => text.parse().map(Self::Constant).map_err(|_| {
                format!("unknown fill `{text}`, expected a number, `normal`, `uniform` or `bits`")
            }),
        }
    }
}

impl<'de> Deserialize<'de> for Fill {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumberVisitor(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_and_variance(fill: Fill) -> (f64, f64) {
        let array = fill.array("x", Dtype::F32, vec![20_000]).unwrap();
        let moment = |power| {
            let sum: f64 = array.bits().map(|bits| Dtype::F32.decode(bits).powi(power)).sum();
            sum / array.len() as f64
        };
        (moment(1), moment(2) - moment(1).powi(2))
    }

    #[test]
    fn random_fills_have_their_distributions() {
        let (mean, variance) = mean_and_variance(Fill::Normal);
        assert!(mean.abs() < 0.03 && (variance - 1.0).abs() < 0.05);
        let (mean, variance) = mean_and_variance(Fill::Uniform);
        assert!((mean - 0.5).abs() < 0.01 && (variance - 1.0 / 12.0).abs() < 0.01);
    }

    #[test]
    fn random_fills_follow_the_name() {
        let bits = |name| Fill::Bits.array(name, Dtype::U32, vec![4]).unwrap();
        assert_eq!(bits("a"), bits("a"));
        assert_ne!(bits("a"), bits("b"));
    }

    #[test]
    fn constants_fill_any_shape_that_fits() {
        let fill = |shape| Fill::Constant(Number::Integer(-2)).array("x", Dtype::I16, shape);
        assert_eq!(fill(vec![7, 3]).unwrap().bytes, [0xfe, 0xff].repeat(21));
        assert!(fill(vec![0]).unwrap().is_empty());
        assert!(fill(vec![usize::MAX, 2]).is_err());
        assert!(fill(vec![1 << 61]).is_err());
    }
}
