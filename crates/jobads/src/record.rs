//! From a job's attributes to the record of its run.

use std::fmt;

use base::{
    config::{HostNames, Settings},
    model::{Allotment, Run, RunKey, Sharing, meta},
    sys::text,
};

use crate::{
    ad::{Attr, Attributes, Names},
    holding::{Holding, HoldingRules},
    outcome::code,
    project,
};

/// The key in `metaData`.
pub const CONTAINER_IMAGE: &str = "containerImage";
const MAX_ARGUMENTS: usize = 64 << 10;
const SCHEDULER_UNIVERSE: i64 = 7;
const GRID_UNIVERSE: i64 = 9;
const PARALLEL_UNIVERSE: i64 = 11;
const LOCAL_UNIVERSE: i64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub cluster: u32,
    pub proc: u32,
}

impl JobId {
    pub fn parse(job: &str) -> Option<Self> {
        let (cluster, proc) = job.split_once('.')?;
        Some(Self {
            cluster: cluster.parse().ok()?,
            proc: proc.parse().ok()?,
        })
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.cluster, self.proc)
    }
}

/// The site's choices for what goes into a record.
#[derive(Clone, Debug, Default)]
pub struct RecordRules {
    pub names: Names,
    pub partition: String,
    pub project: Option<Attr>,
    pub default_project: String,
    pub holding: HoldingRules,
    pub sends_commands: bool,
    pub host_names: HostNames,
    pub meta: Vec<(String, Attr)>,
    pub tags: Vec<(String, Attr)>,
}

pub fn name_of_slotless_universe(universe: i64) -> Option<&'static str> {
    match universe {
        SCHEDULER_UNIVERSE => Some("scheduler"),
        GRID_UNIVERSE => Some("grid"),
        LOCAL_UNIVERSE => Some("local"),
        _ => None,
    }
}

pub fn holds_slots(ad: &impl Attributes) -> bool {
    ad.integer(Attr::UNIVERSE)
        .and_then(name_of_slotless_universe)
        .is_none()
}

pub fn is_parallel(ad: &impl Attributes) -> bool {
    ad.integer(Attr::UNIVERSE) == Some(PARALLEL_UNIVERSE)
}

pub fn key(id: JobId, ad: &impl Attributes) -> Option<RunKey> {
    let start = ad
        .integer(Attr::START)
        .filter(|&start| start > 0 && start < 1 << 40)?;
    // Unlike NumShadowStarts, this count stays as it is when a restarted schedd reconnects.
    Some(RunKey {
        job: id.to_string(),
        start,
        attempt: ad.count(Attr::MATCHES).unwrap_or(0),
    })
}

/// Whether the values in a whole ad are those of its latest match, not left over from a run before.
pub fn has_executed(ad: &impl Attributes, is_over: bool) -> bool {
    let Some((start, executing)) = ad
        .integer(Attr::START)
        .zip(ad.integer(Attr::EXECUTING_SINCE))
    else {
        return false;
    };
    let was_refused = ad
        .integer(Attr::VACATE_CODE)
        .is_some_and(code::is_refused_activation);
    // The run before may have executed in the second of this match. Its end shows whether it was refused.
    let is_in_doubt = executing == start && ad.integer(Attr::MATCHES) > Some(1) && !is_over;
    executing >= start && !was_refused && !is_in_doubt
}

/// For a whole ad. The count of starts lags while a run begins, and can be lost in a restart.
pub fn is_first_run(ad: &impl Attributes) -> bool {
    let has_run_before = ad.count(Attr::MATCHES) > Some(1) && ad.count(Attr::STARTS) > Some(0);
    !has_run_before && ad.count(Attr::STARTS) <= Some(1)
}

pub fn has_run_or_been_held(ad: &impl Attributes) -> bool {
    ad.count(Attr::STARTS) > Some(0) || ad.text(Attr::LAST_HOLD_REASON).is_some()
}

