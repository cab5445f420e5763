//! Seeded random kernels, whose results PTX defines fully. `docs/testing.md` describes them.

mod arithmetic;
mod collectives;
mod control;
mod frame;
mod generator;
mod group;
mod memory;
mod places;

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail, ensure};
use anywarp::internal::conform::{self, digest};
use anywarp::internal::launch::{Anywarp, Array, Cuda, Launch, Prepared};
use frame::Kernel;
use generator::Generator;
use libtest_mimic::Trial;
use rayon::prelude::*;

use crate::devices::{
    Configuration, DEFAULT, FOLDED, NO_FINISH, NO_OPT, ONE_SUBGROUP, SCHEDULER, SMALL_BLOCK,
    SUSPEND, TEAMS, TIMEOUT, WIDE,
};
use crate::{in_repository, trial};

const SEEDS_IN_SUITE: Range<u64> = 0..32;
const SEEDS_FOR_SHAPES: Range<u64> = 0..10;
/// Two thousand, besides [`BROKEN_ON_CUDA`].
const SEEDS_AGAINST_CUDA: Range<u64> = 0..2001;
const SEEDS_IN_PROCESS: usize = 250;
const SEEDS_VARIABLE: &str = "ANYWARP_SEEDS";
const AGAINST_CUDA: &str = "random::against_cuda";

/// At its default level CUDA breaks a few of these kernels, as `docs/testing.md` describes.
const CUDA_OPTIMIZATION_LEVEL: usize = 0;
/// CUDA breaks these at level 0 too.
const BROKEN_ON_CUDA: &[u64] = &[81];
/// NVIDIA's Vulkan compiler unrolls a loop of 1588 wrongly, if it sees the loop's bound. lavapipe merges
/// two conversions in the others.
const BROKE_A_DRIVER: &[u64] = &[899, 1588, 1860];

/// A line for each seed: the seed, a digest of its kernel, and one of CUDA's results.
const RECORDING: &str = "tests/random/cuda.txt";
const OUTPUT: &str = "target/random";

pub fn trials() -> Vec<Trial> {
    let in_suite = seeds(SEEDS_IN_SUITE);
    let mut trials = Vec::new();
    for seed in in_suite.clone() {
        trials.push(trial(format!("random::agree::{seed:04}"), move || agree(seed)));
        trials.push(trial(format!("random::subgroup::{seed:04}"), move || in_one_subgroup(seed)));
        trials.push(trial(format!("random::teams::{seed:04}"), move || in_teams(seed)));
    }
    for seed in seeds(SEEDS_FOR_SHAPES) {
        for (group, configuration) in
            [("folded", &FOLDED), ("wide", &WIDE), ("suspend", &SUSPEND), ("timeout", &TIMEOUT)]
        {
            let name = format!("random::{group}::{seed:04}");
            trials.push(trial(name, move || agrees_with_default(group, seed, configuration)));
        }
    }
    for line in fs::read_to_string(in_repository(RECORDING)).expect("the recording").lines() {
        let seed = line.split(' ').next().and_then(|seed| seed.parse().ok()).expect("a seed");
        if in_suite.contains(&seed) || BROKE_A_DRIVER.contains(&seed) {
            let (name, line) = (format!("random::recorded::{seed:04}"), line.to_owned());
            trials.push(trial(name, move || matches_recording(seed, &line)));
        }
    }
    let write = || in_suite.into_iter().try_for_each(|seed| Case::write("all", seed).map(drop));
    trials.push(trial("random::write".to_owned(), write).with_ignored_flag(true));
    trials.push(trial(AGAINST_CUDA.to_owned(), against_cuda).with_ignored_flag(true));
    trials
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var(SEEDS_VARIABLE) else { return default };
    let range = |(start, end): (&str, &str)| Some(start.parse().ok()?..end.parse().ok()?);
    text.split_once("..").and_then(range).expect("ANYWARP_SEEDS is a range, such as 0..500")
}

/// A kernel, as a folder with a launch file. The folder stays unless the kernel passes, so it is
/// also there after a crash or a hang.
struct Case {
    seed: u64,
    kernel: Kernel,
    folder: PathBuf,
    launch: Launch,
}

impl Case {
    fn write(group: &str, seed: u64) -> Result<Self> {
        Self::write_kernel(group, seed, Kernel::generate(&mut Generator::new(seed)))
    }

    fn write_kernel(group: &str, seed: u64, kernel: Kernel) -> Result<Self> {
        let folder = in_repository(OUTPUT).join(group).join(seed.to_string());
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("kernel.ptx"), &kernel.ptx)?;
        fs::write(folder.join(Launch::FILE_NAME), &kernel.launch)?;
        let launch = Launch::open(&folder.join(Launch::FILE_NAME))?;
        Ok(Self { seed, kernel, folder, launch })
    }

    fn check(self, check: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&self)));
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("a panic")));
        outcome.with_context(|| self.folder.join(Launch::FILE_NAME).display().to_string())?;
        Ok(fs::remove_dir_all(&self.folder)?)
    }

    fn run(&self, configuration: &Configuration) -> Result<Vec<Array>> {
        Ok(conform::run(&configuration.device()?, &self.launch)?)
    }

    /// Makes `wanted` what the launch file expects, and holds each configuration to it.
    fn expect(&self, wanted: &[Array], configurations: &[&Configuration]) -> Result<()> {
        let (path, mut text) = (self.folder.join(Launch::FILE_NAME), self.kernel.launch.clone());
        for (buffer, array) in self.launch.buffers.iter().zip(wanted) {
            let file = format!("{}.expected.npy", buffer.name);
            array.write(&self.folder.join(&file))?;
            text += &format!("buffers.{}.expect = '{file}'\n", buffer.name);
        }
        fs::write(&path, text)?;
        let launch = Launch::open(&path)?;
        let mut failures = Vec::new();
        for configuration in configurations {
            if let Err(error) = conform::passes(&configuration.device()?, &launch) {
                failures.push(format!("{}: {error}", configuration.name));
            }
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }

    /// The recording's line for these results.
    fn line(&self, results: &[Array]) -> String {
        let text = self.kernel.ptx.bytes().chain(self.kernel.launch.bytes());
        let results = results.iter().flat_map(Array::bits);
        format!("{} {} {}", self.seed, digest(text.map(u64::from)), digest(results))
    }
}

