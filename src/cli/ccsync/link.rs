//! `ccsync link`

use serde_json::json;

use super::{
    output::{self, Format},
    site,
    sites::Sites,
};
use crate::{
    cli::exit::{Exit, Result},
    cockpit::link,
    sys::text::excerpt,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The job's id: 4711, 14_7 or 10+1 in Slurm, and 12.3 or 12 in HTCondor
    id: String,
    #[command(flatten)]
    format: Format,
}

/// It reads neither the ledger nor the token, which an ordinary user may not.
pub fn run(site: &site::Arguments, arguments: &Arguments) -> Result<()> {
    let settings = Sites::one(site)?.with_server()?.settings;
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
    if arguments.format.json {
        output::json(&json!({"schedulerJobId": job, "link": address}))
    } else {
        output::print(address)
    }
}
