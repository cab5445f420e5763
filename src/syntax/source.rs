//! Source text, places in it, and errors that point at them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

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
    pub file: String,
    pub line: usize,
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The files of one program, end to end, so that a [`Span`] needs no file name.
#[derive(Debug, Default, Hash)]
pub struct SourceMap {
    text: String,
    files: Vec<(String, Span)>,
}

impl SourceMap {
    /// Appends a file and returns the span that covers it.
    pub fn add(&mut self, name: &str, text: &str) -> Span {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        let span = Span { start, end: self.text.len() as u32 };
        self.text.push('\n');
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
        let before = self.text(Span { start: file.start, end: span.start });
        Location { file: name.clone(), line: before.matches('\n').count() + 1 }
    }

    /// The message with its file, line and a caret.
    pub fn render(&self, diagnostic: &Diagnostic) -> String {
        let (name, file) = self.file(diagnostic.span);
        let within = |at: u32| (at - file.start) as usize;
        let range = within(diagnostic.span.start)..within(diagnostic.span.end);
        let snippet = Snippet::source(self.text(*file))
            .path(name)
            .annotation(AnnotationKind::Primary.span(range));
        let report = Level::ERROR.no_name().primary_title(&diagnostic.message).element(snippet);
        Renderer::plain().render(&[report])
    }
}
