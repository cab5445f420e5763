//! The backend that records and submits Vulkan commands itself. wgpu only owns the device and its
//! buffers, and never uses the queue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ash::vk;
use wgpu::MapMode;

use super::encoding::Encoder;
use super::handle::{Handles, Owned, failed};
use super::memory;
use super::pipeline::{self, Pipelines};
use crate::compile::Code;
use crate::runtime::backend::{Backend, BindGroup, Layout, Pipeline, Staged, SubmissionIndex};
use crate::runtime::batch::{ARGUMENT_BUFFER_BYTES, Batch, MAX_TIMESTAMPS};
use crate::runtime::cache::Cache;
use crate::runtime::error::Result;
use crate::runtime::gpu::{STORAGE_USAGE, buffer};
use crate::runtime::lock;

pub struct Direct {
    handles: Arc<Handles>,
    has_addresses: bool,
    pipelines: Pipelines,
    arguments: wgpu::Buffer,
    clock: Option<Owned<vk::QueryPool>>,
    /// Counts the submissions that have ended.
    timeline: Owned<vk::Semaphore>,
    /// Whoever submits holds this lock, as Vulkan requires.
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    submitted: u64,
    /// Oldest first.
    frames: VecDeque<Frame>,
    /// New buffers, which the next submission clears.
    uncleared: Vec<wgpu::Buffer>,
}

/// A command buffer, which is used again once its submission has ended.
struct Frame {
    pool: Owned<vk::CommandPool>,
    commands: vk::CommandBuffer,
    index: u64,
    _cleared: Vec<wgpu::Buffer>,
}

impl Direct {
    /// The device must be a Vulkan 1.2 one, whose queue nothing else uses.
    pub fn new(handles: Handles, has_addresses: bool, cache: Cache) -> Result<Self> {
        let handles = Arc::new(handles);
        let device = &handles.owner;
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let semaphore = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        let queries = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(MAX_TIMESTAMPS);
        let has_clock = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        // SAFETY: wgpu enables timeline semaphores on Vulkan 1.2, and each object is new.
        let (timeline, clock) = unsafe {
            let clock = || handles.own(handles.device.create_query_pool(&queries, None));
            let timeline = handles.own(handles.device.create_semaphore(&semaphore, None))?;
            (timeline, has_clock.then(clock).transpose()?)
        };
        Ok(Self {
            pipelines: Pipelines::new(&handles, cache),
            arguments: buffer(device, "arguments", ARGUMENT_BUFFER_BYTES as u64, STORAGE_USAGE)?,
            queue: Mutex::default(),
            handles,
            has_addresses,
            clock,
            timeline,
        })
    }

    fn ended(&self) -> Result<u64> {
        // SAFETY: the semaphore is this device's.
        unsafe { self.handles.device.get_semaphore_counter_value(*self.timeline) }.map_err(failed)
    }

    /// An empty command buffer.
    fn frame(&self, queue: &mut Queue) -> Result<Frame> {
        let (device, ended) = (&self.handles.device, self.ended()?);
        // SAFETY: a pool is reset only after its submission has ended, and the lock guards it.
        unsafe {
            if let Some(frame) = queue.frames.pop_front_if(|frame| frame.index <= ended) {
                device.reset_command_pool(*frame.pool, Default::default()).map_err(failed)?;
                return Ok(frame);
            }
            let pool = vk::CommandPoolCreateInfo::default().queue_family_index(self.handles.family);
            let pool = self.handles.own(device.create_command_pool(&pool, None))?;
            let one = vk::CommandBufferAllocateInfo::default()
                .command_pool(*pool)
                .command_buffer_count(1);
            let commands = device.allocate_command_buffers(&one).map_err(failed)?[0];
            Ok(Frame { pool, commands, index: 0, _cleared: Vec::new() })
        }
    }
}

impl Backend for Direct {
    fn storage(&self, label: &str, size: u64) -> Result<wgpu::Buffer> {
        let buffer = buffer(&self.handles.owner, label, size, STORAGE_USAGE)?;
        lock(&self.queue).uncleared.push(buffer.clone());
        Ok(buffer)
    }

    fn addressed_storage(&self, label: &str, size: u64) -> Result<(wgpu::Buffer, u64)> {
        match self.has_addresses {
            true => memory::addressed(&self.handles, label, size),
            false => Ok((buffer(&self.handles.owner, label, size, STORAGE_USAGE)?, 0)),
        }
    }

