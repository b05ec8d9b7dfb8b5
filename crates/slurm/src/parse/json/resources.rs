//! `job_resources`: the nodes and cores of a job, in the old shape of 22.05 and the new one of 24.05.

use std::{collections::BTreeMap, fmt};

use base::model::{Cores, IndexSet, Shape, Sharing};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, Visitor},
};

use super::values::Text;
use crate::{Allocation, parse::gres};

const MAX_SOCKETS: u32 = 1024;

#[derive(PartialEq, Deserialize)]
enum CoreStatus {
    #[serde(rename = "ALLOCATED", alias = "ALLOCATED_AND_IN_USE")]
    #[serde(alias = "allocated", alias = "allocated_and_in_use")]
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

impl NewSocket {
    fn held(&self) -> IndexSet {
        let is_held = |core: &&NewCore| core.status.contains(&CoreStatus::Allocated);
        let held = self.cores.iter().filter(is_held);
        held.map(|core| u32::from(core.index)).collect()
    }
}

impl From<NewNode> for Allocation {
    fn from(NewNode { name, sockets }: NewNode) -> Self {
        let held = sockets.iter().map(NewSocket::held).collect();
        Self {
            cores: Some(Cores::BySocket(held)),
            shape: Some(Shape {
                sockets: sockets.len() as u32,
                cores_per_socket: sockets.first().map_or(0, |one| one.cores.len() as u32),
                threads_per_core: None,
            }),
            ..Self::on(name)
        }
    }
}

impl OldSocket {
    fn held(&self) -> IndexSet {
        let is_held = |(_, status): &(_, &CoreStatus)| **status == CoreStatus::Allocated;
        let held = self.cores.iter().filter(is_held);
        let indices = held.filter_map(|(index, _)| index.parse::<u16>().ok());
        indices.map(u32::from).collect()
    }
}

impl From<OldNode> for Allocation {
    fn from(OldNode { nodename, sockets }: OldNode) -> Self {
        let indices = sockets.keys().filter_map(|index| index.parse().ok());
        let last = indices.filter(|&index| index < MAX_SOCKETS).max();
        let held = |index: u32| sockets.get(&index.to_string()).map(OldSocket::held);
        let up_to = |last| Vec::from_iter((0..=last).map(|index| held(index).unwrap_or_default()));
        Self {
            cores: last.map(up_to).map(Cores::BySocket),
            ..Self::on(nodename)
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
        let nodes = self.nodes;
        let mut all: Vec<Allocation> = match self.allocated_nodes {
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
