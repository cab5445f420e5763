//! Numbers the `activemask` instructions in the order in which a converged warp would come to them.
//!
//! Lanes that wait at the lowest number go first, and so catch up with the others, as they would
//! reconverge in hardware. A loop that holds such an instruction gets one more on its back edge, so
//! that no lane starts a trip while others are in the one before.

use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::Region;
use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::sync::Collective;
use crate::ir::{Block, Function, Inst, Op};

const ACTIVE_MASK: Op = Op::Collective(Collective::ActiveMask);

pub(super) fn ranks(func: &mut Function, regions: &mut [Region]) -> FxHashMap<Inst, u32> {
    if !func.any_op(|op| op == ACTIVE_MASK) {
        return FxHashMap::default();
    }
    let cfg = Cfg::new(func);
    let loops = Loops::new(&cfg);
    let path = |block: Block, last: [usize; 2]| {
        let mut path: Vec<usize> = loops.around(block).map(|it| cfg.position[it]).collect();
        path.reverse();
        path.extend(last);
        path
    };
    let mut points = Vec::new();
    for region in regions {
        let mut headers = EntitySet::new();
        for &block in &region.blocks {
            for (index, &inst) in func.blocks[block].insts.iter().enumerate() {
                if func.insts[inst].op == ACTIVE_MASK {
                    points.push((path(block, [cfg.position[block], index]), inst));
                    headers.extend(loops.around(block));
                }
            }
        }
        // A trip that ends outside the region ends for all lanes at once.
        let inside: FxHashSet<Block> = region.blocks.iter().copied().collect();
        for header in headers.iter().filter(|header| inside.contains(header)) {
            let latches: Vec<Block> =
                cfg.latches(header).filter(|it| inside.contains(it)).collect();
            if !latches.is_empty() {
                let block = cfg::split_edges(func, &latches, header);
                let inst = func.add_inst(ACTIVE_MASK, &[], func.span);
                func.blocks[block].insts.push(inst);
                region.blocks.push(block);
                points.push((path(header, [usize::MAX; 2]), inst));
            }
        }
    }
    points.sort();
    points.into_iter().map(|(_, inst)| inst).zip(0..).collect()
}
