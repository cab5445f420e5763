//! What the host's side costs: launches, graphs, copies, compilation and memory. The same code
//! measures the Rust API and any `libcuda` or `libcudart`, NVIDIA's or ours.

mod calls;
mod interface;
mod libraries;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use anywarp::Device;
use anywarp::internal::launch::{Anywarp, Cuda, Driver, Launch, Prepared};
use clap::Parser;

use crate::interface::{Interface, RustApi};
use crate::libraries::Libraries;

#[derive(Parser)]
struct Args {
    /// Measure this driver library, and not the Rust API.
    #[arg(long)]
    libcuda: Option<PathBuf>,
    /// Call the driver through this runtime library.
    #[arg(long, requires = "libcuda")]
    libcudart: Option<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true, global = true)]
    bench: bool,
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Time launches, graphs, copies and allocations. This is the default.
    Calls,
    /// Time a program's start, and then memsets, pitched copies, events and managed memory.
    Others,
    /// Time each launch file from loading its module to its first result, on an open device.
    FirstResult { folders: Vec<PathBuf> },
    /// Watch the process's memory over a million launches, and 100,000 allocations and modules.
    Memory,
}

fn main() -> Result<()> {
    let Args { libcuda, libcudart, task, .. } = Args::parse();
    let (task, start) = (task.unwrap_or(Task::Calls), Instant::now());
    match libcuda {
        // `Cuda` asks for the driver by name, and so finds the one that is loaded.
        Some(path) => {
            run(&Libraries::open(&path, libcudart.as_deref())?, &Cuda::new()?, task, start)
        }
        None => {
            let device = Device::new()?;
            run(&RustApi::new(&device)?, &Anywarp::new(&device), task, start)
        }
    }
}

fn run(interface: &impl Interface, driver: &impl Driver, task: Task, start: Instant) -> Result<()> {
    match task {
        Task::Calls => calls::measure(interface),
        Task::Others => {
            calls::warm_up(interface)?;
            report("start to first result", start.elapsed().as_secs_f64() * 1e3, "ms");
            interface.measure_others()
        }
        Task::FirstResult { folders } => {
            // The device has done some work, as a program's has by the time it loads a module.
            calls::warm_up(interface)?;
            first_results(driver, &folders)
        }
        Task::Memory => memory(interface),
    }
}

fn report(row: &str, value: f64, unit: &str) {
    println!("{row:<48} {value:>10.2} {unit}");
}

fn first_results(driver: &impl Driver, folders: &[PathBuf]) -> Result<()> {
    let files = folders.iter().map(|folder| Launch::find(folder));
    let mut total = 0.0;
    for file in files.collect::<Result<Vec<_>, _>>()?.concat() {
        let launch = Launch::open(&file)?;
        let start = Instant::now();
        let prepared = Prepared::new(driver, &launch)?;
        let outputs = prepared.run()?;
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        ensure!(launch.mismatches(&outputs).is_empty(), "{} is wrong", file.display());
        let name = file.parent().and_then(|folder| folder.file_name()).unwrap_or_default();
        report(&format!("first result of {}", name.display()), milliseconds, "ms");
        total += milliseconds;
    }
    report("first results in all", total, "ms");
    Ok(())
}

/// Prints the resident size after each fifth of each workload.
fn memory(interface: &impl Interface) -> Result<()> {
    let words = interface.allocate(4096)?;
    let watch = |what: &str, count: u32, step: &dyn Fn(u32) -> Result<()>| {
        print!("{:<32}", format!("{count} {what}"));
        for fifth in 0..5 {
            (fifth * count / 5..(fifth + 1) * count / 5).try_for_each(step)?;
            interface.synchronize()?;
            print!(" {:>8.1}", resident_mebibytes()?);
        }
        println!(" MiB");
        anyhow::Ok(())
    };
    watch("launches", 1_000_000, &|round| interface.launch(&words, round))?;
    watch("allocations and frees", 100_000, &|round| {
        interface.free(interface.allocate(1 << (round % 20))?)
    })?;
    watch("module loads", 100_000, &|_| interface.load_and_unload())
}

fn resident_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<f64>().ok());
    Ok(kibibytes.context("no resident size")? / 1024.0)
}
