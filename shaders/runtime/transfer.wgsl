// Writes runs of bytes at any alignment. The runtime appends a file with the entry point, and one
// that declares `word(run: Run, index: u32) -> u32`: the new contents of the `index`th word that a
// run touches.

struct Run {
    start: u32,
    bytes: u32,
    // A copy's first source byte, or the number of words in a fill's pattern.
    source: u32,
}

@group(0) @binding(1) var<storage, read_write> destination: array<u32>;

const THREADS = 256u;

fn store(run: Run, index: u32, value: u32) {
    let first_byte = (run.start / 4u + index) * 4u;
    let end = run.start + run.bytes;
    if first_byte >= end {
        return;
    }
    let bytes_before = run.start - min(first_byte, run.start);
    let bytes_after = first_byte + 4u - min(first_byte + 4u, end);
    let mask = (~0u << (8u * bytes_before)) & (~0u >> (8u * bytes_after));
    var merged = value;
    // No other thread writes this word, so keeping its other bytes takes no atomic.
    if mask != ~0u {
        merged = (value & mask) | (destination[first_byte / 4u] & ~mask);
    }
    destination[first_byte / 4u] = merged;
}
