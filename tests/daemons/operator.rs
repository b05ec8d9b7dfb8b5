//! The operator's commands, beside real schedulers.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster, json_list,
    model::{CLUSTER_JSON, Version::V15, error},
    pool,
    receiver::{Fault, Receiver},
    rig, sh, token, try_sh, wait_for,
};

const MAP: &str = include_str!("../../examples/gpu-map.json");

fn json_of(command: &str) -> Value {
    serde_json::from_str(&sh(command)).unwrap()
}

/// Asserts that exactly this check fails, for this cause, and that the remedy says this.
#[track_caller]
fn names(check: &str, cause: &str, remedy: &str) {
    let (code, report, _) = try_sh("ccsync check --json");
    let failures =
        Vec::from_iter(json_list(&report).into_iter().filter(|finding| finding["result"] == "failed"));
    let says = |finding: &Value, key: &str, phrase: &str| finding[key].as_str().unwrap().contains(phrase);
    assert!(code == 1 && failures.iter().all(|finding| finding["check"] == check), "{report}");
    assert!(says(&failures[0], "message", cause) && says(&failures[0], "remedy", remedy), "{report}");
}

/// One test for each mistake, on a pool whose check passes until the mistake is made.
macro_rules! mistakes {
    ($($name:ident: $make:expr => $check:literal, $cause:literal, $remedy:literal;)*) => {$(
        #[test]
        fn $name() {
            rig::inside(|| {
                let receiver = Receiver::stand_in(V15, None);
                pool::start(&pool::knobs(&receiver));
                wait_for("a clean check", || try_sh("ccsync check").0 == 0);
                let make: fn(&Receiver) = $make;
                make(&receiver);
                names($check, $cause, $remedy);
            });
        }
    )*};
}

fn set(knob: &str) {
    fs::write("/etc/condor/config.d/99-mistake.conf", format!("{knob}\n")).unwrap();
}

fn write(path: &str, content: String) {
    fs::write(path, content).unwrap();
}

fn use_map(map: String) {
    write("/lab/map.json", map);
    set("CCSYNC_GPU_MAP = /lab/map.json");
}

fn rename_node(receiver: &Receiver, name: &str) {
    receiver.front().model().cluster = serde_json::from_str(&CLUSTER_JSON.replace("node01", name)).unwrap();
}

mistakes! {
    check_url_without_scheme: |_| set("CCSYNC_URL = cockpit") => "configuration", "CCSYNC_URL: the URL must start", "config.d";
    check_plugin_not_listed: |_| set("SCHEDD.PLUGINS =") => "plugin", "not in SCHEDD.PLUGINS", "condor_restart";
    check_plugin_not_restarted: |_| set("CCSYNC_STATE_DIR = /var/lib/condor/other") => "plugin", "has not started the courier", "condor_restart";
    check_server_down: |server| server.set_fault(Fault::Down) => "server", "no answer from", "firewall";
    check_wrong_path: |server| set(&format!("CCSYNC_URL = {}/cockpit", server.url)) => "server", "HTTP 404", "start page";
    check_address_not_allowed: |server| server.set_fault(Fault::Answers(error(401, "unknown ip"))) => "server", "unknown ip", "api-allowed-ips";
    check_token_unreadable: |_| _ = sh("chmod 600 /lab/token") => "token", "Permission denied", "let condor read it";
    check_token_expired: |_| write("/lab/token", token::with(&["api"], -90_000)) => "token", "expired 1d 1h ago", "-jwt";
    check_token_without_role: |_| write("/lab/token", token::with(&["user"], 9999)) => "token", "(user) lack api", "-jwt";
    check_token_of_another_server: |_| write("/lab/token", token::good() + "A") => "server", "signature is invalid", "this very server";
    check_nats_mode: |server| server.front().model().nats_only = true => "routes", "NATS", "api-subjects";
    check_unknown_cluster: |_| set("CCSYNC_CLUSTER_NAME = Lab") => "cluster", "no cluster \"Lab\"", "one of: lab";
    check_host_in_no_subcluster: |server| rename_node(server, "other") => "hosts", "in no subcluster: node01", "cluster.json";
    check_host_spelled_differently: |server| rename_node(server, "Node1") => "hosts", "node01 is Node1 there", "cluster.json";
    check_gpu_map_broken: |_| use_map(MAP.replace("],", "").replace("},", "}")) => "gpu-map", "at line 8", "gpu-map";
    check_gpu_not_mapped: |_| use_map(MAP.replace("GPU-b1", "GPU-ff")) => "gpus", "GPU-b1223334 on node01", "gpu-map";
    check_short_pci_domain: |_| use_map(MAP.replace("00000000:", "0000:")) => "gpus", "length of the PCI domain", "exactly as the server";
    check_lower_case_id: |server| {
        server.front().model().cluster = serde_json::from_str(&CLUSTER_JSON.replace(":40:", ":4F:")).unwrap();
        use_map(MAP.replace(":40:", ":4f:"));
    } => "gpus", "letter case: 00000000:4f:00.0 on g01 is 00000000:4F:00.0 there", "exactly as the server";
}

