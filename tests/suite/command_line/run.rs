//! `run`: its arguments, its report and its output files.

use std::fs;
use std::process::Stdio;

use super::{Folder, INLINE, LAUNCH, Test};

pub const TESTS: &[Test] = named![
    writes_every_buffer,
    writes_buffers_that_differ,
    spares_its_inputs,
    takes_arguments_inline,
    reads_big_endian_columns,
    takes_empty_buffers,
    tells_a_fault_from_a_refusal,
    finds_an_overrun_on_request,
    prints_what_the_kernel_says,
    a_closed_pipe_changes_nothing
];

fn writes_every_buffer(folder: &Folder) {
    folder
        .exits(0, "run launch.toml --out new/out")
        .says("y: u32[2, 2] = [3, 6, 9, 12], as expected");
    assert_eq!(folder.array("new/out/x.npy"), "u32[4] = [1, 2, 3, 4]");
    assert_eq!(folder.array("new/out/y.npy"), "u32[2, 2] = [3, 6, 9, 12]");
    assert_eq!(fs::read_dir(folder.path("new/out")).unwrap().count(), 2);
}

fn writes_buffers_that_differ(folder: &Folder) {
    folder.edit("9, 12", "10, 12");
    let printed = folder.exits(1, "run edited.toml --out out").says("y: 1 of 4 elements differ");
    printed.says("at [1, 0]: got 9 (0x00000009), expected 10");
    assert_eq!(folder.array("out/y.npy"), "u32[2, 2] = [3, 6, 9, 12]");
}

fn spares_its_inputs(folder: &Folder) {
    folder.exits(2, "run . --out out/..").says("would overwrite the input");
    assert!(!folder.path("y.npy").exists());
    folder.write("edited.toml", format!("{LAUNCH}buffers.'../x' = {{ file = 'x.npy' }}"));
    folder.exits(2, "run edited.toml --out out").says("cannot be the name of a file");
}

fn takes_arguments_inline(folder: &Folder) {
    let run = |args: &str| folder.exits(0, &format!("{INLINE} {args}"));
    run("--arg u32:0x10 --arg x.npy --arg u32[4]").says("arg2: u32[4] = [16, 32, 48, 64]");
    run("--arg i32:-2 --arg v=i32[2,2]:7 --arg v").says("v: i32[2, 2] = [-14, -14, -14, -14]");
    run("--arg hex:02000000 --arg v=u32[5]:1 --arg {buffer='v',offset=0} --out out");
    assert_eq!(folder.array("out/v.npy"), "u32[5] = [2, 2, 2, 2, 1]");
    folder.exits(2, &format!("{INLINE} --arg 7")).says("--arg 7: expected a form such as u32:7");
    folder.exits(2, &format!("{INLINE} --arg x.npy --arg x=u8[1]")).says("another buffer");
    folder.exits(2, "run k.ptx").says("give --grid and --block");
}

fn reads_big_endian_columns(folder: &Folder) {
    let header = "{'descr': '>u4', 'fortran_order': True, 'shape': (2, 2), }\n";
    let data = [1, 3, 2, 4].map(u32::to_be_bytes).concat();
    let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..]].concat();
    folder.write("x.npy", [&start, header.as_bytes(), &data].concat());
    folder.exits(0, "run launch.toml").says("as expected");
}

fn takes_empty_buffers(folder: &Folder) {
    folder.write("edited.toml", format!("{LAUNCH}buffers.z = {{ dtype = 'f16', shape = [0, 3] }}"));
    folder.exits(0, "run edited.toml --out out");
    assert_eq!(folder.array("out/z.npy"), "f16[0, 3] = []");
}

fn tells_a_fault_from_a_refusal(folder: &Folder) {
    folder.exits(1, "run k.ptx --entry stop --grid 1 --block 1").says("k.ptx:19:");
    folder.exits(2, "run k.ptx --entry broken --grid 1 --block 1").says("k.ptx:18:");
}

fn finds_an_overrun_on_request(folder: &Folder) {
    let run = format!("{INLINE} --arg u32:1 --arg x.npy --arg u32[3]");
    folder.exits(0, &run);
    let printed = folder.exits(1, &format!("{run} --memcheck")).says("k.ptx:16:");
    printed.says("offset 12 in its allocation, of 12 bytes; in block [0, 0, 0], thread [3, 0, 0]");
}

fn prints_what_the_kernel_says(folder: &Folder) {
    folder.write("printing.ptx", include_str!("printing.ptx"));
    folder
        .exits(1, "run printing.ptx")
        .says("-7 4294967296%   hi 0.12\n5\n")
        .says("a.cu:12: f: block: [0,0,0], thread: [0,0,0] Assertion `no` failed.")
        .says("an assertion failed");
}

fn a_closed_pipe_changes_nothing(folder: &Folder) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command("run launch.toml --out out");
    assert!(command.stdout(writer).stderr(Stdio::null()).status().unwrap().success());
    assert_eq!(folder.array("out/y.npy"), "u32[2, 2] = [3, 6, 9, 12]");
}
