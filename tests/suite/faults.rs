//! Kernels that go wrong: what is reported by default, and what the memory checker adds.

use anyhow::{Result, bail, ensure};
use anywarp::FaultKind::{self, *};
use anywarp::internal::conform::passes;
use anywarp::internal::launch::Launch;
use anywarp::{Device, Error, LaunchConfig, Report, Thread};
use libtest_mimic::Trial;

use crate::devices::{DEFAULT, MEMCHECK};
use crate::{in_repository, trial};

/// One thread of the grid runs the code under test, with `%n` as given. `%a` and `%b` point to 1000
/// bytes each, and `%loaded` is `%a` again, by way of memory.
const FRAME: &str = r#".version 8.0
.target sm_90
.address_size 64
.file 1 "other.cu"
.file 2 "kernel.cu"
.global .align 4 .b8 table[16], after_table[16];
.const .align 4 .b8 constants[16], after_constants[16];
.extern .shared .align 16 .b8 dynamic[];
.extern .func __assertfail(.param .b64 text, .param .b64 file, .param .b32 line, .param .b64 name, .param .b64 size);
.extern .func (.param .b64 pointer) malloc(.param .b64 bytes);
.extern .func free(.param .b64 pointer);
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 list);
.entry k(.param .u64 a, .param .u64 b, .param .u64 n) {
    .shared .align 16 .b8 first[64], second[64];
    .local .align 16 .b8 mine[32], yours[32];
    .reg .b64 %a, %b, %n, %p, %q, %loaded;
    .reg .b32 %v, %w;
    .reg .pred %is;
    .loc 1 3 1
    ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %n, [n];
    mov.u32 %v, %tid.y; mov.u32 %w, %ctaid.x; mad.lo.u32 %v, %w, 10, %v;
    mov.u32 %w, %tid.x; mad.lo.u32 %v, %w, 100, %v; setp.ne.u32 %is, %v, 521; @%is ret;
    st.volatile.global.u64 [%b+8], %a; ld.volatile.global.u64 %loaded, [%b+8];
    st.shared.u32 [first], 1; st.shared.u32 [second], 2;
    .loc 2 77 5
    CODE;
    .loc 2 78 5
    st.global.u32 [%b], %v;
}"#;
const CULPRIT: Thread = Thread { block: [2, 0, 0], thread: [5, 1, 0] };

const ARGUMENT: &str = "add.u64 %p, %a, %n; st.global.u32 [%p], 7";
const LOADED: &str = "add.u64 %p, %loaded, %n; ld.u32 %v, [%p]";
const ABSOLUTE: &str = "ld.global.u32 %v, [%n]";
const SHARED: &str = "mov.u64 %p, first; add.u64 %p, %p, %n; atom.shared.add.u32 %v, [%p], 1";
const DYNAMIC: &str = "cvta.shared.u64 %p, dynamic; add.u64 %p, %p, %n; st.u8 [%p], 1";
const EITHER_SHARED: &str = "mov.u64 %p, first; mov.u64 %q, second; setp.eq.u64 %is, %n, 1; \
    selp.u64 %p, %p, %q, %is; add.u64 %p, %p, %n; ld.shared.u32 %v, [%p]";
const LOCAL: &str = "mov.u64 %p, mine; add.u64 %p, %p, %n; st.local.u32 [%p], 1; \
    mov.u64 %q, yours; and.b64 %p, %n, 4; add.u64 %q, %q, %p; ld.local.u32 %v, [%q]";
const GLOBAL: &str = "mov.u64 %p, table; add.u64 %p, %p, %n; ld.global.u32 %v, [%p]";
const CONSTANT: &str = "mov.u64 %p, constants; add.u64 %p, %p, %n; ld.const.u32 %v, [%p]";
const COPY: &str =
    "add.u64 %p, %a, %n; cp.async.ca.shared.global [first], [%p], 16, 8; cp.async.wait_all";
const BULK: &str = "add.u64 %p, %a, %n; cp.async.bulk.global.shared::cta.bulk_group [%p], [first], 64; \
    cp.async.bulk.wait_group 0";
const ASSERTION: &str = "cvta.global.u64 %p, table; { .param .b64 t; .param .b32 l; \
    st.param.b64 [t], %p; st.param.b32 [l], 9; call __assertfail, (t, t, l, t, t); }";
/// Prints the two spaces that end an allocation, with "%.1s%.*s" and a precision of `n`.
const PRECISION: &str = "st.global.u16 [%a+998], 0x2020; add.u64 %p, %a, 999; add.u64 %q, %a, 998; \
    st.local.v2.u64 [mine], {%p, %n}; st.local.u64 [mine+16], %q; cvta.local.u64 %q, mine; \
    st.global.u32 [table], 0x73312e25; st.global.u32 [table+4], 0x732a2e25; \
    cvta.global.u64 %p, table; call (%w), vprintf, (%p, %q)";
