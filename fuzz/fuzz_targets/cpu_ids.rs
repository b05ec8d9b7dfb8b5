#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| base::fuzz::cpu_ids(text));
