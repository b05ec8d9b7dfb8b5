//! Sorts the scheduler's hosts into the kinds of node that the probes have shown.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use base::{
    model::{Machine, hostlist::short_name},
    sys::text::some_of,
};

use super::{
    cards,
    probe::{Kind, Probe},
};

/// What a job can have of a node.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    pub cpus: u64,
    pub memory_kb: u64,
}

impl Capacity {
    pub fn gigabytes(self) -> u64 {
        self.memory_kb.div_ceil(1_000_000)
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory_kb: self.memory_kb.max(other.memory_kb),
        }
    }
}

#[derive(Default)]
pub struct Members {
    pub hosts: BTreeMap<String, Capacity>,
    /// The hosts that have an AMD card, and whose probe has found no ROCm.
    pub without_rocm: BTreeSet<String>,
}

pub type Kinds = BTreeMap<Kind, Members>;

/// The name of each host's subcluster, as `cluster.json` has it so far.
pub type Homes = HashMap<String, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contradictions {
    Refused,
    Allowed,
}

/// All by which the scheduler tells one kind of node from another.
fn looks(machine: &Machine) -> String {
    let Machine {
        cpus,
        shape,
        gpus,
        gres,
        ..
    } = machine;
    format!("{} {shape:?} {} {gres}", cpus.total, gpus.total)
}

/// The number of cores with the most threads, and of their threads. Slurm leaves the others, the E-cores, out.
fn performance_cores(kind: &Kind) -> (usize, usize) {
    let threads = kind.cores.iter().map(Vec::len).max().unwrap_or(0);
    let cores = kind
        .cores
        .iter()
        .filter(|core| core.len() == threads)
        .count();
    (cores, cores * threads)
}

fn check_agreement(probe: &Probe, machine: &Machine) -> Result<()> {
    let kind = &probe.kind;
    let (processors, cores) = (kind.processors().len(), kind.cores.len());
    let sent_name = short_name(&probe.host);
    ensure!(
        sent_name == machine.host,
        "its collector would call it {sent_name}; for Slurm, set NodeHostname, and node_hostname = true in slurm-sync.toml"
    );
    ensure!(
        machine.cpus.total <= processors as u64,
        "it has {processors} processors, and the scheduler gives out {}",
        machine.cpus.total
    );
    // Slurm may cut a socket into several, and may be told of no threads.
    if let Some(shape) = machine.shape {
        let slurms_cores = (shape.sockets * shape.cores_per_socket) as usize;
        let slurms_threads = slurms_cores * shape.threads_per_core.unwrap_or(1) as usize;
        let slurms = (slurms_cores, slurms_threads);
        let hint = if slurms_cores < cores {
            ", which leaves E-cores out"
        } else {
            ""
        };
        ensure!(
            slurms == (cores, processors) || slurms == performance_cores(kind),
            "it has {cores} cores with {processors} threads, and the scheduler has {slurms_cores} with {slurms_threads}; see slurmd -C{hint}"
        );
    }
    // With MIG the scheduler has more GPUs than there are cards.
    ensure!(
        machine.gpus.total == 0 || !kind.gpus.is_empty(),
        "it has no GPU of NVIDIA or AMD, and the scheduler has {}",
        machine.gpus.total
    );
    Ok(())
}

/// Names in lower case and without a domain.
fn by_name(machines: &[Machine]) -> HashMap<String, &Machine> {
    let mut all = HashMap::new();
    for machine in machines {
        all.extend(
            machine
                .other_name
                .iter()
                .map(|name| (short_name(name).to_lowercase(), machine)),
        );
    }
    all.extend(
        machines
            .iter()
            .map(|machine| (short_name(&machine.host).to_lowercase(), machine)),
    );
    all
}

/// A host of the scheduler with its last probe.
pub struct Probed<'a> {
    pub machine: &'a Machine,
    pub probe: &'a Probe,
}

pub struct Pairs<'a> {
    pub by_host: BTreeMap<&'a str, Probed<'a>>,
    /// The probes of hosts that the scheduler does not have.
    pub strangers: Vec<&'a Probe>,
}

