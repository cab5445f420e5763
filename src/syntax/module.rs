//! The directives at a module's top level, and functions' signatures.

use winnow::Parser;
use winnow::ascii::digit1;
use winnow::combinator::{alt, opt, preceded, repeat, separated, separated_pair};

use super::ast::{Directive, Function, Linkage, Module, StateSpace, Statement};
use super::body::body;
use super::constant::{count, plain_integer};
use super::declaration::{attributes, linkage, parameters, variables};
use super::token::{
    Fault, Input, Parsed, dotted, eat, eat_directive, expect, identifier, next_byte, peek_dotted,
    position, punct, require, rest, skip_block, span_from, string, take,
};

pub fn module<'a>(input: &mut Input<'a>) -> Parsed<Module<'a>> {
    let mut module = Module::default();
    while next_byte(input).is_some() {
        match peek_dotted(input) {
            Some("version") => module.version = Some(preceded(dotted, version).parse_next(input)?),
            Some("target") => module.target = preceded(dotted, target).parse_next(input)?,
            Some("address_size") => {
                let start = dotted(input)?.span.start;
                module.address_size = Some((address_size(input)?, span_from(input, start)));
            }
            Some("file") => module.files.push(preceded(dotted, file).parse_next(input)?),
            Some("alias") => {
                let name = || expect("a function's name", identifier);
                let names = separated_pair(name(), expect("`,`", punct(',')), name());
                module.aliases.push(preceded(dotted, names).parse_next(input)?);
                require(input, ';')?;
            }
            Some("section") => section(input)?,
            Some("nv_intermediate_source_section") => embedded_sources(input)?,
            Some("pragma") => pragma(input)?,
            _ if eat(input, ';')? => {}
            _ => definition(input, &mut module)?,
        }
    }
    Ok(module)
}

fn version(input: &mut Input) -> Parsed<(u32, u32)> {
    let numbers = separated_pair(digit1.parse_to(), '.', digit1.parse_to());
    let Some(version) = opt(numbers).parse_next(input)? else {
        return Err(Fault::expected(input, "a version such as `8.0`"));
    };
    // The digits were read as characters, so the token has yet to end.
    take(input, 0)?;
    Ok(version)
}

pub fn target<'a>(input: &mut Input<'a>) -> Parsed<Vec<&'a str>> {
    let word = expect("a target such as `sm_80`", identifier).map(|name| name.text);
    separated(1.., word, punct(',')).parse_next(input)
}

fn address_size(input: &mut Input) -> Parsed<u32> {
    let start = position(input);
    match count(input)? {
        bits @ (32 | 64) => Ok(bits),
        bits => {
            let message = format!("expected 32 or 64, found `{bits}`");
            Err(Fault::invalid(span_from(input, start), message))
        }
    }
}

/// An index and a name. LLVM may put a folder before the name, and nvcc a time and size after it.
fn file<'a>(input: &mut Input<'a>) -> Parsed<(u32, &'a str)> {
    let index = count(input)?;
    let (first, second) = (expect("a file name", string), opt(string)).parse_next(input)?;
    let detail = preceded(punct(','), expect("an integer", plain_integer::<u64>));
    let () = repeat(0..=2, detail).parse_next(input)?;
    Ok((index, second.unwrap_or(first)))
}

/// Passes over `.section .debug_info { ... }`, which only debuggers read.
fn section(input: &mut Input) -> Parsed<()> {
    (dotted, expect("a section's name", dotted), skip_block).void().parse_next(input)
}

/// Passes over the text of the language that a module was compiled from, which need not be PTX's
/// kind of text: its braces and quotes may not pair up.
fn embedded_sources(input: &mut Input) -> Parsed<()> {
    const END: &str = ".source_end";
    (dotted, expect("`{`", punct('{'))).parse_next(input)?;
    while eat_directive(input, "code_block")? {
        require(input, '{')?;
        let length =
            rest(input).find(END).ok_or_else(|| Fault::expected(input, "`.source_end`"))?;
        take(input, length + END.len())?;
        require(input, '}')?;
    }
    require(input, '}')
}

/// Passes over `.pragma "nounroll";`. No pragma changes what a program means.
pub fn pragma(input: &mut Input) -> Parsed<()> {
    dotted(input)?;
    let () = separated(1.., expect("a string", string), punct(',')).parse_next(input)?;
    require(input, ';')
}

fn definition<'a>(input: &mut Input<'a>, module: &mut Module<'a>) -> Parsed<()> {
    let linkage = linkage(input)?;
    if let Some("entry" | "func") = peek_dotted(input) {
        let declares_inside = module.version.is_some_and(|version| version < (1, 4));
        module.functions.push(function(input, linkage, declares_inside)?);
    } else {
        let what = match linkage {
            Linkage::Internal => "a directive such as `.entry`, `.func` or `.global`",
            _ => "`.entry`, `.func` or a state space",
        };
        let variables = |input: &mut Input<'a>| variables(input, linkage);
        module.variables.extend(expect(what, variables).parse_next(input)?);
    }
    Ok(())
}

/// Before ISA 1.4, a kernel `declares_inside` its body what its parameters are.
pub fn function<'a>(
    input: &mut Input<'a>,
    linkage: Linkage,
    declares_inside: bool,
) -> Parsed<Function<'a>> {
    let is_kernel = dotted(input)?.text == "entry";
    attributes(input)?;
    let results = if is_kernel { Vec::new() } else { parameters(input)? };
    let name = expect("the function's name", identifier).parse_next(input)?;
    let mut parameters = parameters(input)?;
    let directives = function_directives(input)?;
    let body = match next_byte(input) {
        Some(b'{') if is_kernel && declares_inside => {
            let start = position(input);
            parameters.extend(body(input)?.into_iter().filter_map(|statement| match statement {
                Statement::Variable(it) if it.space == StateSpace::Param => Some(*it),
                _ => None,
            }));
            Some(span_from(input, start))
        }
        Some(b'{') => Some(skip_block(input)?),
        Some(b';') => None,
        // Old compilers end a `.func` declaration with no semicolon.
        Some(b'.') | None if !is_kernel => None,
        _ => return Err(Fault::expected(input, "`{`, `;` or a directive such as `.maxntid`")),
    };
    Ok(Function { name, linkage, is_kernel, results, parameters, directives, body })
}

/// The directives that follow a signature.
pub fn function_directives<'a>(input: &mut Input<'a>) -> Parsed<Vec<Directive<'a>>> {
    let mut directives = Vec::new();
    loop {
        let arity = match peek_dotted(input) {
            Some("noreturn" | "explicitcluster" | "blocksareclusters") => 0..=0,
            Some("maxntid" | "reqntid" | "reqnctapercluster") => 1..=3,
            Some(
                "maxnreg"
                | "local_maxnreg"
                | "minnctapersm"
                | "maxnctapersm"
                | "maxclusterrank"
                | "abi_preserve"
                | "abi_preserve_control"
                | "minperctamemory",
            ) => 1..=1,
            Some("pragma") => {
                pragma(input)?;
                continue;
            }
            Some("language") => {
                let language =
                    expect("a language", alt((string.void(), plain_integer::<u32>.void())));
                let () =
                    preceded(dotted, separated(1.., language, punct(','))).parse_next(input)?;
                continue;
            }
            _ => return Ok(directives),
        };
        let name = dotted(input)?;
        let values = separated(arity, count, punct(',')).parse_next(input)?;
        directives.push(Directive { name, values });
    }
}
