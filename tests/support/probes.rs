//! A Slurm that has only nodes, and what the probe prints on them.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::saved::Site;

pub const GPU: &str = "00000000:41:00.0";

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
