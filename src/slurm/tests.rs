//! The parsers against captures of real clusters, and the tracker over whole polls.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    details,
    job::{Job, Rules, State},
    poll::{Poller, Source},
    saved::Saved,
    text,
};
use crate::{
    courier::Hardware,
    ids::Origin,
    ledger::{Ledger, Selection},
    run::{Ending, Outcome::*, RunKey, Sharing},
    settings::Settings,
    testing::{gunzip, sample, settings},
};

fn read(bytes: &[u8]) -> Vec<Job> {
    let saved = Saved::parse(bytes, &TimeZone::UTC).unwrap();
    assert_eq!(saved.problems, [""; 0]);
    saved.jobs
}

fn text_of(capture: &str) -> String {
    String::from_utf8(sample(&format!("slurm/24.11.5/{capture}/show-job.txt"))).unwrap()
}

fn files_below(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

fn content(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    if path.extension().is_some_and(|extension| extension == "gz") { gunzip(&bytes) } else { bytes }
}

fn check_job(job: &Job, expected: &Value, hardware: &mut Hardware) {
    let run = job.run(&Rules::default()).unwrap();
    let (placement, nodes) = (hardware.place(&run), expected["nodes"].as_array().unwrap());
    let list = |node: &Value, key: &str| node[key].as_array().cloned().unwrap_or_default();
    let gpus = |node: &Value| {
        Vec::from_iter([list(node, "gpus"), list(node, "sharedGpus")].concat().iter().map(Value::to_string))
    };
    let (hidden, wide) = (expected["gpusHidden"] == true, nodes[0]["hostname"] == "w01");
    assert_eq!(run.nodes.len(), nodes.len());
    for ((node, placed), expected) in run.nodes.iter().zip(&placement.resources).zip(nodes) {
        assert_eq!(
            (&json!(node.host), &node.gpus),
            (&expected["hostname"], &if hidden { vec![] } else { gpus(expected) })
        );
        // The wide node is in no topology, and some releases cut its list.
        assert!(wide || json!(placed.hwthreads) == expected["osCpus"], "{placed:?}");
    }
    assert_eq!(
        placement.num_hwthreads as usize,
        nodes.iter().map(|node| list(node, "cpuIds").len()).sum::<usize>()
    );
    // Without accounting, the JSON of an ended job shows only what it asked for.
    let asked = expected["sbatchArgs"].as_str().unwrap();
    let got_what_it_asked_for = !asked.contains("--exclusive ")
        && !asked.ends_with("--exclusive")
        && (hidden || !asked.contains("gres=gpu"));
    if got_what_it_asked_for || job.shows_gres || job.field("held").is_some() {
        assert_eq!(run.gpus as usize, nodes.iter().map(|node| gpus(node).len()).sum::<usize>(), "GPUs");
    }
    // Whether a uid has a name depends on which daemon looked it up.
    let user = if expected["label"] == "unknown-user" && run.user == "2011" {
        &json!("2011")
    } else {
        &expected["user"]
    };
    let account = Some(&run.project).filter(|project| !project.is_empty());
    assert_eq!(
        json!([run.user, account, run.partition, run.key.start, run.array_id, run.earlier_runs]),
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
        expected["name"] == job.name || (expected["nameHex"].is_string() && job.name.contains('\u{fffd}')),
        "{:?}",
        job.name
    );
    let state =
        expected.get("finalState").filter(|_| job.state != State::Completing).unwrap_or(&expected["state"]);
    assert_eq!(job.state, State::from_word(state.as_str().unwrap()));
    assert!(job.ending().is_none_or(|end| expected["endTime"] == end.time));
}

/// `SLURM_CAPTURES` names a further directory of captures in the same layout.
#[test]
fn reads_every_capture_in_every_form() {
    let roots = ["tests/samples/slurm".into()].into_iter().chain(std::env::var_os("SLURM_CAPTURES"));
    let files: Vec<PathBuf> = roots.flat_map(|root| files_below(Path::new(&root))).collect();
    let is_named = |path: &Path, start: &str| path.file_name().unwrap().to_str().unwrap().starts_with(start);
    let mut hardware = Hardware::new(&Settings {
        topology: Some("examples/cluster.json".into()),
        ..settings(Origin::Slurm)
    })
    .unwrap();
    let mut checked = 0;
    for answers in files.iter().filter(|path| is_named(path, "expected.json")) {
        let expected: Value = serde_json::from_slice(&content(answers)).unwrap();
        let expected = expected["jobs"].as_array().unwrap();
        for form in files.iter().filter(|path| {
            path.parent() == answers.parent() && (is_named(path, "show-job") || is_named(path, "squeue"))
        }) {
            let runs: HashMap<u32, Job> =
                read(&content(form)).into_iter().filter(Job::has_run).map(|job| (job.id, job)).collect();
            assert_eq!(runs.len(), expected.len(), "{form:?}");
            for job in expected {
                println!("job {} in {form:?}", job["jobId"]);
                check_job(&runs[&(job["jobId"].as_u64().unwrap() as u32)], job, &mut hardware);
                checked += 1;
            }
        }
    }
    println!("{checked} records");
    assert!(checked > 500);
}

#[test]
fn reads_sharing_and_limits_in_every_release() {
    for file in files_below(Path::new("tests/samples/slurm"))
        .iter()
        .filter(|file| file.to_str().unwrap().contains("sharing/s"))
    {
        let jobs = read(&content(file));
        let of = |name: &str| {
            jobs.iter().find(|job| job.name == name).map(|job| (job.sharing, job.time_limit)).unwrap()
        };
        let expected = [
            (Sharing::MultiUser, 0),
            (Sharing::Exclusive, 1800),
            (Sharing::SingleUser, 1800),
            (Sharing::MultiUser, 1800),
        ];
        assert_eq!(["a", "excl", "excl-user", "share1"].map(of), expected, "{file:?}");
    }
}

#[test]
fn takes_no_outage_for_an_empty_queue() {
    for release in ["22.05.8", "24.11.5", "26.05.3"] {
        for (capture, is_empty) in [("controller-down", false), ("empty-queue", true)] {
            let calls: Value =
                serde_json::from_slice(&sample(&format!("slurm/{release}/{capture}.json"))).unwrap();
            let lists_jobs = |call: &&Value| {
                call["exit"] == 0
                    && ["show job", "--json"]
                        .iter()
                        .any(|end| call["command"].as_str().unwrap().ends_with(end))
            };
            let calls = Vec::from_iter(calls["calls"].as_array().unwrap().iter().filter(lists_jobs));
            assert!(!calls.is_empty());
            for call in calls {
                let jobs = Saved::parse(call["stdout"].as_str().unwrap().as_bytes(), &TimeZone::UTC)
                    .ok()
                    .map(|saved| saved.jobs);
                assert_eq!(jobs, is_empty.then(Vec::new), "{release} {call}");
            }
        }
    }
}

const RECORD: &str = "JobId=7 JobName=NAME
   UserId=ann(1001) GroupId=lab(1) MCS_label=N/A
   Priority=1 Nice=0 Account=bio QOS=normal
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1
   SubmitTime=90 StartTime=100 EndTime=Unknown
   Partition=p NodeList=n01
     Nodes=n01 CPU_IDs=0-1 Mem=1 GRES=gpu(IDX:1)
   MinCPUsNode=1 OverSubscribe=OK
   StdOut=/out

";

#[test]
fn reads_old_releases() {
    for (detail, tail, gpus) in [
        ("", "Gres=gpu:2", (0, 2)),
        (" GRES_IDX=", "Gres=(null)", (0, 0)),
        (" GRES_IDX=gpu:k80(IDX:2-3)", "", (2, 2)),
    ] {
        let record = RECORD.replace(" GRES=gpu(IDX:1)", detail).replace("OverSubscribe=OK", tail);
        let run = read(record.as_bytes())[0].run(&Rules::default()).unwrap();
        assert_eq!((run.nodes[0].gpus.len(), run.gpus), gpus);
    }
}

#[test]
fn reads_a_run_across_the_autumn_clock_change() {
    let record = RECORD.replace(
        "SubmitTime=90 StartTime=100 EndTime=Unknown",
        "StartTime=2025-10-26T02:50:00 EndTime=2025-10-26T02:10:00",
    );
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let job = Saved::parse(record.as_bytes(), &zone).unwrap().jobs.remove(0);
    assert_eq!((job.start, job.end - job.start), (1_761_439_800, 1200));
}

#[test]
fn a_bad_record_is_named_and_blocks_no_other() {
    let text = [
        RECORD,
        &RECORD.replace("Nodes=n01", "Nodes=n[0-99999999999]"),
        &RECORD.replace("JobId=7", "JobId=9"),
        &RECORD[..150],
    ]
    .concat();
    let saved = Saved::parse(text.as_bytes(), &TimeZone::UTC).unwrap();
    assert_eq!(Vec::from_iter(saved.jobs.iter().map(|job| job.id)), [7, 9]);
    assert!(saved.problems[0].starts_with("record at line 12: job 7: bad host list"), "{:?}", saved.problems);
    assert!(saved.problems[1].starts_with("record at line 34: the record is cut short"));
}

#[test]
fn a_whole_forged_record_changes_no_other_job() {
    let honest = RECORD.replace("JobId=7", "JobId=8").replace("ann(1001)", "bob(1002)");
    let forgery = honest.replace("IDX:1", "IDX:0-3");
    let listed = HashSet::from([7, 8, 9]);
    for forger in [
        RECORD.replace("NAME", &format!("x\n\n{forgery}")),
        RECORD.replace("/out", &format!("x\n\n{forgery}")),
    ] {
        let bystander = RECORD.replace("JobId=7", "JobId=9");
        let sure = details::beyond_doubt(&[&*forger, &honest, &bystander].concat(), &listed);
        assert_eq!(
            Vec::from_iter(sure.into_values()),
            read(bystander.as_bytes()),
            "the others are asked for one by one"
        );

        let listing = Job { allocations: vec![], ..read(RECORD.as_bytes()).remove(0) };
        let own = details::checked(&listing, text::readings(&forger)).unwrap();
        assert_eq!((own.id, &*own.user, &*own.node_list, own.allocations.len()), (7, "ann", "n01", 0));
    }
}

#[test]
fn odd_names_keep_their_details_in_text_mode() {
    let output = text_of("odd-text-valid-utf8");
    let jobs = read(output.as_bytes());
    let sure = details::beyond_doubt(&output, &jobs.iter().map(|job| job.id).collect());
    assert_eq!(sure, jobs.into_iter().map(|job| (job.id, job)).collect());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_name_round_trips(name in "(x| |\n|   |é|UserId=bob\\(2\\) |JobState=FAILED|\nJobId=9 JobName=|Account=z QOS=){0,8}") {
        let expected = Job { name: name.clone(), ..read(RECORD.as_bytes()).remove(0) };
        prop_assert_eq!(Vec::from_iter(text::readings(&RECORD.replace("NAME", &name))), [expected]);
    }

    #[test]
    fn damage_yields_no_further_jobs(at in 0..RECORD.len(), length in 0..40usize, junk in "[\n =é(\\[9-]{0,6}") {
        let damaged = format!("{}{junk}{}", &RECORD[..at], RECORD.get(at + length..).unwrap_or(""));
        prop_assert!(Saved::parse(damaged.as_bytes(), &TimeZone::UTC).map_or(0, |saved| saved.jobs.len()) <= 1);
    }
}

/// A Slurm whose answers the test sets.
#[derive(Default)]
struct Scripted {
    queue: Option<Vec<Job>>,
    now: i64,
    fetches: usize,
    fetches_fail: bool,
    accounting: Option<HashMap<RunKey, Ending>>,
}

impl Source for Scripted {
    fn listing(&mut self) -> Result<(Vec<Job>, i64)> {
        Ok((self.queue.clone().ok_or(anyhow!("down"))?, self.now))
    }

    fn details(&mut self, jobs: &[&Job]) -> details::Fetched {
        self.fetches += jobs.len();
        jobs.iter()
            .map(|job| (job.id, if self.fetches_fail { Err(anyhow!("no")) } else { Ok(None) }))
            .collect()
    }

    fn outcomes(&mut self, _: &[&Job]) -> Vec<Job> {
        Vec::new()
    }

    fn confirm_gone(&mut self, _: &[RunKey]) -> Result<()> {
        Ok(())
    }

    fn endings(&mut self, _: &[RunKey]) -> Option<Result<HashMap<RunKey, Ending>>> {
        self.accounting.clone().map(Ok)
    }
}

impl Scripted {
    /// Polls once for each queue, ten seconds apart from 110 on. `None` is an outage.
    fn follow(&mut self, queues: impl IntoIterator<Item = Option<Vec<Job>>>) -> Vec<String> {
        let mut ledger = Ledger::in_memory().unwrap();
        let mut poller = Poller::new(Rules::default(), &ledger).unwrap();
        for (queue, step) in queues.into_iter().zip(1..) {
            (self.queue, self.now) = (queue, 100 + 10 * step);
            let _ = poller.poll(self, |facts| ledger.record(&settings(Origin::Slurm), facts, 0).map(drop));
        }
        let end = |end: Ending| {
            format!("{} {}{}", end.time, end.outcome.name(), if end.inferred { "?" } else { "" })
        };
        let entries = ledger.list(Selection::All).unwrap().into_iter();
        entries
            .map(|entry| {
                format!(
                    "{}#{} {} {}",
                    entry.run.key.job,
                    entry.number,
                    entry.run.key.start,
                    entry.end.map_or("running".into(), end)
                )
            })
            .collect()
    }
}

fn shows(state: &str, restarts: u32, [submit, start, end]: [i64; 3]) -> Option<Vec<Job>> {
    let state = State::from_word(state);
    let job = Job {
        id: 7,
        state,
        restarts,
        submit,
        start,
        end,
        time_limit: 600,
        node_list: "n01".into(),
        ..Job::default()
    };
    Some(vec![Job { completing: state == State::Completing, ..job }])
}

fn running() -> Option<Vec<Job>> {
    shows("RUNNING", 0, [90, 100, 700])
}

#[test]
fn suspension_and_clean_up_are_part_of_one_run() {
    let mut slurm = Scripted::default();
    let ends = [90, 100, 135];
    let queues = [
        running(),
        shows("SUSPENDED", 0, [90, 100, 0]),
        shows("NEW_WORD", 0, ends),
        shows("COMPLETING", 0, ends),
        shows("TIMEOUT", 0, ends),
        shows("TIMEOUT", 0, ends),
    ];
    assert_eq!((slurm.follow(queues), slurm.fetches), (vec!["7#1 100 135 timeout".into()], 1));
}

#[test]
fn a_job_starts_when_its_nodes_are_up() {
    assert_eq!(
        Scripted::default().follow([shows("CONFIGURING", 0, [90, 95, 695]), running()]),
        ["7#1 100 running"]
    );
}

#[test]
fn a_requeue_ends_a_run_and_its_clean_up_is_none() {
    let queues = [
        running(),
        shows("COMPLETING", 1, [90, 125, 725]),
        shows("PENDING", 1, [122, 125, 725]),
        shows("FAILED", 1, [122, 133, 133]),
    ];
    assert_eq!(Scripted::default().follow(queues), ["7#1 100 110 preempted?", "7#2 133 133 failed"]);
}

#[test]
fn accounting_is_given_time_to_tell_the_true_ending() {
    let requeued = || shows("PENDING", 1, [117, 0, 0]);
    let mut slurm = Scripted { accounting: Some(HashMap::new()), ..Scripted::default() };
    assert_eq!(slurm.follow([running(), requeued()]), ["7#1 100 running"]);
    assert_eq!(slurm.follow([running()].into_iter().chain(vec![requeued(); 7])), ["7#1 100 117 preempted?"]);
    let after_an_outage = [running()].into_iter().chain(vec![None; 20]).chain([Some(vec![])]);
    assert_eq!(slurm.follow(after_an_outage), ["7#1 100 running"]);
    slurm.accounting = Some([(running().unwrap()[0].key(), Ending::known(115, NodeFail))].into());
    assert_eq!(slurm.follow([running(), requeued()]), ["7#1 100 115 node_fail"]);
}

#[test]
fn only_a_good_poll_lets_a_job_vanish() {
    assert_eq!(Scripted::default().follow([running(), running(), None, None]), ["7#1 100 running"]);
    assert_eq!(
        Scripted::default().follow([running(), running(), None, Some(vec![])]),
        ["7#1 100 120 failed?"]
    );
}

#[test]
fn a_job_whose_details_never_come_is_recorded_from_the_listing() {
    let mut slurm = Scripted { fetches_fail: true, ..Scripted::default() };
    assert_eq!(slurm.follow([running(), running()]), [""; 0]);
    assert_eq!(slurm.follow([running(), running(), running()]), ["7#1 100 running"]);
}
