//! Delivery to a server that takes jobs only by NATS.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit},
    nats::{self, Broker, Consumer},
    now, pause,
    receiver::{Fault, Receiver},
    rig,
    saved::gpu_job,
    sh, try_sh, wait_for,
};

fn configure(receiver: &Receiver, lines: &str) {
    cluster::configure(receiver, &format!("nats_url = '{}'\n{lines}", nats::URL));
}

#[test]
fn runs_node_states_reconciliation_and_resend_work() {
    rig::inside(|| {
        let broker = Broker::start("");
        let receiver = Receiver::in_nats_mode("cc.job.event");
        let consumer = Consumer::of("jobs");
        cluster::start("plain", "");
        configure(&receiver, "nats_server_subject = 'mistyped'");
        assert!(
            try_sh("ccsync check")
                .1
                .contains("the server takes jobs by NATS, but nobody listens on mistyped")
        );

        let lines =
            "nats_server_subject = 'cc.job.event'\ntag_fields = 'work_dir'\ntag_runs = false";
        configure(&receiver, lines);
        assert!(sh("ccsync check").contains("somebody listens on cc.job.event"));
        let sync = cluster::start_sync();
        let running = submit("-p gpu --gres=gpu:1", "600");
        submit("", "never");
        let fields = &["jobState", "tags", "exitCode"];
        let tags = json!([["work_dir", "/lab"]]);
        let jobs = json!([["running", tags, null], ["failed", tags, "1"]]);
        receiver.wait_for_table(fields, jobs.clone());
        wait_for("node states", || !receiver.posted("nodestate/").is_empty());

        let lost = json!({"jobId": running, "cluster": "lab", "startTime": cluster::time(running, "StartTime")});
        assert_eq!(receiver.call("DELETE", "jobs/delete_job/", &lost).0, 200);
        cluster::kill(sync);
        configure(
            &receiver,
            &lines.replace("tag_runs = false", "job_name = 'new'"),
        );
        sh("ccsync reconcile; ccsync resend --yes");
        receiver.wait_for_table(fields, jobs);
        assert_eq!(receiver.table(&["jobName"]), json!([["new"], ["new"]]));
        assert_eq!(consumer.events().len(), 3);

        drop(broker);
        let sync = cluster::start_sync();
        sh(&format!("scancel {running}"));
        wait_for("a problem", || {
            try_sh("ccsync status")
                .1
                .contains("PROBLEM delivery: no answer from the NATS broker")
        });
        let _broker = Broker::start("");
        receiver.wait_for_table(&["jobState"], json!([["cancelled"], ["failed"]]));
        cluster::kill(sync);
    });
}

#[test]
fn on_one_subject_consumers_hear_each_live_event_once_whatever_the_server_loses() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let receiver = Receiver::stand_in_by_nats("jobs");
        let consumer = Consumer::of("jobs");
        cluster::start("plain", "");
        configure(&receiver, "commit_wait = 4");
        assert!(sh("ccsync check").contains("the server shares jobs with the consumers"));
        sh("sed -i 's/^interval.*/interval = 3/' /etc/ccsync/slurm-sync.toml");
        let sync = cluster::start_sync();
        let mut live = Vec::new();
        for (job, fault) in (1..).zip([
            Fault::None,
            Fault::HoldsStartsBack,
            Fault::LosesFirstMessages,
        ]) {
            receiver.set_fault(fault);
            submit("", "0");
            assert_eq!(receiver.ended_jobs(job).len(), job);
            live.extend([format!("start_job {job}"), format!("stop_job {job}")]);
        }
        assert_eq!(consumer.live(), live);
        assert!(consumer.events().len() > live.len());
        wait_for("a clean ledger", || {
            sh("ccsync jobs --undelivered --json") == "[]"
        });
        assert_eq!(sh("ccsync reconcile --since 1h"), "Nothing to repair.");
        cluster::kill(sync);

        receiver.set_fault(Fault::None);
        configure(&receiver, "job_name = 'new'");
        let (code, _, complaint) = try_sh("ccsync resend --yes </dev/null");
        assert!(
            code == 64 && complaint.contains("add --on-events-subject"),
            "{complaint}"
        );
        sh("ccsync resend --yes --on-events-subject");
        assert_eq!(receiver.table(&["jobName"]), json!(vec![["new"]; 3]));
        assert_eq!(consumer.live(), live);
    });
}

