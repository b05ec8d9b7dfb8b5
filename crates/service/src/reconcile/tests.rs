use std::{cell::RefCell, rc::Rc};

use base::{
    config::Settings,
    model::{Ending, Fact, Origin, Outcome, Run},
    sys::time::DAY,
};
use cockpit::{
    Progress, Tracked,
    delivery::{self, Order},
    sender::Pass,
};
use ledger::{
    Counter, Cursor, Ledger, Topic,
    scheduler::{HistoryState, ServiceState},
};
use serde_json::{Value, json};

use super::{Repair::*, *};
use crate::{
    scripted::Scripted,
    status::Status,
    testing::{
        self, SCHEDD, Server, done, ended,
        model::{Model, Version},
        run, running, settings,
    },
};

/// A job's state and duration on the server.
const RUNNING: (&str, i64) = ("running", 0);
const DONE: (&str, i64) = ("completed", 50);

struct Fixture {
    settings: Settings,
    schedd: Scripted,
    server: Server,
    ledger: Ledger,
    since: Option<i64>,
    now: i64,
}

impl Fixture {
    /// It has seen and delivered these.
    fn new(facts: impl IntoIterator<Item = Fact>) -> Self {
        let mut site = Self {
            settings: settings(SCHEDD),
            schedd: Scripted::default(),
            server: Server::new(Version::V15),
            ledger: testing::ledger(),
            since: None,
            now: 1000,
        };
        site.see(facts);
        site
    }

    fn deliver(&mut self) {
        let mut sender = self.server.sender(&self.settings);
        for now in [1000, 1005] {
            while sender.pass(&mut self.ledger, now, || true).unwrap() != Pass::Idle {}
            self.server.model().commit_cache();
        }
    }

    fn see(&mut self, facts: impl IntoIterator<Item = Fact>) {
        for fact in facts {
            testing::record(&mut self.ledger, &[fact], 1000);
            self.deliver();
        }
    }

    /// A job as an older bridge leaves it.
    fn inherit(&self, id: i64, changes: Value) {
        self.server.start_anothers(id, changes);
        self.server.model().commit_cache();
    }

    fn reconcile(&mut self, force: bool) -> Result<Vec<Repair>> {
        let since = self.since;
        let reconciler = Reconciler {
            settings: &self.settings,
            scheduler: &self.schedd,
            ledger: &self.ledger,
            service: ServiceState::Running,
            options: Options { force, since },
            memory: &mut Memory::default(),
        };
        let plan = reconciler.plan(Some(&mut self.server.api()), self.now)?;
        plan.apply(&mut self.ledger, &self.settings, self.now)?;
        self.deliver();
        Ok(plan.repairs.into_iter().map(|(_, repair)| repair).collect())
    }

    #[track_caller]
    fn expect(&mut self, repairs: &[Repair], jobs: &[(&str, i64)]) {
        assert_eq!(self.reconcile(false).unwrap(), repairs);
        let brief = |job: &Value| json!([job["jobState"], job["duration"]]);
        let on_server = Value::from_iter(self.server.jobs().iter().map(brief));
        assert_eq!(on_server, json!(jobs));
    }
}

/// From the history.
fn past(job: &str, start: i64, end: i64) -> Fact {
    Fact::ran(run(job, start), done(end), true)
}

fn timed_out(job: &str) -> Fact {
    let end = Ending::known(150, Outcome::Timeout);
    Fact::ran(run(job, 100), Some(end), true)
}

fn signed(job: &str, source: &str) -> Value {
    json!({"metaData": {"scheduler": "htcondor", "schedulerJobId": job, "submitId": "0", "source": source}})
}

#[test]
fn ends_a_run_truly_or_else_when_last_seen() {
    let mut site = Fixture::new(["1.0", "2.0", "3.0"].map(|job| running(job, 100)));
    site.ledger.note(Topic::Reconciliation, 400, None).unwrap();
    site.schedd.history = vec![timed_out("1.0")];
    site.schedd.on_nodes = vec![("3.0", 777)];
    let jobs = [("timeout", 50), ("failed", 300), RUNNING];
    site.expect(&[Ended, Inferred], &jobs);
    site.expect(&[], &jobs);
}

