//! The jobs that are on nodes just now, from `condor_q`.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result};
use base::model::cluster_and_proc;
use ledger::scheduler::Queue;

use super::local_schedd::LocalSchedd;

/// A job that is held or removed has its shadow until it is off the node.
const ON_NODES: &str =
    "JobStatus == 2 || JobStatus == 6 || JobStatus == 7 || ShadowBday isnt undefined";

/// The log begins with `107 SEQUENCE CreationTimestamp TIME`, and keeps the time when it is compacted.
fn creation_time(queue_log: &Path) -> Result<i64> {
    let mut start = Vec::new();
    File::open(queue_log)?.take(100).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start
        .split_whitespace()
        .skip_while(|word| *word != "CreationTimestamp");
    words
        .nth(1)
        .and_then(|time| time.parse().ok())
        .context("it has no creation time")
}

fn job_and_start(line: &str) -> Option<(String, Option<i64>)> {
    let (job, start) = line.split_once(' ')?;
    cluster_and_proc(job)?;
    Some((job.to_owned(), start.trim().parse().ok()))
}

pub fn ask(schedd: &LocalSchedd, queue_log: &Path) -> Result<Queue> {
    let listing = schedd.tools().run(
        "condor_q",
        &[
            "-allusers",
            "-constraint",
            ON_NODES,
            "-af:j",
            "int(JobCurrentStartDate)",
        ],
    )?;
    let on_nodes = listing
        .lines()
        .map(job_and_start)
        .collect::<Option<_>>()
        .context("cannot read the output of condor_q")?;
    let created =
        creation_time(queue_log).with_context(|| format!("cannot read {}", queue_log.display()))?;
    Ok(Queue {
        on_nodes,
        created,
        heals_itself: false,
    })
}
