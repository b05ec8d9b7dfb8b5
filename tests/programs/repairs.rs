//! Wrong and missing records, and the commands that fix them, on a saved output of Slurm.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    self, json_list,
    model::Version::V15,
    now,
    receiver::{Fault, Receiver},
    saved::{SAMPLE, Site, gpu_job},
    wait_for,
};

const WRONG_MAP: &str = r#"{"g01": ["a", "b", "c", "d"], "g02": ["a", "b", "c", "d"]}"#;
const STATES: &[&str] = &["jobId", "jobState"];

fn both_delivered() -> Value {
    json!([[3, "failed"], [11, "running"]])
}

fn site_with_map(receiver: &Receiver, map: &str) -> Site {
    let site = Site::new(&receiver.url, "gpu_map = 'map.json'");
    site.write("map.json", map);
    site
}

fn fix_map(site: &Site) {
    site.write("map.json", include_str!("../../examples/gpu-map.json"));
}

fn first_gpu(receiver: &Receiver) -> Value {
    receiver.jobs()[1]["resources"][0]["accelerators"][0].clone()
}

fn tag_job_11(receiver: &Receiver) {
    wait_for("both jobs", || receiver.jobs().len() == 2);
    let job = receiver
        .listing()
        .into_iter()
        .find(|job| job["jobId"] == 11)
        .unwrap();
    let tags = json!([{"type": "review", "name": "slow", "scope": "global"}]);
    assert_eq!(
        receiver
            .call("POST", &format!("jobs/tag_job/{}", job["id"]), &tags)
            .0,
        200
    );
}

fn end_job_11(site: &Site) {
    let sample = fs::read_to_string(SAMPLE).unwrap();
    assert_eq!(
        site.sync_text(&sample.replace("JobState=RUNNING", "JobState=TIMEOUT"))
            .0,
        0
    );
}

fn status(site: &Site) -> Value {
    serde_json::from_str(&site.ccsync("status --json").1).unwrap()
}

/// Apart from the service, which does not run here.
fn problems(site: &Site) -> Vec<Value> {
    let status = status(site);
    let topics = status["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|problem| problem["topic"].clone());
    topics.filter(|topic| topic != "service").collect()
}

#[test]
fn a_proxy_that_answers_200_has_stored_nothing() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, WRONG_MAP);
    let login = (200, r#"{"error":"login required"}"#.to_owned());
    for fault in [Fault::Answers(login.clone()), Fault::AnswersChanges(login)] {
        receiver.set_fault(fault);
        let (code, _, complaint) = site.sync();
        assert!(
            code == 69 && complaint.contains("the answer is not ClusterCockpit's"),
            "{complaint}"
        );
        assert_eq!(site.jobs("", "delivery"), json!(["pending", "pending"]));
    }
    receiver.set_fault(Fault::None);
    site.sync_until_delivered();
    assert_eq!(receiver.table(STATES), both_delivered());
}

#[test]
fn nothing_is_asked_during_a_retry_after() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "");
    receiver.set_fault(Fault::Answers((429, "600".into())));
    let (code, _, complaint) = site.sync();
    assert!(
        code == 69 && complaint.contains("Retry-After"),
        "{complaint}"
    );
    assert_eq!(receiver.front().requests.len(), 1);
}

#[test]
fn a_firewall_that_dislikes_one_job_delays_no_other() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "");
    receiver.set_fault(Fault::Forbids("/home/bob"));
    assert_eq!(
        (site.sync().0, site.jobs("", "delivery")),
        (0, json!(["started", "refused"]))
    );
    let report = site.ccsync("status").1;
    assert!(
        report.contains("such as a firewall") && !report.contains("does not accept the token"),
        "{report}"
    );
}

#[test]
fn a_job_that_somebody_else_has_stopped_is_a_conflict_until_it_is_sent_again() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, WRONG_MAP);
    site.sync();
    let start = 1_798_175_789;
    let stop = json!({"jobId": 11, "cluster": "lab", "startTime": start, "stopTime": start + 1, "jobState": "failed"});
    assert_eq!(receiver.call("POST", "jobs/stop_job/", &stop).0, 200);
    end_job_11(&site);
    assert_eq!(
        (problems(&site), &status(&site)["conflicts"]),
        (vec![json!("conflict")], &json!(1))
    );
    let (code, shown, _) = site.ccsync("resend --undelivered --yes --force");
    assert!(code == 0 && shown.contains("timeout after"), "{shown}");
    assert_eq!(
        receiver.table(&["jobState", "duration"]),
        json!([["failed", 11], ["timeout", 1800]])
    );
    assert_eq!(problems(&site), [Value::Null; 0]);
}

