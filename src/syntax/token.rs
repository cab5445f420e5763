//! The input stream, its errors, and the tokens that the grammar is written in.
//!
//! Each token takes the blanks and comments after it, so the stream always stands at a token. A
//! token that does not match consumes nothing.

use winnow::Parser;
use winnow::combinator::opt;
use winnow::error::ParserError;
use winnow::stream::{LocatingSlice, Location, Stateful, Stream};

use super::ast::Name;
use super::{Diagnostic, SourceMap, Span};

pub type Input<'a> = Stateful<LocatingSlice<&'a str>, State>;
pub type Parsed<T> = Result<T, Fault>;

#[derive(Debug)]
pub struct State {
    /// Where the last token ended, before the blanks after it.
    token_end: u32,
    /// How many [`nested`] rules are running.
    depth: u32,
}

#[derive(Debug)]
pub enum Fault {
    /// The rule does not start here, and another may be tried.
    Mismatch,
    /// The text is wrong.
    Invalid(Box<Diagnostic>),
}

impl Fault {
    pub fn invalid(span: Span, message: impl Into<String>) -> Self {
        Self::Invalid(Box::new(Diagnostic::new(span, message)))
    }

    /// Says that the next token should have been `what`.
    pub fn expected(input: &Input, what: &str) -> Self {
        Self::Invalid(Box::new(unexpected_token(input, what)))
    }
}

impl<'a> ParserError<Input<'a>> for Fault {
    type Inner = Self;

    fn from_input(_: &Input<'a>) -> Self {
        Self::Mismatch
    }

    fn is_backtrack(&self) -> bool {
        matches!(self, Self::Mismatch)
    }

    fn into_inner(self) -> Result<Self, Self> {
        Ok(self)
    }
}

#[cold]
fn unexpected_token(input: &Input, what: &str) -> Diagnostic {
    const LONGEST_QUOTE: usize = 40;
    let text = rest(input);
    let start = position(input);
    let Some(first) = text.chars().next() else {
        let end = input.state.token_end;
        let message = format!("expected {what}, found the end of the file");
        return Diagnostic::new(Span { start: end, end }, message);
    };
    let mut length = first.len_utf8();
    if matches!(first, '.' | '%' | '#') || is_word_byte(text.as_bytes()[0]) {
        length += count_while(&text[length..], is_word_byte).min(LONGEST_QUOTE);
    }
    let found = match first {
        '"' => "a string".to_owned(),
        char::REPLACEMENT_CHARACTER => "bytes that are not ASCII or UTF-8".to_owned(),
        '#' => format!("`{}`, which is for the C preprocessor", &text[..length]),
        _ if first.is_ascii_graphic() => format!("`{}`", &text[..length]),
        _ => format!("the character U+{:04X}", first as u32),
    };
    let span = Span { start, end: start + length as u32 };
    Diagnostic::new(span, format!("expected {what}, found {found}"))
}

/// Runs a rule on the text in `span`.
pub fn parse<'a, T>(
    sources: &'a SourceMap,
    span: Span,
    rule: fn(&mut Input<'a>) -> Parsed<T>,
) -> Result<T, Diagnostic> {
    // The stream starts at the first file, so that its offsets are those of spans.
    let text = sources.text(Span { start: 0, end: span.end });
    let state = State { token_end: span.start, depth: 0 };
    let mut input = Input { input: LocatingSlice::new(text), state };
    input.next_slice(span.start as usize);
    let result = opt('\u{feff}').parse_next(&mut input).and_then(|_| blanks(&mut input));
    result.and_then(|()| rule(&mut input)).map_err(|fault| match fault {
        Fault::Invalid(diagnostic) => *diagnostic,
        Fault::Mismatch => unexpected_token(&input, "PTX"),
    })
}

/// Makes a mismatch an error that asks for `what`.
pub fn expect<'a, T>(
    what: &'static str,
    mut rule: impl Parser<Input<'a>, T, Fault>,
) -> impl Parser<Input<'a>, T, Fault> {
    move |input: &mut Input<'a>| match rule.parse_next(input) {
        Err(Fault::Mismatch) => Err(Fault::expected(input, what)),
        result => result,
    }
}

