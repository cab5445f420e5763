// Whether arithmetic on `Float`, which the runtime declares, keeps subnormals and fuses `fma`.
// The operands come from memory, so that the driver's compiler cannot fold them.

struct Numbers {
    one: Float,
    // A subnormal, and a normal number whose square is that subnormal.
    tiny: Float,
    root: Float,
    // `fma(near_one, near_one, minus_square)` is the rounding error of the product.
    near_one: Float,
    minus_square: Float,
    results: array<Float, 7>,
}

@group(0) @binding(0) var<storage, read_write> numbers: Numbers;

@compute @workgroup_size(1)
fn main() {
    let n = numbers;
    numbers.results = array<Float, 7>(
        fma(n.near_one, n.near_one, n.minus_square),
        n.root * n.root,
        n.tiny + n.tiny,
        n.tiny * n.one,
        fma(n.root, n.root, n.tiny),
        ceil(n.tiny),
        select(-n.one, n.one, n.tiny > -n.tiny),
    );
}
