//! The files that `cockpit-config` writes, and what `check` and `explain` say of a job's data.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    self,
    model::Version::V15,
    now,
    probes::{self, GPU, NO_SERVER, node, nodes_by_subcluster, probe, read, site_with_nodes},
    receiver::Receiver,
    saved::{Site, gpu_job},
};

fn configure(site: &Site, probes: &str) -> (i32, String, String) {
    probes::configure(site, probes, "--collector-url https://cockpit.test")
}

#[test]
fn the_files_have_each_kinds_true_numbers_and_agree() {
    let nodes = [
        node("n9", 4, 0),
        node("n10", 4, 0),
        node("n11", 4, 0),
        node("g01", 4, 2),
    ];
    let site = site_with_nodes(NO_SERVER, &nodes);
    let saved = format!(
        "\u{feff}srun: job 1 queued\n{}{}",
        probe("n10", 4, 0),
        probe("g01", 4, 2)
    );
    assert_eq!(configure(&site, &saved.replace('\n', " \r\n")).0, 0);
    assert_eq!(
        nodes_by_subcluster(&site),
        json!([["c4", "n9,n[10-11]"], ["c4g2", "g01"]])
    );
    let gpu = |id| json!({"id": id, "type": "Nvidia GPU", "model": "NVIDIA A100"});
    let sockets = json!([[0, 2, 4, 6], [1, 3, 5, 7]]);
    assert_eq!(
        read(&site, "cluster.json")["subClusters"][1]["topology"],
        json!({
            "node": [0, 1, 2, 3, 4, 5, 6, 7], "socket": sockets, "memoryDomain": sockets,
            "core": [[0, 4], [1, 5], [2, 6], [3, 7]],
            "accelerators": [gpu("00000000:4A:00.0"), gpu("00000000:4B:00.0")],
        })
    );
    let collector = read(&site, "collector.json");
    assert_eq!(
        collector["collectors"]["nvidia"]["use_pci_info_as_type_id"],
        true
    );
    assert_eq!(
        collector["router"]["process_messages"]["rename_messages"]["nv_util"],
        "acc_utilization"
    );
    assert_eq!(
        read(&site, "uiConfig.json")["metric-config"]["job-view-plot-metrics"][3],
        "acc_utilization"
    );
    assert_eq!(
        configure(&site, &saved)
            .1
            .matches("nothing had to be changed")
            .count(),
        5
    );
}

