//! A schedd that makes the callbacks of a real one, keeps a log and epochs, and crashes.

use std::collections::{BTreeMap, BTreeSet};

use base::{
    config::Settings,
    model::{Binding, Fact, Origin, Outcome},
    spool,
};
use fastrand::Rng;
use htcondor::tools::whole_ad;
use jobads::{
    record::{JobId, RecordRules},
    tracker::{Event, Key, Tracker},
};
use ledger::{
    Ledger,
    scheduler::{self, HistoryState, Queue, Runs, ServiceState},
};
use serde_json::{Map, Value, json};

use self::whole_ad::AdKind;
use super::{Truth, World};

#[derive(Clone)]
enum QueueEdit {
    New(JobId),
    Set(JobId, &'static str, Value),
    Delete(JobId, &'static str),
    Destroy(JobId),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unborn,
    Idle,
    Matched,
    Running(i64, u32),
    Gone,
}

struct Job {
    id: JobId,
    phase: Phase,
    matches: u32,
    starts: u32,
}

#[derive(Default)]
pub struct Pool {
    name: &'static str,
    submit_id: u8,
    has_epochs: bool,
    jobs: Vec<Job>,
    ads: BTreeMap<JobId, BTreeMap<&'static str, Value>>,
    log: Vec<QueueEdit>,
    epochs: Vec<Value>,
    truth: Vec<Truth>,
    tracker: Tracker,
    spool: Vec<Vec<u8>>,
    spool_offset: usize,
    /// How many further lines the disk will tear.
    torn_writes: u8,
}

impl Pool {
    pub fn new(name: &'static str, random: &mut Rng) -> Self {
        let job = |proc| Job {
            id: JobId { cluster: 1, proc },
            phase: Phase::Unborn,
            matches: 0,
            starts: 0,
        };
        let submit_id = random.choice([0, 0, 0, 3, 17]).unwrap();
        let mut pool = Self {
            name,
            submit_id,
            has_epochs: random.bool(),
            jobs: (0..random.u32(1..4)).map(job).collect(),
            ..Self::default()
        };
        pool.start(0);
        pool
    }

    fn tell(&mut self, event: Event, now: i64) {
        for fact in self.tracker.handle(event, now) {
            let mut line = Vec::new();
            spool::format::encode(&fact, &mut line);
            line.truncate(line.len() - if self.torn_writes > 0 { 20 } else { 1 });
            self.torn_writes = self.torn_writes.saturating_sub(1);
            self.spool.push(line);
        }
    }

    fn call(&mut self, change: &QueueEdit, now: i64) {
        let attribute = |name: &str| self.tracker.attribute(name.as_bytes()).unwrap();
        match *change {
            QueueEdit::New(id) => self.tell(Event::New(Key::Job(id)), now),
            QueueEdit::Set(id, name, ref value) => self.tell(
                Event::Set(Key::Job(id), attribute(name), value.to_string().as_bytes()),
                now,
            ),
            QueueEdit::Delete(id, name) => {
                self.tell(Event::Delete(Key::Job(id), attribute(name)), now)
            }
            QueueEdit::Destroy(id) => self.tell(Event::Destroy(Key::Job(id)), now),
        }
    }

    fn start(&mut self, now: i64) {
        self.tracker = Tracker::default();
        for (name, source) in [("Owner", "\"ann\""), ("QDate", "5")] {
            self.tell(
                Event::Set(
                    Key::Cluster(1),
                    self.tracker.attribute(name.as_bytes()).unwrap(),
                    source.as_bytes(),
                ),
                now,
            );
        }
        self.log
            .clone()
            .iter()
            .for_each(|change| self.call(change, now));
        self.tell(Event::ReplayDone, now);
    }

    fn commit(&mut self, changes: Vec<QueueEdit>, now: i64) {
        self.tell(Event::Begin, now);
        for change in changes {
            match change.clone() {
                QueueEdit::New(id) => _ = self.ads.insert(id, BTreeMap::new()),
                QueueEdit::Set(id, name, value) => {
                    _ = self.ads.get_mut(&id).unwrap().insert(name, value)
                }
                QueueEdit::Delete(id, name) => _ = self.ads.get_mut(&id).unwrap().remove(name),
                QueueEdit::Destroy(id) => _ = self.ads.remove(&id),
            }
            self.call(&change, now);
            self.log.push(change);
        }
        self.tell(Event::End, now);
    }

    fn set(&mut self, id: JobId, values: &[(&'static str, i64)], now: i64) {
        self.commit(
            values
                .iter()
                .map(|&(name, value)| QueueEdit::Set(id, name, value.into()))
                .collect(),
            now,
        );
    }

    fn set_status(&mut self, id: JobId, status: i64, now: i64) {
        self.set(
            id,
            &[("JobStatus", status), ("EnteredCurrentStatus", now)],
            now,
        );
    }

    fn release_slot(&mut self, id: JobId, now: i64) {
        self.commit(
            vec![
                QueueEdit::Delete(id, "RemoteHost"),
                QueueEdit::Delete(id, "ShadowBday"),
            ],
            now,
        );
    }

    fn whole_ad(&self, id: JobId, more: Value) -> Value {
        let mut ad: Map<String, Value> = self.ads[&id]
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect();
        for entries in [
            json!({"ClusterId": id.cluster, "ProcId": id.proc, "Owner": "ann", "QDate": 5}),
            more,
        ] {
            ad.extend(entries.as_object().unwrap().clone());
        }
        ad.into()
    }

    fn match_job(&mut self, index: usize, on_reused_claim: bool, now: i64) {
        let job = &mut self.jobs[index];
        (job.matches, job.phase) = (job.matches + 1, Phase::Matched);
        let (id, matches) = (job.id, job.matches);
        let values = [
            ("RemoteHost", json!("slot1@n01.x")),
            ("NumJobMatches", json!(matches)),
            ("ShadowBday", json!(now)),
            ("LastJobLeaseRenewal", json!(now)),
            ("JobCurrentStartDate", json!(now)),
        ];
        let changes = values
            .into_iter()
            .map(|(name, value)| QueueEdit::Set(id, name, value))
            .chain([QueueEdit::Delete(id, "VacateReasonCode")]);
        if !on_reused_claim {
            self.set_status(id, 2, now);
        }
        self.commit(changes.collect(), now);
        if on_reused_claim {
            self.set_status(id, 2, now);
        }
    }

    fn end_run(&mut self, index: usize, (start, cpus): (i64, u32), random: &mut Rng, now: i64) {
        let id = self.jobs[index].id;
        let killed = [("ExitBySignal", 1), ("LastVacateTime", now)];
        let exit = |code| vec![("ExitBySignal", 0), ("ExitCode", code)];
        let (outcome, values, status) = match random.u8(if self.jobs[index].starts > 3 {
            0..3
        } else {
            0..7
        }) {
            0 => (Outcome::Completed, exit(0), 4),
            1 => (Outcome::Failed, exit(1), 4),
            2 => (
                Outcome::Cancelled,
                [&killed[..], &[("VacateReasonCode", 1023)]].concat(),
                3,
            ),
            3 => (Outcome::Failed, exit(2), 1),
            4 => (
                Outcome::Preempted,
                [&killed[..], &[("VacateReasonCode", 1011)]].concat(),
                1,
            ),
            5 => (Outcome::NodeFail, vec![("VacateReasonCode", 1008)], 1),
            _ => (
                Outcome::Timeout,
                [&killed[..], &[("HoldReasonCode", 46)]].concat(),
                5,
            ),
        };
        self.set(id, &[("LastJobLeaseRenewal", now)], now);
        self.set(id, &values, now);
        // A vacate time from an earlier run in this very second would make a whole ad ambiguous.
        let stale = if values.iter().any(|(name, _)| *name == "LastVacateTime") {
            json!({})
        } else {
            json!({"LastVacateTime": null})
        };
        let mut epoch = self.whole_ad(id, stale);
        epoch["EpochWriteDate"] = now.into();
        self.epochs.extend(self.has_epochs.then_some(epoch));
        if status != 1 {
            self.set_status(id, status, now);
        }
        self.release_slot(id, now);
        if status == 3 || status == 4 {
            self.commit(vec![QueueEdit::Destroy(id)], now);
        } else {
            self.commit(vec![QueueEdit::Delete(id, "HoldReasonCode")], now);
            self.set_status(id, 1, now);
        }
        self.jobs[index].phase = if self.ads.contains_key(&id) {
            Phase::Idle
        } else {
            Phase::Gone
        };
        self.truth.push(Truth {
            job: id.to_string(),
            start,
            stop: now,
            cpus,
            outcome,
        });
    }

    fn facts_of(&self, ads: Vec<Value>, kind: AdKind) -> Vec<Fact> {
        whole_ad::in_order(
            whole_ad::parse(&Value::from(ads).to_string(), kind, &RecordRules::default()).unwrap(),
        )
    }

    fn facts_in_spool(&self, from: usize) -> Vec<Fact> {
        self.spool[from..]
            .iter()
            .filter_map(|line| spool::format::decode(line).ok())
            .collect()
    }
}

impl World for Pool {
    fn origin(&self) -> Origin {
        Origin::Condor {
            submit_id: self.submit_id,
        }
    }

    fn advance(&mut self, random: &mut Rng, now: i64) -> bool {
        let Some(index) = random.choice(Vec::from_iter(
            (0..self.jobs.len()).filter(|&index| self.jobs[index].phase != Phase::Gone),
        )) else {
            return false;
        };
        let Job {
            id, phase, starts, ..
        } = self.jobs[index];
        match (phase, random.u8(0..6)) {
            (Phase::Unborn, _) => {
                self.commit(
                    vec![
                        QueueEdit::New(id),
                        QueueEdit::Set(id, "JobStatus", json!(1)),
                    ],
                    now,
                );
                self.jobs[index].phase = Phase::Idle;
            }
            (Phase::Idle, choice) => self.match_job(index, choice < 2, now),
            (Phase::Matched, 0) => {
                self.set(id, &[("VacateReasonCode", 1032)], now);
                self.release_slot(id, now);
                self.set_status(id, 1, now);
                self.jobs[index].phase = Phase::Idle;
            }
            (Phase::Matched, _) => {
                let (cpus, start) = (
                    random.u32(1..100),
                    self.ads[&id]["JobCurrentStartDate"].as_i64().unwrap(),
                );
                self.set(
                    id,
                    &[
                        ("CpusProvisioned", cpus.into()),
                        ("JobCurrentStartExecutingDate", now),
                    ],
                    now,
                );
                self.set(id, &[("NumJobStarts", i64::from(starts) + 1)], now);
                (self.jobs[index].phase, self.jobs[index].starts) =
                    (Phase::Running(start, cpus), starts + 1);
            }
            (Phase::Running(..), 0) => [7, 2]
                .into_iter()
                .for_each(|status| self.set(id, &[("JobStatus", status)], now)),
            (Phase::Running(start, cpus), _) => self.end_run(index, (start, cpus), random, now),
            (Phase::Gone, _) => unreachable!(),
        }
        true
    }

    fn take_in(&mut self, ledger: &mut Ledger, settings: &Settings, now: i64) {
        self.spool.drain(..self.spool_offset);
        ledger
            .record(settings, &self.facts_in_spool(0), now)
            .unwrap();
        self.spool_offset = self.spool.len();
        ledger.note_feed(now, 30).unwrap();
    }

    fn restart_bridge(&mut self) {
        self.spool_offset = 0;
    }

    fn mishap(&mut self, random: &mut Rng, now: i64) {
        match random.u8(0..3) {
            0 if self.has_epochs => self.torn_writes = random.u8(1..5),
            0 | 1 => self.start(now),
            _ => {
                self.log.clear();
                for (&id, ad) in &self.ads {
                    let mut values: Vec<QueueEdit> = ad
                        .iter()
                        .map(|(name, value)| QueueEdit::Set(id, name, value.clone()))
                        .collect();
                    random.shuffle(&mut values);
                    self.log
                        .extend([QueueEdit::New(id)].into_iter().chain(values));
                }
                self.start(now);
            }
        }
    }

    fn has_history(&self) -> bool {
        self.has_epochs
    }

    fn can_do_without_the_ledger(&self) -> bool {
        self.has_epochs
    }

    fn truth(&self) -> Vec<Truth> {
        self.truth.clone()
    }
}

impl Runs for Pool {
    fn source(&self) -> scheduler::Result<String> {
        Ok(self.name.into())
    }

    fn queue(&self) -> scheduler::Result<Queue> {
        let on_nodes = self
            .ads
            .iter()
            .filter(|(_, ad)| ad.contains_key("ShadowBday"));
        Ok(Queue {
            on_nodes: on_nodes
                .map(|(id, ad)| (id.to_string(), ad["JobCurrentStartDate"].as_i64()))
                .collect(),
            ..Queue::default()
        })
    }

    fn unrecorded(&self, _: &Ledger, _: ServiceState) -> scheduler::Result<Vec<Fact>> {
        Ok(self.facts_in_spool(0))
    }

    fn history_state(&self) -> scheduler::Result<HistoryState> {
        Ok(if self.has_epochs {
            HistoryState::WholeSince(0)
        } else {
            HistoryState::Missing
        })
    }

    fn ended_between(&self, _: &Binding, from: i64, until: i64) -> scheduler::Result<Vec<Fact>> {
        let in_span = |ad: &&Value| (from..until).contains(&ad["EpochWriteDate"].as_i64().unwrap());
        Ok(self.facts_of(
            self.epochs.iter().filter(in_span).cloned().collect(),
            AdKind::Epoch,
        ))
    }

    fn runs_of(
        &self,
        _: &Binding,
        jobs: &BTreeSet<String>,
        since: i64,
    ) -> scheduler::Result<Vec<Fact>> {
        let running = self
            .ads
            .iter()
            .filter(|(_, ad)| ad["JobStatus"] == 2)
            .map(|(&id, _)| self.whole_ad(id, json!({})));
        let mut facts = [
            self.facts_of(self.epochs.clone(), AdKind::Epoch),
            self.facts_of(running.collect(), AdKind::Job),
        ]
        .concat();
        facts.retain(|fact| {
            jobs.contains(&fact.key().job) && fact.end().is_none_or(|end| end.time >= since)
        });
        Ok(facts)
    }
}
