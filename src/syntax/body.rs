//! The statements in a function's body.

use winnow::Parser;
use winnow::combinator::{alt, opt};

use super::ast::{Guard, Instruction, Linkage, Name, Statement};
use super::constant::{count, offset, plain_integer};
use super::declaration::{constant_bank, linkage, name_range, parameters, variables};
use super::module::{function, function_directives, pragma, target};
use super::operand::{call_operand, operand};
use super::token::{
    Fault, Input, Parsed, dotted, eat, expect, identifier, keyword, list_until, next_byte,
    peek_dotted, position, require, rest, span_from,
};
use super::{Diagnostic, Span};

/// The most instructions, labels and declarations in a function, and the most that inlining may add.
pub const MAX_STATEMENTS: usize = 1 << 21;

const USUAL_STATEMENT_BYTES: usize = 24;

/// The error for the body that opens at `start`.
pub fn too_long(start: u32) -> Diagnostic {
    let message = format!("this function has over {MAX_STATEMENTS} statements");
    Diagnostic::new(Span { start, end: start + 1 }, message)
}

pub fn body<'a>(input: &mut Input<'a>) -> Parsed<Vec<Statement<'a>>> {
    // Labels are spelled out in the body, so its size bounds what their ranges may expand to.
    let mut label_bytes = rest(input).len();
    let mut statements =
        Vec::with_capacity((label_bytes / USUAL_STATEMENT_BYTES).min(MAX_STATEMENTS));
    let mut depth = 0_u32;
    let start = position(input);
    require(input, '{')?;
    loop {
        if statements.len() > MAX_STATEMENTS {
            return Err(Fault::Invalid(Box::new(too_long(start))));
        } else if next_byte(input) == Some(b'.') {
            directive(input, &mut statements)?;
        } else if eat(input, '{')? {
            depth += 1;
            statements.push(Statement::OpenScope);
        } else if eat(input, '}')? {
            let Some(outer) = depth.checked_sub(1) else { return Ok(statements) };
            depth = outer;
            statements.push(Statement::CloseScope);
        } else if !eat(input, ';')? {
            statements.push(label_or_instruction(input, &mut label_bytes)?);
        }
    }
}

fn directive<'a>(input: &mut Input<'a>, statements: &mut Vec<Statement<'a>>) -> Parsed<()> {
    match peek_dotted(input) {
        Some("loc") => statements.push(loc(input)?),
        Some("loc_intermediate") => (dotted, count, count, count).void().parse_next(input)?,
        Some("target") => (dotted, target).void().parse_next(input)?,
        Some("pragma") => pragma(input)?,
        _ => {
            let linkage = linkage(input)?;
            if peek_dotted(input) == Some("func") {
                return local_prototype(input, linkage);
            }
            let variables = |input: &mut Input<'a>| variables(input, linkage);
            let variables =
                expect("a declaration or an instruction", variables).parse_next(input)?;
            statements.extend(variables.into_iter().map(Box::new).map(Statement::Variable));
        }
    }
    Ok(())
}

/// Passes over a function's declaration, as inline assembly makes them. Calls are checked against
/// the function's definition.
fn local_prototype(input: &mut Input, linkage: Linkage) -> Parsed<()> {
    match function(input, linkage, false)?.body {
        Some(Span { start, .. }) => {
            let message = "expected `;`, found a function's body inside another";
            Err(Fault::invalid(Span { start, end: start + 1 }, message))
        }
        None => Ok(()),
    }
}

/// `.loc 1 9 3`, perhaps with `, function_name label+4, inlined_at 1 21 3`.
fn loc<'a>(input: &mut Input<'a>) -> Parsed<Statement<'a>> {
    let mut place = (count, count, opt(plain_integer::<u32>));
    dotted(input)?;
    let (file, line, _) = place.parse_next(input)?;
    let mut inlined_at = None;
    while eat(input, ',')? {
        let label = (expect("a label", alt((identifier, dotted))), offset);
        let function = (keyword("function_name"), label).void();
        let caller = (keyword("inlined_at"), place.by_ref())
            .map(|(_, (file, line, _))| inlined_at = Some((file, line)));
        expect("`function_name` or `inlined_at`", alt((function, caller))).parse_next(input)?;
    }
    Ok(Statement::Loc { file, line, inlined_at })
}

fn label_or_instruction<'a>(
    input: &mut Input<'a>,
    label_bytes: &mut usize,
) -> Parsed<Statement<'a>> {
    let guard = guard(input)?;
    let word = expect("an instruction", identifier).parse_next(input)?;
    if guard.is_none() && eat(input, ':')? {
        labelled(input, word, label_bytes)
    } else {
        instruction(input, guard, word).map(Statement::Instruction)
    }
}

fn guard<'a>(input: &mut Input<'a>) -> Parsed<Option<Guard<'a>>> {
    if !eat(input, '@')? {
        return Ok(None);
    }
    let negated = eat(input, '!')?;
    let predicate = expect("a predicate", identifier).parse_next(input)?;
    Ok(Some(Guard { predicate, negated }))
}

fn instruction<'a>(
    input: &mut Input<'a>,
    guard: Option<Guard<'a>>,
    opcode: Name<'a>,
) -> Parsed<Instruction<'a>> {
    let mut modifiers = Vec::new();
    while let Some(modifier) = opt(dotted).parse_next(input)? {
        // A bank touches its `.const`, and an address has a space or a type before it.
        if modifier.text == "const" && modifier.span.end == position(input) {
            constant_bank(input)?;
        }
        modifiers.push(modifier.text);
    }
    let bare = span_from(input, opcode.span.start);
    let rule = if opcode.text == "call" { call_operand } else { operand };
    let operands = list_until(input, ';', rule)?;
    let span = Span { end: operands.last().map_or(bare.end, |last| last.span.end), ..bare };
    Ok(Instruction { span, guard, opcode: opcode.text, modifiers, operands })
}

/// What follows `name:`. Three directives take their names this way.
fn labelled<'a>(
    input: &mut Input<'a>,
    name: Name<'a>,
    label_bytes: &mut usize,
) -> Parsed<Statement<'a>> {
    match peek_dotted(input) {
        Some("branchtargets") => {
            dotted(input)?;
            let labels = |input: &mut Input<'a>| branch_targets(input, label_bytes);
            Ok(Statement::BranchTargets { name, labels: list_until(input, ';', labels)?.concat() })
        }
        Some("calltargets") => {
            dotted(input)?;
            let functions = list_until(input, ';', expect("a function's name", identifier))?;
            Ok(Statement::CallTargets { name, functions })
        }
        Some("callprototype") => {
            let unnamed = expect("`_`", identifier);
            let (_, results, _, parameters, _) =
                (dotted, parameters, unnamed, parameters, function_directives).parse_next(input)?;
            require(input, ';')?;
            Ok(Statement::CallPrototype { name, results, parameters })
        }
        _ => Ok(Statement::Label(name)),
    }
}

/// One label, or the labels of a range such as `N<5>`.
fn branch_targets(input: &mut Input, label_bytes: &mut usize) -> Parsed<Vec<(String, Span)>> {
    let name = expect("a label", identifier).parse_next(input)?;
    let Some(range) = name_range(input)? else {
        return Ok(vec![(name.text.to_owned(), name.span)]);
    };
    let span = span_from(input, name.span.start);
    *label_bytes = label_bytes
        .checked_sub((range as usize).saturating_mul(name.text.len()))
        .ok_or_else(|| Fault::invalid(span, "this range has more labels than its function"))?;
    Ok((0..range).map(|index| (format!("{}{index}", name.text), span)).collect())
}
