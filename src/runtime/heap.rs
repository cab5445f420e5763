//! Device memory, laid out as [`crate::ir::heap`] says.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use range_alloc::RangeAllocator;
use smallvec::SmallVec;

use super::batch::{Command, Place};
use super::error::{Error, Result};
use super::gpu::Gpu;
use super::recycler::Recycler;
use super::submitter::Submitter;
use crate::ir::heap::{
    ARENA_BITS, GUARD_BYTES, HeapShape, REACH, RootPointer, RootSource, Windows,
};
use crate::target::Target;

/// As CUDA aligns allocations.
const ALIGNMENT: u64 = 256;
const GUARD: u64 = GUARD_BYTES as u64;
const MAX_WINDOWS: u16 = 256;
/// A shader may also bind its arguments, its status and its scratch.
const OTHER_BINDINGS: u32 = 3;
/// The smallest window has room for both guards and some data.
pub const MIN_WINDOW_BITS: u32 = GUARD_BYTES.ilog2() + 2;
/// The first arena outlives its allocations up to this size, so that a loop which allocates and
/// frees does not build it anew each time.
const KEPT_BYTES: u64 = 64 << 20;

pub struct Heap {
    recycler: Recycler,
    base: u64,
    window_bits: u32,
    /// How many windows any shader can bind.
    max_bound: usize,
    /// By the number of the first window.
    arenas: BTreeMap<u16, Arena>,
    /// Takes the failed accesses by device address to a window that does not exist.
    spare: Window,
    /// Counts changes to the set of buffers.
    generation: u64,
}

struct Arena {
    /// The only window of an arena reaches just as far as allocations have needed.
    windows: Vec<Window>,
    /// Hands out addresses.
    allocator: RangeAllocator<u64>,
    _addresses: Reservation,
}

pub struct Window {
    pub buffer: wgpu::Buffer,
    pub address: u64,
    /// Where the device keeps the buffer, or zero if it does not say.
    device_address: u64,
    pub bytes: u64,
}

/// Host addresses that nothing else may take.
struct Reservation {
    _pages: region::Allocation,
}

// SAFETY: the pages are inaccessible, and any thread may unmap them.
unsafe impl Send for Reservation {}

