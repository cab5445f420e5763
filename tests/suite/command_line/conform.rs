//! `conform`.

use std::fs;

use super::{Folder, Test};

pub const TESTS: &[Test] = named![needs_no_checkout, goes_on_after_failures, catches_a_false_probe];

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
    let endless = "//! grid = 1\n//! block = 1\n//! args = [{ buffer = 'x' }]
//! buffers.x = { dtype = 'u32', expect = [1] }
        .entry k(.param .u64 x) { .reg .b64 %x; .reg .b32 %v; .reg .pred %p; ld.param.u64 %x, [x];
        again: ld.volatile.global.u32 %v, [%x]; setp.eq.u32 %p, %v, 0; @%p bra again; }";
    fs::create_dir_all(folder.path("a_b")).unwrap();
    folder.write("a_b/wrong.ptx", endless.replace("setp.eq", "setp.ne"));
    folder.write("a_b/z.ptx", ".entry k() { frobnicate; } // error: frobnicate");
    let printed = folder.exits(1, "conform a_b --markdown c.md");
    printed.says("FAIL  a_b/wrong").says("x: 1 of 1 elements differ").says("ok    a_b/z");
    let markdown = fs::read_to_string(folder.path("c.md")).unwrap();
    assert!(markdown.contains("| a\\_b | 1/2 FAIL |"), "{markdown}");

    folder.write("a_b/wrong.ptx", endless);
    folder.exits(1, "conform a_b --jobs 1 --timeout 2").says("HANG  a_b/wrong").says("[   2/2]");
    folder.exits(2, "conform . --json x.npy").says("would overwrite the input");
    folder.exits(2, "conform absent").says("absent: ");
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
