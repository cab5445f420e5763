//! What kernels report through their [`status`] words.

use bytemuck::{Pod, Zeroable};

use super::error::{Error, Report, Thread};
use super::finding;
use super::variant::Variant;
use crate::ir::memcheck::Finding;
use crate::ir::memory::status;
use crate::syntax::Diagnostic;

/// The words that the host reads, and then clears, after each submission.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Status([u32; status::FINDING.end as usize]);

/// The flags of [`status::PROGRESS`].
#[derive(Clone, Copy, Default)]
pub struct Progress(u32);

impl Progress {
    pub fn is_suspended(self) -> bool {
        self.0 & status::SUSPENDED != 0
    }

    pub fn has_moved(self) -> bool {
        self.0 & status::MOVED != 0
    }

    pub fn is_spent(self) -> bool {
        self.0 & status::SPENT != 0
    }
}

impl Status {
    pub const BYTES: u64 = size_of::<Self>() as u64;

    fn word(&self, index: u32) -> u32 {
        self.0[index as usize]
    }

    /// The launch that failed, if one did.
    pub fn failed_launch(&self) -> Option<u32> {
        (self.word(status::FAULT) != 0).then(|| self.word(status::LAUNCH))
    }

    pub fn progress(&self) -> Progress {
        Progress(self.word(status::PROGRESS))
    }

    /// Describes the fault, given the shader of the launch that failed.
    pub fn fault(&self, variant: &Variant) -> Option<Error> {
        let Variant { kernel, sources, interface, .. } = variant;
        let lookup = |code: u32| interface.faults.get(code.checked_sub(1)? as usize);
        let fault = lookup(self.word(status::FAULT))?;
        let words = &self.0[status::FINDING.start as usize..];
        let found: Finding = bytemuck::pod_read_unaligned(bytemuck::cast_slice(words));
        let described = finding::describe(&found, fault.kind);
        let thread =
            described.is_some().then_some(Thread { block: found.block, thread: found.thread });
        let (kind, what) = described.unwrap_or((fault.kind, fault.kind.to_string()));
        let mut message = format!("kernel `{kernel}` failed: {what}");

        let is_set =
            |&bit: &u32| self.word(status::DEADLOCK.start + bit / 32) >> (bit % 32) & 1 != 0;
        let waits = (0..32 * status::DEADLOCK.len() as u32)
            .filter(is_set)
            .filter_map(|bit| lookup(interface.first_deadlock + bit))
            .filter(|other| other.kind == fault.kind);
        // In the order of the text, since which of them reported first is a matter of timing.
        let mut places: Vec<_> = waits.chain([fault]).map(|it| it.span).collect();
        places.sort_by_key(|span| span.start);
        places.dedup();
        let mut others: Vec<_> =
            places[1..].iter().map(|&span| sources.locate(span).to_string()).collect();
        others.dedup();
        if !others.is_empty() {
            message += &format!("; others wait at {}", others.join(", "));
        }
        let report = Report::of_fault(sources, Diagnostic::new(places[0], message), thread);
        Some(Error::Fault { kernel: kernel.clone(), kind, report })
    }
}
