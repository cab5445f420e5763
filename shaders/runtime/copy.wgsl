// For transfer.wgsl: copies from the words that `load(index: u32) -> u32` gives.

// Clamping changes only bytes outside the range, which are never stored.
fn word_around(byte: u32) -> u32 {
    return load(min(byte, job.source + job.bytes - 1u) / 4u);
}

fn word(index: u32) -> u32 {
    let byte = job.source + 4u * index - job.start % 4u;
    let shift = 8u * (byte % 4u);
    let low = word_around(byte);
    if shift == 0u {
        return low;
    }
    return (low >> shift) | (word_around(byte + 4u) << (32u - shift));
}
