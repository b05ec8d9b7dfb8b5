//! From a job to the record of its run.

use anyhow::Result;

use super::{
    field::Field,
    job::{self, Allocation, Job},
    parse::gres::{self, Gpus, Kind},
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
    pub gpu_gres: Vec<String>,
    pub has_scripts: bool,
}

impl RecordRules {
    fn gpu_kinds(&self) -> impl Iterator<Item = Kind<'_>> {
        [Kind::Usual]
            .into_iter()
            .chain(self.gpu_gres.iter().map(|name| Kind::Further(name)))
    }

    pub fn new(settings: &Settings) -> Self {
        Self {
            default_project: settings.default_project.clone(),
            meta: settings.slurm.metadata_fields.clone(),
            tags: settings.slurm.tag_fields.clone(),
            gpu_gres: settings.slurm.gpu_gres.clone(),
            has_scripts: settings.sends_scripts && settings.slurm.script_limit > 0,
        }
    }
}

impl Allocation {
    fn gpus_of(&self, kind: Kind) -> Gpus {
        match kind {
            Kind::Usual => self.gpus.clone(),
            other => gres::read(&self.gres, other).unwrap_or_default(),
        }
    }

    fn gpu_names(&self, rules: &RecordRules) -> Vec<String> {
        let mut names = Vec::new();
        for kind in rules.gpu_kinds() {
            names.extend(
                self.gpus_of(kind)
                    .indices
                    .iter()
                    .map(|index| kind.name_of(index)),
            );
        }
        names
    }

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
    pub fn gpu_count(&self, kind: Kind, nodes: u32) -> u32 {
        let held = self
            .allocations
            .iter()
            .map(|node| node.gpus_of(kind).count())
            .fold(0, u32::saturating_add);
        let in_tres = |name| kind.count_in_tres(self.field(name)?, nodes);
        let asked = |name, times: u32| {
            Some(
                gres::read(self.field(name)?, kind)
                    .ok()?
                    .count()
                    .saturating_mul(times),
            )
        };
        let requests = [
            asked(Field::GresPerJob, 1),
            asked(Field::GresPerNode, nodes),
            asked(Field::GresPerTask, self.tasks),
            asked(
                Field::GresPerSocket,
                nodes.saturating_mul(self.sockets_per_node.max(1)),
            ),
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
            ("Group", Field::Group),
            ("ReqTRES", Field::AskedTres),
            ("TRES", Field::Tres),
            ("Command", Field::Command),
            ("WorkDir", Field::WorkDir),
            ("StdOut", Field::StdOut),
            ("StdErr", Field::StdErr),
        ];
        let mut info = format!("JobId={}\nRestarts={}", self.id, self.restarts);
        if self.submit > 0
            && let Ok(time) = jiff::Timestamp::from_second(self.submit)
        {
            info += &format!("\nSubmitTime={time}");
        }
        for (label, name) in fields {
            if let Some(value) = self.field(name) {
                info += &format!("\n{label}={value}");
            }
        }
        info
    }

    fn nodes(&self, rules: &RecordRules) -> Result<Vec<Node>> {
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
            hostname: held.hostname.clone(),
            gpus: held.gpu_names(rules),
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
        self.allocated_cpus()
    }

    /// As Slurm counts them, which on some nodes is in cores.
    pub fn allocated_cpus(&self) -> u32 {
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
        let further_gpus = rules
            .gpu_kinds()
            .skip(1)
            .map(|kind| u64::from(self.gpu_count(kind, 1)));
        job::check_size(self.size()? + further_gpus.sum::<u64>())?;
        let nodes = self.nodes(rules)?;
        let gpus = rules
            .gpu_kinds()
            .map(|kind| self.gpu_count(kind, nodes.len() as u32))
            .fold(0, u32::saturating_add);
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
            earlier_runs: self.restarts.saturating_add(self.resizes),
            first_start: self.first_start,
            array_id: self.array_id.map(i64::from),
            user: self.user.clone(),
            project: project.clone(),
            partition: self.partition.clone(),
            sharing: self.sharing,
            walltime: self.time_limit,
            cpus: self.cpu_count(),
            accounted_cpus: Some(self.allocated_cpus())
                .filter(|&cpus| cpus > 0 && cpus != self.cpu_count()),
            gpus,
            allotment: self.allotment(gpus),
            nodes,
            flocked: false,
            lacks_details: self.lacks_details,
            meta,
            tags: self.chosen(&rules.tags),
        })
    }
}
