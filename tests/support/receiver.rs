//! The server of a test: the stand-in or a real cc-backend, behind a front that can misbehave.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use rustls::ServerConfig;
use serde_json::{Value, json};

use super::{
    backend::Backend,
    http::{self, Request},
    model::{Model, Reply, Version},
    nats, token,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Down,
    Hangs,
    /// Handles every request, and cuts the connection the first time that it sees one.
    LosesFirstAnswers,
    /// In NATS mode: drops each message the first time that it hears it.
    LosesFirstMessages,
    /// In NATS mode: lets stops overtake their starts.
    HoldsStartsBack,
    /// Fails each listing that could have a job that has ended.
    HasUnreadableArchive,
    Answers(Reply),
    /// The same, but the server answers each GET.
    AnswersChanges(Reply),
    /// Never answers a request with this method.
    HangsOn(&'static str),
    /// A proxy that takes no body with this text.
    FindsTooLarge(&'static str),
    /// A firewall that refuses each body with this text.
    Forbids(&'static str),
    /// Handles a request with this method, and is down from before the answer on.
    DownAfter(&'static str),
}

pub enum Behind {
    StandIn(Box<Model>),
    Real(Backend),
}

pub struct Front {
    pub behind: Behind,
    pub fault: Fault,
    /// Every request that arrived, with the number of its connection.
    pub requests: Vec<(usize, Request)>,
    /// The bytes of all answers that came through.
    pub bytes_read: usize,
    /// The stand-in commits its cache several times a second, unless this is set.
    pub never_commits: bool,
    seen: HashSet<Request>,
    backup: Option<Box<Model>>,
    agent: ureq::Agent,
}

impl Front {
    fn pass_on(&mut self, request: &Request) -> Option<Reply> {
        match (&mut self.behind, request.path.strip_prefix("/api/")) {
            (Behind::Real(backend), _) => {
                http::send(&self.agent, &format!("http://{}", backend.address), request)
            }
            (Behind::StandIn(model), None) if request.path == "/query" => Some((
                200,
                model
                    .answer_query(&request.body, token::may_read_series(&request.token))
                    .to_string(),
            )),
            (Behind::StandIn(_), None) => Some((404, "<html>not found</html>".into())),
            (Behind::StandIn(model), Some(path)) => token::refusal(&request.token, model.version)
                .or_else(|| Some(model.handle(&request.method, path, &request.body))),
        }
    }

    fn commit(&mut self) {
        if let (Behind::StandIn(model), false) = (&mut self.behind, self.never_commits) {
            model.commit_cache();
        }
    }

    pub fn model(&mut self) -> &mut Model {
        let Behind::StandIn(model) = &mut self.behind else {
            panic!("this test needs the stand-in")
        };
        model
    }
}

pub struct Receiver {
    pub url: String,
    pub version: Version,
    front: Arc<Mutex<Front>>,
}

impl Receiver {
    /// The real server if `CC_BACKEND` names one, whatever its version, else the stand-in.
    pub fn start(version: Version) -> Self {
        Self::real().unwrap_or_else(|| Self::stand_in(version, None))
    }

    /// For a test of one version: the real server only if it is of that version.
    pub fn exactly(version: Version) -> Self {
        let real = Self::real().filter(|real| real.version == version);
        println!(
            "against {} {version:?}",
            if real.is_some() {
                "a real"
            } else {
                "the stand-in for"
            }
        );
        real.unwrap_or_else(|| Self::stand_in(version, None))
    }

    pub fn real() -> Option<Self> {
        Backend::from_environment()
            .map(|backend| Self::serve(backend.version, Behind::Real(backend), None))
    }

    /// A 1.5 that lists no start without a tag, unless it is stopped.
    pub fn without_commits() -> Self {
        match Backend::with(None, "24h").filter(|backend| backend.version == Version::V15) {
            Some(backend) => Self::serve(Version::V15, Behind::Real(backend), None),
            None => {
                let receiver = Self::stand_in(Version::V15, None);
                receiver.front().never_commits = true;
                receiver
            }
        }
    }

    /// Gives a GPU a steady load.
    pub fn feed(&self, host: &str, gpu: &str, load: u32, times: std::ops::Range<i64>) {
        let series = format!("acc_utilization,hostname={host},type=accelerator,type-id={gpu}");
        self.feed_series(&series, load, times);
    }

    pub fn feed_series(&self, series: &str, load: u32, times: std::ops::Range<i64>) {
        let line = |time| format!("{series},cluster=lab value={load} {time}\n");
        let request = Request {
            method: "POST".into(),
            path: "/api/write?cluster=lab".into(),
            token: token::good(),
            body: String::from_iter(times.step_by(60).map(line)).into(),
        };
        let (status, body) = self.front().pass_on(&request).unwrap();
        assert_eq!(status, 200, "{body}");
    }

    /// The jobs as the server lists them, the oldest row first.
    pub fn listing(&self) -> Vec<Value> {
        self.front().commit();
        let list = || {
            self.call(
                "GET",
                "jobs/?items-per-page=1000000&with-metadata=true",
                &Value::Null,
            )
        };
        // The real server fails while it writes a job's file in the archive.
        let (status, page) = Some(list())
            .filter(|(status, _)| *status == 200)
            .unwrap_or_else(|| {
                super::pause(0.5);
                list()
            });
        assert_eq!(status, 200, "{page}");
        let mut jobs: Vec<Value> =
            serde_json::from_value(serde_json::from_str::<Value>(&page).unwrap()["jobs"].take())
                .unwrap();
        jobs.sort_by_key(|job| job["id"].as_i64());
        jobs
    }

    /// The real server if it is a 1.5, else the stand-in. The broker must be running.
    pub fn in_nats_mode(subject: &str) -> Self {
        match Backend::from_environment().filter(|backend| backend.version == Version::V15) {
            Some(_) => Self::serve(
                Version::V15,
                Behind::Real(Backend::with(Some(subject), "1s").unwrap()),
                None,
            ),
            None => Self::stand_in_by_nats(subject),
        }
    }

    pub fn stand_in_by_nats(subject: &str) -> Self {
        let receiver = Self::stand_in(Version::V15, None);
        receiver.front().model().nats_only = true;
        let front = Arc::clone(&receiver.front);
        nats::subscribe(subject, move |message| {
            let mut locked = front.lock().unwrap();
            let request = Request {
                body: message.clone().into(),
                ..Request::default()
            };
            match locked.fault.clone() {
                Fault::Down => {}
                Fault::LosesFirstMessages if locked.seen.insert(request) => {}
                Fault::Forbids(text) if message.contains(text) => {}
                Fault::HoldsStartsBack if message.contains("function=start_job") => {
                    let front = Arc::clone(&front);
                    thread::spawn(move || {
                        super::pause(0.2);
                        front.lock().unwrap().model().hear(&message);
                    });
                }
                _ => locked.model().hear(&message),
            }
        });
        receiver
    }

    pub fn stand_in(version: Version, tls: Option<ServerConfig>) -> Self {
        Self::serve(version, Behind::StandIn(Box::new(Model::new(version))), tls)
    }

    fn serve(version: Version, behind: Behind, tls: Option<ServerConfig>) -> Self {
        let front = Front {
            behind,
            fault: Fault::None,
            requests: Vec::new(),
            bytes_read: 0,
            never_commits: false,
            seen: HashSet::new(),
            backup: None,
            agent: http::agent(),
        };
        let front = Arc::new(Mutex::new(front));
        let weak = Arc::downgrade(&front);
        thread::spawn(move || {
            while let Some(front) = weak.upgrade() {
                if let Ok(mut front) = front.lock() {
                    front.commit();
                }
                drop(front);
                super::pause(0.2);
            }
        });
        let weak = Arc::downgrade(&front);
        let url = http::serve(tls, move |connection, request| {
            weak.upgrade()?
                .lock()
                .ok()?
                .requests
                .push((connection, request.clone()));
            let hangs = |fault: &Fault| {
                *fault == Fault::Hangs
                    || matches!(fault, Fault::HangsOn(method) if request.method == *method)
            };
            while hangs(&weak.upgrade()?.lock().ok()?.fault) {
                thread::sleep(Duration::from_millis(100));
            }
            let front = weak.upgrade()?;
            let mut front = front.lock().ok()?;
            match front.fault.clone() {
                Fault::Down => None,
                Fault::HasUnreadableArchive
                    if request.path.contains("start-time") && !request.path.contains("state=") =>
                {
                    Some(super::model::error(500, "open meta.json: no such file"))
                }
                Fault::Answers(reply) => Some(reply),
                Fault::LosesFirstAnswers => front
                    .pass_on(&request)
                    .filter(|_| !front.seen.insert(request)),
                Fault::AnswersChanges(reply) if request.method != "GET" => Some(reply),
                Fault::Forbids(text) if String::from_utf8_lossy(&request.body).contains(text) => {
                    Some((403, "<html>blocked</html>".into()))
                }
                Fault::FindsTooLarge(text)
                    if String::from_utf8_lossy(&request.body).contains(text) =>
                {
                    Some((413, String::new()))
                }
                Fault::DownAfter(method) if request.method == method => {
                    front.pass_on(&request);
                    front.fault = Fault::Down;
                    None
                }
                _ => {
                    let reply = front.pass_on(&request)?;
                    front.bytes_read += reply.1.len();
                    Some(reply)
                }
            }
        });
        Self {
            url,
            version,
            front,
        }
    }

    pub fn front(&self) -> MutexGuard<'_, Front> {
        self.front.lock().unwrap()
    }

    /// The state that this server has for a run whose node failed.
    pub fn node_fail(&self) -> &'static str {
        if self.version == Version::V15 {
            "node_fail"
        } else {
            "failed"
        }
    }

    pub fn back_up(&self) {
        let front = &mut *self.front();
        match &mut front.behind {
            Behind::StandIn(model) => front.backup = Some(model.clone()),
            Behind::Real(backend) => backend.copy("var", "backup"),
        }
        front.agent = http::agent();
    }

    pub fn restore(&self) {
        let front = &mut *self.front();
        match &mut front.behind {
            Behind::StandIn(model) => *model = front.backup.clone().unwrap(),
            Behind::Real(backend) => backend.copy("backup", "var"),
        }
        front.agent = http::agent();
    }

    /// These fields of each job, in the order of `jobs`. A name may be a key of the metadata.
    pub fn table(&self, fields: &[&str]) -> Value {
        let row = |job: &Value| {
            Value::from_iter(
                fields
                    .iter()
                    .map(|&field| job.get(field).unwrap_or(&job["metaData"][field]).clone()),
            )
        };
        self.jobs().iter().map(row).collect()
    }

    #[track_caller]
    pub fn wait_for_table(&self, fields: &[&str], expected: Value) {
        super::eventually(|| self.table(fields) == expected);
        assert_eq!(self.table(fields), expected);
    }

    pub fn set_fault(&self, fault: Fault) {
        self.front().fault = fault;
    }

    /// Goes round the faults.
    pub fn call_with(&self, token: &str, method: &str, path: &str, body: &Value) -> Reply {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into()
        };
        let request = Request {
            method: method.into(),
            path: format!("/api/{path}"),
            token: token.into(),
            body,
        };
        let mut front = self.front();
        front
            .pass_on(&request)
            .unwrap_or_else(|| match &front.behind {
                Behind::Real(backend) => {
                    panic!("no answer; the server's log has:\n{}", backend.log())
                }
                Behind::StandIn(_) => panic!("no answer"),
            })
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.call_with(&token::good(), method, path, body)
    }

    /// What the server lists, in one form for all versions, by source, scheduler's id and run.
    pub fn jobs(&self) -> Vec<Value> {
        let mut jobs = Vec::from_iter(self.listing().iter().map(record));
        let numbers = |text: &Value| {
            Vec::from_iter(
                text.as_str()
                    .unwrap_or("0")
                    .split('.')
                    .map(|part| part.parse::<u64>().unwrap()),
            )
        };
        jobs.sort_by_key(|job| {
            (
                job["metaData"]["source"].as_str().map(str::to_owned),
                numbers(&job["metaData"]["schedulerJobId"]),
                job["startTime"].as_i64(),
                numbers(&job["metaData"]["runNumber"]),
            )
        });
        jobs
    }

    /// Waits until the server has at least `count` jobs, and none is running.
    pub fn ended_jobs(&self, count: usize) -> Vec<Value> {
        let done = |jobs: &[Value]| {
            jobs.len() >= count && jobs.iter().all(|job| job["jobState"] != "running")
        };
        assert!(
            super::eventually(|| done(&self.jobs())),
            "expected {count} ended jobs: {:#}",
            json!(self.jobs())
        );
        self.jobs()
    }

    /// The bodies that were posted to a route.
    pub fn posted(&self, route: &str) -> Vec<Value> {
        let front = self.front();
        let requests = front
            .requests
            .iter()
            .filter(|(_, request)| request.path.ends_with(route));
        requests
            .map(|(_, request)| serde_json::from_slice(&request.body).unwrap())
            .collect()
    }
}

fn record(job: &Value) -> Value {
    let number = |key: &str| job[key].as_i64().unwrap_or(0);
    let shared = job["shared"]
        .as_str()
        .unwrap_or(["multi_user", "none", "single_user"][number("exclusive") as usize]);
    let tags = job["tags"].as_array().into_iter().flatten();
    json!({
        "jobId": job["jobId"], "arrayJobId": number("arrayJobId"), "cluster": job["cluster"], "user": job["user"],
        "project": job["project"].as_str().unwrap_or(""), "partition": job["partition"], "shared": shared,
        "walltime": number("walltime"), "numNodes": job["numNodes"], "numHwthreads": number("numHwthreads"),
        "numAcc": number("numAcc"), "resources": job["resources"], "metaData": job["metaData"],
        "tags": Vec::from_iter(tags.map(|tag| json!([tag["type"], tag["name"]]))), "startTime": job["startTime"],
        "duration": if job["jobState"] == "running" { 0 } else { number("duration") }, "jobState": job["jobState"],
    })
}

/// Takes out of a record what comes after its stop, and the text that repeats other fields. Tests of their own look at those.
pub fn take_details(job: &mut Value) -> serde_json::Map<String, Value> {
    let meta = job["metaData"].as_object_mut().unwrap();
    let keys = [
        "slurmInfo",
        "submitTime",
        "exitCode",
        "exitSignal",
        "endReason",
        "peakMemoryMB",
        "ccsyncAllotment",
        "endingIsInferred",
    ];
    keys.into_iter()
        .filter_map(|key| meta.remove_entry(key))
        .collect()
}
