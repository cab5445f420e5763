//! The `anywarp` command as a user meets it: exit statuses, messages and files.

/// Lists tests with their names.
macro_rules! named {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test)),*] };
}

mod bad_input;
mod conform;
mod devices;
mod offline;
mod run;
mod stopping;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anywarp::internal::launch::{Array, Dtype};
use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::trial;

/// `scale` multiplies each word of `x` by `k` into `y`, `stop` traps, and `broken` is not PTX.
const PTX: &str = "
.version 8.0
.target sm_80
.address_size 64
.entry scale(.param .u32 k, .param .u64 x, .param .u64 y) {
    .reg .b32 %t, %k, %v;
    .reg .b64 %x, %y;
    mov.u32 %t, %tid.x;
    ld.param.u32 %k, [k];
    ld.param.u64 %x, [x];
    ld.param.u64 %y, [y];
    mad.wide.u32 %x, %t, 4, %x;
    mad.wide.u32 %y, %t, 4, %y;
    ld.global.u32 %v, [%x];
    mul.lo.u32 %v, %v, %k;
    st.global.u32 [%y], %v;
}
.entry broken() { frobnicate; }
.entry stop() { trap; }
";

const LAUNCH: &str = "
ptx = 'k.ptx'
entry = 'scale'
grid = [1, 1, 1]
block = [4, 1, 1]
args = [{ u32 = 3 }, { buffer = 'x' }, { buffer = 'y' }]
buffers.x = { file = 'x.npy' }
buffers.y = { dtype = 'u32', shape = [2, 2], expect = [3, 6, 9, 12] }
";

const INLINE: &str = "run k.ptx --entry scale --grid 1 --block 4";

type Test = (&'static str, fn(&Folder));

pub fn trials() -> Vec<Trial> {
    let modules = [
        ("bad_input", bad_input::TESTS),
        ("conform", conform::TESTS),
        ("devices", devices::TESTS),
        ("offline", offline::TESTS),
        ("run", run::TESTS),
        ("stopping", stopping::TESTS),
    ];
    let mut trials = Vec::new();
    for (module, tests) in modules {
        trials.extend(tests.iter().map(|&(name, test)| {
            trial(format!("command_line::{module}::{name}"), move || {
                test(&Folder::new());
                Ok(())
            })
        }));
    }
    trials
}

/// A folder that starts with `k.ptx`, `x.npy` and `launch.toml`.
struct Folder(TempDir);

/// What a command printed, on both streams.
struct Printed(String);

impl Printed {
    #[track_caller]
    fn by(command: &mut Command, status: i32) -> Self {
        let output = command.output().unwrap();
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(status), "{command:?} printed:\n{printed}");
        Self(printed)
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.0.contains(text), "expected `{text}` in:\n{}", self.0);
        self
    }
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("k.ptx", PTX);
        folder.write("launch.toml", LAUNCH);
        Array::from_bits(Dtype::U32, 1..=4).write(&folder.path("x.npy")).unwrap();
        folder
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Writes `edited.toml`, which is `launch.toml` with one change.
    fn edit(&self, from: &str, to: &str) {
        assert!(LAUNCH.contains(from));
        self.write("edited.toml", LAUNCH.replace(from, to));
    }

    fn array(&self, name: &str) -> String {
        Array::read(&self.path(name)).unwrap().to_string()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anywarp"));
        command.args(words.split(' ')).current_dir(&self.0);
        command
    }

    #[track_caller]
    fn exits(&self, status: i32, words: &str) -> Printed {
        Printed::by(&mut self.command(words), status)
    }
}
