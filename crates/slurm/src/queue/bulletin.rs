//! Hands a poll's view of a long queue to reconciliation and node reports, so that they cost the
//! controller no listing of their own.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::Job;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
enum Notice {
    /// There is no poll, or it has failed, or the queue is short.
    #[default]
    AskYourself,
    FirstPollIsComing,
    Queue {
        jobs: Arc<Vec<Job>>,
        taken_from: Instant,
    },
}

#[derive(Default)]
pub struct Bulletin {
    notice: Mutex<Notice>,
    news: Condvar,
}

impl Bulletin {
    fn post(&self, notice: Notice) {
        *self.notice.lock().unwrap_or_else(PoisonError::into_inner) = notice;
        self.news.notify_all();
    }

    pub fn announce(&self) {
        self.post(Notice::FirstPollIsComing);
    }

    pub fn withdraw(&self) {
        self.post(Notice::AskYourself);
    }

    pub fn publish(&self, jobs: &[Job], taken_from: Instant) {
        let on_nodes = jobs.iter().filter(|job| !job.node_list.is_empty());
        let jobs = Arc::new(on_nodes.cloned().collect());
        self.post(Notice::Queue { jobs, taken_from });
    }

    /// The jobs on nodes, from a look that began after this call. An older one could lack a job that
    /// the server has already.
    pub fn next(&self) -> Option<Arc<Vec<Job>>> {
        let asked_at = Instant::now();
        let is_to_come = |notice: &mut Notice| match notice {
            Notice::AskYourself => false,
            Notice::FirstPollIsComing => true,
            Notice::Queue { taken_from, .. } => *taken_from < asked_at,
        };
        let notice = self.notice.lock().ok()?;
        let waited = self.news.wait_timeout_while(notice, PATIENCE, is_to_come);
        let (notice, wait) = waited.ok()?;
        match &*notice {
            Notice::Queue { jobs, .. } if !wait.timed_out() => Some(Arc::clone(jobs)),
            _ => None,
        }
    }
}
