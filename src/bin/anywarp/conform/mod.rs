//! `anywarp conform`.
//!
//! A driver may crash or hang on any case, so this process never opens a device. It makes a
//! [`plan`], has [`worker`] processes run it, and writes the [`report`].

mod claim;
mod plan;
mod report;
mod serve;
mod worker;

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::Result;
use anywarp::internal::launch::write_atomically;

use self::plan::{DEFAULT_PATH, Job, Test};
use self::report::{Finding, Report};
use self::serve::{Greeting, Verdict};
pub use self::serve::{WorkerArgs, serve};
use self::worker::{Silence, Worker};
use crate::output::{self, complain, say};
use crate::{Status, bad_input};

/// Each worker holds a device, and past this many they only wait for one another.
const MOST_WORKERS: usize = 8;
/// A device's first opening runs the probes, so it gets this long whatever the timeout.
const START_TIME: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// Run the launch files and file tests under this folder, in place of the built-in suite
    dir: Option<PathBuf>,
    /// Run only the cases whose names hold TEXT
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Run only the default path, and only a sample of each instruction's forms
    #[arg(long, conflicts_with = "dir")]
    quick: bool,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the report as Markdown, for a bug report
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Cases to run at once [default: one for each CPU, up to 8]
    #[arg(long, value_name = "COUNT")]
    jobs: Option<NonZero<usize>>,
    /// Give up on a case after this long
    #[arg(long, value_name = "SECONDS", default_value = "120")]
    timeout: NonZero<u32>,
    #[command(flatten)]
    worker: WorkerArgs,
}

pub fn run(args: &Args) -> Result<Status> {
    let started = Instant::now();
    let mut tests = match &args.dir {
        Some(folder) => plan::in_folder(folder)?,
        None => plan::built_in(args.quick),
    };
    for file in args.json.iter().chain(&args.markdown) {
        output::protect(&plan::inputs(&tests), file)?;
    }
    if let Some(text) = &args.filter {
        tests.retain(|test| test.name.contains(text));
        if tests.is_empty() {
            return Err(bad_input(format!("no case's name holds `{text}`")));
        }
    }

    let device = match start(args, DEFAULT_PATH)?.1 {
        Ok(Greeting::Ready(device)) => device,
        Ok(Greeting::BadInput(message)) => return Err(bad_input(message)),
        Ok(Greeting::Unusable(message)) => anyhow::bail!(message),
        Err(silence) => anyhow::bail!("cannot open the device: {silence}"),
    };
    let other_paths = if args.dir.is_some() || args.quick { &[] } else { &device.other_paths[..] };
    let jobs = plan::jobs(&tests, other_paths);
    complain(format_args!("{} cases on {}", jobs.len(), device.name));

    let findings = run_all(args, &jobs)?;
    let report = Report::new(device.clone(), findings, started.elapsed());
    say!("{}", report.text())?;
    if let Some(path) = &args.json {
        write_atomically(path, |file| Ok(serde_json::to_writer_pretty(file, &report)?))?;
    }
    if let Some(path) = &args.markdown {
        write_atomically(path, |file| file.write_all(report.markdown().as_bytes()))?;
    }
    Ok(if report.passed == report.cases.len() { Status::Done } else { Status::Failed })
}

fn run_all(args: &Args, jobs: &[Job<'_>]) -> Result<Vec<Finding>> {
    let by_default = thread::available_parallelism()?.get().min(MOST_WORKERS);
    let workers = args.jobs.map_or(by_default, NonZero::get).min(jobs.len());
    let (taken, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let (mut runner, mut findings) = (Runner { args, idle: None }, Vec::new());
        loop {
            let index = taken.fetch_add(1, Ordering::Relaxed);
            let Some(&job) = jobs.get(index) else { return anyhow::Ok(findings) };
            let finding = runner.run(job)?;
            let count = finished.fetch_add(1, Ordering::Relaxed) + 1;
            complain(format_args!("[{count:>4}/{}] {finding}", jobs.len()));
            findings.push((index, finding));
        }
    };
    let mut findings = thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let results = threads.into_iter().map(|thread| thread.join().expect("no panic"));
        anyhow::Ok(results.collect::<Result<Vec<_>>>()?.concat())
    })?;
    findings.sort_by_key(|&(index, _)| index);

    // A case that hangs or resets the GPU takes the other workers' cases with it.
    let mut runner = Runner { args, idle: None };
    for (index, finding) in &mut findings {
        if workers > 1 && finding.outcome.may_spread() {
            *finding = Finding { alone: true, ..runner.run(jobs[*index])? };
            complain(format_args!("[    again] {finding}"));
        }
    }
    Ok(findings.into_iter().map(|(_, finding)| finding).collect())
}

/// Starts a worker whose device takes a path, as well as those that the user forces.
fn start(args: &Args, path: &str) -> Result<(Worker, Result<Greeting, Silence>)> {
    // Linux forgets a running program's path once a rebuild or an upgrade replaces the file.
    static PROGRAM: LazyLock<io::Result<PathBuf>> = LazyLock::new(env::current_exe);
    let mut command = process::Command::new(PROGRAM.as_ref()?);
    command.arg("conform-worker").args(args.worker.words());
    if path != DEFAULT_PATH {
        let forced = env::var("ANYWARP_FORCE").unwrap_or_default();
        command.env("ANYWARP_FORCE", format!("{forced},{path}"));
    }
    let mut worker = Worker::start(command)?;
    let greeting = worker.answer(START_TIME);
    Ok((worker, greeting))
}

/// Runs one job after another, on the same worker for as long as all goes well.
struct Runner<'a> {
    args: &'a Args,
    /// With the path that it takes.
    idle: Option<(&'a str, Worker)>,
}

impl<'a> Runner<'a> {
    fn run(&mut self, job: Job<'a>) -> Result<Finding> {
        let started = Instant::now();
        let verdict = match self.idle.take().filter(|(path, _)| *path == job.path) {
            Some((_, worker)) => self.ask(worker, job.path, job.test),
            None => match start(self.args, job.path)? {
                (worker, Ok(Greeting::Ready(_))) => self.ask(worker, job.path, job.test),
                (_, Ok(Greeting::BadInput(why) | Greeting::Unusable(why))) => {
                    Ok(Verdict::DeviceFailed(why))
                }
                (_, Err(silence)) => Err(silence),
            },
        };
        Ok(Finding::new(job, verdict, started.elapsed()))
    }

    fn ask(&mut self, mut worker: Worker, path: &'a str, test: &Test) -> Result<Verdict, Silence> {
        let patience = Duration::from_secs(self.args.timeout.get().into());
        let verdict = worker.ask(&test.source, patience)?;
        // A device that has failed one case may be damaged, and is given no other.
        if matches!(verdict, Verdict::Passed) {
            self.idle = Some((path, worker));
        }
        Ok(verdict)
    }
}
