//! Statements that branch. Each cycle that they make counts its trips, so every kernel ends.

use super::frame::STORE_RESULT;
use super::generator::Generator;
use super::group::Group;

const MAX_LOOPS: u32 = 3;

pub fn branch(g: &mut Generator) {
    if !g.may_nest() {
        return;
    }
    let (condition, [then, otherwise]) = g.split();
    let [second, end] = ["L"; 2].map(|prefix| g.fresh(prefix));
    g.emit(&format!("@!{condition} bra {second}"));
    let arm = |g: &mut Generator, group| {
        g.nest(group, |g| {
            g.scope.targets.push(end.clone());
            g.body();
        });
    };
    arm(g, then);
    let has_second = g.one_in(2);
    if has_second {
        g.emit(&format!("bra {end}"));
    }
    g.label(&second);
    if has_second {
        arm(g, otherwise);
    }
    g.label(&end);
}

/// A break, continue or goto, across any number of levels.
pub fn jump(g: &mut Generator) {
    if g.scope.targets.is_empty() {
        return;
    }
    let (condition, target) = (g.agreed_condition(), g.pick(&g.scope.targets.clone()));
    if g.one_in(2) {
        return g.emit(&format!("@{condition} bra {target}"));
    }
    let onward = g.fresh("L");
    g.emit(&format!("@!{condition} bra {onward}"));
    g.nest(g.scope.group.clone(), Generator::body);
    g.emit(&format!("bra {target}"));
    g.label(&onward);
}

pub fn exit(g: &mut Generator) {
    if !g.exits || g.scope.in_function {
        return;
    }
    let group = g.subgroup();
    let [first, second] = [group, Group::Thread].map(|group| g.condition_of(group));
    g.emit(&format!("and.pred %q, {first}, <{first}|{second}|{second}>"));
    g.emit(&format!("@%q {STORE_RESULT}; @%q <exit|ret>"));
}

/// Runs `write` inside a new cycle.
fn in_cycle(g: &mut Generator, write: impl FnOnce(&mut Generator)) {
    if g.may_nest() && g.scope.loops < MAX_LOOPS {
        let group = g.subgroup();
        g.nest(group, |g| {
            g.scope.loops += 1;
            write(g);
        });
    }
}

/// A loop of at most five trips.
pub fn repeat(g: &mut Generator) {
    in_cycle(g, |g| match g.scope.group.mask() {
        Some(mask) if g.uses_warps && g.one_in(4) => shrinking_loop(g, &mask),
        _ if g.one_in(5) => loops_with_one_header(g),
        _ if g.one_in(3) => while_loop(g),
        _ => do_loop(g),
    });
}

/// A new register that holds a number from 0 to 3, which the group agrees on.
fn trip_count(g: &mut Generator) -> String {
    let (count, number) = (g.fresh("%v"), g.agreed_number());
    g.emit(&format!("<and.b32 {count}, {number}|and.b32 {count}, {number}|mov.b32 {count}>, 3"));
    count
}

fn loop_body(g: &mut Generator, counter: &str, next: &str, end: &str) {
    g.scope.counters.push(counter.to_owned());
    g.scope.targets.extend([next, end].map(str::to_owned));
    g.body();
}

/// The threads may have left the loop on different trips, so this value may differ among them.
fn end_loop(g: &mut Generator, counter: &str, end: &str) {
    g.label(end);
    if g.one_in(2) {
        g.emit(&format!("<mov.b32 =R|add.u32 =R, #R>, {counter}"));
    }
}

fn do_loop(g: &mut Generator) {
    let (count, i) = (trip_count(g), g.fresh("%v"));
    let [head, next, end] = ["L"; 3].map(|prefix| g.fresh(prefix));
    let (start, step, test) = g.pick(&[
        ("<0|0|1>", "1", format!("<lt|le>.<u32|s32> %q, {i}, {count}")),
        ("<0|1>", "2", format!("<lt|le>.<u32|s32> %q, {i}, <{count}|7>")),
        ("0", "1", format!("ne.u32 %q, {i}, <2|4>")),
        (&count, "-1", format!("<ge|gt>.s32 %q, {i}, 0")),
    ]);
    g.emit(&format!("mov.b32 {i}, {start}"));
    g.label(&head);
    loop_body(g, &i, &next, &end);
    g.label(&next);
    g.emit(&format!("add.s32 {i}, {i}, {step}; setp.{test}; @%q bra {head}"));
    end_loop(g, &i, &end);
}

/// Each `continue` is a back edge of its own.
fn while_loop(g: &mut Generator) {
    let (count, i) = (trip_count(g), g.fresh("%v"));
    let [head, end] = ["L"; 2].map(|prefix| g.fresh(prefix));
    g.emit(&format!("mov.b32 {i}, 0"));
    g.label(&head);
    g.emit(&format!("setp.<ge|gt|eq>.<u32|s32> %q, {i}, {count}; @%q bra {end}"));
    g.emit(&format!("add.s32 {i}, {i}, 1"));
    loop_body(g, &i, &head, &end);
    g.emit(&format!("bra {head}"));
    end_loop(g, &i, &end);
}

