#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| ccsync::fuzz::hostlist(text));
