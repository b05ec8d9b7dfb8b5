//! Changes the text of records so that the server's archive gets the change too.

use std::{
    thread,
    time::{Duration, Instant},
};

use base::sys::time::{self, DAY};

use crate::{Api, Change, Failure, MetaData, ServerJob, Transport};

/// For all records together, because an archiver that has lost its queue never comes to them.
const PATIENCE_WITH_THE_ARCHIVER: Duration = Duration::from_secs(60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
/// The service may add a run's ending to the text that it has read before our edit.
const MOST_ROUNDS: usize = 3;

/// Gives the metadata that a record is to have. It must leave its own result as it is.
pub type Rule<'a> = &'a dyn Fn(&ServerJob) -> MetaData;

pub struct Rewriter {
    patience_left: Duration,
}

impl Default for Rewriter {
    fn default() -> Self {
        Self {
            patience_left: PATIENCE_WITH_THE_ARCHIVER,
        }
    }
}

/// The keys whose values the rule changes.
pub fn changed_keys(job: &ServerJob, rule: Rule) -> Vec<String> {
    let mut wanted = rule(job);
    wanted.retain(|key, value| job.meta(key) != Some(value));
    wanted.into_keys().collect()
}

/// The job as it is now. The server gives the row of a deleted job to another.
fn read_again<T: Transport>(api: &mut Api<T>, job: &ServerJob) -> Result<ServerJob, Failure> {
    let present = api.job(job.row)?;
    if (present.job_id, present.start_time) != (job.job_id, job.start_time) {
        return Err(Failure::later("its record was replaced meanwhile"));
    }
    Ok(present)
}

impl Rewriter {
    pub fn apply<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        listed: &ServerJob,
        rule: Rule,
    ) -> Result<(), Failure> {
        let mut job = listed.clone();
        if !job.has_been_archived() {
            job = self.read_after_the_archiver(api, &job)?;
        }
        let mut keys = changed_keys(&job, rule);
        for _ in 0..MOST_ROUNDS {
            let mut wanted = rule(&job);
            for key in &keys {
                let value = wanted.remove(key).unwrap_or_default();
                api.change_with_archive(&job, &Change::edit(key, value))?;
            }
            if job.has_been_archived() {
                return Ok(());
            }
            let was_running = job.is_running();
            job = self.read_after_the_archiver(api, &job)?;
            // After a stop in between, the archive can have the old text though the database has the new.
            if !was_running || job.is_running() {
                keys.clear();
            }
            keys.extend(changed_keys(&job, rule));
            if keys.is_empty() {
                return Ok(());
            }
        }
        Err(Failure::later("something else keeps changing its record"))
    }

    /// The archiver writes the metadata that a job had at its stop, and so misses an edit in between.
    fn read_after_the_archiver<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        job: &ServerJob,
    ) -> Result<ServerJob, Failure> {
        loop {
            let began = Instant::now();
            let present = read_again(api, job)?;
            if !present.is_being_archived() {
                return Ok(present);
            }
            if self.patience_left.is_zero() {
                let has_ended_lately = present.start_time + present.duration > time::now() - DAY;
                if has_ended_lately {
                    return Err(Failure::later("the server has not archived it yet"));
                }
                return Ok(present);
            }
            thread::sleep(BETWEEN_LOOKS);
            self.patience_left = self.patience_left.saturating_sub(began.elapsed());
        }
    }
}
