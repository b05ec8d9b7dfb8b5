//! Where a report has a run from.

use base::{
    config::Settings,
    model::{JobName, meta},
};
use cockpit::{ServerJob, Tracked, link};
use ledger::Ledger;

#[derive(Clone, Default)]
pub struct Provenance {
    pub cluster: String,
    /// The access point, or the Slurm cluster. It is empty for a record of another bridge.
    pub source: String,
    url: Option<String>,
    job_name: Option<JobName>,
}

impl Provenance {
    /// There are no `settings` for another machine's ledger.
    pub fn of_ledger(ledger: &Ledger, settings: Option<&Settings>) -> ledger::Result<Self> {
        let binding = ledger.binding()?;
        Ok(Self {
            cluster: binding
                .cluster()
                .or(binding.source())
                .unwrap_or_default()
                .into(),
            source: binding.source().unwrap_or_default().into(),
            url: match settings {
                Some(settings) => settings.url.clone(),
                None => ledger.server_url()?,
            },
            job_name: settings.map(|settings| settings.job_name.clone()),
        })
    }

    pub fn of_record(job: &ServerJob, url: &str) -> Self {
        Self {
            cluster: job.cluster.clone(),
            source: job.meta(meta::SOURCE).unwrap_or_default().into(),
            url: Some(url.into()),
            job_name: None,
        }
    }

    pub(crate) fn link_to(&self, entry: &Tracked) -> Option<String> {
        let url = self.url.as_deref()?;
        let stored = entry.delivery.copy();
        match stored.row {
            Some(row) => Some(link::to_row(url, row)),
            None => link::to_job(
                url,
                stored.cluster.as_deref()?,
                entry.origin,
                self.job_name.as_ref()?,
                &entry.run.written_id(),
            ),
        }
    }
}
