//! Translates a run's nodes, cores and GPUs into the names that the metrics have.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use regex_lite::Regex;
use serde::Serialize;

use super::{map_file::MapFile, topology::Topology};
use crate::{
    config::Settings,
    model::{Node, Run},
    sys::state_dir,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
}

#[derive(Default)]
pub struct Hardware {
    map_file: Option<MapFile>,
    patterns: Vec<(Regex, Vec<String>)>,
    /// cc-metric-collector names GPUs by index unless told otherwise, and so does Slurm.
    index_is_id: bool,
    pub topology: Option<Topology>,
    warned: HashSet<String>,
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
            warned: HashSet::new(),
        })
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
            return Some(gpu);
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

    pub fn mapped_ids(&self, host: &str) -> impl Iterator<Item = &str> + use<'_> {
        let of_host = self
            .map_file
            .as_ref()
            .and_then(|file| file.map().of_host(host));
        of_host
            .into_iter()
            .flat_map(|gpus| gpus.values().map(String::as_str))
    }

    pub fn place(&mut self, run: &Run) -> Placement {
        let mut num_acc = run.gpus;
        let mut resources = Vec::with_capacity(run.nodes.len());
        for node in &run.nodes {
            let (accelerators, twice) = self.accelerators(node);
            num_acc = num_acc.saturating_sub(twice);
            resources.push(Resource {
                hostname: node.host.clone(),
                hwthreads: self.hwthreads(node),
                accelerators,
            });
        }
        let all_known = resources
            .iter()
            .all(|resource| !resource.hwthreads.is_empty());
        let threads = resources
            .iter()
            .map(|resource| resource.hwthreads.len() as u32);
        Placement {
            num_hwthreads: if all_known { threads.sum() } else { run.cpus },
            num_acc,
            resources,
        }
    }

    /// The ids, and how many GPUs turned out to be a further slice of a card that is listed already.
    fn accelerators(&mut self, node: &Node) -> (Vec<String>, u32) {
        let mut ids = Vec::new();
        let mut twice = 0;
        for gpu in &node.gpus {
            match self.gpu_id(&node.host, gpu).map(str::to_owned) {
                Some(id) if ids.contains(&id) => twice += 1,
                Some(id) => ids.push(id),
                None if self.warned.insert(format!("gpu {}", node.host)) => {
                    log::warn!(
                        "the GPU map has no {gpu} on {}: such GPUs are counted, but show no metrics",
                        node.host
                    );
                }
                None => {}
            }
        }
        (ids, twice)
    }

    fn hwthreads(&mut self, node: &Node) -> Vec<u32> {
        let Some(cores) = &node.cores else {
            return Vec::new();
        };
        let kind = self
            .topology
            .as_ref()
            .context("no topology is known; slurm-sync takes one with --topology")
            .and_then(|topology| {
                topology
                    .of_host(&node.host)
                    .with_context(|| format!("{} is in no subcluster of the topology", node.host))
            });
        kind.and_then(|kind| kind.hwthreads(cores, node.shape))
            .unwrap_or_else(|cause| {
                if self.warned.insert(cause.to_string()) {
                    log::warn!("hwthreads are left out, first on {}: {cause}", node.host);
                }
                Vec::new()
            })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::model::Origin;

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
                .contains("map.json is no GPU map: EOF")
        );
        assert_eq!(
            gpus(&mut Hardware::with_lasting_map(&settings).unwrap()),
            two_cards,
            "after a restart"
        );
    }
}
