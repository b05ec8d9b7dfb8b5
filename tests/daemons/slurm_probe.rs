//! The start page's way to run the probe, and the GPU map that follows from a real `slurmd -G`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster, model::Version::V15, probes, receiver::Receiver, rig, sh, try_sh};

#[test]
fn the_probe_runs_across_partitions_and_shows_slurms_order() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "");
        // Slurm's types are in the order of slurm.conf, so g03 now counts its files as 2, 3, 0 and 1.
        sh(r"sed -i '/g03/{s/0-1/x/; s/2-3/0-1/; s/\[x/[2-3/}' /etc/slurm/gres.conf");
        fs::write(
            "/lab/probe.sh",
            probes::gpu_node_of_the_rig().script("ccsync"),
        )
        .unwrap();

        let page = rig::read("/project/docs/start-slurm.md");
        let (start, end) = (
            page.find("sinfo ").unwrap(),
            page.find("ccsync cockpit-config probes").unwrap(),
        );
        sh(&format!(
            "cd /lab\n{}",
            page[start..end].replace("n01,g01", "n01,g01,g03")
        ));
        assert_eq!(rig::read("/lab/probes").lines().count(), 3);

        let (code, map, notes) = try_sh("ccsync gpu-map /lab/probes");
        let cards = |buses: [u32; 4]| {
            let [a, b, c, d] = buses.map(|bus| format!("00000000:{bus}:00.0"));
            json!({"0": a, "1": b, "2": c, "3": d})
        };
        assert_eq!(
            serde_json::from_str::<Value>(&map).ok(),
            Some(json!({"g01": cards([43, 42, 41, 40]), "g03": cards([41, 40, 43, 42])})),
            "{notes}"
        );
        assert!(code == 1 && notes.contains("0 on g02"), "{notes}");
    });
}
