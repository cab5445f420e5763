//! Launches that outlast a submission.

use std::time::Duration;

use anyhow::{Result, ensure};
use anywarp::{Device, DeviceOptions, Error, LaunchConfig};

use super::tests;

tests![
    a_long_grid_runs_each_block_once,
    a_long_block_becomes_suspendable,
    a_timeout_spares_the_device
];

/// Each thread steps a generator from its own word, `steps` times or, for zero, without end.
const PTX: &str = "
.version 8.0
.target sm_80
.address_size 64
.entry generate(.param .u64 y, .param .u32 steps) {
    .reg .pred %p;
    .reg .b32 %i, %state;
    .reg .b64 %y, %left, %step;
    ld.param.u64 %y, [y];
    ld.param.u32 %left, [steps];
    mad.lo.u32 %i, %ctaid.y, %nctaid.x, %ctaid.x;
    mad.lo.u32 %i, %i, %ntid.x, %tid.x;
    mad.wide.u32 %y, %i, 4, %y;
    ld.global.u32 %state, [%y];
again:
    mad.lo.u32 %state, %state, 1664525, 1;
    st.global.u32 [%y], %state;
    sub.u64 %left, %left, 1;
    setp.ne.u64 %p, %left, 0;
    @%p bra again;
}";

/// So short that all work here is long.
fn watched() -> Result<Device> {
    let watchdog = Some(Duration::from_micros(16));
    Ok(Device::with_options(&DeviceOptions { watchdog, ..DeviceOptions::from_env()? })?)
}

/// Launches the kernel several times, and returns what is then said of it.
fn generate(device: &Device, config: LaunchConfig, steps: u32, launches: u32) -> Result<String> {
    let (stream, kernel) =
        (device.stream(), device.load_module("long.ptx", PTX)?.kernel("generate")?);
    let seeds: Vec<u32> = (0..config.grid.iter().chain(&config.block).product()).collect();
    let y = stream.upload(&seeds)?;
    for _ in 0..launches {
        stream.launch(&kernel, &config, &[&y, &steps])?;
        stream.synchronize()?;
    }
    let step = |state: u32, _| state.wrapping_mul(1_664_525).wrapping_add(1);
    let expected = seeds.iter().map(|&seed| (0..steps * launches).fold(seed, step));
    ensure!(stream.download(&y)?.into_iter().eq(expected), "the states differ");
    let arguments = [&y.address().to_le_bytes()[..], &steps.to_le_bytes()];
    Ok(format!("{:?}", kernel.explain_raw(&config, &arguments)?))
}

fn a_long_grid_runs_each_block_once() -> Result<()> {
    generate(&watched()?, LaunchConfig::new([75, 9, 1], [64, 1, 1]), 3, 1).map(drop)
}

fn a_long_block_becomes_suspendable() -> Result<()> {
    let notes = generate(&watched()?, LaunchConfig::new([2, 1, 1], [40, 1, 1]), 2000, 2)?;
    ensure!(notes.contains("loops spend a budget"), "{notes}");
    Ok(())
}

fn a_timeout_spares_the_device() -> Result<()> {
    let timeout = Some(Duration::from_millis(100));
    let device = Device::with_options(&DeviceOptions { timeout, ..DeviceOptions::from_env()? })?;
    let error = generate(&device, LaunchConfig::new([1; 3], [1; 3]), 0, 1).unwrap_err();
    ensure!(matches!(error.downcast_ref(), Some(Error::Timeout { .. })), "{error}");
    generate(&device, LaunchConfig::new([1; 3], [1; 3]), 2, 1).map(drop)
}
