//! The commands of one submission. They are plain data, so recording one costs a caller little.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::error::Error;
use super::kernel::Variant;
use super::status::Status;
use super::stream::StreamId;

const MAX_COMMANDS: usize = 4096;
pub const MAX_TIMESTAMPS: u32 = 256;
/// How much of the argument buffer one dispatch sees.
pub const ARGUMENT_WINDOW: usize = 128 << 10;
pub const ARGUMENT_BUFFER_BYTES: usize = 8 * ARGUMENT_WINDOW;
/// The strictest alignment that a device may ask of a binding's offset.
const ARGUMENT_ALIGNMENT: usize = 256;

/// A byte in a buffer.
pub struct Place {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
}

pub struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub bind_group: wgpu::BindGroup,
    pub workgroups: [u32; 3],
    /// From [`Batch::immediates`].
    pub immediates: Range<usize>,
    /// From [`Batch::arguments`].
    pub arguments: Option<u32>,
}

pub enum Command {
    Dispatch(Dispatch),
    /// Between two buffers, in whole words.
    Copy {
        from: Place,
        to: Place,
        bytes: u64,
    },
    /// In whole words.
    Clear {
        at: Place,
        bytes: u64,
    },
    Timestamp(u32),
}

/// The GPU's clock at an event, once that has passed.
pub type Ticks = Arc<OnceLock<u64>>;

/// What every batch uses in turn.
pub struct Fixtures {
    pub arguments: wgpu::Buffer,
    /// The queries and the buffer that they resolve to, on a device that has timestamps.
    pub clock: Option<(wgpu::QuerySet, wgpu::Buffer)>,
}

#[derive(Default)]
pub struct Batch {
    pub serial: u64,
    /// Whether this runs once for each time that the batch before it, or itself, ends suspended.
    pub resumes: bool,
    /// Buffers to map when the batch is done.
    pub staging: Vec<wgpu::Buffer>,
    commands: Vec<Command>,
    immediates: Vec<u32>,
    arguments: Vec<u8>,
    timestamps: Vec<Ticks>,
    /// The streams that launch here, and their status buffers.
    streams: Vec<(StreamId, wgpu::Buffer)>,
    launches: Vec<(u32, Arc<Variant>)>,
}

/// What a batch's kernels reported.
#[derive(Default)]
pub struct Outcome {
    pub faults: Vec<(StreamId, Error)>,
    pub suspended: bool,
}

