//! What the Slurm side repairs with the help of accounting.

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    json_list,
    model::Version::V15,
    pause,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

/// Each run as id, state, start and length, first from accounting and then from the server.
fn both_views(receiver: &Receiver) -> [Vec<String>; 2] {
    let rows =
        sh("SLURM_TIME_FORMAT=%s sacct -aXDnP -S now-1hour -o JobIDRaw,State,Start,ElapsedRaw");
    let state = |row: &str| {
        let row = row.to_lowercase().replace(" by 0", "");
        row.replace("requeued", "preempted")
            .replace("node_fail", receiver.node_fail())
    };
    let line = |job: &Value| {
        format!(
            "{}|{}|{}|{}",
            job["metaData"]["schedulerJobId"].as_str().unwrap_or("1"),
            job["jobState"].as_str().unwrap(),
            job["startTime"],
            job["duration"]
        )
    };
    let mut views = [
        Vec::from_iter(rows.lines().map(state)),
        receiver.jobs().iter().map(line).collect(),
    ];
    views.iter_mut().for_each(|view| view.sort());
    views
}

#[test]
fn accounting_fills_gaps_and_tells_true_endings() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "MinJobAge=2");
        cluster::configure(&receiver, "");
        let forgotten = || wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());

        // Before our time: one job that cc-slurm-adapter left open, and one that nobody reported.
        let inherited = submit("-w n01", "600");
        wait_until(inherited, "RUNNING");
        let (start, tags) = (
            cluster::time(inherited, "StartTime"),
            [json!({"type": "old", "name": "bridge"})],
        );
        let job = json!({"jobId": inherited, "cluster": "lab", "user": "alice", "startTime": start, "numNodes": 1, "resources": [{"hostname": "n01"}], "tags": tags});
        assert_eq!(receiver.call("POST", "jobs/start_job/", &job).0, 201);
        sh(
            "runuser -u bob -- sbatch --wait -o /dev/null -J $'a|b\\nc' -p gpu -N2 --gres=gpu:2 --time=5 --wrap true",
        );
        pause(1.0);
        let sync = cluster::start_sync();

        let requeued = submit("-w n02", "600");
        wait_until_recorded(requeued, 1);
        sh("scontrol update NodeName=n02 State=down Reason=test");
        // In some releases it is back by itself.
        try_sh("scontrol update NodeName=n02 State=resume");
        wait_until_recorded(requeued, 2);
        cluster::kill(sync);

        // While we are away for longer than MinJobAge, both end, and another comes and goes.
        sh(&format!("scancel {inherited} {requeued}"));
        let missed = submit("-w n03", "never").to_string();
        forgotten();
        pause(6.0);
        let planned = json_list(&sh("ccsync reconcile --dry-run --json"));
        assert_eq!(
            planned
                .iter()
                .filter(|repair| repair["repair"] == "ended")
                .count(),
            2,
            "{planned:?}"
        );
        let sync = cluster::start_sync();
        wait_for("the gap to be filled", || {
            receiver.jobs().iter().any(|job| {
                job["metaData"]["schedulerJobId"] == missed && job["jobState"] == "failed"
            })
        });

        for _ in 0..2 {
            sh("ccsync backfill --since 1h");
            receiver.ended_jobs(5);
            let [accounted, recorded] = both_views(&receiver);
            assert_eq!(recorded, accounted);
        }
        assert!(
            sh("ccsync backfill --since 1h")
                .ends_with("It left out 5 runs that the ledger has already.")
        );
        let jobs = receiver.jobs();
        assert_eq!(
            Vec::from_iter(jobs.iter().map(|job| &job["jobState"])),
            [
                "cancelled",
                "completed",
                receiver.node_fail(),
                "cancelled",
                "failed"
            ]
        );
        let imported = [
            "user",
            "project",
            "partition",
            "numAcc",
            "numHwthreads",
            "numNodes",
            "walltime",
        ]
        .map(|key| &jobs[1][key]);
        assert_eq!(
            (json!(imported), &jobs[1]["metaData"]["jobName"]),
            (
                json!(["bob", "physics", "gpu", 4, 4, 2, 300]),
                &json!("a|b\nc")
            )
        );
        assert!(!sh("ccsync jobs").contains("inferred"));
        cluster::kill(sync);
    });
}

fn wait_until_slurm_has_forgotten() {
    wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
}

#[test]
fn runs_that_slurmdbd_hears_of_late_are_fetched_when_it_has_caught_up() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "MinJobAge=2");
        cluster::configure(&receiver, "reconcile_interval = 3");
        let sync = cluster::start_sync();
        wait_until_recorded(submit("-w n01", "5"), 1);
        cluster::kill(sync);
        rig::kill(cluster::pid("slurmdbd"));
        for _ in 0..5 {
            submit("-w n02", "0");
        }
        wait_until_slurm_has_forgotten();
        // As after an outage of two hours, which is more than each reconciliation reads again.
        let ledger = rusqlite::Connection::open("/var/lib/ccsync/ledger.sqlite").unwrap();
        let set_back = "UPDATE cursors SET value = value - 7200 WHERE name IN ('history', 'history_floor', 'feed_seen')";
        ledger.execute_batch(set_back).unwrap();

        let sync = cluster::start_sync();
        wait_for("the blind time", || {
            try_sh("ccsync usage").2.contains("may be missing")
        });
        cluster::start_slurmdbd();
        receiver.wait_for_table(&["jobState"], json!(vec![["completed"]; 6]));
        wait_for("a covered time", || try_sh("ccsync usage").2.is_empty());
        let [accounted, recorded] = both_views(&receiver);
        assert_eq!(recorded, accounted);
        cluster::kill(sync);
    });
}

#[test]
fn without_accounting_a_guess_is_corrected_and_a_blind_time_is_named() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "MinJobAge=2");
        let blank = cluster::intercept(
            "[ -e /lab/blank ] && [[ $0 = *squeue ]] && [ $1 != --version ] && exec echo 'JOBID|'",
        );
        cluster::configure(&receiver, blank);
        let sync = cluster::start_sync();
        let job = submit("-w n01", "600");
        let server_has = |state: &str| receiver.wait_for_table(&["jobState"], json!([[state]]));
        server_has("running");
        sh("touch /lab/blank");
        server_has("failed");
        sh("rm /lab/blank");
        server_has("running");

        cluster::kill(sync);
        sh("ccsync retire --yes");
        server_has("cancelled");
        let sync = cluster::start_sync();
        server_has("running");

        cluster::kill(sync);
        sh("cp -a /var/lib/ccsync /lab/backup");
        let sync = cluster::start_sync();
        sh(&format!("scancel {job}"));
        submit("-w n02", "3");
        let both = json!([["cancelled"], ["completed"]]);
        receiver.wait_for_table(&["jobState"], both.clone());
        cluster::kill(sync);
        wait_until_slurm_has_forgotten();

        sh("rm -r /var/lib/ccsync/*; cp -a /lab/backup/. /var/lib/ccsync");
        let sync = cluster::start_sync();
        wait_for("the runs to be taken back", || {
            let runs = json_list(&try_sh("ccsync jobs --json").1);
            Value::from_iter(runs.iter().map(|run| json!([run["state"]]))) == both
        });
        let (code, status, _) = try_sh("ccsync status");
        assert!(code == 1 && status.contains("may be missing"), "{status}");
        assert_eq!(receiver.table(&["jobState"]), both);
        cluster::kill(sync);
    });
}
