//! Declarations of variables and parameters, and their initialisers.

use winnow::Parser;
use winnow::combinator::{alt, opt, peek, preceded, separated};

use super::ast::{Initializer, Linkage, Literal, Name, StateSpace, Variable};
use super::constant::{count, integer, literal, offset, starts_constant};
use super::token::{
    Fault, Input, Parsed, dotted, eat, eat_directive, expect, identifier, list_until, nested,
    next_byte, peek_dotted, position, punct, require, span_from,
};

/// An optional `.visible`, `.extern`, `.weak` or `.common`.
pub fn linkage(input: &mut Input) -> Parsed<Linkage> {
    let linkage = match peek_dotted(input) {
        Some("visible") => Linkage::Visible,
        Some("extern") => Linkage::Extern,
        Some("weak") => Linkage::Weak,
        Some("common") => Linkage::Common,
        _ => return Ok(Linkage::Internal),
    };
    dotted(input)?;
    Ok(linkage)
}

fn state_space(input: &mut Input) -> Parsed<StateSpace> {
    let space = match peek_dotted(input) {
        Some("reg") => StateSpace::Reg,
        Some("const") => StateSpace::Const,
        Some("global") => StateSpace::Global,
        Some("local") => StateSpace::Local,
        Some("param") => StateSpace::Param,
        Some("shared") => StateSpace::Shared,
        Some("tex") => StateSpace::Tex,
        _ => return Err(Fault::Mismatch),
    };
    dotted(input)?;
    if space == StateSpace::Const {
        constant_bank(input)?;
    }
    Ok(space)
}

/// Passes over the `[2]` of `.const[2]`, from before ISA 2.2. All constants share one space here.
pub fn constant_bank(input: &mut Input) -> Parsed<()> {
    if eat(input, '[')? {
        count(input)?;
        require(input, ']')?;
    }
    Ok(())
}

/// A declaration after its linkage, through its semicolon.
pub fn variables<'a>(input: &mut Input<'a>, linkage: Linkage) -> Parsed<Vec<Variable<'a>>> {
    let specifiers = specifiers(input)?;
    let declarator = |input: &mut Input<'a>| declarator(input, linkage, &specifiers);
    let variables = separated(1.., declarator, punct(',')).parse_next(input)?;
    expect("`,` or `;`", punct(';')).parse_next(input)?;
    Ok(variables)
}

/// An optional list of parameters in parentheses.
pub fn parameters<'a>(input: &mut Input<'a>) -> Parsed<Vec<Variable<'a>>> {
    if !eat(input, '(')? {
        return Ok(Vec::new());
    }
    list_until(input, ')', |input: &mut Input<'a>| {
        if peek_dotted(input) == Some("hidden") {
            let message =
                "`.hidden` is not supported: the manual does not say what such a parameter holds";
            return Err(Fault::invalid(dotted(input)?.span, message));
        }
        let specifiers = expect("`.param` or `.reg`", specifiers).parse_next(input)?;
        declarator(input, Linkage::Internal, &specifiers)
    })
}

/// What the names in one declaration have in common.
struct Specifiers<'a> {
    space: StateSpace,
    ty: Name<'a>,
    vector: u32,
    align: Option<u32>,
    managed: bool,
}

fn specifiers<'a>(input: &mut Input<'a>) -> Parsed<Specifiers<'a>> {
    let mut align = opt(alignment).parse_next(input)?;
    let space = state_space(input)?;
    let (mut ty, mut vector, mut managed) = (None, 1, false);
    while let Some(word) = peek_dotted(input) {
        match word {
            "align" => align = Some(alignment(input)?),
            "attribute" => managed |= attributes(input)?,
            "v2" => vector = dotted.value(2).parse_next(input)?,
            "v4" => vector = dotted.value(4).parse_next(input)?,
            "v8" => vector = dotted.value(8).parse_next(input)?,
            "ptr" => pointer_attribute(input)?,
            _ if ty.is_none() => ty = Some(dotted(input)?),
            _ => break,
        }
    }
    let ty = ty.ok_or_else(|| Fault::expected(input, "a type"))?;
    Ok(Specifiers { space, ty, vector, align, managed })
}

