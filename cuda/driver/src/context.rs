//! Contexts, each thread's stack of them, and sticky errors.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock};

use abi::{In, Out, Result, Status, entry_points, unsupported};
use anywarp::internal::ir::service::Service;
use anywarp::{Device, Error, Limit};
use cudarc::driver::sys::CUlimit::*;
use rustc_hash::FxHashMap;

use crate::backlog::Backlog;
use crate::device::{driver, gpu};
use crate::handle::Handle;
use crate::mirror::Mirrors;
use crate::{lock, memory, require, status};

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> i32;
    fn fflush(file: *mut std::ffi::c_void) -> i32;
}

/// Keeps a new context from using a device while its last one resets it.
static MEMBERSHIP: Mutex<()> = Mutex::new(());

pub struct Context {
    pub handle: Handle<Context>,
    /// Unlike a primary context's handle, this is new after a reset.
    id: u64,
    pub ordinal: i32,
    pub device: Device,
    pub stream: anywarp::Stream,
    pub backlog: Backlog,
    pub mirrors: Mirrors,
    /// What has been loaded here, by the number of its handle.
    pub modules: Mutex<FxHashMap<usize, anywarp::Module>>,
    /// Whether a module that was loaded here calls `printf`.
    pub prints: AtomicBool,
    flags: AtomicU32,
    /// Once a kernel has failed, so does all later use of the context.
    failure: OnceLock<Status>,
}

/// A device's primary context, whose handle outlives a reset.
pub struct Primary {
    handle: Handle<Context>,
    retained: usize,
    flags: u32,
}

impl Default for Primary {
    fn default() -> Self {
        Self { handle: Handle::reserve(), retained: 0, flags: 0 }
    }
}

fn with_stack<T>(work: impl FnOnce(&mut Vec<Handle<Context>>) -> T) -> Result<T> {
    thread_local!(static STACK: RefCell<Vec<Handle<Context>>> = RefCell::default());
    STACK.try_with(|stack| work(&mut stack.borrow_mut())).map_err(|_| Status::DEINITIALIZED)
}

fn top() -> Result<Handle<Context>> {
    driver()?;
    with_stack(|stack| stack.last().copied().unwrap_or(Handle::NULL))
}

/// A context, or for a null handle the current one, whether or not it has failed.
pub fn find(handle: Handle<Context>) -> Result<Arc<Context>> {
    match handle {
        _ if handle != Handle::NULL => handle.get().map_err(|_| Status::INVALID_CONTEXT),
        _ if top()? == Handle::NULL => Err(Status::INVALID_CONTEXT),
        _ => top()?.get().map_err(|_| Status::CONTEXT_IS_DESTROYED),
    }
}

/// The current context, if it can take work.
pub fn current() -> Result<Arc<Context>> {
    let context = find(Handle::NULL)?;
    context.check().map(|()| context)
}

impl Context {
    fn create(handle: Handle<Self>, ordinal: i32, flags: u32) -> Result<Handle<Self>> {
        static AT_EXIT: Once = Once::new();
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let device = gpu(ordinal)?.open()?;
        AT_EXIT.call_once(|| _ = atexit(finish_work));
        let _membership = lock(&MEMBERSHIP);
        Ok(handle.assign(Self {
            handle,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            ordinal,
            stream: device.stream(),
            device,
            backlog: Backlog::default(),
            mirrors: Mirrors::default(),
            modules: Mutex::default(),
            prints: AtomicBool::new(false),
            flags: flags.into(),
            failure: OnceLock::new(),
        }))
    }

    fn destroy(&self) {
        // A failure has been printed, and ends with the context.
        _ = self.finish();
        // That returns early for a context that has failed, whose later kernels may still run.
        _ = self.stream.synchronize();
        _ = self.handle.remove();
        crate::texture::free_all(self);
        memory::free_all(self);
        crate::stream::free_all(self);
        let _membership = lock(&MEMBERSHIP);
        if Handle::<Self>::all().iter().all(|other| other.ordinal != self.ordinal) {
            self.device.reset_limits();
        }
    }

    pub fn check(&self) -> Result {
        self.failure.get().map_or(Ok(()), |&failure| Err(failure))
    }

    /// Returns the first failure.
    pub fn fail(&self, status: Status) -> Status {
        *self.failure.get_or_init(|| status)
    }

