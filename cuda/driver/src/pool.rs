//! Stream-ordered allocation, and its pools.
//!
//! The heap already reuses memory in the order of the work. So a pool holds none of its own: it
//! counts what is allocated from it, and enforces its limit.

use std::sync::{Arc, Mutex};

use abi::{In, Out, Result, Status, entry_points, unsupported};

use crate::context::Context;
use crate::device::gpu;
use crate::handle::Handle;
use crate::memory::{Allocation, Kind};
use crate::pointer::store;
use crate::stream::{self, Stream};
use crate::work::Work;
use crate::{lock, require};

const ON_DEVICE: u32 = 1;
const READ_WRITE: u32 = 3;

/// A device's pools.
pub struct Pools {
    default: Handle<Pool>,
    current: Mutex<Handle<Pool>>,
    graphs: Arc<Pool>,
}

pub struct Pool {
    ordinal: i32,
    max_bytes: u64,
    /// The attributes that only tune reuse: three switches, and the release threshold.
    tuning: Mutex<[u64; 4]>,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    now: u64,
    most: u64,
}

/// An allocation's part of its pool's usage.
pub struct Share {
    pool: Arc<Pool>,
    bytes: u64,
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Location {
    kind: u32,
    id: i32,
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location: Location,
    _security: usize,
    max_bytes: u64,
    _reserved: [u8; 56],
}

impl Properties {
    pub fn ordinal(&self) -> Result<i32> {
        const PINNED: u32 = 1;
        require(self.allocation_type != 0 && self.location.kind != 0)?;
        if (self.allocation_type, self.location.kind, self.handle_types) != (PINNED, ON_DEVICE, 0) {
            return unsupported("a pool of host, managed or exported memory");
        }
        gpu(self.location.id).map(|_| self.location.id).map_err(|_| Status::INVALID_VALUE)
    }
}

impl Pools {
    pub fn new(ordinal: i32) -> Self {
        let default = Handle::new(Pool::new(ordinal, u64::MAX));
        Self { default, current: default.into(), graphs: Pool::new(ordinal, u64::MAX).into() }
    }
}

impl Pool {
    fn new(ordinal: i32, max_bytes: u64) -> Self {
        Self { ordinal, max_bytes, tuning: [1, 1, 1, 0].into(), usage: Mutex::default() }
    }

    fn location(&self) -> Location {
        Location { kind: ON_DEVICE, id: self.ordinal }
    }

    fn allocate(self: &Arc<Self>, context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
        if self.ordinal != context.ordinal {
            return unsupported("allocating from another device's pool");
        }
        let mut allocation = Allocation::allocate(context, Kind::Device, bytes)?;
        let (mut usage, bytes) = (lock(&self.usage), bytes as u64);
        if usage.now + bytes > self.max_bytes {
            return Err(Status::OUT_OF_MEMORY);
        }
        usage.now += bytes;
        usage.most = usage.most.max(usage.now);
        allocation.share = Some(Arc::new(Share { pool: Arc::clone(self), bytes }));
        Ok(allocation)
    }

    /// Pools and graphs both have four counters, in two pairs of the present and the highest value.
    fn counter(&self, index: u32) -> Result<u64> {
        let usage = lock(&self.usage);
        require(index < 4).map(|()| if index.is_multiple_of(2) { usage.now } else { usage.most })
    }

