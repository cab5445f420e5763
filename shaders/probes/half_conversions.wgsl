// Converts an f32 to an f16, and an f16 to an f32, in place.

struct Case {
    single: u32,
    half: u32,
}

@group(0) @binding(0) var<storage, read_write> cases: array<Case>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) id: vec3<u32>) {
    let given = cases[id.x];
    cases[id.x] = Case(
        pack2x16float(vec2(bitcast<f32>(given.single), 0.0)),
        bitcast<u32>(unpack2x16float(given.half).x),
    );
}
