//! What `scontrol show config` tells about the controller, and whether it shows us every job.

use anyhow::{Context, Result};

use crate::{
    scheduler,
    sys::{command::Tools, text::excerpt, users},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controller {
    pub cluster: String,
    pub has_accounting: bool,
    /// Seconds, or 0 for ever.
    pub min_job_age: u64,
    /// The lines of `PrologSlurmctld`.
    pub prologs: Vec<String>,
    hides_jobs: bool,
    pub slurm_uid: Option<u32>,
}

impl Controller {
    fn parse(config: &str) -> Result<Self> {
        let get = |key: &str| {
            config
                .lines()
                .filter_map(|line| line.split_once('='))
                .find(|(name, _)| name.trim() == key)
                .map(|(_, value)| value.trim())
        };
        Ok(Self {
            cluster: get("ClusterName")
                .context("scontrol show config printed no ClusterName")?
                .into(),
            has_accounting: get("AccountingStorageType")
                .is_some_and(|kind| kind.contains("slurmdbd")),
            min_job_age: get("MinJobAge")
                .and_then(|age| age.split(' ').next()?.parse().ok())
                .unwrap_or(0),
            prologs: config
                .lines()
                .filter_map(|line| {
                    Some(
                        line.strip_prefix("PrologSlurmctld")?
                            .split_once('=')?
                            .1
                            .trim()
                            .to_owned(),
                    )
                })
                .collect(),
            hides_jobs: get("PrivateData")
                .is_some_and(|list| list.split(',').any(|item| item == "jobs")),
            slurm_uid: get("SlurmUser")
                .and_then(|user| user.split(['(', ')']).nth(1)?.parse().ok()),
        })
    }

    /// Fails if `PrivateData` hides jobs from us. Slurm itself would just list fewer.
    pub fn ask(tools: &Tools) -> scheduler::Result<Self> {
        let controller = Self::parse(&tools.run("scontrol", &["show", "config"])?)?;
        let uid = users::effective_uid();
        if !controller.hides_jobs || uid == users::ROOT || Some(uid) == controller.slurm_uid {
            return Ok(controller);
        }
        let user = users::name_of(uid);
        if controller.has_accounting && is_operator(tools, &user)? {
            return Ok(controller);
        }
        Err(scheduler::Error::HiddenJobs(format!(
            "PrivateData=jobs hides other users' jobs from {user}; run as SlurmUser, or: sacctmgr modify user {user} set AdminLevel=Operator"
        )))
    }
}

/// Year, month and patch level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32, pub u32);

/// That of the commands.
pub fn client_release(tools: &Tools) -> Result<Release> {
    let version = tools.run("squeue", &["--version"])?;
    let numbers = version
        .split_whitespace()
        .last()
        .unwrap_or_default()
        .split(['.', '-']);
    match Vec::from_iter(numbers.map_while(|part| part.parse().ok()))[..] {
        [year, month] => Ok(Release(year, month, 0)),
        [year, month, patch, ..] => Ok(Release(year, month, patch)),
        // A site's wrapper may print anything. What works with the oldest release works with all.
        _ => {
            log::debug!(
                "squeue --version printed {}, so only text is used",
                excerpt(&version)
            );
            Ok(Release(0, 0, 0))
        }
    }
}

fn is_operator(tools: &Tools, user: &str) -> Result<bool> {
    let level = tools.run(
        "sacctmgr",
        &["-nP", "show", "user", user, "format=AdminLevel"],
    )?;
    Ok(matches!(level.trim(), "Operator" | "Administrator"))
}
