//! From a job to the record of its run.

use anyhow::Result;

use super::{
    field::Field,
    job::{Allocation, Job},
    parse::gres,
};
use crate::{
    config::{Settings, SiteField},
    model::{Cores, Node, Run, hostlist, meta},
};

/// The site's choices for what goes into a record.
#[derive(Clone, Debug, Default)]
pub struct RecordRules {
    pub default_project: String,
    pub meta: Vec<SiteField>,
    pub tags: Vec<SiteField>,
}

impl RecordRules {
    pub fn new(settings: &Settings) -> Self {
        Self {
            default_project: settings.default_project.clone(),
            meta: settings.slurm.metadata_fields.clone(),
            tags: settings.slurm.tag_fields.clone(),
        }
    }
}

impl Allocation {
    fn threads(&self) -> Option<u32> {
        match self.cores.as_ref()? {
            Cores::Threads(ids) | Cores::Processors(ids) => Some(ids.count()),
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

    fn nodes(&self) -> Result<Vec<Node>> {
        if self.allocations.is_empty() {
            let hosts = hostlist::expand(&self.node_list)?;
            return Ok(hosts
                .into_iter()
                .map(|host| Node {
                    host,
                    ..Node::default()
                })
                .collect());
        }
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
            ..Node::default()
        };
        Ok(self.allocations.iter().map(node).collect())
    }

    /// All threads of the allocated cores, where those are known.
    fn cpu_count(&self) -> u32 {
        let threads = self
            .allocations
            .iter()
            .try_fold(0u32, |sum, node| sum.checked_add(node.threads()?));
        if let Some(threads @ 1..) = threads {
            return threads;
        }
        let in_tres = self
            .field(Field::Tres)
            .and_then(|tres| gres::tres_count(tres, "cpu"));
        in_tres.unwrap_or(self.cpus)
    }

    fn chosen(&self, fields: &[SiteField]) -> Vec<(String, String)> {
        let entry = |&field: &SiteField| {
            Some((
                field.name().to_owned(),
                self.field(field.into())?.to_owned(),
            ))
        };
        fields.iter().filter_map(entry).collect()
    }

    fn standard_meta(&self) -> Vec<(String, String)> {
        let entries = [
            (meta::JOB_NAME, Some(self.name.clone())),
            (meta::SLURM_INFO, Some(self.info())),
            (meta::JOB_SCRIPT, self.script.clone()),
            (
                meta::SUBMIT_TIME,
                (self.submit > 0).then(|| self.submit.to_string()),
            ),
            (
                "dependency",
                self.field(Field::Dependency).map(str::to_owned),
            ),
            (
                "containerImage",
                self.field(Field::Container).map(str::to_owned),
            ),
        ];
        entries
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }

    pub fn run(&self, rules: &RecordRules) -> Result<Run> {
        let nodes = self.nodes()?;
        let project = if self.account.is_empty() {
            &rules.default_project
        } else {
            &self.account
        };
        let mut meta = self.standard_meta();
        meta.extend(self.chosen(&rules.meta));
        Ok(Run {
            key: self.key(),
            submitted: 0,
            earlier_runs: self.restarts,
            array_id: self.array_id.map(i64::from),
            user: self.user.clone(),
            project: project.clone(),
            partition: self.partition.clone(),
            sharing: self.sharing,
            walltime: self.time_limit,
            cpus: self.cpu_count(),
            gpus: self.gpu_count(nodes.len() as u32),
            nodes,
            flocked: false,
            lacks_details: self.lacks_details,
            meta,
            tags: self.chosen(&rules.tags),
        })
    }
}
