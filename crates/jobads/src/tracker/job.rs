//! One job's way through its runs.

use super::stay::{Phase, Stay, Tenure};
use crate::{
    ad::{Ad, Attr, Attributes, Class, value::Value},
    outcome::JobStatus,
    record::{self, has_executed},
};

const EXIT: [Attr; 3] = [Attr::EXIT_CODE, Attr::EXIT_BY_SIGNAL, Attr::EXIT_SIGNAL];

#[derive(Default)]
pub struct Job {
    pub status: JobStatus,
    /// What the job has set itself, less the attributes of a run.
    pub ad: Ad,
    pub stay: Option<Box<Stay>>,
}

impl Job {
    /// A job as a compacted log has it: all attributes at once, in any order, some left over from
    /// earlier runs.
    pub fn from_snapshot(snapshot: &Ad) -> Self {
        let status = JobStatus::from_code(snapshot.integer(Attr::STATUS));
        let mut job = Self {
            status,
            ..Self::default()
        };
        let is_first_run = record::is_first_run(snapshot);
        let mut of_run = Ad::default();
        for (attr, expression) in snapshot.entries() {
            match (attr, status) {
                _ if !attr.belongs_to_run() => job.keep(attr, expression),
                (_, JobStatus::Idle) | (Attr::VACATE_TIME | Attr::EXECUTING_SINCE, _) => {}
                // It is the peak of all runs so far.
                (Attr::PEAK_MEMORY, _) if !is_first_run => {}
                (_, JobStatus::Completed) => of_run.set(attr, expression),
                // It is this run's only if the job goes on to complete.
                _ if EXIT.contains(&attr) => job.keep(attr, expression),
                _ => of_run.set(attr, expression),
            }
        }
        if status == JobStatus::Idle
            && record::has_run_or_been_held(snapshot)
            && let Some(time) = snapshot.expression(Attr::STATUS_SINCE)
        {
            job.ad.set(Attr::IDLE_AGAIN_SINCE, time);
        }
        if job.ad.expression(Attr::HOST).is_some() && job.ad.expression(Attr::START).is_some() {
            let phase = match status {
                JobStatus::Idle => Phase::Matched,
                // Any other status can be had at submission, together with forged attributes.
                JobStatus::Running if has_executed(snapshot, false) => Phase::Activated,
                _ => Phase::Begun,
            };
            let left_for = match status {
                JobStatus::Idle | JobStatus::Running => None,
                _ => Some(status),
            };
            job.stay = Some(Box::new(Stay {
                ad: of_run,
                phase,
                left_for,
                ..Stay::default()
            }));
        }
        // The count of starts includes the present run as soon as the shadow has reported on it.
        if let (Some(starts), JobStatus::Running) = (job.ad.count(Attr::STARTS), status) {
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

    fn keep(&mut self, attr: Attr, expression: &[u8]) {
        if attr.class() != Class::Step {
            self.ad.set(attr, expression);
        }
    }

    /// Whether a new start date means a new match, and not an owner's edit.
    pub fn can_be_matched(&self) -> bool {
        self.stay
            .as_ref()
            .is_none_or(|stay| !stay.is_a_run() || stay.tenure == Tenure::Released)
    }

    pub fn set(&mut self, attr: Attr, expression: &[u8]) {
        let is_running = self.status == JobStatus::Running;
        // A job that waits for the first time costs no memory for this.
        if attr == Attr::STATUS_SINCE
            && self.status == JobStatus::Idle
            && self.ad.expression(Attr::IDLE_AGAIN_SINCE).is_some()
        {
            self.ad.set(Attr::IDLE_AGAIN_SINCE, expression);
        }
        match (attr, &mut self.stay) {
            (Attr::STATUS, _) => self.set_status(expression),
            (Attr::HOST, _) => {
                self.ad.remove_class(Class::Slot);
                self.keep(attr, expression);
            }
            (Attr::SHADOW_SINCE, Some(stay)) if is_running => stay.tenure = Tenure::Held,
            (Attr::START, None) => {
                let phase = if is_running {
                    Phase::Begun
                } else {
                    Phase::Matched
                };
                self.stay = Some(Box::new(Stay {
                    phase,
                    ..Stay::default()
                }));
                self.keep(attr, expression);
            }
            _ if !attr.belongs_to_run() => self.keep(attr, expression),
            (_, Some(stay)) => stay.set(attr, expression),
            (_, None) => {}
        }
    }

    /// A held job may have had no entry, and then its change of status has gone unseen.
    pub fn note_release(&mut self, now: i64) {
        if self.status == JobStatus::Idle && self.ad.expression(Attr::IDLE_AGAIN_SINCE).is_none() {
            self.ad
                .set(Attr::IDLE_AGAIN_SINCE, now.to_string().as_bytes());
        }
    }

    fn set_status(&mut self, expression: &[u8]) {
        let code = str::from_utf8(expression)
            .ok()
            .and_then(|code| code.trim().parse().ok());
        let status = JobStatus::from_code(code);
        if status == JobStatus::Idle && self.status != JobStatus::Idle {
            self.ad.set(Attr::IDLE_AGAIN_SINCE, b"0");
        }
        self.status = status;
        let Some(stay) = &mut self.stay else { return };
        stay.follow_status(self.status);
        if self.status == JobStatus::Completed {
            // An exit that a snapshot showed was this run's after all.
            for attr in EXIT {
                if let (None, Some(expression)) =
                    (stay.ad.expression(attr), self.ad.expression(attr))
                {
                    stay.ad.set(attr, expression);
                }
            }
        }
    }

    pub fn delete(&mut self, attr: Attr) {
        match (attr, &mut self.stay) {
            // Deleted by the very match that we want it for.
            (Attr::VACATE_REASON, _) => {}
            (Attr::HOST | Attr::SHADOW_SINCE, Some(stay)) => stay.tenure = Tenure::Released,
            // A release deletes the cause of the hold, which may still have to end the run.
            _ if attr.belongs_to_run() => {}
            _ => self.ad.remove(attr),
        }
    }

    pub fn has_left(&self) -> bool {
        self.status != JobStatus::Running
            && self
                .stay
                .as_ref()
                .is_some_and(|stay| stay.tenure == Tenure::Released)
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
        } else if self.job.expression(attr).is_some() {
            self.job.value(attr)
        } else {
            self.cluster?.value(attr)
        }
    }
}
