//! A stay: the time from a match until the job is off its slot. It is a run once it is activated.

use base::model::{Ending, Run};

use crate::{
    ad::{Ad, Attr, Attributes},
    outcome::{JobStatus, outcome},
};

/// Each phase follows on the one before.
#[derive(Default)]
pub enum Phase {
    /// The job has a start date, but has not had the running status.
    #[default]
    Matched,
    /// What is provisioned from now on is meant for this stay.
    Begun,
    Activated,
    /// The record is stated, and frozen. A parallel job has one for each proc.
    Recorded(Vec<Run>),
}

/// The job's status alone proves nothing about its slot, because an owner can edit it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Tenure {
    #[default]
    Held,
    Released,
}

/// What tells the time at which the stay ended.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum EndTime {
    /// The status changed while the job was still on its node.
    #[default]
    OurClock,
    /// `EnteredCurrentStatus`
    StatusChange,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum FirstSeen {
    #[default]
    Live,
    /// It began before this schedd process did.
    InReplay,
}

#[derive(Default)]
pub struct Stay {
    /// The attributes of a run that were set since the match.
    pub ad: Ad,
    pub phase: Phase,
    pub tenure: Tenure,
    /// The first status that stopped the run. A held job may be released before it is off the node.
    pub left_for: Option<JobStatus>,
    pub end_time: EndTime,
    pub first_seen: FirstSeen,
}

impl Stay {
    pub fn has_begun(&self) -> bool {
        !matches!(self.phase, Phase::Matched)
    }

    pub fn is_a_run(&self) -> bool {
        matches!(self.phase, Phase::Activated | Phase::Recorded(_))
    }

    pub fn set(&mut self, attr: Attr, expression: &[u8]) {
        match (&self.phase, attr) {
            // It is left over from the run before, or forged.
            (Phase::Matched, _) => return,
            // The schedd also clears it when a suspended job is removed, and then adds nothing to the sum.
            (_, Attr::SUSPENDED_SINCE) if expression == b"0" => return,
            (_, Attr::SUSPENDED_FOR) => self.ad.remove(Attr::SUSPENDED_SINCE),
            (Phase::Begun, Attr::CPUS | Attr::EXECUTING_SINCE) => self.phase = Phase::Activated,
            _ => {}
        }
        self.ad.set(attr, expression);
    }

    pub fn follow_status(&mut self, status: JobStatus) {
        let marks_the_end = self.tenure == Tenure::Released || status == JobStatus::Completed;
        self.end_time = if marks_the_end {
            EndTime::StatusChange
        } else {
            EndTime::OurClock
        };
        match status {
            JobStatus::Running => {
                self.left_for = None;
                if !self.has_begun() {
                    self.phase = Phase::Begun;
                }
            }
            JobStatus::Idle => {}
            JobStatus::Completed => self.left_for = Some(status),
            JobStatus::Removed | JobStatus::Held => self.left_for = self.left_for.or(Some(status)),
        }
    }

    pub fn last_status(&self) -> JobStatus {
        self.left_for.unwrap_or(JobStatus::Idle)
    }

    /// `now` is `None` while the log is replayed. `ad` has the job's attributes too.
    pub fn ending(&self, ad: &impl Attributes, now: Option<i64>) -> Ending {
        let status_since = self.ad.integer(Attr::STATUS_SINCE);
        let last_logged = status_since.max(self.ad.integer(Attr::VACATE_TIME));
        let time = match (self.end_time, status_since) {
            (EndTime::StatusChange, Some(time)) => time,
            _ => now.or(last_logged).unwrap_or(0),
        };
        Ending::known(time, outcome(self.last_status(), ad))
    }
}