#[test]
fn resend_shows_the_differences_first_and_keeps_tags() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, WRONG_MAP);
    site.sync();
    tag_job_11(&receiver);
    fix_map(&site);
    let (code, shown, _) = site.ccsync("resend");
    assert!(
        code == 0 && shown.contains("b,d a,b") && shown.contains("would replace 1 record"),
        "{shown}"
    );
    assert_eq!(first_gpu(&receiver), "b");
    assert_eq!(site.ccsync("resend --yes").0, 0);
    assert_eq!(first_gpu(&receiver), "00000000:41:00.0");
    end_job_11(&site);
    assert_eq!(
        receiver.table(&["jobState", "tags"]),
        json!([["failed", []], ["timeout", [["review", "slow"]]]])
    );
    assert_eq!(site.ccsync("resend --json").1, "[]");
}

#[test]
fn resend_does_not_take_a_start_in_the_servers_cache_for_missing() {
    let receiver = Receiver::without_commits();
    let site = Site::new(&receiver.url, "commit_wait = 1");
    site.sync_text(&gpu_job(7, "RUNNING", now() - 60));
    for command in ["resend", "resend --yes"] {
        let (code, shown, remarks) = site.ccsync(command);
        assert!(
            code == 0 && shown.starts_with("Nothing to replace"),
            "{shown}"
        );
        assert!(remarks.contains("leaves out 1 run"), "{remarks}");
    }
    assert_eq!(receiver.posted("start_job/").len(), 1);
}

#[test]
fn a_crash_between_the_deletion_and_the_start_loses_nothing() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, WRONG_MAP);
    site.sync();
    tag_job_11(&receiver);
    fix_map(&site);
    receiver.set_fault(Fault::DownAfter("DELETE"));
    assert_eq!(
        (
            site.ccsync("resend --yes").0,
            receiver.table(&["schedulerJobId"])
        ),
        // The other is the trial.
        (69, json!([[null], ["3"]]))
    );
    assert_eq!(status(&site)["backlog"], 1);
    receiver.set_fault(Fault::None);
    site.sync_until_delivered();
    assert_eq!(
        (first_gpu(&receiver), &receiver.jobs()[1]["tags"]),
        (json!("00000000:41:00.0"), &json!([["review", "slow"]]))
    );
}

const WRONG_GPU: &str = "00000000:40:00.0";
const RIGHT_GPU: &str = "00000000:41:00.0";

/// Job 20 has ended, and is archived with the 10% of the wrong GPU. `fed` gives the seconds after its start for which the right one has data.
fn site_with_a_wrong_plot(receiver: &Receiver, fed: std::ops::Range<i64>) -> Site {
    let began = now() - 3000;
    receiver.feed("g01", WRONG_GPU, 10, began..began + 900);
    receiver.feed("g01", RIGHT_GPU, 90, began + fed.start..began + fed.end);
    let site = site_with_map(
        receiver,
        &json!({"g01": [RIGHT_GPU, WRONG_GPU]}).to_string(),
    );
    for state in ["RUNNING", "COMPLETED"] {
        let (code, _, complaint) = site.sync_text(&gpu_job(20, state, began));
        assert_eq!(code, 0, "{complaint}");
    }
    wait_for("its class", || {
        receiver.table(&["tags"]) == json!([[[["jobClass", "idlegpu"]]]])
    });
    fix_map(&site);
    site
}

fn gpu_loads(receiver: &Receiver) -> Vec<Option<f64>> {
    let load = |job: &Value| job["statistics"]["acc_utilization"]["avg"].as_f64();
    receiver.listing().iter().map(load).collect()
}

#[test]
fn the_advised_resend_of_the_newest_job_gives_the_new_gpus_plots_and_keeps_what_others_added() {
    let receiver = Receiver::exactly(V15);
    let site = site_with_a_wrong_plot(&receiver, 0..900);
    assert_eq!(
        receiver.table(&["exitCode", "endReason"]),
        json!([["0", "it exited with code 0"]])
    );
    let note = json!({"key": "message", "value": "we have called the user"});
    assert_eq!(receiver.call("PATCH", "jobs/edit_meta/1", &note).0, 200);

    let story = site.ccsync("explain 20").1;
    let advice = story.split("-> ").nth(1).unwrap().lines().next().unwrap();
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_ccsync"))
        .parent()
        .unwrap();
    support::sh(&format!("PATH={}:$PATH; {advice}", programs.display()));
    wait_for("the new plots", || gpu_loads(&receiver) == [Some(90.0)]);
    assert_eq!(
        receiver.table(&["jobId", "message", "exitCode", "tags"]),
        json!([[
            20,
            "we have called the user",
            "0",
            [["jobClass", "idlegpu"]]
        ]])
    );
}

