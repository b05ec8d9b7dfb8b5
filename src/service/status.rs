//! The service's health, for people and for Prometheus.

use std::fmt::Write;

use serde::Serialize;

use crate::{
    config::{Settings, Token},
    ledger::{Entry, Ledger, Result, Topic},
    scheduler::Scheduler,
    sys::{files, state_dir, time},
};

/// The service takes in every few seconds, but one poll of a large cluster can take minutes.
const STALE_AFTER: i64 = 600;
const REFUSED_SHOWN: u32 = 20;

#[derive(Serialize)]
pub struct Problem {
    pub topic: &'static str,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub scheduler_job_id: String,
    pub job_id: i64,
    pub reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub scheduler: &'static str,
    pub time: i64,
    pub alive: bool,
    pub last_poll: Option<i64>,
    pub last_delivery: Option<i64>,
    pub last_reconciliation: Option<i64>,
    pub running: u32,
    pub backlog: u32,
    pub backlog_age: i64,
    pub refused: u32,
    /// The first few.
    pub refused_runs: Vec<Refusal>,
    pub token_expires: Option<i64>,
    pub problems: Vec<Problem>,
}

impl Status {
    pub fn gather(
        settings: &Settings,
        scheduler: &dyn Scheduler,
        ledger: &Ledger,
        now: i64,
    ) -> Result<Self> {
        let counts = ledger.counts()?;
        let refusal = |entry: Entry| Refusal {
            scheduler_job_id: entry.run.key.job,
            job_id: entry.id,
            reason: entry.progress.message.unwrap_or_default(),
        };
        let mut status = Self {
            scheduler: settings.origin.name(),
            time: now,
            alive: state_dir::is_locked(&settings.state_dir),
            last_poll: ledger.last_success(Topic::Intake)?,
            last_delivery: ledger.last_success(Topic::Delivery)?,
            last_reconciliation: ledger.last_success(Topic::Reconciliation)?,
            running: counts.running,
            backlog: counts.due,
            backlog_age: counts.due_since.map_or(0, |since| (now - since).max(0)),
            refused: counts.refused,
            refused_runs: ledger
                .first_refused(REFUSED_SHOWN)?
                .into_iter()
                .map(refusal)
                .collect(),
            token_expires: None,
            problems: Vec::new(),
        };
        status.examine_service(settings, scheduler);
        if let Some(token) = settings.token()
            && scheduler.has_server()
        {
            status.examine_token(&token);
        }
        status.examine_activities(ledger)?;
        Ok(status)
    }

    fn examine_service(&mut self, settings: &Settings, scheduler: &dyn Scheduler) {
        if !self.alive {
            self.add_problem(
                "service",
                format!("it is not running: {}", scheduler.advice_if_stopped()),
            );
        } else if self
            .last_poll
            .is_some_and(|time| self.time - time > STALE_AFTER)
        {
            self.add_problem("service", "it has taken in nothing for ten minutes".into());
        }
        if let Err(cause) = state_dir::check_room(files::nearest_existing(&settings.state_dir)) {
            self.add_problem("disk", format!("{cause:#}"));
        }
    }

    fn examine_token(&mut self, token: &Token) {
        if let Err(cause) = token.read() {
            self.add_problem("token", format!("{cause:#}"));
        }
        self.token_expires = token
            .claims()
            .ok()
            .and_then(|claims| claims.exp)
            .map(|time| time as i64);
        if let Some(expiry) = self.token_expires
            && expiry <= self.time
        {
            self.add_problem("token", format!("it expired at {}", time::local(expiry)));
        }
    }

    fn examine_activities(&mut self, ledger: &Ledger) -> Result<()> {
        for topic in Topic::ACTIVITIES {
            if let Some(problem) = ledger.problem(topic)? {
                self.add_problem(topic.name(), problem);
            }
        }
        if self.backlog_age > STALE_AFTER {
            let reason = ledger
                .first_complaint()?
                .unwrap_or_else(|| "run ccsync check".into());
            self.add_problem(
                "backlog",
                format!(
                    "a run has waited for {}: {reason}",
                    time::length(self.backlog_age)
                ),
            );
        }
        Ok(())
    }

    pub fn add_problem(&mut self, topic: &'static str, message: String) {
        self.problems.push(Problem { topic, message });
    }

    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty() && self.refused == 0
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let gauges = [
            (
                "up",
                "Whether the service is running.",
                Some(self.alive.into()),
            ),
            (
                "status_timestamp_seconds",
                "When these metrics were taken.",
                Some(self.time),
            ),
            (
                "last_poll_timestamp_seconds",
                "When the scheduler was last heard.",
                self.last_poll,
            ),
            (
                "last_delivery_timestamp_seconds",
                "When a run was last delivered.",
                self.last_delivery,
            ),
            (
                "last_reconciliation_timestamp_seconds",
                "When reconciliation last succeeded.",
                self.last_reconciliation,
            ),
            (
                "running_runs",
                "Runs that have not ended.",
                Some(self.running.into()),
            ),
            (
                "backlog_runs",
                "Runs with a start or stop to send.",
                Some(self.backlog.into()),
            ),
            (
                "backlog_age_seconds",
                "How long the oldest of them has waited.",
                Some(self.backlog_age),
            ),
            (
                "refused_runs",
                "Runs that the server has refused.",
                Some(self.refused.into()),
            ),
            (
                "token_expiry_timestamp_seconds",
                "When the API token expires.",
                self.token_expires,
            ),
            (
                "problems",
                "Problems that ccsync status lists.",
                Some(self.problems.len() as i64),
            ),
        ];
        let mut text = String::new();
        for (name, help, value) in gauges
            .into_iter()
            .filter_map(|(name, help, value)| Some((name, help, value?)))
        {
            let _ = writeln!(
                text,
                "# HELP ccsync_{name} {help}\n# TYPE ccsync_{name} gauge"
            );
            let _ = writeln!(
                text,
                "ccsync_{name}{{scheduler=\"{}\"}} {value}",
                self.scheduler
            );
        }
        text
    }
}
