//! `explain` and `link` for a job's owner, who sees neither the ledger nor the server.

use std::fs;

use crate::support::{
    cluster::{self, submit},
    model::Version::V15,
    pause, pool,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

fn as_alice(arguments: &str) -> String {
    let output = sh(&format!("runuser -u alice -- ccsync {arguments}"));
    println!("{output}\n");
    output
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn the_owner_of_a_held_job_is_told_what_root_is_told() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&pool::knobs(&receiver));
        pool::wait_until_executing(pool::submit("arguments = 600"), 1);
        sh("runuser -u alice -- condor_hold 1.0");
        receiver.ended_jobs(1);
        wait_for("the epoch", || pool::epochs().len() == 1);
        let mut stories = vec![sh("ccsync explain 1.0"), as_alice("explain 1.0")];
        pause(3.0);
        sh("condor_rm 1.0");
        pool::wait_until_empty();
        stories.push(as_alice("explain 1.0"));
        for story in stories {
            assert!(
                story.contains("ended as cancelled") && !story.contains("evict"),
                "{story}"
            );
        }
    });
}

#[test]
fn a_dag_is_explained_and_linked_by_its_nodes() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&(pool::knobs(&receiver) + "DAGMAN_USER_LOG_SCAN_INTERVAL = 1"));
        let node = "executable = /bin/$(program)\ntransfer_executable = false\nshould_transfer_files = yes\nrequest_memory = 64\nrequest_disk = 1024\nqueue $(count)\n";
        let dag = "JOB many node.sub\nVARS many program=\"true\" count=\"24\"\nJOB last node.sub\nVARS last program=\"false\" count=\"1\"\nPARENT many CHILD last\n";
        fs::write("/home/alice/node.sub", node).unwrap();
        fs::write("/home/alice/my.dag", dag).unwrap();
        sh("cd /home/alice; runuser -u alice -- condor_submit_dag my.dag");
        let records = receiver.ended_jobs(25);
        pool::wait_until_empty();

        assert_has(
            &as_alice("explain 1"),
            &[
                "25 jobs with 25 runs: 24 completed, 1 failed",
                "These are 20 of its 25 runs",
                "it is the DAG's node last",
            ],
        );
        assert!(sh("ccsync explain 1").starts_with("Job 1 is delivered"));
        let link = as_alice("link 1");
        assert_eq!(link.matches("jobId=").count(), 25);
        for record in records {
            assert_has(&link, &[&format!("jobId={}", record["jobId"])]);
        }
        assert_eq!(try_sh("runuser -u alice -- ccsync link 99.0").0, 1);
    });
}

#[test]
fn a_login_node_says_only_what_slurm_knows() {
    rig::inside(|| {
        cluster::start("plain", "");
        sh(
            "mkdir -p /etc/ccsync; echo \"url = 'https://cockpit.example.org'\" >/etc/ccsync/slurm-sync.toml",
        );
        let array = submit("--array=1-30", "0");
        wait_for("its end", || sh("squeue -h").is_empty());
        let waiting = submit("--hold --array=1-3", "0");

        let address = "https://cockpit.example.org/monitoring/jobs/?cluster=lab&arrayJobId=";
        for story in [
            as_alice(&format!("explain {array}")),
            sh(&format!("ccsync explain {array}")),
        ] {
            assert_has(
                &story,
                &[
                    "30 jobs with 30 runs: 30 completed",
                    "has no ledger",
                    address,
                ],
            );
            assert!(
                !story.contains("not recorded") && !story.contains("slurm-sync"),
                "{story}"
            );
        }
        assert_eq!(
            as_alice(&format!("link {array}")),
            format!("{address}{array}")
        );
        assert_eq!(
            as_alice(&format!("link '{waiting}_[1-3]'")),
            format!("{address}{waiting}")
        );
        let (code, _, complaint) = try_sh("runuser -u alice -- ccsync link 999");
        assert!(
            code == 1 && complaint.contains("Slurm has no job 999"),
            "{complaint}"
        );
    });
}
