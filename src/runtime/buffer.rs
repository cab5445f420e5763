//! Typed handles on device memory.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use super::device::Context;
use super::error::{Error, Result};
use super::lock;

/// A run of elements in device memory.
///
/// Clones, slices and casts share the memory, which is freed with the last of them. Work that is
/// already on a stream then still runs as if it were not.
///
/// ```
/// let stream = anywarp::Device::new()?.stream();
/// let words = stream.alloc_zeros::<u16>(3)?;
/// stream.fill(&words.slice(1..)?, 0x0201)?;
/// assert_eq!(stream.download(&words.cast::<u8>()?)?, [0, 0, 1, 2, 1, 2]);
/// # Ok::<(), anywarp::Error>(())
/// ```
#[derive(Clone)]
pub struct Buffer<T> {
    allocation: Arc<Allocation>,
    address: u64,
    len: usize,
    element: PhantomData<fn() -> T>,
}

struct Allocation {
    context: Arc<Context>,
    addresses: Range<u64>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        lock(&self.context.resources).free(self.addresses.clone());
    }
}

impl<T: Pod> Buffer<T> {
    /// The contents are whatever the memory last held.
    pub(super) fn allocate(context: &Arc<Context>, len: usize) -> Result<Self> {
        let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
        let addresses = lock(&context.resources).allocate(bytes, &context.submitter)?;
        let address = addresses.start;
        let allocation = Arc::new(Allocation { context: Arc::clone(context), addresses });
        Ok(Self { allocation, address, len, element: PhantomData })
    }

    /// As [`Self::allocate`], but zeroed to the end of the allocation, which wgpu can clear.
    pub(super) fn allocate_zeroed(context: &Arc<Context>, len: usize) -> Result<Self> {
        let buffer = Self::allocate(context, len)?;
        let Range { start, end } = buffer.allocation.addresses;
        context.fill(start, end - start, &[0])?;
        Ok(buffer)
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.allocation.context
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of all the elements.
    pub fn size_in_bytes(&self) -> u64 {
        (self.len * size_of::<T>()) as u64
    }

    /// The pointer that kernels use for the first element. It stays the same while the buffer
    /// lives, and a new buffer's is a multiple of 256.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// A handle on some of the elements.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let message =
                format!("{start}..{end} is no range in a buffer of {} elements", self.len);
            return Err(Error::InvalidArgument(message));
        }
        Ok(self.view(self.address + (start * size_of::<T>()) as u64, end - start))
    }

    /// A handle on the same bytes as elements of another type, which must divide them evenly.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let (bytes, element) = (self.len * size_of::<T>(), size_of::<U>());
        if bytes.checked_rem(element) != Some(0) {
            let message = format!("{bytes} bytes do not divide into elements of {element}");
            return Err(Error::InvalidArgument(message));
        }
        Ok(self.view(self.address, bytes / element))
    }

    fn view<U>(&self, address: u64, len: usize) -> Buffer<U> {
        Buffer { allocation: Arc::clone(&self.allocation), address, len, element: PhantomData }
    }
}

impl<T> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{}; {}] at {:#x}", std::any::type_name::<T>(), self.len, self.address)
    }
}

/// A value for a kernel's parameter: any [`Pod`], or a [`Buffer`], which passes its address.
pub trait Argument {
    /// The parameter's bytes.
    fn bytes(&self) -> &[u8];
}

impl<T: Pod> Argument for T {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T> Argument for Buffer<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&self.address)
    }
}
