//! The tracker over whole polls.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow};
use base::{model::Origin, sys::time::DAY};
use ledger::{
    Entry, Ledger, Selection, Topic,
    scheduler::{self, RunRecorder},
};

use crate::{
    Job, Scope, Setup, Slurm, State, intake::Poller, record::RecordRules, testing::settings,
    tools::details,
};

/// A Slurm whose answers the test sets.
#[derive(Clone, Default)]
struct Scripted {
    queue: Option<Vec<Job>>,
    now: i64,
    fetches: usize,
    fetches_fail: bool,
    accounting: Option<Vec<Job>>,
}

impl Slurm for Scripted {
    fn begin_poll(&mut self) -> scheduler::Result<Setup> {
        Ok(Setup {
            time: self.now,
            has_accounting: self.accounting.is_some(),
            long_queue: usize::MAX,
            grace: 30,
            ..Setup::default()
        })
    }

    fn list(&mut self, _: Scope) -> Result<Vec<Job>> {
        let mut jobs = self.queue.clone().ok_or(anyhow!("down"))?;
        jobs.iter_mut().for_each(|job| job.lacks_details = true);
        Ok(jobs)
    }

    fn look_again(&mut self) -> scheduler::Result<Vec<Job>> {
        Ok(self.list(Scope::All)?)
    }

    fn details(&mut self, jobs: &[&Job], _: Option<Duration>) -> details::Fetched {
        self.fetches += jobs.len();
        let details = |job: &Job| {
            anyhow::ensure!(!self.fetches_fail, "no");
            Ok(Some(Job {
                lacks_details: false,
                ..job.clone()
            }))
        };
        jobs.iter().map(|job| (job.id, details(job))).collect()
    }

    fn accounted(&mut self, _: &BTreeSet<u32>) -> Result<Vec<Job>> {
        Ok(self.accounting.clone().unwrap())
    }
}

/// `None` is an outage.
type Queues = Vec<Option<Vec<Job>>>;

fn describe(entry: &Entry, ledger: &Ledger) -> String {
    let key = &entry.run.key;
    let end = entry.end.map(|end| format!("{} ", end.time));
    let end = end.unwrap_or_default() + entry.state();
    let mut words = format!("{}#{} {} {end}", key.job, entry.number, key.start);
    if entry.end.is_some_and(|end| end.inferred) {
        words += "?";
    }
    for hold in ledger.holds_of(entry.row).unwrap() {
        words += &format!(", lacks {}", hold.lack.name());
    }
    words
}

fn follow(queues: Queues) -> String {
    Scripted::default().follow(queues)
}

impl Scripted {
    fn follow(&mut self, queues: Queues) -> String {
        self.now = 100;
        self.go_on(&mut Ledger::in_memory().unwrap(), queues)
    }

    /// A new service polls once for each queue, ten seconds apart. Returns the ledger's runs.
    fn go_on(&mut self, ledger: &mut Ledger, queues: Queues) -> String {
        let settings = settings(Origin::Slurm);
        let mut poller = Poller::new(self.clone(), &settings, ledger).unwrap();
        for queue in queues {
            let now = poller.slurm.now + 10;
            (poller.slurm.queue, poller.slurm.now) = (queue, now);
            let mut recorder = RunRecorder {
                clock: &|| now,
                ..RunRecorder::new(ledger, &settings)
            };
            let _ = poller.step(&mut recorder, Duration::ZERO);
        }
        *self = poller.slurm;
        let entries = ledger.list(Selection::All).unwrap();
        Vec::from_iter(entries.iter().map(|entry| describe(entry, ledger))).join("; ")
    }
}

fn shows(state: &str, restarts: u32, [submit, start, end]: [i64; 3]) -> Option<Vec<Job>> {
    Some(vec![Job {
        id: 7,
        state: State::from_word(state),
        completing: state == "COMPLETING",
        restarts,
        submit,
        start,
        end,
        time_limit: 600,
        node_list: "n01".into(),
        ..Job::default()
    }])
}

fn running() -> Option<Vec<Job>> {
    shows("RUNNING", 0, [90, 100, 700])
}

#[test]
fn suspension_and_clean_up_are_part_of_one_run() {
    let mut slurm = Scripted::default();
    let ends = [90, 100, 135];
    let queues = vec![
        running(),
        shows("SUSPENDED", 0, [90, 100, 0]),
        shows("NEW_WORD", 0, ends),
        shows("COMPLETING", 0, ends),
        shows("TIMEOUT", 0, ends),
        shows("TIMEOUT", 0, ends),
    ];
    assert_eq!(slurm.follow(queues), "7#1 100 135 timeout");
    assert_eq!(slurm.fetches, 1);
}

