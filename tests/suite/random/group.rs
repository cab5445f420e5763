//! Who runs a statement together, which is what makes barriers and collectives defined.
//!
//! Every thread of a group comes to each of the group's statements, unless it has exited. A branch
//! either goes the same way for the whole group, or splits it into smaller ones until it joins.

use std::ops::Range;

use super::generator::Generator;

pub const WARP: u32 = 32;

#[derive(Clone, Default, PartialEq)]
pub enum Group {
    #[default]
    Block,
    /// Whole warps, which have a barrier to themselves.
    Warps {
        threads: Range<u32>,
        barrier: u32,
    },
    Warp,
    /// The lanes of a mask, which is a register or a constant.
    Lanes(String),
    Thread,
}

impl Group {
    /// The lanes of the thread's warp that are in the group.
    pub fn mask(&self) -> Option<String> {
        match self {
            Self::Block | Self::Warps { .. } | Self::Warp => Some("0xffffffff".to_owned()),
            Self::Lanes(mask) => Some(mask.clone()),
            Self::Thread => None,
        }
    }
}

/// Conditions on the thread's place, most of which only just fail to hold for whole warps.
const NEARLY_UNIFORM: &[&str] = &[
    "setp.<lt|le|gt|ge|eq|ne>.<u32|s32> %?, %thread, <0|1|16|31|32|33|63|64>",
    "<add.u32|sub.u32|xor.b32|or.b32> %t, %thread, <1|16|31|32|%u0|%w0>; \
     setp.<lt|le|gt|ge>.<u32|s32> %?, %t, <31|32|63|64>",
    "<add.u32|sub.u32|mul.lo.u32|shl.b32> %t, %thread, <1|2|32>; shr.<u32|s32> %t, %t, <4|5|6>; \
     and.b32 %t, %t, 1; setp.eq.u32 %?, %t, 0",
    "sub.s32 %t, <31|32|63|64>, %thread; setp.<lt|le|gt|ge>.s32 %?, %t, <0|-1|31|32>",
];

const WARP_UNIFORM: &[&str] = &[
    "setp.<lt|ge>.<u32|s32> %?, %thread, <32|64>",
    "setp.<le|gt>.<u32|s32> %?, %thread, <31|63>",
    "and.b32 %t, %thread, <32|96>; setp.<eq|ne>.b32 %?, %t, 0",
];

impl Generator {
    /// Whether each warp has all of its lanes, to the end.
    pub fn has_whole_warps(&self) -> bool {
        !self.exits && self.threads().is_multiple_of(WARP)
    }

    /// A register whose value is the same for the whole group.
    pub fn agreed_number(&mut self) -> String {
        if !self.scope.counters.is_empty() && self.one_in(3) {
            return self.pick(&self.scope.counters.clone());
        }
        match &self.scope.group {
            Group::Block | Group::Warps { .. } => "%u0".to_owned(),
            Group::Thread => self.expand("<#R|#R|#R|%sum|%first|%thread|%w0|%u0>"),
            group => {
                let mask = group.mask().expect("a group of lanes");
                if !self.uses_warps || !self.one_in(4) {
                    return self.expand("<%w0|%w0|%u0>");
                }
                let number = self.fresh("%v");
                self.emit(&format!("redux.sync.<add.u32|xor.b32> {number}, #R, {mask}"));
                number
            }
        }
    }

    /// A predicate whose value is the same for the whole group.
    pub fn agreed_condition(&mut self) -> String {
        let template = match (self.scope.group.clone(), self.within(0..6)) {
            (Group::Thread, 0) => "mov.pred %?, #P".to_owned(),
            (Group::Thread, 1) => "setp.<lt|ge>.<u32|s32> %?, #R, #r".to_owned(),
            (Group::Thread, 2) => self.pick(NEARLY_UNIFORM).to_owned(),
            (Group::Warp, 0 | 1) => self.pick(WARP_UNIFORM).to_owned(),
            (Group::Lanes(mask), 0 | 1) => format!("vote.sync.<any|all|uni>.pred %?, #P, {mask}"),
            _ => {
                let number = self.agreed_number();
                format!("and.b32 %t, {number}, <1|2|3|5>; setp.<eq|ne>.b32 %?, %t, 0")
            }
        };
        let condition = self.fresh("%c");
        self.emit(&template.replace("%?", &condition));
        condition
    }

