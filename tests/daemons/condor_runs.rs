//! Every kind of HTCondor run, as whole records.

use serde_json::{Value, json};

use crate::support::{
    json_list, merged,
    model::Version,
    pool::{self, submit, wait_until, wait_until_executing},
    receiver::Receiver,
    rig, sh, wait_for,
};

/// Without reconciliation, which would hide a fault of the tracker.
fn start(receiver: Receiver, more: &str) -> Receiver {
    pool::start(&format!(
        "{}CCSYNC_RECONCILE_INTERVAL = 0\n{more}",
        pool::knobs(&receiver)
    ));
    receiver
}

fn state(state: &str) -> Value {
    json!({"jobState": state})
}

fn every_ending(version: Version) {
    let receiver = start(Receiver::exactly(version), "");
    let mut runs = Vec::new();
    submit(
        r#"arguments = 2; request_gpus = 2; request_cpus = 3; accounting_group = physics; batch_name = a "b" <c>"#,
    );
    runs.push(
        json!({"numAcc": 2, "numHwthreads": 3, "project": "physics", "metaData": {"jobName": "a \"b\" <c>"}}),
    );
    submit("executable = /bin/false");
    runs.push(json!({"jobState": "failed", "metaData": {"jobName": "false"}}));
    let removed = submit("arguments = 300");
    runs.push(state("cancelled"));
    let held = submit("arguments = 300; request_gpus = 1");
    runs.push(json!({"jobState": "cancelled", "numAcc": 1}));
    runs.push(json!({"jobState": "cancelled", "numAcc": 1, "metaData": {"lastHoldReason": "lunch (by user alice)"}}));
    let evicted = submit("arguments = 300");
    runs.extend([state("preempted"), state("cancelled")]);
    let suspended = submit("arguments = 300");
    runs.push(state("cancelled"));
    let late = submit("arguments = 300; allowed_execute_duration = 3");
    runs.push(json!({"jobState": "timeout", "walltime": 3}));
    submit("arguments = never; max_retries = 2");
    runs.extend(vec![state("failed"); 3]);
    submit("arguments = 1; max_materialize = 1; queue 3");
    runs.extend(vec![state("completed"); 3]);
    let forged = submit(
        r#"arguments = 300; +AssignedGPUs = "GPU-d3223334"; +CpusProvisioned = 9; +remotehost = "slot1@fake""#,
    );
    runs.push(json!({"jobState": "cancelled", "resources": [{"hostname": "node01"}]}));
    submit("arguments = 1; universe = local");
    submit("arguments = 1; universe = scheduler");

    [removed, held, evicted, suspended, forged]
        .into_iter()
        .for_each(|job| wait_until_executing(job, 1));
    sh(&format!(
        "condor_rm {removed}; runuser -u alice -- condor_hold -reason lunch {held}; condor_vacate_job {evicted}; condor_suspend {suspended}"
    ));
    for edit in [
        "RemoteHost '\"x@fake\"'",
        "JobCurrentStartDate 5",
        "CpusProvisioned 0",
        "AcctGroup '\"x\"'",
    ] {
        // Releases differ in which edits they allow.
        crate::support::try_sh(&format!(
            "runuser -u alice -- condor_qedit {forged}.0 {edit}"
        ));
    }
    wait_until(suspended, "JobStatus == 7");
    wait_until(held, "RemoteHost is undefined");
    sh(&format!(
        "condor_continue {suspended}; condor_release {held}"
    ));
    [held, evicted]
        .into_iter()
        .for_each(|job| wait_until_executing(job, 2));
    wait_until(suspended, "JobStatus == 2");
    wait_until(late, "JobStatus == 5");
    sh(&format!(
        "condor_rm {held} {evicted} {suspended} {late} {forged}"
    ));
    pool::wait_until_empty();
    pool::assert_records(&receiver, &runs);

    wait_for("the ledger to say so", || {
        sh("ccsync jobs --undelivered --json") == "[]"
    });
    let ids = |jobs: Vec<Value>| {
        std::collections::BTreeSet::from_iter(jobs.iter().map(|job| job["jobId"].as_i64()))
    };
    assert_eq!(
        ids(json_list(&sh("ccsync jobs --json"))),
        ids(receiver.jobs())
    );
}

