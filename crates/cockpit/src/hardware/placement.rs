//! Translates a run's nodes, cores and GPUs into the names that the metrics have.

use std::collections::HashSet;

use anyhow::{Result, bail};
use base::{
    config::{HostNames, Settings},
    model::{Gap, Gaps, Node, Run, Sharing, pci},
    sys::state_dir,
};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::{map_file::MapFile, topology::Topology};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub hostname: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hwthreads: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accelerators: Vec<String>,
}

/// A run's hardware, in the names that the metrics have.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub num_hwthreads: u32,
    pub num_acc: u32,
    pub resources: Vec<Resource>,
    #[serde(skip)]
    pub gaps: Gaps,
}

impl Placement {
    /// Whether the two have a thread or a GPU in common.
    pub fn meets(&self, other: &Self) -> bool {
        let share = |a: &Resource, b: &Resource| {
            a.hostname == b.hostname
                && (a.hwthreads.iter().any(|id| b.hwthreads.contains(id))
                    || a.accelerators.iter().any(|id| b.accelerators.contains(id)))
        };
        let has_a_part = |ours| other.resources.iter().any(|theirs| share(ours, theirs));
        self.resources.iter().any(has_a_part)
    }
}

#[derive(Default)]
pub struct Hardware {
    map_file: Option<MapFile>,
    patterns: Vec<(Regex, Vec<String>)>,
    /// cc-metric-collector names GPUs by index unless told otherwise, and so does Slurm.
    index_is_id: bool,
    expects_cpus: bool,
    host_names: HostNames,
    pub topology: Option<Topology>,
    warned: HashSet<String>,
    is_silent: bool,
}

