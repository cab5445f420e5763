//! Allocating for the memory checker: this leaves gaps between allocations, holds freed ones back,
//! and lists them all in the [table](crate::ir::memcheck) that shaders search.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::error::{Error, Result};
use super::heap::Heap;
use super::submitter::Submitter;
use crate::ir::memcheck::{ENTRY_BYTES, MIN_GAP_BYTES};
use crate::ir::service::Service;

/// Between the least and this, the gap after an allocation is as large as the allocation.
const MAX_GAP_BYTES: u64 = 1 << 20;
/// Freed memory is handed out again once this much has been freed after it.
const HELD_BYTES: u64 = 64 << 20;
/// The table also has a count, and an allocation at address zero.
const MAX_ALLOCATIONS: usize = (Service::Allocations.bytes() / ENTRY_BYTES) as usize - 2;

#[derive(Default)]
pub struct Ledger {
    /// By address.
    allocations: BTreeMap<u64, Allocation>,
    /// The addresses of those that are freed, oldest first.
    held: VecDeque<u64>,
    held_bytes: u64,
    is_published: bool,
}

struct Allocation {
    bytes: u64,
    /// Where its gap ends.
    end: u64,
    is_freed: bool,
}

impl Ledger {
    /// Whether an address lies in a live allocation, or just past one.
    pub fn is_live(&self, address: u64) -> bool {
        let below = self.allocations.range(..=address).next_back();
        below.is_some_and(|(start, it)| !it.is_freed && address - start <= it.bytes)
    }

    pub fn allocate(
        &mut self,
        heap: &mut Heap,
        bytes: u64,
        submitter: &Submitter,
    ) -> Result<Range<u64>> {
        if self.allocations.len() == MAX_ALLOCATIONS && !self.release_oldest(heap) {
            let message =
                format!("the memory checker follows at most {MAX_ALLOCATIONS} allocations");
            return Err(Error::Unsupported(message));
        }
        let padded = bytes.saturating_add(bytes.clamp(MIN_GAP_BYTES.into(), MAX_GAP_BYTES));
        let Range { start, end } = loop {
            match heap.allocate(padded, submitter) {
                Err(Error::OutOfMemory { .. }) if self.release_oldest(heap) => {}
                Err(Error::OutOfMemory { .. }) => return Err(Error::OutOfMemory { bytes }),
                result => break result?,
            }
        };
        self.allocations.insert(start, Allocation { bytes, end, is_freed: false });
        self.is_published = false;
        Ok(start..end)
    }

    pub fn free(&mut self, heap: &mut Heap, range: Range<u64>) {
        let allocation = self.allocations.get_mut(&range.start).expect("the ledger gave this out");
        allocation.is_freed = true;
        self.is_published = false;
        self.held.push_back(range.start);
        self.held_bytes += range.end - range.start;
        while self.held_bytes - (self.allocations[&self.held[0]].end - self.held[0]) > HELD_BYTES {
            self.release_oldest(heap);
        }
    }

    /// Returns whether any was held.
    fn release_oldest(&mut self, heap: &mut Heap) -> bool {
        let oldest = self.held.pop_front().and_then(|start| self.allocations.remove_entry(&start));
        let Some((start, Allocation { end, .. })) = oldest else { return false };
        self.held_bytes -= end - start;
        self.is_published = false;
        heap.free(start..end);
        true
    }

    /// The table, unless it is as it was the last time.
    pub fn take_changes(&mut self, malloc_heap: u64) -> Option<Vec<[u64; 2]>> {
        if std::mem::replace(&mut self.is_published, true) {
            return None;
        }
        let entry = |(&start, it): (&u64, &Allocation)| {
            [start, if it.is_freed { !it.bytes } else { it.bytes }]
        };
        let head = [[self.allocations.len() as u64 + 1, malloc_heap], [0, 0]];
        Some(head.into_iter().chain(self.allocations.iter().map(entry)).collect())
    }
}
