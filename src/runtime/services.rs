//! The host's side of the [`Service`]s: their blocks of memory, and what kernels print.

use std::collections::hash_map::Entry;
use std::io::Write;
use std::sync::{Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::device::Context;
use super::error::{Error, Result};
use super::{lock, printf};
use crate::ir::service::{EXTRA_HEAP_BYTES_AT, MAX_HEAP_BYTES, Service};
use crate::ir::{Function, Input, Op};
use crate::lower::DEFAULT_STACK_LIMIT;

/// The address of each service's block.
pub type Blocks = FxHashMap<Service, u64>;

/// What a program may ask for more of, as with `cudaDeviceSetLimit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// A thread's stack, for recursion and `alloca`: 1 KiB at first. A kernel keeps the limit that
    /// stood when it was first taken from its module.
    Stack,
    /// The heap of a kernel's `malloc`: 8 MiB at first, and at most 2 GiB. It cannot be raised once
    /// a kernel that uses it has been taken from its module.
    MallocHeap,
}

impl Limit {
    fn initial(self) -> u64 {
        match self {
            Self::Stack => DEFAULT_STACK_LIMIT,
            Self::MallocHeap => 8 << 20,
        }
    }
}

/// The bytes that `malloc`'s heap needs beyond its usual size. A chunk may be half empty.
fn extra_heap_bytes(limit: u64) -> u32 {
    let most = MAX_HEAP_BYTES - Service::Malloc.bytes();
    (2 * limit.saturating_sub(Limit::MallocHeap.initial())).min(most.into()) as u32
}

#[derive(Default)]
pub struct Services {
    blocks: Mutex<Blocks>,
    /// Those that have been set. Locked after the blocks.
    limits: Mutex<FxHashMap<Limit, u64>>,
    /// The print buffer's address, while it may hold something. Locked before the resources.
    unread: Mutex<Option<u64>>,
}

impl Services {
    pub fn limit(&self, limit: Limit) -> u64 {
        lock(&self.limits).get(&limit).copied().unwrap_or(limit.initial())
    }

    pub fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        let blocks = lock(&self.blocks);
        if limit == Limit::MallocHeap && bytes > self.limit(limit) {
            if bytes > MAX_HEAP_BYTES.into() {
                return Err(Error::Unsupported("a heap of over 2 GiB for `malloc`".to_owned()));
            }
            if blocks.contains_key(&Service::Malloc) {
                let message = "the heap of `malloc` cannot grow once a kernel uses it";
                return Err(Error::InvalidArgument(message.to_owned()));
            }
        }
        lock(&self.limits).insert(limit, bytes);
        Ok(())
    }
}

impl Context {
    /// The blocks that a kernel asks for. Each is made once, and a reset frees only `malloc`'s.
    pub(super) fn lend_services(&self, function: &Function) -> Result<Blocks> {
        let mut lent = Blocks::default();
        let asked = function.insts.values().filter_map(|inst| match inst.op {
            Op::Input(Input::Service(service, _)) => Some(service),
            _ => None,
        });
        for service in asked.chain(self.options.memcheck.then_some(Service::Allocations)) {
            let address = match lock(&self.services.blocks).entry(service) {
                Entry::Occupied(block) => *block.get(),
                Entry::Vacant(block) => *block.insert(self.make_block(service)?),
            };
            lent.insert(service, address);
        }
        Ok(lent)
    }

    fn make_block(&self, service: Service) -> Result<u64> {
        if service == Service::Malloc {
            return self.make_heap();
        }
        let bytes = service.bytes().into();
        let address = lock(&self.resources).allocate(bytes, &self.submitter)?.start;
        self.fill(address, bytes, &[0]).map(|()| address)
    }

    /// Puts the limits back, and frees the heap of `malloc`.
    pub(super) fn reset_services(&self) {
        let mut blocks = lock(&self.services.blocks);
        lock(&self.services.limits).clear();
        blocks.remove(&Service::Malloc);
        lock(&self.resources).free_chunks();
    }

    fn make_heap(&self) -> Result<u64> {
        let extra = extra_heap_bytes(self.services.limit(Limit::MallocHeap));
        let bytes = (Service::Malloc.bytes() + extra).into();
        let (start, bytes) = lock(&self.resources).allocate_chunks(bytes, &self.submitter)?;
        self.fill(start, bytes, &[0])?;
        self.write(start + u64::from(EXTRA_HEAP_BYTES_AT), &extra.to_le_bytes())?;
        Ok(start)
    }

    /// Brings the memory checker's table up to date, for a kernel that reads it.
    pub(super) fn publish_allocations(&self, blocks: &Blocks) -> Result<()> {
        let Some(&address) = blocks.get(&Service::Allocations) else { return Ok(()) };
        // No other launch may find the table unchanged before it is written.
        let _publishing = lock(&self.services.blocks);
        let table = lock(&self.resources).take_allocations();
        table.map_or(Ok(()), |table| self.write(address, bytemuck::cast_slice(&table)))
    }

    /// Notes that a launch may print. The guard keeps the buffer from being emptied under it.
    pub(super) fn expect_output(&self, blocks: &Blocks) -> Option<MutexGuard<'_, Option<u64>>> {
        let &address = blocks.get(&Service::Print)?;
        let mut unread = lock(&self.services.unread);
        *unread = Some(address);
        Some(unread)
    }

    /// Passes on what kernels have printed.
    pub(super) fn drain_output(&self) -> Result<()> {
        let mut unread = lock(&self.services.unread);
        let Some(address) = unread.take() else { return Ok(()) };
        let mut claimed = 0u32;
        self.read(address, bytemuck::bytes_of_mut(&mut claimed))?;
        if claimed == 0 {
            return Ok(());
        }
        let mut words =
            vec![0u32; claimed.saturating_add(1).min(Service::Print.bytes() / 4) as usize];
        self.read(address, bytemuck::cast_slice_mut(&mut words))?;
        self.fill(address, size_of_val(&words[..]) as u64, &[0])?;

        let output = printf::decode(&words[1..]);
        // As with C's `printf`, a closed pipe loses the text and fails nothing.
        let mut stdout = std::io::stdout().lock();
        let _ = stdout.write_all(&output.stdout).and_then(|()| stdout.flush());
        let _ = std::io::stderr().write_all(output.stderr.as_bytes());
        Ok(())
    }
}
