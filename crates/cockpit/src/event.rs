//! A start or a stop as a NATS message: one line of InfluxDB's protocol, in the form of cc-slurm-adapter.

use serde::Serialize;
use serde_json::json;

use crate::{Start, Stop};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Live,
    /// A back-fill, a resend or a second try, on a subject that consumers of live events hear.
    Replay,
}

/// The protocol cannot escape a control character, nor a backslash at the end of a value.
fn tag_value(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            ',' | '=' | ' ' => escaped.extend(['\\', c]),
            _ if c == '\\' || c.is_control() => escaped.push('_'),
            _ => escaped.push(c),
        }
    }
    escaped
}

fn line(
    function: &str,
    partition: &str,
    body: &impl Serialize,
    time: i64,
    why: Occasion,
) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let replay = if why == Occasion::Replay { "true" } else { "" };
    let tags = [
        ("function", function),
        ("hostname", &host.to_string_lossy()),
        ("partition", partition),
        ("replay", replay),
        ("type", "node"),
        ("type-id", "0"),
    ];
    let mut line = String::from("job");
    for (name, value) in tags.into_iter().filter(|(_, value)| !value.is_empty()) {
        line += &format!(",{name}={}", tag_value(value));
    }
    let json = serde_json::to_string(body).unwrap_or_default();
    let field = json.replace('\\', "\\\\").replace('"', "\\\"");
    let nanoseconds = time.saturating_mul(1_000_000_000);
    format!("{line} event=\"{field}\" {nanoseconds}\n")
}

pub fn of_start(start: &Start, occasion: Occasion) -> String {
    // The adapter prints the server's whole type for a job, so its consumers may expect these keys.
    let mut job = json!(start);
    let rest = json!({
        "subCluster": "", "jobState": "running", "duration": 0, "energy": 0,
        "energyFootprint": null, "footprint": null, "concurrentJobs": null, "statistics": null,
    });
    for (key, value) in rest.as_object().into_iter().flatten() {
        job[key] = value.clone();
    }
    line("start_job", "", &job, start.start_time, occasion)
}

pub fn of_stop(stop: &Stop, occasion: Occasion) -> String {
    line("stop_job", &stop.partition, stop, stop.stop_time, occasion)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_inside_its_tag_and_field() {
        let line = line("stop_job", "a b,c=d\n\\", &"x\"\n\\", 2, Occasion::Replay);
        let (_, rest) = line.split_once(",partition=").unwrap();
        let expected =
            r#"a\ b\,c\=d__,replay=true,type=node,type-id=0 event="\"x\\\"\\n\\\\\"" 2000000000"#;
        assert_eq!(rest, format!("{expected}\n"));
    }
}
