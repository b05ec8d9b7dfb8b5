//! The CPU ids, host names and GPUs of Slurm nodes that are out of the ordinary.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until},
    model::Version::V15,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

/// Two memory domains to a socket, whose processors take turns in the numbering of the OS.
const SUB_NUMA: &str =
    "pack:2 group:2 [numa] core:2 pu:2(indexes=0,8,4,12,2,10,6,14,1,9,5,13,3,11,7,15)";

fn write_topology(cores: std::ops::Range<u32>) {
    let threads = |cores: &[u32]| Vec::from_iter(cores.iter().flat_map(|core| [*core, core + 8]));
    let topology = json!({
        "socket": [threads(&[0, 2, 4, 6]), threads(&[1, 3, 5, 7])],
        "memoryDomain": [threads(&[0, 4]), threads(&[2, 6]), threads(&[1, 5]), threads(&[3, 7])],
        "core": Vec::from_iter(cores.map(|core| threads(&[core]))),
    });
    let cluster = json!({"name": "lab", "subClusters": [{"name": "all", "nodes": "*", "topology": topology}]});
    fs::write("/lab/cluster.json", cluster.to_string()).unwrap();
}

/// The processors of the OS to which slurmd has bound the job's one task.
fn bound_processors(node: &str) -> Value {
    let bound = || {
        rig::read(&format!("/lab/log/{node}.log"))
            .lines()
            .rev()
            .find_map(|line| Some(line.split_once("final HW mask for node: 0x")?.1.to_owned()))
    };
    wait_for("the binding", || bound().is_some());
    let mask = u32::from_str_radix(bound().unwrap().trim(), 16).unwrap();
    (0..16).filter(|bit| mask >> bit & 1 == 1).collect()
}

#[test]
fn cores_are_counted_as_slurmd_does_and_not_through_a_flawed_topology() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh(&format!("echo '{SUB_NUMA}' >/lab/topology"));
        cluster::start("plain", "TaskPlugin=task/affinity\nSlurmdDebug=debug");
        write_topology(1..8);
        cluster::configure(&receiver, "topology = '/lab/cluster.json'");
        let sync = cluster::start_sync();
        submit("-w n01 -c4", "600");
        receiver.wait_for_table(&["resources"], json!([[[{"hostname": "n01"}]]]));
        assert!(cluster::sync_log().contains("processor 0 is in a socket and in no core"));

        write_topology(0..8);
        cluster::kill(sync);
        let sync = cluster::start_sync();
        submit("-w n02 -c4", "600");
        wait_for("the second job", || receiver.jobs().len() == 2);
        let hwthreads = &receiver.jobs()[1]["resources"][0]["hwthreads"];
        assert_eq!(
            [hwthreads, &bound_processors("n02")],
            [&json!([0, 4, 8, 12]); 2]
        );
        cluster::kill(sync);
    });
}

#[test]
fn memory_domains_can_count_as_sockets() {
    rig::inside(|| {
        sh(&format!(
            "echo '{SUB_NUMA}' >/lab/topology; echo 127.0.1.1 m01 >>/etc/hosts"
        ));
        let node = "NodeName=m01 Port=17020 CPUs=16 Sockets=4 CoresPerSocket=2 ThreadsPerCore=2\nPartitionName=m Nodes=m01";
        cluster::start(
            "plain",
            &format!(
                "TaskPlugin=task/affinity\nSlurmdDebug=debug\nSlurmdParameters=config_overrides,numa_node_as_socket\n{node}"
            ),
        );
        write_topology(0..8);
        // It spans memory domains, and has processor 0, without which it could not start on a small machine.
        wait_until(submit("-p m -c10", "600"), "RUNNING");
        let start: Value = serde_json::from_str(&sh(
            "slurm-sync --dry-run --once --topology /lab/cluster.json",
        ))
        .unwrap();
        assert_eq!(
            start["body"]["resources"][0]["hwthreads"],
            bound_processors("m01")
        );
    });
}

#[test]
fn a_site_can_send_node_hostname_and_name_further_gres() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh(
            "echo 127.0.1.1 d01 >>/etc/hosts; echo 'NodeName=d01 Name=dcu File=/dev/nvidia[0-3]' >/lab/gres",
        );
        let node = "NodeName=d01 NodeHostname=node01.pool.test NodeAddr=d01 Port=17020 CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=dcu:4";
        cluster::start(
            "plain",
            &format!("GresTypes=gpu,shard,dcu\n{node}\nPartitionName=d Nodes=d01"),
        );
        cluster::configure(&receiver, "");
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("d01 is node01") && report.contains("node_hostname = true"),
            "{report}"
        );

        fs::write(
            "/lab/map.json",
            r#"{"node01": {"dcu:0": "00000000:40:00.0", "dcu:1": "00000000:41:00.0"}}"#,
        )
        .unwrap();
        cluster::configure(&receiver, "node_hostname = true\ngpu_gres = 'dcu'");
        wait_until(submit("-p d --gres=dcu:2", "600"), "RUNNING");
        wait_until(submit("-p d --gres=dcu:1", "0"), "COMPLETED");
        sh("slurm-sync --once --gpu-map /lab/map.json");
        assert_eq!(
            receiver.table(&["numAcc", "resources"]),
            json!([
                [2, [cluster::node("node01", 0..1, &[0, 1])]],
                [1, [cluster::node("node01", 1..2, &[])]]
            ])
        );
        assert!(!try_sh("ccsync check").1.contains("NodeHostname"));
    });
}
