//! `ccsync link`

use base::{
    exit::{Exit, Result},
    sys::text::excerpt,
};
use cockpit::link;
use serde::Serialize;

use super::{Answer, Report, Text, site, sites::Sites};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The job's id: 4711, 14_7 or 10+1 in Slurm, and 12.3 or 12 in HTCondor
    id: String,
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

/// It reads neither the ledger nor the token, which an ordinary user may not.
pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<Answer<Link>> {
    let settings = Sites::one(&site.for_any_user())?.with_server()?.settings;
    let (Some(url), Some(cluster)) = (&settings.url, &settings.cluster) else {
        return Err(Exit::Config.saying("no ClusterCockpit is configured on this machine"));
    };
    let job = arguments.id.trim();
    let Some(address) = link::to_job(url, cluster, settings.origin, &settings.job_name, job) else {
        return Err(Exit::Usage.saying(format!(
            "{} is no job id of {}",
            excerpt(job),
            settings.origin.title()
        )));
    };
    Ok(Answer::well(Link {
        scheduler_job_id: job.into(),
        link: address,
    }))
}
