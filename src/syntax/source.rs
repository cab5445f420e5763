//! Source text, places in it, and errors that point at them.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::OnceLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

/// A range of bytes in a [`SourceMap`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A fault in a PTX program, or something in it that cannot be translated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    pub span: Span,
    pub message: String,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into() }
    }
}

/// A place as people name it. Lines count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The name that the file was loaded under.
    pub file: String,
    /// Its line.
    pub line: usize,
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The files of one program, end to end, so that a [`Span`] needs no file name.
#[derive(Debug, Default)]
pub struct SourceMap {
    text: String,
    files: Vec<(String, Span)>,
    /// Where each newline is, once a place has been asked for.
    newlines: OnceLock<Vec<u32>>,
}

impl Hash for SourceMap {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.text, &self.files).hash(state);
    }
}

/// More text than a [`Span`] is sure to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is larger than the limit of {} GiB", SourceMap::MAX_BYTES >> 30)]
pub struct TooLarge;

impl SourceMap {
    /// The limit on a program's text, and on any file that holds it.
    pub const MAX_BYTES: usize = 2 << 30;

    /// Takes the name and the text of each file.
    pub fn new(files: &[(impl AsRef<str>, &str)]) -> Result<Self, TooLarge> {
        let bytes = files.iter().map(|(_, text)| text.len() + 1).sum();
        if bytes > Self::MAX_BYTES {
            return Err(TooLarge);
        }
        let mut sources = Self { text: String::with_capacity(bytes), ..Self::default() };
        for (name, text) in files {
            sources.add(name.as_ref(), text);
        }
        Ok(sources)
    }

    /// Appends a file, which the caller has held to the limit, and returns the span that covers it.
    pub fn add(&mut self, name: &str, text: &str) -> Span {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        let span = Span { start, end: self.text.len() as u32 };
        self.text.push('\n');
        self.newlines.take();
        self.files.push((name.to_owned(), span));
        span
    }

    /// The span of each file, in the order that they were added.
    pub fn files(&self) -> impl Iterator<Item = Span> {
        self.files.iter().map(|&(_, span)| span)
    }

    pub fn text(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    fn file(&self, span: Span) -> &(String, Span) {
        &self.files[self.files.partition_point(|(_, file)| file.start <= span.start) - 1]
    }

    pub fn locate(&self, span: Span) -> Location {
        let (name, file) = self.file(span);
        let find = || self.text.match_indices('\n').map(|(at, _)| at as u32).collect();
        let lines_before = |at| self.newlines.get_or_init(find).partition_point(|&it| it < at);
        Location {
            file: name.clone(),
            line: lines_before(span.start) - lines_before(file.start) + 1,
        }
    }

    /// The message with its file, line and a caret.
    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        // The renderer indexes all that it is given, so it gets only the lines that it shows.
        let (Span { start, end }, (_, file)) = (diagnostic.span, self.file(diagnostic.span));
        let before =
            self.text(Span { end: start, ..*file }).rsplit('\n').next().unwrap_or_default();
        let after = self.text(Span { start: end, ..*file }).split('\n').next().unwrap_or_default();
        let lines = Span { start: start - before.len() as u32, end: end + after.len() as u32 };
        let range = before.len()..before.len() + diagnostic.span.range().len();
        let Location { file, line } = self.locate(diagnostic.span);
        let snippet = Snippet::source(self.text(lines))
            .path(file)
            .line_start(line)
            .annotation(AnnotationKind::Primary.span(range));
        let report = Level::ERROR.no_name().primary_title(&diagnostic.message).element(snippet);
        Renderer::plain().render(&[report])
    }
}
