// Replaces four numbers with a sum, a product, an fma and a comparison.

@group(0) @binding(0) var<storage, read_write> cases: array<vec4<u32>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let x = bitcast<vec4<f32>>(cases[id.x]);
    let results = vec3(x.x + x.y, x.x * x.z, fma(x.x, x.w, x.y));
    cases[id.x] = vec4(bitcast<vec3<u32>>(results), u32(x.x > x.y));
}
