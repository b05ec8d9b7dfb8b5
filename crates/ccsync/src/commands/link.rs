//! `ccsync link`

use base::{
    config::Settings,
    exit::{Exit, OrExit, Result},
    model::{Fact, IdList, Origin, Run, WrittenId},
    sys::state_dir,
};
use cockpit::{Tracked, link};
use ledger::{Ledger, Selection, scheduler::Sighting};
use serde::Serialize;

use super::{Answer, Report, Text, site, sites::Sites};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The job's id: 4711, 14_7 or 10+1 in Slurm, and 12.3 or 12 in HTCondor
    #[arg(value_parser = IdList::parse_one)]
    id: WrittenId,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    scheduler_job_id: String,
    link: String,
}

impl Report for Link {
    fn write(&self, text: &mut Text) {
        text.line(&self.link);
    }
}

/// What a plain number stands for, which only the scheduler or the ledger can tell.
enum Family {
    /// One job, an HTCondor cluster, or something unknown.
    AsWritten,
    SlurmArray,
    /// A DAG or a heterogeneous job.
    Runs,
}

/// What the scheduler and the ledger have under an id.
#[derive(Default)]
pub struct Known {
    runs: Vec<Run>,
    /// As the scheduler writes them, such as `14_[2-9]`.
    jobs_without_a_run: Vec<String>,
}

impl Known {
    pub fn from_sightings(id: WrittenId, sightings: &[Sighting]) -> Self {
        let mut known = Self::default();
        for sighting in sightings {
            match sighting {
                Sighting::Ran(Fact::Ran { run, .. }) if id.names(run) => {
                    known.runs.push(Run::clone(run))
                }
                Sighting::Ran(_) => {}
                Sighting::NotOnNodes { job, .. } | Sighting::NotRecordable { job, .. } => {
                    known.jobs_without_a_run.push(job.clone());
                }
            }
        }
        known
    }

    /// The ledger remembers jobs for longer than some schedulers do. Most users may not read it.
    fn add_from_ledger(&mut self, settings: &Settings, id: WrittenId) -> Result<()> {
        let Ok(Some(ledger)) = Ledger::open(&settings.state_dir) else {
            return Ok(());
        };
        Ok(ledger.each_tracked(Selection::Near(id), |entry: Tracked| {
            if id.names(&entry.run) {
                self.runs.push(entry.run.clone());
            }
        })?)
    }

    fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.jobs_without_a_run.is_empty()
    }

    fn family(&self, id: WrittenId, origin: Origin) -> Family {
        let WrittenId::Number(number) = id else {
            return Family::AsWritten;
        };
        let start_of_tasks = format!("{number}_");
        let has_tasks = self.runs.iter().any(|run| run.array_id == Some(number))
            || self
                .jobs_without_a_run
                .iter()
                .any(|job| job.starts_with(&start_of_tasks));
        if origin == Origin::Slurm && has_tasks {
            Family::SlurmArray
        } else if self.runs.iter().any(|run| run.family() == Some(number)) {
            Family::Runs
        } else {
            Family::AsWritten
        }
    }
}

pub fn address(settings: &Settings, id: WrittenId, known: &Known) -> Result<String> {
    let (Some(url), Some(cluster)) = (&settings.url, &settings.cluster) else {
        return Err(Exit::Config.saying("no ClusterCockpit is configured on this machine"));
    };
    let origin = settings.origin;
    match known.family(id, origin) {
        Family::SlurmArray => Ok(link::to_slurm_array(url, cluster, id)),
        Family::Runs => Ok(link::to_runs(url, cluster, origin, &known.runs)),
        Family::AsWritten => {
            link::to_job(url, cluster, origin, &settings.job_name, &id.to_string()).ok_or_else(
                || Exit::Usage.saying(format!("{id} is not a job id of {}", origin.title())),
            )
        }
    }
}

/// It needs neither the ledger nor the token, which an ordinary user may not read.
pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Link>> {
    let id = arguments.id;
    let site = Sites::one(&site.for_any_user())?.with_cluster_name();
    let settings = &site.settings;
    let scheduler = settings.origin.title();
    state_dir::become_its_user(&settings.state_dir).or_exit(Exit::Io)?;

    let sightings = site.look_for(id);
    let mut known = Known::from_sightings(id, sightings.as_deref().unwrap_or_default());
    known.add_from_ledger(settings, id)?;
    let mut answer = Answer::well(Link {
        scheduler_job_id: id.to_string(),
        link: address(settings, id, &known)?,
    });
    match sightings {
        _ if !known.is_empty() => {}
        Err(cause) => log::warn!("{scheduler} could not be asked whether job {id} exists: {cause}"),
        Ok(_) => {
            answer.verdict = Err(Exit::Unhealthy.saying(format!(
                "{scheduler} has no job {id}; if the job ran earlier, the address may still show it"
            )));
        }
    }
    Ok(answer)
}
