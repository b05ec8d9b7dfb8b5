//! The jobs that an id names, as a user would look for them.

use anyhow::Result;
use base::model::WrittenId;
use jobads::{outcome::JobStatus, record};
use ledger::scheduler::{MOST_JOBS_SOUGHT, Sighting};

use super::local_schedd::LocalSchedd;

pub struct Found {
    pub job: String,
    cluster: i64,
    pub submitted: i64,
    universe: i64,
    status: JobStatus,
    hold_reason: String,
}

fn row(line: &str) -> Option<Found> {
    let [cluster, proc, submitted, universe, status, hold_reason] =
        Vec::from_iter(line.splitn(6, '\t'))[..]
    else {
        return None;
    };
    Some(Found {
        job: format!(
            "{}.{}",
            cluster.parse::<u32>().ok()?,
            proc.parse::<u32>().ok()?
        ),
        cluster: cluster.parse().ok()?,
        submitted: submitted.parse().unwrap_or(0),
        universe: universe.parse().unwrap_or(0),
        status: JobStatus::from_code(status.parse().ok()),
        hold_reason: hold_reason.into(),
    })
}

/// In the queue, and then in the history. The id of a DAG names the jobs of its nodes.
pub fn jobs_named(schedd: &LocalSchedd, id: WrittenId) -> Result<Vec<Found>> {
    let (constraint, most) = match id {
        WrittenId::Proc { cluster, proc } => {
            (format!("ClusterId == {cluster} && ProcId == {proc}"), 1)
        }
        _ => (
            format!("ClusterId == {id} || DAGManJobId =?= {id}"),
            MOST_JOBS_SOUGHT,
        ),
    };
    let limit = most.to_string();
    let columns = [
        "-limit",
        &limit,
        "-af:t",
        "ClusterId",
        "ProcId",
        "QDate",
        "JobUniverse",
        "JobStatus",
        "HoldReason",
    ];
    let ask = |tool, flag| -> Result<Vec<Found>> {
        Ok(schedd
            .tools()
            .run(
                tool,
                &[&[flag, "-constraint", &constraint], &columns[..]].concat(),
            )?
            .lines()
            .filter_map(row)
            .collect())
    };
    let mut found = ask("condor_q", "-allusers")?;
    if found.len() < most && schedd.has_history("HISTORY") {
        found.extend(ask("condor_history", "-local")?);
    }
    // DAGMan's own job runs on no node, and says nothing about the DAG.
    let is_a_node = |job: &Found| id.family().is_some_and(|dag| job.cluster != dag);
    if found.iter().any(is_a_node) {
        found.retain(is_a_node);
    }
    Ok(found)
}

impl Found {
    /// `None` if its runs tell all.
    pub fn sighting(&self, has_run: bool) -> Option<Sighting> {
        let job = self.job.clone();
        if let Some(universe) = record::name_of_slotless_universe(self.universe) {
            return Some(Sighting::NotRecordable {
                job,
                why: format!("is of the {universe} universe, which runs on no node of the pool"),
            });
        }
        let why = match self.status {
            JobStatus::Idle => "is idle; condor_q -better-analyze says why".into(),
            JobStatus::Held => format!("is held: {}", self.hold_reason),
            _ if has_run => return None,
            JobStatus::Running => "is matched, and has not begun to execute".into(),
            JobStatus::Removed | JobStatus::Completed => {
                "has left the queue, and its history shows no run".into()
            }
        };
        Some(Sighting::NotOnNodes { job, why })
    }
}
