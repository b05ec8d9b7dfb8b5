//! Compares the server's running jobs with the ledger.

use std::collections::{HashMap, HashSet};

use base::model::{Run, RunKey};
use cockpit::{Api, Claim, Delivery, Failure, Outline, ServerJob, Transport};

use super::{Plan, Reconciler, Repair};
use crate::{Error, Result};

/// A running job that is no other source's, and that the ledger does not have.
pub struct Stray {
    pub key: RunKey,
    /// If it is signed, it has our source.
    pub job: ServerJob,
}

impl Stray {
    /// The little that the ledger needs in order to stop it.
    pub fn run(&self) -> Run {
        self.job.to_run(self.key.clone())
    }
}

fn should_be_listed(run: &Outline) -> bool {
    let delivery = &run.delivery;
    delivery.is_open_and_idle() && run.end.is_none() && delivery.copy().conflict.is_none()
}

impl Reconciler<'_> {
    /// Plans what has to be sent again.
    pub(super) fn compare_running_jobs(
        &mut self,
        api: &mut Api<impl Transport>,
        plan: &mut Plan,
    ) -> Result<Vec<Stray>> {
        // The sender goes on meanwhile. Only a run that stays as it is can be compared.
        let unfinished = self.ledger.unfinished()?.into_iter();
        let unfinished: HashMap<i64, Outline> = unfinished.map(|run| (run.row, run)).collect();
        let mut running = Vec::new();
        for cluster in plan.binding.clusters() {
            running.extend(api.running_jobs(cluster)?);
        }
        let mut listed = HashSet::new();
        for job in &running {
            listed.insert((job.cluster.as_str(), job.job_id, job.start_time));
        }
        for run in self.ledger.unfinished::<Delivery>()? {
            let cluster = run.delivery.copy().cluster.as_deref();
            let cluster = cluster.unwrap_or(api.cluster());
            let is_listed = listed.contains(&(cluster, run.delivery.id(), run.key.start));
            if unfinished.get(&run.row) == Some(&run) && should_be_listed(&run) && !is_listed {
                plan.send_again(&run, Repair::StartAgain);
            }
        }

        let origins = plan.binding.origins(self.settings.origin);
        running.retain(|job| origins.iter().any(|us| us.could_have_given(job.job_id)));
        let is_settled =
            |run: &Outline| run.delivery.is_done() && !unfinished.contains_key(&run.row);
        self.find_strays(api, running, is_settled, plan)
    }

    fn find_strays(
        &mut self,
        api: &mut Api<impl Transport>,
        running: Vec<ServerJob>,
        is_settled: impl Fn(&Outline) -> bool,
        plan: &mut Plan,
    ) -> Result<Vec<Stray>> {
        let mut foreign = HashSet::new();
        let mut strays = Vec::new();
        for listed in running {
            let identity @ [row, id, start] = [listed.row, listed.job_id, listed.start_time];
            let known = self.ledger.find(id, start)?;
            if !known.as_ref().is_none_or(&is_settled) {
                continue;
            }
            if self.memory.foreign.contains(&identity) {
                foreign.insert(identity);
                continue;
            }
            // Only its metadata show whose a job is. One job that cannot be read blocks no other.
            let job = match api.job(row) {
                Err(outage @ Failure::Outage(..)) => return Err(outage.into()),
                read => read.map_err(|why| {
                    Error::Server(format!("job {id} cannot be read from the server: {why}"))
                }),
            };
            let Some(job) = plan.survive(job)?.filter(|job| job.job_id == id) else {
                continue;
            };
            match (job.claim(&plan.binding, self.settings.origin), known) {
                (Claim::Foreign, _) => _ = foreign.insert(identity),
                (Claim::Trial(key), _) => {
                    let run: Option<Outline> = self.ledger.outline_of(&key)?;
                    if let Some(run) = run.filter(|run| run.delivery.is_idle()) {
                        plan.send_again(&run, Repair::Trial);
                    }
                }
                (_, Some(run)) => plan.send_again(&run, Repair::StopAgain),
                (Claim::Ours(key), None) => match self.ledger.outline_of(&key)? {
                    Some(run) if is_settled(&run) && run.delivery.id() != id => {
                        plan.note_double(&run, id)
                    }
                    _ => strays.push(Stray { key, job }),
                },
                (Claim::Unsigned(key), None) => strays.push(Stray { key, job }),
            }
        }
        self.memory.foreign = foreign;
        Ok(strays)
    }
}
