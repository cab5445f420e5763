//! Where a launch's pointers lie in their windows.

use std::sync::atomic::Ordering;

use super::heap::Heap;
use super::kernel::Lowered;
use crate::compile::Shape;
use crate::ir::heap::{MARGIN, Rooms, RootSource};

/// A room is rounded down to this many bits, so that shaders on disk suit other runs too.
const ROOM_BITS: u32 = 4;

#[derive(Clone, Copy)]
pub struct Pointers<'a> {
    pub kernel: &'a Lowered,
    pub parameters: &'a [u8],
}

impl Pointers<'_> {
    /// Every word that might be a pointer.
    pub fn all(self) -> impl Iterator<Item = (RootSource, u64)> {
        let parameters = (0..self.parameters.len() as u32).step_by(8).map(RootSource::Param);
        parameters.chain([RootSource::ModuleData]).map(move |source| (source, self.address(source)))
    }

    fn address(self, source: RootSource) -> u64 {
        match source {
            RootSource::Param(at) => {
                u64::from_le_bytes(self.parameters.as_chunks().0[at as usize / 8])
            }
            RootSource::ModuleData => self.kernel.module_data.address(),
        }
    }

    /// Where the device keeps the byte that lies a margin before a root.
    pub fn device_address(self, heap: &Heap, source: RootSource) -> u64 {
        let address = self.address(source);
        let window = heap.window_of_root(address);
        heap.device_address(Some(window)) + (address - window.address) - MARGIN as u64
    }

    /// See [`Rooms`].
    pub fn room(self, heap: &Heap, source: RootSource) -> u32 {
        let address = self.address(source);
        let window = heap.window_of_root(address);
        (window.address + window.bytes - address - MARGIN as u64) as u32 & !15
    }

    pub fn have(self, heap: &Heap, rooms: &Rooms) -> bool {
        rooms.iter().all(|(&source, &needed)| needed <= self.room(heap, source))
    }

    /// Lets a new shader assume the room that these pointers have.
    pub fn with_rooms(self, heap: &Heap, shape: Shape) -> Shape {
        if shape.known.is_empty() || self.kernel.is_cramped.load(Ordering::Relaxed) {
            return shape;
        }
        let rounded = |room: u32| room & !(u32::MAX >> room.leading_zeros() >> ROOM_BITS);
        let roots =
            shape.heap.roots.iter().filter(|root| root.arena.count == 1).map(|root| root.source);
        let rooms = roots.map(|source| (source, rounded(self.room(heap, source)))).collect();
        Shape { rooms, ..shape }
    }
}
