#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = muster_fuzz::commands::feed(input));
