//! The phases of a run whose job the server has: `Open`, `Stopping`, `Amend` and `Done`.

use base::model::{Ending, Gap};
use ledger::LONGEST_DELAY;

use super::{
    StoppedBy,
    state::{Additions, FindReason, Phase, ReplaceStep, Resend, Stopping, Target, Wait},
    turn::{News, Next, Request, Turn},
};
use crate::{
    Answer, Change, Content, ServerJob, Sighting, Way,
    comparison::{self, Verdict},
    record,
};

/// Then a run goes on without its tags, or without its ending's details.
const MOST_FAILED_ADDITIONS: u32 = 4;

impl Turn<'_> {
    pub fn in_open(&mut self, additions: Additions, news: News) -> Next {
        match news {
            News::Due => {
                self.allow_another_replacement();
                self.look()
            }
            News::Saw(sighting) => match self.record_in(sighting) {
                Some(job) => self.see_record(job, sighting, additions),
                None => self.start_afresh(sighting),
            },
            News::Failed(Request::Change(_, change), failure) => {
                self.delivery.phase = Phase::Open(with_a_failure(additions, change));
                self.put_off(&failure)
            }
            other => self.fall_back(other),
        }
    }

    pub fn in_stopping(&mut self, stopping: Stopping, news: News) -> Next {
        match news {
            News::Due
            | News::Answered(Answer::Published | Answer::AlreadyStopped | Answer::UnknownJob) => {
                Some(Request::LookAfresh)
            }
            News::Answered(Answer::Stopped(row)) => self.note_our_stop(stopping.target, row),
            News::Answered(Answer::NotStoppable) => self.lengthen(stopping),
            News::Saw(sighting) => match (self.record_in(sighting), stopping.target) {
                (Some(job), Target::Listed) => {
                    self.see_record(job, sighting, Additions::new(false))
                }
                (Some(job), Target::Unlisted(sent)) => {
                    self.see_record(job, sighting, Additions::new(sent.lacks_tags))
                }
                (None, Target::Unlisted(sent)) if !sighting.holder_started_with_us => {
                    self.count_a_miss(sent)
                }
                (None, _) => self.start_afresh(sighting),
            },
            other => self.fall_back(other),
        }
    }

    pub fn in_amend(&mut self, additions: Additions, news: News) -> Next {
        match news {
            News::Due => Some(Request::LookAfresh),
            News::Saw(sighting) => match self.record_in(sighting) {
                Some(job) => self.see_record(job, sighting, additions),
                // The audit looks again.
                None => self.finish(),
            },
            News::Failed(Request::Change(_, change), failure) => {
                self.delivery.phase = Phase::Amend(with_a_failure(additions, change));
                self.put_off(&failure)
            }
            other => self.fall_back(other),
        }
    }

    /// It is due only when the run has changed since its delivery.
    pub fn in_done(&mut self, news: News) -> Next {
        match news {
            News::Due if self.delivery.copy.stopped_by == StoppedBy::OneRecordForAll => {
                self.finish()
            }
            News::Due => {
                self.delivery.phase = Phase::Amend(Additions::new(false));
                self.allow_another_replacement();
                Some(Request::LookAfresh)
            }
            other => self.fall_back(other),
        }
    }

    /// With another ending, a record may be replaced that had to stay before.
    fn allow_another_replacement(&mut self) {
        if let Resend::KeptForPlots(kept) = &self.delivery.resend {
            self.delivery.resend = Resend::Replaced(kept.clone());
        }
    }

    pub fn stop(&mut self, target: Target, end: Ending) -> Next {
        self.delivery.phase = Phase::Stopping(Stopping {
            target,
            sent_at: self.now,
            is_lengthened: false,
        });
        Some(Request::Stop(end))
    }

    /// Before 1.4.3 a run must last a second.
    fn lengthen(&mut self, stopping: Stopping) -> Next {
        let start = self.situation.entry.run.key.start;
        match self.end() {
            Some(end) if end.time == start && !stopping.is_lengthened => {
                self.delivery.phase = Phase::Stopping(Stopping {
                    is_lengthened: true,
                    ..stopping
                });
                Some(Request::Stop(Ending {
                    time: start + 1,
                    ..end
                }))
            }
            _ => Some(Request::LookAfresh),
        }
    }

    fn note_our_stop(&mut self, target: Target, row: Option<i64>) -> Next {
        let copy = &mut self.delivery.copy;
        copy.stopped_by = StoppedBy::OurRequest;
        copy.conflict = None;
        copy.row = copy.row.or(row);
        match target {
            Target::Unlisted(sent) if !sent.was_complete => {
                self.delivery.phase = Phase::Amend(Additions::new(sent.lacks_tags));
                Some(Request::LookAfresh)
            }
            _ => self.finish(),
        }
    }

    fn note_found(&mut self, job: &ServerJob) {
        let is_news = self.delivery.is_late && self.delivery.copy.cluster.is_none();
        let todays = self.situation.placement.map(|placement| {
            let content = Content::new(&self.situation.entry.run, placement);
            (content.merged(self.delivery).digest(), placement.gaps)
        });
        self.delivery.id = job.job_id;
        let copy = &mut self.delivery.copy;
        copy.cluster = Some(job.cluster.clone());
        copy.row = Some(job.row);
        copy.gpu_ids = job.content.gpu_ids_by_node();
        if let Some((todays_digest, gaps)) = todays {
            copy.gaps = job.content.share_of(gaps);
            // Where it is neither what we sent nor what we would send, the audit is to find that.
            if copy.digest.is_none() || job.content.digest() == todays_digest {
                copy.digest = Some(job.content.digest());
            }
        }
        copy.is_inherited |= is_news;
        if is_news && !job.is_running() {
            copy.stopped_by = StoppedBy::Predecessor;
        }
    }

    /// From any phase in which a listing can show the run's job.
    pub fn see_record(
        &mut self,
        job: &ServerJob,
        sighting: &Sighting,
        additions: Additions,
    ) -> Next {
        if self.delivery.copy.row != Some(job.row) {
            self.note_found(job);
        }
        if let Some(trial) = sighting.trials.first() {
            return Some(Request::Delete(Box::new(trial.clone())));
        }
        let conflict = match comparison::of_ending(job, self.end(), self.delivery) {
            Verdict::OurGuess(difference) => match self.why_a_guess_stays() {
                Some(reason) => Some(format!(
                    "{difference}; that record was a guess, and it stays because {reason}"
                )),
                None => {
                    self.delivery.begin_replacing(ReplaceStep::AskForData);
                    return None;
                }
            },
            Verdict::Differs(difference) if !self.may_yet_hear_of_its_end() => Some(difference),
            _ => None,
        };
        self.delivery.copy.conflict = conflict;
        if job.is_running() {
            self.see_running_job(job, additions)
        } else {
            self.see_stopped_job(job, additions)
        }
    }

    fn why_a_guess_stays(&self) -> Option<&'static str> {
        match self.delivery.resend {
            Resend::KeptForPlots(_)
            | Resend::Running {
                step: ReplaceStep::GiveUp,
                ..
            } => Some("a new record would lose plots"),
            _ if self.situation.conditions.starts_are_overheard => {
                Some("other consumers of the NATS subject would hear its start again")
            }
            _ => None,
        }
    }

    /// After a lost ledger, the end that the server has may be on its way to us.
    fn may_yet_hear_of_its_end(&self) -> bool {
        self.end().is_none()
            && self.delivery.copy.stopped_by == StoppedBy::Predecessor
            && self.delivery.phase == Phase::Find(FindReason::Late)
    }

    fn see_running_job(&mut self, job: &ServerJob, additions: Additions) -> Next {
        let started_at = self.delivery.unlisted_since();
        self.delivery.phase = Phase::Open(additions);
        if let Some(change) = self.addition(job, additions) {
            return Some(Request::Change(job.row, change));
        }
        let open = Phase::Open(Additions {
            lacks_tags: false,
            ..additions
        });
        let Some(end) = self.end() else {
            return self.settle(open, Wait::Idle);
        };
        match started_at.and_then(|time| self.later_turn_to_stop(time)) {
            Some(turn) => self.settle(open, Wait::Until(turn)),
            None => self.stop(Target::Listed, end),
        }
    }

    /// A back-fill's stops follow a commit at the pace of its starts, or they would swamp the archiver.
    fn later_turn_to_stop(&self, started_at: i64) -> Option<i64> {
        let delay = self.situation.conditions.commit_time.min(LONGEST_DELAY);
        let turn = started_at + delay;
        let is_ahead = (self.now + 2..=self.now + delay).contains(&turn);
        (self.delivery.is_late && is_ahead).then_some(turn)
    }

    /// The audit takes only a run that our own request has ended as a witness of what the server had before it.
    fn who_has_stopped_it(&self) -> StoppedBy {
        let copy = &self.delivery.copy;
        let is_by_nats = self.situation.conditions.way == Way::Nats;
        match self.delivery.phase {
            _ if copy.stopped_by == StoppedBy::Predecessor => StoppedBy::Predecessor,
            _ if copy.conflict.is_some() => StoppedBy::Unknown,
            Phase::Amend(_) => copy.stopped_by,
            Phase::Stopping(stopping) if is_by_nats && stopping.sent_at == self.now => {
                StoppedBy::OurRequest
            }
            _ => StoppedBy::Unknown,
        }
    }

    fn see_stopped_job(&mut self, job: &ServerJob, additions: Additions) -> Next {
        self.delivery.copy.stopped_by = self.who_has_stopped_it();
        let copy = &self.delivery.copy;
        let is_somebody_elses_work = copy.conflict.is_some()
            || (copy.stopped_by == StoppedBy::Predecessor && !job.has_our_guess());
        self.delivery.phase = Phase::Amend(additions);
        if !is_somebody_elses_work && let Some(change) = self.addition(job, additions) {
            return Some(Request::Change(job.row, change));
        }
        match self.end() {
            None => self.settle(Phase::Open(Additions::new(false)), Wait::Idle),
            Some(_) => self.finish(),
        }
    }

    /// What a record of ours lacks: first its tags, then its ending's details.
    fn addition(&mut self, job: &ServerJob, additions: Additions) -> Option<Change> {
        if let Some(change) = self.change_of_tags(job, additions) {
            if additions.failed_tags < MOST_FAILED_ADDITIONS {
                return Some(change);
            }
            self.delivery.copy.gaps.add(Gap::TagsRefused);
        }
        let (key, value) =
            record::lacking_details(self.situation.entry, self.delivery, &job.meta_data)
                .into_iter()
                .next()?;
        if additions.failed_edits >= MOST_FAILED_ADDITIONS {
            self.delivery.copy.gaps.add(Gap::EpilogueRefused);
            return None;
        }
        Some(Change::edit(key, value))
    }

    fn change_of_tags(&self, job: &ServerJob, additions: Additions) -> Option<Change> {
        let mut tags = self.situation.tags.to_vec();
        let passing_tag = record::scheduler_tag(self.situation.entry);
        let has_passing_tag = self.delivery.is_replacing()
            && job.has_tag(&passing_tag)
            && !tags.contains(&passing_tag);
        // One that somebody has taken off a listed job stays off.
        tags.retain(|tag| additions.lacks_tags && job.is_signed() && !job.has_tag(tag));
        if tags.is_empty() {
            has_passing_tag.then_some(Change::RemoveTag(passing_tag))
        } else {
            Some(Change::AddTags(tags))
        }
    }
}

fn with_a_failure(mut additions: Additions, change: &Change) -> Additions {
    match change {
        Change::AddTags(_) | Change::RemoveTag(_) => additions.failed_tags += 1,
        Change::Edit { .. } => additions.failed_edits += 1,
    }
    additions
}
