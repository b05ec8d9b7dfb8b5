//! Two real Slurm clusters on one slurmdbd, served by one `slurm-sync`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit},
    json_list,
    model::Version::V15,
    nats::{Broker, Consumer},
    receiver::Receiver,
    rig, sh, token, try_sh, wait_for,
};

const BETA: &str = "SLURM_CONF=/etc/slurm/beta/slurm.conf";
const FIELDS: &[&str] = &["source", "cluster", "jobState"];

fn start_both(lines: &str) {
    cluster::start("accounting", lines);
    sh("/project/tests/rigs/second-slurm.sh beta >/lab/log/beta-start.log 2>&1");
}

fn submit_to_beta(user: &str, seconds: &str) {
    sh(&format!(
        "{BETA} runuser -u {user} -- sbatch -o /dev/null /lab/job.sh {seconds}"
    ));
}

#[test]
fn each_has_its_own_ledger_and_settings_and_one_that_is_down_delays_no_other() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_both("PrologSlurmctld=/opt/ccsync/slurm-sync-prolog");
        cluster::configure(&receiver, "");
        let sync = cluster::start_sync();
        let old = submit("", "600");
        receiver.wait_for_table(FIELDS, json!([["lab", "lab", "running"]]));
        assert!(sh("ccsync check").contains("slurmdbd also has beta"));
        cluster::kill(sync);

        cluster::configure(
            &receiver,
            "clusters = 'all'\nmetrics_file = '/lab/ccsync.prom'\n[per_cluster.Beta]\ncluster = 'renamed'\nignore_users = 'bob'",
        );
        let mut sync = cluster::start_sync();
        wait_for("beta to be served", || {
            cluster::sync_log().contains("[beta] polling cluster beta")
        });
        submit_to_beta("bob", "0");
        submit_to_beta("alice", "600");
        let beta = json!(["beta", "renamed", "running"]);
        receiver.wait_for_table(FIELDS, json!([beta, ["lab", "lab", "running"]]));
        let record = &receiver.jobs()[0];
        assert_eq!(
            json!([
                record["metaData"]["jobScript"],
                record["resources"][0]["hwthreads"]
                    .as_array()
                    .unwrap()
                    .len()
            ]),
            json!([cluster::SCRIPT, 2])
        );
        assert_eq!(
            sh("cd /var/lib/ccsync; find . -name ledger.sqlite | sort"),
            "./clusters/beta/ledger.sqlite\n./ledger.sqlite"
        );

        wait_for("the metrics of both", || {
            ["lab", "beta"].iter().all(|name| {
                rig::read("/lab/ccsync.prom").contains(&format!(
                    "ccsync_running_runs{{scheduler=\"slurm\",cluster=\"{name}\"}} 1"
                ))
            })
        });

        let clusters_in = |command: &str| {
            Value::from_iter(
                json_list(&sh(command))
                    .iter()
                    .map(|line| line["cluster"].clone()),
            )
        };
        assert_eq!(clusters_in("ccsync jobs --json"), json!(["lab", "beta"]));
        assert_eq!(
            clusters_in("ccsync jobs --json --cluster renamed"),
            json!(["beta"])
        );
        let status: Value = serde_json::from_str(&sh("ccsync status --json")).unwrap();
        assert_eq!(
            json!([status["source"], status["clusters"][1]["source"]]),
            json!(["lab", "beta"])
        );
        assert_eq!(
            sh("ccsync reconcile --since 1h"),
            "== cluster lab\nNothing to repair.\n== cluster beta\nNothing to repair."
        );
        assert!(
            sh("ccsync nodes --cluster beta").contains("n02")
                && !sh("ccsync nodes --cluster beta").contains("g01")
        );
        assert!(sh("ccsync link 2 --cluster beta").ends_with("cluster=renamed&jobId=2"));
        assert!(!sh("ccsync check").contains("slurmdbd also has"));
        assert_eq!(try_sh("ccsync jobs --cluster gamma").0, 64);

        sh("kill -STOP $(cat /lab/log/beta-slurmctld.pid)");
        sh(&format!("scancel {old}"));
        receiver.wait_for_table(FIELDS, json!([beta, ["lab", "lab", "cancelled"]]));
        sh("kill -CONT $(cat /lab/log/beta-slurmctld.pid)");

        rig::kill(rig::processes("serve=beta")[0]);
        sh(&format!("{BETA} scancel -u alice"));
        receiver.wait_for_table(&["jobState"], json!([["cancelled"], ["cancelled"]]));
        sh(&format!("kill {}", sync.id()));
        assert!(sync.wait().unwrap().success() && rig::processes("^slurm-sync").is_empty());
    });
}

