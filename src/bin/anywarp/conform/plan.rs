//! Which cases run, and by which paths through the compiler.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use anywarp::internal::conform::Case;
use anywarp::internal::conform::sweep::{self, Form};
use anywarp::internal::launch::{Launch, read_text};
use anywarp::internal::target::{Force, MatrixTier, Target};
use include_dir::{Dir, File, include_dir};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::bad_input;

/// The folders of cases that the program carries, each with the start of its cases' names.
static FOLDERS: [(&str, Dir<'_>); 3] = [
    ("cases", include_dir!("$CARGO_MANIFEST_DIR/tests/cases")),
    ("programs", include_dir!("$CARGO_MANIFEST_DIR/assets")),
    ("filetests", include_dir!("$CARGO_MANIFEST_DIR/tests/filetests")),
];
static SWEEP: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/tests/sweep");

pub const DEFAULT_PATH: &str = "default";

/// Paths that a user's kernels may take and most cases would not, as `ANYWARP_FORCE` names them.
const OTHER_PATHS: [OtherPath; 5] = [
    OtherPath {
        name: "no-finish",
        families: &["cases/", "programs"],
        differs: |target| target.finishing.is_some(),
    },
    OtherPath { name: "scheduler", families: COOPERATING, differs: |_| true },
    OtherPath { name: "suspend", families: COOPERATING, differs: |_| true },
    OtherPath {
        name: "matrix=staged",
        families: MULTIPLYING,
        differs: |target| tier_differs(target, MatrixTier::Staged),
    },
    OtherPath {
        name: "matrix=shuffle",
        families: MULTIPLYING,
        differs: |target| tier_differs(target, MatrixTier::Shuffle),
    },
];
const COOPERATING: &[&str] = &["cases/warp", "cases/control", "sweep/warp"];
const MULTIPLYING: &[&str] = &["cases/tensor", "cases/hopper", "sweep/matrix"];

struct OtherPath {
    name: &'static str,
    /// How the names of the families that run by it start.
    families: &'static [&'static str],
    /// Whether a device has this path, and does not take it anyway.
    differs: fn(&Target) -> bool,
}

fn tier_differs(target: &Target, tier: MatrixTier) -> bool {
    let tiers = |matrix| {
        let tiers = target.matrix_tiers(&Force { matrix, ..Force::default() }).ok()?;
        Some((tiers.direct, tiers.staged))
    };
    tiers(Some(tier)).is_some_and(|forced| Some(forced) != tiers(None))
}

/// The paths, beside the default, that are worth running on a device.
pub fn other_paths(target: &Target) -> Vec<String> {
    let paths = OTHER_PATHS.iter().filter(|path| (path.differs)(target));
    paths.map(|path| path.name.to_owned()).collect()
}

pub struct Test {
    /// Its family, a slash and a name within that.
    pub name: String,
    pub source: Source,
}

impl Test {
    /// At most two folders, so that the variants within a case make no families of their own.
    pub fn family(&self) -> &str {
        let slash = self.name.match_indices('/').take(2).last();
        slash.map_or(&self.name, |(end, _)| &self.name[..end])
    }
}

/// What a worker is asked to run.
#[derive(Serialize, Deserialize)]
pub enum Source {
    /// A file in one of the folders that the program carries.
    BuiltIn(usize, PathBuf),
    File(PathBuf),
    Forms(Vec<Form>),
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub test: &'a Test,
    pub path: &'a str,
}

/// Every test by the default path, and then those that suit each of the others.
pub fn jobs<'a>(tests: &'a [Test], other_paths: &[String]) -> Vec<Job<'a>> {
    let mut jobs: Vec<_> = tests.iter().map(|test| Job { test, path: DEFAULT_PATH }).collect();
    for path in OTHER_PATHS.iter().filter(|path| other_paths.iter().any(|it| it == path.name)) {
        let suits = |test: &&Test| path.families.iter().any(|start| test.name.starts_with(start));
        jobs.extend(tests.iter().filter(suits).map(|test| Job { test, path: path.name }));
    }
    jobs
}

/// The launch files and file tests under a folder. Names start with the folder's own.
pub fn in_folder(root: &Path) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    let root =
        root.canonicalize().map_err(|error| bad_input(format!("{}: {error}", root.display())))?;
    let top = if root.is_dir() { &root } else { root.parent().unwrap_or(&root) };
    let prefix = top.file_name().unwrap_or_default().to_string_lossy();
    for entry in WalkDir::new(&root).follow_links(true).sort_by_file_name() {
        let file = entry.map_err(|error| bad_input(error.to_string()))?.into_path();
        let text = || read_text(&file).unwrap_or_default();
        if let Some(name) = case_name(&prefix, file.strip_prefix(top)?, text) {
            tests.push(Test { name, source: Source::File(file) });
        }
    }
    if tests.is_empty() {
        let (root, name) = (root.display(), Launch::FILE_NAME);
        return Err(bad_input(format!("{root}: no {name} or file test is under it")));
    }
    Ok(tests)
}

