//! Allocations of every kind, in one map from addresses.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use abi::{Out, Result, Status, complain, entry_points};
use anywarp::Buffer;
use anywarp::internal::runtime::Pinned;
use region::Protection;

use crate::context::{Context, current};
use crate::device::gpu;
use crate::handle::Handle;
use crate::mirror::host_bytes;
use crate::pool::Share;
use crate::stream::{self, Stream};
use crate::{lock, require};

const HOST_ALLOC_DEVICE_MAP: u32 = 2;
const PITCH_ALIGNMENT: usize = 256;
/// Less pinned memory than this is not worth one of the driver's allocations.
const MIN_DIRECT_BYTES: usize = 64 << 10;
/// Some drivers allow only 4096 allocations, and the heap needs its share.
const MAX_DIRECT: usize = 1024;

static ALLOCATIONS: Mutex<BTreeMap<u64, Allocation>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Managed,
    /// A module's variable, which only its module frees.
    Variable,
    /// An array, or the descriptor of a texture or a surface.
    Texture,
    Pinned,
    Registered,
    /// The device's copy of pinned or registered memory.
    Alias,
}

#[derive(Clone)]
pub struct Allocation {
    pub context: Arc<Context>,
    pub kind: Kind,
    pub start: u64,
    pub bytes: usize,
    pub flags: u32,
    /// Where the host sees the memory, if it does.
    pub host: Option<u64>,
    /// Where kernels see it, if they do yet.
    pub buffer: Option<Buffer<u8>>,
    pub share: Option<Arc<Share>>,
    /// Pinned memory is of this kind where the device can copy it directly, and else of the next.
    pub direct: Option<Pinned>,
    _pages: Option<Arc<Vec<u8>>>,
}

/// The allocation that holds an address.
pub fn find(address: u64) -> Option<Allocation> {
    find_or_end(address).filter(|it| address - it.start < it.bytes as u64)
}

/// As [`find`], or else the allocation that ends just before the address.
pub fn find_or_end(address: u64) -> Option<Allocation> {
    let allocations = lock(&ALLOCATIONS);
    let (start, allocation) = allocations.range(..=address).next_back()?;
    (address - start <= allocation.bytes as u64).then(|| allocation.clone())
}

fn system_error(error: region::Error) -> Status {
    complain(Status::OPERATING_SYSTEM, error)
}

impl Allocation {
    fn new(context: &Arc<Context>, kind: Kind, start: u64, bytes: usize) -> Self {
        let (context, (flags, host, buffer, share, direct, _pages)) =
            (Arc::clone(context), Default::default());
        Self { context, kind, start, bytes, flags, host, buffer, share, direct, _pages }
    }

    pub fn on_device(context: &Arc<Context>, kind: Kind, buffer: Buffer<u8>) -> Self {
        let (start, bytes) = (buffer.address(), buffer.len());
        Self { buffer: Some(buffer), ..Self::new(context, kind, start, bytes) }
    }

    pub fn allocate(context: &Arc<Context>, kind: Kind, bytes: usize) -> Result<Self> {
        require(bytes > 0)?;
        let buffer = context.attempt(|| context.stream.alloc_zeros(bytes))?;
        Ok(Self::on_device(context, kind, buffer))
    }

    fn on_host(kind: Kind, start: u64, bytes: usize, flags: u32) -> Result<Self> {
        Ok(Self { flags, host: Some(start), ..Self::new(&current()?, kind, start, bytes) })
    }

    fn pinned(bytes: usize, flags: u32) -> Result<Self> {
        let (context, page) = (current()?, region::page::size());
        let padded = bytes.saturating_add(page);
        let at = |start: u64| {
            Self::on_host(Kind::Pinned, start.next_multiple_of(page as u64), bytes, flags)
        };
        if bytes >= MIN_DIRECT_BYTES
            && lock(&ALLOCATIONS).values().filter(|it| it.direct.is_some()).count() < MAX_DIRECT
            && let Some(direct) = Pinned::new(&context.stream, padded)
        {
            return at(direct.address()).map(|it| Self { direct: Some(direct), ..it });
        }
        let mut pages = Vec::<u8>::new();
        pages.try_reserve_exact(padded).map_err(|_| Status::OUT_OF_MEMORY)?;
        at(pages.as_mut_ptr().expose_provenance() as u64)
            .map(|it| Self { _pages: Some(Arc::new(pages)), ..it })
    }

