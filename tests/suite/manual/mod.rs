//! The README and the docs: their links lead somewhere, and their commands run.

mod commands;
mod page;

use std::process::Command;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;

use self::page::{Page, captures};
use crate::{in_repository, trial};

/// `others` are the rest of the suite's tests, which commands may name.
pub fn trials(others: &[Trial]) -> Vec<Trial> {
    let mut trials = commands::trials(others);
    trials.push(trial("manual::links_lead_somewhere".into(), links_lead_somewhere));
    trials.push(trial("manual::the_readme_lists_every_page".into(), the_readme_lists_every_page));
    trials.push(trial("manual::every_option_is_described".into(), every_option_is_described));
    trials
}

fn none_of(faults: &[String]) -> Result<()> {
    ensure!(faults.is_empty(), "\n{}", faults.join("\n"));
    Ok(())
}

fn links_lead_somewhere() -> Result<()> {
    let mut faults = Vec::new();
    for page in Page::all() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let mut path = in_repository(&page.name);
            if !file.is_empty() {
                path.set_file_name(file);
            }
            let has_heading = || Page::read(&path).anchors().iter().any(|it| it == anchor);
            if !(path.exists() && (anchor.is_empty() || has_heading())) {
                faults.push(format!("{}: {link} leads nowhere", page.name));
            }
        }
        let missing = page.paths().into_iter().filter(|path| !in_repository(path).exists());
        faults.extend(missing.map(|path| format!("{}: there is no {path}", page.name)));
    }
    none_of(&faults)
}

fn the_readme_lists_every_page() -> Result<()> {
    let links = Page::read(&in_repository("README.md")).links();
    let names = Page::all().into_iter().map(|page| page.name);
    none_of(&names.filter(|name| name != "README.md" && !links.contains(name)).collect::<Vec<_>>())
}

fn every_option_is_described() -> Result<()> {
    let help = |command: Option<&str>| -> Result<String> {
        let help = Command::new(env!("CARGO_BIN_EXE_anywarp")).args(command).arg("-h").output()?;
        Ok(String::from_utf8(help.stdout)?)
    };
    let page = Page::read(&in_repository("docs/command-line.md"));
    let mut words = captures(r"(?m)^  ([a-z]+|[A-Z_]+)  ", &help(None)?);
    words.retain(|word| word != "help");
    for command in words.clone().iter().filter(|word| word.starts_with(char::is_lowercase)) {
        words.extend(captures(r"(?m)^ +(?:-[^h], )?(--[\w-]+)", &help(Some(command))?));
    }
    ensure!(words.iter().any(|word| word == "--memcheck"), "the help has another form: {words:?}");
    words.retain(|word| !page.text.contains(word));
    none_of(&words)
}