/// Optimised code agrees with unoptimised, native with scheduled, and finished with stock.
fn agree(seed: u64) -> Result<()> {
    Case::write("agree", seed)?.check(|case| {
        case.expect(&case.run(&DEFAULT).context(DEFAULT.name)?, &[&NO_OPT, &SCHEDULER, &NO_FINISH])
    })
}

fn agrees_with_default(group: &str, seed: u64, configuration: &Configuration) -> Result<()> {
    Case::write(group, seed)?
        .check(|case| case.expect(&case.run(&DEFAULT).context(DEFAULT.name)?, &[configuration]))
}

/// Subgroup operations agree with the scheduler.
fn in_one_subgroup(seed: u64) -> Result<()> {
    let mut generator = Generator::new(seed);
    (generator.block, generator.uses_warps) = ([SMALL_BLOCK, 1, 1], true);
    Case::write_kernel("subgroup", seed, Kernel::generate(&mut generator))?
        .check(|case| case.expect(&case.run(&SCHEDULER).context(SCHEDULER.name)?, &[&ONE_SUBGROUP]))
}

/// Threads in lockstep agree with threads on their own.
fn in_teams(seed: u64) -> Result<()> {
    Case::write_kernel("teams", seed, places::kernel(seed))?.check(|case| {
        let device = TEAMS.device()?;
        let notes = Prepared::new(&Anywarp::new(&device), &case.launch)?.explain()?;
        ensure!(notes.iter().any(|note| note.topic == "teams"), "no team was formed");
        case.expect(&case.run(&NO_OPT).context(NO_OPT.name)?, &[&TEAMS])
    })
}

fn matches_recording(seed: u64, recorded: &str) -> Result<()> {
    Case::write("recorded", seed)?.check(|case| {
        let line = case.line(&case.run(&DEFAULT)?);
        if !line.split(' ').take(2).eq(recorded.split(' ').take(2)) {
            bail!("the generator has changed since {RECORDING} was recorded");
        }
        ensure!(line == recorded, "the results differ from CUDA's");
        Ok(())
    })
}

/// Shares the seeds among processes. NVIDIA's drivers keep few of one process's threads busy, and
/// after a fault CUDA is of no more use to it.
fn against_cuda() -> Result<()> {
    let seeds = seeds(SEEDS_AGAINST_CUDA);
    if seeds.clone().count() <= SEEDS_IN_PROCESS {
        return against_cuda_here(seeds);
    }
    let starts: Vec<u64> = seeds.clone().step_by(SEEDS_IN_PROCESS).collect();
    let fails = |&&start: &&u64| {
        let part = start..seeds.end.min(start + SEEDS_IN_PROCESS as u64);
        let status = env::current_exe().and_then(|suite| {
            let args = ["--ignored", "--exact", AGAINST_CUDA];
            Command::new(suite).args(args).env(SEEDS_VARIABLE, format!("{part:?}")).status()
        });
        !status.expect("the suite can start itself").success()
    };
    let failed: Vec<_> = starts.par_iter().filter(fails).collect();
    ensure!(failed.is_empty(), "the processes that began at the seeds {failed:?} failed");
    Ok(())
}

/// Compares each seed with NVIDIA's driver, and records its results as they come.
fn against_cuda_here(seeds: Range<u64>) -> Result<()> {
    // This keeps the context alive between kernels.
    let cuda = Cuda::new()?;
    println!(
        "seeds {seeds:?}: CUDA on {}, anywarp on {:?}",
        cuda.device_name()?,
        DEFAULT.device()?
    );
    let output = in_repository(OUTPUT);
    fs::create_dir_all(&output)?;
    let recording = Mutex::new(File::create(output.join(format!("cuda-{}.txt", seeds.start)))?);

    let compare = |case: &Case| {
        let cuda = Cuda::with_optimization_level(CUDA_OPTIMIZATION_LEVEL)?;
        let results = Prepared::new(&cuda, &case.launch)?.run()?;
        let line = case.line(&results);
        writeln!(recording.lock().expect("writing does not panic"), "{line}")?;
        case.expect(&results, &[&DEFAULT, &SCHEDULER])
    };
    let fails = |&seed: &u64| {
        let outcome = Case::write("against_cuda", seed).and_then(|case| case.check(compare));
        outcome.inspect_err(|error| println!("{error:#}\n")).is_err()
    };
    let trusted = seeds.clone().filter(|seed| !BROKEN_ON_CUDA.contains(seed));
    let mut failed: Vec<u64> = trusted.par_bridge().filter(fails).collect();
    failed.sort_unstable();
    ensure!(failed.is_empty(), "{} of the seeds {seeds:?} failed: {failed:?}", failed.len());
    Ok(())
}
