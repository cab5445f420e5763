//! Start-up, and the list of devices.

use std::hash::BuildHasher;
use std::sync::{Mutex, OnceLock};

use abi::{Out, Result, Status, complain, entry_points};
use anywarp::{Adapter, Device, DeviceOptions};
use rustc_hash::FxBuildHasher;

use crate::context::Primary;
use crate::pool::Pools;
use crate::{attributes, lock, require, status};

const DRIVER_VERSION: i32 = 13050;

static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();

pub struct Driver {
    gpus: Vec<Gpu>,
    options: DeviceOptions,
    /// As in 80.
    pub capability: u32,
    pub launches_block: bool,
    pub dump_dir: Option<String>,
}

pub struct Gpu {
    adapter: Adapter,
    opened: Mutex<Option<Device>>,
    pub primary: Mutex<Primary>,
    pub pools: Pools,
}

pub fn driver() -> Result<&'static Driver> {
    DRIVER.get().ok_or(Status::NOT_INITIALIZED)?.as_ref().map_err(|&status| status)
}

pub fn gpu(ordinal: i32) -> Result<&'static Gpu> {
    driver()?.gpus.get(ordinal as usize).ok_or(Status::INVALID_DEVICE)
}

impl Driver {
    fn start() -> Result<Self> {
        // Fails only if this library has a logger already.
        _ = env_logger::try_init();
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let options = DeviceOptions::from_env().map_err(status)?;
        let capability = match variable("ANYWARP_COMPUTE_CAPABILITY") {
            None => anywarp::internal::image::DEFAULT_CAPABILITY,
            Some(text) => parse_capability(&text).ok_or_else(|| {
                let message = format!("a compute capability is written as in 9.0, not `{text}`");
                complain(Status::INVALID_VALUE, message)
            })?,
        };
        let adapters = Adapter::peers(options.adapter_name.as_deref()).map_err(status)?;
        let visible = visible(std::env::var("CUDA_VISIBLE_DEVICES").ok(), adapters.len());
        let gpu = |(index, ordinal): (usize, _)| Gpu {
            adapter: adapters[index].clone(),
            opened: Mutex::default(),
            primary: Mutex::default(),
            pools: Pools::new(ordinal),
        };
        if visible.is_empty() {
            return Err(Status::NO_DEVICE);
        }
        Ok(Self {
            gpus: visible.into_iter().zip(0..).map(gpu).collect(),
            options,
            capability,
            launches_block: variable("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"),
            dump_dir: variable("ANYWARP_DUMP_DIR"),
        })
    }
}

fn parse_capability(text: &str) -> Option<u32> {
    let (major, minor) = text.split_once('.')?;
    let (major, minor) = (major.parse::<u8>().ok()?, minor.parse::<u8>().ok()?);
    (major > 0 && minor < 10).then(|| u32::from(major) * 10 + u32::from(minor))
}

/// As with CUDA, the list ends at its first entry that names no device.
fn visible(list: Option<String>, count: usize) -> Vec<usize> {
    let Some(list) = list else { return (0..count).collect() };
    let mut unused = vec![true; count];
    let index = |entry: &str| {
        let index: usize = entry.trim().parse().ok()?;
        std::mem::take(unused.get_mut(index)?).then_some(index)
    };
    list.split(',').map_while(index).collect()
}

impl Gpu {
    pub fn memory_bytes(&self) -> usize {
        const NOMINAL: u64 = 8 << 30;
        self.adapter.memory_bytes().unwrap_or(NOMINAL) as usize
    }

    /// The device that its contexts share. One that has been lost is replaced.
    pub fn open(&self) -> Result<Device> {
        let mut opened = lock(&self.opened);
        let device = match opened.clone().filter(|device| device.stream().is_done().is_ok()) {
            Some(device) => device,
            None => self.adapter.open(&driver()?.options).map_err(status)?,
        };
        Ok(opened.insert(device).clone())
    }
}

/// Gives as much of a text as there is room for.
fn set_text(place: Out<u8>, room: i32, text: String) -> Result {
    require(room > 0)?;
    let mut bytes = text.into_bytes();
    bytes.truncate(room as usize - 1);
    bytes.push(0);
    // SAFETY: there are at most `room` bytes.
    unsafe { place.set_all(&bytes) }
}

entry_points! {
    fn cuInit(flags: u32) {
        require(flags == 0)?;
        DRIVER.get_or_init(Driver::start);
        driver().map(drop)
    }

    fn cuDriverGetVersion(version: Out<i32>) {
        version.set(DRIVER_VERSION)
    }

    fn cuDeviceGetCount(count: Out<i32>) {
        count.set(driver()?.gpus.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        gpu(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(name: Out<u8>, room: i32, device: i32) {
        set_text(name, room, format!("{} (anywarp)", gpu(device)?.adapter.info().name))
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(uuid: Out<[u64; 2]>, device: i32) {
        uuid.set([FxBuildHasher.hash_one(gpu(device)?.adapter.info().name), device as u64])
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) {
        bytes.set(gpu(device)?.memory_bytes())
    }

    fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) {
        gpu(device)?;
        value.set(attributes::value(attribute, driver()?.capability, device)?)
    }

    fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: i32) {
        gpu(device)?;
        major.set(driver()?.capability / 10)?;
        minor.set(driver()?.capability % 10)
    }

    fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) {
        gpu(device).and(gpu(peer))?;
        can.set(0)
    }

    /// A device's bus is nominal: its ordinal.
    fn cuDeviceGetPCIBusId(id: Out<u8>, room: i32, device: i32) {
        gpu(device)?;
        set_text(id, room, format!("0000:{device:02X}:00.0"))
    }

    /// These mark a range for a profiler, and do nothing where none is attached.
    fn cuProfilerStart | cuProfilerStop() {
        driver().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visible_devices_end_at_the_first_bad_entry() {
        assert_eq!(visible(None, 2), [0, 1]);
        for (list, devices) in [("2, 0", &[2, 0][..]), ("1,-1,0", &[1]), ("0,3", &[0]), ("", &[])] {
            assert_eq!(visible(Some(list.to_owned()), 3), devices);
        }
    }

    #[test]
    fn a_capability_has_two_numbers() {
        assert_eq!(["10.0", "8", "8.10"].map(parse_capability), [Some(100), None, None]);
    }
}
