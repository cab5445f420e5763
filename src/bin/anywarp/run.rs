//! `anywarp run`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use anywarp::internal::launch::{Anywarp, Array, Dims, Launch, Prepared, Spec};
use anywarp::{Device, DeviceOptions};

use crate::output::{self, say};
use crate::{Status, argument, bad_input};

#[derive(clap::Args)]
pub struct Args {
    /// A launch file, a folder that holds a launch.toml, or a file that holds PTX
    file: PathBuf,
    /// Write every buffer as DIR/<buffer>.npy
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the compiler's choices, and the line that caused each
    #[arg(long)]
    explain: bool,
    /// Find accesses outside their own allocation, misaligned ones and use after free
    #[arg(long)]
    memcheck: bool,
    /// Stop a kernel that has not finished after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    compile: CompileArgs,
    #[command(flatten)]
    inline: InlineLaunch,
}

#[derive(clap::Args)]
pub struct CompileArgs {
    /// Drop the guards that keep floats exact
    #[arg(long)]
    fast_math: bool,
}

impl CompileArgs {
    /// The environment's options, and these.
    pub fn options(&self) -> Result<DeviceOptions> {
        let mut options = DeviceOptions::from_env()?;
        options.compile.fast_math |= self.fast_math;
        Ok(options)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Launching a PTX file")]
struct InlineLaunch {
    /// Blocks in the grid
    #[arg(long, value_name = "X,Y,Z", requires = "block")]
    grid: Option<Dims>,
    /// Threads in a block
    #[arg(long, value_name = "X,Y,Z", requires = "grid")]
    block: Option<Dims>,
    /// The kernel, if the file has several
    #[arg(long, value_name = "NAME", requires = "grid")]
    entry: Option<String>,
    /// Dynamic shared memory
    #[arg(long, value_name = "BYTES", requires = "grid")]
    shared: Option<u32>,
    /// The next argument of the kernel: u32:7, x.npy or y=f32[128]
    #[arg(long = "arg", value_name = "ARG", requires = "grid", long_help = argument::HELP)]
    args: Vec<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("it must be a number above zero")
}

pub fn run(args: &Args) -> Result<Status> {
    let launch = read_launch(&args.file, &args.inline)?;
    let paths = match &args.out {
        Some(folder) => output_paths(&launch, folder)?,
        None => Vec::new(),
    };
    let mut options = args.compile.options()?;
    options.compile.memcheck |= args.memcheck;
    options.timeout = args.timeout;
    let device = Device::with_options(&options)?;
    let driver = Anywarp::new(&device);
    let prepared = Prepared::new(&driver, &launch)?;
    let kernel = prepared.kernel();
    say!("{} on {}", kernel.signature().name, device.info().name)?;
    if args.explain {
        output::explain(&prepared.explain()?)?;
    }
    let outputs = prepared.run()?;
    for (array, path) in outputs.iter().zip(&paths) {
        array.write(path)?;
    }
    report(&launch, &outputs)
}

fn read_launch(file: &Path, inline: &InlineLaunch) -> Result<Launch> {
    let (Some(grid), Some(block)) = (inline.grid, inline.block) else {
        let file = if file.is_dir() { &file.join(Launch::FILE_NAME) } else { file };
        return Ok(Launch::open(file)?);
    };
    if file.extension().is_some_and(|extension| extension == "toml") {
        return Err(bad_input("--grid and --block go with a PTX file, not with a launch file"));
    }
    let mut spec = Spec {
        ptx: Some(file.to_owned()),
        entry: inline.entry.clone(),
        shared: inline.shared.unwrap_or(0),
        ..Spec::new(grid, block)
    };
    for text in &inline.args {
        argument::add(&mut spec, text).map_err(|why| bad_input(format!("--arg {text}: {why}")))?;
    }
    Ok(Launch::new(spec, Path::new(""))?)
}

/// Where each buffer will go. This comes before the launch, so that a mistake costs no run.
fn output_paths(launch: &Launch, folder: &Path) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(folder)
        .map_err(|error| bad_input(format!("cannot make {}: {error}", folder.display())))?;
    let path_of = |name: &str| {
        let file = format!("{name}.npy");
        if Path::new(&file).file_name() != Some(file.as_ref()) {
            return Err(bad_input(format!("buffer `{name}` cannot be the name of a file")));
        }
        let path = folder.join(file);
        output::protect(&launch.inputs, &path)?;
        Ok(path)
    };
    launch.buffers.iter().map(|buffer| path_of(&buffer.name)).collect()
}

/// Shows each buffer that the kernel changed or that has an `expect`.
fn report(launch: &Launch, outputs: &[Array]) -> Result<Status> {
    let mut status = Status::Done;
    for (buffer, got) in launch.buffers.iter().zip(outputs) {
        if let Some(mismatch) = buffer.check(got) {
            status = Status::report(&mismatch.into());
        } else if buffer.expected.is_some() {
            say!("{}: {got}, as expected", buffer.name)?;
        } else if *got != buffer.contents {
            say!("{}: {got}", buffer.name)?;
        }
    }
    Ok(status)
}
