//! The integration tests. Each module lists its own in a function called `trials`.

mod api;
mod back_ends;
mod cache;
mod cases;
mod command_line;
mod devices;
mod examples;
mod faults;
mod filetests;
mod floats;
mod manual;
mod mutations;
mod profiles;
mod random;
mod sweep;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    env_logger::init();
    let trials = [
        api::trials(),
        back_ends::trials(),
        cache::trials(),
        cases::trials(),
        command_line::trials(),
        examples::trials(),
        faults::trials(),
        filetests::trials(),
        profiles::trials(),
        mutations::trials(),
        random::trials(),
        floats::trials(),
        sweep::trials(),
    ];
    let mut trials: Vec<_> = trials.into_iter().flatten().collect();
    trials.extend(manual::trials(&trials));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// A test that fails with the whole chain of its error.
fn trial(name: String, test: impl FnOnce() -> anyhow::Result<()> + Send + 'static) -> Trial {
    Trial::test(name, || test().map_err(|error| format!("{error:#}").into()))
}

/// A path from the root of the repository.
fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The part of `path` below `root`, with forward slashes.
fn name_below(root: &Path, path: &Path) -> String {
    let below = path.strip_prefix(root).expect("a path that was found under the root");
    below.to_string_lossy().replace('\\', "/")
}
