//! Each kind of bad input gets its message, its place and its exit status.

use std::fs::{self, File};
use std::process::Stdio;

use anywarp::internal::launch::Array;

use super::{Folder, INLINE, LAUNCH, PTX, Printed, Test};
use crate::in_repository;

pub const TESTS: &[Test] = named![
    bad_ptx_is_shown_at_its_line,
    arguments_must_fit_the_signature,
    entries_are_listed,
    a_bad_launch_file_is_shown_at_its_place,
    entries_are_listed_demangled,
    grids_and_blocks_have_bounds,
    damaged_files_are_named,
    files_may_be_saved_in_any_way,
    a_broken_run_leaves_outputs_whole,
    limits_are_stated,
    a_binary_is_no_launch_file,
    too_little_memory_is_an_error,
    a_missing_adapter_is_named
];

fn bad_ptx_is_shown_at_its_line(folder: &Folder) {
    for (from, to, message, line) in [
        ("mul.lo", "mull.lo", "`mull` is not a PTX instruction", 15),
        ("mul.lo", "mul.low", "needs one of .lo, .hi", 15),
        (".entry scale", ".entyr scale", "expected a directive such as `.entry`", 5),
        ("%v, %k;", "%v, %j;", "`%j` is not declared", 15),
        ("%v, %k;", "%v, %k; bra out;", "no label `out` is in scope", 15),
        ("%v, %k;", "%v, %x;", "`%x` is a .b64 register, but .u32 is needed", 15),
        (".b32 %t", ".f32 %t", "`%t` is a .f32 register, but .u32 is needed", 8),
        (&PTX[PTX.find("mul.lo").unwrap()..], "mul.l", "expected `}` to close this `{`", 5),
    ] {
        folder.write("k.ptx", PTX.replace(from, to));
        folder.exits(2, "run launch.toml").says(message).says(&format!("k.ptx:{line}:"));
    }
}