const MALLOC: &str =
    "call (%p), malloc, (1000); call (%q), malloc, (1000); add.u64 %p, %p, %n; st.u32 [%p], 1";
const FULL_MALLOC: &str =
    "call (%p), malloc, (64); call (%q), malloc, (64); add.u64 %p, %p, %n; st.u32 [%p], 1";
const FREE: &str = "call (%p), malloc, (40); st.u32 [%p], 1; setp.ne.u64 %is, %n, 0; \
    @%is call free, (%p); st.u32 [%p+4], 1";

const BY_DEFAULT: [(&str, &str, i64, FaultKind); 8] = [
    ("null", ABSOLUTE, 0, GlobalAddress),
    ("wild", ABSOLUTE, 0x5a5a_1234_5678_9ab0, GlobalAddress),
    ("far_above", ARGUMENT, 1 << 32, GlobalAddress),
    ("far_below", LOADED, -1 << 24, GlobalAddress),
    ("shared", SHARED, 1 << 20, SharedAddress),
    ("local", LOCAL, 1 << 20, LocalAddress),
    ("trap", "trap", 0, Trap),
    ("assertion", ASSERTION, 0, Assert),
];

/// With the last `%n` that is right, one that is not, and what is said of that.
const CHECKED: [(&str, &str, i64, i64, FaultKind, &str); 21] = [
    ("past", ARGUMENT, 996, 1000, GlobalAddress, "offset 1000 in its allocation, of 1000 bytes"),
    ("before", ARGUMENT, 0, -4, GlobalAddress, "offset -4 in its allocation"),
    ("into_the_next", ARGUMENT, 0, 5120, GlobalAddress, "offset 5120 in its allocation"),
    ("misaligned", ARGUMENT, 4, 2, Misaligned, "needs a multiple of 4"),
    ("loaded_past", LOADED, 996, 1000, GlobalAddress, "offset 1000 in the nearest allocation"),
    ("loaded_before", LOADED, 0, -4, GlobalAddress, "offset -4 in the nearest allocation"),
    ("shared", SHARED, 60, 64, SharedAddress, "shared atomic update of 4 bytes at 0x40"),
    ("shared_misaligned", SHARED, 0, 1, Misaligned, "needs a multiple of 4"),
    ("dynamic", DYNAMIC, 9, 10, SharedAddress, "in dynamic shared memory, of 10 bytes"),
    ("either_shared", EITHER_SHARED, 68, 72, SharedAddress, "in all shared memory, of 138 bytes"),
    ("local", LOCAL, 28, 32, LocalAddress, "offset 32 in its variable, of 32 bytes"),
    ("global", GLOBAL, 12, 16, GlobalAddress, "offset 16 in its variable, of 16 bytes"),
    ("constant", CONSTANT, 12, 16, GlobalAddress, "offset 16 in its variable, of 16 bytes"),
    ("copy", COPY, 992, 1008, GlobalAddress, "a global read of 8 bytes"),
    (
        "malloc_past",
        MALLOC,
        996,
        1000,
        GlobalAddress,
        "offset 1000 in the nearest allocation, of 1000",
    ),
    ("malloc_before", MALLOC, 0, -4, GlobalAddress, "offset -4 in the nearest allocation"),
    ("malloc_far", MALLOC, 0, 1 << 20, GlobalAddress, "outside every allocation"),
    (
        "malloc_full",
        FULL_MALLOC,
        60,
        64,
        GlobalAddress,
        "offset 64 in the nearest allocation, of 64",
    ),
    ("free", FREE, 0, 1, GlobalAddress, "offset 4 in a freed allocation, of 40 bytes"),
    ("precision", PRECISION, 2, 3, GlobalAddress, "a global read of 1 byte"),
    ("bulk", BULK, 928, 944, GlobalAddress, "a global write of 64 bytes"),
];

