// Dot products of the four bytes in each of two words.

fn dot_unsigned_bytes(a: u32, b: u32) -> u32 {
    return dot4U8Packed(a, b);
}

fn dot_signed_bytes(a: u32, b: u32) -> u32 {
    return bitcast<u32>(dot4I8Packed(a, b));
}
