use base::model::{Ending, Outcome::*};

use super::*;
use crate::testing;

/// Feeds callbacks to a tracker, in the form of the recorded streams.
#[derive(Default)]
struct Schedd {
    tracker: Tracker,
    facts: Vec<Fact>,
    now: i64,
}

impl Schedd {
    fn call(&mut self, fields: &[&str]) {
        let key = fields.get(1).and_then(|key| Key::parse(key.as_bytes()));
        let attr = fields
            .get(2)
            .and_then(|name| self.tracker.attribute(name.as_bytes()));
        let event = match (fields[0], key, attr) {
            ("early", ..) => return self.tracker = Tracker::default(),
            ("init", ..) => Event::ReplayDone,
            ("begin", ..) => Event::Begin,
            ("end", ..) => Event::End,
            ("new", Some(key), _) => Event::New(key),
            ("destroy", Some(key), _) => Event::Destroy(key),
            ("set", Some(key), Some(attr)) => Event::Set(key, attr, fields[3].as_bytes()),
            ("del", Some(key), Some(attr)) => Event::Delete(key, attr),
            _ => return,
        };
        self.facts.extend(self.tracker.handle(event, self.now));
    }

    fn recorded(name: &str) -> Self {
        let mut schedd = Self::default();
        for line in String::from_utf8(testing::sample(&format!("schedd/{name}.tsv")))
            .unwrap()
            .lines()
        {
            let fields: Vec<&str> = line.split('\t').collect();
            schedd.now = fields[0].parse::<f64>().unwrap() as i64;
            schedd.call(&fields[1..]);
        }
        schedd
    }

    /// Callbacks separated by `;`. `Name=value` sets, and `-Name` deletes, an attribute of job 1.0.
    fn play(&mut self, script: &str) -> &mut Self {
        for step in script.split(';').map(str::trim) {
            match (step.split_once('='), step.strip_prefix('-')) {
                (Some((name, value)), _) => {
                    let (key, name) = name.split_once(' ').unwrap_or(("1.0", name));
                    self.call(&["set", key, name, value]);
                }
                (_, Some(name)) => self.call(&["del", "1.0", name]),
                _ => self.call(&step.split(' ').collect::<Vec<_>>()),
            }
        }
        self
    }

    fn submitted() -> Self {
        let mut schedd = Self {
            now: 500,
            ..Self::default()
        };
        schedd.play(
            r#"init; begin; new 1.0; 01.-1 Owner="ann"; 01.-1 AcctGroup="bio"; JobStatus=1; end"#,
        );
        schedd
    }

    /// Each run as it was first stated, after a check that nothing stated later contradicts it.
    fn runs(&self) -> Vec<(Run, Option<Ending>)> {
        let mut runs: Vec<(Run, Option<Ending>)> = Vec::new();
        for fact in &self.facts {
            let known = runs.iter_mut().find(|(run, _)| run.key == *fact.key());
            match (known, fact) {
                (None, Fact::Ran { run, end, .. }) => runs.push((*run.clone(), *end)),
                (Some((first, first_end)), Fact::Ran { run, end, .. }) => {
                    assert_eq!(first, &**run);
                    assert!(
                        first_end.zip(*end).is_none_or(
                            |(a, b)| a.outcome == b.outcome && (a.time - b.time).abs() <= 1
                        ),
                        "{run:?}"
                    );
                    *first_end = first_end.or(*end);
                }
                (Some((_, first_end)), Fact::Ended { end, .. }) => {
                    *first_end = first_end.or(Some(*end))
                }
                (None, Fact::Ended { .. }) => {}
            }
        }
        runs
    }

    fn summary(&self, epoch: i64) -> Vec<String> {
        let line = |(run, end): (Run, Option<Ending>)| {
            let end = end.map_or("running".into(), |end| {
                format!("{} {}", end.time - epoch, end.outcome.name())
            });
            let Run {
                key,
                user,
                project,
                cpus,
                gpus,
                nodes,
                ..
            } = run;
            let nodes: Vec<String> = nodes
                .iter()
                .map(|node| {
                    format!(
                        "{}{:?}",
                        base::model::hostlist::short_name(&node.host),
                        node.gpus
                    )
                    .replace('"', "")
                })
                .collect();
            format!(
                "{} {user}/{project} {} {cpus}c {gpus}g {} {end}",
                key.job,
                nodes.join("+"),
                key.start - epoch
            )
        };
        self.runs().into_iter().map(line).collect()
    }
}

const MATCH: &str = r#"begin; JobStatus=2; end; begin; RemoteHost="s@n1.x"; NumJobMatches=1; ShadowBday=100; JobCurrentStartDate=100; end"#;
const ACTIVATE: &str = "begin; CpusProvisioned=2; end";
const EXIT: &str = "ExitCode=0; begin; JobStatus=4; EnteredCurrentStatus=110; end; -RemoteHost";

