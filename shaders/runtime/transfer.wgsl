// Writes a range of bytes at any alignment. The runtime appends a file that declares
// `word(index: u32) -> u32`: the new contents of the `index`th word that the range touches.

struct Job {
    start: u32,
    bytes: u32,
    // A copy's first source byte, or the number of words in a fill's pattern.
    source: u32,
    pattern: array<u32>,
}

@group(0) @binding(0) var<storage, read> job: Job;
@group(0) @binding(1) var<storage, read_write> destination: array<u32>;

const THREADS = 256u;

fn store(index: u32, value: u32) {
    let first_byte = (job.start / 4u + index) * 4u;
    let end = job.start + job.bytes;
    if first_byte >= end {
        return;
    }
    let bytes_before = job.start - min(first_byte, job.start);
    let bytes_after = first_byte + 4u - min(first_byte + 4u, end);
    let mask = (~0u << (8u * bytes_before)) & (~0u >> (8u * bytes_after));
    var merged = value;
    // No other thread writes this word, so keeping its other bytes takes no atomic.
    if mask != ~0u {
        merged = (value & mask) | (destination[first_byte / 4u] & ~mask);
    }
    destination[first_byte / 4u] = merged;
}

// A thread moves four words, and loads them all first to keep the memory busy.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    let index = (group.x * 4u + vec4(0u, 1u, 2u, 3u)) * THREADS + thread;
    let value = vec4(word(index.x), word(index.y), word(index.z), word(index.w));
    store(index.x, value.x);
    store(index.y, value.y);
    store(index.z, value.z);
    store(index.w, value.w);
}
