//! Whether the matrix unit gives the right product, by each route to it.

use half::{bf16, f16};
use wgpu::{CooperativeScalarType, DeviceType, Features};

use super::Prober;
use crate::emit::native_mma;
use crate::ir::matrix::Mma;
use crate::ir::sync::WARP_SIZE;
use crate::runtime::error::Result;
use crate::target::{DirectLayout, DirectMatrices, Finishing, MatrixUnit};

const DIRECT_MATRIX: &str = include_str!("../../../shaders/probes/matrix.wgsl");
const STAGED_MATRIX: &str = include_str!("../../../shaders/probes/staged_matrix.wgsl");

/// Element `(line, along)` of A, B or C. These are scattered integers that fit a byte, so that
/// every sum is exact and a misplaced element shows.
fn element(mma: Mma, operand: usize, (line, along): (u32, u32)) -> i32 {
    let seed = (operand as u32 * 16 + line) * 32 + along;
    let byte = (seed.wrapping_mul(seed + 7).wrapping_mul(0x9e37_79b9) >> 24) as u8;
    if mma == Mma::U8 { byte.into() } else { byte.cast_signed().into() }
}

fn product(mma: Mma, depth: u32, (row, column): (u32, u32)) -> i32 {
    let term = |inner| element(mma, 0, (row, inner)) * element(mma, 1, (column, inner));
    (0..depth).map(term).sum::<i32>() + element(mma, 2, (row, column))
}

/// A lane's words of A, C and B, where C has these numbers.
fn registers(mma: Mma, lane: u32, sum: impl Fn((u32, u32)) -> i32) -> [[u32; 4]; 3] {
    let layouts = mma.fragments();
    let encode = |number: i32| match mma {
        Mma::F16 => f16::from_f32(number as f32).to_bits().into(),
        Mma::Bf16 => bf16::from_f32(number as f32).to_bits().into(),
        _ => number.cast_unsigned() & 0xff,
    };
    let [a, b] = [0, 1].map(|operand| {
        let layout = layouts[operand];
        [0, 1, 2, 3].map(|register| {
            let number =
                |index| element(mma, operand, layout.place(lane, register * layout.run + index));
            (0..layout.run).map(|index| encode(number(index)) << (index * mma.bits())).sum()
        })
    });
    let sums = [0, 1, 2, 3].map(|index| sum(layouts[2].place(lane, index)));
    [a, sums.map(|it| if mma.bits() == 8 { it.cast_unsigned() } else { (it as f32).to_bits() }), b]
}

impl Prober<'_> {
    /// For a device whose subgroups are warps.
    pub(super) fn direct_matrices(&self) -> Result<DirectMatrices> {
        let mut found = DirectMatrices::default();
        let Some(finishing) = self.finishing else { return Ok(found) };
        for (index, mma) in Mma::DIRECT.into_iter().enumerate() {
            let Some(offered) = finishing.direct_matrices[index] else { continue };
            // With 8 columns, only A has four tiles.
            for order in 0..if offered.is_wide { 8 } else { 2 } {
                let layout = DirectLayout {
                    swapped: [order & 1 == 0, order & 2 != 0, order & 4 != 0],
                    ..offered
                };
                let finishing = Some(Finishing { direct_matrices: [Some(layout); 4], ..finishing });
                if (Prober { finishing, ..*self }).multiplies(mma)? {
                    found[index] = Some(layout);
                    break;
                }
            }
        }
        log::debug!("these direct matrices work: {found:?}");
        Ok(found)
    }

    fn multiplies(&self, mma: Mma) -> Result<bool> {
        let warp = |sum: &dyn Fn((u32, u32)) -> i32| -> Vec<_> {
            (0..WARP_SIZE).map(|lane| registers(mma, lane, sum)).collect()
        };
        let source = DIRECT_MATRIX.replace("NATIVE_MMA", &native_mma(mma));
        let results = self.run_wgsl(&source, 1, &warp(&|place| element(mma, 2, place)))?;
        Ok(results == warp(&|place| product(mma, mma.depth(), place)))
    }

    /// The first size that the device offers and gets right. The primitive fills the smaller one.
    pub(super) fn matrix_unit(&self) -> Result<Option<MatrixUnit>> {
        let needed =
            Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16 | Features::SUBGROUP;
        if !self.gpu.device.features().contains(needed) {
            return Ok(None);
        }
        let info = self.gpu.device.adapter_info();
        let widest_subgroup = info.subgroup_max_size;
        for side in [8, 16] {
            let is_offered = self.gpu.matrix_shapes.iter().any(|shape| {
                [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                    && shape.ab_type == CooperativeScalarType::F16
                    && shape.cr_type == CooperativeScalarType::F32
            });
            let unit = MatrixUnit { side, widest_subgroup };
            // lavapipe gives each lane a line, and with more lanes a probe would crash the process.
            let is_safe = info.device_type != DeviceType::Cpu || side == widest_subgroup;
            if is_offered && is_safe && self.stages(unit)? {
                return Ok(Some(unit));
            }
        }
        Ok(None)
    }

    fn stages(&self, MatrixUnit { side, widest_subgroup }: MatrixUnit) -> Result<bool> {
        let source = format!(
            "enable f16; enable wgpu_cooperative_matrix; diagnostic(off, derivative_uniformity);
             const SIDE = {side}u; const INVOCATIONS = {widest_subgroup}u; {}",
            STAGED_MATRIX.replace("MATRIX", &format!("coop_mat{side}x{side}"))
        );
        let places = (0..side * side).map(|index| (index / side, index % side));
        let operand =
            |operand| places.clone().map(move |place| element(Mma::F16, operand, place) as f32);
        let numbers = self.run_wgsl(&source, 1, &(0..3).flat_map(operand).collect::<Vec<_>>())?;
        let expected = places.map(|place| product(Mma::F16, side, place) as f32);
        Ok(expected.eq(numbers.into_iter().skip(2 * (side * side) as usize)))
    }
}
