// Runs a `native_mma` function once, on each lane's registers. It leaves D in the place of C.

struct Lane { a: vec4u, c: vec4u, b: vec4u }

@group(0) @binding(0) var<storage, read_write> lanes: array<Lane>;

fn NATIVE_MMA(a: vec4u, b: vec2u, c: vec4u) -> vec4u { return c; }

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) index: u32) {
    let lane = lanes[index];
    lanes[index].c = NATIVE_MMA(lane.a, lane.b.xy, lane.c);
}
