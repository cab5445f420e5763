//! mimalloc, kept to few size classes. With glibc's allocator, a quarter of the time to compile goes
//! to it and to page faults.
//!
//! Each class in use takes up to 512 KiB of a huge page, which the system must clear. Growing vectors
//! would pass through them all, and have it clear several times the memory that a short run uses.

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Coarse = Coarse;

struct Coarse;

/// Smaller blocks are too many to pad, and larger ones have no class.
fn rounded(size: usize) -> usize {
    if (256..128 << 10).contains(&size) { size.next_power_of_two() } else { size }
}

fn padded(layout: Layout) -> Layout {
    Layout::from_size_align(rounded(layout.size()), layout.align()).unwrap_or(layout)
}

// SAFETY: each call about a block passes on the same layout, which is at least the caller's.
unsafe impl GlobalAlloc for Coarse {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe { MiMalloc.alloc(padded(layout)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe { MiMalloc.alloc_zeroed(padded(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { MiMalloc.dealloc(block, padded(layout)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        unsafe { MiMalloc.realloc(block, padded(layout), rounded(size)) }
    }
}
