// Replaces each of four numbers with one elementary function of it.

@group(0) @binding(0) var<storage, read_write> cases: array<vec4<f32>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let x = cases[id.x];
    cases[id.x] = vec4(exp2(x.x), log2(x.y), sin(x.z), cos(x.w));
}
