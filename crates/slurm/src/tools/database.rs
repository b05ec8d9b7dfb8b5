//! Whether slurmdbd shows us every job, from `sacctmgr show config`. It has a `PrivateData` of its own,
//! and leaves out the jobs that it hides without an error.

use base::sys::{command::Tools, text::items, users};

use super::controller::is_operator;

/// The settings before this heading are those of `slurm.conf`.
const HEADING: &str = "SlurmDBD configuration";

#[derive(Debug, PartialEq)]
struct Privacy {
    hides_jobs: bool,
    slurm_uid: Option<u32>,
}

impl Privacy {
    fn parse(config: &str) -> Option<Self> {
        let (_, own_settings) = config.split_once(HEADING)?;
        let value = |wanted: &str| {
            let mut pairs = own_settings.lines().filter_map(|line| line.split_once('='));
            Some(pairs.find(|(key, _)| key.trim() == wanted)?.1)
        };
        let slurm_uid = value("SlurmUser").and_then(|user| user.split(['(', ')']).nth(1));
        Some(Self {
            hides_jobs: items(value("PrivateData")?).any(|item| item.eq_ignore_ascii_case("jobs")),
            slurm_uid: slurm_uid.and_then(|uid| uid.parse().ok()),
        })
    }
}

pub struct HiddenHistory {
    pub reason: String,
    pub remedy: String,
}

/// `None` also if slurmdbd does not answer, because `sacct` then fails by itself.
pub fn hidden_history(tools: &Tools) -> Option<HiddenHistory> {
    let uid = users::effective_uid();
    if uid == users::ROOT {
        return None;
    }
    let privacy = Privacy::parse(&tools.run("sacctmgr", &["show", "config"]).ok()?)?;
    if !privacy.hides_jobs || privacy.slurm_uid == Some(uid) {
        return None;
    }
    let user = users::own_name();
    if is_operator(tools, &user).unwrap_or(false) {
        return None;
    }
    Some(HiddenHistory {
        reason: format!(
            "PrivateData=jobs in slurmdbd.conf hides other users' past jobs from {user}"
        ),
        remedy: format!(
            "run slurm-sync as slurmdbd's SlurmUser, or: sacctmgr modify user {user} set AdminLevel=Operator; a user that slurmdbd lacks needs this first: sacctmgr add user {user} Account=root"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_settings_of_slurmdbd_and_not_those_of_the_cluster() {
        let config = "PrivateData = none\nSlurmUserId = root(0)\n\nSlurmDBD configuration:\nPrivateData = accounts,jobs\nSlurmUser = slurm(64030)\n";
        let expected = Privacy {
            hides_jobs: true,
            slurm_uid: Some(64030),
        };
        assert_eq!(Privacy::parse(config), Some(expected));
        assert_eq!(Privacy::parse("PrivateData = jobs\n"), None);
    }
}
