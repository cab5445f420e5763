//! The PTX instructions that cannot be translated.

use super::{Family, refused};

const TEXTURES: &str = "textures";
const SURFACES: &str = "surfaces";
const ASYNC: &str = "asynchronous memory operations";
const CLUSTERS: &str = "clusters of several blocks";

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
        refused("wgmma", "warpgroup matrices"),
        refused("tcgen05", "tensor memory"),
        refused("cp.async.bulk", ASYNC),
        refused("st.async", ASYNC),
        refused("st.bulk", ASYNC),
        refused("red.async", ASYNC),
        refused("tensormap", ASYNC),
        refused("barrier.cluster", CLUSTERS),
        refused("mapa", CLUSTERS),
        refused("getctarank", CLUSTERS),
        refused("clusterlaunchcontrol", CLUSTERS),
    ],
};