/// Passes over `.ptr` and what it says of the thing pointed to.
fn pointer_attribute(input: &mut Input) -> Parsed<()> {
    let opaque = dotted.verify(|name| matches!(name.text, "texref" | "samplerref" | "surfref"));
    let pointee = alt((state_space.void(), opaque.void()));
    (dotted, opt(pointee), opt(alignment)).void().parse_next(input)
}

fn alignment(input: &mut Input) -> Parsed<u32> {
    if !eat_directive(input, "align")? {
        return Err(Fault::Mismatch);
    }
    let start = position(input);
    let bytes = count(input)?;
    if !bytes.is_power_of_two() {
        let message = format!("expected a power of two, found `{bytes}`");
        return Err(Fault::invalid(span_from(input, start), message));
    }
    Ok(bytes)
}

/// An optional `.attribute(...)`. Returns whether `.managed` is in it.
pub fn attributes(input: &mut Input) -> Parsed<bool> {
    if !eat_directive(input, "attribute")? {
        return Ok(false);
    }
    require(input, '(')?;
    let managed = list_until(input, ')', |input: &mut Input| {
        if eat_directive(input, "managed")? {
            Ok(true)
        } else if eat_directive(input, "unified")? {
            require(input, '(')?;
            list_until(input, ')', integer).map(|_| false)
        } else {
            Err(Fault::expected(input, "`.managed` or `.unified`"))
        }
    })?;
    Ok(managed.contains(&true))
}

fn declarator<'a>(
    input: &mut Input<'a>,
    linkage: Linkage,
    &Specifiers { space, ty, vector, align, managed }: &Specifiers<'a>,
) -> Parsed<Variable<'a>> {
    let name = expect("a name", identifier).parse_next(input)?;
    let range = name_range(input)?;
    let mut dimensions = Vec::new();
    while eat(input, '[')? {
        let sized = next_byte(input) != Some(b']');
        dimensions.push(sized.then(|| integer(input)).transpose()?);
        require(input, ']')?;
    }
    let initializer = opt(preceded(punct('='), initializer)).parse_next(input)?;
    Ok(Variable {
        name,
        linkage,
        space,
        ty,
        vector,
        align,
        dimensions,
        range,
        managed,
        initializer,
    })
}

/// An optional `<N>` after a name.
pub fn name_range(input: &mut Input) -> Parsed<Option<u32>> {
    if !eat(input, '<')? {
        return Ok(None);
    }
    let names = count(input)?;
    require(input, '>')?;
    Ok(Some(names))
}

fn initializer<'a>(input: &mut Input<'a>) -> Parsed<Initializer<'a>> {
    if eat(input, '{')? {
        return nested(input, braced);
    }
    if !starts_constant(input) {
        return address(input, None);
    }
    match literal(input)? {
        Literal::Int(mask) if eat(input, '(')? => masked(input, mask),
        number => Ok(Initializer::Number(number)),
    }
}

/// What follows an opening brace: elements, or an opaque type's fields.
fn braced<'a>(input: &mut Input<'a>) -> Parsed<Initializer<'a>> {
    let has_fields = peek((identifier, punct('='))).parse_next(input).is_ok();
    if !has_fields {
        return list_until(input, '}', initializer).map(Initializer::List);
    }
    let field = |input: &mut Input<'a>| {
        let name = expect("a field's name", identifier).parse_next(input)?;
        require(input, '=')?;
        Ok((name, initializer(input)?))
    };
    list_until(input, '}', field).map(Initializer::Fields)
}

/// What follows `0xFF00(`.
fn masked<'a>(input: &mut Input<'a>, mask: u64) -> Parsed<Initializer<'a>> {
    let value = if starts_constant(input) {
        let bits = (integer(input)? & mask).unbounded_shr(mask.trailing_zeros());
        Initializer::Number(Literal::Int(bits))
    } else {
        address(input, Some(mask))?
    };
    require(input, ')')?;
    Ok(value)
}

fn address<'a>(input: &mut Input<'a>, mask: Option<u64>) -> Parsed<Initializer<'a>> {
    let mut name = expect("a constant or a name", identifier).parse_next(input)?;
    let generic = name.text == "generic" && eat(input, '(')?;
    if generic {
        name = expect("a variable's name", identifier).parse_next(input)?;
        require(input, ')')?;
    }
    Ok(Initializer::Address { name, offset: offset(input)?, generic, mask })
}
