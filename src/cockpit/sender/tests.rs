use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use serde_json::{Value, json};

use super::*;
use crate::{
    ledger::{LONGEST_DELAY, Ledger, Selection},
    model::{Ending, Fact, Outcome::*, Run},
    testing,
    testing::{
        SCHEDD, Server,
        model::{APPLICATION, Version, Version::*, error},
        run, settings,
    },
};

struct Bench {
    server: Server,
    sender: Sender<Server>,
    ledger: Ledger,
    now: i64,
}

impl Bench {
    fn new(version: Version) -> Self {
        let server = Server::new(version);
        Self {
            sender: server.sender(&settings(SCHEDD)),
            server,
            ledger: testing::ledger(),
            now: 1000,
        }
    }

    /// Records a run, and gives the sender enough time for every retry.
    fn deliver(&mut self, run: Run, end: Option<Ending>, late: bool) -> &mut Self {
        self.ledger
            .record(&settings(SCHEDD), &[Fact::ran(run, end, late)], self.now)
            .unwrap();
        for _ in 0..12 {
            self.sender
                .pass(&mut self.ledger, self.now, || true)
                .unwrap();
            self.server.model.borrow_mut().commit_cache();
            self.now += LONGEST_DELAY;
        }
        self
    }

    fn finish(&mut self, job: &str) -> &mut Self {
        self.deliver(run(job, 100), Some(Ending::known(110, NodeFail)), false)
    }

    fn field(&self, name: &str) -> Value {
        self.server
            .jobs()
            .iter()
            .map(|job| job[name].clone())
            .collect()
    }

    fn deliveries(&self) -> Vec<&'static str> {
        self.ledger
            .list(Selection::All)
            .unwrap()
            .iter()
            .map(|entry| entry.progress().into_str())
            .collect()
    }
}

#[test]
fn speaks_each_dialect_and_follows_an_upgrade() {
    let mut bench = Bench::new(V14);
    bench.finish("1.0").server.model.borrow_mut().version = V15;
    bench.finish("2.0");
    assert_eq!(bench.field("jobState"), json!(["failed", "node_fail"]));
    assert_eq!(
        (bench.field("exclusive"), bench.field("shared")),
        (json!([0, null]), json!([null, "multi_user"]))
    );
}

#[test]
fn adds_a_second_only_where_the_server_demands_it() {
    for (version, duration) in [(V13, 1), (V14, 0), (V15, 0)] {
        let mut bench = Bench::new(version);
        bench.deliver(run("1.0", 100), Some(Ending::known(100, Completed)), false);
        assert_eq!(
            (bench.field("duration"), bench.deliveries()),
            (json!([duration]), vec!["delivered"])
        );
    }
}

#[test]
fn lost_answers_double_nothing() {
    for (version, tag_runs) in [(V13, true), (V14, true), (V15, true), (V15, false)] {
        let mut bench = Bench::new(version);
        bench.sender.tag_runs = tag_runs;
        let mut seen = std::collections::HashSet::new();
        bench
            .server
            .meddle(Some(Box::new(move |model, path, handle| {
                Some(handle(model)).filter(|_| !seen.insert(path.to_owned()))
            })));
        assert_eq!(
            (bench.finish("1.0").field("duration"), bench.deliveries()),
            (json!([10]), vec!["delivered"])
        );
    }
}

#[test]
fn a_refused_run_blocks_no_other() {
    let mut bench = Bench::new(V15);
    let mut stray = run("1.0", 100);
    stray.nodes[0].host = "stray".into();
    assert_eq!(
        bench.deliver(stray, None, false).finish("2.0").deliveries(),
        ["refused", "delivered"]
    );
    let message = bench
        .ledger
        .list(Selection::Refused)
        .unwrap()
        .remove(0)
        .delivery
        .message;
    assert_eq!(
        message.unwrap(),
        "HTTP 400: no subcluster found for cluster lab and host stray"
    );
}

