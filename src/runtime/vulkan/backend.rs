//! The backend that records and submits Vulkan commands itself. wgpu only owns the device and its
//! buffers, and never uses the queue.

use std::sync::Arc;
use std::time::Duration;

use wgpu::MapMode;

use super::handle::Handles;
use super::memory;
use super::pipeline::{self, Pipelines};
use super::queue::Queue;
use crate::compile::Code;
use crate::runtime::backend::{Backend, BindGroup, Layout, Pipeline, Staged, SubmissionIndex};
use crate::runtime::batch::{ARGUMENT_BUFFER_BYTES, Batch};
use crate::runtime::cache::Cache;
use crate::runtime::error::{Error, Result};
use crate::runtime::gpu::{STORAGE_USAGE, buffer};

pub struct Direct {
    /// Dropped first, since that waits for the work which uses the rest.
    queue: Queue,
    handles: Arc<Handles>,
    has_addresses: bool,
    pipelines: Pipelines,
    arguments: wgpu::Buffer,
}

impl Direct {
    /// The device must be a Vulkan 1.2 one, whose queue nothing else uses.
    pub fn new(handles: Handles, has_addresses: bool, cache: Cache) -> Result<Self> {
        let handles = Arc::new(handles);
        let device = &handles.owner;
        Ok(Self {
            queue: Queue::new(&handles)?,
            pipelines: Pipelines::new(&handles, cache),
            arguments: buffer(device, "arguments", ARGUMENT_BUFFER_BYTES as u64, STORAGE_USAGE)?,
            handles,
            has_addresses,
        })
    }

    /// The queue may be all that still holds the memory that a new buffer needs.
    fn with_room<T>(&self, allocate: impl Fn() -> Result<T>) -> Result<T> {
        self.queue.release_if_idle()?;
        match allocate() {
            Err(Error::OutOfMemory { .. }) => self.queue.release().and_then(|()| allocate()),
            outcome => outcome,
        }
    }
}

impl Backend for Direct {
    fn storage(&self, label: &str, size: u64) -> Result<wgpu::Buffer> {
        let buffer = self.with_room(|| buffer(&self.handles.owner, label, size, STORAGE_USAGE))?;
        self.queue.clear(buffer.clone());
        Ok(buffer)
    }

    fn addressed_storage(&self, label: &str, size: u64) -> Result<(wgpu::Buffer, u64)> {
        self.with_room(|| match self.has_addresses {
            true => memory::addressed(&self.handles, label, size),
            false => Ok((buffer(&self.handles.owner, label, size, STORAGE_USAGE)?, 0)),
        })
    }

    fn staging(&self, mode: MapMode, size: u64) -> Result<Arc<Staged>> {
        memory::staging(&self.handles, mode, size).map(Arc::new)
    }

    fn pinned(&self, size: u64) -> Option<(wgpu::Buffer, u64)> {
        self.with_room(|| memory::pinned(&self.handles, size)).ok()
    }

    fn arguments(&self) -> &wgpu::Buffer {
        &self.arguments
    }

    fn has_clock(&self) -> bool {
        self.queue.has_clock()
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

    unsafe fn submit(
        &self,
        batch: &Arc<Batch>,
        receipt: Option<&Arc<Staged>>,
    ) -> Result<SubmissionIndex> {
        // SAFETY: the caller keeps the batch and the receipt alive, and this backend the arguments.
        unsafe { self.queue.submit(batch, receipt, &self.arguments) }.map(SubmissionIndex)
    }

    fn wait(&self, index: SubmissionIndex, timeout: Option<Duration>) -> Result<bool> {
        self.queue.wait(index.0, timeout)
    }

    fn rest(&self) -> Result<()> {
        self.queue.release_if_idle()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicBool, Ordering};

    use ash::vk;

    use super::*;
    use crate::runtime::gpu::Gpu;
    use crate::runtime::vulkan::queue::MAX_QUIET;
    use crate::{Device, DeviceOptions, LaunchConfig};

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
        gpu.backend.rest()?;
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

    #[test]
    fn a_batch_is_kept_while_it_is_pending_and_no_longer() -> Result<()> {
        let idle = Device::new()?;
        if idle.target().finishing.is_none() {
            return Ok(());
        }
        let gpu = idle.stream().context().gpu.clone();
        gpu.backend.rest()?;
        let backend = Direct::new(Handles::of(&gpu.device)?, false, Cache::new(None))?;
        let run = || {
            let batch = Arc::default();
            // SAFETY: the batch outlives the wait.
            let index = unsafe { backend.submit(&batch, None) }?;
            while !backend.wait(index, Some(Duration::ZERO))? {
                std::thread::yield_now();
            }
            Ok::<_, Error>(Arc::downgrade(&batch))
        };
        let batch = run()?;
        assert_eq!(batch.strong_count(), 1);
        backend.rest()?;
        assert_eq!(batch.strong_count(), 0);

        let batch = run()?;
        backend.storage("", 4)?;
        assert_eq!(batch.strong_count(), 0);

        let batch = run()?;
        (0..=MAX_QUIET).try_for_each(|_| run().map(drop))?;
        assert_eq!(batch.strong_count(), 0);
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
