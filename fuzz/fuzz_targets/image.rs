//! The reader of fat binaries, cubins and executables.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    anywarp_fuzz::properties::unpacks(bytes);
});
