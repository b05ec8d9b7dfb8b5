//! Sorts the scheduler's hosts into the kinds of node that the probes have shown.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use base::{
    model::{Machine, hostlist::short_name},
    sys::text::some_of,
};

use super::probe::{Kind, Probe};

#[derive(Default)]
pub struct Members {
    pub hosts: BTreeSet<String>,
    /// The most that a probe has seen.
    pub memory_kb: u64,
}

pub type Kinds = BTreeMap<Kind, Members>;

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

fn check_agreement(probe: &Probe, machine: &Machine) -> Result<()> {
    let kind = &probe.kind;
    let (processors, cores) = (kind.processors().len(), kind.cores.len());
    let sent_name = short_name(&probe.host);
    ensure!(
        sent_name == machine.host,
        "its collector would call it {sent_name}; for Slurm, set NodeHostname and our node_hostname"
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
        ensure!(
            (slurms_cores, slurms_threads) == (cores, processors),
            "it has {cores} cores with {processors} threads, and the scheduler has {slurms_cores} with {slurms_threads}; see slurmd -C"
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

/// A host without a probe is of the one kind that looks the same to the scheduler.
pub fn sort(
    machines: &[Machine],
    probes: &[Probe],
    contradictions: Contradictions,
) -> Result<Kinds> {
    let by_name = by_name(machines);
    let mut kinds = Kinds::new();
    let mut probed: HashMap<&str, &Kind> = HashMap::new();
    let mut by_looks: HashMap<String, BTreeSet<&Kind>> = HashMap::new();
    for probe in probes {
        let known = |name: &&String| by_name.get(&short_name(name).to_lowercase());
        let Some(machine) = [&probe.node, &probe.host].iter().find_map(known) else {
            ensure!(
                contradictions == Contradictions::Allowed,
                "{} has a probe, and the scheduler has no such host, or it is ignored; --force leaves it out",
                probe.host
            );
            continue;
        };
        if contradictions == Contradictions::Refused {
            check_agreement(probe, machine).with_context(|| {
                format!(
                    "the probe of {} contradicts the scheduler, and only --force takes it",
                    machine.host
                )
            })?;
        }
        let earlier = probed.insert(&machine.host, &probe.kind);
        ensure!(
            earlier.is_none_or(|kind| *kind == probe.kind),
            "{} has two probes that differ",
            machine.host
        );
        by_looks
            .entry(looks(machine))
            .or_default()
            .insert(&probe.kind);
        let members = kinds.entry(probe.kind.clone()).or_default();
        members.memory_kb = members.memory_kb.max(probe.memory_kb);
    }

    let mut unplaced = Vec::new();
    for machine in machines {
        let host = &machine.host;
        ensure!(
            host.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
            "ClusterCockpit takes only letters, digits and dashes in a host's name, and so not {host}"
        );
        let alike = by_looks
            .get(&looks(machine))
            .filter(|kinds| kinds.len() == 1);
        let kind = probed.get(host.as_str()).or_else(|| alike?.first());
        match kind.and_then(|kind| kinds.get_mut(kind)) {
            Some(members) => _ = members.hosts.insert(host.clone()),
            None => unplaced.push(host),
        }
    }
    if !unplaced.is_empty() {
        bail!(
            "the probes do not tell of which kind these hosts are; probe them too, or ignore them in the settings: {}",
            some_of(&unplaced, 20)
        );
    }
    Ok(kinds)
}
