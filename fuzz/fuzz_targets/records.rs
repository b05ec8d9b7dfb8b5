#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| slurm::fuzz::records(text));
