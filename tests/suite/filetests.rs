//! Each PTX file under `tests/filetests/FAMILY/` is a [file test](anywarp::internal::conform::Case), in every
//! configuration. In the default one, its explanation is checked too:
//!
//! ```text
//! // explain: text that `--explain` prints
//! // explain-not: text that it does not print
//! ```

use std::path::Path;

use anyhow::{Result, ensure};
use anywarp::Device;
use anywarp::internal::conform::{Case, Directive, directives};
use anywarp::internal::launch::{Anywarp, Launch, Prepared, Spec, find, read_text};
use libtest_mimic::Trial;

use crate::devices::{self, Configuration};
use crate::{in_repository, name_below, trial};

pub fn trials() -> Vec<Trial> {
    let root = in_repository("tests/filetests");
    let mut trials = Vec::new();
    for file in find(&root, ".ptx").expect("a folder of file tests") {
        let ptx = read_text(&file).expect("a readable file test");
        let name = name_below(&root, &file.with_extension(""));
        let runs = Spec::is_embedded_in(&ptx);
        for &configuration in if runs { &devices::ALL[..] } else { &devices::ALL[..1] } {
            let file = file.clone();
            let name = format!("filetests::{name}::{}", configuration.name);
            trials.push(trial(name, move || test(&file, configuration)));
        }
    }
    trials
}

fn test(file: &Path, configuration: &Configuration) -> Result<()> {
    let (device, case) = (configuration.device()?, Case::open(file)?);
    case.check(&device)?;
    match case {
        Case::Launch(launch) if configuration.name == devices::DEFAULT.name => {
            explains(&device, &launch)
        }
        _ => Ok(()),
    }
}

fn explains(device: &Device, launch: &Launch) -> Result<()> {
    let wanted = directives(&launch.ptx, "explain");
    let unwanted = directives(&launch.ptx, "explain-not");
    if wanted.is_empty() && unwanted.is_empty() {
        return Ok(());
    }
    let notes = Prepared::new(&Anywarp::new(device), launch)?.explain()?;
    let is_said = |directive: &Directive<'_>| {
        notes.iter().any(|note| {
            format!("{}: {}", note.topic, note.text).contains(directive.text)
                && directive.line.is_none_or(|line| line == note.location.line)
        })
    };
    for directive in &wanted {
        ensure!(is_said(directive), "expected `{}` in {notes:#?}", directive.text);
    }
    for directive in &unwanted {
        ensure!(!is_said(directive), "did not expect `{}` in {notes:#?}", directive.text);
    }
    Ok(())
}
