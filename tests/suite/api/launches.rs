//! Modules, launches, and the ways in which they fail.

use anyhow::{Result, bail, ensure};
use anywarp::FaultKind;
use anywarp::{Error, LaunchConfig};

use super::{MIB, PTX, module, small_windows};
use crate::devices::DEFAULT;

super::tests![
    every_block_of_a_wide_grid_runs_once,
    teams_stop_at_a_ragged_end,
    scratch_slices_a_grid,
    module_variables_are_shared_with_the_host,
    large_parameters_hold_pointers_into_any_arena,
    bad_addresses_are_faults_with_a_line,
    a_pointer_with_less_room_is_checked,
    a_grid_of_clusters_needs_no_block,
    bad_launches_are_refused,
    a_deadlock_names_every_waiting_line,
    blocks_of_a_cooperative_launch_wait_for_later_ones,
    bad_modules_and_names_are_errors,
];

const ONE_THREAD: LaunchConfig = LaunchConfig::new([1; 3], [1; 3]);

fn every_block_of_a_wide_grid_runs_once() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, kernel) = (device.stream(), module(&device)?.kernel("number_blocks")?);
    for grid in [[262_144, 1, 1], [70_001, 2, 2], [1, 65_535, 2], [2, 1, 65_535]] {
        let blocks = grid.iter().product::<u32>();
        let words = stream.alloc_zeros::<u32>(blocks as usize + 1)?;
        stream.launch(&kernel, &LaunchConfig::new(grid, [1; 3]), &[&words])?;
        ensure!(stream.download(&words)?.into_iter().eq((1..=blocks).chain([0])), "{grid:?}");
    }
    Ok(())
}

fn teams_stop_at_a_ragged_end() -> Result<()> {
    let device = DEFAULT.device()?;
    let ptx = include_str!("../../../benches/everyday/kernel.ptx");
    let (stream, kernel) = (device.stream(), device.load_module("", ptx)?.kernel("brighten")?);
    let bytes = super::noise(9 * MIB, 1);
    let x = stream.upload(&bytes)?;
    for count in [8 * MIB + 261, 8 * MIB + 1000, MIB + 3] {
        let (y, n) = (stream.alloc_zeros::<u8>(bytes.len())?, count as u32);
        stream.launch(&kernel, &LaunchConfig::for_elements(n), &[&x, &y, &n])?;
        let brightened = bytes[..count].iter().map(|byte| byte.saturating_add(40));
        let wanted = brightened.chain(std::iter::repeat_n(0, bytes.len() - count));
        ensure!(stream.download(&y)?.into_iter().eq(wanted), "{count} bytes");
    }
    Ok(())
}

/// The first shader needs no checks, and would leave the window if it ran for the later pointer.
fn a_pointer_with_less_room_is_checked() -> Result<()> {
    let device = small_windows()?;
    let (stream, kernel) = (device.stream(), module(&device)?.kernel("sum_column")?);
    let (words, sum) = (stream.upload(&vec![1u32; 5 * MIB / 4])?, stream.alloc_zeros::<u32>(1)?);
    let from = |offset: usize| {
        stream.launch(&kernel, &ONE_THREAD, &[&(words.address() + offset as u64), &sum])?;
        stream.download(&sum)
    };
    assert_eq!(from(0)?, [5]);
    assert_eq!(from(MIB / 2)?, [5]);
    let overrun = from(4 * MIB);
    ensure!(matches!(overrun, Err(Error::Fault { kind: FaultKind::GlobalAddress, .. })));
    assert_eq!(from(0)?, [5]);
    Ok(())
}

fn scratch_slices_a_grid() -> Result<()> {
    let device = small_windows()?;
    let (stream, kernel) = (device.stream(), module(&device)?.kernel("through_shared")?);
    let words = stream.alloc_zeros::<u32>(200)?;
    let config = LaunchConfig::new([200, 1, 1], [2, 1, 1]).with_shared_bytes(227 << 10);
    stream.launch(&kernel, &config, &[&words])?;
    assert_eq!(stream.download(&words)?, Vec::from_iter(0..200));
    Ok(())
}

