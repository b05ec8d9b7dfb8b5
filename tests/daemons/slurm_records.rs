//! Slurm runs whose true size, state or sharing the controller does not show at first sight.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    model::Version::V15,
    now, pause,
    receiver::{Fault, Receiver},
    rig, sh, try_sh, wait_for,
};

fn resized_twice(kind: &str, details: &str) {
    let receiver = Receiver::start(V15);
    cluster::start(kind, "");
    cluster::configure(
        &receiver,
        &format!("details = '{details}'\nreconcile_interval = 2"),
    );
    let sync = cluster::start_sync();
    let job = submit("-p gpu -N3 --gres=gpu:1", "600");
    for (run, nodes) in [(1, 2), (2, 1)] {
        wait_until_recorded(job, run);
        pause(2.0);
        sh(&format!("scontrol update job {job} NumNodes={nodes}"));
    }
    wait_until_recorded(job, 3);
    sh(&format!("scancel {job}"));
    receiver.wait_for_table(
        &["runNumber", "numNodes", "numAcc", "jobState"],
        json!([
            ["1", 3, 3, "completed"],
            ["2", 2, 2, "completed"],
            ["3", 1, 1, "cancelled"]
        ]),
    );
    let jobs = receiver.jobs();
    assert_eq!(
        jobs[2]["resources"],
        json!([cluster::node("g01", 0..1, &[0])])
    );
    let time = |job: &Value, name| job[name].as_i64().unwrap();
    let spans = Vec::from_iter(jobs.iter().map(|job| {
        [
            time(job, "startTime"),
            time(job, "startTime") + time(job, "duration"),
        ]
    }));
    assert_eq!([spans[0][1], spans[1][1]], [spans[1][0], spans[2][0]]);
    if kind == "accounting" {
        let row = |[start, end]: &[i64; 2]| {
            if cluster::is_release_22() {
                // It gives each size the start of the first.
                format!("{}|{end}", spans[0][0])
            } else {
                format!("{start}|{end}")
            }
        };
        let rows = spans.iter().map(row);
        let rows = Vec::from_iter(rows).join("\n");
        wait_for("the same rows in sacct", || {
            sh("SLURM_TIME_FORMAT=%s sacct -aXDnP -o Start,End") == rows
        });
        assert!(sh("ccsync backfill --since 1h --json").contains("\"imported\": 0"));
    }
    assert!(!sh("ccsync jobs").contains("inferred"));
    cluster::kill(sync);
}

#[test]
fn each_size_is_a_run_as_in_sacct() {
    rig::inside(|| resized_twice("accounting", "auto"));
}

#[test]
fn each_size_is_a_run_without_accounting_or_json() {
    rig::inside(|| {
        if cluster::is_release_22() {
            println!("Slurm 22.05 refuses a second resize without slurmdbd, so it gets one");
            resized_twice("accounting", "text");
        } else {
            resized_twice("plain", "text");
        }
    });
}

fn requeued_by_slurm(kind: &str) {
    let receiver = Receiver::start(V15);
    cluster::start(kind, "ScronParameters=enable\nRequeueExitHold=3");
    cluster::configure(&receiver, "");
    let sync = cluster::start_sync();
    let mut states = vec![["failed"], ["preempted"]];
    if cluster::is_release_22() {
        println!("Debian's Slurm 22.05 has no scrontab, so only RequeueExit is tested");
    } else {
        let table = "* * * * * sleep 5\n* * * * * sleep 5; exit 1\n";
        fs::write("/lab/table", table).unwrap();
        sh("runuser -u alice -- scrontab /lab/table");
        states.splice(0..0, [["completed"], ["failed"]]);
    }
    sh("runuser -u alice -- sbatch -o /dev/null --wrap 'sleep 5; exit 3'");
    let by_hand = submit("", "600");
    wait_until_recorded(by_hand, 1);
    sh(&format!("scontrol requeuehold {by_hand}"));
    receiver.wait_for_table(&["jobState"], json!(states));
    cluster::kill(sync);
}

#[test]
fn scrontab_and_requeue_exit_get_their_true_state_from_accounting() {
    rig::inside(|| requeued_by_slurm("accounting"));
}

#[test]
fn scrontab_and_requeue_exit_get_their_true_state_from_the_queue() {
    rig::inside(|| requeued_by_slurm("plain"));
}

