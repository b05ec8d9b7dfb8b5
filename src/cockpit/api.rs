//! The routes that we use.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::{Answer, Failure, Http, OutageCause, Reply, ServerJob, Transport, answer};
use crate::{config::Server, hardware::topology::ClusterDescription, model::Machine};

/// 1.3 and 1.4 take the same requests from us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Before15,
    From15,
}

pub struct Api<T> {
    transport: T,
    cluster: String,
    dialect: Option<Dialect>,
}

impl Api<Http> {
    pub fn connect(server: &Server) -> Self {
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
        reply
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
            .map_err(|cause| Failure::later(format!("cannot read the answer to {path}: {cause}")))
    }

    pub fn dialect(&mut self) -> Result<Dialect, Failure> {
        if let Some(dialect) = self.dialect {
            return Ok(dialect);
        }
        // There is no version route, but only 1.5 knows the state `boot_fail`.
        let probe = "jobs/?state=boot_fail&start-time=1-1&items-per-page=1";
        let dialect = match self.get::<IgnoredAny>(probe) {
            Ok(_) => Dialect::From15,
            Err(Failure::Refused(_)) => Dialect::Before15,
            Err(Failure::Later(_, message)) => {
                return Err(Failure::Outage(OutageCause::OtherAnswer, message));
            }
            Err(outage) => return Err(outage),
        };
        self.dialect = Some(dialect);
        Ok(dialect)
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
            return Err(Failure::later(format!(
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

    pub fn own_cluster(&mut self) -> Result<ClusterDescription, Failure> {
        let cluster = self
            .clusters()?
            .into_iter()
            .find(|cluster| cluster.name == self.cluster);
        cluster.ok_or_else(|| {
            Failure::Outage(
                OutageCause::UnknownCluster,
                format!("no such cluster: {}", self.cluster),
            )
        })
    }

    pub fn clusters(&mut self) -> Result<Vec<ClusterDescription>, Failure> {
        #[derive(Deserialize)]
        struct All {
            clusters: Vec<ClusterDescription>,
        }
        self.get("clusters/").map(|all: All| all.clusters)
    }
}
