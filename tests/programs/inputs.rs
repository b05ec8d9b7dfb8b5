//! Files that are easy to misread. Each gives the right value, or a refusal that names the cause.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    self, json_list, outcome,
    saved::{SAMPLE, Site},
};

fn sample() -> String {
    fs::read_to_string(SAMPLE).unwrap()
}

/// The exit code, the bodies of the requests, and the log. It has 1 GB of memory, and an endless loop is cut off.
fn dry_run(text: &str) -> (i32, Vec<Value>, String) {
    let site = Site::new("", "");
    let input = site.write("input", text);
    let capped = "ulimit -v 1000000 -t 300; TZ=UTC exec \"$0\" --dry-run --input \"$1\"";
    let (code, lines, log) = outcome(
        Command::new("bash")
            .args(["-c", capped, env!("CARGO_BIN_EXE_slurm-sync")])
            .arg(input),
    );
    (
        code,
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["body"].take())
            .collect(),
        log,
    )
}

#[test]
fn a_time_with_an_offset_is_not_local() {
    let text = sample()
        .replace("StartTime=1798175853", "StartTime=2026-07-01T12:00:00+0200")
        .replace("EndTime=1798175864", "EndTime=2026-07-01T10:30:00Z");
    let stop = dry_run(&text)
        .1
        .into_iter()
        .find(|body| body["stopTime"].is_i64())
        .unwrap();
    assert_eq!(
        json!([stop["startTime"], stop["stopTime"]]),
        json!([1_782_900_000, 1_782_901_800])
    );
}

#[test]
fn gpus_that_were_asked_for_by_socket_are_counted() {
    let job = json!({"job_id": 7, "job_state": ["CANCELLED"], "start_time": 5, "end_time": 8, "nodes": "g[01-02]", "user_name": "ann",
        "sockets_per_node": {"set": true, "infinite": false, "number": 2}, "tres_per_socket": "gres/gpu:2"});
    assert_eq!(
        dry_run(&json!({"jobs": [job]}).to_string()).1[0]["numAcc"],
        8
    );
    let text = sample()
        .replacen("ReqB:S:C:T=0:0:", "ReqB:S:C:T=0:2:", 1)
        .replacen("   Command=", "   TresPerSocket=gres/gpu:3\n   Command=", 1);
    assert_eq!(dry_run(&text).1[0]["numAcc"], 6);
}

#[test]
fn of_two_snapshots_the_later_counts() {
    let (code, bodies, log) = dry_run(&format!(
        "{}\n{}",
        sample(),
        sample().replace("=RUNNING", "=TIMEOUT")
    ));
    assert_eq!(code, 0, "{log}");
    assert_eq!(
        Value::from_iter(bodies.iter().map(|body| body["jobState"].clone())),
        json!([null, "failed", null, "timeout"])
    );
}