    fn reset_counter(&self, index: u32, value: In<u64>) -> Result {
        require(matches!(index, 1 | 3) && value.get()? == 0)?;
        let mut usage = lock(&self.usage);
        usage.most = usage.now;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        lock(&self.pool.usage).now -= self.bytes;
    }
}

/// A node's memory is there for as long as the node is, so that every launch has one address.
pub fn allocate_for_graph(context: &Arc<Context>, bytes: usize) -> Result<Allocation> {
    gpu(context.ordinal)?.pools.graphs.allocate(context, bytes)
}

entry_points! {
    fn cuMemAllocAsync[_ptsz](address: Out<u64>, bytes: usize, stream: Handle<Stream>) {
        let pool = *lock(&gpu(stream::find(stream)?.context()?.ordinal)?.pools.current);
        cuMemAllocFromPoolAsync(address, bytes, pool, stream)
    }

    fn cuMemAllocFromPoolAsync[_ptsz]
        (address: Out<u64>, bytes: usize, pool: Handle<Pool>, stream: Handle<Stream>) {
        let (pool, stream) = (pool.get()?, stream::find(stream)?);
        if bytes == 0 {
            return address.set(0);
        }
        let allocation = match stream.capture() {
            Some(_) => allocate_for_graph(&stream.context()?, bytes)?,
            None => pool.allocate(&stream.context()?, bytes)?,
        };
        address.set(allocation.start)?;
        stream.enqueue(Work::Allocate(allocation.into()))
    }

    fn cuMemFreeAsync[_ptsz](address: u64, stream: Handle<Stream>) {
        if address == 0 { Ok(()) } else { stream::enqueue(stream, Work::Free(address)) }
    }

    fn cuDeviceGetDefaultMemPool(pool: Out<Handle<Pool>>, device: i32) {
        pool.set(gpu(device)?.pools.default)
    }

    fn cuDeviceGetMemPool(pool: Out<Handle<Pool>>, device: i32) {
        pool.set(*lock(&gpu(device)?.pools.current))
    }

    fn cuDeviceSetMemPool(device: i32, pool: Handle<Pool>) {
        require(pool.get()?.ordinal == device)?;
        *lock(&gpu(device)?.pools.current) = pool;
        Ok(())
    }

    fn cuMemPoolCreate(pool: Out<Handle<Pool>>, properties: In<Properties>) {
        let properties = properties.get()?;
        let max_bytes = if properties.max_bytes == 0 { u64::MAX } else { properties.max_bytes };
        pool.set(Handle::new(Pool::new(properties.ordinal()?, max_bytes)))
    }

    fn cuMemPoolDestroy(pool: Handle<Pool>) {
        let pools = &gpu(pool.get()?.ordinal)?.pools;
        require(pool != pools.default)?;
        let mut current = lock(&pools.current);
        if *current == pool {
            *current = pools.default;
        }
        pool.remove().map(drop)
    }

    fn cuMemPoolGetAttribute(pool: Handle<Pool>, attribute: u32, place: u64) {
        let pool = pool.get()?;
        match attribute {
            1..=3 => store(place, 4, lock(&pool.tuning)[attribute as usize - 1]),
            4 => store(place, 8, lock(&pool.tuning)[3]),
            _ => store(place, 8, pool.counter(attribute.wrapping_sub(5))?),
        }
    }

    fn cuMemPoolSetAttribute(pool: Handle<Pool>, attribute: u32, value: In<u32>) {
        let pool = pool.get()?;
        // SAFETY: all but the three switches are 64 bits wide, and only those are read as this.
        let wide = unsafe { value.cast::<u64>() };
        match attribute {
            1..=3 => lock(&pool.tuning)[attribute as usize - 1] = value.get()?.into(),
            4 => lock(&pool.tuning)[3] = wide.get()?,
            _ => pool.reset_counter(attribute.wrapping_sub(5), wide)?,
        }
        Ok(())
    }

    fn cuMemPoolTrimTo(pool: Handle<Pool>) {
        pool.get().map(drop)
    }

    fn cuMemPoolGetAccess(access: Out<u32>, pool: Handle<Pool>, location: In<Location>) {
        access.set(if location.get()? == pool.get()?.location() { READ_WRITE } else { 0 })
    }

    /// Each description is a location, and the access that it is to have.
    fn cuMemPoolSetAccess(pool: Handle<Pool>, descriptions: In<[u32; 3]>, count: usize) {
        let own = pool.get()?.location();
        // SAFETY: the caller gave that many.
        unsafe { descriptions.slice(count)? }.iter().try_for_each(|&[kind, id, access]| {
            match (Location { kind, id: id as i32 } == own, access) {
                (true, READ_WRITE) | (false, 0) => Ok(()),
                (true, _) => Err(Status::INVALID_DEVICE),
                (false, _) => unsupported("access to a pool from elsewhere"),
            }
        })
    }

    fn cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, value: Out<u64>) {
        value.set(gpu(device)?.pools.graphs.counter(attribute)?)
    }

    fn cuDeviceSetGraphMemAttribute(device: i32, attribute: u32, value: In<u64>) {
        gpu(device)?.pools.graphs.reset_counter(attribute, value)
    }

    fn cuDeviceGraphMemTrim(device: i32) {
        gpu(device).map(drop)
    }
}
