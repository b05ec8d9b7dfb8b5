//! The routes that we use.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Answer, Failure, Http, Method, OutageCause, Reply, Request, ServerJob, Transport, answer,
    answer::Expected,
};
use crate::{config::Server, hardware::topology::ClusterDescription, model::Machine};

/// 1.3 and 1.4 take the same requests from us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Before15,
    From15,
}

pub enum Edit {
    Confirmed,
    InDoubt(String),
}

#[derive(Deserialize)]
struct Page {
    jobs: Vec<ServerJob>,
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

    fn call(&mut self, method: Method, path: &str, body: &[u8]) -> Result<Reply, Failure> {
        let reply = self.transport.call(Request { method, path, body });
        if !reply
            .as_ref()
            .is_ok_and(|reply| reply.status <= 500 && !matches!(reply.status, 401 | 429))
        {
            // An upgrade takes the server down, and the next probe shows when it is back.
            self.forget_dialect();
        }
        reply
    }

    fn send(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Reply, Failure> {
        let body = serde_json::to_vec(body).map_err(|cause| Failure::Refused(cause.to_string()))?;
        self.call(method, path, &body)
    }

    /// Anything but the expected JSON is not the server's answer.
    fn get<Body: DeserializeOwned>(&mut self, path: &str) -> Result<Body, Failure> {
        let reply = self.call(Method::Get, path, &[])?;
        match serde_json::from_str(&reply.body) {
            Ok(body) if reply.status == 200 => Ok(body),
            _ => Err(answer::failure(&reply)),
        }
    }

    fn change_job(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
        expected: Expected,
    ) -> Result<Answer, Failure> {
        let mut reply = self.send(method, path, body)?;
        // A firewall may dislike one job's script. Then a harmless request gets through, and this one still does not.
        if reply.status == 403 && self.probe_start_route().is_ok() {
            reply = self.send(method, path, body)?;
            if reply.status == 403 {
                return Err(answer::refusal_of_body(&reply));
            }
        }
        answer::sort(&reply, expected)
    }

    pub fn dialect(&mut self) -> Result<Dialect, Failure> {
        if let Some(dialect) = self.dialect {
            return Ok(dialect);
        }
        // There is no version route, but only 1.5 knows the state `boot_fail`.
        let probe = "jobs/?state=boot_fail&start-time=1-1&items-per-page=1";
        let dialect = match self.get::<Page>(probe) {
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
        self.change_job(Method::Post, "jobs/start_job/", body, Expected::Started)
    }

    pub fn stop_job(&mut self, job_id: i64, body: &impl Serialize) -> Result<Answer, Failure> {
        self.change_job(
            Method::Post,
            "jobs/stop_job/",
            body,
            Expected::Stopped { job_id },
        )
    }

    /// Not by its row, which the server may give to another job once this one is gone.
    pub fn delete_job(&mut self, job: &ServerJob) -> Result<Answer, Failure> {
        let body =
            json!({"jobId": job.job_id, "cluster": job.cluster, "startTime": job.start_time});
        self.change_job(Method::Delete, "jobs/delete_job/", &body, Expected::Deleted)
    }

    /// Only reading the job again shows whether it has worked: the server answers 500 if it has
    /// changed its database, and finds no archive to change too.
    pub fn edit_metadata(
        &mut self,
        job: &ServerJob,
        key: &str,
        value: &str,
    ) -> Result<Edit, Failure> {
        let reply = self.send(
            Method::Patch,
            &format!("jobs/edit_meta/{}", job.row),
            &json!({"key": key, "value": value}),
        )?;
        Ok(
            match serde_json::from_str::<serde_json::Value>(&reply.body) {
                Ok(edited) if reply.status == 200 && edited["metaData"][key] == value => {
                    Edit::Confirmed
                }
                _ => Edit::InDoubt(answer::summary(&reply)),
            },
        )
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

    fn page(
        &mut self,
        cluster: &str,
        length: usize,
        filter: &str,
    ) -> Result<Vec<ServerJob>, Failure> {
        let cluster = utf8_percent_encode(cluster, NON_ALPHANUMERIC);
        let page: Page = self.get(&format!(
            "jobs/?cluster={cluster}&items-per-page={length}&{filter}"
        ))?;
        Ok(page.jobs)
    }

    /// One page holds them all, because pages shift while jobs start and stop.
    fn jobs(&mut self, cluster: &str, filter: &str) -> Result<Vec<ServerJob>, Failure> {
        const MOST: usize = 2_000_000;
        let jobs = self.page(cluster, MOST, filter)?;
        if jobs.len() == MOST {
            return Err(Failure::later(format!(
                "the server lists more than {MOST} jobs"
            )));
        }
        Ok(jobs)
    }

    /// Without their metadata.
    pub fn running_jobs(&mut self, cluster: &str) -> Result<Vec<ServerJob>, Failure> {
        self.jobs(cluster, "state=running")
    }

    /// Without their metadata. Both ends count.
    pub fn jobs_started_between(
        &mut self,
        cluster: &str,
        first: i64,
        last: i64,
    ) -> Result<Vec<ServerJob>, Failure> {
        self.jobs(cluster, &format!("start-time={first}-{last}"))
    }

    pub fn jobs_started_at(&mut self, cluster: &str, time: i64) -> Result<Vec<ServerJob>, Failure> {
        self.jobs(
            cluster,
            &format!("start-time={time}-{time}&with-metadata=true"),
        )
    }

    pub fn latest_jobs(&mut self, count: usize) -> Result<Vec<ServerJob>, Failure> {
        self.page(&self.cluster.clone(), count, "with-metadata=true")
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
        let reply = self.send(Method::Post, "nodestate/", &body)?;
        if reply.status == 200 && reply.body.trim().is_empty() {
            Ok(())
        } else {
            Err(answer::failure(&reply))
        }
    }

    /// Whether the server knows a field that came with 1.4. It fails if the route is switched off.
    /// The request names no cluster, so nothing is stored.
    pub fn probe_start_route(&mut self) -> Result<bool, Failure> {
        let reply = self.send(Method::Post, "jobs/start_job/", &json!({"footprint": {}}))?;
        if reply.status == 400 && answer::server_error(&reply).is_some() {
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
