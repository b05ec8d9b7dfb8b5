use std::{cell::RefCell, collections::HashSet, rc::Rc};

use base::model::{Ending, Fact, Gap, Outcome::*};
use ledger::{LONGEST_DELAY, Selection};
use serde_json::{Value, json};

use super::*;
use crate::{
    Progress,
    testing::{
        self, SCHEDD, Server, done, ended,
        model::{
            APPLICATION,
            Version::{self, *},
            error,
        },
        run, running, settings,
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

    fn record(&mut self, facts: impl IntoIterator<Item = Fact>) -> &mut Self {
        testing::record(&mut self.ledger, &Vec::from_iter(facts), self.now);
        self
    }

    /// Then the clock moves on by `seconds`.
    fn pass(&mut self, seconds: i64) -> Pass {
        let pass = self.sender.pass(&mut self.ledger, self.now, || true);
        self.now += seconds;
        pass.unwrap()
    }

    /// Records a run, and gives the sender enough time for every retry.
    fn deliver(&mut self, fact: Fact) -> &mut Self {
        self.record([fact]);
        for _ in 0..12 {
            self.pass(LONGEST_DELAY);
            self.server.model().commit_cache();
        }
        self
    }

    fn finish(&mut self, job: &str) -> &mut Self {
        let end = Ending::known(110, NodeFail);
        self.deliver(Fact::ran(run(job, 100), Some(end), false))
    }

    /// Those of all requests from now on.
    fn note_paths(&self) -> Rc<RefCell<Vec<String>>> {
        let paths = Rc::<RefCell<Vec<String>>>::default();
        let noted = Rc::clone(&paths);
        self.server.meddle(move |model, path, handle| {
            noted.borrow_mut().push(path.into());
            Some(handle(model))
        });
        paths
    }

    fn field(&self, name: &str) -> Value {
        Value::from_iter(self.server.jobs().iter().map(|job| job[name].clone()))
    }

    fn entries(&self) -> Vec<Tracked> {
        self.ledger.list_tracked(Selection::All).unwrap()
    }

    fn deliveries(&self) -> Vec<&'static str> {
        Vec::from_iter(
            self.entries()
                .iter()
                .map(|run| Progress::of(run).into_str()),
        )
    }
}

#[test]
fn speaks_each_dialect_and_follows_an_upgrade() {
    let mut bench = Bench::new(V14);
    bench.finish("1.0").server.model().version = V15;
    bench.finish("2.0");
    assert_eq!(bench.field("jobState"), json!(["failed", "node_fail"]));
    assert_eq!(bench.field("exclusive"), json!([0, null]));
    assert_eq!(bench.field("shared"), json!([null, "multi_user"]));
}

#[test]
fn adds_a_second_only_where_the_server_demands_it() {
    for (version, duration) in [(V13, 1), (V14, 0), (V15, 0)] {
        let mut bench = Bench::new(version);
        bench.deliver(ended("1.0", 100, 100));
        assert_eq!(bench.field("duration"), json!([duration]));
        assert_eq!(bench.deliveries(), ["delivered"]);
    }
}

#[test]
fn lost_answers_double_nothing() {
    for (version, tag_runs) in [(V13, true), (V14, true), (V15, true), (V15, false)] {
        let mut bench = Bench::new(version);
        bench.sender.settings.tag_runs = tag_runs;
        let mut seen = HashSet::new();
        bench.server.meddle(move |model, path, handle| {
            Some(handle(model)).filter(|_| !seen.insert(path.to_owned()))
        });
        assert_eq!(bench.finish("1.0").field("duration"), json!([10]));
        assert_eq!(bench.deliveries(), ["delivered"]);
    }
}

#[test]
fn a_refused_run_blocks_no_other() {
    let mut bench = Bench::new(V15);
    let mut stray = run("1.0", 100);
    stray.nodes[0].host = "stray".into();
    bench.deliver(Fact::ran(stray, None, false)).finish("2.0");
    assert_eq!(bench.deliveries(), ["refused", "delivered"]);
    let words = "HTTP 400: no subcluster found for cluster lab and host stray";
    assert_eq!(bench.entries()[0].delivery.complaint(), Some(words));
}