#[test]
fn a_job_starts_when_its_nodes_are_up() {
    let booting = shows("CONFIGURING", 0, [90, 95, 695]);
    assert_eq!(follow(vec![booting, running()]), "7#1 100 running");
}

#[test]
fn a_requeue_ends_a_run_and_its_clean_up_is_none() {
    let queues = vec![
        running(),
        shows("COMPLETING", 1, [90, 125, 725]),
        shows("PENDING", 1, [122, 125, 725]),
        shows("FAILED", 1, [122, 133, 133]),
    ];
    assert_eq!(follow(queues), "7#1 100 110 preempted?; 7#2 133 133 failed");
}

#[test]
fn a_row_of_accounting_that_has_lost_its_start_is_no_further_run() {
    let runs_with_a_row = |resizes| {
        let ledger = &mut Ledger::in_memory().unwrap();
        let mut slurm = Scripted {
            now: 100,
            ..Scripted::default()
        };
        let ended = shows("COMPLETED", 0, [90, 100, 115]);
        slurm.go_on(ledger, vec![running(), ended]);
        let mut row = shows("COMPLETED", 0, [90, 115, 115]).unwrap().remove(0);
        row.resizes = resizes;
        let settings = settings(Origin::Slurm);
        let fact = row.fact(&RecordRules::new(&settings), true).unwrap();
        ledger.record(&settings, &[fact], 130).unwrap();
        slurm.go_on(ledger, Vec::new())
    };
    assert_eq!(runs_with_a_row(0), "7#1 100 115 completed");
    // A job can end in the second in which it got its last size.
    assert_eq!(
        runs_with_a_row(1),
        "7#1 100 115 completed; 7#2 115 115 completed"
    );
}

#[test]
fn accounting_is_given_time_to_tell_the_true_ending() {
    let requeued_for = |polls| {
        [
            vec![running()],
            vec![shows("PENDING", 1, [117, 0, 0]); polls],
        ]
        .concat()
    };
    let mut slurm = Scripted {
        accounting: Some(Vec::new()),
        ..Scripted::default()
    };
    assert_eq!(slurm.follow(requeued_for(1)), "7#1 100 running");
    assert_eq!(slurm.follow(requeued_for(7)), "7#1 100 117 preempted?");
    let after_an_outage = [vec![running()], vec![None; 20], vec![Some(vec![])]].concat();
    assert_eq!(slurm.follow(after_an_outage), "7#1 100 running");
    slurm.accounting = shows("NODE_FAIL", 0, [90, 100, 115]);
    assert_eq!(slurm.follow(requeued_for(1)), "7#1 100 115 node_fail");
}

#[test]
fn only_a_good_poll_lets_a_job_vanish() {
    let after_an_outage = |queue| follow(vec![running(), running(), None, queue]);
    assert_eq!(after_an_outage(None), "7#1 100 running");
    assert_eq!(after_an_outage(Some(vec![])), "7#1 100 120 failed?");
}

#[test]
fn failing_details_hold_a_record_until_the_job_has_gone_or_for_ten_minutes() {
    let mut slurm = Scripted {
        fetches_fail: true,
        ..Scripted::default()
    };
    let held = "7#1 100 running, lacks details";
    assert_eq!(slurm.follow(vec![running(); 60]), held);
    assert_eq!(slurm.follow(vec![running(); 61]), "7#1 100 running");
    let queues = vec![running(), shows("TIMEOUT", 0, [90, 100, 115]), Some(vec![])];
    assert_eq!(slurm.follow(queues), "7#1 100 115 timeout");
}

#[test]
fn a_restart_asks_only_for_what_is_still_lacking() {
    let ledger = &mut Ledger::in_memory().unwrap();
    let mut slurm = Scripted {
        fetches_fail: true,
        now: 100,
        ..Scripted::default()
    };
    slurm.go_on(ledger, vec![running()]);
    slurm.fetches_fail = false;
    for _ in 0..3 {
        let ended = shows("FAILED", 0, [90, 100, 115]);
        assert_eq!(slurm.go_on(ledger, vec![ended]), "7#1 100 115 failed");
    }
    assert_eq!(slurm.fetches, 2);
}

#[test]
fn an_inferred_end_is_neither_in_the_future_nor_beyond_the_limit() {
    for (now, end) in [(200, "7#1 100 210 failed?"), (9000, "7#1 100 730 failed?")] {
        let ledger = &mut Ledger::in_memory().unwrap();
        let mut slurm = Scripted {
            now: 100,
            ..Scripted::default()
        };
        slurm.go_on(ledger, vec![running()]);
        ledger.note(Topic::Intake, 400 * DAY, None).unwrap();
        slurm.now = now;
        assert_eq!(slurm.go_on(ledger, vec![Some(vec![])]), end);
    }
}
