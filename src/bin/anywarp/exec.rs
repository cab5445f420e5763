//! `anywarp exec`.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::hash::BuildHasher;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use anywarp::DeviceOptions;
use rustc_hash::FxBuildHasher;

use crate::{Status, bad_input};

/// The variable that tells the loader where to look for libraries.
const SEARCH_PATH: &str = cfg_select! {
    windows => "PATH",
    target_vendor = "apple" => "DYLD_LIBRARY_PATH",
    _ => "LD_LIBRARY_PATH",
};

/// Each library, with the names that programs know it by.
const LIBRARIES: [(&str, &[&str]); 2] = cfg_select! {
    windows => [("cuda", &["nvcuda.dll"]), ("cudart", &["cudart64_12.dll", "cudart64_13.dll"])],
    target_vendor = "apple" => [("cuda", &["libcuda.dylib"]), ("cudart", &["libcudart.dylib"])],
    _ => [
        ("cuda", &["libcuda.so", "libcuda.so.1"]),
        ("cudart", &["libcudart.so", "libcudart.so.12", "libcudart.so.13"]),
    ],
};

#[derive(clap::Args)]
pub struct Args {
    /// The compute capability that the program is told of [default: 8.0]
    #[arg(long, value_name = "MAJOR.MINOR")]
    capability: Option<String>,
    /// Find accesses outside their own allocation, misaligned ones and use after free
    #[arg(long)]
    memcheck: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<Status> {
    let folder = link_libraries()?;
    let inherited = env::var_os(SEARCH_PATH).unwrap_or_default();
    let others = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .env(SEARCH_PATH, env::join_paths([folder.clone()].into_iter().chain(others))?)
        // Triton would prefer a libcuda that ldconfig knows.
        .env("TRITON_LIBCUDA_PATH", &folder)
        .envs(args.memcheck.then_some(("ANYWARP_MEMCHECK", "1")))
        .envs(args.capability.iter().map(|it| ("ANYWARP_COMPUTE_CAPABILITY", it)));
    Err(bad_input(format!("cannot run {}: {}", args.command[0].display(), become_it(command))))
}

fn file_name(library: &str) -> String {
    format!("{DLL_PREFIX}{library}{DLL_SUFFIX}")
}

/// Cargo builds the libraries beside this executable, and a wheel installs them under its prefix.
fn find_libraries() -> Result<PathBuf> {
    let executable = fs::canonicalize(env::current_exe()?)?;
    let beside = executable.parent().context("the executable is in no folder")?;
    let installed = beside.with_file_name("lib").join("anywarp");
    let files = LIBRARIES.map(|(library, _)| file_name(library));
    let holds_them = |folder: &&Path| files.iter().all(|file| folder.join(file).exists());
    [beside, &installed].into_iter().find(holds_them).map(Path::to_owned).ok_or_else(|| {
        bad_input(format!(
            "the drop-in libraries are missing. `pip install` brings them with the command. Or \
             make {} with `cargo build --release --workspace`, and copy them to {}",
            files.join(" and "),
            installed.display()
        ))
    })
}

/// Makes a folder in which the libraries have NVIDIA's names.
fn link_libraries() -> Result<PathBuf> {
    let libraries = find_libraries()?;
    let cache = DeviceOptions::from_env()?.cache_dir;
    let cache = cache.ok_or_else(|| bad_input("there is no home folder: set ANYWARP_CACHE_DIR"))?;
    let name = format!("lib-{:016x}", FxBuildHasher.hash_one(&libraries));
    let folder = std::path::absolute(cache.join(name))?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (library, names) in LIBRARIES {
        let file = libraries.join(file_name(library));
        names.iter().try_for_each(|name| link(&file, &folder.join(name)))?;
    }
    Ok(folder)
}

fn link(file: &Path, name: &Path) -> Result<()> {
    match symlink(file, name) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result.with_context(|| format!("cannot make {}", name.display())),
    }
}

/// Ends this process as the program ends, so it returns only if the program cannot start.
fn become_it(mut command: Command) -> io::Error {
    #[cfg(unix)]
    return std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(not(unix))]
    match command.status() {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}
