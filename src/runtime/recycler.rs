//! The buffers of arenas that have just been released. Making one takes a driver tens of
//! milliseconds for each GiB, and a loop that frees a large block soon asks for it again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::backend::Backend;
use super::background::in_background;
use super::error::Result;
use super::lock;

/// No buffer is kept for longer.
const LIFETIME: Duration = Duration::from_secs(1);

/// A buffer and its device address.
type Storage = (wgpu::Buffer, u64);

pub struct Recycler {
    backend: Arc<dyn Backend>,
    /// While there is a list, a thread is waiting to drop it.
    idle: Arc<Mutex<Option<Vec<Storage>>>>,
}

impl Recycler {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, idle: Arc::default() }
    }

    /// A buffer with any contents. Those that are kept go before a new one is made, so they never
    /// add to the most memory that the heap takes.
    pub fn take(&self, bytes: u64) -> Result<Storage> {
        if let Some(idle) = &mut *lock(&self.idle) {
            match idle.iter().position(|(buffer, _)| buffer.size() == bytes) {
                Some(index) => return Ok(idle.swap_remove(index)),
                None => idle.clear(),
            }
        }
        self.backend.addressed_storage("heap", bytes)
    }

    pub fn give_back(&self, storage: Storage) {
        let start_waiting = || {
            let idle = Arc::downgrade(&self.idle);
            in_background(LIFETIME, move || drop(idle.upgrade().map(|idle| lock(&idle).take())));
            Vec::new()
        };
        lock(&self.idle).get_or_insert_with(start_waiting).push(storage);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_a_buffer_until_it_is_taken_outgrown_or_old() -> Result<()> {
        let stream = crate::Device::new()?.stream();
        let backend = Arc::clone(&stream.context().gpu.backend);
        let storage = backend.addressed_storage("", 1024)?;
        let recycler = Recycler { backend, idle: Arc::new(Some(vec![storage.clone()]).into()) };
        assert_eq!(recycler.take(1024)?, storage);
        recycler.give_back(storage.clone());
        recycler.take(2048)?;
        assert_ne!(recycler.take(1024)?, storage);

        let recycler = Recycler { idle: Arc::default(), ..recycler };
        recycler.give_back(storage);
        while lock(&recycler.idle).is_some() {
            std::thread::sleep(LIFETIME / 10);
        }
        Ok(())
    }
}
