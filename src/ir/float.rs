//! Floating-point operations, on the bits of their operands.

use super::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatOp {
    /// Rounds to nearest even.
    AddF32,
}

impl FloatOp {
    pub fn arg_types(self) -> &'static [Type] {
        &[Type::B32; 2]
    }

    pub fn result_type(self) -> Type {
        Type::B32
    }

    /// The result for constant arguments, where every device must give the same bits.
    pub fn fold(self, _args: &[u64]) -> Option<u64> {
        None
    }
}
