//! Kernels with known results, and how a device is held to them. `anywarp conform` and the
//! project's tests both run these.

mod case;
pub mod sweep;

pub use case::{Case, Directive, directives, passes, run};

/// A short hash for recordings, in which each bit of each value moves every bit.
pub fn digest(values: impl IntoIterator<Item = u64>) -> String {
    let mix = |hash: u64| (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = values.into_iter().fold(1, |hash, value| mix(mix(hash ^ value)));
    format!("{:08x}", hash >> 32)
}