#[test]
fn json_without_job_states_is_no_queue() {
    for text in [
        r#"{"jobs": [{"job_id": 7, "comment": {"job": ""}, "state": {"current": ["COMPLETED"]}}]}"#,
        r#"{"meta": {"plugin": {"type": "openapi/dbv0.0.38"}}, "jobs": []}"#,
        r#"{"jobs": []}"#,
    ] {
        let (code, _, log) = dry_run(text);
        assert!(
            code == 65 && log.contains("sacct --json") && log.contains("backfill"),
            "{log}"
        );
    }
    assert!(
        dry_run(r#"{"jobs": [{"job_id": 6, "job_state": "PENDING"}, {"job_id": 7}]}"#)
            .2
            .contains("job 7 has no job_state")
    );
    for empty in [
        r#"{"jobs": [], "last_update": 5}"#,
        r#"{"meta": {"plugin": {"type": "openapi\/v0.0.38"}}, "jobs": []}"#,
    ] {
        assert_eq!(dry_run(empty).0, 0);
    }
}

#[test]
fn the_largest_jobs_fit_into_a_gigabyte_and_larger_ones_are_refused() {
    let with = |hosts: &str, gres: &str| {
        let running = sample().split_off(sample().find("JobId=11 ").unwrap());
        let lines = running
            .lines()
            .filter(|line| !line.contains(" Nodes=g02"))
            .map(|line| {
                if line.contains(" Nodes=g01") {
                    format!("     Nodes={hosts} CPU_IDs=0-1 Mem=1 GRES={gres}\n")
                } else {
                    format!("{}\n", line.replace("g[01-02]", hosts))
                }
            });
        String::from_iter(lines)
    };
    let most_hosts = with("r[1-4]n[1-65536]", "gpu:2(IDX:0-1)");
    let most_gpus = with("n[1-15]", "gpu:65536(IDX:0-65535)");
    let (code, bodies, log) = dry_run(&format!(
        "{most_hosts}\n{}",
        most_gpus.replace("JobId=11", "JobId=12")
    ));
    assert_eq!(
        (
            code,
            Value::from_iter(bodies.iter().map(|body| body["numAcc"].clone()))
        ),
        (0, json!([524_288, 983_040])),
        "{log}"
    );

    let nodes =
        Vec::from_iter((1..=255).map(|node| json!({"name": format!("n{node}"), "sockets": []})));
    let as_json = json!({"jobs": [{"job_id": 7, "job_state": "RUNNING", "start_time": 5, "nodes": "n[1-255]",
        "job_resources": {"nodes": {"allocation": nodes}}, "gres_detail": vec!["gpu:65536(IDX:0-65535)"; 255]}]});
    for (text, limit) in [
        (with("n[1-255]", "gpu:65536(IDX:0-65535)"), "1048576"),
        (as_json.to_string(), "1048576"),
        (most_hosts.repeat(200), "2097152"),
    ] {
        let (code, _, log) = dry_run(&text);
        assert!(code == 65 && log.contains(limit), "{code} {log}");
    }
}

#[test]
fn a_syntax_error_names_what_an_editor_does_not_show() {
    let site = Site::new("", "");
    for (config, cause) in [
        (
            "// lab\n{\"ccRestUrl\": \"http://a\"}",
            "line 1 has a comment, which JSON does not allow",
        ),
        (
            "{\n  # lab\n\"ccRestUrl\": \"http://a\"}",
            "line 2 has a comment",
        ),
        (
            "\ncluster\u{a0}= 'lab'",
            "column 8 has an invisible no-break space (U+00A0)",
        ),
        ("```toml\ncluster = 'lab'\n```", "a fence of Markdown"),
        ("cluster = \u{201c}lab\u{201d}", "a typographic quote"),
        ("{\u{200b}\"ccRestUrl\": \"http://a\"}", "U+200B"),
    ] {
        site.write("config.toml", config);
        let (code, _, complaint) = site.sync();
        assert!(
            code == 78 && complaint.contains(cause) && complaint.contains("config.toml"),
            "{complaint}"
        );
    }
}

fn gpu_map(site: &Site, name: &str, content: &str, flags: &str) -> (i32, String, String) {
    site.ccsync(&format!(
        "gpu-map {} {flags}",
        site.write(name, content).display()
    ))
}

#[test]
fn gpu_map_refuses_files_of_other_kinds() {
    let site = Site::new("", "");
    for (content, advice) in [
        (
            "GPUs_GPU_1 = [ Id = \"GPU-1\"; DevicePciBusId = \"0000:3B:00.0\" ]\nMachine = \"e01\"",
            "condor_status -json",
        ),
        (
            "03:00.0 VGA compatible controller: Matrox\n3b:00.0 3D controller: NVIDIA",
            "lspci",
        ),
        (
            "| NVIDIA-SMI 550 |\n|   0  A100   On | 00000000:3B:00.0 Off |   0 |",
            "--query-gpu",
        ),
        (
            include_str!("../../examples/cluster.json"),
            "it is a cluster.json",
        ),
    ] {
        let (code, map, complaint) = gpu_map(&site, "saved.txt", content, "");
        assert!(
            code == 65 && map.is_empty() && complaint.contains(advice),
            "{complaint}"
        );
    }
}

#[test]
fn gpu_map_merges_and_shows_what_has_changed() {
    let site = Site::new("", "");
    let map = site.write(
        "map.json",
        r#"{"g[01-02]": ["a", "b"], "k[1-9]": ["c"], "Node01.example.org": {"CUDA0": "d"}}"#,
    );
    let write = |name, flag: &str| {
        gpu_map(
            &site,
            name,
            "1, 00000000:40:00.0",
            &format!("--output {} {flag}", map.display()),
        )
    };
    let written = || serde_json::from_slice::<Value>(&fs::read(&map).unwrap()).unwrap();

    let (code, changes, complaint) = write("g01.csv", "");
    assert!(
        code == 1 && complaint.contains("add to the map by hand: 0 on g01"),
        "{complaint}"
    );
    assert_eq!(
        changes,
        "HOST  GPU  ID BEFORE  ID NOW\ng01   1    b          00000000:40:00.0"
    );
    assert!(
        write("g01.csv", "")
            .1
            .ends_with("has all of these GPUs already.")
    );
    write("g03.csv", "--index-ids");
    let merged = json!({"g01": {"0": "a", "1": "00000000:40:00.0"}, "g02": ["a", "b"], "g03": {"1": "1"}, "k[1-9]": ["c"], "Node01.example.org": {"CUDA0": "d"}});
    assert_eq!(written(), merged);

    assert!(
        write("g01.csv", "--force")
            .1
            .contains("node01.example.org  cuda0  d          -")
    );
    assert_eq!(written(), json!({"g01": {"1": "00000000:40:00.0"}}));
    gpu_map(
        &site,
        "g01.csv",
        "0, 00000000:40:00.0",
        &format!("--output {}", map.display()),
    );
    assert_eq!(written(), json!({"g01": {"0": "00000000:40:00.0"}}));
    fs::write(&map, "{ broken").unwrap();
    assert_eq!(
        (write("g01.csv", "").0, &*fs::read_to_string(&map).unwrap()),
        (65, "{ broken")
    );
}

#[test]
fn gpu_map_numbers_htcondors_gpus_in_pci_order() {
    let gpu = |id: &str, bus: &str| json!({"Id": id, "DevicePciBusId": format!("0000:{bus}:00.0")});
    let slots =
        json!([{"Machine": "e01", "GPUs_a": gpu("GPU-a", "86"), "GPUs_b": gpu("GPU-b", "3B")}]);
    let (code, map, _) = gpu_map(
        &Site::new("", ""),
        "slots.json",
        &slots.to_string(),
        "--index-ids",
    );
    assert_eq!(
        (code, json_list(&format!("[{map}]"))),
        (0, vec![json!({"e01": {"GPU-a": "1", "GPU-b": "0"}})])
    );
}

#[test]
fn a_saved_output_goes_only_to_the_cluster_that_is_named() {
    let site = Site::new(
        "",
        "clusters = ['alpha', 'beta']\n[per_cluster.beta]\nignore_users = 'bob'",
    );
    fs::create_dir_all(site.0.path().join("state/clusters/beta")).unwrap();
    assert_eq!(site.sync().0, 64);
    assert_eq!(
        site.run(
            env!("CARGO_BIN_EXE_slurm-sync"),
            &format!("--input {SAMPLE} --cluster beta")
        )
        .0,
        0
    );
    assert_eq!(site.jobs("--cluster beta", "jobId"), json!([11]));
    assert!(!site.0.path().join("state/ledger.sqlite").exists());
}

#[test]
fn padding_is_no_part_of_a_name() {
    let text = support::saved::gpu_job(7, "RUNNING", 1_790_000_000).replace('\n', "      \n");
    assert_eq!(dry_run(&text).1[0]["metaData"]["jobName"], "train");
}

#[test]
fn what_to_ignore_may_have_a_domain_a_glob_or_a_pattern() {
    for (line, runs) in [
        ("ignore_hosts = 'g01.example.org'", 0),
        ("ignore_hosts = 'x1, G*'", 0),
        ("ignore_hosts = '^g0[0-9]$'", 0),
        ("ignore_hosts = 'g0?1'", 1),
        ("ignore_users = 'a*'", 0),
        ("ignore_users = ['bob', '^an{1,2}$']", 0),
        ("ignore_users = ['^svc', 'ann']", 0),
        ("ignore_users = ['an', 'nn*']", 1),
        ("ignore_projects = '^(bio|chem)'", 0),
        ("ignore_partitions = 'cpu*'", 1),
    ] {
        let site = Site::new("", line);
        site.sync_text(&support::saved::gpu_job(7, "RUNNING", 1_790_000_000));
        assert_eq!(
            site.jobs("", "id").as_array().unwrap().len(),
            runs,
            "{line}"
        );
    }
}

#[test]
fn an_ambiguous_item_to_ignore_is_refused_with_its_key() {
    let site = Site::new("", "ignore_users = ['bob', 'svc.*']");
    let (code, _, complaint) = site.sync();
    assert_eq!(code, 78);
    assert!(
        complaint.contains("ignore_users") && complaint.contains("write svc* for"),
        "{complaint}"
    );
}

#[test]
fn endless_input_is_refused_within_little_memory() {
    for (source, cause) in [
        ("cat /dev/zero", "NUL byte"),
        (
            r#"printf '{"a": "'; tr '\0' a </dev/zero"#,
            "longer than the limit",
        ),
        ("yes $(printf %0999d 0)", "longer than the limit"),
        ("yes $(printf '%0999d\\r' 0)", "longer than the limit"),
    ] {
        let capped = format!("ulimit -v 1000000; ({source}) | \"$0\" --dry-run --input -");
        let (code, _, log) =
            outcome(Command::new("bash").args(["-c", &capped, env!("CARGO_BIN_EXE_slurm-sync")]));
        assert!(code == 65 && log.contains(cause), "{source}: {code} {log}");
    }
}

#[test]
fn a_huge_name_or_account_is_cut() {
    let huge = "é".repeat(500_000);
    let text = support::saved::gpu_job(7, "RUNNING", 1_790_000_000);
    let (_, records, _) = dry_run(&text.replace("train", &huge).replace("bio", &huge));
    assert_eq!(records[0]["metaData"]["jobName"], huge[..4096]);
    assert_eq!(records[0]["project"], huge[..4096]);
}

#[test]
fn filters_take_what_the_schedulers_tools_take() {
    let site = Site::new("", "");
    let job = |id, state| support::saved::gpu_job(id, state, 1_790_000_000);
    site.sync_text(&(job(15, "COMPLETED") + &job(16, "OUT_OF_MEMORY").replace("ann", "bob")));
    for (filter, ids) in [
        ("--user ann,bob", json!(["15", "16"])),
        ("--state CD", json!(["15"])),
        ("--state oom,failed", json!(["16"])),
        ("--id 15.0", json!(["15"])),
        ("--id 16,15", json!(["15", "16"])),
        ("--since 010126 --until 12.31.26", json!(["15", "16"])),
        ("--id 15.batch", json!(["15"])),
        ("--since 2026-09 --until 2026-09", json!(["15", "16"])),
    ] {
        let mut found = site.jobs(filter, "id");
        found.as_array_mut().unwrap().sort_by_key(Value::to_string);
        assert_eq!(found, ids, "{filter}");
    }
}

#[test]
fn a_gpu_tools_warning_is_no_host_and_a_partition_has_its_cards_address() {
    let [first, second] = ["00000000:23:00.0", "00000000:43:00.0"];
    let both = json!({"g01": {"0": first, "1": second}});
    for (text, map) in [
        (
            "index, pci.bus_id\n0, 0000:23:00.0\n1, 0000:43:00.0\nWARNING: infoROM is corrupted at gpu 0000:43:00.0",
            &both,
        ),
        (
            "g01: 0, 0000:23:00.0\ng01: WARNING: infoROM is corrupted at gpu 0000:23:00.0\ng01: 1, 0000:43:00.0",
            &both,
        ),
        (
            "GPU: 0\n    BDF: 0000:23:00.0\n    KFD_ID: 4001\n\nGPU: 1\n    BDF: 0000:43:00.0\n    KFD_ID: 4002",
            &both,
        ),
        (
            "gpu,gpu_bdf,kfd_id\n0,0000:23:00.0,4001\n1,0000:43:00.0,4002",
            &both,
        ),
        (
            "HCU[0]\t\t: PCI Bus: 0000:23:00.0\nHCU[1]\t\t: PCI Bus: 0000:43:00.0",
            &both,
        ),
        (
            "gpu,gpu_bdf\n0,0000:23:00.0\n1,0000:23:00.0",
            &json!({"g01": {"0": first, "1": first}}),
        ),
    ] {
        let site = Site::new("", "");
        let (code, output, complaint) = site.ccsync(&format!(
            "gpu-map {}",
            site.write("g01.txt", text).display()
        ));
        assert_eq!(
            (code, serde_json::from_str(&output).ok().as_ref()),
            (0, Some(map)),
            "{complaint}"
        );
    }
}
