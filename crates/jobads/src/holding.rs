//! The hosts, CPUs and GPUs that a run holds.

use std::collections::{HashMap, HashSet};

use base::{
    config::{MachineAttributes, Settings},
    model::{Cores, Node},
    sys::text::items,
};

use crate::{
    ad::{Attr, Attributes, Names},
    cpu_ids::{self, Habitat, Pinning},
};

const VM_UNIVERSE: i64 = 13;

pub struct Holding {
    pub nodes: Vec<Node>,
    pub cpus: u32,
    pub gpus: u32,
}

/// The attributes for one kind of GPU.
#[derive(Clone, Copy, Debug)]
struct GpuResource {
    assigned: Attr,
    provisioned: Attr,
}

const GPUS: GpuResource = GpuResource {
    assigned: Attr::ASSIGNED_GPUS,
    provisioned: Attr::GPUS,
};

#[derive(Clone, Debug, Default)]
pub struct HoldingRules {
    trusted: MachineAttributes,
    further_gpus: Vec<GpuResource>,
}

/// With its domain.
pub fn host_of(slot: &str) -> &str {
    slot.rsplit('@').next().unwrap_or(slot)
}

fn habitat(ad: &impl Attributes) -> Habitat {
    let images = [
        Attr::DOCKER_IMAGE,
        Attr::CONTAINER_IMAGE,
        Attr::SINGULARITY_IMAGE,
    ];
    Habitat {
        is_in_a_container: images.into_iter().any(|image| ad.text(image).is_some()),
        is_interactive: ad.integer(Attr::IS_INTERACTIVE) == Some(1),
    }
}

/// `addresses` count only if there is one for each name. A card that is divided among jobs may be
/// named several times, and counts once. Returns the number of cards that are new to the node.
pub fn add_gpus(node: &mut Node, names: &str, addresses: &str) -> u32 {
    let before = node.gpus.len();
    let addresses: Vec<&str> = items(addresses).collect();
    let has_addresses =
        addresses.len() == items(names).count() && node.gpu_addresses.len() == before;
    let mut seen: HashSet<String> = node.gpus.iter().cloned().collect();
    for (position, name) in items(names).enumerate() {
        if !seen.insert(name.into()) {
            node.shares_gpus = true;
            continue;
        }
        node.gpus.push(name.into());
        if has_addresses {
            node.gpu_addresses.push(addresses[position].into());
        }
    }
    (node.gpus.len() - before) as u32
}

impl GpuResource {
    /// Returns how many the run has.
    fn add_to(self, node: &mut Node, ad: &impl Attributes, addresses: &str) -> u32 {
        match (ad.count(self.provisioned), ad.text(self.assigned)) {
            (Some(0), _) | (None, None) => 0,
            (Some(count), None) => count,
            (_, Some(names)) => add_gpus(node, &names, addresses),
        }
    }
}

impl HoldingRules {
    pub fn new(settings: &Settings, names: &mut Names) -> Self {
        let resource = |name: &String| GpuResource {
            assigned: names.add_provision(&format!("Assigned{name}")),
            provisioned: names.add_provision(&format!("{name}Provisioned")),
        };
        Self {
            trusted: settings.htcondor.machine_attributes,
            further_gpus: settings
                .htcondor
                .gpu_resources
                .iter()
                .map(resource)
                .collect(),
        }
    }

    pub fn single_slot(&self, ad: &impl Attributes) -> Option<Holding> {
        let slot = ad.text(Attr::HOST)?;
        let mut node = Node {
            host: host_of(&slot).to_owned(),
            ..Node::default()
        };
        let cpus = ad
            .count(Attr::CPUS)
            .or_else(|| ad.count(Attr::REQUEST_CPUS))
            .unwrap_or(1);
        let pinning = Pinning::from_text(&ad.text(Attr::IS_PINNED).unwrap_or_default());
        if self.trusted.cpu_ids
            && let Some(names) = ad.text(Attr::CPU_IDS)
            && ad.integer(Attr::UNIVERSE) != Some(VM_UNIVERSE)
            && pinning.reaches(habitat(ad))
            && !cpu_ids::is_in_slot_zero(&slot)
        {
            node.cores = cpu_ids::processors(&names, cpus).map(Cores::Processors);
        }
        let addresses = ad
            .text(Attr::GPU_ADDRESSES)
            .filter(|_| self.trusted.gpu_addresses);
        let mut gpus = GPUS.add_to(&mut node, ad, &addresses.unwrap_or_default());
        for resource in &self.further_gpus {
            gpus = gpus.saturating_add(resource.add_to(&mut node, ad, ""));
        }
        Some(Holding {
            nodes: vec![node],
            cpus,
            gpus,
        })
    }

    /// A parallel job is never told what it was given, so its request stands in for that.
    pub fn parallel_slots(&self, ad: &impl Attributes) -> Option<Holding> {
        let slots = ad.text(Attr::HOSTS).or_else(|| ad.text(Attr::HOST))?;
        let asks_the_collector = self.trusted != MachineAttributes::default();
        let mut nodes: Vec<Node> = Vec::new();
        let mut positions = HashMap::new();
        for slot in items(&slots) {
            let host = host_of(slot);
            let position = *positions.entry(host).or_insert(nodes.len());
            if position == nodes.len() {
                nodes.push(Node {
                    host: host.into(),
                    ..Node::default()
                });
            }
            if asks_the_collector {
                nodes[position].slots.push(slot.into());
            }
        }
        let total = |attr, each| {
            ad.count(attr)
                .unwrap_or(each)
                .saturating_mul(items(&slots).count() as u32)
        };
        Some(Holding {
            nodes,
            cpus: total(Attr::REQUEST_CPUS, 1),
            gpus: total(Attr::REQUEST_GPUS, 0),
        })
    }
}
