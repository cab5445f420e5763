//! Submitting command buffers, and learning that they have ended.
//!
//! A semaphore tells that, but signalling one costs an interrupt, which can take longer than a small
//! kernel does. So a submission to an idle queue is *quiet*: it ends by setting an event, which the
//! host polls. Vulkan counts it as pending until a later signal, and its frame keeps all that it
//! uses alive until then.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ash::vk;

use super::encoding::Encoder;
use super::handle::{Handles, Owned, failed};
use crate::runtime::backend::Staged;
use crate::runtime::batch::{Batch, MAX_TIMESTAMPS};
use crate::runtime::error::Result;
use crate::runtime::lock;

/// The most quiet submissions in a row.
pub const MAX_QUIET: u64 = 16;

pub struct Queue {
    handles: Arc<Handles>,
    clock: Option<Owned<vk::QueryPool>>,
    /// Counts the submissions that are no longer pending.
    timeline: Owned<vk::Semaphore>,
    /// Whoever submits holds this lock, as Vulkan requires. It is taken before `bell`.
    state: Mutex<State>,
    bell: Mutex<Bell>,
}

#[derive(Default)]
struct State {
    submitted: u64,
    /// What the timeline will come to.
    signalled: u64,
    /// Oldest first.
    frames: VecDeque<Frame>,
    /// New buffers, which the next submission clears.
    uncleared: Vec<wgpu::Buffer>,
}

/// One event serves, since a quiet submission starts only after the last has ended.
struct Bell {
    event: Owned<vk::Event>,
    /// The submission that sets the event, and the last that is known to have done so.
    expected: u64,
    heard: u64,
}

/// A command buffer, which is used again once it is no longer pending.
struct Frame {
    pool: Owned<vk::CommandPool>,
    commands: vk::CommandBuffer,
    index: u64,
    cleared: Vec<wgpu::Buffer>,
    quiet: Option<(Arc<Batch>, Option<Arc<Staged>>)>,
}

impl Queue {
    /// The device must be a Vulkan 1.2 one, whose queue nothing else uses.
    pub fn new(handles: &Arc<Handles>) -> Result<Self> {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let semaphore = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        let queries = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(MAX_TIMESTAMPS);
        let has_clock = handles.owner.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        // SAFETY: wgpu enables timeline semaphores on Vulkan 1.2, and each object is new.
        unsafe {
            let clock = || handles.own(handles.device.create_query_pool(&queries, None));
            let event = handles.own(handles.device.create_event(&Default::default(), None))?;
            Ok(Self {
                handles: Arc::clone(handles),
                clock: has_clock.then(clock).transpose()?,
                timeline: handles.own(handles.device.create_semaphore(&semaphore, None))?,
                state: Mutex::default(),
                bell: Mutex::new(Bell { event, expected: 0, heard: 0 }),
            })
        }
    }

    pub fn has_clock(&self) -> bool {
        self.clock.is_some()
    }

    /// Has the next submission start by clearing a buffer.
    pub fn clear(&self, buffer: wgpu::Buffer) {
        lock(&self.state).uncleared.push(buffer);
    }

    /// # Safety
    ///
    /// As for [`Backend::submit`](crate::runtime::backend::Backend::submit).
    pub unsafe fn submit(
        &self,
        batch: &Arc<Batch>,
        receipt: Option<&Arc<Staged>>,
        arguments: &wgpu::Buffer,
    ) -> Result<u64> {
        let (device, state) = (&self.handles.device, &mut *lock(&self.state));
        let is_idle = self.has_ended(state.submitted)?;
        if !is_idle {
            // Otherwise whoever sleeps until the last one ends would have to wait for this one too.
            self.signal(state)?;
        }
        let is_quiet = is_idle && state.submitted - state.signalled < MAX_QUIET;
        let (frame, index) = (self.frame(state)?, state.submitted + 1);
        let cleared = std::mem::take(&mut state.uncleared);
        let event = is_quiet.then(|| self.expect(index)).transpose()?;
        // SAFETY: the command buffer is empty, and the lock guards it. The caller keeps what the
        // batch names alive until it has ended, and the frame does while it is pending after that.
        unsafe {
            let mut encoder = Encoder::begin(device, frame.commands, self.clock.as_deref())?;
            encoder.prepare(&cleared, arguments, batch)?;
            encoder.run(batch)?;
            encoder.finish(batch, receipt.map(|it| &it.buffer), event)?;
            self.send(state, &[frame.commands], (!is_quiet).then_some(index))?;
        }
        let quiet = is_quiet.then(|| (Arc::clone(batch), receipt.cloned()));
        state.frames.push_back(Frame { index, cleared, quiet, ..frame });
        state.submitted = index;
        Ok(index)
    }

