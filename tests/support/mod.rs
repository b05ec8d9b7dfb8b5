//! What the tests of the built programs share. Each uses a part of it.
#![allow(dead_code)]

pub mod backend;
pub mod cluster;
pub mod http;
pub mod model;
pub mod nats;
pub mod node;
pub mod pool;
pub mod probes;
pub mod receiver;
pub mod rig;
pub mod saved;
pub mod smtp;
pub mod token;

use std::{
    process::Command,
    thread,
    time::{Duration, Instant, SystemTime},
};

use serde_json::Value;

/// Generous, because no test measures time.
const PATIENCE: Duration = Duration::from_secs(150);

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

pub fn pause(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if holds() {
            return true;
        }
        thread::sleep(
            (began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        );
    }
    false
}

#[track_caller]
pub fn wait_for(what: &str, holds: impl FnMut() -> bool) {
    assert!(eventually(holds), "gave up waiting for {what}");
}

/// The exit code, standard output and standard error.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command
        .output()
        .unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    (
        output.status.code().unwrap_or(-1),
        text(&output.stdout),
        text(&output.stderr),
    )
}

/// The output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let (code, output, complaints) = outcome(command);
    assert_eq!(code, 0, "{command:?}\n{output}\n{complaints}");
    output
}

#[track_caller]
pub fn sh(script: &str) -> String {
    output(Command::new("bash").args(["-ec", script]))
}

pub fn try_sh(script: &str) -> (i32, String, String) {
    outcome(Command::new("bash").args(["-ec", script]))
}

/// For commands that print nothing instead of an empty list.
pub fn json_list(text: &str) -> Vec<Value> {
    if text.is_empty() {
        Vec::new()
    } else {
        serde_json::from_str(text).unwrap_or_else(|cause| panic!("{cause}: {text}"))
    }
}

/// `base` with the entries of `changes`, at any depth.
pub fn merged(mut base: Value, changes: &Value) -> Value {
    for (key, value) in changes.as_object().unwrap() {
        base[key] = if value.is_object() && base[key].is_object() {
            merged(base[key].take(), value)
        } else {
            value.clone()
        };
    }
    base
}

/// The first spare id of a run, before it is put into its scheduler's range. See `docs/records.md`.
pub fn run_hash(job: &str, start: i64, attempt: i64) -> i64 {
    crc32fast::hash(format!("{job}/{start}/{attempt}/0").as_bytes()).into()
}
