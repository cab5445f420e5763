//! What every example does alike: load a kernel, make inputs, time a launch and check the result.

use std::f32::consts::TAU;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use anywarp::{Argument, Device, LaunchConfig, Module, Stream};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

#[derive(clap::Args)]
pub struct Options {
    /// Run the only kernel of this file, in place of the one in assets/
    #[arg(long, value_name = "PATH")]
    ptx: Option<PathBuf>,
    /// How many launches to time
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
}

impl Options {
    /// Reads the file that `--ptx` names, or else takes `built_in`.
    pub fn read_ptx(&self, built_in: &str) -> Result<String> {
        let Some(path) = &self.ptx else { return Ok(built_in.to_owned()) };
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Loads that PTX onto the fastest GPU.
    pub fn load(&self, built_in: &str) -> Result<Gpu> {
        let name = self.ptx.as_ref().map_or("kernel.ptx".into(), |path| path.to_string_lossy());
        let device = Device::new()?;
        let module = device.load_module(&name, &self.read_ptx(built_in)?)?;
        let entry = match module.kernel_names()[..] {
            [only] => only.to_owned(),
            ref kernels => bail!("{name} must hold one kernel, but has {}", kernels.len()),
        };
        println!("{entry} on {}", device.info().name);
        Ok(Gpu { stream: device.stream(), module, entry, repeats: self.repeats })
    }
}

/// A module with one kernel, and a stream to run it on.
pub struct Gpu {
    pub stream: Stream,
    pub module: Module,
    entry: String,
    repeats: u32,
}

impl Gpu {
    /// Launches the kernel once to warm up, then returns the mean time of further launches.
    pub fn time(&self, config: &LaunchConfig, arguments: &[&dyn Argument]) -> Result<Duration> {
        let kernel = self.module.kernel(&self.entry)?;
        let launch = || self.stream.launch(&kernel, config, arguments);
        launch()?;
        self.stream.synchronize()?;
        Ok(self.stream.time(|| (0..self.repeats).try_for_each(|_| launch()))? / self.repeats)
    }
}

/// Prints the time of a launch, and how much `work` that makes in a second.
pub fn print_throughput(time: Duration, work: usize, unit: &str) {
    let rate = work as f64 / time.as_secs_f64();
    let thousands = (rate.log10() / 3.0).clamp(0.0, 4.0) as usize;
    let prefix = ["", "k", "M", "G", "T"][thousands];
    println!("{time:.3?} a launch, {:.1} {prefix}{unit}", rate / 1e3_f64.powi(thousands as i32));
}

/// `count` values made by `draw`. They depend on `seed`, and not on the number of threads.
pub fn random<T: Send + Clone + Default>(
    count: usize,
    seed: u32,
    draw: impl Fn(&mut Xoshiro256PlusPlus) -> T + Sync,
) -> Vec<T> {
    let mut values = vec![T::default(); count];
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(index, chunk)| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(u64::from(seed) << 32 | index as u64);
        chunk.fill_with(|| draw(&mut rng));
    });
    values
}

/// A sample of the standard normal distribution, by Box and Muller's method.
pub fn normal(rng: &mut impl RngExt) -> f32 {
    let radius = (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt();
    radius * (TAU * rng.random::<f32>()).cos()
}

/// Fails unless every result `agrees` with the host's.
pub fn check<G: Sync + Debug, W: Sync + Debug>(
    got: &[G],
    want: &[W],
    agrees: impl Fn(&G, &W) -> bool + Sync,
) -> Result<()> {
    let count = want.len();
    ensure!(got.len() == count, "there are {} results, not {count}", got.len());
    let wrong = (0..count).into_par_iter().filter(|&i| !agrees(&got[i], &want[i]));
    if let Some(first) = wrong.clone().min() {
        bail!(
            "{} of {count} results are wrong; number {first} is {:?}, and the host has {:?}",
            wrong.count(),
            got[first],
            want[first],
        );
    }
    println!("all {count} results agree with the host");
    Ok(())
}