/// Runs a rule that may call itself, within a depth that any thread's stack can hold.
pub fn nested<'a, T>(
    input: &mut Input<'a>,
    rule: impl FnOnce(&mut Input<'a>) -> Parsed<T>,
) -> Parsed<T> {
    const DEEPEST: u32 = 64;
    if input.state.depth == DEEPEST {
        return Err(Fault::expected(input, &format!("at most {DEEPEST} levels of nesting")));
    }
    input.state.depth += 1;
    let result = rule(input);
    input.state.depth -= 1;
    result
}

/// Items with commas between them, and then `close`. There may be none.
pub fn list_until<'a, T>(
    input: &mut Input<'a>,
    close: char,
    mut item: impl Parser<Input<'a>, T, Fault>,
) -> Parsed<Vec<T>> {
    let mut items = Vec::new();
    if eat(input, close)? {
        return Ok(items);
    }
    loop {
        items.push(item.parse_next(input)?);
        if eat(input, close)? {
            return Ok(items);
        }
        if !eat(input, ',')? {
            return Err(Fault::expected(input, &format!("`,` or `{close}`")));
        }
    }
}

pub fn rest<'a>(input: &Input<'a>) -> &'a str {
    *input.input
}

/// The first byte of the next token.
pub fn next_byte(input: &Input) -> Option<u8> {
    rest(input).as_bytes().first().copied()
}

/// Where the next token starts.
pub fn position(input: &Input) -> u32 {
    input.current_token_start() as u32
}

/// From `start` through the last token.
pub fn span_from(input: &Input, start: u32) -> Span {
    Span { start, end: input.state.token_end }
}

/// Takes the next `length` bytes as a token.
pub fn take<'a>(input: &mut Input<'a>, length: usize) -> Parsed<Name<'a>> {
    let start = position(input);
    let text = input.next_slice(length);
    input.state.token_end = position(input);
    blanks(input)?;
    Ok(Name { text, span: span_from(input, start) })
}

/// How many bytes at the start of `text` are `wanted`.
pub fn count_while(text: &str, wanted: impl Fn(u8) -> bool) -> usize {
    text.bytes().position(|byte| !wanted(byte)).unwrap_or(text.len())
}

pub fn is_word_byte(byte: u8) -> bool {
    // Without the short circuits, a word's mix of letters and digits costs no branches.
    byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'$')
}

/// Skips white space, comments, the preprocessor's line markers and `@@DWARF` lines. NUL counts
/// as space, since PTX is often saved with its C string's terminator.
fn blanks(input: &mut Input) -> Parsed<()> {
    loop {
        let spaces = count_while(rest(input), |byte| matches!(byte, b' ' | b'\t'..=b'\r' | 0));
        input.next_slice(spaces);
        let text = rest(input);
        let length = match text.as_bytes() {
            [b'/', b'*', ..] => {
                let start = position(input);
                let opening = Span { start, end: start + 2 };
                let unclosed = || Fault::invalid(opening, "expected `*/` to close this comment");
                text[2..].find("*/").ok_or_else(unclosed)? + 4
            }
            [b'/', b'/', ..] => line_length(text),
            [b'@', b'@', ..] if text.starts_with("@@DWARF") => line_length(text),
            [b'#', ..] if is_line_marker(text) => line_length(text),
            _ => return Ok(()),
        };
        input.next_slice(length);
    }
}

fn line_length(text: &str) -> usize {
    memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len())
}

/// `#line 3`, `#file "a.ptx"` or `# 3 "a.ptx"`.
fn is_line_marker(text: &str) -> bool {
    let after = text[1..].trim_start_matches([' ', '\t']);
    after.starts_with(|c: char| c.is_ascii_digit())
        || after.starts_with("line")
        || after.starts_with("file")
}

/// Takes a punctuation mark if it is next.
pub fn eat(input: &mut Input, mark: char) -> Parsed<bool> {
    let found = next_byte(input) == Some(mark as u8);
    if found {
        take(input, 1)?;
    }
    Ok(found)
}

