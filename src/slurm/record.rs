//! From a job to the record of its run.

use anyhow::Result;

use crate::{
    model::{Cores, Node, Run, hostlist},
    slurm::{
        field::Field,
        job::{Allocation, Job},
        parse::gres,
    },
};

/// The site's choices for what goes into a record.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub default_project: String,
    pub meta: Vec<(&'static str, Field)>,
    pub tags: Vec<(&'static str, Field)>,
}

impl Allocation {
    fn threads(&self) -> Option<u32> {
        match self.cores.as_ref()? {
            Cores::Threads(ids) => Some(ids.count()),
            Cores::BySocket(sockets) => self
                .shape?
                .threads_per_core?
                .checked_mul(sockets.iter().map(|cores| cores.count()).sum()),
        }
    }
}

impl Job {
    /// Slurm forgets which GPUs a job had the moment it ends. The count is still to be found.
    pub fn gpu_count(&self, nodes: u32) -> u32 {
        let held = self
            .allocations
            .iter()
            .map(|node| node.gpus.count())
            .fold(0, u32::saturating_add);
        let in_tres = |name| gres::tres_count(self.field(name)?, "gres/gpu");
        let asked = |name, times: u32| {
            Some(
                gres::parse(self.field(name)?)
                    .ok()?
                    .count()
                    .saturating_mul(times),
            )
        };
        let requests = [
            asked(Field::GresPerJob, 1),
            asked(Field::GresPerNode, nodes),
            asked(Field::GresPerTask, self.tasks),
            in_tres(Field::AskedTres),
        ];
        if held > 0 || self.shows_gres {
            return held;
        }
        in_tres(Field::Tres)
            .or(asked(Field::HeldGres, 1))
            .or(requests.into_iter().max().flatten())
            .unwrap_or(0)
    }

    fn info(&self) -> String {
        let fields = [
            ("ArrayTaskId", Field::ArrayTask),
            ("HetJobId", Field::HetJob),
            ("QOS", Field::Qos),
            ("TRES", Field::Tres),
            ("Command", Field::Command),
            ("WorkDir", Field::WorkDir),
        ];
        let lines = fields
            .into_iter()
            .filter_map(|(label, name)| Some(format!("\n{label}={}", self.field(name)?)));
        format!(
            "JobId={}\nRestarts={}{}",
            self.id,
            self.restarts,
            lines.collect::<String>()
        )
    }

    pub fn run(&self, rules: &Rules) -> Result<Run> {
        let node = |held: &Allocation| Node {
            host: held.host.clone(),
            gpus: held
                .gpus
                .indices
                .iter()
                .map(|index| index.to_string())
                .collect(),
            shares_gpus: held.gpus.shared,
            cores: held.cores.clone(),
            shape: held.shape,
        };
        let mut nodes: Vec<Node> = self.allocations.iter().map(node).collect();
        if nodes.is_empty() {
            nodes.extend(
                hostlist::expand(&self.node_list)?
                    .into_iter()
                    .map(|host| Node {
                        host,
                        ..Node::default()
                    }),
            );
        }
        let threads = self
            .allocations
            .iter()
            .try_fold(0u32, |sum, node| sum.checked_add(node.threads()?));
        let in_tres = || gres::tres_count(self.field(Field::Tres)?, "cpu");
        let chosen = |fields: &[(&str, Field)]| -> Vec<(String, String)> {
            fields
                .iter()
                .filter_map(|&(name, field)| Some((name.to_owned(), self.field(field)?.to_owned())))
                .collect()
        };
        let standard = [
            ("jobName", Some(self.name.clone())),
            ("slurmInfo", Some(self.info())),
            ("jobScript", self.script.clone()),
            (
                "dependency",
                self.field(Field::Dependency).map(str::to_owned),
            ),
            (
                "containerImage",
                self.field(Field::Container).map(str::to_owned),
            ),
        ];
        let standard = standard
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        Ok(Run {
            key: self.key(),
            submitted: 0,
            earlier_runs: self.restarts,
            array_id: self.array_id.map(i64::from),
            user: self.user.clone(),
            project: if self.account.is_empty() {
                &rules.default_project
            } else {
                &self.account
            }
            .clone(),
            partition: self.partition.clone(),
            sharing: self.sharing,
            walltime: self.time_limit,
            cpus: threads
                .filter(|&threads| threads > 0)
                .or_else(in_tres)
                .unwrap_or(self.cpus),
            gpus: self.gpu_count(nodes.len() as u32),
            nodes,
            meta: standard.chain(chosen(&rules.meta)).collect(),
            tags: chosen(&rules.tags),
        })
    }
}
