//! What a device really does. Drivers misreport, so tiny shaders find out.

mod lanes;
mod matrices;
mod shortcuts;
mod tiles;

use std::fmt::Debug;

use bytemuck::Pod;
use half::f16;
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

const ARITHMETIC: &str = include_str!("../../shaders/probes/arithmetic.wgsl");
const HALF_CONVERSIONS: &str = include_str!("../../shaders/probes/half_conversions.wgsl");
const HALF_ARITHMETIC: &str = include_str!("../../shaders/probes/half_arithmetic.wgsl");
const MIN_MAX: &str = include_str!("../../shaders/probes/min_max.wgsl");
const LOOP_RESULTS: &str = include_str!("../../shaders/probes/loop_results.wgsl");
const LONG_LOOP: &str = include_str!("../../shaders/probes/long_loop.wgsl");

#[derive(Serialize, Deserialize)]
struct Findings {
    subgroup_size: Option<u32>,
    f32: Arithmetic,
    f64: Arithmetic,
    exact_f16_conversions: bool,
    exact_f16_arithmetic: bool,
    exact_min_max: bool,
    keeps_fma_chains: bool,
    misrounds_unsigned: bool,
    loses_loop_results: bool,
    f32_flushes: bool,
    saturating_conversions: bool,
    accurate_estimates: [bool; 3],
    split_fma: bool,
    direct_matrices: DirectMatrices,
    tile_loads: Option<TileLoads>,
    matrix_unit: Option<MatrixUnit>,
}

#[derive(Default, Serialize, Deserialize)]
struct Arithmetic {
    subnormals: bool,
    fused_fma: bool,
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
    target.subgroup_size = found.subgroup_size;
    // naga's own SPIR-V for matrices breaks the rules of the memory model that it asks for.
    let is_valid = offered.is_some() || info.backend != Backend::Vulkan;
    let is_apple = options.profile == Profile::Apple;
    target.matrix_unit = found.matrix_unit.filter(|unit| match is_apple {
        true => unit.side == 8,
        false => is_valid || options.compile.force.matrix.is_some(),
    });
    let [accurate_exp2, accurate_log2, accurate_sin_cos] = found.accurate_estimates;
    target.floats = Floats {
        f32_subnormals: found.f32.subnormals && !is_apple,
        f64_subnormals: found.f64.subnormals,
        f32_fused_fma: found.f32.fused_fma,
        f64_fused_fma: found.f64.fused_fma,
        exact_f16_conversions: found.exact_f16_conversions,
        exact_f16_arithmetic: found.exact_f16_arithmetic,
        misrounds_unsigned: found.misrounds_unsigned,
        keeps_fma_chains: found.keeps_fma_chains,
        exact_min_max: found.exact_min_max,
        f32_flushes: found.f32_flushes,
        saturating_conversions: found.saturating_conversions,
        accurate_exp2,
        accurate_log2,
        accurate_sin_cos,
    };
    if let (Some(finishing), Some(tried)) = (&mut target.finishing, tried) {
        finishing.denorm_preserve[1] |= tried.denorm_preserve[1] && found.f32.subnormals;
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
        let (f32, split_fma) = self.f32_arithmetic()?;
        let direct_matrices = match subgroups.size {
            Some(32) => self.direct_matrices()?,
            _ => DirectMatrices::default(),
        };
        Ok(Findings {
            subgroup_size: subgroups.size,
            f32,
            split_fma,
            f64: match target.f64 {
                true => self.arithmetic("f64", |number| number, -1060, 27)?,
                false => Arithmetic::default(),
            },
            exact_f16_conversions: self.exact_f16_conversions()?,
            exact_f16_arithmetic: target.f16 && self.exact_f16_arithmetic()?,
            loses_loop_results: self.loses_loop_results()?,
            misrounds_unsigned: self.misrounds_unsigned()?,
            keeps_fma_chains: self.keeps_fma_chains()?,
            exact_min_max: self.exact_min_max()?,
            f32_flushes: self.f32_flushes()?,
            saturating_conversions: self.saturating_conversions()?,
            accurate_estimates: self.accurate_estimates()?,
            direct_matrices,
            tile_loads: self.tile_loads(direct_matrices)?,
            matrix_unit: if subgroups.are_as_told { self.matrix_unit()? } else { None },
        })
    }

    /// Also returns whether this takes [`Finishing::split_fma`].
    fn f32_arithmetic(&self) -> Result<(Arithmetic, bool)> {
        let probe = |prober: &Prober| prober.arithmetic("f32", |number| number as f32, -140, 13);
        let whole = probe(self)?;
        let splitting = self.finishing.map(|it| Finishing { split_fma: true, ..it });
        if !whole.subnormals && splitting.is_some() {
            let prober = Prober { finishing: splitting, ..*self };
            let split = probe(&prober)?;
            if split.subnormals && split.fused_fma && prober.contracts_exactly()? {
                return Ok((split, true));
            }
        }
        Ok((whole, false))
    }

