//! Ordered, asynchronous work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytemuck::Pod;
use wgpu::BufferUsages;

use super::batch::{Command, Place};
use super::buffer::{Argument, Buffer};
use super::config::LaunchConfig;
use super::device::Context;
use super::error::{Error, Result};
use super::event::Event;
use super::kernel::Kernel;
use super::launch::Order;
use super::parameters::{self, Parameters};
use super::submitter::{Latest, Ticket};
use super::transfer::{Pitched, Rows};
use super::{launch, lock};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(super) struct StreamId(u64);

/// A list of work that the device runs in order. Clones add to the same list.
///
/// Only the calls that say so wait for the device. They return the first fault of the stream's
/// kernels since the last one reported, after which the stream can be used again.
///
/// ```
/// use anywarp::{Device, Error, FaultKind, LaunchConfig};
///
/// let device = Device::new()?;
/// let stop = device.load_module("stop.ptx", ".entry stop() { trap; }")?.kernel("stop")?;
/// let stream = device.stream();
/// stream.launch(&stop, &LaunchConfig::for_elements(1), &[])?;
/// assert!(matches!(stream.synchronize(), Err(Error::Fault { kind: FaultKind::Trap, .. })));
/// assert!(stream.is_done()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Open>);

struct Open {
    context: Arc<Context>,
    id: StreamId,
    /// Covers the stream's own work, so that busy neighbours do not keep it from being done.
    reached: Latest,
}

impl Drop for Open {
    fn drop(&mut self) {
        lock(&self.context.resources).forget_stream(self.id);
    }
}

fn check_sizes(from: u64, to: u64) -> Result<()> {
    match from == to {
        true => Ok(()),
        false => Err(Error::InvalidArgument(format!("cannot copy {from} bytes into {to}"))),
    }
}

impl Stream {
    pub(super) fn new(context: Arc<Context>) -> Self {
        static STREAMS: AtomicU64 = AtomicU64::new(0);
        let id = StreamId(STREAMS.fetch_add(1, Ordering::Relaxed));
        Self(Arc::new(Open { context, id, reached: Latest::default() }))
    }

    pub(super) fn context(&self) -> &Context {
        &self.0.context
    }

    /// Counts all that the device has been given as the stream's.
    fn catch_up(&self) -> Ticket {
        let ticket = self.context().submitter.ticket();
        self.0.reached.raise(ticket);
        ticket
    }

    /// Ends each call that records work and does not wait for it.
    fn recorded(&self) -> Result<()> {
        self.catch_up();
        self.context().submitter.limit_backlog()
    }

    fn address<T: Pod>(&self, buffer: &Buffer<T>) -> Result<u64> {
        self.context().check_owns(buffer.context(), "buffer")?;
        Ok(buffer.address())
    }

