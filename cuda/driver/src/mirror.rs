//! Memory that both the host and kernels use, kept as a copy on each side.
//!
//! The host's changes go to the device before a launch, and the device's come back after a wait.
//! A third copy, of the last state that the sides agreed on, shows who changed which bytes, so
//! neither overwrites the other's.

use std::collections::BTreeMap;
use std::ops::Range;

use anywarp::{Buffer, Result, Stream};

#[derive(Default)]
pub struct Mirrors {
    by_host_address: BTreeMap<u64, Mirror>,
    /// Whether a kernel has been launched since the device's changes last came back.
    launched: bool,
}

struct Mirror {
    buffer: Buffer<u8>,
    agreed: Vec<u8>,
}

/// # Safety
/// The program must have lent that memory.
pub unsafe fn host_bytes<'a>(address: u64, length: usize) -> &'a mut [u8] {
    let start = std::ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: as required.
    unsafe { std::slice::from_raw_parts_mut(start, length) }
}

/// The runs of whole pages in which two slices differ.
fn changed_pages(new: &[u8], old: &[u8]) -> Vec<Range<usize>> {
    const PAGE: usize = 4096;
    let mut runs: Vec<Range<usize>> = Vec::new();
    for start in (0..new.len()).step_by(PAGE) {
        let page = start..new.len().min(start + PAGE);
        match runs.last_mut() {
            _ if new[page.clone()] == old[page.clone()] => {}
            Some(run) if run.end == start => run.end = page.end,
            _ => runs.push(page),
        }
    }
    runs
}

impl Mirrors {
    /// Mirrors host memory in a buffer that holds `contents`.
    ///
    /// # Safety
    /// As much host memory must stay valid until it is removed.
    pub unsafe fn add(&mut self, host: u64, buffer: Buffer<u8>, contents: Vec<u8>) {
        self.by_host_address.insert(host, Mirror { buffer, agreed: contents });
    }

    pub fn is_empty(&self) -> bool {
        self.by_host_address.is_empty()
    }

    pub fn remove(&mut self, host: u64) {
        self.by_host_address.remove(&host);
    }

    /// Sends the host's changes, ahead of a launch.
    pub fn push(&mut self, stream: &Stream) -> Result<()> {
        // Whole pages are sent, which must not undo what an earlier launch wrote to them.
        if self.launched && self.host_has_changed() {
            self.pull(stream)?;
        }
        for (&address, Mirror { buffer, agreed }) in &mut self.by_host_address {
            // SAFETY: see `add`.
            let host = unsafe { host_bytes(address, agreed.len()) };
            for run in changed_pages(host, agreed) {
                agreed[run.clone()].copy_from_slice(&host[run.clone()]);
                stream.write(&agreed[run.clone()], &buffer.slice(run)?)?;
            }
        }
        self.launched = true;
        Ok(())
    }

    fn host_has_changed(&self) -> bool {
        self.by_host_address.iter().any(|(&address, mirror)| {
            // SAFETY: see `add`.
            *unsafe { host_bytes(address, mirror.agreed.len()) } != *mirror.agreed
        })
    }

    /// Waits for the device's changes, if it can have made any.
    pub fn pull(&mut self, stream: &Stream) -> Result<()> {
        if !std::mem::take(&mut self.launched) {
            return Ok(());
        }
        for (&address, Mirror { buffer, agreed }) in &mut self.by_host_address {
            // SAFETY: see `add`.
            let host = unsafe { host_bytes(address, agreed.len()) };
            let device = stream.download(buffer)?;
            for at in changed_pages(&device, agreed).into_iter().flatten() {
                if device[at] != agreed[at] {
                    host[at] = device[at];
                }
            }
            *agreed = device;
        }
        Ok(())
    }
}
