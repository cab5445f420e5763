//! The whole translation, from text to SPIR-V.

#![no_main]

use anywarp_fuzz::{mutate, properties};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|bytes: &[u8]| {
    properties::translates(&String::from_utf8_lossy(bytes));
});

// Few changes to bytes get past the parser, so most changes are to words and lines.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let text = mutate::mutate(&String::from_utf8_lossy(&data[..size]), seed.into());
    if seed.is_multiple_of(8) || text.len() > max_size {
        return fuzzer_mutate(data, size, max_size);
    }
    data[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
});
