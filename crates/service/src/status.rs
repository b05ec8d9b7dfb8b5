//! The service's health, for people and for Prometheus.

use std::{collections::BTreeMap, mem, ops::Range};

use base::{
    VERSION,
    config::{Settings, Token},
    sys::{
        files, process, state_dir,
        text::{counted, some_of},
        time::{self, DAY},
    },
};
use cockpit::{
    Delivery, Tracked,
    keys::{STOCK_KEYS, has_stock_signature, steps_to_new_keys},
};
use ledger::{Counter, Incomplete, Ledger, NextToAsk, Result, Topic, scheduler::Scheduler};
use serde::Serialize;
use strum::VariantArray;

/// The service takes in every few seconds, but one poll of a large cluster can take minutes.
const STALE_AFTER: i64 = 600;
/// In seconds. An archive cannot be fixed, so it is a problem only while more may follow.
const ARCHIVE_MATTERS: i64 = 3600;
const REFUSED_SHOWN: u32 = 20;

#[derive(Serialize)]
pub struct Problem {
    pub topic: &'static str,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub id: String,
    pub scheduler_job_id: String,
    pub job_id: i64,
    pub reason: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub scheduler: &'static str,
    pub source: Option<String>,
    /// Among the Slurm clusters of one service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub time: i64,
    pub alive: bool,
    /// That of the running service.
    pub version: Option<String>,
    /// The settings that it has otherwise than they are now.
    pub changed_settings: Vec<String>,
    pub last_poll: Option<i64>,
    pub last_delivery: Option<i64>,
    pub last_reconciliation: Option<i64>,
    pub running: u32,
    pub backlog: u32,
    pub backlog_age: i64,
    /// The runs that wait for something that the scheduler has not told yet.
    pub held: u32,
    pub waiting_events: u32,
    pub refused: u32,
    /// The first few.
    pub refused_runs: Vec<Refusal>,
    pub conflicts: u32,
    /// The runs that were sent without some ids, by cause.
    pub incomplete: BTreeMap<&'static str, u32>,
    /// Running jobs on the server that have our kind of id, and no owner.
    pub strays: i64,
    /// The times of the last day's findings in which runs may have ended unseen.
    pub blind_times: Vec<Range<i64>>,
    /// In the whole cluster. `None` unless the watch has looked lately.
    pub idle_gpus: Option<i64>,
    pub unmeasured_gpus: Option<i64>,
    pub token_expires: Option<i64>,
    pub problems: Vec<Problem>,
    /// Worth knowing, and no fault.
    pub notes: Vec<String>,
}

impl Status {
    /// Also without a ledger to read there is something to say, such as that the disk is full.
    pub fn of_directory(settings: &Settings, scheduler: &dyn Scheduler, now: i64) -> Result<Self> {
        let (ledger, problem) = match Ledger::open(&settings.state_dir) {
            Ok(Some(ledger)) => (ledger, None),
            Ok(None) => (Ledger::in_memory()?, Some(no_ledger(settings))),
            Err(denied @ ledger::Error::Denied(_)) => return Err(denied),
            Err(error) => (Ledger::in_memory()?, Some(error.to_string())),
        };
        let mut status = Self::gather(settings, scheduler, &ledger, now)?;
        if let Some(problem) = problem {
            status.add_problem("ledger", problem);
        }
        if !scheduler.has_server() {
            let words =
                "no server is configured, so runs are recorded but not sent; run ccsync check";
            status.add_problem("configuration", words.into());
        }
        Ok(status)
    }

    pub fn gather(
        settings: &Settings,
        scheduler: &dyn Scheduler,
        ledger: &Ledger,
        now: i64,
    ) -> Result<Self> {
        let mut status = Self::of_ledger(settings, ledger, now)?;
        let of_ledger = mem::take(&mut status.problems);
        status.examine_service(settings, scheduler);
        if let Some(token) = settings.token().filter(|_| scheduler.has_server()) {
            status.examine_token(&token, &settings.invocation);
        }
        status.problems.extend(of_ledger);
        Ok(status)
    }

