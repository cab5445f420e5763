// Replaces four numbers with fmas of them, in forms that tempt a driver to regroup the arithmetic.

@group(0) @binding(0) var<storage, read_write> cases: array<vec4<f32>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let x = cases[id.x];
    cases[id.x] = vec4(
        fma(x.w, x.x, fma(x.w, x.y, fma(x.w, x.z, x.x))),
        fma(x.x, x.y, x.y * x.z),
        fma(x.x, 1.7, 12582912.0) - 12582912.0,
        fma(-x.y, 1.3, fma(x.z, 1.3, 0.7)),
    );
}
