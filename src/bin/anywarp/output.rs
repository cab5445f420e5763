//! The standard streams, and the guard on output files.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use anywarp::Explanation;

use crate::bad_input;

/// Writes to standard output. A reader that has left is no error: the command still does its work,
/// and its exit status still means the same.
pub fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints a line through [`write`].
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::write((format!($($format)*) + "\n").as_bytes())
    };
}
pub(crate) use say;

/// Prints a line on standard error, whose own failure has nowhere to be reported.
pub fn complain(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn explain(explanations: &[Explanation]) -> io::Result<()> {
    for Explanation { topic, text, location } in explanations {
        say!("  {topic}: {text} ({location})")?;
    }
    Ok(())
}

/// Refuses an output that is one of the inputs, under any name.
pub fn protect(inputs: &[PathBuf], output: &Path) -> Result<()> {
    match inputs.iter().find(|input| same_file::is_same_file(input, output).unwrap_or(false)) {
        Some(input) => Err(bad_input(format!(
            "the output would overwrite the input {}; send it elsewhere",
            input.display()
        ))),
        None => Ok(()),
    }
}
