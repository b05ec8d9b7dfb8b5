//! Whether the scheduler and the server mean the same hosts, GPUs and processors. They compare
//! byte for byte, and the server tells nobody when a name differs.

use std::collections::{BTreeMap, BTreeSet};

use base::{
    model::{Machine, hostlist::short_name, pci},
    sys::text::{counted, some_of},
};
use cockpit::hardware::{
    Hardware,
    topology::{NodeKind, Topology},
};
use ledger::scheduler::{GpuIds, Report};

/// The cases of each cause, by cause and remedy.
#[derive(Default)]
struct Mismatches(BTreeMap<(String, String), Vec<String>>);

impl Mismatches {
    fn add(&mut self, cause: impl Into<String>, remedy: impl Into<String>, case: String) {
        self.0
            .entry((cause.into(), remedy.into()))
            .or_default()
            .push(case);
    }

    fn report(self, report: &mut Report, check: &'static str, all_well: String) {
        if self.0.is_empty() {
            report.pass(check, all_well);
        }
        for ((cause, remedy), cases) in self.0 {
            report.fail(check, format!("{cause}: {}", some_of(&cases, 3)), remedy);
        }
    }
}

/// Without case, domain and leading zeros.
fn loosely(host: &str) -> String {
    let host = short_name(host).to_lowercase();
    let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
    format!("{stem}{}", host[stem.len()..].trim_start_matches('0'))
}

pub fn hosts(report: &mut Report, machines: &[Machine], topology: &Topology) {
    let known: BTreeMap<String, &str> =
        topology.hosts().map(|host| (loosely(host), host)).collect();
    let mut mismatches = Mismatches::default();
    for Machine { host, .. } in machines
        .iter()
        .filter(|machine| topology.of_host(&machine.host).is_none())
    {
        match known.get(&loosely(host)) {
            Some(near) => mismatches.add("the server spells hosts differently", "write them in the server's cluster.json as the scheduler and the metric collector do; HTCondor's names keep their domain with CCSYNC_KEEP_DOMAIN", format!("the server calls {host} {near}")),
            None => mismatches.add("hosts are in no subcluster", "add them to nodes in the server's cluster.json and restart it, or add them to ignore_hosts (CCSYNC_IGNORE_HOSTS)", host.clone()),
        }
    }
    mismatches.report(
        report,
        "hosts",
        format!(
            "each host is in a subcluster ({})",
            counted(machines.len(), "host")
        ),
    );
}

fn difference(ours: &str, theirs: &str) -> Option<&'static str> {
    if ours.eq_ignore_ascii_case(theirs) {
        Some("GPU ids differ from the server's in letter case")
    } else if pci::canonical(ours)? == pci::canonical(theirs)? {
        Some("GPU ids differ from the server's in the length of the PCI domain")
    } else {
        None
    }
}

/// The one that gives ids of the kind that the server has.
fn map_command(kind: Option<&NodeKind>) -> &'static str {
    match kind.and_then(|kind| kind.accelerators.first()) {
        Some(id) if id.parse::<u32>().is_ok() => "ccsync gpu-map --index-ids",
        _ => "ccsync gpu-map",
    }
}

/// The PCI addresses that the scheduler has for its GPUs.
pub struct Advertised {
    pub addresses: GpuIds,
    /// Runs have them too, and so need no map.
    pub are_recorded: bool,
}

impl Advertised {
    fn address(&self, host: &str, gpu: &str) -> Option<&str> {
        self.addresses.get(host)?.get(gpu)?.as_deref()
    }
}

pub fn gpus(
    report: &mut Report,
    machines: &[Machine],
    topology: &Topology,
    hardware: &Hardware,
    advertised: &Advertised,
) {
    let of_scheduler = machines.iter().flat_map(|machine| {
        machine
            .gpu_names
            .iter()
            .map(|gpu| (&machine.host, gpu.as_str()))
    });
    let mut mismatches = Mismatches::default();
    let mut ids = BTreeSet::new();
    for (host, gpu) in of_scheduler {
        match (hardware.gpu_id(host, gpu), advertised.address(host, gpu)) {
            (Some(id), Some(address)) if pci::canonical(id).is_some_and(|mapped| mapped != address) => mismatches.add("the GPU map and the slots give different PCI addresses", "write the map again with ccsync gpu-map, then correct the records with ccsync resend", format!("{gpu} on {host} is at {address}, not {id}")),
            (Some(id), _) => _ = ids.insert((host.as_str(), id)),
            (None, Some(address)) if advertised.are_recorded => {
                let spelled = topology.of_host(host).and_then(|kind| kind.accelerator_at(address));
                ids.insert((host.as_str(), spelled.unwrap_or(address)));
            }
            (None, _) => mismatches.add("GPUs are not in the GPU map", format!("write the map with {}, and name the file in gpu_map (CCSYNC_GPU_MAP)", map_command(topology.of_host(host))), format!("{gpu} on {host}")),
        }
    }
    // Also the hosts that are switched off just now.
    let present: BTreeSet<&str> = machines
        .iter()
        .map(|machine| machine.host.as_str())
        .collect();
    ids.extend(
        topology
            .hosts()
            .filter(|host| !present.contains(host))
            .flat_map(|host| hardware.mapped_ids(host).map(move |id| (host, id))),
    );
    for &(host, id) in &ids {
        let Some(kind) = topology
            .of_host(host)
            .filter(|kind| !kind.accelerators.iter().any(|known| known == id))
        else {
            continue;
        };
        match kind
            .accelerators
            .iter()
            .find_map(|known| Some((known, difference(id, known)?)))
        {
            Some((known, cause)) => mismatches.add(
                cause,
                "write them in the GPU map exactly as the server has them",
                format!("the server has {known} for {id} on {host}"),
            ),
            None if kind.accelerators.is_empty() => {
                mismatches.add(
                    format!("subcluster {} has no accelerators", kind.name),
                    "add them to its topology in the server's cluster.json",
                    format!("{id} on {host}"),
                );
            }
            None => mismatches.add(
                format!(
                    "GPU ids are not among the accelerators of subcluster {}",
                    kind.name
                ),
                format!(
                    "map them to its ids ({}), for instance with {}",
                    some_of(&kind.accelerators, 4),
                    map_command(Some(kind))
                ),
                format!("{id} on {host}"),
            ),
        }
    }
    mismatches.report(
        report,
        "gpus",
        format!(
            "each GPU id is among the server's accelerators ({})",
            counted(ids.len(), "GPU")
        ),
    );
}

/// HTCondor names no processors, so its machines have no shape.
pub fn processors(report: &mut Report, machines: &[Machine], topology: &Topology) {
    let mut mismatches = Mismatches::default();
    let mut compared = 0;
    for machine in machines {
        let Some((shape, kind)) = machine.shape.zip(topology.of_host(&machine.host)) else {
            continue;
        };
        compared += 1;
        if let Err(cause) = kind.agrees_with(shape) {
            mismatches.add(
                cause.to_string(),
                "fix cluster.json or slurm.conf; until then these hosts' jobs have no hwthreads",
                machine.host.clone(),
            );
        }
    }
    if compared > 0 {
        mismatches.report(
            report,
            "topology",
            format!(
                "sockets, cores and threads agree on {}",
                counted(compared, "host")
            ),
        );
    }
}
