// For copy.wgsl: the source is another buffer.

@group(0) @binding(2) var<storage, read_write> source: array<u32>;

fn load(index: u32) -> u32 {
    return source[index];
}