    /// Makes a call to the device, and remembers a failure that is sticky.
    pub fn attempt<T>(&self, call: impl FnOnce() -> anywarp::Result<T>) -> Result<T> {
        self.check()?;
        call().map_err(|error| match error {
            Error::Fault { .. } | Error::Device(_) => self.fail(status(error)),
            _ => status(error),
        })
    }

    /// Makes a call that waits for the device, after which the host sees what kernels have done.
    pub fn wait<T>(&self, call: impl FnOnce() -> anywarp::Result<T>) -> Result<T> {
        self.flush_output();
        self.attempt(|| {
            let value = call()?;
            self.mirrors.pull(&self.stream).map(|()| value)
        })
    }

    /// As much of a wait as a program can tell: the host sees what kernels have written.
    pub fn show_results(&self) -> Result {
        self.attempt(|| self.mirrors.pull(&self.stream))
    }

    pub fn synchronize(&self) -> Result {
        // Copies between contexts may lie in either one's stream.
        self.wait(|| self.stream.mark().synchronize())
    }

    /// Waits for the backlog too.
    pub fn finish(&self) -> Result {
        self.backlog.wait_for_all();
        self.synchronize()
    }

    /// As [`Self::wait`] if a call finds its work done, and otherwise returns at once.
    pub fn query(&self, is_done: impl FnOnce() -> anywarp::Result<bool>) -> Result {
        self.flush_output();
        if self.attempt(is_done)? { self.wait(|| Ok(())) } else { Err(Status::NOT_READY) }
    }

    fn flush_output(&self) {
        if self.prints.load(Ordering::Relaxed) {
            // SAFETY: null asks for every file. The program's output then precedes its kernels'.
            unsafe { fflush(std::ptr::null_mut()) };
        }
    }
}

/// Lets work in flight end, and print, before the graphics driver is torn down under it.
extern "C" fn finish_work() {
    // This thread has lost its thread-local variables by now.
    let waiter = std::thread::Builder::new().spawn(|| {
        for context in Handle::<Context>::all() {
            context.backlog.wait_unless_held();
            _ = context.device.synchronize().map_err(status);
        }
    });
    _ = waiter.map(std::thread::JoinHandle::join);
}

fn adjustable_limit(limit: u32) -> Option<Limit> {
    let limits =
        [(CU_LIMIT_STACK_SIZE, Limit::Stack), (CU_LIMIT_MALLOC_HEAP_SIZE, Limit::MallocHeap)];
    limits.into_iter().find(|&(name, _)| name as u32 == limit).map(|(_, limit)| limit)
}

fn fixed_limit(limit: u32) -> Result<usize> {
    let limits = [
        (CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0),
        (CU_LIMIT_PRINTF_FIFO_SIZE, Service::Print.bytes()),
    ];
    let found = limits.into_iter().find(|&(name, _)| name as u32 == limit);
    found.map(|(_, bytes)| bytes as usize).ok_or(Status::UNSUPPORTED_LIMIT)
}

