//! What a worker process does: it opens the device, and then answers each case that it is sent.

use std::sync::mpsc;
use std::{io, process, thread};

use anyhow::Result;
use anywarp::internal::conform::{Case, sweep};
use anywarp::internal::launch::{self, Anywarp};
use anywarp::{AdapterInfo, Device, DeviceOptions};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::plan::{self, Source};
use super::worker::send_answer;
use crate::{Status, devices};

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Pretend that a probe passed. Where it did not, cases should fail
    #[arg(long, value_name = "PROBE")]
    claim: Option<Claim>,
}

impl WorkerArgs {
    /// The command line that gives these.
    pub fn words(&self) -> Option<String> {
        Some(format!("--claim={}", self.claim?.to_possible_value()?.get_name()))
    }
}

/// A worker's first answer.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    Ready(Description),
    BadInput(String),
    Unusable(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    /// Labels and their text: the driver, what probing found, and the settings that bear on results.
    pub facts: Vec<(String, String)>,
    pub other_paths: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    Failed(String),
    DeviceFailed(String),
}

pub fn serve(args: &WorkerArgs) -> Result<Status> {
    let device = match open(args) {
        Ok((device, description)) => {
            send_answer(&Greeting::Ready(description))?;
            device
        }
        Err(error) => {
            let status = Status::of(&error);
            let refuse =
                if status == Status::BadInput { Greeting::BadInput } else { Greeting::Unusable };
            send_answer(&refuse(format!("{error:#}")))?;
            return Ok(status);
        }
    };
    // The input ends when the parent does, and a case that hangs must not outlive that.
    let (sender, questions) = mpsc::channel();
    thread::spawn(move || {
        let _ = io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line));
        process::exit(Status::Done as i32);
    });
    for line in questions {
        send_answer(&match check(&device, serde_json::from_str(&line)?) {
            Ok(()) => Verdict::Passed,
            Err(error) if is_lost(&error, &device) => Verdict::DeviceFailed(format!("{error:#}")),
            Err(error) => Verdict::Failed(format!("{error:#}")),
        })?;
    }
    Ok(Status::Done)
}

fn open(args: &WorkerArgs) -> Result<(Device, Description)> {
    let options =
        DeviceOptions { restrict: args.claim.map(Claim::edit), ..DeviceOptions::from_env()? };
    let device = Device::with_options(&options)?;
    let AdapterInfo { name, backend, kind, driver } = device.info().clone();
    let mut facts = vec![("driver", format!("{kind}, {backend}, {driver}"))];
    facts.extend(devices::describe(device.target(), &options)?);
    let variables = ["ANYWARP_PROFILE", "ANYWARP_FORCE", "ANYWARP_FAST_MATH", "ANYWARP_MEMCHECK"];
    let set = |name| Some(format!("{name}={}", std::env::var(name).ok()?));
    let settings = variables.into_iter().filter_map(set).chain(args.words());
    facts.extend(settings.map(|setting| ("run with", setting)));
    let facts = facts.into_iter().map(|(label, text)| (label.to_owned(), text)).collect();
    let other_paths = plan::other_paths(device.target());
    Ok((device, Description { name, facts, other_paths }))
}

fn check(device: &Device, source: Source) -> Result<()> {
    match source {
        Source::BuiltIn(folder, file) => plan::open_built_in(folder, &file)?.check(device),
        Source::File(file) => Case::open(&file)?.check(device),
        Source::Forms(forms) => {
            sweep::report(&sweep::differences(&Anywarp::new(device), &forms, |_, _| None))
        }
    }
}

/// Whether the device failed, as opposed to giving a wrong result.
fn is_lost(error: &anyhow::Error, device: &Device) -> bool {
    use anywarp::Error;
    matches!(error.downcast_ref(), Some(launch::Error::Runtime(Error::Device(_))))
        || matches!(device.synchronize(), Err(Error::Device(_)))
}