#[test]
fn adds_what_history_has_since_the_last_look() {
    let mut site = Fixture::new([]);
    site.ledger.set_cursor(Cursor::History, 200).unwrap();
    let ends = [("1.0", 150), ("2.0", 250), ("3.0", 300), ("4.0", 999)];
    site.schedd.history = ends.map(|(job, end)| past(job, 100, end)).into();
    // The end of the third is for the tracker to tell, and the fourth is too recent.
    site.schedd.on_nodes = vec![("3.0", 100)];
    site.expect(&[Added], &[("completed", 150)]);
    site.expect(&[], &[("completed", 150)]);
    site.schedd.on_nodes.clear();
    site.expect(&[Added], &[("completed", 150), ("completed", 200)]);
}

#[test]
fn sends_again_what_the_server_has_lost() {
    let mut site = Fixture::new([ended("1.0", 100, 150), running("2.0", 100)]);
    site.schedd.is_down = true;
    site.server.model().jobs[0].body["jobState"] = json!("running");
    site.server.model().jobs[1].deleted = true;
    site.expect(&[StartAgain, StopAgain], &[DONE, RUNNING]);
}

#[test]
fn takes_over_from_an_older_bridge() {
    let mut site = Fixture::new([]);
    for cluster in 1..=3 {
        site.inherit(cluster << 32, json!({}));
    }
    site.schedd.on_nodes = vec![("1.0", 100)];
    for (job, end) in [("1.0", None), ("2.0", done(150))] {
        let mut rerun = run(job, 100);
        rerun.earlier_runs = 1;
        site.schedd.history.push(Fact::ran(rerun, end, true));
    }
    site.expect(&[Added, Added, Unowned], &[RUNNING, DONE, RUNNING]);
    assert_eq!(site.reconcile(true).unwrap(), [TakenOver]);
    site.expect(&[], &[RUNNING, DONE, ("failed", 0)]);
}

#[test]
fn touches_no_job_of_anybody_else() {
    let of_slurm = json!({"scheduler": "slurm", "schedulerJobId": "7"});
    let of_schedd_4 = json!({"scheduler": "htcondor", "schedulerJobId": "7.0", "submitId": "4"});
    let mut site = Fixture::new([]);
    site.inherit(1 << 32 | 1, json!({}));
    site.inherit(64, json!({}));
    site.inherit(1 << 32 | 4, json!({"metaData": of_slurm}));
    site.inherit(128, json!({"metaData": of_schedd_4}));
    site.inherit(2 << 32, json!({"cluster": "other"}));
    site.inherit(3 << 32, signed("3.0", "other"));
    assert_eq!(site.reconcile(true).unwrap(), []);
    site.expect(&[], &[RUNNING; 6]);
    site.settings.origin = Origin::Condor { submit_id: 1 };
    assert_eq!(site.reconcile(true).unwrap(), [TakenOver]);
}

#[test]
fn does_nothing_on_a_view_that_may_be_incomplete() {
    let mut site = Fixture::new([running("1.0", 100)]);
    site.inherit(2 << 32, json!({}));
    site.schedd.is_down = true;
    assert_eq!(site.reconcile(true).unwrap(), []);
    site.schedd.is_down = false;
    site.schedd.created = 500;
    site.expect(&[LeftAlone, Unowned], &[RUNNING; 2]);
    assert_eq!(site.reconcile(true).unwrap(), [Inferred, TakenOver]);
}

#[test]
fn a_job_in_the_cache_is_not_missing() {
    let mut site = Fixture::new([]);
    site.schedd.on_nodes = vec![("1.0", 100)];
    testing::record(&mut site.ledger, &[running("1.0", 100)], 1000);
    let mut sender = site.server.sender(&site.settings);
    sender.pass(&mut site.ledger, 1000, || true).unwrap();
    site.expect(&[], &[RUNNING]);
}

