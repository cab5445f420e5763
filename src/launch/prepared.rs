//! Running and timing a launch, in the same way on every driver.

use std::borrow::Cow;
use std::time::Duration;

use super::field::Encoder;
use super::{Anywarp, Array, Driver, Field, Launch, Result};
use crate::Kernel;

/// A launch made ready on a driver: its module loaded, buffers filled and arguments packed.
pub struct Prepared<'a, D: Driver> {
    driver: &'a D,
    launch: &'a Launch,
    loaded: D::Loaded,
    buffers: Vec<D::Memory>,
    args: Vec<Vec<u8>>,
}

/// The time of one launch, over several batches of launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub median: Duration,
    pub fastest: Duration,
    pub slowest: Duration,
}

impl Timing {
    /// The range of the batches, as a fraction of the median.
    pub fn spread(&self) -> f64 {
        (self.slowest - self.fastest).div_duration_f64(self.median)
    }
}

impl<'a, D: Driver> Prepared<'a, D> {
    pub fn new(driver: &'a D, launch: &'a Launch) -> Result<Self> {
        let loaded = driver.load(launch)?;
        let sizes = launch.buffers.iter().map(|buffer| buffer.contents.bytes.len());
        let buffers = sizes.map(|size| driver.allocate(size)).collect::<Result<Vec<_>>>()?;
        let address_of = |name: &str| Ok(driver.address(&buffers[launch.position(name)?]));

        for (buffer, memory) in launch.buffers.iter().zip(&buffers) {
            let mut bytes = Cow::Borrowed(buffer.contents.bytes.as_slice());
            for pointer in &buffer.pointers {
                let address = address_of(&pointer.buffer)?.wrapping_add_signed(pointer.offset);
                bytes.to_mut()[pointer.at..][..8].copy_from_slice(&address.to_le_bytes());
            }
            driver.write(&bytes, memory)?;
        }
        let encoder = Encoder { address_of: &address_of, tensor_map: &|it| driver.tensor_map(it) };
        for (name, fields) in &launch.globals {
            let value = Field::Struct(fields.clone());
            let variable = driver.variable(&loaded, name, value.size())?;
            driver.write(&value.pack(&encoder)?, &variable)?;
        }
        let args = launch.args.iter().map(|arg| arg.pack(&encoder)).collect::<Result<_>>()?;
        Ok(Self { driver, launch, loaded, buffers, args })
    }

    /// Launches once, and returns the contents of each of the launch's buffers.
    pub fn run(&self) -> Result<Vec<Array>> {
        self.start()?;
        self.driver.synchronize()?;
        let buffers = self.launch.buffers.iter().zip(&self.buffers);
        buffers
            .map(|(buffer, memory)| {
                let Array { dtype, shape, .. } = &buffer.contents;
                Ok(Array { dtype: *dtype, shape: shape.clone(), bytes: self.driver.read(memory)? })
            })
            .collect()
    }

    /// Warms up, and then times batches that last about 20 ms each.
    pub fn time(&self) -> Result<Timing> {
        const BATCH: Duration = Duration::from_millis(20);
        const MOST_REPEATS: f64 = 200.0;
        const SLOW: Duration = Duration::from_millis(200);

        let estimate = self.mean_time(2)?;
        let repeats = BATCH.div_duration_f64(estimate).round().clamp(1.0, MOST_REPEATS) as u32;
        self.mean_time(repeats)?;
        let batches = if estimate < SLOW { 9 } else { 3 };
        let mut times =
            (0..batches).map(|_| self.mean_time(repeats)).collect::<Result<Vec<_>>>()?;
        times.sort();
        self.driver.synchronize()?;
        Ok(Timing { median: times[batches / 2], fastest: times[0], slowest: times[batches - 1] })
    }

    fn mean_time(&self, repeats: u32) -> Result<Duration> {
        Ok(self.driver.time(|| (0..repeats).try_for_each(|_| self.start()))? / repeats)
    }

    fn start(&self) -> Result<()> {
        self.driver.launch(&self.loaded, &self.launch.config, &self.args)
    }
}

impl Prepared<'_, Anywarp> {
    /// The compiler's choices for this launch.
    pub fn explain(&self) -> crate::Result<Vec<crate::Explanation>> {
        self.kernel().explain_raw(&self.launch.config, &self.args)
    }

    pub fn kernel(&self) -> &Kernel {
        &self.loaded.1
    }
}
