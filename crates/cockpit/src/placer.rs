//! Places runs under a topology that is kept up to date.

use std::path::PathBuf;

use base::{
    config::Settings,
    model::{Node, Run, meta},
    sys::time,
};

use crate::{
    Api, Failure, Setback, Tracked, Transport,
    api::TOPOLOGY_LIFE,
    hardware::{Hardware, Placement, topology::Topology},
};

/// In seconds.
const TOPOLOGY_LIFE_IF_LACKING: i64 = 5;
/// A record is replaced because something has just been fixed.
const TOPOLOGY_LIFE_FOR_A_REPLACEMENT: i64 = 1;

pub struct Placer {
    pub hardware: Hardware,
    /// Without one the topology is the server's.
    file: Option<PathBuf>,
    pub asks_the_server: bool,
    read_at: Option<i64>,
}

impl Placer {
    pub fn new(hardware: Hardware, settings: &Settings) -> Self {
        Self {
            hardware,
            file: settings.topology.clone(),
            asks_the_server: true,
            read_at: None,
        }
    }

    /// A run waits for the topology if it needs it.
    pub fn place<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        entry: &Tracked,
        now: i64,
    ) -> Result<Placement, Failure> {
        if let Some(life) = self.life_for(entry)
            && !time::is_recent(self.read_at, life, now)
        {
            self.read_topology(api, life, now)?;
            self.read_at = Some(now);
        }
        Ok(self.hardware.place(&entry.run))
    }

    /// How old a topology may be for this run. `None` if it needs none.
    fn life_for(&self, entry: &Tracked) -> Option<i64> {
        let needs_it = |node: &&Node| node.cores.is_some() || !node.gpu_addresses.is_empty();
        let mut needing = entry.run.nodes.iter().filter(needs_it).peekable();
        needing.peek()?;
        let topology = self.hardware.topology.as_ref();
        let find = |node| topology?.of_host(self.hardware.host_name(node));
        Some(if entry.delivery.is_replacing() {
            TOPOLOGY_LIFE_FOR_A_REPLACEMENT
        } else if needing.all(|node| find(node).is_some()) {
            TOPOLOGY_LIFE
        } else {
            TOPOLOGY_LIFE_IF_LACKING
        })
    }

    /// One that cannot be used leaves the last good one in place.
    fn read_topology<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        life: i64,
        now: i64,
    ) -> Result<(), Failure> {
        let read = match &self.file {
            Some(path) => Topology::read(path),
            None if !self.asks_the_server => return Ok(()),
            None => match api.topology_younger_than(life, now) {
                Ok(topology) => Ok(Topology::clone(&topology)),
                Err(unusable @ Failure::Later(Setback::UnusableTopology, _)) => {
                    Err(unusable.into())
                }
                Err(failure) => return Err(failure),
            },
        };
        match read {
            Ok(topology) => self.hardware.topology = Some(topology),
            Err(cause) => log::warn!("{cause:#}"),
        }
        Ok(())
    }
}

/// Leaves out the script, and the ids of whole nodes, which show the same without.
pub fn slim_down(run: &mut Run, placement: &mut Placement, hardware: &Hardware) {
    run.meta.retain(|(key, _)| key != meta::JOB_SCRIPT);
    for resource in &mut placement.resources {
        if hardware.is_whole_node(resource) {
            resource.hwthreads.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use base::model::{Cores, Fact, Origin};

    use super::*;
    use crate::testing::{
        self, Server,
        model::{CLUSTER_JSON, Version},
    };

    #[test]
    fn a_changed_topology_file_is_picked_up_within_a_minute() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, CLUSTER_JSON).unwrap();
        let mut settings = testing::settings(Origin::Slurm);
        settings.topology = Some(file.path().into());
        let mut run = testing::run("1", 100);
        run.nodes[0].cores = Some(Cores::Processors([0].into_iter().collect()));
        let mut ledger = testing::ledger();
        testing::record(&mut ledger, &[Fact::ran(run, None, false)], 100);
        let entry = ledger.tracked(1).unwrap().unwrap();
        let mut placer = Placer::new(Hardware::new(&settings).unwrap(), &settings);
        let mut cluster_at = |now| {
            placer
                .place(&mut Server::new(Version::V15).api(), &entry, now)
                .unwrap();
            placer.hardware.topology.as_ref().unwrap().cluster.clone()
        };

        assert_eq!(cluster_at(100), "lab");
        fs::write(&file, CLUSTER_JSON.replace("\"lab\"", "\"fixed\"")).unwrap();
        assert_eq!([cluster_at(130), cluster_at(160)], ["lab", "fixed"]);
    }
}
