//! Replaces instructions where they stand.

use super::Builder;
use crate::ir::{Function, Inst, InstData, Op, Replacements, Values, cfg};

impl Builder<'_> {
    /// Visits each reachable instruction, definitions before uses, with a builder in its place.
    ///
    /// `visit` returns `None` to keep the instruction after whatever it built, or the values that
    /// replace its results. It may build control flow: the rest of the block follows the cursor.
    /// The arguments that it sees have had earlier replacements applied.
    pub fn rewrite(
        func: &mut Function,
        visit: impl FnMut(&mut Builder, Inst, &InstData) -> Option<Values>,
    ) {
        Self::rewrite_where(func, |_| true, visit);
    }

    /// As [`Self::rewrite`], but passes over pure operations.
    pub fn rewrite_effects(
        func: &mut Function,
        visit: impl FnMut(&mut Builder, Inst, &InstData) -> Option<Values>,
    ) {
        Self::rewrite_where(func, |op| !op.is_pure(), visit);
    }

    /// As [`Self::rewrite`], but visits only the operations that pass `test`, which is much faster.
    /// Returns whether there was any.
    pub fn rewrite_where(
        func: &mut Function,
        test: impl Fn(Op) -> bool,
        mut visit: impl FnMut(&mut Builder, Inst, &InstData) -> Option<Values>,
    ) -> bool {
        let mut replacements = Replacements::default();
        let mut found_any = false;
        for block in cfg::reverse_postorder(func) {
            let first = func.blocks[block].insts.iter().position(|&inst| {
                replacements.apply_to(&mut func.insts[inst].args);
                test(func.insts[inst].op)
            });
            let Some(first) = first else { continue };
            found_any = true;
            let rest = func.blocks[block].insts[first..].to_vec();
            func.blocks[block].insts.truncate(first);
            let terminator = std::mem::take(&mut func.blocks[block].terminator);
            let mut b = Builder::new(func, block);
            for inst in rest {
                let data = &mut b.func.insts[inst];
                replacements.apply_to(&mut data.args);
                if test(data.op) {
                    let data = data.clone();
                    b.span = data.span;
                    if let Some(values) = visit(&mut b, inst, &data) {
                        debug_assert_eq!(values.len(), data.results.len());
                        data.results
                            .iter()
                            .zip(&values)
                            .for_each(|(&old, &new)| replacements.insert(old, new));
                        continue;
                    }
                }
                b.func.blocks[b.block].insts.push(inst);
            }
            b.terminate(terminator);
        }
        replacements.apply(func);
        found_any
    }
}