#[test]
fn closes_a_stray_that_has_our_source() {
    let mut site = Fixture::new([]);
    site.inherit(1 << 32, signed("1.0", "ap"));
    let own_hosts = &mut site.settings.ignore.own_hosts;
    own_hosts.0.insert("example.org".into());
    site.expect(&[TakenOver], &[("failed", 0)]);
}

#[test]
fn refuses_the_view_of_another_scheduler() {
    let mut site = Fixture::new([running("1.0", 100)]);
    site.schedd.name = Some("other");
    assert!(matches!(site.reconcile(true), Err(Error::OtherSource(_))));
    assert_eq!(site.server.jobs()[0]["jobState"], "running");
}

#[test]
fn notices_a_restored_server_by_itself_and_any_loss_with_since() {
    let mut site = Fixture::new([ended("1.0", 100, 150), ended("2.0", 100, 150)]);
    let backup = site.server.model().clone();
    site.see([ended("3.0", 100, 150), ended("4.0", 100, 150)]);
    site.expect(&[], &[DONE; 4]);
    *site.server.model() = backup;
    site.expect(&[Missing; 2], &[DONE; 4]);
    site.expect(&[], &[DONE; 4]);

    site.server.model().jobs[0].deleted = true;
    site.since = Some(0);
    site.expect(&[Missing], &[DONE; 4]);
}

#[test]
fn a_wrong_clock_neither_imports_the_past_nor_skips_the_present() {
    const NOW: i64 = 1000 * DAY;
    let ended = |job, time| past(job, time - 50, time);
    for step in [-200 * DAY, DAY / 2, 365 * DAY] {
        let mut site = Fixture::new([]);
        site.ledger = site.ledger.begin(NOW).unwrap();
        site.schedd.history = vec![ended("1.0", NOW - 200 * DAY - 10), ended("2.0", NOW - DAY)];
        for now in [NOW + 10, NOW + step, NOW + step + 300] {
            site.now = now;
            site.expect(&[], &[]);
            assert!(site.ledger.trusted_time(now).unwrap() < NOW + DAY);
        }
        site.schedd.history.push(ended("3.0", NOW + 100));
        site.now = NOW + DAY / 4;
        site.expect(&[Added], &[DONE]);
    }
}

#[test]
fn a_listing_that_always_fails_hides_no_restore_and_is_counted() {
    let mut site = Fixture::new([ended("1.0", 100, 150), ended("2.0", 300, 305)]);
    site.reconcile(false).unwrap();
    *site.server.model() = Model::new(Version::V15);
    site.server.break_archive("300-300");
    site.expect(&[Missing], &[DONE]);
    assert_eq!(site.ledger.counter(Counter::Unverified).unwrap(), 1);
}

#[test]
fn a_run_that_the_server_has_twice_is_a_conflict_until_it_is_replaced() {
    let mut site = Fixture::new([ended("1.0", 100, 150)]);
    let mut copy = signed("1.0", "ap");
    copy["metaData"]["schedulerAttempt"] = json!("1");
    site.inherit(64, copy);
    site.expect(&[Conflict], &[DONE, RUNNING]);
    let order = Order::Replace { force: false };
    delivery::order(&mut site.ledger, &[1], &order, 1000).unwrap();
    site.deliver();
    site.expect(&[], &[DONE]);
}

#[test]
fn our_own_job_gets_its_true_ending_whatever_is_ignored_or_forgotten() {
    let mut site = Fixture::new([running("1.0", 100), running("2.0", 100)]);
    site.ledger = testing::ledger();
    testing::record(&mut site.ledger, &[timed_out("1.0")], 1000);
    site.ledger.forget(&[1], 1000).unwrap();
    site.schedd.history = vec![timed_out("1.0"), timed_out("2.0")];
    site.settings.ignore.users.plain.insert("ann".into());
    site.expect(&[Ended; 2], &[("timeout", 50); 2]);
    site.expect(&[], &[("timeout", 50); 2]);
    let ledger = &site.ledger;
    let counted = ledger.each_usage(&(0..2000), 0, 2000, |usage, _: Option<&Tracked>| {
        panic!("{usage:?} counts")
    });
    counted.unwrap();
}

