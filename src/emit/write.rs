//! A module in each of naga's output languages. Shaders make their own checks, so naga adds none.
//!
//! Binding `n` is slot `n` in every language. MSL and HLSL take the immediates in the slot after the
//! last binding, and MSL declares a table of buffer sizes, which it never reads, in the next.

use std::error::Error;

use naga::back::{hlsl, msl, spv, wgsl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy::Unchecked};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, ResourceBinding};

use super::{ENTRY_POINT, Interface, Resource};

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
    validate_for(module, Capabilities::all())
}

/// A writer may panic on what its language lacks.
fn validate_for(module: &Module, capabilities: Capabilities) -> Result<ModuleInfo, String> {
    Validator::new(ValidationFlags::all(), capabilities).validate(module).map_err(describe)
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

/// Also returns the name of the entry point, since `main` is not allowed.
pub fn msl(module: &Module, interface: &Interface) -> Result<(String, String), String> {
    let count = u8::try_from(interface.bindings.len()).map_err(describe)?;
    let slot = |(slot, &resource): (u8, &Resource)| {
        let mutable = resource != Resource::Arguments;
        let target = msl::BindTarget { buffer: Some(slot), mutable, ..Default::default() };
        (ResourceBinding { group: 0, binding: slot.into() }, target)
    };
    let resources = msl::EntryPointResources {
        resources: (0..).zip(&interface.bindings).map(slot).collect(),
        immediates_buffer: Some(count),
        sizes_buffer: Some(count + 1),
    };
    let options = msl::Options {
        lang_version: (3, 2),
        per_entry_point_map: [(ENTRY_POINT.to_owned(), resources)].into(),
        fake_missing_bindings: false,
        bounds_check_policies: UNCHECKED,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..msl::Options::default()
    };
    let pipeline = msl::PipelineOptions::default();
    let info = validate_for(module, msl::supported_capabilities())?;
    let (text, mut written) =
        msl::write_string(module, &info, &options, &pipeline).map_err(describe)?;
    Ok((text, written.entry_point_names.remove(0).map_err(describe)?))
}

pub fn hlsl(module: &Module, interface: &Interface) -> Result<String, String> {
    let register = interface.bindings.len() as u32;
    let options = hlsl::Options {
        shader_model: hlsl::ShaderModel::V6_6,
        immediates_target: Some(hlsl::BindTarget { register, ..Default::default() }),
        zero_initialize_workgroup_memory: false,
        restrict_indexing: false,
        force_loop_bounding: false,
        ..hlsl::Options::default()
    };
    let mut text = String::new();
    hlsl::Writer::new(&mut text, &options, &hlsl::PipelineOptions::default())
        .write(module, &validate_for(module, hlsl::supported_capabilities())?, None)
        .map_err(describe)?;
    Ok(text)
}

pub fn wgsl(module: &Module) -> Result<String, String> {
    wgsl::write_string(module, &validate(module)?, wgsl::WriterFlags::empty()).map_err(describe)
}
