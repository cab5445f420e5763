//! The PTX instructions that cannot be translated.

use super::{Family, refused};

const TEXTURES: &str = "textures";
const SURFACES: &str = "surfaces";

pub static FAMILY: Family = Family {
    title: "Not supported",
    entries: &[
        refused("tex", TEXTURES),
        refused("tld4", TEXTURES),
        refused("txq", TEXTURES),
        refused("istypep", TEXTURES),
        refused("suld", SURFACES),
        refused("sust", SURFACES),
        refused("sured", SURFACES),
        refused("suq", SURFACES),
        refused("multimem", "memory that spans several GPUs"),
        refused("tcgen05.mma.ws", "weight-stationary products"),
        refused("tcgen05.ld.red.sync.aligned", "reductions of tensor memory"),
    ],
};
