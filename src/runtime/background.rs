//! The threads that compile ahead, and that tidy up.

use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use super::{exit, lock};

/// Held by the one piece of background work that runs at a time.
static TURN: Mutex<()> = Mutex::new(());

/// Does work that nobody waits for, and that may as well be left undone.
pub fn in_background(delay: Duration, work: impl FnOnce() + Send + 'static) {
    // A driver's compiler may have been loaded since the device was opened.
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(exit::register);
    _ = thread::Builder::new().name("anywarp background".to_owned()).spawn(move || {
        thread::sleep(delay);
        let _turn = lock(&TURN);
        exit::unless_exiting(work);
    });
}
