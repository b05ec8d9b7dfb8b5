//! Lists the queue for each poll, in the way that costs the controller least.
//!
//! An ordinary listing takes the controller a second for 100,000 jobs, and one of states a hundredth of that.
//! So a long queue is listed by states, and then each job that has changed is asked for. It is still listed
//! whole every half hour, and whenever so many have changed that this is the quicker way.

mod bulletin;
mod mirror;
mod resizes;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use ledger::scheduler;

use self::mirror::Mirror;
pub use self::{bulletin::Bulletin, resizes::Resizes};
use crate::{Job, Notes, Scope, Setup, Slurm, job};

/// Where each poll needs a long listing, the pause is this many times what that takes.
const PAUSE_FOR_A_LISTING: u32 = 30;
/// Well below the usual MinJobAge.
const LONGEST_PAUSE: Duration = Duration::from_secs(90);
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
enum Strategy {
    /// A short queue is listed whole.
    #[default]
    Whole,
    /// A long one is followed by its jobs' states.
    ByStates(Mirror),
    /// Where Slurm cannot list those, it is listed whole, and less often.
    Seldom,
}

#[derive(Default)]
pub struct Queue {
    strategy: Strategy,
    /// That of the last whole listing.
    cost: Duration,
    longest_pause: Duration,
    resizes: Resizes,
    pub bulletin: Arc<Bulletin>,
}

/// Without accounting, a run is lost if the controller forgets it between two polls.
fn longest_pause(setup: Setup) -> Duration {
    if setup.has_accounting || setup.min_job_age == 0 {
        return LONGEST_PAUSE;
    }
    LONGEST_PAUSE.min(Duration::from_secs(setup.min_job_age) / 2)
}

impl Queue {
    /// Every job, but for waiting ones that have neither a dependency nor a note.
    pub fn list(
        &mut self,
        slurm: &mut impl Slurm,
        setup: Setup,
        notes: &Notes,
    ) -> Result<Vec<Job>> {
        let began = Instant::now();
        self.longest_pause = longest_pause(setup);
        // A longer pause brings more changes, and leaves more time to ask for them.
        let patience = self.cost.max(LEAST_PATIENCE).max(self.pause() / 2);
        let followed = match &mut self.strategy {
            Strategy::ByStates(mirror) => mirror.follow(slurm, setup, notes, patience),
            Strategy::Whole | Strategy::Seldom => None,
        };
        let mut jobs = match followed {
            Some(jobs) => jobs,
            None => self.list_whole(slurm, setup, notes)?,
        };
        self.resizes
            .date(&mut jobs, |job| slurm.start_of_present_size(job));
        match self.strategy {
            Strategy::Whole => self.bulletin.withdraw(),
            Strategy::ByStates(_) | Strategy::Seldom => self.bulletin.publish(&jobs, began),
        }
        Ok(jobs)
    }

    fn list_whole(
        &mut self,
        slurm: &mut impl Slurm,
        setup: Setup,
        notes: &Notes,
    ) -> Result<Vec<Job>> {
        let began = Instant::now();
        let jobs = slurm.list(Scope::All)?;
        self.cost = began.elapsed();
        self.strategy = match setup.lists_states {
            _ if jobs.len() < setup.long_queue => Strategy::Whole,
            true => Strategy::ByStates(Mirror::of(&jobs, notes, setup.time)),
            false => Strategy::Seldom,
        };
        Ok(jobs)
    }

    /// By id. Only this shows a requeued task, which a listing merges into its array's line.
    pub fn look_again(&mut self, slurm: &mut impl Slurm) -> scheduler::Result<HashMap<u32, Job>> {
        let mut jobs = slurm.look_again()?;
        self.resizes
            .date(&mut jobs, |job| slurm.start_of_present_size(job));
        Ok(job::by_id(jobs))
    }

    /// The least time between polls that keeps them cheap.
    pub fn pause(&self) -> Duration {
        let cheap = match &self.strategy {
            Strategy::Whole => Duration::ZERO,
            Strategy::ByStates(mirror) => mirror.pause(),
            Strategy::Seldom => self.cost * PAUSE_FOR_A_LISTING,
        };
        cheap.min(self.longest_pause)
    }

    /// How long it is worth asking for jobs one by one, where asking for several costs a whole listing.
    pub fn patience(&self) -> Option<Duration> {
        match self.strategy {
            Strategy::Whole => None,
            Strategy::ByStates(_) => Some(self.cost.max(LEAST_PATIENCE)),
            Strategy::Seldom => Some(LEAST_PATIENCE.max(self.pause() / 2)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Waiting(usize);

    impl Slurm for Waiting {
        fn begin_poll(&mut self) -> scheduler::Result<Setup> {
            unreachable!()
        }

        fn list(&mut self, _: Scope) -> Result<Vec<Job>> {
            Ok(vec![Job::default(); self.0])
        }

        fn look_again(&mut self) -> scheduler::Result<Vec<Job>> {
            unreachable!()
        }
    }

    fn pause(jobs: usize, min_job_age: u64, has_accounting: bool) -> u64 {
        let setup = Setup {
            lists_states: true,
            min_job_age,
            has_accounting,
            ..Setup::default()
        };
        let mut queue = Queue::default();
        let listed = queue.list(&mut Waiting(jobs), setup, &Notes::default());
        assert_eq!(listed.unwrap().len(), jobs);
        queue.pause().as_secs()
    }

    #[test]
    fn the_pause_grows_with_a_queue_that_is_followed_by_states() {
        for (jobs, seconds) in [(20_000, 6), (100_000, 30), (310_000, 90)] {
            assert_eq!(pause(jobs, 300, false), seconds);
        }
    }

    #[test]
    fn no_pause_outlasts_the_only_memory_of_a_run() {
        assert_eq!(pause(100_000, 10, false), 5);
        assert_eq!(pause(100_000, 10, true), 30);
        assert_eq!(pause(100_000, 0, false), 30);
    }
}
