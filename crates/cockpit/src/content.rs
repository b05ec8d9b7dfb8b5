//! The part of a record that every listing shows, in a form that is the same for ours and the server's.

use base::model::{Gap, Gaps, Run};
use serde::{Deserialize, Serialize};

use crate::{
    Delivery,
    hardware::{Placement, Resource},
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

    /// With all that a replaced record had, and this one lacks.
    pub fn merged(mut self, delivery: &Delivery) -> Self {
        let Some(old) = delivery.old_record().map(|job| job.content) else {
            return self;
        };
        if self.project.is_empty() {
            self.project = old.project;
        }
        self.num_acc = self.num_acc.max(old.num_acc);
        if old.resources.len() != self.resources.len() {
            return self;
        }
        for (position, ours) in self.resources.iter_mut().enumerate() {
            // Its host may have another spelling now.
            let mut nodes = old.resources.iter();
            let namesake = nodes.find(|node| node.hostname == ours.hostname);
            let theirs = namesake.unwrap_or(&old.resources[position]);
            if ours.hwthreads.is_empty() && !theirs.hwthreads.is_empty() {
                ours.hwthreads = theirs.hwthreads.clone();
                self.num_hwthreads = old.num_hwthreads;
            }
            if ours.accelerators.len() < theirs.accelerators.len() {
                ours.accelerators = theirs.accelerators.clone();
            }
        }
        self
    }

    pub fn first_host(&self) -> &str {
        self.resources.first().map_or("", |node| &node.hostname)
    }

    /// The ledger stores it, so the JSON of this type is a format.
    pub fn digest(&self) -> i64 {
        crc32fast::hash(&serde_json::to_vec(self).unwrap_or_default()).into()
    }

    fn by_node<Part>(&self, part: impl Fn(&Resource) -> Part) -> impl Iterator<Item = Part> {
        self.resources.iter().map(part)
    }

    pub fn gpu_ids(&self) -> usize {
        self.by_node(|node| node.accelerators.len()).sum()
    }

    /// Empty if there is none at all.
    pub fn gpu_ids_by_node(&self) -> Vec<Vec<String>> {
        match self.gpu_ids() {
            0 => Vec::new(),
            _ => self.by_node(|node| node.accelerators.clone()).collect(),
        }
    }

    pub fn nodes_with_cpu_ids(&self) -> usize {
        let has_ids = |node: &&Resource| !node.hwthreads.is_empty();
        self.resources.iter().filter(has_ids).count()
    }

    /// Those of our gaps that this record has too.
    pub fn share_of(&self, gaps: Gaps) -> Gaps {
        let has = |gap: &Gap| match gap.concerns_gpus() {
            true => self.gpu_ids() < self.num_acc as usize,
            false => self.nodes_with_cpu_ids() < self.resources.len(),
        };
        gaps.iter().filter(has).collect()
    }

    /// For a running job on one node the API asks its metric store by core, and so finds no GPU.
    pub fn hides_gpu_data_while_running(&self) -> bool {
        self.resources.len() == 1 && self.gpu_ids() > 0
    }

    /// By their names in the API.
    pub fn fields(&self) -> [(&'static str, String); 8] {
        let listed = |part: fn(&Resource) -> String| Vec::from_iter(self.by_node(part)).join(" ");
        let cpus =
            |node: &Resource| Vec::from_iter(node.hwthreads.iter().map(u32::to_string)).join(",");
        [
            ("user", self.user.clone()),
            ("project", self.project.clone()),
            ("partition", self.partition.clone()),
            ("numHwthreads", self.num_hwthreads.to_string()),
            ("numAcc", self.num_acc.to_string()),
            ("hostname", listed(|node| node.hostname.clone())),
            ("hwthreads", listed(cpus)),
            ("accelerators", listed(|node| node.accelerators.join(","))),
        ]
    }
}