    /// The current group, or the part of it that the thread is in.
    pub fn subgroup(&mut self) -> Group {
        let group = self.scope.group.clone();
        let Some(mask) = group.mask() else { return group };
        match self.within(0..10) {
            0..3 => Group::Thread,
            3..5 if !matches!(group, Group::Lanes(_)) => Group::Warp,
            5 if self.uses_warps => {
                let (part, width) = (self.fresh("%v"), self.pick(&[2, 8, 16]));
                let (first, tile) = (WARP - width, (1 << width) - 1);
                self.emit(&format!(
                    "and.b32 %t, %lane, {first}; shl.b32 %t, {tile}, %t; and.b32 {part}, %t, {mask}"
                ));
                Group::Lanes(part)
            }
            6 if self.uses_warps => {
                let part = self.fresh("%v");
                self.emit(&format!("and.b32 %t, #R, 3; match.any.sync.b32 {part}, %t, {mask}"));
                Group::Lanes(part)
            }
            _ => group,
        }
    }

    /// A condition, and the groups of the threads for which it holds and fails.
    pub fn split(&mut self) -> (String, [Group; 2]) {
        let split = match self.within(0..6) {
            0 | 1 if self.uses_warps => self.split_by_vote(),
            2 if self.uses_warps => self.split_by_lane(),
            3 => self.split_by_warp(),
            _ => None,
        };
        split.unwrap_or_else(|| {
            let group = self.subgroup();
            (self.condition_of(group.clone()), [group.clone(), group])
        })
    }

    pub fn condition_of(&mut self, group: Group) -> String {
        self.nest(group, Self::agreed_condition)
    }

    fn split_by_vote(&mut self) -> Option<(String, [Group; 2])> {
        let (mask, condition) = (self.scope.group.mask()?, self.condition_of(Group::Thread));
        let [ayes, noes] = ["%v"; 2].map(|prefix| self.fresh(prefix));
        self.emit(&format!(
            "vote.sync.ballot.b32 {ayes}, {condition}, {mask}; xor.b32 {noes}, {ayes}, {mask}"
        ));
        Some((condition, [ayes, noes].map(Group::Lanes)))
    }

    fn split_by_lane(&mut self) -> Option<(String, [Group; 2])> {
        if matches!(self.scope.group, Group::Lanes(_) | Group::Thread) {
            return None;
        }
        let (condition, count) = (self.fresh("%c"), self.within(1..WARP));
        self.emit(&format!("setp.lt.u32 {condition}, %lane, {count}"));
        let below = (1u32 << count) - 1;
        Some((condition, [below, !below].map(|mask| Group::Lanes(format!("{mask:#x}")))))
    }

    fn split_by_warp(&mut self) -> Option<(String, [Group; 2])> {
        let (condition, parts) = self.divide_warps()?;
        let [first, second] = parts.map(|threads| {
            self.barriers.next().map_or(Group::Warp, |barrier| Group::Warps { threads, barrier })
        });
        Some((condition, [first, second]))
    }

    /// The group's threads, if it is all of the block or some of its warps.
    pub fn group_threads(&self) -> Option<Range<u32>> {
        match &self.scope.group {
            Group::Block => Some(0..self.threads()),
            Group::Warps { threads, .. } => Some(threads.clone()),
            _ => None,
        }
    }

    /// A condition that holds for the first of two runs of whole warps, which make up the group.
    pub fn divide_warps(&mut self) -> Option<(String, [Range<u32>; 2])> {
        let Range { start, end } =
            self.group_threads().filter(|it| self.has_whole_warps() && it.end - it.start > WARP)?;
        let (condition, middle) = (self.fresh("%c"), self.within(start / WARP + 1..end / WARP));
        let middle = middle * WARP;
        self.emit(&format!("setp.lt.u32 {condition}, %thread, {middle}"));
        Some((condition, [start..middle, middle..end]))
    }
}