/// Takes a punctuation mark that must be next.
pub fn require(input: &mut Input, mark: char) -> Parsed<()> {
    if eat(input, mark)? { Ok(()) } else { Err(Fault::expected(input, &format!("`{mark}`"))) }
}

/// A punctuation mark, for use in combinators.
pub fn punct<'a>(mark: char) -> impl Parser<Input<'a>, (), Fault> {
    move |input: &mut Input<'a>| eat(input, mark)?.then_some(()).ok_or(Fault::Mismatch)
}

/// The identifier that `text` starts with. The sink `_` counts as one.
pub fn leading_identifier(text: &str) -> Option<&str> {
    match text.as_bytes() {
        [b'%', next, ..] if is_word_byte(*next) => {}
        [first, ..] if is_word_byte(*first) && !first.is_ascii_digit() => {}
        _ => return None,
    }
    Some(&text[..1 + count_while(&text[1..], is_word_byte)])
}

pub fn identifier<'a>(input: &mut Input<'a>) -> Parsed<Name<'a>> {
    let word = leading_identifier(rest(input)).ok_or(Fault::Mismatch)?;
    take(input, word.len())
}

/// One particular identifier.
pub fn keyword<'a>(word: &'static str) -> impl Parser<Input<'a>, (), Fault> {
    move |input: &mut Input<'a>| match leading_identifier(rest(input)) {
        Some(next) if next == word => take(input, word.len()).map(drop),
        _ => Err(Fault::Mismatch),
    }
}

/// The directive or modifier that is next, without its dot: `reg`, `2d` or `shared::cta`.
pub fn peek_dotted<'a>(input: &Input<'a>) -> Option<&'a str> {
    let text = rest(input).strip_prefix('.')?;
    let mut length = count_while(text, is_word_byte);
    while let [b':', b':', next, ..] = text.as_bytes()[length..]
        && is_word_byte(next)
    {
        length += 2 + count_while(&text[length + 2..], is_word_byte);
    }
    (length > 0).then(|| &text[..length])
}

/// Any directive or modifier. Its span has the dot and its text does not.
pub fn dotted<'a>(input: &mut Input<'a>) -> Parsed<Name<'a>> {
    let text = peek_dotted(input).ok_or(Fault::Mismatch)?;
    Ok(Name { text, span: take(input, 1 + text.len())?.span })
}

/// Takes a directive if it is next.
pub fn eat_directive(input: &mut Input, name: &str) -> Parsed<bool> {
    let found = peek_dotted(input) == Some(name);
    if found {
        dotted(input)?;
    }
    Ok(found)
}

/// The text between double quotes. A backslash escapes nothing.
pub fn string<'a>(input: &mut Input<'a>) -> Parsed<&'a str> {
    let text = rest(input).strip_prefix('"').ok_or(Fault::Mismatch)?;
    let length = count_while(text, |byte| byte != b'"' && byte != b'\n');
    if text[length..].starts_with('"') {
        return take(input, length + 2).map(|_| &text[..length]);
    }
    let start = position(input);
    Err(Fault::invalid(Span { start, end: start + 1 }, "expected `\"` to close this string"))
}

/// Passes over `{ ... }`, reading only the braces, comments and strings in it.
pub fn skip_block(input: &mut Input) -> Parsed<Span> {
    let start = position(input);
    require(input, '{')?;
    let mut depth = 1_u32;
    while depth > 0 {
        let plain = count_while(rest(input), |byte| !matches!(byte, b'{' | b'}' | b'/' | b'"'));
        input.next_slice(plain);
        match rest(input).as_bytes() {
            [b'"', ..] => string.void().parse_next(input)?,
            [b'/', b'/' | b'*', ..] => blanks(input)?,
            [mark, ..] => {
                depth = depth + u32::from(*mark == b'{') - u32::from(*mark == b'}');
                take(input, 1)?;
            }
            [] => {
                let message = "expected `}` to close this `{`, found the end of the file";
                return Err(Fault::invalid(Span { start, end: start + 1 }, message));
            }
        }
    }
    Ok(span_from(input, start))
}
