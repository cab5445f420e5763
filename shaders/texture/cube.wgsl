// The faces of a cube are numbered +x, -x, +y, -y, +z, -z.

// A vector as a face sees it: along its rows, down its columns, and out of it.
fn texture_on_face(face: u32, v: vec3<f32>) -> vec3<f32> {
    let side = select(1.0, -1.0, (face & 1u) != 0u);
    let on_y_or_z = select(vec3(side * v.x, -v.y, side * v.z), vec3(v.x, side * v.z, side * v.y), face < 4u);
    return select(on_y_or_z, vec3(-side * v.z, -v.y, side * v.x), face < 2u);
}

fn texture_major_face(v: vec3<f32>) -> u32 {
    let size = abs(v);
    let x_or_y = select(u32(v.x < 0.0), 2u + u32(v.y < 0.0), size.y >= size.x);
    return select(x_or_y, 4u + u32(v.z < 0.0), size.z >= max(size.x, size.y));
}

fn texture_vector(x: u32, y: u32, z: u32, limit: f32) -> vec3<f32> {
    return vec3(texture_operand(x, limit), texture_operand(y, limit), texture_operand(z, limit));
}

// The face that a point on the cube lies on, and its normalised coordinates there.
fn texture_face(x: u32, y: u32, z: u32) -> vec3<u32> {
    let point = texture_vector(x, y, z, 1.0);
    let face = texture_major_face(point);
    let fixed = vec2<i32>(floor(texture_on_face(face, point).xy * 0x1p22f)) + vec2(1i << 22u);
    return vec3(face, bitcast<vec2<u32>>(vec2<f32>(fixed) * 0x1p-23f));
}

// The column, row and face of a texel that may lie one step beyond its own face. Beyond a corner
// there is none, and one of its neighbours stands in.
fn texture_cross_edge(x: u32, y: u32, face: u32, size: u32) -> vec3<u32> {
    if x < size && y < size {
        return vec3(x, y, face);
    }
    // The texel's centre, on a cube that reaches `size` from its own. One step beyond the edge
    // becomes the edge, and the face's own plane moves in to the centre of the last texel.
    let reach = f32(size);
    let limit = vec2(reach, select(reach, reach - 1.0, x >= size));
    let centre = clamp(vec2<f32>(2 * vec2<i32>(vec2(x, y)) + 1) - reach, -limit, limit);
    let out = reach - 1.0;
    let side = select(1.0, -1.0, (face & 1u) != 0u);
    let on_y_or_z = select(vec3(side * centre.x, -centre.y, side * out), vec3(centre.x, side * out, side * centre.y), face < 4u);
    let point = select(on_y_or_z, vec3(side * out, -centre.y, -side * centre.x), face < 2u);
    let next = texture_major_face(point);
    return vec3(vec2<u32>(texture_on_face(next, point).xy + out) >> vec2(1u), next);
}

// How far a gradient moves a direction across its face, in normalised coordinates.
fn texture_face_gradient(face: u32, x: u32, y: u32, z: u32, dx: u32, dy: u32, dz: u32) -> vec2<u32> {
    let here = texture_on_face(face, texture_vector(x, y, z, 0x1p64f));
    let there = here + texture_on_face(face, texture_vector(dx, dy, dz, 0x1p64f));
    let reach = max(max(abs(there.x), abs(there.y)), max(abs(there.z), 0x1p-126f));
    return bitcast<vec2<u32>>(0.5 * (there.xy / reach - here.xy / max(here.z, 0x1p-126f)));
}