#[test]
fn a_run_that_always_fails_blocks_no_other() {
    for reply in [
        Some(error(500, "odd")),
        Some((502, "bad gateway".into())),
        None,
    ] {
        let mut bench = Bench::new(V15);
        bench.server.meddle(Some(Box::new(move |model, _, handle| {
            let (answer, last) = (handle(model), model.jobs.last_mut());
            let Some(poison) = last.filter(|job| !job.deleted && job.body["user"] == "poison")
            else {
                return Some(answer);
            };
            poison.deleted = true;
            reply.clone()
        })));
        let facts = [
            Run {
                user: "poison".into(),
                ..run("1.0", 100)
            },
            run("2.0", 100),
        ]
        .map(|run| Fact::ran(run, None, false));
        bench.ledger.record(&settings(SCHEDD), &facts, 0).unwrap();
        for second in 0..5 {
            bench
                .sender
                .pass(&mut bench.ledger, second, || true)
                .unwrap();
        }
        assert_eq!(bench.deliveries(), ["pending", "started"]);
    }
}

#[test]
fn an_outage_holds_everything_back_and_drops_nothing() {
    for reply in [
        error(401, "token is expired"),
        error(400, "no such cluster: lab"),
        (200, "<html>".into()),
        error(500, "locked"),
    ] {
        let mut bench = Bench::new(V15);
        bench
            .server
            .meddle(Some(Box::new(move |_, _, _| Some(reply.clone()))));
        assert_eq!(bench.finish("1.0").deliveries(), ["pending"]);
        bench.server.meddle(None);
        assert_eq!(bench.finish("2.0").deliveries(), ["delivered"; 2]);
    }
}

#[test]
fn starts_a_job_again_that_the_server_has_lost() {
    let mut bench = Bench::new(V15);
    bench
        .deliver(run("1.0", 100), None, false)
        .server
        .model
        .borrow_mut()
        .jobs[0]
        .deleted = true;
    assert_eq!(bench.finish("1.0").field("duration"), json!([10]));
}

#[test]
fn after_a_lost_ledger_tells_a_duplicate_from_a_different_run() {
    for version in [V13, V14, V15] {
        let mut bench = Bench::new(version);
        bench.finish("1.0").ledger = testing::ledger();
        assert_eq!(bench.finish("1.0").field("jobId"), json!([1_i64 << 32]));

        for (start, late) in [(200, false), (200, false), (200, true)] {
            bench.ledger = testing::ledger();
            let spare = SCHEDD.spare_ids(&run("1.0", start).key).next();
            assert_eq!(
                bench.deliver(run("1.0", start), None, late).field("jobId"),
                json!([1_i64 << 32, spare])
            );
            assert_eq!(
                Some(bench.ledger.list(Selection::All).unwrap()[0].delivery.id),
                spare
            );
        }
    }
}

#[test]
fn a_listing_that_always_fails_holds_no_late_run_for_ever() {
    let mut bench = Bench::new(V15);
    let broken_archive = |path: &str| {
        path.contains("with-metadata")
            .then(|| error(500, "open meta.json: no such file"))
    };
    bench
        .server
        .meddle(Some(Box::new(move |model, path, handle| {
            broken_archive(path).or_else(|| Some(handle(model)))
        })));
    assert_eq!(
        bench.deliver(run("1.0", 100), None, true).deliveries(),
        ["started"]
    );
}

#[test]
fn pauses_grow_to_a_limit() {
    assert!((125..=250).contains(&backoff(0).as_millis()));
    assert!((8_000..=16_000).contains(&backoff(u32::MAX).as_millis()));
}

#[test]
fn late_runs_with_interleaved_starts_cost_one_listing_for_each_start() {
    let mut bench = Bench::new(V15);
    let listings = Rc::new(Cell::new(0));
    let counted = Rc::clone(&listings);
    bench
        .server
        .meddle(Some(Box::new(move |model, path, handle| {
            counted.set(counted.get() + u32::from(path.contains("with-metadata")));
            Some(handle(model))
        })));
    let facts = Vec::from_iter(
        (1..=800).map(|job| Fact::ran(run(&format!("{job}.0"), 100 + job % 2), None, true)),
    );
    for _ in 0..2 {
        bench.ledger = testing::ledger();
        bench.ledger.record(&settings(SCHEDD), &facts, 0).unwrap();
        bench.sender = bench.server.sender(&settings(SCHEDD));
        while bench.sender.pass(&mut bench.ledger, 0, || true).unwrap() != Pass::Idle {}
        bench.server.model.borrow_mut().commit_cache();
    }
    assert_eq!((listings.get(), bench.server.jobs().len()), (4, 800));
}

