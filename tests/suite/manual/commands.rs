//! Each command in the manual is run as it is written, or else `commands.toml` accounts for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use serde::Deserialize;

use super::none_of;
use super::page::{Page, captures, is_ours};
use crate::{in_repository, trial};

/// A table of `commands.toml`, which describes the keys.
#[derive(Deserialize)]
struct Account {
    commands: Vec<String>,
    #[serde(flatten)]
    instead: Instead,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Instead {
    Script(String),
    Tests(String),
    Ci(String),
}

pub fn trials(others: &[Trial]) -> Vec<Trial> {
    let text = fs::read_to_string(in_repository("tests/suite/manual/commands.toml"));
    let accounts: BTreeMap<String, Account> =
        toml::from_str(&text.expect("a readable file")).expect("tables of commands");
    let listed: BTreeSet<_> = accounts.values().flat_map(|it| it.commands.clone()).collect();
    let (mut trials, mut shown, mut rest) = (Vec::new(), BTreeSet::new(), Vec::new());

    for page in Page::all() {
        shown.extend(page.commands());
        let unlisted = page.commands().into_iter().filter(|command| !listed.contains(command));
        let (ours, theirs): (Vec<_>, Vec<_>) = unlisted.partition(|command| is_ours(command));
        rest.extend(theirs);
        if !ours.is_empty() {
            let name = format!("manual::commands::{}", page.name);
            trials
                .push(trial(name, move || as_written(&page, &ours)).with_ignored_flag(!cfg!(unix)));
        }
    }
    for (name, Account { commands, instead }) in &accounts {
        if let Instead::Script(script) = instead {
            let (script, commands) = (script.clone(), commands.join("\n"));
            let test =
                trial(format!("manual::script::{name}"), move || in_short(&script, &commands));
            trials.push(test.with_ignored_flag(true));
        }
    }

    let run_by_default = others.iter().filter(|test| !test.has_ignored_flag());
    let tests = run_by_default.chain(&trials).map(|test| test.name().to_owned()).collect();
    trials.push(trial("manual::commands::are_accounted_for".into(), move || {
        let ci = Ci { script: fs::read_to_string(in_repository(".ci/run"))?, tests };
        let unrun = rest.iter().filter(|command| !ci.runs(command));
        let idle = accounts.iter().filter(|(_, account)| !ci.does(&account.instead));
        let faults = (unrun.map(|command| format!("nothing runs `{command}`; see commands.toml")))
            .chain(idle.map(|(name, _)| format!("CI does not do what [{name}] says")))
            .chain(listed.difference(&shown).map(|command| format!("no page has `{command}`")));
        none_of(&faults.collect::<Vec<_>>())
    }));
    trials
}

/// What CI runs.
struct Ci {
    script: String,
    tests: Vec<String>,
}

impl Ci {
    /// Whether a command is a line of the script, or selects some of the suite's tests.
    fn runs(&self, command: &str) -> bool {
        let filter =
            captures(r"^(?:scripts/with-gpu )?cargo test --test suite -- (\w\S*)$", command);
        self.script.lines().any(|line| line.trim() == command)
            || filter.iter().any(|filter| self.has_test(filter))
    }

    fn does(&self, instead: &Instead) -> bool {
        match instead {
            Instead::Script(_) => self.script.contains("--ignored manual::script::"),
            Instead::Tests(filter) => self.has_test(filter),
            Instead::Ci(text) => self.script.contains(text),
        }
    }

    fn has_test(&self, filter: &str) -> bool {
        self.tests.iter().any(|name| name.contains(filter))
    }
}

/// Runs commands in a folder that has the page's own files, and a copy of the assets.
fn as_written(page: &Page, commands: &[String]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    for (name, text) in page.files() {
        fs::write(scratch.path().join(name), text)?;
    }
    succeeds(Command::new("cp").arg("-R").arg(in_repository("assets")).arg(scratch.path()))?;
    succeeds(shell(&commands.join("\n"))?.current_dir(&scratch))
}

fn in_short(script: &str, commands: &str) -> Result<()> {
    // Cargo finds the workspace from here.
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut shell = shell(script)?;
    shell.env("COMMANDS", commands).env("SUITE", env::current_exe()?);
    succeeds(shell.env("REPO", in_repository("")).current_dir(&scratch))
}

/// A shell that stops at the first failure, and finds this build of `anywarp`.
fn shell(script: &str) -> Result<Command> {
    let program = Path::new(env!("CARGO_BIN_EXE_anywarp")).parent().map(Path::to_owned);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let mut shell = Command::new("bash");
    shell.env("PATH", env::join_paths(program.into_iter().chain(env::split_paths(&inherited)))?);
    shell.args(["-euxo", "pipefail", "-c", script]);
    Ok(shell)
}

fn succeeds(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    let printed = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{}:\n{}", output.status, String::from_utf8_lossy(&printed));
    Ok(())
}
