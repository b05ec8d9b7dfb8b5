//! The stand-in server behind a network that does everything a network can do.

use std::{
    cell::{Ref, RefCell},
    mem, panic,
    rc::Rc,
    time::Duration,
};

use base::{config::NatsSettings, model::meta::TRIAL_OF};
use cockpit::{Broker, Failure, Reply, Request, Transport, Way};
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};

use crate::testing::{
    model::{self, Model, Version, error},
    no_answer,
};

/// The path of a request that is a message.
const BY_NATS: &str = "nats";

/// Unwinds through the sender, as a SIGKILL would.
pub struct Crash;

/// A request that timed out, and that the server will handle after all.
struct Late {
    source: &'static str,
    request: Request,
}

struct State {
    model: Model,
    backup: Model,
    random: Rng,
    is_healed: bool,
    lost_stops: Vec<usize>,
    late: Vec<Late>,
    annotated: Vec<(&'static str, Value)>,
    has_lost_jobs: bool,
}

fn identity(job: &Value) -> Value {
    let meta = &job["metaData"];
    json!([
        meta["schedulerJobId"],
        meta["schedulerAttempt"],
        job["startTime"]
    ])
}

/// One source's way to the server that all share.
#[derive(Clone)]
pub struct Network {
    state: Rc<RefCell<State>>,
    source: &'static str,
    pub was_old: bool,
    nats: NatsSettings,
    wave_length: usize,
}

impl State {
    fn jobs_of_others(&self, source: &str) -> Vec<[Value; 4]> {
        let jobs = self.model.jobs.iter();
        jobs.filter(|job| !job.deleted && job.body["metaData"]["source"] != source)
            .map(|job| {
                ["jobState", "duration", "metaData", "tags"].map(|field| job.body[field].clone())
            })
            .collect()
    }

    fn handle(&mut self, source: &str, request: &Request) -> model::Reply {
        let before = self.jobs_of_others(source);
        let mut reply = model::Reply::default();
        let Request { method, path, body } = request;
        match path.as_str() {
            BY_NATS => self.model.hear(body),
            path => reply = self.model.handle(method.as_str(), path, body.as_bytes()),
        }
        assert_eq!(
            self.jobs_of_others(source),
            before,
            "{source} has changed a job of another with {}",
            request.path
        );
        reply
    }

    fn handle_late(&mut self, chosen: impl Fn(&Late) -> bool) {
        self.random.shuffle(&mut self.late);
        let (now, later): (Vec<Late>, _) = mem::take(&mut self.late).into_iter().partition(chosen);
        self.late = later;
        for late in now {
            self.handle(late.source, &late.request);
        }
    }
}

impl Network {
    pub fn new(version: Version, way: Way, mut random: Rng) -> Self {
        let wave_length = random.usize(1..=4);
        let nats = NatsSettings {
            urls: Vec::from_iter((way == Way::Nats).then(String::new)),
            chosen_server_subject: Some("cc".into()),
            ..NatsSettings::default()
        };
        let mut model = Model::new(version);
        model.nats_only = way == Way::Nats;
        let state = State {
            backup: model.clone(),
            model,
            random,
            is_healed: false,
            lost_stops: Vec::new(),
            late: Vec::new(),
            annotated: Vec::new(),
            has_lost_jobs: false,
        };
        Self {
            state: Rc::new(RefCell::new(state)),
            source: "",
            was_old: version < Version::V15,
            nats,
            wave_length,
        }
    }

    pub fn of(&self, source: &'static str) -> Self {
        Self {
            source,
            ..self.clone()
        }
    }

    pub fn model(&self) -> Ref<'_, Model> {
        Ref::map(self.state.borrow(), |state| &state.model)
    }

    /// The jobs of this source.
    pub fn jobs(&self) -> Vec<Value> {
        let model = self.model();
        let jobs = model
            .jobs
            .iter()
            .filter(|job| !job.deleted && job.body["metaData"]["source"] == self.source);
        jobs.map(|job| job.body.clone()).collect()
    }

    /// Gives an id to a job from before the scheduler's ids were reset.
    pub fn hold_id(&self, id: i64, time: i64) {
        let start = json!({"jobId": id, "cluster": "lab", "user": "old", "startTime": time, "numNodes": 1, "resources": [{"hostname": "n01"}]});
        let stop = json!({"jobId": id, "cluster": "lab", "startTime": time, "stopTime": time + 1});
        let model = &mut self.state.borrow_mut().model;
        let nats_only = mem::take(&mut model.nats_only);
        for (route, body) in [("jobs/start_job/", start), ("jobs/stop_job/", stop)] {
            assert!(model.handle("POST", route, body.to_string().as_bytes()).0 < 300);
        }
        model.nats_only = nats_only;
    }

    /// Lets enough time pass for all that is under way.
    pub fn settle(&self) {
        let mut state = self.state.borrow_mut();
        state.handle_late(|_| true);
        state.model.commit_cache();
    }

    /// A deletion is not held up for as long as it takes to send the run again and to verify it.
    pub fn settle_deletions(&self) {
        self.state
            .borrow_mut()
            .handle_late(|late| late.request.method == Method::DELETE);
    }

    pub fn commit(&self) {
        self.state.borrow_mut().model.commit_cache();
    }

    /// As a supporter does, on a job that has ended and that no resend is at work on.
    pub fn annotate_a_job(&self, random: &mut Rng) {
        let state = &mut *self.state.borrow_mut();
        let jobs = &mut state.model.jobs;
        let is_a_trial = |job: &model::Job| job.body["metaData"][TRIAL_OF].is_string();
        let is_resending =
            jobs.iter().any(|job| !job.deleted && is_a_trial(job)) || !state.late.is_empty();
        if let Some(job) = random.choice(jobs.iter_mut())
            && !(is_resending || job.deleted || job.cached)
            && job.body["metaData"]["source"] == self.source
        {
            job.body["metaData"]["message"] = json!("look");
            state.annotated.push((self.source, identity(&job.body)));
        }
    }

