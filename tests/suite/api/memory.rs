//! The heap, and copies to, from and within it.

use anyhow::{Result, ensure};
use anywarp::internal::ir::heap::ARENA_BITS;
use anywarp::{Buffer, Device, DeviceOptions, Error, LaunchConfig, Pitched, Stream};

use super::{MIB, module, noise, small_windows};
use crate::devices::DEFAULT;

super::tests![
    growth_keeps_contents_and_order,
    freed_memory_is_reused_zeroed,
    one_allocation_spans_windows,
    pointer_differences_cross_arenas,
    kernels_bind_only_the_windows_that_they_reach,
    transfers_take_any_alignment,
    boxes_take_any_pitch_and_cross_windows,
    fills_take_any_element,
    impossible_requests_are_errors,
];

fn same_arena<T: bytemuck::Pod>(a: &Buffer<T>, b: &Buffer<T>) -> bool {
    a.address().abs_diff(b.address()) < 1 << (ARENA_BITS - 1)
}

fn growth_keeps_contents_and_order() -> Result<()> {
    let device = DEFAULT.open()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let first = stream.upload(&[1u32, 2, 3])?;
    let mut larger = Vec::new();
    for size in [3, 8, 20] {
        stream.launch(&add, &LaunchConfig::for_elements(3), &[&first, &10u32, &3u32])?;
        larger.push(stream.alloc_zeros::<u32>(size * MIB / 4)?);
    }
    stream.launch(&add, &LaunchConfig::for_elements(3), &[&first, &10u32, &3u32])?;
    assert_eq!(stream.download(&first)?, [41, 42, 43]);
    assert!(larger.iter().all(|it| same_arena(it, &first) && it.address() % 256 == 0));
    Ok(())
}

fn freed_memory_is_reused_zeroed() -> Result<()> {
    let device = small_windows()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    for len in [100, 5 * MIB] {
        let doomed = stream.alloc_zeros::<u32>(len)?;
        let address = doomed.address();
        stream.launch(&add, &LaunchConfig::for_elements(100), &[&doomed, &5u32, &100u32])?;
        drop(doomed);
        let fresh = stream.alloc_zeros::<u32>(len)?;
        assert_eq!(fresh.address(), address);
        assert_eq!(stream.download(&fresh.slice(..100)?)?, [0; 100]);
    }
    Ok(())
}

fn one_allocation_spans_windows() -> Result<()> {
    let device = small_windows()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let mut expected = noise(17 * MIB + 3, 1);
    let bytes = stream.upload(&expected)?;
    let [first_edge, second_edge] = [8 * MIB, 16 * MIB];

    let words = first_edge - 400..first_edge + 400;
    stream.launch(
        &add,
        &LaunchConfig::for_elements(200),
        &[&bytes.slice(words.clone())?, &1u32, &200u32],
    )?;
    for word in expected[words].as_chunks_mut().0 {
        *word = u32::from_le_bytes(*word).wrapping_add(1).to_le_bytes();
    }
    let (from, to) = (first_edge - 501, second_edge - 302);
    stream.copy(&bytes.slice(from..from + 999)?, &bytes.slice(to..to + 999)?)?;
    expected.copy_within(from..from + 999, to);
    let filled = second_edge - 7..second_edge + 8;
    stream.fill(&bytes.slice(filled.clone())?.cast()?, [1u8, 2, 3])?;
    expected[filled].as_chunks_mut().0.fill([1, 2, 3]);

    ensure!(stream.download(&bytes)? == expected, "the contents differ");
    Ok(())
}

fn pointer_differences_cross_arenas() -> Result<()> {
    let device = small_windows()?;
    let (stream, poke) = (device.stream(), module(&device)?.kernel("poke")?);
    let buffers = [(); 3].map(|()| stream.alloc_zeros::<u32>(MIB).expect("room for 4 MiB"));
    for (from, to) in [(0, 2), (2, 1), (1, 0)] {
        let (from, to) = (&buffers[from], &buffers[to]);
        assert!(!same_arena(from, to));
        let distance = (to.address() + 4).wrapping_sub(from.address());
        stream.launch(&poke, &LaunchConfig::new([1; 3], [1; 3]), &[from, &distance])?;
        assert_eq!(stream.download(&to.slice(..3)?)?, [0, 7, 0]);
    }
    Ok(())
}

