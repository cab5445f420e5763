//! Names as messages list them.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// The first few names, each beside its C++ form. Those that hold `wanted` in either come first.
pub fn list(names: &[impl AsRef<str>], wanted: &str) -> String {
    const SHOWN: usize = 12;
    let mut names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    let holds = |text: &str| text.contains(wanted);
    names.sort_by_cached_key(|name| !holds(name) && !demangle(name).is_some_and(|it| holds(&it)));
    let show = |name: &&str| match demangle(name) {
        Some(source) => format!("`{name}` ({source})"),
        None => format!("`{name}`"),
    };
    let shown = names.iter().take(SHOWN).map(show).collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown,
        count => format!("{shown} and {} more", count - SHOWN),
    }
}

fn demangle(name: &str) -> Option<String> {
    // Without the prefix, a name such as `f` would be read as a type.
    let symbol = name.starts_with("_Z").then(|| Symbol::new(name).ok())??;
    let mut text = Clipped(String::new());
    let is_whole = symbol.structured_demangle(&mut text, &DemangleOptions::new()).is_ok();
    Some(if is_whole { text.0 } else { text.0 + "..." })
}

/// Text that ends early. A mangled name can stand for one that is exponentially longer.
struct Clipped(String);

impl Write for Clipped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const LONGEST: usize = 200;
        if self.0.len() > LONGEST { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_and_the_likely_one_leads() {
        let listed = list(&["f", "_Zebra", "_Z5saxpyifPfS_"], "saxpy");
        assert_eq!(listed, "`_Z5saxpyifPfS_` (saxpy(int, float, float*, float*)), `f`, `_Zebra`");
        assert!(list(&["f", "_ZN2ns5scaleEv"], "ns::scale").starts_with("`_ZN2ns"));
    }

    #[test]
    fn long_lists_and_names_are_cut() {
        assert!(list(&["k"; 20], "").ends_with("`k` and 8 more"));
        assert!(list(&[format!("_Z1f{}", "i".repeat(100))], "").ends_with("...)"));
    }
}