#[test]
fn a_job_with_every_usable_core_shares_nothing() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh("echo 127.0.1.1 r01 >>/etc/hosts");
        let reserved = "NodeName=r01 Port=17020 CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 CoreSpecCount=2\nPartitionName=r Nodes=r01";
        cluster::start("accounting", &format!("MinJobAge=2\n{reserved}"));
        cluster::configure(&receiver, "");
        let jobs = [
            ("-w n01 -c16", "none"),
            ("-w c01 -c8", "none"),
            ("-p r --exclusive", "none"),
            ("-w n02 -c14", "multi_user"),
            ("-w n03 --exclusive=user", "single_user"),
            ("-w n04 --exclusive=mcs", "multi_user"),
        ];
        for (options, _) in jobs {
            wait_until(submit(options, "600"), "RUNNING");
        }
        let live = sh("slurm-sync --dry-run --once");
        let start = |line| serde_json::from_str::<Value>(line).unwrap()["body"].take();
        let mut starts = Vec::from_iter(live.lines().map(start));
        starts.sort_by_key(|start| start["jobId"].as_i64());
        assert_eq!(
            Vec::from_iter(starts.iter().map(|start| &start["shared"])),
            jobs.map(|(_, shared)| shared)
        );
        let info = starts[0]["metaData"]["slurmInfo"].as_str().unwrap();
        for line in [
            "\nSubmitTime=20",
            "\nGroup=alice\n",
            "\nReqTRES=cpu=16",
            "\nStdOut=/dev/null",
        ] {
            assert!(info.contains(line), "{info}");
        }

        // The server has no r01, so only the ledger shows what sacct has told.
        sh("scancel -u alice");
        wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
        try_sh("ccsync backfill --since 1h");
        let starts = receiver.posted("start_job/");
        let whole = starts
            .iter()
            .filter(|start| start["shared"] == "none" || start["exclusive"] == 1);
        assert_eq!(
            BTreeSet::from_iter(whole.filter_map(|start| start["jobId"].as_i64())),
            [1, 2, 3].into()
        );
    });
}

#[test]
fn a_requeued_job_that_the_adapter_has_as_one_record_is_not_counted_twice() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "MinJobAge=2");
        cluster::configure(&receiver, "");
        let job = submit("-w n01", "600");
        wait_until(job, "RUNNING");
        let start = cluster::time(job, "StartTime");
        sh(&format!("scontrol requeue {job}"));
        wait_until(job, "PENDING");
        wait_until(job, "RUNNING");
        pause(2.0);
        sh(&format!("scancel {job}"));
        let theirs = json!({"jobId": job, "cluster": "lab", "user": "alice", "startTime": start, "numNodes": 1, "resources": [{"hostname": "n01"}]});
        assert_eq!(receiver.call("POST", "jobs/start_job/", &theirs).0, 201);
        let stop = json!({"jobId": job, "cluster": "lab", "startTime": start, "stopTime": now(), "jobState": "cancelled"});
        assert_eq!(receiver.call("POST", "jobs/stop_job/", &stop).0, 200);
        wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());

        assert!(sh("ccsync backfill --since 1h --json").contains("\"imported\": 2"));
        assert_eq!(sh("ccsync reconcile --since 1h"), "Nothing to repair.");
        assert_eq!(receiver.table(&["jobState"]), json!([["cancelled"]]));
        assert_eq!(try_sh("ccsync resend --yes").0, 1);
        assert_eq!(receiver.jobs().len(), 1);
        sh("ccsync resend --yes --force");
        assert_eq!(
            receiver.table(&["jobState"]),
            json!([["preempted"], ["cancelled"]])
        );
    });
}

#[test]
fn a_start_that_is_too_large_goes_without_script_and_whole_nodes() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        receiver.set_fault(Fault::FindsTooLarge("jobScript"));
        cluster::start("plain", "");
        cluster::configure(&receiver, "");
        wait_until(submit("-w n01 --exclusive", "600"), "RUNNING");
        wait_until(submit("-w n02", "600"), "RUNNING");
        sh("slurm-sync --once");
        receiver.wait_for_table(
            &["resources", "jobScript"],
            json!([[[{"hostname": "n01"}], null], [[cluster::node("n02", 0..1, &[])], null]]),
        );
    });
}

#[test]
fn a_powered_down_node_is_down() {
    rig::inside(|| {
        cluster::start(
            "plain",
            "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=9999\nSuspendTimeout=1",
        );
        sh("scontrol update NodeName=n02 State=POWER_DOWN");
        wait_for("the node to go", || {
            sh("scontrol show node n02").contains("POWERED_DOWN")
        });
        let nodes: Value =
            serde_json::from_str(&sh("ccsync nodes --scheduler slurm --json")).unwrap();
        let down = nodes["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|node| node["state"] == "down");
        assert_eq!(Vec::from_iter(down.map(|node| &node["host"])), ["n02"]);
    });
}
