//! Past runs, from `condor_history` and from the ads that are still in the queue.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{
    local_schedd::LocalSchedd,
    whole_ad,
    whole_ad::{AdKind, Found},
};
use crate::{
    htcondor::record::RecordRules,
    model::{Fact, cluster_and_proc},
};

const CLUSTERS_PER_CALL: usize = 2000;
/// History is only roughly in the order of time.
const SLACK: i64 = 600;

/// HTCondor keeps two histories, and a site can switch off either.
#[derive(Clone, Copy)]
enum Log {
    /// One ad for each job that has left the queue.
    Jobs,
    /// One ad for each run.
    Epochs,
}

impl Log {
    const BOTH: [Self; 2] = [Self::Jobs, Self::Epochs];

    fn knob(self) -> &'static str {
        match self {
            Self::Jobs => "HISTORY",
            Self::Epochs => "JOB_EPOCH_HISTORY",
        }
    }

    fn time_attribute(self) -> &'static str {
        match self {
            Self::Jobs => "EnteredCurrentStatus",
            Self::Epochs => "EpochWriteDate",
        }
    }

    /// The condition at which reading backwards can stop.
    fn older_than(self, time: i64) -> String {
        match self {
            // A job that was left in the queue is written long after its time.
            Self::Jobs => format!(
                "EnteredCurrentStatus < {time} && JobFinishedHookDone < {time} && unparse(LeaveJobInQueue) == \"false\""
            ),
            Self::Epochs => format!("EpochWriteDate < {time}"),
        }
    }
}

pub struct History<'a> {
    pub schedd: &'a LocalSchedd,
    /// The names that our schedd has or had. Several schedds can write to one history.
    pub names: Vec<String>,
    pub rules: &'a RecordRules,
}

impl History<'_> {
    pub fn exists(&self) -> bool {
        Log::BOTH
            .iter()
            .any(|log| self.schedd.has_history(log.knob()))
    }

    pub fn ended_between(&self, from: i64, until: i64) -> Result<Vec<Fact>> {
        let in_span = |log: Log| format!("{0} >= {from} && {0} < {until}", log.time_attribute());
        Ok(whole_ad::in_order(self.read_back_to(from, in_span)?))
    }

    pub fn runs_of(&self, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        let clusters: BTreeSet<i64> = jobs.iter().filter_map(|job| cluster_of(job)).collect();
        let clusters: Vec<String> = clusters.iter().map(i64::to_string).collect();
        let mut found = Vec::new();
        for some in clusters.chunks(CLUSTERS_PER_CALL) {
            let constraint = format!(
                "JobCurrentStartDate isnt undefined && member(ClusterId, {{{}}})",
                some.join(",")
            );
            // The queue first: a job that leaves it meanwhile is in the history by then.
            found.extend(self.ads(
                "condor_q",
                AdKind::Job,
                &["-allusers", "-constraint", &constraint],
            )?);
            found.extend(self.read_back_to(since, |_| constraint.clone())?);
        }
        let followers = endings_of_other_procs(&found, jobs);
        found.retain(|found| {
            jobs.contains(&found.fact.key().job)
                && found.fact.end().is_none_or(|end| end.time >= since)
        });
        found.extend(followers);
        Ok(whole_ad::in_order(found))
    }

    fn read_back_to(&self, since: i64, constraint: impl Fn(Log) -> String) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for log in Log::BOTH {
            if !self.schedd.has_history(log.knob()) {
                continue;
            }
            // With SCHEDD_HOST set, it would ask that schedd instead of reading the files.
            let selection = [
                "-local",
                "-since",
                &log.older_than(since - SLACK),
                "-constraint",
                &constraint(log),
            ];
            found.extend(match log {
                Log::Jobs => self.ads("condor_history", AdKind::Job, &selection)?,
                Log::Epochs => self.ads(
                    "condor_history",
                    AdKind::Epoch,
                    &[&["-epochs"], &selection[..]].concat(),
                )?,
            });
        }
        found.retain(|found| {
            found.schedd.as_ref().is_none_or(|name| {
                self.names
                    .iter()
                    .any(|ours| ours.eq_ignore_ascii_case(name))
            })
        });
        Ok(found)
    }

    fn ads(&self, tool: &str, kind: AdKind, selection: &[&str]) -> Result<Vec<Found>> {
        let format = [
            "-json",
            "-attributes",
            &whole_ad::attribute_list(self.rules),
        ];
        let output = self.schedd.run(tool, &[selection, &format].concat())?;
        whole_ad::parse(&output, kind, self.rules)
            .with_context(|| format!("cannot read the output of {tool}"))
    }
}

fn cluster_of(job: &str) -> Option<i64> {
    cluster_and_proc(job).map(|(cluster, _)| cluster)
}

/// History has only proc 0 of a parallel job, and the others end with it.
fn endings_of_other_procs(found: &[Found], jobs: &BTreeSet<String>) -> Vec<Found> {
    let mut endings = Vec::new();
    for leader in found.iter().filter(|found| found.is_parallel) {
        let leader_job = &leader.fact.key().job;
        for job in jobs {
            if job != leader_job && cluster_of(job) == cluster_of(leader_job) {
                endings.extend(leader.ending_for(job));
            }
        }
    }
    endings
}
