//! Numbers and constant expressions, evaluated by the rules of section 4.5 of the PTX manual.

use std::cmp::Ordering;

use winnow::Parser;
use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, opt};
use winnow::error::EmptyError;
use winnow::token::one_of;

use super::Span;
use super::ast::Literal;
use super::token::{
    Fault, Input, Parsed, count_while, dotted, eat, expect, is_word_byte, keyword,
    leading_identifier, nested, next_byte, peek_dotted, position, require, rest, span_from, take,
};

#[derive(Clone, Copy, Debug)]
enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// The bits of a `0f` literal, which takes part in no arithmetic.
    Single(u32),
    Double(f64),
}

use Constant::{Double, Signed, Single, Unsigned};

const NEEDS_INTEGER: &str = "expected an integer, found a floating-point number";

impl Constant {
    fn bits(self) -> Result<u64, &'static str> {
        match self {
            Signed(value) => Ok(value as u64),
            Unsigned(value) => Ok(value),
            Single(_) | Double(_) => Err(NEEDS_INTEGER),
        }
    }

    fn integer(bits: u64, signed: bool) -> Self {
        if signed { Signed(bits as i64) } else { Unsigned(bits) }
    }

    fn truth(value: bool) -> Self {
        Signed(value.into())
    }
}

/// Whether a constant expression is next, rather than a name with or without `-` or `!` before it.
pub fn starts_constant(input: &Input) -> bool {
    let text = rest(input);
    let operand = text.strip_prefix(['-', '!']).map_or(text, str::trim_ascii_start);
    match leading_identifier(operand) {
        Some(name) => name == "WARP_SZ",
        None => starts_number(operand) || text.starts_with(['-', '!', '+', '~', '(']),
    }
}

/// A constant expression.
pub fn literal(input: &mut Input) -> Parsed<Literal> {
    Ok(match conditional(input)? {
        Signed(value) => Literal::Int(value as u64),
        Unsigned(value) => Literal::Int(value),
        Single(bits) => Literal::F32(bits),
        Double(value) => Literal::F64(value.to_bits()),
    })
}

/// A constant expression whose value is an integer.
pub fn integer(input: &mut Input) -> Parsed<u64> {
    evaluated(input, |input| Ok(conditional(input)?.bits()))
}

/// An optional `+ offset` after a name.
pub fn offset(input: &mut Input) -> Parsed<i64> {
    Ok(if eat(input, '+')? { integer(input)? as i64 } else { 0 })
}

/// One integer token that fits `T`, where an expression would run on into the next token.
pub fn plain_integer<T: TryFrom<u64>>(input: &mut Input) -> Parsed<T> {
    evaluated(input, |input| {
        let bits = number(input)?.bits();
        Ok(bits.and_then(|bits| T::try_from(bits).map_err(|_| "this number is too large")))
    })
}

/// A [`plain_integer`] that must be next.
pub fn count(input: &mut Input) -> Parsed<u32> {
    expect("an integer", plain_integer).parse_next(input)
}

/// Runs a rule, and points an error in evaluating its text at all of that text.
fn evaluated<T>(
    input: &mut Input,
    rule: impl FnOnce(&mut Input) -> Parsed<Result<T, &'static str>>,
) -> Parsed<T> {
    let start = position(input);
    rule(input)?.map_err(|message| Fault::invalid(span_from(input, start), message))
}

fn conditional(input: &mut Input) -> Parsed<Constant> {
    evaluated(input, |input| {
        let condition = binary(input, 0)?;
        if !eat(input, '?')? {
            return Ok(Ok(condition));
        }
        let yes = nested(input, conditional)?;
        require(input, ':')?;
        let no = nested(input, conditional)?;
        Ok(choose(condition, yes, no))
    })
}

fn choose(condition: Constant, yes: Constant, no: Constant) -> Result<Constant, &'static str> {
    let chosen = if condition.bits()? != 0 { yes } else { no };
    match (yes, no) {
        (Signed(_), Signed(_)) | (Double(_), Double(_)) => Ok(chosen),
        _ => yes.bits().and(no.bits()).and(chosen.bits()).map(Unsigned),
    }
}

/// The binary operator that `text` starts with, and its precedence, as in C.
fn leading_operator(text: &str) -> Option<(&str, u8)> {
    let (length, precedence) = match text.as_bytes() {
        [b'*' | b'/' | b'%', ..] => (1, 10),
        [b'+' | b'-', ..] => (1, 9),
        [b'<', b'<', ..] | [b'>', b'>', ..] => (2, 8),
        [b'<' | b'>', b'=', ..] => (2, 7),
        [b'<' | b'>', ..] => (1, 7),
        [b'=' | b'!', b'=', ..] => (2, 6),
        [b'&', b'&', ..] => (2, 2),
        [b'|', b'|', ..] => (2, 1),
        [b'&', ..] => (1, 5),
        [b'^', ..] => (1, 4),
        [b'|', ..] => (1, 3),
        _ => return None,
    };
    Some((&text[..length], precedence))
}

/// Precedence climbing over the operators that bind tighter than `outer`.
fn binary(input: &mut Input, outer: u8) -> Parsed<Constant> {
    let start = position(input);
    let mut left = unary(input)?;
    while let Some((operator, precedence)) = leading_operator(rest(input))
        && precedence > outer
    {
        take(input, operator.len())?;
        let right = nested(input, |input| binary(input, precedence))?;
        left = apply(operator, left, right)
            .map_err(|message| Fault::invalid(span_from(input, start), message))?;
    }
    Ok(left)
}