#[test]
fn a_live_run_goes_before_a_backlog_and_a_backfill() {
    let mut bench = Bench::new(V15);
    let ended = |job, late| {
        Fact::ran(
            run(&format!("{job}.0"), 100),
            Some(Ending::known(110, Completed)),
            late,
        )
    };
    let mut record = |facts: Vec<Fact>| {
        bench
            .ledger
            .record(&settings(SCHEDD), &facts, 1000)
            .unwrap()
    };
    record((1..=300).map(|job| ended(job, false)).collect());
    record(vec![Fact::ran(run("999.0", 1000), None, false)]);
    record((301..=600).map(|job| ended(job, true)).collect());
    bench
        .sender
        .pass(&mut bench.ledger, 1000, || false)
        .unwrap();
    assert_eq!(bench.field("jobId"), json!([999_i64 << 32]));
}

#[test]
fn a_short_run_gets_its_application_its_tags_and_its_ending_before_its_stop() {
    let mut bench = Bench::new(V15);
    bench.sender.tag_runs = true;
    let mut short = run("1.0", 100);
    short.meta.push(("jobScript".into(), APPLICATION.into()));
    let paths = Rc::new(RefCell::new(Vec::new()));
    let noted = Rc::clone(&paths);
    bench
        .server
        .meddle(Some(Box::new(move |model, path, handle| {
            if !path.contains('?') && path != "jobs/1" {
                noted
                    .borrow_mut()
                    .push(path.split('/').nth(1).unwrap().to_owned());
            }
            Some(handle(model))
        })));
    bench
        .ledger
        .record(
            &settings(SCHEDD),
            &[Fact::ran(short.clone(), None, false)],
            1000,
        )
        .unwrap();
    bench.sender.pass(&mut bench.ledger, 1000, || true).unwrap();
    bench.deliver(short, Some(Ending::known(101, Completed)), false);
    assert_eq!(
        *paths.borrow(),
        ["start_job", "tag_job", "edit_meta", "edit_meta", "stop_job"]
    );
    let tags = bench.field("tags")[0].take();
    assert_eq!(
        [&tags[0]["name"], &tags[1]["name"]],
        [APPLICATION, "htcondor"]
    );
}

#[test]
fn a_server_that_does_not_commit_delays_a_stop_by_the_commit_wait_and_no_more() {
    let mut bench = Bench::new(V15);
    let mut pass_at = |now, end| {
        bench
            .ledger
            .record(
                &settings(SCHEDD),
                &[Fact::ran(run("1.0", 100), end, false)],
                now,
            )
            .unwrap();
        while bench.sender.pass(&mut bench.ledger, now, || true).unwrap() != Pass::Idle {}
        bench.server.jobs().remove(0)
    };
    let end = Some(Ending::known(110, Timeout));
    pass_at(1000, None);
    assert_eq!(pass_at(1295, end)["jobState"], "running");
    let job = pass_at(1300, end);
    assert_eq!(
        [&job["jobState"], &job["metaData"]["endReason"]],
        ["timeout", "it reached its time limit"]
    );
}

#[test]
fn no_stop_goes_to_a_job_in_the_cache_that_may_be_anothers() {
    let mut bench = Bench::new(V15);
    let theirs = json!({"jobId": 1_i64 << 32, "cluster": "lab", "user": "bob", "startTime": 100, "numNodes": 1, "resources": [{"hostname": "n01"}]});
    bench.server.model.borrow_mut().handle(
        "POST",
        "jobs/start_job/",
        theirs.to_string().as_bytes(),
    );
    let ended = Fact::ran(run("1.0", 100), Some(Ending::known(110, Completed)), false);
    bench.ledger.record(&settings(SCHEDD), &[ended], 0).unwrap();
    for now in (0..3000).step_by(100) {
        bench.sender.pass(&mut bench.ledger, now, || true).unwrap();
    }
    assert_eq!(bench.field("jobState"), json!(["running"]));
    bench.now = 3000;
    assert_eq!(
        bench.finish("1.0").field("jobState"),
        json!(["running", "completed"])
    );
}
