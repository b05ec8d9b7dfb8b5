//! A cluster's nodes as ClusterCockpit describes them, and the OS numbers of allocated cores.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use base::{
    model::{Cores, IndexSet, Shape, hostlist, pci},
    sys::files,
};
use serde::Deserialize;

/// A `cluster.json`, or an entry of `/api/clusters/`.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDescription {
    pub name: String,
    #[serde(default)]
    pub metric_config: Vec<Metric>,
    sub_clusters: Vec<SubCluster>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metric {
    pub name: String,
    /// `node`, `hwthread`, `accelerator` and more.
    pub scope: String,
    /// How a node's figure follows from those of its parts: `avg` or `sum`.
    pub aggregation: String,
    /// In seconds.
    pub timestep: i64,
}

#[derive(Clone, Debug, Deserialize)]
struct SubCluster {
    name: String,
    nodes: String,
    topology: Layout,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layout {
    memory_domain: Option<Vec<Vec<u32>>>,
    socket: Option<Vec<Vec<u32>>>,
    core: Option<Vec<Vec<u32>>>,
    accelerators: Option<Vec<Accelerator>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Accelerator {
    id: String,
}

/// The nodes of one subcluster.
#[derive(Clone, Debug)]
pub struct NodeKind {
    pub name: String,
    pub accelerators: Vec<String>,
    /// OS processor numbers by socket, core and thread.
    sockets: Vec<Vec<Vec<u32>>>,
    /// How the topology contradicts itself. Counting through it would then give wrong ids.
    flaw: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Topology {
    pub cluster: String,
    pub metrics: Vec<Metric>,
    kinds: Vec<NodeKind>,
    hosts: HashMap<String, usize>,
    /// The first subcluster has `*` for its nodes.
    first_takes_the_rest: bool,
}

impl Topology {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, 64 << 20)?;
        let parse = || Self::new(base::sys::text::parse_json(&text)?);
        parse().with_context(|| format!("{} is not a cluster.json", path.display()))
    }

    pub fn new(cluster: ClusterDescription) -> Result<Self> {
        let first_takes_the_rest = cluster
            .sub_clusters
            .first()
            .is_some_and(|first| first.nodes.trim() == "*");
        let mut kinds = Vec::new();
        let mut hosts = HashMap::new();
        for SubCluster {
            name,
            nodes,
            topology,
        } in cluster.sub_clusters
        {
            for host in hostlist::expand(&nodes).with_context(|| format!("in subcluster {name}"))? {
                hosts.entry(host).or_insert(kinds.len());
            }
            kinds.push(NodeKind::new(name, topology));
        }
        hosts.remove("*");
        Ok(Self {
            cluster: cluster.name,
            metrics: cluster.metric_config,
            kinds,
            hosts,
            first_takes_the_rest,
        })
    }

    pub fn of_host(&self, host: &str) -> Option<&NodeKind> {
        match self.hosts.get(host) {
            Some(&kind) => self.kinds.get(kind),
            None if self.first_takes_the_rest => self.kinds.first(),
            None => None,
        }
    }

    /// The hosts that a subcluster names.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.keys().map(String::as_str)
    }
}

impl Layout {
    fn flaw(&self) -> Option<String> {
        let mut in_sockets = HashSet::new();
        let mut in_cores = HashSet::new();
        for (groups, seen, noun) in [
            (&self.socket, &mut in_sockets, "sockets"),
            (&self.core, &mut in_cores, "cores"),
        ] {
            if let Some(twice) = groups
                .iter()
                .flatten()
                .flatten()
                .find(|&&processor| !seen.insert(processor))
            {
                return Some(format!("processor {twice} is in two {noun}"));
            }
        }
        match (
            in_sockets.difference(&in_cores).min(),
            in_cores.difference(&in_sockets).min(),
        ) {
            (Some(processor), _) => Some(format!(
                "processor {processor} is in a socket and in no core"
            )),
            (_, Some(processor)) => Some(format!(
                "processor {processor} is in a core and in no socket"
            )),
            (None, None) => None,
        }
    }
}

