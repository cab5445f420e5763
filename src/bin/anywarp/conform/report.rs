//! What came of each case, as a table by family, as Markdown and as JSON.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;

use super::plan::{DEFAULT_PATH, Job};
use super::serve::{Description, Verdict};
use super::worker::Silence;

/// How much of a failure's detail the text and the Markdown show. The JSON has it all.
const DETAIL_LINES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    /// A wrong result or a refusal.
    Failed,
    /// The device was lost, or could not be opened.
    Lost,
    Crashed,
    Hung,
}

impl Outcome {
    /// Whether another case, running at the same time, may be to blame.
    pub fn may_spread(self) -> bool {
        matches!(self, Self::Lost | Self::Crashed | Self::Hung)
    }
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub name: String,
    pub family: String,
    pub path: String,
    pub outcome: Outcome,
    pub detail: String,
    pub seconds: f32,
    /// Whether this is a second run, with no other case beside it.
    pub alone: bool,
}

impl Finding {
    pub fn new(job: Job<'_>, verdict: Result<Verdict, Silence>, took: Duration) -> Self {
        let (outcome, detail) = match verdict {
            Ok(Verdict::Passed) => (Outcome::Passed, String::new()),
            Ok(Verdict::Failed(why)) => (Outcome::Failed, why),
            Ok(Verdict::DeviceFailed(why)) => (Outcome::Lost, why),
            Err(Silence::Crashed(why)) => (Outcome::Crashed, why),
            Err(hang @ Silence::Hung(_)) => (Outcome::Hung, hang.to_string()),
        };
        Self {
            name: job.test.name.clone(),
            family: job.test.family().to_owned(),
            path: job.path.to_owned(),
            outcome,
            detail,
            seconds: took.as_secs_f32(),
            alone: false,
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAIL",
            Outcome::Lost => "LOST",
            Outcome::Crashed => "CRASH",
            Outcome::Hung => "HANG",
        };
        write!(f, "{word:<6}{}", self.name)?;
        if self.path != DEFAULT_PATH {
            write!(f, " ({})", self.path)?;
        }
        if self.alone && self.outcome == Outcome::Passed {
            f.write_str(", but only when run alone")?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    system: String,
    device: Description,
    seconds: f32,
    pub passed: usize,
    pub cases: Vec<Finding>,
}

impl Report {
    pub fn new(device: Description, cases: Vec<Finding>, took: Duration) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            device,
            seconds: took.as_secs_f32(),
            passed: cases.iter().filter(|case| case.outcome == Outcome::Passed).count(),
            cases,
        }
    }

    pub fn text(&self) -> String {
        let rows = self.table();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:<width$}  "));
            cells.collect::<String>().trim_end().to_owned()
        };
        let table = rows.iter().map(line).collect::<Vec<_>>().join("\n");
        paragraphs([self.details(), self.adapter(), table, self.summary()])
    }

    /// Names and messages come from users' files and from drivers, so they stand in code blocks.
    pub fn markdown(&self) -> String {
        let escape = |c: char| match c {
            '/' | '=' | ' ' | '-' => c.to_string(),
            _ if c.is_ascii_punctuation() => format!("\\{c}"),
            _ => c.escape_debug().to_string(),
        };
        let line = |row: &Vec<String>| {
            let cells = row.iter().map(|cell| cell.chars().map(escape).collect::<String>());
            format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
        };
        let code = |text: String| text.lines().map(|line| format!("    {line}\n")).collect();
        let rows = self.table();
        let mut table: Vec<_> = rows.iter().map(line).collect();
        table.insert(1, "|---".repeat(rows[0].len()) + "|");
        let heading = format!("### anywarp conform: {}", self.summary());
        paragraphs([heading, code(self.adapter()), table.join("\n"), code(self.details())]) + "\n"
    }

    fn summary(&self) -> String {
        format!("{} of {} cases passed in {:.0} s", self.passed, self.cases.len(), self.seconds)
    }

    fn adapter(&self) -> String {
        let Self { version, system, device, .. } = self;
        let facts = device.facts.iter().map(|(label, text)| format!("\n  {label:<18}{text}"));
        format!("{}, with anywarp {version} on {system}{}", device.name, String::from_iter(facts))
    }

    fn details(&self) -> String {
        let notable = self.cases.iter().filter(|it| it.outcome != Outcome::Passed || it.alone);
        let show = |case: &Finding| {
            let lines = case.detail.lines().take(DETAIL_LINES);
            lines.fold(format!("{case}"), |text, line| format!("{text}\n      {line}")) + "\n"
        };
        notable.map(show).collect()
    }

    /// A heading, and a row for each family with a column for each path.
    fn table(&self) -> Vec<Vec<String>> {
        let paths = distinct(self.cases.iter().map(|case| case.path.as_str()));
        let cell = |family: &str, path: &str| {
            let cases = self.cases.iter().filter(|case| case.family == family && case.path == path);
            let all = cases.clone().count();
            match cases.filter(|case| case.outcome == Outcome::Passed).count() {
                _ if all == 0 => String::new(),
                passed if passed == all => format!("{passed}/{all}"),
                passed => format!("{passed}/{all} FAIL"),
            }
        };
        let heading = ["family"].iter().chain(&paths).map(|&it| it.to_owned()).collect();
        let row = |family: &str| {
            let cells = paths.iter().map(|path| cell(family, path));
            [family.to_owned()].into_iter().chain(cells).collect()
        };
        let families = distinct(self.cases.iter().map(|case| case.family.as_str()));
        [heading].into_iter().chain(families.into_iter().map(row)).collect()
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = rustc_hash::FxHashSet::default();
    names.filter(|&name| seen.insert(name)).collect()
}

fn paragraphs(parts: [String; 4]) -> String {
    let parts = parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("\n\n")
}
