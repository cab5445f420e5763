//! The platforms that a device can stand in for.

use super::{Floats, MatrixUnit, Target};

/// A platform's abilities, as wgpu reports them there. Any but `Native` means stock wgpu.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Profile {
    /// All that the device has.
    #[default]
    Native,
    /// Metal on Apple silicon.
    Apple,
    /// Direct3D 12 with shader model 6.6.
    Dx12,
    /// WebGPU's defaults.
    Minimal,
}

impl Profile {
    /// Each profile.
    pub const ALL: [Self; 4] = [Self::Native, Self::Apple, Self::Dx12, Self::Minimal];

    /// As `ANYWARP_PROFILE` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Apple => "apple",
            Self::Dx12 => "dx12",
            Self::Minimal => "minimal",
        }
    }

    /// Stands in for the platform when there is no device. It assumes only what every device of
    /// the platform does, so its shaders need no probe.
    pub fn target(self) -> Target {
        let generic = Target::generic();
        match self {
            Self::Native => generic,
            Self::Apple => Target {
                subgroup_size: Some(32),
                subgroup_barrier: true,
                bare_subgroup_barrier: true,
                divergent_fence: false,
                miscounts_trips: false,
                max_immediate_bytes: 256,
                max_storage_bindings: 29,
                f64: false,
                int64_atomics: false,
                floats: Floats { f32_fused_fma: true, ..Floats::default() },
                matrix_unit: Some(MatrixUnit { side: 8, widest_subgroup: 32 }),
                ..generic
            },
            Self::Dx12 => Target {
                overlapping_bindings: true,
                f64: false,
                floats: Floats::default(),
                ..generic
            },
            Self::Minimal => Target {
                max_invocations: 256,
                max_shared_bytes: 16 << 10,
                max_immediate_bytes: 0,
                max_storage_bindings: 8,
                window_bits: 27,
                coherent_bindings: false,
                int64: false,
                int16: false,
                f16: false,
                f64: false,
                int64_atomics: false,
                floats: Floats::default(),
                ..generic
            },
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no profile `{0}`; ANYWARP_PROFILE takes native, apple, dx12 or minimal")]
pub struct UnknownProfile(String);

impl std::str::FromStr for Profile {
    type Err = UnknownProfile;

    fn from_str(name: &str) -> Result<Self, UnknownProfile> {
        let found = Self::ALL.into_iter().find(|profile| profile.name() == name);
        found.ok_or_else(|| UnknownProfile(name.to_owned()))
    }
}
