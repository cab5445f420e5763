//! Statements that a [`Group`] runs together.

use super::frame::CELL_BYTES;
use super::generator::Generator;
use super::group::Group;
use super::memory::OWN_BYTES;

/// With `%?` for the mask. Each leaves out the lanes that have exited or do not exist.
const AMONG_ANY_LANES: &[&str] = &[
    "vote.sync.<all|any|uni>.pred =P, <!|>#P, %?",
    "vote.sync.ballot.b32 =R, <!|>#P, %?",
    "and.b32 %t, #R, <1|3|0x80000006>; match.any.sync.b32 =R, %t, %?",
    "and.b64 %e, #D, 0x100000001; match.any.sync.b64 =R, %e, %?",
    "match.all.sync.b32 =R|#P, <#R|%w0>, %?",
    "redux.sync.<add.u32|min.u32|max.u32|min.s32|max.s32|and.b32|or.b32|xor.b32> =R, #R, %?",
];

const AMONG_ALL_LANES: &[&str] = &[
    "shfl.sync.<down|bfly|idx>.b32 =R, #R, <#k|#k|#R>, 31, 0xffffffff",
    "shfl.sync.bfly.b32 =R, #R, <1|2|4|8|16>, 31, 0xffffffff",
    "shfl.sync.up.b32 =R|#P, #R, <1|2|#k|#R>, <0|0|0x1000|0x1800>, 0xffffffff",
    "shfl.sync.<down|bfly|idx>.b32 =R|#P, #R, <1|4|#k|#R>, <0x101f|0x181f|0x1c1f|#k>, 0xffffffff",
];

/// A vote, match, reduction or shuffle.
pub fn warp(g: &mut Generator) {
    if !g.uses_warps {
        return;
    }
    let group = if g.one_in(4) { g.subgroup() } else { g.scope.group.clone() };
    let Some(mask) = group.mask() else { return };
    if g.one_in(2) {
        let template = g.pick(AMONG_ANY_LANES);
        g.emit(&template.replace("%?", &mask));
    } else if g.has_whole_warps() && !matches!(group, Group::Lanes(_)) {
        let template = g.pick(AMONG_ALL_LANES);
        g.emit(template);
    } else {
        let (_, partner) = partner(g, &mask);
        let (mode, operand, clamp) = g.pick(&[
            ("idx", format!("mov.b32 %t, {partner}"), 31),
            ("bfly", format!("xor.b32 %t, {partner}, %lane"), 31),
            ("down", format!("sub.s32 %t, {partner}, %lane; max.s32 %t, %t, 0"), 31),
            ("up", format!("sub.s32 %t, %lane, {partner}; max.s32 %t, %t, 0"), 0),
        ]);
        g.emit(&format!("{operand}; shfl.sync.{mode}.b32 =R, #R, %t, {clamp}, {mask}"));
    }
    g.observe_result();
}

/// The lanes of `mask` that are running, and one of them.
fn partner(g: &mut Generator, mask: &str) -> (String, String) {
    let [running, partner] = ["%v"; 2].map(|prefix| g.fresh(prefix));
    g.emit(&format!(
        "mov.pred %q, 1; vote.sync.ballot.b32 {running}, %q, {mask}; \
         <xor.b32|add.u32> %t, %lane, <1|2|#k|#R>; and.b32 %t, %t, 31; \
         bfe.u32 %s, {running}, %t, 1; setp.ne.u32 %q, %s, 0; selp.b32 {partner}, %t, %lane, %q"
    ));
    (running, partner)
}

/// The instruction and operands of a barrier for the group, if it has one. `.aligned` needs every
/// thread of the block at one instruction.
fn group_barrier(g: &Generator) -> Option<(&'static str, String)> {
    match &g.scope.group {
        Group::Block if g.exits || g.scope.is_scattered => Some(("barrier", "0".to_owned())),
        Group::Block => Some(("<bar|bar|barrier>", "0".to_owned())),
        Group::Warps { threads, barrier } => {
            Some(("barrier", format!("{barrier}, {}", threads.len())))
        }
        _ => None,
    }
}

pub fn barrier(g: &mut Generator) {
    let Some((name, operands)) = group_barrier(g) else { return };
    // PTX does not say whether a thread that has exited makes `.and` false.
    let all = if g.exits { "or" } else { "and" };
    match g.within(0..4) {
        0 => return g.emit(&format!("{name}.sync {operands}")),
        1 => g.emit(&format!("{name}.red.<{all}|or>.pred =P, {operands}, <!|>#P")),
        2 if g.scope.group == Group::Block => {
            return g.emit(&format!("{name}.red.popc.u32 %u0, {operands}, #P"));
        }
        _ => g.emit(&format!("{name}.red.popc.u32 =R, {operands}, <!|>#P")),
    }
    g.observe_result();
}

/// An array with a word for each thread, through which threads pass values.
struct Mailboxes {
    space: &'static str,
    /// Leaves the address of the word of thread `%?` in `register`.
    locate: String,
    register: &'static str,
}

impl Mailboxes {
    fn shared(array: &str) -> Self {
        let locate = format!("mov.u32 %s, {array}; mad.lo.u32 %s, %?, 4, %s");
        Self { space: "shared", locate, register: "%s" }
    }

    fn global() -> Self {
        let locate = format!(
            "sub.s32 %s, %?, %thread; mad.wide.s32 %a, %s, {CELL_BYTES}, %cell; \
             add.u64 %a, %a, {}",
            OWN_BYTES + 4
        );
        Self { space: "global", locate, register: "%a" }
    }

