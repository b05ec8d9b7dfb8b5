//! Lists the queue for a release that can only send all of it.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    field::Field,
    job::{Job, State},
    tools::{listing, listing::Scope},
};
use crate::sys::command::Tools;

const LONG_QUEUE: usize = 500;
const WHOLE_QUEUE_LIFE: Duration = Duration::from_secs(60);

/// Lists the queue for polls, and leaves out the pending jobs of a long one where that is safe.
#[derive(Default)]
pub struct Lister {
    /// When a long queue was last listed whole.
    whole_at: Option<Instant>,
    /// Its pending jobs that have a dependency.
    dependent: Vec<Job>,
    /// The jobs that had started and not ended at the last poll.
    unfinished: HashSet<u32>,
}

impl Lister {
    pub fn list(&mut self, tools: &Tools) -> Result<Vec<Job>> {
        self.list_from(|scope| listing::ask(tools, scope))
    }

    /// Whether the queue is so long that listings may lack its waiting jobs.
    pub fn has_left_some_out(&self) -> bool {
        self.whole_at.is_some()
    }

    fn list_from(&mut self, mut ask: impl FnMut(Scope) -> Result<Vec<Job>>) -> Result<Vec<Job>> {
        let jobs = match self.without_the_backlog(&mut ask)? {
            Some(jobs) => jobs,
            None => {
                let all = ask(Scope::All)?;
                self.remember_the_backlog(&all);
                all
            }
        };
        let is_unfinished = |job: &&Job| !matches!(job.state, State::Waiting | State::Ended(_));
        self.unfinished = jobs
            .iter()
            .filter(is_unfinished)
            .map(|job| job.id)
            .collect();
        Ok(jobs)
    }

    /// `None` if the whole queue is needed.
    fn without_the_backlog(
        &self,
        ask: &mut impl FnMut(Scope) -> Result<Vec<Job>>,
    ) -> Result<Option<Vec<Job>>> {
        if self
            .whole_at
            .is_none_or(|time| time.elapsed() >= WHOLE_QUEUE_LIFE)
        {
            return Ok(None);
        }
        let mut jobs = ask(Scope::Started)?;
        let started: HashSet<u32> = jobs.iter().map(|job| job.id).collect();
        // Only the whole queue tells whether a job that has dropped out was requeued.
        if !self.unfinished.is_subset(&started) {
            return Ok(None);
        }
        jobs.extend(
            self.dependent
                .iter()
                .filter(|job| !started.contains(&job.id))
                .cloned(),
        );
        Ok(Some(jobs))
    }

    fn remember_the_backlog(&mut self, all: &[Job]) {
        let pending = || all.iter().filter(|job| job.state == State::Waiting);
        self.whole_at = if pending().count() > LONG_QUEUE {
            Some(Instant::now())
        } else {
            None
        };
        self.dependent = pending()
            .filter(|job| job.field(Field::Dependency).is_some())
            .cloned()
            .collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_a_long_queue_whole_only_when_a_job_drops_out() {
        let (mut lister, mut asked) = (Lister::default(), Vec::new());
        let mut queue = Vec::from_iter((1..=1000).map(|id| Job {
            id,
            ..Job::default()
        }));
        queue[9].set_field(Field::Dependency, "afterok:1");
        let lengths = [
            State::Running,
            State::Running,
            State::Waiting,
            State::Waiting,
        ]
        .map(|state| {
            queue[0].state = state;
            let ask = |scope| {
                let whole = scope == Scope::All;
                asked.push(whole);
                Ok(queue
                    .iter()
                    .filter(|job| whole || job.state != State::Waiting)
                    .cloned()
                    .collect())
            };
            lister.list_from(ask).unwrap().len()
        });
        assert_eq!(
            (lengths, asked),
            ([1000, 2, 1000, 1], vec![true, false, false, true, false])
        );
    }
}
