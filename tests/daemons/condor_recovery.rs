//! What the HTCondor side repairs after the fact.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::{
    json_list,
    model::Version::V15,
    pause,
    pool::{self, STATE, submit},
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const SUPERVISOR: &str = "^/opt/ccsync/ccsync courier$";
const WORKER: &str = "^/opt/ccsync/ccsync courier --worker";

#[test]
fn a_courier_that_dies_comes_back_beside_an_idle_schedd() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&pool::knobs(&receiver));
        let pair = || [SUPERVISOR, WORKER].map(rig::processes).concat();
        // A stopped schedd makes no callback at all.
        let schedd = pool::schedd();
        sh(&format!("kill -STOP {schedd}"));
        for victim in [1, 0, 1] {
            wait_for("supervisor and worker", || pair().len() == 2);
            let (old, killed_at) = (pair(), Instant::now());
            rig::kill(old[victim]);
            wait_for(
                "a new worker",
                || matches!(pair()[..], [_, worker] if worker != old[1]),
            );
            println!("back after {:?}", killed_at.elapsed());
            pause(3.0);
        }
        sh(&format!(
            "kill -STOP {0} {1}; kill -KILL {0} {1}; kill -CONT {schedd}",
            pair()[0],
            pair()[1]
        ));
        submit("arguments = 2");
        pool::wait_until_empty();
        pool::assert_records(&receiver, &[json!({})]);
    });
}

#[test]
fn a_full_disk_is_reported_and_what_it_cost_is_recovered() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh(&format!(
            "mkdir -p {STATE}; mount -t tmpfs -o size=4m,mode=700,uid=$(id -u condor) state {STATE}"
        ));
        pool::start(&pool::knobs(&receiver));
        let before = submit("arguments = 600");
        wait_for("its start", || receiver.jobs().len() == 1);
        pool::wait_until_executing(before, 1);
        try_sh(&format!("cat /dev/zero >{STATE}/filler"));
        sh(&format!("condor_rm {before}"));
        submit("arguments = never; max_retries = 1; request_gpus = 1");
        pool::wait_until_empty();
        let during = submit("arguments = 600");
        pool::wait_until_executing(during, 1);
        assert!(
            pool::schedd_log()
                .iter()
                .any(|line| line.contains("No space left on device"))
        );
        let (code, report, _) = try_sh("ccsync status");
        assert!(
            code == 1 && report.contains("is full or read-only"),
            "{report}"
        );

        // The records in the plugin's memory die with the schedd, and the log of the queue is compacted.
        pool::restart_schedd();
        pool::restart_schedd();
        pause(6.0);
        sh(&format!("rm {STATE}/filler"));
        wait_for("the running job", || receiver.jobs().len() == 4);
        sh(&format!("condor_rm {during}"));
        pool::wait_until_empty();
        let failed = json!({"jobState": "failed", "numAcc": 1});
        pool::assert_records(
            &receiver,
            &[
                json!({"jobState": "cancelled"}),
                failed.clone(),
                failed,
                json!({"jobState": "cancelled"}),
            ],
        );
    });
}

#[test]
fn a_read_only_disk_costs_nothing() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh(&format!(
            "mkdir -p {STATE}; mount -t tmpfs -o ro,mode=700,uid=$(id -u condor) state {STATE}"
        ));
        pool::start(&pool::knobs(&receiver));
        submit("arguments = 0");
        pool::wait_until_empty();
        assert!(
            pool::schedd_log()
                .iter()
                .any(|line| line.contains("Read-only file system"))
        );
        sh(&format!("mount -o remount,rw {STATE}"));
        submit("arguments = 2");
        pool::wait_until_empty();
        pool::assert_records(&receiver, &[json!({}), json!({})]);
    });
}

/// Starts a job on the server as cc-condor-sync would have.
fn left_open(receiver: &Receiver, cluster: u32, submit_id: i64, start: i64) {
    let id = i64::from(cluster) << 32 | submit_id;
    let tags = [json!({"type": "old", "name": "bridge"})];
    let job = json!({"jobId": id, "cluster": "lab", "user": "alice", "startTime": start, "numNodes": 1, "resources": [{"hostname": "node01"}], "tags": tags});
    assert_eq!(receiver.call("POST", "jobs/start_job/", &job).0, 201);
}

