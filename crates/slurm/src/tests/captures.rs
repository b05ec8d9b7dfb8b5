//! The parsers against captures of real clusters.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base::{
    config::Settings,
    model::{Field, Origin, Sharing},
};
use cockpit::hardware::Hardware;
use serde_json::{Value, json};

use super::*;
use crate::testing::{gunzip, sample, settings};

fn files_below(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).unwrap();
    Vec::from_iter(entries.flat_map(|entry| files_below(&entry.unwrap().path())))
}

fn content(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "gz") {
        gunzip(&bytes)
    } else {
        bytes
    }
}

fn list(node: &Value, key: &str) -> Vec<String> {
    let items = node[key].as_array().into_iter().flatten();
    items.map(Value::to_string).collect()
}

fn check_job(job: &Job, expected: &Value, hardware: &mut Hardware) {
    let run = job.run(&RecordRules::default()).unwrap();
    let (placement, nodes) = (hardware.place(&run), expected["nodes"].as_array().unwrap());
    let gpus = |node: &Value| [list(node, "gpus"), list(node, "sharedGpus")].concat();
    let hidden = expected["gpusHidden"] == true;
    // It is in no topology, and some releases cut its list.
    let is_wide = nodes[0]["hostname"] == "w01";
    assert_eq!(run.nodes.len(), nodes.len());
    for ((node, placed), expected) in run.nodes.iter().zip(&placement.resources).zip(nodes) {
        assert_eq!(node.host, expected["hostname"]);
        assert_eq!(node.gpus, if hidden { vec![] } else { gpus(expected) });
        assert!(is_wide || json!(placed.hwthreads) == expected["osCpus"]);
    }
    let cpus = nodes.iter().flat_map(|node| list(node, "cpuIds"));
    assert_eq!(placement.num_hwthreads as usize, cpus.count());
    // Without accounting, the JSON of an ended job shows only what it asked for.
    let asked = expected["sbatchArgs"].as_str().unwrap();
    let got_what_it_asked_for = !asked.contains("--exclusive ")
        && !asked.ends_with("--exclusive")
        && (hidden || !asked.contains("gres=gpu"));
    if got_what_it_asked_for || job.shows_gres || job.field(Field::HeldGres).is_some() {
        assert_eq!(run.gpus as usize, nodes.iter().flat_map(gpus).count());
    }
    // Whether a uid has a name depends on which daemon looked it up.
    let is_nameless = expected["label"] == "unknown-user" && run.user == "2011";
    assert!(is_nameless || run.user == expected["user"], "{}", run.user);
    assert_eq!(run.project, expected["account"].as_str().unwrap_or(""));
    assert_eq!(run.partition, expected["partition"]);
    assert_eq!(job.first_start.unwrap_or(job.start), expected["startTime"]);
    assert_eq!(json!(run.array_id), expected["arrayJobId"]);
    assert_eq!(job.restarts, expected["restarts"]);
    let is_no_text = expected["nameHex"].is_string() && job.name.contains('\u{fffd}');
    assert!(is_no_text || expected["name"] == job.name, "{}", job.name);
    let state = expected
        .get("finalState")
        .filter(|_| job.state != State::Completing)
        .unwrap_or(&expected["state"]);
    assert_eq!(job.state, State::from_word(state.as_str().unwrap()));
    if let Some(end) = job.ending() {
        assert_eq!(end.time, expected["endTime"]);
    }
}

/// `SLURM_CAPTURES` names a further directory of captures in the same layout.
#[test]
fn reads_every_capture_in_every_form() {
    let mut files = files_below(Path::new("../../tests/samples/slurm"));
    let further = std::env::var_os("SLURM_CAPTURES");
    files.extend(further.iter().flat_map(|root| files_below(root.as_ref())));
    let name = |path: &Path| path.file_name().unwrap().display().to_string();
    let is_named = |path: &Path, start: &str| name(path).starts_with(start);
    let mut hardware = Hardware::new(&Settings {
        topology: Some("../../examples/cluster.json".into()),
        ..settings(Origin::Slurm)
    })
    .unwrap();
    let mut checked = 0;
    for answers in files.iter().filter(|path| is_named(path, "expected.json")) {
        let expected: Value = serde_json::from_slice(&content(answers)).unwrap();
        let expected = expected["jobs"].as_array().unwrap();
        let is_form = |path: &&PathBuf| {
            path.parent() == answers.parent()
                && (is_named(path, "show-job") || is_named(path, "squeue"))
        };
        let forms = Vec::from_iter(files.iter().filter(is_form));
        assert!(!forms.is_empty(), "no capture is beside {answers:?}");
        for form in forms {
            let runs = job::by_id(read(&content(form)).into_iter().filter(Job::has_run));
            assert_eq!(runs.len(), expected.len(), "{form:?}");
            for job in expected {
                println!("job {} in {form:?}", job["jobId"]);
                let id = job["jobId"].as_u64().unwrap() as u32;
                check_job(&runs[&id], job, &mut hardware);
                checked += 1;
            }
        }
    }
    println!("{checked} records");
    assert!(checked > 500);
}

#[test]
fn reads_sharing_and_limits_in_every_release() {
    let mut files = files_below(Path::new("../../tests/samples/slurm"));
    files.retain(|file| file.to_str().unwrap().contains("sharing/s"));
    assert_eq!(files.len(), 9, "three forms of three releases");
    for file in &files {
        let jobs = read(&content(file));
        let of = |name: &str| jobs.iter().find(|job| job.name == name).unwrap();
        for (name, expected) in [
            ("a", (Sharing::MultiUser, 0)),
            ("excl", (Sharing::Exclusive, 1800)),
            ("excl-user", (Sharing::SingleUser, 1800)),
            ("share1", (Sharing::MultiUser, 1800)),
        ] {
            assert_eq!(
                (of(name).sharing, of(name).time_limit),
                expected,
                "{file:?}"
            );
        }
    }
}

#[test]
fn takes_no_outage_for_an_empty_queue() {
    for release in ["22.05.8", "24.11.5", "26.05.3"] {
        for (capture, is_empty) in [("controller-down", false), ("empty-queue", true)] {
            let capture = sample(&format!("slurm/{release}/{capture}.json"));
            let capture: Value = serde_json::from_slice(&capture).unwrap();
            let mut calls = capture["calls"].as_array().unwrap().clone();
            calls.retain(|call| {
                let command = call["command"].as_str().unwrap();
                call["exit"] == 0 && (command.ends_with("show job") || command.ends_with("--json"))
            });
            assert!(!calls.is_empty());
            for call in calls {
                let output = call["stdout"].as_str().unwrap().as_bytes();
                let jobs = Saved::parse(output, &TimeZone::UTC)
                    .ok()
                    .map(|all| all.jobs);
                assert_eq!(jobs, is_empty.then(Vec::new), "{release} {call}");
            }
        }
    }
}