/// Cases that do unusual things with pointers, and nothing wrong.
const INNOCENT: [&str; 5] = [
    "control/debug_build",
    "hopper/cluster_exchange",
    "memory/generic_pointers",
    "memory/module_variables",
    "memory/pointer_chase",
];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, code, n, kind) in BY_DEFAULT {
        trials.push(trial(format!("faults::default::{name}"), move || {
            // On a shared device, another test's memory may lie where this one strays.
            let device = DEFAULT.open()?;
            fault(run(&device, code, n)?, kind)?;
            ensure!(run(&device, ARGUMENT, 0)?.is_none(), "the device is no longer usable");
            Ok(())
        }));
    }
    for (name, code, right, wrong, kind, text) in CHECKED {
        trials.push(trial(format!("faults::memcheck::{name}"), move || {
            // A device of its own has its allocations side by side.
            let device = MEMCHECK.open()?;
            run(&device, code, right)?.map_or(Ok(()), Err)?;
            finding(run(&device, code, wrong)?, kind, text)
        }));
    }
    trials.push(trial("faults::memcheck::null".into(), || {
        finding(run(&MEMCHECK.device()?, ABSOLUTE, 0)?, GlobalAddress, "outside every allocation")
    }));
    trials.push(trial("faults::memcheck::use_after_free".into(), use_after_free));
    trials.push(trial("faults::memcheck::chunk_of_another_kernel".into(), chunk_of_another_kernel));
    trials.push(trial("faults::memcheck::from_one_to_another".into(), || {
        let code = "sub.u64 %q, %b, %a; and.b64 %q, %q, %n; add.u64 %p, %a, %q; ld.u32 %v, [%p]";
        Ok(run(&MEMCHECK.device()?, code, -1)?.map_or(Ok(()), Err)?)
    }));
    for case in INNOCENT {
        trials.push(trial(format!("faults::memcheck::no_alarm::{case}"), move || {
            let file = in_repository("tests/cases").join(case).join(Launch::FILE_NAME);
            passes(&MEMCHECK.device()?, &Launch::open(&file)?)
        }));
    }
    trials
}

/// Returns the kernel's fault, if it has one.
fn run(device: &Device, code: &str, n: i64) -> Result<Option<Error>> {
    let stream = device.stream();
    let kernel = device.load_module("k.ptx", &FRAME.replace("CODE", code))?.kernel("k")?;
    let (a, b) = (stream.alloc_zeros::<u8>(1000)?, stream.alloc_zeros::<u8>(1000)?);
    let config = LaunchConfig::new([4, 1, 1], [8, 2, 1]).with_shared_bytes(10);
    stream.launch(&kernel, &config, &[&a, &b, &n])?;
    Ok(stream.synchronize().err())
}

fn fault(error: Option<Error>, expected: FaultKind) -> Result<Box<Report>> {
    let Some(Error::Fault { kind, report, .. }) = error else { bail!("no fault: {error:?}") };
    let line = FRAME.lines().position(|line| line.contains("CODE")).map(|index| index + 1);
    ensure!(kind == expected && Some(report.location.line) == line, "{kind:?}: {report}");
    ensure!(report.message.ends_with("from kernel.cu:77"), "{report}");
    Ok(report)
}

fn finding(error: Option<Error>, kind: FaultKind, text: &str) -> Result<()> {
    let report = fault(error, kind)?;
    ensure!(report.thread == Some(CULPRIT) && report.message.contains(text), "{report}");
    Ok(())
}

fn chunk_of_another_kernel() -> Result<()> {
    let device = MEMCHECK.open()?;
    let (stream, passes) = (device.stream(), |code, n| {
        run(&device, code, n)?.map_or(anyhow::Ok(()), |it| Err(it.into()))
    });
    let kept = stream.alloc_zeros::<i64>(1)?;
    passes("call (%p), malloc, (24); st.global.u64 [%n], %p", kept.address() as i64)?;
    let chunk = stream.download(&kept)?[0];
    passes(ABSOLUTE, chunk + 20)?;
    finding(run(&device, ABSOLUTE, chunk + 24)?, GlobalAddress, "offset 24 in its allocation")?;
    let leap = "call (%p), malloc, (24); st.u32 [%n+48], 1";
    finding(run(&device, leap, chunk)?, GlobalAddress, "offset 48 in its allocation")?;
    passes("call free, (%n)", chunk)?;
    finding(run(&device, ABSOLUTE, chunk)?, GlobalAddress, "use after free")
}

fn use_after_free() -> Result<()> {
    let device = MEMCHECK.open()?;
    let buffer = device.stream().alloc_zeros::<u8>(1000)?;
    let address = buffer.address() as i64 + 8;
    run(&device, ABSOLUTE, address)?.map_or(Ok(()), Err)?;
    drop(buffer);
    let text = "use after free: a global read of 4 bytes";
    finding(run(&device, ABSOLUTE, address)?, GlobalAddress, text)?;

    // Freed memory is held back only for so long.
    let stream = device.stream();
    let addresses = (0..40).map(|_| Ok(stream.alloc_zeros::<u8>(4 << 20)?.address()));
    let addresses = addresses.collect::<Result<std::collections::BTreeSet<_>>>()?;
    ensure!((2..40).contains(&addresses.len()), "{addresses:x?}");
    Ok(())
}
