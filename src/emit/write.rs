//! A module in each of naga's output languages. Shaders make their own checks, so naga adds none.

use std::error::Error;

use naga::Module;
use naga::back::{hlsl, msl, spv, wgsl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy::Unchecked};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

const UNCHECKED: BoundsCheckPolicies = BoundsCheckPolicies {
    index: Unchecked,
    buffer: Unchecked,
    image_load: Unchecked,
    binding_array: Unchecked,
};

/// An error with its causes, which is where naga keeps the detail.
fn describe(error: impl Error) -> String {
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub fn validate(module: &Module) -> Result<ModuleInfo, String> {
    Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).map_err(describe)
}

pub fn spirv(module: &Module) -> Result<Vec<u32>, String> {
    spirv_version(module, (1, 3))
}

/// SPIR-V that keeps the names of functions and variables.
pub(crate) fn spirv_version(module: &Module, lang_version: (u8, u8)) -> Result<Vec<u32>, String> {
    let options = spv::Options {
        lang_version,
        flags: spv::WriterFlags::DEBUG,
        use_storage_input_output_16: false,
        bounds_check_policies: UNCHECKED,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..spv::Options::default()
    };
    spv::write_vec(module, &validate(module)?, &options, None).map_err(describe)
}

pub fn msl(module: &Module) -> Result<String, String> {
    let options = msl::Options {
        lang_version: (3, 2),
        bounds_check_policies: UNCHECKED,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..msl::Options::default()
    };
    let pipeline = msl::PipelineOptions::default();
    Ok(msl::write_string(module, &validate(module)?, &options, &pipeline).map_err(describe)?.0)
}

pub fn hlsl(module: &Module) -> Result<String, String> {
    let options = hlsl::Options {
        shader_model: hlsl::ShaderModel::V6_6,
        immediates_target: Some(hlsl::BindTarget::default()),
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..hlsl::Options::default()
    };
    let mut text = String::new();
    hlsl::Writer::new(&mut text, &options, &hlsl::PipelineOptions::default())
        .write(module, &validate(module)?, None)
        .map_err(describe)?;
    Ok(text)
}

pub fn wgsl(module: &Module) -> Result<String, String> {
    wgsl::write_string(module, &validate(module)?, wgsl::WriterFlags::empty()).map_err(describe)
}
