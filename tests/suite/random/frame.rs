//! What surrounds the statements: the launch, the module, and each function's first and last lines.

use std::collections::BTreeSet;

use super::arithmetic::POOLS;
use super::generator::{Generator, Scope};
use super::group::Group;
use super::memory::{INPUT_BYTES, OWN_BYTES, TOTALS_BYTES};

/// A thread's part of the buffer `cells`: its own bytes, its result, and a word for others to read.
pub const CELL_BYTES: u32 = OWN_BYTES + 16;
pub const STORE_RESULT: &str = "st.global.u32 [%cell+32], %sum";

const MAX_FUNCTIONS: usize = 3;
const PARAMETERS: &str = ".param .b32 first, .param .b32 second, .param .b64 any";

/// A register's name, its type, and a template that gives `%?` its first value. It may use the
/// registers before it.
type Setup = (String, &'static str, String);

pub struct Kernel {
    pub ptx: String,
    /// A launch file, whose PTX is `kernel.ptx`.
    pub launch: String,
}

impl Kernel {
    pub fn generate(g: &mut Generator) -> Self {
        while g.budget > 0 {
            g.statement();
        }
        let body = finish(g, STORE_RESULT);

        let (threads, own_bytes) = (g.threads(), g.threads() * OWN_BYTES);
        let (tile, dynamic_bytes) = match g.one_in(3) {
            true => (".extern .shared .align 16 .b8 tile[]".to_owned(), own_bytes),
            false => (format!(".shared .align 16 .b8 tile[{own_bytes}]"), 0),
        };
        let table: Vec<_> = (0..OWN_BYTES).map(|_| g.within(0..256).to_string()).collect();
        let (table, functions) = (table.join(", "), g.functions.concat());
        let ptx = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n\n\
             .const .align 16 .b8 table[{OWN_BYTES}] = {{{table}}};\n\
             {tile};\n\
             .shared .b8 bytes[{threads}];\n\
             .shared .b16 halves[{threads}];\n\
             .shared .b32 mail[{threads}];\n\
             .shared .b32 posts[{threads}];\n\n\
             {functions}\
             .visible .entry random(.param .u64 input, .param .u64 cells, .param .u64 narrow,\n    \
             .param .u64 totals, .param .u32 number)\n{body}"
        );

        let (total, number) = (threads * g.blocks, g.within(0..1 << 16));
        let buffers = [
            ("input", INPUT_BYTES, "'bits'"),
            ("cells", total * CELL_BYTES, "'bits'"),
            ("narrow", total * 3, "'bits'"),
            ("totals", TOTALS_BYTES, "0"),
        ];
        let args = buffers.map(|(name, ..)| format!("{{ buffer = '{name}' }}")).join(", ");
        let buffers = buffers.map(|(name, bytes, fill)| {
            let (key, words) = (format!("buffers.{name}"), bytes.div_ceil(4));
            format!("{key}.dtype = 'u32'\n{key}.shape = [{words}]\n{key}.fill = {fill}\n")
        });
        let (grid, block, buffers) = (g.blocks, g.block, buffers.concat());
        let launch = format!(
            "ptx = 'kernel.ptx'\ngrid = {grid}\nblock = {block:?}\nshared = {dynamic_bytes}\n\
             args = [{args}, {{ u32 = {number} }}]\n{buffers}"
        );
        Self { ptx, launch }
    }
}

/// A call to a new function, or through a pointer to one of two.
pub fn call(g: &mut Generator) {
    if !g.may_nest() || g.scope.in_function || g.functions.len() >= MAX_FUNCTIONS {
        return;
    }
    if g.one_in(4) {
        let ([one, other], prototype) =
            ([(); 2].map(|()| function(g, Group::Thread)), g.fresh("L"));
        g.emit(&format!("mov.u64 %a, {one}; mov.u64 %e, {other}; selp.b64 %a, %a, %e, #P"));
        let parameters = ".param .b32 _, .param .b32 _, .param .b64 _";
        g.emit(&format!("{prototype}: .callprototype (.param .b32 _) _ ({parameters})"));
        return emit_call(g, "%a", "#R", &format!(", {prototype}"));
    }
    // A mask in a register is out of the function's sight.
    let group = Some(g.scope.group.clone()).filter(|group| !matches!(group, Group::Lanes(_)));
    let name = function(g, group.unwrap_or(Group::Thread));
    for _ in 0..g.within(1..3) {
        emit_call(g, &name, "#R", "");
    }
}

