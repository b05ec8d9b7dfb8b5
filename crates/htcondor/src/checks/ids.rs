//! Whether jobs will get the ids of their CPUs and GPUs.

use std::collections::BTreeSet;

use base::{
    config::{
        Settings,
        knobs::{Knobs, lists},
    },
    sys::text::{counted, items, some_of},
};
use jobads::cpu_ids::{IS_PINNED, Pinning};
use ledger::scheduler::Report;

use crate::{
    execute::{affinity::WITHDRAWN, configuration::SCHEDD_LINES},
    tools::slots::{self, Slot},
};

const CHECK: &str = "cpu-ids";
const ON_EACH_NODE: &str =
    "on each, run ccsync execute-config; the manual's cpu-ids.md has the steps";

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

fn cpus(report: &mut Report, slots: &[Slot]) {
    let pinning = |slot: &Slot| Pinning::from_text(slot.text(IS_PINNED));
    let has_cpu_ids = |slot: &Slot| !slot.text("AssignedCpuIds").is_empty();
    let unpinned = hosts_where(slots, |slot| {
        has_cpu_ids(slot) && pinning(slot) == Pinning::Off
    });
    let without = hosts_where(slots, lacks_cpu_ids);
    if !unpinned.is_empty() {
        report.fail(
            CHECK,
            format!(
                "jobs are not pinned, and so get no ids, on {}",
                some_of(&unpinned, 3)
            ),
            format!("there, $(LOCK)/{WITHDRAWN} has the cause if a starter has failed; else ccsync-affinity is missing, ASSIGN_CPU_AFFINITY is on, or ccsync execute-config has to be run again"),
        );
    } else if !without.is_empty() {
        report.warn(CHECK, format!("jobs will show the load of the whole node on {}, where a slot has not one id for each CPU", some_of(&without, 3)), ON_EACH_NODE);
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
