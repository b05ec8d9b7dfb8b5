//! `ccsync nodes`

use std::collections::BTreeMap;

use base::{
    exit::Result,
    model::{Amount, Condition, Machine, MachineState},
};
use serde::Serialize;

use super::{Answer, Report, Text, site::Site};

#[derive(Clone, Copy, Default, Serialize)]
struct Share {
    free: u64,
    total: u64,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Room {
    cpus: Share,
    gpus: Share,
    memory_mb: Share,
}

impl Room {
    /// Nothing is free on a machine that takes no jobs.
    fn add(&mut self, machine: &Machine) {
        let is_usable = !matches!(machine.state, MachineState::Down | MachineState::Reserved);
        let add = |share: &mut Share, amount: Amount| {
            share.free += if is_usable {
                amount.total.saturating_sub(amount.used)
            } else {
                0
            };
            share.total += amount.total;
        };
        add(&mut self.cpus, machine.cpus);
        add(&mut self.gpus, machine.gpus);
        add(&mut self.memory_mb, machine.memory_mb);
    }

    fn cells(&self) -> [String; 3] {
        [self.cpus, self.gpus, self.memory_mb]
            .map(|share| format!("{}/{}", share.free, share.total))
    }
}

#[derive(Default, Serialize)]
struct Partition {
    name: String,
    nodes: u32,
    #[serde(flatten)]
    room: Room,
}

#[derive(Serialize)]
struct Node {
    host: String,
    partitions: Vec<String>,
    /// As ClusterCockpit gets it.
    state: &'static str,
    /// The same, but it tells the kinds of `down` apart.
    condition: &'static str,
    reason: Option<String>,
    jobs: u32,
    #[serde(flatten)]
    room: Room,
}

#[derive(Serialize)]
pub struct Nodes {
    partitions: Vec<Partition>,
    nodes: Vec<Node>,
}

pub fn run(site: &Site) -> Result<Answer<Nodes>> {
    let machines = site.own_scheduler()?.machines()?;
    let mut partitions = BTreeMap::new();
    let mut nodes = Vec::new();
    for machine in &machines {
        for name in &machine.partitions {
            let partition = partitions.entry(name).or_insert(Partition {
                name: name.clone(),
                ..Partition::default()
            });
            partition.nodes += 1;
            partition.room.add(machine);
        }
        let mut room = Room::default();
        room.add(machine);
        nodes.push(Node {
            host: machine.host.clone(),
            partitions: machine.partitions.clone(),
            state: machine.state.name(),
            condition: machine
                .condition
                .map_or(machine.state.name(), Condition::name),
            reason: machine.reason.clone(),
            jobs: machine.jobs,
            room,
        });
    }
    let partitions = partitions.into_values().collect();
    Ok(Answer::well(Nodes { partitions, nodes }))
}

impl Report for Nodes {
    fn write(&self, text: &mut Text) {
        let partition_row = |partition: &Partition| {
            let [cpus, gpus, memory] = partition.room.cells();
            [
                partition.name.clone(),
                partition.nodes.to_string(),
                cpus,
                gpus,
                memory,
            ]
        };
        text.table(
            [
                "PARTITION",
                "NODES",
                "FREE CPUS",
                "FREE GPUS",
                "FREE MEMORY (MB)",
            ],
            self.partitions.iter().map(partition_row),
        );
        text.line("");
        let node_row = |node: &Node| {
            let [cpus, gpus, memory] = node.room.cells();
            [
                node.host.clone(),
                node.condition.into(),
                node.jobs.to_string(),
                cpus,
                gpus,
                memory,
                node.partitions.join(","),
                node.reason.clone().unwrap_or_default(),
            ]
        };
        text.table(
            [
                "NODE",
                "STATE",
                "JOBS",
                "FREE CPUS",
                "FREE GPUS",
                "FREE MEMORY (MB)",
                "PARTITIONS",
                "REASON",
            ],
            self.nodes.iter().map(node_row),
        )
    }
}
