//! A run that we have seen is safe, whatever Slurm or our own process does next.

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until, wait_until_recorded},
    json_list,
    model::Version::V15,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const HOOK: &str = "PrologSlurmctld=/opt/ccsync/slurm-sync-prolog";
const NOTES: &str = "find /var/lib/ccsync/prolog -name '*.note'";

fn wait_until_forgotten() {
    wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
}

#[test]
fn runs_whose_scripts_hang_are_in_the_ledger_and_outlive_a_kill() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        let script = "echo \"$*\" >>/lab/calls; [[ $* != *batch_script* || -e /lab/fixed ]] || exec sleep 600";
        cluster::configure(&receiver, cluster::intercept(script));
        let sync = cluster::start_sync();
        for _ in 0..10 {
            submit("-A chem", "0");
        }
        let status = || serde_json::from_str::<Value>(&try_sh("ccsync status --json").1).unwrap();
        wait_for("ten held runs", || {
            try_sh("ccsync jobs --project chem --state completed")
                .1
                .lines()
                .count()
                == 11
        });
        assert_eq!(
            json!([status()["held"], status()["backlog"]]),
            json!([10, 0])
        );
        assert!(sh("ccsync explain 1").contains("waits for the scheduler to tell its script"));
        cluster::kill(sync);

        sh("touch /lab/fixed; rm /lab/calls");
        sh("slurm-sync --once");
        receiver.wait_for_table(&["jobScript"], json!(vec![[cluster::SCRIPT]; 10]));
        assert!(!rig::read("/lab/calls").contains("show job"));
        sh("rm /lab/calls; slurm-sync --once");
        assert!(!rig::read("/lab/calls").contains("batch_script"));
    });
}

#[test]
fn one_poll_records_what_only_the_hook_saw_and_deletes_the_notes() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::configure(&receiver, "");
        cluster::start("plain", &format!("{HOOK}\nMinJobAge=2"));
        sh("slurm-sync --once");
        submit("-p gpu -w g01 --gres=gpu:1", "0");
        wait_until_forgotten();
        let foreign = "sed 1s/lab/other/ /var/lib/ccsync/prolog/lab-1-0.note >/var/lib/ccsync/prolog/other-1-0.note";
        sh(foreign);
        assert!(sh("slurm-sync --once --dry-run").contains("00000000:40:00.0"));
        assert_eq!(sh(NOTES).lines().count(), 2);
        sh("slurm-sync --once");
        receiver.wait_for_table(
            &["resources"],
            json!([[[cluster::node("g01", 0..1, &[0])]]]),
        );
        assert_eq!(sh(NOTES), "");
    });
}

#[test]
fn a_start_that_the_controller_has_forgotten_is_recorded_beside_the_next() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::configure(&receiver, "");
        cluster::start("plain", HOOK);
        sh("slurm-sync --once; scontrol shutdown slurmctld");
        wait_for("the shutdown", || rig::processes("^slurmctld").is_empty());
        sh("cp -a /var/spool/slurm /lab/saved; slurmctld");
        let forgotten = submit("-p gpu -w g01 --gres=gpu:1", "600");
        wait_until(forgotten, "RUNNING");
        rig::kill(cluster::pid("slurmctld"));
        sh("sleep 2; rm -r /var/spool/slurm; mv /lab/saved /var/spool/slurm; slurmctld");
        let next = submit("-p gpu -w g02 --gres=gpu:2", "600");
        wait_until(next, "RUNNING");
        assert_eq!(next, forgotten);
        sh("slurm-sync --once");
        let runs = json_list(&sh("ccsync jobs --json"));
        let brief = |run: &Value| json!([run["hosts"], run["state"], run["inferred"]]);
        assert_eq!(
            Value::from_iter(runs.iter().map(brief)),
            json!([[["g01"], "failed", true], [["g02"], "running", false]])
        );
        assert_eq!(receiver.jobs().len(), 2);
    });
}

