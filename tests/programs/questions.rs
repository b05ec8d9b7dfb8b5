//! `jobs`, `usage`, `gpus` and `explain`, on a saved output of Slurm.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    self, json_list,
    model::Version::V15,
    receiver::{Fault, Receiver},
    saved::{SAMPLE, Site},
};

/// Job 3 is task 7 of array 2, and job 11 the second part of job 10.
fn with_an_array_and_parts() -> String {
    let sample = fs::read_to_string(SAMPLE).unwrap();
    sample
        .replace("JobId=3 ", "JobId=3 ArrayJobId=2 ArrayTaskId=7 ")
        .replace("JobId=11 ", "JobId=11 HetJobId=10 HetJobOffset=1 ")
}

fn explain(site: &Site, id: &str) -> (i32, Value) {
    let (code, story, complaint) = site.ccsync(&format!("explain {id} --json"));
    (code, serde_json::from_str(&story).expect(&complaint))
}

#[test]
fn ids_are_taken_and_shown_as_users_write_them() {
    let site = Site::new("", "");
    site.sync_text(&with_an_array_and_parts());
    for (filter, ids) in [
        ("--id 2_7", json!(["2_7"])),
        ("--id 2", json!(["2_7"])),
        ("--id 3", json!(["2_7"])),
        ("--id 10+1", json!(["10+1"])),
        ("--id 10", json!(["10+1"])),
        ("--host G[02-05].example.org", json!(["10+1"])),
        ("--host c01 --refused", json!([])),
    ] {
        assert_eq!(site.jobs(filter, "id"), ids, "{filter}");
    }
    assert!(site.ccsync("jobs").1.contains("\n2_7 "));
    for command in ["jobs", "forget"] {
        let (code, _, complaint) = site.ccsync(&format!("{command} --id 2_8"));
        assert!(
            code == 1 && complaint.contains("no run of job 2_8; ccsync explain 2_8"),
            "{complaint}"
        );
    }
    assert_eq!(site.ccsync("jobs --id 2-7").0, 64);
}

#[test]
fn csv_has_readable_times_after_its_first_columns() {
    let site = Site::new("", "");
    site.sync();
    let csv = site.ccsync("jobs --csv --id 3").1;
    let (header, row) = csv.split_once('\n').unwrap();
    assert!(
        header.starts_with("scheduler,schedulerJobId,")
            && header.contains(
                ",message,id,cluster,start,stop,duration,suspended,exitCode,exitSignal,endReason"
            )
    );
    assert!(
        row.contains(",3,,2026-12-2") && row.contains(",11,0,3,,it exited with code 3"),
        "{row}"
    );
}

#[test]
fn usage_sums_several_ledgers_for_the_part_inside_the_period() {
    let [one, two] = ["one", "two"].map(|name| {
        let site = Site::new("", "");
        site.edit_config("'lab'", &format!("'{name}'"));
        let sample = fs::read_to_string(SAMPLE).unwrap();
        let accounts = Vec::from_iter(sample.split(' ').map(|word| {
            if word.starts_with("Account=") {
                format!("Account=physics.{name}")
            } else {
                word.into()
            }
        }));
        site.sync_text(&accounts.join(" "));
        site
    });
    assert_eq!(
        [
            one.jobs("--project physics", "jobId"),
            one.jobs("--project phys", "jobId")
        ],
        [json!([11, 3]), json!([])]
    );

    let hour = "--since @1798178400 --until @1798182000";
    let (_, report, warning) = one.ccsync(&format!("usage --json {hour}"));
    let row = &json_list(&report)[0];
    assert_eq!(
        json!([row["name"], row["runs"], row["coreHours"], row["gpuHours"]]),
        json!([one.jobs("--id 11", "user")[0], 1, 4.0, 4.0])
    );
    assert!(warning.contains("the ledger of one begins at"), "{warning}");

    let both = format!(
        "--ledger {0}/state {1}/state/ledger.sqlite {hour}",
        one.0.path().display(),
        two.0.path().display()
    );
    let csv = one
        .ccsync(&format!(
            "usage --csv --by project,state --roll-up --total {both}"
        ))
        .1;
    let lines = Vec::from_iter(csv.lines().skip(1));
    assert_eq!(
        lines,
        [
            "physics/running,2,8.00,8.00,0.00,0.00,0.00,0.00,physics,running,8.00,,,0",
            "TOTAL,2,8.00,8.00,0.00,0.00,0.00,0.00,,,8.00,,,0"
        ]
    );
    assert_eq!(
        one.ccsync(&format!("usage --by cluster {both}"))
            .1
            .lines()
            .count(),
        4
    );
    assert_eq!(
        one.ccsync(&format!(
            "usage {both} --ledger {}/state",
            one.0.path().display()
        ))
        .0,
        64
    );
}

