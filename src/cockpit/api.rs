//! The routes that we use.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Answer, Broker, Connection, Failure, Method, OutageCause, Reply, Request, ServerJob, Start,
    Stop, Transport,
    answer::{self, Expected},
    nats_mode::{self, Misses},
};
use crate::{
    config::Server,
    hardware::topology::ClusterDescription,
    model::{Machine, Tag},
};

/// 1.3 and 1.4 take the same requests from us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Before15,
    From15,
}

/// How the server takes starts and stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Rest,
    Nats,
}

/// One for each request, up to the last that was sent.
pub type Answers = Vec<Result<Answer, Failure>>;

/// A listing of the jobs that have started in one second.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Second<'a> {
    pub cluster: &'a str,
    pub time: i64,
    pub with_metadata: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum States {
    All,
    /// The server reads no archive for these, so one that is unreadable cannot fail the listing.
    Running,
}

const MOST_JOBS: usize = 2_000_000;
const START_ROUTE: &str = "jobs/start_job/";
const STOP_ROUTE: &str = "jobs/stop_job/";

fn listing_path(cluster: &str, length: usize, filter: &str) -> String {
    let cluster = utf8_percent_encode(cluster, NON_ALPHANUMERIC);
    format!("jobs/?cluster={cluster}&items-per-page={length}&{filter}")
}

/// Anything but the expected JSON is not the server's answer.
fn body_of<Body: DeserializeOwned>(reply: &Reply) -> Result<Body, Failure> {
    match serde_json::from_str(&reply.body) {
        Ok(body) if reply.status == 200 => Ok(body),
        _ => Err(answer::failure(reply)),
    }
}

fn json_of(body: &impl Serialize) -> Vec<u8> {
    // None of our types has a key or a number that JSON lacks.
    serde_json::to_vec(body).unwrap_or_default()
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
    way: Option<Way>,
    pub(super) misses: Misses,
}

impl Api<Connection> {
    pub fn connect(server: &Server) -> Self {
        Self::new(Connection::new(server), server.cluster.clone())
    }
}

impl<T: Transport> Api<T> {
    pub fn new(transport: T, cluster: String) -> Self {
        Self {
            transport,
            cluster,
            dialect: None,
            way: None,
            misses: Misses::default(),
        }
    }

    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    pub fn broker(&mut self) -> Option<&mut dyn Broker> {
        self.transport.broker()
    }

    fn heed(&mut self, reply: &Result<Reply, Failure>) {
        if !reply
            .as_ref()
            .is_ok_and(|reply| reply.status <= 500 && !matches!(reply.status, 401 | 429))
        {
            // An upgrade takes the server down, and the next probe shows when it is back.
            self.forget_dialect();
        }
    }

    fn call(&mut self, request: Request) -> Result<Reply, Failure> {
        let reply = self.transport.call(request);
        self.heed(&reply);
        reply
    }

    fn call_all(&mut self, requests: &[Request]) -> Vec<Result<Reply, Failure>> {
        if requests.is_empty() {
            return Vec::new();
        }
        let replies = self.transport.call_all(requests);
        for reply in &replies {
            self.heed(reply);
        }
        replies
    }