#[test]
fn a_run_that_always_fails_blocks_no_other() {
    let bad_gateway = (502, "bad gateway".into());
    for reply in [Some(error(500, "odd")), Some(bad_gateway), None] {
        let mut bench = Bench::new(V15);
        bench.server.meddle(move |model, _, handle| {
            let (answer, last) = (handle(model), model.jobs.last_mut());
            let Some(poison) = last.filter(|job| !job.deleted && job.body["user"] == "bad") else {
                return Some(answer);
            };
            poison.deleted = true;
            reply.clone()
        });
        let mut poison = run("1.0", 100);
        poison.user = "bad".into();
        bench.record([Fact::ran(poison, None, false), running("2.0", 100)]);
        for _ in 0..5 {
            bench.pass(1);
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
        bench.server.meddle(move |_, _, _| Some(reply.clone()));
        assert_eq!(bench.finish("1.0").deliveries(), ["pending"]);
        bench.server.meddle(|model, _, handle| Some(handle(model)));
        assert_eq!(bench.finish("2.0").deliveries(), ["delivered"; 2]);
    }
}

#[test]
fn starts_a_job_again_that_the_server_has_lost() {
    let mut bench = Bench::new(V15);
    bench.deliver(running("1.0", 100)).server.model().jobs[0].deleted = true;
    assert_eq!(bench.finish("1.0").field("duration"), json!([10]));
}

#[test]
fn after_a_lost_ledger_tells_a_duplicate_from_a_different_run() {
    for version in [V13, V14, V15] {
        let mut bench = Bench::new(version);
        bench.finish("1.0").ledger = testing::ledger();
        assert_eq!(bench.finish("1.0").field("jobId"), json!([1_i64 << 32]));

        let spare = SCHEDD.spare_ids(&run("1.0", 200).key).next().unwrap();
        for late in [false, false, true] {
            bench.ledger = testing::ledger();
            bench.deliver(Fact::ran(run("1.0", 200), None, late));
            assert_eq!(bench.field("jobId"), json!([1_i64 << 32, spare]));
            assert_eq!(bench.entries()[0].delivery.id(), spare);
        }
    }
}

#[test]
fn a_listing_that_always_fails_holds_no_late_run_for_ever() {
    let mut bench = Bench::new(V15);
    bench.server.break_archive("with-metadata");
    bench.deliver(Fact::ran(run("1.0", 100), None, true));
    assert_eq!(bench.deliveries(), ["started"]);
}

#[test]
fn pauses_grow_to_a_limit() {
    assert!((125..=250).contains(&backoff(0).as_millis()));
    assert!((8_000..=16_000).contains(&backoff(u32::MAX).as_millis()));
}

#[test]
fn late_runs_with_interleaved_starts_cost_one_listing_for_each_start() {
    let mut bench = Bench::new(V15);
    let paths = bench.note_paths();
    let late = |job: i64| Fact::ran(run(&format!("{job}.0"), 100 + job % 2), None, true);
    for _ in 0..2 {
        bench.ledger = testing::ledger();
        bench.record((1..=800).map(late));
        bench.sender = bench.server.sender(&settings(SCHEDD));
        while bench.pass(0) != Pass::Idle {}
        bench.server.model().commit_cache();
    }
    let listings = paths.take().concat().matches("with-metadata").count();
    assert_eq!((listings, bench.server.jobs().len()), (4, 800));
}

#[test]
fn a_live_run_goes_before_a_backlog_and_a_backfill() {
    let mut bench = Bench::new(V15);
    let old = |job, late| Fact::ran(run(&format!("{job}.0"), 100), done(110), late);
    bench.record((1..=300).map(|job| old(job, false)));
    bench.record([running("999.0", 1000)]);
    bench.record((301..=600).map(|job| old(job, true)));
    let Bench { sender, ledger, .. } = &mut bench;
    sender.pass(ledger, 1000, || false).unwrap();
    assert_eq!(bench.field("jobId"), json!([999_i64 << 32]));
}

#[test]
fn a_short_run_gets_its_application_its_tags_and_its_ending_before_its_stop() {
    let mut bench = Bench::new(V15);
    bench.sender.settings.tag_runs = true;
    let mut short = run("1.0", 100);
    short.meta.push(("jobScript".into(), APPLICATION.into()));
    let paths = bench.note_paths();
    bench.record([Fact::ran(short.clone(), None, false)]);
    bench.pass(0);
    bench.deliver(Fact::ran(short, done(101), false));
    let mut paths = paths.take();
    paths.retain(|path| !path.contains('?') && path != "jobs/1");
    let routes = Vec::from_iter(paths.iter().filter_map(|path| path.split('/').nth(1)));
    let expected = ["start_job", "tag_job", "edit_meta", "edit_meta", "stop_job"];
    assert_eq!(routes, expected);
    let tags = bench.field("tags")[0].take();
    assert_eq!(tags[0]["name"], APPLICATION);
    assert_eq!(tags[1]["name"], "htcondor");
}

#[test]
fn a_sites_own_commit_wait_lets_a_stop_go_out_unlisted() {
    let mut bench = Bench::new(V15);
    bench.sender.settings.chosen_commit_wait = Some(Duration::from_secs(300));
    let end = Some(Ending::known(110, Timeout));
    for (now, end, state) in [
        (1000, None, "running"),
        (1295, end, "running"),
        (1300, end, "timeout"),
    ] {
        bench.now = now;
        bench.record([Fact::ran(run("1.0", 100), end, false)]);
        while bench.pass(0) != Pass::Idle {}
        assert_eq!(bench.field("jobState"), json!([state]));
    }
    let reason = &bench.field("metaData")[0]["endReason"];
    assert_eq!(reason, "it reached its time limit");
}

#[test]
fn no_stop_goes_to_a_job_in_the_cache_that_may_be_anothers() {
    let mut bench = Bench::new(V15);
    bench.server.start_anothers(1 << 32, json!({"user": "bob"}));
    bench.record([ended("1.0", 100, 110)]);
    for _ in 0..30 {
        bench.pass(100);
    }
    assert_eq!(bench.field("jobState"), json!(["running"]));
    bench.finish("1.0");
    assert_eq!(bench.field("jobState"), json!(["running", "completed"]));
}

#[test]
fn by_default_no_stop_reaches_a_job_that_has_taken_the_place_of_ours_in_the_cache() {
    let mut bench = Bench::new(V15);
    bench.record([ended("1.0", 100, 110)]).pass(1);
    bench.server.model().jobs[0].deleted = true;
    bench.server.start_anothers(1 << 32, json!({"user": "bob"}));
    for _ in 0..30 {
        bench.pass(100);
    }
    assert_eq!(bench.field("jobState"), json!(["running"]));
    bench.finish("1.0");
    assert_eq!(bench.field("jobState"), json!(["running", "completed"]));
}

#[test]
fn refused_tags_are_no_lost_exit_code() {
    let mut bench = Bench::new(V15);
    bench.sender.settings.tag_runs = true;
    bench.server.break_archive("tag_job");
    bench.deliver(running("1.0", 100)).finish("1.0");
    let gaps = Vec::from_iter(bench.entries()[0].delivery.copy().gaps.iter());
    assert_eq!(gaps, [Gap::TagsRefused]);
    assert_eq!(
        bench.field("metaData")[0]["endReason"],
        "one of its nodes failed"
    );
}

#[test]
fn whatever_the_scheduler_tells_later_replaces_a_delivered_guess() {
    let guess = || Fact::ran(run("1.0", 100), Some(Ending::vanished(105)), false);
    let brief = |bench: &Bench| {
        let [job] = &bench.server.jobs()[..] else {
            panic!("{:?}", bench.server.jobs())
        };
        let info = job["metaData"]["slurmInfo"].as_str().unwrap();
        assert!(
            !info.contains("vanished") && job["metaData"]["endingIsInferred"] != "true",
            "{job}"
        );
        json!([
            job["jobState"],
            job["duration"],
            job["metaData"]["endReason"],
            bench.deliveries()
        ])
    };
    for version in [V13, V14, V15] {
        let mut bench = Bench::new(version);
        bench
            .deliver(guess())
            .deliver(running("1.0", 100).seen_now());
        assert_eq!(brief(&bench), json!(["running", 0, null, ["started"]]));
        bench.deliver(guess()).deliver(ended("1.0", 100, 150));
        assert_eq!(
            brief(&bench),
            json!(["completed", 50, "it completed", ["delivered"]])
        );
    }
}

#[test]
fn a_guess_whose_plots_would_be_lost_is_corrected_only_in_the_ledger() {
    let mut bench = Bench::new(V15);
    bench.deliver(Fact::ran(
        run("1.0", 100),
        Some(Ending::vanished(700)),
        false,
    ));
    bench.server.model().jobs[0].body["statistics"] = json!({"cpu_user": {"avg": 1}});
    bench.deliver(ended("1.0", 100, 900));
    assert_eq!(
        (bench.field("jobState"), bench.deliveries()),
        (json!(["failed"]), vec!["conflict"])
    );
    let conflict = bench.entries()[0].delivery.copy().conflict.clone().unwrap();
    assert!(
        conflict.contains("was completed") && conflict.contains("would lose plots"),
        "{conflict}"
    );
}

#[test]
fn a_guess_gives_way_to_the_true_ending_that_an_earlier_ledger_has_sent() {
    let mut bench = Bench::new(V15);
    bench.deliver(running("1.0", 100));
    let backup = testing::backup_of(&bench.ledger);
    bench.deliver(ended("1.0", 100, 150)).ledger = backup;
    bench.deliver(Fact::ended(run("1.0", 100).key, Ending::vanished(105)));
    assert_eq!(
        (bench.entries()[0].end, bench.deliveries()),
        (done(150), vec!["delivered"])
    );
}

#[test]
fn many_short_runs_need_little_more_than_a_start_and_a_stop() {
    let mut bench = Bench::new(V15);
    let jobs_of = |second: i64| (0..10).map(move |proc| format!("{second}.{proc}"));
    let mut paths = bench.note_paths();
    for second in 1000..1240 {
        bench.record(jobs_of(second).map(|job| running(&job, second)));
        bench.record(jobs_of(second - 10).map(|job| ended(&job, second - 10, second)));
        if second % 60 == 0 {
            bench.server.model().commit_cache();
        }
        while bench.pass(0) != Pass::Idle {}
        bench.now += 1;
        if second == 1119 {
            paths = bench.note_paths();
        }
    }
    let requests = paths.borrow().len();
    assert!(
        (2400..=3000).contains(&requests),
        "{requests} for 1200 runs"
    );
}