#[test]
fn a_run_between_two_polls_comes_from_accounting_at_the_next() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::configure(&receiver, "");
        cluster::start("accounting", HOOK);
        sh("slurm-sync --once");
        let job = submit("-p gpu -w g01 --gres=gpu:1", "600");
        wait_until(job, "RUNNING");
        sh(&format!("scontrol requeuehold {job}"));
        wait_for("accounting", || {
            sh("sacct -XDn -o state").contains("REQUEUED")
        });
        sh("slurm-sync --once");
        receiver.wait_for_table(
            &["jobState", "resources"],
            json!([["preempted", [cluster::node("g01", 0..1, &[0])]]]),
        );
        assert!(!sh("ccsync jobs").contains("inferred") && sh(NOTES).is_empty());
    });
}

#[test]
fn a_requeued_task_is_preempted_without_accounting() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "");
        let array = submit("--array=1-5%1", "600");
        wait_until(array + 1, "RUNNING");
        sh("slurm-sync --once");
        sh(&format!(
            "scontrol requeuehold {array}_1; scontrol hold {array}"
        ));
        wait_for("the merged line", || {
            sh("squeue -h -t completing").is_empty()
        });
        sh("slurm-sync --once");
        wait_for("the end", || {
            receiver.table(&["jobState"])[0] == json!(["preempted"])
        });
    });
}

#[test]
fn the_last_task_is_asked_for_without_its_array() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        let script = r#"if [[ $* == *--json* && $* != *ping ]]; then
            /usr/bin/${0##*/} "$@" | tee -a /lab/answers; exit; fi"#;
        cluster::configure(&receiver, cluster::intercept(script));
        let array = submit("-p gpu --gres=gpu:1 --array=1-3", "600");
        wait_until(array, "RUNNING");
        sh("slurm-sync --once");
        wait_for("all tasks", || receiver.jobs().len() == 3);
        assert!(
            receiver
                .jobs()
                .iter()
                .all(|job| job["resources"][0]["accelerators"].is_array())
        );
        let printed = rig::read("/lab/answers").matches("\"job_state\"").count();
        // 22.05 can only print the whole queue, and is asked once more whether it can.
        assert_eq!(printed, if cluster::is_release_22() { 6 } else { 3 });
    });
}

#[test]
fn a_further_cluster_with_a_long_queue_shows_its_starts() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "");
        sh("/project/tests/rigs/second-slurm.sh beta >/lab/log/beta-start.log 2>&1");
        for cluster in ["", "SLURM_CONF=/etc/slurm/beta/slurm.conf"] {
            sh(&format!(
                "seq 2010 | {cluster} xargs -P2 -I{{}} sbatch -Q --hold job.sh 0"
            ));
        }
        cluster::configure(
            &receiver,
            "clusters = ['lab', 'beta']\n[per_cluster.beta]\ncluster = 'renamed'",
        );
        sh("install -d -o bob /var/lib/ccsync");
        let sync = cluster::start_sync();
        wait_for("a poll", || try_sh("ccsync status --cluster beta").0 == 0);
        sh("sbatch -M beta -o /dev/null job.sh 600");
        wait_until_recorded(2011, 1);
        receiver.wait_for_table(&["source", "jobState"], json!([["beta", "running"]]));

        // They have become bob, and the supervisor is still root.
        assert_eq!(rig::processes("serve=").len(), 2);
        cluster::kill(sync);
        wait_for("the children to end", || {
            rig::processes("serve=").is_empty()
        });
    });
}

#[test]
fn check_warns_of_a_rate_limit_and_of_accounting_without_gpus() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        let config =
            "AccountingStorageType = accounting_storage/slurmdbd\nSlurmctldParameters = rl_enable";
        let script =
            format!("[[ $* != *'show config' ]] || echo '{config}'; [[ $0 != *sacct ]] || exit 0");
        cluster::configure(&receiver, cluster::intercept(&script));
        sh("install -d -o bob /var/lib/ccsync");
        let report = try_sh("ccsync check").1;
        let advice = "AccountingStorageTRES=gres/gpu";
        assert!(
            report.contains(advice) && report.contains("rl_enable limits the requests of bob"),
            "{report}"
        );
        assert!(try_sh("ccsync backfill --since 1h").2.contains(advice));
    });
}
