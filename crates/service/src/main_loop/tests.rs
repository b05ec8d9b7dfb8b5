//! The service's loop and its threads, on a scheduler that the test scripts.

use std::{thread, time::Instant};

use anyhow::anyhow;
use base::model::Fact;
use ledger::{Selection, scheduler::Error::HiddenJobs};
use tempfile::TempDir;

use super::*;
use crate::{
    helpers, metrics,
    scripted::{Facts, Scripted},
    status::Status,
    testing::{SCHEDD, running},
};

struct ServiceUnderTest {
    directory: TempDir,
    scheduler: Scripted,
}

impl ServiceUnderTest {
    fn new(steps: Vec<Facts>) -> Self {
        let (directory, scheduler) = (TempDir::new().unwrap(), Scripted::default());
        scheduler.steps.lock().unwrap().extend(steps);
        Self {
            directory,
            scheduler,
        }
    }

    fn settings(&self) -> Settings {
        Settings {
            metrics_file: Some(self.directory.path().join("ccsync.prom")),
            ..Settings::new(SCHEDD, self.directory.path().into())
        }
    }

    fn run_until(&self, is_done: impl Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        Service::open(self.settings())?.run(Arc::new(self.scheduler.clone()), || {
            assert!(began.elapsed().as_secs() < 120, "gave up waiting");
            !is_done()
        })
    }

    fn run_script(&self) -> Result<()> {
        self.run_until(|| self.scheduler.steps.lock().unwrap().is_empty())
    }

    fn ledger(&self) -> Ledger {
        Ledger::open(self.directory.path()).unwrap().unwrap()
    }

    fn jobs(&self) -> Vec<String> {
        let entries = self.ledger().list(Selection::All).unwrap();
        entries.into_iter().map(|entry| entry.run.key.job).collect()
    }
}

fn started(job: &str) -> Vec<Fact> {
    vec![running(job, 100)]
}

fn down() -> Facts {
    Err(anyhow!("down").into())
}

#[test]
fn outlives_an_outage_and_takes_the_last_words() {
    let mut site = ServiceUnderTest::new(vec![Ok(started("1.0")), down(), Ok(started("2.0"))]);
    site.scheduler.last_words = started("3.0");
    site.run_script().unwrap();
    assert_eq!(site.jobs(), ["1.0", "2.0", "3.0"]);
    assert_eq!(site.ledger().problem(Topic::Intake).unwrap(), None);
}

#[test]
fn leaves_a_problem_for_status() {
    let site = ServiceUnderTest::new(vec![down()]);
    site.run_script().unwrap();
    let status = Status::gather(&site.settings(), &site.scheduler, &site.ledger(), 0).unwrap();
    let problems = Vec::from_iter(status.problems.iter().map(|problem| &problem.message));
    assert_eq!(problems, ["it is not running: start it", "down"]);
}

#[test]
fn ends_for_hidden_jobs_and_for_a_damaged_ledger() {
    let hidden = ServiceUnderTest::new(vec![Err(HiddenJobs("hidden".into()))]);
    let error = hidden.run_script().unwrap_err();
    assert!(matches!(error, Error::Scheduler(HiddenJobs(_))));
    let damaged = ServiceUnderTest::new(vec![Err(ledger::Error::Damaged("torn".into()).into())]);
    let error = damaged.run_script().unwrap_err();
    assert!(matches!(error, Error::Ledger(ledger::Error::Damaged(_))));
}

#[test]
fn takes_nothing_from_another_scheduler() {
    let mut site = ServiceUnderTest::new(vec![Ok(started("1.0"))]);
    site.run_script().unwrap();
    site.scheduler.name = Some("other");
    site.scheduler.last_words = started("2.0");
    assert!(matches!(site.run_script(), Err(Error::OtherSource(_))));
    assert_eq!(site.jobs(), ["1.0"]);
    let problem = site.ledger().problem(Topic::Intake).unwrap();
    assert!(problem.unwrap().contains("belongs to ap"));
}

#[test]
fn ends_when_its_ledger_is_deleted() {
    let site = ServiceUnderTest::new(Vec::new());
    let ended = site.run_until(|| {
        let _ = fs::remove_file(site.directory.path().join(state_dir::LEDGER));
        false
    });
    assert!(ended.unwrap_err().to_string().contains("was deleted"));
}

#[test]
fn waits_for_a_command_that_holds_the_lock() {
    let site = ServiceUnderTest::new(Vec::new());
    let lock = state_dir::lock(site.directory.path()).unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(500));
        drop(lock);
    });
    site.run_script().unwrap();
}

#[test]
fn a_second_service_is_refused() {
    let site = ServiceUnderTest::new(Vec::new());
    let _first = Service::open(site.settings()).unwrap();
    assert!(matches!(site.run_script(), Err(Error::Busy(_))));
}

#[test]
fn its_helpers_reconcile_and_write_metrics() {
    let mut site = ServiceUnderTest::new(Vec::new());
    site.scheduler.on_nodes = vec![("7.0", 100)];
    site.scheduler.history = started("7.0");
    let metrics = site.settings().metrics_file.unwrap();
    site.run_until(|| !site.jobs().is_empty() && metrics.exists())
        .unwrap();
    assert_eq!(site.jobs(), ["7.0"]);
    let text = fs::read_to_string(metrics).unwrap();
    assert!(text.contains("ccsync_up{scheduler=\"htcondor\"} 1"));
}

#[test]
fn a_helper_that_dies_ends_the_service() {
    let site = ServiceUnderTest::new(Vec::new());
    let mut service = Service::open(site.settings()).unwrap();
    let die = |_, _| panic!("on purpose");
    service.helpers.spawn(Topic::Metrics, die).unwrap();
    let ended = service.run(Arc::new(site.scheduler.clone()), || true);
    assert_eq!(ended.unwrap_err().to_string(), "internal error in metrics");
}

#[test]
fn a_chore_comes_back_sooner_after_news_or_a_failure() {
    let interval = Duration::from_secs(100);
    let pause = |(routine, fails)| helpers::pause(Topic::Reconciliation, interval, routine, fails);
    let pauses = [(true, 0), (false, 0), (false, 2), (false, 99)].map(pause);
    assert_eq!(pauses, [100, 15, 4, 100].map(Duration::from_secs));
}

#[test]
fn every_gauge_has_a_value() {
    let mut status = Status::default();
    status.incomplete.insert("cause", 1);
    status.token_expires = Some(1);
    status.last_poll = Some(1);
    status.last_delivery = Some(1);
    status.last_reconciliation = Some(1);
    assert_eq!(metrics::text(&[status]).matches("# HELP").count(), 16);
}
