//! Nodes that pin with `ccsync-pin`, and may put a job into Docker, which starts it without that wrapper.
//!
//! No ad tells of `USE_DEFAULT_CONTAINER`, so the node's startd is asked for the knob.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{model::Run, sys::command::Tools};

const TIME_FOR_AN_ANSWER: Duration = Duration::from_secs(3);
const ANSWER_HOLDS_FOR: Duration = Duration::from_secs(600);
/// So that nodes behind a firewall cost a twentieth of our time at the most.
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(60);

struct Answer {
    has_default_container: bool,
    time: Instant,
}

pub struct WrapperNodes {
    tools: Tools,
    answers: HashMap<String, Answer>,
    silent_at: Option<Instant>,
}

/// The knob may be an expression of the job, and only a plain no keeps every job out of a container.
fn is_switched_on(dump: &str) -> bool {
    let values = dump
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once('='));
    values
        .map(|(_, value)| value.trim().to_lowercase())
        .any(|value| !["", "false"].contains(&value.as_str()))
}

impl WrapperNodes {
    pub fn new(mut tools: Tools) -> Self {
        tools.timeout = TIME_FOR_AN_ANSWER;
        Self {
            tools,
            answers: HashMap::new(),
            silent_at: None,
        }
    }

    fn ask(&mut self, host: &str) {
        let began = Instant::now();
        let question = ["-startd", "-name", host, "-dump", "USE_DEFAULT_CONTAINER"];
        let dump = self.tools.run("condor_config_val", &question);
        if began.elapsed() >= TIME_FOR_AN_ANSWER {
            self.silent_at = Some(Instant::now());
        }
        let answer = Answer {
            has_default_container: dump.is_ok_and(|dump| is_switched_on(&dump)),
            time: began,
        };
        self.answers.insert(host.into(), answer);
    }

    /// A node that does not answer is taken to have none.
    fn has_default_container(&mut self, host: &str) -> bool {
        let is_fresh = |answer: &Answer| answer.time.elapsed() < ANSWER_HOLDS_FOR;
        let is_pausing = self
            .silent_at
            .is_some_and(|time| time.elapsed() < PAUSE_AFTER_SILENCE);
        if !is_pausing && !self.answers.get(host).is_some_and(is_fresh) {
            self.ask(host);
        }
        self.answers
            .get(host)
            .is_some_and(|answer| answer.has_default_container)
    }

    pub fn drop_doubtful_ids(&mut self, run: &mut Run) {
        for node in &mut run.nodes {
            if node.pinned_by_wrapper && self.has_default_container(&node.host) {
                node.cores = None;
            }
        }
    }
}