    /// Whether a submission ended in time.
    pub fn wait(&self, index: u64, timeout: Option<Duration>) -> Result<bool> {
        if timeout == Some(Duration::ZERO) {
            return self.has_ended(index);
        }
        // The lock keeps a later quiet submission from coming between this one and its signal.
        let mut state = lock(&self.state);
        if self.has_ended(index)? {
            return Ok(true);
        }
        if state.signalled < index {
            self.signal(&mut state)?;
        }
        drop(state);
        self.await_signal(index, timeout)
    }

    /// Lets go of what submissions have used, unless that means waiting for one that still runs.
    pub fn release_if_idle(&self) -> Result<()> {
        let state = &mut *lock(&self.state);
        if self.has_ended(state.submitted)? { self.drain(state) } else { Ok(()) }
    }

    /// Waits for all submissions, and lets go of what they have used.
    pub fn release(&self) -> Result<()> {
        self.drain(&mut lock(&self.state))
    }

    fn drain(&self, state: &mut State) -> Result<()> {
        self.signal(state)?;
        self.await_signal(state.submitted, None)?;
        self.empty_frames(state).map(drop)
    }

    fn has_ended(&self, index: u64) -> Result<bool> {
        let mut bell = lock(&self.bell);
        // SAFETY: the event is this device's, and the lock guards it.
        let is_set = || unsafe { self.handles.device.get_event_status(*bell.event) };
        if bell.heard < bell.expected && is_set().map_err(failed)? {
            bell.heard = bell.expected;
        }
        Ok(bell.heard >= index || self.timeline_value()? >= index)
    }

    /// The event for a quiet submission to set.
    fn expect(&self, index: u64) -> Result<vk::Event> {
        let mut bell = lock(&self.bell);
        // SAFETY: the lock guards the event, and the last command to set it has run.
        unsafe { self.handles.device.reset_event(*bell.event) }.map_err(failed)?;
        bell.expected = index;
        Ok(*bell.event)
    }

    fn timeline_value(&self) -> Result<u64> {
        // SAFETY: the semaphore is this device's.
        unsafe { self.handles.device.get_semaphore_counter_value(*self.timeline) }.map_err(failed)
    }

    /// Has the timeline count all the submissions so far.
    fn signal(&self, state: &mut State) -> Result<()> {
        let owed = Some(state.submitted).filter(|&index| state.signalled < index);
        // SAFETY: there are no commands.
        owed.map_or(Ok(()), |_| unsafe { self.send(state, &[], owed) })
    }

    /// # Safety
    ///
    /// The command buffers must be recorded, and what they use must live while they are pending.
    unsafe fn send(
        &self,
        state: &mut State,
        commands: &[vk::CommandBuffer],
        signal: Option<u64>,
    ) -> Result<()> {
        let semaphore = signal.map(|_| *self.timeline);
        let mut values =
            vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(signal.as_slice());
        let submission = vk::SubmitInfo::default()
            .command_buffers(commands)
            .signal_semaphores(semaphore.as_slice())
            .push_next(&mut values);
        let Handles { device, queue, .. } = &*self.handles;
        // SAFETY: as required. Whoever has the state has the queue.
        unsafe { device.queue_submit(*queue, &[submission], vk::Fence::null()) }.map_err(failed)?;
        state.signalled = signal.unwrap_or(state.signalled);
        Ok(())
    }

    fn await_signal(&self, index: u64, timeout: Option<Duration>) -> Result<bool> {
        let nanoseconds = timeout.and_then(|it| it.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        let (semaphores, values) = ([*self.timeline], [index]);
        let until = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is this device's.
        match unsafe { self.handles.device.wait_semaphores(&until, nanoseconds) } {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }

    /// Drops what the frames that are no longer pending hold, and returns whether there is any.
    fn empty_frames(&self, state: &mut State) -> Result<bool> {
        let done = self.timeline_value()?;
        for frame in state.frames.iter_mut().take_while(|frame| frame.index <= done) {
            (frame.cleared, frame.quiet) = Default::default();
        }
        Ok(state.frames.front().is_some_and(|oldest| oldest.index <= done))
    }

    /// An empty command buffer.
    fn frame(&self, state: &mut State) -> Result<Frame> {
        let (device, has_spare) = (&self.handles.device, self.empty_frames(state)?);
        // SAFETY: a pool is reset only when it is no longer pending, and the lock guards it.
        unsafe {
            if let Some(frame) = state.frames.pop_front_if(|_| has_spare) {
                device.reset_command_pool(*frame.pool, Default::default()).map_err(failed)?;
                return Ok(frame);
            }
            let pool = vk::CommandPoolCreateInfo::default().queue_family_index(self.handles.family);
            let pool = self.handles.own(device.create_command_pool(&pool, None))?;
            let one = vk::CommandBufferAllocateInfo::default()
                .command_pool(*pool)
                .command_buffer_count(1);
            let commands = device.allocate_command_buffers(&one).map_err(failed)?[0];
            Ok(Frame { pool, commands, index: 0, cleared: Vec::new(), quiet: None })
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // On a lost device, nothing is in use any more.
        _ = self.release();
    }
}
