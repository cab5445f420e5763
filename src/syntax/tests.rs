use std::path::Path;

use super::ast::{
    Initializer, Instruction, Linkage, Literal, Module, Operand, OperandKind, StateSpace,
    Statement, Variable,
};
use super::{Diagnostic, SourceMap, Span, parse_body, parse_module};

/// Parses a file and all its bodies. It is not the first file, so that spans must be offset.
fn parse<T>(
    text: &str,
    inspect: impl FnOnce(&SourceMap, Module, Vec<Statement>) -> T,
) -> Result<T, (String, String)> {
    let mut sources = SourceMap::default();
    sources.add("first.ptx", "// ünrelated");
    let file = sources.add("test.ptx", text);
    let explain = |error: Diagnostic| {
        assert!(sources.render(&error).contains("test.ptx"));
        (error.message, sources.text(error.span).to_owned())
    };
    let module = parse_module(&sources, file).map_err(explain)?;
    let mut statements = Vec::new();
    for body in module.functions.iter().filter_map(|function| function.body) {
        statements.extend(parse_body(&sources, body).map_err(explain)?);
    }
    Ok(inspect(&sources, module, statements))
}

fn with_module(text: &str, inspect: impl FnOnce(Module)) {
    parse(text, |_, module, _| inspect(module)).unwrap();
}

fn in_kernel(body: &str) -> String {
    format!(".entry k() {{\n{body}\n}}")
}

fn join<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn show_literal(literal: Literal) -> String {
    match literal {
        Literal::Int(bits) => (bits as i64).to_string(),
        Literal::F32(bits) => format!("{:?}f", f32::from_bits(bits)),
        Literal::F64(bits) => format!("{:?}", f64::from_bits(bits)),
    }
}

fn show_operand(operand: &Operand) -> String {
    let list = |items: &[Operand]| join(items, show_operand);
    match &operand.kind {
        OperandKind::Name { name, selector: None } => name.to_string(),
        OperandKind::Name { name, selector: Some(selector) } => format!("{name} .{selector}"),
        OperandKind::Literal(literal) => show_literal(*literal),
        OperandKind::Offset { name, offset } => format!("{name}{offset:+}"),
        OperandKind::Element { name, index, offset } => {
            format!("{name}[{}{offset:+}]", index.map_or("", |index| index.text))
        }
        OperandKind::Address { base, offset } => {
            format!("[{}{offset:+}]", base.map_or("", |base| base.text))
        }
        OperandKind::Coordinates(items) => format!("at[{}]", list(items)),
        OperandKind::Vector(items) => format!("{{{}}}", list(items)),
        OperandKind::List(items) => format!("({})", list(items)),
        OperandKind::Pair(pair) => format!("pair({})", list(&pair[..])),
        OperandKind::Not(inner) => format!("not {}", show_operand(inner)),
        OperandKind::Minus(inner) => format!("minus {}", show_operand(inner)),
        OperandKind::Sink => "sink".to_owned(),
    }
}

fn show_instruction(
    Instruction { guard, opcode, modifiers, operands, .. }: &Instruction,
) -> String {
    let guard = guard.map_or(String::new(), |guard| {
        format!("{} {} ", if guard.negated { "unless" } else { "if" }, guard.predicate.text)
    });
    format!("{guard}{opcode}<{}> {}", modifiers.join(" "), join(operands, show_operand))
}

fn show_initializer(initializer: &Initializer) -> String {
    match initializer {
        Initializer::Number(literal) => show_literal(*literal),
        Initializer::Address { name, offset, generic, mask } => {
            let generic = if *generic { "generic " } else { "" };
            let mask = mask.map_or(String::new(), |mask| format!(" & {mask:#x}"));
            format!("{generic}{}{offset:+}{mask}", name.text)
        }
        Initializer::List(items) => format!("{{{}}}", join(items, show_initializer)),
        Initializer::Fields(fields) => {
            join(fields, |(name, value)| format!("{}: {}", name.text, show_initializer(value)))
        }
    }
}

