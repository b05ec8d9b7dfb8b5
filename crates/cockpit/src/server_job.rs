//! A job as the server has it, and the evidence of whose it is.

use std::collections::BTreeMap;

use base::{
    model::{Binding, Ending, Origin, Outcome, Redaction, Run, RunKey, Sharing, Tag, info, meta},
    sys::time,
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Content, series::null_as_empty};

pub type MetaData = BTreeMap<String, String>;

/// The values of `monitoringStatus`.
const ARCHIVING_TO_COME: u8 = 1;
const ARCHIVING_FAILED: u8 = 2;
const ARCHIVING_SUCCEEDED: u8 = 3;

/// The ledger stores one that is replaced, so the names are a format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerJob {
    #[serde(rename = "id")]
    pub row: i64,
    pub job_id: i64,
    pub cluster: String,
    #[serde(deserialize_with = "either_time")]
    pub start_time: i64,
    pub job_state: String,
    #[serde(default)]
    pub duration: i64,
    #[serde(default)]
    pub array_job_id: i64,
    #[serde(default)]
    pub walltime: i64,
    shared: Option<Sharing>,
    exclusive: Option<usize>,
    #[serde(flatten)]
    pub content: Content,
    #[serde(default)]
    monitoring_status: u8,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub tags: Vec<Tag>,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub meta_data: MetaData,
    /// A listing has them for an archived job, for each metric with data.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing)]
    pub statistics: BTreeMap<String, serde_json::Value>,
}

/// What can be done to a job that the server has.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    AddTags(Vec<Tag>),
    RemoveTag(Tag),
    Edit { key: String, value: String },
}

impl Change {
    pub fn edit(key: &str, value: String) -> Self {
        Self::Edit {
            key: key.to_owned(),
            value,
        }
    }
}

fn is_namesake(a: &Tag, b: &Tag) -> bool {
    (&a.kind, &a.name) == (&b.kind, &b.name)
}

/// Before 1.5, some routes write a time as RFC 3339.
fn either_time<'de, D: Deserializer<'de>>(source: D) -> Result<i64, D::Error> {
    let time = serde_json::Value::deserialize(source)?;
    let written = || Some(time.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second());
    time.as_i64()
        .or_else(written)
        .ok_or_else(|| serde::de::Error::custom("startTime is not a time"))
}

/// What a job's metadata says about its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// It has our source.
    Ours(RunKey),
    /// It has no source, and an id that this run of ours would have. The attempt is 0 for a job
    /// from cc-condor-sync or cc-slurm-adapter.
    Unsigned(RunKey),
    /// The passing job of a resend of this run of ours.
    Trial(RunKey),
    Foreign,
}

impl ServerJob {
    pub fn meta(&self, key: &str) -> Option<&str> {
        self.meta_data.get(key).map(String::as_str)
    }

    /// Keeps only the knowledge that it has one.
    pub fn shed_script(&mut self) {
        if let Some(script) = self.meta_data.get_mut(meta::JOB_SCRIPT) {
            *script = String::new();
        }
    }

    /// The server cannot remove a key, so a value that is dropped becomes empty.
    pub fn redact(&mut self, redaction: &Redaction) {
        for (key, value) in &mut self.meta_data {
            *value = redaction.of_field(key, value).unwrap_or_default();
        }
    }

    /// Where the server keeps its files, below the directory of the archive.
    pub fn archive_directory(&self) -> String {
        let (thousands, rest) = (self.job_id / 1000, self.job_id % 1000);
        format!("{}/{thousands}/{rest:03}/{}", self.cluster, self.start_time)
    }

    pub fn is_signed(&self) -> bool {
        self.meta(meta::SOURCE).is_some()
    }

    pub fn is_of_an_older_bridge(&self) -> bool {
        self.meta(meta::SCHEDULER).is_none()
    }