#[test]
fn a_further_cluster_is_read_as_text_in_a_burst_and_from_accounting() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_both("");
        sh(&format!(
            "{BETA} runuser -u alice -- sbatch -o /dev/null --array=1-10 /lab/job.sh 600"
        ));
        wait_for("ten jobs", || {
            sh(&format!("{BETA} squeue -h -t running")).lines().count() == 10
        });
        for details in ["auto", "text"] {
            cluster::configure(
                &receiver,
                &format!(
                    "clusters = 'beta'\ndetails = '{details}'\n[per_cluster.beta]\ntopology = '/project/examples/cluster.json'"
                ),
            );
            let (code, starts, log) = try_sh("slurm-sync --dry-run --once");
            assert_eq!(
                (code, starts.matches("\"hwthreads\"").count()),
                (0, 10),
                "{log}"
            );
            assert!(!log.contains("warning"), "{log}");
        }
        sh(&format!("{BETA} scancel -u alice"));
        submit("", "0");
        wait_for("all runs", || {
            sh("ccsync backfill --since 1h");
            receiver.jobs().len() >= 10
        });
        assert_eq!(receiver.table(&["source"]), json!(vec![["beta"]; 10]));
    });
}

#[test]
fn the_adapters_file_serves_all_clusters_by_nats_unless_a_flag_names_one() {
    rig::inside(|| {
        let _broker = Broker::start(
            "no_auth_user: reader\nauthorization { users: [{user: reader, password: x}, {user: bridge, password: hush}] }",
        );
        let consumer = Consumer::of("site");
        let receiver = Receiver::in_nats_mode("site");
        cluster::start("accounting", "");
        sh("/project/tests/rigs/second-slurm.sh renamed >/lab/log/second-start.log 2>&1");
        let config = json!({"ccRestUrl": receiver.url, "ccRestJwt": token::good(), "ccRestSubmitJobs": false, "slurmPollInterval": 60,
            "natsServer": "127.0.0.1", "natsPort": 4222, "natsSubject": "site", "natsUser": "bridge", "natsPassword": "hush", "natsCredsFile": ""});
        fs::write("/lab/config.json", config.to_string()).unwrap();
        submit("", "600");
        sh("sbatch -M renamed -o /dev/null /lab/job.sh 600");
        wait_for("both jobs", || {
            sh("squeue -M all -h -t running -o %T")
                .matches("RUNNING")
                .count()
                == 2
        });

        sh("mkdir /lab/bin; ln -s /bin/false /lab/bin/sacctmgr");
        assert_eq!(
            try_sh(
                "PATH=/lab/bin:$PATH slurm-sync --config /lab/config.json --once --cluster renamed"
            )
            .0,
            69
        );
        sh("slurm-sync --config /lab/config.json --once --cluster renamed");
        assert_eq!(
            receiver.table(FIELDS),
            json!([["renamed", "renamed", "running"]])
        );
        sh("slurm-sync --config /lab/config.json --once");
        assert_eq!(receiver.table(&["cluster"]), json!([["lab"], ["renamed"]]));
        consumer.wait_for(&["start_job 1", "start_job 1"]);
        assert_eq!(receiver.posted("start_job/"), [Value::Null; 0]);
        assert!(
            try_sh("ccsync check --config /lab/config.json")
                .1
                .contains("slurmPollInterval is 60 s")
        );
    });
}
