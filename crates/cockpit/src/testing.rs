//! The stand-in server, for the unit tests of this crate and of those above it.

#[path = "../../../tests/support/model.rs"]
pub mod model;

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
};

use base::config::Settings;
use serde_json::{Value, json};

use self::model::{Model, Version};
use crate::{
    Api, Failure, OutageCause, Reply, Request, Transport, hardware::Hardware, sender::Sender,
};
pub use ledger::testing::*;

/// Decides the fate of a request: gets the server, the path and a way to really handle it.
type Meddler = Box<dyn FnMut(&mut Model, &str, Handle) -> Option<model::Reply>>;
type Handle<'a> = &'a dyn Fn(&mut Model) -> model::Reply;

/// The stand-in server, reached without a network.
#[derive(Clone)]
pub struct Server {
    pub model: Rc<RefCell<Model>>,
    meddler: Rc<RefCell<Option<Meddler>>>,
}

impl Server {
    pub fn new(version: Version) -> Self {
        Self {
            model: Rc::new(RefCell::new(Model::new(version))),
            meddler: Rc::default(),
        }
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    pub fn meddle(
        &self,
        meddler: impl FnMut(&mut Model, &str, Handle) -> Option<model::Reply> + 'static,
    ) {
        self.meddler.replace(Some(Box::new(meddler)));
    }

    /// Each request with this in its path fails, as for an archive entry that cannot be read.
    pub fn break_archive(&self, part_of_path: &'static str) {
        self.meddle(
            move |model, path, handle| match path.contains(part_of_path) {
                true => Some(model::error(500, "open meta.json: no such file")),
                false => Some(handle(model)),
            },
        );
    }

    /// A job in the cache, as an older bridge starts it, with `changes` to its fields.
    pub fn start_anothers(&self, id: i64, changes: Value) {
        let job = json!({"jobId": id, "cluster": "lab", "user": "ann", "startTime": 100, "numNodes": 1, "resources": [{"hostname": "n01"}]});
        let mut model = self.model();
        let (status, _) = model.handle("POST", "jobs/start_job/", job.to_string().as_bytes());
        assert_eq!(status, 201);
        for (field, value) in changes.as_object().unwrap() {
            model.jobs.last_mut().unwrap().body[field] = value.clone();
        }
    }

    pub fn api(&self) -> Api<Self> {
        Api::new(self.clone(), "lab".into())
    }

    pub fn sender(&self, settings: &Settings) -> Sender<Self> {
        Sender::new(self.api(), Hardware::new(settings).unwrap(), settings)
    }

    pub fn jobs(&self) -> Vec<Value> {
        self.model
            .borrow()
            .jobs
            .iter()
            .filter(|job| !job.deleted)
            .map(|job| job.body.clone())
            .collect()
    }
}

impl Transport for Server {
    fn call(&mut self, request: &Request) -> Result<Reply, Failure> {
        let Request { method, path, body } = request;
        let handle = |model: &mut Model| model.handle(method.as_str(), path, body.as_bytes());
        let model = &mut self.model.borrow_mut();
        let reply = match &mut *self.meddler.borrow_mut() {
            Some(meddler) => meddler(model, path, &handle),
            None => Some(handle(model)),
        };
        reply
            .map(|(status, body)| Reply { status, body })
            .ok_or_else(|| no_answer("no answer".into()))
    }
}

pub fn no_answer(message: String) -> Failure {
    Failure::Outage(OutageCause::NoAnswer, message)
}
