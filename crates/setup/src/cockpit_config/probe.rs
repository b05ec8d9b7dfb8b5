//! Reads what `probe.sh` has printed, with whatever srun, clush or a job has put around it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base::{model::pci, sys::text::excerpt};

pub const SCRIPT: &str = include_str!("probe.sh");
const MARK: &str = "ccsync-probe ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vendor {
    Nvidia,
    Amd,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpu {
    pub address: String,
    pub vendor: Vendor,
    pub model: String,
}

/// What the nodes of one kind have in common. Each group is a list of the OS's processor numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub processor_model: String,
    pub sockets: Vec<Vec<u32>>,
    pub memory_domains: Vec<Vec<u32>>,
    pub cores: Vec<Vec<u32>>,
    /// By address, as the collector counts them.
    pub gpus: Vec<Gpu>,
}

impl Kind {
    pub fn processors(&self) -> Vec<u32> {
        let mut all = self.sockets.concat();
        all.sort_unstable();
        all
    }
}

#[derive(Debug, Default)]
pub struct Probe {
    /// As the OS has it.
    pub host: String,
    /// Slurm's name for it, if the probe ran in a job.
    pub node: String,
    pub memory_kb: u64,
    pub kind: Kind,
}

fn spaced(word: &str) -> String {
    word.replace('_', " ").trim().into()
}

fn gpu(value: &str) -> Option<Gpu> {
    let [address, vendor, model] = Vec::from_iter(value.split('/'))[..] else {
        return None;
    };
    Some(Gpu {
        address: pci::canonical(address)?,
        vendor: if vendor == "amd" {
            Vendor::Amd
        } else {
            Vendor::Nvidia
        },
        model: spaced(model),
    })
}

/// Its number, socket, memory domain, and the first thread of its core.
fn processor(value: &str) -> Option<(u32, [i64; 3])> {
    let mut numbers = value.split('/');
    let number = numbers.next()?.parse().ok()?;
    let mut next = || numbers.next()?.parse().ok();
    Some((number, [next()?, next()?, next()?]))
}

fn grouped(processors: &BTreeMap<u32, [i64; 3]>, level: usize) -> Vec<Vec<u32>> {
    let mut groups: BTreeMap<i64, Vec<u32>> = BTreeMap::new();
    for (&number, places) in processors {
        groups.entry(places[level]).or_default().push(number);
    }
    groups.into_values().collect()
}

fn read_line(line: &str) -> Result<Probe> {
    let whole = line.trim_end().rsplit_once(" end=");
    let (fields, _) = whole
        .filter(|(fields, length)| length.parse() == Ok(fields.len()))
        .context("its line is torn; run the probe there again")?;
    let mut probe = Probe::default();
    let mut processors = BTreeMap::new();
    for (key, value) in fields.split(' ').filter_map(|field| field.split_once('=')) {
        let unreadable = || format!("its {key} cannot be {}", excerpt(value));
        match key {
            "host" => probe.host = value.into(),
            "node" => probe.node = value.into(),
            "model" => probe.kind.processor_model = spaced(value),
            "memory" => probe.memory_kb = value.parse().with_context(unreadable)?,
            "cpu" => processors.extend([processor(value).with_context(unreadable)?]),
            "gpu" => probe.kind.gpus.push(gpu(value).with_context(unreadable)?),
            _ => {}
        }
    }
    ensure!(
        !processors.is_empty(),
        "it has seen no processor; run the probe where /sys is mounted"
    );
    let kind = &mut probe.kind;
    [kind.sockets, kind.memory_domains, kind.cores] =
        [0, 1, 2].map(|level| grouped(&processors, level));
    kind.gpus.sort();
    Ok(probe)
}

pub fn read(text: &str) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let Some(start) = line.find(MARK) else {
            continue;
        };
        let line = &line[start..];
        let host = line
            .split(' ')
            .find_map(|field| field.strip_prefix("host="));
        let place = || format!("line {number}: the probe of {}", host.unwrap_or("a host"));
        probes.push(read_line(line).with_context(place)?);
    }
    ensure!(
        !probes.is_empty(),
        "it has no line of the probe, which begins with {MARK}"
    );
    Ok(probes)
}
