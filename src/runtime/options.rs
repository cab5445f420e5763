//! What a user can choose when opening a device.

use std::path::PathBuf;
use std::time::Duration;

use etcetera::BaseStrategy;

use super::cache::Cache;
use super::error::{Error, Result};
use crate::target::{Options, Profile, Target};

/// How to open a [`Device`](crate::Device). The default ignores the environment.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// How kernels are translated.
    pub compile: Options,
    /// The platform whose abilities the device is masked down to. An adopted device keeps the
    /// features and limits that it was given.
    pub profile: Profile,
    /// Part of the name of the adapter to use, in upper or lower case.
    pub adapter_name: Option<String>,
    /// Where shaders and probe results are kept. `None` keeps nothing.
    pub cache_dir: Option<PathBuf>,
    /// Stops a launch that runs longer, with [`Error::Timeout`]. Kernels with loops are then
    /// slower.
    pub timeout: Option<Duration>,
    /// How long the system lets one submission run. The default is 2 s for a GPU, and no limit for
    /// a CPU.
    pub watchdog: Option<Duration>,
    /// Lowers [`Target::window_bits`], so that a small heap is laid out as a large one would be.
    /// The least is 22.
    #[doc(hidden)]
    pub max_window_bits: Option<u32>,
    /// Takes abilities away from the probed target, so that kernels run as on a lesser device.
    #[doc(hidden)]
    pub restrict: Option<fn(&mut Target)>,
}

impl DeviceOptions {
    /// Reads `ANYWARP_PROFILE`, `ANYWARP_FORCE`, `ANYWARP_FAST_MATH`, `ANYWARP_MEMCHECK`,
    /// `ANYWARP_CACHE_DIR` and `WGPU_ADAPTER_NAME`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());

        let force = text("ANYWARP_FORCE").unwrap_or_default().parse();
        let force = force.map_err(|error| Error::InvalidOption(format!("{error}")))?;
        let profile = text("ANYWARP_PROFILE").map(|name| name.parse()).transpose();
        let profile = profile.map_err(|error| Error::InvalidOption(format!("{error}")))?;
        let switch = |name| match text(name).as_deref() {
            None | Some("0") => Ok(false),
            Some("1") => Ok(true),
            Some(other) => Err(Error::InvalidOption(format!("{name} takes 0 or 1, not `{other}`"))),
        };
        let (fast_math, memcheck) = (switch("ANYWARP_FAST_MATH")?, switch("ANYWARP_MEMCHECK")?);
        let user_cache =
            || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("anywarp"));
        Ok(Self {
            compile: Options { fast_math, memcheck, force },
            profile: profile.unwrap_or_default(),
            adapter_name: text("WGPU_ADAPTER_NAME"),
            cache_dir: variable("ANYWARP_CACHE_DIR").map(PathBuf::from).or_else(user_cache),
            ..Self::default()
        })
    }

    pub(super) fn cache(&self) -> Cache {
        Cache::new(self.cache_dir.as_deref())
    }

    /// Refuses to force a path that the target lacks.
    pub(super) fn check_forced_paths(&self, target: &Target) -> Result<()> {
        let refuse = |path| Error::InvalidOption(format!("ANYWARP_FORCE asks for {path}"));
        target.matrix_tiers(&self.compile.force).map(drop).map_err(refuse)
    }
}
