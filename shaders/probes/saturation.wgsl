// Converts two f32s to integers. Finishing replaces these functions, as it does in a kernel.

fn native_f32_to_i32(bits: u32) -> u32 { return bits; }
fn native_f32_to_u32(bits: u32) -> u32 { return bits; }

@group(0) @binding(0) var<storage, read_write> cases: array<vec2<u32>>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let x = cases[id.x];
    cases[id.x] = vec2(native_f32_to_i32(x.x), native_f32_to_u32(x.y));
}
