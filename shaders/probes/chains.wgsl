// Chains of fmas that a driver might reorder, factor or cancel. Sums and products are written as
// unfinished kernels have them: as fmas with a one or a zero that the driver cannot know.

struct Case {
    numbers: vec4<f32>,
    // One, minus one and minus zero.
    constants: vec4<f32>,
}

@group(0) @binding(0) var<storage, read_write> cases: array<Case>;

const ROUNDER = 12582912.0;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let n = cases[id.x].numbers;
    let one = cases[id.x].constants.x;
    let minus_one = cases[id.x].constants.y;
    let zero = cases[id.x].constants.z;
    cases[id.x] = Case(
        vec4(
            fma(n.w, n.x, fma(n.w, n.y, fma(n.w, n.z, n.x))),
            fma(n.x, n.y, fma(n.y, n.z, zero)),
            fma(fma(n.x, n.z, ROUNDER), one, -ROUNDER),
            fma(n.z, n.z, fma(n.y, n.y, fma(n.x, n.x, 0.7))),
        ),
        vec4(
            fma(fma(fma(n.x, n.w, zero), n.y, zero), n.z, zero),
            fma(fma(fma(n.x, one, n.y), one, n.z), one, -n.x),
            fma(n.x, n.w, fma(fma(n.x, n.w, zero), minus_one, zero)),
            fma(fma(n.y, n.w, zero), one, n.z),
        ),
    );
}
