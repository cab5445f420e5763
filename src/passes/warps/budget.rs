//! Makes a kernel suspendable: each trip of a loop spends some of a budget, and a thread that has
//! spent it all ends its block's dispatch. The runtime sets the budget from the time that one takes.

use cranelift_entity::SecondaryMap;

use super::scheduler::Service;
use crate::ir::cfg::{self, Cfg, Loops};
use crate::ir::{Block, Builder, Function, Input, Op, Type};
use crate::passes::facts::Facts;
use crate::passes::ssa;
use crate::passes::uniformity::{Group, Uniformity};

/// What an operation that may wait for memory or for other threads costs, where arithmetic costs one.
const SLOW: u32 = 32;

pub(super) fn run(func: &mut Function, threads: u32) {
    let (cfg, facts) = (Cfg::new(func), Facts::new(func, threads));
    let loops = Loops::new(&cfg);
    let serving = Service::find(func).map(|it| it.blocks(func)).unwrap_or_default();
    let mut costs = SecondaryMap::<Block, u32>::with_default(1);
    for &block in &cfg.order {
        let cost = |&inst| match func.insts[inst].op {
            op if op.is_pure() && !matches!(op, Op::Call(_)) => 1,
            _ => SLOW,
        };
        let cost: u32 = func.blocks[block].insts.iter().map(cost).sum();
        loops.innermost(block).into_iter().for_each(|header| costs[header] += cost);
    }
    serving.into_iter().for_each(|block| costs[block] = 0);

    // Threads that go round a loop together spend from an account of their own, and so stop together.
    let groups = [Group::Block, Group::Warp].map(|it| Uniformity::new(func, &cfg, &facts, it));
    let accounts = [(); 3].map(|()| func.vars.push(Type::B32));
    for &header in cfg.order.iter().filter(|&&it| loops.is_header(it) && costs[it] > 0) {
        let account = accounts[groups.iter().take_while(|it| !it.is_converged(header)).count()];
        let latches: Vec<Block> = cfg.latches(header).collect();
        let block = cfg::split_edges(func, &latches, header);
        let onward = std::mem::take(&mut func.blocks[block].terminator);
        let mut b = Builder::new(func, block);
        b.func.note("warp form", "loops spend a budget, and suspend when it runs out", b.span);
        let (earlier, budget) = (b.get(account), b.input(Input::Budget));
        let spent = b.add(earlier, costs[header]);
        b.set(account, spent);
        let (is_spent, suspending) = (b.gt_u(spent, budget), b.func.add_block());
        b.branch(is_spent, suspending, onward.edges()[0].clone());
        b.block = suspending;
        b.set(account, 0);
        b.inst(Op::Suspend, &[]);
        b.terminate(onward);
    }
    ssa::run(func);
}
