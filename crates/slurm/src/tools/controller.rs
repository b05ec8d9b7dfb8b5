//! What `scontrol show config` tells about the controller, and whether it shows us every job.

use anyhow::{Context, Result};
use base::sys::{
    command::Tools,
    text::{excerpt, items},
    users,
};
use ledger::scheduler;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controller {
    pub cluster: String,
    pub has_accounting: bool,
    /// Seconds, or 0 for ever.
    pub min_job_age: u64,
    /// The lines of `PrologSlurmctld`.
    pub prologs: Vec<String>,
    /// Seconds by which a job may outlast its time limit.
    pub grace: i64,
    /// It has GPUs, and its accounting does not count them.
    pub leaves_gpus_unaccounted: bool,
    /// For all users but root and `SlurmUser`.
    pub limits_requests: bool,
    pub gathers_usage: bool,
    pub mail_domain: Option<String>,
    hides_jobs: bool,
    pub slurm_uid: Option<u32>,
}

impl Controller {
    fn parse(config: &str) -> Result<Self> {
        let pairs = config.lines().filter_map(|line| line.split_once('='));
        let pairs = Vec::from_iter(pairs.map(|(key, value)| (key.trim(), value.trim())));
        let get = |key: &str| Some(pairs.iter().find(|pair| pair.0 == key)?.1);
        let text = |key: &str| get(key).unwrap_or_default();
        let number = |key: &str| get(key)?.split(' ').next()?.parse::<u32>().ok();
        let lists = |key, item| items(text(key)).any(|one| one.eq_ignore_ascii_case(item));
        // UNLIMITED is not a number.
        let overtime =
            get("OverTimeLimit").map_or(0, |_| number("OverTimeLimit").unwrap_or(u32::MAX));
        let cluster = get("ClusterName").context("scontrol show config printed no ClusterName")?;
        let gatherer = text("JobAcctGatherType");
        let is_a_prolog = |(key, _): &&(&str, &str)| key.starts_with("PrologSlurmctld");
        let slurm_uid = text("SlurmUser").split(['(', ')']).nth(1);
        Ok(Self {
            cluster: cluster.into(),
            grace: i64::from(overtime) * 60 + i64::from(number("KillWait").unwrap_or(30)),
            leaves_gpus_unaccounted: lists("GresTypes", "gpu")
                && !text("AccountingStorageTRES").contains("gres/gpu"),
            gathers_usage: gatherer.contains("linux") || gatherer.contains("cgroup"),
            limits_requests: lists("SlurmctldParameters", "rl_enable"),
            has_accounting: text("AccountingStorageType").contains("slurmdbd"),
            min_job_age: number("MinJobAge").unwrap_or(0).into(),
            prologs: Vec::from_iter(pairs.iter().filter(is_a_prolog).map(|pair| pair.1.into())),
            mail_domain: get("MailDomain")
                .filter(|domain| *domain != "(null)")
                .map(str::to_owned),
            hides_jobs: lists("PrivateData", "jobs"),
            slurm_uid: slurm_uid.and_then(|uid| uid.parse().ok()),
        })
    }

    pub fn trusts_us(&self) -> bool {
        [Some(users::ROOT), self.slurm_uid].contains(&Some(users::effective_uid()))
    }

    /// Fails if `PrivateData` hides jobs from us. Slurm itself would just list fewer.
    pub fn ask(tools: &Tools) -> scheduler::Result<Self> {
        let controller = Self::parse(&tools.run("scontrol", &["show", "config"])?)?;
        if !controller.hides_jobs || controller.trusts_us() {
            return Ok(controller);
        }
        let user = users::own_name();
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
    let last_word = version.split_whitespace().last().unwrap_or_default();
    let numbers = last_word.split(['.', '-']);
    match Vec::from_iter(numbers.map_while(|part| part.parse().ok()))[..] {
        [year, month] => Ok(Release(year, month, 0)),
        [year, month, patch, ..] => Ok(Release(year, month, patch)),
        // A site's wrapper may print anything. What works with the oldest release works with all.
        _ => {
            let printed = excerpt(&version);
            log::debug!("squeue --version printed {printed}, so only text is used");
            Ok(Release(0, 0, 0))
        }
    }
}

pub(super) fn is_operator(tools: &Tools, user: &str) -> Result<bool> {
    let arguments = ["-nP", "show", "user", user, "format=AdminLevel"];
    let level = tools.run("sacctmgr", &arguments)?;
    Ok(matches!(level.trim(), "Operator" | "Administrator"))
}