impl Batch {
    pub fn new(serial: u64) -> Self {
        Self { serial, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Whether one more command, with its arguments, might not fit.
    pub fn is_full(&self) -> bool {
        self.commands.len() >= MAX_COMMANDS
            || self.timestamps.len() == MAX_TIMESTAMPS as usize
            || self.arguments.len() > ARGUMENT_BUFFER_BYTES - ARGUMENT_WINDOW
    }

    pub fn push(&mut self, command: Command) {
        self.commands.push(command);
    }

    pub fn immediates(&mut self, words: impl Iterator<Item = u32>) -> Range<usize> {
        let start = self.immediates.len();
        self.immediates.extend(words);
        start..self.immediates.len()
    }

    /// Lets `append` add up to [`ARGUMENT_WINDOW`] bytes to the argument buffer, and returns their
    /// offset.
    pub fn arguments(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let offset = self.arguments.len().next_multiple_of(ARGUMENT_ALIGNMENT);
        self.arguments.resize(offset, 0);
        append(&mut self.arguments);
        self.arguments.resize(self.arguments.len().next_multiple_of(16), 0);
        offset as u32
    }

    pub fn timestamp(&mut self) -> Ticks {
        let ticks = Ticks::default();
        self.push(Command::Timestamp(self.timestamps.len() as u32));
        self.timestamps.push(Arc::clone(&ticks));
        ticks
    }

    /// Notes a launch, so that a fault in it is found and can be described.
    pub fn watch(
        &mut self,
        stream: StreamId,
        status: &wgpu::Buffer,
        id: u32,
        variant: &Arc<Variant>,
    ) {
        if !self.watches(stream) {
            self.streams.push((stream, status.clone()));
        }
        self.launches.push((id, Arc::clone(variant)));
    }

    pub fn watches(&self, stream: StreamId) -> bool {
        self.streams.iter().any(|&(watched, _)| watched == stream)
    }

    /// The size of the *receipt*, a buffer that brings back each stream's status and then the
    /// timestamps. It travels with the batch, so reading them takes no further round trip.
    pub fn receipt_bytes(&self) -> u64 {
        self.status_bytes() + self.timestamp_bytes()
    }

    fn status_bytes(&self) -> u64 {
        self.streams.len() as u64 * Status::BYTES
    }

    fn timestamp_bytes(&self) -> u64 {
        self.timestamps.len() as u64 * u64::from(wgpu::QUERY_SIZE)
    }

    /// The batch must be the queue's next submission.
    pub fn encode(
        &self,
        queue: &wgpu::Queue,
        encoder: &mut wgpu::CommandEncoder,
        fixtures: &Fixtures,
        receipt: Option<&wgpu::Buffer>,
    ) {
        if !self.arguments.is_empty() {
            queue.write_buffer(&fixtures.arguments, 0, &self.arguments);
        }
        for run in self.commands.split_inclusive(|it| !matches!(it, Command::Dispatch(_))) {
            self.encode_run(run, encoder, fixtures);
        }

        let Some(receipt) = receipt else { return };
        for (index, (_, status)) in (0..).zip(&self.streams) {
            encoder.copy_buffer_to_buffer(status, 0, receipt, index * Status::BYTES, Status::BYTES);
            encoder.clear_buffer(status, 0, Some(Status::BYTES));
        }
        if let Some((queries, resolved)) = &fixtures.clock
            && !self.timestamps.is_empty()
        {
            encoder.resolve_query_set(queries, 0..self.timestamps.len() as u32, resolved, 0);
            let (offset, bytes) = (self.status_bytes(), self.timestamp_bytes());
            encoder.copy_buffer_to_buffer(resolved, 0, receipt, offset, bytes);
        }
    }

    /// Encodes any number of dispatches as one pass, and at most one other command after them.
    fn encode_run(&self, run: &[Command], encoder: &mut wgpu::CommandEncoder, fixtures: &Fixtures) {
        // The end of a pass is the one place where every device can take a timestamp.
        let timestamp_writes = match (run.last(), &fixtures.clock) {
            (Some(&Command::Timestamp(index)), Some((query_set, _))) => {
                Some(wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: None,
                    end_of_pass_write_index: Some(index),
                })
            }
            _ => None,
        };
        if timestamp_writes.is_some() || matches!(run[0], Command::Dispatch(_)) {
            let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
            let mut pass = encoder.begin_compute_pass(&descriptor);
            for command in run {
                let Command::Dispatch(dispatch) = command else { break };
                pass.set_pipeline(&dispatch.pipeline);
                pass.set_bind_group(0, &dispatch.bind_group, dispatch.arguments.as_slice());
                if !dispatch.immediates.is_empty() {
                    let words = &self.immediates[dispatch.immediates.clone()];
                    pass.set_immediates(0, bytemuck::cast_slice(words));
                }
                let [x, y, z] = dispatch.workgroups;
                pass.dispatch_workgroups(x, y, z);
            }
        }
        match run.last() {
            Some(Command::Copy { from, to, bytes }) => {
                encoder.copy_buffer_to_buffer(
                    &from.buffer,
                    from.offset,
                    &to.buffer,
                    to.offset,
                    *bytes,
                );
            }
            Some(Command::Clear { at, bytes }) => {
                encoder.clear_buffer(&at.buffer, at.offset, Some(*bytes));
            }
            _ => {}
        }
    }

    /// Hands the events their times, and returns what the kernels reported.
    pub fn read_receipt(&self, receipt: &[u8]) -> Outcome {
        let (statuses, timestamps) = receipt.split_at(self.status_bytes() as usize);
        for (ticks, &bytes) in self.timestamps.iter().zip(timestamps.as_chunks().0) {
            ticks.get_or_init(|| u64::from_le_bytes(bytes));
        }
        let mut outcome = Outcome::default();
        for (&(stream, _), bytes) in
            self.streams.iter().zip(statuses.chunks(Status::BYTES as usize))
        {
            let status: Status = bytemuck::pod_read_unaligned(bytes);
            outcome.suspended |= status.is_suspended();
            if let Some(failed) = status.failed_launch() {
                let launch = self.launches.iter().find(|&&(id, _)| id == failed);
                let fault = launch.and_then(|(_, variant)| status.fault(variant));
                let garbled = || Error::device("a kernel failed, and its report is garbled");
                outcome.faults.push((stream, fault.unwrap_or_else(garbled)));
            }
        }
        outcome
    }
}
