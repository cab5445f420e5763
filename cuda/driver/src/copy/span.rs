//! Runs of bytes, on whichever side they lie.

use std::sync::Arc;

use abi::Result;
use anywarp::Buffer;
use anywarp::internal::runtime::Pinned;

use crate::context::{Context, current};
use crate::mirror::host_bytes;
use crate::{memory, require, status};

#[derive(Clone)]
pub enum Span {
    /// Memory that the program lends, and its length.
    Host(u64, usize),
    /// The same, for memory that the device may still be copying.
    Pinned(Arc<Context>, Pinned, u64, usize),
    Device(Arc<Context>, Buffer<u8>),
}

impl Span {
    /// Memory that both sides see is used through the host's copy, brought up to date.
    pub fn new(address: u64, bytes: usize, must_be_known: bool) -> Result<Self> {
        let Some(allocation) = memory::find(address) else {
            require(!must_be_known && address != 0 && !current()?.device.reserves(address))?;
            return Ok(Self::Host(address, bytes));
        };
        let (context, offset) = (allocation.context, (address - allocation.start) as usize);
        require(bytes <= allocation.bytes - offset)?;
        match (allocation.host, allocation.buffer, allocation.direct) {
            (None, Some(buffer), _) => {
                Ok(Self::Device(context, buffer.slice(offset..offset + bytes).map_err(status)?))
            }
            (Some(host), Some(_), _) => {
                context.show_results().map(|()| Self::Host(host + offset as u64, bytes))
            }
            (_, None, Some(pinned)) => Ok(Self::Pinned(context, pinned, address, bytes)),
            (_, None, None) => Ok(Self::Host(address, bytes)),
        }
    }

    /// The same bytes, with pinned ones as the host's own once the device has done with them.
    pub fn settled(&self) -> Result<Self> {
        let &Self::Pinned(ref context, _, address, bytes) = self else { return Ok(self.clone()) };
        context.synchronize().map(|()| Self::Host(address, bytes))
    }

    pub fn is_mirrored(&self) -> bool {
        let &Self::Pinned(_, _, address, _) = self else { return false };
        memory::find(address).is_some_and(|allocation| allocation.buffer.is_some())
    }

    pub fn is_on_host(&self) -> bool {
        !matches!(self, Self::Device(..))
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Result<Self> {
        Ok(match self {
            Self::Host(address, _) => Self::Host(address + offset as u64, bytes),
            Self::Pinned(context, pinned, address, _) => {
                Self::Pinned(Arc::clone(context), pinned.clone(), address + offset as u64, bytes)
            }
            Self::Device(context, buffer) => {
                let part = buffer.slice(offset..offset + bytes).map_err(status)?;
                Self::Device(Arc::clone(context), part)
            }
        })
    }

    /// New memory on the same side as this. The host's lies in `room`.
    pub fn neighbour(&self, bytes: usize, room: &mut Vec<u8>) -> Result<Self> {
        match self {
            Self::Host(..) | Self::Pinned(..) => Ok(Self::in_room(bytes, room)),
            Self::Device(context, _) => {
                let buffer = context.attempt(|| context.stream.alloc_zeros(bytes))?;
                Ok(Self::Device(Arc::clone(context), buffer))
            }
        }
    }

    fn in_room(bytes: usize, room: &mut Vec<u8>) -> Self {
        room.resize(bytes, 0);
        Self::Host(room.as_mut_ptr().expose_provenance() as u64, bytes)
    }

    pub fn copy_to(&self, to: &Self) -> Result {
        // SAFETY: see `Host`.
        let lent = |address, bytes| unsafe { host_bytes(address, bytes) };
        match (self, to) {
            (&Self::Host(from, bytes), &Self::Host(to, _)) => {
                let from = std::ptr::with_exposed_provenance(from as usize);
                // SAFETY: both are lent, and this allows them to overlap.
                unsafe { lent(to, bytes).as_mut_ptr().copy_from(from, bytes) };
                Ok(())
            }
            (&Self::Host(from, bytes), Self::Device(context, to)) => {
                context.attempt(|| context.stream.write(lent(from, bytes), to))
            }
            (Self::Device(context, from), &Self::Host(to, bytes)) => {
                context.wait(|| context.stream.read(from, lent(to, bytes)))
            }
            (Self::Pinned(a, pinned, from, _), Self::Device(b, to)) if a.ordinal == b.ordinal => {
                b.attempt(|| pinned.write(&b.stream, *from, to))
            }
            (Self::Device(a, from), Self::Pinned(b, pinned, to, _)) if a.ordinal == b.ordinal => {
                a.attempt(|| pinned.read(&a.stream, from, *to))
            }
            (Self::Pinned(..), _) | (_, Self::Pinned(..)) => {
                self.settled()?.copy_to(&to.settled()?)
            }
            (Self::Device(a, from), Self::Device(b, to)) if a.ordinal == b.ordinal => {
                b.attempt(|| b.stream.copy(from, to))
            }
            (Self::Device(_, from), Self::Device(..)) => {
                let mut room = Vec::new();
                let between = Self::in_room(from.len(), &mut room);
                self.copy_to(&between).and_then(|()| between.copy_to(to))
            }
        }
    }
}
