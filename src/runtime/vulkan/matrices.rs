//! A Vulkan driver's matrices in the shapes of `mma.sync`, with the types that wgpu leaves out.

use std::ffi::{CStr, c_void};

use ash::{khr, vk};
use wgpu::hal::vulkan as hal;

use crate::ir::matrix::Mma;
use crate::target::{DirectLayout, DirectMatrices};

// This extension is newer than ash.
pub const BFLOAT16_EXTENSION: &CStr = c"VK_KHR_shader_bfloat16";
const BFLOAT16_ENUMERANT: i32 = 1_000_141_000;

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[repr(C)]
pub struct Bfloat16Features {
    structure_type: vk::StructureType,
    next: *mut c_void,
    scalars: vk::Bool32,
    dot_product: vk::Bool32,
    matrices: vk::Bool32,
}

// SAFETY: the layout is that of the Vulkan structure, which may extend both of these.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Bfloat16Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Bfloat16Features {}

impl Bfloat16Features {
    pub fn for_matrices() -> Self {
        Self {
            structure_type: vk::StructureType::from_raw(BFLOAT16_ENUMERANT),
            next: std::ptr::null_mut(),
            scalars: vk::TRUE,
            dot_product: vk::FALSE,
            matrices: vk::TRUE,
        }
    }

    fn are_offered(adapter: &hal::Adapter) -> bool {
        if !adapter.physical_device_capabilities().supports_extension(BFLOAT16_EXTENSION) {
            return false;
        }
        let mut found = Self::for_matrices();
        let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut found);
        let instance = adapter.shared_instance().raw_instance();
        // SAFETY: the chained structure belongs to a supported extension.
        unsafe {
            instance.get_physical_device_features2(adapter.raw_physical_device(), &mut features)
        };
        found.scalars == vk::TRUE && found.matrices == vk::TRUE
    }
}

/// The types that are worth probing, in a layout whose order is still to be found. `has_bytes`
/// tells whether shaders have 8-bit integers.
pub fn offered(adapter: &hal::Adapter, has_bytes: bool) -> DirectMatrices {
    use vk::ComponentTypeKHR as Type;
    if !adapter.physical_device_capabilities().supports_extension(khr::cooperative_matrix::NAME) {
        return DirectMatrices::default();
    }
    let shared = adapter.shared_instance();
    let extension = khr::cooperative_matrix::Instance::new(shared.entry(), shared.raw_instance());
    // SAFETY: the device belongs to this instance, and has the extension.
    let shapes = unsafe {
        extension.get_physical_device_cooperative_matrix_properties(adapter.raw_physical_device())
    };
    let shapes = shapes.unwrap_or_default();
    log::debug!("the driver has these matrices: {shapes:?}");
    Mma::DIRECT.map(|mma| {
        let (factor, sum, has_type) = match mma {
            Mma::Bf16 => (
                Type::from_raw(BFLOAT16_ENUMERANT),
                Type::FLOAT32,
                Bfloat16Features::are_offered(adapter),
            ),
            Mma::S8 => (Type::SINT8, Type::SINT32, has_bytes),
            Mma::U8 => (Type::UINT8, Type::UINT32, has_bytes),
            _ => (Type::FLOAT16, Type::FLOAT32, true),
        };
        let has_shape = |&columns: &u32| {
            shapes.iter().any(|it| {
                [it.m_size, it.n_size, it.k_size] == [16, columns, mma.depth()]
                    && [it.a_type, it.b_type, it.c_type, it.result_type]
                        == [factor, factor, sum, sum]
                    && (it.scope, it.saturating_accumulation) == (vk::ScopeKHR::SUBGROUP, vk::FALSE)
            })
        };
        let columns = [8, 16].into_iter().find(has_shape).filter(|_| has_type)?;
        Some(DirectLayout { is_wide: columns == 16, ..DirectLayout::default() })
    })
}
