//! A node's cores, from `/sys`.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result};
use base::{model::IndexSet, sys::files};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Core {
    socket: i64,
    /// The numbers of the OS, ascending.
    pub threads: Vec<u32>,
}

/// What HTCondor counts as one CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Thread,
    Core,
}

impl Unit {
    pub fn count(self, cores: &[Core]) -> usize {
        match self {
            Self::Thread => cores.iter().map(|core| core.threads.len()).sum(),
            Self::Core => cores.len(),
        }
    }
}

fn read_list(path: &Path) -> Result<IndexSet> {
    IndexSet::parse(files::read_text(path, 1 << 20)?.trim())
        .with_context(|| format!("in {}", path.display()))
}

/// The cores that are online, by socket. `directory` is like `/sys/devices/system/cpu`.
pub fn cores(directory: &Path) -> Result<Vec<Core>> {
    let mut cores = BTreeSet::new();
    for processor in read_list(&directory.join("online"))?.iter() {
        let topology = directory.join(format!("cpu{processor}/topology"));
        let socket = topology.join("physical_package_id");
        cores.insert(Core {
            socket: files::read_text(&socket, 100)?
                .trim()
                .parse()
                .with_context(|| format!("in {}", socket.display()))?,
            threads: read_list(&topology.join("thread_siblings_list"))?
                .iter()
                .collect(),
        });
    }
    Ok(cores.into_iter().collect())
}

/// The processors that the kernel keeps for others. Not every kernel has the file.
pub fn isolated(directory: &Path) -> IndexSet {
    read_list(&directory.join("isolated")).unwrap_or_default()
}

/// Those on which a process may run, by its cpuset and by its mask.
pub fn allowed_for(process: u32) -> Result<BTreeSet<u32>> {
    let path = format!("/proc/{process}/status");
    let status = files::read_text(Path::new(&path), 1 << 20)?;
    let list = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
        .with_context(|| format!("{path} has no Cpus_allowed_list"))?;
    Ok(IndexSet::parse(list.trim())?.iter().collect())
}

pub fn confine(cores: &mut Vec<Core>, allowed: &BTreeSet<u32>) {
    for core in cores.iter_mut() {
        core.threads.retain(|thread| allowed.contains(thread));
    }
    cores.retain(|core| !core.threads.is_empty());
}
