//! Whether a driver's compiler leaves float arithmetic as it is written.

use super::Prober;
use crate::runtime::error::Result;

const CONTRACTION: &str = include_str!("../../../shaders/probes/contraction.wgsl");
const CHAINS: &str = include_str!("../../../shaders/probes/chains.wgsl");

/// Adding this and taking it away rounds to a whole number.
const ROUNDER: f32 = 12_582_912.0;

/// Four numbers with long fractions.
fn scattered(index: u8) -> [f32; 4] {
    [1.0, 2.0, 3.0, 4.0].map(|it: f32| (it * f32::from(index)).sin() * 3.0)
}

impl Prober<'_> {
    /// Whether each fma that [`split_fma`](crate::target::Finishing::split_fma) takes apart is fused again.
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
}