    fn on_both_sides(kind: Kind, bytes: usize) -> Result<Self> {
        Self::allocate(&current()?, kind, bytes)?.shared_with_host(|_| Ok(vec![0; bytes]))
    }

    /// Lets the host use device memory at the device's own addresses.
    pub fn shared_with_host(
        mut self,
        contents: impl FnOnce(&Buffer<u8>) -> anywarp::Result<Vec<u8>>,
    ) -> Result<Self> {
        let buffer = self.buffer.clone().ok_or(Status::INVALID_VALUE)?;
        let contents = self.context.attempt(|| contents(&buffer))?;
        let start = std::ptr::with_exposed_provenance::<u8>(self.start as usize);
        // SAFETY: the heap reserves a buffer's addresses on the host while the buffer lives, and
        // the mirror keeps it alive.
        unsafe {
            region::protect(start, self.bytes, Protection::READ_WRITE).map_err(system_error)?;
            host_bytes(self.start, self.bytes).copy_from_slice(&contents);
            self.context.mirrors.add(self.start, buffer, contents);
        }
        self.host = Some(self.start);
        Ok(self)
    }

    pub fn publish(self) -> u64 {
        let start = self.start;
        lock(&ALLOCATIONS).insert(start, self);
        start
    }

    /// Where kernels see one of the allocation's addresses. Host memory gets a copy on the device
    /// when this is first asked.
    pub fn device_address(&self, address: u64) -> Result<u64> {
        let offset = address - self.start;
        if let Some(buffer) = &self.buffer {
            return Ok(buffer.address() + offset);
        }
        let context = &self.context;
        let mut allocations = lock(&ALLOCATIONS);
        let entry = allocations.get_mut(&self.start).ok_or(Status::INVALID_VALUE)?;
        if let Some(buffer) = &entry.buffer {
            return Ok(buffer.address() + offset);
        }
        let buffer = context.attempt(|| context.stream.alloc_zeros(self.bytes))?;
        if self.direct.is_some() {
            // The mirror must find what earlier copies bring.
            context.synchronize()?;
        }
        entry.buffer = Some(buffer.clone());
        // SAFETY: freeing or unregistering the memory removes the mirror.
        unsafe { context.mirrors.add(self.start, buffer.clone(), vec![0; self.bytes]) };
        let alias = Self { host: self.host, ..Self::on_device(context, Kind::Alias, buffer) };
        let start = alias.start;
        allocations.insert(start, alias);
        Ok(start + offset)
    }
}

/// Frees the allocation that starts at an address, which must be of one of these kinds.
pub fn free(address: u64, kinds: &[Kind]) -> Result {
    let found = find(address).filter(|it| it.start == address && kinds.contains(&it.kind));
    let Allocation { context, host, buffer, direct, _pages, .. } =
        found.ok_or(Status::INVALID_VALUE)?;
    let mut result = context.check();
    if let Some(host) = host.filter(|_| buffer.is_some() || direct.is_some()) {
        result = context.synchronize();
        context.mirrors.remove(host);
    }
    let mut allocations = lock(&ALLOCATIONS);
    allocations.remove(&address);
    buffer.map(|buffer| allocations.remove(&buffer.address()));
    result
}

/// As [`free`], once the backlog no longer needs the memory. Programs count on this as a wait.
fn free_when_idle(address: u64, kinds: &[Kind]) -> Result {
    if let Some(Allocation { context, .. }) = find(address) {
        context.backlog.wait_for_all();
        // A failure is sticky, so freeing returns it.
        _ = context.show_results();
    }
    free(address, kinds)
}

pub fn free_all(context: &Context) {
    context.mirrors.clear();
    lock(&ALLOCATIONS).retain(|_, it| !std::ptr::eq(&*it.context, context));
}