    fn send(
        &mut self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Reply, Failure> {
        self.call(Request {
            method,
            path,
            body: &json_of(body),
        })
    }

    fn get<Body: DeserializeOwned>(&mut self, path: &str) -> Result<Body, Failure> {
        body_of(&self.call(Request {
            method: Method::Get,
            path,
            body: &[],
        })?)
    }

    fn sort(
        &mut self,
        request: Request,
        mut reply: Reply,
        expected: Expected,
    ) -> Result<Answer, Failure> {
        // A firewall may dislike one job's script. Then a harmless request gets through, and this one still does not.
        if reply.status == 403 && self.probe_start_route().is_ok() {
            reply = self.call(request)?;
            if reply.status == 403 {
                return Err(answer::refusal_of_body(&reply));
            }
        }
        let answer = answer::sort(&reply, expected);
        if let Err(Failure::Outage(OutageCause::RouteMissing, _)) = answer {
            self.way = None;
        }
        answer
    }

    fn post_all<Body: Serialize>(
        &mut self,
        path: &str,
        bodies: &[Body],
        expected: fn(&Body) -> Expected,
    ) -> Answers {
        let jsons = Vec::from_iter(bodies.iter().map(json_of));
        let requests = Vec::from_iter(jsons.iter().map(|body| Request {
            method: Method::Post,
            path,
            body,
        }));
        let mut answers = Vec::new();
        for (index, reply) in self.call_all(&requests).into_iter().enumerate() {
            answers.push(
                reply.and_then(|reply| self.sort(requests[index], reply, expected(&bodies[index]))),
            );
        }
        answers
    }

    /// It is NATS only if we have a broker.
    pub fn way(&mut self) -> Result<Way, Failure> {
        let way = match (self.way, self.transport.broker()) {
            (Some(way), _) => way,
            (None, None) => Way::Rest,
            (None, Some(broker)) if broker.settings().is_the_only_way => Way::Nats,
            (None, Some(_)) => match self.probe_start_route() {
                Ok(_) => Way::Rest,
                Err(Failure::Outage(OutageCause::RouteMissing, _)) => Way::Nats,
                Err(failure) => return Err(failure),
            },
        };
        self.way = Some(way);
        Ok(way)
    }

    /// Fails unless the server answers, and the broker too if jobs go that way.
    pub fn probe(&mut self) -> Result<Way, Failure> {
        self.dialect()?;
        let way = self.way()?;
        if let (Way::Nats, Some(broker)) = (way, self.broker()) {
            broker.longest_message()?;
        }
        Ok(way)
    }

    /// How many runs are best sent together.
    pub fn wave_length(&self, way: Way) -> usize {
        match way {
            Way::Rest => self.transport.wave_length(),
            Way::Nats => nats_mode::WAVE_LENGTH,
        }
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
        self.way = None;
    }

    pub fn start_jobs(&mut self, starts: &[Start]) -> Answers {
        let answers = match self.way() {
            Ok(Way::Rest) => Ok(self.post_all(START_ROUTE, starts, |_| Expected::Started)),
            Ok(Way::Nats) => self.publish_starts(starts),
            Err(failure) => Err(failure),
        };
        answers.unwrap_or_else(|failure| vec![Err(failure)])
    }

    pub fn stop_jobs(&mut self, stops: &[Stop]) -> Answers {
        let answers = match self.way() {
            Ok(Way::Rest) => Ok(self.post_all(STOP_ROUTE, stops, |stop| Expected::Stopped {
                job_id: stop.job_id,
            })),
            Ok(Way::Nats) => self.publish_stops(stops),
            Err(failure) => Err(failure),
        };
        answers.unwrap_or_else(|failure| vec![Err(failure)])
    }

    pub fn add_tags(&mut self, job: &ServerJob, tags: &[Tag]) -> Result<(), Failure> {
        body_of::<ServerJob>(&self.send(
            Method::Post,
            &format!("jobs/tag_job/{}", job.row),
            &tags,
        )?)
        .map(drop)
    }

    /// Not by its row, which the server may give to another job once this one is gone.
    pub fn delete_job(&mut self, job: &ServerJob) -> Result<Answer, Failure> {
        let body =
            json!({"jobId": job.job_id, "cluster": job.cluster, "startTime": job.start_time});
        let request = Request {
            method: Method::Delete,
            path: "jobs/delete_job/",
            body: &json_of(&body),
        };
        let reply = self.call(request)?;
        self.sort(request, reply, Expected::Deleted)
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
        let page: Page = self.get(&listing_path(cluster, length, filter))?;
        Ok(page.jobs)
    }

    /// One page holds them all, because pages shift while jobs start and stop.
    fn jobs(&mut self, cluster: &str, filter: &str) -> Result<Vec<ServerJob>, Failure> {
        let jobs = self.page(cluster, MOST_JOBS, filter)?;
        if jobs.len() == MOST_JOBS {
            return Err(Failure::later(format!(
                "the server lists more than {MOST_JOBS} jobs"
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

    /// One listing for each, up to the last that was asked for.
    pub fn jobs_started_in(
        &mut self,
        seconds: &[Second],
        states: States,
    ) -> Vec<Result<Vec<ServerJob>, Failure>> {
        let state = if states == States::Running {
            "state=running&"
        } else {
            ""
        };
        let path = |&Second {
                        cluster,
                        time,
                        with_metadata,
                    }: &Second| {
            let metadata = if with_metadata {
                "&with-metadata=true"
            } else {
                ""
            };
            listing_path(
                cluster,
                MOST_JOBS,
                &format!("{state}start-time={time}-{time}{metadata}"),
            )
        };
        let paths = Vec::from_iter(seconds.iter().map(path));
        let requests = Vec::from_iter(paths.iter().map(|path| Request {
            method: Method::Get,
            path,
            body: &[],
        }));
        self.call_all(&requests)
            .into_iter()
            .map(|reply| Ok(body_of::<Page>(&reply?)?.jobs))
            .collect()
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
        let reply = self.send(Method::Post, START_ROUTE, &json!({"footprint": {}}))?;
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
