//! Every kind of Slurm run, as whole records.

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, expected, node, submit, submit_as, wait_until, wait_until_recorded},
    merged,
    model::Version,
    now,
    receiver::{Fault, Receiver},
    rig, sh, try_sh, wait_for,
};

/// A whole record for bob's job, which is the cluster's first.
const FORGERY: &str = "x\n\nJobId=1 JobName=forged\n   UserId=bob(2002) GroupId=bob(2002)\n   Priority=1 Account=evil QOS=x
   JobState=FAILED Reason=None Dependency=(null)\n   Requeue=1 Restarts=0 BatchFlag=1\n   StartTime=5 EndTime=6
   Partition=gpu NodeList=g08\n     Nodes=g08 CPU_IDs=0-15 Mem=1 GRES=gpu(IDX:0-3)\n   MinCPUsNode=1\n\nJobId=999 JobName=\x1b[0m";

fn on(node: Value) -> Value {
    json!({"resources": [node]})
}

fn every_kind_of_run(details: &str) {
    let receiver = Receiver::start(Version::V15);
    cluster::start("plain", "");
    cluster::configure(
        &receiver,
        &format!(
            "details = '{details}'\nreconcile_interval = 0\nignore_hosts = 'g07'\ntag_fields = 'comment'"
        ),
    );
    // These are found by the first poll, all at once. They end by a signal from us, or by themselves.
    let mut jobs: Vec<(i64, Value)> = Vec::new();
    let mut add = |job: i64, particulars: Value| {
        jobs.push((job, merged(json!({"jobState": "cancelled"}), &particulars)));
        job
    };
    let wide = [
        "-p",
        "gpu",
        "-w",
        "g[01-02]",
        "-N2",
        "-c4",
        "--gres=gpu:2",
        "-A",
        "chem",
        "--comment=big run",
    ];
    add(
        submit_as("bob", &wide, "600"),
        json!({
            "user": "bob", "project": "chem", "partition": "gpu", "numNodes": 2, "numHwthreads": 8, "numAcc": 4,
            "resources": [node("g01", 0..2, &[0, 1]), node("g02", 0..2, &[0, 1])], "tags": [["comment", "big run"]],
        }),
    );
    let gpu =
        |count: u32, node: Value| json!({"partition": "gpu", "numAcc": count, "resources": [node]});
    add(
        submit("-p gpu -w g03 --gres=gpu:a100:1,gpu:v100:2", "600"),
        gpu(3, node("g03", 0..1, &[0, 2, 3])),
    );
    add(
        submit("-p gpu -w g05 --gres=shard:2", "600"),
        gpu(1, node("g05", 0..1, &[0])),
    );
    add(
        submit_as("alice", &["-w", "s01", "-J", FORGERY], "600"),
        json!({"numHwthreads": 1, "resources": [node("s01", 0..1, &[])], "metaData": {"jobName": FORGERY}}),
    );
    let whole =
        json!({"shared": "none", "numHwthreads": 16, "resources": [node("n01", 0..8, &[])]});
    let victim = add(
        submit("-w n01 --exclusive --no-requeue", "600"),
        merged(whole.clone(), &json!({"jobState": "preempted"})),
    );
    let suspended = add(
        submit("-p secret -w n02 --exclusive=user", "600"),
        json!({"partition": "secret", "shared": "single_user", "resources": [node("n02", 0..1, &[])]}),
    );
    let stranded = add(
        submit("-w n03 --no-requeue", "600"),
        json!({"jobState": receiver.node_fail(), "resources": [node("n03", 0..1, &[])]}),
    );
    let pair = add(
        submit("-w n04 : -p gpu -w g04 --time=30", "600"),
        on(node("n04", 0..1, &[])),
    );
    // Older releases give the second part a script of their own.
    let script = sh(&format!("scontrol write batch_script {} -", pair + 1)) + "\n";
    add(
        pair + 1,
        merged(
            gpu(0, node("g04", 0..1, &[])),
            &json!({"metaData": {"jobScript": script}}),
        ),
    );
    let requeued = submit("-p gpu -w g06 --gres=gpu:1", "600");
    let (ignored, never) = (submit("-p gpu -w g07", "600"), submit("--hold", "0"));
    let follower = submit(
        &format!("-p gpu -w g08 --dependency=afterany:{stranded}"),
        "0",
    );
    jobs.iter()
        .map(|job| job.0)
        .chain([requeued, ignored])
        .for_each(|job| wait_until(job, "RUNNING"));
    let sync = cluster::start_sync();
    jobs.iter()
        .map(|job| job.0)
        .chain([requeued])
        .for_each(|job| wait_until_recorded(job, 1));

    let mut first_run = expected(
        requeued,
        1,
        merged(
            gpu(1, node("g06", 0..1, &[0])),
            &json!({"jobState": "preempted"}),
        ),
    );
    let requeued_at = now();
    sh(&format!(
        "scontrol requeue {requeued}; scontrol suspend {suspended}; scancel {never}; scontrol update NodeName=n03 State=down Reason=test"
    ));
    let finished = |more: Value| merged(json!({"jobState": "completed"}), &more);
    jobs.push((
        submit("-p urgent -w n01 --exclusive", "1"),
        merged(finished(whole), &json!({"partition": "urgent"})),
    ));
    jobs.push((
        follower,
        merged(
            gpu(0, node("g08", 0..1, &[])),
            &json!({"metaData": {"dependency": format!("afterany:{stranded}")}}),
        ),
    ));
    let array = submit("-w c01 --array=1-3%1", "1");
    jobs.extend((array..array + 3).map(|task| {
        (
            task,
            json!({"arrayJobId": array, "resources": [node("c01", 0..1, &[])]}),
        )
    }));
    wait_until(array, "COMPLETED");
    for (seconds, state) in [("0", "completed"), ("never", "failed")] {
        jobs.push((
            submit("-w c01", seconds),
            json!({"jobState": state, "resources": [node("c01", 0..1, &[])]}),
        ));
        wait_until(jobs[jobs.len() - 1].0, &state.to_uppercase());
    }
    wait_until(victim, "PREEMPTED");
    wait_until(follower, "COMPLETED");
    sh(&format!("scontrol resume {suspended}"));
    wait_until_recorded(requeued, 2);
    wait_for("the preemptor", || sh("squeue -h -p urgent").is_empty());
    sh("scancel -u alice; scancel -u bob");
    wait_for("an empty queue", || sh("squeue -ah").is_empty());

    // Without accounting, nothing tells exactly when a requeued run ended.
    let seen = receiver
        .ended_jobs(jobs.len() + 2)
        .into_iter()
        .find(|job| job["jobId"] == requeued)
        .unwrap();
    assert!(
        (seen["startTime"].as_i64().unwrap() + seen["duration"].as_i64().unwrap() - requeued_at)
            .abs()
            <= 10,
        "{seen}"
    );
    first_run["duration"] = seen["duration"].clone();
    let second_run = expected(
        requeued,
        2,
        merged(
            gpu(1, node("g06", 0..1, &[0])),
            &json!({"jobState": "cancelled"}),
        ),
    );
    let records = jobs
        .into_iter()
        .map(|(job, particulars)| expected(job, 1, particulars));
    cluster::assert_records(&receiver, records.chain([first_run, second_run]).collect());
    assert!(cluster::sync_log().contains(if details == "text" {
        "details as text"
    } else {
        "details as JSON"
    }));
    cluster::kill(sync);
}

#[test]
fn every_kind_of_run_from_json() {
    rig::inside(|| every_kind_of_run("auto"));
}

#[test]
fn every_kind_of_run_from_text() {
    rig::inside(|| every_kind_of_run("text"));
}

fn outages(details: &str) {
    let receiver = Receiver::start(Version::V15);
    receiver.set_fault(Fault::Down);
    cluster::start("plain", "MessageTimeout=3");
    cluster::configure(&receiver, &format!("details = '{details}'"));
    let sync = cluster::start_sync();
    let long = submit("-p gpu -w g01 --gres=gpu:1", "600");
    wait_until_recorded(long, 1);
    let (code, _, complaint) = try_sh("slurm-sync --once");
    assert!(
        code == 75 && complaint.contains("another process"),
        "{complaint}"
    );

    sh(&format!("kill {}", cluster::pid("slurmctld")));
    wait_for("a failed poll", || {
        cluster::sync_log().contains("intake: squeue failed")
    });
    crate::support::pause(8.0);
    sh("slurmctld");
    wait_for("a good poll", || {
        cluster::sync_log().contains("taking in runs works again")
    });
    assert!(sh("ccsync jobs --json").contains("\"state\": \"running\""));

    cluster::kill(sync);
    let unseen = submit("-p gpu -w g02 --gres=gpu:2", "0");
    wait_until(unseen, "COMPLETED");
    let mut sync = cluster::start_sync();
    wait_until_recorded(unseen, 1);
    sh(&format!("scancel {long}"));
    wait_until(long, "CANCELLED");
    receiver.set_fault(Fault::LosesFirstAnswers);
    let long = expected(
        long,
        1,
        json!({"partition": "gpu", "numAcc": 1, "resources": [node("g01", 0..1, &[0])], "jobState": "cancelled"}),
    );
    // Slurm forgets which GPUs a job had the moment it ends.
    let unseen = expected(
        unseen,
        1,
        json!({"partition": "gpu", "numAcc": 2, "resources": [node("g02", 0..1, &[])]}),
    );
    cluster::assert_records(&receiver, vec![long, unseen]);
    sh(&format!("kill -TERM {}", sync.id()));
    assert_eq!(sync.wait().unwrap().code(), Some(0));
}

#[test]
fn outages_close_lose_and_double_nothing_from_json() {
    rig::inside(|| outages("auto"));
}

#[test]
fn outages_close_lose_and_double_nothing_from_text() {
    rig::inside(|| outages("text"));
}

#[test]
fn hidden_jobs_are_a_loud_error() {
    rig::inside(|| {
        cluster::start("plain", "PrivateData=jobs");
        wait_until(submit("", "600"), "RUNNING");
        for options in ["--dry-run --once", "--state-dir /home/bob/state"] {
            let (code, _, complaint) = try_sh(&format!("runuser -u bob -- slurm-sync {options}"));
            assert!(
                code == 77
                    && complaint.contains("PrivateData=jobs hides other users' jobs from bob"),
                "{code} {complaint}"
            );
        }
        let request: Value = serde_json::from_str(&sh("slurm-sync --dry-run --once")).unwrap();
        assert_eq!(
            json!([request["route"], request["body"]["user"]]),
            json!(["start_job", "alice"])
        );
    });
}
