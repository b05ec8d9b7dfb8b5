//! Which of the configured clusters this process is for.

use base::{
    config::{self, Settings, clusters::Clusters, file},
    exit::{Exit, OrExit, Result},
    sys::logging,
};
use slurm::roster::Roster;

use super::{Arguments, supervisor};

pub enum Choice {
    One(Settings),
    Several(Settings),
}

pub fn choose_cluster(mut settings: Settings, arguments: &Arguments) -> Result<Choice> {
    let cluster = match (&arguments.serve, &arguments.cluster) {
        _ if settings.slurm.clusters == Clusters::Own => return Ok(Choice::One(settings)),
        (Some(cluster), _) => {
            supervisor::end_with_the_supervisor();
            // The supervisor writes one file for all.
            settings.metrics_file = None;
            cluster.clone()
        }
        // The adapter's file has no key for the name in ClusterCockpit, so the flag gives that too.
        (None, Some(name)) if settings.slurm.is_from_the_adapter => {
            if !Roster(&settings).is_a_cluster(name)? {
                return Ok(Choice::One(settings));
            }
            config::clusters::name(name).or_exit(Exit::Usage)?
        }
        (None, Some(name)) => {
            settings.cluster = file::load(arguments.config.as_deref())
                .or_exit(Exit::Config)?
                .cluster;
            Roster(&settings).find(name).or_exit(Exit::Usage)?
        }
        (None, None) => return Ok(Choice::Several(settings)),
    };
    logging::name_cluster(Some(&cluster));
    let settings = Roster(&settings).settings_of(&cluster)?;
    log::set_max_level(arguments.verbosity.or(settings.log_level));
    Ok(Choice::One(settings))
}

/// A saved output does not name its cluster, and would end the running jobs of any other.
pub fn settings_for_saved_output(settings: Settings, arguments: &Arguments) -> Result<Settings> {
    if settings.slurm.is_from_the_adapter && !Roster(&settings).has_further_ledgers() {
        return Ok(settings);
    }
    match choose_cluster(settings, arguments)? {
        Choice::One(settings) => Ok(settings),
        Choice::Several(_) => {
            Err(Exit::Usage
                .saying("slurm-sync serves several clusters, so --input needs --cluster"))
        }
    }
}
