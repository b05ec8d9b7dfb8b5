//! A Slurm that has only nodes, and what the probe prints on them.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::saved::Site;

pub const GPU: &str = "00000000:41:00.0";
/// Nothing can listen on port 0, so this stands for a server that is not running yet.
pub const NO_SERVER: &str = "http://127.0.0.1:0";

/// One whose Slurm has these nodes and no job.
pub fn site_with_nodes(url: &str, nodes: &[String]) -> Site {
    let site = Site::new(url, "slurm_bin_dir = '.'\ngpu_map = 'map.json'\n");
    site.write("nodes", &nodes.concat());
    site.write("map.json", &json!({"g01": {"1": GPU}}).to_string());
    let script = "#!/bin/sh\ncase \"$*\" in
        *--version*) echo slurm 24.11.5 ;;
        *'show config'*) echo 'ClusterName = lab' ;;
        *'show node'*) cat \"$(dirname \"$0\")/nodes\" ;;
        *--Format*) echo 'JOBID|STATE|' ;;
        esac\n";
    for name in ["scontrol", "squeue"] {
        fs::set_permissions(site.write(name, script), fs::Permissions::from_mode(0o755)).unwrap();
    }
    site
}

pub fn node(host: &str, cores: u32, gpus: u32) -> String {
    format!(
        "NodeName={host} CoresPerSocket={} CPUTot={} Gres=gpu:{gpus} Sockets=2 State=IDLE ThreadsPerCore=2\n",
        cores / 2,
        cores * 2
    )
}

/// Of two sockets, on which the OS numbers the processors in turns.
pub fn probe(host: &str, cores: u32, gpus: u32) -> String {
    let mut line =
        format!("ccsync-probe host={host}.example.org node= model=Some_CPU_ memory=64000000");
    for cpu in 0..2 * cores {
        line += &format!(" cpu={cpu}/{0}/{0}/{1}", cpu % 2, cpu % cores);
    }
    for gpu in (0..gpus).rev() {
        line += &format!(" gpu=0000:{:x}:00.0/nvidia/NVIDIA_A100_", 0x4a + gpu);
    }
    format!("{host}: {line} end={}\n", line.len())
}

/// The probe of a node that `node(host, 4, _)` describes, with further fields.
pub fn probe_with(host: &str, fields: &str) -> String {
    let plain = probe(host, 4, 0);
    let (start, end) = (
        plain.find("ccsync-probe").unwrap(),
        plain.find(" end=").unwrap(),
    );
    let line = format!("{} {fields}", &plain[start..end]);
    format!("{line} end={}\n", line.len())
}

/// Runs `cockpit-config` on the site's own directory.
pub fn configure(site: &Site, probes: &str, flags: &str) -> (i32, String, String) {
    let probes = site.write("probes", probes);
    site.ccsync(&format!(
        "cockpit-config {} --output {} {flags}",
        probes.display(),
        site.0.path().display()
    ))
}

pub fn read(site: &Site, name: &str) -> Value {
    serde_json::from_slice(&fs::read(site.0.path().join(name)).unwrap()).unwrap()
}

pub fn nodes_by_subcluster(site: &Site) -> Value {
    let all = read(site, "cluster.json")["subClusters"].take();
    let all = all.as_array().unwrap().iter();
    all.map(|one| json!([one["name"], one["nodes"]])).collect()
}

/// A made-up `/sys` and `/proc` with one processor, on which the real probe runs.
pub struct MadeUpNode(PathBuf);

impl MadeUpNode {
    pub fn new(root: &Path) -> Self {
        let node = Self(root.into());
        node.write("proc/cpuinfo", "model name\t: Some CPU\n");
        node.write("proc/meminfo", "MemTotal: 64000000 kB\n");
        node.write(
            "sys/devices/system/cpu/cpu0/topology/thread_siblings_list",
            "0\n",
        );
        node.write(
            "sys/devices/system/cpu/cpu0/topology/physical_package_id",
            "0\n",
        );
        node
    }

    pub fn write(&self, name: &str, content: &str) {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// The probe finds it before the machine's own.
    pub fn add_program(&self, name: &str, script: &str) {
        self.write(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(
            self.0.join("bin").join(name),
            fs::Permissions::from_mode(0o755),
        )
        .unwrap();
    }

    /// Its device file is `/dev/nvidia{minor}`.
    pub fn add_nvidia(&self, address: &str, minor: u32) {
        self.write(
            &format!("sys/bus/pci/devices/{address}/class"),
            "0x030200\n",
        );
        self.write(&format!("sys/bus/pci/devices/{address}/vendor"), "0x10de\n");
        let about = format!(
            "Model: \t\t NVIDIA A100\nBus Location: \t {address}\nDevice Minor: \t {minor}\n"
        );
        self.write(
            &format!("proc/driver/nvidia/gpus/{address}/information"),
            &about,
        );
    }

    pub fn add_amd(&self, address: &str, render_file: &str) {
        self.write(
            &format!("sys/bus/pci/devices/{address}/class"),
            "0x120000\n",
        );
        self.write(&format!("sys/bus/pci/devices/{address}/vendor"), "0x1002\n");
        self.write(
            &format!("sys/bus/pci/devices/{address}/drm/{render_file}"),
            "",
        );
    }

    /// The probe as `ccsync` prints it, turned to this node's files.
    pub fn script(&self, ccsync: &str) -> String {
        let root = self.0.display();
        let script = super::sh(&format!("{ccsync} cockpit-config --probe"))
            .replace("/sys/", &format!("{root}/sys/"))
            .replace("/proc/", &format!("{root}/proc/"));
        format!("PATH={root}/bin:$PATH\n{script}\n")
    }

    /// What the probe prints in a job on Slurm's node of this name.
    pub fn probe(&self, ccsync: &str, name: &str) -> String {
        self.write("probe.sh", &self.script(ccsync));
        super::sh(&format!(
            "SLURMD_NODENAME={name} sh <{}/probe.sh",
            self.0.display()
        )) + "\n"
    }
}

/// Inside the rig: four cards, whose device files are numbered against their addresses.
pub fn gpu_node_of_the_rig() -> MadeUpNode {
    let node = MadeUpNode::new(Path::new("/lab/made-up"));
    for minor in 0..4 {
        node.add_nvidia(&format!("0000:4{}:00.0", 3 - minor), minor);
    }
    node
}