/// The files that tests read.
pub fn inputs(tests: &[Test]) -> Vec<PathBuf> {
    let inputs = |test: &Test| match &test.source {
        Source::File(file) => Launch::open(file).map_or(vec![file.clone()], |it| it.inputs),
        Source::BuiltIn(..) | Source::Forms(_) => Vec::new(),
    };
    tests.iter().flat_map(inputs).collect()
}

/// The name of the case in a file, if it holds one.
fn case_name(prefix: &str, file: &Path, text: impl FnOnce() -> String) -> Option<String> {
    let below = if file.ends_with(Launch::FILE_NAME) {
        file.parent()?.to_owned()
    } else if file.extension()? == "ptx" && Case::is_file_test(&text()) {
        file.with_extension("")
    } else {
        return None;
    };
    let parts = below.iter().map(|part| part.to_string_lossy());
    Some(parts.fold(prefix.to_owned(), |name, part| format!("{name}/{part}")))
}

/// With `samples`, each instruction of the sweep has at most a kernel's worth of forms.
pub fn built_in(samples: bool) -> Vec<Test> {
    let mut tests = Vec::new();
    for (index, (prefix, folder)) in FOLDERS.iter().enumerate() {
        for file in files(folder) {
            let text = || String::from_utf8_lossy(file.contents()).into_owned();
            let source = Source::BuiltIn(index, file.path().to_owned());
            tests.extend(case_name(prefix, file.path(), text).map(|name| Test { name, source }));
        }
    }
    for file in SWEEP.files().filter(|file| file.path().extension().is_some_and(|it| it == "txt")) {
        let family = file.path().with_extension("").display().to_string();
        let forms = file.contents_utf8().and_then(sweep::parse).expect("a family of the sweep");
        let in_kernel = sweep::forms_in_kernel(&family);
        let forms = if samples { sample(forms, in_kernel) } else { forms };
        tests.extend((1..).zip(forms.chunks(in_kernel)).map(|(number, forms)| Test {
            name: format!("sweep/{family}/{number}"),
            source: Source::Forms(forms.to_vec()),
        }));
    }
    tests
}

fn files<'a>(folder: &'a Dir<'a>) -> Vec<&'a File<'a>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}

/// At most `limit` forms of each sequence of opcodes. They are those with the least digests of
/// their text, since a stride would keep time with the order in which modifiers are listed.
fn sample(forms: Vec<Form>, limit: usize) -> Vec<Form> {
    let mut by_opcodes = BTreeMap::<Vec<String>, Vec<Form>>::new();
    for form in forms {
        let opcode = |text: &str| text.trim().split(['.', ' ']).take(1).collect();
        by_opcodes.entry(form.text.split(';').map(opcode).collect()).or_default().push(form);
    }
    let some = |mut forms: Vec<Form>| {
        forms.sort_by_cached_key(|form| {
            anywarp::internal::conform::digest(form.text.bytes().map(u64::from))
        });
        forms.into_iter().take(limit)
    };
    by_opcodes.into_values().flat_map(some).collect()
}

/// Reads a case that the program carries. Its folder is on disk only for that long.
pub fn open_built_in(folder: usize, file: &Path) -> Result<Case> {
    let root = &FOLDERS.get(folder).context("no such folder")?.1;
    let beside = file.parent().and_then(|parent| root.get_dir(parent)).unwrap_or(root);
    let temporary = tempfile::tempdir()?;
    fs::create_dir_all(temporary.path().join(beside.path()))?;
    beside.extract(&temporary)?;
    let mut case = Case::open(&temporary.path().join(file))?;
    if let Case::Launch(launch) = &mut case {
        launch.ptx_path = launch.ptx_path.strip_prefix(&temporary)?.to_owned();
    }
    Ok(case)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_has_cases_in_each_of_its_families() {
        let tests = built_in(false);
        for OtherPath { name, families, .. } in &OTHER_PATHS {
            assert!(name.parse::<Force>().is_ok());
            for start in *families {
                assert!(tests.iter().any(|test| test.name.starts_with(start)), "{start}");
            }
        }
    }

    #[test]
    fn a_sample_keeps_each_instruction() {
        let lines = "0 add.u16 d\n0 add.u32 d\n0 add.u64 d\n0 sub.u32 d\n0 mov.b32 t; add.u32 d";
        let kept = sample(sweep::parse(lines).unwrap(), 2);
        let count = |start| kept.iter().filter(|form| form.text.starts_with(start)).count();
        assert_eq!([count("add"), count("sub"), count("mov")], [2, 1, 1]);
    }
}
