//! `ccsync explain` for a user who may not read the ledger, and on a machine that has none. Only the scheduler is asked.

use std::collections::BTreeMap;

use base::{
    exit::Result,
    model::{Fact, Origin, Outcome, Run, WrittenId, meta},
    sys::users,
};
use ledger::scheduler::Sighting;

use super::{
    crowd,
    story::{RunStory, Story, Verdict},
};
use crate::commands::{link, site::Site};

pub enum Asker {
    Root,
    User(String),
}

impl Asker {
    /// Call it before root is given up.
    pub fn of_this_process() -> Self {
        if users::effective_uid() == users::ROOT {
            Self::Root
        } else {
            Self::User(users::own_name())
        }
    }

    fn may_see(&self, run: &Run) -> bool {
        match self {
            Self::Root => true,
            Self::User(name) => run.user == *name,
        }
    }
}

/// One fact for each run. The history comes after the queue, and knows more of an ending.
fn runs_among(sightings: &[Sighting], is_wanted: impl Fn(&Run) -> bool) -> Vec<Fact> {
    let mut by_key = BTreeMap::new();
    for sighting in sightings {
        if let Sighting::Ran(fact @ Fact::Ran { run, .. }) = sighting
            && is_wanted(run)
        {
            by_key.insert(&run.key, fact);
        }
    }
    by_key.into_values().cloned().collect()
}

fn add_notes(story: &mut RunStory, run: &Run, origin: Origin) {
    if let Some(node) = run.meta(meta::DAG_NODE) {
        story.note(format!("it is the DAG's node {node}"));
    }
    if origin != Origin::Slurm && story.state == Outcome::Preempted.name() {
        story.note("once a hold is over, HTCondor's history can show it as an eviction; ClusterCockpit has such a run as cancelled");
    }
}

pub fn add_site(story: &mut Story, site: &Site, id: WrittenId, asker: &Asker) -> Result<()> {
    let settings = &site.settings;
    let scheduler = settings.origin.title();
    let sightings = site.look_for(id)?;
    let mut facts = runs_among(&sightings, |run| id.names(run) && asker.may_see(run));
    story.notes.extend(crowd::summary(&facts));
    crowd::note_jobs_without_a_run(story, scheduler, &sightings);
    story.notes.extend(crowd::shorten(&mut facts));
    site.scheduler.add_usage(&mut facts);
    for fact in &facts {
        if let Fact::Ran {
            run, end, epilogue, ..
        } = fact
        {
            let suspended = epilogue
                .suspension
                .map_or(0, |suspension| suspension.seconds);
            let mut told = RunStory::new(run, *end, epilogue, suspended, Verdict::Ran);
            add_notes(&mut told, run, settings.origin);
            story.runs.push(told);
            story.verdict = story.verdict.min(Verdict::Ran);
        }
    }
    if story.verdict == Verdict::Unknown {
        story.notes.push(match asker {
            Asker::Root => format!("{scheduler} has no such job."),
            Asker::User(user) => format!("{scheduler} has no such job of {user}'s, and a user is only told of their own jobs."),
        });
    } else if !facts.is_empty()
        && let Ok(address) =
            link::address(settings, id, &link::Known::from_sightings(id, &sightings))
    {
        story.notes.push(format!("Its plots are at {address}"));
    }
    Ok(())
}
