#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| base::fuzz::hostlist(text));