    fn staging(&self, mode: MapMode, size: u64) -> Result<Arc<Staged>> {
        memory::staging(&self.handles, mode, size).map(Arc::new)
    }

    fn pinned(&self, size: u64) -> Option<(wgpu::Buffer, u64)> {
        memory::pinned(&self.handles, size).ok()
    }

    fn arguments(&self) -> &wgpu::Buffer {
        &self.arguments
    }

    fn has_clock(&self) -> bool {
        self.clock.is_some()
    }

    fn has_free_transfers(&self) -> bool {
        true
    }

    unsafe fn pipeline(&self, _label: &str, code: Code, layout: &Layout) -> Result<Pipeline> {
        let Code::Spirv(words) = code else { unreachable!("this device's target has finishing") };
        // SAFETY: the caller vouches for the code.
        unsafe { self.pipelines.build(&words, layout) }.map(Pipeline::new)
    }

    fn bind_group(
        &self,
        pipeline: &Pipeline,
        buffers: &[wgpu::BufferBinding],
    ) -> Result<BindGroup> {
        pipeline::Group::new(&self.handles, pipeline.get(), buffers).map(BindGroup::new)
    }

    unsafe fn submit(&self, batch: &Batch, receipt: Option<&Staged>) -> Result<SubmissionIndex> {
        let mut queue = lock(&self.queue);
        let frame = self.frame(&mut queue)?;
        let (index, cleared) = (queue.submitted + 1, std::mem::take(&mut queue.uncleared));
        let (commands, signals, values) = ([frame.commands], [*self.timeline], [index]);
        let mut timeline =
            vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let submission = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&signals)
            .push_next(&mut timeline);
        let device = &self.handles.device;
        // SAFETY: the command buffer is empty, and the lock guards it and the queue. The caller
        // keeps what the batch names alive, and this backend and the frame keep the rest.
        unsafe {
            let mut encoder = Encoder::begin(device, frame.commands, self.clock.as_deref())?;
            encoder.prepare(&cleared, &self.arguments, batch)?;
            encoder.run(batch)?;
            encoder.finish(batch, receipt.map(|it| &it.buffer))?;
            (device.queue_submit(self.handles.queue, &[submission], vk::Fence::null()))
                .map_err(failed)?;
        }
        queue.frames.push_back(Frame { index, _cleared: cleared, ..frame });
        queue.submitted = index;
        Ok(SubmissionIndex(index))
    }

    fn wait(&self, index: SubmissionIndex, timeout: Option<Duration>) -> Result<bool> {
        let nanoseconds = match timeout {
            Some(Duration::ZERO) => return Ok(self.ended()? >= index.0),
            _ => timeout.and_then(|it| it.as_nanos().try_into().ok()).unwrap_or(u64::MAX),
        };
        let (semaphores, values) = ([*self.timeline], [index.0]);
        let until = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is this device's.
        match unsafe { self.handles.device.wait_semaphores(&until, nanoseconds) } {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }
}

