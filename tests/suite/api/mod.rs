//! The Rust API, as an application uses it.

mod copies;
mod launches;
mod limits;
mod long;
mod memory;
mod streams;
mod textures;

use anyhow::Result;
use anywarp::{Device, DeviceOptions, Module};
use libtest_mimic::Trial;

const PTX: &str = include_str!("kernels.ptx");
const MIB: usize = 1 << 20;

type Test = (&'static str, fn() -> Result<()>);

/// Pairs each function with its name.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[super::Test] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

pub fn trials() -> Vec<Trial> {
    let tests = [
        copies::TESTS,
        launches::TESTS,
        limits::TESTS,
        long::TESTS,
        memory::TESTS,
        streams::TESTS,
        textures::TESTS,
    ]
    .concat();
    tests.into_iter().map(|(name, test)| crate::trial(format!("api::{name}"), test)).collect()
}

/// A device whose windows hold 8 MiB, so that a few small buffers fill several arenas.
fn small_windows() -> Result<Device> {
    let options = DeviceOptions { max_window_bits: Some(23), ..DeviceOptions::from_env()? };
    Ok(Device::with_options(&options)?)
}

fn module(device: &Device) -> Result<Module> {
    Ok(device.load_module("kernels.ptx", PTX)?)
}

/// Bytes with no short period.
fn noise(len: usize, seed: u32) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let mut state = seed;
    for chunk in bytes.chunks_mut(4) {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        chunk.copy_from_slice(&state.to_be_bytes()[..chunk.len()]);
    }
    bytes
}