    /// Writes `access`, with `[]` for the word of `thread` and `.space` for its state space.
    fn access(&self, g: &mut Generator, thread: &str, access: &str) {
        g.emit(&self.locate.replace("%?", thread));
        let access = access.replace("[]", &format!("[{}]", self.register));
        g.emit(&access.replace("space", self.space));
    }
}

/// Each thread writes its word, and between two barriers reads or adds to that of another.
pub fn exchange(g: &mut Generator) {
    if g.scope.in_function {
        return;
    }
    let among_warps = group_barrier(g).zip(g.group_threads()).filter(|_| !g.one_in(4));
    let (sync, other) = if let Some(((name, operands), threads)) = among_warps.clone() {
        let (other, count) = (g.fresh("%v"), threads.len());
        g.emit(&format!("add.u32 %t, %thread, <1|#k|32|#R>; rem.u32 %t, %t, {count}"));
        g.emit(&format!("add.u32 {other}, %t, {}", threads.start));
        (format!("{name}.sync {operands}"), other)
    } else if let Some(mask) = g.scope.group.mask().filter(|_| g.uses_warps) {
        let (running, other) = partner(g, &mask);
        g.emit(&format!("sub.u32 %t, %thread, %lane; add.u32 {other}, {other}, %t"));
        let mask = if g.has_whole_warps() { mask } else { running };
        (format!("bar.warp.sync {mask}"), other)
    } else {
        return;
    };
    // The other thread may have exited. Its word of `posts` was then last written before a barrier.
    let mailboxes = match among_warps {
        Some(_) if g.exits => Mailboxes::shared("%posts"),
        _ if g.one_in(3) => Mailboxes::global(),
        _ => Mailboxes::shared("mail"),
    };
    mailboxes.access(g, "%thread", "st.space.u32 [], #R");
    g.emit(&sync);
    if g.one_in(3) {
        let operation = g.expand("<add.u32|xor.b32|min.s32|max.u32>");
        mailboxes.access(g, &other, &format!("red.space.{operation} [], #R"));
        g.emit(&sync);
        mailboxes.access(g, "%thread", "ld.space.u32 =R, []");
    } else {
        mailboxes.access(g, &other, "ld.space.u32 =R, []");
        g.emit(&sync);
    }
    g.observe_result();
}

/// Some warps write words that the others wait for, at a barrier or in a loop.
pub fn hand_over(g: &mut Generator) {
    let Some((name, operands)) = group_barrier(g).filter(|_| !g.scope.in_function) else { return };
    let Some((is_first, [first, second])) = g.divide_warps() else { return };
    let count = first.len() + second.len();
    let (reads, writers) = g.pick(&[(format!("!{is_first}"), first), (is_first, second)]);
    let barrier = if g.one_in(2) { g.barriers.next() } else { None };
    let [reader, end] = ["L"; 2].map(|prefix| g.fresh(prefix));
    let (writer, mail) = (g.fresh("%v"), Mailboxes::shared("mail"));

    mail.access(g, "%thread", "st.space.u32 [], 0");
    g.emit(&format!("rem.u32 %t, #R, {}; add.u32 {writer}, %t, {}", writers.len(), writers.start));
    g.emit(&format!("{name}.sync {operands}; @{reads} bra {reader}; or.b32 %t, #R, 1"));
    match barrier {
        Some(number) => {
            mail.access(
                g,
                "%thread",
                &format!("st.space.u32 [], %t; barrier.arrive {number}, {count}"),
            );
        }
        None => mail.access(g, "%thread", "st.<volatile|release.cta>.space.u32 [], %t"),
    }
    g.emit(&format!("bra {end}"));
    g.label(&reader);
    match barrier {
        Some(number) => {
            mail.access(
                g,
                &writer,
                &format!("barrier.sync {number}, {count}; ld.space.u32 %t, []"),
            );
        }
        None => {
            mail.access(g, &writer, "ld.<volatile|acquire.cta>.space.u32 %t, []");
            g.emit(&format!("setp.eq.u32 %q, %t, 0; @%q bra {reader}"));
        }
    }
    g.emit("add.u32 %sum, %sum, %t");
    g.label(&end);
    g.emit(&format!("{name}.sync {operands}"));
}

/// The group meets, though its threads are on different sides of a branch or trips of a loop.
pub fn scatter(g: &mut Generator) {
    if !g.may_nest() {
        return;
    }
    let statement = g.pick(&[warp, warp, barrier, exchange]);
    let meeting = g.nest(g.scope.group.clone(), |g| {
        g.scope.is_scattered = true;
        g.capture(statement)
    });
    if meeting.is_empty() {
        return;
    }
    let alone = |g: &mut Generator| g.nest(Group::Thread, Generator::body);
    let [other, end] = ["L"; 2].map(|prefix| g.fresh(prefix));
    if g.one_in(2) {
        let condition = g.condition_of(Group::Thread);
        g.emit(&format!("@{condition} bra {other}"));
        alone(g);
        g.lines.extend_from_slice(&meeting);
        g.emit(&format!("bra {end}"));
        g.label(&other);
        g.lines.extend(meeting);
        alone(g);
        g.label(&end);
    } else {
        let [trip, chosen] = ["%v"; 2].map(|prefix| g.fresh(prefix));
        g.emit(&format!("mov.b32 {trip}, 0; rem.u32 {chosen}, <#R|%first|%thread>, 3"));
        g.label(&other);
        g.emit(&format!("setp.ne.u32 %q, {trip}, {chosen}; @%q bra {end}"));
        g.lines.extend(meeting);
        g.label(&end);
        g.emit(&format!("mad.lo.u32 %sum, %sum, 33, {trip}; add.u32 {trip}, {trip}, 1"));
        g.emit(&format!("setp.lt.u32 %q, {trip}, 3; @%q bra {other}"));
    }
}
