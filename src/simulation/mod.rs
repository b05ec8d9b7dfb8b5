//! A seeded simulation of whole sites under faults, with the real trackers, ledger, reconciliation
//! and sender. In the end the server must hold exactly the runs that happened.
//!
//! `HISTORIES=100000 cargo test --release --lib simulation` runs it at length; `SEED` is the first seed.

mod condor;
mod network;
mod slurm;

use std::{panic, panic::AssertUnwindSafe};

use fastrand::Rng;

use self::network::Network;
use crate::{
    cockpit::{
        Api,
        sender::{Pass, Sender},
    },
    config::Settings,
    hardware::Hardware,
    ledger::{LONGEST_DELAY, Ledger},
    model::{Origin, Outcome},
    scheduler::{Runs, ServiceState},
    service::reconcile::Reconciler,
    testing,
    testing::model::Version,
};

const BEGINNING: i64 = 1_800_000_000;

/// A run that happened.
#[derive(Clone, Debug)]
struct Truth {
    job: String,
    start: i64,
    stop: i64,
    cpus: u32,
    outcome: Outcome,
}

/// A scheduler with its jobs, and our side of it up to the ledger.
trait World: Runs {
    fn origin(&self) -> Origin;
    /// Lets one thing happen to a job. False once all jobs are over.
    fn advance(&mut self, random: &mut Rng, now: i64) -> bool;
    /// Takes in the spool, or polls.
    fn take_in(&mut self, ledger: &mut Ledger, settings: &Settings, now: i64);
    /// Our process has died, and lost what it had in memory.
    fn restart_bridge(&mut self);
    /// A fault on the scheduler's side.
    fn mishap(&mut self, random: &mut Rng, now: i64);
    /// Without it, we must see every run while it is there.
    fn has_history(&self) -> bool;
    fn truth(&self) -> Vec<Truth>;
}

struct Site<W> {
    world: W,
    settings: Settings,
    network: Network,
    ledger: Ledger,
    sender: Sender<Network>,
    now: i64,
}

fn new_ledger(now: i64) -> Ledger {
    Ledger::in_memory().unwrap().begin(now, BEGINNING).unwrap()
}

fn new_sender(network: &Network, settings: &Settings) -> Sender<Network> {
    Sender::new(
        Api::new(network.clone(), "lab".into()),
        Hardware::new(settings).unwrap(),
        settings.tag_runs,
    )
}

impl<W: World> Site<W> {
    fn crash(&mut self) {
        self.sender = new_sender(&self.network, &self.settings);
        self.world.restart_bridge();
    }

    /// The network may end the process in the middle of any request.
    fn surviving<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let result = panic::catch_unwind(AssertUnwindSafe(|| work(self)));
        result
            .map_err(|cause| {
                if cause.is::<network::Crash>() {
                    self.crash()
                } else {
                    panic::resume_unwind(cause)
                }
            })
            .ok()
    }

    fn deliver(&mut self) -> Option<Pass> {
        self.surviving(|site| {
            site.sender
                .pass(&mut site.ledger, site.now, || true)
                .unwrap()
        })
    }

    fn reconcile(&mut self) {
        self.surviving(|site| {
            let server = Some(&mut site.sender.api);
            let mut reconciler = Reconciler {
                settings: &site.settings,
                scheduler: &site.world,
                service: ServiceState::Running,
                server,
                force: false,
            };
            reconciler
                .plan(&site.ledger, site.now)
                .unwrap()
                .apply(&mut site.ledger, &site.settings, site.now)
                .unwrap();
        });
    }

    fn one_step(&mut self, random: &mut Rng) {
        match random.u8(0..40) {
            0..12 => self
                .world
                .take_in(&mut self.ledger, &self.settings, self.now),
            12..26 => _ = self.deliver(),
            26..29 => self.reconcile(),
            29..32 => self.crash(),
            32..36 => self.world.mishap(random, self.now),
            36..38 => self.network.mishap(random),
            // The server must not forget a stop that the ledger has forgotten too, unless history has it.
            38 if self.world.has_history() => _ = self.ledger.prune(self.now, 100).unwrap(),
            39 if self.world.has_history() && random.bool() => {
                self.network.settle();
                self.ledger = new_ledger(self.now);
                self.crash();
            }
            _ => {}
        }
    }

    fn live(&mut self, random: &mut Rng) {
        while self.world.advance(random, self.now) {
            if !self.world.has_history() {
                self.world
                    .take_in(&mut self.ledger, &self.settings, self.now);
            }
            (0..random.u8(0..4)).for_each(|_| self.one_step(random));
            self.now += random.choice([0, 0, 0, 1, 2, 7, 400, 90_000]).unwrap();
        }
        self.network.heal();
        for _ in 0..4 {
            self.now += LONGEST_DELAY + 1;
            self.world
                .take_in(&mut self.ledger, &self.settings, self.now);
            self.reconcile();
            while self.deliver() != Some(Pass::Idle) {}
        }
    }

    fn check(&self) -> usize {
        let (model, mut truth) = (self.network.model(), self.world.truth());
        let count = truth.len();
        for job in model
            .jobs
            .iter()
            .filter(|job| !job.deleted && job.body["user"] == "ann")
            .map(|job| &job.body)
        {
            let is_it = |run: &Truth| {
                // An older server may have had the stop.
                let states = [
                    run.outcome.name(),
                    if run.outcome == Outcome::NodeFail && self.network.was_old {
                        "failed"
                    } else {
                        ""
                    },
                ];
                let durations = [
                    run.stop - run.start,
                    (run.stop - run.start).max(self.network.was_old.into()),
                ];
                job["metaData"]["schedulerJobId"] == run.job
                    && job["startTime"] == run.start
                    && job["numHwthreads"] == run.cpus
                    && states.iter().any(|state| job["jobState"] == *state)
                    && durations
                        .iter()
                        .any(|duration| job["duration"] == *duration)
            };
            let position = truth
                .iter()
                .position(is_it)
                .unwrap_or_else(|| panic!("wrong or doubled: {job}\nleft: {truth:?}"));
            truth.swap_remove(position);
        }
        assert!(truth.is_empty(), "lost: {truth:?}");
        count
    }
}

fn simulate<W: World>(new_world: fn(&mut Rng) -> W) {
    let number =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, histories, mut runs) = (number("SEED", 0), number("HISTORIES", 600) / 2, 0);
    for seed in first..first + histories {
        let random = &mut Rng::with_seed(seed);
        let world = new_world(random);
        let settings = Settings {
            tag_runs: random.u8(0..4) > 0,
            ..testing::settings(world.origin())
        };
        let network = Network::new(
            random
                .choice([Version::V13, Version::V14, Version::V15])
                .unwrap(),
            random.fork(),
        );
        let first_id = ["1", "1.0"]
            .into_iter()
            .find_map(|job| world.origin().first_id(job));
        first_id
            .filter(|_| random.u8(0..4) == 0)
            .inspect(|&id| network.hold_id(id, BEGINNING - 100));
        let mut site = Site {
            sender: new_sender(&network, &settings),
            world,
            settings,
            network,
            ledger: new_ledger(BEGINNING - 1),
            now: BEGINNING,
        };
        let checked = panic::catch_unwind(AssertUnwindSafe(|| {
            site.live(random);
            site.check()
        }));
        runs += checked.unwrap_or_else(|_| panic!("SEED={seed} fails"));
    }
    println!("{histories} histories, {runs} runs");
    assert!(runs as u64 >= histories);
}

#[test]
fn htcondor_sites() {
    simulate(condor::Pool::new);
}

#[test]
fn slurm_sites() {
    simulate(slurm::Cluster::new);
}
