//! The buffers that kernels bind, and the bind groups made of them.

use std::collections::hash_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::backend::{BindGroup, Pipeline};
use super::error::{Error, Result};
use super::gpu::Gpu;
use super::heap::Heap;
use super::ledger::Ledger;
use super::stream::StreamId;
use super::submitter::Submitter;
use super::transfer::Shader;
use super::variant::Variant;
use crate::compile::Resource;
use crate::ir::heap::{GUARD_BYTES, HeapShape, RootSource};
use crate::ir::memcheck::INDEX_ENTRY_BYTES;
use crate::ir::memory::STATUS_BYTES;
use crate::ir::service::UNIT_BYTES;
use crate::target::{Options, Target};

pub struct Resources {
    gpu: Gpu,
    heap: Heap,
    /// Only for the memory checker.
    ledger: Option<Ledger>,
    /// The heap of `malloc`, once a kernel uses it.
    chunks: Option<Range<u64>>,
    may_overlap: bool,
    scratch: Option<wgpu::Buffer>,
    scratch_address: u64,
    /// Each stream has a status buffer of its own, so that no fault hides another stream's.
    streams: FxHashMap<StreamId, StreamBindings>,
    transfers: FxHashMap<(Shader, Vec<wgpu::Buffer>), BindGroup>,
}

struct StreamBindings {
    status: wgpu::Buffer,
    groups: FxHashMap<Vec<Resource>, BindGroup>,
}

impl Resources {
    pub fn new(gpu: &Gpu, target: &Target, options: &Options) -> Result<Self> {
        let heap = Heap::new(gpu, target)?;
        Ok(Self {
            gpu: gpu.clone(),
            heap,
            ledger: options.memcheck.then(Ledger::default),
            chunks: None,
            may_overlap: target.overlapping_bindings,
            scratch: None,
            scratch_address: 0,
            streams: FxHashMap::default(),
            transfers: FxHashMap::default(),
        })
    }

    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    pub fn allocate(&mut self, bytes: u64, submitter: &Submitter) -> Result<Range<u64>> {
        let mut attempt = || {
            self.change_heap(|heap, ledger| match ledger {
                Some(ledger) => ledger.allocate(heap, bytes, submitter),
                None => heap.allocate(bytes, submitter),
            })
        };
        match attempt() {
            // Unfinished work may be all that still holds the buffers of a freed arena.
            Err(Error::OutOfMemory { .. }) => {
                submitter.wait(submitter.ticket()).and_then(|()| attempt())
            }
            allocated => allocated,
        }
    }

    /// Allocates the heap of `malloc`, with room for the memory checker's index. Returns its
    /// address and size.
    pub fn allocate_chunks(&mut self, bytes: u64, submitter: &Submitter) -> Result<(u64, u64)> {
        let entry_bytes = if self.ledger.is_some() { INDEX_ENTRY_BYTES } else { 0 };
        let bytes = bytes.div_ceil(UNIT_BYTES.into()) * u64::from(UNIT_BYTES + entry_bytes);
        let range = self.allocate(bytes, submitter)?;
        Ok((self.chunks.insert(range).start, bytes))
    }

    pub fn free_chunks(&mut self) {
        if let Some(range) = self.chunks.take() {
            self.free(range);
        }
    }

    pub fn free(&mut self, range: Range<u64>) {
        self.change_heap(|heap, ledger| match ledger {
            Some(ledger) => ledger.free(heap, range),
            None => heap.free(range),
        });
    }

    /// The memory checker's table, if it has changed.
    pub fn take_allocations(&mut self) -> Option<Vec<[u64; 2]>> {
        self.ledger.as_mut()?.take_changes(self.chunks.as_ref().map_or(0, |it| it.start))
    }

    /// The heap as a launch sees it. The memory checker holds a pointer to its allocation, so for
    /// it only a pointer that is in one counts.
    pub fn shape(&self, candidates: impl Iterator<Item = (RootSource, u64)>) -> HeapShape {
        let counts = |address| self.ledger.as_ref().is_none_or(|ledger| ledger.is_live(address));
        let has_chunks = self.ledger.is_some() && self.chunks.is_some();
        let roots = candidates.filter(|&(_, address)| counts(address));
        HeapShape { has_chunks, ..self.heap.shape(roots) }
    }