fn module_variables_are_shared_with_the_host() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, first, second) = (device.stream(), module(&device)?, module(&device)?);
    let (count, counter) = (first.kernel("count")?, first.variable("counter")?.cast::<u32>()?);
    stream.launch(&count, &ONE_THREAD, &[])?;
    stream.write(&[100u32], &first.variable("step")?.cast()?)?;
    drop(first);
    stream.launch(&count, &ONE_THREAD, &[])?;
    assert_eq!(stream.download(&counter)?, [141]);
    assert_eq!(stream.download(&second.variable("counter")?.cast::<u32>()?)?, [40]);
    Ok(())
}

/// Each round has another mix of arenas and alignments, and there are more than a kernel is
/// specialised for.
fn large_parameters_hold_pointers_into_any_arena() -> Result<()> {
    let device = small_windows()?;
    let (stream, scatter) = (device.stream(), module(&device)?.kernel("scatter")?);
    let arenas = [stream.alloc_zeros::<u32>(MIB)?, stream.alloc_zeros(MIB)?];
    for round in 0..40 {
        let mut table = [0u8; 4096];
        let mut targets = Vec::new();
        for block in 0..6 {
            let index = 4 * block + round % 2;
            let target = arenas[round >> block & 1].slice(index..=index)?;
            let value = (100 * round + block) as u32;
            table[8 * block..][..8].copy_from_slice(&target.address().to_le_bytes());
            table[4000 + 4 * block..][..4].copy_from_slice(&value.to_le_bytes());
            targets.push((target, value));
        }
        stream.launch_raw(&scatter, &LaunchConfig::new([6, 1, 1], [1; 3]), &[table])?;
        for (target, value) in targets {
            assert_eq!(stream.download(&target)?, [value]);
        }
    }
    Ok(())
}

fn bad_addresses_are_faults_with_a_line() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, poke) = (device.stream(), module(&device)?.kernel("poke")?);
    let words = stream.alloc_zeros::<u32>(2)?;
    let line = PTX.lines().position(|line| line.ends_with("// the poke")).map(|index| index + 1);
    let (good, on_the_host) = (words.address(), &raw const line as u64);
    for (base, distance) in
        [(0, 0), (on_the_host, 0), (good, 2), (good, 1 << 36), (good, 1u64 << 63)]
    {
        stream.launch(&poke, &ONE_THREAD, &[&base, &distance])?;
        let Err(Error::Fault { kernel, kind, report }) = stream.synchronize() else {
            bail!("a store at {base:#x} + {distance:#x} did not fault");
        };
        assert_eq!((kernel.as_str(), kind), ("poke", FaultKind::GlobalAddress));
        assert_eq!(Some(report.location.line), line);
        assert!(report.to_string().contains("st.global.u32 [%rd2], 7"), "{report}");
    }
    stream.launch(&poke, &ONE_THREAD, &[&words, &4u64])?;
    assert_eq!(stream.download(&words)?, [0, 7]);
    Ok(())
}

/// No device runs this many blocks at once, so early ones must be suspended.
fn blocks_of_a_cooperative_launch_wait_for_later_ones() -> Result<()> {
    const BLOCKS: u32 = 5000;
    let device = DEFAULT.device()?;
    let (stream, module) = (device.stream(), module(&device)?);
    let (meet, add) = (module.kernel("meet")?, module.kernel("add")?);
    let words = stream.alloc_zeros::<u32>(BLOCKS as usize)?;
    let config = LaunchConfig { cooperative: true, ..LaunchConfig::new([BLOCKS, 1, 1], [1; 3]) };
    for _ in 0..2 {
        stream.launch(&meet, &config, &[&words])?;
        stream.launch(&add, &LaunchConfig::for_elements(BLOCKS), &[&words, &1u32, &BLOCKS])?;
    }
    ensure!(stream.download(&words)? == [BLOCKS + 1; BLOCKS as usize], "a block left early");
    Ok(())
}