fn kernels_bind_only_the_windows_that_they_reach() -> Result<()> {
    let device = Device::with_options(&DeviceOptions {
        max_window_bits: Some(23),
        restrict: Some(|target| target.max_storage_bindings = 8),
        ..DeviceOptions::from_env()?
    })?;
    let (stream, module) = (device.stream(), module(&device)?);
    let (add, poke) = (module.kernel("add")?, module.kernel("poke")?);
    // Each fills two windows exactly.
    let [first, second, third, fourth, last] =
        [(); 5].map(|()| stream.alloc_zeros::<u32>(4 * MIB).expect("room for 16 MiB"));
    for range in [0..4, 2 * MIB - 2..2 * MIB + 2, 4 * MIB - 4..4 * MIB] {
        let words = last.slice(range)?;
        stream.launch(&add, &LaunchConfig::for_elements(4), &[&words, &5u32, &4u32])?;
        assert_eq!(stream.download(&words)?, [5; 4]);
    }

    // This distance could lead anywhere, so the whole heap must fit.
    let distance = (last.address() + 4).wrapping_sub(first.address());
    let launch = || stream.launch(&poke, &LaunchConfig::new([1; 3], [1; 3]), &[&first, &distance]);
    let refusal = launch().expect_err("too many windows").to_string();
    ensure!(refusal.contains("storage buffers"), refusal);
    drop((second, third, fourth));
    stream.synchronize()?;
    launch()?;
    assert_eq!(stream.download(&last.slice(..3)?)?, [5, 7, 5]);
    Ok(())
}

/// Shaders do for stock wgpu what Vulkan has commands for.
fn on_both_back_ends(test: impl Fn(&Stream) -> Result<()>) -> Result<()> {
    let mut options = DeviceOptions { max_window_bits: Some(23), ..DeviceOptions::from_env()? };
    test(&Device::with_options(&options)?.stream())?;
    options.compile.force.no_finish = true;
    test(&Device::with_options(&options)?.stream())
}

fn transfers_take_any_alignment() -> Result<()> {
    on_both_back_ends(|stream| transfer_within_an_arena(stream).and(copy_between_arenas(stream)))
}

fn transfer_within_an_arena(stream: &Stream) -> Result<()> {
    let mut expected = noise(80_000, 2);
    let buffer = stream.upload(&expected)?;
    for len in [0, 1, 2, 3, 4, 5, 9, 4093, 4096, 30_001] {
        for (from, to) in [(0, 40_000), (1, 40_002), (2, 40_001), (40_003, 3), (5, 6), (10, 7)] {
            let data = noise(len, (len + from) as u32);
            stream.write(&data, &buffer.slice(from..from + len)?)?;
            expected[from..from + len].copy_from_slice(&data);
            stream.copy(&buffer.slice(from..from + len)?, &buffer.slice(to..to + len)?)?;
            expected.copy_within(from..from + len, to);
            ensure!(stream.download(&buffer.slice(to..to + len)?)? == data, "{len} at {to}");
            ensure!(stream.download(&buffer)? == expected, "{len} from {from} to {to}");
        }
    }
    Ok(())
}

fn copy_between_arenas(stream: &Stream) -> Result<()> {
    let (source, target) = (stream.alloc_zeros::<u8>(4 * MIB)?, stream.alloc_zeros(4 * MIB)?);
    assert!(!same_arena(&source, &target));
    let data = noise(5000, 3);
    stream.write(&data, &source.slice(..5000)?)?;
    for (from, to, len) in [(0, 4, 4096), (1, 0, 4099), (0, 3, 2), (7, 2, 4095)] {
        let mut expected = vec![0; 5000];
        stream.fill(&target.slice(..5000)?, 0)?;
        stream.copy(&source.slice(from..from + len)?, &target.slice(to..to + len)?)?;
        expected[to..to + len].copy_from_slice(&data[from..from + len]);
        ensure!(stream.download(&target.slice(..5000)?)? == expected, "{len} from {from} to {to}");
    }
    stream.copy(&source, &target)?;
    ensure!(stream.download(&target.slice(..5000)?)? == data, "a large copy");
    Ok(())
}

