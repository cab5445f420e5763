//! Every folder with a `launch.toml` is a test, in each configuration.

use std::path::PathBuf;

use anywarp::internal::conform::passes;
use anywarp::internal::launch::Launch;
use libtest_mimic::Trial;

use crate::devices::{self, Configuration};
use crate::{in_repository, name_below, trial};

pub fn trials() -> Vec<Trial> {
    let mut trials = folder("assets", "assets", &devices::ALL);
    trials.extend(folder("cases", "tests/cases", &devices::ALL));
    // A larger collection, where one lies beside the repository.
    if in_repository("../shared/cases").is_dir() {
        let configurations = [&devices::DEFAULT, &devices::NO_FINISH, &devices::SCHEDULER];
        trials.extend(folder("shared", "../shared/cases", &configurations));
    }
    trials
}

/// The name and launch file of each case under a folder of the repository.
pub fn launch_files(root: &str) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let root = in_repository(root);
    let files = Launch::find(&root).expect("a folder of cases").into_iter();
    files.map(move |file| (name_below(&root, file.parent().expect("a file in a folder")), file))
}

fn folder(prefix: &str, root: &str, configurations: &[&'static Configuration]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (case, file) in launch_files(root) {
        for &configuration in configurations {
            let (name, file) = (format!("{prefix}::{case}::{}", configuration.name), file.clone());
            trials.push(trial(name, move || {
                let (launch, device) = (Launch::open(&file)?, configuration.device()?);
                passes(&device, &launch)
            }));
        }
    }
    trials
}
