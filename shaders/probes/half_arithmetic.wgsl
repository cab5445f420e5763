// Replaces three pairs of f16 with a sum, a product and an fma of them.

enable f16;

@group(0) @binding(0) var<storage, read_write> cases: array<array<vec2<f16>, 3>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let x = cases[id.x];
    cases[id.x] = array<vec2<f16>, 3>(x[0] + x[2], x[1] * x[2], fma(x[0], x[1], x[2]));
}