impl Drop for Direct {
    fn drop(&mut self) {
        // On a lost device, nothing is in use any more.
        _ = self.wait(SubmissionIndex(lock(&self.queue).submitted), None);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::runtime::gpu::Gpu;
    use crate::{Device, DeviceOptions, Error, LaunchConfig};

    static DRIVER: OnceLock<ash::Device> = OnceLock::new();
    static IS_DOOMED: AtomicBool = AtomicBool::new(false);
    static IS_LOST: AtomicBool = AtomicBool::new(false);
    static IS_TORN_DOWN: AtomicBool = AtomicBool::new(false);

    /// As on a real GPU, the fatal submission itself succeeds.
    unsafe extern "system" fn submit(
        queue: vk::Queue,
        count: u32,
        submissions: *const vk::SubmitInfo,
        fence: vk::Fence,
    ) -> vk::Result {
        if IS_DOOMED.load(Ordering::SeqCst) {
            IS_LOST.store(true, Ordering::SeqCst);
            return vk::Result::SUCCESS;
        }
        // SAFETY: the arguments are the caller's.
        unsafe { (DRIVER.wait().fp_v1_0().queue_submit)(queue, count, submissions, fence) }
    }

    unsafe extern "system" fn wait(
        device: vk::Device,
        until: *const vk::SemaphoreWaitInfo,
        timeout: u64,
    ) -> vk::Result {
        if IS_LOST.load(Ordering::SeqCst) {
            return vk::Result::ERROR_DEVICE_LOST;
        }
        // SAFETY: the arguments are the caller's.
        unsafe { (DRIVER.wait().fp_v1_2().wait_semaphores)(device, until, timeout) }
    }

    unsafe extern "system" fn counter(
        device: vk::Device,
        semaphore: vk::Semaphore,
        value: *mut u64,
    ) -> vk::Result {
        assert!(!IS_TORN_DOWN.load(Ordering::SeqCst), "the driver has been torn down");
        // SAFETY: the arguments are the caller's.
        unsafe { (DRIVER.wait().fp_v1_2().get_semaphore_counter_value)(device, semaphore, value) }
    }

    /// A device that takes over the queue of an idle one, and calls the functions above.
    fn mortal(idle: &Device) -> Result<Device> {
        let (gpu, finishing) = (idle.stream().context().gpu.clone(), idle.target().finishing);
        let mut handles = Handles::of(&gpu.device)?;
        let real = DRIVER.get_or_init(|| handles.device.clone());
        handles.device = ash::Device::from_parts_1_3(
            real.handle(),
            ash::DeviceFnV1_0 { queue_submit: submit, ..real.fp_v1_0().clone() },
            real.fp_v1_1().clone(),
            ash::DeviceFnV1_2 {
                wait_semaphores: wait,
                get_semaphore_counter_value: counter,
                ..real.fp_v1_2().clone()
            },
            real.fp_v1_3().clone(),
        );
        let has_addresses = finishing.is_some_and(|it| it.device_addresses);
        let backend = Arc::new(Direct::new(handles, has_addresses, Cache::new(None))?);
        Device::start(Gpu { backend, ..gpu }, finishing, &DeviceOptions::from_env()?)
    }

    fn add_one(device: &Device) -> Result<Vec<u32>> {
        let ptx = ".entry add(.param .u64 p) {
            .reg .b64 a; ld.param.u64 a, [p]; red.global.add.u32 [a], 1;
        }";
        let (stream, add) = (device.stream(), device.load_module("", ptx)?.kernel("add")?);
        let word = stream.upload(&[6u32])?;
        stream.launch(&add, &LaunchConfig::new([1; 3], [1; 3]), &[&word])?;
        stream.download(&word)
    }

    #[test]
    fn a_lost_device_is_an_error_and_a_new_one_works() -> Result<()> {
        let idle = Device::new()?;
        if idle.target().finishing.is_none() {
            return Ok(());
        }
        let device = mortal(&idle)?;
        assert_eq!(add_one(&device)?, [7]);
        IS_DOOMED.store(true, Ordering::SeqCst);
        let errors = [add_one(&device).err(), add_one(&device).err(), device.synchronize().err()];
        assert!(errors.iter().all(|it| matches!(it, Some(Error::Device(_)))), "{errors:?}");
        drop(device);
        assert_eq!(add_one(&Device::new()?)?, [7]);
        Ok(())
    }

    /// The test runs again in a child process, which exits with its device open and at work.
    #[test]
    #[cfg(unix)]
    fn no_thread_calls_a_driver_that_an_exit_has_torn_down() -> anyhow::Result<()> {
        const IN_CHILD: &str = "ANYWARP_TEST_CHILD";
        if std::env::var_os(IN_CHILD).is_none() {
            let mut child = std::process::Command::new(std::env::current_exe()?);
            let output = child.arg("an_exit_has_torn_down").env(IN_CHILD, "1").output()?;
            assert!(output.status.success(), "{output:?}");
            return Ok(());
        }
        extern "C" fn tear_down() {
            IS_TORN_DOWN.store(true, Ordering::SeqCst);
            std::thread::sleep(Duration::from_millis(300));
        }
        let idle = Device::new()?;
        if idle.target().finishing.is_none() {
            return Ok(());
        }
        crate::runtime::exit::atexit(tear_down);
        let device = mortal(&idle)?;
        let _words = device.stream().upload(&[1u32; 1024])?;
        std::process::exit(0)
    }
}
