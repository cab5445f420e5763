//! Every case on the device as it is and as each platform's, for `scripts/test-profiles`. A slice
//! that reaches each platform's own paths runs by default, and the rest is ignored.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anywarp::internal::conform::passes;
use anywarp::internal::launch::Launch;
use anywarp::internal::target::Profile;
use anywarp::{Device, DeviceOptions};
use libtest_mimic::Trial;

use crate::cases::launch_files;
use crate::{in_repository, trial};

struct Platform {
    name: &'static str,
    configure: fn(&mut DeviceOptions),
    /// The cases that run by default. If there are any, so do [`RACES`].
    slice: &'static [&'static str],
}

/// The file tests of the memory model.
const RACES: [&str; 5] = [
    "atomics/message_passing",
    "atomics/tearing",
    "atomics/wide",
    "threads/fence_in_one_lane",
    "threads/lock_between_barriers",
];

const PLATFORMS: [Platform; 7] = [
    Platform { name: "native", configure: |it| it.profile = Profile::Native, slice: &[] },
    Platform {
        name: "apple",
        configure: |it| it.profile = Profile::Apple,
        slice: &["atomics_integer", "last_block_reduce", "matmul", "neighbour_bytes", "spin_lock"],
    },
    Platform {
        name: "dx12",
        configure: |it| it.profile = Profile::Dx12,
        slice: &["aliased_arguments", "atomics_float", "neighbour_bytes", "vector_access"],
    },
    Platform {
        name: "dx12-unfused",
        configure: |it| {
            it.profile = Profile::Dx12;
            it.restrict = Some(|target| target.floats = Profile::Dx12.target().floats);
        },
        slice: &["f32_nearest"],
    },
    Platform {
        name: "subgroup-64",
        configure: |it| it.compile.force.subgroup_64 = true,
        slice: &[],
    },
    // For lavapipe at 16 lanes, which overruns its stack on joining narrower values into a wider one.
    Platform {
        name: "only-words",
        configure: |it| {
            it.profile = Profile::Dx12;
            it.restrict = Some(|target| {
                (target.int64, target.int64_atomics) = (false, false);
                (target.int16, target.f16) = (false, false);
                target.floats.exact_f16_conversions = false;
                target.floats.exact_f16_arithmetic = false;
            });
        },
        slice: &[],
    },
    Platform {
        name: "minimal",
        configure: |it| it.profile = Profile::Minimal,
        slice: &[
            "block_2d",
            "carry_chains",
            "f64_arith",
            "int64_arith",
            "large_shared",
            "pointer_chase",
            "shuffle_modes",
            "softmax",
            "struct_params",
        ],
    },
];

/// Each case's name and launch file.
fn launches() -> Vec<(String, PathBuf)> {
    // The larger collection, where one lies beside the repository, holds the project's own.
    let larger = Some("../shared/cases").filter(|it| in_repository(it).is_dir());
    let assets = launch_files("assets").map(|(name, file)| (format!("assets/{name}"), file));
    let race =
        |name| (format!("races/{name}"), in_repository(&format!("tests/filetests/{name}.ptx")));
    assets.chain(launch_files(larger.unwrap_or("tests/cases"))).chain(RACES.map(race)).collect()
}

pub fn trials() -> Vec<Trial> {
    let (launches, mut trials) = (launches(), Vec::new());
    for platform in &PLATFORMS {
        let device = Arc::new(OnceLock::new());
        for (case, file) in launches.clone() {
            let mut slice = platform.slice.iter().chain(&RACES);
            let is_in_slice =
                !platform.slice.is_empty() && slice.any(|name| case.ends_with(&format!("/{name}")));
            let device = Arc::clone(&device);
            let test = move || {
                let open = || {
                    let mut options = DeviceOptions::from_env()?;
                    (platform.configure)(&mut options);
                    Device::with_options(&options)
                };
                passes(&device.get_or_init(open).clone()?, &Launch::open(&file)?)
            };
            let name = format!("profiles::{}::{case}", platform.name);
            trials.push(trial(name, test).with_ignored_flag(!is_in_slice));
        }
    }
    trials
}
