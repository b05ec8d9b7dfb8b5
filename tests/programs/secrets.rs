//! Users' secrets stay out of the ledger and the server, and what is there can be taken back.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::{Value, json};

use crate::support::{
    self,
    model::Version::V15,
    now,
    probes::{self, GPU},
    receiver::{Behind, Fault, Receiver},
    saved::{Site, gpu_job},
    token, wait_for,
};

/// No built-in rule knows it, so it is recorded until the site adds a pattern.
const LICENCE: &str = "LIC-77120-XQ";
const PATTERN: &str = "mask_patterns = ['LIC-[0-9]+-[A-Z]+']\ncluster =";

fn job(id: u32, user: &str, state: &str, began: i64, arguments: &str) -> String {
    gpu_job(id, state, began)
        .replace("ann(", &format!("{user}("))
        .replace("/home/ann", &format!("/home/{user}"))
        .replace(
            "   WorkDir",
            &format!("   Command=/opt/train {arguments}\n   WorkDir"),
        )
}

fn site(receiver: &Receiver) -> Site {
    probes::site_with_nodes(&receiver.url, &[probes::node("g01", 8, 4)])
}

fn record(site: &Site, receiver: &Receiver, jobs: &[String]) {
    let (code, _, complaints) = site.sync_text(&jobs.concat());
    assert_eq!(code, 0, "{complaints}");
    wait_for("the archive", || {
        let is_settled = |job: &Value| {
            job["jobState"] == "running" || job["monitoringStatus"].as_i64() > Some(1)
        };
        let listed = receiver.listing();
        listed.len() >= jobs.len() && listed.iter().all(is_settled)
    });
}

fn files_with(directory: &std::path::Path, text: &str) -> String {
    support::try_sh(&format!("grep -rlaF -- '{text}' {}", directory.display())).1
}

fn ledger_has(site: &Site, text: &str) -> bool {
    !files_with(&site.0.path().join("state"), text).is_empty()
}

/// For a real server, the files of its archive count too.
fn server_has(receiver: &Receiver, text: &str) -> bool {
    let is_listed = json!(receiver.listing()).to_string().contains(text);
    match &receiver.front().behind {
        Behind::Real(backend) => {
            is_listed
                || !files_with(&backend.directory.path().join("var/job-archive"), text).is_empty()
        }
        Behind::StandIn(_) => is_listed,
    }
}

/// The queue is empty, so it also ends the running runs.
fn prune(site: &Site) {
    site.edit_config("cluster =", "keep_days = 1\ncluster =");
    site.run(env!("CARGO_BIN_EXE_slurm-sync"), "--once");
}

#[test]
fn a_secret_reaches_no_ledger_server_or_dry_run() {
    let receiver = Receiver::start(V15);
    let site = site(&receiver);
    let jobs = [job(
        1,
        "ann",
        "COMPLETED",
        now() - 700,
        "--password hunter2xyz --epochs 3",
    )];
    let input = site.write("dry.txt", &jobs[0]);
    let dry_run = site.run(
        env!("CARGO_BIN_EXE_slurm-sync"),
        &format!("-v --dry-run --input {}", input.display()),
    );
    let printed = dry_run.1 + &dry_run.2;
    assert!(
        printed.contains("--password ***MASKED*** --epochs 3") && !printed.contains("hunter2"),
        "{printed}"
    );

    record(&site, &receiver, &jobs);

    assert!(server_has(&receiver, "--password ***MASKED*** --epochs 3"));
    assert!(!server_has(&receiver, "hunter2") && !ledger_has(&site, "hunter2"));
}

#[test]
fn job_script_false_holds_for_runs_that_are_waiting() {
    let receiver = Receiver::start(V15);
    let site = site(&receiver);
    let jobs = [job(1, "ann", "COMPLETED", now() - 700, "--epochs 3")];
    receiver.set_fault(Fault::Down);
    site.sync_text(&jobs[0]);
    site.edit_config("cluster =", "job_script = false\ncluster =");
    receiver.set_fault(Fault::None);

    record(&site, &receiver, &jobs);

    assert!(server_has(&receiver, "Command=/opt/train") && !server_has(&receiver, "--epochs"));
}