fn apply(operator: &str, left: Constant, right: Constant) -> Result<Constant, &'static str> {
    if let (Double(a), Double(b)) = (left, right) {
        return match operator {
            "+" => Ok(Double(a + b)),
            "-" => Ok(Double(a - b)),
            "*" => Ok(Double(a * b)),
            "/" => Ok(Double(a / b)),
            _ => compare(operator, a.partial_cmp(&b)),
        };
    }
    let mixed = |_| "expected two integers or two double-precision numbers";
    let (a, b) = (left.bits().map_err(mixed)?, right.bits().map_err(mixed)?);
    let signed = matches!((left, right), (Signed(_), Signed(_)));
    let converted = |bits| Constant::integer(bits, signed);
    let amount = u32::try_from(b).unwrap_or(u32::MAX);
    Ok(match (operator, left) {
        ("+", _) => converted(a.wrapping_add(b)),
        ("-", _) => converted(a.wrapping_sub(b)),
        ("*", _) => converted(a.wrapping_mul(b)),
        ("/" | "%", _) if b == 0 => return Err("this constant divides by zero"),
        ("/", _) if signed => Signed((a as i64).wrapping_div(b as i64)),
        ("/", _) => Unsigned(a / b),
        ("%", _) => Signed((a % b) as i64),
        ("<<", _) => Constant::integer(a.unbounded_shl(amount), matches!(left, Signed(_))),
        (">>", Signed(a)) => Signed(a.unbounded_shr(amount)),
        (">>", _) => Unsigned(a.unbounded_shr(amount)),
        ("&", _) => converted(a & b),
        ("|", _) => converted(a | b),
        ("^", _) => converted(a ^ b),
        ("&&", _) => Constant::truth(a != 0 && b != 0),
        ("||", _) => Constant::truth(a != 0 || b != 0),
        _ if signed => compare(operator, Some((a as i64).cmp(&(b as i64))))?,
        _ => compare(operator, Some(a.cmp(&b)))?,
    })
}

fn compare(operator: &str, order: Option<Ordering>) -> Result<Constant, &'static str> {
    Ok(Constant::truth(match operator {
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        ">=" => order.is_some_and(Ordering::is_ge),
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => !order.is_some_and(Ordering::is_eq),
        _ => return Err(NEEDS_INTEGER),
    }))
}

fn unary(input: &mut Input) -> Parsed<Constant> {
    let Some(mark @ (b'+' | b'-' | b'!' | b'~' | b'(')) = next_byte(input) else {
        return expect("a constant", number).parse_next(input);
    };
    evaluated(input, |input| {
        take(input, 1)?;
        if mark == b'(' {
            return nested(input, cast_or_group);
        }
        Ok(match (mark, nested(input, unary)?) {
            (b'-', Signed(value)) => Ok(Signed(value.wrapping_neg())),
            (b'-', Unsigned(value)) => Ok(Unsigned(value.wrapping_neg())),
            (b'-', Single(bits)) => Ok(Single(bits ^ (1 << 31))),
            (b'-', Double(value)) => Ok(Double(-value)),
            (b'!', operand) => operand.bits().map(|bits| Constant::truth(bits == 0)),
            (b'~', operand) => operand.bits().map(|bits| Unsigned(!bits)),
            (_, operand) => Ok(operand),
        })
    })
}

/// What follows an opening parenthesis.
fn cast_or_group(input: &mut Input) -> Parsed<Result<Constant, &'static str>> {
    if let Some(ty @ ("s64" | "u64")) = peek_dotted(input) {
        dotted(input)?;
        require(input, ')')?;
        return Ok(unary(input)?.bits().map(|bits| Constant::integer(bits, ty == "s64")));
    }
    let value = conditional(input)?;
    require(input, ')')?;
    Ok(Ok(value))
}

fn starts_number(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..])
}

fn number(input: &mut Input) -> Parsed<Constant> {
    let text = rest(input);
    if !starts_number(text) {
        return keyword("WARP_SZ").value(Signed(32)).parse_next(input);
    }
    // Letters that touch a number belong to its token, so that `1.0f` is one error.
    let float_length = decimal_float.parse_peek(text).map_or(0, |(_, float)| float.len());
    let length = float_length + count_while(&text[float_length..], is_word_byte);
    let word = &text[..length];
    let value = if float_length > 0 { word.parse().ok().map(Double) } else { digits_value(word) };
    let start = position(input);
    let span = Span { start, end: start + length as u32 };
    let malformed = || Fault::invalid(span, format!("expected a 64-bit number, found `{word}`"));
    let value = value.ok_or_else(malformed)?;
    take(input, length)?;
    Ok(value)
}

/// Digits with a point, an exponent or both.
fn decimal_float<'a>(text: &mut &'a str) -> Result<&'a str, EmptyError> {
    let exponent = || (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1).void();
    (digit0, alt((('.', digit0, opt(exponent())).void(), exponent()))).take().parse_next(text)
}

/// The value of an integer in any base, or of a float's bits.
fn digits_value(word: &str) -> Option<Constant> {
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'f' | b'F', digits @ ..] if digits.len() == 8 => {
            return u32::from_str_radix(&word[2..], 16).ok().map(Single);
        }
        [b'0', b'd' | b'D', digits @ ..] if digits.len() == 16 => {
            return u64::from_str_radix(&word[2..], 16).ok().map(f64::from_bits).map(Double);
        }
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', b'b' | b'B', ..] => (&word[2..], 2),
        [b'0', ..] => (word, 8),
        _ => (word, 10),
    };
    let unsigned = digits.strip_suffix('U');
    let bits = u64::from_str_radix(unsigned.unwrap_or(digits), radix).ok()?;
    Some(Constant::integer(bits, unsigned.is_none() && i64::try_from(bits).is_ok()))
}
