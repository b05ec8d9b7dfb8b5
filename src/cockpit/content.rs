//! The part of a record that every listing shows, in a form that is the same for ours and the server's.

use serde::{Deserialize, Serialize};

use crate::{
    hardware::{Placement, Resource},
    model::{Gaps, Run},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    pub user: String,
    pub project: String,
    pub partition: String,
    pub num_hwthreads: u32,
    pub num_acc: u32,
    pub resources: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub field: &'static str,
    pub server: String,
    pub ledger: String,
}

impl Content {
    pub fn new(run: &Run, placement: &Placement) -> Self {
        Self {
            user: run.user.clone(),
            project: run.project.clone(),
            partition: run.partition.clone(),
            num_hwthreads: placement.num_hwthreads,
            num_acc: placement.num_acc,
            resources: placement.resources.clone(),
        }
    }

    /// The ledger stores it, so the JSON of this type is a format.
    pub fn digest(&self) -> i64 {
        crc32fast::hash(&serde_json::to_vec(self).unwrap_or_default()).into()
    }

    pub fn gpu_ids(&self) -> usize {
        self.resources
            .iter()
            .map(|node| node.accelerators.len())
            .sum()
    }

    /// Empty if there is none at all.
    pub fn gpu_ids_by_node(&self) -> Vec<Vec<String>> {
        if self.gpu_ids() == 0 {
            return Vec::new();
        }
        self.resources
            .iter()
            .map(|node| node.accelerators.clone())
            .collect()
    }

    pub fn nodes_with_cpu_ids(&self) -> usize {
        self.resources
            .iter()
            .filter(|node| !node.hwthreads.is_empty())
            .count()
    }

    /// Those of our gaps that this record has too.
    pub fn share_of(&self, gaps: Gaps) -> Gaps {
        let lacks_gpus = self.gpu_ids() < self.num_acc as usize;
        let lacks_cpus = self.nodes_with_cpu_ids() < self.resources.len();
        gaps.iter()
            .filter(|gap| {
                if gap.concerns_gpus() {
                    lacks_gpus
                } else {
                    lacks_cpus
                }
            })
            .collect()
    }

    /// By their names in the API.
    pub fn fields(&self) -> [(&'static str, String); 8] {
        let by_node = |part: fn(&Resource) -> String| {
            Vec::from_iter(self.resources.iter().map(part)).join(" ")
        };
        [
            ("user", self.user.clone()),
            ("project", self.project.clone()),
            ("partition", self.partition.clone()),
            ("numHwthreads", self.num_hwthreads.to_string()),
            ("numAcc", self.num_acc.to_string()),
            ("hostname", by_node(|node| node.hostname.clone())),
            (
                "hwthreads",
                by_node(|node| Vec::from_iter(node.hwthreads.iter().map(u32::to_string)).join(",")),
            ),
            ("accelerators", by_node(|node| node.accelerators.join(","))),
        ]
    }
}
