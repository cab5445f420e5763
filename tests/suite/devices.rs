//! One device for each configuration, shared by the tests that use it.

use std::sync::OnceLock;

use anywarp::{Device, DeviceOptions};

/// A set of paths through the compiler.
pub struct Configuration {
    /// `default`, or what `ANYWARP_FORCE` would say.
    pub name: &'static str,
    device: OnceLock<anywarp::Result<Device>>,
}

pub static DEFAULT: Configuration = Configuration::new("default");
pub static NO_FINISH: Configuration = Configuration::new("no-finish");
pub static SCHEDULER: Configuration = Configuration::new("scheduler");
pub static NO_OPT: Configuration = Configuration::new("no-opt");

pub static ALL: [&Configuration; 4] = [&DEFAULT, &NO_FINISH, &SCHEDULER, &NO_OPT];

impl Configuration {
    const fn new(name: &'static str) -> Self {
        Self { name, device: OnceLock::new() }
    }

    pub fn device(&self) -> anywarp::Result<Device> {
        self.device.get_or_init(|| self.open()).clone()
    }

    /// A device that no other test uses.
    pub fn open(&self) -> anywarp::Result<Device> {
        let mut options = DeviceOptions::from_env()?;
        if self.name != DEFAULT.name {
            options.compile.force = self.name.parse().expect("a path that can be forced");
        }
        Device::with_options(&options)
    }
}
