// For transfer.wgsl: copies from the words that `load(index: u32) -> u32` gives.

// Clamping changes only bytes outside the range, which are never stored.
fn word_around(run: Run, byte: u32) -> u32 {
    return load(min(byte, run.source + run.bytes - 1u) / 4u);
}

fn word(run: Run, index: u32) -> u32 {
    let byte = run.source + 4u * index - run.start % 4u;
    let shift = 8u * (byte % 4u);
    let low = word_around(run, byte);
    if shift == 0u {
        return low;
    }
    return (low >> shift) | (word_around(run, byte + 4u) << (32u - shift));
}
