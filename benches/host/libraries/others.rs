//! The wall time of other calls that programs make often, which only the Driver API has all of.

use anyhow::{Result, ensure};

use super::{Libraries, NONE, check, symbol};
use crate::calls::{expect, microseconds};
use crate::interface::Interface;
use crate::report;

const MIB: usize = 1 << 20;
/// A matrix has this many rows, of `WIDTH` bytes that start `PITCH` apart on the device.
const ROWS: usize = 1000;
const WIDTH: usize = 4000;
const PITCH: usize = 4096;

/// `CUDA_MEMCPY2D`, between unified addresses.
fn copy_2d(to: (u64, usize), from: (u64, usize)) -> [usize; 16] {
    const UNIFIED: usize = 4;
    let side = |(address, pitch)| [0, 0, UNIFIED, 0, address as usize, 0, pitch];
    let fields = [&side(from)[..], &side(to), &[WIDTH, ROWS]].concat();
    fields.try_into().expect("two sides and a size")
}

impl Libraries {
    fn row(&self, name: &str, repeats: u32, mut call: impl FnMut() -> Result<()>) -> Result<()> {
        report(name, microseconds(self, repeats, |_| call())?, "us");
        Ok(())
    }

    pub fn allocations(&self) -> Result<()> {
        self.row("allocate and free 2 GiB", 2, || self.free(self.allocate(2048 * MIB)?))?;
        self.row("allocate and free 1 MiB in a stream", 200, || {
            let mut address = 0u64;
            call!(self.driver, cuMemAllocAsync(&raw mut address, MIB, NONE))?;
            call!(self.driver, cuMemFreeAsync(address, NONE))
        })
    }

    pub fn fills_and_copies(&self) -> Result<()> {
        let (driver, [a, b]) =
            (self.driver, [self.allocate(256 * MIB)?, self.allocate(256 * MIB)?]);
        for (size, bytes, repeats) in [("4 KiB", 4096, 200), ("256 MiB", 256 * MIB, 10)] {
            let set = || call!(driver, cuMemsetD8_v2(a, 1u8, bytes));
            self.row(&format!("set {size}"), repeats, set)?;
            let copy = || call!(driver, cuMemcpyDtoD_v2(b, a, bytes));
            self.row(&format!("copy {size} on the device"), repeats, copy)?;
        }
        expect(self, &b, 0x0101_0101)?;

        self.row("set 1000 rows", 50, || {
            call!(driver, cuMemsetD2D8_v2(a, PITCH, 2u8, WIDTH, ROWS))
        })?;
        let mut matrix = vec![0u8; WIDTH * ROWS];
        let host = (matrix.as_mut_ptr() as u64, WIDTH);
        for (name, repeats, params) in [
            ("copy 1000 rows on the device", 50, copy_2d((b, PITCH), (a, PITCH))),
            ("copy 1000 rows from the device", 4, copy_2d(host, (b, PITCH))),
            ("copy 1000 rows to the device", 4, copy_2d((a, PITCH), host)),
        ] {
            self.row(name, repeats, || call!(driver, cuMemcpy2D_v2(params.as_ptr())))?;
        }
        ensure!(matrix.iter().all(|&byte| byte == 2), "the copies changed the rows");
        self.free(a).and(self.free(b))
    }

    pub fn streams_and_events(&self) -> Result<()> {
        let (driver, words) = (self.driver, self.allocate(4096)?);
        self.row("create and destroy a stream", 200, || {
            let mut stream = NONE;
            call!(driver, cuStreamCreate(&raw mut stream, 0u32))?;
            call!(driver, cuStreamDestroy_v2(stream))
        })?;
        let (mut start, mut end, mut milliseconds) = (NONE, NONE, 0f32);
        call!(driver, cuEventCreate(&raw mut start, 0u32))?;
        call!(driver, cuEventCreate(&raw mut end, 0u32))?;
        self.row("time a launch with two events", 100, || {
            call!(driver, cuEventRecord(start, NONE))?;
            self.launch(&words, 1)?;
            call!(driver, cuEventRecord(end, NONE))?;
            call!(driver, cuEventSynchronize(end))?;
            call!(driver, cuEventElapsedTime(&raw mut milliseconds, start, end))
        })?;
        ensure!(milliseconds > 0.0, "the launch took no time");
        self.free(words)
    }

    /// Pinned and managed memory.
    pub fn shared_memory(&self) -> Result<()> {
        const BYTES: usize = 32 * MIB;
        let (driver, device) = (self.driver, self.allocate(BYTES)?);
        let (mut pinned, mut managed) = (0u64, 0u64);
        call!(driver, cuMemAllocHost_v2(&raw mut pinned, BYTES))?;
        let (down, up) = ("copy 32 MiB to pinned memory", "copy 32 MiB from pinned memory");
        self.row(down, 2, || call!(driver, cuMemcpyDtoH_v2(pinned, device, BYTES)))?;
        self.row(up, 2, || call!(driver, cuMemcpyHtoD_v2(device, pinned, BYTES)))?;
        call!(driver, cuMemFreeHost(pinned))?;

        call!(driver, cuMemAllocManaged(&raw mut managed, BYTES, 1u32))?;
        call!(driver, cuMemsetD8_v2(managed, 0u8, BYTES))?;
        let mut count = 0;
        let mut launch = || self.launch(&managed, 1).inspect(|()| count += 1);
        self.row("launch, with 32 MiB managed", 1000, &mut launch)?;
        self.row("launch and synchronize, with 32 MiB managed", 4, || {
            launch().and_then(|()| self.synchronize())
        })?;
        expect(self, &managed, count)?;
        self.free(managed).and(self.free(device))
    }
}
