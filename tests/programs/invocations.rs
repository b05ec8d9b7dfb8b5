//! The built programs as a user runs them, on a saved output of Slurm. No root and no daemon is needed.

use std::{collections::HashSet, fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::{Value, json};

use crate::support::{
    http,
    model::Version::*,
    outcome,
    receiver::{Fault, Receiver},
    saved::{SAMPLE, Site},
    token, wait_for,
};

fn slurm_sync(arguments: &str) -> (i32, String, String) {
    outcome(Command::new(env!("CARGO_BIN_EXE_slurm-sync")).args(arguments.split_whitespace()))
}

#[test]
fn the_try_out_prints_each_request() {
    let (code, output, complaints) = slurm_sync(&format!(
        "--dry-run --input {SAMPLE} --topology ../../examples/cluster.json --gpu-map ../../examples/gpu-map.json"
    ));
    let lines: Vec<Value> = output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!((code, &*complaints, lines.len()), (0, "", 3));
    let stop = json!({"jobId": 3, "cluster": "lab", "startTime": 1_798_175_853, "stopTime": 1_798_175_864, "jobState": "failed"});
    assert_eq!(lines[1], json!({"route": "stop_job", "body": stop}));
    assert_eq!(
        (
            &lines[2]["route"],
            &lines[2]["body"]["shared"],
            &lines[2]["body"]["numAcc"]
        ),
        (&json!("start_job"), &json!("multi_user"), &json!(4))
    );
    assert_eq!(
        lines[2]["body"]["resources"][0],
        json!({"hostname": "g01", "hwthreads": [1, 9], "accelerators": ["00000000:41:00.0", "00000000:43:00.0"]})
    );
}

#[test]
fn a_dry_run_without_a_topology_says_how_to_give_one() {
    let (code, _, complaints) = slurm_sync(&format!("--dry-run --input {SAMPLE}"));
    assert!(
        code == 0 && complaints.ends_with("takes one with --topology"),
        "{complaints}"
    );
}

#[test]
fn lines_are_for_the_journal_only_if_they_go_there() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let about = log.as_file().metadata().unwrap();
    for stream in [
        "8:12345".to_owned(),
        format!("{}:{}", about.dev(), about.ino()),
    ] {
        Command::new(env!("CARGO_BIN_EXE_slurm-sync"))
            .args(["--config", "missing.toml"])
            .env("JOURNAL_STREAM", stream)
            .stderr(log.as_file().try_clone().unwrap())
            .status()
            .unwrap();
    }
    let lines = fs::read_to_string(&log).unwrap();
    let starts = Vec::from_iter(
        lines
            .lines()
            .map(|line| line.split("cannot").next().unwrap()),
    );
    assert_eq!(starts, ["error: ", "<3>"]);
}

#[test]
fn debug_lines_tell_each_poll_fact_and_request_but_not_the_token() {
    for (setting, flag, is_verbose) in [
        ("", "", false),
        ("", "-v", true),
        ("log_level = 'Debug'", "", true),
    ] {
        let receiver = Receiver::start(V15);
        let site = Site::new(&receiver.url, setting);
        let log = site
            .run(
                env!("CARGO_BIN_EXE_slurm-sync"),
                &format!("--input {SAMPLE} {flag}"),
            )
            .2;
        for line in [
            "debug: poll: 2 listed, 2 new",
            "debug: fact: job 3, start 1798175853, attempt 0: failed at 1798175864; the run is new",
            "debug: request: POST jobs/stop_job/: ",
        ] {
            assert_eq!(log.contains(line), is_verbose, "{log}");
        }
        assert!(!log.contains("eyJ"), "{log}");
    }
}

#[test]
fn exit_codes_follow_sysexits() {
    for (arguments, code, cause) in [
        ("--frobnicate", 64, "--frobnicate"),
        (
            "--dry-run --input Cargo.toml",
            65,
            "Cargo.toml: it is neither",
        ),
        ("--dry-run --input missing.txt", 66, "missing.txt"),
        ("--config missing.toml", 78, "missing.toml"),
        ("--url cockpit", 78, "--url: the URL must start with"),
        (
            &format!("--dry-run --input {SAMPLE} --gpu-map Cargo.toml"),
            78,
            "Cargo.toml is not a GPU map",
        ),
    ] {
        let (actual, _, complaint) = slurm_sync(arguments);
        assert!(
            actual == code && complaint.contains(cause),
            "{arguments}: {actual} {complaint}"
        );
    }
}

