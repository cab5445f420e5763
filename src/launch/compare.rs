//! Whether a buffer holds what it should, and a report of where it does not.

use std::fmt;

use super::array::elements;
use super::{Array, Dtype};

/// Allows `abs(got - want) <= absolute + relative * abs(want)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

/// The elements of a buffer that differ from what was expected.
#[derive(Clone, Debug)]
pub struct Mismatch {
    pub buffer: String,
    /// How many elements are wrong.
    pub count: usize,
    total: usize,
    dtype: Dtype,
    shape: Vec<usize>,
    tolerance: Option<Tolerance>,
    first: Vec<Difference>,
    largest: Difference,
    last: Difference,
}

#[derive(Clone, Copy, Debug)]
struct Difference {
    position: usize,
    got: u64,
    want: u64,
}

impl Difference {
    fn is_allowed(self, dtype: Dtype, tolerance: Option<Tolerance>) -> bool {
        let (got, want) = (dtype.decode(self.got), dtype.decode(self.want));
        let within = |limit: Tolerance| {
            want.is_finite() && (got - want).abs() <= limit.absolute + limit.relative * want.abs()
        };
        (got.is_nan() && want.is_nan()) || tolerance.is_some_and(within)
    }

    fn size(self, dtype: Dtype) -> f64 {
        (dtype.decode(self.got) - dtype.decode(self.want)).abs()
    }
}

impl Mismatch {
    const SHOWN: usize = 8;

    /// Compares bytes with an array of the same size. Any NaN equals any NaN, and without a
    /// tolerance all other elements must have the same bits.
    pub fn find(buffer: &str, got: &[u8], want: &Array, limit: Option<Tolerance>) -> Option<Self> {
        assert_eq!(got.len(), want.bytes.len());
        let dtype = want.dtype;
        let mut wrong = differences(got, want).filter(|pair| !pair.is_allowed(dtype, limit));
        let first = wrong.next()?;
        let mut mismatch = Self {
            buffer: buffer.to_owned(),
            count: 1,
            total: want.len(),
            dtype,
            shape: want.shape.clone(),
            tolerance: limit,
            first: vec![first],
            largest: first,
            last: first,
        };
        wrong.for_each(|difference| mismatch.add(difference));
        Some(mismatch)
    }

    fn add(&mut self, difference: Difference) {
        self.count += 1;
        self.last = difference;
        if self.first.len() < Self::SHOWN {
            self.first.push(difference);
        }
        if difference.size(self.dtype).total_cmp(&self.largest.size(self.dtype)).is_gt() {
            self.largest = difference;
        }
    }

    fn describe(&self, difference: Difference) -> String {
        let mut index = self.shape.clone();
        let mut rest = difference.position;
        for axis in index.iter_mut().rev() {
            (rest, *axis) = (rest / *axis, rest % *axis);
        }
        let width = 2 + 2 * self.dtype.bytes();
        let show = |bits| format!("{} ({bits:#0width$x})", self.dtype.show(bits));
        format!("{index:?}: got {}, expected {}", show(difference.got), show(difference.want))
    }
}

/// The elements whose bits differ. Equal stretches are passed over at the speed of `memcmp`.
fn differences(got: &[u8], want: &Array) -> impl Iterator<Item = Difference> {
    const STRETCH: usize = 1024;
    let (dtype, bytes) = (want.dtype, STRETCH * want.dtype.bytes());
    let stretches = got.chunks(bytes).zip(want.bytes.chunks(bytes)).enumerate();
    stretches.filter(|(_, (got, want))| got != want).flat_map(move |(stretch, (got, want))| {
        (elements(got, dtype).zip(elements(want, dtype)).zip(stretch * STRETCH..))
            .filter(|((got, want), _)| got != want)
            .map(|((got, want), position)| Difference { position, got, want })
    })
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} of {} elements differ", self.buffer, self.count, self.total)?;
        if let Some(Tolerance { relative, absolute }) = self.tolerance {
            write!(f, " by more than rtol = {relative:?}, atol = {absolute:?}")?;
        }
        for &difference in &self.first {
            write!(f, "\n  at {}", self.describe(difference))?;
        }
        if self.count > self.first.len() {
            write!(f, "\n  last at {}", self.describe(self.last))?;
            write!(f, "\n  largest at {}", self.describe(self.largest))?;
        }
        Ok(())
    }
}

impl std::error::Error for Mismatch {}

#[cfg(test)]
mod tests {
    use super::*;

    fn agree(got: f32, want: f32, limit: Option<Tolerance>) -> bool {
        let want = Array::from_bits(Dtype::F32, [want.to_bits().into()]);
        Mismatch::find("y", &got.to_le_bytes(), &want, limit).is_none()
    }

    #[test]
    fn without_a_tolerance_only_nans_may_differ() {
        assert!(agree(f32::NAN, -f32::NAN, None));
        assert!(!agree(0.0, -0.0, None));
        assert!(!agree(1.0, 1f32.next_up(), None));
    }

    #[test]
    fn a_tolerance_does_not_reach_nan_or_infinity() {
        let limit = Some(Tolerance { relative: 0.25, absolute: 1.0 });
        assert!(agree(11.0, 8.0, limit) && !agree(11.5, 8.0, limit));
        assert!(agree(f32::INFINITY, f32::INFINITY, limit));
        assert!(!agree(1.0, f32::INFINITY, limit) && !agree(f32::NAN, 1.0, limit));
    }

    #[test]
    fn wide_integers_are_compared_exactly() {
        let want = Array::from_bits(Dtype::U64, [u64::MAX]);
        assert!(Mismatch::find("y", &(u64::MAX - 1).to_le_bytes(), &want, None).is_some());
    }

    #[test]
    fn the_report_gives_indices_values_and_bits() {
        let want = Array { dtype: Dtype::I8, shape: vec![3, 1000], bytes: vec![1; 3000] };
        let mut got = want.bytes.clone();
        got[2005] = 0xff;
        assert_eq!(
            Mismatch::find("y", &got, &want, None).unwrap().to_string(),
            "y: 1 of 3000 elements differ\n  at [2, 5]: got -1 (0xff), expected 1 (0x01)"
        );
    }
}
