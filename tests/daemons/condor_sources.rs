//! Several schedds on one server, and a schedd whose settings or state change.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    json_list,
    model::Version::V15,
    now, pause,
    pool::{self, STATE, submit},
    receiver::{Fault, Receiver},
    rig, sh, try_sh, wait_for,
};

const FIRST: &str = "node01.pool.test";
const SECOND: &str = "second@node01.pool.test";

/// It has the first one's submit id, and as it numbers its jobs from 1 too, the same job ids.
const SECOND_SCHEDD: &str = "
    SECOND = $(SCHEDD)
    SECOND_ARGS = -local-name second
    second.SCHEDD_NAME = second
    second.SPOOL = /lab/second/spool
    second.SCHEDD_LOG = /lab/log/SecondLog
    second.JOB_EPOCH_HISTORY = /lab/log/second-epochs
    second.CCSYNC_STATE_DIR = /lab/second/state
    second.CCSYNC_LOG = /lab/log/SecondCcsyncLog
    DAEMON_LIST = $(DAEMON_LIST) SECOND
    DC_DAEMON_LIST = + SECOND
    CCSYNC_RECONCILE_INTERVAL = 2";

fn submit_to_second(seconds: &str) {
    let lines =
        format!("executable = /bin/sleep\narguments = {seconds}\nrequest_memory = 64\nqueue\n");
    fs::write("/lab/second.sub", lines).unwrap();
    wait_for("the second schedd", || {
        try_sh(&format!("condor_q -name {SECOND}")).0 == 0
    });
    sh(&format!(
        "runuser -u alice -- condor_submit -name {SECOND} /lab/second.sub"
    ));
}

#[test]
fn reports_cover_both_schedds_and_waits_leave_out_holds() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh("install -d -o condor /lab/second /lab/second/spool");
        pool::start(&(pool::knobs(&receiver) + SECOND_SCHEDD));
        let held = submit("arguments = 600; hold = true");
        submit_to_second("600\nrequest_gpus = 1");
        wait_for("the other schedd's job", || {
            try_sh("ccsync gpus")
                .1
                .contains(&format!("1.0 of {SECOND}"))
        });
        assert!(!sh("ccsync gpus").contains("unknown"));
        pause(3.0);
        let mut ready = Vec::new();
        for (run, command) in [(1, "condor_release"), (2, "condor_vacate_job")] {
            ready.push(now());
            sh(&format!("{command} {held}"));
            pool::wait_until_executing(held, run);
        }
        pause(2.0);
        sh(&format!("condor_rm -all; condor_rm -name {SECOND} -all"));
        receiver.ended_jobs(3);

        let runs = json_list(&sh("ccsync jobs --site --json"));
        let number = |run: &Value, name: &str| run[name].as_i64().unwrap();
        let ready_at = |run: &Value| number(run, "startTime") - number(run, "waitSeconds");
        assert_eq!(runs[0]["source"], SECOND);
        assert_eq!(ready_at(&runs[0]), number(&runs[0], "submitTime"));
        assert!(
            ready_at(&runs[1]) >= ready[0] && ready_at(&runs[2]) >= ready[1],
            "{runs:#?}"
        );

        let ledgers = format!("--ledger {} /lab/second/state", pool::STATE);
        for report in ["usage --by user,state,host --csv", "waste --csv"] {
            wait_for("the same report from both", || {
                sh(&format!("ccsync {report} --site")) == sh(&format!("ccsync {report} {ledgers}"))
            });
        }
    });
}