fn show_variable(variable: &Variable) -> String {
    let Variable { name, linkage, space, ty, vector, align, dimensions, range, .. } = variable;
    let details = [
        (*linkage != Linkage::Internal).then(|| format!("{linkage:?}")),
        Some(format!("{space:?} {} {}", ty.text, name.text)),
        (*vector > 1).then(|| format!("x{vector}")),
        align.map(|bytes| format!("align {bytes}")),
        (!dimensions.is_empty()).then(|| format!("{dimensions:?}")),
        range.map(|count| format!("<{count}>")),
        variable.managed.then(|| "managed".to_owned()),
        variable.initializer.as_ref().map(|value| format!("= {}", show_initializer(value))),
    ];
    details.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn show_statement(statement: &Statement) -> String {
    match statement {
        Statement::OpenScope => "{".to_owned(),
        Statement::CloseScope => "}".to_owned(),
        Statement::Label(name) => format!("{}:", name.text),
        Statement::Variable(variable) => show_variable(variable),
        Statement::Instruction(instruction) => show_instruction(instruction).trim().to_owned(),
        Statement::Loc { file, line, .. } => format!("loc {file}:{line}"),
        Statement::BranchTargets { name, labels } => {
            format!("{} branches to {}", name.text, join(labels, |label| label.0.clone()))
        }
        Statement::CallTargets { name, functions } => {
            format!("{} calls {}", name.text, join(functions, |name| name.text.to_owned()))
        }
        Statement::CallPrototype { name, results, parameters } => {
            let (results, parameters) =
                (join(results, show_variable), join(parameters, show_variable));
            format!("{} takes ({parameters}) gives ({results})", name.text)
        }
    }
}

/// Checks each body against its statements, as the `show` functions write them.
fn check_bodies(cases: &[(&str, &str)]) {
    for (body, expected) in cases {
        let show = |_: &SourceMap, _: Module, statements: Vec<Statement>| {
            statements.iter().map(show_statement).collect::<Vec<_>>().join("; ")
        };
        assert_eq!(parse(&in_kernel(body), show).as_deref(), Ok(*expected), "{body}");
    }
}

#[test]
fn instructions() {
    check_bodies(&[
        ("ret;;", "ret<>"),
        ("@%p1 bra $L__BB0_1; @ ! p exit;", "if %p1 bra<> $L__BB0_1; unless p exit<>"),
        ("add.s32 add, a$b, _x;", "add<s32> add, a$b, _x"),
        ("ld.u32.global r, [p];", "ld<u32 global> r, [p+0]"),
        ("ld .global .u32 r,[p];", "ld<global u32> r, [p+0]"),
        ("ld.const[2].b32 r, [c+4];", "ld<const b32> r, [c+4]"),
        ("made.up.L2::128B.2d.a::b::c;", "made<up L2::128B 2d a::b::c>"),
        ("add/* , */.f32 a, // ;\r\n b, c;", "add<f32> a, b, c"),
    ]);
}

#[test]
fn operands() {
    check_bodies(&[
        ("x [r+-4], [ r + 8 ], [16], [r+2*4-1];", "x<> [r-4], [r+8], [+16], [r+7]"),
        ("x [g].unified, g+4, a[3], a[i+3], a[i-3];", "x<> [g+0], g+4, a[+3], a[i+3], a[i-3]"),
        ("x %tid.x, v.b3210, -a.h1, !p, _;", "x<> %tid .x, v .b3210, minus a .h1, not p, sink"),
        ("x {r}, {a, _, 0}, p|q, _|p;", "x<> {r}, {a, sink, 0}, pair(p, q), pair(sink, p)"),
        ("tex {a,b}|p, [t, s, {x,y}];", "tex<> pair({a, b}, p), at[t, s, {x, y}]"),
        ("x [map+64, {x}];", "x<> at[map+64, {x}]"),
        ("call.uni (r),\nf,\n(\na,\n1\n);", "call<uni> (r), f, (a, 1)"),
        ("call %rd1, (), proto; call f;", "call<> %rd1, (), proto; call<> f"),
    ]);
}

#[test]
fn constants() {
    let cases = [
        ("0, 42, 0x2A, 0X2aU, 052, 0b101010, 42U, 0U", "0, 42, 42, 42, 42, 42, 42, 0"),
        ("0xffffffffffffffff, -9223372036854775808", "-1, -9223372036854775808"),
        ("0f3F800000, 0F3f800000, -0f3F800000", "1.0f, 1.0f, -1.0f"),
        ("0d4000000000000000, 0DC000000000000000", "2.0, -2.0"),
        ("1.5, .5, 1., 1e3, 2.5E-1, -0.0, 0e1", "1.5, 0.5, 1.0, 1000.0, 0.25, -0.0, 0.0"),
        ("WARP_SZ, -WARP_SZ, WARP_SZ-1, !0, ~0, +1, - -1", "32, -32, 31, 1, -1, 1, 1"),
        ("1+2*3, (1+2)*3, 8-2-1, 1<<2+1, 1|2^3&4, 7 % 4", "7, 9, 5, 8, 3, 3"),
        ("-7/2, -8>>1, (.u64)-8>>61, (.s64)~7>>1, 1<<64", "-3, -4, 7, -4, 0"),
        ("-1<0, -1<0U, 2>=2, 1==1&&2!=2, 0||3", "1, 0, 1, 0, 1"),
        ("1?2:3, 0?1:0?2:3, (1?-1:0U)>0, 1.0<2.0?0.5:1.5", "2, 3, 1, 0.5"),
        ("1.0/4.0+1.0, (.s64)(1<<63)/-1", "1.25, -9223372036854775808"),
    ];
    for (text, values) in cases {
        check_bodies(&[(&format!("x {text};"), &format!("x<> {values}"))]);
    }
}

#[test]
fn statements() {
    check_bodies(&[
        ("{ .reg.b32 t; L: } { L: ret; }", "{; Reg b32 t; L:; }; {; L:; ret<>; }"),
        (".reg .pred %p<3>, alu_1_<2>;", "Reg pred %p <3>; Reg pred alu_1_ <2>"),
        (".target sm_80 .extern .func f(); .reg .b32 r<WARP_SZ>;", "Reg b32 r <32>"),
        (".reg .v4 .f32 v;", "Reg f32 v x4"),
        (".extern .shared .align 4 .b8 s[];", "Extern Shared b8 s align 4 [None]"),
        ("L: .pragma \"nounroll\", \"}\"; M: .loc 1 2 3\nret;", "L:; M:; loc 1:2; ret<>"),
        (".loc 1 9 3, function_name .debug_str+16, inlined_at 1 21 3", "loc 1:9"),
        (".loc 1 9 3, function_name $L__s0, inlined_at 1 2 3 .loc_intermediate 2 3 4", "loc 1:9"),
        (
            "t: .branchtargets A, N<2>; c: .calltargets f, g;",
            "t branches to A, N0, N1; c calls f, g",
        ),
        ("p : .callprototype ()_ .noreturn;", "p takes () gives ()"),
        (
            "p: .callprototype (.param .b32 _) _ (.param .b8 _[12]) .abi_preserve 10;",
            "p takes (Param b8 _ [Some(12)]) gives (Param b32 _)",
        ),
    ]);
}

#[test]
fn variables() {
    let cases = [
        (".common .global .align 8 .u64 a;", "Common Global u64 a align 8"),
        (".weak .const .f32 a = 0.5, b;", "Weak Const f32 a = 0.5, Weak Const f32 b"),
        (".global .s32 a[][1+1] = {{-1, 0}, {}};", "Global s32 a [None, Some(2)] = {{-1, 0}, {}}"),
        (".global .u64 a[2] = {f, generic(g)+8};", "Global u64 a [Some(2)] = {f+0, generic g+8}"),
        (".global .u8 a = 0xFF00(generic(g)+4);", "Global u8 a = generic g+4 & 0xff00"),
        (".global .u8 a = 0xFF00(0x1200 + 0x134);", "Global u8 a = 19"),
        (".global .attribute(.unified(1, 2), .managed) .s32 a;", "Global s32 a managed"),
        (".extern .const[2] .b32 a[];", "Extern Const b32 a [None]"),
        (".tex .u64 t; .global .surfref s;", "Tex u64 t, Global surfref s"),
        (".global .samplerref s = {a = wrap, b = 1};", "Global samplerref s = a: wrap+0, b: 1"),
    ];
    for (text, expected) in cases {
        with_module(text, |module| assert_eq!(join(&module.variables, show_variable), expected));
    }
}

#[test]
fn module_directives() {
    let text = "\u{feff}// naïve\r\n.version 9.4\r\n.target sm_90a, debug\r\n.address_size 32\r\n\
        # 1 \"a.ptx\"\n#line 3\n@@DWARF .byte 0x2b, {\n\
        .file 1 \"C:\\src\\a.cu\", 1339013327000, 64118\n.file 2 \"dir\" \"b\\\"\n\
        .section .debug_info { a: .b32 b-a, .debug_loc+4 } .section .debug_str { c: }\n\
        .nv_intermediate_source_section { .code_block { .source_begin \"{ .source_end } }\n\
        .pragma \"nounroll\"; .alias g, f;\0";
    with_module(text, |module| {
        assert_eq!(module.version, Some((9, 4)));
        assert_eq!(module.target, ["sm_90a", "debug"]);
        assert_eq!(module.address_size.unwrap().0, 32);
        assert_eq!(module.files, [(1, "C:\\src\\a.cu"), (2, "b\\")]);
        assert_eq!((module.aliases[0].0.text, module.aliases[0].1.text), ("g", "f"));
    });
    with_module("", |module| assert_eq!(module, Module::default()));
}

#[test]
fn signatures() {
    let text = "
        .extern .func (.param .b32 r) declared(.param .b64 a);
        .visible .func old_declaration(.reg .u32 a)
        .weak .func .attribute(.unified(1, 2)) stops .noreturn { trap; }
        .entry bare { }
        .visible .entry k(.param .u64 .ptr.global.align 16 p, .param .u64 .ptr .align 1 q,
                          .param .align 8 .b8 s[24], .param .texref t, .param .u64 .ptr .surfref u)
            .maxntid 64, 2, 1 .pragma \"nounroll\"; .language \"ptx\", 7 .explicitcluster
            .reqnctapercluster 2 { }";
    with_module(text, |module| {
        let [declared, old, stops, bare, k] = &module.functions[..] else { panic!("{module:?}") };
        assert_eq!((declared.linkage, declared.body), (Linkage::Extern, None));
        assert_eq!(join(&declared.results, show_variable), "Param b32 r");
        assert_eq!((old.parameters[0].space, old.body), (StateSpace::Reg, None));
        assert_eq!((stops.is_kernel, stops.directives[0].name.text), (false, "noreturn"));
        assert!(bare.is_kernel && bare.parameters.is_empty() && bare.body.is_some());
        assert_eq!(
            join(&k.parameters, show_variable),
            "Param u64 p, Param u64 q, Param b8 s align 8 [Some(24)], Param texref t, Param u64 u"
        );
        assert_eq!(
            join(&k.directives, |d| format!("{} {:?}", d.name.text, d.values)),
            "maxntid [64, 2, 1], explicitcluster [], reqnctapercluster [2]"
        );
    });
}

#[test]
fn spans_cover_their_text_and_no_more() {
    let body = "{ @p ld.u32 r /* } */ , [ a + 4 ] ; // }\n .pragma \"}\"; x 1/2; }";
    let check = |sources: &SourceMap, module: Module, statements: Vec<Statement>| {
        let Statement::Instruction(load) = &statements[0] else { panic!("{statements:?}") };
        let spans = [module.functions[0].body.unwrap(), load.span, load.operands[1].span];
        let texts = spans.map(|span: Span| sources.text(span));
        assert_eq!(texts, [body, "ld.u32 r /* } */ , [ a + 4 ]", "[ a + 4 ]"]);
    };
    parse(&format!(".entry k {body} // }}"), check).unwrap();
}

#[test]
fn a_bad_body_does_not_stop_its_module_loading() {
    let mut sources = SourceMap::default();
    let file = sources.add("test.ptx", ".entry bad { 1 2 3 } .entry good { ret; }");
    let functions = parse_module(&sources, file).unwrap().functions;
    let parses = functions.iter().map(|f| parse_body(&sources, f.body.unwrap()).is_ok());
    assert_eq!(parses.collect::<Vec<_>>(), [false, true]);
}

fn check_error(text: &str, message: &str, at: &str) {
    assert_eq!(parse(text, |_, _, _| ()), Err((message.to_owned(), at.to_owned())), "{text}");
}

#[test]
fn errors_in_bodies() {
    let cases = [
        ("mov.u32 a, b\nret;", "expected `,` or `;`, found `ret`", "ret"),
        ("add.u32 a, , b;", "expected an operand, found `,`", ","),
        ("ld.u32 a, [b;", "expected `]`, found `;`", ";"),
        ("ld.u32 a, [b-4];", "expected `+-` before a negative offset, found `-`", "-"),
        ("ld.u32 a, [b+%c];", "expected a constant, found `%c`", "%c"),
        ("x [b+0.5];", "expected an integer, found a floating-point number", "0.5"),
        ("x 1.0f;", "expected a 64-bit number, found `1.0f`", "1.0f"),
        ("x 0f3F80;", "expected a 64-bit number, found `0f3F80`", "0f3F80"),
        ("x 09;", "expected a 64-bit number, found `09`", "09"),
        ("x 1 + 4/(2-2);", "this constant divides by zero", "4/(2-2)"),
        ("x 1+1.0;", "expected two integers or two double-precision numbers", "1+1.0"),
        ("@1 ret;", "expected a predicate, found `1`", "1"),
        ("“ret;", "expected an instruction, found the character U+201C", "“"),
        (".rag .b32 a;", "expected a declaration or an instruction, found `.rag`", ".rag"),
        (".func f() { }", "expected `;`, found a function's body inside another", "{"),
        (".reg a;", "expected a type, found `a`", "a"),
        (".reg .b32 a<4294967296>;", "this number is too large", "4294967296"),
        (".local .align 3 .b8 a;", "expected a power of two, found `3`", "3"),
        ("t: .branchtargets N<999>;", "this range has more labels than its function", "N<999>"),
    ];
    for (body, message, at) in cases {
        check_error(&in_kernel(body), message, at);
    }
}

#[test]
fn errors_in_modules() {
    let cases = [
        (".version x", "expected a version such as `8.0`, found `x`", "x"),
        (".address_size 16", "expected 32 or 64, found `16`", "16"),
        (".entry k(.param .u32 a .param", "expected `,` or `)`, found `.param`", ".param"),
        (".entry k(a)", "expected `.param` or `.reg`, found `a`", "a"),
        (
            ".entry k(.hidden .param .u32 a)",
            "`.hidden` is not supported: the manual does not say what such a parameter holds",
            ".hidden",
        ),
        (".entry k() .maxntid {", "expected an integer, found `{`", "{"),
        (".entry k .x", "expected `{`, `;` or a directive such as `.maxntid`, found `.x`", ".x"),
        (".entry k { {}", "expected `}` to close this `{`, found the end of the file", "{"),
        (".global .u32 a // b", "expected `,` or `;`, found the end of the file", ""),
        (".visible \"k\"", "expected `.entry`, `.func` or a state space, found a string", "\""),
        (".file 1 \"a\n\"", "expected `\"` to close this string", "\""),
        ("/* a", "expected `*/` to close this comment", "/*"),
        (
            ".target #if",
            "expected a target such as `sm_80`, found `#if`, which is for the C preprocessor",
            "#if",
        ),
    ];
    for (text, message, at) in cases {
        check_error(text, message, at);
    }
}

#[test]
fn depth_is_bounded_or_takes_no_stack() {
    for opening in ["(", "-", "~", "(.u64)", "1?", "0?1:", "{", "1||1&&1|1^1&1==1<1<<1+1*("] {
        let text = format!(".global .u32 a = {}", opening.repeat(10_000));
        let (message, _) = parse(&text, |_, _, _| ()).unwrap_err();
        assert!(message.starts_with("expected at most 64 levels"), "{opening}: {message}");
    }
    let flat = format!("{}x 0{};{}", "{".repeat(10_000), "+1".repeat(10_000), "}".repeat(10_000));
    let middle = parse(&in_kernel(&flat), |_, _, all| show_statement(&all[10_000]));
    assert_eq!(middle.as_deref(), Ok("x<> 10000"));
}

#[test]
fn a_file_cut_short_anywhere_is_an_error() {
    let text = ".entry k(.param .u64 .ptr.align 8 p) .maxntid 1 { .reg .b32 r<2>; /* é */ \
        L: @!p ld.shared::cta.v2.u32 {r0, _}, [p+-0x4]; .pragma \"é\"; x 1.5e-3, a|b; }";
    for (end, _) in text.char_indices().skip(1) {
        assert!(parse(&text[..end], |_, _, _| ()).is_err(), "{}", &text[..end]);
        // With its body closed the cut may be valid, but it must not panic.
        parse(&format!("{}}}", &text[..end]), |_, _, _| ()).ok();
    }
}

#[test]
fn every_ptx_file_at_hand_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut paths = vec![root.join("assets"), root.join("tests"), root.join("../shared")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "ptx") {
            let text = std::fs::read_to_string(&path).unwrap();
            let statements = parse(&text, |_, _, statements| statements.len());
            assert!(matches!(statements, Ok(1..)), "{}: {statements:?}", path.display());
        }
    }
}
