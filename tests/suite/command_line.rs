//! The `anywarp` command as a user meets it: exit statuses, messages and files.

mod bad_input;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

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

pub fn trials() -> Vec<Trial> {
    macro_rules! named {
        ($($test:path),* $(,)?) => { [$((stringify!($test), $test as fn(&Folder))),*] };
    }
    let tests = named![
        completions_know_the_options,
        run_writes_every_buffer,
        run_writes_buffers_that_differ,
        run_spares_its_inputs,
        run_takes_arguments_inline,
        run_reads_big_endian_columns,
        run_takes_empty_buffers,
        run_checks_the_signature,
        run_lists_the_entries,
        run_names_the_place_of_bad_input,
        run_tells_a_fault_from_a_refusal,
        run_finds_an_overrun_on_request,
        run_prints_what_the_kernel_says,
        run_stops_at_the_timeout,
        run_stops_at_an_interrupt,
        check_goes_on_after_failures,
        translate_writes_each_language,
        bench_goes_on_after_failures,
        run_says_that_there_is_no_adapter,
        devices_lists_paths,
        a_false_subgroup_size_changes_no_result,
        conform_needs_no_checkout,
        conform_goes_on_after_failures,
        conform_catches_a_false_probe,
        a_closed_pipe_changes_nothing,
        bad_input::bad_ptx_is_shown_at_its_line,
        bad_input::entries_are_listed_demangled,
        bad_input::grids_and_blocks_have_bounds,
        bad_input::damaged_files_are_named,
        bad_input::files_may_be_saved_in_any_way,
        bad_input::a_broken_run_leaves_outputs_whole,
        bad_input::limits_are_stated,
    ];
    let in_new_folder = |(name, test): (&str, fn(&Folder))| {
        trial(format!("command_line::{name}"), move || {
            test(&Folder::new());
            Ok(())
        })
    };
    tests.map(in_new_folder).into()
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

fn completions_know_the_options(folder: &Folder) {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        folder.exits(0, &format!("completions {shell}")).says("translate").says("capability");
    }
    folder.exits(2, "completions csh").says("zsh");
}

fn run_writes_every_buffer(folder: &Folder) {
    folder
        .exits(0, "run launch.toml --out new/out")
        .says("y: u32[2, 2] = [3, 6, 9, 12], as expected");
    assert_eq!(folder.array("new/out/x.npy"), "u32[4] = [1, 2, 3, 4]");
    assert_eq!(folder.array("new/out/y.npy"), "u32[2, 2] = [3, 6, 9, 12]");
    assert_eq!(fs::read_dir(folder.path("new/out")).unwrap().count(), 2);
}

fn run_says_that_there_is_no_adapter(folder: &Folder) {
    // No build has that backend.
    let output = folder.command("run launch.toml").env("WGPU_BACKEND", "gl").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.contains("found no Vulkan, Metal or DX12 adapter; install"), "{message}");
}

fn run_writes_buffers_that_differ(folder: &Folder) {
    folder.edit("9, 12", "10, 12");
    let printed = folder.exits(1, "run edited.toml --out out").says("y: 1 of 4 elements differ");
    printed.says("at [1, 0]: got 9 (0x00000009), expected 10");
    assert_eq!(folder.array("out/y.npy"), "u32[2, 2] = [3, 6, 9, 12]");
}

fn run_spares_its_inputs(folder: &Folder) {
    folder.exits(2, "run . --out out/..").says("would overwrite the input");
    assert!(!folder.path("y.npy").exists());
    folder.write("edited.toml", format!("{LAUNCH}buffers.'../x' = {{ file = 'x.npy' }}"));
    folder.exits(2, "run edited.toml --out out").says("cannot be the name of a file");
}

fn run_takes_arguments_inline(folder: &Folder) {
    let run = |args: &str| folder.exits(0, &format!("{INLINE} {args}"));
    run("--arg u32:0x10 --arg x.npy --arg u32[4]").says("arg2: u32[4] = [16, 32, 48, 64]");
    run("--arg i32:-2 --arg v=i32[2,2]:7 --arg v").says("v: i32[2, 2] = [-14, -14, -14, -14]");
    run("--arg hex:02000000 --arg v=u32[5]:1 --arg {buffer='v',offset=0} --out out");
    assert_eq!(folder.array("out/v.npy"), "u32[5] = [2, 2, 2, 2, 1]");
    folder.exits(2, &format!("{INLINE} --arg 7")).says("--arg 7: expected a form such as u32:7");
    folder.exits(2, &format!("{INLINE} --arg x.npy --arg x=u8[1]")).says("another buffer");
    folder.exits(2, "run k.ptx").says("give --grid and --block");
}

fn run_reads_big_endian_columns(folder: &Folder) {
    let header = "{'descr': '>u4', 'fortran_order': True, 'shape': (2, 2), }\n";
    let data = [1, 3, 2, 4].map(u32::to_be_bytes).concat();
    let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..]].concat();
    folder.write("x.npy", [&start, header.as_bytes(), &data].concat());
    folder.exits(0, "run launch.toml").says("as expected");
}

fn run_takes_empty_buffers(folder: &Folder) {
    folder.write("edited.toml", format!("{LAUNCH}buffers.z = {{ dtype = 'f16', shape = [0, 3] }}"));
    folder.exits(0, "run edited.toml --out out");
    assert_eq!(folder.array("out/z.npy"), "f16[0, 3] = []");
}