fn instant_and_parallel_jobs(version: Version) {
    // On a busy machine, HTCondor can give a parallel job too few dynamic slots, and never run it.
    let static_slots = "SLOT_TYPE_1_PARTITIONABLE = false
                        SLOT_TYPE_1 = cpus=2, gpus=1, memory=1024
                        NUM_SLOTS_TYPE_1 = 4
                        SLOT_TYPE_2_PARTITIONABLE = false
                        SLOT_TYPE_2 = cpus=2, gpus=0, memory=1024
                        NUM_SLOTS_TYPE_2 = 4";
    let receiver = start(Receiver::exactly(version), static_slots);
    submit(
        "arguments = 2; universe = parallel; machine_count = 3; request_cpus = 2; request_gpus = 1",
    );
    pool::wait_until_empty();
    submit(
        "executable = /bin/true; should_transfer_files = no; requirements = TARGET.SlotTypeID == 2; queue 200",
    );
    pool::wait_until_empty();
    let mut runs =
        vec![json!({"numHwthreads": 6, "numAcc": 3, "resources": [{"hostname": "node01"}]})];
    runs.extend(vec![
        json!({"numHwthreads": 2, "metaData": {"jobName": "true"}});
        200
    ]);
    pool::assert_records(&receiver, &runs);
    assert!(
        rig::read("/lab/log/SchedLog").contains("switching to job"),
        "claims were reused"
    );
    wait_for("an empty spool", || {
        sh(&format!("ls {}/spool", pool::STATE)).is_empty()
    });
}

#[test]
fn every_ending_in_1_5() {
    rig::inside(|| every_ending(Version::V15));
}

#[test]
fn every_ending_in_1_4() {
    rig::inside(|| every_ending(Version::V14));
}

#[test]
fn instant_and_parallel_jobs_in_1_5() {
    rig::inside(|| instant_and_parallel_jobs(Version::V15));
}

#[test]
fn instant_and_parallel_jobs_in_1_4() {
    rig::inside(|| instant_and_parallel_jobs(Version::V14));
}

#[test]
fn a_job_on_a_reused_claim_has_the_whole_slot() {
    rig::inside(|| {
        let receiver = start(Receiver::start(Version::V15), "START = true");
        // It leaves no CPU for the others, which so have to take over its claim.
        let first = pool::submit_until_gate("request_cpus = 16; request_gpus = 1");
        wait_until_executing(first, 1);
        submit("arguments = 0; queue 2");
        pool::open_gate();
        pool::wait_until_empty();
        pool::assert_records(
            &receiver,
            &vec![json!({"numHwthreads": 16, "numAcc": 1}); 3],
        );
    });
}

#[test]
fn site_choices_and_a_job_of_htmap() {
    rig::inside(|| {
        let choices = "CCSYNC_METADATA_ATTRS = MY.component
                       CCSYNC_TAG_ATTRS = IsHTMapJob
                       CCSYNC_PARTITION = htc
                       CCSYNC_DEFAULT_PROJECT = guests
                       CCSYNC_IGNORE_PROJECTS = monitoring";
        let receiver = start(Receiver::start(Version::V15), choices);
        let map = submit(
            r#"arguments = $(Item); JobBatchName = tidy-map; MY.component = $(Process); MY.IsHTMapJob = True;
               on_exit_hold = ExitCode =!= 0; +DAGNodeName = "B"; +ContainerImage = "docker://tool:1"; queue in 0, never"#,
        );
        wait_until(map, "JobStatus == 5");
        let common = json!({
            "partition": "htc", "project": "guests", "tags": [["IsHTMapJob", "true"]],
            "metaData": {"jobName": "tidy-map", "dagNode": "B", "containerImage": "docker://tool:1"},
        });
        let runs = [
            json!({"metaData": {"component": "0"}}),
            json!({"metaData": {"component": "1"}, "jobState": "failed"}),
        ];
        pool::assert_records(&receiver, &runs.map(|run| merged(common.clone(), &run)));

        sh(&format!("condor_rm {map}"));
        for project in ["monitoring", "last"] {
            submit(&format!("arguments = 0; accounting_group = {project}"));
            pool::wait_until_empty();
        }
        assert_eq!(
            Vec::from_iter(
                receiver
                    .ended_jobs(3)
                    .iter()
                    .map(|job| job["project"].clone())
            ),
            ["guests", "guests", "last"]
        );
    });
}
