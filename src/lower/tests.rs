//! What loading and lowering accept, and what they say of the rest.

use super::{Kernel, Program};
use crate::ir::verify;
use crate::syntax::SourceMap;
use crate::target::Target;

fn load(files: &[&str]) -> Result<(SourceMap, Program), String> {
    let mut sources = SourceMap::default();
    for text in files {
        sources.add("test.ptx", text);
    }
    let program = Program::load(&sources).map_err(|error| error.message)?;
    Ok((sources, program))
}

fn lower(sources: &SourceMap, program: &Program, name: &str) -> Result<Kernel, String> {
    let kernel = program.lower(sources, name, &Target::generic()).unwrap();
    let kernel = kernel.map_err(|error| error.message)?;
    verify(&kernel.function).unwrap();
    Ok(kernel)
}

fn lower_module(text: &str) -> Result<Kernel, String> {
    let (sources, program) = load(&[text])?;
    lower(&sources, &program, "k")
}

fn lower_body(body: &str) -> Result<Kernel, String> {
    let registers = ".reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 d; .reg .v2 .b32 v;";
    lower_module(&format!(".entry k(.param .u32 n) {{ {registers} {body} }}"))
}

#[test]
fn bad_instructions_are_explained() {
    for (body, expected) in [
        ("ad.s32 r, r, r;", "`ad` is not a PTX instruction"),
        ("multimem.st.b32 [d], r;", "`multimem` is not supported"),
        ("tex.2dms.v4.s32.s32 {r, r, r, r}, [d, {r, r, r, r}];", "several samples"),
        ("tex.2d.v4.s32.s32 {r, r, r, r}, [d, {r}];", "a vector of 2"),
        ("suld.b.1d.v4.b64.trap {d, d, d, d}, [d, {r}];", "16 bytes at once"),
        ("mma.sync.aligned.m8n8k8.row.col.f64.f64.f64.f64 d, d, d, d;", "no form"),
        ("mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f32 r, r, r, r;", "no form"),
        ("mma.sync.aligned.m16n8k32.row.col.f32.e2m3.e2m3.f32 r, r, r, r;", "no form"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32 r, r, r, r;", "types together"),
        ("mma.sync.aligned.m16n8k0.row.col.f32.f16.f16.f32 r, r, r, r;", "a valid shape"),
        ("wmma.load.a.sync.aligned.col.m8n8k32.s4 r, [d];", "no such matrix"),
        ("ldmatrix.sync.aligned.m16n16.x1.b8 {r, r}, [d];", "with `.trans`"),
        ("ld.global.fast.b32 r, [d];", "`.fast` is not supported in this `ld`"),
        ("ld.global.shared.b32 r, [d];", "`.shared` is not supported in this `ld`"),
        ("ld.global r, [d];", "needs one of .b8"),
        ("mov.b32 r;", "needs more operands"),
        ("mov.b32 r, r, r;", "one operand too many"),
        ("mov.b32 r, d;", "`d` is a .b64 register, but .b32 is needed"),
        ("ld.global.b32 h, [d];", "`h` is a .b16 register, but .b32 is needed"),
        (".reg .s32 s; add.f32 r, r, s;", "`s` is a .s32 register, but .f32 is needed"),
        (".reg .f32 f; ld.global.u8 f, [d];", "`f` is a .f32 register, but .u8 is needed"),
        ("@r ret;", "`r` is a .b32 register, but .pred is needed"),
        ("mov.b32 r, nothing;", "`nothing` is not declared"),
        ("mov.b32 r, %tid;", "`%tid` needs `.x`"),
        (".reg .prd q;", "`.prd` is not a type"),
        ("mul.u32 d, r, r;", "one of .lo, .hi, .wide"),
        ("mov.b32 %tid.x, r;", "`%tid` is not a declared register"),
        (".reg .b32 %r<3>; mov.b32 %r3, 0;", "`%r3` is not a declared register"),
        ("{ .reg .b32 inner; } mov.b32 r, inner;", "`inner` is not declared"),
        ("mov.b32 r, v.z;", "`v` has no `.z`"),
        ("mov.b64 d, {h, h, h};", "does not split into 3 fields"),
        ("ld.global.v4.b32 v, [d];", "expected a vector of 4 elements"),
        (".reg .b32 r;", "`r` is declared twice"),
        ("a: a: ret;", "`a` is declared twice"),
        ("{ a: ret; } bra a;", "no label `a` is in scope"),
        ("st.param.b32 [n], r;", "read-only"),
        ("ld.shared.b32 r, [n];", "another state space"),
        ("ld.global.b32 r, [r];", "32-bit addressing is not supported"),
        ("atom.local.add.u32 r, [r], 1;", "global and shared memory"),
        ("mbarrier.inval.global.b64 [d];", "works on shared memory"),
        ("mbarrier.inval.b64 [n];", "another state space"),
        ("tcgen05.mma.cta_group::2.kind::f16 [r], d, d, r, {r, r}, p;", "pairs of blocks"),
        ("bar.sync 16;", "numbered from 0 to 15"),
        (".local .b8 big[4000000000];", "larger than the limit of 16 MiB"),
        (".local .align 3 .b8 odd[3];", "power of two"),
        ("call missing;", "no file defines the function `missing`"),
        ("call k, (r);", "`k` is a kernel"),
        ("call _optix_trace_typed_32, (r);", "of OptiX, only the launch index"),
        ("call (r), cudaLaunchDeviceV2, (d, d);", "device-side launch"),
        ("call (r), vprintf, (d);", "`vprintf` takes 2 arguments"),
    ] {
        let error = lower_body(body).expect_err(body);
        assert!(error.contains(expected), "{body} gave: {error}");
    }
}

#[test]
fn forms_that_ptxas_takes_are_taken() {
    for body in [
        "getctarank.shared::cluster.u32 r, d;",
        "cp.async.mbarrier.arrive.noinc.b64 [r];",
        "red.async.mmio.release.sys.global.add.u32 [d], r;",
        "cp.async.bulk.global.shared::cta.weak.bulk_group [d], [r], 16;",
        "fence.proxy.async::generic.release.sync_restrict::shared::cluster::read.cta;",
    ] {
        lower_body(body).expect(body);
    }
}

#[test]
fn bad_modules_are_explained() {
    for (text, expected) in [
        (".global .b32 a; .global .b32 a;", "`a` is defined twice"),
        (".global .b32 a[2] = {1, 2, 3};", "too many elements"),
        (".global .b64 a = elsewhere;", "no function or module variable"),
        (".shared .b32 a = 1;", "take an initialiser"),
        (".entry k(.param .b8 all[32765]) {}", "at most 32764 bytes"),
        (".func f(.reg .b32 a) {} .entry k(.param .b32 n) { call f, (n); }", "a call's own"),
        (".func f(.reg .b32 a) {} .entry k() { call f; }", "not those of `f`"),
        (".func f(.param .b64 a) {} .entry k() { .param .b32 a; call f, (a); }", "8 bytes"),
    ] {
        let error = lower_module(text).expect_err(text);
        assert!(error.contains(expected), "{text} gave: {error}");
    }
}

#[test]
fn only_kernels_that_reach_an_error_fail() {
    let text = ".func f() { istypep; } .entry bad() { call f; } .entry good() { ret; }";
    let (sources, program) = load(&[text]).unwrap();
    assert!(lower(&sources, &program, "bad").is_err());
    assert!(lower(&sources, &program, "good").is_ok());
}

#[test]
fn a_range_makes_only_the_registers_in_use() {
    let count = |body| lower_body(body).unwrap().function.vars.len();
    assert_eq!(count(".reg .b32 %r<4000000000>; mov.b32 %r3999999999, %r0;"), count("") + 2);
}

#[test]
fn deep_calls_and_scopes_do_not_recurse() {
    let chain: String =
        (0..20_000).map(|n| format!(".func f{n}() {{ call f{}; }}\n", n + 1)).collect();
    let scopes = "{".repeat(20_000) + "call f0;" + &"}".repeat(20_000);
    lower_module(&format!("{chain} .func f20000() {{}} .entry k() {{ {scopes} }}")).unwrap();
}

#[test]
fn inlining_stops_at_its_limit() {
    let padding = "{}".repeat(500);
    let level = |n| format!(".func f{n}() {{ {padding} call f{0}; call f{0}; }}\n", n + 1);
    let tree: String = (0..60).map(level).collect();
    let error = lower_module(&format!("{tree} .func f60() {{}} .entry k() {{ call f0; }}"));
    assert!(error.unwrap_err().contains("inlining adds over"));
}

#[test]
fn only_shared_variables_in_use_take_room() {
    let kernel = lower_module(
        ".shared .b8 unused[999]; .extern .shared .align 128 .b8 dynamic[];
         .func f() { .shared .b8 own[130]; st.shared.b8 [own], 0; }
         .entry k() { st.shared.b8 [dynamic], 0; call f; call f; }",
    );
    assert_eq!(kernel.unwrap().function.shared_bytes, 256);
}

#[test]
fn parameters_are_aligned() {
    let kernel =
        lower_module(".entry k(.param .u8 a, .param .align 16 .b8 b[20], .param .f64 c) {}");
    let Kernel { signature, function } = kernel.unwrap();
    let layout: Vec<_> = signature.parameters.iter().map(|it| (&*it.ty, it.offset)).collect();
    assert_eq!(layout, [(".u8", 0), (".b8[20]", 16), (".f64", 40)]);
    assert_eq!(function.param_bytes, 48);
}

#[test]
fn initialisers_hold_numbers_and_addresses() {
    let (_, program) = load(&[".global .s16 grid[2][2] = {{-1}, {2, 3}};
         .const .f32 c[] = {0.0, 1.0};
         .global .u64 pointers[3] = {grid+2, c+4, generic(c)+4};
         .global .u8 bytes[2] = {0xFF00(grid), 0xFF(grid)};"])
    .unwrap();
    let mut data = vec![0; program.data_bytes() as usize];
    for (offset, run) in program.initial_data(0x7700) {
        data[offset as usize..][..run.len()].copy_from_slice(&run);
    }
    let expected = [
        bytemuck::cast_slice(&[0f32, 1.0]),
        bytemuck::cast_slice(&[-1i16, 0, 2, 3]),
        bytemuck::cast_slice(&[0x770au64, 4, 0x7704]),
        &[0x77u8, 0x08][..],
    ];
    assert_eq!(data, expected.concat());
}

#[test]
fn linking_takes_the_strongest_definition() {
    let first = ".weak .global .u8 w = 1; .common .global .u8 c[2]; .global .u8 own = 3;
        .extern .global .u8 e; .extern .func f(); .weak .func g() { istypep; }
        .visible .entry k() { st.global.u8 [e], 0; call f; call g; }";
    let second = ".visible .global .u8 w = 2; .common .global .u8 c[5]; .global .u8 own = 4;
        .visible .global .u8 e; .visible .func g() {} .visible .func f(); .alias f, g;";
    let (sources, program) = load(&[first, second]).unwrap();
    lower(&sources, &program, "k").unwrap();
    let symbols: Vec<_> = program.symbols().iter().map(|it| (&*it.name, it.bytes)).collect();
    assert_eq!(symbols, [("own", 1), ("w", 1), ("c", 5), ("own", 1), ("e", 1)]);
    assert_eq!(program.initial_data(0), [(0, vec![3, 2]), (7, vec![4])]);
    assert!(load(&[second, second]).is_err_and(|error| error.contains("defined twice")));
}

#[test]
fn a_program_can_be_shared_between_threads() {
    let (sources, program) = load(&[".entry k() { ret; }"]).unwrap();
    let name = std::thread::scope(|scope| {
        scope.spawn(|| lower(&sources, &program, "k").unwrap().signature.name).join()
    });
    assert_eq!(name.unwrap(), "k");
}
