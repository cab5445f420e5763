//! Running and recording the [instruction sweep](anywarp::internal::conform::sweep).

mod matrices;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use anywarp::internal::conform::sweep::{self, Form, ROWS, batch, difference, differences, report};
use anywarp::internal::launch::{Anywarp, Cuda};
use libtest_mimic::Trial;

use crate::{devices, in_repository, trial};

/// A CPU is slow to compile a `wgmma`, so all but one in this many are ignored tests.
const WGMMA_SAMPLING: usize = 97;

pub fn trials() -> Vec<Trial> {
    let folder = fs::read_dir(in_repository("tests/sweep")).expect("the sweep's folder");
    let mut files: Vec<_> = folder.map(|entry| entry.expect("a sweep file").path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    files.sort();

    let mut trials = matrices::trials();
    for path in files {
        let family = path.file_stem().unwrap_or_default().display().to_string();
        let text = fs::read_to_string(&path).expect("a readable sweep file");
        let forms = sweep::parse(&text).expect("a digest and a form on each line");
        let batch = sweep::forms_in_kernel(&family);
        for (index, forms) in forms.chunks(batch).map(<[Form]>::to_vec).enumerate() {
            let name = format!("sweep::{family}::{:04}", index * batch + 1);
            let compare = trial(name, move || {
                report(&differences(&Anywarp::new(&devices::DEFAULT.device()?), &forms, explain))
            });
            let is_left_out = family == "wgmma" && index % WGMMA_SAMPLING != 0;
            trials.push(compare.with_ignored_flag(is_left_out));
        }
        // Cargo runs tests in the checkout. From elsewhere, a recording leaves that as it is.
        let output = PathBuf::from(format!("tests/sweep/{family}.txt"));
        let record = trial(format!("record::{family}"), move || record(&output, forms, batch));
        trials.push(record.with_ignored_flag(true));
    }
    trials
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
fn record(path: &Path, mut forms: Vec<Form>, in_kernel: usize) -> Result<()> {
    let cuda = Cuda::new()?;
    fs::create_dir_all(full_results(""))?;
    let mut failures = Vec::new();
    for forms in forms.chunks_mut(in_kernel) {
        match batch::run(&cuda, forms) {
            Err(error) => failures.push(format!("the batch from `{}`: {error}", forms[0].text)),
            Ok(results) => {
                for (form, results) in forms.iter_mut().zip(results) {
                    form.recorded = form.digest(&results);
                    fs::write(full_results(&form.recorded), bytemuck::cast_slice(&results))?;
                    failures.extend(difference(form, &results, explain));
                }
            }
        }
    }
    let lines: String = forms.iter().map(|f| format!("{} {}\n", f.recorded, f.text)).collect();
    fs::write(path, lines).with_context(|| format!("cannot write {}", path.display()))?;
    report(&failures)
}