impl Hardware {
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::with_map_file(settings, settings.gpu_map.clone().map(MapFile::open))
    }

    /// For the service, whose last good map must outlast a restart.
    pub fn with_lasting_map(settings: &Settings) -> Result<Self> {
        let copy = settings.state_dir.join(state_dir::LAST_GPU_MAP);
        Self::with_map_file(
            settings,
            settings
                .gpu_map
                .clone()
                .map(|path| MapFile::open_with_copy(path, copy)),
        )
    }

    fn with_map_file(settings: &Settings, map_file: Option<MapFile>) -> Result<Self> {
        let has_no_map = map_file.is_none() && settings.gpu_patterns.is_empty();
        Ok(Self {
            map_file,
            patterns: settings.gpu_patterns.clone(),
            index_is_id: has_no_map && settings.origin.names_gpus_by_index(),
            topology: settings
                .topology
                .as_deref()
                .map(Topology::read)
                .transpose()?,
            expects_cpus: settings.expects_cpu_ids(),
            host_names: settings.host_names,
            warned: HashSet::new(),
            is_silent: false,
        })
    }

    /// For one that places the same runs as another.
    pub fn without_warnings(self) -> Self {
        Self {
            is_silent: true,
            ..self
        }
    }

    pub fn reload_map(&mut self) {
        if self.map_file.as_mut().is_some_and(MapFile::reload) {
            self.warned.clear();
        }
    }

    pub fn map_health(&self) -> Result<()> {
        match self.map_file.as_ref().and_then(MapFile::problem) {
            Some(problem) => bail!("{problem}"),
            None => Ok(()),
        }
    }

    pub fn gpu_id<'a>(&'a self, host: &str, gpu: &'a str) -> Option<&'a str> {
        if self.index_is_id {
            // A further GRES has its name in front.
            return gpu.rsplit(':').next();
        }
        if let Some(id) = self
            .map_file
            .as_ref()
            .and_then(|file| file.map().id(host, gpu))
        {
            return Some(id);
        }
        let (_, ids) = self
            .patterns
            .iter()
            .find(|(pattern, _)| pattern.is_match(host))?;
        ids.get(gpu.parse::<usize>().ok()?).map(String::as_str)
    }

    /// The topology's spelling of a PCI address.
    pub fn gpu_at(&self, host: &str, address: &str) -> Option<&str> {
        self.topology
            .as_ref()?
            .of_host(host)?
            .accelerator_at(address)
    }

    pub fn is_whole_node(&self, resource: &Resource) -> bool {
        let kind = self
            .topology
            .as_ref()
            .and_then(|topology| topology.of_host(&resource.hostname));
        kind.is_some_and(|kind| kind.processors() == resource.hwthreads.len())
    }

    pub fn mapped_ids(&self, host: &str) -> impl Iterator<Item = &str> + use<'_> {
        let of_host = self
            .map_file
            .as_ref()
            .and_then(|file| file.map().of_host(host));
        of_host
            .into_iter()
            .flat_map(|gpus| gpus.values().map(String::as_str))
    }

    pub fn host_name<'a>(&self, node: &'a Node) -> &'a str {
        self.host_names.of(node)
    }

    pub fn place(&mut self, run: &Run) -> Placement {
        let mut placement = Placement {
            num_hwthreads: run.cpus,
            num_acc: run.gpus,
            ..Placement::default()
        };
        for node in &run.nodes {
            let accelerators = self.accelerators(node, &mut placement);
            let hwthreads = self.hwthreads(node).unwrap_or_else(|gap| {
                // Without ids ClusterCockpit shows the whole node, which is right for a run that has it.
                if run.sharing != Sharing::Exclusive {
                    placement.gaps.add(gap);
                }
                Vec::new()
            });
            placement.resources.push(Resource {
                hostname: self.host_name(node).into(),
                hwthreads,
                accelerators,
            });
        }
        if run.lacks_details {
            placement.gaps.add(Gap::NoDetails);
        }
        let named_gpus: usize = run.nodes.iter().map(|node| node.gpus.len()).sum();
        if named_gpus < run.gpus as usize {
            placement.gaps.add(Gap::GpusNotTold);
        }
        let threads = || {
            placement
                .resources
                .iter()
                .map(|resource| resource.hwthreads.len() as u32)
        };
        if threads().all(|count| count > 0) {
            placement.num_hwthreads = threads().sum();
        }
        placement
    }

    fn accelerators(&mut self, node: &Node, placement: &mut Placement) -> Vec<String> {
        let host = self.host_name(node);
        let mut ids = Vec::new();
        let mut listed = HashSet::new();
        for (position, gpu) in node.gpus.iter().enumerate() {
            let address = node.gpu_addresses.get(position);
            let mapped = self.gpu_id(host, gpu);
            let both_addresses = mapped
                .and_then(pci::canonical)
                .zip(address.and_then(|address| pci::canonical(address)));
            if both_addresses.is_some_and(|(of_map, of_slot)| of_map != of_slot) {
                placement.gaps.add(Gap::GpuMapContradicted);
                continue;
            }
            match mapped
                .or_else(|| self.gpu_at(host, address?))
                .map(str::to_owned)
            {
                // It is a further slice of a card that is listed already.
                Some(id) if !listed.insert(id.clone()) => {
                    placement.num_acc = placement.num_acc.saturating_sub(1)
                }
                Some(id) => ids.push(id),
                None => {
                    placement.gaps.add(Gap::GpuNotInMap);
                    if !self.is_silent && self.warned.insert(format!("gpu {host}")) {
                        log::warn!(
                            "the GPU map has no entry for GPU {gpu} of node {host}, so that GPU is counted but shows no metrics"
                        );
                    }
                }
            }
        }
        ids
    }

    fn hwthreads(&mut self, node: &Node) -> Result<Vec<u32>, Gap> {
        let Some(cores) = &node.cores else {
            return if self.expects_cpus {
                Err(Gap::CpusNotTold)
            } else {
                Ok(Vec::new())
            };
        };
        let host = self.host_name(node);
        let (gap, cause) = match self
            .topology
            .as_ref()
            .map(|topology| topology.of_host(host))
        {
            None => (
                Gap::NoTopology,
                "no topology is known; slurm-sync takes one with --topology".to_owned(),
            ),
            Some(None) => (
                Gap::NoTopology,
                format!("{host} is in no subcluster of the topology"),
            ),
            Some(Some(kind)) => match kind.hwthreads(cores, node.shape) {
                Ok(threads) => return Ok(threads),
                Err(cause) => (Gap::TopologyDiffers, cause.to_string()),
            },
        };
        if !self.is_silent && !self.warned.contains(&cause) {
            log::warn!("hwthreads are left out, first on {host}: {cause}");
            self.warned.insert(cause);
        }
        Err(gap)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use base::model::Origin;

    fn gpus(hardware: &mut Hardware) -> (u32, Vec<String>) {
        let mut run = crate::testing::run("1", 1);
        (run.nodes[0].gpus, run.gpus) = (["0", "1", "2"].map(String::from).into(), 3);
        hardware.reload_map();
        let mut placement = hardware.place(&run);
        (
            placement.num_acc,
            placement.resources.remove(0).accelerators,
        )
    }

    #[test]
    fn without_a_map_only_slurm_has_ids() {
        let of = |origin| gpus(&mut Hardware::new(&Settings::new(origin, "/".into())).unwrap());
        assert_eq!(
            of(Origin::Slurm),
            (3, vec!["0".into(), "1".into(), "2".into()])
        );
        assert_eq!(of(Origin::Condor { submit_id: 0 }), (3, vec![]));
    }

    #[test]
    fn a_map_that_contradicts_the_slot_gives_a_gap_and_no_id() {
        let addresses = ["00000000:40:00.0", "00000000:41:00.0"].map(String::from);
        let mut hardware = Hardware {
            patterns: vec![(Regex::new("n01").unwrap(), addresses.to_vec())],
            ..Hardware::default()
        };
        let mut run = crate::testing::run("1", 1);
        run.nodes[0].gpus = vec!["0".into(), "1".into()];
        run.nodes[0].gpu_addresses = vec!["0000:40:00.0".into(), "0000:42:00.0".into()];
        let placement = hardware.place(&run);
        assert_eq!(placement.resources[0].accelerators, addresses[..1]);
        assert!(placement.gaps.has(Gap::GpuMapContradicted));
    }

    #[test]
    fn follows_the_file_and_keeps_the_last_good_map() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("map.json");
        let settings = Settings {
            gpu_map: Some(file.clone()),
            ..Settings::new(Origin::Slurm, directory.path().into())
        };
        fs::write(&file, r#"{"n01": ["a"]}"#).unwrap();
        let mut hardware = Hardware::with_lasting_map(&settings).unwrap();
        assert_eq!(
            gpus(&mut hardware),
            (3, vec!["a".into()]),
            "unmapped GPUs count"
        );

        fs::write(&file, r#"{"n01": ["b", "b", "c"]}"#).unwrap();
        let two_cards = (2, vec!["b".into(), "c".into()]);
        assert_eq!(gpus(&mut hardware), two_cards);

        fs::write(&file, r#"{"n01": ["#).unwrap();
        assert_eq!(gpus(&mut hardware), two_cards);
        assert!(
            hardware
                .map_health()
                .unwrap_err()
                .to_string()
                .contains("map.json is not a GPU map: EOF")
        );
        assert_eq!(
            gpus(&mut Hardware::with_lasting_map(&settings).unwrap()),
            two_cards,
            "after a restart"
        );
    }

    #[test]
    fn names_the_cause_of_each_gap() {
        let settings = Settings {
            topology: Some("../../examples/cluster.json".into()),
            gpu_map: Some("../../examples/gpu-map.json".into()),
            ..Settings::new(Origin::Slurm, "/".into())
        };
        let mut hardware = Hardware::new(&settings).unwrap();
        let mut gaps = |host: &str, cores: Option<u32>, gpus: &[&str], sharing| {
            let cores =
                cores.map(|first| base::model::Cores::Threads((first..first + 2).collect()));
            let node = Node {
                host: host.into(),
                cores,
                gpus: gpus.iter().map(|gpu| gpu.to_string()).collect(),
                ..Node::default()
            };
            Vec::from_iter(
                hardware
                    .place(&Run {
                        nodes: vec![node],
                        gpus: 1,
                        sharing,
                        ..Run::default()
                    })
                    .gaps
                    .iter(),
            )
        };
        assert_eq!(gaps("g01", Some(0), &["0"], Sharing::MultiUser), []);
        assert_eq!(
            gaps("g01", None, &[], Sharing::MultiUser),
            [Gap::GpusNotTold, Gap::CpusNotTold]
        );
        assert_eq!(
            gaps("g01", Some(98), &["0"], Sharing::MultiUser),
            [Gap::TopologyDiffers]
        );
        assert_eq!(
            gaps("x", Some(0), &["0"], Sharing::MultiUser),
            [Gap::GpuNotInMap, Gap::NoTopology]
        );
        assert_eq!(gaps("g01", None, &["0"], Sharing::Exclusive), []);
    }

    #[test]
    fn the_adapters_patterns_give_ids_by_index() {
        let mut settings = crate::testing::settings(base::model::Origin::Slurm);
        let hosts = regex_lite::Regex::new("^g0[12]$").unwrap();
        settings.gpu_patterns = vec![(hosts, vec!["A".into(), "B".into()])];
        let hardware = Hardware::new(&settings).unwrap();
        let ids = [("g02", "1"), ("g02", "2"), ("g03", "0")]
            .map(|(host, gpu)| hardware.gpu_id(host, gpu));
        assert_eq!(ids, [Some("B"), None, None]);
    }
}