#[test]
fn an_event_that_becomes_the_record_waits_for_the_topology() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let receiver = Receiver::stand_in_by_nats("jobs");
        cluster::start("plain", "");
        configure(&receiver, "commit_wait = 4\ntimeout = 2");
        // At the first start nothing tells yet that the server listens. At the second the ledger does.
        for count in [1, 2] {
            receiver.set_fault(Fault::Hangs);
            let sync = cluster::start_sync();
            pause(2.0);
            submit("-w n01", "12");
            wait_for("the event to be held or published", || {
                try_sh("ccsync status").1.contains("PROBLEM events")
                    || receiver.jobs().len() == count
            });
            receiver.set_fault(Fault::None);
            let jobs = receiver.ended_jobs(count);
            assert_eq!(
                jobs[count - 1]["resources"],
                json!([cluster::node("n01", 0..1, &[])])
            );
            cluster::kill(sync);
        }
    });
}

#[test]
fn a_run_that_never_shows_is_set_aside_with_the_likely_cause() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let receiver = Receiver::stand_in_by_nats("cc");
        cluster::start("plain", "");
        configure(&receiver, "nats_server_subject = 'cc'");
        {
            let mut front = receiver.front();
            let model = front.model();
            model.hosts.retain(|host| host != "s01");
            model.cluster =
                serde_json::from_str(&model.cluster.to_string().replace("s01", "s09")).unwrap();
            let holder = json!({"jobId": 3, "cluster": "lab", "user": "old", "startTime": now() - 999, "numNodes": 1,
                "resources": [{"hostname": "n01"}], "tags": [{"type": "a", "name": "b"}]});
            model.hear(&format!(
                "job,function=start_job event={} 0",
                json!(holder.to_string())
            ));
        }
        receiver.set_fault(Fault::Forbids("poison"));
        let sync = cluster::start_sync();
        for options in ["-w s01", "-J poison", ""] {
            submit(options, "600");
        }
        let status = || serde_json::from_str::<Value>(&try_sh("ccsync status --json").1).unwrap();
        // Only the commit of a later job shows that a start is lost.
        wait_for("two refusals", || {
            submit("", "0");
            pause(2.0);
            status()["refused"] == 2
        });
        let reasons = status()["refusedRuns"].to_string();
        assert!(
            reasons.contains("s01 is in no subcluster")
                && reasons.contains("does not list the run that was published"),
            "{reasons}"
        );
        let table = receiver.table(&["user", "schedulerJobId"]);
        assert_eq!(
            json!(table.as_array().unwrap()[..3]),
            json!([["old", null], ["alice", "3"], ["alice", "4"]])
        );
        cluster::kill(sync);
    });
}

#[test]
fn an_unreadable_archive_entry_keeps_no_other_job_running() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let receiver = Receiver::stand_in_by_nats("cc");
        receiver.set_fault(Fault::HasUnreadableArchive);
        configure(&receiver, "nats_server_subject = 'cc'");
        let began = now() - 700;
        for state in ["RUNNING", "COMPLETED"] {
            fs::write("/lab/jobs.txt", gpu_job(1, state, began)).unwrap();
            sh("slurm-sync --cluster lab --input /lab/jobs.txt");
        }
        receiver.wait_for_table(&["jobState"], json!([["completed"]]));
        assert_eq!(sh("ccsync jobs --undelivered --json"), "[]");
    });
}

/// A record of Slurm's for each id, all running since one second.
fn write_running_jobs(ids: std::ops::Range<u32>) {
    let began = now() - 60;
    let record = |id| gpu_job(id, "RUNNING", began);
    fs::write("/lab/jobs.txt", String::from_iter(ids.map(record))).unwrap();
}

#[test]
fn a_run_gets_its_application_tag_by_nats_however_short_it_is() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let receiver = Receiver::in_nats_mode("jobs");
        cluster::start("plain", "");
        configure(&receiver, "");
        let sync = cluster::start_sync();
        sh("runuser -u alice -- sbatch -o /dev/null --wrap ': gromacs'");
        receiver.wait_for_table(
            &["jobState", "tags"],
            json!([["completed", [["app", "gromacs"]]]]),
        );
        cluster::kill(sync);
    });
}

#[test]
fn what_is_read_back_to_confirm_starts_grows_as_they_do() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let consumer = Consumer::of("cc");
        let receiver = Receiver::stand_in_by_nats("cc");
        configure(&receiver, "nats_server_subject = 'cc'");
        write_running_jobs(1..3001);
        sh("slurm-sync --cluster lab --input /lab/jobs.txt");
        wait_for("all starts", || consumer.events().len() >= 3000);
        let sent = consumer.events().into_iter();
        let sent: usize = sent.map(|event| event.body.to_string().len()).sum();
        let read = receiver.front().bytes_read;
        println!("{sent} bytes sent, {read} read back");
        assert!(read <= 3 * sent, "{sent} bytes sent, {read} read back");
        assert_eq!(receiver.jobs().len(), 3000);
        assert_eq!(sh("ccsync jobs --undelivered --json"), "[]");
    });
}
