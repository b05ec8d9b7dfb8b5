//! `slurm-sync-prolog` on a real controller.

use std::fs;

use serde_json::json;

use crate::support::{
    cluster::{self, submit, wait_until},
    model::Version::V15,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const HOOK: &str = "PrologSlurmctld=/opt/ccsync/slurm-sync-prolog";

/// With the default interval.
fn configure(receiver: &Receiver) {
    cluster::configure(receiver, "");
    sh("sed -i /^interval/d /etc/ccsync/slurm-sync.toml; install -d -m 777 /lab/seen");
}

/// Each notes its GPU, and ends at once.
fn run_tasks(count: usize) {
    sh(&format!(
        "runuser -u alice -- sbatch -o /dev/null -p gpu -w g01 --gres=gpu:1 --array=1-{count} --wrap 'echo $SLURM_JOB_GPUS >/lab/seen/$SLURM_JOB_ID'"
    ));
    wait_for("the tasks", || sh("squeue -h").is_empty());
}

#[track_caller]
fn assert_true_gpus(receiver: &Receiver, count: usize) {
    let jobs = receiver.ended_jobs(count);
    assert_eq!(jobs.len(), count);
    for job in jobs {
        let seen = rig::read(&format!("/lab/seen/{}", job["jobId"]));
        let node = &job["resources"][0];
        assert_eq!(
            node["accelerators"],
            json!([format!("00000000:4{}:00.0", seen.trim())]),
            "{job}"
        );
        assert!(
            node["hwthreads"].is_array() && job["user"] == "alice",
            "{job}"
        );
    }
}

#[test]
fn each_task_of_no_length_has_its_gpu_also_while_the_service_is_down() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        configure(&receiver);
        cluster::start("plain", HOOK);
        let sync = cluster::start_sync();
        run_tasks(50);
        assert_true_gpus(&receiver, 50);
        cluster::kill(sync);
        run_tasks(50);
        let sync = cluster::start_sync();
        assert_true_gpus(&receiver, 100);
        wait_for("the notes to go", || {
            sh("ls /var/lib/ccsync/prolog") == "lab-last-result"
        });
        assert!(
            try_sh("ccsync check")
                .1
                .contains("the hook has noted the last job's allocation")
        );
        cluster::kill(sync);
    });
}

fn runs_that_slurm_has_forgotten(kind: &str, state: &str) {
    let receiver = Receiver::start(V15);
    configure(&receiver);
    cluster::start(kind, &format!("{HOOK}\nMinJobAge=2"));
    sh("slurm-sync --once");
    run_tasks(4);
    wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
    let sync = cluster::start_sync();
    assert_true_gpus(&receiver, 4);
    assert_eq!(receiver.table(&["jobState"]), json!(vec![[state]; 4]));
    assert_eq!(sh("ccsync jobs").contains("inferred"), kind == "plain");
    cluster::kill(sync);
}

#[test]
fn a_note_completes_a_run_from_accounting() {
    rig::inside(|| runs_that_slurm_has_forgotten("accounting", "completed"));
}

#[test]
fn without_accounting_a_note_is_all_that_is_left_of_a_run() {
    rig::inside(|| runs_that_slurm_has_forgotten("plain", "failed"));
}

#[test]
fn a_broken_hook_harms_no_job() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", HOOK);
        fs::write("/lab/file", "").unwrap();
        sh("mkfifo /lab/pipe");
        for lines in [
            "= nonsense",
            "state_dir = '/lab/file'",
            cluster::intercept("[[ $* != *'show job'* ]] || exec sleep 600"),
        ] {
            cluster::configure(&receiver, lines);
            let job = submit("", "0");
            wait_until(job, "COMPLETED");
            assert_eq!(cluster::field(job, "RestartCnt"), "0");
        }
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("failed for the last job: scontrol failed: it did not finish"),
            "{report}"
        );
        sh("ln -sf /lab/pipe /etc/ccsync/slurm-sync.toml");
        wait_until(submit("", "0"), "COMPLETED");
    });
}