impl NodeKind {
    /// Slurm counts as hwloc does: sockets, memory domains, cores and threads each by their lowest OS number.
    fn new(name: String, layout: Layout) -> Self {
        let flaw = layout.flaw();
        let mut cores = layout.core.unwrap_or_default();
        cores.iter_mut().for_each(|threads| threads.sort_unstable());
        let domains = layout.memory_domain.unwrap_or_default();
        let start_of_domain = |thread: &u32| {
            domains
                .iter()
                .find(|domain| domain.contains(thread))?
                .iter()
                .min()
                .copied()
        };
        cores.sort_by_cached_key(|threads| {
            (threads.first().and_then(start_of_domain), threads.clone())
        });
        let cores_of = |socket: Vec<u32>| -> Vec<Vec<u32>> {
            cores
                .iter()
                .filter(|threads| threads.first().is_some_and(|first| socket.contains(first)))
                .cloned()
                .collect()
        };
        let mut sockets: Vec<_> = layout.socket.into_iter().flatten().map(cores_of).collect();
        sockets.sort();
        let accelerators = layout
            .accelerators
            .into_iter()
            .flatten()
            .map(|accelerator| accelerator.id)
            .collect();
        Self {
            name,
            accelerators,
            sockets,
            flaw,
        }
    }

    /// With `l3cache_as_socket` or `numa_node_as_socket`, Slurm cuts each socket into several, and keeps the order.
    fn sockets_for(&self, shape: Option<Shape>) -> Vec<&[Vec<u32>]> {
        let cores = shape.map_or(0, |shape| shape.cores_per_socket as usize);
        if cores > 0 && self.sockets.iter().all(|socket| socket.len() % cores == 0) {
            self.sockets
                .iter()
                .flat_map(|socket| socket.chunks(cores))
                .collect()
        } else {
            self.sockets.iter().map(Vec::as_slice).collect()
        }
    }

    /// Whether these processors are some, but not all, of a core's threads.
    pub fn splits_a_core(&self, processors: &[u32]) -> bool {
        self.sockets.iter().flatten().any(|threads| {
            let held = threads.iter().filter(|thread| processors.contains(thread));
            (1..threads.len()).contains(&held.count())
        })
    }

    fn check_itself(&self) -> Result<()> {
        match &self.flaw {
            Some(flaw) => bail!("in subcluster {}, {flaw}", self.name),
            None => Ok(()),
        }
    }

