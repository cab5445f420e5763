// Finishing replaces the bodies of these functions with instructions that naga lacks. They are
// called only for targets that have those instructions.

// One lane's part of a matrix product, in the order of `mma.sync`'s registers.
fn native_mma_f16(a: vec4u, b: vec2u, c: vec4u) -> vec4u { return c; }
fn native_mma_bf16(a: vec4u, b: vec2u, c: vec4u) -> vec4u { return c; }
fn native_mma_s8(a: vec4u, b: vec2u, c: vec4u) -> vec4u { return c; }
fn native_mma_u8(a: vec4u, b: vec2u, c: vec4u) -> vec4u { return c; }

// A lane's registers of 2 or 4 tiles. The argument is a load, from which finishing takes the pointer.
fn native_tiles_2(row: vec4u) -> vec4u { return row; }
fn native_tiles_4(row: vec4u) -> vec4u { return row; }
fn native_tiles_2_transposed(row: vec4u) -> vec4u { return row; }
fn native_tiles_4_transposed(row: vec4u) -> vec4u { return row; }

// Accesses of this many bytes at a device address. A narrow load zero-extends.
fn native_load_1(address: u64) -> u32 { return u32(); }
fn native_load_2(address: u64) -> u32 { return u32(); }
fn native_load_4(address: u64) -> u32 { return u32(); }
fn native_load_8(address: u64) -> vec2u { return vec2u(); }
fn native_load_16(address: u64) -> vec4u { return vec4u(); }
fn native_store_1(address: u64, value: u32) {}
fn native_store_2(address: u64, value: u32) {}
fn native_store_4(address: u64, value: u32) {}
fn native_store_8(address: u64, value: vec2u) {}
fn native_store_16(address: u64, value: vec4u) {}

// The same, for memory that does not change while the shader runs.
fn native_load_invariant_1(address: u64) -> u32 { return u32(); }
fn native_load_invariant_2(address: u64) -> u32 { return u32(); }
fn native_load_invariant_4(address: u64) -> u32 { return u32(); }
fn native_load_invariant_8(address: u64) -> vec2u { return vec2u(); }
fn native_load_invariant_16(address: u64) -> vec4u { return vec4u(); }

// Adds to an f64 atomically, and gives the old bits.
fn native_add_float_8(address: u64, bits: u64) -> u64 { return bits; }

// The bits of an f32, rounded toward zero with no clamp before it.
fn native_f32_to_i32(bits: u32) -> u32 { return bits; }
fn native_f32_to_u32(bits: u32) -> u32 { return bits; }
