//! The one index of what the server lists. It finds the record of a run under whatever id and cluster name it was sent.

use std::collections::{BTreeSet, HashMap, HashSet};

use base::model::{Binding, Origin, Run, RunKey};

use crate::{Api, Claim, Failure, ServerJob, Transport, api::Span};

pub type Seconds = BTreeSet<i64>;
type Result<T> = std::result::Result<T, Failure>;
type Jobs = Result<Vec<ServerJob>>;

/// With more jobs and seconds than this in memory, the listings are dropped.
const MOST_KEPT: usize = 100_000;
/// Starts that are at most this many seconds apart share a listing.
const NEAR: i64 = 10;

/// What the server has of one run.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    /// A start that timed out can arrive after the run has gone out under another id.
    pub records: Vec<ServerJob>,
    /// The passing jobs of a resend.
    pub trials: Vec<ServerJob>,
    /// The server has refused our id, and named another run's job.
    pub id_is_taken: bool,
    /// Another run's job has our id and our start, so that no start of ours can have arrived.
    pub holder_started_with_us: bool,
    /// cc-slurm-adapter keeps a requeued job running from its first start to its last end.
    pub is_part_of_an_earlier_record: bool,
}

/// Of the records of a run that was sent under this id.
pub fn best_of(records: &[ServerJob], id: i64) -> Option<&ServerJob> {
    let with_the_id = records.iter().find(|job| job.job_id == id);
    with_the_id.or(records.first())
}

/// The jobs of one start time.
#[derive(Default)]
struct JobsOfASecond {
    /// Those that may be ours, by the scheduler's id.
    ours: HashMap<String, Vec<ServerJob>>,
    /// Of all jobs under today's cluster name.
    ids: HashSet<i64>,
}

/// The server cannot list one job, only all of some seconds. Each listing is kept, because many runs may share it.
pub struct Index {
    pub binding: Binding,
    origin: Origin,
    by_start: HashMap<i64, JobsOfASecond>,
    kept: usize,
}

impl Index {
    pub fn new(binding: Binding, origin: Origin) -> Self {
        Self {
            binding,
            origin,
            by_start: HashMap::new(),
            kept: 0,
        }
    }

    pub fn forget(&mut self) {
        self.by_start.clear();
        self.kept = 0;
    }

    pub fn forget_start(&mut self, start: i64) {
        self.by_start.remove(&start);
    }

    /// Those of all jobs that started in that second, if it is listed.
    pub fn ids_at(&self, start: i64) -> Option<&HashSet<i64>> {
        Some(&self.by_start.get(&start)?.ids)
    }

    pub fn lists(&self, id: i64, start: i64) -> bool {
        self.ids_at(start).is_some_and(|ids| ids.contains(&id))
    }

    /// Asks for the seconds that it lacks, all at once. Fails with the first failure, and keeps the others.
    pub fn fetch(&mut self, api: &mut Api<impl Transport>, mut starts: Seconds) -> Result<()> {
        if self.kept > MOST_KEPT && starts.iter().any(|start| self.ids_at(*start).is_none()) {
            self.forget();
        }
        starts.retain(|start| !self.by_start.contains_key(start));
        let binding = self.binding.clone();
        let clusters = binding.clusters();
        let starts = Vec::from_iter(starts);
        let neighbours = starts.chunk_by(|a, b| b - a <= NEAR);
        let ranges = Vec::from_iter(neighbours.map(|starts| (starts[0], starts[starts.len() - 1])));
        let spans_of = |&(first, last): &_| {
            clusters
                .iter()
                .map(move |name| Span::new(name, first, last))
        };
        let spans = Vec::from_iter(ranges.iter().flat_map(spans_of));
        let mut listings = api.whole_jobs_in(&spans).into_iter();
        let mut first_failure = None;
        for (first, last) in ranges {
            let of_clusters = Vec::from_iter(listings.by_ref().take(clusters.len()));
            match Result::<Vec<_>>::from_iter(of_clusters) {
                Ok(jobs) => self.keep(first..=last, jobs.into_iter().flatten()),
                Err(failure) => _ = first_failure.get_or_insert(failure),
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    fn keep(&mut self, starts: impl Iterator<Item = i64>, jobs: impl Iterator<Item = ServerJob>) {
        for start in starts {
            self.by_start.insert(start, JobsOfASecond::default());
            self.kept += 1;
        }
        for mut job in jobs {
            let listing = self.by_start.entry(job.start_time).or_default();
            if self.binding.cluster() == Some(&job.cluster) {
                listing.ids.insert(job.job_id);
            }
            if let Claim::Ours(key) | Claim::Unsigned(key) | Claim::Trial(key) =
                job.claim(&self.binding, self.origin)
            {
                job.shed_script();
                listing.ours.entry(key.job).or_default().push(job);
                self.kept += 1;
            }
        }
    }

    fn jobs_of(&mut self, api: &mut Api<impl Transport>, job: &str, start: i64) -> Jobs {
        self.fetch(api, [start].into())?;
        let jobs = self.by_start.get(&start).and_then(|all| all.ours.get(job));
        Ok(jobs.cloned().unwrap_or_default())
    }

    pub fn is_record_of(&self, job: &ServerJob, run: &Run) -> bool {
        job.is(run, &self.binding, self.origin)
    }

    pub fn records(&mut self, api: &mut Api<impl Transport>, run: &Run) -> Jobs {
        let mut jobs = self.jobs_of(api, &run.key.job, run.key.start)?;
        jobs.retain(|job| self.is_record_of(job, run));
        Ok(jobs)
    }

    /// The trials of a run that start at this time.
    pub fn trials(&mut self, api: &mut Api<impl Transport>, key: &RunKey, time: i64) -> Jobs {
        let mut jobs = self.jobs_of(api, &key.job, time)?;
        jobs.retain(|job| job.claim(&self.binding, self.origin) == Claim::Trial(key.clone()));
        Ok(jobs)
    }

    /// Whether an older bridge's record of the job's first run includes this later one.
    pub fn is_included(&mut self, api: &mut Api<impl Transport>, run: &Run) -> Result<bool> {
        let Some(start) = run.first_start else {
            return Ok(false);
        };
        let mut first = run.clone();
        first.key.start = start;
        let mut jobs = self.records(api, &first)?;
        jobs.retain(|job| job.is_of_an_older_bridge() && !job.is_running());
        Ok(jobs.iter().any(|job| start + job.duration > run.key.start))
    }
}