    /// By default Slurm leaves out a hybrid processor's E-cores, which have fewer threads than the others.
    fn as_scheduled(&self, shape: Option<Shape>) -> Cow<'_, Self> {
        let cores = || self.sockets.iter().flatten();
        let most_threads = cores().map(Vec::len).max().unwrap_or(0);
        let large_cores = cores().filter(|core| core.len() == most_threads).count();
        let scheduled = shape.map(|shape| shape.sockets as usize * shape.cores_per_socket as usize);
        if large_cores == cores().count() || scheduled != Some(large_cores) {
            return Cow::Borrowed(self);
        }
        let mut kind = self.clone();
        for socket in &mut kind.sockets {
            socket.retain(|core| core.len() == most_threads);
        }
        Cow::Owned(kind)
    }

    pub fn agrees_with(&self, shape: Shape) -> Result<()> {
        self.as_scheduled(Some(shape)).has_shape(shape)
    }

    fn has_shape(&self, shape: Shape) -> Result<()> {
        self.check_itself()?;
        let sockets = self.sockets_for(Some(shape));
        let first_socket = self.sockets.first();
        let cores = first_socket.map_or(0, Vec::len);
        let threads = first_socket
            .and_then(|cores| cores.first())
            .map_or(0, Vec::len);
        let expected_threads = shape
            .threads_per_core
            .map_or(threads, |threads| threads as usize);
        let fits = |cores: &&[Vec<u32>]| {
            cores.len() == shape.cores_per_socket as usize
                && cores.iter().all(|core| core.len() == expected_threads)
        };
        ensure!(
            sockets.len() == shape.sockets as usize && sockets.iter().all(fits),
            "subcluster {} has {} sockets x {cores} cores x {threads} threads, but the scheduler has {} x {} x {expected_threads}",
            self.name,
            self.sockets.len(),
            shape.sockets,
            shape.cores_per_socket,
        );
        Ok(())
    }

    /// The processors of each.
    pub fn cores(&self) -> impl Iterator<Item = &Vec<u32>> {
        self.sockets.iter().flatten()
    }

    pub fn threads_per_core(&self) -> u32 {
        self.sockets
            .iter()
            .flatten()
            .map(Vec::len)
            .max()
            .unwrap_or(1) as u32
    }

    pub fn processors(&self) -> usize {
        self.sockets.iter().flatten().map(Vec::len).sum()
    }

    pub fn accelerator_at(&self, address: &str) -> Option<&str> {
        let wanted = Some(pci::canonical(address)?);
        let found = self
            .accelerators
            .iter()
            .find(|id| pci::canonical(id) == wanted);
        found.map(String::as_str)
    }

    fn known_processors(&self, processors: &IndexSet) -> Result<Vec<u32>> {
        let known: HashSet<u32> = self.sockets.iter().flatten().flatten().copied().collect();
        match processors
            .iter()
            .find(|processor| !known.contains(processor))
        {
            Some(unknown) => bail!("subcluster {} has no processor {unknown}", self.name),
            None => Ok(processors.iter().collect()),
        }
    }

    /// All threads of the allocated cores, ascending.
    pub fn hwthreads(&self, cores: &Cores, shape: Option<Shape>) -> Result<Vec<u32>> {
        self.as_scheduled(shape).threads_of(cores, shape)
    }

    fn threads_of(&self, cores: &Cores, shape: Option<Shape>) -> Result<Vec<u32>> {
        if let Some(shape) = shape {
            self.has_shape(shape)?;
        }
        let own_sockets = &self.sockets_for(shape);
        let found: Option<Vec<&Vec<u32>>> = match cores {
            Cores::Processors(processors) => return self.known_processors(processors),
            Cores::Threads(ids) => {
                let by_id: Vec<&Vec<u32>> = self
                    .sockets
                    .iter()
                    .flatten()
                    .flat_map(|core| core.iter().map(move |_| core))
                    .collect();
                ids.iter()
                    .map(|id| by_id.get(id as usize).copied())
                    .collect()
            }
            Cores::BySocket(sockets) => (sockets.iter().enumerate())
                .flat_map(|(socket, cores)| {
                    cores
                        .iter()
                        .map(move |core| own_sockets.get(socket)?.get(core as usize))
                })
                .collect(),
        };
        self.check_itself()?;
        let found = found.with_context(|| {
            format!(
                "subcluster {} has fewer cores than the scheduler gives out",
                self.name
            )
        })?;
        let mut threads: Vec<u32> = found.into_iter().flatten().copied().collect();
        threads.sort_unstable();
        threads.dedup();
        // Slurm prints every thread of a core, so more than it printed means another thread count.
        let same_count =
            !matches!(cores, Cores::Threads(ids) if ids.count() as usize != threads.len());
        ensure!(
            same_count,
            "subcluster {} has more threads to a core than the scheduler",
            self.name
        );
        Ok(threads)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    fn kind(socket: Value, core: Value) -> NodeKind {
        NodeKind::new(
            "k".into(),
            serde_json::from_value(json!({"socket": socket, "core": core})).unwrap(),
        )
    }

    fn set(text: &str) -> IndexSet {
        IndexSet::parse(text).unwrap()
    }

    #[test]
    fn leaves_e_cores_out_where_slurm_does() {
        let hybrid = kind(
            json!([[0, 1, 2, 3, 4, 5]]),
            json!([[0], [1], [2, 3], [4, 5]]),
        );
        let shape = |cores_per_socket| Shape {
            sockets: 1,
            cores_per_socket,
            threads_per_core: Some(2),
        };
        assert!(hybrid.agrees_with(shape(2)).is_ok());
        assert!(hybrid.agrees_with(shape(3)).is_err());
        let second_core = Cores::Threads(set("2-3"));
        assert_eq!(
            hybrid.hwthreads(&second_core, Some(shape(2))).unwrap(),
            [4, 5]
        );
    }

    #[test]
    fn follows_each_numbering() {
        for (kind, expected) in [
            (
                kind(
                    json!([[0, 1, 4, 5], [2, 3, 6, 7]]),
                    json!([[0, 4], [1, 5], [2, 6], [3, 7]]),
                ),
                [1, 2, 5, 6],
            ),
            (
                kind(
                    json!([[0, 1, 2, 3], [4, 5, 6, 7]]),
                    json!([[0, 1], [2, 3], [4, 5], [6, 7]]),
                ),
                [2, 3, 4, 5],
            ),
            (
                kind(
                    json!([[1, 3, 5, 7], [0, 2, 4, 6]]),
                    json!([[7, 3], [0, 4], [1, 5], [2, 6]]),
                ),
                [1, 2, 5, 6],
            ),
        ] {
            assert_eq!(
                kind.hwthreads(&Cores::Threads(set("2-5")), None).unwrap(),
                expected
            );
            assert_eq!(
                kind.hwthreads(&Cores::BySocket(vec![set("1"), set("0")]), None)
                    .unwrap(),
                expected
            );
        }
        let interleaved = kind(json!([[0, 2], [1, 3]]), json!([[0], [1], [2], [3]]));
        assert_eq!(
            interleaved
                .hwthreads(&Cores::Threads(set("0-1")), None)
                .unwrap(),
            [0, 2]
        );
    }

    #[test]
    fn notices_disagreement() {
        let kind = kind(json!([[0, 1, 2, 3]]), json!([[0, 2], [1, 3]]));
        let error = |ids, shape| {
            kind.hwthreads(&Cores::Threads(set(ids)), shape)
                .unwrap_err()
                .to_string()
        };
        let shape = Shape {
            sockets: 1,
            cores_per_socket: 4,
            threads_per_core: Some(1),
        };
        assert_eq!(
            error("0-1", Some(shape)),
            "subcluster k has 1 sockets x 2 cores x 2 threads, but the scheduler has 1 x 4 x 1"
        );
        assert!(error("4-5", None).contains("fewer cores"));
        assert!(error("0", None).contains("more threads"));
    }

    #[test]
    fn counts_memory_domain_by_memory_domain_also_where_slurm_calls_them_sockets() {
        let layout = json!({
        "socket": [[0, 2, 4, 6], [1, 3, 5, 7]], "memoryDomain": [[2, 6], [0, 4], [1, 5], [3, 7]], "core": [[0], [1], [2], [3], [4], [5], [6], [7]],
        });
        let kind = NodeKind::new("k".into(), serde_json::from_value(layout).unwrap());
        let cut = Shape {
            sockets: 4,
            cores_per_socket: 2,
            threads_per_core: Some(1),
        };
        assert_eq!(
            kind.hwthreads(&Cores::Threads(set("0-1")), None).unwrap(),
            [0, 4]
        );
        assert_eq!(
            kind.hwthreads(&Cores::Threads(set("3-4")), Some(cut))
                .unwrap(),
            [1, 6]
        );
        assert_eq!(
            kind.hwthreads(
                &Cores::BySocket(vec![set(""), set("1"), set("0")]),
                Some(cut)
            )
            .unwrap(),
            [1, 6]
        );
    }

    #[test]
    fn does_not_count_through_a_topology_that_contradicts_itself() {
        for (cores, flaw) in [
            (
                json!([[0], [2], [3]]),
                "processor 1 is in a socket and in no core",
            ),
            (
                json!([[0], [1], [1], [2], [3]]),
                "processor 1 is in two cores",
            ),
            (
                json!([[0], [1], [2], [3], [4]]),
                "processor 4 is in a core and in no socket",
            ),
        ] {
            let refusal = kind(json!([[0, 1, 2, 3]]), cores)
                .hwthreads(&Cores::Threads(set("1")), None)
                .unwrap_err();
            assert_eq!(refusal.to_string(), format!("in subcluster k, {flaw}"));
        }
    }
}