fn boxes_take_any_pitch_and_cross_windows() -> Result<()> {
    on_both_back_ends(copy_boxes)
}

fn copy_boxes(stream: &Stream) -> Result<()> {
    let mut expected = noise(8 * MIB + 20_000, 4);
    let buffer = stream.upload(&expected)?;
    // An allocation this large has no guards, so its first window ends here.
    let edge = 8 * MIB;
    for (from, from_pitches, to, to_pitches, extent) in [
        (0, [64, 640], 10_000, [48, 1024], [40, 9, 3]),
        (3, [7, 100], 10_001, [1, 13], [1, 13, 5]),
        (2, [0, 5], 10_002, [6, 29], [5, 4, 7]),
        (5000, [2, 0], 5001, [2, 0], [1, 999, 1]),
        (1, [2000, 0], edge + 3, [1601, 0], [1599, 4, 1]),
        (edge - 700, [33, 500], edge - 9001, [900, 5000], [31, 5, 3]),
    ] {
        let (source, target) = (buffer.slice(from..)?, buffer.slice(to..)?);
        let source = Pitched { buffer: &source, pitches: from_pitches };
        stream.copy_pitched(source, Pitched { buffer: &target, pitches: to_pitches }, extent)?;
        let [width, height, depth] = extent;
        for (y, z) in (0..height * depth).map(|row| (row % height, row / height)) {
            let start = from + y * from_pitches[0] + z * from_pitches[1];
            expected.copy_within(start..start + width, to + y * to_pitches[0] + z * to_pitches[1]);
        }
        ensure!(stream.download(&buffer)? == expected, "{extent:?} from {from} to {to}");
    }
    let side = |pitches| Pitched { buffer: &buffer, pitches };
    for pitches in [[3, 100], [4, 7], [usize::MAX, 0], [4, 9 * MIB]] {
        let refusal = stream.copy_pitched(side([4, 8]), side(pitches), [4, 2, 2]);
        assert!(matches!(refusal, Err(Error::InvalidArgument(_))), "{pitches:?}");
    }
    Ok(())
}

fn fills_take_any_element() -> Result<()> {
    fn check<const N: usize>(stream: &Stream, count: usize) -> Result<()>
    where
        [u8; N]: bytemuck::Pod,
    {
        for start in 0..4 {
            let value: [u8; N] = noise(N, start as u32).try_into().expect("N bytes");
            let mut expected = vec![0xee; N * count + 8];
            let buffer = stream.upload(&expected)?;
            stream.fill(&buffer.slice(start..start + N * count)?.cast()?, value)?;
            expected[start..start + N * count].as_chunks_mut().0.fill(value);
            ensure!(stream.download(&buffer)? == expected, "{count} of {N} bytes at {start}");
        }
        Ok(())
    }
    on_both_back_ends(|stream| {
        check::<1>(stream, 1)?;
        check::<1>(stream, 9001)?;
        check::<2>(stream, 7)?;
        check::<2>(stream, 8)?;
        check::<3>(stream, 2000)?;
        check::<4>(stream, 9)?;
        check::<8>(stream, 600)?;
        check::<4096>(stream, 5)
    })
}

fn impossible_requests_are_errors() -> Result<()> {
    let stream = DEFAULT.device()?.stream();
    for len in [1 << 45, usize::MAX] {
        assert!(matches!(stream.alloc_zeros::<u64>(len), Err(Error::OutOfMemory { .. })));
    }
    let message = stream.alloc_zeros::<u8>(1 << 40).unwrap_err().to_string();
    assert_eq!(message, "out of device memory: could not allocate 1099511627776 bytes");
    let buffer = stream.upload(&[1u8, 2, 3])?;
    let foreign = DEFAULT.open()?.stream().upload(&[1u8, 2, 3])?;
    let errors = [
        buffer.slice(2..4).err(),
        buffer.cast::<u16>().err(),
        stream.write(&[1, 2], &buffer).err(),
        stream.copy(&foreign, &buffer).err(),
    ];
    assert!(errors.iter().all(|it| matches!(it, Some(Error::InvalidArgument(_)))), "{errors:?}");
    assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
    Ok(())
}