/// Waits for a report that has this state for this node.
fn wait_for_node_state(receiver: &Receiver, host: &str, state: &str, [cpus, memory, gpus, jobs]: [u32; 4]) {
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
    let gpus = json_list(&sh("ccsync gpus --json")).into_iter().filter(|gpu| gpu["host"] == host);
    gpus.map(|gpu| format!("{} {} {}", gpu["id"], gpu["state"], gpu["runs"][0]["user"]).replace('"', ""))
        .collect()
}

#[test]
fn views_of_a_pool() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&format!(
            "{}CCSYNC_NODE_STATE_INTERVAL = 1\nCCSYNC_METRICS_FILE = /lab/ccsync.prom",
            pool::knobs(&receiver)
        ));
        let expected: Value = serde_json::from_str(MAP).unwrap();
        assert_eq!(json_of("ccsync gpu-map"), json!({"node01": expected["node01"]}));
        sh("condor_status -json >/lab/slots.json; ccsync gpu-map /lab/slots.json --output /lab/map.json");
        assert_eq!(json_of("cat /lab/map.json"), json!({"node01.pool.test": expected["node01"]}));

        pool::submit("arguments = 600; request_gpus = 1; request_cpus = 3; request_memory = 256; queue 2");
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
        let status = json_of("ccsync status --json");
        assert_eq!(
            ["alive", "running", "problems"].map(|key| status[key].clone()),
            [json!(true), json!(2), json!([])]
        );
        wait_for("the metrics", || {
            rig::read("/lab/ccsync.prom").contains("\nccsync_running_runs{scheduler=\"htcondor\"} 2\n")
        });
        println!("{}", sh("for command in check status nodes gpus jobs usage; do ccsync $command; done"));

        sh("condor_rm -all; condor_drain node01.pool.test");
        wait_for_node_state(&receiver, "node01", "down", [0; 4]);
    });
}

#[test]
fn slurm_views_of_a_cluster() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "node_state_interval = 1\nignore_hosts = 's01'");
        assert!(sh("ccsync check").contains("slurm-sync has not run yet"));
        let (code, map, notes) = try_sh("ccsync gpu-map");
        assert_eq!(serde_json::from_str::<Value>(&map).unwrap()["g03"]["2"], "00000000:42:00.0");
        assert!(
            code == 1
                && notes.contains("3 GPUs could not be placed")
                && notes.contains("0 on g05")
                && notes.contains("assumed"),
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
        assert_eq!(receiver.posted("nodestate/")[0]["nodes"].as_array().unwrap().len(), 13);
        assert_eq!(gpu_states("g01")[2..], ["00000000:42:00.0 held alice", "00000000:43:00.0 free null"]);
        assert_eq!(gpu_states("g05")[0], "00000000:40:00.0 shared alice");
        let partitions = &json_of("ccsync nodes --json")["partitions"];
        assert_eq!(
            (&partitions[0]["cpus"], &partitions[1]["gpus"]),
            (&json!({"free": 64, "total": 80}), &json!({"free": 27, "total": 31}))
        );
        println!("{}", sh("for command in check status nodes gpus jobs usage; do ccsync $command; done"));

        write(
            "/lab/cluster.json",
            CLUSTER_JSON.replace("n[01-04],c01", "n[01-03],c01").replace("\"s01\"", "\"s01,n04\""),
        );
        cluster::configure(&receiver, "topology = '/lab/cluster.json'");
        names("topology", "x 1 threads, but the scheduler has 2 x 4 x 2: n04", "slurm.conf");
        cluster::configure(&receiver, "");
        cluster::kill(sync);
        names("service", "not running", "systemctl start");
        assert_eq!(try_sh("ccsync status").0, 1);
    });
}
