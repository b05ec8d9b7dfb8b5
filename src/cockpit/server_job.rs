//! A job as the server has it.

use std::collections::HashMap;

use serde::{Deserialize, Deserializer};

use crate::model::{
    Origin, RunKey,
    meta::{ATTEMPT, SCHEDULER, SCHEDULER_JOB_ID, SUBMIT_ID},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerJob {
    #[serde(rename = "id")]
    pub row: i64,
    pub job_id: i64,
    #[serde(deserialize_with = "either_time")]
    pub start_time: i64,
    pub user: String,
    #[serde(default)]
    pub project: String,
    #[serde(default)]
    pub partition: String,
    #[serde(default)]
    pub num_hwthreads: u32,
    #[serde(default)]
    pub num_acc: u32,
    #[serde(default)]
    pub resources: Vec<ServerResource>,
    #[serde(default)]
    meta_data: Option<HashMap<String, String>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ServerResource {
    pub hostname: String,
}

/// Before 1.5, some routes write a time as RFC 3339.
fn either_time<'de, D: Deserializer<'de>>(source: D) -> Result<i64, D::Error> {
    let time = serde_json::Value::deserialize(source)?;
    let written = || Some(time.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second());
    time.as_i64()
        .or_else(written)
        .ok_or_else(|| serde::de::Error::custom("startTime is no time"))
}

impl ServerJob {
    /// The run that this job stands for, if it is one of `origin`. It needs the job's metadata.
    /// The attempt is 0 for a job from cc-condor-sync or cc-slurm-adapter.
    pub fn key(&self, origin: Origin) -> Option<RunKey> {
        let meta = |key: &str| self.meta_data.as_ref()?.get(key);
        let job = match meta(SCHEDULER_JOB_ID) {
            Some(job) => {
                let submit_id = meta(SUBMIT_ID).and_then(|id| id.parse().ok());
                if meta(SCHEDULER)? != origin.name() || submit_id != origin.submit_id() {
                    return None;
                }
                job.clone()
            }
            None => origin.job_of_first_id(self.job_id)?,
        };
        let attempt = meta(ATTEMPT)
            .and_then(|attempt| attempt.parse().ok())
            .unwrap_or(0);
        Some(RunKey {
            job,
            start: self.start_time,
            attempt,
        })
    }

    pub fn is(&self, origin: Origin, key: &RunKey) -> bool {
        let is_it =
            |own: RunKey| own.job == key.job && (own.attempt == key.attempt || own.attempt == 0);
        self.start_time == key.start && self.key(origin).is_some_and(is_it)
    }
}
