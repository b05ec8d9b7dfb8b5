//! Reads what `probe.sh` has printed, with whatever srun, clush, Ansible or a job has put around it.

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
    /// The collector's index: its place among the node's cards of that vendor, by address.
    pub index: usize,
}

/// What the nodes of one kind have in common. Each group is a list of the OS's processor numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub processor_model: String,
    pub sockets: Vec<Vec<u32>>,
    pub memory_domains: Vec<Vec<u32>>,
    pub cores: Vec<Vec<u32>>,
    /// By address.
    pub gpus: Vec<Gpu>,
    /// The cards that the scheduler does not give out, such as one for a display.
    pub spare_gpus: Vec<Gpu>,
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
    /// The PCI address of the card behind each device file.
    pub addresses_by_file: BTreeMap<String, String>,
    /// In the order in which `slurmd -G` has listed them.
    pub slurms_devices: Vec<SlurmDevice>,
    /// It has an AMD card, and not the library with which the collector reads it.
    pub lacks_rocm: bool,
}

/// One GPU or MIG instance of `gres.conf`.
#[derive(Debug)]
pub struct SlurmDevice {
    pub gres: String,
    pub files: Vec<String>,
}

impl Probe {
    /// The card behind each of Slurm's indices of a GRES, where its device file shows one.
    pub fn cards_in_slurms_order(&self, gres: &str) -> Vec<Option<&Gpu>> {
        let devices = self.slurms_devices.iter();
        devices
            .filter(|device| device.gres == gres)
            .map(|device| self.card_of(device))
            .collect()
    }

    fn card_of(&self, device: &SlurmDevice) -> Option<&Gpu> {
        let mut files = device.files.iter();
        let address = files.find_map(|file| self.addresses_by_file.get(file))?;
        self.kind.gpus.iter().find(|gpu| gpu.address == *address)
    }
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
        index: 0,
    })
}

fn number_by_address(gpus: &mut [Gpu]) {
    gpus.sort();
    let mut counts = BTreeMap::new();
    for gpu in gpus {
        let count = counts.entry(gpu.vendor).or_insert(0);
        gpu.index = *count;
        *count += 1;
    }
}

/// The file, and its card's address.
fn device_file(value: &str) -> Option<(String, String)> {
    let (address, file) = value.split_once(',')?;
    Some((file.into(), pci::canonical(address)?))
}

fn slurm_device(value: &str) -> Option<SlurmDevice> {
    let (gres, files) = value.split_once(',')?;
    Some(SlurmDevice {
        gres: gres.into(),
        files: files.split(',').map(str::to_owned).collect(),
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

/// What stands before ` end=`, if it has the length that follows. Any text may come after that number.
fn whole_fields(line: &str) -> Option<&str> {
    let (fields, rest) = line.split_once(" end=")?;
    let length = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    (length.parse() == Ok(fields.len())).then_some(fields)
}

fn read_line(line: &str) -> Result<Probe> {
    let fields = whole_fields(line).context(
        "its line is damaged: it is cut, wrapped, edited or mixed with another; run the probe there again, and save the line as it is",
    )?;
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
            "device" => {
                let (file, address) = device_file(value).with_context(unreadable)?;
                probe.addresses_by_file.insert(file, address);
            }
            "gres" => probe
                .slurms_devices
                .push(slurm_device(value).with_context(unreadable)?),
            "rocm" => probe.lacks_rocm = value == "missing",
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
    number_by_address(&mut kind.gpus);
    Ok(probe)
}

pub fn is_in(text: &str) -> bool {
    text.contains(MARK)
}

pub fn read(text: &str) -> Result<Vec<Probe>> {
    let mut probes = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        for (start, _) in line.match_indices(MARK) {
            let line = &line[start..];
            let host = line
                .split(' ')
                .find_map(|field| field.strip_prefix("host="));
            let place = || format!("line {number}: the probe of {}", host.unwrap_or("a host"));
            probes.push(read_line(line).with_context(place)?);
        }
    }
    ensure!(
        !probes.is_empty(),
        "it has no line of the probe, which begins with {MARK}"
    );
    Ok(probes)
}
