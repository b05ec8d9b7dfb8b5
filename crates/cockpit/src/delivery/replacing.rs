//! The phase `Replace`. The server can change neither a job's resources nor its ending, so the job is deleted.

use base::model::Ending;

use super::{
    Delivery, Kept,
    state::{FindReason, Phase, ReplaceStep, Resend},
    turn::{News, Next, Request, Turn},
};
use crate::{
    Answer, ServerJob, Sighting,
    api::DataQuestion,
    comparison::{self, Verdict},
};

impl Delivery {
    /// Notes what a new record is to keep of `old`, which is one of the server's `records` of the run.
    pub(crate) fn keep(&mut self, old: &ServerJob, records: &[ServerJob], end: Option<Ending>) {
        // Of two guesses, the ledger's is the later one.
        let knows_better = comparison::of_ending(old, end, self) == Verdict::KnowsBetter
            && !old.has_our_guess()
            && !comparison::includes_later_runs(old, end);
        // An ending that has only beaten a guess gives way to the scheduler's word.
        let inferred = end.is_some_and(|end| end.inferred);
        let better_ending = old
            .ending()
            .filter(|_| knows_better)
            .map(|ending| Ending { inferred, ..ending });
        let ending = better_ending.or(self.kept().and_then(|kept| kept.ending));
        let mut old = old.clone();
        if old.has_our_guess() {
            old.forget_details_of_the_ending();
        }
        let kept = Kept {
            tags: records.iter().flat_map(|job| job.tags.clone()).collect(),
            ending,
            old_record: serde_json::to_value(old).ok(),
        };
        let step = match self.resend {
            Resend::Running { step, .. } => step,
            _ => ReplaceStep::AskForData,
        };
        self.resend = Resend::Running { step, kept };
    }
}

impl Turn<'_> {
    pub fn in_replace(&mut self, news: News) -> Next {
        match news {
            News::Due | News::Answered(Answer::Stored | Answer::Published | Answer::IdTaken(_)) => {
                Some(Request::LookAfresh)
            }
            News::Saw(sighting) => match self.record_in(sighting) {
                Some(old) => self.prepare_deletion(old, sighting),
                None => self.start_afresh(sighting),
            },
            News::HasData(true) => {
                self.delivery.go_to_step(ReplaceStep::Delete);
                Some(Request::Look)
            }
            News::HasData(false) => {
                self.delivery.go_to_step(ReplaceStep::GiveUp);
                self.delivery.phase = Phase::Find(FindReason::Lost);
                Some(Request::Look)
            }
            other => self.fall_back(other),
        }
    }

    /// The server gives its highest row to the next job, together with the plots that it has cached
    /// for that row. So a trial job is put above the old record first. It also shows whether the new ids have data.
    fn prepare_deletion(&mut self, old: &ServerJob, sighting: &Sighting) -> Next {
        let entry = self.situation.entry;
        self.delivery.keep(old, &sighting.records, entry.end);
        let start = entry.run.key.start;
        let trial_from = |time| sighting.trials.iter().find(|job| job.start_time == time);
        let Some(trial) = trial_from(start) else {
            return Some(Request::StartTrial(start));
        };
        if sighting.records.iter().any(|job| job.row > trial.row) {
            return Some(Request::Delete(Box::new(trial.clone())));
        }
        let is_to_ask = matches!(
            self.delivery.resend,
            Resend::Running {
                step: ReplaceStep::AskForData,
                ..
            }
        );
        if !is_to_ask || old.statistics.is_empty() {
            // The one that is merged goes last, so that the ledger has it when it is gone.
            let double = sighting.records.iter().find(|job| job.row != old.row);
            return Some(Request::Delete(Box::new(double.unwrap_or(old).clone())));
        }
        let trial_afterwards = match entry.end {
            None => None,
            Some(end) => match trial_from(end.time) {
                None => return Some(Request::StartTrial(end.time)),
                Some(afterwards) => Some(afterwards.row),
            },
        };
        Some(Request::AskForData(DataQuestion {
            trial: trial.row,
            trial_afterwards,
            seconds: entry.end.map_or(self.now, |end| end.time) - start,
            metrics: old.statistics.keys().cloned().collect(),
        }))
    }
}
