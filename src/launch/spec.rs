//! The text of a launch file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Dtype, Error, Field, Fill, Number, Result, at, read_text};
use crate::syntax::{Diagnostic, SourceMap, Span};

/// What starts each line of a launch that a PTX file carries.
const EMBEDDED_PREFIX: &str = "//!";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub ptx: Option<PathBuf>,
    pub entry: Option<String>,
    pub grid: Dims,
    pub block: Dims,
    #[serde(default)]
    pub shared: u32,
    pub cluster: Option<Dims>,
    #[serde(default)]
    pub cooperative: bool,
    #[serde(default)]
    pub args: Vec<Field>,
    #[serde(default)]
    pub globals: BTreeMap<String, Vec<Field>>,
    #[serde(default)]
    pub buffers: BTreeMap<String, BufferSpec>,
}

impl Spec {
    /// A launch with no PTX, arguments or buffers yet.
    pub fn new(grid: Dims, block: Dims) -> Self {
        Self {
            ptx: None,
            entry: None,
            grid,
            block,
            shared: 0,
            cluster: None,
            cooperative: false,
            args: Vec::new(),
            globals: BTreeMap::new(),
            buffers: BTreeMap::new(),
        }
    }

    /// Reads a launch file, or the `//!` comments of a `.ptx` file.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ptx")) {
            if text.contains('\0') {
                let advice = "it is binary, and a launch file is UTF-8 text. To run a cubin, a fat \
                              binary or a program's kernel, give --grid and --block";
                return Err(at(path.display())(advice));
            }
            return parse(path, &text, &text);
        }
        if !Self::is_embedded_in(&text) {
            return Err(at(path.display())("it carries no launch; give --grid and --block"));
        }
        let mut spec = parse(path, &text, &embedded_toml(&text))?;
        spec.ptx = spec.ptx.or(path.file_name().map(PathBuf::from));
        Ok(spec)
    }

    /// Whether PTX text carries a launch.
    pub fn is_embedded_in(ptx: &str) -> bool {
        ptx.lines().any(|line| line.starts_with(EMBEDDED_PREFIX))
    }
}

/// Blanks all but the launch, so that offsets in the result are offsets in `ptx`.
fn embedded_toml(ptx: &str) -> String {
    let blank = |line: &str| {
        let kept = line.strip_prefix(EMBEDDED_PREFIX).unwrap_or_default();
        " ".repeat(line.len() - kept.len()) + kept
    };
    ptx.split('\n').map(blank).collect::<Vec<_>>().join("\n")
}

/// Parses `toml`, and shows an error at the same offset in `text`.
fn parse(path: &Path, text: &str, toml: &str) -> Result<Spec> {
    toml::from_str(toml).map_err(|error| match error.span().filter(|span| span.end > 0) {
        Some(range) => {
            let mut sources = SourceMap::default();
            sources.add(&path.to_string_lossy(), text);
            let start = text.floor_char_boundary(range.start) as u32;
            let span = Span { start, end: text.ceil_char_boundary(range.end) as u32 };
            Error::Input(sources.render(&Diagnostic::new(span, error.message())))
        }
        None => at(path.display())(error.message()),
    })
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BufferSpec {
    pub file: Option<PathBuf>,
    pub dtype: Option<Dtype>,
    pub shape: Option<Vec<usize>>,
    pub fill: Option<Fill>,
    pub values: Option<Vec<Number>>,
    #[serde(default)]
    pub pointers: Vec<Pointer>,
    pub expect: Option<Expect>,
    pub rtol: Option<f64>,
    pub atol: Option<f64>,
}

impl BufferSpec {
    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let expected = match &self.expect {
            Some(Expect::File(file)) => Some(file),
            _ => None,
        };
        self.file.iter().chain(expected)
    }
}

/// An address that is written into a buffer's contents, at byte `at`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pointer {
    pub at: usize,
    pub buffer: String,
    #[serde(default)]
    pub offset: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expect {
    File(PathBuf),
    Values(Vec<Number>),
}

