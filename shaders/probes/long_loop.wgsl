// Steps a generator many times, to show up a driver that ends long loops early.

struct Generator {
    steps: u32,
    multiplier: u32,
    state: u32,
}

@group(0) @binding(0) var<storage, read_write> generator: Generator;

@compute @workgroup_size(1)
fn main() {
    let given = generator;
    var state = given.state;
    for (var step = 0u; step < given.steps; step++) {
        state = state * given.multiplier + 1u;
    }
    generator.state = state;
}
