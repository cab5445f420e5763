// Replaces two numbers with their minimum and maximum.

@group(0) @binding(0) var<storage, read_write> cases: array<vec2<u32>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let x = bitcast<vec2<f32>>(cases[id.x]);
    cases[id.x] = bitcast<vec2<u32>>(vec2(min(x.x, x.y), max(x.x, x.y)));
}
