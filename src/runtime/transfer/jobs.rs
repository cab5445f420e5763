//! The dispatches of the shaders in `shaders/runtime/`, each of which stays within one window on
//! either side.

use std::sync::OnceLock;

use super::{Rows, WORD};
use crate::runtime::backend::{Binding, Layout, Pipeline};
use crate::runtime::batch::{Command, Dispatch, Place};
use crate::runtime::device::Context;
use crate::runtime::error::{Error, Result};
use crate::runtime::gpu::wgsl_code;
use crate::runtime::resources::Resources;

const THREADS: u64 = 256;
const MAX_WORKGROUPS: u64 = 1 << 15;
/// What a workgroup of `run.wgsl` writes.
const RUN_BYTES_PER_WORKGROUP: u64 = THREADS * 4 * WORD;
pub const MAX_RUN_BYTES: u64 = RUN_BYTES_PER_WORKGROUP * MAX_WORKGROUPS;
/// A thread of `rows.wgsl` writes one word.
pub const MAX_ROWS_WORDS: u64 = THREADS * MAX_WORKGROUPS;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shader {
    Fill,
    RunWithin,
    RunBetween,
    RowsWithin,
    RowsBetween,
}

/// The pipeline of each [`Shader`], built on first use.
#[derive(Default)]
pub struct Pipelines([OnceLock<Result<Pipeline>>; 5]);

/// Where the bytes of a run come from.
pub enum Source<'a> {
    Heap(&'a Place),
    /// Words that repeat, from the one that holds the first byte.
    Pattern(&'a [u8]),
}

struct Job<'a> {
    shader: Shader,
    to: &'a Place,
    from: &'a Place,
    /// The shader's `Job`, and what ends it.
    fields: &'a [u64],
    pattern: &'a [u8],
    workgroups: u64,
}

impl Shader {
    fn text(self) -> &'static str {
        macro_rules! files {
            ($($file:literal),*) => {
                concat!($(include_str!(concat!("../../../shaders/runtime/", $file, ".wgsl"))),*)
            };
        }
        match self {
            Self::Fill => files!("transfer", "run", "fill"),
            Self::RunWithin => files!("transfer", "run", "copy", "within_buffer"),
            Self::RunBetween => files!("transfer", "run", "copy", "between_buffers"),
            Self::RowsWithin => files!("transfer", "rows", "copy", "within_buffer"),
            Self::RowsBetween => files!("transfer", "rows", "copy", "between_buffers"),
        }
    }

    /// How many windows it binds, after its job.
    fn windows(self) -> usize {
        if matches!(self, Self::RunBetween | Self::RowsBetween) { 2 } else { 1 }
    }
}

impl Context {
    pub(super) fn write_run(
        &self,
        resources: &mut Resources,
        to: &Place,
        bytes: u64,
        source: Source,
    ) -> Result<()> {
        let (shader, from, source, pattern) = match source {
            Source::Pattern(pattern) => (Shader::Fill, to, pattern.len() as u64 / WORD, pattern),
            Source::Heap(from) => {
                let is_within = from.buffer == to.buffer;
                let shader = if is_within { Shader::RunWithin } else { Shader::RunBetween };
                (shader, from, from.offset, &[][..])
            }
        };
        let workgroups = (to.offset % WORD + bytes).div_ceil(RUN_BYTES_PER_WORKGROUP);
        let fields = &[to.offset, bytes, source];
        self.dispatch(resources, &Job { shader, to, from, fields, pattern, workgroups })
    }

    pub(super) fn write_rows(&self, resources: &mut Resources, rows: &Rows) -> Result<()> {
        let [from, to] = &[rows.from, rows.to].map(|side| resources.heap().place(side.address));
        let is_within = from.buffer == to.buffer;
        let shader = if is_within { Shader::RowsWithin } else { Shader::RowsBetween };
        let ([width, height, depth], words) = (rows.extent, rows.words_per_row());
        // Rows that share a word must not be written at once. Those four apart never do.
        let step = if rows.to.is_aligned() { 1 } else { WORD };
        let count = height * depth;
        (0..step.min(count)).try_for_each(|first| {
            let (corner, which) =
                ([to.offset, width, from.offset, words], [height, count, first, step]);
            let fields = [&corner[..], &rows.to.pitches, &rows.from.pitches, &which];
            let workgroups = ((count - first).div_ceil(step) * words).div_ceil(THREADS);
            let job = Job { shader, to, from, fields: &fields.concat(), pattern: &[], workgroups };
            self.dispatch(resources, &job)
        })
    }

    fn dispatch(&self, resources: &mut Resources, job: &Job) -> Result<()> {
        let pipeline = self.pipeline(job.shader)?;
        let places = [job.to, job.from].into_iter().take(job.shader.windows());
        let windows = places.map(|place| place.buffer.clone()).collect();
        let bind_group = resources.bind_transfer(job.shader, pipeline, windows, &self.submitter)?;
        let mut recorder = self.submitter.record()?;
        let batch = recorder.batch();
        let arguments = batch.arguments(|arguments| {
            arguments.extend(job.fields.iter().flat_map(|&field| (field as u32).to_le_bytes()));
            arguments.extend_from_slice(job.pattern);
        });
        let dispatch = Dispatch::new(pipeline.clone(), bind_group, [job.workgroups as u32, 1, 1]);
        batch.push(Command::Dispatch(Dispatch { arguments: Some(arguments), ..dispatch }));
        Ok(())
    }

    fn pipeline(&self, shader: Shader) -> Result<&Pipeline> {
        let build = || {
            let code = wgsl_code(shader.text(), self.target.finishing.as_ref())?;
            let windows = std::iter::repeat_n(Binding::Writable, shader.windows());
            let bindings = [Binding::Arguments].into_iter().chain(windows).collect();
            let layout = Layout { bindings, immediate_bytes: 0 };
            // SAFETY: the shaders stay within their job's ranges, and each range lies in one
            // window.
            unsafe { self.gpu.backend.pipeline("transfer", code, &layout) }
        };
        self.transfers.0[shader as usize].get_or_init(build).as_ref().map_err(Error::clone)
    }
}
