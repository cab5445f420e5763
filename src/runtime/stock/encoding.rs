//! A batch as wgpu's commands. wgpu places the barriers.

use super::Stock;
use crate::runtime::batch::{Batch, Command};

impl Stock {
    /// The batch must be the queue's next submission.
    pub(super) fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        batch: &Batch,
        receipt: Option<&wgpu::Buffer>,
    ) {
        if !batch.argument_bytes().is_empty() {
            self.queue.write_buffer(&self.arguments, 0, batch.argument_bytes());
        }
        for run in batch.commands().split_inclusive(|it| !matches!(it, Command::Dispatch(_))) {
            self.encode_pass(encoder, batch, run);
            encode_transfer(encoder, &run[run.len() - 1]);
        }

        let Some(receipt) = receipt else { return };
        batch.status_commands(receipt).for_each(|command| encode_transfer(encoder, &command));
        if let (Some((queries, resolved)), count @ 1..) = (&self.clock, batch.timestamp_count()) {
            encoder.resolve_query_set(queries, 0..count, resolved, 0);
            let offset = batch.status_bytes();
            let bytes = batch.receipt_bytes() - offset;
            encoder.copy_buffer_to_buffer(resolved, 0, receipt, offset, bytes);
        }
    }

    /// Encodes the dispatches that a run starts with, and the timestamp that may end it.
    fn encode_pass(&self, encoder: &mut wgpu::CommandEncoder, batch: &Batch, run: &[Command]) {
        // The end of a pass is the one place where every device can take a timestamp.
        let timestamp_writes = match (run.last(), &self.clock) {
            (Some(&Command::Timestamp(index)), Some((query_set, _))) => {
                Some(wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: None,
                    end_of_pass_write_index: Some(index),
                })
            }
            _ if matches!(run[0], Command::Dispatch(_)) => None,
            _ => return,
        };
        let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        for command in run {
            let Command::Dispatch(dispatch) = command else { break };
            let group: &wgpu::BindGroup = dispatch.bind_group.get();
            pass.set_pipeline(dispatch.pipeline.get());
            pass.set_bind_group(0, group, dispatch.arguments.as_slice());
            if !dispatch.immediates.is_empty() {
                pass.set_immediates(0, batch.immediate_bytes(dispatch));
            }
            let [x, y, z] = dispatch.workgroups;
            pass.dispatch_workgroups(x, y, z);
        }
    }
}

fn encode_transfer(encoder: &mut wgpu::CommandEncoder, command: &Command) {
    match command {
        Command::Copy { from, to, bytes } => {
            encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, *bytes);
        }
        Command::Fill { at, bytes, word } => {
            assert_eq!(*word, 0, "wgpu only clears");
            encoder.clear_buffer(&at.buffer, at.offset, Some(*bytes));
        }
        Command::Dispatch(_) | Command::Timestamp(_) => {}
    }
}
