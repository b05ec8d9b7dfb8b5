//! A seeded simulation of whole sites under faults, with the real trackers, ledger, reconciliation
//! and sender. In the end the server must hold exactly the runs that happened. On the way no source
//! may change the job of another, and no status may be clean beside a wrong record.
//!
//! `HISTORIES=100000 cargo test --release -p ccsync-service simulation` runs it at length; `SEED` is the first seed.

mod bridge;
mod condor;
mod network;
mod slurm;
mod slurm_commands;
mod slurm_intake;

use std::panic::{self, AssertUnwindSafe};

use base::{
    config::Settings,
    model::{Origin, Outcome},
};
use cockpit::Way;
use fastrand::Rng;
use ledger::{Ledger, scheduler::Runs};

use self::{bridge::Bridge, network::Network};
use crate::testing::model::Version;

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
    /// Whether the service finds the running jobs again by itself.
    fn can_do_without_the_ledger(&self) -> bool;
    /// Whether the scheduler itself has forgotten the run while a fault hid it.
    fn has_hidden(&self, _: &Truth) -> bool {
        false
    }
    fn truth(&self) -> Vec<Truth>;
}

/// One side forgets in a history, and the other remembers. If both forget a run, it is gone.
#[derive(Clone, Copy, PartialEq)]
enum Amnesia {
    /// It is pruned and deleted, and the server loses only running jobs.
    Ledger,
    /// It is restored from backups, and somebody closes running jobs.
    Server,
    /// Two sources start jobs with one id in one second, which only a server that loses nothing keeps apart.
    Neither,
}

/// Returns the number of runs.
fn history<W: World>(seed: u64, way: Way, new_world: fn(&'static str, &mut Rng) -> W) -> usize {
    let random = &mut Rng::with_seed(seed);
    let version = random
        .choice([Version::V13, Version::V14, Version::V15])
        .unwrap();
    let network = Network::new(
        if way == Way::Nats {
            Version::V15
        } else {
            version
        },
        way,
        random.fork(),
    );
    let amnesia = random
        .choice([Amnesia::Ledger, Amnesia::Server, Amnesia::Neither])
        .unwrap();
    let sources = &["one", "two"][..random.usize(1..=2)];
    let mut sites = Vec::new();
    for source in sources {
        sites.push(Bridge::new(
            new_world(source, random),
            network.of(source),
            amnesia,
            random,
        ));
    }
    let origin = sites[0].world.origin();
    if let Some(id) = ["1", "1.0"]
        .into_iter()
        .find_map(|job| origin.first_id(job))
        && random.u8(0..4) == 0
    {
        network.hold_id(id, BEGINNING - 100);
    }

    // Where it matters, each source has every other second to itself.
    let stride = if amnesia == Amnesia::Neither {
        1
    } else {
        sites.len() as i64
    };
    let mut now = BEGINNING;
    let mut is_busy = true;
    while is_busy {
        is_busy = false;
        for (index, site) in (0..).zip(&mut sites) {
            is_busy |= site.live_a_moment(now + index % stride, random);
        }
        now += stride * random.choice([0, 0, 0, 1, 2, 7, 400, 90_000]).unwrap();
    }
    network.heal();
    sites.iter_mut().for_each(Bridge::recover);
    sites.iter().map(Bridge::check).sum()
}

fn simulate(history: impl Fn(u64) -> usize) {
    let number =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let first = number("SEED", 0);
    let histories = number("HISTORIES", 1000) / 5;
    let mut runs = 0;
    let fails = |seed: &u64| {
        let checked = panic::catch_unwind(AssertUnwindSafe(|| history(*seed)));
        checked.map(|count| runs += count).is_err()
    };
    // A long run is worth more than its first failure.
    let failed = Vec::from_iter((first..first + histories).filter(fails).take(10));
    assert!(failed.is_empty(), "each SEED of {failed:?} fails");
    println!("{histories} histories, {runs} runs");
    assert!(runs as u64 >= histories);
}

#[test]
fn htcondor_sites() {
    simulate(|seed| history(seed, Way::Rest, condor::Pool::new));
}

#[test]
fn htcondor_sites_by_nats() {
    simulate(|seed| history(seed, Way::Nats, condor::Pool::new));
}

#[test]
fn slurm_sites() {
    simulate(|seed| history(seed, Way::Rest, slurm::Cluster::new));
}

#[test]
fn slurm_sites_by_nats() {
    simulate(|seed| history(seed, Way::Nats, slurm::Cluster::new));
}

#[test]
fn a_slurm_run_that_a_poll_or_a_note_has_shown_survives_any_crash() {
    simulate(slurm_intake::history);
}
