// Replaces an unsigned integer with the nearest f32.

@group(0) @binding(0) var<storage, read_write> cases: array<u32>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    cases[id.x] = bitcast<u32>(f32(cases[id.x]));
}