impl Heap {
    pub fn new(gpu: &Gpu, target: &Target) -> Result<Self> {
        // Operating systems leave the addresses above 4 TiB empty. The heaps of one process
        // interleave there, and one that finds a place taken passes over that window number.
        static HEAPS: AtomicU8 = AtomicU8::new(0);
        let turn = u64::from(HEAPS.fetch_add(1, Ordering::Relaxed) % 64);
        let base = (1 << 42) + turn * (REACH + (1 << 32));
        let recycler = Recycler::new(Arc::clone(&gpu.backend));
        let spare = Window::new(0, GUARD, &recycler)?;
        let window_bits = target.window_bits;
        let max_bound = target.max_storage_bindings.saturating_sub(OTHER_BINDINGS) as usize;
        Ok(Self {
            recycler,
            base,
            window_bits,
            max_bound,
            arenas: BTreeMap::new(),
            spare,
            generation: 0,
        })
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Returns the addresses of at least `bytes` bytes, with any contents.
    pub fn allocate(&mut self, bytes: u64, submitter: &Submitter) -> Result<Range<u64>> {
        let out_of_memory = Error::OutOfMemory { bytes };
        if bytes > REACH - 2 * GUARD {
            return Err(out_of_memory);
        }
        let size = bytes.max(1).next_multiple_of(ALIGNMENT);
        // An arena of several windows holds one allocation, so that it goes when that does.
        for arena in self.arenas.values_mut().filter(|arena| arena.windows.len() == 1) {
            let Ok(range) = arena.allocator.allocate_range(size) else { continue };
            let window = &mut arena.windows[0];
            if range.end + GUARD <= window.address + window.bytes {
                return Ok(range);
            }
            match window.grow_past(range.end, &self.recycler, submitter) {
                Ok(()) => {
                    self.generation += 1;
                    return Ok(range);
                }
                Err(error) => {
                    arena.allocator.free_range(range);
                    if !matches!(error, Error::OutOfMemory { .. }) {
                        return Err(error);
                    }
                }
            }
        }
        match self.allocate_in_new_arena(size) {
            Ok(Some(range)) => Ok(range),
            Ok(None) | Err(Error::OutOfMemory { .. }) => Err(out_of_memory),
            Err(error) => Err(error),
        }
    }

    fn allocate_in_new_arena(&mut self, size: u64) -> Result<Option<Range<u64>>> {
        let window_bytes = 1 << self.window_bits;
        // Guards would cost a buffer of whole windows one binding more.
        let guard = if size > window_bytes { 0 } else { GUARD };
        let needed = (size + 2 * guard).next_multiple_of(GUARD);
        let extent = needed.max(window_bytes);
        let Some((first, addresses)) = self.reserve(extent) else { return Ok(None) };

        let start = self.address(first);
        let backed = needed.next_power_of_two().min(extent);
        let windows = (0..backed.div_ceil(window_bytes))
            .map(|index| index * window_bytes)
            .map(|offset| {
                Window::new(start + offset, window_bytes.min(backed - offset), &self.recycler)
            })
            .collect::<Result<_>>()?;
        let mut allocator = RangeAllocator::new(start + guard..start + extent - guard);
        let range = allocator.allocate_range(size).ok();
        self.arenas.insert(first, Arena { windows, allocator, _addresses: addresses });
        self.generation += 1;
        Ok(range)
    }

    /// Finds the first run of free window numbers whose addresses the host has free too.
    fn reserve(&self, extent: u64) -> Option<(u16, Reservation)> {
        let count = u16::try_from(extent.div_ceil(1 << self.window_bits)).ok()?;
        (0..=MAX_WINDOWS.checked_sub(count)?)
            .filter(|&first| (first..first + count).all(|number| self.window(number).is_none()))
            .find_map(|first| {
                let address = std::ptr::without_provenance::<u8>(self.address(first) as usize);
                let pages = region::alloc_at(address, extent as usize, region::Protection::NONE);
                Some((first, Reservation { _pages: pages.ok()? }))
            })
    }

    /// Takes back what [`Self::allocate`] returned.
    pub fn free(&mut self, range: Range<u64>) {
        let first = self.first_window(range.start).expect("the heap gave out this address");
        let arena = self.arenas.get_mut(&first).expect("an arena outlives its allocations");
        arena.allocator.free_range(range);
        let kept = first == 0 && matches!(&arena.windows[..], [only] if only.bytes <= KEPT_BYTES);
        if arena.allocator.is_empty() && !kept {
            for window in self.arenas.remove(&first).into_iter().flat_map(|arena| arena.windows) {
                self.recycler.give_back((window.buffer, window.device_address));
            }
            self.generation += 1;
        }
    }

    fn address(&self, first_window: u16) -> u64 {
        self.base + (u64::from(first_window) << ARENA_BITS)
    }

    fn first_window(&self, address: u64) -> Option<u16> {
        u16::try_from(address.checked_sub(self.base)? >> ARENA_BITS).ok()
    }

    /// Whether an address lies in an arena.
    pub fn holds(&self, address: u64) -> bool {
        let arena = self.first_window(address).and_then(|first| self.arenas.get(&first));
        arena
            .and_then(|it| it.windows.last())
            .is_some_and(|last| address < last.address + last.bytes)
    }

    /// Whether an address lies among those that an arena has reserved on the host.
    pub fn reserves(&self, address: u64) -> bool {
        let is_in = |(&first, arena): (&u16, &Arena)| {
            (self.address(first)..arena.allocator.initial_range().end).contains(&address)
        };
        self.arenas.iter().any(is_in)
    }

    pub fn window(&self, number: u16) -> Option<&Window> {
        let (first, arena) = self.arenas.range(..=number).next_back()?;
        arena.windows.get(usize::from(number - first))
    }

    pub fn device_address(&self, window: Option<&Window>) -> u64 {
        window.unwrap_or(&self.spare).device_address
    }

    /// Where an allocated byte lies.
    pub fn place(&self, address: u64) -> Place {
        let first = self.first_window(address).expect("the heap gave out this address");
        let index = (address - self.address(first)) >> self.window_bits;
        let window = &self.arenas[&first].windows[index as usize];
        Place { buffer: window.buffer.clone(), offset: address - window.address }
    }

    /// The heap as a launch sees it, given the words that might be pointers.
    pub fn shape(&self, candidates: impl Iterator<Item = (RootSource, u64)>) -> HeapShape {
        let root = |(source, address)| {
            let first = self.first_window(address)?;
            let arena = self.arenas.get(&first)?;
            let is_inside = match &arena.windows[..] {
                [only] => (GUARD..=only.bytes - GUARD).contains(&(address - only.address)),
                _ => self.holds(address),
            };
            let arena = arena.numbers(first);
            is_inside.then_some(RootPointer { source, arena, aligned: address % 16 == 0 })
        };
        let (mut windows, mut roots) = (SmallVec::new(), SmallVec::new());
        candidates.filter_map(root).for_each(|root| roots.push(root));
        let last = self.arenas.last_key_value();
        match last.map_or(0, |(first, arena)| first + arena.windows.len() as u16) {
            // Rounding spares a few compilations, but larger heaps need every binding.
            end @ ..=4 => windows.extend(0..end.next_power_of_two()),
            _ => windows
                .extend(self.arenas.iter().flat_map(|(&first, it)| it.numbers(first).numbers())),
        }
        let needs_roots = windows.len() > self.max_bound;
        HeapShape { windows, roots, needs_roots, has_chunks: false }
    }

    /// For an address that [`Self::shape`] takes for a root, in an arena of one window.
    pub fn window_of_root(&self, address: u64) -> &Window {
        let window = self.first_window(address).and_then(|number| self.window(number));
        window.expect("a root lies in a window")
    }
}

impl Arena {
    fn numbers(&self, first: u16) -> Windows {
        Windows { first, count: self.windows.len() as u16 }
    }
}

impl Window {
    fn new(address: u64, bytes: u64, recycler: &Recycler) -> Result<Self> {
        let (buffer, device_address) = recycler.take(bytes)?;
        Ok(Self { buffer, address, device_address, bytes })
    }

    /// Moves to a larger buffer. Work recorded before runs on the old one, and then it is copied.
    fn grow_past(&mut self, end: u64, recycler: &Recycler, submitter: &Submitter) -> Result<()> {
        let grown =
            Self::new(self.address, (end + GUARD - self.address).next_power_of_two(), recycler)?;
        submitter.record()?.batch().push(Command::Copy {
            from: Place { buffer: self.buffer.clone(), offset: GUARD },
            to: Place { buffer: grown.buffer.clone(), offset: GUARD },
            bytes: self.bytes - 2 * GUARD,
        });
        *self = grown;
        Ok(())
    }
}
