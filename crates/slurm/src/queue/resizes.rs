//! The time at which a resized job got its present size, which a listing does not tell.

use std::collections::HashMap;

use crate::Job;

/// By the job's id, its first start and its CPUs.
#[derive(Default)]
pub struct Resizes(HashMap<(u32, i64, u32), i64>);

impl Resizes {
    /// Moves each resized job's start to that time. Slurm is asked once for each size.
    pub fn date(&mut self, listing: &mut [Job], mut ask: impl FnMut(&Job) -> Option<i64>) {
        let mut still_listed = HashMap::new();
        let is_resized = |job: &&mut Job| job.lacks_details && job.resizes > 0 && job.has_run();
        for job in listing.iter_mut().filter(is_resized) {
            let size = (job.id, job.start, job.cpus);
            let time = self.0.get(&size).copied().or_else(|| ask(job));
            job.resizes = 0;
            if let Some(time) = time {
                job.note_resize(time);
                still_listed.insert(size, time);
            }
        }
        self.0 = still_listed;
    }
}
