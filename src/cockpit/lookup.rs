//! Finds the server's record of a run, under whatever id and cluster name it was sent.

use std::collections::{BTreeSet, HashMap};

use super::{
    Api, Claim, Failure, ServerJob, Transport,
    api::{Second, States},
};
use crate::model::{Binding, Origin, Run};

/// With more jobs than this in memory, the listings are dropped.
const MOST_KEPT: usize = 100_000;

/// The jobs of one start time that may be ours, by the scheduler's id.
type Listing = HashMap<String, Vec<ServerJob>>;

/// The server can only list all jobs of a second. Each listing is kept, because many runs may share it.
#[derive(Default)]
pub struct Lookup {
    by_start: HashMap<i64, Listing>,
    kept: usize,
}

impl Lookup {
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn forget_start(&mut self, start: i64) {
        self.by_start.remove(&start);
    }

    pub fn note_deleted(&mut self, run: &Run, deleted: &[ServerJob]) {
        if let Some(jobs) = self
            .by_start
            .get_mut(&run.key.start)
            .and_then(|listing| listing.get_mut(&run.key.job))
        {
            jobs.retain(|job| !deleted.contains(job));
        }
    }

    /// Asks for those that it lacks, all at once. Fails with the first failure, and keeps the others.
    pub fn fetch<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        starts: BTreeSet<i64>,
        binding: &Binding,
        origin: Origin,
    ) -> Result<(), Failure> {
        if self.kept > MOST_KEPT
            && starts
                .iter()
                .any(|start| !self.by_start.contains_key(start))
        {
            self.forget();
        }
        let clusters = binding.clusters();
        let lacking = Vec::from_iter(
            starts
                .into_iter()
                .filter(|start| !self.by_start.contains_key(start)),
        );
        let mut seconds = Vec::new();
        for &time in &lacking {
            seconds.extend(clusters.iter().map(|cluster| Second {
                cluster,
                time,
                with_metadata: true,
            }));
        }

        let mut listings = api.jobs_started_in(&seconds, States::All).into_iter();
        let mut first_failure = None;
        for start in lacking {
            let of_clusters = Vec::from_iter(listings.by_ref().take(clusters.len()));
            let is_whole = of_clusters.len() == clusters.len();
            match of_clusters.into_iter().collect::<Result<Vec<_>, _>>() {
                Ok(jobs) if is_whole => {
                    self.keep(start, jobs.into_iter().flatten(), binding, origin)
                }
                Ok(_) => {}
                Err(failure) => _ = first_failure.get_or_insert(failure),
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    fn keep(
        &mut self,
        start: i64,
        jobs: impl Iterator<Item = ServerJob>,
        binding: &Binding,
        origin: Origin,
    ) {
        let listing = self.by_start.entry(start).or_default();
        self.kept += 1;
        for mut job in jobs {
            if let Claim::Ours(key) | Claim::Unsigned(key) = job.claim(binding, origin) {
                job.shed_script();
                listing.entry(key.job).or_default().push(job);
                self.kept += 1;
            }
        }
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
        self.fetch(api, [run.key.start].into(), binding, origin)?;
        let jobs = self
            .by_start
            .get(&run.key.start)
            .and_then(|listing| listing.get(&run.key.job));
        Ok(jobs
            .into_iter()
            .flatten()
            .filter(|job| job.is(run, binding, origin))
            .cloned()
            .collect())
    }
}
