// One subgroup multiplies two matrices in workgroup memory, laid out as the staged tier has them.
// The buffer holds the lines of A, of B and of C, and is left with D in the place of C.

const COUNT = SIDE * SIDE;

@group(0) @binding(0) var<storage, read_write> numbers: array<f32>;

var<workgroup> factors: array<f16, 2 * COUNT>;
var<workgroup> sums: array<f32, COUNT>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(local_invocation_index) index: u32, @builtin(subgroup_id) subgroup: u32) {
    for (var i = index; i < COUNT; i += INVOCATIONS) {
        factors[i] = f16(numbers[i]);
        factors[COUNT + i] = f16(numbers[COUNT + i]);
        sums[i] = numbers[2 * COUNT + i];
    }
    workgroupBarrier();
    if subgroup == 0 {
        let a = coopLoadT<MATRIX<f16, A>>(&factors[0], SIDE);
        let b = coopLoad<MATRIX<f16, B>>(&factors[COUNT], SIDE);
        // Unless a variable holds a matrix, naga leaves their extension out of its SPIR-V.
        var c = coopLoadT<MATRIX<f32, C>>(&sums[0], SIDE);
        coopStoreT(coopMultiplyAdd(a, b, c), &sums[0], SIDE);
    }
    workgroupBarrier();
    for (var i = index; i < COUNT; i += INVOCATIONS) {
        numbers[2 * COUNT + i] = sums[i];
    }
}
