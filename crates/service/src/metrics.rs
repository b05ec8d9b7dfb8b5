//! The status in Prometheus's text format.

use std::path::Path;

use anyhow::Context;
use base::sys::files;

use crate::status::Status;

/// Each line has a gauge's name and its help text.
const GAUGES: &str = "\
backlog_age_seconds How long the oldest run of the backlog has waited.
backlog_runs Runs with a start or stop to send.
conflict_runs Runs whose record on the server differs from the ledger.
held_runs Runs that wait for something that the scheduler has not told yet.
idle_gpus GPUs that running jobs have left idle for the whole window.
incomplete_runs Runs that were sent without some CPU or GPU ids.
last_delivery_timestamp_seconds When a run was last delivered.
last_poll_timestamp_seconds When the scheduler was last heard.
last_reconciliation_timestamp_seconds When reconciliation last succeeded.
problems Problems that ccsync status lists.
refused_runs Runs that the server has refused.
running_runs Runs that have not ended.
status_timestamp_seconds When these metrics were taken.
stray_jobs Running jobs on the server of no known owner.
token_expiry_timestamp_seconds When the API token expires.
unmeasured_gpus GPUs of running jobs that were not measured for the whole window.
up Whether the service is running.
waiting_events Events that wait for the NATS broker.";

fn value(status: &Status, gauge: &str) -> Option<i64> {
    Some(match gauge {
        "backlog_age_seconds" => status.backlog_age,
        "backlog_runs" => status.backlog.into(),
        "conflict_runs" => status.conflicts.into(),
        "held_runs" => status.held.into(),
        "last_delivery_timestamp_seconds" => status.last_delivery?,
        "last_poll_timestamp_seconds" => status.last_poll?,
        "last_reconciliation_timestamp_seconds" => status.last_reconciliation?,
        "problems" => status.problems.len() as i64,
        "refused_runs" => status.refused.into(),
        "running_runs" => status.running.into(),
        "status_timestamp_seconds" => status.time,
        "stray_jobs" => status.strays,
        "token_expiry_timestamp_seconds" => status.token_expires?,
        "idle_gpus" => status.idle_gpus?,
        "unmeasured_gpus" => status.unmeasured_gpus?,
        "up" => status.alive.into(),
        "waiting_events" => status.waiting_events.into(),
        _ => return None,
    })
}

fn lines(status: &Status, gauge: &str) -> String {
    let mut labels = format!("scheduler=\"{}\"", status.scheduler);
    if let Some(cluster) = &status.cluster {
        labels += &format!(",cluster=\"{cluster}\"");
    }
    let line = |further: &str, value: i64| format!("ccsync_{gauge}{{{labels}{further}}} {value}\n");
    if gauge == "incomplete_runs" {
        let of_cause = |(cause, &runs)| line(&format!(",cause=\"{cause}\""), i64::from(runs));
        return status.incomplete.iter().map(of_cause).collect();
    }
    value(status, gauge).map_or(String::new(), |value| line("", value))
}

pub fn text(statuses: &[Status]) -> String {
    let mut text = String::new();
    for (gauge, help) in GAUGES.lines().filter_map(|line| line.split_once(' ')) {
        // The lines of one gauge must stand together.
        let lines: String = statuses.iter().map(|status| lines(status, gauge)).collect();
        if !lines.is_empty() {
            text += &format!("# HELP ccsync_{gauge} {help}\n# TYPE ccsync_{gauge} gauge\n{lines}");
        }
    }
    text
}

pub fn write(file: &Path, statuses: &[Status]) -> anyhow::Result<()> {
    files::replace(file, text(statuses).as_bytes(), 0o644)
        .with_context(|| format!("cannot write {}", file.display()))
}