#[test]
fn a_server_with_stock_keys_gets_the_arguments_only_after_new_keys() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver);
    site.write("token", &token::stock());
    record(
        &site,
        &receiver,
        &[job(1, "ann", "COMPLETED", now() - 700, "--epochs 3")],
    );
    let row = receiver.listing()[0]["id"].clone();
    assert!(!server_has(&receiver, "--epochs"));
    let (code, status, _) = site.ccsync("status");
    assert!(
        code == 1 && status.contains("PROBLEM keys") && status.contains("--new-keys"),
        "{status}"
    );
    assert!(site.ccsync("resend --yes").1.contains("Nothing to replace"));

    site.write("token", &token::good());
    assert!(
        site.ccsync("resend")
            .1
            .contains("--yes would add the script")
    );
    assert!(!server_has(&receiver, "--epochs"));
    assert_eq!(site.ccsync("resend --yes").0, 0);

    assert!(server_has(&receiver, "Command=/opt/train --epochs 3"));
    assert_eq!(receiver.listing()[0]["id"], row);
    assert!(site.ccsync("resend").1.contains("Nothing to replace"));
}

#[test]
fn check_names_stock_keys_and_each_token_that_is_wrong_or_about_to_expire() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver);
    site.edit_config(
        "cluster =",
        "watch_token_file = 'watch'\ncollector_token_file = 'collectors'\ncluster =",
    );
    site.write("token", &token::stock());
    site.write("watch", &token::with(&["api", "support"], 3 * 86_400));
    site.write("collectors", &token::good());
    support::sh(&format!(
        "chmod 600 {}/{{watch,collectors}}",
        site.0.path().display()
    ));
    let findings = support::json_list(&site.ccsync("check --json").1);
    let result =
        |check: &str| findings.iter().find(|one| one["check"] == check).unwrap()["result"].clone();
    assert_eq!(
        ["keys", "watch-token", "collector-token", "server"].map(result),
        ["failed", "warning", "failed", "ok"]
    );
}

#[test]
fn scrub_reaches_running_archived_and_pruned_runs_and_keeps_all_else() {
    let receiver = Receiver::start(V15);
    let site = site(&receiver);
    receiver.feed("g01", GPU, 90, now() - 700..now());
    let arguments = format!("--licence {LICENCE} --epochs 3");
    record(
        &site,
        &receiver,
        &[
            job(1, "ann", "COMPLETED", now() - 5 * 86_400, &arguments),
            job(2, "ann", "COMPLETED", now() - 700, &arguments),
        ],
    );
    let row = receiver.listing()[1]["id"].clone();
    receiver.call(
        "POST",
        &format!("jobs/tag_job/{row}"),
        &json!([{"type": "review", "name": "slow", "scope": "global"}]),
    );
    receiver.call(
        "PATCH",
        &format!("jobs/edit_meta/{row}"),
        &json!({"key": "note", "value": "ask Ann"}),
    );
    prune(&site);
    assert_eq!(site.jobs("--id 1", "id"), json!([]));
    record(
        &site,
        &receiver,
        &[job(3, "bob", "RUNNING", now() - 100, &arguments)],
    );
    wait_for("the running job", || receiver.listing().len() == 3);
    site.edit_config("cluster =", PATTERN);
    let lasting = ["jobId", "jobState", "tags", "note"];
    let before = receiver.table(&lasting);

    let (code, preview, _) = site.ccsync("scrub");
    assert!(
        code == 0
            && preview.contains("would mask the secrets in 3 runs")
            && !preview.contains(LICENCE),
        "{preview}"
    );
    assert!(site.ccsync("scrub --yes --user bob").1.contains("in 1 run"));
    assert!(server_has(&receiver, LICENCE) && ledger_has(&site, LICENCE));
    assert!(site.ccsync("scrub --yes").1.contains("in 2 runs"));

    assert!(!server_has(&receiver, LICENCE) && !ledger_has(&site, LICENCE));
    assert!(server_has(&receiver, "--licence ***MASKED*** --epochs 3"));
    assert!(site.ccsync("scrub").1.contains("find no unmasked secret"));
    assert_eq!(site.ccsync("scrub --drop --yes").0, 0);
    assert!(!server_has(&receiver, "--epochs") && !ledger_has(&site, "--epochs"));
    assert_eq!(receiver.table(&lasting), before);
    assert!(site.ccsync("resend").1.contains("Nothing to replace"));
}