entry_points! {
    fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) {
        require(!address.is_null())?;
        address.set(Allocation::allocate(&current()?, Kind::Device, bytes)?.publish())
    }

    fn cuMemAllocPitch_v2(address: Out<u64>, pitch: Out<usize>, width: usize, height: usize,
                          _element_bytes: u32) {
        let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Status::OUT_OF_MEMORY)?;
        pitch.set(row)?;
        cuMemAlloc_v2(address, row.saturating_mul(height))
    }

    fn cuMemAllocManaged(address: Out<u64>, bytes: usize, flags: u32) {
        require(!address.is_null() && matches!(flags, 1 | 2))?;
        address.set(Allocation::on_both_sides(Kind::Managed, bytes)?.publish())
    }

    fn cuMemFree_v2(address: u64) {
        current()?;
        if address == 0 { Ok(()) } else { free_when_idle(address, &[Kind::Device, Kind::Managed]) }
    }

    fn cuMemHostAlloc(address: Out<u64>, bytes: usize, flags: u32) {
        require(!address.is_null() && flags < 8)?;
        if bytes == 0 {
            return address.set(0);
        }
        if flags & HOST_ALLOC_DEVICE_MAP != 0 {
            let mapped = Allocation::on_both_sides(Kind::Pinned, bytes)?;
            return address.set(Allocation { flags, ..mapped }.publish());
        }
        address.set(Allocation::pinned(bytes, flags)?.publish())
    }

    fn cuMemAllocHost_v2(address: Out<u64>, bytes: usize) {
        cuMemHostAlloc(address, bytes, 0)
    }

    fn cuMemFreeHost(address: u64) {
        if address == 0 { Ok(()) } else { free_when_idle(address, &[Kind::Pinned]) }
    }

    fn cuMemHostRegister | cuMemHostRegister_v2(address: u64, bytes: usize, flags: u32) {
        require(address != 0 && bytes > 0)?;
        let end = address.checked_add(bytes as u64).ok_or(Status::INVALID_VALUE)?;
        if find(address).is_some() || lock(&ALLOCATIONS).range(address..end).next().is_some() {
            return Err(Status::HOST_MEMORY_ALREADY_REGISTERED);
        }
        Allocation::on_host(Kind::Registered, address, bytes, flags)?.publish();
        Ok(())
    }

    fn cuMemHostUnregister(address: u64) {
        find(address).ok_or(Status::HOST_MEMORY_NOT_REGISTERED)?;
        free_when_idle(address, &[Kind::Registered])
    }

    fn cuMemHostGetDevicePointer_v2(address: Out<u64>, host: u64, flags: u32) {
        require(flags == 0)?;
        let allocation = find(host).filter(|it| it.host.is_some()).ok_or(Status::INVALID_VALUE)?;
        address.set(allocation.device_address(host)?)
    }

    fn cuMemHostGetFlags(flags: Out<u32>, host: u64) {
        flags.set(find(host).filter(|it| it.host.is_some()).ok_or(Status::INVALID_VALUE)?.flags)
    }

    fn cuMemGetAddressRange_v2(start: Out<u64>, bytes: Out<usize>, address: u64) {
        let allocation = find(address).ok_or(Status::NOT_FOUND)?;
        start.offer(allocation.start);
        bytes.offer(allocation.bytes);
        Ok(())
    }

    fn cuMemGetInfo_v2(unused: Out<usize>, total: Out<usize>) {
        let ordinal = current()?.ordinal;
        let counts = |it: &&Allocation| {
            it.context.ordinal == ordinal && it.buffer.is_some() && it.kind != Kind::Alias
        };
        let used = lock(&ALLOCATIONS).values().filter(counts).map(|it| it.bytes).sum();
        let bytes = gpu(ordinal)?.memory_bytes();
        unused.offer(bytes.saturating_sub(used));
        total.offer(bytes);
        Ok(())
    }

    /// Advice only steers where pages lie, and managed memory is on both sides at all times.
    fn cuMemAdvise | cuMemAdvise_v2(address: u64) {
        require(find(address).is_some_and(|allocation| allocation.host.is_some()))
    }

    fn cuMemPrefetchAsync | cuMemPrefetchAsync_v2[_ptsz](address: u64) {
        cuMemAdvise(address)
    }

    fn cuStreamAttachMemAsync[_ptsz](stream: Handle<Stream>, address: u64) {
        stream::find(stream)?;
        cuMemAdvise(address)
    }
}