fn emit_call(g: &mut Generator, callee: &str, first: &str, prototype: &str) {
    g.lines.push("    {".to_owned());
    g.emit(&format!(
        ".param .b32 x; .param .b32 y; .param .b64 p; .param .b32 z; \
         st.param.b32 [x], {first}; st.param.b32 [y], #R; st.param.b64 [p], %any; \
         call (z), {callee}, (x, y, p){prototype}; ld.param.b32 =R, [z]"
    ));
    g.lines.push("    }".to_owned());
    g.observe_result();
}

/// Adds a function that `group` may call, and returns its name.
fn function(g: &mut Generator, group: Group) -> String {
    let (name, end) = (g.fresh("function"), g.fresh("L"));
    let (loops, targets) = (g.scope.loops, vec![end.clone()]);
    let inner = Scope { group, loops, targets, in_function: true, ..Scope::default() };
    let (scope, lines) = (std::mem::replace(&mut g.scope, inner), std::mem::take(&mut g.lines));
    g.body();
    if g.scope.group == Group::Thread && g.one_in(3) {
        // The low bits of the first argument count the calls down.
        g.emit(&format!("and.b32 %t, %first, 3; setp.eq.u32 %q, %t, 0; @%q bra {end}"));
        g.emit("sub.u32 %t, %first, 1");
        emit_call(g, &name, "%t", "");
        g.body();
    }
    g.label(&end);
    let body = finish(g, "st.param.b32 [result], %sum");
    g.functions.push(format!(".func (.param .b32 result) {name}({PARAMETERS})\n{body}\n"));
    (g.scope, g.lines) = (scope, lines);
    name
}

fn registers_in(lines: &[String]) -> BTreeSet<String> {
    let is_apart = |c: char| !c.is_alphanumeric() && !"%_".contains(c);
    let words = lines.iter().flat_map(|line| line.split(is_apart));
    words.filter(|word| word.starts_with('%')).map(str::to_owned).collect()
}

/// Takes the lines so far, and makes them a function's body that sets up the registers they use.
fn finish(g: &mut Generator, store_result: &str) -> String {
    let used = registers_in(&g.lines);
    for (register, last_load) in [
        ("%own", "ld.shared.v2.b32 {%t, %s}, [%own+<0|8|16|24>]; xor.b32 %t, %t, %s"),
        ("%stack", "ld.local.v2.b32 {%t, %s}, [%stack+<0|8|16|24>]; xor.b32 %t, %t, %s"),
        ("%shared_byte", "ld.shared.u8 %t, [%shared_byte]"),
        ("%shared_half", "ld.shared.u16 %t, [%shared_half]"),
    ] {
        if used.contains(register) {
            g.emit(&format!("{last_load}; add.u32 %sum, %sum, %t"));
        }
    }
    // What is not observed may be dropped or narrowed, which is worth testing too.
    for (register, ..) in pooled_registers() {
        if used.contains(&register) && !g.one_in(3) {
            g.observe(&register);
        }
    }
    g.emit(&format!("{store_result}; ret"));

    let (budget, mut used, mut declarations) = (g.budget, registers_in(&g.lines), String::new());
    for (register, ty, start) in setups(g).into_iter().chain(pooled_registers()).rev() {
        if used.contains(&register) {
            declarations.insert_str(0, &format!("    .reg .{ty} {register};\n"));
            let lines = g.capture(|g| g.emit(&start.replace("%?", &register)));
            used.extend(registers_in(&lines));
            g.lines.splice(0..0, lines);
        }
    }
    g.budget = budget;
    let (names, lines) = (g.names + 1, std::mem::take(&mut g.lines).join("\n"));
    format!(
        "{{\n    .local .align 16 .b8 depot[{OWN_BYTES}];\n    \
         .reg .b16 %low, %high;\n    .reg .b32 %t, %s, %v<{names}>;\n    .reg .b64 %a, %e;\n    \
         .reg .pred %q, %c<{names}>;\n{declarations}\n{lines}\n}}\n"
    )
}

fn pooled_registers() -> impl DoubleEndedIterator<Item = Setup> {
    POOLS.iter().flat_map(|pool| {
        (0..pool.count)
            .map(|index| (format!("%{}{index}", pool.letter), pool.ty, pool.start.into()))
    })
}

