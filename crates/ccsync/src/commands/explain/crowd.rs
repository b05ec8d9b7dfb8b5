//! What `explain` says of an id that names more jobs or runs than it tells one by one.

use std::collections::{BTreeMap, BTreeSet};

use base::{
    model::{Fact, Outcome},
    sys::text::counted,
};
use ledger::scheduler::{MOST_JOBS_SOUGHT, Sighting};

use super::story::Story;

pub const MOST_RUNS_TOLD: usize = 20;

fn job_of(sighting: &Sighting) -> &str {
    match sighting {
        Sighting::NotOnNodes { job, .. } | Sighting::NotRecordable { job, .. } => job,
        Sighting::Ran(fact) => &fact.key().job,
    }
}

/// Tells of the first of these jobs, counts the others, and says so if the search has stopped at its limit.
pub fn note_jobs_without_a_run(story: &mut Story, scheduler: &str, sightings: &[Sighting]) {
    let without = sightings
        .iter()
        .filter(|sighting| !matches!(sighting, Sighting::Ran(_)));
    let without = Vec::from_iter(without);
    for sighting in without.iter().take(MOST_RUNS_TOLD) {
        story.note_job_without_a_run(scheduler, sighting);
    }
    if without.len() > MOST_RUNS_TOLD {
        story.notes.push(format!(
            "These are {MOST_RUNS_TOLD} of the {} jobs that are not on a node.",
            without.len()
        ));
    }
    if BTreeSet::from_iter(sightings.iter().map(job_of)).len() >= MOST_JOBS_SOUGHT {
        story.notes.push(format!(
            "The search in {scheduler} stops after {MOST_JOBS_SOUGHT} jobs, so there may be more."
        ));
    }
}

/// `None` for the runs of one job.
pub fn summary(runs: &[Fact]) -> Option<String> {
    let jobs = BTreeSet::from_iter(runs.iter().map(|fact| &fact.key().job));
    if jobs.len() < 2 {
        return None;
    }
    let mut states: BTreeMap<&str, usize> = BTreeMap::new();
    for fact in runs {
        let state = fact.end().map_or("running", |end| end.outcome.name());
        *states.entry(state).or_default() += 1;
    }
    let states = Vec::from_iter(states.iter().map(|(state, runs)| format!("{runs} {state}")));
    Some(format!(
        "There are {} with {}: {}.",
        counted(jobs.len(), "job"),
        counted(runs.len(), "run"),
        states.join(", ")
    ))
}

/// Keeps the runs that are told, in the order of their starts. Returns a sentence if some are left out.
pub fn shorten(runs: &mut Vec<Fact>) -> Option<String> {
    let count = runs.len();
    let has_completed = |fact: &Fact| {
        fact.end()
            .is_some_and(|end| end.outcome == Outcome::Completed)
    };
    runs.sort_by_key(|fact| (has_completed(fact), fact.end().is_none(), fact.key().start));
    runs.truncate(MOST_RUNS_TOLD);
    runs.sort_by_key(|fact| fact.key().start);
    (count > MOST_RUNS_TOLD).then(|| {
        format!(
            "These are {MOST_RUNS_TOLD} of its {count} runs, chosen first from those that did not complete. For another, give its job's own id."
        )
    })
}
