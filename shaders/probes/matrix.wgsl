// Runs `native_mma` once. Each lane has ten words: its registers of A, B and C.

@group(0) @binding(0) var<storage, read_write> lanes: array<array<u32, 10>>;

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) lane: u32) {
    let r = lanes[lane];
    let d = native_mma(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9]);
    for (var i = 0u; i < 4u; i++) {
        lanes[lane][6u + i] = d[i];
    }
}
