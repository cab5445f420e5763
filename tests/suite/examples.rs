//! Runs each example at a small size, with our kernel and with the original where that is at hand.

use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use crate::{in_repository, trial};

/// Each example, its arguments, and the folder of its original kernel.
const EXAMPLES: [(&str, &[&str], &str); 5] = [
    ("matmul", &["128"], "matmul_mma"),
    ("softmax", &["2", "--keys", "1100"], "softmax"),
    ("raygen", &["72"], "raygen"),
    ("decode", &["100000"], "decode"),
    ("neighbourhood", &[], "neighborhood_tcgen05"),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![trial("examples::wrong_result".to_owned(), wrong_result_fails)];
    for (name, args, folder) in EXAMPLES {
        trials.push(trial(format!("examples::{name}::ours"), move || passes(name, args, None)));
        let original = in_repository("../shared/cases/seeds").join(folder).join("kernel.ptx");
        if original.exists() {
            let test = move || passes(name, args, Some(original));
            trials.push(trial(format!("examples::{name}::original"), test));
        }
    }
    trials
}

fn run(name: &str, args: &[&str], ptx: Option<PathBuf>) -> Result<Output> {
    let mut command = Command::new(env!("CARGO"));
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    command.current_dir(in_repository(""));
    command.args(["run", "--quiet", "--profile", profile, "--example", name, "--"]);
    command.args(args).args(["--repeats", "1"]);
    if let Some(ptx) = ptx {
        command.arg("--ptx").arg(ptx);
    }
    Ok(command.output()?)
}

fn passes(name: &str, args: &[&str], ptx: Option<PathBuf>) -> Result<()> {
    let Output { status, stdout, stderr } = run(name, args, ptx)?;
    ensure!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    ensure!(String::from_utf8(stdout)?.contains("results agree with the host"));
    Ok(())
}

fn wrong_result_fails() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let ptx = folder.path().join("idle.ptx");
    std::fs::write(&ptx, ".const .align 8 .b8 cs[32];\n.entry idle() { ret; }")?;
    let Output { status, stderr, .. } = run("raygen", &["8"], Some(ptx))?;
    let stderr = String::from_utf8(stderr)?;
    ensure!(status.code() == Some(1) && stderr.contains("results are wrong"), "{status}: {stderr}");
    Ok(())
}
