//! `anywarp bench`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use anywarp::internal::launch::{Anywarp, Array, Cuda, Driver, Launch, Prepared, Timing};
use anywarp::{Device, DeviceOptions};

use crate::Status;
use crate::output::say;
use crate::run::CompileArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Launch files, or folders to search for launch.toml
    #[arg(required = true)]
    launches: Vec<PathBuf>,
    /// Also run each on NVIDIA's driver, and compare outputs and times
    #[arg(long)]
    against_cuda: bool,
    #[command(flatten)]
    compile: CompileArgs,
}

struct Measurement {
    ours: Timing,
    cuda: Option<Timing>,
    /// What is wrong with our outputs.
    wrong: Vec<String>,
}

pub fn run(args: &Args) -> Result<Status> {
    let files = args.launches.iter().map(|root| Launch::find(root));
    let files = files.collect::<Result<Vec<_>, _>>()?.concat();
    let options = args.compile.options()?;
    let width = files.iter().map(|file| label(file).chars().count()).max().unwrap_or(0);

    say!("anywarp on {}", Device::with_options(&options)?.info().name)?;
    let mut heading = format!("{:width$}  {:>10}  {:>6}", "", "ms", "spread");
    if args.against_cuda {
        say!("CUDA on {}", Cuda::new()?.device_name()?)?;
        heading += &format!("  {:>10}  {:>6}  {:>6}  outputs", "CUDA ms", "spread", "ratio");
    }
    say!("{heading}")?;

    let (mut status, mut ratios, mut failed) = (Status::Done, Vec::new(), 0);
    for file in &files {
        let outcome = measure(file, &options, args.against_cuda);
        say!(
            "{:width$}  {}",
            label(file),
            outcome.as_ref().map_or("failed".into(), Measurement::row)
        )?;
        match outcome.and_then(Measurement::verified) {
            Ok(measurement) => ratios.extend(measurement.ratio()),
            Err(error) => {
                failed += 1;
                status = status.max(Status::report(&error));
            }
        }
    }
    if !ratios.is_empty() {
        let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
        say!("geometric mean of {} ratios: {:.3}", ratios.len(), mean.exp())?;
    }
    if failed > 0 {
        say!("{failed} of {} failed", files.len())?;
    }
    Ok(status)
}

/// A case goes by the name of its folder.
fn label(file: &Path) -> String {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
    folder.filter(|_| file.ends_with(Launch::FILE_NAME)).unwrap_or(file).display().to_string()
}

/// Each case opens its own devices, so that no earlier case's heap or lost device affects it.
fn measure(file: &Path, options: &DeviceOptions, against_cuda: bool) -> Result<Measurement> {
    let launch = Launch::open(file)?;
    let (outputs, ours) = run_and_time(&Anywarp::new(&Device::with_options(options)?), &launch)?;
    let mut wrong: Vec<_> = launch.mismatches(&outputs).iter().map(ToString::to_string).collect();
    if !against_cuda {
        return Ok(Measurement { ours, cuda: None, wrong });
    }
    let (references, cuda) = run_and_time(&Cuda::new()?, &launch)?;
    for ((buffer, got), want) in launch.buffers.iter().zip(&outputs).zip(&references) {
        // Addresses differ between the drivers.
        if buffer.pointers.is_empty() {
            wrong.extend(buffer.compare(got, want).map(|wrong| format!("against CUDA, {wrong}")));
        }
    }
    Ok(Measurement { ours, cuda: Some(cuda), wrong })
}

/// The outputs are those of the first launch, since later ones start from other contents.
fn run_and_time(driver: &impl Driver, launch: &Launch) -> Result<(Vec<Array>, Timing)> {
    let prepared = Prepared::new(driver, launch)?;
    Ok((prepared.run()?, prepared.time()?))
}

impl Measurement {
    fn ratio(&self) -> Option<f64> {
        Some(self.ours.median.div_duration_f64(self.cuda?.median))
    }

    fn row(&self) -> String {
        let cells = |timing: Timing| {
            format!("{:>10.4}  {:>5.1}%", timing.median.as_secs_f64() * 1e3, timing.spread() * 1e2)
        };
        let verdict = if self.wrong.is_empty() { "agree" } else { "DIFFER" };
        match self.cuda.zip(self.ratio()) {
            Some((cuda, ratio)) => {
                format!("{}  {}  {ratio:>6.3}  {verdict}", cells(self.ours), cells(cuda))
            }
            None => cells(self.ours),
        }
    }

    /// The time of a wrong result counts for nothing.
    fn verified(self) -> Result<Self> {
        ensure!(self.wrong.is_empty(), self.wrong.join("\n"));
        Ok(self)
    }
}