#[test]
fn scrub_and_erase_leave_the_records_of_others_alone() {
    let receiver = Receiver::start(V15);
    let site = site(&receiver);
    record(
        &site,
        &receiver,
        &[job(1, "ann", "COMPLETED", now() - 700, "")],
    );
    for (id, meta_data) in [
        (50, json!({"jobScript": "PASSWORD=hunter2xyz"})),
        (
            51,
            json!({"jobScript": "PASSWORD=hunter2xyz", "source": "other", "scheduler": "slurm", "schedulerJobId": "51"}),
        ),
    ] {
        let start = json!({"jobId": id, "cluster": "lab", "user": "ann", "startTime": now(), "numNodes": 1, "resources": [{"hostname": "g01"}], "metaData": meta_data});
        assert_eq!(receiver.call("POST", "jobs/start_job/", &start).0, 201);
    }
    wait_for("the listing", || receiver.listing().len() == 3);

    assert_eq!(site.ccsync("scrub --drop --yes").0, 0);
    assert_eq!(site.ccsync("erase --user ann --yes").0, 0);

    assert_eq!(
        receiver.table(&["jobId", "jobScript"]),
        json!([[50, "PASSWORD=hunter2xyz"], [51, "PASSWORD=hunter2xyz"]])
    );
}

#[test]
fn scrub_says_so_if_the_server_cannot_list_or_change_its_records() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver);
    record(
        &site,
        &receiver,
        &[job(1, "ann", "COMPLETED", now() - 700, LICENCE)],
    );
    site.edit_config("cluster =", PATTERN);
    receiver.set_fault(Fault::AnswersChanges(support::model::error(
        500,
        "disk full",
    )));
    let (code, report, complaint) = site.ccsync("scrub --yes");
    assert!(
        code == 1 && complaint.contains("disk full") && !report.contains("Masked"),
        "{complaint}"
    );
    receiver.set_fault(Fault::None);
    assert_eq!(site.ccsync("scrub --yes").0, 0);
    assert!(!server_has(&receiver, LICENCE));
}

#[test]
fn scrub_finds_each_of_more_records_than_a_page_holds() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver);
    let began = now() - 5000;
    let jobs = (1..=1100).map(|id| {
        job(
            id,
            "ann",
            "COMPLETED",
            began + i64::from(id.min(500)),
            LICENCE,
        )
    });
    record(&site, &receiver, &Vec::from_iter(jobs));
    site.edit_config("cluster =", PATTERN);
    let lines = support::json_list(&site.ccsync("scrub --json").1);
    assert_eq!(
        lines
            .iter()
            .filter(|line| line["onServer"] == json!(["slurmInfo"]))
            .count(),
        1100
    );
}

fn hours_by(site: &Site, label: &str) -> Value {
    let rows = site
        .ccsync(&format!("usage --since 30d --until 1m --by {label} --csv"))
        .1;
    json!(Vec::from_iter(rows.lines()))
}

#[test]
fn erase_removes_the_name_everywhere_and_keeps_the_hours() {
    let receiver = Receiver::start(V15);
    let site = site(&receiver);
    let jobs = [
        job(
            1,
            "annika",
            "COMPLETED",
            now() - 5 * 86_400,
            "--data annika.csv",
        ),
        job(2, "annika", "COMPLETED", now() - 900, "--data annika.csv"),
        job(3, "bob", "COMPLETED", now() - 900, ""),
    ];
    record(&site, &receiver, &jobs);
    prune(&site);
    let hours = hours_by(&site, "project");

    let (code, preview, _) = site.ccsync("erase --user annika");
    assert!(
        code == 0 && preview.contains("out of 1 run") && preview.contains("delete 2 records"),
        "{preview}"
    );
    assert!(server_has(&receiver, "annika.csv"));
    let (code, report, complaint) = site.ccsync("erase --user annika --yes");
    assert!(
        code == 0 && report.contains("cc-backend -del-user annika"),
        "{complaint}"
    );

    assert_eq!(hours_by(&site, "project"), hours);
    assert!(hours_by(&site, "user").to_string().contains("(erased)"));
    site.sync_text(&jobs.concat());
    site.ccsync("reconcile");
    site.ccsync("resend --yes");
    assert!(!ledger_has(&site, "annika") && !server_has(&receiver, "annika.csv"));
    assert_eq!(receiver.table(&["user"]), json!([["bob"]]));
    assert_eq!(site.jobs("--id 2", "delivery"), json!(["erased"]));
}