    /// What the ledger alone can tell.
    pub fn of_ledger(settings: &Settings, ledger: &Ledger, now: i64) -> Result<Self> {
        let counts = ledger.counts()?;

        let first_refused = ledger.first_refused(REFUSED_SHOWN)?;
        let refusal = |entry: Tracked| Refusal {
            id: entry.run.written_id(),
            scheduler_job_id: entry.run.key.job.clone(),
            job_id: entry.delivery.id(),
            reason: entry.delivery.complaint().unwrap_or_default().into(),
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
            held: counts.held,
            waiting_events: counts.events,
            cluster: settings.slurm.this_cluster.clone(),
            refused: counts.refused,
            refused_runs: first_refused.into_iter().map(refusal).collect(),
            source: ledger.binding()?.source().map(str::to_owned),
            conflicts: counts.conflicts,

            strays: ledger.counter(Counter::Strays)? as i64,
            ..Self::default()
        };
        if time::is_recent(ledger.last_success(Topic::Watch)?, 2 * STALE_AFTER, now) {
            status.idle_gpus = ledger.counter_if_set(Counter::IdleGpus)?;
            status.unmeasured_gpus = ledger.counter_if_set(Counter::UnmeasuredGpus)?;
        }
        for &topic in Topic::VARIANTS {
            if let Some(problem) = ledger.problem(topic)? {
                status.add_problem(topic.into_str(), problem);
            }
        }
        status.examine_backlog(settings, ledger)?;
        status.examine_records(ledger, &settings.invocation)?;
        status.examine_blind_times(settings, ledger)?;
        status.take_notes(settings, ledger)?;
        Ok(status)
    }

    fn examine_service(&mut self, settings: &Settings, scheduler: &dyn Scheduler) {
        if !self.alive {
            let advice = scheduler.advice_if_stopped();
            self.add_problem("service", format!("it is not running: {advice}"));
        } else if let Some(problem) = why_stalled(settings, self.last_poll, self.time) {
            self.add_problem("service", problem);
        }
        if let Some(signature) = state_dir::signature(&settings.state_dir) {
            let restart = "the service needs a restart";
            self.changed_settings = signature.changed(&settings.fingerprint);
            if !self.changed_settings.is_empty() {
                let names = self.changed_settings.join(", ");
                self.note(format!("{restart} to use the new value of {names}"));
            }
            if signature.version != VERSION {
                self.note(format!("{restart} to switch to version {VERSION}"));
            }
            self.version = Some(signature.version);
        }
        if let Err(cause) = state_dir::check_room(files::nearest_existing(&settings.state_dir)) {
            self.add_problem("disk", format!("{cause:#}"));
        }
    }

    fn examine_token(&mut self, token: &Token, ccsync: &str) {
        if matches!(has_stock_signature(token), Ok(true)) {
            self.add_problem(
                "keys",
                format!("{STOCK_KEYS}; {}", steps_to_new_keys(ccsync)),
            );
        }
        if let Err(cause) = token.read() {
            self.add_problem("token", format!("{cause:#}"));
        }
        let claims = token.claims().ok();
        self.token_expires = claims.and_then(|claims| Some(claims.exp? as i64));
        if let Some(expiry) = self.token_expires.filter(|&expiry| expiry <= self.time) {
            self.add_problem("token", format!("it expired at {}", time::local(expiry)));
        }
    }

    fn examine_backlog(&mut self, settings: &Settings, ledger: &Ledger) -> Result<()> {
        if settings.is_read_only {
            self.note(format!("read_only is on, so nothing is sent; {} resend shows where the server's records differ from those that ccsync would send", settings.invocation));
        } else if self.backlog_age > STALE_AFTER {
            let age = time::length(self.backlog_age);
            let reason = first_complaint(ledger)?;
            let reason = reason.as_deref().unwrap_or("run ccsync check");
            self.add_problem("backlog", format!("a run has waited for {age}: {reason}"));
        }
        Ok(())
    }

    fn examine_records(&mut self, ledger: &Ledger, ccsync: &str) -> Result<()> {
        if let Some(entry) = ledger.first_conflict::<Delivery>()? {
            let conflict = entry
                .delivery
                .copy()
                .conflict
                .as_deref()
                .unwrap_or_default();
            self.add_problem("conflict", format!("{} on the server must be wrong, first job {}: {conflict}; to replace them, run: {ccsync} resend --undelivered --yes", counted(self.conflicts as usize, "record"), entry.run.written_id()));
        }
        for group @ Incomplete { gap, runs, .. } in ledger.incomplete()? {
            self.incomplete.insert(gap.name(), runs);
            let count = counted(runs as usize, "run");
            let message = format!("ccsync sent {count} {}", gap.explanation());
            let age = self.time.saturating_sub(group.last_end);
            match gap.remedy(ccsync) {
                _ if runs == 0 => {}
                // After a day the metrics may be gone, and then there is nothing left to do.
                Some(remedy) if age <= DAY => self.add_problem("incomplete", format!("{message}; {remedy}, then run: {ccsync} resend --incomplete --yes")),
                None if gap.is_of_the_archive() && age <= ARCHIVE_MATTERS => self.add_problem("metrics", format!("{message}; {ccsync} jobs --incomplete lists them, and {ccsync} explain ID names the cause; this problem is listed until an hour after the last such run")),
                _ => self.note(message),
            }
        }
        Ok(())
    }