#[test]
fn plots_that_would_be_lost_are_given_up_only_by_force() {
    let receiver = Receiver::exactly(V15);
    // The metric store has only what came after the job.
    let site = site_with_a_wrong_plot(&receiver, 1200..2400);
    let (code, _, complaint) = site.ccsync("resend --yes");
    assert!(
        code == 1 && complaint.contains("their plots are archived"),
        "{complaint}"
    );
    assert_eq!(gpu_loads(&receiver), [Some(10.0)]);
    assert_eq!(site.ccsync("resend --yes --force").0, 0);
    let resources = receiver.table(&["resources"]);
    assert_eq!(resources[0][0][0]["accelerators"], json!([RIGHT_GPU]));
    assert_eq!(receiver.jobs().len(), 1);
}

#[test]
fn resend_keeps_the_ids_that_only_the_adapter_knew_and_leaves_no_tag_of_ours() {
    let receiver = Receiver::start(V15);
    let began = now() - 3000;
    let start = json!({
        "jobId": 20, "cluster": "lab", "user": "ann", "project": "bio", "partition": "gpu", "startTime": began, "numNodes": 1, "numAcc": 1,
        "numHwthreads": 2, "resources": [{"hostname": "g01", "hwthreads": [0, 8], "accelerators": [RIGHT_GPU]}],
        "metaData": {"jobName": "train", "jobScript": "srun train"},
    });
    let stop = json!({"jobId": 20, "cluster": "lab", "startTime": began, "stopTime": began + 601, "jobState": "completed"});
    assert_eq!(receiver.call("POST", "jobs/start_job/", &start).0, 201);
    wait_for("the commit", || receiver.jobs().len() == 1);
    assert_eq!(receiver.call("POST", "jobs/stop_job/", &stop).0, 200);
    let site = site_with_map(&receiver, "{}");
    site.sync_text(&gpu_job(20, "COMPLETED", began).replace("gpu:1(IDX:1)", ""));
    assert_eq!(site.ccsync("resend --json").1, "[]");

    site.edit_config("state_dir", "job_name = '{id} {name}'\nstate_dir");
    let (code, shown, _) = site.ccsync("resend --yes");
    assert!(
        code == 0 && shown.contains("20 train") && shown.contains("schedulerJobId"),
        "{shown}"
    );
    assert_eq!(
        receiver.table(&["jobName", "resources", "jobScript", "duration", "tags"]),
        json!([["20 train", start["resources"], "srun train", 601, []]])
    );
}

#[test]
fn by_default_the_servers_retention_removes_our_records() {
    let receiver = Receiver::exactly(V15);
    let site = Site::new(&receiver.url, "");
    end_job_11(&site);
    assert_eq!(receiver.table(&["tags"]), json!([[[]], [[]]]));
    let old = format!("jobs/delete_job_before/{}?omit-tagged=user", i32::MAX);
    assert_eq!(receiver.call("DELETE", &old, &Value::Null).0, 200);
    assert_eq!(receiver.jobs().len(), 0);
}

#[test]
fn a_command_waits_for_a_commit_no_longer_than_it_is_told_and_says_so() {
    let receiver = Receiver::without_commits();
    let site = Site::new(&receiver.url, "commit_wait = 6");
    let (code, _, remarks) = site.sync();
    assert!(
        code == 0 && remarks.contains("ClusterCockpit to list 1 run"),
        "{remarks}"
    );
    assert_eq!(
        receiver.table(&["jobId", "jobState", "exitCode"]),
        json!([[3, "failed", "3"]])
    );
}

#[test]
fn forget_keeps_a_run_whose_start_may_have_arrived() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "");
    receiver.set_fault(Fault::DownAfter("POST"));
    assert_eq!(site.sync().0, 69);
    assert_eq!(site.ccsync("forget --undelivered --yes").0, 1);
    receiver.set_fault(Fault::None);
    end_job_11(&site);
    assert_eq!(
        receiver.table(STATES),
        json!([[3, "failed"], [11, "timeout"]])
    );
}

#[test]
fn runs_without_their_gpu_ids_are_counted_until_they_are_fixed() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, r#"{"g08": ["a"]}"#);
    site.sync();
    assert_eq!(
        (
            problems(&site),
            &status(&site)["incomplete"]["gpu_not_in_map"]
        ),
        (vec![json!("incomplete")], &json!(1))
    );
    let metrics = site.ccsync("status --prometheus").1;
    assert!(
        metrics.contains(r#"ccsync_incomplete_runs{scheduler="slurm",cause="gpu_not_in_map"} 1"#),
        "{metrics}"
    );
    fix_map(&site);
    assert_eq!(site.ccsync("resend --incomplete --yes").0, 0);
    assert_eq!(
        (problems(&site), first_gpu(&receiver)),
        (vec![], json!("00000000:41:00.0"))
    );
}

