//! SPIR-V: what `translate` writes, and the finished shader that an AMD GPU would be given.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail};
use anywarp::internal::compile::{self, Interface, Shape};
use anywarp::internal::ir::heap::{HeapShape, RootPointer, RootSource, Windows};
use anywarp::internal::launch::{Field, Launch, choose_entry, index_unit};
use anywarp::internal::target::{Finishing, Floats, Options, Target};

use super::{Translated, succeeds};

/// What RADV offers. A driver with no GPU runs nothing, so it cannot be probed.
fn amd() -> Target {
    let finishing = Finishing {
        denorm_preserve: [true; 3],
        special_value_preserve: [true; 3],
        narrow_storage: true,
        aliased_workgroup: true,
        shared_int64_atomics: true,
        device_addresses: true,
        integer_dot_product: true,
        ..Finishing::default()
    };
    let generic = Target::generic();
    Target {
        subgroup_size: Some(64),
        subgroup_barrier: true,
        max_shared_bytes: 64 << 10,
        floats: Floats { f32_subnormals: true, f64_subnormals: true, ..generic.floats },
        finishing: Some(finishing),
        ..generic
    }
}

/// The shader for a launch whose buffers lie in one window.
pub fn finished(launch: &Launch) -> Result<(Vec<u32>, Interface)> {
    let (sources, program) = index_unit(&launch.ptx_path, &launch.ptx)?;
    let name = choose_entry(launch.entry.as_deref(), &program.kernel_names())?;
    let kernel = program.lower(&sources, name, &amd()).context("no such kernel")??;
    let roots = kernel.signature.parameters.iter().zip(&launch.args).filter_map(|(it, arg)| {
        let Field::Address(address) = arg else { return None };
        let aligned = address.offset % 16 == 0;
        Some(RootPointer { source: RootSource::Param(it.offset), arena: Windows::ONLY, aligned })
    });
    let shape = Shape {
        block: launch.config.block,
        cluster: launch.config.cluster.or(kernel.signature.required_cluster),
        dynamic_shared_bytes: Shape::shared_bucket(launch.config.shared_bytes),
        heap: HeapShape { roots: roots.collect(), ..HeapShape::default() },
        known: Vec::new(),
        rooms: Default::default(),
        max_team: 1,
        is_suspendable: false,
        texture_modes: [0; 2],
    };
    let shader = compile::on_large_stack(|| {
        compile::compile(&kernel, &shape, &amd(), &Options::default())
    })??;
    let compile::Code::Spirv(words) = shader.code else { bail!("the shader is not finished") };
    Ok((words, shader.interface))
}

pub fn is_valid(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "spirv")?;
    let validate = |environment| {
        let mut command = Command::new("spirv-val");
        succeeds(command.args(["--target-env", environment]).arg(&translated.shader))
    };
    validate("vulkan1.1")?;
    fs::write(&translated.shader, bytemuck::cast_slice(&finished(launch)?.0))?;
    validate("vulkan1.2").context("when finished")
}