#[test]
fn a_sites_own_file_keeps_all_but_what_is_untrue() {
    let nodes = [node("n1", 4, 0), node("n2", 4, 0), node("n3", 8, 0)];
    let site = site_with_nodes(NO_SERVER, &nodes);
    let guessed = json!({"name": "old", "nodes": "n1,n3,gone", "flopRateSimd": 7, "topology": {"socket": [[0, 1, 2, 3]]}});
    let own_metric = json!({"name": "flops_any", "timestep": 30});
    let old = json!({"name": "lab", "metricConfig": [own_metric], "subClusters": [guessed]});
    site.write("cluster.json", &format!("\u{feff}{old}\r\n"));
    let (_, report, _) = configure(&site, &(probe("n1", 4, 0) + &probe("n3", 8, 0)));
    assert!(
        report.contains(r#"nodes was "n1,n3,gone", and is now "gone,n[1-2]""#),
        "{report}"
    );
    assert_eq!(
        nodes_by_subcluster(&site),
        json!([["old", "gone,n[1-2]"], ["c8", "n3"]])
    );
    let new = read(&site, "cluster.json");
    assert_eq!(
        json!([
            new["subClusters"][0]["flopRateSimd"],
            new["metricConfig"][0],
            new["metricConfig"][1]["timestep"]
        ]),
        json!([7, own_metric, 30])
    );
    assert_eq!(read(&site, "collector.json")["main"]["interval"], "30s");
}

#[test]
fn a_probe_that_is_torn_or_contradicts_the_scheduler_names_its_host() {
    let site = site_with_nodes(NO_SERVER, &[node("n1", 4, 0), node("g1", 4, 2)]);
    let sound = probe("n1", 4, 0);
    for (other, words) in [
        (
            probe("g1", 4, 2).replace(" cpu=3/1/1/3", ""),
            "line 2: the probe of g1.example.org: its line is damaged",
        ),
        (
            probe("g1", 4, 2)[..90].into(),
            "the probe of g1.example.org: its line is damaged",
        ),
        (
            probe("g1", 8, 2),
            "the probe of g1 contradicts the scheduler",
        ),
        (probe("g1", 4, 0), "it has no GPU"),
        (probe("x1", 4, 0), "x1.example.org has a probe"),
        (String::new(), "(CCSYNC_IGNORE_HOSTS): g1"),
    ] {
        let (code, _, complaint) = configure(&site, &format!("{sound}{other}"));
        assert!(code == 65 && complaint.contains(words), "{complaint}");
        assert!(!site.0.path().join("cluster.json").exists());
    }
}

#[test]
fn the_probe_shows_this_machine() {
    let script = format!(
        "{} cockpit-config --probe | sh",
        env!("CARGO_BIN_EXE_ccsync")
    );
    let line = support::sh(&script);
    let host = support::sh("uname -n | cut -d. -f1");
    let site = site_with_nodes(
        NO_SERVER,
        &[format!("NodeName={host} CPUTot=1 State=IDLE\n")],
    );
    assert_eq!(configure(&site, &line).0, 0);
    let online = support::output(Command::new("getconf").arg("_NPROCESSORS_ONLN"));
    let topology = read(&site, "cluster.json")["subClusters"][0]["topology"].take();
    assert_eq!(
        topology["node"].as_array().unwrap().len().to_string(),
        online
    );
}

/// Ten minutes of data, under these names.
fn feed(receiver: &Receiver, host: &str, gpu: &str, began: i64) {
    receiver.feed(host, gpu, 90, began..began + 660);
    for thread in [0, 8] {
        let series = format!("cpu_user,hostname={host},type=hwthread,type-id={thread}");
        receiver.feed_series(&series, 90, began..began + 660);
    }
}

/// What `check` and `explain` say of the metrics once a job has run, and whether `explain` is content.
fn verdicts(site: &Site, job: u32, began: i64) -> (String, String, bool) {
    site.sync_text(&gpu_job(job, "COMPLETED", began));
    let findings = || support::json_list(&site.ccsync("check --json").1);
    let finding = || {
        findings()
            .into_iter()
            .find(|finding| finding["check"] == "metrics")
            .unwrap()
    };
    support::wait_for("the archive", || {
        !finding()["message"]
            .to_string()
            .contains("no job has run long enough")
    });
    let (code, story, _) = site.ccsync(&format!("explain {job}"));
    (
        format!("{} {}", finding()["result"], finding()["message"]),
        story,
        code == 0,
    )
}

#[test]
fn check_and_explain_name_why_a_job_has_no_data() {
    for (host, gpu, words) in [
        ("g01", "1", "other GPU ids"),
        ("g01.example.org", GPU, "another host name"),
    ] {
        let receiver = Receiver::exactly(V15);
        let site = site_with_nodes(&receiver.url, &[node("g01", 8, 4)]);
        let began = now() - 700;
        feed(&receiver, host, gpu, began);
        let (finding, story, is_content) = verdicts(&site, 1, began);
        assert!(
            finding.starts_with("\"failed\"") && finding.contains(words),
            "{finding}"
        );
        assert!(!is_content && story.contains(words), "{story}");
    }
}

#[test]
fn a_sound_site_is_clean_until_its_collector_is_down() {
    let receiver = Receiver::exactly(V15);
    let site = site_with_nodes(&receiver.url, &[node("g01", 8, 4)]);
    let began = now() - 2400;
    feed(&receiver, "g01", GPU, began);
    let (finding, story, is_content) = verdicts(&site, 1, began);
    assert!(finding.starts_with("\"ok\""), "{finding}");
    assert!(is_content && !story.contains("note"), "{story}");

    site.sync_text(&gpu_job(2, "COMPLETED", began + 1700));
    support::wait_for("the archive", || site.ccsync("explain 2").0 == 1);
    let (finding, story, _) = verdicts(&site, 2, began + 1700);
    assert!(finding.contains("is or was down"), "{finding}");
    assert!(story.contains("is or was down"), "{story}");
}

#[test]
fn a_recent_run_that_is_archived_without_data_is_a_gap() {
    let receiver = Receiver::exactly(V15);
    let site = site_with_nodes(&receiver.url, &[node("g01", 8, 4)]);
    site.sync_text(
        &(gpu_job(1, "COMPLETED", now() - 700) + &gpu_job(2, "COMPLETED", now() - 90_000)),
    );
    support::wait_for("the gap", || {
        site.ccsync("reconcile");
        site.ccsync("status --json").1.contains("\"no_metrics\": 1")
    });
    assert!(
        site.ccsync("status")
            .1
            .contains("explain ID names the cause")
    );
    assert_eq!(site.jobs("--incomplete", "id"), json!(["1"]));
}

#[test]
fn a_running_jobs_gpus_are_not_blamed_for_what_the_api_hides() {
    let receiver = Receiver::exactly(V15);
    let site = site_with_nodes(&receiver.url, &[node("g01", 8, 4)]);
    let began = now() - 600;
    feed(&receiver, "g01", GPU, began);
    site.sync_text(&gpu_job(1, "RUNNING", began));
    support::wait_for("its data", || {
        site.ccsync("check").1.contains("last jobs have metrics")
    });
    assert_eq!(site.ccsync("explain 1").0, 0);
}

#[test]
fn an_idle_gpu_has_no_load_and_a_silent_one_no_figure() {
    let receiver = Receiver::exactly(V15);
    let site = site_with_nodes(&receiver.url, &[node("g01", 8, 4)]);
    let began = now() - 2400;
    receiver.feed("g01", GPU, 0, began..began + 660);
    site.sync_text(&(gpu_job(1, "COMPLETED", began) + &gpu_job(2, "COMPLETED", began + 1700)));
    support::wait_for("both archives", || {
        receiver
            .listing()
            .iter()
            .all(|job| job["monitoringStatus"] == 3)
    });
    site.ccsync("reconcile");
    let efficiency = |job| site.jobs(&format!("--id {job}"), "gpuEfficiency");
    assert_eq!([1, 2].map(efficiency), [json!([0.0]), json!([null])]);
}

#[test]
fn the_nodes_get_the_collectors_token_and_never_the_bridges() {
    let site = site_with_nodes(NO_SERVER, &[node("n1", 4, 0)]);
    let sink_token = || read(&site, "collector.json")["sinks"]["cockpit"]["jwt"].take();
    site.write(
        "collector.json",
        &json!({"sinks": {"cockpit": {"jwt": support::token::good()}}}).to_string(),
    );
    let (code, _, warning) = configure(&site, &probe("n1", 4, 0));
    assert!(code == 0 && warning.contains("has no token"), "{warning}");
    assert_eq!(sink_token(), Value::Null);

    site.edit_config(
        "cluster =",
        "collector_token_file = 'collectors'\nca_file = 'site.pem'\ncluster =",
    );
    let own = rcgen::generate_simple_self_signed(["cockpit.test".into()]).unwrap();
    site.write(
        "site.pem",
        &(own.signing_key.serialize_pem() + &own.cert.pem()),
    );
    site.write("collectors", &support::token::good());
    assert_eq!(configure(&site, &probe("n1", 4, 0)).0, 78);

    let collectors = support::token::with(&["api", "user"], 86_400);
    site.write("collectors", &collectors);
    assert_eq!(configure(&site, &probe("n1", 4, 0)).0, 0);
    assert_eq!(sink_token(), collectors);
    let text = |name| fs::read_to_string(site.0.path().join(name)).unwrap();
    assert_eq!(text("cockpit.pem"), own.cert.pem());
    assert!(text("cc-metric-collector.service").contains("cockpit.pem"));
}