fn run_checks_the_signature(folder: &Folder) {
    for (from, to, message) in [
        ("{ u32 = 3 }, ", "", "takes 3 argument(s) (.u32, .u64, .u64), but the launch gives 2"),
        ("u32 = 3", "u64 = 3", "`k` is .u32, but args[0] is the u64 3"),
        ("u32 = 3", "f32 = 3", "`k` is .u32, but args[0] is the f32 3.0"),
        ("[4, 1, 1]", "[2048, 1, 1]", "cannot launch `scale`"),
    ] {
        folder.edit(from, to);
        folder.exits(2, "run edited.toml").says(message);
    }
}

fn run_lists_the_entries(folder: &Folder) {
    folder.edit("'scale'", "'scael'");
    folder.exits(2, "run edited.toml").says("no kernel `scael`; it has `scale`, `broken`, `stop`");
    folder
        .exits(2, "run k.ptx --grid 1 --block 1")
        .says("name an entry: `scale`, `broken`, `stop`");
}

fn run_names_the_place_of_bad_input(folder: &Folder) {
    for (from, to, message) in [
        ("shape", "shap", "edited.toml:8:"),
        ("buffer = 'y'", "buffer = 'z'", "edited.toml: args[2]: there is no buffer `z`"),
        ("x.npy", "k.ptx", "buffer `x`: k.ptx: not a .npy file"),
        ("'k.ptx'", "'absent.ptx'", "absent.ptx: "),
        ("grid = [1, 1, 1]", "", "missing field `grid`"),
    ] {
        folder.edit(from, to);
        folder.exits(2, "run edited.toml").says(message);
    }
}

fn run_tells_a_fault_from_a_refusal(folder: &Folder) {
    folder.exits(1, "run k.ptx --entry stop --grid 1 --block 1").says("k.ptx:19:");
    folder.exits(2, "run k.ptx --entry broken --grid 1 --block 1").says("k.ptx:18:");
}

fn run_finds_an_overrun_on_request(folder: &Folder) {
    let run = format!("{INLINE} --arg u32:1 --arg x.npy --arg u32[3]");
    folder.exits(0, &run);
    let printed = folder.exits(1, &format!("{run} --memcheck")).says("k.ptx:16:");
    printed.says("offset 12 in its allocation, of 12 bytes; in block [0, 0, 0], thread [3, 0, 0]");
}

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

fn run_stops_at_the_timeout(folder: &Folder) {
    write_endless(folder);
    let printed = folder.exits(1, &format!("{ENDLESS} --timeout 0.2"));
    printed.says("kernel `spin` was stopped, since it had not finished after 200ms");
    folder.exits(2, &format!("{ENDLESS} --timeout 0")).says("above zero");
}

/// The timeout keeps a desktop's GPU from being reset, and is never reached.
fn run_stops_at_an_interrupt(folder: &Folder) {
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

fn run_prints_what_the_kernel_says(folder: &Folder) {
    folder.write("printing.ptx", include_str!("printing.ptx"));
    folder
        .exits(1, "run printing.ptx")
        .says("-7 4294967296%   hi 0.12\n5\n")
        .says("a.cu:12: f: block: [0,0,0], thread: [0,0,0] Assertion `no` failed.")
        .says("an assertion failed");
}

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

fn bench_goes_on_after_failures(folder: &Folder) {
    folder.edit("9, 12", "10, 12");
    let printed = folder.exits(1, "bench edited.toml launch.toml").says("1 of 2 failed");
    let row = printed.0.lines().find(|line| line.starts_with("launch.toml")).unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert!(cells[1].parse::<f64>().is_ok() && cells[2].ends_with('%'), "{row}");
    fs::create_dir(folder.path("empty")).unwrap();
    folder.exits(2, "bench empty").says("no launch.toml");
}

fn devices_lists_paths(folder: &Folder) {
    folder.exits(0, "devices").says("subgroups").says("warps").says("matrices");
}

fn a_closed_pipe_changes_nothing(folder: &Folder) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command("run launch.toml --out out");
    assert!(command.stdout(writer).stderr(Stdio::null()).status().unwrap().success());
    assert_eq!(folder.array("out/y.npy"), "u32[2, 2] = [3, 6, 9, 12]");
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

fn conform_needs_no_checkout(folder: &Folder) {
    let printed = folder.exits(0, "conform --filter control/irreducible --json c.json");
    printed.says("subgroups").says("scheduler").says("cases/control  1/1").says("[   1/");
    let report: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path("c.json")).unwrap()).unwrap();
    assert_eq!(report["cases"][0]["name"], "cases/control/irreducible_loop");
    assert_eq!(report["passed"], report["cases"].as_array().unwrap().len());
    folder.exits(2, "conform --filter nothing").says("no case's name holds `nothing`");
}

fn conform_goes_on_after_failures(folder: &Folder) {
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
fn conform_catches_a_false_probe(folder: &Folder) {
    let (claim, case) = match crate::devices::NO_FINISH.device().unwrap().target().subgroup_size {
        Some(..32) => ("subgroup-32", "cases/warp/shuffle_modes"),
        _ => ("f32-subnormals", "cases/scalar/f32_nearest"),
    };
    let printed = folder.exits(1, &format!("conform --filter {case} --claim {claim}"));
    printed.says(&format!("FAIL  {case}")).says("elements differ").says("--claim=");
}