fn setups(g: &Generator) -> Vec<Setup> {
    let thread = match g.block {
        [_, 1, 1] => "mov.u32 %?, %tid.x".to_owned(),
        [x, y, _] => format!(
            "mov.u32 %t, %tid.z; mov.u32 %s, %tid.y; mad.lo.u32 %t, %t, {y}, %s; \
             mov.u32 %s, %tid.x; mad.lo.u32 %?, %t, {x}, %s"
        ),
    };
    let place = [
        ("%thread", "b32", thread),
        ("%lane", "b32", "<mov.u32 %?, %laneid|and.b32 %?, %thread, 31>".to_owned()),
    ];
    let stack = ("%stack", "b64", format!("mov.u64 %?, depot; {}", fill_own_bytes("local")));
    let rest = [
        ("%w0", "b32", "shr.u32 %t, %thread, 5; mad.lo.u32 %?, %t, <1|3|7>, %u0".to_owned()),
        ("%sum", "b32", "mov.b32 %?, <0|%first>".to_owned()),
    ];
    let inputs = if g.scope.in_function { function_inputs(stack) } else { kernel_inputs(g, stack) };
    let all = place.into_iter().chain(inputs).chain(rest);
    all.map(|(register, ty, start)| (register.to_owned(), ty, start)).collect()
}

type Input = (&'static str, &'static str, String);

fn fill_own_bytes(space: &str) -> String {
    format!(
        "st.{space}.v4.b32 [%?], {{%first, %second, %thread, %first}}; \
         st.{space}.v4.b32 [%?+16], {{%second, %thread, %first, %second}}"
    )
}

fn function_inputs(stack: Input) -> Vec<Input> {
    vec![
        ("%first", "b32", "ld.param.b32 %?, [first]".to_owned()),
        ("%second", "b32", "ld.param.b32 %?, [second]".to_owned()),
        stack,
        ("%any", "b64", "ld.param.b64 %?, [any]".to_owned()),
        ("%u0", "b32", "mov.u32 %?, %ctaid.x".to_owned()),
    ]
}

fn kernel_inputs(g: &Generator, stack: Input) -> Vec<Input> {
    let (threads, total) = (g.threads(), g.threads() * g.blocks);
    let pointer = |name| format!("ld.param.u64 %?, [{name}]; cvta.to.global.u64 %?, %?");
    let in_global = |name, size| format!("{}; mad.wide.u32 %?, %index, {size}, %?", pointer(name));
    let in_shared = |name, size| format!("mov.u32 %?, {name}; mad.lo.u32 %?, %thread, {size}, %?");
    let generic = "cvta.global.u64 %?, %cell; cvt.u64.u32 %a, %own; cvta.shared.u64 %a, %a; \
        cvta.local.u64 %e, %stack; setp.lt.s32 %q, %first, 0; \
        selp.b64 %?, <%?|%?|%a>, <%a|%e>, %q; setp.lt.s32 %q, %second, 0; \
        selp.b64 %?, %?, <%?|%e>, %q";
    let posts = "mov.u32 %?, posts; mad.lo.u32 %t, %thread, 4, %?; st.shared.u32 [%t], %first; \
        bar.sync 0";
    vec![
        ("%index", "b32", format!("mov.u32 %t, %ctaid.x; mad.lo.u32 %?, %t, {threads}, %thread")),
        ("%cell", "b64", in_global("cells", CELL_BYTES)),
        ("%first", "b32", "ld.global.u32 %?, [%cell+40]".to_owned()),
        ("%second", "b32", "ld.global.u32 %?, [%cell+44]".to_owned()),
        ("%input", "b64", pointer("input")),
        ("%totals", "b64", pointer("totals")),
        ("%constants", "b64", "mov.u64 %?, table".to_owned()),
        ("%half", "b64", in_global("narrow", 2)),
        ("%byte", "b64", format!("{}; add.u64 %?, %?, {}", in_global("narrow", 1), 2 * total)),
        ("%own", "b32", format!("{}; {}", in_shared("tile", OWN_BYTES), fill_own_bytes("shared"))),
        ("%shared_byte", "b32", in_shared("bytes", 1) + "; st.shared.u8 [%?], %first"),
        ("%shared_half", "b32", in_shared("halves", 2) + "; st.shared.u16 [%?], %second"),
        ("%posts", "b32", posts.to_owned()),
        stack,
        ("%any", "b64", generic.to_owned()),
        (
            "%u0",
            "b32",
            "mov.u32 %t, %ctaid.x; ld.param.u32 %?, [number]; add.u32 %?, %?, %t".into(),
        ),
    ]
}
