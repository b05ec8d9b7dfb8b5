//! The runs that only the hook has seen, because they came and went between two listings.

use std::collections::{BTreeSet, HashMap};

use base::model::{Fact, Outcome};
use ledger::scheduler::Result;

use super::{JobsById, Poller};
use crate::{Job, Setup, Slurm, State, job, prolog::Note};

/// The noted run with a guess at its end. `None` if the listed job may still show it.
fn ended_unseen(note: &Note, noted: &Job, listed: Option<&Job>) -> Option<Job> {
    let (end, outcome) = match listed {
        None => (noted.start, Outcome::Failed),
        Some(_) if note.is_superseded => (noted.start, Outcome::Failed),
        Some(job) if job.was_resized_since(noted.start) => (job.start, Outcome::Completed),
        Some(job) if job.restarts > noted.restarts => {
            let is_the_last = !job.has_run() && job.restarts == noted.restarts + 1;
            let exit = job.exit.filter(|_| is_the_last);
            let outcome = job::outcome_before_requeue(exit, noted.is_cron);
            (noted.start, outcome)
        }
        Some(_) => return None,
    };
    Some(Job {
        state: State::Ended(outcome),
        end,
        exit: None,
        ..noted.clone()
    })
}

impl<S: Slurm> Poller<S> {
    pub(super) fn take_missed_runs(&mut self, listing: &JobsById, setup: Setup) -> Result<()> {
        let mut to_ask_for = BTreeSet::new();
        let mut to_guess = BTreeSet::new();
        for kept in self.notes.unused() {
            let note = &kept.note;
            let listed = listing.get(&note.job).copied();
            kept.is_fresh = false;
            let is_known = |noted| self.tracker.knows(noted);
            kept.is_used = listed.is_some_and(|job| job.has_run() && note.is_of(job))
                || note.only_reading().is_some_and(is_known);
            let is_over = |noted| ended_unseen(note, noted, listed).is_some();
            if kept.is_used || !note.readings.iter().any(is_over) {
                continue;
            }
            if setup.has_accounting && !kept.has_waited_for_accounting(setup.time) {
                to_ask_for.insert(note.job);
            } else if note.only_reading().is_some() {
                to_guess.insert(note.job);
            }
        }
        if !to_ask_for.is_empty() {
            let runs = self.accounted_runs(&to_ask_for);
            self.state_missed_runs(runs, false);
        }
        if !to_guess.is_empty() {
            let runs = self.guessed_runs(&to_guess, listing)?;
            self.state_missed_runs(runs, true);
        }
        Ok(())
    }

    fn state_missed_runs(&mut self, mut runs: Vec<Job>, are_guessed: bool) {
        runs.sort_by_key(|job| (job.start, job.id));
        for mut job in runs {
            self.slurm.add_node_facts(&mut job);
            let mut fact = self.tracker.state(job, true);
            if are_guessed
                && let Ok(Fact::Ran {
                    run,
                    end: Some(end),
                    ..
                }) = &mut fact
            {
                end.inferred = true;
                self.tracker.forget(&run.key);
            }
            self.keep(fact);
        }
    }

    fn accounted_runs(&mut self, missed: &BTreeSet<u32>) -> Vec<Job> {
        let Ok(accounted) = self.slurm.accounted(missed) else {
            return Vec::new();
        };
        let mut ended: HashMap<u32, Vec<Job>> = HashMap::new();
        for job in accounted.into_iter().filter(|job| job.ending().is_some()) {
            ended.entry(job.id).or_default().push(job);
        }
        let mut runs = Vec::new();
        let unused = self.notes.unused();
        for kept in unused.filter(|kept| missed.contains(&kept.note.job)) {
            let mut of_job = ended.get(&kept.note.job).into_iter().flatten();
            let run = of_job.find(|job| kept.note.is_of(job));
            kept.is_used = run.is_some();
            kept.misses += 1;
            runs.extend(run.cloned());
        }
        runs.iter_mut().for_each(|job| self.notes.complete(job));
        runs
    }

    fn guessed_runs(&mut self, missed: &BTreeSet<u32>, listing: &JobsById) -> Result<Vec<Job>> {
        let mut unmerged = HashMap::new();
        if missed.iter().any(|id| !listing.contains_key(id)) {
            unmerged = self.queue.look_again(&mut self.slurm)?;
        }
        let mut runs = Vec::new();
        for kept in self
            .notes
            .unused()
            .filter(|kept| missed.contains(&kept.note.job))
        {
            let id = &kept.note.job;
            let listed = listing.get(id).copied().or(unmerged.get(id));
            let noted = kept.note.only_reading();
            let run = noted.and_then(|noted| ended_unseen(&kept.note, noted, listed));
            kept.is_used = run.is_some();
            runs.extend(run);
        }
        Ok(runs)
    }
}