fn states(receiver: &Receiver) -> Value {
    let mut jobs = receiver.jobs();
    jobs.sort_by_key(|job| {
        job["arrayJobId"]
            .as_i64()
            .filter(|&id| id > 0)
            .map_or(job["jobId"].as_i64().unwrap() >> 32, |id| id / 10)
    });
    jobs.iter().map(|job| job["jobState"].clone()).collect()
}

#[test]
fn takes_over_fills_in_the_past_and_survives_a_lost_ledger() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start("");
        let [ended, _retried, running] = [
            "arguments = never",
            "arguments = never; max_retries = 1",
            "arguments = 600",
        ]
        .map(submit);
        pool::wait_until_executing(running, 1);
        wait_for("the others to end", || {
            sh("condor_history -af ClusterId").lines().count() == 2
        });
        for cluster in [ended, running] {
            let start = sh(&format!(
                "condor_history {cluster} -af JobCurrentStartDate; condor_q {cluster} -af JobCurrentStartDate"
            ));
            left_open(&receiver, cluster, 1, start.parse().unwrap());
        }
        left_open(&receiver, 8, 1, crate::support::now());
        left_open(&receiver, 9, 2, crate::support::now());
        // The restart compacts the log, so that the plugin will not see the ended jobs in the replay.
        pool::restart_schedd();
        pool::configure(&pool::knobs(&receiver));
        let planned = json_list(&sh("ccsync reconcile --dry-run --json"));
        assert_eq!(
            Vec::from_iter(planned.iter().map(|repair| &repair["repair"])),
            ["added", "added", "unowned"]
        );
        assert_eq!(states(&receiver), json!(vec!["running"; 4]));
        pause(6.0);
        pool::restart_schedd();
        wait_for("the takeover", || {
            states(&receiver) == json!(["failed", "running", "running", "running"])
        });
        wait_for("the stray to be named", || {
            sh("ccsync status").contains("1 running job of no known owner")
        });
        sh("ccsync reconcile --force");
        assert_eq!(
            states(&receiver),
            json!(["failed", "running", "failed", "running"])
        );

        let all = json!(["failed", "failed", "failed", "running", "failed", "running"]);
        for imported in [2, 0] {
            assert_eq!(
                serde_json::from_str::<Value>(&sh("ccsync backfill --since 1h --json")).unwrap()["imported"],
                imported
            );
            assert_eq!(states(&receiver), all);
        }

        sh(&format!(
            "cd {STATE}; for file in ledger.sqlite*; do dd if=/dev/urandom of=$file bs=4096 count=1 conv=notrunc; done"
        ));
        pool::crash_schedd();
        wait_for("a new ledger", || {
            try_sh("ccsync jobs --json")
                .1
                .matches("\"delivery\": \"delivered\"")
                .count()
                == 3
        });
        assert_eq!(
            (
                states(&receiver),
                sh(&format!("ls {STATE}/ledger.damaged-*.sqlite | wc -l"))
            ),
            (all, "1".into())
        );

        // A schedd with another spool knows nothing of the running job, which proves nothing.
        let schedd = pool::schedd();
        sh(&format!(
            "kill -STOP {schedd}; mkdir /lab/old; mv /var/spool/condor/job_queue.log* /lab/old"
        ));
        rig::kill(schedd);
        wait_for("the complaint", || {
            try_sh("ccsync status")
                .1
                .contains("ccsync reconcile --force")
        });
        assert_eq!(states(&receiver)[3], "running");
        sh("ccsync reconcile --force");
        assert_eq!(
            states(&receiver),
            json!(["failed", "failed", "failed", "failed", "failed", "running"])
        );
    });
}

#[test]
fn backfill_without_epochs_finds_a_run_that_outlived_a_schedd() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start("JOB_EPOCH_HISTORY =");
        let job = pool::submit_until_gate("");
        pool::wait_until_executing(job, 1);
        pool::restart_schedd();
        wait_for("the reconnection", || {
            rig::read("/lab/log/ShadowLog").contains("Reconnect SUCCESS")
        });
        pool::open_gate();
        pool::wait_until_empty();
        pool::configure(&format!("{}JOB_EPOCH_HISTORY =", pool::knobs(&receiver)));
        wait_for("its history", || {
            !sh("condor_history -af ClusterId").is_empty()
        });
        sh("ccsync backfill --since 1h");
        assert_eq!(states(&receiver), json!(["completed"]));
    });
}
