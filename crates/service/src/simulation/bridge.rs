//! One source with its service, and what can befall it.

use std::{
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use base::{
    config::Settings,
    model::{Outcome, RunKey, Source},
    sys::time::DAY,
};
use cockpit::{
    Api, Delivery, Progress, Tracked,
    delivery::{self, Order},
    hardware::Hardware,
    sender::{Pass, Sender},
};
use fastrand::Rng;
use ledger::{Entry, LONGEST_DELAY, Ledger, Selection, scheduler::ServiceState};
use serde_json::Value;

use super::{
    Amnesia, BEGINNING, Truth, World,
    network::{self, Network},
};
use crate::{
    reconcile::{Memory, Options, Reconciler},
    status::Status,
    testing,
};

pub struct Bridge<W> {
    pub world: W,
    amnesia: Amnesia,
    settings: Settings,
    network: Network,
    ledger: Ledger,
    backup: Option<Ledger>,
    /// A ledger was lost, restored or damaged.
    has_lost_state: bool,
    pruned_until: i64,
    sender: Sender<Network>,
    memory: Memory,
    now: i64,
    /// By how much the service's clock is wrong.
    skew: i64,
    /// The server need not have these.
    forgotten: Vec<RunKey>,
}

fn new_ledger(world: &impl World, now: i64) -> Ledger {
    let mut ledger = Ledger::in_memory().unwrap().begin(now).unwrap();
    crate::admit(&mut ledger, Source::Told(world.source().unwrap())).unwrap();
    ledger
}

fn new_sender(network: &Network, settings: &Settings) -> Sender<Network> {
    Sender::new(
        Api::new(network.clone(), "lab".into()),
        Hardware::new(settings).unwrap(),
        settings,
    )
}

impl<W: World> Bridge<W> {
    pub fn new(world: W, network: Network, amnesia: Amnesia, random: &mut Rng) -> Self {
        let settings = Settings {
            tag_runs: random.u8(0..4) == 0,
            // Sources whose ids can meet keep the default.
            chosen_commit_wait: match amnesia {
                Amnesia::Neither => None,
                _ => random
                    .choice([None, Some(0), Some(300)])
                    .unwrap()
                    .map(Duration::from_secs),
            },
            ..testing::settings(world.origin())
        };
        Self {
            sender: new_sender(&network, &settings),
            ledger: new_ledger(&world, BEGINNING),
            backup: None,
            has_lost_state: false,
            pruned_until: 0,
            memory: Memory::default(),
            now: BEGINNING,
            skew: 0,
            forgotten: Vec::new(),
            world,
            amnesia,
            settings,
            network,
        }
    }

    fn clock(&self) -> i64 {
        self.now + self.skew
    }

    fn crash(&mut self) {
        self.sender = new_sender(&self.network, &self.settings);
        self.memory = Memory::default();
        self.world.restart_bridge();
    }

    /// The network may end the process in the middle of any request.
    fn surviving<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        match panic::catch_unwind(AssertUnwindSafe(|| work(self))) {
            Ok(result) => return Some(result),
            Err(cause) if cause.is::<network::Crash>() => self.crash(),
            Err(cause) => panic::resume_unwind(cause),
        }
        None
    }

    fn take_in(&mut self) {
        self.world
            .take_in(&mut self.ledger, &self.settings, self.now);
    }

    fn deliver(&mut self) -> Option<Pass> {
        let now = self.clock();
        self.surviving(|site| site.sender.pass(&mut site.ledger, now, || true).unwrap())
    }

    fn reconcile(&mut self) {
        self.network.settle_deletions();
        let now = self.clock();
        assert!(
            self.ledger.history_span(now).unwrap().from >= BEGINNING - Ledger::REFILL,
            "it reads the history from before its time"
        );
        let is_complete = self.surviving(|site| {
            let reconciler = Reconciler {
                settings: &site.settings,
                scheduler: &site.world,
                service: ServiceState::Running,
                ledger: &site.ledger,
                options: Options::default(),
                memory: &mut site.memory,
            };
            let plan = reconciler.plan(Some(&mut site.sender.api), now).unwrap();
            plan.apply(&mut site.ledger, &site.settings, now).unwrap();
            plan.is_complete()
        });
        if is_complete == Some(true) && self.is_clean() {
            self.check_ledger_against_server();
        }
    }

    fn is_clean(&self) -> bool {
        let status = Status::of_ledger(&self.settings, &self.ledger, self.clock()).unwrap();
        // A blind time is no fault of a record, and `check` holds it against the truth.
        let has_only_blind_times = status
            .problems
            .iter()
            .all(|problem| problem.topic == "blind");
        has_only_blind_times && status.refused == 0 && status.backlog == 0 && status.held == 0
    }

    fn resend(&mut self, mut chosen: impl FnMut(&Tracked) -> bool) {
        let mut entries = self
            .ledger
            .list_tracked::<Delivery>(Selection::All)
            .unwrap();
        entries.retain(|entry| entry.delivery.has_record() && chosen(entry));
        let rows = Vec::from_iter(entries.iter().map(|entry| entry.row));
        let now = self.clock();
        delivery::order(
            &mut self.ledger,
            &rows,
            &Order::Replace { force: false },
            now,
        )
        .unwrap();
    }

    /// `ccsync forget --undelivered --yes`
    fn forget_undelivered(&mut self) {
        let mut entries = self
            .ledger
            .list_tracked::<Delivery>(Selection::Undelivered)
            .unwrap();
        entries.retain(|entry| Progress::of(entry) != Progress::Conflict);
        let rows = Vec::from_iter(entries.iter().map(|entry| entry.row));
        self.ledger.forget(&rows, self.now).unwrap();
        entries.retain(|entry| self.ledger.entry(entry.row).unwrap().is_none());
        self.forgotten
            .extend(entries.into_iter().map(|entry| entry.entry.run.key));
    }

    fn forget_something(&mut self, random: &mut Rng) {
        match (self.amnesia, random.u8(0..6)) {
            (Amnesia::Neither, _) => {}
            (_, 0) => self.network.lose_a_job(random),
            (Amnesia::Ledger, 1..4) if self.world.has_history() => {
                let time = self.ledger.trusted_time(self.clock()).unwrap();
                self.ledger.prune(time.min(self.now), 100, 0).unwrap();
                self.pruned_until = self.pruned_until.max(time.min(self.now));
            }
            (Amnesia::Ledger, _) if self.world.can_do_without_the_ledger() => {
                self.lose_state(random)
            }
            (Amnesia::Ledger, _) => {}
            (Amnesia::Server, 1..3) => self.network.close_a_job(random),
            (Amnesia::Server, 3..5) => self.network.back_up(),
            (Amnesia::Server, _) => self.network.restore(),
        }
    }

    fn lose_state(&mut self, random: &mut Rng) {
        self.network.settle();
        let entries: Vec<Tracked> = self.ledger.list_tracked(Selection::All).unwrap();
        if entries.iter().any(|entry| entry.delivery.is_replacing()) {
            self.network.excuse_lost_annotations();
        }
        // Only the server tells of a lost directory, and ccsync then looks a week back.
        let is_known_to_the_server = self.network.jobs().iter().any(|job| {
            job["jobState"] != "running" && job["metaData"]["schedulerJobId"].is_string()
        });
        let directory_can_be_lost = is_known_to_the_server && self.now - BEGINNING < Ledger::REFILL;
        match (random.u8(0..4), random.choice(&entries)) {
            (0, _) => match self.backup.take() {
                Some(backup) => self.ledger = backup,
                None => return self.backup = Some(testing::backup_of(&self.ledger)),
            },
            (1, Some(entry)) => {
                testing::damage(&self.ledger, entry.row);
                assert_eq!(self.ledger.entry(entry.row).unwrap(), None);
                self.ledger.set_damaged_runs_aside(self.now).unwrap();
            }
            (2, _) if directory_can_be_lost => self.ledger = new_ledger(&self.world, self.now),
            _ => {
                self.ledger = new_ledger(&self.world, self.now);
                self.ledger.look_back_to(BEGINNING, self.now).unwrap();
            }
        }
        self.has_lost_state = true;
        self.crash();
    }

    fn one_step(&mut self, random: &mut Rng) {
        match random.u8(0..56) {
            0..12 => self.take_in(),
            12..28 => _ = self.deliver(),
            28..32 => self.reconcile(),
            32..35 => self.crash(),
            35..39 => self.world.mishap(random, self.now),
            39..41 => self.network.mishap(random),
            41..45 => self.forget_something(random),
            45 if self.amnesia != Amnesia::Neither => self.resend(|_| random.bool()),
            48..53 => self.network.commit(),
            53 | 54 => self.network.annotate_a_job(random),
            55 if self.amnesia != Amnesia::Server && random.u8(0..4) == 0 => {
                self.forget_undelivered()
            }
            _ => self.skew = random.choice([0, 0, 0, 0, -200 * DAY, 365 * DAY]).unwrap(),
        }
    }

    /// False once all jobs are over.
    pub fn live_a_moment(&mut self, now: i64, random: &mut Rng) -> bool {
        self.now = now;
        let is_busy = self.world.advance(random, now);
        if !self.world.has_history() {
            self.take_in();
        }
        for _ in 0..random.u8(0..4) {
            self.one_step(random);
        }
        is_busy
    }

    fn catch_up(&mut self) {
        for _ in 0..10 {
            self.now += LONGEST_DELAY + 1;
            self.take_in();
            self.reconcile();
            while self.deliver() != Some(Pass::Idle) {}
            self.network.settle();
        }
    }

    /// The faults are over. The administrator acts only if the status says so, and does what it says.
    pub fn recover(&mut self) {
        self.skew = 0;
        self.catch_up();
        if !self.is_clean() {
            if self.network.model().nats_only {
                // Messages that are lost four times in a row look like a refusal.
                let refused = self.ledger.refused_rows().unwrap();
                delivery::order(&mut self.ledger, &refused, &Order::Retry, self.now).unwrap();
                self.catch_up();
            }
            self.resend(|entry| Progress::of(entry) == Progress::Conflict);
            self.catch_up();
        }
        assert!(
            self.is_clean(),
            "{:?}\n{:?}",
            self.ledger.list_tracked::<Delivery>(Selection::Undelivered),
            self.network.model().jobs
        );
    }

    fn is_record_of(&self, job: &Value, run: &Truth) -> bool {
        // An older server may have had the stop.
        let was_old = self.network.was_old;
        let length = run.stop - run.start;
        // A stranger who closes it as failed at once leaves just what an older server would have.
        let may_be_failed = was_old || (self.amnesia == Amnesia::Server && length == 0);
        let has_state = job["jobState"] == run.outcome.name()
            || (may_be_failed && run.outcome == Outcome::NodeFail && job["jobState"] == "failed");
        job["metaData"]["schedulerJobId"] == run.job
            && job["startTime"] == run.start
            && job["numHwthreads"] == run.cpus
            && has_state
            && (job["duration"] == length || job["duration"] == length.max(was_old.into()))
    }

    fn check_ledger_against_server(&self) {
        let jobs = self.network.jobs();
        for entry in self
            .ledger
            .list_tracked::<Delivery>(Selection::All)
            .unwrap()
        {
            let key = &entry.run.key;
            let job = jobs
                .iter()
                .find(|job| job["jobId"] == entry.delivery.id() && job["startTime"] == key.start);
            let is_right = match (job, entry.end) {
                // One guess is as good as another.
                (Some(job), Some(end)) if end.inferred => job["jobState"] != "running",
                (Some(job), Some(end)) => {
                    let run = Truth {
                        job: key.job.clone(),
                        start: key.start,
                        stop: end.time,
                        cpus: entry.run.cpus,
                        outcome: end.outcome,
                    };
                    self.is_record_of(job, &run)
                }
                // No listing shows the job cache, so it is given some time.
                (_, None) if entry.delivery.is_in_the_cache() => true,
                // A ledger that was lost may have sent an end that this one has yet to learn.
                (Some(job), None) => {
                    job["jobState"] == "running" || self.amnesia == Amnesia::Ledger
                }
                (None, _) => false,
            };
            assert!(
                is_right,
                "the status is clean, but the server has {job:?} for {entry:?}"
            );
        }
    }

    fn is_forgotten(&self, run: &Truth) -> bool {
        let mut forgotten = self.forgotten.iter();
        forgotten.any(|key| (&key.job, key.start) == (&run.job, run.start))
    }

    /// A message arrived after its run was given up and forgotten, and no history has the ending.
    fn is_closed_for_want_of_an_ending(&self, job: &Value, run: &Truth) -> bool {
        let reason = job["metaData"]["endReason"].as_str().unwrap_or_default();
        self.network.model().nats_only
            && !self.world.has_history()
            && self.is_forgotten(run)
            && job["metaData"]["schedulerJobId"] == run.job
            && job["startTime"] == run.start
            && job["jobState"] != "running"
            && reason.starts_with("it vanished")
    }

    /// Without a history, the scheduler no longer has the truth of a run that the ledger has lost.
    fn may_be_lost(&self, run: &Truth) -> bool {
        let times = self.ledger.blind_times().unwrap();
        let is_named = times
            .iter()
            .any(|time| time.period.start <= run.stop && run.start <= time.period.end);
        // Slurm forgets at once that a job has run before its requeue.
        let is_requeued = run.outcome == Outcome::Preempted;
        let is_gone = self.has_lost_state && !self.world.has_history() && (is_named || is_requeued);
        is_gone || self.world.has_hidden(run)
    }

    fn check_ledger_against_truth(&self) {
        for run in self.world.truth() {
            let is_it = |entry: &Entry| {
                (&entry.run.key.job, entry.run.key.start) == (&run.job, run.start)
                    && entry.end.is_some_and(|end| {
                        end.time == run.stop && (end.outcome == run.outcome || self.network.was_old)
                    })
            };
            let is_in_the_ledger = self.ledger.list(Selection::All).unwrap().iter().any(is_it);
            let is_excused =
                self.is_forgotten(&run) || self.may_be_lost(&run) || run.stop <= self.pruned_until;
            assert!(is_in_the_ledger || is_excused, "the ledger lacks {run:?}");
        }
    }

    /// Returns the number of runs.
    pub fn check(&self) -> usize {
        self.check_ledger_against_truth();
        let mut truth = self.world.truth();
        let count = truth.len();
        for job in self.network.jobs() {
            let is_guessed = |run: &Truth| {
                let meta = &job["metaData"];
                meta["schedulerJobId"] == run.job
                    && job["startTime"] == run.start
                    && (meta["endingIsInferred"] == "true" || self.amnesia == Amnesia::Server)
            };
            let position = truth.iter().position(|run| {
                self.is_record_of(&job, run)
                    || self.is_closed_for_want_of_an_ending(&job, run)
                    || (is_guessed(run) && self.may_be_lost(run))
            });
            truth.swap_remove(
                position.unwrap_or_else(|| panic!("wrong or doubled: {job}\nleft: {truth:?}")),
            );
        }
        truth.retain(|run| !self.is_forgotten(run) && !self.may_be_lost(run));
        self.network.check_annotations();
        assert!(truth.is_empty(), "lost: {truth:?}");
        count
    }
}
