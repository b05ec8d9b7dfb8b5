//! The status in Prometheus's text format.

use std::{collections::BTreeMap, path::Path};

use anyhow::Context;

use super::status::Status;
use crate::sys::files;

/// Each has its name, its help text and its value.
fn gauges(status: &Status) -> Vec<(&'static str, &'static str, Option<i64>)> {
    vec![
        (
            "up",
            "Whether the service is running.",
            Some(status.alive.into()),
        ),
        (
            "status_timestamp_seconds",
            "When these metrics were taken.",
            Some(status.time),
        ),
        (
            "last_poll_timestamp_seconds",
            "When the scheduler was last heard.",
            status.last_poll,
        ),
        (
            "last_delivery_timestamp_seconds",
            "When a run was last delivered.",
            status.last_delivery,
        ),
        (
            "last_reconciliation_timestamp_seconds",
            "When reconciliation last succeeded.",
            status.last_reconciliation,
        ),
        (
            "running_runs",
            "Runs that have not ended.",
            Some(status.running.into()),
        ),
        (
            "backlog_runs",
            "Runs with a start or stop to send.",
            Some(status.backlog.into()),
        ),
        (
            "backlog_age_seconds",
            "How long the oldest of them has waited.",
            Some(status.backlog_age),
        ),
        (
            "held_runs",
            "Runs that wait for something that the scheduler has yet to tell.",
            Some(status.held.into()),
        ),
        (
            "refused_runs",
            "Runs that the server has refused.",
            Some(status.refused.into()),
        ),
        (
            "conflict_runs",
            "Runs that the server has otherwise than the ledger.",
            Some(status.conflicts.into()),
        ),
        (
            "stray_jobs",
            "Running jobs on the server of no known owner.",
            Some(status.strays),
        ),
        (
            "token_expiry_timestamp_seconds",
            "When the API token expires.",
            status.token_expires,
        ),
        (
            "problems",
            "Problems that ccsync status lists.",
            Some(status.problems.len() as i64),
        ),
        (
            "waiting_events",
            "Events that wait for the NATS broker.",
            Some(status.waiting_events.into()),
        ),
    ]
}

fn labels(status: &Status) -> String {
    match &status.cluster {
        Some(cluster) => format!("scheduler=\"{}\",cluster=\"{cluster}\"", status.scheduler),
        None => format!("scheduler=\"{}\"", status.scheduler),
    }
}

pub fn text(statuses: &[Status]) -> String {
    // The lines of one metric must stand together.
    let mut by_name: BTreeMap<&str, String> = BTreeMap::new();
    let mut add = |name: &'static str, help: &str, labels: String, value: i64| {
        let heading = || format!("# HELP ccsync_{name} {help}\n# TYPE ccsync_{name} gauge\n");
        *by_name.entry(name).or_insert_with(heading) +=
            &format!("ccsync_{name}{{{labels}}} {value}\n");
    };
    for status in statuses {
        for (name, help, value) in gauges(status) {
            if let Some(value) = value {
                add(name, help, labels(status), value);
            }
        }
        for (cause, runs) in &status.incomplete {
            let labels = format!("{},cause=\"{cause}\"", labels(status));
            add(
                "incomplete_runs",
                "Runs that were sent without some CPU or GPU ids.",
                labels,
                (*runs).into(),
            );
        }
    }
    by_name.into_values().collect()
}

pub fn write(file: &Path, statuses: &[Status]) -> anyhow::Result<()> {
    files::replace(file, text(statuses).as_bytes(), 0o644)
        .with_context(|| format!("cannot write {}", file.display()))
}
