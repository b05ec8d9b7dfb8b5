//! A job as the server has it, and the evidence of whose it is.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer};

use super::Content;
use crate::{
    ledger::StoppedBy,
    model::{Binding, Ending, Origin, Outcome, Run, RunKey, Tag, meta},
    sys::time,
};

#[derive(Clone, Debug, PartialEq, Deserialize)]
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
    #[serde(flatten)]
    pub content: Content,
    #[serde(default)]
    monitoring_status: u8,
    #[serde(default)]
    tags: Option<Vec<Tag>>,
    #[serde(default)]
    meta_data: Option<HashMap<String, String>>,
}

/// Before 1.5, some routes write a time as RFC 3339.
fn either_time<'de, D: Deserializer<'de>>(source: D) -> Result<i64, D::Error> {
    let time = serde_json::Value::deserialize(source)?;
    let written = || Some(time.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second());
    time.as_i64()
        .or_else(written)
        .ok_or_else(|| serde::de::Error::custom("startTime is no time"))
}

/// What a job's metadata says about its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    /// It has our source.
    Ours(RunKey),
    /// It has no source, and an id that this run of ours would have. The attempt is 0 for a job
    /// from cc-condor-sync or cc-slurm-adapter.
    Unsigned(RunKey),
    Foreign,
}

impl ServerJob {
    pub fn meta(&self, key: &str) -> Option<&str> {
        self.meta_data.as_ref()?.get(key).map(String::as_str)
    }

    /// Keeps only the knowledge that it has one.
    pub fn shed_script(&mut self) {
        if let Some(script) = self
            .meta_data
            .as_mut()
            .and_then(|meta| meta.get_mut(meta::JOB_SCRIPT))
        {
            *script = String::new();
        }
    }

    pub fn tags(&self) -> &[Tag] {
        self.tags.as_deref().unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        self.job_state == "running"
    }

    /// Whether it has ended, and only after this time.
    pub fn includes(&self, time: i64) -> bool {
        !self.is_running() && self.start_time + self.duration > time
    }

    pub fn has_archived_metrics(&self) -> bool {
        const ARCHIVING_SUCCESSFUL: u8 = 3;
        self.monitoring_status == ARCHIVING_SUCCESSFUL
    }

    pub fn archiving_has_failed(&self) -> bool {
        const ARCHIVING_FAILED: u8 = 2;
        self.monitoring_status == ARCHIVING_FAILED
    }

    pub fn submit_id(&self) -> Option<u8> {
        self.meta(meta::SUBMIT_ID)?.parse().ok()
    }

    /// It needs the job's metadata.
    pub fn claim(&self, binding: &Binding, origin: Origin) -> Claim {
        let attempt = self
            .meta(meta::ATTEMPT)
            .and_then(|attempt| attempt.parse().ok())
            .unwrap_or(0);
        let key = |job: String| RunKey {
            job,
            start: self.start_time,
            attempt,
        };
        let origins = binding.origins(origin);
        let Some(job) = self.meta(meta::SCHEDULER_JOB_ID) else {
            let job = origins
                .iter()
                .find_map(|origin| origin.job_of_first_id(self.job_id));
            return job.map_or(Claim::Foreign, |job| Claim::Unsigned(key(job)));
        };
        if self.meta(meta::SCHEDULER) != Some(origin.name()) {
            return Claim::Foreign;
        }
        match self.meta(meta::SOURCE) {
            Some(source) if binding.has_source(source) => Claim::Ours(key(job.into())),
            None if origins
                .iter()
                .any(|origin| origin.submit_id() == self.submit_id()) =>
            {
                Claim::Unsigned(key(job.into()))
            }
            _ => Claim::Foreign,
        }
    }

    /// Whether there is positive evidence that this job is the record of that run.
    pub fn is(&self, run: &Run, binding: &Binding, origin: Origin) -> bool {
        match self.claim(binding, origin) {
            Claim::Ours(key) => key == run.key,
            Claim::Unsigned(key) => {
                let attempt = if key.attempt == 0 {
                    run.key.attempt
                } else {
                    key.attempt
                };
                RunKey { attempt, ..key } == run.key && self.content.user == run.user
            }
            Claim::Foreign => false,
        }
    }

    /// In any version's words. An older one adds a second to a run of no length.
    pub fn has_ending(&self, end: Ending) -> bool {
        let length = end.time - self.start_time;
        let states = [end.outcome, before_1_5(end.outcome)].map(Outcome::name);
        states.contains(&self.job_state.as_str())
            && [length, length.max(1)].contains(&self.duration)
    }

    pub fn describe_ending(&self) -> String {
        if self.is_running() {
            "running".into()
        } else {
            format!("{} after {}", self.job_state, time::length(self.duration))
        }
    }

    /// For a job that has ended. `None` if it agrees with us, or knows better.
    pub fn conflict_with(&self, end: Ending, stopped_by: StoppedBy) -> Option<String> {
        // So the server and other bridges close a job whose end they do not know.

        let was_swept = self.job_state == "failed" && self.duration <= 1;
        let knows_better = !was_swept && (end.inferred || stopped_by == StoppedBy::Predecessor);
        if knows_better || self.has_ending(end) {
            return None;
        }
        Some(format!(
            "the server has it as {}, but it was {}",
            self.describe_ending(),
            describe_ending(end, self.start_time)
        ))
    }
}

pub fn describe_ending(end: Ending, start: i64) -> String {
    format!(
        "{} after {}",
        end.outcome.name(),
        time::length(end.time - start)
    )
}

/// The nearest state that the older versions know.
pub fn before_1_5(outcome: Outcome) -> Outcome {
    match outcome {
        Outcome::NodeFail | Outcome::BootFail => Outcome::Failed,
        Outcome::Deadline => Outcome::Timeout,
        other => other,
    }
}
