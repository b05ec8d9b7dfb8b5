//! `ccsync explain` for a user, who may read neither the ledger nor the token. Only the scheduler is asked.

use std::collections::BTreeMap;

use base::{
    exit::Result,
    model::{Binding, Fact, Source, WrittenId},
    sys::{time, users},
};
use cockpit::link;
use ledger::scheduler::Sighting;

use super::story::{RunStory, Story, Verdict};
use crate::commands::site::Site;

pub fn add_site(story: &mut Story, site: &Site, id: WrittenId) -> Result<()> {
    let settings = &site.settings;
    let scheduler = settings.origin.title();
    let mut binding = Binding::default();
    binding.rename(Source::Told(site.scheduler.source()?), time::now());
    // The history comes after the queue, and knows more of an ending.
    let mut by_key = BTreeMap::new();
    for sighting in site.scheduler.look_for(&binding, id)? {
        story.note_job_without_a_run(scheduler, &sighting);
        if let Sighting::Ran(fact) = sighting {
            by_key.insert(fact.key().clone(), fact);
        }
    }
    let user = users::own_name();
    let mut facts = Vec::from_iter(by_key.into_values());
    facts.retain(|fact| matches!(fact, Fact::Ran { run, .. } if id.names(run) && run.user == user));
    site.scheduler.add_usage(&mut facts);
    for fact in &facts {
        if let Fact::Ran {
            run, end, epilogue, ..
        } = fact
        {
            let suspended = epilogue
                .suspension
                .map_or(0, |suspension| suspension.seconds);
            story
                .runs
                .push(RunStory::new(run, *end, epilogue, suspended, Verdict::Ran));
            story.verdict = story.verdict.min(Verdict::Ran);
        }
    }
    if story.verdict == Verdict::Unknown {
        story
            .notes
            .push(format!("{scheduler} has no such job of {user}'s."));
    } else if let (Some(url), Some(cluster), false) =
        (&settings.url, &settings.cluster, facts.is_empty())
    {
        let address = link::to_job(
            url,
            cluster,
            settings.origin,
            &settings.job_name,
            &id.to_string(),
        );
        story
            .notes
            .extend(address.map(|address| format!("Its plots are at {address}")));
    }
    Ok(())
}