#[test]
fn runs_wait_for_the_server_and_get_its_topology_on_one_connection() {
    for version in [V13, V14, V15] {
        let receiver = Receiver::exactly(version);
        let site = Site::new(&receiver.url, "");
        receiver.set_fault(Fault::Down);
        assert_eq!(
            (site.sync().0, site.jobs("", "delivery")),
            (69, json!(["pending", "pending"]))
        );
        receiver.set_fault(Fault::None);
        receiver.front().requests.clear();
        assert_eq!(
            (site.sync().0, site.jobs("--id 3", "delivery")),
            (0, json!(["delivered"]))
        );
        assert_eq!(
            receiver.jobs()[0]["resources"],
            json!([{"hostname": "c01", "hwthreads": [1, 9]}])
        );
        assert_eq!(
            receiver
                .front()
                .requests
                .iter()
                .map(|(connection, _)| connection)
                .collect::<HashSet<_>>()
                .len(),
            1
        );
    }
}

#[test]
fn https_takes_a_site_ca_and_no_wrong_certificate() {
    for (name, knows_the_ca, cause) in [
        ("127.0.0.1", true, ""),
        ("127.0.0.1", false, "UnknownIssuer"),
        ("other.test", true, "not valid for name"),
    ] {
        let (ca, tls) = http::site_certificate(name);
        let receiver = Receiver::stand_in(V15, Some(tls));
        let site = Site::new(
            &receiver.url,
            if knows_the_ca {
                "ca_file = 'ca.pem'"
            } else {
                ""
            },
        );
        site.write("ca.pem", &ca.replace('\n', "\r\n"));
        let (code, _, complaint) = site.sync();
        if cause.is_empty() {
            assert_eq!((code, receiver.jobs().len()), (0, 2), "{complaint}");
        } else {
            assert!(
                complaint.contains("the certificate of https://127.0.0.1")
                    && complaint.contains(cause),
                "{complaint}"
            );
            assert_eq!((code, receiver.front().requests.len()), (69, 0));
        }
    }
}

#[test]
fn a_request_larger_than_any_buffer_arrives_whole() {
    let (ca, tls) = http::site_certificate("127.0.0.1");
    for tls in [None, Some(tls)] {
        let receiver = Receiver::stand_in(V15, tls);
        let site = Site::new(&receiver.url, "ca_file = 'ca.pem'");
        site.write("ca.pem", &ca);
        let job = crate::support::saved::gpu_job(7, "RUNNING", 1_790_000_000);
        site.sync_text(
            &job.replace("=g01", "=g01,node[00001-60000]")
                .replace("gpu:1(IDX:1)", "")
                .replace(",gres/gpu=1", ""),
        );
        let resources = receiver.jobs()[0]["resources"].take();
        assert_eq!(resources.as_array().unwrap().len(), 60_001);
        assert_eq!(resources[60_000]["hostname"], "node60000");
    }
}

#[test]
fn the_token_follows_no_redirect() {
    let (receiver, elsewhere) = (Receiver::stand_in(V15, None), Receiver::stand_in(V15, None));
    for status in [301, 302, 307, 308] {
        receiver.set_fault(Fault::Answers((
            status,
            format!("{}/api/jobs/", elsewhere.url),
        )));
        let (code, _, complaint) = Site::new(&receiver.url, "").sync();
        assert!(
            code == 69 && complaint.contains("redirects to"),
            "{complaint}"
        );
    }
    assert_eq!(elsewhere.front().requests.len(), 0);
}