/// Each lane makes its own number of trips, and the group is those that remain.
fn shrinking_loop(g: &mut Generator, mask: &str) {
    let count = g.nest(Group::Thread, trip_count);
    let [i, remaining] = ["%v"; 2].map(|prefix| g.fresh(prefix));
    let [head, next, end] = ["L"; 3].map(|prefix| g.fresh(prefix));
    g.emit(&format!("mov.b32 {i}, 0; mov.b32 {remaining}, {mask}"));
    g.label(&head);
    g.nest(Group::Lanes(remaining.clone()), |g| loop_body(g, &i, &next, &end));
    g.label(&next);
    g.emit(&format!(
        "add.u32 {i}, {i}, 1; setp.le.u32 %q, {i}, {count}; \
         vote.sync.ballot.b32 {remaining}, %q, {remaining}; @%q bra {head}"
    ));
    end_loop(g, &i, &end);
}

/// The group's loop starts with one that each thread runs alone, and both go back to one label.
fn loops_with_one_header(g: &mut Generator) {
    let [outer, inner] = ["%v"; 2].map(|prefix| g.fresh(prefix));
    let (head, restart) = (g.fresh("L"), format!("bfe.u32 {inner}, <%first|#R>, #k, 2"));
    g.emit(&format!("mov.b32 {outer}, <2|3>; {restart}"));
    g.label(&head);
    g.nest(Group::Thread, |g| {
        g.scope.loops += 1;
        g.body();
    });
    g.emit(&format!("sub.s32 {inner}, {inner}, 1; setp.gt.s32 %q, {inner}, 0; @%q bra {head}"));
    g.body();
    g.emit(&format!("{restart}; sub.s32 {outer}, {outer}, 1; setp.gt.s32 %q, {outer}, 0"));
    // A vote changes nothing, but shows an analysis that the group agrees.
    match g.scope.group.mask() {
        Some(_) if g.scope.group == Group::Block && g.one_in(2) => {
            g.emit("barrier.red.or.pred %q, 0, %q");
        }
        Some(mask) if g.uses_warps => g.emit(&format!("vote.sync.any.pred %q, %q, {mask}")),
        _ => {}
    }
    g.emit(&format!("@%q bra {head}"));
}

fn jump_through_table(g: &mut Generator, targets: &[String]) {
    let (table, number, size) = (g.fresh("L"), g.agreed_number(), g.pick(&[2, 3, 4, 7]));
    let entries: Vec<String> = (0..size).map(|_| g.pick(targets)).collect();
    g.emit(&format!("rem.u32 %t, {number}, {size}"));
    g.emit(&format!("{table}: .branchtargets {}; brx.idx %t, {table}", entries.join(", ")));
}

/// `brx.idx` to cases that may fall through.
pub fn switch(g: &mut Generator) {
    if !g.may_nest() {
        return;
    }
    let group = g.subgroup();
    g.nest(group, |g| {
        let labels: Vec<String> = (0..g.within(3..5)).map(|_| g.fresh("L")).collect();
        let (end, cases) = labels.split_last().expect("labels");
        jump_through_table(g, &labels);
        g.scope.targets.push(end.clone());
        for case in cases {
            g.label(case);
            g.body();
            if !g.one_in(3) {
                g.emit(&format!("bra {end}"));
            }
        }
        g.label(end);
    });
}

/// Blocks that jump to one another at will, which is often irreducible. An edge may lead back only
/// to a block that burns fuel.
pub fn graph(g: &mut Generator) {
    in_cycle(g, |g| {
        let nodes: Vec<_> = (0..g.within(3..6)).map(|_| (g.fresh("L"), g.one_in(2))).collect();
        let (fuel, end, outer) = (g.fresh("%v"), g.fresh("L"), g.scope.targets.clone());
        let reachable = |first: usize| {
            let allowed = nodes.iter().enumerate().filter(|&(at, node)| at >= first || node.1);
            allowed.map(|(_, node)| node.0.clone()).chain([end.clone()]).collect::<Vec<_>>()
        };
        g.emit(&format!("mov.b32 {fuel}, <3|4|6>"));
        leave_node(g, &reachable(0));
        for (index, (label, burns_fuel)) in nodes.iter().enumerate() {
            g.label(label);
            if *burns_fuel {
                g.emit(&format!("sub.s32 {fuel}, {fuel}, 1; setp.lt.s32 %q, {fuel}, 0"));
                g.emit(&format!("@%q bra {end}"));
            }
            let targets = reachable(index + 1);
            g.scope.targets = [&outer[..], &targets].concat();
            g.body();
            leave_node(g, &targets);
        }
        g.label(&end);
    });
}

fn leave_node(g: &mut Generator, targets: &[String]) {
    if g.one_in(6) {
        return jump_through_table(g, targets);
    }
    let (condition, target) = (g.agreed_condition(), g.pick(targets));
    g.emit(&format!("@{condition} bra {target}"));
    if g.one_in(4) {
        let target = g.pick(targets);
        g.emit(&format!("bra {target}"));
    }
}
