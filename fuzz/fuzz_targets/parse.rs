//! The parser, the linker and the layout of variables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    anywarp_fuzz::properties::parses(&String::from_utf8_lossy(bytes));
});
