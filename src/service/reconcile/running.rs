//! Compares the server's running jobs with the ledger.

use std::collections::{HashMap, HashSet};

use super::{Memory, Plan, Repair};
use crate::{
    cockpit::{Api, Claim, Failure, ServerJob, Transport},
    config::Settings,
    hardware::Resource,
    ledger::{Duty, Ledger, Outline, Stage},
    model::{Binding, Node, Run, RunKey},
    service::{Error, Result},
};

/// A running job that is no other source's, and that the ledger does not have.
pub struct Stray {
    pub key: RunKey,
    pub has_our_source: bool,
    pub job: ServerJob,
}

impl Stray {
    /// The little that the ledger needs in order to stop it.
    pub fn run(&self) -> Run {
        let content = &self.job.content;
        let node = |resource: &Resource| Node {
            host: resource.hostname.clone(),
            ..Node::default()
        };
        Run {
            key: self.key.clone(),
            user: content.user.clone(),
            project: content.project.clone(),
            partition: content.partition.clone(),
            cpus: content.num_hwthreads,
            gpus: content.num_acc,
            nodes: content.resources.iter().map(node).collect(),
            ..Run::default()
        }
    }
}

fn should_be_listed(run: &Outline) -> bool {
    let delivery = &run.delivery;
    (delivery.stage, delivery.duty) == (Stage::Seen, Duty::Rest)
        && run.end.is_none()
        && delivery.stored.conflict.is_none()
}

pub struct Comparison<'a, T> {
    pub server: &'a mut Api<T>,
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub binding: &'a Binding,
    pub memory: &'a mut Memory,
}

impl<T: Transport> Comparison<'_, T> {
    /// Plans what has to be sent again.
    pub fn make(mut self, plan: &mut Plan) -> Result<Vec<Stray>> {
        // The sender goes on meanwhile. Only a run that stays as it is can be compared.
        let before: HashMap<i64, Outline> = self
            .ledger
            .unfinished()?
            .into_iter()
            .map(|run| (run.row, run))
            .collect();
        let mut running = Vec::new();
        for cluster in self.binding.clusters() {
            running.extend(self.server.running_jobs(cluster)?);
        }
        let listed: HashSet<(&str, i64, i64)> = running
            .iter()
            .map(|job| (job.cluster.as_str(), job.job_id, job.start_time))
            .collect();
        for run in self.ledger.unfinished()? {
            let cluster = run
                .delivery
                .stored
                .cluster
                .as_deref()
                .unwrap_or(self.server.cluster());
            if before.get(&run.row) == Some(&run)
                && should_be_listed(&run)
                && !listed.contains(&(cluster, run.delivery.id, run.key.start))
            {
                plan.send_again(&run, Repair::StartAgain);
            }
        }
        self.find_strays(running, &before, plan)
    }

    fn find_strays(
        &mut self,
        running: Vec<ServerJob>,
        unfinished: &HashMap<i64, Outline>,
        plan: &mut Plan,
    ) -> Result<Vec<Stray>> {
        let origins = self.binding.origins(self.settings.origin);
        let mut foreign = HashSet::new();
        let mut strays = Vec::new();
        for job in running {
            if !origins
                .iter()
                .any(|origin| origin.could_have_given(job.job_id))
            {
                continue;
            }
            let known = self.ledger.find(job.job_id, job.start_time)?;
            if known.as_ref().is_some_and(|run| {
                run.delivery.stage != Stage::Delivered || unfinished.contains_key(&run.row)
            }) {
                continue;
            }
            let identity = [job.row, job.job_id, job.start_time];
            if self.memory.foreign.contains(&identity) {
                foreign.insert(identity);
                continue;
            }
            let Some(job) = self.with_metadata(&job, plan)? else {
                continue;
            };
            match (job.claim(self.binding, self.settings.origin), known) {
                (Claim::Foreign, _) => {
                    foreign.insert(identity);
                }
                (Claim::Trial(key), _) => {
                    let run = self.ledger.outline_of(&key)?;
                    if let Some(run) = run.filter(|run| run.delivery.duty == Duty::Rest) {
                        plan.send_again(&run, Repair::Trial);
                    }
                }
                (_, Some(run)) => plan.send_again(&run, Repair::StopAgain),
                (Claim::Ours(key), None) => match self.ledger.outline_of(&key)? {
                    Some(run)
                        if run.delivery.stage == Stage::Delivered
                            && !unfinished.contains_key(&run.row)
                            && run.delivery.id != job.job_id =>
                    {
                        plan.note_double(run, job.job_id)
                    }
                    _ => strays.push(Stray {
                        key,
                        has_our_source: true,
                        job,
                    }),
                },
                (Claim::Unsigned(key), None) => strays.push(Stray {
                    key,
                    has_our_source: false,
                    job,
                }),
            }
        }
        self.memory.foreign = foreign;
        Ok(strays)
    }

    /// Only that shows whose a job is. One job that cannot be read blocks no other.
    fn with_metadata(&mut self, job: &ServerJob, plan: &mut Plan) -> Result<Option<ServerJob>> {
        match self.server.job(job.row) {
            Ok(whole) => Ok(Some(whole).filter(|whole| whole.job_id == job.job_id)),
            Err(outage @ Failure::Outage(..)) => Err(outage.into()),
            Err(failure) => {
                plan.note_failure(Error::Server(format!(
                    "job {} cannot be read from the server: {failure}",
                    job.job_id
                )))?;
                Ok(None)
            }
        }
    }
}
