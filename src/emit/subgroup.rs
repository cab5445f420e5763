//! Subgroup operations and barriers.

use naga::{Barrier, BuiltIn, Expression, GatherMode, Scalar, Statement, SubgroupOperation};
use smallvec::smallvec;

use super::builder::Expr;
use super::{Emitter, Exprs};
use crate::ir::Value;
use crate::ir::matrix::{Mma, Tiles};
use crate::ir::memory::Access;
use crate::ir::sync::{Reduction, SubgroupOp};

/// The function whose body finishing replaces with the matrix unit's instruction. It takes a lane's
/// registers of A, B and C, in the order of `mma.sync`.
pub fn native_mma(mma: Mma) -> String {
    format!("native_mma_{}", mma.name())
}

/// The function whose calls finishing replaces with a load of a matrix. The argument is a load, from
/// which finishing takes the pointer.
pub fn native_tiles(tiles: Tiles) -> String {
    format!("native_tiles_{}{}", tiles.count, if tiles.transposed { "_transposed" } else { "" })
}

impl Emitter<'_> {
    pub(super) fn subgroup(&mut self, op: SubgroupOp, args: &[Value]) -> Exprs {
        match op {
            SubgroupOp::Shuffle => smallvec![self.gather(GatherMode::Shuffle, args)],
            SubgroupOp::ShuffleXor => smallvec![self.gather(GatherMode::ShuffleXor, args)],
            SubgroupOp::Ballot => {
                let predicate = Some(self.bits(args[0]).handle);
                let ballot = |result| Statement::SubgroupBallot { result, predicate };
                let words =
                    self.b.statement_with(Expression::SubgroupBallotResult, Scalar::U32, ballot);
                self.b.components(words, 4)
            }
            SubgroupOp::Reduce(reduction) => smallvec![self.reduce(reduction, args[0])],
            SubgroupOp::Mma(mma) => self.mma(mma, args),
            SubgroupOp::LoadTiles(..) => unreachable!("the passes left {op:?}"),
            SubgroupOp::LoadMatrix(tiles, access) => self.load_tiles(tiles, access, args[0]),
            SubgroupOp::Staging(op) => self.staging(op, args),
            SubgroupOp::Lane => smallvec![self.built_in(BuiltIn::SubgroupInvocationId, 1)],
            SubgroupOp::Place => [BuiltIn::SubgroupId, BuiltIn::NumSubgroups]
                .into_iter()
                .map(|it| self.built_in(it, 1))
                .collect(),
            SubgroupOp::SubgroupBarrier { .. } if self.target.bare_subgroup_barrier => {
                self.b.statement(Statement::ControlBarrier(Barrier::SUB_GROUP));
                Exprs::new()
            }
            SubgroupOp::SubgroupBarrier { global } => self.barrier(Barrier::SUB_GROUP, global),
            SubgroupOp::WorkgroupBarrier { global } => self.barrier(Barrier::empty(), global),
            // Finishing knows it by the flag for subgroups.
            SubgroupOp::WorkgroupFence => {
                let memory = Barrier::WORK_GROUP | Barrier::STORAGE | Barrier::SUB_GROUP;
                self.b.statement(Statement::MemoryBarrier(memory));
                Exprs::new()
            }
        }
    }

    fn mma(&mut self, mma: Mma, args: &[Value]) -> Exprs {
        let words: Exprs = args.iter().map(|&arg| self.bits(arg)).collect();
        let (factors, c) = words.split_at(Mma::A_WORDS + Mma::B_WORDS);
        let (a, b) = factors.split_at(Mma::A_WORDS);
        let operands = [a, b, c].map(|words| (self.b.compose(words), words.len()));
        let d = self.call_stand_in(&native_mma(mma), &operands, (Scalar::U32, c.len()));
        self.b.components(d, mma.c_words())
    }

    fn load_tiles(&mut self, tiles: Tiles, access: Access, address: Value) -> Exprs {
        let (view, address) = (self.view(access), self.bits(address));
        let pointer = self.element(view, address, access.offset);
        let row = self.b.load(pointer, Scalar::U32);
        let words = self.call_stand_in(&native_tiles(tiles), &[(row, 4)], (Scalar::U32, 4));
        self.b.components(words, tiles.count.into())
    }

    fn barrier(&mut self, mut flags: Barrier, global: bool) -> Exprs {
        flags.set(Barrier::STORAGE, global);
        self.b.statement(Statement::ControlBarrier(flags | Barrier::WORK_GROUP));
        Exprs::new()
    }

    fn gather(&mut self, mode: fn(naga::Handle<Expression>) -> GatherMode, args: &[Value]) -> Expr {
        let (value, mode) = (self.bits(args[0]), mode(self.bits(args[1]).handle));
        let ty = self.b.vector_ty(value.scalar, 1);
        self.b.statement_with(Expression::SubgroupOperationResult { ty }, value.scalar, |result| {
            Statement::SubgroupGather { mode, argument: value.handle, result }
        })
    }

    fn reduce(&mut self, reduction: Reduction, value: Value) -> Expr {
        let (op, scalar) = match reduction {
            Reduction::Add => (SubgroupOperation::Add, Scalar::U32),
            Reduction::MinU => (SubgroupOperation::Min, Scalar::U32),
            Reduction::MinS => (SubgroupOperation::Min, Scalar::I32),
            Reduction::MaxU => (SubgroupOperation::Max, Scalar::U32),
            Reduction::MaxS => (SubgroupOperation::Max, Scalar::I32),
            Reduction::And => (SubgroupOperation::And, Scalar::U32),
            Reduction::Or => (SubgroupOperation::Or, Scalar::U32),
            Reduction::Xor => (SubgroupOperation::Xor, Scalar::U32),
        };
        let argument = self.value_as(value, scalar).handle;
        let ty = self.b.vector_ty(scalar, 1);
        self.b.statement_with(Expression::SubgroupOperationResult { ty }, scalar, |result| {
            let collective_op = naga::CollectiveOperation::Reduce;
            Statement::SubgroupCollectiveOperation { op, collective_op, argument, result }
        })
    }
}
