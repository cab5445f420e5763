//! The instruction sweep: every form that ptxas accepts, against results recorded from CUDA.
//! `docs/testing.md` describes it.

mod batch;
mod bounds;
mod kind;
mod matrices;
mod operands;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use anywarp::launch::{Anywarp, Cuda, Driver};
use batch::Form;
use libtest_mimic::Trial;
use operands::ROWS;

use crate::{devices, in_repository, trial};

/// Drivers take more than linear time over a long kernel, and a matrix form is a lot of code.
fn forms_in_kernel(family: &Path) -> usize {
    if family.ends_with("matrix.txt") { 6 } else { 48 }
}

pub fn trials() -> Vec<Trial> {
    let folder = fs::read_dir(in_repository("tests/sweep")).expect("the sweep's folder");
    let mut files: Vec<_> = folder.map(|entry| entry.expect("a sweep file").path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    files.sort();

    let mut trials = matrices::trials();
    for path in files {
        let family = path.file_stem().unwrap_or_default().display().to_string();
        let forms = read_family(&path).expect("a digest and a form on each line");
        let batch = forms_in_kernel(&path);
        for (index, forms) in forms.chunks(batch).map(<[Form]>::to_vec).enumerate() {
            let name = format!("sweep::{family}::{:04}", index * batch + 1);
            trials.push(trial(name, move || {
                report(&differences(&Anywarp::new(&devices::DEFAULT.device()?), &forms))
            }));
        }
        let record = trial(format!("record::{family}"), move || record(&path, forms));
        trials.push(record.with_ignored_flag(true));
    }
    trials
}

fn read_family(path: &Path) -> Option<Vec<Form>> {
    let form = |line: &str| {
        let (recorded, text) = line.split_once(' ')?;
        Some(Form { recorded: recorded.to_owned(), text: text.to_owned() })
    };
    fs::read_to_string(path).ok()?.lines().map(form).collect()
}

fn report(failures: &[String]) -> Result<()> {
    ensure!(failures.is_empty(), "{} forms failed:\n{}", failures.len(), failures.join("\n"));
    Ok(())
}

/// A line for each form that is refused or gives a wrong result.
fn differences(driver: &impl Driver, forms: &[Form]) -> Vec<String> {
    match (batch::run(driver, forms), forms) {
        (Ok(results), _) => {
            forms.iter().zip(results).filter_map(|(f, r)| difference(f, &r)).collect()
        }
        (Err(error), [form]) => vec![format!("{}: {error}", form.text)],
        (Err(error), _) => {
            let halves = forms.chunks(forms.len().div_ceil(2));
            let found: Vec<_> = halves.flat_map(|half| differences(driver, half)).collect();
            if found.is_empty() { vec![format!("only as a batch: {error}")] } else { found }
        }
    }
}

fn difference(form: &Form, results: &[u64]) -> Option<String> {
    let detail = if bounds::is_approximate(form) {
        bounds::check(form, results)?
    } else if form.digest(results) == form.recorded {
        return None;
    } else {
        explain(form, results).unwrap_or_else(|| "differs from the recording".to_owned())
    };
    Some(format!("{}: {detail}", form.text))
}

/// Where recording leaves the results behind a digest. They are too large to commit.
fn full_results(digest: &str) -> PathBuf {
    in_repository("target/sweep").join(digest)
}

/// Shows the first rows that differ, if CUDA's full results are at hand.
fn explain(form: &Form, results: &[u64]) -> Option<String> {
    let cuda = bytemuck::pod_collect_to_vec(&fs::read(full_results(&form.recorded)).ok()?);
    let (got, want) = (form.canonical(results), form.canonical(&cuda));
    let wrong: Vec<_> = (0..got.len()).filter(|&i| got[i] != want[i]).collect();
    let show = |&i: &usize| {
        let (operands, name) = (form.show_row(i % ROWS), form.results()[i / ROWS].name);
        format!("\n    {operands}: {name} = {:#x}, CUDA has {:#x}", results[i], cuda[i])
    };
    let rows: String = wrong.iter().step_by(wrong.len() / 3 + 1).map(show).collect();
    Some(format!("{} results differ{rows}", wrong.len()))
}

/// Runs a family on NVIDIA's driver and rewrites its digests. CUDA too must keep to the bounds.
fn record(path: &Path, mut forms: Vec<Form>) -> Result<()> {
    let cuda = Cuda::new()?;
    fs::create_dir_all(full_results(""))?;
    let mut failures = Vec::new();
    for forms in forms.chunks_mut(forms_in_kernel(path)) {
        match batch::run(&cuda, forms) {
            Err(error) => failures.push(format!("the batch from `{}`: {error}", forms[0].text)),
            Ok(results) => {
                for (form, results) in forms.iter_mut().zip(results) {
                    form.recorded = form.digest(&results);
                    fs::write(full_results(&form.recorded), bytemuck::cast_slice(&results))?;
                    failures.extend(difference(form, &results));
                }
            }
        }
    }
    let lines: String = forms.iter().map(|f| format!("{} {}\n", f.recorded, f.text)).collect();
    fs::write(path, lines).with_context(|| format!("cannot write {}", path.display()))?;
    report(&failures)
}