/// Finds each probe's host, by Slurm's name for it or by its own.
pub fn pair<'a>(machines: &'a [Machine], probes: &'a [Probe]) -> Result<Pairs<'a>> {
    let by_name = by_name(machines);
    let mut by_host = BTreeMap::new();
    let mut strangers = Vec::new();
    for probe in probes {
        let known = |name: &String| by_name.get(&short_name(name).to_lowercase());
        let Some(&machine) = known(&probe.node).or_else(|| known(&probe.host)) else {
            strangers.push(probe);
            continue;
        };
        let earlier = by_host.insert(machine.host.as_str(), Probed { machine, probe });
        ensure!(
            earlier.is_none_or(|earlier| earlier.probe.kind == probe.kind),
            "{} has two probes that differ; delete the line of the older one",
            machine.host
        );
    }
    Ok(Pairs { by_host, strangers })
}

fn check_all(pairs: &Pairs) -> Result<()> {
    if let Some(probe) = pairs.strangers.first() {
        bail!(
            "{} has a probe, but the scheduler does not list that host, or the settings ignore it; if its daemon is restarting, wait and run this again, and otherwise --force leaves the host out",
            probe.host
        );
    }
    for (host, Probed { machine, probe }) in &pairs.by_host {
        check_agreement(probe, machine).with_context(|| {
            format!("the probe of {host} contradicts the scheduler; --force uses it anyway")
        })?;
    }
    Ok(())
}

/// The probed kinds that a host without a probe may be of, each with the least memory that a probe has seen.
type Candidates<'a> = BTreeMap<&'a Kind, u64>;

fn check_name(host: &str) -> Result<()> {
    ensure!(
        host.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "ClusterCockpit takes only letters, digits and dashes in a host's name, and so not {host}"
    );
    Ok(())
}

fn add_member<'a>(
    kinds: &'a mut Kinds,
    kind: &Kind,
    machine: &Machine,
    memory_kb: u64,
) -> &'a mut Members {
    let capacity = Capacity {
        cpus: machine.cpus.total.min(kind.processors().len() as u64),
        memory_kb,
    };
    let members = kinds.entry(kind.clone()).or_default();
    members.hosts.insert(machine.host.clone(), capacity);
    members
}

/// A host without a probe is of the one kind that looks the same to the scheduler. If the host is in a
/// subcluster, only the probes of that subcluster count, and without one it stays as the site has described it.
pub fn sort(
    machines: &[Machine],
    probes: &[Probe],
    homes: &Homes,
    contradictions: Contradictions,
) -> Result<Kinds> {
    let pairs = pair(machines, probes)?;
    if contradictions == Contradictions::Refused {
        check_all(&pairs)?;
    }
    let probed = cards::set_spare_ones_apart(&pairs.by_host);

    let mut kinds = Kinds::new();
    let mut candidates: HashMap<(Option<&String>, String), Candidates> = HashMap::new();
    for (host, kind) in &probed {
        let Probed { machine, probe } = pairs.by_host[host];
        check_name(host)?;
        let members = add_member(&mut kinds, kind, machine, probe.memory_kb);
        if probe.lacks_rocm {
            members.without_rocm.insert(machine.host.clone());
        }
        for home in [None, homes.get(*host)] {
            let alike = candidates.entry((home, looks(machine))).or_default();
            let least = alike.entry(kind).or_insert(probe.memory_kb);
            *least = probe.memory_kb.min(*least);
        }
    }

    let mut unplaced = Vec::new();
    for machine in machines {
        let host = &machine.host;
        if probed.contains_key(host.as_str()) {
            continue;
        }
        check_name(host)?;
        let home = homes.get(host);
        let alike = candidates.get(&(home, looks(machine)));
        let only = alike.filter(|all| all.len() == 1);
        match only.and_then(BTreeMap::first_key_value) {
            Some((kind, &memory_kb)) => {
                let schedulers_kb = machine.memory_mb.total * 1024;
                add_member(&mut kinds, kind, machine, memory_kb.max(schedulers_kb));
            }
            None if home.is_some() => {}
            None => unplaced.push(host),
        }
    }
    if !unplaced.is_empty() {
        bail!(
            "the probes do not tell what hardware these hosts have; probe them too, or add them to ignore_hosts (CCSYNC_IGNORE_HOSTS): {}",
            some_of(&unplaced, 20)
        );
    }
    Ok(kinds)
}