    fn change_heap<T>(&mut self, change: impl FnOnce(&mut Heap, Option<&mut Ledger>) -> T) -> T {
        let before = self.heap.generation();
        let value = change(&mut self.heap, self.ledger.as_mut());
        if self.heap.generation() != before {
            self.forget_bind_groups();
        }
        value
    }

    fn forget_bind_groups(&mut self) {
        self.streams.values_mut().for_each(|stream| stream.groups.clear());
        self.transfers.clear();
    }

    pub fn forget_stream(&mut self, stream: StreamId) {
        self.streams.remove(&stream);
    }

    /// Makes the scratch buffer at least this large.
    pub fn reserve_scratch(&mut self, bytes: u64) -> Result<()> {
        if self.scratch.as_ref().map_or(0, wgpu::Buffer::size) < bytes {
            let (buffer, address) =
                self.gpu.backend.addressed_storage("scratch", bytes.next_power_of_two())?;
            (self.scratch, self.scratch_address) = (Some(buffer), address);
            self.forget_bind_groups();
        }
        Ok(())
    }

    pub fn scratch_address(&self) -> u64 {
        self.scratch_address
    }

    pub fn scratch(&self) -> Option<wgpu::Buffer> {
        self.scratch.clone()
    }

    /// The bind group for a shader that takes arguments and then these windows of the heap.
    pub fn bind_transfer(
        &mut self,
        shader: Shader,
        pipeline: &Pipeline,
        windows: Vec<wgpu::Buffer>,
        submitter: &Submitter,
    ) -> Result<BindGroup> {
        Ok(match self.transfers.entry((shader, windows)) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let windows = entry.key().1.iter().map(wgpu::Buffer::as_entire_buffer_binding);
                let buffers = [submitter.arguments()].into_iter().chain(windows);
                let group = self.gpu.bind_group(pipeline, buffers)?;
                entry.insert(group).clone()
            }
        })
    }

    /// The bind group for a launch, and the stream's status buffer. Scratch must be reserved.
    pub fn bind(
        &mut self,
        stream: StreamId,
        variant: &Variant,
        submitter: &Submitter,
    ) -> Result<(BindGroup, wgpu::Buffer)> {
        let StreamBindings { status, groups } = match self.streams.entry(stream) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(StreamBindings {
                status: self.gpu.backend.storage("status", STATUS_BYTES.into())?,
                groups: FxHashMap::default(),
            }),
        };
        let resources = &variant.interface.bindings;
        if let Some(group) = groups.get(resources) {
            return Ok((group.clone(), status.clone()));
        }

        let buffer = |resource: &Resource| match *resource {
            Resource::Window(number) => match self.heap.window(number) {
                Some(window) => Ok(window.buffer.clone()),
                // One spare for each slot, because Metal lets no two bindings overlap.
                None => self.gpu.backend.storage("spare", GUARD_BYTES.into()),
            },
            Resource::Status => Ok(status.clone()),
            Resource::Arguments => Ok(submitter.arguments().buffer.clone()),
            Resource::Scratch => Ok(self.scratch.clone().expect("scratch was reserved")),
        };
        let buffers = resources.iter().map(buffer).collect::<Result<Vec<_>>>()?;
        // wgpu does not check this.
        let is_bound_once = |index: usize| !buffers[..index].contains(&buffers[index]);
        assert!(self.may_overlap || (0..buffers.len()).all(is_bound_once), "two bindings overlap");
        let bindings = resources.iter().zip(&buffers).map(|(resource, buffer)| match resource {
            Resource::Arguments => submitter.arguments(),
            _ => buffer.as_entire_buffer_binding(),
        });
        let group = self.gpu.bind_group(&variant.pipeline, bindings)?;
        groups.insert(resources.clone(), group.clone());
        Ok((group, status.clone()))
    }
}
