//! From a job to the record of its run.

use anyhow::{Context, Result};
use base::{
    config::Settings,
    model::{Allotment, Cores, Fact, Field, IndexSet, Node, Run, hostlist, meta},
    sys::text::cut,
};

use crate::{
    Allocation, Job, job,
    parse::gres::{self, Gpus, Kind},
};

/// The site's choices for what goes into a record.
#[derive(Clone, Debug, Default)]
pub struct RecordRules {
    pub default_project: String,
    pub meta: Vec<Field>,
    pub tags: Vec<Field>,
    pub gpu_gres: Vec<String>,
    pub has_scripts: bool,
}

impl RecordRules {
    fn gpu_kinds(&self) -> impl Iterator<Item = Kind<'_>> {
        let further = self.gpu_gres.iter().map(|name| Kind::Further(name));
        [Kind::Usual].into_iter().chain(further)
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
            let indices = self.gpus_of(kind).indices;
            names.extend(indices.iter().map(|index| kind.name_of(index)));
        }
        names
    }

    fn threads(&self) -> Option<u32> {
        match self.cores.as_ref()? {
            Cores::Threads(ids) | Cores::Processors(ids) => Some(ids.count()),
            Cores::BySocket(sockets) => {
                let cores = sockets.iter().map(IndexSet::count).sum();
                self.shape?.threads_per_core?.checked_mul(cores)
            }
        }
    }
}

impl Job {
    /// Slurm forgets which GPUs a job had the moment it ends. The count is still to be found.
    pub fn gpu_count(&self, kind: Kind, nodes: u32) -> u32 {
        let held = self
            .allocations
            .iter()
            .map(|node| node.gpus_of(kind).count());
        let held = held.fold(0, u32::saturating_add);
        if held > 0 || self.shows_gres {
            return held;
        }
        let in_tres = |name| kind.count_in_tres(self.field(name)?, nodes);
        let asked = |name, times: u32| {
            let each = gres::read(self.field(name)?, kind).ok()?;
            Some(each.count().saturating_mul(times))
        };
        let sockets = nodes.saturating_mul(self.sockets_per_node.max(1));
        let requests = [
            asked(Field::GresPerJob, 1),
            asked(Field::GresPerNode, nodes),
            asked(Field::GresPerTask, self.tasks),
            asked(Field::GresPerSocket, sockets),
            in_tres(Field::AskedTres),
        ];
        let allocated = in_tres(Field::Tres).or(asked(Field::HeldGres, 1));
        let most_asked = requests.into_iter().max().flatten();
        allocated.or(most_asked).unwrap_or(0)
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
            return Ok(hosts.into_iter().map(Node::named).collect());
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
    pub(super) fn cpu_count(&self) -> u32 {
        let mut nodes = self.allocations.iter();
        match nodes.try_fold(0u32, |sum, node| sum.checked_add(node.threads()?)) {
            Some(threads @ 1..) => threads,
            _ => self.allocated_cpus(),
        }
    }

    /// As Slurm counts them, which on some nodes is in cores.
    pub fn allocated_cpus(&self) -> u32 {
        let tres = self.field(Field::Tres).unwrap_or_default();
        gres::tres_count(tres, "cpu").unwrap_or(self.cpus)
    }

    fn chosen(&self, fields: &[Field]) -> Vec<(String, String)> {
        let entry = |&field: &Field| Some((field.into_str().into(), self.field(field)?.into()));
        fields.iter().filter_map(entry).collect()
    }

    fn standard_meta(&self) -> Vec<(String, String)> {
        let (info, submit) = (self.info(), self.submit.to_string());
        let entries = [
            (meta::JOB_NAME, Some(cut(&self.name, job::MAX_FIELD))),
            (meta::SLURM_INFO, Some(&info)),
            (meta::SUBMIT_TIME, (self.submit > 0).then_some(&submit)),
            ("dependency", self.field(Field::Dependency)),
            ("containerImage", self.field(Field::Container)),
        ];
        let present = |(key, value): (&str, Option<&str>)| Some((key.into(), value?.into()));
        entries.into_iter().filter_map(present).collect()
    }

    pub fn fact(&self, rules: &RecordRules, late: bool) -> Result<Fact> {
        let run = self.run(rules);
        let run = run.with_context(|| format!("job {} cannot be recorded", self.id))?;
        Ok(Fact::ran(run, self.ending(), late).with(self.epilogue()))
    }

    pub fn run(&self, rules: &RecordRules) -> Result<Run> {
        let further_kinds = rules.gpu_kinds().skip(1);
        let further_gpus = further_kinds.map(|kind| u64::from(self.gpu_count(kind, 1)));
        job::check_size(self.size()? + further_gpus.sum::<u64>())?;
        let nodes = self.nodes(rules)?;
        let count = |kind| self.gpu_count(kind, nodes.len() as u32);
        let gpus = rules.gpu_kinds().map(count).fold(0, u32::saturating_add);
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
            user: cut(&self.user, job::MAX_FIELD).into(),
            project: cut(project, job::MAX_FIELD).into(),
            partition: cut(&self.partition, job::MAX_FIELD).into(),
            sharing: self.sharing,
            walltime: self.time_limit,
            cpus: self.cpu_count(),
            accounted_cpus: Some(self.allocated_cpus())
                .filter(|&cpus| cpus > 0 && cpus != self.cpu_count()),
            gpus,
            allotment: Allotment {
                // A job that is resized has not waited for its new size.
                ready_at: Some(self.eligible).filter(|&time| time > 0 && self.resizes == 0),
                ..self.allotment(gpus)
            },
            nodes,
            flocked: false,
            lacks_details: self.lacks_details,
            meta,
            tags: self.chosen(&rules.tags),
        })
    }
}
