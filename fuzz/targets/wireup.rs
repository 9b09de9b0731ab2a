#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    muster_fuzz::wireup::feed(input);
});
