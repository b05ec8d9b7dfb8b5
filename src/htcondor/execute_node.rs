//! The configuration with which an execute node names the CPUs and GPUs that it gives to each job.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};

use super::cpu_ids;
use crate::{model::IndexSet, sys::files};

/// The lines that make the schedd copy the ids into each job's ad.
pub const SCHEDD_LINES: [&str; 2] = [
    "SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) AssignedCpuIds CpuIdsArePinned GpuPciIds",
    "PROTECTED_JOB_ATTRS = $(PROTECTED_JOB_ATTRS) MachineAttrAssignedCpuIds0 MachineAttrGpuPciIds0",
];

/// A slot has it as false if the wrapper was changed after the configuration was written.
pub const IS_PINNED: &str = "CpuIdsArePinned";

const GPU_LINES: &str = "\
GpuPciIds = join(\",\", evalInEachContext(DevicePciBusId, AvailableGPUs))
STARTD_ATTRS = $(STARTD_ATTRS) GpuPciIds";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Core {
    socket: i64,
    /// The numbers of the OS, ascending.
    pub threads: Vec<u32>,
}

/// What HTCondor counts as one CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Thread,
    Core,
}

impl Unit {
    pub fn count(self, cores: &[Core]) -> usize {
        match self {
            Self::Thread => cores.iter().map(|core| core.threads.len()).sum(),
            Self::Core => cores.len(),
        }
    }
}

fn read_list(path: &Path) -> Result<IndexSet> {
    IndexSet::parse(files::read_text(path, 1 << 20)?.trim())
        .with_context(|| format!("in {}", path.display()))
}

/// The cores that are online, by socket. `directory` is like `/sys/devices/system/cpu`.
pub fn cores(directory: &Path) -> Result<Vec<Core>> {
    let mut cores = BTreeSet::new();
    for processor in read_list(&directory.join("online"))?.iter() {
        let topology = directory.join(format!("cpu{processor}/topology"));
        let socket = topology.join("physical_package_id");
        cores.insert(Core {
            socket: files::read_text(&socket, 100)?
                .trim()
                .parse()
                .with_context(|| format!("in {}", socket.display()))?,
            threads: read_list(&topology.join("thread_siblings_list"))?
                .iter()
                .collect(),
        });
    }
    Ok(cores.into_iter().collect())
}

/// The processors that the kernel keeps for others. Not every kernel has the file.
pub fn isolated(directory: &Path) -> IndexSet {
    read_list(&directory.join("isolated")).unwrap_or_default()
}

fn names(cores: &[Core], unit: Unit) -> Vec<String> {
    let highest = cores.iter().flat_map(|core| &core.threads).max();
    let width = highest.map_or(0, |number| number.to_string().len()).max(3);
    let mut names = Vec::new();
    for (rank, core) in cores.iter().enumerate() {
        let threads_in_a_cpu = if unit == Unit::Core {
            core.threads.len()
        } else {
            1
        };
        names.extend(
            core.threads
                .chunks(threads_in_a_cpu)
                .map(|threads| cpu_ids::name(rank, threads, width)),
        );
    }
    names
}

pub fn for_gpus_alone() -> String {
    format!("# Written by ccsync execute-config.\n{GPU_LINES}")
}

/// `wrapper` pins jobs, or ends by running the one that does.
pub fn configuration(cores: &[Core], unit: Unit, wrapper: &str) -> String {
    let names = names(cores, unit);
    format!(
        "\
# Written by ccsync execute-config for this node's processors. A change needs a restart of the startd.

# One name for each CPU: the core's rank, then the processors of the OS.
NUM_CPUS = {count}
MACHINE_RESOURCE_CpuIds = {names}
RequestCpuIds = TARGET.RequestCpus
# No job may ask for other ids than its CPUs.
START = ($(START)) && (TARGET.RequestCpuIds ?: TARGET.RequestCpus) == TARGET.RequestCpus && TARGET.RequireCpuIds =?= undefined

# The wrapper pins each job to its ids. HTCondor's own pinning would choose others.
USER_JOB_WRAPPER = {wrapper}
ASSIGN_CPU_AFFINITY = false
{IS_PINNED} = \"$(USER_JOB_WRAPPER)\" == \"{wrapper}\"
STARTD_ATTRS = $(STARTD_ATTRS) RequestCpuIds {IS_PINNED}

{GPU_LINES}",
        count = names.len(),
        names = names.join(","),
    )
}
