//! The `anywarp` command.

#[cfg(target_os = "linux")]
mod allocator;
mod argument;
mod bench;
mod check;
mod conform;
mod devices;
mod exec;
mod offline;
mod output;
mod run;
mod translate;

use std::process::ExitCode;

use anywarp::internal::compile::on_large_stack;
use anywarp::internal::launch;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// Runs NVIDIA PTX kernels on any GPU.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
enum Command {
    /// Run a kernel, and check its results
    Run(run::Args),
    /// Say whether each kernel translates (needs no GPU)
    Check(check::Args),
    /// Write a kernel as a shader (needs no GPU)
    Translate(translate::Args),
    /// List the adapters, what probing found and the paths that each will use
    Devices,
    /// Time kernels, alone or beside NVIDIA's driver
    Bench(bench::Args),
    /// Check this GPU against CUDA's recorded results
    Conform(conform::Args),
    /// Run the cases that `conform` sends
    #[command(hide = true)]
    ConformWorker(conform::WorkerArgs),
    /// Run a CUDA program on the drop-in libraries
    Exec(exec::Args),
    /// Print a script that completes these commands in a shell
    Completions { shell: Shell },
}

const AFTER_HELP: &str = "\
Exit status: 0 done, 1 a kernel failed or results differ, 2 bad input or usage.

Environment:
  WGPU_ADAPTER_NAME  Part of the name of the adapter to use
  WGPU_BACKEND       vulkan, metal or dx12
  ANYWARP_FAST_MATH  1 turns on --fast-math
  ANYWARP_PROFILE    Masks the device down to a platform: apple, dx12 or minimal
  ANYWARP_MEMCHECK   1 turns on --memcheck
  ANYWARP_FORCE      Paths to force, for testing: no-finish, no-opt, scheduler, ...
  ANYWARP_CACHE_DIR  Where compiled shaders and probe results are kept
  ANYWARP_DUMP_DIR   Where `exec` writes each launch as a case
  RUST_LOG           What to log, as in anywarp=debug";

/// How a command ended. The worst of several outcomes is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Done = 0,
    Failed = 1,
    BadInput = 2,
}

impl Status {
    fn of(error: &anyhow::Error) -> Self {
        let is_bad_input = if let Some(error) = error.downcast_ref::<launch::Error>() {
            error.is_bad_input()
        } else if let Some(error) = error.downcast_ref::<anywarp::Error>() {
            error.is_bad_input()
        } else {
            false
        };
        if is_bad_input { Self::BadInput } else { Self::Failed }
    }

    /// Prints an error, and returns the status that it calls for.
    fn report(error: &anyhow::Error) -> Self {
        output::complain(format_args!("error: {error:#}"));
        Self::of(error)
    }
}

fn bad_input(message: impl Into<String>) -> anyhow::Error {
    launch::Error::Input(message.into()).into()
}

fn print_completions(shell: Shell) -> anyhow::Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "anywarp", &mut script);
    output::write(&script)?;
    Ok(Status::Done)
}

impl Command {
    fn run(self) -> anyhow::Result<Status> {
        match self {
            Self::Run(args) => run::run(&args),
            Self::Check(args) => on_large_stack(|| check::run(&args))?,
            Self::Translate(args) => on_large_stack(|| translate::run(&args))?,
            Self::Devices => devices::run(),
            Self::Bench(args) => bench::run(&args),
            Self::Conform(args) => conform::run(&args),
            Self::ConformWorker(args) => conform::serve(&args),
            Self::Exec(args) => exec::run(&args),
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

fn main() -> ExitCode {
    env_logger::init();
    let status = Command::parse().run().unwrap_or_else(|error| Status::report(&error));
    ExitCode::from(status as u8)
}
