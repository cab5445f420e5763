//! Gives a function one block where threads exit, which later passes add their last steps to.

use smallvec::smallvec;

use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::{Block, Builder, FaultKind, Function, Input, Terminator};

/// Returns a new, empty block that every exit passes through.
pub fn unify(func: &mut Function) -> Block {
    let exit = func.add_block();
    for block in cfg::reverse_postorder(func) {
        if func.blocks[block].terminator == Terminator::Exit {
            Builder::new(func, block).jump(exit);
        }
    }
    exit
}

/// Each abort becomes a `return`. Mesa nests all that follows one a level deeper, and lavapipe
/// silently miscompiles what lies more than 80 deep. So many aborts share one `return`, and the
/// structurizer, which bounds its own nesting, leads them there.
pub fn share_aborts(func: &mut Function) {
    const MAX_RETURNS: usize = 16;
    let mut aborts = cfg::reverse_postorder(func);
    aborts.retain(|&block| func.blocks[block].terminator == Terminator::Abort);
    if aborts.len() > MAX_RETURNS {
        let shared = func.add_block();
        func.blocks[shared].terminator = Terminator::Abort;
        for block in aborts {
            Builder::new(func, block).jump(shared);
        }
    }
}

/// Some drivers silently cut every loop to one trip once a thread has made too many. A last loop of
/// two trips finds that out, so that the launch fails rather than gives wrong results.
pub fn detect_capped_loops(func: &mut Function) {
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    if !cfg.order.iter().any(|&block| loops.is_header(block)) {
        return;
    }
    let exit = unify(func);
    let mut b = Builder::new(func, exit);
    let (start, zero) = (b.b32(1), b.input(Input::Zero));
    let end = b.add(zero, 9);
    let reached = b.repeat(&[start], |b, carried| {
        let next = b.mul(carried[0], 3);
        (b.lt_u(next, end), smallvec![next])
    });
    let was_cut = b.lt_u(reached[0], 9);
    b.abort_if(was_cut, FaultKind::CappedLoop);
}
