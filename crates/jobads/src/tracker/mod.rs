//! Turns the schedd's callbacks into facts about runs. It does no I/O and reads no clock.

mod job;
mod stay;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem};

use base::model::{Fact, Run, RunKey};
use job::{Job, View};

use self::stay::{FirstSeen, Phase, Stay};
use crate::{
    ad::{Ad, Attr, Class},
    epilogue::epilogue,
    outcome::JobStatus,
    record::{self, JobId, RecordRules},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Cluster(u32),
    Job(JobId),
}

impl Key {
    /// `None` for the header, user records and whatever else is neither cluster nor job.
    pub fn parse(key: &[u8]) -> Option<Self> {
        let (cluster, proc) = str::from_utf8(key).ok()?.split_once('.')?;
        let cluster = cluster.parse().ok().filter(|&cluster| cluster > 0)?;
        match proc {
            "-1" => Some(Self::Cluster(cluster)),
            _ => Some(Self::Job(JobId {
                cluster,
                proc: proc.parse().ok()?,
            })),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    New(Key),
    Destroy(Key),
    Set(Key, Attr, &'a [u8]),
    Delete(Key, Attr),
    Begin,
    End,
    /// The replay of the queue's log is over.
    ReplayDone,
}

enum Mode {
    /// The schedd reads its log at the start. There are no transactions, and it is not "now".
    Replay {
        /// The ad that was created last, for as long as its attributes keep coming.
        loading: Option<(JobId, Ad)>,
    },
    BetweenTransactions,
    InTransaction,
}

impl Default for Mode {
    fn default() -> Self {
        Self::Replay { loading: None }
    }
}

#[derive(Default)]
pub struct Tracker {
    rules: RecordRules,
    clusters: BTreeMap<u32, Ad>,
    /// An idle job that has set none of our attributes has no entry.
    jobs: BTreeMap<JobId, Job>,
    /// Jobs whose run may have started or ended with the changes so far.
    changed: Vec<JobId>,
    mode: Mode,
    facts: Vec<Fact>,
}

impl Tracker {
    pub fn new(rules: RecordRules) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    /// `None` for an attribute that we do not keep.
    pub fn attribute(&self, name: &[u8]) -> Option<Attr> {
        self.rules.names.find(name)
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.mode, Mode::Replay { .. })
    }

    /// The facts that follow from `event`, which happens at `now`.
    pub fn handle(&mut self, event: Event, now: i64) -> Vec<Fact> {
        if self.is_live() {
            self.apply(event, Some(now));
            if matches!(self.mode, Mode::BetweenTransactions) {
                self.settle(Some(now));
            }
        } else {
            self.replay(event);
        }
        mem::take(&mut self.facts)
    }

    /// Without transactions, the events themselves must show what belongs together.
    fn replay(&mut self, event: Event) {
        let Mode::Replay { loading } = &mut self.mode else {
            return;
        };
        if let (Event::Set(Key::Job(id), attr, expression), Some((loading_id, ad))) =
            (event, &mut *loading)
            && id == *loading_id
            && ad.expression(attr).is_none()
        {
            return ad.set(attr, expression);
        }
        if let Some((id, ad)) = loading.take() {
            self.jobs.insert(id, Job::from_snapshot(&ad));
            self.forget_if_plain(id);
        }
        if !self.continues_last_change(event) {
            self.settle(None);
        }
        match event {
            Event::New(Key::Job(id)) => {
                self.mode = Mode::Replay {
                    loading: Some((id, Ad::default())),
                }
            }
            Event::ReplayDone => self.finish_replay(),
            Event::Begin | Event::End => {}
            _ => self.apply(event, None),
        }
    }

    fn continues_last_change(&self, event: Event) -> bool {
        let Event::Set(Key::Job(id), attr, _) = event else {
            return false;
        };
        // The shadow writes in the order of the alphabet, so the lease comes amid what is provisioned.
        let goes_on =
            attr.class() == Class::Provision || [Attr::STATUS_SINCE, Attr::LEASE].contains(&attr);
        self.changed == [id] && goes_on
    }

    fn apply(&mut self, event: Event, now: Option<i64>) {
        match event {
            Event::Begin => self.mode = Mode::InTransaction,
            Event::End => self.mode = Mode::BetweenTransactions,
            Event::ReplayDone | Event::New(_) => {}
            Event::Destroy(Key::Cluster(cluster)) => {
                self.settle(now);
                self.clusters.remove(&cluster);
                if self.clusters.is_empty() && self.jobs.is_empty() {
                    // An empty map keeps its last node.
                    self.clusters = BTreeMap::new();
                    self.jobs = BTreeMap::new();
                }
            }
            Event::Destroy(Key::Job(id)) => {
                self.end_stay(id, now);
                self.jobs.remove(&id);
            }
            Event::Set(Key::Cluster(cluster), attr, expression) if attr.is_inherited() => {
                self.clusters
                    .entry(cluster)
                    .or_default()
                    .set(attr, expression);
            }
            Event::Set(Key::Cluster(_), ..) => {}
            Event::Delete(Key::Cluster(cluster), attr) => {
                self.clusters
                    .entry(cluster)
                    .and_modify(|ad| ad.remove(attr));
            }
            Event::Set(Key::Job(id), attr, expression) => {
                if attr == Attr::START && self.jobs.get(&id).is_some_and(Job::can_be_matched) {
                    self.rematch(id, now);
                }
                let job = self.jobs.entry(id).or_default();
                job.set(attr, expression);
                if let (Attr::LAST_HOLD_REASON, Some(now)) = (attr, now) {
                    job.note_release(now);
                }
                self.note_change(id);
            }
            Event::Delete(Key::Job(id), attr) => {
                self.jobs.entry(id).and_modify(|job| job.delete(attr));
                self.note_change(id);
            }
        }
    }

    /// Makes room for a new stay. One that was never activated leaves no trace here, because the
    /// attributes that would name it are already those of the new match.
    fn rematch(&mut self, id: JobId, now: Option<i64>) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let host = job.ad.expression(Attr::HOST).map(<[u8]>::to_vec);
        job.stay.take_if(|stay| !stay.is_a_run());
        self.end_stay(id, now);
        if let Some(host) = host {
            self.jobs.entry(id).or_default().ad.set(Attr::HOST, &host);
        }
    }

    fn note_change(&mut self, id: JobId) {
        if self.jobs.get(&id).is_none_or(|job| job.stay.is_none()) {
            self.forget_if_plain(id);
        } else if self.changed.last() != Some(&id) {
            self.changed.push(id);
        }
    }

    fn forget_if_plain(&mut self, id: JobId) {
        let plain =
            |job: &Job| job.status != JobStatus::Running && job.stay.is_none() && job.ad.is_empty();
        if self.jobs.get(&id).is_some_and(plain) {
            self.jobs.remove(&id);
        }
    }

    fn settle(&mut self, now: Option<i64>) {
        for id in mem::take(&mut self.changed) {
            if self.jobs.get(&id).is_some_and(Job::has_left) {
                self.end_stay(id, now);
            } else {
                self.start_run(id);
            }
        }
    }

    fn finish_replay(&mut self) {
        let mut staying = Vec::new();
        for (id, job) in &mut self.jobs {
            if let Some(stay) = &mut job.stay {
                stay.first_seen = FirstSeen::InReplay;
                staying.push((*id, job.status == JobStatus::Running));
            }
        }
        for (id, running) in staying {
            // No shadow outlives the schedd, and it reconnects to running jobs only.
            if running {
                self.start_run(id)
            } else {
                self.end_stay(id, None)
            }
        }
        self.mode = Mode::BetweenTransactions;
    }

    /// The records of an activated stay. The other procs of a parallel job get no dates of their
    /// own: they start and end with proc 0.
    fn records(&self, id: JobId, job: &Job, stay: &Ad) -> Option<Vec<Run>> {
        let cluster = self.clusters.get(&id.cluster);
        let view = View {
            stay,
            job: &job.ad,
            cluster,
        };
        let key = record::key(id, &view)?;
        let mut runs = vec![self.rules.run(key.clone(), &view)?];
        if record::is_parallel(&view) && id.proc == 0 {
            let others = self.jobs.range(
                JobId { proc: 1, ..id }..=JobId {
                    proc: u32::MAX,
                    ..id
                },
            );
            let earlier_runs = runs[0].earlier_runs;
            runs.extend(others.filter_map(|(other, job)| {
                let key = RunKey {
                    job: other.to_string(),
                    ..key.clone()
                };
                Some(Run {
                    earlier_runs,
                    ..self.rules.run(
                        key,
                        &View {
                            stay,
                            job: &job.ad,
                            cluster,
                        },
                    )?
                })
            }));
        }
        Some(runs)
    }

    fn start_run(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let Some(
            stay @ Stay {
                phase: Phase::Activated,
                ..
            },
        ) = job.stay.as_deref()
        else {
            return;
        };
        let runs = self.records(id, job, &stay.ad).unwrap_or_default();
        let late = self.is_late(stay);
        self.facts
            .extend(runs.iter().map(|run| Fact::ran(run.clone(), None, late)));
        if let Some(Job {
            stay: Some(stay),
            ad,
            ..
        }) = self.jobs.get_mut(&id)
        {
            stay.phase = Phase::Recorded(runs);
            ad.remove(Attr::VACATE_REASON);
        }
    }

    fn end_stay(&mut self, id: JobId, now: Option<i64>) {
        self.start_run(id);
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let Some(stay) = job.stay.take() else { return };
        let key = record::key(id, &job.ad);
        job.ad.remove(Attr::HOST);
        let view = View {
            stay: &stay.ad,
            job: &job.ad,
            cluster: self.clusters.get(&id.cluster),
        };
        let end = stay.ending(&view, now);
        let is_parallel = record::is_parallel(&view);
        let single_run = match &stay.phase {
            Phase::Recorded(runs) if !is_parallel => runs.first().map(|run| (run, end)),
            _ => None,
        };
        let told = epilogue(stay.last_status(), &view, single_run);
        let late = self.is_late(&stay);
        match (stay.phase, key) {
            (Phase::Recorded(runs), _) => {
                for run in runs {
                    let end = end.not_before(run.key.start);
                    self.facts
                        .push(Fact::ran(run, Some(end), late).with(told.clone()));
                }
            }
            // The plugin may have seen an activation that the schedd forgot in a crash.
            (Phase::Begun, Some(key)) if late => {
                let end = end.not_before(key.start);
                self.facts.push(Fact::ended(key, end).with(told));
            }
            _ => {}
        }
    }

    fn is_late(&self, stay: &Stay) -> bool {
        !self.is_live() || stay.first_seen == FirstSeen::InReplay
    }
}
