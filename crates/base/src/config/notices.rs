//! The settings of the watch over running jobs, and of the mails about them.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::model::{Names, Run};

#[derive(Clone, Debug)]
pub struct NoticeSettings {
    /// In seconds.
    pub idle_window: i64,
    /// It gets each finding as JSON.
    pub idle_command: Option<PathBuf>,
    pub exempt: Exemptions,
    /// Without it, no mail goes out.
    pub from: Option<String>,
    pub reply_to: Option<String>,
    pub domain: Option<String>,
    pub address_file: Option<PathBuf>,
    pub text_file: Option<PathBuf>,
    /// In a trial, every mail goes to this address.
    pub trial_to: Option<String>,
    /// Without it, the local `sendmail` is used.
    pub relay: Option<String>,
    /// The idle hours of a week from which a user gets a digest, or 0 for never.
    pub digest_gpu_hours: i64,
    pub digest_core_hours: i64,
}

impl Default for NoticeSettings {
    fn default() -> Self {
        Self {
            idle_window: 3600,
            idle_command: None,
            exempt: Exemptions::default(),
            from: None,
            reply_to: None,
            domain: None,
            address_file: None,
            text_file: None,
            trial_to: None,
            relay: None,
            digest_gpu_hours: 0,
            digest_core_hours: 0,
        }
    }
}

/// The runs whose owners are told nothing.
#[derive(Clone, Debug, Default)]
pub struct Exemptions {
    pub users: Names,
    pub projects: Names,
    pub partitions: Names,
    pub qos: Names,
}

impl Exemptions {
    pub fn cover(&self, run: &Run) -> bool {
        let qos = run.allotment.qos.as_deref().unwrap_or_default();
        self.cover_labels(&run.user, &run.project, &run.partition, qos)
    }

    pub fn cover_labels(&self, user: &str, project: &str, partition: &str, qos: &str) -> bool {
        self.users.has(user)
            || self.projects.has(project)
            || self.partitions.has(partition)
            || self.qos.has(qos)
    }
}

pub(super) fn relay(url: &str) -> Result<String> {
    ensure!(
        !url.contains('@'),
        "it must have no password, because users can read the settings; let the local sendmail log in to the relay"
    );
    ensure!(
        url.starts_with("smtp://") || url.starts_with("smtps://"),
        "it must be an address such as smtp://mail.example.org:25"
    );
    Ok(url.into())
}
