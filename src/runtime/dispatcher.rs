//! Records the dispatches of one launch.

use std::sync::Arc;

use super::backend::BindGroup;
use super::batch::{Batch, Command, Dispatch, Place};
use super::grid::Slice;
use super::stream::StreamId;
use super::variant::Variant;
use crate::compile::Resource;
use crate::ir::Input;

/// What a launch's dispatches have in common.
pub struct Dispatcher {
    pub stream: StreamId,
    pub id: u32,
    pub variant: Arc<Variant>,
    pub bind_group: BindGroup,
    pub status: wgpu::Buffer,
    /// The scratch, if each slice must find it zero.
    pub cleared_scratch: Option<wgpu::Buffer>,
    pub may_overlap: bool,
}

/// What they differ in.
#[derive(Clone, Copy)]
pub struct Step {
    pub slice: Slice,
    /// See [`Input::Resumed`].
    pub resumed: u32,
    pub budget: u32,
}

impl Step {
    fn value(self, input: Input) -> Option<u32> {
        Some(match input {
            Input::FirstBlock(axis) => self.slice.first_block[axis as usize],
            Input::FoldWidth => self.slice.fold_width,
            Input::DispatchDim(axis) => self.slice.workgroups[axis as usize],
            Input::Resumed => self.resumed,
            Input::Budget => self.budget,
            _ => return None,
        })
    }
}

impl Dispatcher {
    /// `words` has a value for each of the shader's inputs, of which the step replaces its own.
    pub fn record(&self, batch: &mut Batch, step: Step, parameters: &[u8], words: &[u32]) {
        let interface = &self.variant.interface;
        if let (Some(scratch), 0) = (&self.cleared_scratch, step.resumed) {
            let bytes = u64::from(step.slice.count()) * u64::from(interface.scratch_bytes);
            batch.push(Command::clear(Place::start(scratch), bytes));
        }
        let inputs = interface.inputs.iter().zip(words);
        let mut words = inputs.map(|(&input, &word)| step.value(input).unwrap_or(word));
        let immediates = batch.immediates(words.by_ref().take(interface.immediates));
        let arguments = interface.bindings.contains(&Resource::Arguments).then(|| {
            batch.arguments(|bytes| {
                bytes.extend_from_slice(parameters);
                bytes.extend(words.flat_map(u32::to_le_bytes));
            })
        });
        batch.watch(self.stream, &self.status, self.id, &self.variant);
        batch.push(Command::Dispatch(Dispatch {
            pipeline: self.variant.pipeline.clone(),
            bind_group: self.bind_group.clone(),
            workgroups: step.slice.workgroups,
            immediates,
            arguments,
            may_overlap: self.may_overlap,
        }));
    }
}