#[test]
fn replays_a_life_cycle_of_23() {
    let schedd = Schedd::recorded("23.9.6-lifecycle");
    let expected = [
        "1.0 user1/physics node01[GPU-a0223334, GPU-b1223334] 3c 2g 483 486 completed",
        "2.0 user1/ node01[] 1c 0g 486 486 failed",
        "3.0 user1/ node01[] 1c 0g 488 490 cancelled",
        "4.0 user1/ node01[GPU-a0223334] 1c 1g 491 494 cancelled",
        "4.0 user1/ node01[GPU-a0223334] 1c 1g 496 498 preempted",
        "4.0 user1/ node01[GPU-a0223334] 1c 1g 504 512 cancelled",
        "5.0 user1/ node01[] 1c 0g 513 516 timeout",
        "6.0 user1/ node01[] 1c 0g 523 523 failed",
        "6.0 user1/ node01[] 1c 0g 525 525 failed",
        "7.0 user1/ node01[] 1c 0g 526 527 failed",
        "8.0 user1/ node01[] 1c 0g 532 534 completed",
        "8.1 user1/ node01[] 1c 0g 536 538 completed",
        "11.0 user1/ node01[GPU-a0223334] 1c 1g 541 556 completed",
        "12.0 user1/ node01[] 1c 0g 558 573 completed",
    ];
    assert_eq!(schedd.summary(1_798_175_000), expected);
    let runs = schedd.runs();
    assert_eq!(
        (runs[0].0.meta("jobName"), runs[1].0.meta("jobName")),
        (Some("a \"b\" c"), Some("false"))
    );
    assert_eq!(runs[6].0.walltime, 3);
    assert!(schedd.tracker.jobs.is_empty() && schedd.tracker.clusters.is_empty());
}

#[test]
fn replays_the_same_life_cycle_of_25() {
    let without_times = |name| -> Vec<_> {
        let runs = Schedd::recorded(name).runs().into_iter();
        runs.map(|(run, end)| {
            (
                run.key.job,
                run.key.attempt,
                run.nodes,
                run.cpus,
                run.walltime,
                end.unwrap().outcome,
            )
        })
        .collect()
    };
    assert_eq!(
        without_times("25.14.1-lifecycle"),
        without_times("23.9.6-lifecycle")
    );
}

#[test]
fn replays_reused_claims_a_parallel_job_and_a_failed_activation() {
    let all =
        "node01[GPU-a0223334, GPU-b1223334, GPU-c2223334, GPU-d3223334] 1c 4g 803 803 completed";
    let expected = [
        &format!("1.0 user1/ {all}"),
        &format!("1.1 user1/ {all}"),
        &format!("1.2 user1/ {all}"),
        "2.0 user1/ node01[] 4c 2g 811 815 completed",
        "3.0 user1/ node01[GPU-c2223334] 1c 1g 817 818 preempted",
        "3.0 user1/ node01[GPU-c2223334] 1c 1g 823 826 cancelled",
    ];
    assert_eq!(
        Schedd::recorded("25.14.1-claims-and-parallel").summary(1_798_175_000),
        expected
    );
}

#[test]
fn ignores_what_the_owner_forged_at_submission() {
    let forged = r#"RemoteHost="fake"; JobCurrentStartDate=7; CpusProvisioned=99; AssignedGPUs="CUDA0"; 01.-1 AssignedGPUs="CUDA1""#;
    let mut schedd = Schedd::submitted();
    assert!(schedd.play(forged).play(MATCH).facts.is_empty());
    assert_eq!(
        schedd.play(ACTIVATE).play(EXIT).summary(0),
        ["1.0 ann/bio n1[] 2c 0g 100 110 completed"]
    );
}

#[test]
fn ignores_what_the_owner_edits_later() {
    let edits = r#"remotehost="fake"; JobCurrentStartDate=109; CpusProvisioned=1; AcctGroup="x"; JobUniverse=12; JobStatus=1; JobStatus=4"#;
    let mut schedd = Schedd::submitted();
    assert_eq!(
        schedd.play(MATCH).play(ACTIVATE).play(edits).summary(0),
        ["1.0 ann/bio n1[] 2c 0g 100 running"]
    );
    assert_eq!(
        schedd.play(EXIT).summary(0),
        ["1.0 ann/bio n1[] 2c 0g 100 110 completed"]
    );
}

