//! The syntax tree. It borrows its names from the text.
//!
//! Parsing has two steps, so that a large module loads quickly: a [`Module`] holds each function's
//! signature and the span of its body, and a body becomes [`Statement`]s when a kernel reaches it.

use super::Span;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module<'a> {
    /// `.version`, as major and minor. A fragment has none.
    pub version: Option<(u32, u32)>,
    /// The words of `.target`, such as `sm_90a` and `debug`.
    pub target: Vec<&'a str>,
    /// `.address_size`, and where it stands.
    pub address_size: Option<(u32, Span)>,
    /// `.file` directives: index and name.
    pub files: Vec<(u32, &'a str)>,
    pub variables: Vec<Variable<'a>>,
    /// Definitions and declarations, in order. A name may appear as both.
    pub functions: Vec<Function<'a>>,
    /// `.alias` directives: the new name and the function that it names.
    pub aliases: Vec<(Name<'a>, Name<'a>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<'a> {
    pub text: &'a str,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
    Weak,
    Common,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StateSpace {
    Reg,
    Const,
    Global,
    Local,
    Param,
    Shared,
    Tex,
}

/// One declared name. `.reg .b32 a, b;` gives two.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable<'a> {
    pub name: Name<'a>,
    pub linkage: Linkage,
    pub space: StateSpace,
    /// The element type without its dot: `b32`, `f16x2`, `pred`, `texref`.
    pub ty: Name<'a>,
    /// 2, 4 or 8 for `.v2`, `.v4` or `.v8`, else 1.
    pub vector: u32,
    /// The variable's own alignment, not the one after `.ptr`.
    pub align: Option<u32>,
    /// Array dimensions, outermost first; `None` for `[]`.
    pub dimensions: Vec<Option<u64>>,
    /// The `N` of `%r<N>`, which declares `%r0` to `%r(N-1)`.
    pub range: Option<u32>,
    /// `.attribute(.managed)`.
    pub managed: bool,
    pub initializer: Option<Initializer<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Initializer<'a> {
    Number(Literal),
    /// `name`, `name+4` or `generic(name)+4`. `mask` is the `0xFF00` of `0xFF00(name)`.
    Address {
        name: Name<'a>,
        offset: i64,
        generic: bool,
        mask: Option<u64>,
    },
    List(Vec<Initializer<'a>>),
    /// `{ filter_mode = nearest, ... }` of an opaque type.
    Fields(Vec<(Name<'a>, Initializer<'a>)>),
}

/// The value of a constant expression.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Literal {
    /// Two's complement bits.
    Int(u64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function<'a> {
    pub name: Name<'a>,
    pub linkage: Linkage,
    /// `.entry` rather than `.func`.
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    /// Before ISA 1.4 a kernel declares these in its body, and they appear there too.
    pub parameters: Vec<Variable<'a>>,
    pub directives: Vec<Directive<'a>>,
    /// From the opening brace through the closing one. A declaration has none.
    pub body: Option<Span>,
}

/// A directive between a signature and its body, such as `.maxntid 64, 1, 1` or `.noreturn`.
#[derive(Clone, Debug, PartialEq)]
pub struct Directive<'a> {
    /// Without its dot.
    pub name: Name<'a>,
    pub values: Vec<u32>,
}

/// A body is a flat list, so that nothing recurses on the depth of its scopes. The body's own
/// braces are not in it, nor are `.pragma` directives.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement<'a> {
    OpenScope,
    CloseScope,
    Label(Name<'a>),
    Variable(Box<Variable<'a>>),
    Instruction(Instruction<'a>),
    /// `.loc`: a `.file` index and a line in it, and those of the call that was inlined.
    Loc {
        file: u32,
        line: u32,
        inlined_at: Option<(u32, u32)>,
    },
    /// `name: .branchtargets a, b;`, with ranges such as `N<5>` written out.
    BranchTargets {
        name: Name<'a>,
        labels: Vec<(String, Span)>,
    },
    CallTargets {
        name: Name<'a>,
        functions: Vec<Name<'a>>,
    },
    CallPrototype {
        name: Name<'a>,
        results: Vec<Variable<'a>>,
        parameters: Vec<Variable<'a>>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction<'a> {
    /// From the opcode through the last operand.
    pub span: Span,
    pub guard: Option<Guard<'a>>,
    /// The word before the first dot: `cp` in `cp.async.cg`.
    pub opcode: &'a str,
    /// The other words in order, without dots: `shared::cta`, `v4`, `f32`.
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard<'a> {
    pub predicate: Name<'a>,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operand<'a> {
    pub span: Span,
    pub kind: OperandKind<'a>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OperandKind<'a> {
    /// A register, variable, label or function. `selector` is the `x` of `%tid.x` or the `b0` of
    /// `r.b0`.
    Name { name: &'a str, selector: Option<&'a str> },
    /// A constant expression, evaluated. `WARP_SZ` is 32.
    Literal(Literal),
    /// `name+4`: an address or a register, plus bytes.
    Offset { name: &'a str, offset: i64 },
    /// `name[3]` or `name[i+3]`: an array element.
    Element { name: &'a str, index: Option<Name<'a>>, offset: i64 },
    /// `[base+4]`, `[base]` or `[4]`.
    Address { base: Option<Name<'a>>, offset: i64 },
    /// `[handle, {x, y}]`, as textures, surfaces and tensor maps are addressed.
    Coordinates(Vec<Operand<'a>>),
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in a `call`.
    List(Vec<Operand<'a>>),
    /// `d|p`.
    Pair(Box<[Operand<'a>; 2]>),
    /// `!p`.
    Not(Box<Operand<'a>>),
    /// `-a`, in `vmad`.
    Minus(Box<Operand<'a>>),
    /// `_`.
    Sink,
}
