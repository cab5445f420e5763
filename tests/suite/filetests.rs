//! A file test is one small PTX file under `tests/filetests/FAMILY/` that says, in comments, what
//! should come of it:
//!
//! ```text
//! // Prose says what is tested, and where the expected values come from.
//! //! grid = 1
//! //! block = 2
//! //! args = [{ buffer = "x" }]
//! //! buffers.x = { dtype = "f32", values = [-1.5, "0x80000001"], expect = [1.5, "0x1"] }
//! // explain: text that `--explain` prints
//! // explain-not: text that it does not print
//! ```
//!
//! The `//!` lines are a launch file, so `anywarp run` takes the test as it is. It runs in every
//! configuration, and its explanation is checked in the default one.
//!
//! With `// error: text` lines, the test must instead fail with a message that holds each text.
//! Such a line may end a line of code, which the error must then point at. A test that fails before
//! it runs needs no launch.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use anywarp::launch::{self, Anywarp, Launch, Prepared, Spec, choose_entry, find, read_text};
use anywarp::{Device, Error, LaunchConfig};
use libtest_mimic::Trial;

use crate::devices::{self, Configuration};
use crate::{cases, in_repository, name_below, trial};

pub fn trials() -> Vec<Trial> {
    let root = in_repository("tests/filetests");
    let mut trials = Vec::new();
    for file in find(&root, ".ptx").expect("a folder of file tests") {
        let ptx = read_text(&file).expect("a readable file test");
        let name = name_below(&root, &file.with_extension(""));
        let runs = Spec::is_embedded_in(&ptx);
        for &configuration in if runs { &devices::ALL[..] } else { &devices::ALL[..1] } {
            let (file, ptx) = (file.clone(), ptx.clone());
            let name = format!("filetests::{name}::{}", configuration.name);
            trials.push(trial(name, move || test(&file, &ptx, configuration)));
        }
    }
    trials
}

/// A `// name: text` comment.
struct Directive<'a> {
    text: &'a str,
    /// Its line, if it follows code there.
    line: Option<usize>,
}

fn directives<'a>(ptx: &'a str, name: &str) -> Vec<Directive<'a>> {
    let marker = format!("// {name}: ");
    let directive = |(line, number): (&'a str, usize)| {
        let (code, text) = line.split_once(&marker)?;
        Some(Directive { text: text.trim(), line: (!code.trim().is_empty()).then_some(number) })
    };
    ptx.lines().zip(1..).filter_map(directive).collect()
}

fn test(file: &Path, ptx: &str, configuration: &Configuration) -> Result<()> {
    let (device, errors) = (configuration.device()?, directives(ptx, "error"));
    if !errors.is_empty() {
        let outcome = if Spec::is_embedded_in(ptx) {
            cases::run(&device, &Launch::open(file)?).map(drop)
        } else {
            compile(&device, file, ptx)
        };
        return fails(outcome, &errors);
    }
    let launch = Launch::open(file)?;
    cases::passes(&device, &launch)?;
    if configuration.name == devices::DEFAULT.name {
        explains(&device, &launch)?;
    }
    Ok(())
}

fn compile(device: &Device, file: &Path, ptx: &str) -> launch::Result<()> {
    let module = device.load_module(&file.to_string_lossy(), ptx)?;
    let kernel = module.kernel(choose_entry(None, &module.kernel_names())?)?;
    kernel.explain(&LaunchConfig::new([1, 1, 1], [32, 1, 1]))?;
    Ok(())
}

fn fails(outcome: launch::Result<()>, expected: &[Directive<'_>]) -> Result<()> {
    let Err(error) = outcome else { bail!("expected an error, but there was none") };
    // The rendered form quotes the source, and with it the directive itself.
    let (message, line) = match &error {
        launch::Error::Runtime(Error::Ptx(report) | Error::Fault { report, .. }) => {
            (report.message.clone(), Some(report.location.line))
        }
        error => (error.to_string(), None),
    };
    for Directive { text, line: place } in expected {
        ensure!(message.contains(text), "expected `{text}` in: {error}");
        ensure!(place.is_none() || *place == line, "the error is at the wrong line: {error}");
    }
    Ok(())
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
