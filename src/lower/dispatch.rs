//! Finds the function that lowers an instruction.
//!
//! Each family's file lists its instructions in a [`Family`], and [`FAMILIES`] lists those. The
//! support table in `docs/instructions.md` is made from the same lists.

use std::cmp::Reverse;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{Context, Result, Ty};

#[rustfmt::skip]
static FAMILIES: &[&Family] = &[
    &super::integer::FAMILY,
    &super::multiply::FAMILY,
    &super::dot::FAMILY,
    &super::carry::FAMILY,
    &super::bits::FAMILY,
    &super::permute::FAMILY,
    &super::logic::FAMILY,
    &super::float::FAMILY,
    &super::convert::FAMILY,
    &super::compare::FAMILY,
    &super::video::FAMILY,
    &super::movement::FAMILY,
    &super::memory::FAMILY,
    &super::atomic::FAMILY,
    &super::control::FAMILY,
    &super::barrier::FAMILY,
    &super::warp::FAMILY,
    &super::matrix::FAMILY,
    &super::mbarrier::FAMILY,
    &super::copy::FAMILY,
    &super::bulk::FAMILY,
    &super::tensor_map::FAMILY,
    &super::cluster::FAMILY,
    &super::tensor::FAMILY,
    &super::texture::FAMILY,
    &super::hint::FAMILY,
    &super::unsupported::FAMILY,
];

pub struct Family {
    /// The heading in the support table.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the table"))]
    pub title: &'static str,
    pub entries: &'static [Entry],
}

/// One instruction, or those of its types that one function lowers.
///
/// A name may go on with modifiers, as `bar.warp` does. Dispatch takes them, and prefers the entry
/// that names the most.
pub struct Entry {
    name: &'static str,
    action: Action,
}

enum Action {
    Plain(fn(&mut Context) -> Result),
    Typed(&'static [Ty], fn(&mut Context, Ty) -> Result),
    Refuse(&'static str),
}

/// An instruction that has no type, or takes its types itself.
pub const fn plain(name: &'static str, lower: fn(&mut Context) -> Result) -> Entry {
    Entry { name, action: Action::Plain(lower) }
}

/// An instruction whose last type is among `types`. Dispatch takes that type and passes it on.
pub const fn typed(
    name: &'static str,
    types: &'static [Ty],
    lower: fn(&mut Context, Ty) -> Result,
) -> Entry {
    Entry { name, action: Action::Typed(types, lower) }
}

/// A PTX instruction that cannot be translated, with the feature that it belongs to.
pub const fn refused(name: &'static str, feature: &'static str) -> Entry {
    Entry { name, action: Action::Refuse(feature) }
}

impl Entry {
    fn types(&self) -> &'static [Ty] {
        match self.action {
            Action::Typed(types, _) => types,
            _ => &[],
        }
    }
}

/// An entry, with the words of its name after the opcode.
struct Candidate {
    entry: &'static Entry,
    modifiers: Vec<&'static str>,
}

/// Each opcode's entries, most specific first.
static BY_OPCODE: LazyLock<FxHashMap<&str, Vec<Candidate>>> = LazyLock::new(|| {
    let mut table = FxHashMap::<_, Vec<_>>::default();
    for entry in FAMILIES.iter().flat_map(|family| family.entries) {
        let mut words = entry.name.split('.');
        let opcode = words.next().unwrap_or_default();
        table.entry(opcode).or_default().push(Candidate { entry, modifiers: words.collect() });
    }
    for candidates in table.values_mut() {
        candidates.sort_by_key(|it| (Reverse(it.modifiers.len()), it.entry.types().is_empty()));
    }
    table
});

/// Lowers the instruction that the context stands at.
pub(super) fn dispatch(cx: &mut Context) -> Result {
    let opcode = cx.opcode();
    let Some(entries) = BY_OPCODE.get(opcode) else {
        return Err(cx.error(format!("`{opcode}` is not a PTX instruction")));
    };
    let last_type = cx.modifiers().iter().rev().find_map(|word| Ty::parse(word));
    let is_named = |it: &&Candidate| it.modifiers.iter().all(|word| cx.modifiers().contains(word));
    let has_type = |Candidate { entry, .. }: &&Candidate| {
        entry.types().is_empty() || last_type.is_some_and(|ty| entry.types().contains(&ty))
    };
    let named = || entries.iter().filter(is_named);
    let Some(Candidate { entry, modifiers }) = named().find(has_type) else {
        return Err(match named().next() {
            Some(_) => cx.lacks(named().flat_map(|it| it.entry.types()).map(|ty| ty.name())),
            None => cx.lacks(entries.iter().filter_map(|it| it.modifiers.first().copied())),
        });
    };
    modifiers.iter().try_for_each(|word| cx.expect(word))?;
    match entry.action {
        Action::Plain(lower) => lower(cx),
        Action::Typed(_, lower) => {
            cx.take_last_type();
            lower(cx, last_type.expect("the entry has it"))
        }
        Action::Refuse(feature) => {
            Err(cx.error(format!("`{}` is not supported ({feature})", entry.name)))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;

    const PREAMBLE: &str = "\
# Instructions

An instruction, type or modifier that cannot be translated is an error that shows its line, for the
kernels that reach it. Where an instruction has several types, the table lists the last.

This page is made from the dispatch table: `UPDATE_DOCS=1 cargo test --lib support_table` rewrites it.
";

    fn support_table() -> Result<String, std::fmt::Error> {
        let mut page = String::from(PREAMBLE);
        for family in FAMILIES {
            let refuses = matches!(family.entries[0].action, Action::Refuse(_));
            let column = if refuses { "Feature" } else { "Types" };
            writeln!(page, "\n## {}\n\n| Instruction | {column} |\n|---|---|", family.title)?;
            for entry in family.entries {
                let types: Vec<_> = entry.types().iter().map(|ty| ty.name()).collect();
                let detail = match entry.action {
                    Action::Refuse(feature) => feature.to_owned(),
                    _ => types.join(", "),
                };
                writeln!(page, "| `{}` | {detail} |", entry.name)?;
            }
        }
        Ok(page)
    }

    #[test]
    fn support_table_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/instructions.md");
        let page = support_table().unwrap();
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        let current = std::fs::read_to_string(path).unwrap() == page;
        assert!(current, "run `UPDATE_DOCS=1 cargo test --lib support_table`");
    }

    #[test]
    fn no_entry_hides_another() {
        for candidates in BY_OPCODE.values() {
            let entries: Vec<_> = candidates.iter().map(|it| it.entry).collect();
            for (index, first) in entries.iter().enumerate() {
                for second in entries[index + 1..].iter().filter(|other| other.name == first.name) {
                    let shared = first.types().iter().any(|ty| second.types().contains(ty));
                    assert!(!shared && !first.types().is_empty(), "{} is listed twice", first.name);
                }
            }
        }
    }
}
