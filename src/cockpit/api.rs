//! The routes that we use.

use std::collections::HashMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::answer::{self};
use crate::{
    cockpit::{
        Http, ServerSettings,
        answer::{Answer, Failure},
        request::{ATTEMPT, SCHEDULER, SCHEDULER_JOB_ID, SUBMIT_ID},
    },
    hardware::topology::Cluster,
    model::{Machine, Origin, RunKey},
};

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

pub trait Transport {
    /// A POST if there is a body, else a GET. `path` follows `/api/`.
    fn call(&mut self, path: &str, body: Option<&[u8]>) -> anyhow::Result<Reply>;
}

/// 1.3 and 1.4 take the same requests from us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Before15,
    From15,
}

/// A job as the server has it.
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
                (meta(SCHEDULER)? == origin.name() && submit_id == origin.submit_id())
                    .then(|| job.clone())?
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

pub struct Api<T> {
    transport: T,
    cluster: String,
    dialect: Option<Dialect>,
}

impl Api<Http> {
    pub fn connect(server: &ServerSettings) -> Self {
        Self::new(Http::new(server.clone()), server.cluster.clone())
    }
}

impl<T: Transport> Api<T> {
    pub fn new(transport: T, cluster: String) -> Self {
        Self {
            transport,
            cluster,
            dialect: None,
        }
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    fn call(&mut self, path: &str, body: Option<&[u8]>) -> Result<Reply, Failure> {
        let reply = self.transport.call(path, body);
        if !reply
            .as_ref()
            .is_ok_and(|reply| reply.status <= 500 && reply.status != 401)
        {
            // An upgrade takes the server down, and the next probe shows when it is back.
            self.forget_dialect();
        }
        reply.map_err(|cause| Failure::Outage(format!("{cause:#}")))
    }

    fn post(&mut self, path: &str, body: &impl Serialize) -> Result<Reply, Failure> {
        let body = serde_json::to_vec(body).map_err(|cause| Failure::Refused(cause.to_string()))?;
        self.call(path, Some(&body))
    }

    fn get<Body: DeserializeOwned>(&mut self, path: &str) -> Result<Body, Failure> {
        let reply = self.call(path, None)?;
        if reply.status != 200 || !reply.body.trim_start().starts_with('{') {
            return Err(answer::failure(&reply));
        }
        serde_json::from_str(&reply.body)
            .map_err(|cause| Failure::Later(format!("cannot read the answer to {path}: {cause}")))
    }

    /// There is no version route, but only 1.5 knows the state `boot_fail`.
    pub fn dialect(&mut self) -> Result<Dialect, Failure> {
        let dialect = match self.dialect {
            Some(dialect) => dialect,
            None => match self.get::<serde::de::IgnoredAny>(
                "jobs/?state=boot_fail&start-time=1-1&items-per-page=1",
            ) {
                Ok(_) => Dialect::From15,
                Err(Failure::Refused(_)) => Dialect::Before15,
                Err(failure) => return Err(Failure::Outage(failure.to_string())),
            },
        };
        Ok(*self.dialect.insert(dialect))
    }

    pub fn forget_dialect(&mut self) {
        self.dialect = None;
    }

    pub fn start_job(&mut self, body: &impl Serialize) -> Result<Answer, Failure> {
        answer::sort(&self.post("jobs/start_job/", body)?)
    }

    pub fn stop_job(&mut self, body: &impl Serialize) -> Result<Answer, Failure> {
        answer::sort(&self.post("jobs/stop_job/", body)?)
    }

    pub fn job(&mut self, row: i64) -> Result<ServerJob, Failure> {
        #[derive(Deserialize)]
        struct Found {
            #[serde(alias = "Meta")]
            meta: ServerJob,
        }
        self.get(&format!("jobs/{row}"))
            .map(|found: Found| found.meta)
    }

    /// One page holds them all, because pages shift while jobs start and stop.
    fn jobs(&mut self, filter: &str) -> Result<Vec<ServerJob>, Failure> {
        const PAGE: usize = 2_000_000;
        #[derive(Deserialize)]
        struct Page {
            jobs: Vec<ServerJob>,
        }
        let page: Page = self.get(&format!(
            "jobs/?cluster={}&items-per-page={PAGE}&{filter}",
            utf8_percent_encode(&self.cluster, NON_ALPHANUMERIC)
        ))?;
        if page.jobs.len() == PAGE {
            return Err(Failure::Later(format!(
                "the server lists more than {PAGE} jobs"
            )));
        }
        Ok(page.jobs)
    }

    /// Without their metadata.
    pub fn running_jobs(&mut self) -> Result<Vec<ServerJob>, Failure> {
        self.jobs("state=running")
    }

    pub fn jobs_started_at(&mut self, time: i64) -> Result<Vec<ServerJob>, Failure> {
        self.jobs(&format!("start-time={time}-{time}&with-metadata=true"))
    }

    /// Needs 1.5. The server answers 200 to any body that it can parse.
    pub fn report_machines(&mut self, machines: &[Machine]) -> Result<(), Failure> {
        let node = |machine: &Machine| {
            json!({
                "hostname": machine.host,
                "states": [machine.state.name()],
                "cpusAllocated": machine.cpus.used,
                "memoryAllocated": machine.memory_mb.used,
                "gpusAllocated": machine.gpus.used,
                "jobsRunning": machine.jobs,
            })
        };
        let body =
            json!({"cluster": self.cluster, "nodes": Vec::from_iter(machines.iter().map(node))});
        let reply = self.post("nodestate/", &body)?;
        if reply.status == 200 {
            Ok(())
        } else {
            Err(answer::failure(&reply))
        }
    }

    /// Whether the server knows a field that came with 1.4. It fails if the route is switched off.
    /// The request names no cluster, so nothing is stored.
    pub fn probe_start_route(&mut self) -> Result<bool, Failure> {
        let reply = self.post("jobs/start_job/", &json!({"footprint": {}}))?;
        if reply.status == 400 {
            Ok(!reply.body.contains("unknown field"))
        } else {
            Err(answer::failure(&reply))
        }
    }

    pub fn own_cluster(&mut self) -> Result<Cluster, Failure> {
        let cluster = self
            .clusters()?
            .into_iter()
            .find(|cluster| cluster.name == self.cluster);
        cluster.ok_or_else(|| Failure::Outage(format!("no such cluster: {}", self.cluster)))
    }

    pub fn clusters(&mut self) -> Result<Vec<Cluster>, Failure> {
        #[derive(Deserialize)]
        struct All {
            clusters: Vec<Cluster>,
        }
        self.get("clusters/").map(|all: All| all.clusters)
    }
}
