//! Finding, describing and timing a device.

use std::fs;

use super::{Folder, Printed, Test};

pub const TESTS: &[Test] =
    named![paths_are_listed, a_false_subgroup_size_changes_no_result, bench_goes_on_after_failures];

fn paths_are_listed(folder: &Folder) {
    folder.exits(0, "devices").says("subgroups").says("warps").says("matrices");
}

/// At this width lavapipe reports subgroups of 32 and runs them with 16 lanes, as Intel's GPUs may.
fn a_false_subgroup_size_changes_no_result(folder: &Folder) {
    let lying = |words: &str| {
        let mut command = folder.command(words);
        command
            .env("LP_NATIVE_VECTOR_WIDTH", "1024")
            .env("ANYWARP_CACHE_DIR", folder.path("cache"));
        Printed::by(&mut command, 0)
    };
    let devices = lying("devices");
    if devices.0.contains("1024 bits") {
        devices.says("no fixed size");
    }
    let test = crate::in_repository("tests/filetests/threads/guarded_collectives.ptx");
    fs::copy(test, folder.path("warps.ptx")).unwrap();
    lying("run warps.ptx").says("as expected");
}

fn bench_goes_on_after_failures(folder: &Folder) {
    folder.edit("9, 12", "10, 12");
    let printed = folder.exits(1, "bench edited.toml launch.toml").says("1 of 2 failed");
    let row = printed.0.lines().find(|line| line.starts_with("launch.toml")).unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert!(cells[1].parse::<f64>().is_ok() && cells[2].ends_with('%'), "{row}");
    fs::create_dir(folder.path("empty")).unwrap();
    folder.exits(2, "bench empty").says("no launch.toml");
}
