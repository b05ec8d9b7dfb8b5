//! `job_resources`: the nodes and cores of a job, in the old shape of 22.05 and the new one of 24.05.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, Visitor},
};

use super::values::Text;
use crate::{
    model::{Cores, IndexSet, Shape, Sharing},
    slurm::{job::Allocation, parse::gres},
};

const MAX_SOCKETS: u32 = 1024;

#[derive(Deserialize)]
enum CoreStatus {
    #[serde(
        rename = "ALLOCATED",
        alias = "allocated",
        alias = "ALLOCATED_AND_IN_USE",
        alias = "allocated_and_in_use"
    )]
    Allocated,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct NewCore {
    index: u16,
    status: Vec<CoreStatus>,
}

#[derive(Deserialize)]
struct NewSocket {
    cores: Vec<NewCore>,
}

#[derive(Deserialize)]
struct NewNode {
    name: String,
    sockets: Vec<NewSocket>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NewNodes {
    whole: bool,
    allocation: Vec<NewNode>,
}

/// `nodes` is a host list in the old shape. Not untagged, which would buffer every core.
struct NewNodesOrList;

impl<'de> Visitor<'de> for NewNodesOrList {
    type Value = NewNodes;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the job's nodes")
    }

    fn visit_str<E>(self, _: &str) -> Result<NewNodes, E> {
        Ok(NewNodes::default())
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<NewNodes, A::Error> {
        NewNodes::deserialize(serde::de::value::MapAccessDeserializer::new(map))
    }
}

fn new_nodes<'de, D: Deserializer<'de>>(source: D) -> Result<NewNodes, D::Error> {
    source.deserialize_any(NewNodesOrList)
}

#[derive(Deserialize)]
struct OldSocket {
    cores: BTreeMap<String, CoreStatus>,
}

#[derive(Deserialize)]
struct OldNode {
    nodename: String,
    sockets: BTreeMap<String, OldSocket>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OldNodes {
    Named(Vec<OldNode>),
    /// 21.08 does not say which node is which.
    Nameless(IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(deserialize_with = "new_nodes")]
    nodes: NewNodes,
    allocated_nodes: Option<OldNodes>,
}

impl From<NewNode> for Allocation {
    fn from(node: NewNode) -> Self {
        let is_held = |core: &&NewCore| {
            core.status
                .iter()
                .any(|status| matches!(status, CoreStatus::Allocated))
        };
        let held = |socket: &NewSocket| {
            socket
                .cores
                .iter()
                .filter(is_held)
                .map(|core| u32::from(core.index))
                .collect()
        };
        let cores_per_socket = node
            .sockets
            .first()
            .map_or(0, |socket| socket.cores.len() as u32);
        let shape = Shape {
            sockets: node.sockets.len() as u32,
            cores_per_socket,
            threads_per_core: None,
        };
        Self {
            cores: Some(Cores::BySocket(node.sockets.iter().map(held).collect())),
            shape: Some(shape),
            host: node.name,
            ..Self::default()
        }
    }
}

impl From<OldNode> for Allocation {
    fn from(node: OldNode) -> Self {
        let held = |socket: &OldSocket| -> IndexSet {
            let held = socket
                .cores
                .iter()
                .filter(|(_, status)| matches!(status, CoreStatus::Allocated));
            held.filter_map(|(index, _)| index.parse::<u16>().ok())
                .map(u32::from)
                .collect()
        };
        let last = node
            .sockets
            .keys()
            .filter_map(|index| index.parse().ok())
            .filter(|&index| index < MAX_SOCKETS)
            .max();
        let sockets = |last: u32| {
            (0..=last)
                .map(|index| {
                    node.sockets
                        .get(&index.to_string())
                        .map(held)
                        .unwrap_or_default()
                })
                .collect()
        };
        Self {
            cores: last.map(sockets).map(Cores::BySocket),
            host: node.nodename.clone(),
            ..Self::default()
        }
    }
}

fn holds_every_core(node: &Allocation) -> bool {
    matches!((&node.cores, node.shape), (Some(Cores::BySocket(sockets)), Some(shape))
        if sockets.iter().all(|cores| cores.count() == shape.cores_per_socket))
}

impl Resources {
    /// `gres_detail` and `shared` are the job's.
    pub fn allocations(
        self,
        gres_detail: &[Text],
        shared: &[String],
    ) -> (Vec<Allocation>, Sharing) {
        let Self {
            nodes,
            allocated_nodes,
        } = self;
        let mut all: Vec<Allocation> = match allocated_nodes {
            Some(OldNodes::Named(nodes)) => nodes.into_iter().map(Allocation::from).collect(),
            _ => nodes.allocation.into_iter().map(Allocation::from).collect(),
        };
        // The strings carry no node names, so they are of use only if there is one for each node.
        if gres_detail.len() == all.len() {
            for (node, detail) in all.iter_mut().zip(gres_detail) {
                node.gpus = gres::parse(&detail.0).unwrap_or_default();
                node.gres = detail.0.as_str().into();
            }
        }
        // 26.05 leaves `shared` empty. There, `whole` is set for every kind of --exclusive.
        let sharing = match shared.first().map(String::as_str) {
            Some("none" | "topo") => Sharing::Exclusive,
            Some("user") => Sharing::SingleUser,
            None if nodes.whole && all.iter().all(holds_every_core) => Sharing::Exclusive,
            None if nodes.whole => Sharing::SingleUser,
            _ => Sharing::MultiUser,
        };
        (all, sharing)
    }
}
