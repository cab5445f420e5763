//! The parts of a Markdown page that can be checked.

use std::fs;
use std::path::Path;

use anywarp::internal::launch::find;
use regex_lite::Regex;

use crate::{in_repository, name_below};

/// A fenced block, with the words after its opening fence and its lines.
const BLOCK: &str = r"(?ms)^```([^\n]*)\n(.*?)^```$";
/// Variables that are set for one command.
const VARIABLES: &str = r"(?:[A-Z_]+=\S* )*";

pub struct Page {
    /// Its path in the repository.
    pub name: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = find(&in_repository("docs"), ".md").expect("a folder of pages");
        let paths = ["README.md", "CHANGELOG.md"].map(in_repository).into_iter().chain(docs);
        paths.map(|path| Self::read(&path)).collect()
    }

    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).expect("a readable page");
        Self { name: name_below(&in_repository(""), path), text }
    }

    /// Where each link within the repository leads.
    pub fn links(&self) -> Vec<String> {
        captures(r"\]\(([^):]+)\)", &self.prose())
    }

    /// The names that GitHub gives the headings.
    pub fn anchors(&self) -> Vec<String> {
        let anchor = |title: String| {
            let kept = title.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
            kept.collect::<String>().to_lowercase().replace(' ', "-")
        };
        captures(r"(?m)^#+ (.*)$", &self.prose()).into_iter().map(anchor).collect()
    }

    /// The files and folders of the repository that the prose names.
    pub fn paths(&self) -> Vec<String> {
        let folders = "assets|benches|cuda|docs|examples|scripts|shaders|src|tests";
        captures(&format!("`((?:{folders})/[a-z0-9_./-]*)`"), &self.prose())
    }

    /// The name and text of each block whose language is followed by a file's name.
    pub fn files(&self) -> Vec<(&str, &str)> {
        let named = self.blocks().into_iter();
        named.filter_map(|(words, text)| Some((words.split_once(' ')?.1, text))).collect()
    }

    /// Each line of the shell blocks, and then each command in the prose that is more than a name.
    pub fn commands(&self) -> Vec<String> {
        let blocks = self.blocks().into_iter().filter(|(language, _)| *language == "sh");
        let scripts = blocks.map(|(_, text)| text.replace("\\\n", " ")).collect::<String>();
        let lines = scripts.lines().filter_map(|line| line.split(" # ").next());

        let name = r"(?:anywarp|cargo|pip|python3?|uv) \S+|scripts/\S+";
        let is_command = pattern(&format!("^{VARIABLES}(?:{name}) "));
        let spans = captures("`([^`]+)`", &self.prose().replace('\n', " "));
        let spans = spans.iter().map(String::as_str).filter(|span| is_command.is_match(span));

        let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        lines.chain(spans).map(tidy).filter(|command| !command.is_empty()).collect()
    }

    fn blocks(&self) -> Vec<(&str, &str)> {
        let blocks = pattern(BLOCK);
        blocks.captures_iter(&self.text).map(|block| block.extract().1.into()).collect()
    }

    fn prose(&self) -> String {
        pattern(BLOCK).replace_all(&self.text, "").into_owned()
    }
}

/// Whether a command starts the `anywarp` program.
pub fn is_ours(command: &str) -> bool {
    pattern(&format!("^{VARIABLES}anywarp ")).is_match(command)
}

/// The first group of each match.
pub fn captures(wanted: &str, text: &str) -> Vec<String> {
    pattern(wanted).captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}
