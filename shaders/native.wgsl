// Finishing replaces the bodies of these functions with instructions that naga lacks. They are
// called only for targets that have those instructions.

// One lane's part of a 16x8x16 product of f16 matrices, added to an f32 matrix, in the order of
// `mma.sync`'s registers.
fn native_mma(
    a0: u32, a1: u32, a2: u32, a3: u32,
    b0: u32, b1: u32,
    c0: u32, c1: u32, c2: u32, c3: u32,
) -> vec4<u32> {
    return vec4(c0, c1, c2, c3);
}