fn a_deadlock_names_every_waiting_line() -> Result<()> {
    let ptx = ".entry stuck() {
        .reg .pred %p; .reg .b32 %r;
        mov.u32 %r, %tid.x;
        setp.lt.u32 %p, %r, 32;
        @%p bar.sync 1, 64;
        @!%p bar.sync 2, 64;
    }";
    let device = DEFAULT.device()?;
    let (stream, stuck) = (device.stream(), device.load_module("a.ptx", ptx)?.kernel("stuck")?);
    stream.launch(&stuck, &LaunchConfig::new([1; 3], [64, 1, 1]), &[])?;
    let Err(Error::Fault { kind: FaultKind::Deadlock, report, .. }) = stream.synchronize() else {
        bail!("no deadlock was reported");
    };
    let report = report.to_string();
    assert!(report.contains("a.ptx:5") && report.contains("a.ptx:6"), "{report}");
    Ok(())
}

fn a_grid_of_clusters_needs_no_block() -> Result<()> {
    let device = DEFAULT.device()?;
    let ptx = include_str!("../../filetests/clusters/grid_of_clusters.ptx");
    let kernel = device.load_module("k.ptx", ptx)?.kernel("grid_of_clusters")?;
    let stream = device.stream();
    let sums = stream.alloc_zeros::<u32>(4)?;
    stream.launch(&kernel, &ONE_THREAD, &[&sums])?;
    assert_eq!(stream.download(&sums)?, [24, 24, 24, 0]);
    assert!(kernel.check(&LaunchConfig::new([1; 3], [2, 1, 1])).is_err());
    Ok(())
}

fn bad_launches_are_refused() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, module) = (device.stream(), module(&device)?);
    let (poke, count) = (module.kernel("poke")?, module.kernel("count")?);
    let launch = |config| stream.launch(&poke, &config, &[&0u64, &0u64]);
    let refusals = [
        (launch(LaunchConfig::new([0, 1, 1], [1; 3])), "the grid is [0, 1, 1]"),
        (launch(LaunchConfig::new([1 << 31, 1, 1], [1; 3])), "the grid is"),
        (launch(LaunchConfig::new([1, 65_536, 1], [1; 3])), "the grid is"),
        (launch(LaunchConfig::new([1; 3], [1, 1, 65])), "the block is"),
        (launch(LaunchConfig::new([1; 3], [64, 32, 1])), "2048 threads"),
        (launch(ONE_THREAD.with_shared_bytes(u32::MAX)), "shared memory"),
        (launch(LaunchConfig { cluster: Some([0, 1, 1]), ..ONE_THREAD }), "does not divide"),
        (
            launch(LaunchConfig { grid: [17, 1, 1], cluster: Some([17, 1, 1]), ..ONE_THREAD }),
            "may have 16 blocks",
        ),
        (stream.launch(&count, &LaunchConfig::for_elements(1), &[]), ".reqntid"),
        (stream.launch(&poke, &ONE_THREAD, &[&0u64]), "takes 2 arguments (.u64, .u64)"),
        (stream.launch(&poke, &ONE_THREAD, &[&0u64, &0u32]), "`.u64 distance` takes 8"),
    ];
    for (result, expected) in refusals {
        let Err(error) = result else { bail!("no refusal that says `{expected}`") };
        assert!(error.is_bad_input() && error.to_string().contains(expected), "{error}");
    }
    Ok(stream.synchronize()?)
}

fn bad_modules_and_names_are_errors() -> Result<()> {
    let device = DEFAULT.device()?;
    let Err(Error::Ptx(report)) = device.link_module(&[("a.ptx", ""), ("b.ptx", "\n.entry (")])
    else {
        bail!("a broken file loaded");
    };
    assert_eq!(report.location.to_string(), "b.ptx:2");
    assert!(matches!(device.link_module(&[]), Err(Error::InvalidArgument(_))));

    let module = module(&device)?;
    assert!(matches!(module.kernel("untranslatable"), Err(Error::Ptx(_))));
    let missing = module.variable("steps").expect_err("there is no such variable").to_string();
    assert!(missing.contains("no variable `steps`") && missing.contains("`step`"), "{missing}");
    Ok(())
}
