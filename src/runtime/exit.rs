//! Stops our own threads when the process exits, before a driver is torn down under them.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Shared by the threads that may be in a driver.
static AT_WORK: RwLock<()> = RwLock::new(());

pub fn is_exiting() -> bool {
    IS_EXITING.load(Ordering::SeqCst)
}

/// Holds up the exit until the work is done.
pub fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _at_work = AT_WORK.read();
    (!is_exiting()).then(work)
}

/// Exit handlers run from the newest, so this one comes before all that drivers have registered so far.
#[cfg(unix)]
pub fn register() {
    static PROCESS: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
    extern "C" fn stop() {
        IS_EXITING.store(true, Ordering::SeqCst);
        // A forked child has none of the threads, and would wait for ever.
        if PROCESS.get() == Some(&std::process::id()) {
            drop(AT_WORK.write());
        }
    }
    PROCESS.get_or_init(std::process::id);
    atexit(stop);
}

#[cfg(not(unix))]
pub fn register() {}

#[cfg(unix)]
unsafe extern "C" {
    pub safe fn atexit(handler: extern "C" fn()) -> i32;
}
