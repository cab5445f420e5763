//! PTX text to a syntax tree with spans. Knows nothing of GPUs.

pub mod ast;
mod source;

pub use source::{Diagnostic, Location, SourceMap, Span};
