//! A strict stand-in for cc-backend's REST API, without the network.
//!
//! `tests/contract.rs` holds it to the behaviour of the real server.
#![allow(dead_code)]

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

pub const CLUSTER_JSON: &str = include_str!("../../examples/cluster.json");
/// It has the same hosts as `lab`.
pub const SECOND_CLUSTER: &str = "renamed";
const HOSTS: &str = "n01 n02 n03 n04 c01 s01 g01 g02 g03 g04 g05 g06 g07 g08 node01";

/// 1.3.1, 1.4.4 and 1.5.4
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V13,
    V14,
    V15,
}
use Version::*;

pub type Reply = (u16, String);
type Handled = Result<Reply, Reply>;

#[derive(Clone)]
pub struct Model {
    pub version: Version,
    pub cluster: Value,
    pub hosts: Vec<String>,
    /// The index is the database id less one.
    pub jobs: Vec<Job>,
    by_id: HashMap<i64, Vec<usize>>,
    pub node_states: Vec<Value>,
    pub nats_only: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub body: Value,
    /// In the job cache of 1.5, where only a stop finds it.
    pub cached: bool,
    pub deleted: bool,
}

pub fn error(status: u16, message: impl Into<String>) -> Reply {
    (
        status,
        json!({"status": status.to_string(), "error": message.into()}).to_string(),
    )
}

fn require(holds: bool, status: u16, message: &str) -> Result<(), Reply> {
    if holds {
        Ok(())
    } else {
        Err(error(status, message))
    }
}