impl<'de> Deserialize<'de> for Expect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct FileOrValues;

        impl<'de> Visitor<'de> for FileOrValues {
            type Value = Expect;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("the name of a .npy file, or a list of numbers")
            }

            fn visit_str<E>(self, file: &str) -> Result<Expect, E> {
                Ok(Expect::File(file.into()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, values: A) -> Result<Expect, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(values)).map(Expect::Values)
            }
        }

        deserializer.deserialize_any(FileOrValues)
    }
}

/// The extent of a grid, block or cluster. Axes that are left out are 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dims(pub [u32; 3]);

impl Dims {
    const EXPECTED: &str = "one to three positive integers";

    fn new(extents: &[u32]) -> Option<Self> {
        let valid = (1..=3).contains(&extents.len()) && !extents.contains(&0);
        valid.then(|| Self([0, 1, 2].map(|axis| extents.get(axis).copied().unwrap_or(1))))
    }
}

/// Reads `X`, `X,Y` or `X,Y,Z`.
impl FromStr for Dims {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let extents: Option<Vec<_>> = text.split(',').map(|n| n.trim().parse().ok()).collect();
        let dims = extents.and_then(|extents| Self::new(&extents));
        dims.ok_or_else(|| format!("expected {}, as in 16,16", Self::EXPECTED))
    }
}

impl<'de> Deserialize<'de> for Dims {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrList;

        impl<'de> Visitor<'de> for OneOrList {
            type Value = Dims;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(Dims::EXPECTED)
            }

            fn visit_i64<E: de::Error>(self, extent: i64) -> Result<Dims, E> {
                let dims = u32::try_from(extent).ok().and_then(|extent| Dims::new(&[extent]));
                dims.ok_or_else(|| E::invalid_value(de::Unexpected::Signed(extent), &self))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, extents: A) -> Result<Dims, A::Error> {
                let dims = Dims::new(&Vec::deserialize(SeqAccessDeserializer::new(extents))?);
                dims.ok_or_else(|| de::Error::custom(format!("expected {}", Dims::EXPECTED)))
            }
        }

        deserializer.deserialize_any(OneOrList)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(rest: &str) -> String {
        let text = format!("grid = 1\nblock = [8, 4]\n{rest}");
        parse(Path::new("l.toml"), &text, &text).unwrap_err().to_string()
    }

    #[test]
    fn errors_name_the_line() {
        for (rest, line, message) in [
            ("shard = 4", 3, "unknown field `shard`"),
            ("cluster = [2, 0]", 3, "one to three positive integers"),
            ("[buffers.x]\nrtoll = 1", 4, "unknown field `rtoll`"),
            ("[buffers.x]\nfill = 'gauss'", 4, "unknown fill `gauss`"),
            ("[buffers.x]\ndtype = 'float'", 4, "unknown variant `float`"),
            ("args = [\n{ u8 = 1 },\n{ u8 = 300 },\n]", 5, "300 does not fit in u8"),
            ("args = [\n{ u8 = 1, pad = 3 },\n]", 4, "one of"),
            ("args = [{ u32 = 1, offset = 3 }]", 3, "`offset` goes with `buffer`"),
            ("args = [{ bufer = 'x' }]", 3, "unknown field `bufer`"),
            ("args = [{ hex = '0g' }]", 3, "pairs of hexadecimal digits"),
        ] {
            let error = error(rest);
            assert!(
                error.contains(message) && error.contains(&format!("l.toml:{line}:")),
                "{error}"
            );
        }
    }

    #[test]
    fn an_embedded_launch_keeps_its_lines() {
        let ptx = "// Prose: \u{e9}\r\n//! grid = 2\r\n//! block = true\r\n.entry k() {}";
        let error = parse(Path::new("k.ptx"), ptx, &embedded_toml(ptx)).unwrap_err().to_string();
        assert!(error.contains("k.ptx:3:13"), "{error}");
    }
}
