//! The bodies of `start_job` and `stop_job`.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Serialize;

use crate::{
    cockpit::Dialect,
    ledger::Entry,
    model::{Ending, Outcome, Sharing},
    sys::text::cut,
};

pub const SCHEDULER: &str = "scheduler";
pub const SCHEDULER_JOB_ID: &str = "schedulerJobId";
pub const SUBMIT_ID: &str = "submitId";
pub const ATTEMPT: &str = "schedulerAttempt";
const RUN_NUMBER: &str = "runNumber";
const MAX_TAG: usize = 255;

/// Keys that a site cannot give to a job's attribute. Most versions show `message` as raw HTML.
pub fn is_reserved_key(key: &str) -> bool {
    let ours = [SCHEDULER, SCHEDULER_JOB_ID, SUBMIT_ID, ATTEMPT, RUN_NUMBER];
    ours.iter()
        .chain(&["message", "jobName", "jobScript", "slurmInfo"])
        .any(|reserved| reserved.eq_ignore_ascii_case(key))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Resource {
    pub hostname: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hwthreads: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accelerators: Vec<String>,
}

/// A run's hardware, in the names that the metrics have.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub num_hwthreads: u32,
    pub num_acc: u32,
    pub resources: Vec<Resource>,
}

#[derive(Serialize)]
struct Tag<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    name: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Start<'a> {
    job_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    array_job_id: Option<i64>,
    cluster: &'a str,
    user: &'a str,
    project: &'a str,
    partition: &'a str,
    start_time: i64,
    walltime: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<Sharing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exclusive: Option<u8>,
    num_nodes: usize,
    #[serde(flatten)]
    placement: &'a Placement,
    meta_data: BTreeMap<&'a str, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<Tag<'a>>,
}

impl<'a> Start<'a> {
    pub fn new(
        entry: &'a Entry,
        placement: &'a Placement,
        cluster: &'a str,
        dialect: Dialect,
        tag_runs: bool,
    ) -> Self {
        let Entry { run, origin, .. } = entry;
        let mut meta_data: BTreeMap<_, _> = run
            .meta
            .iter()
            .map(|(key, value)| (key.as_str(), value.into()))
            .collect();
        meta_data.insert(SCHEDULER, origin.name().into());
        meta_data.insert(SCHEDULER_JOB_ID, run.key.job.as_str().into());
        meta_data.insert(RUN_NUMBER, entry.number.to_string().into());
        meta_data.extend(
            origin
                .submit_id()
                .map(|id| (SUBMIT_ID, id.to_string().into())),
        );
        meta_data
            .extend((run.key.attempt > 0).then(|| (ATTEMPT, run.key.attempt.to_string().into())));

        let mut tags: Vec<Tag> = run
            .tags
            .iter()
            .map(|(kind, name)| Tag {
                kind,
                name: cut(name, MAX_TAG),
            })
            .collect();
        // A tag takes the job past the job cache of 1.5, where a stop can hit the wrong job.
        if tag_runs && dialect == Dialect::From15 {
            tags.push(Tag {
                kind: SCHEDULER,
                name: origin.name(),
            });
        }
        let exclusive = match run.sharing {
            Sharing::MultiUser => 0,
            Sharing::Exclusive => 1,
            Sharing::SingleUser => 2,
        };
        Self {
            job_id: entry.id,
            array_job_id: origin.array_id(run),
            cluster,
            user: &run.user,
            project: &run.project,
            partition: &run.partition,
            start_time: run.key.start,
            walltime: run.walltime,
            shared: (dialect == Dialect::From15).then_some(run.sharing),
            exclusive: (dialect == Dialect::Before15).then_some(exclusive),
            num_nodes: placement.resources.len(),
            placement,
            meta_data,
            tags,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop<'a> {
    job_id: i64,
    cluster: &'a str,
    start_time: i64,
    stop_time: i64,
    job_state: Outcome,
}

impl<'a> Stop<'a> {
    pub fn new(entry: &Entry, end: Ending, cluster: &'a str, dialect: Dialect) -> Self {
        let job_state = match (dialect, end.outcome) {
            (Dialect::Before15, Outcome::NodeFail | Outcome::BootFail) => Outcome::Failed,
            (Dialect::Before15, Outcome::Deadline) => Outcome::Timeout,
            (_, outcome) => outcome,
        };
        Self {
            job_id: entry.id,
            cluster,
            start_time: entry.run.key.start,
            stop_time: end.time,
            job_state,
        }
    }
}