fn int(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

/// `fields` is a list of `name:type`, where the type is i(nteger), s(tring), a(rray) or o(bject).
fn check_fields(object: &Value, fields: &str) -> Result<(), Reply> {
    let failed = |cause: String| error(400, format!("parsing request body failed: json: {cause}"));
    for (key, value) in object
        .as_object()
        .ok_or_else(|| failed("cannot unmarshal".into()))?
    {
        let kind = fields
            .split(' ')
            .find_map(|field| field.strip_prefix(key.as_str())?.strip_prefix(':'));
        let fits = match kind.ok_or_else(|| failed(format!("unknown field \"{key}\"")))? {
            _ if value.is_null() => true,
            "i" => value.is_i64(),
            "s" => value.is_string(),
            "a" => value.is_array(),
            _ => value.is_object(),
        };
        if !fits {
            return Err(failed(format!("cannot unmarshal into {key}")));
        }
    }
    Ok(())
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A line of InfluxDB's protocol with the one field `event`.
#[derive(Clone, Debug)]
pub struct Event {
    pub measurement: String,
    pub tags: BTreeMap<String, String>,
    pub body: Value,
    pub nanoseconds: i64,
}

impl Event {
    pub fn parse(line: &str) -> Option<Self> {
        let (head, rest) = line.split_once(" event=\"")?;
        let (field, time) = rest.trim_end().rsplit_once("\" ")?;
        let mut parts = head.split(',');
        let json: String = serde_json::from_str(&format!("\"{field}\"")).ok()?;
        Some(Self {
            measurement: parts.next()?.into(),
            tags: parts
                .map(|tag| {
                    tag.split_once('=')
                        .map(|(name, value)| (name.into(), value.into()))
                })
                .collect::<Option<_>>()?,
            body: serde_json::from_str(&json).ok()?,
            nanoseconds: time.parse().ok()?,
        })
    }
}

pub fn second_cluster() -> Value {
    let mut cluster: Value = serde_json::from_str(CLUSTER_JSON).unwrap();
    cluster["name"] = json!(SECOND_CLUSTER);
    cluster
}

impl Model {
    pub fn new(version: Version) -> Self {
        let (cluster, hosts) = (
            serde_json::from_str(CLUSTER_JSON).unwrap(),
            HOSTS.split(' ').map(String::from).collect(),
        );
        Self {
            version,
            cluster,
            hosts,
            jobs: Vec::new(),
            by_id: HashMap::new(),
            node_states: Vec::new(),
            nats_only: false,
        }
    }

    /// What the server's commit worker does every few minutes.
    pub fn commit_cache(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.cached = false);
    }

    /// `path` follows `/api/`.
    pub fn handle(&mut self, method: &str, path: &str, body: &[u8]) -> Reply {
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        let body = || {
            serde_json::from_slice(body)
                .map_err(|cause| error(400, format!("parsing request body failed: {cause}")))
        };
        let handled = match (method, route) {
            ("POST", "jobs/start_job/") if !self.nats_only => {
                body().and_then(|body| self.start(body))
            }
            ("POST", "jobs/stop_job/") if !self.nats_only => {
                body().and_then(|body| self.stop(&body))
            }
            ("DELETE", "jobs/delete_job/") => body().and_then(|body| self.delete(&body)),
            ("POST", "nodestate/") if self.version == V15 => {
                body().and_then(|body| self.take_node_states(body))
            }
            ("GET", "jobs/") => self.list(query),
            ("PATCH", _) if route.starts_with("jobs/edit_meta/") => {
                body().and_then(|body| self.edit_meta(&route[15..], &body))
            }
            ("POST", _) if route.starts_with("jobs/tag_job/") => {
                body().and_then(|body| self.tag(&route[13..], &body))
            }
            ("GET", "clusters/") => Ok((
                200,
                json!({"clusters": [self.cluster, second_cluster()]}).to_string(),
            )),
            ("GET", _) if route.starts_with("jobs/") => self.show(&route[5..]),
            _ if self.version == V15 => Err(error(404, "the requested endpoint does not exist")),
            _ => Err((404, "404 page not found".into())),
        };
        handled.unwrap_or_else(|refusal| refusal)
    }

    /// In NATS mode. Nothing is answered, and a bad line ends its message.
    pub fn hear(&mut self, message: &str) {
        for event in message
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map_while(Event::parse)
        {
            match event.tags.get("function").map(String::as_str) {
                Some("start_job") if self.start(event.body.clone()).is_ok() => {
                    self.jobs.last_mut().unwrap().body["tags"] = json!([])
                }
                Some("stop_job") => _ = self.stop(&event.body),
                _ => {}
            }
        }
    }

    fn knows_state(&self, state: &str) -> bool {
        let own = if self.version == V15 {
            "boot_fail deadline node_fail pending suspended"
        } else {
            "stopped"
        };
        format!("running completed failed cancelled timeout preempted out_of_memory {own}")
            .split(' ')
            .any(|known| known == state)
    }

    /// The jobs with the cluster and id that a request names.
    fn rows(&self, request: &Value) -> impl Iterator<Item = usize> {
        self.by_id
            .get(&int(&request["jobId"]))
            .into_iter()
            .flatten()
            .copied()
            .filter(|&row| {
                !self.jobs[row].deleted && self.jobs[row].body["cluster"] == request["cluster"]
            })
    }

    fn check_start(&self, job: &Value) -> Result<(), Reply> {
        let own = [
            "exclusive:i",
            "exclusive:i footprint:o",
            "shared:s footprint:o subCluster:s jobState:s duration:i energy:i energyFootprint:o concurrentJobs:o statistics:o",
        ][self.version as usize];
        let common = "jobId:i arrayJobId:i cluster:s user:s project:s partition:s startTime:i walltime:i numNodes:i \
                      numHwthreads:i numAcc:i resources:a metaData:o tags:a monitoringStatus:i";
        check_fields(job, &format!("{common} {own}"))?;
        each(&job["resources"])
            .try_for_each(|node| check_fields(node, "hostname:s hwthreads:a accelerators:a"))?;
        each(&job["tags"]).try_for_each(|tag| check_fields(tag, "type:s name:s scope:s"))?;
        let mut meta = job["metaData"].as_object().into_iter().flatten();
        require(
            meta.all(|(_, value)| value.is_string()),
            400,
            "parsing request body failed: json: cannot unmarshal",
        )?;
        let cluster = job["cluster"].as_str().unwrap_or_default();
        require(
            self.cluster["name"] == cluster || cluster == SECOND_CLUSTER,
            400,
            &format!("no such cluster: {cluster}"),
        )?;
        let host = job["resources"][0]["hostname"]
            .as_str()
            .ok_or_else(|| error(400, "job without any resources/hosts"))?;
        let known = self.hosts.iter().any(|known| known == host);
        require(
            known,
            400,
            &format!("no subcluster found for cluster {cluster} and host {host}"),
        )?;
        require(
            job["user"].as_str().is_some_and(|user| !user.is_empty()),
            400,
            "'resources' and 'user' should not be empty",
        )?;
        let counts = int(&job["numAcc"]) >= 0
            && int(&job["numHwthreads"]) >= 0
            && int(&job["numNodes"]) >= 1;
        require(
            counts,
            400,
            "'numNodes', 'numAcc' or 'numHWThreads' invalid",
        )?;
        require(
            each(&job["resources"]).count() as i64 == int(&job["numNodes"]),
            400,
            "len(resources) does not equal numNodes",
        )
    }

    fn start(&mut self, mut job: Value) -> Handled {
        self.check_start(&job)?;
        for row in self.rows(&job) {
            let gap = int(&job["startTime"]) - int(&self.jobs[row].body["startTime"]);
            let exists = format!(
                "a job with that jobId, cluster and startTime already exists: dbid: {}",
                row + 1
            );
            if self.jobs[row].cached {
                require(
                    gap != 0,
                    500,
                    "insert into database failed: UNIQUE constraint failed: job_cache.job_id",
                )?;
            } else {
                require(gap >= 86_400, 422, &exists)?;
            }
        }
        let shared = job["shared"].as_str().unwrap_or("none");
        let in_range = (0..=2).contains(&int(&job["exclusive"]))
            && ["none", "single_user", "multi_user"].contains(&shared);
        require(
            in_range,
            500,
            "insert into database failed: CHECK constraint failed",
        )?;
        let row = self.jobs.len();
        (job["id"], job["jobState"], job["duration"]) =
            (json!(row + 1), json!("running"), json!(0));
        self.by_id.entry(int(&job["jobId"])).or_default().push(row);
        self.jobs.push(Job {
            cached: self.version == V15 && each(&job["tags"]).count() == 0,
            deleted: false,
            body: job,
        });
        Ok((
            201,
            if self.version == V13 {
                json!({"id": row + 1})
            } else {
                json!({"msg": "success"})
            }
            .to_string(),
        ))
    }

    fn find(&self, request: &Value, status: u16) -> Result<usize, Reply> {
        self.rows(request)
            .find(|&row| self.jobs[row].body["startTime"] == request["startTime"])
            .ok_or_else(|| error(status, "finding job failed: sql: no rows in result set"))
    }

    fn stop(&mut self, request: &Value) -> Handled {
        check_fields(
            request,
            "jobId:i cluster:s startTime:i stopTime:i jobState:s",
        )?;
        let row = self.find(request, if self.version == V15 { 404 } else { 422 })?;
        let (was, duration) = (
            &self.jobs[row].body["jobState"],
            int(&request["stopTime"]) - int(&request["startTime"]),
        );
        if self.version == V13 {
            let message =
                "stopTime must be larger than startTime and only running jobs can be stopped";
            require(was == "running" && duration > 0, 400, message)?;
        }
        require(
            was == "running",
            422,
            &format!(
                "job has already been stopped (state is: {})",
                was.as_str().unwrap()
            ),
        )?;
        require(
            duration >= 0,
            400,
            "stopTime must be larger/equal than startTime",
        )?;
        let state = request["jobState"].as_str().unwrap_or("completed");
        require(
            self.knows_state(state),
            400,
            if self.version == V13 {
                "invalid job state"
            } else {
                "invalid requested job state"
            },
        )?;
        let job = &mut self.jobs[row];
        (job.body["jobState"], job.body["duration"], job.cached) =
            (json!(state), json!(duration), false);
        Ok((200, job.body.to_string()))
    }

    fn delete(&mut self, request: &Value) -> Handled {
        let row = self.find(request, 422)?;
        require(
            !self.jobs[row].cached,
            422,
            "finding job failed: sql: no rows in result set",
        )?;
        self.jobs[row].deleted = true;
        Ok((200, json!({"msg": "deleted"}).to_string()))
    }

    fn tag(&mut self, id: &str, tags: &Value) -> Handled {
        self.show(id)?;
        let job = &mut self.jobs[id.parse::<usize>().unwrap() - 1].body;
        job["tags"] = each(&job["tags"]).chain(each(tags)).cloned().collect();
        Ok((200, job.to_string()))
    }

    fn edit_meta(&mut self, id: &str, request: &Value) -> Handled {
        self.show(id)
            .map_err(|_| error(404, "finding job failed: sql: no rows in result set"))?;
        check_fields(request, "key:s value:s")?;
        let job = &mut self.jobs[id.parse::<usize>().unwrap() - 1].body;
        job["metaData"][request["key"].as_str().unwrap_or_default()] = request["value"].clone();
        // The database has it by now. Without metrics a job that has ended has no archive.
        require(
            job["jobState"] == "running" || job["monitoringStatus"] == 3,
            500,
            "updating metadata failed: no such file or directory",
        )?;
        Ok((200, job.to_string()))
    }

    fn show(&self, id: &str) -> Handled {
        let job = id
            .parse::<usize>()
            .ok()
            .and_then(|id| self.jobs.get(id.checked_sub(1)?))
            .filter(|job| !job.cached && !job.deleted);
        let mut job = job
            .ok_or_else(|| {
                error(
                    422,
                    "finding job with db id failed: sql: no rows in result set",
                )
            })?
            .body
            .clone();
        if self.version < V15 {
            job["startTime"] = json!(
                jiff::Timestamp::from_second(int(&job["startTime"]))
                    .unwrap()
                    .to_string()
            );
        }
        Ok((200, json!({"Meta": job, "Data": null}).to_string()))
    }

    fn list(&self, query: &str) -> Handled {
        let mut jobs: Vec<&Value> = self
            .jobs
            .iter()
            .filter(|job| !job.cached && !job.deleted)
            .map(|job| &job.body)
            .collect();
        let (mut items, mut number, mut with_metadata) = (25, 1, false);
        for (key, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            match key {
                "state" => {
                    require(
                        self.knows_state(value),
                        400,
                        "invalid query parameter value: state",
                    )?;
                    jobs.retain(|job| job["jobState"] == value);
                }
                "cluster" => jobs.retain(|job| job["cluster"] == value),
                "start-time" => {
                    let (from, to) = value.split_once('-').unwrap();
                    jobs.retain(|job| {
                        (from.parse().unwrap()..=to.parse().unwrap())
                            .contains(&int(&job["startTime"]))
                    });
                }
                "items-per-page" => items = value.parse().unwrap(),
                "page" => number = value.parse().unwrap(),
                "with-metadata" => with_metadata = true,
                _ => return Err(error(400, format!("invalid query parameter: {key}"))),
            }
        }
        jobs.sort_by_key(|job| -int(&job["startTime"]));
        let mut page: Vec<Value> = jobs
            .into_iter()
            .skip((number - 1) * items)
            .take(items)
            .cloned()
            .collect();
        page.iter_mut()
            .filter(|_| !with_metadata)
            .for_each(|job| _ = job.as_object_mut().unwrap().remove("metaData"));
        Ok((
            200,
            json!({"jobs": page, "items": items, "page": number}).to_string(),
        ))
    }

    fn take_node_states(&mut self, request: Value) -> Handled {
        check_fields(&request, "cluster:s nodes:a")?;
        let fields =
            "hostname:s states:a cpusAllocated:i memoryAllocated:i gpusAllocated:i jobsRunning:i";
        each(&request["nodes"]).try_for_each(|node| check_fields(node, fields))?;
        self.node_states.push(request);
        Ok((200, String::new()))
    }
}
