// Where each invocation of a workgroup of `INVOCATIONS` lies in its subgroup. The runtime declares
// that constant.

struct Place {
    size: u32,
    subgroup: u32,
    lane: u32,
    // How many lanes a ballot counts.
    present: u32,
    // The invocation in the subgroup's first lane, and the one that a shuffle across its middle reaches.
    first: u32,
    opposite: u32,
}

@group(0) @binding(0) var<storage, read_write> places: array<Place>;

@compute @workgroup_size(INVOCATIONS)
fn main(
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let present = dot(countOneBits(subgroupBallot(true)), vec4(1u));
    let first = subgroupShuffle(index, 0u);
    let opposite = subgroupShuffleXor(index, size / 2u);
    places[index] = Place(size, subgroup, lane, present, first, opposite);
}