fn arguments_must_fit_the_signature(folder: &Folder) {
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

fn entries_are_listed(folder: &Folder) {
    folder.edit("'scale'", "'scael'");
    folder.exits(2, "run edited.toml").says("no kernel `scael`; it has `scale`, `broken`, `stop`");
    folder
        .exits(2, "run k.ptx --grid 1 --block 1")
        .says("name an entry: `scale`, `broken`, `stop`");
}

fn a_bad_launch_file_is_shown_at_its_place(folder: &Folder) {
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

fn entries_are_listed_demangled(folder: &Folder) {
    folder.write("k.ptx", PTX.replace("scale", "_Z5scalejPKjPj"));
    let listed = "`_Z5scalejPKjPj` (scale(unsigned int, unsigned int const*, unsigned int*))";
    folder.exits(2, "run launch.toml").says("no kernel `scale`").says(listed);
    folder.exits(2, "translate k.ptx --to wgsl").says(listed);
}

fn grids_and_blocks_have_bounds(folder: &Folder) {
    for (from, to, message) in [
        ("grid = [1, 1, 1]", "grid = [1, 0]", "edited.toml:4:"),
        ("[4, 1, 1]", "[]", "one to three positive integers"),
        ("grid = [1, 1, 1]", "grid = [1, 65536]", "the grid is [1, 65536, 1]"),
        ("[4, 1, 1]", "[32, 32, 2]", "the block has 2048 threads"),
    ] {
        folder.edit(from, to);
        folder.exits(2, "run edited.toml").says(message);
    }
    folder.exits(2, "run k.ptx --grid 0 --block 1").says("'--grid <X,Y,Z>'");
}

fn damaged_files_are_named(folder: &Folder) {
    let array = fs::read(folder.path("x.npy")).unwrap();
    for (end, message) in [(20, "its header is cut short"), (array.len() - 1, "15 bytes of data")] {
        folder.write("x.npy", &array[..end]);
        folder.exits(2, "run launch.toml").says(&format!("buffer `x`: x.npy: {message}"));
    }
    for name in ["saxpy.cubin", "saxpy.fatbin"] {
        let image = fs::read(in_repository("tests/images").join(name)).unwrap();
        folder.write(name, &image);
        folder.exits(0, &format!("check {name}")).says("1 of 1 kernels");
        folder.write(name, &image[..image.len() / 2]);
        folder.exits(2, &format!("check {name}")).says(&format!("{name}: the image is damaged"));
    }
}

fn files_may_be_saved_in_any_way(folder: &Folder) {
    let saved = |text: &str, newline| format!("\u{feff}{}\0", text.replace('\n', newline));
    let ptx =
        PTX.replace("%v, %k;", "%v, %k; // \u{d7} \u{4e09}").replace("\n.v", "/* \u{e9} */.v");
    fs::create_dir(folder.path("my files")).unwrap();
    for newline in ["\r\n", "\r"] {
        folder.write("my files/k 1.ptx", [saved(&ptx, newline).as_bytes(), b"// \xe9"].concat());
        let launch = LAUNCH.replace("k.ptx", "my files/k 1.ptx") + "# \u{4e09}\n";
        folder.write("launch.toml", saved(&launch, "\r\n"));
        folder.exits(0, "run launch.toml").says("[3, 6, 9, 12], as expected");
    }
    let embedded = LAUNCH.lines().skip(2).map(|line| format!("//! {line}\n")).collect::<String>();
    folder.write("k.ptx", saved(&(embedded + PTX), "\r\n"));
    folder.exits(0, "run k.ptx").says("[3, 6, 9, 12], as expected");
}

fn a_broken_run_leaves_outputs_whole(folder: &Folder) {
    const WORDS: usize = 1 << 23;
    folder.exits(0, "run launch.toml --out out");
    let earlier = folder.array("out/y.npy");
    folder.exits(1, "run k.ptx --entry stop --grid 1 --block 1 --out out");
    folder.exits(2, &format!("{INLINE} --arg y=u32[4] --out out"));
    assert_eq!(folder.array("out/y.npy"), earlier);

    // The kill comes as soon as anything in the folder changes.
    let sizes = || -> Vec<_> {
        let entries = fs::read_dir(folder.path("out")).unwrap();
        entries.map(|entry| Some(entry.ok()?.metadata().ok()?.len())).collect()
    };
    let before = sizes();
    let words = format!("{INLINE} --arg u32:1 --arg y=u32[{WORDS}] --arg y --out out");
    let mut run = folder.command(&words).stdout(Stdio::null()).spawn().unwrap();
    while sizes() == before && run.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    run.kill().unwrap();
    run.wait().unwrap();
    assert_ne!(sizes(), before);
    let left = Array::read(&folder.path("out/y.npy")).unwrap();
    assert!(left.bytes.len() == 4 * WORDS || left.to_string() == earlier);
}

fn limits_are_stated(folder: &Folder) {
    let loops = |depth, entry: &str| {
        let open: String = (0..depth).map(|n| format!("l{n}: @p exit; ")).collect();
        let close: String = (0..depth).rev().map(|n| format!("@p bra l{n}; ")).collect();
        format!(".reg .pred p; {open} {entry} {close}")
    };
    for (body, message) in [
        (";".repeat(3 << 20), "over 2097152 statements"),
        (loops(65, ""), "loops are nested more than 64 deep"),
        (loops(2000, "@p bra b; a: @p exit; b: @p bra a;"), "loops are nested more than 64 deep"),
        (format!("mov.b32 _, {};", "(".repeat(9999)), "at most 64 levels of nesting"),
        (".shared .b8 big[16777217];".into(), "larger than the limit of 16 MiB"),
    ] {
        folder.write("k.ptx", format!(".entry k() {{ {body} }}"));
        folder.exits(2, "translate k.ptx --to wgsl").says(message).says("k.ptx:1:");
    }
    File::create(folder.path("k.ptx")).unwrap().set_len((2 << 30) + 1).unwrap();
    folder.exits(2, "check k.ptx").says("k.ptx: it is larger than the limit of 2 GiB");
}

fn a_binary_is_no_launch_file(folder: &Folder) {
    fs::copy(in_repository("tests/images/saxpy.cubin"), folder.path("k.cubin")).unwrap();
    folder.exits(2, "run k.cubin").says("k.cubin: it is binary").says("--grid and --block");
}

fn too_little_memory_is_an_error(folder: &Folder) {
    let run = format!("{INLINE} --arg u32:1 --arg x.npy --arg y=u8[{}]", 1_u64 << 60);
    folder.exits(2, &run).says("buffer `y`: u8[1152921504606846976] does not fit in memory");
    let variables: String =
        (0..64).map(|n| format!(".global .b8 v{n}[{}];", 1_u64 << 36)).collect();
    folder.write("k.ptx", format!("{PTX}{variables}"));
    folder.exits(1, "run launch.toml").says("out of device memory");
}

fn a_missing_adapter_is_named(folder: &Folder) {
    let with =
        |name, value, status, words| Printed::by(folder.command(words).env(name, value), status);
    for words in ["run launch.toml", "bench launch.toml", "devices", "conform"] {
        // No build has that backend.
        let printed = with("WGPU_BACKEND", "gl", 1, words).says("adapter").says("install");
        assert_eq!(printed.0.lines().count(), 1, "{}", printed.0);
    }
    with("WGPU_ADAPTER_NAME", "abacus", 2, "run launch.toml").says("`abacus`; there is ");
}