#[test]
fn a_run_ends_under_the_cluster_name_that_it_began_with_and_can_be_moved() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, WRONG_MAP);
    site.sync();
    site.edit_config("'lab'", "'renamed'");
    end_job_11(&site);
    let fields = &["cluster", "jobState"];
    assert_eq!(
        receiver.table(fields),
        json!([["lab", "failed"], ["lab", "timeout"]])
    );
    assert!(
        site.ccsync("status")
            .1
            .contains("the cluster name has changed from lab to renamed")
    );
    assert_eq!(site.ccsync("resend --yes --force").0, 0);
    assert_eq!(
        receiver.table(fields),
        json!([["renamed", "failed"], ["renamed", "timeout"]])
    );
}

#[test]
fn forget_drops_runs_for_good_but_none_that_is_open_on_the_server() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "");
    receiver.set_fault(Fault::Forbids("/home/bob"));
    site.sync();
    assert_eq!(site.ccsync("forget --yes").0, 64);
    assert_eq!(
        json_list(&site.ccsync("forget --refused --json").1).len(),
        1
    );
    assert_eq!(site.jobs("", "jobId"), json!([11, 3]));
    assert_eq!(
        [
            site.ccsync("forget --id 3 --yes").0,
            site.ccsync("forget --id 11 --yes").0
        ],
        [0, 1]
    );
    site.sync();
    assert_eq!(
        (site.jobs("", "jobId"), &status(&site)["refused"]),
        (json!([11]), &json!(0))
    );
}

#[test]
fn a_start_that_is_too_large_goes_without_the_ids_of_whole_nodes() {
    let receiver = Receiver::start(V15);
    let site = site_with_map(&receiver, WRONG_MAP);
    receiver.set_fault(Fault::FindsTooLarge("13,14,15"));
    let sample = fs::read_to_string(SAMPLE).unwrap();
    assert_eq!(
        site.sync_text(&sample.replace("g02 CPU_IDs=0-1 ", "g02 CPU_IDs=0-15 "))
            .0,
        0
    );
    let job = &receiver.jobs()[1];
    assert_eq!(
        json!([
            job["numHwthreads"],
            job["resources"][0]["hwthreads"],
            job["resources"][1]["hwthreads"]
        ]),
        json!([18, [1, 9], null])
    );
}

#[test]
fn a_run_that_an_input_lacked_is_opened_again_and_gets_its_true_end() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "");
    let began = now() - 700;
    let steps = [
        (gpu_job(1, "RUNNING", began), "running"),
        ("No jobs in the system\n".into(), "failed"),
        (gpu_job(1, "RUNNING", began), "running"),
        ("No jobs in the system\n".into(), "failed"),
        (gpu_job(1, "COMPLETED", began), "completed"),
    ];
    for (input, state) in steps {
        assert_eq!(site.sync_text(&input).0, 0);
        assert_eq!(receiver.table(&["jobState"]), json!([[state]]));
        assert_eq!(site.jobs("", "state"), json!([state]));
    }
    assert_eq!(
        receiver.table(&["duration", "endReason"]),
        json!([[600, "it exited with code 0"]])
    );
}

#[test]
fn a_damaged_record_stops_no_report_and_copies_of_one_ledger_are_refused() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "");
    site.sync_text(
        &[1, 2]
            .map(|id| gpu_job(id, "COMPLETED", now() - 700))
            .concat(),
    );
    let (state, copy) = (site.0.path().join("state"), site.0.path().join("copy"));
    site.ccsync(&format!("backup {}", copy.display()));
    let ledger = rusqlite::Connection::open(state.join("ledger.sqlite")).unwrap();
    let renamed = "json_set(json, '$.source', json_object('told', 'new'), '$.changes',
        json_array(json_object('aspect', 'source', 'from', json ->> '$.source.assumed', 'to', 'new', 'time', 1)))";
    let changes = format!(
        "UPDATE records SET json = 'x' || json WHERE row = 1; UPDATE binding SET json = {renamed}"
    );
    ledger.execute_batch(&changes).unwrap();

    let (code, report, warning) = site.ccsync("usage --json");
    assert!(
        code == 0 && report.contains("\"runs\": 1") && warning.contains("row 1"),
        "{report}{warning}"
    );
    let (code, _, complaint) = site.ccsync(&format!(
        "usage --ledger {} {}",
        state.display(),
        copy.display()
    ));
    assert!(
        code == 64 && complaint.contains("given twice"),
        "{complaint}"
    );
}
