//! `conform`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Folder, Printed, Test};

pub const TESTS: &[Test] =
    named![needs_no_checkout, goes_on_after_failures, outlives_an_upgrade, catches_a_false_probe];

const ENDLESS: &str = "//! grid = 1\n//! block = 1\n//! args = [{ buffer = 'x' }]
//! buffers.x = { dtype = 'u32', expect = [1] }
    .entry k(.param .u64 x) { .reg .b64 %x; .reg .b32 %v; .reg .pred %p; ld.param.u64 %x, [x];
    again: ld.volatile.global.u32 %v, [%x]; setp.eq.u32 %p, %v, 0; @%p bra again; }";

fn needs_no_checkout(folder: &Folder) {
    let printed = folder.exits(0, "conform --filter control/irreducible --json c.json");
    printed.says("subgroups").says("scheduler").says("cases/control  1/1").says("[   1/");
    let report: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path("c.json")).unwrap()).unwrap();
    assert_eq!(report["cases"][0]["name"], "cases/control/irreducible_loop");
    assert_eq!(report["passed"], report["cases"].as_array().unwrap().len());
    folder.exits(2, "conform --filter nothing").says("no case's name holds `nothing`");
}

fn goes_on_after_failures(folder: &Folder) {
    fs::create_dir_all(folder.path("a_b")).unwrap();
    folder.write("a_b/wrong.ptx", ENDLESS.replace("setp.eq", "setp.ne"));
    folder.write("a_b/z.ptx", ".entry k() { frobnicate; } // error: frobnicate");
    let printed = folder.exits(1, "conform a_b --markdown c.md");
    printed.says("FAIL  a_b/wrong").says("x: 1 of 1 elements differ").says("ok    a_b/z");
    let markdown = fs::read_to_string(folder.path("c.md")).unwrap();
    assert!(markdown.contains("| a\\_b | 1/2 FAIL |"), "{markdown}");

    folder.write("a_b/wrong.ptx", ENDLESS);
    folder.exits(1, "conform a_b --jobs 1 --timeout 2").says("HANG  a_b/wrong").says("[   2/2]");
    folder.exits(2, "conform . --json x.npy").says("would overwrite the input");
    folder.exits(2, "conform absent").says("absent: ");
}

/// The worker that follows a hang is started after the program's file has been replaced.
fn outlives_an_upgrade(folder: &Folder) {
    fs::create_dir_all(folder.path("cases")).unwrap();
    folder.write("cases/a.ptx", ENDLESS);
    folder.write("cases/b.ptx", ".entry k() { frobnicate; } // error: frobnicate");
    let built = Path::new(env!("CARGO_BIN_EXE_anywarp"));
    let installed = TempDir::new_in(built.parent().unwrap()).unwrap();
    let program = installed.path().join(built.file_name().unwrap());
    fs::hard_link(built, &program).unwrap();

    let mut command = Command::new(&program);
    command.arg("conform").arg(folder.path("cases")).args(["--jobs", "1", "--timeout", "2"]);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("2 cases on")));
    fs::rename(&program, program.with_extension("old")).unwrap();
    fs::hard_link(built, &program).unwrap();
    // Windows keeps the file of a program that is running.
    _ = fs::remove_file(program.with_extension("old"));
    Printed(lines.collect()).says("[   2/2]");
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

/// Every driver tried so far either has other subgroups than warps, or flushes when left to itself.
fn catches_a_false_probe(folder: &Folder) {
    let (claim, case) = match crate::devices::NO_FINISH.device().unwrap().target().subgroup_size {
        Some(..32) => ("subgroup-32", "cases/warp/shuffle_modes"),
        _ => ("f32-subnormals", "cases/scalar/f32_nearest"),
    };
    let printed = folder.exits(1, &format!("conform --filter {case} --claim {claim}"));
    printed.says(&format!("FAIL  {case}")).says("elements differ").says("--claim=");
}
