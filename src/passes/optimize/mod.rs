//! The optimisations, in order.
//!
//! The driver optimises after us, so these only shrink the code and expose what the later analyses
//! look for. [`simplify`] lists the forms that they leave.

use super::{branches, dead, locals, narrow, params, simplify, spaces};
use crate::ir::Function;

const MAX_ROUNDS: usize = 4;
/// Each round sees through one more pointer that was kept in local memory.
const MAX_PROMOTIONS: usize = 8;

/// `threads` is the number of threads in a block, or a bound on it.
pub fn run(func: &mut Function, threads: u32) {
    run_rounds(func, threads, 1);
}

fn run_rounds(func: &mut Function, threads: u32, at_least: usize) {
    branches::run(func);
    for round in 1..=MAX_ROUNDS {
        let facts = simplify::run(func, threads);
        dead::run(func);
        // Simplifying comes last, since any other pass may make a divisor constant.
        let has_changed = round < MAX_ROUNDS
            && narrow::run(func, &facts) | params::remove_trivial(func) | branches::run(func);
        func.compact();
        if !has_changed && round >= at_least {
            break;
        }
    }
}

/// Clears away what a pass has left unused or empty. That is enough after one that exposes nothing new.
pub fn clear_up(func: &mut Function) {
    branches::run(func);
    dead::run(func);
}

/// Optimises, keeps what local memory it can in registers, and leaves no generic access.
///
/// Each of these opens the way for the others. This should be the first optimisation to see a
/// kernel, while it is still plain which generic addresses the kernel forms.
pub fn promote(func: &mut Function, threads: u32) {
    let windows = spaces::windows(func);
    locals::run(func);
    // The first round may be what shows that a loop's step is constant.
    run_rounds(func, threads, 2);
    for _ in 0..MAX_PROMOTIONS {
        if !(spaces::trace(func, &windows) | locals::run(func)) {
            break;
        }
        run(func, threads);
    }
    if spaces::expand(func, &windows) {
        run(func, threads);
    }
}

#[cfg(test)]
mod tests;
