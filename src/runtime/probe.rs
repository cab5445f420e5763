//! What a device really does. Drivers misreport, so tiny shaders find out.

mod floats;
mod lanes;
mod matrices;
mod rewrites;
mod tiles;

use std::fmt::Debug;
use std::sync::Arc;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use wgpu::{Backend, Features, MapMode};

use super::backend::{Binding, Layout};
use super::batch::{Batch, Command, Dispatch, Place};
use super::cache::Key;
use super::error::{Error, Result};
use super::gpu::{Gpu, wgsl_code};
use super::heap::MIN_WINDOW_BITS;
use super::options::DeviceOptions;
use crate::compile::Code;
use crate::target::{
    DirectMatrices, Finishing, Floats, MatrixTier, MatrixUnit, Profile, Target, TileLoads,
};

const LOOP_RESULTS: &str = include_str!("../../shaders/probes/loop_results.wgsl");
const WRAPPING_COUNTER: &str = include_str!("../../shaders/probes/wrapping_counter.wgsl");
const LONG_LOOP: &str = include_str!("../../shaders/probes/long_loop.wgsl");

#[derive(Serialize, Deserialize)]
struct Findings {
    subgroup_size: Option<u32>,
    floats: Floats,
    loses_loop_results: bool,
    miscounts_trips: bool,
    split_fma: bool,
    direct_matrices: DirectMatrices,
    tile_loads: Option<TileLoads>,
    matrix_unit: Option<MatrixUnit>,
}

/// Describes a device to the compiler, from its limits and from probes, which run once per driver.
pub fn target(gpu: &Gpu, offered: Option<Finishing>, options: &DeviceOptions) -> Result<Target> {
    let mut target = reported(&gpu.device, offered, options.profile);
    target.window_bits = target.window_bits.min(options.max_window_bits.unwrap_or(u32::MAX));
    if target.window_bits < MIN_WINDOW_BITS {
        let message = format!("a heap window needs at least {MIN_WINDOW_BITS} bits");
        return Err(Error::InvalidOption(message));
    }

    // NVIDIA's driver offers to preserve subnormals only at other widths, yet honours it for f32.
    let tried = offered.map(|mut finishing| {
        finishing.denorm_preserve[1] = finishing.denorm_preserve.contains(&true);
        finishing
    });
    let prober = Prober { gpu, finishing: tried };
    let (info, features) = (gpu.device.adapter_info(), gpu.device.features());
    let key = Key::for_this_build((&info, features, tried, target.max_invocations));
    let found = options.cache().get_or_make(key, || prober.run_all(&target))?;

    target.loses_loop_results = found.loses_loop_results;
    target.miscounts_trips = found.miscounts_trips;
    target.subgroup_size = found.subgroup_size;
    // naga's own SPIR-V for matrices breaks the rules of the memory model that it asks for.
    let is_valid = offered.is_some() || info.backend != Backend::Vulkan;
    let is_apple = options.profile == Profile::Apple;
    target.matrix_unit = found.matrix_unit.filter(|unit| match is_apple {
        true => unit.side == 8,
        false => is_valid || options.compile.force.matrix.is_some(),
    });
    target.floats = found.floats;
    target.floats.f32_subnormals &= !is_apple;
    if let (Some(finishing), Some(tried)) = (&mut target.finishing, tried) {
        finishing.denorm_preserve[1] |= tried.denorm_preserve[1] && found.floats.f32_subnormals;
        finishing.split_fma = found.split_fma;
        finishing.direct_matrices = found.direct_matrices;
        let is_direct = matches!(options.compile.force.matrix, None | Some(MatrixTier::Direct));
        finishing.tile_loads = found.tile_loads.filter(|_| is_direct);
    }
    Ok(target)
}

/// The part of a target that needs no probe.
fn reported(device: &wgpu::Device, offered: Option<Finishing>, profile: Profile) -> Target {
    let (limits, backend) = (device.limits(), device.adapter_info().backend);
    let has = |feature| device.features().contains(feature);
    let window_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    Target {
        subgroup_size: None,
        loses_loop_results: false,
        miscounts_trips: false,
        // Only a clock could probe this. SwiftShader searches a loop's blocks along every path.
        is_slowed_by_else: device.adapter_info().name.starts_with("SwiftShader"),
        subgroup_barrier: has(Features::SUBGROUP_BARRIER),
        bare_subgroup_barrier: backend == Backend::Metal,
        overlapping_bindings: profile.acts_as(backend, Backend::Dx12),
        divergent_fence: !profile.acts_as(backend, Backend::Metal),
        max_invocations: limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x),
        max_shared_bytes: limits.max_compute_workgroup_storage_size,
        max_immediate_bytes: if has(Features::IMMEDIATES) { limits.max_immediate_size } else { 0 },
        max_storage_bindings: limits
            .max_storage_buffers_per_shader_stage
            .min(limits.max_buffers_and_acceleration_structures_per_shader_stage)
            .min(limits.max_bindings_per_bind_group),
        window_bits: window_bytes.checked_ilog2().unwrap_or(0).min(u32::BITS - 1),
        coherent_bindings: has(Features::MEMORY_DECORATION_COHERENT),
        int64: has(Features::SHADER_INT64),
        int16: has(Features::SHADER_I16),
        f16: has(Features::SHADER_F16),
        // The bits of an f64 travel in a 64-bit integer.
        f64: has(Features::SHADER_F64 | Features::SHADER_INT64),
        int64_atomics: has(Features::SHADER_INT64_ATOMIC_ALL_OPS | Features::SHADER_INT64),
        // Only a finished shader may see one buffer as both integers and floats.
        f32_atomic_add: offered.is_some() && has(Features::SHADER_FLOAT32_ATOMIC),
        floats: Floats::default(),
        matrix_unit: None,
        finishing: offered,
    }
}

