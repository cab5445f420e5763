//! What `anywarp translate` writes, in the hands of other people's compilers and another engine.
//!
//! Most of these need tools and a lot of time, so they are ignored, and `scripts/test-back-ends`
//! runs them.

mod engine;
mod gpu;
mod metal;
#[cfg(target_os = "linux")]
mod radv;
mod vulkan;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use anywarp::internal::conform::directives;
use anywarp::internal::launch::{Launch, Prepared, Spec, find, read_text};
use libtest_mimic::Trial;
use serde_json::Value;
use tempfile::TempDir;

use self::engine::Engine;
use self::gpu::Code;
use crate::cases::launch_files;
use crate::{in_repository, name_below, trial};

/// Metal's compiler and DXC are both clang, which stops here.
const MAX_NESTING: i32 = 256;

type Check = fn(&Launch) -> Result<()>;

const CHECKS: &[(&str, Check)] = &[
    ("spirv-val", vulkan::is_valid),
    #[cfg(target_os = "linux")]
    ("radv", radv::compiles),
    ("msl", metal::compiles),
    ("hlsl", hlsl_runs),
    ("dxc", hlsl_compiles),
    ("spirv", spirv_runs),
    ("wgsl", wgsl_runs),
];

/// Between them these use every part of the description, and with no tool at all.
const ALWAYS: [(&str, &str); 6] = [
    ("wgsl", "memory/module_variables"),
    ("wgsl", "warp/block_2d"),
    ("wgsl", "filetests/threads/lock_between_barriers"),
    ("wgsl", "filetests/atomics/contended_float_sums"),
    ("spirv", "filetests/threads/wait_for_later_block"),
    ("spirv", "filetests/clusters/registers"),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (case, file) in cases() {
        for &(name, check) in CHECKS {
            let file = file.clone();
            let run = move || check(&Launch::open(&file)?);
            let is_ignored = !ALWAYS.contains(&(name, &case));
            trials.push(
                trial(format!("back_ends::{name}::{case}"), run).with_ignored_flag(is_ignored),
            );
        }
    }
    let shim = trial("back_ends::msl::shim".to_owned(), metal::shim_rejects_errors);
    trials.push(shim.with_ignored_flag(true));
    trials
}

/// By name. A case that lies both beside the repository and in it counts once.
fn cases() -> BTreeMap<String, PathBuf> {
    let mut cases = BTreeMap::new();
    for (prefix, root) in [("", "../shared/cases"), ("", "tests/cases"), ("assets/", "assets")] {
        if in_repository(root).is_dir() {
            cases.extend(launch_files(root).map(|(name, file)| (format!("{prefix}{name}"), file)));
        }
    }
    let root = in_repository("tests");
    for file in find(&root.join("filetests"), ".ptx").expect("a folder of file tests") {
        let ptx = read_text(&file).expect("a readable file test");
        if Spec::is_embedded_in(&ptx) && directives(&ptx, "error").is_empty() {
            cases.insert(name_below(&root, &file.with_extension("")), file);
        }
    }
    cases
}

/// The files that `anywarp translate` wrote for a launch.
struct Translated {
    shader: PathBuf,
    description: Value,
    folder: TempDir,
}

impl Translated {
    fn new(launch: &Launch, language: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let shader = folder.path().join(format!("kernel.{language}"));
        let dims = |[x, y, z]: [u32; 3]| format!("{x},{y},{z}");
        let mut command = Command::new(env!("CARGO_BIN_EXE_anywarp"));
        command.arg("translate").arg(&launch.ptx_path).args(["--to", language, "-o"]).arg(&shader);
        command.arg(format!("--block={}", dims(launch.config.block)));
        command.arg(format!("--shared={}", launch.config.shared_bytes));
        command.args(launch.config.cluster.map(|cluster| format!("--cluster={}", dims(cluster))));
        succeeds(command.args(launch.entry.iter().map(|entry| format!("--entry={entry}"))))?;
        let description = serde_json::from_slice(&fs::read(shader.with_added_extension("json"))?)?;
        Ok(Self { shader, description, folder })
    }

    /// Launches the code as the description says, and compares what it leaves.
    fn runs(&self, code: Code, launch: &Launch) -> Result<()> {
        let engine = Engine::new(&self.description, code)?;
        let mismatches = launch.mismatches(&Prepared::new(&engine, launch)?.run()?);
        let reports: Vec<_> = mismatches.iter().map(ToString::to_string).collect();
        ensure!(reports.is_empty(), reports.join("\n"));
        Ok(())
    }
}

fn succeeds(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{program} ended with {}:\n{printed}", output.status);
    Ok(())
}

fn check_nesting(source: &str) -> Result<()> {
    let mut depth = 0;
    for character in source.chars() {
        depth += i32::from("([{".contains(character)) - i32::from(")]}".contains(character));
        ensure!(depth < MAX_NESTING, "brackets nest {depth} deep");
    }
    Ok(())
}

fn spirv_runs(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "spirv")?;
    translated.runs(Code::spirv(&fs::read(&translated.shader)?), launch)
}

fn wgsl_runs(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "wgsl")?;
    translated.runs(Code::Wgsl(fs::read_to_string(&translated.shader)?), launch)
}

/// With the options that wgpu gives it.
fn hlsl_compiles(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "hlsl")?;
    let mut dxc = Command::new("dxc");
    dxc.args("-T cs_6_6 -E main -HV 2018 -no-warnings -Ges -enable-16bit-types -Fo".split(' '));
    succeeds(dxc.arg(translated.folder.path().join("kernel.dxil")).arg(&translated.shader))
}

fn hlsl_runs(launch: &Launch) -> Result<()> {
    let translated = Translated::new(launch, "hlsl")?;
    check_nesting(&fs::read_to_string(&translated.shader)?)?;
    let compiled = translated.folder.path().join("kernel.spv");
    let mut slang = Command::new("python3");
    slang.arg(in_repository("tests/back_ends/hlsl_to_spirv.py"));
    succeeds(slang.arg(&translated.shader).arg(&compiled))?;
    translated.runs(Code::spirv(&fs::read(compiled)?), launch)
}