    fn examine_blind_times(&mut self, settings: &Settings, ledger: &Ledger) -> Result<()> {
        let time_to_ask = match settings.reconcile_interval.as_secs() {
            0 => 0,
            seconds => seconds as i64 + STALE_AFTER,
        };
        let mut overdue = Vec::new();
        let mut being_fetched = Vec::new();
        for blind in ledger.blind_times()? {
            let is_younger_than =
                |seconds| time::is_recent(Some(blind.noted_at), seconds, self.time);
            if blind.next == NextToAsk::History && is_younger_than(time_to_ask) {
                being_fetched.push(blind.in_words());
            } else if is_younger_than(DAY) {
                overdue.push(blind.in_words());
                self.blind_times.push(blind.period);
            }
        }
        if !being_fetched.is_empty() {
            self.note(format!(
                "the runs that ended {} are still to be fetched from the scheduler's history",
                some_of(&being_fetched, 3)
            ));
        }
        if !overdue.is_empty() {
            let (times, ccsync) = (some_of(&overdue, 3), &settings.invocation);
            self.add_problem("blind", format!("runs that ended {times} may be missing, because ccsync was not watching the scheduler then, and the scheduler's history does not cover that time; if the history gets them later, {ccsync} backfill imports them; this problem is listed for a day"));
        }
        let damaged = ledger.damaged_since(self.time - DAY)?;
        if !damaged.is_empty() {
            let runs = counted(damaged.len(), "damaged run");
            self.note(format!("the ledger has set {runs} aside, of job {}; ccsync fetches such runs again from the scheduler's history or the server", some_of(&damaged, 3)));
        }
        Ok(())
    }

    fn take_notes(&mut self, settings: &Settings, ledger: &Ledger) -> Result<()> {
        let ccsync = &settings.invocation;
        let days = settings.keep_days.max(1);
        for change in ledger.binding()?.changes() {
            if change.time >= self.time - i64::from(days) * DAY {
                self.note(format!("at {} {change}", time::local(change.time)));
            }
        }
        if self.strays > 0 {
            let jobs = counted(self.strays as usize, "running job");
            let advice = format!("{ccsync} reconcile --dry-run lists them");
            self.note(format!("the server has {jobs} of no known owner; {advice}"));
        }
        let unverified = ledger.counter(Counter::Unverified)?;
        if unverified > 0 {
            let runs = counted(unverified, "delivered run");
            let advice = format!("{ccsync} reconcile --since {days}d tries again");
            self.note(format!("the server could not list {runs}; {advice}"));
        }
        let skipped = ledger.counter(Counter::Skipped)?;
        if skipped > 0 {
            let ads = counted(skipped, "damaged record");
            self.note(format!(
                "the last reconciliation skipped {ads} in the history"
            ));
        }
        if self.alive && ledger.is_a_converted_copy() {
            self.note("the service is an older version of ccsync until it is restarted".into());
        }
        Ok(())
    }

    fn note(&mut self, message: String) {
        self.notes.push(message);
    }

    fn add_problem(&mut self, topic: &'static str, message: String) {
        self.problems.push(Problem { topic, message });
    }

    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty() && self.refused == 0
    }
}

/// Why the most stubborn run has not been delivered.
pub(crate) fn first_complaint(ledger: &Ledger) -> Result<Option<String>> {
    let run: Option<Tracked> = ledger.most_stubborn()?;
    Ok(run.and_then(|run| run.delivery.complaint().map(str::to_owned)))
}

pub fn no_ledger(settings: &Settings) -> String {
    let directory = settings.state_dir.display();
    format!("there is no ledger in {directory}: no service has run there yet; see --state-dir")
}

/// For a service that holds its lock. `None` if it is at work.
pub fn why_stalled(settings: &Settings, last_poll: Option<i64>, now: i64) -> Option<String> {
    if let Some(state_dir::Signature { process, .. }) = state_dir::signature(&settings.state_dir)
        && process::is_stopped(process)
    {
        return Some(format!(
            "its process is stopped, so nothing is recorded; continue it with: kill -CONT {process}"
        ));
    }
    let silence = now - last_poll?;
    (silence > STALE_AFTER).then(|| {
        format!(
            "it has not heard from the scheduler for {}",
            time::length(silence)
        )
    })
}