/// A job that was held or has run before was not ready from its submission.
fn ready_at(ad: &impl Attributes) -> Option<i64> {
    match ad.integer(Attr::IDLE_AGAIN_SINCE) {
        Some(0) => None,
        Some(time) => Some(time),
        None if has_run_or_been_held(ad) => None,
        None => ad.integer(Attr::SUBMITTED),
    }
}

impl RecordRules {
    pub fn new(settings: &Settings) -> Self {
        let mut names = Names::default();
        let holding = HoldingRules::new(settings, &mut names);
        let project = settings
            .htcondor
            .project_attribute
            .as_ref()
            .map(|name| names.add(name));
        let mut keep = |chosen: &[String]| -> Vec<(String, Attr)> {
            chosen
                .iter()
                .map(|name| (name.clone(), names.add(name)))
                .collect()
        };
        Self {
            partition: settings.htcondor.partition.clone(),
            default_project: settings.default_project.clone(),
            host_names: settings.host_names,
            project,
            holding,
            sends_commands: settings.sends_scripts,
            meta: keep(&settings.htcondor.metadata_attributes),
            tags: keep(&settings.htcondor.tag_attributes),
            names,
        }
    }

    /// `None` if the job holds no slot.
    pub fn run(&self, key: RunKey, ad: &impl Attributes) -> Option<Run> {
        if !holds_slots(ad) {
            return None;
        }
        let Holding { nodes, cpus, gpus } = if is_parallel(ad) {
            self.holding.parallel_slots(ad)?
        } else {
            self.holding.single_slot(ad)?
        };
        let limits = [Attr::JOB_DURATION, Attr::EXECUTE_DURATION].map(|attr| ad.count(attr));
        let chosen = |list: &[(String, Attr)]| -> Vec<(String, String)> {
            list.iter()
                .filter_map(|(name, attr)| Some((name.clone(), ad.text(*attr)?)))
                .collect()
        };
        Some(Run {
            first_start: None,
            accounted_cpus: None,
            key,
            submitted: ad.integer(Attr::SUBMITTED).unwrap_or(0),
            earlier_runs: ad.count(Attr::STARTS).unwrap_or(0),
            array_id: None,
            user: ad.text(Attr::OWNER)?,
            project: self.project_of(ad),
            partition: self.partition.clone(),
            sharing: Sharing::MultiUser,
            walltime: limits
                .into_iter()
                .flatten()
                .filter(|&limit| limit > 0)
                .min()
                .unwrap_or(0)
                .into(),
            cpus,
            gpus,
            allotment: Allotment {
                memory_mb: ad
                    .count(Attr::MEMORY)
                    .filter(|_| !is_parallel(ad))
                    .map(u64::from),
                gpu_model: ad.text(Attr::GPU_MODEL).filter(|_| gpus > 0),
                gpu_parts: ad
                    .text(Attr::ASSIGNED_GPUS)
                    .map(|names| text::items(&names).count() as u32)
                    .filter(|&parts| gpus > 0 && parts > gpus),
                dag: ad.integer(Attr::DAG),
                ready_at: ready_at(ad),
                ..Allotment::default()
            },
            nodes,
            lacks_details: false,
            flocked: ad.text(Attr::POOL).is_some(),
            meta: [standard_meta(ad, self.sends_commands), chosen(&self.meta)].concat(),
            tags: chosen(&self.tags),
        })
    }

    fn project_of(&self, ad: &impl Attributes) -> String {
        let chosen = self.project.and_then(|attr| ad.text(attr));
        chosen
            .or_else(|| project::by_group(ad))
            .unwrap_or_else(|| self.default_project.clone())
    }
}

/// The tracker does not keep a job's arguments, because they differ for each job in the queue.
pub fn add_arguments(run: &mut Run, arguments: &str) {
    let command = run.meta.iter_mut().find(|(key, _)| key == meta::JOB_SCRIPT);
    if let (Some((_, command)), false) = (command, arguments.is_empty()) {
        *command = format!("{command} {}", text::cut(arguments, MAX_ARGUMENTS));
    }
}

