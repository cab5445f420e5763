//! Order, events, threads and adopted devices.

use std::time::Duration;

use anyhow::Result;
use anywarp::{Device, DeviceOptions, Error, LaunchConfig, Order};
use wgpu::util::DeviceExt;

use super::{MIB, module};
use crate::devices::DEFAULT;

super::tests![
    uploads_and_launches_keep_their_order,
    sixteen_threads_share_a_device,
    polling_finds_results_and_faults,
    a_stream_is_done_while_another_is_busy,
    launches_beside_one_another_follow_earlier_work,
    scalars_may_change_and_recur,
    a_fault_goes_to_its_own_stream,
    events_are_in_order,
    an_adopted_device_shares_buffers,
    a_lost_device_is_an_error_and_a_new_one_works,
];

/// There are enough commands to fill several batches.
fn uploads_and_launches_keep_their_order() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let (word, history) = (stream.alloc_zeros::<u32>(1)?, stream.alloc_zeros::<u32>(3)?);
    stream.time(|| {
        for round in 0..3 {
            stream.write(&[10_000 * round as u32], &word)?;
            for _ in 0..3000 {
                stream.launch(&add, &LaunchConfig::new([1; 3], [1; 3]), &[&word, &1u32, &1u32])?;
            }
            stream.copy(&word, &history.slice(round..=round)?)?;
        }
        Ok(())
    })?;
    assert_eq!(stream.download(&history)?, [3000, 13_000, 23_000]);
    Ok(())
}

/// The heap grows under the other threads' launches.
fn sixteen_threads_share_a_device() -> Result<()> {
    let device = DEFAULT.open()?;
    let add = module(&device)?.kernel("add")?;
    let work = |thread: u32| -> Result<()> {
        let (producer, consumer) = (device.stream(), device.stream());
        let mut kept = Vec::new();
        for round in 0..8 {
            let words = producer.upload(&[thread; 300])?;
            kept.push(producer.alloc_zeros::<u8>(MIB / 4)?);
            producer.launch(&add, &LaunchConfig::for_elements(300), &[&words, &round, &300u32])?;
            consumer.wait(&producer.record_event()?)?;
            assert_eq!(consumer.download(&words)?, [thread + round; 300]);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..16).map(|thread| scope.spawn(move || work(100 * thread))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

fn polling_finds_results_and_faults() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, module) = (device.stream(), module(&device)?);
    let poll = |is_done: &dyn Fn() -> anywarp::Result<bool>| {
        while !is_done()? {
            std::thread::yield_now();
        }
        anywarp::Result::Ok(())
    };
    // These blocks suspend, so polling must also dispatch them again.
    let words = stream.alloc_zeros::<u32>(40)?;
    let config = LaunchConfig { cooperative: true, ..LaunchConfig::new([40, 1, 1], [1; 3]) };
    stream.launch(&module.kernel("meet")?, &config, &[&words])?;
    let event = stream.record_event()?;
    poll(&|| event.is_done())?;
    assert_eq!(stream.download(&words)?, [40; 40]);

    stream.launch(&module.kernel("poke")?, &LaunchConfig::new([1; 3], [1; 3]), &[&0u64, &0u64])?;
    assert!(matches!(poll(&|| stream.is_done()), Err(Error::Fault { .. })));
    Ok(poll(&|| stream.is_done())?)
}

fn a_stream_is_done_while_another_is_busy() -> Result<()> {
    let device = DEFAULT.open()?;
    let (polled, busy) = (device.stream(), device.stream());
    let (mine, theirs) = (polled.upload(&[1u32])?, busy.alloc_zeros::<u32>(1)?);
    polled.synchronize()?;
    // Timing keeps this work from the device until someone waits for it.
    busy.time(|| {
        busy.fill(&theirs, 2)?;
        assert!(polled.is_done()? && polled.is_done()?);
        polled.wait(&busy.mark())?;
        polled.copy(&theirs, &mine)
    })?;
    assert_eq!(polled.download(&mine)?, [2]);
    assert!(matches!(busy.mark().elapsed_since(&polled.mark()), Err(Error::InvalidArgument(_))));
    Ok(())
}

fn launches_beside_one_another_follow_earlier_work() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let words = stream.upload(&[5u32; 8 * 256])?;
    let config = LaunchConfig::for_elements(256);
    for round in 0..50 {
        for part in 0..8 {
            let address = words.address() + 1024 * ((round + part) % 8);
            let parameters = [address, 256 << 32 | 3];
            let order = if part == 0 { Order::After } else { Order::Beside };
            stream.launch_packed(&add, &config, bytemuck::bytes_of(&parameters), order)?;
        }
    }
    assert_eq!(stream.download(&words)?, [155; 8 * 256]);
    let refusal = stream.launch_packed(&add, &config, &[0; 12], Order::After).unwrap_err();
    assert!(refusal.to_string().contains("take 16 bytes, and it was given 12"), "{refusal}");
    Ok(())
}

