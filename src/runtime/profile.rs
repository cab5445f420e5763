//! Masks a device down to a [`Profile`].
//!
//! A device is opened with only the platform's features and limits, so that wgpu itself refuses a
//! shader or a binding that needs more. The rest of the runtime then reads them back, as it does on
//! the platform itself.

use wgpu::{Backend, Features, Limits};

use super::adapter::USEFUL_FEATURES;
use crate::target::Profile;

impl Profile {
    /// The useful features that wgpu can offer on the platform.
    pub(super) fn features(self) -> Features {
        // Asking for matrices also turns on the Vulkan memory model, with device scope.
        let all = USEFUL_FEATURES | Features::EXPERIMENTAL_COOPERATIVE_MATRIX;
        let desktop = all - Features::SHADER_F64 - Features::MEMORY_DECORATION_VOLATILE;
        match self {
            Self::Native => all,
            Self::Apple => desktop - Features::SHADER_INT64_ATOMIC_ALL_OPS,
            Self::Dx12 => {
                desktop
                    - Features::EXPERIMENTAL_COOPERATIVE_MATRIX
                    - Features::SHADER_FLOAT32_ATOMIC
                    - Features::SUBGROUP_BARRIER
                    - Features::COMPUTE_PIPELINE_SUBGROUP_SIZE
            }
            // Only the host uses timestamps.
            Self::Minimal => Features::TIMESTAMP_QUERY,
        }
    }

    /// The limits that both the platform and an adapter have.
    pub(super) fn limits(self, adapter: Limits) -> Limits {
        let target = self.target();
        let desktop = |max_binding_bytes, max_buffer_size| Limits {
            max_compute_invocations_per_workgroup: target.max_invocations,
            max_compute_workgroup_size_x: target.max_invocations,
            max_compute_workgroup_storage_size: target.max_shared_bytes,
            max_compute_workgroups_per_dimension: u16::MAX.into(),
            max_immediate_size: target.max_immediate_bytes,
            max_storage_buffers_per_shader_stage: target.max_storage_bindings,
            // wgpu raises the limit above to the greater of these.
            max_storage_buffers_in_vertex_stage: 0,
            max_storage_buffers_in_fragment_stage: 0,
            max_storage_buffer_binding_size: max_binding_bytes,
            max_buffer_size,
            ..adapter.clone()
        };
        let platform = match self {
            Self::Native => return adapter,
            Self::Apple => desktop((4 << 30) - 4, adapter.max_buffer_size),
            Self::Dx12 => desktop((2 << 30) - 4, (2 << 30) - 1),
            Self::Minimal => Limits::defaults(),
        };
        platform.or_worse_values_from(&adapter)
    }

    /// Whether a device has the manners of `platform` that no feature or limit tells of.
    pub(super) fn acts_as(self, backend: Backend, platform: Backend) -> bool {
        match self {
            Self::Native => backend == platform,
            Self::Apple => platform == Backend::Metal,
            // Metal's rules hold whatever it stands in for.
            _ if backend == Backend::Metal => platform == Backend::Metal,
            Self::Dx12 => platform == Backend::Dx12,
            Self::Minimal => false,
        }
    }
}