#[test]
fn a_rebuilt_ledger_believes_our_record_over_an_edited_ad() {
    let in_project = |project: &str, cpus| Run {
        project: project.into(),
        cpus,
        ..run("1.0", 100)
    };
    let mut site = Fixture::new([Fact::ran(in_project("poor", 8), done(150), false)]);
    site.ledger = testing::ledger().begin(1000).unwrap();
    site.ledger.look_back_to(0, 1000).unwrap();
    site.schedd.history = vec![Fact::ran(in_project("rich", 1), done(150), true)];
    site.expect(&[Added], &[DONE]);
    let entry: Tracked = site.ledger.tracked(1).unwrap().unwrap();
    assert_eq!((&*entry.run.project, entry.run.cpus), ("poor", 8));
    assert!(Progress::of(&entry).is_up_to_date());
}

#[test]
fn a_run_is_not_forgotten_until_a_listing_has_shown_its_stop() {
    let mut site = Fixture::new([running("1.0", 100)]);
    // The server goes down just as the stop is sent.
    let mut has_had_the_stop = false;
    site.server.meddle(move |model, path, handle| {
        has_had_the_stop |= path.contains("stop_job");
        (!has_had_the_stop).then(|| handle(model))
    });
    testing::record(&mut site.ledger, &[ended("1.0", 100, 150)], 1000);
    let pass = site
        .server
        .sender(&site.settings)
        .pass(&mut site.ledger, 1000, || true);
    assert!(matches!(pass, Ok(Pass::Interrupted(..))));

    site.ledger.forget(&[1], 1000).unwrap();

    site.server.meddle(|model, _, handle| Some(handle(model)));
    site.deliver();
    site.expect(&[], &[DONE]);
}

#[test]
fn a_trial_job_that_comes_back_with_a_restored_server_is_removed() {
    let mut site = Fixture::new([ended("1.0", 100, 150)]);
    let backup = Rc::<RefCell<Option<Model>>>::default();
    let taken = Rc::clone(&backup);
    site.server.meddle(move |model, path, handle| {
        // Before the last deletion, the server has the new record and the trial job.
        if path.contains("delete_job") {
            taken.replace(Some(model.clone()));
        }
        Some(handle(model))
    });
    delivery::order(
        &mut site.ledger,
        &[1],
        &Order::Replace { force: true },
        1000,
    )
    .unwrap();
    site.deliver();
    *site.server.model() = backup.take().unwrap();
    assert_eq!(site.server.jobs().len(), 2);

    site.expect(&[Trial], &[DONE]);
}

impl Fixture {
    fn problems(&self, now: i64) -> Vec<&'static str> {
        let status = Status::of_ledger(&self.settings, &self.ledger, now).unwrap();
        status
            .problems
            .iter()
            .map(|problem| problem.topic)
            .collect()
    }

    /// Its feed is back at `now`, after a pause since 1000.
    fn after_a_pause(now: i64) -> Self {
        let mut site = Self::new([]);
        site.ledger = site.ledger.begin(1000).unwrap();
        site.ledger.note_feed(now, 300).unwrap();
        site.now = now;
        site
    }
}

#[test]
fn a_history_that_is_behind_is_asked_until_it_has_caught_up() {
    let mut site = Fixture::after_a_pause(9000);
    site.schedd.history_state = Some(HistoryState::Behind("it is late".into()));
    site.expect(&[], &[]);
    assert_eq!(site.problems(12_000), ["blind"]);

    site.schedd.history_state = None;
    site.schedd.history = vec![past("1.0", 1100, 1150)];
    site.expect(&[Added], &[DONE]);
    assert_eq!(site.ledger.blind_times().unwrap(), []);
}

