//! From a job's attributes to the record of its run.

use std::{collections::HashSet, fmt};

use super::{
    ad::{Attr, Attributes, Names},
    outcome::code,
};
use crate::{
    config::{HostNames, Settings},
    model::{Node, Run, RunKey, Sharing, meta},
    sys::text::items,
};

const SCHEDULER_UNIVERSE: i64 = 7;
const GRID_UNIVERSE: i64 = 9;
const PARALLEL_UNIVERSE: i64 = 11;
const LOCAL_UNIVERSE: i64 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    pub cluster: u32,
    pub proc: u32,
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
    pub default_project: String,
    pub host_names: HostNames,
    pub meta: Vec<(String, Attr)>,
    pub tags: Vec<(String, Attr)>,
}

/// With its domain.
pub fn host_of(slot: &str) -> &str {
    slot.rsplit('@').next().unwrap_or(slot)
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

fn project(ad: &impl Attributes) -> Option<String> {
    ad.text(Attr::GROUP).or_else(|| {
        let full = ad.text(Attr::ACCOUNTING_GROUP)?;
        // The last part may be a subgroup, so it goes only if it is known to be the user.
        for user in [Attr::GROUP_USER, Attr::OWNER]
            .into_iter()
            .filter_map(|attr| ad.text(attr))
        {
            match full.strip_suffix(&user) {
                Some("") => return None,
                Some(group) if group.ends_with('.') => {
                    return Some(group[..group.len() - 1].to_owned());
                }
                _ => {}
            }
        }
        Some(full)
    })
}

/// What a run holds.
struct Holding {
    nodes: Vec<Node>,
    cpus: u32,
    gpus: u32,
}

impl RecordRules {
    pub fn new(settings: &Settings) -> Self {
        let mut names = Names::default();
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
            meta: keep(&settings.htcondor.metadata_attributes),
            tags: keep(&settings.htcondor.tag_attributes),
            names,
        }
    }

    /// `None` if the job holds no slot.
    pub fn run(&self, key: RunKey, ad: &impl Attributes) -> Option<Run> {
        if matches!(
            ad.integer(Attr::UNIVERSE),
            Some(SCHEDULER_UNIVERSE | GRID_UNIVERSE | LOCAL_UNIVERSE)
        ) {
            return None;
        }
        let Holding { nodes, cpus, gpus } = if is_parallel(ad) {
            self.parallel_slots(ad)?
        } else {
            self.single_slot(ad)?
        };
        let limits = [Attr::JOB_DURATION, Attr::EXECUTE_DURATION].map(|attr| ad.count(attr));
        let chosen = |list: &[(String, Attr)]| -> Vec<(String, String)> {
            list.iter()
                .filter_map(|(name, attr)| Some((name.clone(), ad.text(*attr)?)))
                .collect()
        };
        Some(Run {
            key,
            submitted: ad.integer(Attr::SUBMITTED).unwrap_or(0),
            earlier_runs: ad.count(Attr::STARTS).unwrap_or(0),
            array_id: None,
            user: ad.text(Attr::OWNER)?,
            project: project(ad).unwrap_or_else(|| self.default_project.clone()),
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
            nodes,
            meta: [standard_meta(ad), chosen(&self.meta)].concat(),
            tags: chosen(&self.tags),
        })
    }

    fn single_slot(&self, ad: &impl Attributes) -> Option<Holding> {
        let host = host_of(&ad.text(Attr::HOST)?).to_owned();
        let provisioned = ad.count(Attr::GPUS);
        let assigned = match provisioned {
            Some(0) => String::new(),
            _ => ad.text(Attr::ASSIGNED_GPUS).unwrap_or_default(),
        };
        // A card that is divided among jobs may be named several times. It counts once.
        let gpus = distinct(items(&assigned));
        let count = if gpus.is_empty() {
            provisioned.unwrap_or(0)
        } else {
            gpus.len() as u32
        };
        let cpus = ad
            .count(Attr::CPUS)
            .or_else(|| ad.count(Attr::REQUEST_CPUS))
            .unwrap_or(1);
        let shares_gpus = items(&assigned).count() > gpus.len();
        let node = Node {
            host,
            gpus,
            shares_gpus,
            ..Node::default()
        };
        Some(Holding {
            nodes: vec![node],
            cpus,
            gpus: count,
        })
    }

    /// A parallel job is never told what it was given, so its request stands in for that.
    fn parallel_slots(&self, ad: &impl Attributes) -> Option<Holding> {
        let slots = ad.text(Attr::HOSTS).or_else(|| ad.text(Attr::HOST))?;
        let hosts = distinct(items(&slots).map(host_of));
        let total = |attr, each| {
            ad.count(attr)
                .unwrap_or(each)
                .saturating_mul(items(&slots).count() as u32)
        };
        let nodes = hosts
            .into_iter()
            .map(|host| Node {
                host,
                ..Node::default()
            })
            .collect();
        Some(Holding {
            nodes,
            cpus: total(Attr::REQUEST_CPUS, 1),
            gpus: total(Attr::REQUEST_GPUS, 0),
        })
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = HashSet::new();
    names
        .filter(|name| seen.insert(*name))
        .map(str::to_owned)
        .collect()
}

fn standard_meta(ad: &impl Attributes) -> Vec<(String, String)> {
    let command = || Some(ad.text(Attr::COMMAND)?.rsplit('/').next()?.to_owned());
    let entries = [
        (meta::JOB_NAME, ad.text(Attr::BATCH_NAME).or_else(command)),
        (
            "containerImage",
            ad.text(Attr::CONTAINER_IMAGE)
                .or_else(|| ad.text(Attr::DOCKER_IMAGE)),
        ),
        ("dagNode", ad.text(Attr::DAG_NODE)),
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
    use crate::htcondor::ad::Ad;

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
                r#"AcctGroup="bio.gen";AccountingGroup="other.a.b""#,
                "bio.gen",
            ),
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
}