#[test]
fn gpus_shows_the_id_that_was_sent_and_not_todays() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "gpu_map = 'map.json'");
    site.write("map.json", r#"{"g[01-02]": ["a", "b", "c", "d"]}"#);
    site.sync();
    site.write("map.json", include_str!("../../examples/gpu-map.json"));
    let gpu = &json_list(&site.ccsync("gpus --json").1)[0];
    assert_eq!(
        json!([gpu["id"], gpu["runs"][0]["sentId"], gpu["runs"][0]["since"]]),
        json!(["00000000:41:00.0", "b", 1_798_175_789])
    );
}

#[test]
fn explain_follows_a_run_and_its_remedies_work() {
    let receiver = Receiver::start(V15);
    let site = Site::new(&receiver.url, "gpu_map = 'map.json'");
    site.write("map.json", r#"{"g[01-02]": ["a", "b", "c", "d"]}"#);
    let verdict = |id| {
        let (code, story) = explain(&site, id);
        json!([code, story["verdict"]])
    };
    let fix = |id| {
        let remedy = explain(&site, id).1["runs"][0]["problems"][0]["remedy"].take();
        assert_eq!(
            site.ccsync(remedy.as_str().unwrap().rsplit("ccsync ").next().unwrap())
                .0,
            0,
            "{remedy}"
        );
    };

    receiver.set_fault(Fault::Down);
    site.sync_text(&with_an_array_and_parts());
    assert_eq!(
        [verdict("2_7"), verdict("99")],
        [json!([1, "waiting"]), json!([1, "unknown"])]
    );
    receiver.set_fault(Fault::Forbids("/home/bob"));
    site.sync_text(&with_an_array_and_parts());
    assert_eq!(verdict("2_7"), json!([1, "refused"]));
    receiver.set_fault(Fault::None);
    fix("2_7");
    assert_eq!(verdict("2_7"), json!([0, "delivered"]));

    let (code, story, _) = site.ccsync("explain 10+1");
    assert!(
        code == 1
            && story.contains("g01 (CPU ids 1,9; GPUs b d)")
            && story.contains("topology lacks b on g01"),
        "{story}"
    );
    site.write("map.json", include_str!("../../examples/gpu-map.json"));
    let series = "cpu_user,hostname=g01,type=hwthread,type-id=1";
    let lately = support::now() - 300..support::now();
    receiver.feed_series(series, 90, lately.clone());
    receiver.feed("g01", "00000000:41:00.0", 90, lately);
    fix("10+1");
    assert_eq!(verdict("10+1"), json!([0, "running"]));
    assert_eq!(
        explain(&site, "11").1["runs"][0]["stored"]["link"],
        format!("{}/monitoring/job/4", receiver.url)
    );

    receiver.call(
        "DELETE",
        "jobs/delete_job/",
        &json!({"jobId": 3, "cluster": "lab", "startTime": 1_798_175_853}),
    );
    assert_eq!(verdict("2_7"), json!([1, "not_recorded"]));
}

#[test]
fn the_page_needs_no_other_file_and_users_text_stays_text() {
    let site = Site::new("", "");
    let job = support::saved::gpu_job(7, "COMPLETED", support::now() - 900);
    site.sync_text(&job.replace("Account=bio", "Account=<script>&"));
    let path = site.0.path().join("page.html");
    assert_eq!(
        site.ccsync(&format!("waste --by project --html {}", path.display()))
            .0,
        0
    );
    let page = std::fs::read_to_string(path).unwrap();
    assert!(
        page.contains("<svg") && page.contains("&lt;script&gt;&amp;"),
        "{page}"
    );
    assert!(
        !page.contains("<script") && !page.contains("src="),
        "{page}"
    );
}

#[test]
fn nothing_is_free_on_a_node_that_takes_no_job_nor_a_card_with_shards_in_use() {
    let node = |host, rest| format!("NodeName={host} CPUTot=16 {rest}\n");
    let nodes = [
        node("n1", "State=IDLE+BLOCKED"),
        node("n2", "State=IDLE+POWER_DRAIN"),
        node(
            "g1",
            "State=MIXED Gres=gpu:t4:1(S:0),shard:t4:8(S:0) GresUsed=gpu:t4:0(IDX:N/A),shard:t4:4(0/8)",
        ),
    ];
    let site = support::probes::site_with_nodes("", &nodes);
    let report: Value = serde_json::from_str(&site.ccsync("nodes --json").1).unwrap();
    let free = |at: usize, resource: &str| &report["nodes"][at][resource]["free"];
    assert_eq!(
        [
            free(0, "cpus"),
            free(1, "cpus"),
            free(2, "gpus"),
            free(2, "cpus")
        ],
        [0, 0, 0, 16]
    );
}
