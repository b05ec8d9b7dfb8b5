//! Finds the server's record of a run, under whatever id and cluster name it was sent.

use super::{Api, Failure, ServerJob, Transport};
use crate::model::{Binding, Origin, Run};

/// The server's jobs with one start time. Runs are looked up in order, many to a second.
#[derive(Default)]
pub struct Lookup {
    listed: Option<(i64, Vec<ServerJob>)>,
}

impl Lookup {
    pub fn forget(&mut self) {
        self.listed = None;
    }

    pub fn find<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        run: &Run,
        binding: &Binding,
        origin: Origin,
    ) -> Result<Option<ServerJob>, Failure> {
        Ok(self.find_all(api, run, binding, origin)?.into_iter().next())
    }

    /// A start that timed out can arrive after the run has gone out under another id.
    pub fn find_all<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        run: &Run,
        binding: &Binding,
        origin: Origin,
    ) -> Result<Vec<ServerJob>, Failure> {
        let start = run.key.start;
        if self.listed.as_ref().is_none_or(|(time, _)| *time != start) {
            let mut jobs = Vec::new();
            for cluster in binding.clusters() {
                jobs.extend(api.jobs_started_at(cluster, start)?);
            }
            self.listed = Some((start, jobs));
        }
        let jobs = self.listed.iter().flat_map(|(_, jobs)| jobs);
        Ok(jobs
            .filter(|job| job.is(run, binding, origin))
            .cloned()
            .collect())
    }
}
