//! A batch as Vulkan's commands, with one barrier before each that must wait for the others.

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};

use super::handle::{failed, raw_buffer};
use super::pipeline::{Group, Pipeline};
use crate::runtime::batch::{Batch, Command, Dispatch};
use crate::runtime::error::Result;

/// The most that `vkCmdUpdateBuffer` takes.
const UPDATE_BYTES: usize = 65536;

/// Who uses memory: the stages, how they write, and how they read.
#[derive(Clone, Copy, PartialEq, Eq)]
struct User(Stage, Access, Access);

const SHADER: User = User(Stage::COMPUTE_SHADER, Access::SHADER_WRITE, Access::SHADER_READ);
const TRANSFER: User = User(Stage::TRANSFER, Access::TRANSFER_WRITE, Access::TRANSFER_READ);
/// Its second stage makes an event that is set afterwards wait for the barrier.
const HOST: User = User(
    Stage::from_raw(Stage::HOST.as_raw() | Stage::TRANSFER.as_raw()),
    Access::NONE,
    Access::HOST_READ,
);
const ANYONE: User = User(Stage::ALL_COMMANDS, Access::MEMORY_WRITE, Access::MEMORY_READ);

pub struct Encoder<'a> {
    device: &'a ash::Device,
    commands: vk::CommandBuffer,
    clock: vk::QueryPool,
    /// Who has used memory since the last barrier. Each barrier follows on from the one before, so
    /// it need only name them.
    last: User,
    pipeline: vk::Pipeline,
    group: (vk::PipelineLayout, vk::DescriptorSet, Option<u32>),
}

impl<'a> Encoder<'a> {
    /// # Safety
    ///
    /// The command buffer must be empty, and the encoder's alone. All that the encoder is given
    /// must be this device's and outlive the submission, and there must be a clock for timestamps.
    pub unsafe fn begin(
        device: &'a ash::Device,
        commands: vk::CommandBuffer,
        clock: Option<&vk::QueryPool>,
    ) -> Result<Self> {
        let once = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: as required.
        unsafe { device.begin_command_buffer(commands, &once) }.map_err(failed)?;
        let clock = clock.copied().unwrap_or_default();
        let (pipeline, group) = Default::default();
        Ok(Self { device, commands, clock, last: ANYONE, pipeline, group })
    }

    /// Clears new buffers and the batch's queries, and sends its arguments.
    pub fn prepare(
        &mut self,
        new: &[wgpu::Buffer],
        arguments: &wgpu::Buffer,
        batch: &Batch,
    ) -> Result<()> {
        let Self { device, commands, clock, .. } = *self;
        if !new.is_empty() || !batch.argument_bytes().is_empty() {
            self.barrier(TRANSFER);
        }
        // SAFETY: see `begin`. A batch's arguments are whole words, and fit their buffer.
        unsafe {
            for buffer in new {
                device.cmd_fill_buffer(commands, raw_buffer(buffer)?, 0, vk::WHOLE_SIZE, 0);
            }
            let offsets = (0..).step_by(UPDATE_BYTES);
            for (offset, bytes) in offsets.zip(batch.argument_bytes().chunks(UPDATE_BYTES)) {
                device.cmd_update_buffer(commands, raw_buffer(arguments)?, offset, bytes);
            }
            if batch.timestamp_count() > 0 {
                device.cmd_reset_query_pool(commands, clock, 0, batch.timestamp_count());
            }
        }
        Ok(())
    }

    pub fn run(&mut self, batch: &Batch) -> Result<()> {
        batch.commands().iter().try_for_each(|command| self.command(batch, command))
    }

    /// Fills the receipt, and lets the host see all that was copied for it by the time that any event
    /// is set.
    pub fn finish(
        mut self,
        batch: &Batch,
        receipt: Option<&wgpu::Buffer>,
        event: Option<vk::Event>,
    ) -> Result<()> {
        let Self { device, commands, clock, .. } = self;
        if let Some(receipt) = receipt {
            batch.status_commands(receipt).try_for_each(|it| self.command(batch, &it))?;
            if let count @ 1.. = batch.timestamp_count() {
                self.barrier(TRANSFER);
                let (to, offset) = (raw_buffer(receipt)?, batch.status_bytes());
                let stride = wgpu::QUERY_SIZE.into();
                let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
                // SAFETY: see `begin`. The receipt has room, and each query has been written.
                unsafe {
                    device.cmd_copy_query_pool_results(
                        commands, clock, 0, count, to, offset, stride, flags,
                    );
                }
            }
        }
        self.barrier(HOST);
        // SAFETY: see `begin`.
        unsafe {
            if let Some(event) = event {
                device.cmd_set_event(commands, event, Stage::ALL_COMMANDS);
            }
            device.end_command_buffer(commands).map_err(failed)
        }
    }

    fn barrier(&mut self, next: User) {
        let (User(before, wrote, _), User(after, writes, reads)) = (self.last, next);
        let memory =
            [vk::MemoryBarrier::default().src_access_mask(wrote).dst_access_mask(writes | reads)];
        let Self { device, commands, .. } = *self;
        // SAFETY: see `begin`.
        unsafe {
            device.cmd_pipeline_barrier(
                commands,
                before,
                after,
                Default::default(),
                &memory,
                &[],
                &[],
            );
        }
        self.last = next;
    }

    fn command(&mut self, batch: &Batch, command: &Command) -> Result<()> {
        let Self { device, commands, clock, .. } = *self;
        // SAFETY: see `begin`. Commands keep within their buffers.
        unsafe {
            match *command {
                Command::Dispatch(ref dispatch) => self.dispatch(batch, dispatch),
                Command::Copy { ref from, ref to, bytes: size } => {
                    self.barrier(TRANSFER);
                    let region =
                        vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size };
                    let (from, to) = (raw_buffer(&from.buffer)?, raw_buffer(&to.buffer)?);
                    device.cmd_copy_buffer(commands, from, to, &[region]);
                }
                Command::Fill { ref at, bytes, word } => {
                    self.barrier(TRANSFER);
                    let buffer = raw_buffer(&at.buffer)?;
                    device.cmd_fill_buffer(commands, buffer, at.offset, bytes, word);
                }
                Command::Timestamp(index) => {
                    device.cmd_write_timestamp(commands, Stage::BOTTOM_OF_PIPE, clock, index);
                }
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, batch: &Batch, dispatch: &Dispatch) {
        if !(dispatch.may_overlap && self.last == SHADER) {
            self.barrier(SHADER);
        }
        let (Pipeline { raw, layout }, &Group { set, .. }) =
            (dispatch.pipeline.get(), dispatch.bind_group.get());
        let (Self { device, commands, .. }, layout) = (&*self, *layout.pipeline);
        let (point, group) = (vk::PipelineBindPoint::COMPUTE, (layout, set, dispatch.arguments));
        // SAFETY: see `begin`. A dispatch has the group, offset and immediates of its pipeline.
        unsafe {
            if self.pipeline != **raw {
                device.cmd_bind_pipeline(*commands, point, **raw);
            }
            if self.group != group {
                let offsets = dispatch.arguments.as_slice();
                device.cmd_bind_descriptor_sets(*commands, point, layout, 0, &[set], offsets);
            }
            if !dispatch.immediates.is_empty() {
                let (stage, bytes) =
                    (vk::ShaderStageFlags::COMPUTE, batch.immediate_bytes(dispatch));
                device.cmd_push_constants(*commands, layout, stage, 0, bytes);
            }
            let [x, y, z] = dispatch.workgroups;
            device.cmd_dispatch(*commands, x, y, z);
        }
        (self.pipeline, self.group) = (**raw, group);
    }
}
