//! Branches, loops and faults.

use super::Builder;
use crate::ir::{Block, Edge, FaultKind, Function, Op, Terminator, Value, Values};

impl Builder<'_> {
    /// Builds at the end of a block that has its terminator, which then follows the cursor. Returns
    /// the block that has it.
    pub fn append(func: &mut Function, block: Block, build: impl FnOnce(&mut Builder)) -> Block {
        let terminator = std::mem::take(&mut func.blocks[block].terminator);
        let mut b = Builder::new(func, block);
        build(&mut b);
        b.terminate(terminator);
        b.block
    }

    pub fn terminate(&mut self, terminator: Terminator) {
        self.func.blocks[self.block].terminator = terminator;
    }

    pub fn jump(&mut self, to: impl Into<Edge>) {
        self.terminate(Terminator::Jump(to.into()));
    }

    pub fn branch(&mut self, condition: Value, then: impl Into<Edge>, otherwise: impl Into<Edge>) {
        self.terminate(Terminator::Branch { condition, edges: [then.into(), otherwise.into()] });
    }

    /// Ends the block with a jump to `targets[index]`, as a tree of branches. An index past the end
    /// takes the last target.
    pub fn switch(&mut self, index: Value, targets: &[Block]) {
        let mut work = vec![(self.block, 0, targets.len())];
        while let Some((block, start, end)) = work.pop() {
            self.block = block;
            if end - start == 1 {
                self.jump(targets[start]);
                continue;
            }
            let middle = usize::midpoint(start, end);
            let (below, above) = (self.func.add_block(), self.func.add_block());
            let is_below = self.lt_u(index, middle as u32);
            self.branch(is_below, below, above);
            work.extend([(below, start, middle), (above, middle, end)]);
        }
    }

    /// Builds both arms, and returns the values of the one that ran.
    pub fn if_else(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Values,
        otherwise: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let [first, second, merge] = [(); 3].map(|()| self.func.add_block());
        self.branch(condition, first, second);
        self.block = first;
        let values = then(self);
        self.jump(Edge { block: merge, args: values.to_vec() });
        self.block = second;
        let args = otherwise(self).to_vec();
        self.jump(Edge { block: merge, args });
        self.block = merge;
        values.iter().map(|&value| self.func.add_param(merge, self.func.ty(value))).collect()
    }

    pub fn if_then(&mut self, condition: Value, then: impl FnOnce(&mut Self)) {
        let (body, merge) = (self.func.add_block(), self.func.add_block());
        self.branch(condition, body, merge);
        self.block = body;
        then(self);
        self.jump(merge);
        self.block = merge;
    }

    /// A loop that runs at least once. `body` takes the carried values, and returns whether to go
    /// round again and their next values. Returns the values of the last trip.
    pub fn repeat(
        &mut self,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> (Value, Values),
    ) -> Values {
        let (header, after) = (self.func.add_block(), self.func.add_block());
        self.jump(Edge { block: header, args: initial.to_vec() });
        self.block = header;
        let carried: Values =
            initial.iter().map(|&value| self.func.add_param(header, self.func.ty(value))).collect();
        let (again, next) = body(self, &carried);
        self.branch(again, Edge { block: header, args: next.to_vec() }, after);
        self.block = after;
        next
    }

    /// A loop over the numbers below `count`, which is not zero, that carries values from trip to trip.
    pub fn fold(
        &mut self,
        count: u32,
        initial: &[Value],
        step: impl FnOnce(&mut Self, Value, &[Value]) -> Values,
    ) -> Values {
        let initial = [initial, &[self.b32(0)]].concat();
        let mut last = self.repeat(&initial, |b, carried| {
            let (values, index) = (&carried[..carried.len() - 1], carried[carried.len() - 1]);
            let (mut values, next) = (step(b, index, values), b.add(index, 1));
            values.push(next);
            (b.lt_u(next, count), values)
        });
        last.pop();
        last
    }

    /// Runs `body` for each `step`th B32 from `start` up to `end`, which must be far from wrapping.
    pub fn for_range(
        &mut self,
        start: Value,
        end: Value,
        step: u32,
        body: impl FnOnce(&mut Self, Value),
    ) {
        let bounds = self.func.as_const(start).zip(self.func.as_const(end));
        if bounds.is_some_and(|(start, end)| start < end && end - start <= step.into()) {
            return body(self, start);
        }
        let has_any = self.lt_u(start, end);
        self.if_then(has_any, |b| {
            b.repeat(&[start], |b, at| {
                body(b, at[0]);
                let next = b.add(at[0], step);
                (b.lt_u(next, end), Values::from_elem(next, 1))
            });
        });
    }

    /// Reports a fault, and lets the thread go on.
    pub fn fault(&mut self, kind: FaultKind) {
        let code = self.func.add_fault(kind, self.span);
        let code = self.b32(code);
        self.inst(Op::Fault, &[code]);
    }

    pub fn fault_if(&mut self, condition: Value, kind: FaultKind) {
        self.if_then(condition, |b| b.fault(kind));
    }

    /// Ends the block by reporting a fault and stopping the thread.
    pub fn abort(&mut self, kind: FaultKind) {
        self.fault(kind);
        self.terminate(Terminator::Abort);
    }

    pub fn abort_if(&mut self, condition: Value, kind: FaultKind) {
        let (failed, passed) = (self.func.add_block(), self.func.add_block());
        self.branch(condition, failed, passed);
        self.block = failed;
        self.abort(kind);
        self.block = passed;
    }
}
