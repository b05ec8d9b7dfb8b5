//! Whether jobs will get the ids of their CPUs and GPUs.

use std::collections::BTreeSet;

use base::{
    config::{
        Settings,
        knobs::{Knobs, lists},
    },
    sys::text::{counted, items, some_of},
};
use jobads::cpu_ids::{self, IS_PINNED, LAST_PROCESSOR, Pinning};
use ledger::scheduler::Report;

use crate::{
    execute::{affinity::WITHDRAWN, configuration::SCHEDD_LINES, overrides::OVERRIDDEN_BY},
    tools::slots::{self, Slot},
};

const CHECK: &str = "cpu-ids";
const ON_EACH_NODE: &str =
    "on each of these nodes, run ccsync execute-config; the manual's cpu-ids.md has the steps";

fn hosts_where(slots: &[Slot], holds: impl Fn(&Slot) -> bool) -> Vec<&str> {
    let hosts: BTreeSet<&str> = slots
        .iter()
        .filter(|slot| holds(slot))
        .filter_map(Slot::whole_host)
        .collect();
    hosts.into_iter().collect()
}

/// A partitionable slot keeps the names of what it has given away.
fn lacks_cpu_ids(slot: &Slot) -> bool {
    items(slot.text("AssignedCpuIds")).count() as u64 != slot.amount("TotalSlotCpus")
}

/// Why the starters of a slot set no mask.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle<'a> {
    Knob(&'a str),
    PinningIsOff,
    SlotZero,
    Names,
}

impl<'a> Obstacle<'a> {
    fn of(slot: &'a Slot) -> Option<Self> {
        let names = slot.text("AssignedCpuIds");
        if names.is_empty() {
            return None;
        }
        if Pinning::from_text(slot.text(IS_PINNED)) == Pinning::Off {
            return Some(match slot.text(OVERRIDDEN_BY) {
                "" => Self::PinningIsOff,
                knob => Self::Knob(knob),
            });
        }
        if cpu_ids::is_in_slot_zero(slot.text("Name")) {
            return Some(Self::SlotZero);
        }
        let processors = cpu_ids::processors(names, items(names).count() as u32);
        processors.is_none().then_some(Self::Names)
    }

    fn remedy(&self) -> String {
        match self {
            Self::Knob(knob) => format!("on these nodes, {knob} overrides the pinning; remove that knob, and run condor_reconfig"),
            Self::PinningIsOff => format!("on these nodes, $(LOCK)/{WITHDRAWN} has the cause if a starter has failed; else ccsync-affinity is missing, ASSIGN_CPU_AFFINITY is on, or ccsync execute-config has to be run again"),
            Self::SlotZero => "on these nodes, the first number in a slot's name is 0, for which HTCondor sets no mask; change the slot type's NAME_PREFIX, and restart the startd".into(),
            Self::Names => format!("on these nodes, CpuIds has a name that ccsync execute-config did not write, or a processor above {LAST_PROCESSOR}, which HTCondor cannot pin to; run execute-config again, with --reserve for such processors"),
        }
    }
}

fn cpus(report: &mut Report, slots: &[Slot]) {
    let obstacles = BTreeSet::from_iter(slots.iter().filter_map(Obstacle::of));
    let without = hosts_where(slots, lacks_cpu_ids);
    if !obstacles.is_empty() {
        for obstacle in obstacles {
            let hosts = hosts_where(slots, |slot| Obstacle::of(slot).as_ref() == Some(&obstacle));
            let hosts = some_of(&hosts, 3);
            let problem = format!("jobs are not pinned, and so get no ids, on {hosts}");
            report.fail(CHECK, problem, obstacle.remedy());
        }
    } else if !without.is_empty() {
        report.warn(CHECK, format!("jobs will show the load of the whole node on {}, where a slot does not have one entry of CpuIds for each CPU", some_of(&without, 3)), ON_EACH_NODE);
    } else {
        report.pass(
            CHECK,
            format!(
                "jobs will get their CPU ids on {}",
                counted(hosts_where(slots, |_| true).len(), "host")
            ),
        );
    }
}

pub fn examine(report: &mut Report, settings: &Settings, knobs: &Knobs) {
    let attributes = [
        "Name",
        "TotalSlotCpus",
        "GPUs",
        "AssignedCpuIds",
        "GpuPciIds",
        IS_PINNED,
        OVERRIDDEN_BY,
    ];
    let Some(mut slots) = report.attempt(
        CHECK,
        slots::evaluated(&settings.tools, "true", &attributes),
        "condor_status must work",
    ) else {
        return;
    };
    slots.retain(|slot| {
        slot.whole_host().is_some_and(|host| {
            !settings.ignore.covers_host(host) && !settings.ignore.is_foreign(host, false)
        })
    });
    let recorded = settings.htcondor.machine_attributes;
    if recorded.cpu_ids && !lists(knobs, "SYSTEM_JOB_MACHINE_ATTRS", IS_PINNED) {
        report.warn(
            CHECK,
            format!("the schedd does not record {IS_PINNED}, so no job gets its CPU ids"),
            format!("set {}", SCHEDD_LINES[0]),
        );
    }
    if recorded.cpu_ids {
        cpus(report, &slots);
    } else {
        report.warn(
            CHECK,
            "jobs will get no CPU ids, so each shows the load of its whole node",
            format!(
                "if jobs may be pinned, follow the manual's cpu-ids.md; the schedd needs: {}",
                SCHEDD_LINES.join(" and ")
            ),
        );
    }
    let silent = hosts_where(&slots, |slot| {
        slot.amount("GPUs") > 0 && slot.text("GpuPciIds").is_empty()
    });
    if recorded.gpu_addresses && settings.gpu_map.is_none() && !silent.is_empty() {
        report.fail(
            "gpus",
            format!(
                "there is no GPU map, and slots do not have GpuPciIds on {}",
                some_of(&silent, 3)
            ),
            ON_EACH_NODE,
        );
    }
}
