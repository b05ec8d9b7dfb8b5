//! From cc-slurm-adapter to ccsync, and out again. The adapter's requests are made by hand.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    json_list,
    model::Version::V15,
    nats::{self, Broker, Consumer},
    now, pool,
    receiver::Receiver,
    rig, sh, token, try_sh, wait_for,
};

fn start_as_the_adapter(receiver: &Receiver, job: i64) {
    wait_until(job, "RUNNING");
    let start = json!({
        "jobId": job, "cluster": "lab", "user": "alice", "project": "physics", "partition": "batch", "numNodes": 1,
        "startTime": cluster::time(job, "StartTime"), "resources": [{"hostname": cluster::field(job, "NodeList")}],
    });
    assert_eq!(receiver.call("POST", "jobs/start_job/", &start).0, 201);
}

fn running_ids(receiver: &Receiver) -> Vec<Value> {
    let running = receiver
        .jobs()
        .into_iter()
        .filter(|job| job["jobState"] == "running");
    running.map(|job| job["jobId"].clone()).collect()
}

fn requeue(job: i64) {
    sh(&format!("scontrol requeue {job}"));
    wait_until_recorded(job, 2);
}

#[test]
fn a_trial_sends_nothing_and_the_switch_repeats_nothing() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let consumer = Consumer::of("jobs");
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "");
        let adapter = json!({
            "ccRestUrl": receiver.url, "ccRestJwt": token::good(), "slurmPollInterval": 60, "natsServer": nats::URL,
            "gpuPciAddrs": {"^g0[12]": ["00000000:40:00.0"], "^x": []}, "ignoreHosts": "g05", "fleetToken": "x",
        });
        fs::write("/lab/adapter.json", format!("\u{feff}{adapter}\r\n")).unwrap();
        let report = sh("ccsync migrate /lab/adapter.json --read-only");
        for key in ["slurmPollInterval", "gpuPciAddrs ^x", "fleetToken"] {
            assert!(report.contains(key), "{report}");
        }
        let gpus = json!({"0": "00000000:40:00.0"});
        let map: Value = serde_json::from_str(&rig::read("/etc/ccsync/gpu-map.json")).unwrap();
        assert_eq!(map, json!({"g01": gpus, "g02": gpus}));
        assert_eq!(try_sh("ccsync migrate /lab/adapter.json").0, 78);

        let trial = cluster::start_sync_with(&["--interval", "0.5"]);
        let [running, requeued] = [(); 2].map(|()| submit("", "600"));
        for job in [running, requeued] {
            start_as_the_adapter(&receiver, job);
            wait_until_recorded(job, 1);
        }
        let first_start = cluster::time(requeued, "StartTime");
        requeue(requeued);
        sh(&format!("sleep 2; scancel {requeued}"));
        wait_for("the ending", || {
            try_sh("ccsync jobs --state cancelled").1.lines().count() == 2
        });
        wait_for("the holds", || {
            try_sh("ccsync status --json").1.contains("\"held\": 0")
        });
        let stop = json!({"jobId": requeued, "cluster": "lab", "startTime": first_start, "stopTime": now(), "jobState": "cancelled"});
        assert_eq!(receiver.call("POST", "jobs/stop_job/", &stop).0, 200);
        let unseen = submit("", "600");
        wait_until_recorded(unseen, 1);
        let comparison = sh("ccsync resend");
        assert!(
            comparison.contains("missing") && comparison.contains("part of the first run's"),
            "{comparison}"
        );
        sh("ccsync status; ccsync reconcile");
        assert_eq!(try_sh("ccsync resend --yes").0, 78);
        assert_eq!((receiver.jobs().len(), consumer.live().len()), (2, 0));
        assert!(receiver.posted("nodestate/").is_empty());

        cluster::kill(trial);
        sh("sed -i /read_only/d /etc/ccsync/slurm-sync.toml");
        let sync = cluster::start_sync_with(&["--interval", "0.5"]);
        consumer.wait_for(&["start_job 3"]);
        sh(&format!("scancel {running}"));
        consumer.wait_for(&["start_job 3", "stop_job 1"]);
        receiver.wait_for_table(
            &["jobId", "jobState"],
            json!([[1, "cancelled"], [2, "cancelled"], [3, "running"]]),
        );

        // The way back.
        let first_run = submit("", "600");
        requeue(unseen);
        wait_for("both records", || {
            running_ids(&receiver).len() == 2 && !running_ids(&receiver).contains(&json!(unseen))
        });
        assert_eq!(try_sh("ccsync retire --spare-ids --yes").0, 75);
        cluster::kill(sync);
        assert_eq!(json_list(&sh("ccsync retire --spare-ids --json")).len(), 1);
        assert_eq!(running_ids(&receiver).len(), 2);
        sh("ccsync retire --spare-ids --yes");
        assert_eq!(running_ids(&receiver), [first_run]);
    });
}

#[test]
fn a_backup_is_restored_and_a_removal_leaves_nothing_running() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let knobs = pool::knobs(&receiver);
        let without_the_plugin = knobs.replace("SCHEDD.PLUGINS", "#");
        let stop_the_service = || {
            pool::configure(&without_the_plugin);
            pool::restart_schedd();
            wait_for("the courier's end", || {
                rig::processes("ccsync courier").is_empty()
            });
        };
        pool::start(&knobs);
        pool::submit("arguments = 0");
        receiver.ended_jobs(1);
        let ledger = format!("{}/ledger.sqlite", pool::STATE);
        // As `sqlite3 LEDGER "VACUUM INTO ..."` does.
        let copy = rusqlite::Connection::open(&ledger)
            .unwrap()
            .execute_batch("VACUUM INTO '/lab/backup'");
        copy.unwrap();
        pool::submit("arguments = 0");
        let long = pool::submit("arguments = 600");
        pool::wait_until_executing(long, 1);
        wait_for("three records", || {
            receiver.jobs().len() == 3 && running_ids(&receiver).len() == 1
        });

        stop_the_service();
        sh(&format!(
            "rm {ledger}*; install -o condor -g condor -m 600 /lab/backup {ledger}"
        ));
        pool::configure(&knobs);
        pool::restart_schedd();
        wait_for("the ledger", || {
            try_sh("ccsync reconcile --since 1d").0 == 0
                && json_list(&sh("ccsync jobs --json")).len() == 3
        });

        stop_the_service();
        assert!(sh("ccsync retire").contains("--yes would end 1 record"));
        sh("ccsync retire --yes");
        assert_eq!(
            receiver.table(&["jobState"]),
            json!([["completed"], ["completed"], ["cancelled"]])
        );
        pool::wait_until(long, "JobStatus == 2");
    });
}
