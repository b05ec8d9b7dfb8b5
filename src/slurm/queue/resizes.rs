//! The time at which a resized job got its present size, which a listing does not tell.

use std::collections::HashMap;

use crate::slurm::job::Job;

#[derive(PartialEq, Eq, Hash)]
struct Size {
    job: u32,
    start: i64,
    cpus: u32,
}

#[derive(Default)]
pub struct Resizes(HashMap<Size, i64>);

impl Resizes {
    /// Moves each resized job's start to that time. Slurm is asked once for each size.
    pub fn date(&mut self, listing: &mut [Job], mut ask: impl FnMut(&Job) -> Option<i64>) {
        let mut still_listed = HashMap::new();
        for job in listing
            .iter_mut()
            .filter(|job| job.lacks_details && job.resizes > 0 && job.has_run())
        {
            let size = Size {
                job: job.id,
                start: job.start,
                cpus: job.cpus,
            };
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
