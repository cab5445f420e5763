//! The commands of one submission. They are plain data, so recording one costs a caller little.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::backend::{BindGroup, Pipeline, Staged};
use super::error::{Error, Result};
use super::pace::Limits;
use super::paced::Paced;
use super::status::{Progress, Status};
use super::stream::StreamId;
use super::variant::Variant;
use super::witness::Witness;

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
    #[cfg_attr(target_vendor = "apple", expect(dead_code, reason = "only Vulkan asks"))]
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
    /// See [`Backend::has_free_transfers`](super::backend::Backend::has_free_transfers).
    Copy {
        from: Place,
        to: Place,
        bytes: u64,
    },
    /// In whole words.
    Fill {
        at: Place,
        bytes: u64,
        word: u32,
    },
    Timestamp(u32),
}

impl Command {
    pub fn clear(at: Place, bytes: u64) -> Self {
        Self::Fill { at, bytes, word: 0 }
    }
}

/// The GPU's clock at an event, once that has passed.
pub type Ticks = Arc<OnceLock<u64>>;

#[derive(Default)]
pub struct Batch {
    pub serial: u64,
    /// A launch that makes batches of its own, which go out in the place of this one.
    pub paced: Option<Box<Paced>>,
    /// The staging buffers that its copies use.
    pub staging: Vec<Arc<Staged>>,
    commands: Vec<Command>,
    immediates: Vec<u32>,
    arguments: Vec<u8>,
    timestamps: Vec<Ticks>,
    /// The streams that launch here, and their status buffers.
    streams: Vec<(StreamId, wgpu::Buffer)>,
    launches: Vec<Launches>,
    /// The part of a slice's time that its launches are expected to take.
    load: f32,
    /// A witness's counter, and what that should come to.
    witnessed: Option<(wgpu::Buffer, u32)>,
}

/// A run of launches that have one shader.
struct Launches {
    first_id: u32,
    variant: Arc<Variant>,
    /// Those that count toward the batch's load.
    workgroups: u64,
}

/// What a batch's kernels reported.
#[derive(Default)]
pub struct Outcome {
    pub faults: Vec<(StreamId, Error)>,
    /// That of the last stream, which in a batch that may suspend is the only one.
    pub progress: Progress,
}

impl Batch {
    pub fn new(serial: u64) -> Self {
        Self { serial, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty() && self.paced.is_none()
    }

    /// Whether one more command, with its arguments, might not fit or might take too long.
    pub fn is_full(&self) -> bool {
        self.commands.len() >= MAX_COMMANDS
            || self.load >= 1.0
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
        if !self.streams.iter().any(|&(watched, _)| watched == stream) {
            self.streams.push((stream, status.clone()));
        }
        if self.launches.last().is_none_or(|last| !Arc::ptr_eq(&last.variant, variant)) {
            self.launches.push(Launches {
                first_id: id,
                variant: Arc::clone(variant),
                workgroups: 0,
            });
        }
    }

    /// Counts workgroups of the last launch, whose shader has this capacity.
    pub fn load(&mut self, workgroups: u32, capacity: u64) {
        self.load += workgroups as f32 / capacity as f32;
        self.launches.last_mut().into_iter().for_each(|it| it.workgroups += u64::from(workgroups));
    }

    /// Learns from an upper bound on the time that the batch took.
    pub fn raise_capacities(&self, elapsed: Duration, limits: Limits) {
        for Launches { variant, workgroups, .. } in &self.launches {
            variant.capacity.raise(limits.capacity(*workgroups, elapsed));
        }
    }

    pub fn forget_capacities(&self) {
        self.launches.iter().for_each(|it| it.variant.capacity.set(0));
    }

    /// Ends each run of dispatches with one of the witness's.
    pub fn add_witness(&mut self, witness: &Witness) {
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch(_));
        let (mut commands, mut runs) =
            (std::mem::take(&mut self.commands).into_iter().peekable(), 0);
        while let Some(command) = commands.next() {
            let ends_run = is_dispatch(&command) && !commands.peek().is_some_and(is_dispatch);
            self.commands.push(command);
            self.commands.extend(ends_run.then(|| Command::Dispatch(witness.dispatch())));
            runs += u32::from(ends_run);
        }
        self.witnessed = (runs > 0).then(|| (witness.counter.clone(), runs));
    }

    /// The size of the *receipt*, a buffer that brings back each stream's status, any witness's
    /// count, and the timestamps. It travels with the batch, so reading them takes no further round
    /// trip.
    pub fn receipt_bytes(&self) -> u64 {
        self.status_bytes() + u64::from(self.timestamp_count() * wgpu::QUERY_SIZE)
    }

    pub fn status_bytes(&self) -> u64 {
        self.reports().map(|(_, bytes)| bytes).sum()
    }

    fn reports(&self) -> impl Iterator<Item = (&wgpu::Buffer, u64)> {
        let statuses = self.streams.iter().map(|(_, status)| (status, Status::BYTES));
        statuses.chain(self.witnessed.iter().map(|(counter, _)| (counter, Witness::BYTES)))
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
        (0..).zip(self.reports()).flat_map(|(index, (status, bytes))| {
            let to = Place { buffer: receipt.clone(), offset: index * Status::BYTES };
            [
                Command::Copy { from: Place::start(status), to, bytes },
                Command::clear(Place::start(status), bytes),
            ]
        })
    }

    /// Hands the events their times, and returns what the kernels reported.
    pub fn read_receipt(&self, receipt: &[u8]) -> Result<Outcome> {
        let (statuses, timestamps) = receipt.split_at(self.status_bytes() as usize);
        if let Some((_, runs)) = self.witnessed {
            Witness::check(&statuses[statuses.len() - Witness::BYTES as usize..], runs)?;
        }
        for (ticks, &bytes) in self.timestamps.iter().zip(timestamps.as_chunks().0) {
            ticks.get_or_init(|| u64::from_le_bytes(bytes));
        }
        let mut outcome = Outcome::default();
        for (&(stream, _), bytes) in
            self.streams.iter().zip(statuses.chunks(Status::BYTES as usize))
        {
            let status: Status = bytemuck::pod_read_unaligned(bytes);
            outcome.progress = status.progress();
            if let Some(failed) = status.failed_launch() {
                let launch = self.launches.iter().min_by_key(|it| failed.wrapping_sub(it.first_id));
                let fault = launch.and_then(|it| status.fault(&it.variant));
                let garbled = || Error::device("a kernel failed, and its report is garbled");
                outcome.faults.push((stream, fault.unwrap_or_else(garbled)));
            }
        }
        Ok(outcome)
    }
}
