//! The side of `slurm-sync`.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{DIRECTORY, EXTENSION, Heading, MAX_NOTE};
use crate::{
    model::Outcome,
    slurm::{
        job::{self, Job, State},
        parse::text,
        tools::details,
    },
    sys::files,
};

/// By then a reconciliation has had the run from accounting, or it never took place.
const LIFE_OF_AN_UNUSED_NOTE: Duration = Duration::from_secs(2 * 3600);

struct Note {
    path: PathBuf,
    inode: u64,
    read_at: Instant,
    /// There is more than one if the owner has forged a record, or for a heterogeneous job.
    readings: Vec<Job>,
    is_used: bool,
}

impl Note {
    fn read(path: PathBuf, inode: u64, cluster: &str) -> Option<(u32, Self)> {
        let content = files::read_text(&path, MAX_NOTE).ok()?;
        let (heading, record) = content.split_once('\n')?;
        let heading: Heading = serde_json::from_str(heading).ok()?;
        // The parser has no use for the nodes of a job that is still waiting.
        let record = record.replace("JobState=CONFIGURING", "JobState=RUNNING");
        let readings = text::readings(&record)
            .filter(|job| job.id == heading.job && job.has_run() && heading.cluster == cluster);
        let readings = readings
            .map(|job| Job {
                user: heading.user.clone(),
                ..job
            })
            .collect();
        Some((
            heading.job,
            Self {
                path,
                inode,
                read_at: Instant::now(),
                readings,
                is_used: false,
            },
        ))
    }

    /// Slurm moves the start on while nodes boot, and resets the submit time at a requeue.
    fn is_of(&self, run: &Job) -> bool {
        self.readings.iter().any(|noted| {
            noted.start == run.start
                || (noted.restarts == run.restarts
                    && run.resizes == 0
                    && (run.submit..run.start).contains(&noted.start))
        })
    }
}

pub struct Notes {
    directory: PathBuf,
    by_job: HashMap<u32, Vec<Note>>,
}

impl Notes {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            directory: state_dir.join(DIRECTORY),
            by_job: HashMap::new(),
        }
    }

    /// Most sites have no hook, and so no directory.
    pub fn read_new(&mut self, cluster: &str) {
        let known: HashSet<(PathBuf, u64)> = self
            .by_job
            .values()
            .flatten()
            .map(|note| (note.path.clone(), note.inode))
            .collect();
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let path = entry.path();
            if path
                .extension()
                .is_some_and(|extension| extension == EXTENSION)
                && !known.contains(&(path.clone(), entry.ino()))
                && let Some((job, note)) = Note::read(path, entry.ino(), cluster)
            {
                self.by_job.entry(job).or_default().push(note);
            }
        }
    }

    fn of_job(&self, id: u32) -> impl Iterator<Item = &Note> {
        self.by_job.get(&id).into_iter().flatten()
    }

    pub fn shows_a_run_after(&self, job: &Job) -> bool {
        self.of_job(job.id)
            .flat_map(|note| &note.readings)
            .any(|noted| noted.restarts > job.restarts)
    }

    /// Gives a run the GPUs that Slurm has forgotten, and a run from accounting its cores too.
    pub fn complete(&self, job: &mut Job) {
        let note = self.of_job(job.id).find(|note| note.is_of(job));
        let readings = note
            .iter()
            .flat_map(|note| &note.readings)
            .map(|noted| Job {
                start: job.start,
                ..noted.clone()
            });
        let Some(noted) =
            details::checked(job, readings).filter(|noted| !noted.allocations.is_empty())
        else {
            return;
        };
        if job.allocations.is_empty() {
            job.allocations = noted.allocations;
            job.sharing = noted.sharing;
        } else if job
            .allocations
            .iter()
            .all(|node| node.gpus.indices.count() == 0)
        {
            let gpus: HashMap<_, _> = noted
                .allocations
                .into_iter()
                .map(|node| (node.host, (node.gpus, node.gres)))
                .collect();
            for node in &mut job.allocations {
                (node.gpus, node.gres) = gpus.get(&node.host).cloned().unwrap_or_default();
            }
        }
    }

    /// Marks the notes whose runs the listing has, and returns the runs that no listing will ever
    /// show. Only accounting could tell how those ended, so with it they are left to reconciliation.
    /// `left_out` are jobs that the listing may lack because they are waiting.
    pub fn compare(&mut self, listing: &[Job], left_out: &[u32], has_accounting: bool) -> Vec<Job> {
        let left_out: HashSet<&u32> = left_out
            .iter()
            .filter(|id| self.by_job.contains_key(id))
            .collect();
        let listed: HashMap<u32, &Job> = listing
            .iter()
            .filter(|job| self.by_job.contains_key(&job.id))
            .map(|job| (job.id, job))
            .collect();
        let mut missed = Vec::new();
        for (id, notes) in &mut self.by_job {
            for note in notes.iter_mut().filter(|note| !note.is_used) {
                match (listed.get(id), &note.readings[..]) {
                    (Some(job), _) if job.has_run() && note.is_of(job) => note.is_used = true,
                    _ if has_accounting => {}
                    (None, _) if left_out.contains(id) => {}
                    (job, [noted]) => {
                        if let Some(run) = ended_unseen(noted, job.copied()) {
                            missed.push(run);
                            note.is_used = true;
                        }
                    }
                    _ => {}
                }
            }
        }
        missed
    }

    pub fn jobs(&self) -> HashSet<u32> {
        self.by_job.keys().copied().collect()
    }

    /// Call it when all that the last poll has found is in the ledger.
    pub fn delete_used(&mut self) {
        for notes in self.by_job.values_mut() {
            for note in notes.extract_if(.., |note| {
                note.is_used || note.read_at.elapsed() > LIFE_OF_AN_UNUSED_NOTE
            }) {
                // The name may have gone to a later note.
                if fs::metadata(&note.path).is_ok_and(|about| about.ino() == note.inode) {
                    let _ = fs::remove_file(&note.path);
                }
            }
        }
        self.by_job.retain(|_, notes| !notes.is_empty());
    }
}

/// The noted run with a guess at its end. `None` if the listed job may still show it.
fn ended_unseen(noted: &Job, listed: Option<&Job>) -> Option<Job> {
    let (end, outcome) = match listed {
        None => (noted.start, Outcome::Failed),
        Some(job) if job.was_resized_since(noted.start) => (job.start, Outcome::Completed),
        Some(job) if job.restarts > noted.restarts => {
            let is_the_last = !job.has_run() && job.restarts == noted.restarts + 1;
            let exit = job.exit.filter(|_| is_the_last);
            (
                noted.start,
                job::outcome_before_requeue(exit, noted.is_cron),
            )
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
