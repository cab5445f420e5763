//! PTX text to a syntax tree with spans. Knows nothing of GPUs.
//!
//! The grammar is predictive: the next token picks the rule, and a rule that has begun either
//! finishes or reports what it expected. It knows no opcodes or types, so an instruction that
//! cannot be translated still parses.

pub mod ast;
mod body;
mod constant;
mod declaration;
mod module;
pub(crate) mod names;
mod operand;
mod origin;
mod source;
#[cfg(test)]
mod tests;
mod token;

pub use body::MAX_STATEMENTS;
pub use source::{Diagnostic, Location, SourceMap, Span, TooLarge};

/// Parses everything in a file but its functions' bodies, which are left as spans.
pub fn parse_module(sources: &SourceMap, file: Span) -> Result<ast::Module<'_>, Diagnostic> {
    token::parse(sources, file, module::module)
}

/// Parses a function's [body](ast::Function::body).
pub fn parse_body(sources: &SourceMap, body: Span) -> Result<Vec<ast::Statement<'_>>, Diagnostic> {
    // Counting is far cheaper than parsing, in time and in memory.
    if memchr::memchr_iter(b';', sources.text(body).as_bytes()).count() > MAX_STATEMENTS {
        return Err(body::too_long(body.start));
    }
    token::parse(sources, body, body::body)
}
