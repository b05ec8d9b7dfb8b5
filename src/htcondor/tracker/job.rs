//! One job's way through its runs.

use crate::{
    htcondor::{
        ad::{Ad, Attr, Attributes, value::Value},
        outcome::{Status, outcome},
        record::has_executed,
    },
    model::{Ending, Run},
};

const EXIT: [Attr; 2] = [Attr::EXIT_CODE, Attr::EXIT_BY_SIGNAL];

#[derive(Default)]
pub struct Job {
    pub status: Status,
    /// What the job has set itself, less the attributes of a run.
    pub ad: Ad,
    pub stay: Option<Box<Stay>>,
}

/// The time from a match until the job is off its slot. It is a run once it is activated.
#[derive(Default)]
pub struct Stay {
    /// The attributes of a run that were set since the match.
    pub ad: Ad,
    /// The job has had the running status, so what is provisioned now is meant for this stay.
    pub began: bool,
    pub activated: bool,
    /// The schedd has given up the slot. The status alone proves nothing: an owner can edit it.
    pub released: bool,
    /// The first status that stopped the run. A held job may be released before it is off the node.
    pub left_for: Option<Status>,
    /// `EnteredCurrentStatus` is the time at which the run ended.
    pub status_marks_end: bool,
    /// It began before this schedd process did.
    pub replayed: bool,
    /// The record, frozen at activation. A parallel job has one for each proc.
    pub runs: Option<Vec<Run>>,
}

impl Job {
    /// A job as a compacted log has it: all attributes at once, in any order, some left over from
    /// earlier runs.
    pub fn from_snapshot(snapshot: &Ad) -> Self {
        let status = Status::from_code(snapshot.integer(Attr::STATUS));
        let executed = has_executed(snapshot, false);
        let mut job = Self {
            status,
            ..Self::default()
        };
        let mut stay = Stay {
            began: status != Status::Idle,
            ..Stay::default()
        };
        for (attr, source) in snapshot.entries() {
            let of_this_run = match attr {
                Attr::EXIT_CODE | Attr::EXIT_BY_SIGNAL => status == Status::Completed,
                Attr::VACATE_TIME | Attr::EXECUTING_SINCE => false,
                _ => stay.began,
            };
            if attr.belongs_to_run() && of_this_run {
                stay.ad.set(attr, source);
            } else if !attr.belongs_to_run() || (stay.began && EXIT.contains(&attr)) {
                job.keep(attr, source);
            }
        }
        if job.ad.source(Attr::HOST).is_some() && job.ad.source(Attr::START).is_some() {
            // Any other status can be had at submission, together with forged attributes.
            stay.activated = executed && status == Status::Running;
            stay.left_for =
                Some(status).filter(|status| !matches!(status, Status::Idle | Status::Running));
            job.stay = Some(Box::new(stay));
        }
        // The count of starts includes the present run as soon as the shadow has reported on it.
        if let (Some(starts), Status::Running) = (job.ad.count(Attr::STARTS), status) {
            let earlier_matches = job
                .ad
                .count(Attr::MATCHES)
                .unwrap_or(starts)
                .saturating_sub(1);
            job.ad.set(
                Attr::STARTS,
                starts.min(earlier_matches).to_string().as_bytes(),
            );
        }
        job
    }

    fn keep(&mut self, attr: Attr, source: &[u8]) {
        if ![Attr::STATUS, Attr::SHADOW_SINCE, Attr::LEASE].contains(&attr) {
            self.ad.set(attr, source);
        }
    }

    /// Whether a new start date means a new match, and not an owner's edit.
    pub fn can_be_matched(&self) -> bool {
        self.stay
            .as_ref()
            .is_none_or(|stay| !stay.activated || stay.released)
    }

    pub fn set(&mut self, attr: Attr, source: &[u8]) {
        match (attr, &mut self.stay) {
            (Attr::STATUS, _) => self.set_status(source),
            (Attr::SHADOW_SINCE, Some(stay)) if self.status == Status::Running => {
                stay.released = false
            }
            (Attr::START, None) => {
                self.stay = Some(Box::new(Stay {
                    began: self.status == Status::Running,
                    ..Stay::default()
                }));
                self.keep(attr, source);
            }
            (_, Some(stay)) if attr.belongs_to_run() && stay.began => {
                stay.activated |= attr == Attr::CPUS || attr == Attr::EXECUTING_SINCE;
                stay.ad.set(attr, source);
            }
            _ if attr.belongs_to_run() => {}
            _ => self.keep(attr, source),
        }
    }

    fn set_status(&mut self, source: &[u8]) {
        self.status = Status::from_code(
            str::from_utf8(source)
                .ok()
                .and_then(|code| code.trim().parse().ok()),
        );
        let Some(stay) = &mut self.stay else { return };
        stay.status_marks_end = stay.released || self.status == Status::Completed;
        match self.status {
            Status::Running => (stay.began, stay.left_for) = (true, None),
            Status::Idle => {}
            Status::Completed => {
                stay.left_for = Some(Status::Completed);
                // An exit that a snapshot showed was this run's after all.
                for attr in EXIT {
                    if let (None, Some(source)) = (stay.ad.source(attr), self.ad.source(attr)) {
                        stay.ad.set(attr, source);
                    }
                }
            }
            status => _ = stay.left_for.get_or_insert(status),
        }
    }

    pub fn delete(&mut self, attr: Attr) {
        match (attr, &mut self.stay) {
            // Deleted by the very match that we want it for.
            (Attr::VACATE_REASON, _) => {}
            (Attr::HOST | Attr::SHADOW_SINCE, Some(stay)) => stay.released = true,
            // A release deletes the cause of the hold, which may still have to end the run.
            _ if attr.belongs_to_run() => {}
            _ => self.ad.remove(attr),
        }
    }

    pub fn has_left(&self) -> bool {
        self.status != Status::Running && self.stay.as_ref().is_some_and(|stay| stay.released)
    }
}

impl Stay {
    /// `now` is `None` while the log is replayed.
    pub fn ending(&self, now: Option<i64>) -> Ending {
        let status_since = self.ad.integer(Attr::STATUS_SINCE);
        let logged = status_since.max(self.ad.integer(Attr::VACATE_TIME));
        let time = status_since
            .filter(|_| self.status_marks_end)
            .or(now)
            .or(logged);
        Ending::known(
            time.unwrap_or(0),
            outcome(self.left_for.unwrap_or_default(), &self.ad),
        )
    }
}

/// A job's attributes during one stay, without a copy of its cluster's.
pub struct View<'a> {
    pub stay: &'a Ad,
    pub job: &'a Ad,
    pub cluster: Option<&'a Ad>,
}

impl Attributes for View<'_> {
    fn value(&self, attr: Attr) -> Option<Value> {
        if attr.belongs_to_run() {
            self.stay.value(attr)
        } else if self.job.source(attr).is_some() {
            self.job.value(attr)
        } else {
            self.cluster?.value(attr)
        }
    }
}