    /// A new buffer of `len` zeroed elements.
    pub fn alloc_zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = Buffer::allocate_zeroed(&self.0.context, len)?;
        self.recorded().map(|()| buffer)
    }

    /// A new buffer that holds `data`.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = Buffer::allocate(&self.0.context, data.len())?;
        self.write(data, &buffer)?;
        Ok(buffer)
    }

    /// Waits for the stream, and returns the buffer's contents.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut data = bytemuck::zeroed_vec(buffer.len());
        self.read(buffer, &mut data)?;
        Ok(data)
    }

    /// Copies host memory into a buffer of the same length.
    pub fn write<T: Pod>(&self, from: &[T], to: &Buffer<T>) -> Result<()> {
        check_sizes(size_of_val(from) as u64, to.size_in_bytes())?;
        self.context().write(self.address(to)?, bytemuck::cast_slice(from))?;
        self.recorded()
    }

    /// Waits for the stream, and copies a buffer into host memory of the same length.
    pub fn read<T: Pod>(&self, from: &Buffer<T>, to: &mut [T]) -> Result<()> {
        check_sizes(from.size_in_bytes(), size_of_val(to) as u64)?;
        self.context().read(self.address(from)?, bytemuck::cast_slice_mut(to))?;
        self.synchronize()
    }

    /// Copies between buffers of the same length, which may overlap.
    pub fn copy<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        let bytes = from.size_in_bytes();
        check_sizes(bytes, to.size_in_bytes())?;
        let (context, source, destination) =
            (self.context(), self.address(from)?, self.address(to)?);
        if source.abs_diff(destination) < bytes {
            let between = Buffer::<T>::allocate(&self.0.context, from.len())?;
            context.copy(source, between.address(), bytes)?;
            context.copy(between.address(), destination, bytes)?;
        } else {
            context.copy(source, destination, bytes)?;
        }
        self.recorded()
    }

    /// Copies a box of bytes in one operation. `extent` is the bytes of a row, the rows of a slice
    /// and the slices. The two boxes may interleave, but must share no byte.
    ///
    /// ```
    /// use anywarp::{Device, Pitched};
    ///
    /// let stream = Device::new()?.stream();
    /// let (matrix, column) = (stream.upload(&[1u8, 2, 3, 4, 5, 6])?, stream.alloc_zeros(2)?);
    /// let from = Pitched { buffer: &matrix.slice(1..)?, pitches: [3, 6] };
    /// stream.copy_pitched(from, Pitched { buffer: &column, pitches: [1, 2] }, [1, 2, 1])?;
    /// assert_eq!(stream.download(&column)?, [2, 5]);
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn copy_pitched(&self, from: Pitched, to: Pitched, extent: [usize; 3]) -> Result<()> {
        self.address(from.buffer).and(self.address(to.buffer))?;
        if !extent.contains(&0) {
            self.context().copy_rows(Rows::new(from, to, extent)?)?;
        }
        self.recorded()
    }

    /// Sets every element to `value`.
    pub fn fill<T: Pod>(&self, buffer: &Buffer<T>, value: T) -> Result<()> {
        self.context().fill(self.address(buffer)?, buffer.size_in_bytes(), value.bytes())?;
        self.recorded()
    }

    /// Copies from a buffer of the [adopted](crate::Device::adopt) device, in whole words.
    ///
    /// The application's work so far runs before the copy, and its later work after it.
    pub fn copy_from_wgpu<T: Pod>(&self, from: wgpu::BufferSlice, to: &Buffer<T>) -> Result<()> {
        let copy = |heap, foreign, bytes| Command::Copy { from: foreign, to: heap, bytes };
        check_sizes(from.size(), to.size_in_bytes())?;
        self.check_foreign(from, BufferUsages::COPY_SRC)?;
        self.copy_outside(to, from, copy)
    }

    /// The reverse of [`Self::copy_from_wgpu`].
    pub fn copy_to_wgpu<T: Pod>(&self, from: &Buffer<T>, to: wgpu::BufferSlice) -> Result<()> {
        let copy = |heap, foreign, bytes| Command::Copy { from: heap, to: foreign, bytes };
        check_sizes(from.size_in_bytes(), to.size())?;
        self.check_foreign(to, BufferUsages::COPY_DST)?;
        self.copy_outside(from, to, copy)
    }

    fn check_foreign(&self, foreign: wgpu::BufferSlice, usage: BufferUsages) -> Result<()> {
        // The buffer would be another device's, which only wgpu's own commands notice.
        if !self.context().is_adopted {
            let message = "only an adopted device can copy to or from a wgpu buffer";
            return Err(Error::InvalidArgument(message.to_owned()));
        }
        if !foreign.buffer().usage().contains(usage) {
            return Err(Error::InvalidArgument(format!("the wgpu buffer lacks {usage:?}")));
        }
        Ok(())
    }

    /// Submits a copy to or from one of the device's buffers that is no part of the heap.
    pub(super) fn copy_outside<T: Pod>(
        &self,
        inside: &Buffer<T>,
        outside: wgpu::BufferSlice,
        copy: fn(Place, Place, u64) -> Command,
    ) -> Result<()> {
        self.context().copy_foreign(self.address(inside)?, outside, copy)?;
        self.catch_up();
        self.context().submitter.advance()
    }

    /// Launches a kernel with one argument for each parameter, of that parameter's size.
    ///
    /// The first launch of each shape compiles a shader before it returns.
    pub fn launch(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let arguments = arguments.iter().map(|&it| Argument::bytes(it));
        self.start(kernel, config, &parameters::pack(&kernel.0.ir, arguments)?, Order::After)
    }

    /// As [`Self::launch`], with the bytes of each parameter.
    pub fn launch_raw(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        arguments: &[impl AsRef<[u8]>],
    ) -> Result<()> {
        let arguments = arguments.iter().map(AsRef::as_ref);
        self.start(kernel, config, &parameters::pack(&kernel.0.ir, arguments)?, Order::After)
    }

    /// As [`Self::launch`], with the parameters in one piece, each at its offset in the kernel's
    /// [signature](Kernel::signature), and with a say in what the launch waits for.
    pub fn launch_packed(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        parameters: &[u8],
        order: Order,
    ) -> Result<()> {
        self.start(kernel, config, &parameters::pad(&kernel.0.ir, parameters)?, order)
    }

    fn start(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        parameters: &Parameters,
        order: Order,
    ) -> Result<()> {
        self.context().check_owns(&kernel.0.context, "kernel")?;
        launch::launch(self.0.id, &kernel.0, config, parameters, order)?;
        self.recorded()
    }

    /// Marks the point that the stream has reached, with the time at which the GPU passes it.
    pub fn record_event(&self) -> Result<Event> {
        let Context { gpu, submitter, .. } = self.context();
        let ticks = match gpu.backend.has_clock() {
            true => Some(submitter.record()?.batch().timestamp()),
            false => None,
        };
        Ok(Event::new(self.clone(), self.catch_up(), ticks))
    }

    /// As [`Self::record_event`], but with no time, and so at no cost to the GPU.
    pub fn mark(&self) -> Event {
        Event::new(self.clone(), self.catch_up(), None)
    }

    /// Makes the stream's later work run after an event. The caller waits only for an event of
    /// another device.
    pub fn wait(&self, event: &Event) -> Result<()> {
        if !std::ptr::eq(self.context(), event.context()) {
            return event.synchronize();
        }
        // One device runs all its streams' work in the order of the calls.
        self.0.reached.raise(event.ticket());
        Ok(())
    }

    /// Waits until the stream's work is done.
    pub fn synchronize(&self) -> Result<()> {
        self.wait_for(self.0.reached.get())
    }

    /// Whether the stream's work is done. This does not wait for the device, and when it says yes
    /// it has done all that [`Self::synchronize`] does.
    pub fn is_done(&self) -> Result<bool> {
        self.has_reached(self.0.reached.get())
    }

    pub(super) fn has_reached(&self, ticket: Ticket) -> Result<bool> {
        let is_done = self.context().submitter.is_done(ticket)?;
        if is_done {
            self.wait_for(ticket)?;
        }
        Ok(is_done)
    }

    pub(super) fn wait_for(&self, ticket: Ticket) -> Result<()> {
        self.context().synchronize(ticket, |stream| stream == self.0.id)
    }

    /// Waits for what `work` puts on the stream, and returns its GPU time.
    ///
    /// The device is handed nothing until `work` returns, waits or copies a large block to or from
    /// the host, so neither compiling nor a slow caller counts.
    ///
    /// ```
    /// let stream = anywarp::Device::new()?.stream();
    /// let buffer = stream.alloc_zeros::<f32>(1 << 16)?;
    /// let elapsed = stream.time(|| stream.fill(&buffer, 1.5))?;
    /// println!("filled {} bytes in {elapsed:?}", buffer.size_in_bytes());
    /// # Ok::<(), anywarp::Error>(())
    /// ```
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let hold = self.context().submitter.hold();
        let start = self.record_event()?;
        work()?;
        let end = self.record_event()?;
        drop(hold);
        end.elapsed_since(&start)
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stream").field(&self.0.id.0).finish()
    }
}
