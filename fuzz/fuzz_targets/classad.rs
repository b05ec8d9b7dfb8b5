#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| jobads::fuzz::classad(text));
