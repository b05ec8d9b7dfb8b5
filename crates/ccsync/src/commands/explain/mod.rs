//! `ccsync explain`: asks the ledger, the scheduler, the filters and the server about one job.

mod crowd;
mod for_users;
mod inquiry;
mod load;
mod story;

use std::collections::HashSet;

use base::{
    exit::{Exit, Result},
    model::{Fact, Gap, IdList, Source, WrittenId},
    sys::{files, text::counted, time},
};
use cockpit::{Progress, Tracked};
use ledger::{
    Ledger, Selection,
    scheduler::{self, Sighting},
};
use reports::jobs::Summary;

use self::{
    crowd::MOST_RUNS_TOLD,
    for_users::Asker,
    inquiry::Inquiry,
    story::{Story, Verdict},
};
use super::{
    Answer,
    filter::has_id,
    site::{self, Site},
    sites::{Reach, Sites},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The job: 4711, 14_7 or 10+1 in Slurm, 12.3 or 12 in HTCondor, or ClusterCockpit's id
    #[arg(value_parser = IdList::parse_one)]
    id: WrittenId,
}

/// Those that are not well come first, if there are too many to tell.
fn entries(ledger: &Ledger, id: WrittenId, story: &mut Story) -> Result<Vec<Tracked>> {
    let mut troubled = Vec::new();
    let mut sound = Vec::new();
    let mut summary = Summary::default();
    ledger.each_tracked(Selection::Near(id), |entry: Tracked| {
        if has_id(&entry, id) {
            summary.add(&entry, time::now());
            let is_sound = Progress::of(&entry).is_up_to_date()
                && !entry.delivery.copy().gaps.iter().any(Gap::can_be_fixed);
            let list = if is_sound { &mut sound } else { &mut troubled };
            if list.len() < MOST_RUNS_TOLD {
                list.push(entry);
            }
        }
    })?;
    if summary.is_of_several_jobs() {
        story.notes.extend(summary.sentences());
    }
    let count = summary.runs;
    if count > MOST_RUNS_TOLD {
        story.notes.push(format!(
            "These are {MOST_RUNS_TOLD} of its {}; ccsync jobs --id {id} lists all.",
            counted(count, "run")
        ));
    }
    Ok(troubled
        .into_iter()
        .chain(sound)
        .take(MOST_RUNS_TOLD)
        .collect())
}

fn add_site(story: &mut Story, site: &Site, id: WrittenId) -> Result<()> {
    let ledger = match Ledger::open(&site.settings.state_dir)? {
        Some(ledger) => ledger,
        None => Ledger::in_memory()?,
    };
    let mut binding = ledger.binding()?;
    binding.follow(
        site.settings.origin,
        site.settings.cluster.as_deref(),
        time::now(),
    );
    let scheduler = site.settings.origin.title();
    let sightings = site.scheduler.source().and_then(|source| {
        binding
            .admit(Source::Told(source), time::now())
            .map_err(|other| scheduler::Error::Misconfigured(other.into()))?;
        site.scheduler.look_for(&binding, id)
    });
    let sightings = sightings.unwrap_or_else(|cause| {
        story
            .notes
            .push(format!("{scheduler} could not be asked: {cause}."));
        Vec::new()
    });

    let mut inquiry = Inquiry::new(site, &ledger, &binding);
    let mut runs = Vec::new();
    for entry in entries(&ledger, id, story)? {
        let mut run = inquiry.of_entry(&entry)?;
        let end_told = sightings.iter().find_map(|sighting| match sighting {
            Sighting::Ran(fact) if *fact.key() == entry.run.key => fact.end(),
            _ => None,
        });
        if let (None, Some(end)) = (entry.end, end_told) {
            inquiry.tell_of_unseen_end(&mut run, end);
        }
        runs.push(run);
    }
    crowd::note_jobs_without_a_run(story, scheduler, &sightings);
    let mut told = HashSet::new();
    let mut unrecorded = Vec::new();
    for sighting in &sightings {
        if let Sighting::Ran(fact @ Fact::Ran { run, .. }) = sighting
            && id.names(run)
            && told.insert(&run.key)
            && ledger.preview(&site.settings, fact)?.1.is_none()
        {
            unrecorded.push((fact, run));
        }
    }
    for (fact, run) in unrecorded.iter().take(MOST_RUNS_TOLD) {
        runs.push(inquiry.of_unrecorded(fact, run)?);
    }
    if unrecorded.len() > MOST_RUNS_TOLD {
        story.notes.push(format!(
            "The ledger lacks {} runs that {scheduler} has, and {MOST_RUNS_TOLD} of them are shown.",
            unrecorded.len()
        ));
    }
    if let Some(failure) = inquiry.failure {
        story
            .notes
            .push(format!("ClusterCockpit could not be asked: {failure}."));
    }

    runs.sort_by_key(|run| (run.start_time, run.run_number));
    for mut run in runs {
        run.source = site.settings.slurm.this_cluster.clone();
        story.verdict = story.verdict.min(run.verdict);
        story.runs.push(run);
    }
    Ok(())
}

pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Story>> {
    let id = arguments.id;
    let asker = Asker::of_this_process();
    let sites = Sites::find(&site.for_any_user(), Reach::SlurmdbdToo)?;
    let mut story = Story {
        id: id.to_string(),
        verdict: Verdict::Unknown,
        runs: Vec::new(),
        notes: Vec::new(),
    };
    for site in &sites.all {
        let site = site.clone().with_cluster_name();
        let state_dir = &site.settings.state_dir;
        match Ledger::open(state_dir) {
            Err(ledger::Error::Denied(_)) => for_users::add_site(&mut story, &site, id, &asker)?,
            // A login node has no state directory, and cannot see what the service does elsewhere.
            Ok(None) if !files::may_write(state_dir) => {
                for_users::add_site(&mut story, &site, id, &asker)?;
                story.notes.push(format!(
                    "This machine has no ledger in {}, so it cannot tell what ClusterCockpit has. An administrator can ask on the machine of the service.",
                    state_dir.display()
                ));
            }
            _ => add_site(&mut story, &site, id)?,
        }
    }
    if story.verdict == Verdict::Unknown && story.notes.is_empty() {
        let days = counted(sites.all[0].settings.keep_days as usize, "day");
        story.notes.push(format!("Neither the scheduler nor the ledger, which keeps delivered runs for {days}, has such a job."));
    }

    let verdict = if story.verdict == Verdict::Unknown {
        Err(Exit::Unhealthy.saying(format!("no job with the id {id} was found")))
    } else if story.needs_a_hand() {
        Err(Exit::Unhealthy.saying(format!("job {id} needs your attention")))
    } else {
        Ok(())
    };
    Ok(Answer {
        report: story,
        verdict,
    })
}
