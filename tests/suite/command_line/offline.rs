//! The commands that need no GPU.

use std::fs;

use super::{Folder, PTX, Test};

pub const TESTS: &[Test] = named![
    check_goes_on_after_failures,
    translate_writes_each_language,
    completions_know_the_options
];

fn check_goes_on_after_failures(folder: &Folder) {
    let printed = folder.exits(1, "check k.ptx").says("FAIL  k.ptx: broken: line 18: ");
    printed.says("ok    k.ptx: scale").says("ok    k.ptx: stop").says("2 of 3 kernels translate");
    folder.write("fine.ptx", PTX.replace("frobnicate", "ret"));
    folder.exits(0, "check fine.ptx").says("3 of 3 kernels translate");
    folder.exits(2, "check absent.ptx fine.ptx").says("FAIL  absent.ptx").says("3 of 3");
}

fn translate_writes_each_language(folder: &Folder) {
    let translate = |status, rest| folder.exits(status, &format!("translate k.ptx --entry {rest}"));
    translate(0, "scale --to msl").says("metal::");
    translate(0, "scale --to hlsl").says("[numthreads(128, 1, 1)]");
    translate(0, "scale --to wgsl --block 8,4").says("@workgroup_size(32, 1, 1)");
    translate(0, "scale --to spirv -o k.spv");
    assert!(fs::read(folder.path("k.spv")).unwrap().starts_with(&0x0723_0203_u32.to_le_bytes()));
    assert!(
        fs::read_to_string(folder.path("k.spv.json")).unwrap().contains("\"kernel\": \"scale\"")
    );
    translate(2, "scale --to wgsl --bindings k.ptx").says("would overwrite the input");
    translate(2, "scale --to wgsl -o ./k.ptx").says("would overwrite the input");
    translate(2, "broken --to wgsl").says("k.ptx:18:");

    let root = ".entry root(.param .u64 p) { .reg .b64 %p, %x; ld.param.u64 %p, [p];
        ld.global.f64 %x, [%p]; sqrt.rn.f64 %x, %x; st.global.f64 [%p], %x; }";
    folder.write("f64.ptx", root);
    for language in ["msl", "hlsl"] {
        folder.exits(0, &format!("translate f64.ptx --to {language}")).says("soft_sqrt");
    }
}

fn completions_know_the_options(folder: &Folder) {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        folder.exits(0, &format!("completions {shell}")).says("translate").says("capability");
    }
    folder.exits(2, "completions csh").says("zsh");
}
