// Neighbours leave a loop on different trips, and each keeps the word that it read last.

const INVOCATIONS = 4u;

@group(0) @binding(0) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(local_invocation_index) index: u32) {
    var word: u32;
    for (var trip = 0u; ; trip++) {
        word = words[trip];
        if trip == index {
            break;
        }
    }
    words[INVOCATIONS + index] = word;
}
