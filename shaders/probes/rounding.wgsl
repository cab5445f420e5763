// Replaces a number with the nearest whole one. Each invocation has its own, as in a kernel.

@group(0) @binding(0) var<storage, read_write> cases: array<f32>;

@compute @workgroup_size(4)
fn main(@builtin(local_invocation_index) index: u32) {
    cases[index] = round(cases[index]);
}
