//! PTX text to a syntax tree with spans. Knows nothing of GPUs.

pub mod ast;
mod source;

pub use source::{Diagnostic, Location, SourceMap, Span};

/// Parses everything in a file but its functions' bodies, which are left as spans.
pub fn parse_module(_sources: &SourceMap, _file: Span) -> Result<ast::Module<'_>, Diagnostic> {
    todo!()
}

/// Parses a function's [body](ast::Function::body).
pub fn parse_body(
    _sources: &SourceMap,
    _body: Span,
) -> Result<Vec<ast::Statement<'_>>, Diagnostic> {
    todo!()
}
