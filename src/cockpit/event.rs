//! A start or a stop as a NATS message: one line of InfluxDB's protocol, in the form of cc-slurm-adapter.

use serde::Serialize;

use super::{Start, Stop};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Live,
    /// A back-fill, a resend or a second try, on a subject that consumers of live events hear.
    Replay,
}

/// The adapter prints the server's whole type for a job, so its consumers may expect these keys.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WholeJob<'a> {
    #[serde(flatten)]
    start: &'a Start,
    sub_cluster: &'static str,
    job_state: &'static str,
    duration: u8,
    energy: u8,
    energy_footprint: (),
    footprint: (),
    concurrent_jobs: (),
    statistics: (),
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
    occasion: Occasion,
) -> String {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let tags = [
        ("function", function),
        ("hostname", &host.to_string_lossy()),
        ("partition", partition),
        (
            "replay",
            if occasion == Occasion::Replay {
                "true"
            } else {
                ""
            },
        ),
        ("type", "node"),
        ("type-id", "0"),
    ];
    let mut line = String::from("job");
    for (name, value) in tags.into_iter().filter(|(_, value)| !value.is_empty()) {
        line += &format!(",{name}={}", tag_value(value));
    }
    let json = serde_json::to_string(body).unwrap_or_default();
    let field = json.replace('\\', "\\\\").replace('"', "\\\"");
    format!(
        "{line} event=\"{field}\" {}\n",
        time.saturating_mul(1_000_000_000)
    )
}

pub fn of_start(start: &Start, occasion: Occasion) -> String {
    let job = WholeJob {
        start,
        sub_cluster: "",
        job_state: "running",
        duration: 0,
        energy: 0,
        energy_footprint: (),
        footprint: (),
        concurrent_jobs: (),
        statistics: (),
    };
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
