//! The PTX instructions that cannot be translated.

use super::{Family, refused};

pub static FAMILY: Family = Family {
    title: "Not supported",
    entries: &[
        refused("multimem", "memory that spans several GPUs"),
        refused("fabric", "transfers between GPUs"),
        refused("tcgen05.mma.ws", "weight-stationary products"),
        refused("tcgen05.ld.red.sync.aligned", "reductions of tensor memory"),
    ],
};
