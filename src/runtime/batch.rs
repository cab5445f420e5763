//! The commands of one submission. They are plain data, so recording one costs a caller little.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::backend::{BindGroup, Pipeline, Staged};
use super::error::Error;
use super::status::Status;
use super::stream::StreamId;
use super::variant::Variant;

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

impl Place {
    pub fn start(buffer: &wgpu::Buffer) -> Self {
        Self { buffer: buffer.clone(), offset: 0 }
    }
}

pub struct Dispatch {
    pub pipeline: Pipeline,
    pub bind_group: BindGroup,
    pub workgroups: [u32; 3],
    /// From [`Batch::immediates`].
    pub immediates: Range<usize>,
    /// From [`Batch::arguments`].
    pub arguments: Option<u32>,
    /// Whether it may start while the dispatches just before it still run.
    pub may_overlap: bool,
}

impl Dispatch {
    /// One with no immediates or arguments.
    pub fn new(pipeline: Pipeline, bind_group: BindGroup, workgroups: [u32; 3]) -> Self {
        let (immediates, arguments, may_overlap) = Default::default();
        Self { pipeline, bind_group, workgroups, immediates, arguments, may_overlap }
    }
}

pub enum Command {
    Dispatch(Dispatch),
    /// Between two buffers, at the backend's alignment.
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

#[derive(Default)]
pub struct Batch {
    pub serial: u64,
    /// Whether this runs once for each time that the batch before it, or itself, ends suspended.
    pub resumes: bool,
    /// The staging buffers that its copies use.
    pub staging: Vec<Arc<dyn Staged>>,
    commands: Vec<Command>,
    immediates: Vec<u32>,
    arguments: Vec<u8>,
    timestamps: Vec<Ticks>,
    /// The streams that launch here, and their status buffers.
    streams: Vec<(StreamId, wgpu::Buffer)>,
    /// The first of each run of launches that have one shader.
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
        if self.launches.last().is_none_or(|(_, last)| !Arc::ptr_eq(last, variant)) {
            self.launches.push((id, Arc::clone(variant)));
        }
    }

    pub fn watches(&self, stream: StreamId) -> bool {
        self.streams.iter().any(|&(watched, _)| watched == stream)
    }

    /// The size of the *receipt*, a buffer that brings back each stream's status and then the
    /// timestamps. It travels with the batch, so reading them takes no further round trip.
    pub fn receipt_bytes(&self) -> u64 {
        self.status_bytes() + u64::from(self.timestamp_count() * wgpu::QUERY_SIZE)
    }

    pub fn status_bytes(&self) -> u64 {
        self.streams.len() as u64 * Status::BYTES
    }

    pub fn timestamp_count(&self) -> u32 {
        self.timestamps.len() as u32
    }

    pub fn commands(&self) -> &[Command] {
        &self.commands
    }

    pub fn immediate_bytes(&self, dispatch: &Dispatch) -> &[u8] {
        bytemuck::cast_slice(&self.immediates[dispatch.immediates.clone()])
    }

    /// What the argument buffer must hold before the first command.
    pub fn argument_bytes(&self) -> &[u8] {
        &self.arguments
    }

    /// The commands that end the batch: they move each stream's status to the receipt.
    pub fn status_commands(&self, receipt: &wgpu::Buffer) -> impl Iterator<Item = Command> {
        (0..).zip(&self.streams).flat_map(|(index, (_, status))| {
            let to = Place { buffer: receipt.clone(), offset: index * Status::BYTES };
            [
                Command::Copy { from: Place::start(status), to, bytes: Status::BYTES },
                Command::Clear { at: Place::start(status), bytes: Status::BYTES },
            ]
        })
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
                let launch =
                    self.launches.iter().min_by_key(|(first, _)| failed.wrapping_sub(*first));
                let fault = launch.and_then(|(_, variant)| status.fault(variant));
                let garbled = || Error::device("a kernel failed, and its report is garbled");
                outcome.faults.push((stream, fault.unwrap_or_else(garbled)));
            }
        }
        outcome
    }
}
