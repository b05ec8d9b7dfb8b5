//! A strict stand-in for cc-backend's REST API, without the network.
//!
//! `tests/contract.rs` holds it to the behaviour of the real server.
#![allow(dead_code)]

#[path = "metrics.rs"]
pub mod metrics;

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

pub const CLUSTER_JSON: &str = include_str!("../../examples/cluster.json");
/// It has the same hosts as `lab`.
pub const SECOND_CLUSTER: &str = "renamed";
/// What the application tagger looks for in a script, here and on a real server under test.
pub const APPLICATION: &str = "gromacs";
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
    /// In the order of their starts' arrival.
    pub jobs: Vec<Job>,
    by_id: HashMap<i64, Vec<usize>>,
    /// The positions in `jobs` by database row.
    rows: BTreeMap<i64, usize>,
    pub store: metrics::Store,
    /// The jobs that wait for the archiver, each with the metadata that it had at its stop.
    to_archive: Vec<(usize, Value)>,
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

fn is_same_tag(a: &Value, b: &Value) -> bool {
    (&a["type"], &a["name"]) == (&b["type"], &b["name"])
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
            rows: BTreeMap::new(),
            store: metrics::Store::default(),
            to_archive: Vec::new(),
            node_states: Vec::new(),
            nats_only: false,
        }
    }

    /// What the server's commit worker does every few minutes, with the application tagger. The archiver works meanwhile.
    pub fn commit_cache(&mut self) {
        for position in 0..self.jobs.len() {
            if self.jobs[position].cached && !self.jobs[position].deleted {
                self.insert(position);
                let job = &mut self.jobs[position].body;
                if job["metaData"]["jobScript"]
                    .as_str()
                    .is_some_and(|script| script.contains(APPLICATION))
                {
                    job["tags"] = json!([{"type": "app", "name": APPLICATION, "scope": "global"}]);
                }
            }
        }
        for (position, meta_data) in std::mem::take(&mut self.to_archive) {
            self.archive(position, meta_data);
        }
    }

    /// The job class tagger writes back the metadata that the archiver has read.
    fn archive(&mut self, position: usize, meta_data: Value) {
        let job = &mut self.jobs[position].body;
        let Some(statistics) = self.store.statistics(job) else {
            return job["monitoringStatus"] = json!(2);
        };
        if statistics["acc_utilization"]["avg"]
            .as_f64()
            .is_some_and(|load| load < 20.0)
        {
            let class = json!({"type": "jobClass", "name": "idlegpu", "scope": "global"});
            job["tags"] = each(&job["tags"]).cloned().chain([class]).collect();
            job["metaData"] = meta_data;
            job["metaData"]["message"] = json!("The GPUs were idle.");
        }
        (job["statistics"], job["monitoringStatus"]) = (statistics, json!(3));
    }

    /// The row is one above the highest that is in use.
    fn insert(&mut self, position: usize) {
        while self
            .rows
            .last_key_value()
            .is_some_and(|(_, &last)| self.jobs[last].deleted)
        {
            self.rows.pop_last();
        }
        let row = self.rows.last_key_value().map_or(1, |(row, _)| row + 1);
        self.rows.insert(row, position);
        self.jobs[position].cached = false;
        self.jobs[position].body["id"] = json!(row);
    }

    fn job_at(&mut self, row: &str, status: u16) -> Result<&mut Value, Reply> {
        let position = row.parse().ok().and_then(|row| self.rows.get(&row));
        let job = position.map(|&position| &mut self.jobs[position]);
        let missing = || {
            error(
                status,
                "finding job with db id failed: sql: no rows in result set",
            )
        };
        Ok(&mut job.filter(|job| !job.deleted).ok_or_else(missing)?.body)
    }

    /// `path` follows `/api/`.
    pub fn handle(&mut self, method: &str, path: &str, body: &[u8]) -> Reply {
        let (route, query) = path.split_once('?').unwrap_or((path, ""));
        if route == "write" {
            self.store.write(str::from_utf8(body).unwrap());
            return (200, String::new());
        }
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
            ("DELETE", _) if route.starts_with("jobs/tag_job/") => {
                body().and_then(|body| self.untag(&route[13..], &body))
            }
            ("DELETE", _) if route.starts_with("jobs/delete_job_before/") => {
                self.retain(&route[23..], query)
            }
            ("POST", _)
                if route
                    .strip_prefix("jobs/")
                    .is_some_and(|row| row.parse::<i64>().is_ok()) =>
            {
                body().and_then(|body| self.plots(&route[5..], &body))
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

    /// Only `nodeMetricsList`, with its arguments in the variables. Every node counts as one that has had a state.
    pub fn answer_query(&self, body: &[u8], is_support: bool) -> Value {
        if !is_support {
            return json!({"errors": [{"message": "you need to be administrator or support staff for this query"}], "data": null});
        }
        let asked = &serde_json::from_slice::<Value>(body).unwrap()["variables"];
        let time = |name: &str| {
            asked[name]
                .as_str()
                .unwrap()
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_second()
        };
        let kind = each(&self.cluster["subClusters"])
            .find(|kind| kind["name"] == asked["kind"])
            .unwrap();
        let ids = match asked["scope"].as_str().unwrap() {
            "accelerator" => Vec::from_iter(
                each(&kind["topology"]["accelerators"])
                    .map(|card| card["id"].as_str().unwrap().to_owned()),
            ),
            _ => each(&kind["topology"]["node"])
                .map(Value::to_string)
                .collect(),
        };
        let item = |host: &String| {
            let plot = |name: &Value| {
                let series =
                    self.store
                        .window(name.as_str().unwrap(), host, &ids, time("from")..time("to"));
                json!({"name": name, "metric": {"timestep": metrics::TIMESTEP, "series": series}})
            };
            json!({"host": host, "metrics": Value::from_iter(each(&asked["metrics"]).map(plot))})
        };
        json!({"data": {"nodeMetricsList": {"items": Value::from_iter(self.hosts.iter().map(item))}}})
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
    fn namesakes(&self, request: &Value) -> impl Iterator<Item = usize> {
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
        let namesakes = Vec::from_iter(self.namesakes(&job).map(|position| &self.jobs[position]));
        let gap = |other: &Job| int(&job["startTime"]) - int(&other.body["startTime"]);
        if let Some(holder) = namesakes
            .iter()
            .find(|other| !other.cached && gap(other) < 86_400)
        {
            let row = &holder.body["id"];
            return Err(error(
                422,
                format!("a job with that jobId, cluster and startTime already exists: dbid: {row}"),
            ));
        }
        let is_cached = self.version == V15 && each(&job["tags"]).count() == 0;
        let twin = namesakes
            .iter()
            .find(|other| gap(other) == 0)
            .map(|other| other.cached);
        require(
            !is_cached || twin.is_none(),
            500,
            "insert into database failed: UNIQUE constraint failed: job_cache.job_id",
        )?;
        let shared = job["shared"].as_str().unwrap_or("none");
        let in_range = (0..=2).contains(&int(&job["exclusive"]))
            && ["none", "single_user", "multi_user"].contains(&shared);
        require(
            in_range,
            500,
            "insert into database failed: CHECK constraint failed",
        )?;
        // The commit ignores a copy that has a twin in the table by then.
        for position in Vec::from_iter(self.namesakes(&job)) {
            self.jobs[position].deleted |=
                self.jobs[position].body["startTime"] == job["startTime"];
        }
        let position = self.jobs.len();
        (job["jobState"], job["duration"]) = (json!("running"), json!(0));
        self.by_id
            .entry(int(&job["jobId"]))
            .or_default()
            .push(position);
        self.jobs.push(Job {
            cached: true,
            deleted: false,
            body: job,
        });
        if !is_cached {
            self.insert(position);
        }
        Ok((
            201,
            if self.version == V13 {
                json!({"id": self.jobs[position].body["id"]})
            } else {
                json!({"msg": "success"})
            }
            .to_string(),
        ))
    }

    fn find(&self, request: &Value, status: u16) -> Result<usize, Reply> {
        self.namesakes(request)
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
        if self.jobs[row].cached {
            self.insert(row);
        }
        let job = &mut self.jobs[row].body;
        (job["jobState"], job["duration"]) = (json!(state), json!(duration));
        self.to_archive.push((row, job["metaData"].clone()));
        Ok((200, job.to_string()))
    }

    /// Deletes as the server's retention does.
    fn retain(&mut self, time: &str, query: &str) -> Handled {
        let is_a_users = |tag: &Value| tag["type"] != "app" && tag["type"] != "jobClass";
        for job in self.jobs.iter_mut().filter(|job| !job.cached) {
            let is_spared = query == "omit-tagged=user" && each(&job.body["tags"]).any(is_a_users);
            job.deleted |= int(&job.body["startTime"]) < time.parse().unwrap() && !is_spared;
        }
        Ok((200, json!({"msg": "Successfully deleted"}).to_string()))
    }

    fn plots(&mut self, row: &str, metrics: &Value) -> Handled {
        let job = self.job_at(row, 422)?.clone();
        let stop = int(&job["startTime"]) + int(&job["duration"]);
        let mut all = self.store.series(
            &job,
            if job["jobState"] == "running" {
                i64::MAX
            } else {
                stop
            },
        );
        all.retain(|name, _| each(metrics).any(|wanted| wanted == name));
        if job["jobState"] == "running" && job["numNodes"] == 1 {
            all.remove("acc_utilization");
        }
        let plot = |(name, series): (String, Vec<metrics::Series>)| {
            let scope = if name == "acc_utilization" {
                "accelerator"
            } else {
                "hwthread"
            };
            json!({"name": name, "scope": scope, "metric": {"timestep": metrics::TIMESTEP, "series": series}})
        };
        Ok((
            200,
            json!({"Meta": job, "Data": Value::from_iter(all.into_iter().map(plot))}).to_string(),
        ))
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
        let job = self.job_at(id, 404)?;
        for tag in each(tags) {
            let is_new = !each(&job["tags"]).any(|has| is_same_tag(has, tag));
            require(is_new, 500, "adding tag failed: UNIQUE constraint failed")?;
            job["tags"] = each(&job["tags"]).chain([tag]).cloned().collect();
        }
        Ok((200, job.to_string()))
    }

    fn untag(&mut self, id: &str, tags: &Value) -> Handled {
        let job = self.job_at(id, 404)?;
        let stays = |has: &&Value| !each(tags).any(|tag| is_same_tag(has, tag));
        job["tags"] = each(&job["tags"]).filter(stays).cloned().collect();
        Ok((200, job.to_string()))
    }

    fn edit_meta(&mut self, id: &str, request: &Value) -> Handled {
        let job = self.job_at(id, 404)?;
        check_fields(request, "key:s value:s")?;
        job["metaData"][request["key"].as_str().unwrap_or_default()] = request["value"].clone();
        // The database has it by now. Without metrics a job that has ended has no archive.
        require(
            job["jobState"] == "running" || job["monitoringStatus"] == 3,
            500,
            "updating metadata failed: no such file or directory",
        )?;
        Ok((200, job.to_string()))
    }

    fn show(&mut self, id: &str) -> Handled {
        let mut job = self.job_at(id, 422)?.clone();
        job.as_object_mut().unwrap().remove("statistics");
        if self.version < V15 {
            job["startTime"] = json!(
                jiff::Timestamp::from_second(int(&job["startTime"]))
                    .unwrap()
                    .to_string()
            );
        }
        // Some builds after 1.5.4 have this object where the others have null.
        Ok((200, json!({"Meta": job, "Data": {}}).to_string()))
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
