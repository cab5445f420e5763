//! Ending a kernel that never finishes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::{Folder, Test};

pub const TESTS: &[Test] = named![at_the_timeout, at_an_interrupt];

const ENDLESS: &str = "run endless.ptx --grid 1 --block 32 --arg u32[1]";

fn write_endless(folder: &Folder) {
    folder.write(
        "endless.ptx",
        ".version 8.0 .target sm_80 .address_size 64
        .entry spin(.param .u64 y) {
            .reg .b64 %y;
            ld.param.u64 %y, [y];
            again: red.global.add.u32 [%y], 1;
            bra again;
        }",
    );
}

fn at_the_timeout(folder: &Folder) {
    write_endless(folder);
    let printed = folder.exits(1, &format!("{ENDLESS} --timeout 0.2"));
    printed.says("kernel `spin` was stopped, since it had not finished after 200ms");
    folder.exits(2, &format!("{ENDLESS} --timeout 0")).says("above zero");
}

/// The timeout keeps a desktop's GPU from being reset, and is never reached.
fn at_an_interrupt(folder: &Folder) {
    if cfg!(not(unix)) {
        return;
    }
    write_endless(folder);
    let mut command = folder.command(&format!("{ENDLESS} --timeout 600 --out results"));
    // A shell's background jobs ignore interrupts, and their children inherit that.
    #[cfg(unix)]
    // SAFETY: `signal` is one of the functions that may be called between a fork and an exec.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let mut child = command
        .env("RUST_LOG", "anywarp::runtime::paced=debug")
        .stderr(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("a dispatch of")));
    let interrupt = format!("kill -INT {}", child.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), None);
    assert_eq!(fs::read_dir(folder.path("results")).unwrap().count(), 0);
}
