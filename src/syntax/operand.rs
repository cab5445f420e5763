//! The operands of instructions. Lists hold only what is simpler than they are, so no rule here
//! recurses.

use winnow::Parser;
use winnow::combinator::opt;

use super::ast::{Name, Operand, OperandKind};
use super::constant::{integer, literal, offset, starts_constant};
use super::token::{
    Fault, Input, Parsed, dotted, eat, eat_directive, expect, identifier, list_until, next_byte,
    position, require, span_from,
};

pub fn operand<'a>(input: &mut Input<'a>) -> Parsed<Operand<'a>> {
    if next_byte(input) == Some(b'[') {
        return spanned(input, bracketed);
    }
    let first = vector_or_scalar(input)?;
    if !eat(input, '|')? {
        return Ok(first);
    }
    let start = first.span.start;
    let kind = OperandKind::Pair(Box::new([first, scalar(input)?]));
    Ok(Operand { span: span_from(input, start), kind })
}

/// In a `call`, parentheses enclose a list and not a constant.
pub fn call_operand<'a>(input: &mut Input<'a>) -> Parsed<Operand<'a>> {
    spanned(input, |input| {
        if eat(input, '(')? {
            list_until(input, ')', vector_or_scalar).map(OperandKind::List)
        } else {
            scalar_kind(input)
        }
    })
}

fn spanned<'a>(
    input: &mut Input<'a>,
    rule: impl FnOnce(&mut Input<'a>) -> Parsed<OperandKind<'a>>,
) -> Parsed<Operand<'a>> {
    let start = position(input);
    let kind = rule(input)?;
    Ok(Operand { span: span_from(input, start), kind })
}

fn vector_or_scalar<'a>(input: &mut Input<'a>) -> Parsed<Operand<'a>> {
    spanned(input, |input| {
        if eat(input, '{')? {
            list_until(input, '}', scalar).map(OperandKind::Vector)
        } else {
            scalar_kind(input)
        }
    })
}

fn scalar<'a>(input: &mut Input<'a>) -> Parsed<Operand<'a>> {
    spanned(input, scalar_kind)
}

fn scalar_kind<'a>(input: &mut Input<'a>) -> Parsed<OperandKind<'a>> {
    if starts_constant(input) {
        literal(input).map(OperandKind::Literal)
    } else if eat(input, '!')? {
        Ok(OperandKind::Not(Box::new(spanned(input, named)?)))
    } else if eat(input, '-')? {
        Ok(OperandKind::Minus(Box::new(spanned(input, named)?)))
    } else {
        named(input)
    }
}

fn named<'a>(input: &mut Input<'a>) -> Parsed<OperandKind<'a>> {
    let name = expect("an operand", identifier).parse_next(input)?.text;
    Ok(match next_byte(input) {
        _ if name == "_" => OperandKind::Sink,
        Some(b'+') => OperandKind::Offset { name, offset: offset(input)? },
        Some(b'[') => element(input, name)?,
        _ => OperandKind::Name { name, selector: opt(dotted).parse_next(input)?.map(|s| s.text) },
    })
}

/// The `[3]`, `[i]`, `[i+3]` or `[i-3]` after an array's name.
fn element<'a>(input: &mut Input<'a>, name: &'a str) -> Parsed<OperandKind<'a>> {
    require(input, '[')?;
    let (index, mut offset) = base_and_offset(input)?;
    if offset == 0 && next_byte(input) == Some(b'-') {
        offset = integer(input)? as i64;
    }
    require(input, ']')?;
    Ok(OperandKind::Element { name, index, offset })
}

fn base_and_offset<'a>(input: &mut Input<'a>) -> Parsed<(Option<Name<'a>>, i64)> {
    if starts_constant(input) {
        return Ok((None, integer(input)? as i64));
    }
    let base = expect("a name or a constant", identifier).parse_next(input)?;
    Ok((Some(base), offset(input)?))
}

/// An address, or a handle and its coordinates.
fn bracketed<'a>(input: &mut Input<'a>) -> Parsed<OperandKind<'a>> {
    require(input, '[')?;
    let start = position(input);
    let (base, offset) = base_and_offset(input)?;
    let span = span_from(input, start);
    if let Some(Name { text: name, .. }) = base
        && eat(input, ',')?
    {
        let kind = match offset {
            0 => OperandKind::Name { name, selector: None },
            _ => OperandKind::Offset { name, offset },
        };
        let mut parts = list_until(input, ']', vector_or_scalar)?;
        parts.insert(0, Operand { span, kind });
        return Ok(OperandKind::Coordinates(parts));
    }
    if next_byte(input) == Some(b'-') {
        return Err(Fault::expected(input, "`+-` before a negative offset"));
    }
    require(input, ']')?;
    // Every variable has one address on a single device, which is all that this asks for.
    eat_directive(input, "unified")?;
    Ok(OperandKind::Address { base, offset })
}
