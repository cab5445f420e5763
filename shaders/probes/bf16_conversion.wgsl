// Converts an f32 to a bf16. Finishing replaces this function, as it does in a kernel.

fn native_f32_to_bf16(bits: u32) -> u32 { return bits; }

@group(0) @binding(0) var<storage, read_write> cases: array<u32>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    cases[id.x] = native_f32_to_bf16(cases[id.x]);
}