/// Runs probes by the route that kernels will take.
struct Prober<'a> {
    gpu: &'a Gpu,
    finishing: Option<Finishing>,
}

impl Prober<'_> {
    fn run_all(&self, target: &Target) -> Result<Findings> {
        if self.caps_loops()? {
            let info = self.gpu.device.adapter_info();
            return Err(Error::NoAdapter(format!(
                "{} ({}) silently ends long loops early, so its results would be wrong; use a newer \
                 driver, such as the lavapipe that scripts/with-gpu installs",
                info.name, info.driver_info
            )));
        }
        let subgroups = self.subgroups(target.max_invocations)?;
        let (floats, split_fma) = self.floats(target)?;
        let direct_matrices = match subgroups.size {
            Some(32) => self.direct_matrices()?,
            _ => DirectMatrices::default(),
        };
        Ok(Findings {
            subgroup_size: subgroups.size,
            floats,
            loses_loop_results: self.loses_loop_results()?,
            miscounts_trips: !self.passes(WRAPPING_COUNTER, [(u32::MAX, 7), (0, 6)].into_iter())?,
            split_fma,
            direct_matrices,
            tile_loads: self.tile_loads(direct_matrices)?,
            matrix_unit: if subgroups.are_as_told { self.matrix_unit()? } else { None },
        })
    }

    /// Whether a shader, with a workgroup for each case, turns each first half into the second.
    fn passes<T: Pod + PartialEq + Debug>(
        &self,
        source: &str,
        cases: impl Iterator<Item = (T, T)>,
    ) -> Result<bool> {
        let (given, expected): (Vec<_>, Vec<_>) = cases.unzip();
        let results = self.run_wgsl(source, given.len() as u32, &given)?;
        log::debug!("a probe gave {results:x?}, and {expected:x?} passes");
        Ok(results == expected)
    }

    fn loses_loop_results(&self) -> Result<bool> {
        let words = self.run_wgsl(LOOP_RESULTS, 1, &[11u32, 22, 33, 44, 0, 0, 0, 0])?;
        Ok(words[..4] != words[4..])
    }

    fn caps_loops(&self) -> Result<bool> {
        let (steps, multiplier) = (1 << 17, 1_664_525u32);
        let state =
            (0..steps).fold(0u32, |state, _| state.wrapping_mul(multiplier).wrapping_add(1));
        Ok(self.run_wgsl(LONG_LOOP, 1, &[steps, multiplier, 0])?[2] != state)
    }

    fn run_wgsl<T: Pod>(&self, source: &str, workgroups: u32, data: &[T]) -> Result<Vec<T>> {
        self.run(wgsl_code(source, self.finishing.as_ref())?, workgroups, data)
    }

    /// Runs a shader on one buffer, which starts as `data`, and returns what it ends as.
    fn run<T: Pod>(&self, code: Code, workgroups: u32, data: &[T]) -> Result<Vec<T>> {
        let (backend, bytes) = (&self.gpu.backend, size_of_val(data) as u64);
        let buffer = backend.storage("probe", bytes)?;
        let operands = backend.staging(MapMode::Write, bytes)?;
        let results = backend.staging(MapMode::Read, bytes)?;
        operands.write(bytemuck::cast_slice(data))?;
        let layout = Layout { bindings: vec![Binding::Writable], immediate_bytes: 0 };
        // SAFETY: each probe is given a buffer of the size that it indexes.
        let pipeline = unsafe { backend.pipeline("probe", code, &layout) }?;
        let bind_group = self.gpu.bind_group(&pipeline, [buffer.as_entire_buffer_binding()])?;

        let mut batch = Batch::default();
        let (from, to) = (Place::start(&operands.buffer), Place::start(&buffer));
        batch.push(Command::Copy { from, to, bytes });
        batch.push(Command::Dispatch(Dispatch::new(pipeline, bind_group, [workgroups, 1, 1])));
        let (from, to) = (Place::start(&buffer), Place::start(&results.buffer));
        batch.push(Command::Copy { from, to, bytes });
        batch.staging.push(results.clone());
        let batch = Arc::new(batch);
        // SAFETY: the batch outlives the wait.
        backend.wait(unsafe { backend.submit(&batch, None) }?, None)?;
        let mut found = Vec::new();
        results.read(&mut |bytes| found = bytemuck::pod_collect_to_vec(bytes))?;
        Ok(found)
    }
}