/// Shaders arrive from the background meanwhile.
fn scalars_may_change_and_recur() -> Result<()> {
    let device = DEFAULT.device()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let (words, mut expected) = (stream.alloc_zeros::<u32>(8)?, [0; 8]);
    for round in 0..400 {
        for (amount, count) in [(1u32, 8u32), (2, 3), (round, 5)] {
            stream.launch(&add, &LaunchConfig::for_elements(8), &[&words, &amount, &count])?;
            expected[..count as usize].iter_mut().for_each(|word| *word += amount);
        }
        assert_eq!(stream.download(&words)?, expected);
    }
    Ok(())
}

fn a_fault_goes_to_its_own_stream() -> Result<()> {
    let device = DEFAULT.open()?;
    let poke = module(&device)?.kernel("poke")?;
    let [first, innocent, second] = [(); 3].map(|()| device.stream());
    let word = innocent.alloc_zeros::<u32>(1)?;
    for (stream, address) in [(&first, 0), (&innocent, word.address()), (&second, 0)] {
        stream.launch(&poke, &LaunchConfig::new([1; 3], [1; 3]), &[&address, &0u64])?;
    }
    assert_eq!(innocent.download(&word)?, [7]);
    assert!(matches!(second.record_event()?.synchronize(), Err(Error::Fault { .. })));
    assert!(matches!(device.synchronize(), Err(Error::Fault { .. })));
    Ok(device.synchronize()?)
}

/// There are more events than one batch has queries for.
fn events_are_in_order() -> Result<()> {
    let stream = DEFAULT.device()?.stream();
    let buffer = stream.alloc_zeros::<u8>(4096)?;
    let mut events = Vec::new();
    stream.time(|| {
        for _ in 0..300 {
            stream.fill(&buffer, 1)?;
            events.push(stream.record_event()?);
        }
        Ok(())
    })?;
    let times = events.iter().map(|event| event.elapsed_since(&events[0]));
    let times = times.collect::<Result<Vec<_>, _>>()?;
    assert!(times.is_sorted() && times[299] > Duration::ZERO, "{times:?}");
    Ok(())
}

/// A device with only what WebGPU promises, and the features that an application cares to add.
fn application(features: wgpu::Features) -> Result<(wgpu::Device, Device)> {
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let required_features = adapter.features() & features;
    let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (theirs, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
    let ours = Device::adopt(theirs.clone(), queue, &DeviceOptions::from_env()?)?;
    Ok((theirs, ours))
}

fn an_adopted_device_shares_buffers() -> Result<()> {
    let (theirs, device) = application(Device::USEFUL_FEATURES)?;
    let shared = theirs.create_buffer_init(&wgpu::util::BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(&[1u32, 2, 3, 4]),
        usage: wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST,
    });
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let (half, whole) = (stream.alloc_zeros::<u32>(2)?, stream.alloc_zeros::<u32>(4)?);
    stream.copy_from_wgpu(shared.slice(8..), &half)?;
    stream.launch(&add, &LaunchConfig::for_elements(2), &[&half, &10u32, &2u32])?;
    stream.copy_to_wgpu(&half, shared.slice(..8))?;
    stream.copy_from_wgpu(shared.slice(..), &whole)?;
    assert_eq!(stream.download(&whole)?, [13, 14, 3, 4]);

    let stranger = DEFAULT.open()?.stream();
    let copied = stranger.copy_from_wgpu(shared.slice(..), &stranger.alloc_zeros::<u32>(4)?);
    assert!(matches!(copied, Err(Error::InvalidArgument(_))), "{copied:?}");
    Ok(())
}

fn a_lost_device_is_an_error_and_a_new_one_works() -> Result<()> {
    let (theirs, device) = application(wgpu::Features::empty())?;
    let stream = device.stream();
    let buffer = stream.upload(&[1u8, 2, 3])?;
    assert_eq!(stream.download(&buffer)?, [1, 2, 3]);
    theirs.destroy();
    assert!(matches!(stream.download(&buffer), Err(Error::Device(_))));
    assert!(matches!(stream.upload(&vec![0u8; MIB]), Err(Error::Device(_))));
    assert!(matches!(device.synchronize(), Err(Error::Device(_))));
    assert!(matches!(stream.is_done(), Err(Error::Device(_))));

    let device = DEFAULT.open()?;
    let (stream, add) = (device.stream(), module(&device)?.kernel("add")?);
    let words = stream.upload(&[1u32, 2])?;
    stream.launch(&add, &LaunchConfig::for_elements(2), &[&words, &10u32, &2u32])?;
    assert_eq!(stream.download(&words)?, [11, 12]);
    Ok(())
}
