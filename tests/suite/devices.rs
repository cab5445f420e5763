//! One device for each configuration, shared by the tests that use it.

use std::sync::OnceLock;
use std::time::Duration;

use anywarp::internal::target::Target;
use anywarp::{Device, DeviceOptions};

/// A set of paths through the compiler.
pub struct Configuration {
    /// `default`, `memcheck`, `timeout`, or what `ANYWARP_FORCE` would say.
    pub name: &'static str,
    restrict: Option<fn(&mut Target)>,
    device: OnceLock<anywarp::Result<Device>>,
}

pub static DEFAULT: Configuration = Configuration::new("default");
pub static NO_FINISH: Configuration = Configuration::new("no-finish");
pub static SCHEDULER: Configuration = Configuration::new("scheduler");
pub static NO_OPT: Configuration = Configuration::new("no-opt");
pub static TEAMS: Configuration = Configuration::new("teams");
pub static MEMCHECK: Configuration = Configuration::new("memcheck");
pub static SHUFFLE: Configuration = Configuration::new("matrix=shuffle");
pub static EMULATED: Configuration = Configuration::new("matrix=emulated");

pub static SUSPEND: Configuration = Configuration::new("suspend");
pub static TIMEOUT: Configuration = Configuration::new("timeout");
pub static WIDE: Configuration = Configuration::new("subgroup=64");

/// So small a device that most blocks are folded, and the scheduler's own memory spills.
pub static FOLDED: Configuration = Configuration {
    name: "default",
    restrict: Some(|target| (target.max_invocations, target.max_shared_bytes) = (32, 1024)),
    device: OnceLock::new(),
};

/// As on Intel's GPUs.
pub static UNKNOWN_SUBGROUPS: Configuration = Configuration {
    name: "default",
    restrict: Some(|target| {
        target.subgroup_size = None;
        target.finishing.iter_mut().for_each(|it| it.direct_matrices = Default::default());
    }),
    device: OnceLock::new(),
};

/// Takes a narrow subgroup for a warp, so that collectives have their native form on lavapipe too.
/// That is right only for blocks of at most [`SMALL_BLOCK`] threads.
pub static ONE_SUBGROUP: Configuration = Configuration {
    name: "default",
    restrict: Some(|target| {
        target.subgroup_size =
            target.subgroup_size.map(|size| if size < SMALL_BLOCK { size } else { size.max(32) });
    }),
    device: OnceLock::new(),
};
pub const SMALL_BLOCK: u32 = 8;

pub static ALL: [&Configuration; 4] = [&DEFAULT, &NO_FINISH, &SCHEDULER, &NO_OPT];

impl Configuration {
    const fn new(name: &'static str) -> Self {
        Self { name, restrict: None, device: OnceLock::new() }
    }

    pub fn device(&self) -> anywarp::Result<Device> {
        self.device.get_or_init(|| self.open()).clone()
    }

    /// A device that no other test uses.
    pub fn open(&self) -> anywarp::Result<Device> {
        let mut options = DeviceOptions { restrict: self.restrict, ..DeviceOptions::from_env()? };
        if self.name == MEMCHECK.name {
            options.compile.memcheck = true;
        } else if self.name == TIMEOUT.name {
            options.timeout = Some(Duration::from_secs(600));
        } else if self.name != DEFAULT.name {
            options.compile.force = self.name.parse().expect("a path that can be forced");
        }
        Device::with_options(&options)
    }
}
