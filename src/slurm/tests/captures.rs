//! The parsers against captures of real clusters.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::read;
use crate::{
    config::Settings,
    hardware::Hardware,
    model::{Origin, Sharing},
    slurm::{
        field::Field,
        job::{Job, State},
        record::RecordRules,
        source::Saved,
    },
    testing::{gunzip, sample, settings},
};

fn files_below(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_below(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn content(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "gz") {
        gunzip(&bytes)
    } else {
        bytes
    }
}

fn check_job(job: &Job, expected: &Value, hardware: &mut Hardware) {
    let run = job.run(&RecordRules::default()).unwrap();
    let (placement, nodes) = (hardware.place(&run), expected["nodes"].as_array().unwrap());
    let list = |node: &Value, key: &str| node[key].as_array().cloned().unwrap_or_default();
    let gpus = |node: &Value| {
        Vec::from_iter(
            [list(node, "gpus"), list(node, "sharedGpus")]
                .concat()
                .iter()
                .map(Value::to_string),
        )
    };
    let (hidden, wide) = (
        expected["gpusHidden"] == true,
        nodes[0]["hostname"] == "w01",
    );
    assert_eq!(run.nodes.len(), nodes.len());
    for ((node, placed), expected) in run.nodes.iter().zip(&placement.resources).zip(nodes) {
        assert_eq!(
            (&json!(node.host), &node.gpus),
            (
                &expected["hostname"],
                &if hidden { vec![] } else { gpus(expected) }
            )
        );
        // The wide node is in no topology, and some releases cut its list.
        assert!(
            wide || json!(placed.hwthreads) == expected["osCpus"],
            "{placed:?}"
        );
    }
    assert_eq!(
        placement.num_hwthreads as usize,
        nodes
            .iter()
            .map(|node| list(node, "cpuIds").len())
            .sum::<usize>()
    );
    // Without accounting, the JSON of an ended job shows only what it asked for.
    let asked = expected["sbatchArgs"].as_str().unwrap();
    let got_what_it_asked_for = !asked.contains("--exclusive ")
        && !asked.ends_with("--exclusive")
        && (hidden || !asked.contains("gres=gpu"));
    if got_what_it_asked_for || job.shows_gres || job.field(Field::HeldGres).is_some() {
        assert_eq!(
            run.gpus as usize,
            nodes.iter().map(|node| gpus(node).len()).sum::<usize>(),
            "GPUs"
        );
    }
    // Whether a uid has a name depends on which daemon looked it up.
    let user = if expected["label"] == "unknown-user" && run.user == "2011" {
        &json!("2011")
    } else {
        &expected["user"]
    };
    let account = Some(&run.project).filter(|project| !project.is_empty());
    assert_eq!(
        json!([
            run.user,
            account,
            run.partition,
            job.first_start.unwrap_or(job.start),
            run.array_id,
            job.restarts
        ]),
        json!([
            user,
            expected["account"],
            expected["partition"],
            expected["startTime"],
            expected["arrayJobId"],
            expected["restarts"]
        ])
    );
    assert!(
        expected["name"] == job.name
            || (expected["nameHex"].is_string() && job.name.contains('\u{fffd}')),
        "{:?}",
        job.name
    );
    let state = expected
        .get("finalState")
        .filter(|_| job.state != State::Completing)
        .unwrap_or(&expected["state"]);
    assert_eq!(job.state, State::from_word(state.as_str().unwrap()));
    assert!(
        job.ending()
            .is_none_or(|end| expected["endTime"] == end.time)
    );
}

/// `SLURM_CAPTURES` names a further directory of captures in the same layout.
#[test]
fn reads_every_capture_in_every_form() {
    let roots = ["tests/samples/slurm".into()]
        .into_iter()
        .chain(std::env::var_os("SLURM_CAPTURES"));
    let files: Vec<PathBuf> = roots
        .flat_map(|root| files_below(Path::new(&root)))
        .collect();
    let is_named = |path: &Path, start: &str| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with(start)
    };
    let mut hardware = Hardware::new(&Settings {
        topology: Some("examples/cluster.json".into()),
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
            let runs: HashMap<u32, Job> = read(&content(form))
                .into_iter()
                .filter(Job::has_run)
                .map(|job| (job.id, job))
                .collect();
            assert_eq!(runs.len(), expected.len(), "{form:?}");
            for job in expected {
                println!("job {} in {form:?}", job["jobId"]);
                check_job(
                    &runs[&(job["jobId"].as_u64().unwrap() as u32)],
                    job,
                    &mut hardware,
                );
                checked += 1;
            }
        }
    }
    println!("{checked} records");
    assert!(checked > 500);
}

#[test]
fn reads_sharing_and_limits_in_every_release() {
    let mut files = files_below(Path::new("tests/samples/slurm"));
    files.retain(|file| file.to_str().unwrap().contains("sharing/s"));
    assert_eq!(files.len(), 9, "three forms of three releases");
    for file in &files {
        let jobs = read(&content(file));
        let of = |name: &str| {
            jobs.iter()
                .find(|job| job.name == name)
                .map(|job| (job.sharing, job.time_limit))
                .unwrap()
        };
        let expected = [
            (Sharing::MultiUser, 0),
            (Sharing::Exclusive, 1800),
            (Sharing::SingleUser, 1800),
            (Sharing::MultiUser, 1800),
        ];
        assert_eq!(
            ["a", "excl", "excl-user", "share1"].map(of),
            expected,
            "{file:?}"
        );
    }
}

#[test]
fn takes_no_outage_for_an_empty_queue() {
    for release in ["22.05.8", "24.11.5", "26.05.3"] {
        for (capture, is_empty) in [("controller-down", false), ("empty-queue", true)] {
            let calls: Value =
                serde_json::from_slice(&sample(&format!("slurm/{release}/{capture}.json")))
                    .unwrap();
            let lists_jobs = |call: &&Value| {
                call["exit"] == 0
                    && ["show job", "--json"]
                        .iter()
                        .any(|end| call["command"].as_str().unwrap().ends_with(end))
            };
            let calls =
                Vec::from_iter(calls["calls"].as_array().unwrap().iter().filter(lists_jobs));
            assert!(!calls.is_empty());
            for call in calls {
                let jobs =
                    Saved::parse(call["stdout"].as_str().unwrap().as_bytes(), &TimeZone::UTC)
                        .ok()
                        .map(|saved| saved.jobs);
                assert_eq!(jobs, is_empty.then(Vec::new), "{release} {call}");
            }
        }
    }
}