    /// Between a resend's deletion and its start, only the ledger has the old record.
    pub fn excuse_lost_annotations(&self) {
        self.state.borrow_mut().has_lost_jobs = true;
    }

    /// No resend has lost an annotation, unless the server itself has lost jobs.
    pub fn check_annotations(&self) {
        let state = self.state.borrow();
        for job in self.jobs() {
            if state.annotated.contains(&(self.source, identity(&job))) && !state.has_lost_jobs {
                assert_eq!(job["metaData"]["message"], "look", "{job}");
            }
        }
    }

    pub fn heal(&self) {
        self.settle();
        self.state.borrow_mut().is_healed = true;
    }

    pub fn mishap(&self, random: &mut Rng) {
        let state = &mut *self.state.borrow_mut();
        match (random.u8(0..4), random.choice(0..state.model.jobs.len())) {
            (0, _) => state.model.version = Version::V15,
            (1, Some(row)) => {
                state.model.jobs[row].body["jobState"] = json!("running");
                state.lost_stops.push(row);
            }
            (2, _) => state.model.commit_cache(),
            _ => state.handle_late(|_| true),
        }
    }

    fn with_a_running_job(&self, random: &mut Rng, change: impl FnOnce(&mut model::Job)) {
        let state = &mut *self.state.borrow_mut();
        // Only `reconcile --since` would show what becomes of one job whose stop the server once took.
        if let Some(row) = random.choice(0..state.model.jobs.len())
            && state.model.jobs[row].body["jobState"] == "running"
            && !state.lost_stops.contains(&row)
        {
            change(&mut state.model.jobs[row]);
        }
    }

    /// A change names only a row, so none is held up until that row is another job's.
    pub fn lose_a_job(&self, random: &mut Rng) {
        let is_a_change = |late: &Late| {
            let path = &late.request.path;
            path.contains("edit_meta") || path.contains("tag_job")
        };
        self.state.borrow_mut().handle_late(is_a_change);
        self.state.borrow_mut().has_lost_jobs = true;
        self.with_a_running_job(random, |job| job.deleted = true);
    }

    /// As another bridge does that takes the job for its own.
    pub fn close_a_job(&self, random: &mut Rng) {
        self.commit();
        self.with_a_running_job(random, |job| {
            job.body["jobState"] = json!("failed");
            job.body["duration"] = json!(0);
        });
    }

    pub fn back_up(&self) {
        let state = &mut *self.state.borrow_mut();
        state.backup = state.model.clone();
    }

    /// The server is down meanwhile, so no request outlives it.
    pub fn restore(&self) {
        let state = &mut *self.state.borrow_mut();
        state.late.clear();
        state.has_lost_jobs = true;
        state.model = state.backup.clone();
    }
}

impl Transport for Network {
    fn wave_length(&self) -> usize {
        self.wave_length
    }

    fn broker(&mut self) -> Option<&mut dyn Broker> {
        if self.nats.is_on() { Some(self) } else { None }
    }

    fn call(&mut self, request: &Request) -> Result<Reply, Failure> {
        let state = &mut *self.state.borrow_mut();
        let fate = if state.is_healed {
            u8::MAX
        } else {
            state.random.u8(0..44)
        };
        let mut handle = || state.handle(self.source, request);
        let (status, body) = match fate {
            0 => return Err(no_answer("connection refused".into())),
            1 | 2 => return Err(no_answer(format!("the answer {} is lost", handle().0))),
            3 => {
                state.late.push(Late {
                    source: self.source,
                    request: request.clone(),
                });
                return Err(no_answer("timed out".into()));
            }
            4 => panic::resume_unwind(Box::new(Crash)),
            5 | 6 => {
                handle();
                panic::resume_unwind(Box::new(Crash))
            }
            7 => error(401, "token is expired"),
            8 => error(500, "database is locked"),
            9 => (502, format!("<html>{}</html>", handle().0)),
            10 if request.path.contains("stop_job") => {
                error(404, "finding job failed: database is locked")
            }
            11 => (200, r#"{"error":"login required"}"#.into()),
            12 => (200, "{}".into()),
            _ => handle(),
        };
        Ok(Reply { status, body })
    }
}

/// It loses messages, holds them up, shuffles them, and is killed in the middle of a batch.
impl Broker for Network {
    fn settings(&self) -> &NatsSettings {
        &self.nats
    }

    fn longest_message(&mut self) -> Result<usize, Failure> {
        Ok(1 << 20)
    }

    fn publish(&mut self, _: &str, mut messages: Vec<String>) -> Result<(), Failure> {
        let state = &mut *self.state.borrow_mut();
        state.random.shuffle(&mut messages);
        for body in messages {
            let request = Request {
                body,
                ..Request::get(BY_NATS)
            };
            let fate = if state.is_healed {
                u8::MAX
            } else {
                state.random.u8(0..16)
            };
            match fate {
                0 | 1 => {}
                2 => return Err(no_answer("the broker is killed".into())),
                3 => panic::resume_unwind(Box::new(Crash)),
                4..8 => state.late.push(Late {
                    source: self.source,
                    request,
                }),
                _ => _ = state.handle(self.source, &request),
            }
        }
        Ok(())
    }

    fn may_have_listeners(&mut self, _: &str) -> Result<bool, Failure> {
        Ok(true)
    }

    fn pause(&mut self, _: Duration) {
        let state = &mut *self.state.borrow_mut();
        if state.random.u8(0..8) == 0 {
            state.handle_late(|late| late.request.path == BY_NATS);
        }
    }
}
