//! What reports need to know of a job's allocation.

use std::collections::BTreeSet;

use base::model::{Allotment, Field};

use crate::{Allocation, Job, parse::gres};

const PARTS: [&str; 2] = ["shard", "mps"];

impl Job {
    /// On one node. Once the job has ended, only its TRES or its request tell.
    fn parts_on(&self, node: &Allocation, name: &str) -> f64 {
        let of_field = |field| gres::amount(self.field(field).unwrap_or_default(), name) as f64;
        let nodes = self.allocations.len() as f64;
        let told = [
            gres::amount(&node.gres, name) as f64,
            of_field(Field::Tres) / nodes,
            of_field(Field::GresPerNode),
            of_field(Field::GresPerJob) / nodes,
        ];
        told.into_iter().find(|&parts| parts > 0.0).unwrap_or(0.0)
    }

    /// In cards. `None` for a job without shards or MPS, and where the nodes do not tell their size.
    fn gpu_share(&self) -> Option<f64> {
        let mut cards = 0.0;
        for node in &self.allocations {
            for name in PARTS {
                let of_node = |name| gres::amount(&node.gres_of_node, name) as f64;
                if of_node(name) > 0.0 {
                    cards += self.parts_on(node, name) * of_node("gpu") / of_node(name);
                }
            }
        }
        (cards > 0.0).then_some(cards)
    }

    fn gpu_model(&self) -> Option<String> {
        let nodes = || self.allocations.iter();
        let mut types = BTreeSet::from_iter(nodes().flat_map(|node| gres::types(&node.gres)));
        let held = [Field::Tres, Field::HeldGres];
        for field in [held, [Field::GresPerNode, Field::GresPerJob]].concat() {
            if types.is_empty() {
                types.extend(gres::types(self.field(field).unwrap_or_default()));
            }
        }
        if types.is_empty() {
            types.extend(nodes().flat_map(|node| gres::types(&node.gres_of_node)));
            // Of nodes with several, nothing tells which the job had.
            return (types.len() == 1).then(|| String::from_iter(types));
        }
        Some(Vec::from_iter(types).join("+"))
    }

    /// Slurm allocates whole cores, so also threads that the job has not asked for. Further cores are the job's own choice.
    fn asked_cpus(&self) -> Option<u32> {
        let asked = gres::tres_count(self.field(Field::AskedTres)?, "cpu")?;
        let allocated = self.allocated_cpus();
        let told = self
            .allocations
            .iter()
            .filter_map(|node| node.shape?.threads_per_core)
            .max();
        let threads_per_core = match told {
            // On some nodes Slurm's CPUs are whole cores.
            Some(_) if allocated != self.cpu_count() => 1,
            Some(threads) => threads.max(1),
            None if allocated <= asked.saturating_mul(2) => 2,
            None => 1,
        };
        Some(asked.max(allocated.div_ceil(threads_per_core))).filter(|&cpus| cpus < allocated)
    }

    pub(super) fn allotment(&self, gpus: u32) -> Allotment {
        let tres = self.field(Field::Tres).unwrap_or_default();
        let memory_mb = gres::tres_kilobytes(tres, "mem").map(|size| size / 1024);
        Allotment {
            memory_mb: memory_mb.filter(|&size| size > 0),
            gpu_model: (gpus > 0).then(|| self.gpu_model()).flatten(),
            gpu_share: (gpus > 0).then(|| self.gpu_share()).flatten(),
            qos: self.field(Field::Qos).map(str::to_owned),
            billing: gres::tres_count(tres, "billing"),
            asked_cpus: self.asked_cpus(),
            ..Allotment::default()
        }
    }
}
