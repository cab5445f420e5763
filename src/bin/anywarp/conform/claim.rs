//! Pretending that a probe passed, to show that the suite notices.

use anywarp::internal::target::Target;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Claim {
    /// Subgroups have 32 lanes
    #[value(name = "subgroup-32")]
    Subgroup32,
    /// f32 arithmetic keeps subnormals
    F32Subnormals,
    /// f64 arithmetic keeps subnormals
    F64Subnormals,
    /// An f32 fma rounds once
    FusedFma,
    /// `min` and `max` order zeros and pass over NaNs
    MinMax,
}

impl Claim {
    pub fn edit(self) -> fn(&mut Target) {
        match self {
            Self::Subgroup32 => |target| target.subgroup_size = Some(32),
            Self::F32Subnormals => |target| target.floats.f32_subnormals = true,
            Self::F64Subnormals => |target| target.floats.f64_subnormals = true,
            Self::FusedFma => |target| target.floats.f32_fused_fma = true,
            Self::MinMax => |target| target.floats.exact_min_max = true,
        }
    }
}