#[test]
fn two_schedds_with_one_submit_id_keep_to_their_own_jobs() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh("install -d -o condor /lab/second /lab/second/spool");
        pool::start(&(pool::knobs(&receiver) + SECOND_SCHEDD));
        for seconds in ["600", "0", "0"] {
            submit(&format!("arguments = {seconds}"));
        }
        submit_to_second("never");
        submit_to_second("600");
        let fields = &["source", "schedulerJobId", "jobState"];
        let jobs = |state| {
            json!([
                [FIRST, "1.0", state],
                [FIRST, "2.0", "completed"],
                [FIRST, "3.0", "completed"],
                [SECOND, "1.0", "failed"],
                [SECOND, "2.0", state]
            ])
        };
        receiver.wait_for_table(fields, jobs("running"));
        pause(6.0);
        for schedd in ["", "--local-name second"] {
            assert_eq!(
                sh(&format!("ccsync {schedd} reconcile --force --since 1h")),
                "Nothing to repair."
            );
            assert!(
                sh(&format!("ccsync {schedd} backfill --since 1h --json"))
                    .contains("\"imported\": 0")
            );
            let report = try_sh(&format!("ccsync {schedd} check")).1;
            assert!(report.contains("has submit id 1 too"), "{report}");
        }
        let (code, _, complaint) =
            try_sh("ccsync --state-dir /lab/second/state backfill --since 1h");
        assert!(
            code == 78 && complaint.contains(&format!("the ledger belongs to {SECOND}")),
            "{complaint}"
        );
        assert_eq!(receiver.table(fields), jobs("running"));

        // The second one's own history fills its ledger again.
        sh("rm /lab/second/state/ledger.sqlite*");
        wait_for("its runs", || {
            try_sh("ccsync --local-name second jobs --json")
                .1
                .matches("schedulerJobId")
                .count()
                == 2
        });
        sh(&format!("condor_rm 1; condor_rm -name {SECOND} 2"));
        receiver.wait_for_table(fields, jobs("cancelled"));
        sh("ccsync status && ccsync --local-name second status");
    });
}

#[test]
fn a_new_submit_id_cluster_name_or_source_neither_doubles_nor_strands_a_run() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let knobs = pool::knobs(&receiver);
        pool::start(&knobs);
        submit("arguments = 0");
        let running = submit("arguments = 600");
        let fields = &["schedulerJobId", "cluster", "submitId", "jobState"];
        receiver.wait_for_table(
            fields,
            json!([
                ["1.0", "lab", "1", "completed"],
                ["2.0", "lab", "1", "running"]
            ]),
        );

        let knobs = knobs + "CCSYNC_SUBMIT_ID = 2\nCCSYNC_CLUSTER_NAME = renamed\n";
        pool::configure(&knobs);
        assert!(
            try_sh("ccsync check")
                .1
                .contains("the submit id has changed from 1 to 2")
        );
        pool::restart_schedd();
        sh("ccsync forget --id 1 --yes");
        sh("ccsync backfill --since 1h");
        submit("arguments = never");
        let jobs = |state| {
            json!([
                ["1.0", "lab", "1", "completed"],
                ["2.0", "lab", "1", state],
                ["3.0", "renamed", "2", "failed"]
            ])
        };
        receiver.wait_for_table(fields, jobs("running"));

        pool::configure(&(knobs + "SCHEDD_NAME = other"));
        pool::restart_schedd();
        wait_for("the complaint", || {
            try_sh("ccsync status").1.contains("ccsync rebind")
        });
        sh(&format!("condor_rm {running}"));
        sh("ccsync rebind --yes");
        pool::restart_schedd();
        receiver.wait_for_table(fields, jobs("cancelled"));
        sh("ccsync backfill --since 1h");
        assert_eq!(receiver.table(fields), jobs("cancelled"));
    });
}

#[test]
fn a_deleted_ledger_and_a_restored_server_are_filled_again() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&(pool::knobs(&receiver) + "CCSYNC_RECONCILE_INTERVAL = 2"));
        submit("arguments = 0");
        receiver.ended_jobs(1);
        receiver.back_up();
        receiver.set_fault(Fault::Down);
        submit("arguments = 0; queue 2");
        pool::wait_until_empty();
        wait_for("the backlog", || {
            sh("ccsync jobs").matches("completed").count() == 3
        });
        sh(&format!("rm {STATE}/ledger.sqlite*"));
        wait_for("a new ledger", || try_sh("ccsync jobs").0 == 0);
        receiver.set_fault(Fault::None);
        let runs = [json!({}), json!({}), json!({})];
        pool::assert_records(&receiver, &runs);
        sh("ccsync reconcile");
        receiver.restore();
        pool::assert_records(&receiver, &runs);
    });
}

#[test]
fn retry_delivers_once_a_mistaken_keep_domain_is_taken_back() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&(pool::knobs(&receiver) + "CCSYNC_KEEP_DOMAIN = true"));
        submit("arguments = 0");
        pool::wait_until_empty();
        wait_for("the refusal", || {
            try_sh("ccsync status")
                .1
                .contains("and host node01.pool.test")
        });
        pool::configure(&pool::knobs(&receiver));
        pool::restart_schedd();
        wait_for("the new courier", || {
            !try_sh("ccsync check").1.contains("condor_restart")
        });
        sh("ccsync retry");
        pool::assert_records(&receiver, &[json!({})]);
    });
}