#[test]
fn what_no_history_covers_fails_the_status_for_a_day() {
    for (history, blind) in [
        (HistoryState::Missing, 1000..8700),
        (HistoryState::WholeSince(5000), 1000..5000),
    ] {
        let mut site = Fixture::after_a_pause(9000);
        site.schedd.history_state = Some(history);
        site.expect(&[], &[]);
        assert_eq!(site.ledger.blind_times().unwrap()[0].period, blind);
        assert_eq!(
            [site.problems(9000), site.problems(9000 + DAY)],
            [vec!["blind"], vec![]]
        );
    }
}

#[test]
fn the_servers_records_show_that_a_state_directory_was_lost() {
    let mut site = Fixture::new([ended("1.0", 100, 150)]);
    site.ledger = testing::ledger().begin(900).unwrap();
    site.schedd.history = vec![past("1.0", 100, 150), past("2.0", 200, 250)];
    site.expect(&[], &[DONE]);
    site.expect(&[Added, Added], &[DONE, DONE]);
}

#[test]
fn a_new_ledger_takes_back_what_a_crashed_scheduler_has_forgotten() {
    let mut site = Fixture::new([ended("1.0", 100, 130), ended("2.0", 200, 250)]);
    site.ledger = testing::ledger().begin(900).unwrap();
    site.schedd.history = vec![timed_out("1.0")];
    let on_server = [("completed", 30), DONE];
    site.expect(&[], &on_server);
    site.expect(&[Added, TakenBack], &on_server);
    site.expect(&[], &on_server);
    let endings = [1, 2].map(|row| site.ledger.entry(row).unwrap().unwrap().end);
    assert_eq!(endings, [done(130), done(250)]);
    assert_eq!(site.problems(1000), [""; 0]);
}

#[test]
fn a_first_start_imports_nothing() {
    let mut site = Fixture::new([]);
    site.inherit(64, signed("1.0", "other"));
    site.ledger = testing::ledger().begin(900).unwrap();
    site.schedd.history = vec![past("2.0", 200, 250)];
    site.expect(&[], &[RUNNING]);
    site.expect(&[], &[RUNNING]);
}

#[test]
fn a_damaged_run_that_no_history_has_comes_back_from_the_server() {
    let mut site = Fixture::new([ended("1.0", 100, 150)]);
    site.schedd.history_state = Some(HistoryState::Missing);
    testing::damage(&site.ledger, 1);
    assert_eq!(site.ledger.entry(1).unwrap(), None);
    site.expect(&[], &[DONE]);
    site.expect(&[TakenBack], &[DONE]);
    assert_eq!(site.ledger.entry(2).unwrap().unwrap().end, done(150));
}

#[test]
fn a_blind_time_stays_while_the_queue_still_shows_a_run_that_the_ledger_lacks() {
    let mut site = Fixture::after_a_pause(9000);
    site.ledger.set_cursor(Cursor::History, 8800).unwrap();
    site.schedd.history = vec![past("1.0", 1100, 1150)];
    site.schedd.on_nodes = vec![("1.0", 1100)];
    site.expect(&[], &[]);
    assert_eq!(site.ledger.blind_times().unwrap()[0].period, 1150..8700);

    site.schedd.on_nodes.clear();
    site.expect(&[Added], &[DONE]);
    assert_eq!(site.ledger.blind_times().unwrap(), []);
}

#[test]
fn a_run_that_was_retired_and_still_runs_is_opened_again() {
    let mut site = Fixture::new([Fact::ran(
        run("1.0", 100),
        Some(Ending::vanished(120)),
        false,
    )]);
    site.schedd.on_nodes = vec![("1.0", 100)];
    site.schedd.history = vec![Fact::ran(run("1.0", 100), None, true)];
    site.expect(&[Reopened], &[RUNNING]);
}