#[test]
fn erase_refuses_while_the_user_has_a_running_job() {
    let receiver = Receiver::start(V15);
    let site = site(&receiver);
    record(
        &site,
        &receiver,
        &[
            job(1, "ann", "COMPLETED", now() - 900, ""),
            job(2, "ann", "RUNNING", now() - 100, ""),
        ],
    );
    let (code, _, complaint) = site.ccsync("erase --user ann --id 1 --yes");
    assert!(
        code == 1 && complaint.contains("1 running job (2)"),
        "{complaint}"
    );
    assert_eq!(site.jobs("", "user"), json!(["ann", "ann"]));
    assert_eq!(site.ccsync("erase --yes").0, 64);
}

#[test]
fn an_erase_that_is_cut_off_is_finished_by_the_next() {
    for fault in [Fault::DownAfter("PATCH"), Fault::DownAfter("DELETE")] {
        let receiver = Receiver::start(V15);
        let site = site(&receiver);
        record(
            &site,
            &receiver,
            &[1, 2, 3].map(|id| job(id, "annika", "FAILED", now() - 900, "")),
        );
        receiver.set_fault(fault);
        assert_eq!(
            site.ccsync("erase --user annika --state failed --yes").0,
            69
        );
        receiver.set_fault(Fault::None);

        assert_eq!(site.ccsync("erase --user annika --state failed --yes").0, 0);

        assert_eq!(receiver.listing(), Vec::<Value>::new());
    }
}

#[test]
fn the_next_job_does_not_get_the_row_and_the_plots_of_an_erased_one() {
    let receiver = Receiver::exactly(V15);
    let site = site(&receiver);
    receiver.feed("g01", GPU, 90, now() - 2000..now() - 1300);
    record(
        &site,
        &receiver,
        &[job(
            1,
            "annika",
            "COMPLETED",
            now() - 2000,
            "--data secret.csv",
        )],
    );
    let row = receiver.listing()[0]["id"].clone();
    assert!(
        site.ccsync("erase --user annika --yes")
            .1
            .contains("lab/0/001/")
    );
    assert!(!server_has(&receiver, "secret.csv"));

    site.sync_text(&job(2, "bob", "COMPLETED", now() - 700, ""));

    let next = receiver.listing().pop().unwrap();
    assert!(next["user"] == "bob" && next["id"] != row, "{next}");
}

#[test]
fn a_pruned_runs_text_is_gone_from_the_ledgers_files() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver);
    let old = |id: u32| {
        job(
            id,
            "ann",
            "COMPLETED",
            now() - 5 * 86_400,
            &format!("old-{id}-{}", "x".repeat(id as usize * 7)),
        )
    };
    let young = |id: u32| job(1000 + id, "ann", "COMPLETED", now() - 900, "young");
    record(
        &site,
        &receiver,
        &Vec::from_iter((1..300).flat_map(|id| [old(id), young(id)])),
    );
    assert!(ledger_has(&site, "train old-"));
    prune(&site);
    assert!(ledger_has(&site, "train young") && !ledger_has(&site, "train old-"));
}

#[test]
fn a_backup_is_private_whole_and_replaces_nothing_unasked() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver);
    record(
        &site,
        &receiver,
        &[job(1, "ann", "COMPLETED", now() - 900, "")],
    );
    let copy = site.0.path().join("copy.sqlite");
    let backup = |flags: &str| site.ccsync(&format!("backup {} {flags}", copy.display())).0;
    assert_eq!([backup(""), backup(""), backup("--yes")], [0, 64, 0]);
    let complaint = site.ccsync("backup /nowhere/copy").2;
    assert!(
        complaint.contains("the directory /nowhere/ does not exist"),
        "{complaint}"
    );
    assert_eq!(copy.metadata().unwrap().mode() & 0o777, 0o600);
    let state = site.0.path().join("state");
    assert_eq!(
        site.ccsync(&format!("backup --yes {}/ledger.sqlite", state.display()))
            .0,
        64
    );

    let before = site.ccsync("jobs --json");
    fs::remove_dir_all(&state).unwrap();
    fs::create_dir(&state).unwrap();
    fs::rename(&copy, state.join("ledger.sqlite")).unwrap();
    assert_eq!(site.ccsync("jobs --json"), before);
}