    /// `2^tiny_exponent` is subnormal, and the square of `1 + 2^-half_precision` is inexact.
    fn arithmetic<T: Pod + PartialEq>(
        &self,
        name: &str,
        narrow: fn(f64) -> T,
        tiny_exponent: i32,
        half_precision: i32,
    ) -> Result<Arithmetic> {
        let root = 2f64.powi(tiny_exponent / 2);
        let tiny = root * root;
        let step = 2f64.powi(-half_precision);
        let mut numbers = vec![1.0, tiny, root, 1.0 + step, -1.0 - 2.0 * step];
        let operands = numbers.len();
        numbers.resize(operands + 7, 0.0);
        let numbers: Vec<T> = numbers.into_iter().map(narrow).collect();

        let enable = if name == "f64" { "enable wgpu_f64;" } else { "" };
        let source = format!("{enable} alias Float = {name}; {ARITHMETIC}");
        let numbers = self.run_wgsl(&source, 1, &numbers)?;
        Ok(Arithmetic {
            fused_fma: numbers[operands] == narrow(step * step),
            subnormals: numbers[operands + 1..]
                == [tiny, 2.0 * tiny, tiny, 2.0 * tiny, 1.0, 1.0].map(narrow),
        })
    }

    fn exact_f16_conversions(&self) -> Result<bool> {
        let (ulp, least) = (f16::EPSILON.to_f32(), f16::MIN_POSITIVE_SUBNORMAL.to_f32());
        let ties = [1.0 + ulp * 0.5, 1.0 + ulp * 1.5, -1.0 - ulp * 1.5, least * 0.5, least * 1.5];
        let others = [1.0 + ulp * 0.51, least, least * 0.51, least * -700.7, 65519.0, 65520.0, 1e9];
        let case = |single: f32| {
            let half = f16::from_f32(single);
            let bits = u32::from(half.to_bits());
            ([single.to_bits(), bits], [bits, half.to_f32().to_bits()])
        };
        self.passes(HALF_CONVERSIONS, ties.into_iter().chain(others).map(case))
    }

    fn exact_f16_arithmetic(&self) -> Result<bool> {
        // The bits of three operands, and of the sum, product and fma that the shader makes of them.
        let cases: [([u16; 3], [u16; 3]); 4] = [
            // Subnormal operands and results.
            ([0x0001, 0x3c00, 0x0002], [0x0003, 0x0002, 0x0003]),
            ([0x0c00, 0x0c00, 0x8bff], [0x0002, 0x8001, 0x8bfe]),
            // The fma leaves only the product's rounding error.
            ([0x3c01, 0x3c01, 0xbc02], [0x9400, 0xbc03, 0x0010]),
            // The product is a tie that the addend breaks, which rounding through f32 would lose.
            ([0x3e00, 0x4c03, 0x0001], [0x3e00, 0x0010, 0x4e05]),
        ];
        let pairs = |numbers: [u16; 3]| numbers.map(|bits| [bits; 2]);
        self.passes(HALF_ARITHMETIC, cases.into_iter().map(|(x, y)| (pairs(x), pairs(y))))
    }

    fn exact_min_max(&self) -> Result<bool> {
        let [zero, minus_zero, one] = [0.0, -0.0, 1.0].map(f32::to_bits);
        let [quiet, signalling] = [0x7fc0_0000u32, 0x7f80_0001];
        let cases = [
            ([zero, minus_zero], [minus_zero, zero]),
            ([one, quiet], [one, one]),
            ([one, signalling], [one, one]),
        ];
        let both_orders =
            |([x, y], expected): ([u32; 2], [u32; 2])| [([x, y], expected), ([y, x], expected)];
        self.passes(MIN_MAX, cases.into_iter().flat_map(both_orders))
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
        let (from, to) = (Place::start(operands.buffer()), Place::start(&buffer));
        batch.push(Command::Copy { from, to, bytes });
        batch.push(Command::Dispatch(Dispatch::new(pipeline, bind_group, [workgroups, 1, 1])));
        let (from, to) = (Place::start(&buffer), Place::start(results.buffer()));
        batch.push(Command::Copy { from, to, bytes });
        batch.staging.push(results.clone());
        // SAFETY: the batch outlives the wait.
        backend.wait(unsafe { backend.submit(&batch, None) }?, None)?;
        let mut found = Vec::new();
        results.read(&mut |bytes| found = bytemuck::pod_collect_to_vec(bytes))?;
        Ok(found)
    }
}
