//! The wall time of calls. Each row checks that its work was done.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::interface::{Interface, THREADS};
use crate::report;

/// A row is the median of this many runs, after one that is not counted.
const RUNS: u32 = 5;

pub fn measure(interface: &impl Interface) -> Result<()> {
    launches(interface)?;
    graphs(interface)?;
    for (size, bytes, repeats) in
        [("4 KiB", 4 << 10, 200), ("1 MiB", 1 << 20, 40), ("256 MiB", 256 << 20, 1)]
    {
        copies(interface, size, bytes, repeats)?;
    }
    let pair = microseconds(interface, 200, |_| interface.free(interface.allocate(4096)?))?;
    report("allocate and free 4 KiB", pair, "us");
    Ok(())
}

pub fn warm_up(interface: &impl Interface) -> Result<()> {
    let words = zeros(interface)?;
    interface.launch(&words, 1)?;
    expect(interface, &words, 1)
}

/// The time of one of `repeats` calls in a row, which end with a wait for the device.
pub fn microseconds(
    interface: &impl Interface,
    repeats: u32,
    mut call: impl FnMut(u32) -> Result<()>,
) -> Result<f64> {
    let run = |_| {
        let start = Instant::now();
        (0..repeats).try_for_each(&mut call)?;
        interface.synchronize()?;
        Ok(start.elapsed())
    };
    let mut times = (0..=RUNS).map(run).collect::<Result<Vec<_>>>()?;
    times[1..].sort();
    Ok(times[1 + RUNS as usize / 2].as_secs_f64() * 1e6 / f64::from(repeats))
}

fn zeros<I: Interface>(interface: &I) -> Result<I::Memory> {
    let bytes = [0; 4 * THREADS as usize];
    let words = interface.allocate(bytes.len())?;
    interface.write(&bytes, &words)?;
    Ok(words)
}

pub fn expect<I: Interface>(interface: &I, words: &I::Memory, expected: u32) -> Result<()> {
    let mut bytes = [0; 4];
    interface.read(words, &mut bytes)?;
    let word = u32::from_le_bytes(bytes);
    ensure!(word == expected, "the kernels counted {word}, and not {expected}");
    Ok(())
}

fn launches(interface: &impl Interface) -> Result<()> {
    const LAUNCHES: u32 = 10_000;
    let words = zeros(interface)?;
    let launch = microseconds(interface, LAUNCHES, |_| interface.launch(&words, 1))?;
    report("launch, 10,000 in a row", launch, "us");

    let start = Instant::now();
    (0..LAUNCHES).try_for_each(|_| interface.launch(&words, 1))?;
    let returned = start.elapsed().as_secs_f64() * 1e6 / f64::from(LAUNCHES);
    report("launch, until the call returns", returned, "us");

    let mut count = (RUNS + 2) * LAUNCHES;
    let round_trip = microseconds(interface, 500, |_| {
        count += 1;
        interface.launch(&words, 1)?;
        expect(interface, &words, count)
    })?;
    report("launch and read 4 bytes", round_trip, "us");
    let waited = microseconds(interface, 500, |_| {
        interface.launch(&words, 1)?;
        interface.synchronize()
    })?;
    report("launch and synchronize", waited, "us");

    let (words, start) = (zeros(interface)?, Instant::now());
    interface.launch(&words, 2)?;
    expect(interface, &words, 2)?;
    report("first launch with a new scalar, and read", start.elapsed().as_secs_f64() * 1e6, "us");
    let changing = microseconds(interface, LAUNCHES, |round| interface.launch(&words, round))?;
    report("launch, with a new scalar each time", changing, "us");
    expect(interface, &words, 2 + (RUNS + 1) * (0..LAUNCHES).sum::<u32>())
}

fn graphs(interface: &impl Interface) -> Result<()> {
    const NODES: u32 = 500;
    const REPLAYS: u32 = 20;
    for (row, is_chain) in [("graph node, in a chain", true), ("graph node, independent", false)] {
        let count = if is_chain { 1 } else { NODES };
        let buffers = (0..count).map(|_| zeros(interface)).collect::<Result<Vec<_>>>()?;
        let targets: Vec<_> = buffers.iter().cycle().take(NODES as usize).collect();
        let Some(replay) = interface.graph(&targets, is_chain)? else { return Ok(()) };
        report(row, microseconds(interface, REPLAYS, |_| replay())? / f64::from(NODES), "us");
        let expected = (RUNS + 1) * REPLAYS * NODES / count;
        buffers.iter().try_for_each(|words| expect(interface, words, expected))?;
    }
    Ok(())
}

/// The host's memory is pageable, and has been touched.
fn copies(interface: &impl Interface, size: &str, bytes: usize, repeats: u32) -> Result<()> {
    let mut sent = vec![1u8; bytes];
    for (page, byte) in sent.iter_mut().step_by(4093).enumerate() {
        *byte = (page % 251) as u8;
    }
    let (mut received, memory) = (vec![2u8; bytes], interface.allocate(bytes)?);
    let rate = |microseconds: f64| bytes as f64 / microseconds / 1e3;
    let up = microseconds(interface, repeats, |_| interface.write(&sent, &memory))?;
    report(&format!("copy {size} to the device"), rate(up), "GB/s");
    let down = microseconds(interface, repeats, |_| interface.read(&memory, &mut received))?;
    report(&format!("copy {size} from the device"), rate(down), "GB/s");
    ensure!(sent == received, "the copies changed the data");
    interface.free(memory)
}
