//! `ccsync status`

use base::{
    exit::{Exit, Result},
    sys::{
        text::{counted, printable},
        time,
    },
};
use service::{metrics, status::Status};

use super::{Answer, Report, Text, site::Site, sites::Sites};

fn status_of(site: &Site) -> Result<Status> {
    Ok(Status::of_directory(
        &site.settings,
        &*site.scheduler,
        time::now(),
    )?)
}

pub fn for_prometheus(sites: &Sites) -> Result<Answer<Option<String>>> {
    let statuses = sites
        .all
        .iter()
        .map(status_of)
        .collect::<Result<Vec<_>>>()?;
    Ok(Answer::well(Some(
        metrics::text(&statuses).trim_end().into(),
    )))
}

pub fn run(site: &Site) -> Result<Answer<Status>> {
    let report = status_of(site)?;
    Ok(Answer {
        verdict: verdict(&report),
        report,
    })
}

impl Report for Status {
    fn write(&self, text: &mut Text) {
        show(self, text)
    }
}

fn verdict(status: &Status) -> Result<()> {
    if !status.is_healthy() {
        let counts = [
            (status.problems.len(), "problem"),
            (status.refused as usize, "refused run"),
        ];
        let found = Vec::from_iter(
            counts
                .into_iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, noun)| counted(count, noun)),
        );
        return Err(Exit::Unhealthy.saying(format!("the service has {}", found.join(" and "))));
    }
    Ok(())
}

fn show(status: &Status, text: &mut Text) {
    let ago = |time: Option<i64>| {
        time.map_or("never".into(), |time| {
            format!(
                "{} ({} ago)",
                time::local(time),
                time::length(status.time - time)
            )
        })
    };
    let service = format!(
        "{} ({})",
        if status.alive { "alive" } else { "not running" },
        status.scheduler
    );
    let waiting = if status.backlog > 0 {
        format!(", the oldest for {}", time::length(status.backlog_age))
    } else {
        String::new()
    };
    let rows = [
        ("service", service),
        (
            "version",
            status.version.clone().unwrap_or("not known".into()),
        ),
        (
            "source",
            status.source.clone().unwrap_or("not known yet".into()),
        ),
        ("last poll", ago(status.last_poll)),
        ("last delivery", ago(status.last_delivery)),
        ("last reconciliation", ago(status.last_reconciliation)),
        ("running", status.running.to_string()),
        ("backlog", format!("{}{waiting}", status.backlog)),
        ("held", status.held.to_string()),
        ("events waiting", status.waiting_events.to_string()),
        ("refused", status.refused.to_string()),
        ("in conflict", status.conflicts.to_string()),
    ];
    text.table([], rows.map(|(label, value)| [label.into(), value]));
    for problem in &status.problems {
        text.line(format!(
            "PROBLEM {}: {}",
            problem.topic,
            printable(&problem.message)
        ));
    }
    for note in &status.notes {
        text.line(format!("NOTE {}", printable(note)));
    }
    if status.refused > 0 {
        text.line(
            "\nFix the cause of these, then run ccsync retry. ccsync jobs --undelivered --json lists all.",
        );
        let rows = status
            .refused_runs
            .iter()
            .map(|run| [run.id.clone(), run.job_id.to_string(), run.reason.clone()]);
        text.table(["JOB", "COCKPIT ID", "THE SERVER'S REASON"], rows);
    }
}