#[test]
fn inherits_until_the_job_sets_its_own_and_again_after_a_deletion() {
    for (script, project) in [
        (r#"acctgroup="own""#, "own"),
        (r#"AcctGroup="own"; -ACCTGROUP"#, "bio"),
        ("AcctGroup=undefined", ""),
        ("del 01.-1 AcctGroup", ""),
    ] {
        assert_eq!(
            Schedd::submitted()
                .play(script)
                .play(MATCH)
                .play(ACTIVATE)
                .runs()[0]
                .0
                .project,
            project,
            "{script}"
        );
    }
}

#[test]
fn a_rerun_takes_nothing_from_the_run_before() {
    let mut schedd = Schedd::submitted();
    schedd.play(MATCH).play(r#"begin; AssignedGPUs="CUDA0"; CpusProvisioned=8; end; ExitCode=1; -RemoteHost; JobStatus=1"#);
    schedd
        .play(&MATCH.replace("Matches=1", "Matches=2"))
        .play(ACTIVATE)
        .play("-RemoteHost; JobStatus=1");
    assert_eq!(
        schedd.summary(0),
        [
            "1.0 ann/bio n1[CUDA0] 8c 1g 100 500 failed",
            "1.0 ann/bio n1[] 2c 0g 100 500 preempted"
        ]
    );
}

#[test]
fn a_hold_counts_though_it_is_released_before_the_job_is_off_the_node() {
    let script = "HoldReasonCode=1; JobStatus=5; -HoldReasonCode; JobStatus=1; -RemoteHost";
    assert_eq!(
        Schedd::submitted()
            .play(MATCH)
            .play(ACTIVATE)
            .play(script)
            .runs()[0]
            .1,
        Some(Ending::known(500, Cancelled))
    );
}

#[test]
fn the_procs_of_a_parallel_job_follow_the_first() {
    let mut schedd = Schedd::submitted();
    schedd.play(r#"01.-1 JobUniverse=11; 1.1 RequestCpus=4; RemoteHosts="a@n1"; 1.1 RemoteHosts="a@n2,b@n2,a@n3""#);
    schedd
        .play(MATCH)
        .play("1.1 JobStatus=2; JobCurrentStartExecutingDate=101")
        .play(EXIT);
    assert_eq!(
        schedd.summary(0),
        [
            "1.0 ann/bio n1[] 1c 0g 100 110 completed",
            "1.1 ann/bio n2[]+n3[] 12c 0g 100 110 completed"
        ]
    );
}

#[test]
fn jobs_without_a_slot_are_no_runs() {
    for universe in [7, 9, 12] {
        let script = format!("01.-1 JobUniverse={universe}; {MATCH}; {ACTIVATE}; {EXIT}");
        assert_eq!(Schedd::submitted().play(&script).facts, []);
    }
}

#[test]
fn a_compacted_log_may_come_in_any_order() {
    let mut attributes = [
        "JobStatus=2",
        r#"RemoteHost="n1""#,
        "JobCurrentStartDate=100",
        "CpusProvisioned=2",
        "JobCurrentStartExecutingDate=101",
        "ExitCode=1",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        random.shuffle(&mut attributes);
        let mut schedd = Schedd {
            now: 500,
            ..Schedd::default()
        };
        schedd.play(&format!(
            r#"new 1.0; {}; new 01.-1; 01.-1 Owner="ann"; init; -RemoteHost; JobStatus=1"#,
            attributes.join(";")
        ));
        assert_eq!(schedd.summary(0), ["1.0 ann/ n1[] 2c 0g 100 500 preempted"]);
    }
}

#[test]
fn a_compacted_log_invents_no_run() {
    let ad = r#"01.-1 Owner="ann"; new 1.0; RemoteHost="n1"; JobCurrentStartDate=100; CpusProvisioned=2"#;
    for rest in [
        "JobStatus=2; JobCurrentStartExecutingDate=50",
        "JobStatus=5; JobCurrentStartExecutingDate=101",
        "JobStatus=1",
    ] {
        assert_eq!(
            Schedd::default()
                .play(&format!("{ad}; {rest}; init; -RemoteHost; JobStatus=1"))
                .runs(),
            [],
            "{rest}"
        );
    }
}

#[test]
fn idle_jobs_take_no_memory() {
    let mut schedd = Schedd::submitted();
    schedd.play("new 1.1; 1.1 JobStatus=5; 1.1 HoldReasonCode=15; 1.1 EnteredCurrentStatus=1");
    assert!(schedd.tracker.jobs.is_empty());
}

#[test]
fn tells_jobs_from_other_ads() {
    assert_eq!(
        ["0.0", "0.2", "12.-2", "-1.0", "x", ""].map(|key| Key::parse(key.as_bytes())),
        [None; 6]
    );
    assert_eq!(Key::parse(b"012.-1"), Some(Key::Cluster(12)));
}
