//! The tracker over whole polls.

use std::collections::HashMap;

use anyhow::{Result, anyhow};

use crate::{
    ledger::{Ledger, Selection},
    model::{Ending, Origin, Outcome::*, RunKey},
    scheduler,
    slurm::{
        job::{Job, State},
        poll::{Poller, QueueView},
        record::RecordRules,
        tools::details,
    },
    testing::settings,
};

/// A Slurm whose answers the test sets.
#[derive(Default)]
struct Scripted {
    queue: Option<Vec<Job>>,
    now: i64,
    fetches: usize,
    fetches_fail: bool,
    accounting: Option<HashMap<RunKey, Job>>,
}

impl QueueView for Scripted {
    fn listing(&mut self) -> scheduler::Result<(Vec<Job>, i64)> {
        Ok((self.queue.clone().ok_or(anyhow!("down"))?, self.now))
    }

    fn details(&mut self, jobs: &[&Job]) -> details::Fetched {
        self.fetches += jobs.len();
        jobs.iter()
            .map(|job| {
                (
                    job.id,
                    if self.fetches_fail {
                        Err(anyhow!("no"))
                    } else {
                        Ok(None)
                    },
                )
            })
            .collect()
    }

    fn outcomes(&mut self, _: &[&Job]) -> Vec<Job> {
        Vec::new()
    }

    fn confirm_gone(&mut self, _: &[RunKey]) -> scheduler::Result<()> {
        Ok(())
    }

    fn accounted(&mut self, _: &[RunKey]) -> Option<Result<HashMap<RunKey, Job>>> {
        self.accounting.clone().map(Ok)
    }
}

impl Scripted {
    /// Polls once for each queue, ten seconds apart from 110 on. `None` is an outage.
    fn follow(&mut self, queues: impl IntoIterator<Item = Option<Vec<Job>>>) -> Vec<String> {
        let mut ledger = Ledger::in_memory().unwrap();
        let mut poller = Poller::new(RecordRules::default(), &ledger).unwrap();
        for (queue, step) in queues.into_iter().zip(1..) {
            (self.queue, self.now) = (queue, 100 + 10 * step);
            let _ = poller.poll(self, &mut |facts| {
                ledger.record(&settings(Origin::Slurm), facts, 0).map(drop)
            });
        }
        let end = |end: Ending| {
            format!(
                "{} {}{}",
                end.time,
                end.outcome.name(),
                if end.inferred { "?" } else { "" }
            )
        };
        let entries = ledger.list(Selection::All).unwrap().into_iter();
        entries
            .map(|entry| {
                format!(
                    "{}#{} {} {}",
                    entry.run.key.job,
                    entry.number,
                    entry.run.key.start,
                    entry.end.map_or("running".into(), end)
                )
            })
            .collect()
    }
}

fn shows(state: &str, restarts: u32, [submit, start, end]: [i64; 3]) -> Option<Vec<Job>> {
    let state = State::from_word(state);
    let job = Job {
        id: 7,
        state,
        restarts,
        submit,
        start,
        end,
        time_limit: 600,
        node_list: "n01".into(),
        ..Job::default()
    };
    Some(vec![Job {
        completing: state == State::Completing,
        ..job
    }])
}

fn running() -> Option<Vec<Job>> {
    shows("RUNNING", 0, [90, 100, 700])
}

#[test]
fn suspension_and_clean_up_are_part_of_one_run() {
    let mut slurm = Scripted::default();
    let ends = [90, 100, 135];
    let queues = [
        running(),
        shows("SUSPENDED", 0, [90, 100, 0]),
        shows("NEW_WORD", 0, ends),
        shows("COMPLETING", 0, ends),
        shows("TIMEOUT", 0, ends),
        shows("TIMEOUT", 0, ends),
    ];
    assert_eq!(
        (slurm.follow(queues), slurm.fetches),
        (vec!["7#1 100 135 timeout".into()], 1)
    );
}

#[test]
fn a_job_starts_when_its_nodes_are_up() {
    assert_eq!(
        Scripted::default().follow([shows("CONFIGURING", 0, [90, 95, 695]), running()]),
        ["7#1 100 running"]
    );
}

#[test]
fn a_requeue_ends_a_run_and_its_clean_up_is_none() {
    let queues = [
        running(),
        shows("COMPLETING", 1, [90, 125, 725]),
        shows("PENDING", 1, [122, 125, 725]),
        shows("FAILED", 1, [122, 133, 133]),
    ];
    assert_eq!(
        Scripted::default().follow(queues),
        ["7#1 100 110 preempted?", "7#2 133 133 failed"]
    );
}

#[test]
fn accounting_is_given_time_to_tell_the_true_ending() {
    let requeued = || shows("PENDING", 1, [117, 0, 0]);
    let mut slurm = Scripted {
        accounting: Some(HashMap::new()),
        ..Scripted::default()
    };
    assert_eq!(slurm.follow([running(), requeued()]), ["7#1 100 running"]);
    assert_eq!(
        slurm.follow([running()].into_iter().chain(vec![requeued(); 7])),
        ["7#1 100 117 preempted?"]
    );
    let after_an_outage = [running()]
        .into_iter()
        .chain(vec![None; 20])
        .chain([Some(vec![])]);
    assert_eq!(slurm.follow(after_an_outage), ["7#1 100 running"]);
    let ended = Job {
        state: State::Ended(NodeFail),
        end: 115,
        ..running().unwrap().remove(0)
    };
    slurm.accounting = Some([(ended.key(), ended)].into());
    assert_eq!(
        slurm.follow([running(), requeued()]),
        ["7#1 100 115 node_fail"]
    );
}

#[test]
fn only_a_good_poll_lets_a_job_vanish() {
    assert_eq!(
        Scripted::default().follow([running(), running(), None, None]),
        ["7#1 100 running"]
    );
    assert_eq!(
        Scripted::default().follow([running(), running(), None, Some(vec![])]),
        ["7#1 100 120 failed?"]
    );
}

#[test]
fn failing_details_delay_a_record_until_the_job_has_gone_or_for_ten_minutes() {
    let mut slurm = Scripted {
        fetches_fail: true,
        ..Scripted::default()
    };
    assert_eq!(slurm.follow(vec![running(); 60]), [""; 0]);
    assert_eq!(slurm.follow(vec![running(); 61]), ["7#1 100 running"]);
    assert_eq!(
        slurm.follow([running(), shows("TIMEOUT", 0, [90, 100, 115]), Some(vec![])]),
        ["7#1 100 115 timeout"]
    );
}
