//! The stand-in server behind a network that does everything a network can do.

use std::{
    cell::{Ref, RefCell},
    panic,
    rc::Rc,
};

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use crate::{
    cockpit::{Failure, Reply, Transport},
    testing::{
        model::{Model, Version, error},
        no_answer,
    },
};

/// Unwinds through the sender, as a SIGKILL would.
pub struct Crash;

struct State {
    model: Model,
    random: Rng,
    is_healed: bool,
    lost_stops: Vec<usize>,
    /// Requests that timed out, and that the server will handle after all.
    late: Vec<(String, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Network {
    state: Rc<RefCell<State>>,
    pub was_old: bool,
}

impl State {
    fn handle_late(&mut self) {
        self.random.shuffle(&mut self.late);
        for (path, body) in std::mem::take(&mut self.late) {
            self.model.handle("POST", &path, &body);
        }
    }
}

impl Network {
    pub fn new(version: Version, random: Rng) -> Self {
        let state = State {
            model: Model::new(version),
            random,
            is_healed: false,
            lost_stops: Vec::new(),
            late: Vec::new(),
        };
        Self {
            state: Rc::new(RefCell::new(state)),
            was_old: version < Version::V15,
        }
    }

    pub fn model(&self) -> Ref<'_, Model> {
        Ref::map(self.state.borrow(), |state| &state.model)
    }

    /// Gives an id to a job from before the scheduler's ids were reset.
    pub fn hold_id(&self, id: i64, time: i64) {
        let start = json!({"jobId": id, "cluster": "lab", "user": "old", "startTime": time, "numNodes": 1, "resources": [{"hostname": "n01"}]});
        let stop = json!({"jobId": id, "cluster": "lab", "startTime": time, "stopTime": time + 1});
        for (route, body) in [("jobs/start_job/", start), ("jobs/stop_job/", stop)] {
            assert!(
                self.state
                    .borrow_mut()
                    .model
                    .handle("POST", route, body.to_string().as_bytes())
                    .0
                    < 300
            );
        }
    }

    /// Lets enough time pass for all that is under way.
    pub fn settle(&self) {
        let mut state = self.state.borrow_mut();
        state.handle_late();
        state.model.commit_cache();
    }

    pub fn heal(&self) {
        self.settle();
        self.state.borrow_mut().is_healed = true;
    }

    pub fn mishap(&self, random: &mut Rng) {
        let state = &mut *self.state.borrow_mut();
        let kind = random.u8(0..5);
        let model = &mut state.model;
        match (kind, random.choice(0..model.jobs.len())) {
            (0, _) => model.version = Version::V15,
            // Nothing would show us that the server has lost a job whose stop it once took.
            (1, Some(row))
                if model.jobs[row].body["jobState"] == "running"
                    && !state.lost_stops.contains(&row) =>
            {
                model.jobs[row].deleted = true
            }
            (2, Some(row)) => {
                model.jobs[row].body["jobState"] = json!("running");
                state.lost_stops.push(row);
            }
            (3, _) => model.commit_cache(),
            _ => state.handle_late(),
        }
    }
}

impl Transport for Network {
    fn call(&mut self, path: &str, body: Option<&[u8]>) -> Result<Reply, Failure> {
        let state = &mut *self.state.borrow_mut();
        let fate = if state.is_healed {
            u8::MAX
        } else {
            state.random.u8(0..36)
        };
        let mut handle = || {
            state.model.handle(
                if body.is_some() { "POST" } else { "GET" },
                path,
                body.unwrap_or_default(),
            )
        };
        let (status, body) = match fate {
            0 => return Err(no_answer("connection refused".into())),
            1 | 2 => return Err(no_answer(format!("the answer {} is lost", handle().0))),
            3 => {
                state
                    .late
                    .extend(body.map(|body| (path.to_owned(), body.to_vec())));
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
            10 if path.contains("stop_job") => error(404, "finding job failed: database is locked"),
            _ => handle(),
        };
        Ok(Reply { status, body })
    }
}