entry_points! {
    fn cuDevicePrimaryCtxRetain(context: Out<Handle<Context>>, device: i32) {
        let mut primary = lock(&gpu(device)?.primary);
        if primary.handle.get().is_err() {
            Context::create(primary.handle, device, primary.flags)?;
        }
        primary.retained += 1;
        context.set(primary.handle)
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: i32) {
        let mut primary = lock(&gpu(device)?.primary);
        primary.retained = primary.retained.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        if let (0, Ok(context)) = (primary.retained, primary.handle.get()) {
            context.destroy();
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: i32) {
        let primary = lock(&gpu(device)?.primary);
        let Ok(context) = primary.handle.get() else { return Ok(()) };
        context.destroy();
        Context::create(primary.handle, device, primary.flags).map(drop)
    }

    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) {
        let mut primary = lock(&gpu(device)?.primary);
        primary.flags = flags;
        if let Ok(context) = primary.handle.get() {
            context.flags.store(flags, Ordering::Relaxed);
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let primary = lock(&gpu(device)?.primary);
        flags.set(primary.flags)?;
        active.set(primary.handle.get().is_ok().into())
    }

    fn cuCtxCreate | cuCtxCreate_v2(context: Out<Handle<Context>>, flags: u32, device: i32) {
        require(!context.is_null())?;
        let handle = Context::create(Handle::reserve(), device, flags)?;
        with_stack(|stack| stack.push(handle))?;
        context.set(handle)
    }

    fn cuCtxCreate_v3(context: Out<Handle<Context>>, _affinities: usize, count: i32, flags: u32,
                      device: i32) {
        if count != 0 {
            return unsupported("execution affinity");
        }
        cuCtxCreate(context, flags, device)
    }

    fn cuCtxCreate_v4(context: Out<Handle<Context>>, options: In<[usize; 3]>, flags: u32,
                      device: i32) {
        if options.get().is_ok_and(|[affinities, _, graphics]| affinities != 0 || graphics != 0) {
            return unsupported("a context with execution affinity, or shared with graphics,");
        }
        cuCtxCreate(context, flags, device)
    }

    /// Nothing can attach to a context, so the first to detach is the last.
    fn cuCtxDestroy | cuCtxDestroy_v2 | cuCtxDetach(context: Handle<Context>) {
        require(context != Handle::NULL)?;
        find(context)?.destroy();
        with_stack(|stack| _ = stack.pop_if(|top| *top == context))
    }

    fn cuCtxGetCurrent(context: Out<Handle<Context>>) {
        context.set(top()?)
    }

    fn cuCtxSetCurrent(context: Handle<Context>) {
        driver()?;
        let new = (context != Handle::NULL).then(|| find(context)).transpose()?;
        with_stack(|stack| {
            stack.pop();
            stack.extend(new.map(|context| context.handle));
        })
    }

    fn cuCtxPushCurrent | cuCtxPushCurrent_v2(context: Handle<Context>) {
        require(context != Handle::NULL)?;
        find(context)?;
        with_stack(|stack| stack.push(context))
    }

    fn cuCtxPopCurrent | cuCtxPopCurrent_v2(context: Out<Handle<Context>>) {
        context.offer(with_stack(Vec::pop)?.ok_or(Status::INVALID_CONTEXT)?);
        Ok(())
    }

    fn cuCtxGetDevice(device: Out<i32>) {
        cuCtxGetDevice_v2(device, Handle::NULL)
    }

    fn cuCtxGetDevice_v2(device: Out<i32>, context: Handle<Context>) {
        device.set(find(context)?.ordinal)
    }

    fn cuCtxGetFlags(flags: Out<u32>) {
        flags.set(find(Handle::NULL)?.flags.load(Ordering::Relaxed))
    }

    fn cuCtxSetFlags(flags: u32) {
        find(Handle::NULL).map(|context| context.flags.store(flags, Ordering::Relaxed))
    }

    fn cuCtxGetId(context: Handle<Context>, id: Out<u64>) {
        id.set(find(context)?.id)
    }

    fn cuCtxGetApiVersion(context: Handle<Context>, version: Out<u32>) {
        find(context)?;
        version.set(3020)
    }

    fn cuCtxSynchronize() {
        cuCtxSynchronize_v2(Handle::NULL)
    }

    fn cuCtxSynchronize_v2(context: Handle<Context>) {
        find(context)?.finish()
    }

    fn cuCtxGetLimit(value: Out<usize>, which: u32) {
        let context = current()?;
        value.set(match adjustable_limit(which) {
            Some(limit) => context.device.limit(limit) as usize,
            None => fixed_limit(which)?,
        })
    }

    fn cuCtxSetLimit(which: u32, value: usize) {
        let context = current()?;
        if let Some(limit) = adjustable_limit(which) {
            return context.device.set_limit(limit, value as u64).map_err(status);
        }
        if value > fixed_limit(which)? {
            return unsupported(format_args!("raising limit {which} to {value}"));
        }
        Ok(())
    }

    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        least.offer(0);
        greatest.offer(0);
        current().map(drop)
    }

    /// CUDA is free to ignore these preferences too.
    fn cuCtxSetCacheConfig | cuCtxSetSharedMemConfig(_preference: u32) {
        current().map(drop)
    }

    /// No part of the cache is set aside, so there is none to give back.
    fn cuCtxResetPersistingL2Cache() {
        current().map(drop)
    }

    fn cuCtxGetCacheConfig | cuCtxGetSharedMemConfig(preference: Out<u32>) {
        current()?;
        preference.set(0)
    }
}
