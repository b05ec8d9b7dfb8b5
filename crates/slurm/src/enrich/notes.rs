//! The hook's notes, from when they are read until the ledger has all that they tell.

use std::collections::HashMap;

use base::model::RunKey;

use crate::{Allocation, Job, prolog::Note, tools::details};

/// In seconds. A note that is unused for so long cannot be read, or its run never took place.
const LIFE_OF_AN_UNUSED_NOTE: i64 = 2 * 3600;

pub struct Kept {
    pub note: Note,
    read_at: i64,
    /// No listing has been taken since it was read.
    pub is_fresh: bool,
    /// Its run is recorded.
    pub is_used: bool,
    /// How often accounting has answered, and not had its run.
    pub misses: u32,
}

impl Kept {
    /// Then its run is recorded with a guess at its end, which accounting can still correct.
    pub fn has_waited_for_accounting(&self, now: i64) -> bool {
        const MOST_MISSES: u32 = 12;
        self.misses >= MOST_MISSES || now - self.read_at > LIFE_OF_AN_UNUSED_NOTE / 2
    }
}

#[derive(Default)]
pub struct Notes(HashMap<u32, Vec<Kept>>);

impl Notes {
    pub fn add(&mut self, notes: Vec<Note>, now: i64) {
        for mut note in notes {
            let of_the_job = self.0.entry(note.job).or_default();
            for other in of_the_job.iter_mut() {
                other.note.is_superseded |= note.supersedes(&other.note);
                note.is_superseded |= other.note.supersedes(&note);
            }
            of_the_job.push(Kept {
                // That of another cluster has no readings.
                is_used: note.readings.is_empty(),
                note,
                read_at: now,
                is_fresh: true,
                misses: 0,
            });
        }
    }

    fn of_job(&self, id: u32) -> impl Iterator<Item = &Kept> {
        self.0.get(&id).into_iter().flatten()
    }

    pub fn has(&self, id: u32) -> bool {
        self.0.contains_key(&id)
    }

    pub fn has_fresh(&self, id: u32) -> bool {
        self.of_job(id).any(|kept| kept.is_fresh)
    }

    pub fn unused(&mut self) -> impl Iterator<Item = &mut Kept> {
        self.0.values_mut().flatten().filter(|kept| !kept.is_used)
    }

    pub fn only_reading(&self, key: &RunKey) -> Option<Job> {
        let notes = self.of_job(key.job.parse().ok()?);
        let mut readings = notes.filter_map(|kept| kept.note.only_reading());
        readings.find(|job| job.start == key.start).cloned()
    }

    /// What the note of this run tells of its nodes, if that agrees with the run.
    fn noted(&self, job: &Job) -> Option<Job> {
        let notes = self.of_job(job.id).filter(|kept| kept.note.is_of(job));
        let kept = notes.last()?;
        let mut readings = kept.note.readings.clone();
        readings.iter_mut().for_each(|one| one.start = job.start);
        details::checked(job, readings).filter(|noted| !noted.allocations.is_empty())
    }

    /// Gives a run the GPUs that Slurm has forgotten, and a run from accounting its cores too.
    pub fn complete(&self, job: &mut Job) {
        let Some(noted) = self.noted(job) else { return };
        let lacks_ids = |node: &Allocation| node.gpus.indices.count() == 0;
        if job.allocations.is_empty() {
            job.allocations = noted.allocations;
            job.sharing = noted.sharing;
        } else if job.allocations.iter().all(lacks_ids) {
            let by_host = |node: Allocation| (node.host, (node.gpus, node.gres));
            let gpus: HashMap<_, _> = noted.allocations.into_iter().map(by_host).collect();
            for node in &mut job.allocations {
                (node.gpus, node.gres) = gpus.get(&node.host).cloned().unwrap_or_default();
            }
        }
    }

    /// Call it when all that the last poll has found is in the ledger.
    pub fn take_spent(&mut self, now: i64, lacks_details: impl Fn(u32) -> bool) -> Vec<Note> {
        let mut spent = Vec::new();
        for (&id, notes) in &mut self.0 {
            let is_spent = |kept: &mut Kept| {
                !lacks_details(id) && (kept.is_used || now - kept.read_at > LIFE_OF_AN_UNUSED_NOTE)
            };
            spent.extend(notes.extract_if(.., is_spent).map(|kept| kept.note));
        }
        self.0.retain(|_, notes| !notes.is_empty());
        spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(start: i64, gres: &str) -> Job {
        let node = Allocation {
            host: "g01".into(),
            gres: gres.into(),
            ..Allocation::default()
        };
        Job {
            id: 7,
            start,
            node_list: "g01".into(),
            allocations: vec![node],
            ..Job::default()
        }
    }

    #[test]
    fn a_start_that_the_controller_has_forgotten_gives_the_next_no_gpus() {
        let note = |job| Note {
            file: Default::default(),
            job: 7,
            readings: vec![job],
            is_superseded: false,
        };
        let (forgotten, next) = (run(44, "gpu:1(IDX:0)"), run(48, "gpu:1(IDX:3)"));
        let mut notes = Notes::default();
        notes.add(vec![note(forgotten), note(next)], 50);
        let mut ended = run(48, "");
        notes.complete(&mut ended);
        assert_eq!(&*ended.allocations[0].gres, "gpu:1(IDX:3)");
    }
}
