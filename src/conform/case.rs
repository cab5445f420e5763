//! A launch file with an `expect`, or a file test: one small PTX file that says, in comments, what
//! should come of it.
//!
//! ```text
//! // Prose says what is tested, and where the expected values come from.
//! //! grid = 1
//! //! block = 2
//! //! args = [{ buffer = "x" }]
//! //! buffers.x = { dtype = "f32", values = [-1.5, "0x80000001"], expect = [1.5, "0x1"] }
//! ```
//!
//! The `//!` lines are a launch file, so `anywarp run` takes the test as it is.
//!
//! With `// error: text` lines, the test must instead fail with a message that holds each text.
//! Such a line may end a line of code, which the error must then point at. A test that fails before
//! it runs needs no launch.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::launch::{self, Anywarp, Array, Launch, Prepared, Spec, choose_entry, read_text};
use crate::{Device, Error, LaunchConfig};

/// A case, with all its files in memory.
pub enum Case {
    /// It gives the expected buffers, or else the errors that its PTX names.
    Launch(Box<Launch>),
    /// It is refused with the errors that it names.
    Refused { path: PathBuf, ptx: String },
}

impl Case {
    /// Whether PTX text is a file test.
    pub fn is_file_test(ptx: &str) -> bool {
        Spec::is_embedded_in(ptx) || !directives(ptx, "error").is_empty()
    }

    pub fn open(path: &Path) -> launch::Result<Self> {
        let text = read_text(path)?;
        if Self::is_file_test(&text) && !Spec::is_embedded_in(&text) {
            return Ok(Self::Refused { path: path.to_owned(), ptx: text });
        }
        Ok(Self::Launch(Box::new(Launch::open(path)?)))
    }

    /// Fails, with what differs, unless the device does as the case expects.
    pub fn check(&self, device: &Device) -> Result<()> {
        match self {
            Self::Refused { path, ptx } => {
                fails(compile(device, path, ptx), &directives(ptx, "error"))
            }
            Self::Launch(launch) => match &directives(&launch.ptx, "error")[..] {
                [] => passes(device, launch),
                errors => fails(run(device, launch).map(drop), errors),
            },
        }
    }
}

/// Launches once, and returns the contents of each buffer.
pub fn run(device: &Device, launch: &Launch) -> launch::Result<Vec<Array>> {
    Prepared::new(&Anywarp::new(device), launch)?.run()
}

/// Fails unless a launch leaves the buffers that it expects.
pub fn passes(device: &Device, launch: &Launch) -> Result<()> {
    ensure!(launch.buffers.iter().any(|b| b.expected.is_some()), "no buffer has an `expect`");
    let mismatches = launch.mismatches(&run(device, launch)?);
    let reports: Vec<_> = mismatches.iter().map(ToString::to_string).collect();
    ensure!(reports.is_empty(), reports.join("\n"));
    Ok(())
}

/// A `// name: text` comment.
pub struct Directive<'a> {
    pub text: &'a str,
    /// Its line, if it follows code there.
    pub line: Option<usize>,
}

pub fn directives<'a>(ptx: &'a str, name: &str) -> Vec<Directive<'a>> {
    let marker = format!("// {name}: ");
    let directive = |(line, number): (&'a str, usize)| {
        let (code, text) = line.split_once(&marker)?;
        Some(Directive { text: text.trim(), line: (!code.trim().is_empty()).then_some(number) })
    };
    ptx.lines().zip(1..).filter_map(directive).collect()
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
