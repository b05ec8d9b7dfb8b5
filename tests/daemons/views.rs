//! What the operator's commands and the node reports show of real schedulers.

use serde_json::{Value, json};

use crate::support::{
    cluster, json_list, model::Version, pool, receiver::Receiver, rig, sh, try_sh, wait_for,
};

const MAP: &str = include_str!("../../examples/gpu-map.json");

fn json_of(command: &str) -> Value {
    serde_json::from_str(&sh(command)).unwrap()
}

/// Waits for a report that has this state for this node.
fn wait_for_node_state(
    receiver: &Receiver,
    host: &str,
    state: &str,
    [cpus, memory, gpus, jobs]: [u32; 4],
) {
    let node = json!({"hostname": host, "states": [state], "cpusAllocated": cpus, "memoryAllocated": memory, "gpusAllocated": gpus, "jobsRunning": jobs});
    let is_reported = || {
        receiver
            .posted("nodestate/")
            .last()
            .is_some_and(|report| report["nodes"].as_array().unwrap().contains(&node))
    };
    wait_for(&node.to_string(), is_reported);
}

fn gpu_states(host: &str) -> Vec<String> {
    let gpus = json_list(&sh("ccsync gpus --json"))
        .into_iter()
        .filter(|gpu| gpu["host"] == host);
    gpus.map(|gpu| {
        format!("{} {} {}", gpu["id"], gpu["state"], gpu["runs"][0]["user"]).replace('"', "")
    })
    .collect()
}

#[test]
fn of_a_pool() {
    rig::inside(|| {
        let receiver = Receiver::exactly(Version::V15);
        pool::start(&format!(
            "{}CCSYNC_NODE_STATE_INTERVAL = 1\nCCSYNC_METRICS_FILE = /lab/ccsync.prom",
            pool::knobs(&receiver)
        ));
        let expected: Value = serde_json::from_str(MAP).unwrap();
        assert_eq!(
            json_of("ccsync gpu-map"),
            json!({"node01": expected["node01"]})
        );
        sh(
            "condor_status -json >/lab/slots.json; ccsync gpu-map /lab/slots.json --output /lab/map.json",
        );
        assert_eq!(
            json_of("cat /lab/map.json"),
            json!({"node01.pool.test": expected["node01"]})
        );

        pool::submit(
            "arguments = 600; request_gpus = 1; request_cpus = 3; request_memory = 256; queue 2",
        );
        wait_for_node_state(&receiver, "node01", "mixed", [6, 512, 2, 2]);
        wait_for("both runs", || receiver.jobs().len() == 2);
        let gpus = [
            "00000000:40:00.0 held alice",
            "00000000:41:00.0 held alice",
            "00000000:42:00.0 free null",
            "00000000:43:00.0 free null",
        ];
        assert_eq!(gpu_states("node01"), gpus);
        let room = json!({"name": "main", "nodes": 1, "cpus": {"free": 10, "total": 16}, "gpus": {"free": 2, "total": 4}, "memoryMb": {"free": 32256, "total": 32768}});
        assert_eq!(json_of("ccsync nodes --json")["partitions"], json!([room]));
        wait_for("a healthy status", || {
            let status: Value = serde_json::from_str(&try_sh("ccsync status --json").1).unwrap();
            json!([status["alive"], status["running"], status["problems"]]) == json!([true, 2, []])
        });
        wait_for("the metrics", || {
            rig::read("/lab/ccsync.prom")
                .contains("\nccsync_running_runs{scheduler=\"htcondor\"} 2\n")
        });
        println!(
            "{}",
            sh("for command in check status nodes gpus jobs usage; do ccsync $command; done")
        );

        sh("condor_rm -all; condor_drain node01.pool.test");
        wait_for_node_state(&receiver, "node01", "down", [0; 4]);
    });
}

#[test]
fn of_a_slurm_cluster() {
    rig::inside(|| {
        let receiver = Receiver::exactly(Version::V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "node_state_interval = 1\nignore_hosts = 's01'");
        let (code, map, notes) = try_sh("ccsync gpu-map");
        assert!(
            code == 1
                && map.is_empty()
                && notes.contains("31 GPUs could not be placed")
                && notes.contains("--probe"),
            "{notes}"
        );

        let sync = cluster::start_sync();
        for options in [
            "-w g01 --gres=gpu:2 -c4",
            "-w g01 --gres=gpu:1",
            "-w g05 --gres=shard:1",
            "-w g05 --gres=shard:1",
        ] {
            cluster::wait_until_recorded(cluster::submit(&format!("-p gpu {options}"), "600"), 1);
        }
        sh("scontrol update NodeName=n01 State=drain Reason='CPUAlloc=9 State=IDLE'");
        wait_for_node_state(&receiver, "g01", "mixed", [6, 600, 3, 2]);
        wait_for_node_state(&receiver, "n01", "down", [0; 4]);
        assert_eq!(
            receiver.posted("nodestate/")[0]["nodes"]
                .as_array()
                .unwrap()
                .len(),
            13
        );
        assert_eq!(
            gpu_states("g01")[2..],
            ["00000000:42:00.0 held alice", "00000000:43:00.0 free null"]
        );
        assert_eq!(gpu_states("g05")[0], "00000000:40:00.0 shared alice");
        let partitions = &json_of("ccsync nodes --json")["partitions"];
        assert_eq!(
            (&partitions[0]["cpus"], &partitions[1]["gpus"]),
            (
                &json!({"free": 64, "total": 80}),
                &json!({"free": 27, "total": 31})
            )
        );
        println!(
            "{}",
            sh("for command in check status nodes gpus jobs usage; do ccsync $command; done")
        );
        cluster::kill(sync);
    });
}
