//! All that the compiler knows of a GPU.

mod memory;
mod options;
mod profile;

pub use options::{Force, MatrixTier, Options, UnknownPath};
pub use profile::{Profile, UnknownProfile};
use serde::{Deserialize, Serialize};

use crate::ir::matrix::Mma;
use crate::ir::sync::WARP_SIZE;

/// A device's limits and probed behaviour. Passes ask this, never a vendor's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The subgroup size, if it is fixed and a probe showed that lane `i % size` of subgroup
    /// `i / size` is invocation `i`. Above 32 it is only the widest: a shader may get any from 32 up.
    pub subgroup_size: Option<u32>,
    /// Whether a barrier can stop one subgroup alone.
    pub subgroup_barrier: bool,
    /// Whether that barrier must name no memory, which would stop the workgroup. It then orders
    /// shared memory by itself, and nothing else.
    pub bare_subgroup_barrier: bool,
    /// Whether a memory fence may stand in divergent code.
    pub divergent_fence: bool,
    /// Whether a lane that leaves a loop by its only exit loses what it loaded there, while its
    /// neighbours go on.
    pub loses_loop_results: bool,
    /// Whether a loop is cut short if its unsigned counter wraps on its first step.
    pub miscounts_trips: bool,
    /// Whether the driver's time to compile a loop doubles with each `if` in it that has an `else`.
    pub is_slowed_by_else: bool,
    pub max_invocations: u32,
    pub max_shared_bytes: u32,
    pub max_immediate_bytes: u32,
    pub max_storage_bindings: u32,
    /// Log2 of the largest heap window. See [`crate::ir::heap`].
    pub window_bits: u32,
    /// Whether a binding can be declared coherent, so that other blocks see its plain accesses.
    pub coherent_bindings: bool,
    /// Whether stock wgpu may bind one buffer several times, as arrays of different types.
    pub overlapping_bindings: bool,
    pub int64: bool,
    pub int16: bool,
    pub f16: bool,
    pub f64: bool,
    /// Whether storage buffers have every 64-bit integer atomic.
    pub int64_atomics: bool,
    /// Whether storage buffers have an f32 atomic add.
    pub f32_atomic_add: bool,
    pub floats: Floats,
    pub matrix_unit: Option<MatrixUnit>,
    /// What finishing may use. `None` asks for a module that stock wgpu runs as it is.
    pub finishing: Option<Finishing>,
}

/// How the device computes, as probed through the route that kernels take, finished or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Floats {
    pub f32_subnormals: bool,
    pub f64_subnormals: bool,
    pub f32_fused_fma: bool,
    pub f64_fused_fma: bool,
    /// Whether f32 fmas that feed one another are fused, and computed as they are written.
    pub keeps_fma_chains: bool,
    /// Whether a large u32 may convert to an f32 that is not the nearest.
    pub misrounds_unsigned: bool,
    /// Whether rounding an f32 to a whole number may take a tie to the odd one.
    pub misrounds_ties: bool,
    /// Whether `pack2x16float` and `unpack2x16float` round to nearest even and keep subnormals.
    pub exact_f16_conversions: bool,
    /// Whether f16 sums, products and fused fmas round once and keep subnormals.
    pub exact_f16_arithmetic: bool,
    /// Whether f32 `min` and `max` put -0 below +0, and prefer a number to any NaN.
    pub exact_min_max: bool,
    /// Whether, unless asked to preserve subnormals, f32 sums, products, fmas and comparisons flush
    /// them as PTX's `.ftz` does.
    pub f32_flushes: bool,
    /// Whether finished conversions from f32 to 32-bit integers saturate, and give 0 for a NaN.
    pub saturating_conversions: bool,
    /// Whether the device's own functions keep within the bounds of PTX's `.approx` forms.
    pub accurate_exp2: bool,
    pub accurate_log2: bool,
    pub accurate_sin_cos: bool,
}

/// The Vulkan abilities beyond naga's that finishing may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Finishing {
    /// The `DenormPreserve` mode for 16, 32 and 64 bits.
    pub denorm_preserve: [bool; 3],
    /// The `SignedZeroInfNanPreserve` mode for 16, 32 and 64 bits.
    pub special_value_preserve: [bool; 3],
    /// Write each f32 fma as a product and a sum, for the driver to fuse. NVIDIA's `Fma` flushes
    /// subnormals in every mode, and the instruction that it fuses these into does not.
    pub split_fma: bool,
    /// 8-bit and 16-bit accesses to storage buffers.
    pub narrow_storage: bool,
    /// Workgroup variables that overlay one another, with 8-bit and 16-bit accesses.
    pub aliased_workgroup: bool,
    /// 64-bit atomics on workgroup memory.
    pub shared_int64_atomics: bool,
    /// An atomic f64 sum by device address, which keeps subnormals.
    pub f64_atomic_add: bool,
    /// Loads and stores by device address, and heap windows that have one.
    pub device_addresses: bool,
    /// The driver may load from a device address that it finds uniform even when no lane is active,
    /// and the address is then rubbish. lavapipe does, and a probe would crash the process.
    pub speculates_uniform_loads: bool,
    /// `SPV_KHR_maximal_reconvergence`.
    pub maximal_reconvergence: bool,
    /// Dot products of packed bytes. Without finishing, wgpu supplies them everywhere.
    pub integer_dot_product: bool,
    pub direct_matrices: DirectMatrices,
    pub tile_loads: Option<TileLoads>,
}

