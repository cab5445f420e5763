//! Joins the places where threads end.

use crate::ir::{Block, Builder, Function, Terminator, cfg};

/// Returns a new, empty block that every exit passes through, for a pass to add its last steps to.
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
