//! `anywarp devices`.

use anyhow::Result;
use anywarp::internal::target::{MatrixTiers, MatrixUnit, Target};
use anywarp::{Adapter, AdapterInfo, DeviceOptions};

use crate::Status;
use crate::output::say;

pub fn run() -> Result<Status> {
    let options = DeviceOptions::from_env()?;
    let adapters = Adapter::all();
    anyhow::ensure!(
        !adapters.is_empty(),
        "no usable adapter: install a Vulkan, Metal or DX12 driver"
    );
    let mut usable = false;
    for adapter in adapters {
        let AdapterInfo { name, backend, kind, driver } = adapter.info();
        say!("{name}: {kind}, {backend}, {driver}")?;
        let rows = match adapter.open(&options) {
            Ok(device) => {
                usable = true;
                describe(device.target(), &options)?
            }
            Err(error) => vec![("cannot be used", error.to_string())],
        };
        for (label, text) in rows {
            say!("  {label:<18}{text}")?;
        }
    }
    Ok(if usable { Status::Done } else { Status::Failed })
}

/// What probing found and the paths that follow, as labels and their text.
pub fn describe(target: &Target, options: &DeviceOptions) -> Result<Vec<(&'static str, String)>> {
    let tiers = target.matrix_tiers(&options.compile.force).map_err(anyhow::Error::msg)?;
    Ok([abilities(target), paths(target, tiers)].concat())
}

fn abilities(target: &Target) -> Vec<(&'static str, String)> {
    let floats = target.floats;
    let subgroup = target.subgroup_size.map(|size| match size {
        33.. => format!("32 to {size} lanes"),
        _ => format!("{size} lanes"),
    });
    let limits = format!(
        "{} threads and {} KiB shared a block, {} bindings of {} MiB",
        target.max_invocations,
        target.max_shared_bytes >> 10,
        target.max_storage_bindings,
        1u64 << target.window_bits >> 20,
    );
    let types =
        [(target.int16, "i16"), (target.int64, "i64"), (target.f16, "f16"), (target.f64, "f64")];
    let atomics = [(target.int64_atomics, "64-bit integers"), (target.f32_atomic_add, "f32 add")];
    let exact = [
        (floats.f32_fused_fma, "f32 fma"),
        (floats.keeps_fma_chains, "fma chains"),
        (floats.f32_subnormals, "f32 subnormals"),
        (floats.f64_fused_fma, "f64 fma"),
        (floats.f64_subnormals, "f64 subnormals"),
        (floats.exact_f16_conversions, "f16 conversions"),
        (floats.exact_f16_arithmetic, "f16 arithmetic"),
        (floats.exact_min_max, "min and max"),
        (floats.f32_flushes, "f32 flushing"),
        (floats.saturating_conversions, "saturating conversions"),
        (floats.accurate_exp2, "exp2"),
        (floats.accurate_log2, "log2"),
        (floats.accurate_sin_cos, "sin and cos"),
    ];
    vec![
        ("subgroups", subgroup.unwrap_or_else(|| "no fixed size".to_owned())),
        ("limits", limits),
        ("optional types", present(&types)),
        ("optional atomics", present(&atomics)),
        ("exact in hardware", present(&exact)),
        ("exact in software", present(&exact.map(|(native, name)| (!native, name)))),
    ]
}

fn paths(target: &Target, tiers: MatrixTiers) -> Vec<(&'static str, String)> {
    let shaders = match target.finishing {
        Some(_) => "finished SPIR-V",
        None => "stock wgpu",
    };
    let warps = match target.subgroup_size {
        Some(32) => "native subgroup operations",
        Some(33..) => "several warps in a subgroup",
        _ => "exchange through workgroup memory",
    };
    let paths = [("shaders", shaders), ("warps", warps), ("matrices", &matrices(tiers))];
    paths.map(|(label, text)| (label, text.to_owned())).into()
}

/// Each tier that is used, with its types.
fn matrices(tiers: MatrixTiers) -> String {
    let direct: Vec<_> = tiers.direct_types().collect();
    let mut parts = Vec::new();
    if !direct.is_empty() {
        parts.push(format!("direct for {}", direct.join(", ")));
    }
    if let Some(MatrixUnit { side, .. }) = tiers.staged {
        parts.push(format!("staged in {side}x{side} tiles for f16"));
    }
    parts.push(format!("shuffle for {}", if parts.is_empty() { "all" } else { "the rest" }));
    parts.join("; ")
}

fn present(features: &[(bool, &str)]) -> String {
    let names: Vec<_> = features.iter().filter(|(on, _)| *on).map(|&(_, name)| name).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