    pub fn has_tag(&self, tag: &Tag) -> bool {
        self.tags.iter().any(|has| is_namesake(has, tag))
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::AddTags(tags) => self.tags.extend(tags.iter().cloned()),
            Change::RemoveTag(tag) => self.tags.retain(|has| !is_namesake(has, tag)),
            Change::Edit { key, value } => _ = self.meta_data.insert(key.clone(), value.clone()),
        }
    }

    pub fn sharing(&self) -> Option<Sharing> {
        let by_number = [Sharing::MultiUser, Sharing::Exclusive, Sharing::SingleUser];
        self.shared
            .or_else(|| by_number.get(self.exclusive?).copied())
    }

    pub fn ending(&self) -> Option<Ending> {
        let outcome = Outcome::from_name(&self.job_state)?;
        Some(Ending {
            time: self.start_time + self.duration,
            outcome,
            inferred: self.has_our_guess(),
        })
    }

    /// It needs the job's metadata.
    pub fn has_our_guess(&self) -> bool {
        // The records of 0.3 and earlier have only these reasons to show it.
        const REASONS: [&str; 2] = ["it vanished, and nothing tells", "ccsync was retired while"];
        let reason = self.meta(meta::END_REASON).unwrap_or_default();
        match self.meta(meta::ENDING_IS_INFERRED) {
            Some(truth) => truth == "true",
            None => self.is_signed() && REASONS.iter().any(|start| reason.starts_with(start)),
        }
    }

    /// One that a ledger of our source had from the scheduler. We give a record its reason just before its stop.
    pub fn ending_told_to_us(&self) -> Option<Ending> {
        let is_by_us = self.is_signed() && self.meta(meta::END_REASON).is_some();
        self.ending().filter(|end| is_by_us && !end.inferred)
    }

    pub fn forget_details_of_the_ending(&mut self) {
        use meta::{END_REASON, ENDING_IS_INFERRED, EXIT_CODE, EXIT_SIGNAL, PEAK_MEMORY};
        for key in [
            END_REASON,
            ENDING_IS_INFERRED,
            EXIT_CODE,
            EXIT_SIGNAL,
            PEAK_MEMORY,
        ] {
            self.meta_data.remove(key);
        }
        if let Some(text) = self.meta_data.get_mut(meta::SLURM_INFO) {
            text.truncate(info::split_off_ending(text).0.len());
        }
    }

    pub fn is_running(&self) -> bool {
        self.job_state == "running"
    }

    /// Also in vain, as when the metric store has nothing for the job.
    pub fn has_been_archived(&self) -> bool {
        matches!(
            self.monitoring_status,
            ARCHIVING_FAILED | ARCHIVING_SUCCEEDED
        )
    }

    pub fn has_archive_files(&self) -> bool {
        self.monitoring_status == ARCHIVING_SUCCEEDED
    }

    /// The archiver has copied its metadata at the stop, and has yet to write them.
    pub fn is_being_archived(&self) -> bool {
        !self.is_running() && self.monitoring_status == ARCHIVING_TO_COME
    }

    pub fn submit_id(&self) -> Option<u8> {
        self.meta(meta::SUBMIT_ID)?.parse().ok()
    }

    /// It needs the job's metadata.
    pub fn claim(&self, binding: &Binding, origin: Origin) -> Claim {
        let attempt = self.meta(meta::ATTEMPT).and_then(|text| text.parse().ok());
        let key = |job: String| RunKey {
            job,
            start: self.start_time,
            attempt: attempt.unwrap_or(0),
        };
        let is_ours = self.meta(meta::SOURCE).map(|name| binding.has_source(name));
        let trial_of = self.meta(meta::TRIAL_OF).map(serde_json::from_str);
        if let (Some(true), Some(Ok(key))) = (is_ours, trial_of) {
            return Claim::Trial(key);
        }
        let mut origins = binding.origins(origin).into_iter();
        let Some(job) = self.meta(meta::SCHEDULER_JOB_ID) else {
            let job = origins.find_map(|origin| origin.job_of_first_id(self.job_id));
            return job.map_or(Claim::Foreign, |job| Claim::Unsigned(key(job)));
        };
        let has_our_submit_id = origins.any(|origin| origin.submit_id() == self.submit_id());
        match is_ours {
            _ if self.meta(meta::SCHEDULER) != Some(origin.name()) => Claim::Foreign,
            Some(true) => Claim::Ours(key(job.into())),
            None if has_our_submit_id => Claim::Unsigned(key(job.into())),
            _ => Claim::Foreign,
        }
    }

    /// Whether there is positive evidence that this job is the record of that run.
    pub fn is(&self, run: &Run, binding: &Binding, origin: Origin) -> bool {
        match self.claim(binding, origin) {
            Claim::Ours(key) => key == run.key,
            Claim::Unsigned(key) => {
                (&key.job, key.start) == (&run.key.job, run.key.start)
                    && [0, run.key.attempt].contains(&key.attempt)
                    && self.content.user == run.user
            }
            Claim::Trial(_) | Claim::Foreign => false,
        }
    }

    pub fn describe_ending(&self) -> String {
        if self.is_running() {
            "running".into()
        } else {
            format!("{} after {}", self.job_state, time::length(self.duration))
        }
    }
}

pub fn describe_ending(end: Ending, start: i64) -> String {
    let length = time::length(end.time - start);
    format!("{} after {length}", end.outcome.name())
}

/// The nearest state that the older versions know.
pub fn before_1_5(outcome: Outcome) -> Outcome {
    match outcome {
        Outcome::NodeFail | Outcome::BootFail => Outcome::Failed,
        Outcome::Deadline => Outcome::Timeout,
        other => other,
    }
}