/// A request that is an expression is left out.
fn info(ad: &impl Attributes) -> String {
    let fields = [
        ("RequestCpus", Attr::REQUEST_CPUS),
        ("RequestGPUs", Attr::REQUEST_GPUS),
        ("RequestMemoryMB", Attr::REQUEST_MEMORY),
        ("RequestDiskKB", Attr::REQUEST_DISK),
        ("DAG", Attr::DAG),
        ("DAGNode", Attr::DAG_NODE),
    ];
    let line = |(label, attr)| Some(format!("{label}={}", ad.text(attr)?));
    Vec::from_iter(fields.into_iter().filter_map(line)).join("\n")
}

fn standard_meta(ad: &impl Attributes, with_command: bool) -> Vec<(String, String)> {
    let command = || Some(ad.text(Attr::COMMAND)?.rsplit('/').next()?.to_owned());
    let entries = [
        (meta::JOB_NAME, ad.text(Attr::BATCH_NAME).or_else(command)),
        (
            CONTAINER_IMAGE,
            ad.text(Attr::CONTAINER_IMAGE)
                .or_else(|| ad.text(Attr::DOCKER_IMAGE)),
        ),
        (meta::DAG_NODE, ad.text(Attr::DAG_NODE)),
        (
            meta::SUBMIT_TIME,
            ad.integer(Attr::SUBMITTED).map(|time| time.to_string()),
        ),
        (meta::SLURM_INFO, Some(info(ad))),
        (
            meta::JOB_SCRIPT,
            ad.text(Attr::COMMAND).filter(|_| with_command),
        ),
        ("lastHoldReason", ad.text(Attr::LAST_HOLD_REASON)),
        ("lastVacateReason", ad.text(Attr::VACATE_REASON)),
    ];
    entries
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ad::Ad;

    fn run_with(rules: &RecordRules, lines: &str) -> Run {
        let mut ad = Ad::default();
        for line in format!("Owner=\"ann\";RemoteHost=\"n1\";{lines}").split(';') {
            let (name, expression) = line.split_once('=').unwrap();
            ad.set(
                rules.names.find(name.as_bytes()).unwrap(),
                expression.as_bytes(),
            );
        }
        rules.run(RunKey::default(), &ad).unwrap()
    }

    fn run(lines: &str) -> Run {
        run_with(
            &RecordRules {
                default_project: "none".into(),
                ..RecordRules::default()
            },
            lines,
        )
    }

    #[test]
    fn finds_the_project() {
        for (lines, project) in [
            (
                r#"AcctGroup="bio.gen";AccountingGroup="other.ann""#,
                "other",
            ),
            (
                r#"AcctGroup="bio";AcctGroupUser="gen.ann";AccountingGroup="bio.gen.ann""#,
                "bio.gen",
            ),
            (
                r#"AcctGroup="bio.gen";AccountingGroup="bio.gen.nick""#,
                "bio.gen",
            ),
            (r#"AcctGroup="bio""#, "bio"),
            (r#"AcctGroup="bio.ann";AccountingGroup="bio.ann""#, "bio"),
            (r#"AccountingGroup="bio.ann""#, "bio"),
            (r#"AccountingGroup="bio.a.b";AcctGroupUser="a.b""#, "bio"),
            (r#"AccountingGroup="bio.joann""#, "bio.joann"),
            (r#"AccountingGroup="nick";AcctGroupUser="nick""#, "none"),
            ("AcctGroup=undefined", "none"),
        ] {
            assert_eq!(run(lines).project, project, "{lines}");
        }
    }

    #[test]
    fn finds_the_host() {
        let slot = r#"RemoteHost="slot1_2@glidein_7_8@Wn4.example.org""#;
        let host = run(slot).nodes.remove(0).host;
        assert_eq!(
            [HostNames::Short, HostNames::Whole].map(|names| names.spell(&host)),
            ["Wn4", "Wn4.example.org"]
        );
    }

    #[test]
    fn reads_every_list_of_gpus() {
        for (expression, gpus) in [
            (r#""CUDA3, CUDA4""#, &["CUDA3", "CUDA4"][..]),
            (r#""GPU-1,GPU-2,GPU-1""#, &["GPU-1", "GPU-2"]),
            (r#"{ "OCL0","MIG-GPU-9/1/0" }"#, &["OCL0", "MIG-GPU-9/1/0"]),
            (r#""""#, &[]),
            ("undefined", &[]),
        ] {
            let run = run(&format!("assignedgpus={expression}"));
            assert_eq!(run.nodes[0].gpus, gpus);
            assert_eq!(run.gpus as usize, gpus.len());
        }
        assert_eq!(run("GPUsProvisioned=2").gpus, 2);
    }

    #[test]
    fn counts_the_slots_of_a_parallel_job() {
        let run =
            run(r#"JobUniverse=11;RemoteHosts="s1@a.x,s1@b.x,s2@a.x";RequestCpus=2;RequestGPUs=1"#);
        assert_eq!(
            run.nodes.iter().map(|node| &node.host).collect::<Vec<_>>(),
            ["a.x", "b.x"]
        );
        assert_eq!((run.cpus, run.gpus), (6, 3));
    }

    fn rules(change: impl FnOnce(&mut Settings)) -> RecordRules {
        let mut settings = crate::testing::settings(crate::testing::SCHEDD);
        change(&mut settings);
        RecordRules::new(&settings)
    }

    #[test]
    fn a_site_can_name_the_projects_attribute() {
        let rules =
            rules(|settings| settings.htcondor.project_attribute = Some("ProjectName".into()));
        assert_eq!(
            run_with(&rules, r#"ProjectName="osg";AcctGroup="bio""#).project,
            "osg"
        );
        assert_eq!(run_with(&rules, r#"AcctGroup="bio""#).project, "bio");
    }

    #[test]
    fn takes_ids_only_from_a_schedd_that_protects_them_and_for_a_job_that_is_pinned() {
        let ids = r#"CpusProvisioned=2;MachineAttrAssignedCpuIds0="c001,c009";AssignedGPUs="a,b,a";MachineAttrGpuPciIds0="A,B,A""#;
        let untrusted = run(ids).nodes.remove(0);
        assert_eq!((untrusted.cores, untrusted.gpu_addresses.len()), (None, 0));
        let rules = rules(|settings| {
            settings.htcondor.machine_attributes = base::config::MachineAttributes {
                cpu_ids: true,
                gpu_addresses: true,
            }
        });
        let node = |more: &str| run_with(&rules, &format!("{ids};{more}")).nodes.remove(0);
        let by_starter = |more| node(&format!(r#"MachineAttrCpuIdsArePinned0="starter";{more}"#));
        let pinned = by_starter(r#"ContainerImage="a.sif""#);
        assert_eq!(
            pinned.cores,
            Some(base::model::Cores::Processors([1, 9].into_iter().collect()))
        );
        assert_eq!(pinned.gpu_addresses, ["A", "B"]);
        for more in [
            "Cmd=1",
            "MachineAttrCpuIdsArePinned0=true",
            "MachineAttrCpuIdsArePinned0=false",
        ] {
            assert_eq!(node(more).cores, None, "{more}");
        }
        for (more, has_ids) in [
            (r#"DockerImage="a""#, true),
            (r#"ContainerImage="docker://a""#, true),
            ("InteractiveJob=true", true),
            (r#"InteractiveJob=true;ContainerImage="a.sif""#, false),
            (r#"InteractiveJob=true;SingularityImage="/cvmfs/a""#, false),
            (r#"MachineAttrCpuIdsArePinned0="starter, containers""#, true),
            (
                r#"MachineAttrCpuIdsArePinned0="starter, containers";InteractiveJob=true"#,
                false,
            ),
            ("JobUniverse=13", false),
            (r#"RemoteHost="a100slot1_1@n1""#, true),
            (r#"RemoteHost="gpu0slot1_1@n1""#, false),
            ("CpusProvisioned=3", false),
        ] {
            assert_eq!(by_starter(more).cores.is_some(), has_ids, "{more}");
        }
        assert_eq!(node(r#"AssignedGPUs="a""#).gpu_addresses.len(), 0);
    }
}