#[test]
fn a_server_that_hangs_or_echoes_the_token_does_no_harm() {
    let receiver = Receiver::stand_in(V15, None);
    let site = Site::new(&receiver.url, "timeout = 1");
    let token = fs::read_to_string(site.0.path().join("token")).unwrap();
    for (fault, cause) in [
        (Fault::Hangs, "timeout"),
        (Fault::Answers((401, format!("bad: {token}"))), "bad: TOKEN"),
    ] {
        receiver.set_fault(fault);
        let (code, _, complaint) = site.sync();
        assert!(code == 69 && complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn retry_sends_a_refused_run_once_its_host_is_known() {
    let receiver = Receiver::stand_in(V15, None);
    let site = Site::new(&receiver.url, "");
    receiver.front().model().hosts.retain(|host| host != "c01");
    assert_eq!(
        (site.sync().0, site.jobs("--undelivered", "jobId")),
        (0, json!([3]))
    );
    assert!(
        site.ccsync("status")
            .1
            .contains("no subcluster found for cluster lab and host c01")
    );
    assert_eq!(site.ccsync("retry").0, 1);
    assert!(
        site.ccsync("retry --id 99")
            .2
            .contains("no refused run has the id 99")
    );
    receiver.front().model().hosts.push("c01".into());
    assert_eq!(
        site.ccsync("retry"),
        (
            0,
            "1 of 1 refused runs are delivered now.".into(),
            String::new()
        )
    );
    assert_eq!(receiver.jobs()[0]["jobState"], "failed");
}

#[test]
fn status_tells_of_a_bad_token_before_any_run_fails() {
    let site = Site::new("http://127.0.0.1:9", "");
    for (token, cause) in [
        (String::new(), "token: it is empty"),
        (token::with(&["api"], -5), "token: it expired"),
    ] {
        site.write("token", &token);
        let (code, report, _) = site.ccsync("status");
        assert!(
            code == 1 && report.contains(cause) && !report.contains("disk"),
            "{report}"
        );
    }
}

#[test]
fn reads_the_configuration_of_cc_slurm_adapter() {
    let receiver = Receiver::start(V15);
    let site = Site::new("", "");
    let gpus = json!({"^g0": ["a", "b", "c", "d"]});
    let config = json!({"ccRestUrl": receiver.url, "ccRestJwt": token::good(), "gpuPciAddrs": gpus, "ignoreHosts": "^c", "pidFilePath": "/run/x"});
    let config = site.write("config.json", &config.to_string());
    let (code, _, complaints) = slurm_sync(&format!(
        "--config {} --cluster lab --input {SAMPLE} --state-dir {}",
        config.display(),
        site.0.path().display()
    ));
    assert_eq!(
        (code, complaints),
        (
            0,
            format!(
                "warning: {}: the key pidFilePath is not used",
                config.display()
            )
        )
    );
    wait_for("the commit", || !receiver.jobs().is_empty());
    assert_eq!(
        Vec::from_iter(
            receiver
                .jobs()
                .iter()
                .map(|job| job["resources"][0]["accelerators"].clone())
        ),
        [json!(["b", "d"])]
    );
}

#[test]
fn jobs_filters() {
    let site = Site::new("", "");
    site.sync();
    for (filter, ids) in [
        ("--user bob --state FAILED", json!([3])),
        ("--state running", json!([11])),
        ("--id 11", json!([11])),
        ("--since @1798175865", json!([11])),
        ("--until @1000", json!([])),
        ("--user nobody", json!([])),
    ] {
        assert_eq!(site.jobs(filter, "jobId"), ids, "{filter}");
    }
}

#[test]
fn a_period_that_ends_before_it_begins_is_refused() {
    let site = Site::new("", "");
    for command in ["jobs", "usage", "backfill"] {
        let (code, _, complaint) = site.ccsync(&format!("{command} --since 1d --until 2d"));
        assert!(
            code == 64 && complaint.contains("is not before"),
            "{command}: {complaint}"
        );
    }
}

#[test]
fn users_text_stays_text() {
    let site = Site::new("", "");
    let name = "=1+1,\"x\"\u{1b}[2J\u{9b}'); DROP TABLE runs;--";
    let input = site.write(
        "input.txt",
        &fs::read_to_string(SAMPLE)
            .unwrap()
            .replace("JobName=failed", &format!("JobName={name}")),
    );
    let printed = site
        .run(
            env!("CARGO_BIN_EXE_slurm-sync"),
            &format!("--dry-run --input {}", input.display()),
        )
        .1;
    site.run(
        env!("CARGO_BIN_EXE_slurm-sync"),
        &format!("--input {}", input.display()),
    );
    assert_eq!(site.jobs("--id 3", "name"), json!([name]));
    assert!(
        site.ccsync("jobs --csv")
            .1
            .contains(r#","'=1+1,""x""\u{1b}[2J"#)
    );
    for output in [
        printed,
        site.ccsync("jobs").1,
        site.ccsync("jobs --json").1,
        site.ccsync("jobs --csv").1,
    ] {
        assert!(
            output.contains("=1+1") && !output.contains(['\u{1b}', '\u{9b}']),
            "{output}"
        );
    }
}