/// Square cooperative matrices of f16 into f32, which a probe has shown to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatrixUnit {
    /// 8 or 16.
    pub side: u32,
    /// The most invocations that the device may put in a subgroup.
    pub widest_subgroup: u32,
}

/// For each of [`Mma::DIRECT`], the matrices whose elements lie in lanes as `mma.sync` has them.
pub type DirectMatrices = [Option<DirectLayout>; 4];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DirectLayout {
    /// Whether B and C have 16 columns, of which the primitive uses the first 8.
    pub is_wide: bool,
    /// For A, B and C: whether, of the four tiles in PTX's order, the middle two change places.
    pub swapped: [bool; 3],
}

/// For each of [`Tiles::ALL`](crate::ir::matrix::Tiles::ALL), and each of its tiles, what a load of
/// a cooperative matrix makes of the rows that the tile's eight lanes point to.
pub type TileLoads = [[TileLayout; 4]; 4];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TileLayout {
    pub register: u8,
    /// Whether it reads the row after each of those.
    pub is_ahead: bool,
}

/// The tiers above shuffling that products may take. At most one has f16.
#[derive(Clone, Copy, Default)]
pub struct MatrixTiers {
    pub direct: DirectMatrices,
    pub staged: Option<MatrixUnit>,
}

impl MatrixTiers {
    /// The names of the types that the direct tier has.
    pub fn direct_types(self) -> impl Iterator<Item = &'static str> {
        let all = Mma::DIRECT.into_iter().chain([Mma::Tf32]);
        all.filter(move |mma| mma.on_unit().among(self.direct).is_some()).map(Mma::name)
    }
}

impl Finishing {
    /// The same, without asking for f32 subnormals.
    pub fn flushing_f32(mut self) -> Self {
        self.denorm_preserve[1] = false;
        self.split_fma = false;
        self
    }
}

impl Target {
    /// The width that [`Force::subgroup_64`] stands in for.
    pub const EMULATED_SUBGROUP: u32 = 64;

    /// Puts emulated subgroups in the place of the device's own, which its matrix unit goes with.
    pub fn emulate_subgroups(&mut self) {
        self.subgroup_size = Some(Self::EMULATED_SUBGROUP);
        self.subgroup_barrier = true;
        self.matrix_unit = None;
        self.finishing.iter_mut().for_each(|it| it.direct_matrices = DirectMatrices::default());
    }

    /// Whether the device hides the latency of memory behind many lanes, as a GPU does.
    pub fn has_wide_subgroups(&self) -> bool {
        self.subgroup_size.is_none_or(|size| size >= 32)
    }

    /// Whether each warp lies within one subgroup.
    pub fn has_native_warps(&self) -> bool {
        self.subgroup_size.is_some_and(|size| size.is_multiple_of(WARP_SIZE))
    }

    pub fn tile_loads(&self) -> Option<TileLoads> {
        self.finishing?.tile_loads.filter(|_| self.subgroup_size == Some(WARP_SIZE))
    }

    /// Fails, with the path and its needs, if a tier is forced that the device lacks.
    pub fn matrix_tiers(&self, force: &Force) -> Result<MatrixTiers, &'static str> {
        let direct = self.finishing.map(|it| it.direct_matrices).unwrap_or_default();
        let none = MatrixTiers::default();
        match (force.matrix, self.subgroup_size) {
            (None, _) => {
                let staged = self.matrix_unit.filter(|_| Mma::F16.among(direct).is_none());
                Ok(MatrixTiers { direct, staged })
            }
            (Some(MatrixTier::Shuffle), _) => Ok(none),
            (Some(MatrixTier::Direct), _) if direct != none.direct => {
                Ok(MatrixTiers { direct, ..none })
            }
            (Some(MatrixTier::Direct), _) => Err(
                "`matrix=direct`, which needs finishing and a matrix unit laid out as NVIDIA's are",
            ),
            (Some(MatrixTier::Staged), _) if self.matrix_unit.is_some() => {
                Ok(MatrixTiers { staged: self.matrix_unit, ..none })
            }
            (Some(MatrixTier::Staged), _) => Err("`matrix=staged`, which needs a matrix unit"),
            (Some(MatrixTier::Emulated), Some(widest_subgroup @ 8..=32)) if self.f16 => {
                Ok(MatrixTiers { staged: Some(MatrixUnit { side: 8, widest_subgroup }), ..none })
            }
            (Some(MatrixTier::Emulated), _) => {
                Err("`matrix=emulated`, which needs f16 and subgroups of 8 to 32 lanes")
            }
        }
    }

    /// A capable desktop GPU under stock wgpu, with nothing assumed that needs a probe. It stands
    /// in for a device when there is none.
    pub fn generic() -> Self {
        Self {
            subgroup_size: None,
            subgroup_barrier: false,
            bare_subgroup_barrier: false,
            divergent_fence: true,
            loses_loop_results: false,
            miscounts_trips: true,
            is_slowed_by_else: false,
            max_invocations: 1024,
            max_shared_bytes: 32 << 10,
            max_immediate_bytes: 128,
            max_storage_bindings: 16,
            window_bits: 30,
            coherent_bindings: true,
            overlapping_bindings: false,
            int64: true,
            int16: true,
            f16: true,
            f64: true,
            int64_atomics: true,
            f32_atomic_add: false,
            floats: Floats { f32_fused_fma: true, f64_fused_fma: true, ..Floats::default() },
            matrix_unit: None,
            finishing: None,
        }
    }
}
