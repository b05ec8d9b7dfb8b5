//! What the slots of parallel jobs hold, which only the collector knows.

use std::collections::HashMap;

use anyhow::Result;
use base::{
    model::{Cores, IndexSet, Node, Run},
    sys::command::Tools,
};
use jobads::{
    cpu_ids::{self, Habitat, IS_PINNED, Pinning},
    holding,
    record::{CONTAINER_IMAGE, JobId},
};

use super::slots::{self, Slot};

const ATTRIBUTES: [&str; 8] = [
    "Name",
    "JobId",
    "JobStart",
    "Cpus",
    "AssignedCpuIds",
    IS_PINNED,
    "AssignedGPUs",
    "GpuPciIds",
];
/// Seconds by which a node's clock may be behind the schedd's.
const CLOCK_MARGIN: i64 = 2;

/// By the slot's name.
pub struct Claims(HashMap<String, Slot>);

/// The collector may still show the job, or the run, that had a slot of this name before.
fn is_held_by(slot: &Slot, run: &Run) -> bool {
    let cluster = |job| JobId::parse(job).map(|id| id.cluster);
    cluster(slot.text("JobId")) == cluster(&run.key.job)
        && slot.amount("JobStart") as i64 >= run.key.start - CLOCK_MARGIN
}

fn fill_in_node(node: &mut Node, slots: &[&Slot], job: Habitat) {
    let pinning = |slot: &&Slot| Pinning::from_text(slot.text(IS_PINNED));
    let processors = |slot: &&Slot| {
        cpu_ids::processors(slot.text("AssignedCpuIds"), slot.amount("Cpus") as u32)
            .filter(|_| pinning(slot).reaches(job))
            .filter(|_| !cpu_ids::is_in_slot_zero(slot.text("Name")))
    };
    let all: Option<Vec<IndexSet>> = slots.iter().map(processors).collect();
    node.cores = all.map(|sets| Cores::Processors(IndexSet::union(sets)));
    for slot in slots {
        holding::add_gpus(node, slot.text("AssignedGPUs"), slot.text("GpuPciIds"));
    }
    node.slots.clear();
}

impl Claims {
    pub fn ask(tools: &Tools) -> Result<Self> {
        let slots = slots::evaluated(tools, "JobUniverse == 11", &ATTRIBUTES)?.into_iter();
        Ok(Self(
            slots
                .map(|slot| (slot.text("Name").to_owned(), slot))
                .collect(),
        ))
    }

    /// A node gets its ids once the collector has all of its slots.
    pub fn fill_in(&self, run: &mut Run) {
        let image = run.meta(CONTAINER_IMAGE);
        let job = Habitat {
            is_in_a_container: image.is_some(),

            is_interactive: false,
        };
        for position in 0..run.nodes.len() {
            let claim = |name: &String| self.0.get(name).filter(|slot| is_held_by(slot, run));
            let claims: Option<Vec<&Slot>> = run.nodes[position].slots.iter().map(claim).collect();
            if let Some(claims) = claims.filter(|claims| !claims.is_empty()) {
                fill_in_node(&mut run.nodes[position], &claims, job);
            }
        }
        let named: usize = run.nodes.iter().map(|node| node.gpus.len()).sum();
        run.gpus = run.gpus.max(named as u32);
    }
}
