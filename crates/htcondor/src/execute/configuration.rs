//! The configuration with which an execute node names the CPUs and GPUs that it gives to each job.

use jobads::cpu_ids::{self, BY_THE_STARTER, IS_PINNED, OWN_CONTAINERS};

use super::processors::{Core, Unit};

/// The lines that make the schedd copy the ids into each job's ad.
pub const SCHEDD_LINES: [&str; 2] = [
    "SYSTEM_JOB_MACHINE_ATTRS = $(SYSTEM_JOB_MACHINE_ATTRS) AssignedCpuIds CpuIdsArePinned GpuPciIds",
    "PROTECTED_JOB_ATTRS = $(PROTECTED_JOB_ATTRS) MachineAttrAssignedCpuIds0 MachineAttrGpuPciIds0",
];

/// The knob through which `ccsync-affinity` tells the startd that it can do its work.
pub const STARTERS_PIN: &str = "StartersPinJobs";

const GPU_LINES: &str = "\
GpuPciIds = join(\",\", evalInEachContext(DevicePciBusId, AvailableGPUs))
STARTD_ATTRS = $(STARTD_ATTRS) GpuPciIds";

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

fn resource_lines(cores: &[Core], unit: Unit) -> String {
    let names = names(cores, unit);
    format!(
        "\
# One name for each CPU: the core's rank, then the processors of the OS.
{unit}NUM_CPUS = {count}
MACHINE_RESOURCE_CpuIds = {names}
RequestCpuIds = TARGET.RequestCpus
CONSUMPTION_CpuIds = ConsumptionCpus
# No job may ask for other ids than its CPUs.
START = ($(START)) && (TARGET.RequestCpuIds ?: TARGET.RequestCpus) == TARGET.RequestCpus && TARGET.RequireCpuIds =?= undefined",
        unit = match unit {
            Unit::Core => "COUNT_HYPERTHREAD_CPUS = false\n",
            Unit::Thread => "",
        },
        count = names.len(),
        names = names.join(","),
    )
}

/// The values of other knobs are put in when the startd reads the attribute, so later files count too.
fn pinning_lines(program: &str) -> String {
    format!(
        "\
# Each starter pins its job to the processors that the program names. Without the program, jobs run unpinned.
# ASSIGN_CPU_AFFINITY would choose other processors.
ASSIGN_CPU_AFFINITY = false
{STARTERS_PIN} = false
if $(IsStarter)
  include ifexist command : {program} starter $(LOCK) $(BIN) $(STARTD_ADDRESS_FILE)
elif $(IsStartd)
  include ifexist command : {program} startd $(LOCK)
endif
HasOwnContainers = ($(SINGULARITY_JOB:false)) =!= false || ($(USE_DEFAULT_CONTAINER:false)) =!= false
{IS_PINNED} = $({STARTERS_PIN}) && ($(ASSIGN_CPU_AFFINITY:false)) =?= false ? ($(HasOwnContainers) ? \"{OWN_CONTAINERS}\" : \"{BY_THE_STARTER}\") : false
STARTD_ATTRS = $(STARTD_ATTRS) RequestCpuIds {IS_PINNED}
if ! $({STARTERS_PIN})
  # A schedd that claimed a slot while jobs were pinned still believes it, and has to claim it anew.
  START = ($(START)) && (TARGET.JobStatus =!= 2 || !isString(TARGET.MachineAttr{IS_PINNED}0))
endif"
    )
}

/// `program` is the path of `ccsync-affinity`.
pub fn for_cpus_and_gpus(cores: &[Core], unit: Unit, program: &str) -> String {
    [
        "# Written by ccsync execute-config for this node's processors. A change needs a restart of the startd.",
        &resource_lines(cores, unit),
        &pinning_lines(program),
        GPU_LINES,
    ]
    .join("\n\n")
}
