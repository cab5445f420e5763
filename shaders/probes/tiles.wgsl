// Runs a `native_tiles` function once. Each lane names a row by its first word, and leaves its
// registers in that place. Every half of workgroup memory holds its own index.

@group(0) @binding(0) var<storage, read_write> lanes: array<vec4u>;

var<workgroup> shared_memory_rows: array<vec4u, 64>;

fn NATIVE_TILES(row: vec4u) -> vec4u { return row; }

@compute @workgroup_size(32)
fn main(@builtin(local_invocation_index) lane: u32) {
    for (var row = lane; row < 64u; row += 32u) {
        shared_memory_rows[row] = (8u * row + vec4u(0u, 2u, 4u, 6u)) * 0x10001u + 0x10000u;
    }
    workgroupBarrier();
    lanes[lane] = NATIVE_TILES(shared_memory_rows[lanes[lane].x]);
}
