//! The bodies of `start_job` and `stop_job`.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Serialize;

use super::{Dialect, info, server_job::before_1_5};
use crate::{
    hardware::Placement,
    ledger::Entry,
    model::{
        Ending, JobName, Outcome, Sharing, Tag,
        meta::{
            ATTEMPT, JOB_NAME, RUN_NUMBER, SCHEDULER, SCHEDULER_JOB_ID, SLURM_INFO, SOURCE,
            SUBMIT_ID,
        },
    },
    sys::text::cut,
};

const MAX_TAG: usize = 255;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Start<'a> {
    pub(super) job_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    array_job_id: Option<i64>,
    pub(super) cluster: &'a str,
    user: &'a str,
    project: &'a str,
    partition: &'a str,
    pub(super) start_time: i64,
    walltime: i64,
    #[serde(flatten)]
    sharing: SharingField,
    num_nodes: usize,
    #[serde(flatten)]
    pub(super) placement: &'a Placement,
    meta_data: BTreeMap<&'a str, Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<Tag>,
}

/// One fact under the name that each dialect has for it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum SharingField {
    Shared(Sharing),
    Exclusive(u8),
}

impl SharingField {
    fn new(sharing: Sharing, dialect: Dialect) -> Self {
        match (dialect, sharing) {
            (Dialect::From15, _) => Self::Shared(sharing),
            (Dialect::Before15, Sharing::MultiUser) => Self::Exclusive(0),
            (Dialect::Before15, Sharing::Exclusive) => Self::Exclusive(1),
            (Dialect::Before15, Sharing::SingleUser) => Self::Exclusive(2),
        }
    }
}

fn meta_data<'a>(entry: &'a Entry, envelope: Envelope<'a>) -> BTreeMap<&'a str, Cow<'a, str>> {
    let Entry { run, origin, .. } = entry;
    let mut meta_data = BTreeMap::new();
    for (key, value) in &run.meta {
        meta_data.insert(key.as_str(), value.into());
    }
    for detail in entry.epilogue.details(entry.end) {
        meta_data.insert(detail.key, detail.value.into());
    }
    meta_data.insert(JOB_NAME, envelope.job_name.of(run, entry.number).into());
    meta_data.insert(SLURM_INFO, info::text(entry, envelope.source).into());
    meta_data.insert(SOURCE, envelope.source.into());
    meta_data.insert(SCHEDULER, origin.name().into());
    meta_data.insert(SCHEDULER_JOB_ID, run.key.job.as_str().into());
    meta_data.insert(RUN_NUMBER, entry.number.to_string().into());
    if let Some(submit_id) = origin.submit_id() {
        meta_data.insert(SUBMIT_ID, submit_id.to_string().into());
    }
    if run.key.attempt > 0 {
        meta_data.insert(ATTEMPT, run.key.attempt.to_string().into());
    }
    meta_data
}

pub fn tags(entry: &Entry, dialect: Dialect, tag_runs: bool) -> Vec<Tag> {
    let tag = |kind: &str, name: &str| Tag {
        kind: kind.into(),
        name: cut(name, MAX_TAG).into(),
        scope: None,
    };
    let mut tags: Vec<Tag> = entry
        .run
        .tags
        .iter()
        .map(|(kind, name)| tag(kind, name))
        .collect();
    // A tag takes the job past the job cache of 1.5, where a stop can hit the wrong job.
    if tag_runs && dialect == Dialect::From15 {
        tags.push(tag(SCHEDULER, entry.origin.name()));
    }
    for kept in &entry.kept_tags {
        let is_global = kept.scope.as_deref().is_none_or(|scope| scope == "global");
        // The server fails on a tag that comes twice.
        let kept = if is_global {
            Tag {
                scope: None,
                ..kept.clone()
            }
        } else {
            kept.clone()
        };
        if !tags.contains(&kept) {
            tags.push(kept);
        }
    }
    tags
}

/// What all starts of one sender have in common.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub cluster: &'a str,
    pub source: &'a str,
    pub job_name: &'a JobName,
    pub tag_runs: bool,
}

impl<'a> Start<'a> {
    pub fn new(
        entry: &'a Entry,
        placement: &'a Placement,
        envelope: Envelope<'a>,
        dialect: Dialect,
    ) -> Self {
        let Entry { run, origin, .. } = entry;
        Self {
            job_id: entry.id,
            array_job_id: origin.array_id(run),
            cluster: envelope.cluster,
            user: &run.user,
            project: &run.project,
            partition: &run.partition,
            start_time: run.key.start,
            walltime: run.walltime,
            sharing: SharingField::new(run.sharing, dialect),
            num_nodes: placement.resources.len(),
            placement,
            meta_data: meta_data(entry, envelope),
            tags: tags(entry, dialect, envelope.tag_runs),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop<'a> {
    pub(super) job_id: i64,
    pub(super) cluster: &'a str,
    pub(super) start_time: i64,
    pub(super) stop_time: i64,
    pub(super) job_state: Outcome,
    /// Only an event has it.
    #[serde(skip)]
    pub(super) partition: &'a str,
}

impl<'a> Stop<'a> {
    /// It goes where the start went, and otherwise to `cluster`.
    pub fn new(entry: &'a Entry, end: Ending, cluster: &'a str, dialect: Dialect) -> Self {
        let job_state = match dialect {
            Dialect::Before15 => before_1_5(end.outcome),
            Dialect::From15 => end.outcome,
        };
        Self {
            job_id: entry.id,
            cluster: entry.progress.stored.cluster.as_deref().unwrap_or(cluster),
            partition: &entry.run.partition,
            start_time: entry.run.key.start,
            stop_time: end.time,
            job_state,
        }
    }
}
