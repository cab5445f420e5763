//! The limits on a thread's stack and on the heap of `malloc`.

use anyhow::{Result, ensure};
use anywarp::{Device, Error, FaultKind, LaunchConfig, Limit};

use super::MIB;

super::tests![a_raised_limit_gives_room, threads_that_race_for_the_heap_get_chunks_of_their_own];

const PTX: &str = include_str!("limits.ptx");

/// What each thread of a kernel makes of a number.
fn run(device: &Device, name: &str, blocks: u32, number: usize) -> anywarp::Result<Vec<u64>> {
    let (stream, kernel) = (device.stream(), device.load_module("limits.ptx", PTX)?.kernel(name)?);
    let results = stream.alloc_zeros::<u64>(blocks as usize)?;
    let config = LaunchConfig::new([blocks, 1, 1], [1; 3]);
    stream.launch(&kernel, &config, &[&results, &(number as u64)])?;
    stream.download(&results)
}

fn a_raised_limit_gives_room() -> Result<()> {
    let device = Device::new()?;
    let overflow = run(&device, "recurse", 1, 400);
    ensure!(matches!(overflow, Err(Error::Fault { kind: FaultKind::StackOverflow, .. })));
    device.set_limit(Limit::Stack, 2 << 10)?;
    ensure!(run(&device, "recurse", 1, 400)? == [80_200]);

    device.set_limit(Limit::MallocHeap, 40 * MIB as u64)?;
    ensure!(run(&device, "allocate", 1, 39 * MIB)? != [0]);
    ensure!(run(&device, "allocate", 1, 39 * MIB)? == [0]);
    let too_late = device.set_limit(Limit::MallocHeap, 100 * MIB as u64);
    ensure!(matches!(too_late, Err(Error::InvalidArgument(_))));
    ensure!(device.limit(Limit::MallocHeap) == 40 * MIB as u64);
    Ok(())
}

/// Together they ask for many times 2^32 bytes.
fn threads_that_race_for_the_heap_get_chunks_of_their_own() -> Result<()> {
    let mut chunks = run(&Device::new()?, "allocate", 10_000, 8 * MIB)?;
    chunks.retain(|&chunk| chunk != 0);
    chunks.sort();
    let are_apart = chunks.windows(2).all(|pair| pair[1] - pair[0] >= 8 * MIB as u64);
    ensure!(chunks.len() == 3 && are_apart, "{chunks:x?}");
    Ok(())
}
