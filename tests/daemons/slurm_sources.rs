//! Two Slurm clusters on one server, and two services for one cluster.

use std::{fs, process::Child};

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit},
    model::Version::V15,
    pause,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const BETA: &str = "SLURM_CONF=/etc/slurm/beta/slurm.conf";

/// A further `slurm-sync`, with the usual settings and `/lab/NAME.toml`.
fn start_further_sync(name: &str, lines: &str) -> Child {
    let usual = rig::read("/etc/ccsync/slurm-sync.toml");
    fs::write(
        format!("/lab/{name}.toml"),
        format!("{usual}state_dir = '/lab/{name}'\n{lines}\n"),
    )
    .unwrap();
    cluster::start_sync_with(&["--config", &format!("/lab/{name}.toml")])
}

fn submit_to_beta(seconds: &str) {
    sh(&format!(
        "{BETA} runuser -u alice -- sbatch -o /dev/null /lab/job.sh {seconds}"
    ));
}

#[test]
fn two_clusters_under_one_name_keep_to_their_own_jobs_also_in_a_federation() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "FederationParameters=fed_display");
        sh("/project/tests/rigs/second-slurm.sh beta >/lab/log/beta-start.log 2>&1");
        cluster::configure(&receiver, "cluster = 'lab'\nreconcile_interval = 2");
        let syncs = [
            cluster::start_sync(),
            start_further_sync("beta", "slurm_conf = '/etc/slurm/beta/slurm.conf'"),
        ];
        submit("", "600");
        submit("", "0");
        submit_to_beta("never");
        submit_to_beta("600");
        let fields = &["source", "jobState"];
        let mut jobs = vec![
            json!(["beta", "failed"]),
            json!(["beta", "running"]),
            json!(["lab", "running"]),
            json!(["lab", "completed"]),
        ];
        receiver.wait_for_table(fields, json!(jobs));
        let assert_nothing_to_do = |jobs: &[Value]| {
            pause(6.0);
            for config in ["", "--config /lab/beta.toml"] {
                assert_eq!(
                    sh(&format!("ccsync {config} reconcile --force --since 1h")),
                    "Nothing to repair."
                );
                assert!(
                    sh(&format!("ccsync {config} backfill --since 1h --json"))
                        .contains("\"imported\": 0")
                );
            }
            assert_eq!(receiver.table(fields), json!(jobs));
        };
        assert_nothing_to_do(&jobs);

        sh("grep -v slurm_conf /lab/beta.toml >/lab/careless.toml");
        for command in [
            "ccsync backfill --since 1h",
            "ccsync reconcile",
            "ccsync nodes",
        ] {
            let (code, _, complaint) = try_sh(&format!("{command} --config /lab/careless.toml"));
            assert!(
                code == 78 && complaint.contains("is lab, but the ledger belongs to beta"),
                "{command}: {complaint}"
            );
        }

        sh(&format!("scancel -u alice; {BETA} scancel -u alice"));
        jobs[1][1] = json!("cancelled");
        jobs[2][1] = json!("cancelled");
        receiver.wait_for_table(fields, json!(jobs));
        wait_for("the federation", || {
            try_sh("sacctmgr -i add federation both clusters=lab,beta").0 == 0
        });
        wait_for("its members", || {
            try_sh("scontrol show federation")
                .1
                .contains("PersistConnSend/Recv:Yes/Yes")
        });
        submit("-w n03", "0");
        jobs.push(json!(["lab", "completed"]));
        receiver.wait_for_table(fields, json!(jobs));
        wait_for("a view of both", || {
            sh(&format!("{BETA} sacct -aXnP -o Cluster")).contains("lab")
        });
        assert_nothing_to_do(&jobs);
        syncs.into_iter().for_each(cluster::kill);
    });
}

#[test]
fn a_pair_of_services_for_one_cluster_records_each_run_once() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "reconcile_interval = 2");
        let [first, second] = [cluster::start_sync(), start_further_sync("spare", "")];
        let running = submit("", "600");
        submit("", "2");
        let fields = &["jobId", "jobState"];
        receiver.wait_for_table(fields, json!([[1, "running"], [2, "completed"]]));
        cluster::kill(first);
        sh(&format!("scancel {running}"));
        submit("", "never");
        let jobs = json!([[1, "cancelled"], [2, "completed"], [3, "failed"]]);
        receiver.wait_for_table(fields, jobs.clone());
        let first = cluster::start_sync();
        wait_for("the first to catch up", || {
            sh("ccsync jobs").matches("delivered").count() == 3
        });
        sh("ccsync reconcile --since 1h; ccsync status; ccsync --config /lab/spare.toml status");
        assert_eq!(receiver.table(fields), jobs);
        [first, second].into_iter().for_each(cluster::kill);
    });
}

#[test]
fn the_service_starts_during_a_backfill() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "MinJobAge=2");
        cluster::configure(&receiver, "");
        submit("--array=1-8", "0");
        wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
        sh("ccsync backfill --since 1h --rate 1 >/lab/log/backfill.log 2>&1 &");
        wait_for("its first run", || !receiver.jobs().is_empty());
        let mut sync = cluster::start_sync();
        wait_for("its end", || rig::processes("^ccsync backfill").is_empty());
        assert_eq!(
            (receiver.ended_jobs(8).len(), sync.try_wait().unwrap()),
            (8, None)
        );
        sh("ccsync status");
        cluster::kill(sync);
    });
}

#[test]
fn commands_ask_for_a_restart_when_the_service_has_no_url_yet() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "");
        cluster::configure(&receiver, "");
        sh("sed -i 's/^url/#url/' /etc/ccsync/slurm-sync.toml");
        let sync = cluster::start_sync();
        submit("", "0");
        wait_for("its end", || try_sh("ccsync jobs").1.contains("completed"));
        sh("sed -i 's/^#url/url/' /etc/ccsync/slurm-sync.toml");
        for command in ["reconcile", "retry", "backfill --since 1h"] {
            let (code, _, complaint) = try_sh(&format!("timeout 15 ccsync {command}"));
            assert!(
                code == 75 && complaint.contains("first run: systemctl restart"),
                "{command}: {code} {complaint}"
            );
        }
        cluster::kill(sync);
    });
}
