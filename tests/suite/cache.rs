//! The disk cache, as processes share it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use crate::{in_repository, trial};

pub fn trials() -> Vec<Trial> {
    vec![trial("cache::processes_share_shaders".to_owned(), processes_share_shaders)]
}

/// Starts a run that checks its own results.
fn start(cache: &Path, launch: &Path) -> Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_anywarp"));
    command.arg("run").arg(launch).stdout(Stdio::null()).stderr(Stdio::piped());
    Ok(command.env("ANYWARP_CACHE_DIR", cache).env("RUST_LOG", "anywarp::runtime=debug").spawn()?)
}

/// Whether a run, which must succeed, had to compile its kernel.
fn compiled(run: Child) -> Result<bool> {
    let output = run.wait_with_output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{log}");
    Ok(log.contains("compiling `"))
}

fn files(cache: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(cache).into_iter().flatten();
    entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path()).collect()
}

fn processes_share_shaders() -> Result<()> {
    // Only finished shaders are kept.
    if crate::devices::DEFAULT.device()?.target().finishing.is_none() {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let cache = folder.path();
    let [first, second] =
        ["saxpy", "softmax"].map(|it| in_repository(&format!("assets/{it}/launch.toml")));
    ensure!(compiled(start(cache, &first)?)?);
    let earlier = files(cache);

    let runs: Vec<_> = (0..3).map(|_| start(cache, &second)).collect();
    runs.into_iter().try_for_each(|run| compiled(run?).map(drop))?;
    ensure!(!compiled(start(cache, &second)?)?, "the shader was not kept");

    for file in files(cache).into_iter().filter(|file| !earlier.contains(file)) {
        let mut bytes = fs::read(&file)?;
        bytes.iter_mut().skip(300).step_by(100).for_each(|byte| *byte ^= 1);
        fs::write(file, bytes)?;
    }
    ensure!(compiled(start(cache, &second)?)?, "a damaged shader was used");
    ensure!(!compiled(start(cache, &second)?)?, "the shader was not kept again");
    Ok(())
}
