//! The threads that compile ahead, and that tidy up.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::lock;

/// Held by the one piece of background work that runs at a time.
static TURN: Mutex<()> = Mutex::new(());
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Does work that nobody waits for, and that may as well be left undone.
pub fn in_background(delay: Duration, work: impl FnOnce() + Send + 'static) {
    #[cfg(unix)]
    finish_before_exit();
    _ = thread::Builder::new().name("anywarp background".to_owned()).spawn(move || {
        thread::sleep(delay);
        let _turn = lock(&TURN);
        if !IS_EXITING.load(Ordering::SeqCst) {
            work();
        }
    });
}

/// A driver's own exit handlers would tear its compiler down under a running thread. This one is
/// registered after them, and so runs first.
#[cfg(unix)]
fn finish_before_exit() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "C" fn finish() {
        IS_EXITING.store(true, Ordering::SeqCst);
        drop(lock(&TURN));
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED.call_once(|| _ = atexit(finish));
}
