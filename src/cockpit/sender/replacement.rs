//! What would change on the server if a run were sent again under today's settings.

use super::Sender;
use crate::{
    cockpit::{Content, Difference, Failure, ServerJob, Transport, server_job::describe_ending},
    ledger::{Entry, StoppedBy},
    model::{Binding, Tag, meta},
};

/// What the server has, and a replacement could not give back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The server archives a job again from its metric store, which may no longer have the data.
    ArchivedPlots,
    /// Another bridge, or a ledger that is gone, saw more of the run than our history tells.
    Details,
}

#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// Empty if there is nothing to replace.
    pub differences: Vec<Difference>,
    pub loss: Option<Loss>,
    pub tags: Vec<Tag>,
    /// The server picks the subcluster by it.
    pub first_host: String,
}

fn ending_difference(entry: &Entry, job: &ServerJob) -> Option<Difference> {
    let ledger = match entry.end {
        // A stop that is on its way is no difference.
        _ if job.is_running() => return None,
        Some(end) if job.has_ending(end) => return None,
        Some(end) => describe_ending(end, job.start_time),
        None => "running".into(),
    };
    Some(Difference {
        field: "ending",
        server: job.describe_ending(),
        ledger,
    })
}

fn loss(entry: &Entry, ours: &Content, job: &ServerJob) -> Option<Loss> {
    let has_more_ids = job.content.gpu_ids() > ours.gpu_ids()
        || job.content.nodes_with_cpu_ids() > ours.nodes_with_cpu_ids();
    let has_a_script =
        job.meta(meta::JOB_SCRIPT).is_some() && entry.run.meta(meta::JOB_SCRIPT).is_none();
    let knows_better = |end| {
        job.conflict_with(end, entry.progress.stored.stopped_by)
            .is_none()
    };
    let has_a_true_ending =
        entry.end.is_some_and(knows_better) && ending_difference(entry, job).is_some();
    if has_more_ids || has_a_script || has_a_true_ending {
        Some(Loss::Details)
    } else if job.has_archived_metrics() {
        Some(Loss::ArchivedPlots)
    } else {
        None
    }
}

impl<T: Transport> Sender<T> {
    /// Changes nothing. It is quickest for runs in the order of their starts.
    pub fn compare(
        &mut self,
        entry: &Entry,
        binding: &Binding,
        now: i64,
    ) -> Result<Comparison, Failure> {
        let ours = Content::new(&entry.run, &self.placer.place(&mut self.api, entry, now)?);
        let first_host = ours
            .resources
            .first()
            .map(|node| node.hostname.clone())
            .unwrap_or_default();
        let jobs = self
            .lookup
            .find_all(&mut self.api, &entry.run, binding, entry.origin)?;
        let Some(job) = jobs
            .iter()
            .find(|job| job.job_id == entry.id)
            .or(jobs.first())
        else {
            let is_included = entry.progress.stored.stopped_by == StoppedBy::OneRecordForAll;
            let server = if is_included {
                "part of the first run's"
            } else {
                "missing"
            };
            let missing = Difference {
                field: "record",
                server: server.into(),
                ledger: entry.state().into(),
            };
            return Ok(Comparison {
                differences: vec![missing],
                loss: is_included.then_some(Loss::Details),
                tags: entry.kept_tags.clone(),
                first_host,
            });
        };
        let mut differences = vec![Difference {
            field: "cluster",
            server: job.cluster.clone(),
            ledger: self.api.cluster().into(),
        }];
        for ((field, server), (_, ledger)) in job.content.fields().into_iter().zip(ours.fields()) {
            differences.push(Difference {
                field,
                server,
                ledger,
            });
        }
        differences.push(Difference {
            field: meta::JOB_NAME,
            server: job.meta(meta::JOB_NAME).unwrap_or_default().into(),
            ledger: self.job_name.of(&entry.run, entry.number),
        });
        differences.push(Difference {
            field: "records",
            server: jobs.len().to_string(),
            ledger: "1".into(),
        });
        differences.retain(|difference| difference.server != difference.ledger);
        differences.extend(ending_difference(entry, job));
        Ok(Comparison {
            differences,
            loss: loss(entry, &ours, job),
            tags: job.tags().to_vec(),
            first_host,
        })
    }
}
