use std::collections::BTreeSet;

use anyhow::anyhow;
use serde_json::{Value, json};

use super::*;
use crate::{
    cockpit::{
        sender::Pass,
        transition::{self, Order},
    },
    config::Settings,
    ledger::{Cursor, Ledger, Topic},
    model::{Binding, Ending, Fact, Origin, Outcome::*, Run},
    scheduler,
    scheduler::{Queue, Runs, ServiceState},
    sys::time::DAY,
    testing,
    testing::{
        SCHEDD, Server,
        model::{Model, Version, error},
        run, settings,
    },
};

#[derive(Default)]
struct Schedd {
    name: Option<&'static str>,
    on_nodes: Vec<(&'static str, i64)>,
    created: i64,
    history: Vec<Fact>,
    is_down: bool,
}

impl Runs for Schedd {
    fn source(&self) -> scheduler::Result<String> {
        Ok(self.name.unwrap_or("ap").into())
    }

    fn queue(&self) -> scheduler::Result<Queue> {
        if self.is_down {
            return Err(anyhow!("down").into());
        }
        let on_nodes = self
            .on_nodes
            .iter()
            .map(|&(job, start)| (job.into(), Some(start)))
            .collect();
        Ok(Queue {
            on_nodes,
            created: self.created,
            heals_itself: false,
        })
    }

    fn unrecorded(&self, _: &Ledger, _: ServiceState) -> scheduler::Result<Vec<Fact>> {
        Ok(Vec::new())
    }

    fn ended_between(&self, _: &Binding, from: i64, until: i64) -> scheduler::Result<Vec<Fact>> {
        let in_span = |fact: &&Fact| {
            fact.end()
                .is_some_and(|end| (from..until).contains(&end.time))
        };
        Ok(self.history.iter().filter(in_span).cloned().collect())
    }

    fn runs_of(
        &self,
        _: &Binding,
        jobs: &BTreeSet<String>,
        _: i64,
    ) -> scheduler::Result<Vec<Fact>> {
        Ok(self
            .history
            .iter()
            .filter(|fact| jobs.contains(&fact.key().job))
            .cloned()
            .collect())
    }
}

struct Site {
    settings: Settings,
    schedd: Schedd,
    server: Server,
    ledger: Ledger,
    since: Option<i64>,
    now: i64,
}

impl Site {
    fn new() -> Self {
        Self {
            settings: settings(SCHEDD),
            schedd: Schedd::default(),
            server: Server::new(Version::V15),
            ledger: testing::ledger(),
            since: None,
            now: 1000,
        }
    }

    fn deliver(&mut self) {
        let mut sender = self.server.sender(&self.settings);
        for now in [1000, 1005] {
            while sender.pass(&mut self.ledger, now, || true).unwrap() != Pass::Idle {}
            self.server.model.borrow_mut().commit_cache();
        }
    }

    fn saw(mut self, job: &str, end: Option<Ending>) -> Self {
        self.ledger
            .record(
                &self.settings,
                &[Fact::ran(run(job, 100), end, false)],
                1000,
            )
            .unwrap();
        self.deliver();
        self
    }

    /// A job as an older bridge leaves it.
    fn inherited(self, id: i64, changes: Value) -> Self {
        let mut job = json!({"jobId": id, "cluster": "lab", "user": "ann", "startTime": 100, "numNodes": 1, "resources": [{"hostname": "n01"}]});
        let mut model = self.server.model.borrow_mut();
        assert_eq!(
            model
                .handle("POST", "jobs/start_job/", job.to_string().as_bytes())
                .0,
            201
        );
        job = changes;
        model
            .jobs
            .last_mut()
            .unwrap()
            .body
            .as_object_mut()
            .unwrap()
            .extend(job.as_object().unwrap().clone());
        model.commit_cache();
        drop(model);
        self
    }

    fn reconcile(&mut self, force: bool) -> Result<Vec<Repair>> {
        let server = &mut self.server.api();
        let plan = Reconciler {
            settings: &self.settings,
            scheduler: &self.schedd,
            service: ServiceState::Running,
            server: Some(server),
            options: Options {
                force,
                since: self.since,
            },
            memory: &mut Memory::default(),
        }
        .plan(&self.ledger, self.now)?;
        plan.apply(&mut self.ledger, &self.settings, self.now)?;
        self.deliver();
        Ok(plan.repairs.into_iter().map(|(_, repair)| repair).collect())
    }

    #[track_caller]
    fn expect(&mut self, repairs: &[Repair], jobs: Value) {
        assert_eq!(self.reconcile(false).unwrap(), repairs);
        assert_eq!(
            Value::from_iter(
                self.server
                    .jobs()
                    .iter()
                    .map(|job| json!([job["jobState"], job["duration"]]))
            ),
            jobs
        );
    }
}

#[test]
fn ends_a_run_truly_or_else_when_last_seen() {
    let mut site = Site::new()
        .saw("1.0", None)
        .saw("2.0", None)
        .saw("3.0", None);
    site.ledger.note(Topic::Reconciliation, 400, None).unwrap();
    site.schedd.history = vec![Fact::ran(
        run("1.0", 100),
        Some(Ending::known(150, Timeout)),
        true,
    )];
    site.schedd.on_nodes = vec![("3.0", 777)];
    let jobs = json!([["timeout", 50], ["failed", 300], ["running", 0]]);
    site.expect(&[Repair::Ended, Repair::Inferred], jobs.clone());
    site.expect(&[], jobs);
}

#[test]
fn adds_what_history_has_since_the_last_look() {
    let mut site = Site::new();
    site.ledger.set_cursor(Cursor::History, 200).unwrap();
    let ended = |job, time| Fact::ran(run(job, 100), Some(Ending::known(time, Completed)), true);
    site.schedd.history = vec![
        ended("1.0", 150),
        ended("2.0", 250),
        ended("3.0", 300),
        ended("4.0", 999),
    ];
    // The end of the third is for the tracker to tell, and the fourth is too recent.
    site.schedd.on_nodes = vec![("3.0", 100)];
    site.expect(&[Repair::Added], json!([["completed", 150]]));
    site.expect(&[], json!([["completed", 150]]));
    site.schedd.on_nodes.clear();
    site.expect(
        &[Repair::Added],
        json!([["completed", 150], ["completed", 200]]),
    );
}

#[test]
fn sends_again_what_the_server_has_lost() {
    let mut site = Site::new()
        .saw("1.0", Some(Ending::known(150, Completed)))
        .saw("2.0", None);
    site.schedd.is_down = true;
    site.server.model.borrow_mut().jobs[0].body["jobState"] = json!("running");
    site.server.model.borrow_mut().jobs[1].deleted = true;
    site.expect(
        &[Repair::StartAgain, Repair::StopAgain],
        json!([["completed", 50], ["running", 0]]),
    );
}

#[test]
fn takes_over_from_an_older_bridge() {
    let mut site = Site::new()
        .inherited(1 << 32, json!({}))
        .inherited(2 << 32, json!({}))
        .inherited(3 << 32, json!({}));
    let rerun = |job| Run {
        earlier_runs: 1,
        ..run(job, 100)
    };
    site.schedd.on_nodes = vec![("1.0", 100)];
    site.schedd.history = vec![
        Fact::ran(rerun("1.0"), None, true),
        Fact::ran(rerun("2.0"), Some(Ending::known(150, Completed)), true),
    ];
    site.expect(
        &[Repair::Added, Repair::Added, Repair::Unowned],
        json!([["running", 0], ["completed", 50], ["running", 0]]),
    );
    assert_eq!(site.reconcile(true).unwrap(), [Repair::TakenOver]);
    let jobs = json!([["running", 0], ["completed", 50], ["failed", 0]]);
    site.expect(&[], jobs);
}

#[test]
fn touches_no_job_of_anybody_else() {
    let of_slurm = json!({"metaData": {"scheduler": "slurm", "schedulerJobId": "7"}});
    let of_schedd_4 =
        json!({"metaData": {"scheduler": "htcondor", "schedulerJobId": "7.0", "submitId": "4"}});
    let mut site = Site::new()
        .inherited(1 << 32 | 1, json!({}))
        .inherited(64, json!({}))
        .inherited(1 << 32 | 4, of_slurm)
        .inherited(128, of_schedd_4);
    site = site.inherited(2 << 32, json!({"cluster": "other"}));
    site = site.inherited(3 << 32, signed("3.0", "other"));
    assert_eq!(site.reconcile(true).unwrap(), []);
    site.expect(&[], json!(vec![("running", 0); 6]));
    site.settings.origin = Origin::Condor { submit_id: 1 };
    assert_eq!(site.reconcile(true).unwrap(), [Repair::TakenOver]);
}

#[test]
fn does_nothing_on_a_view_that_may_be_incomplete() {
    let mut site = Site::new().saw("1.0", None).inherited(2 << 32, json!({}));
    site.schedd.is_down = true;
    assert_eq!(site.reconcile(true).unwrap(), []);
    site.schedd = Schedd {
        created: 500,
        ..Schedd::default()
    };
    site.expect(
        &[Repair::LeftAlone, Repair::Unowned],
        json!(vec![("running", 0); 2]),
    );
    assert_eq!(
        site.reconcile(true).unwrap(),
        [Repair::Inferred, Repair::TakenOver]
    );
}

#[test]
fn a_job_in_the_cache_is_not_missing() {
    let mut site = Site::new();
    site.schedd.on_nodes = vec![("1.0", 100)];
    let running = Fact::ran(run("1.0", 100), None, false);
    site.ledger
        .record(&site.settings, &[running], 1000)
        .unwrap();
    let mut sender = site.server.sender(&site.settings);
    sender.pass(&mut site.ledger, 1000, || true).unwrap();
    site.expect(&[], json!([["running", 0]]));
}

fn signed(job: &str, source: &str) -> Value {
    json!({"metaData": {"scheduler": "htcondor", "schedulerJobId": job, "submitId": "0", "source": source}})
}

#[test]
fn closes_a_stray_that_has_our_source() {
    let mut site = Site::new().inherited(1 << 32, signed("1.0", "ap"));
    site.settings
        .ignore
        .own_hosts
        .0
        .insert("example.org".into());
    site.expect(&[Repair::TakenOver], json!([["failed", 0]]));
}

#[test]
fn refuses_the_view_of_another_scheduler() {
    let mut site = Site::new().saw("1.0", None);
    site.schedd.name = Some("other");
    assert!(matches!(site.reconcile(true), Err(Error::OtherSource(_))));
    assert_eq!(site.server.jobs()[0]["jobState"], "running");
}

#[test]
fn notices_a_restored_server_by_itself_and_any_loss_with_since() {
    let done = Some(Ending::known(150, Completed));
    let mut site = Site::new().saw("1.0", done).saw("2.0", done);
    let backup = site.server.model.borrow().clone();
    site = site.saw("3.0", done).saw("4.0", done);
    let all = json!(vec![("completed", 50); 4]);
    site.expect(&[], all.clone());
    site.server.model.replace(backup);
    site.expect(&[Repair::Missing; 2], all.clone());
    site.expect(&[], all.clone());

    site.server.model.borrow_mut().jobs[0].deleted = true;
    site.since = Some(0);
    site.expect(&[Repair::Missing], all);
}

#[test]
fn a_wrong_clock_neither_imports_the_past_nor_skips_the_present() {
    const NOW: i64 = 1000 * DAY;
    let ended = |job, time| {
        Fact::ran(
            run(job, time - 7),
            Some(Ending::known(time, Completed)),
            true,
        )
    };
    for step in [-200 * DAY, DAY / 2, 365 * DAY] {
        let mut site = Site::new();
        site.ledger = site.ledger.begin(NOW, NOW).unwrap();
        site.schedd.history = vec![ended("1.0", NOW - 200 * DAY - 10), ended("2.0", NOW - DAY)];
        for now in [NOW + 10, NOW + step, NOW + step + 300] {
            site.now = now;
            site.expect(&[], json!([]));
            assert!(site.ledger.trusted_time(now).unwrap() < NOW + DAY);
        }
        site.schedd.history.push(ended("3.0", NOW + 100));
        site.now = NOW + DAY / 4;
        site.expect(&[Repair::Added], json!([["completed", 7]]));
    }
}

#[test]
fn a_listing_that_always_fails_hides_no_restore_and_is_counted() {
    let mut site = Site::new();
    let deliver = |site: &mut Site, job, start| {
        let fact = Fact::ran(
            run(job, start),
            Some(Ending::known(start + 5, Completed)),
            false,
        );
        site.ledger.record(&site.settings, &[fact], 1000).unwrap();
        site.deliver();
    };
    deliver(&mut site, "1.0", 100);
    deliver(&mut site, "2.0", 300);
    site.reconcile(false).unwrap();
    site.server.model.replace(Model::new(Version::V15));
    site.server.meddle(Some(Box::new(|model, path, handle| {
        Some(if path.contains("300-300") {
            error(500, "no meta.json")
        } else {
            handle(model)
        })
    })));
    site.expect(&[Repair::Missing], json!([["completed", 5]]));
    assert_eq!(site.ledger.cursor(Cursor::Unverified).unwrap(), Some(1));
}

#[test]
fn a_run_that_the_server_has_twice_is_a_conflict_until_it_is_replaced() {
    let mut site = Site::new().saw("1.0", Some(Ending::known(150, Completed)));
    let mut copy = signed("1.0", "ap");
    copy["metaData"]["schedulerAttempt"] = json!("1");
    site = site.inherited(64, copy);
    site.expect(
        &[Repair::Conflict],
        json!([["completed", 50], ["running", 0]]),
    );
    transition::order(
        &mut site.ledger,
        &[1],
        &Order::Replace { force: false },
        1000,
    )
    .unwrap();
    site.deliver();
    site.expect(&[], json!([["completed", 50]]));
}

#[test]
fn our_own_job_gets_its_true_ending_whatever_is_ignored_or_forgotten() {
    let ended = |job| Fact::ran(run(job, 100), Some(Ending::known(150, Timeout)), true);
    let mut site = Site::new().saw("1.0", None).saw("2.0", None);
    site.ledger = testing::ledger();
    site.ledger
        .record(&site.settings, &[ended("1.0")], 1000)
        .unwrap();
    site.ledger.forget(&[1], 1000).unwrap();
    site.schedd.history = vec![ended("1.0"), ended("2.0")];
    site.settings.ignore.users.plain.insert("ann".into());
    let jobs = json!([["timeout", 50], ["timeout", 50]]);
    site.expect(&[Repair::Ended; 2], jobs.clone());
    site.expect(&[], jobs);
    site.ledger
        .each_usage(&(0..2000), 0, 2000, |usage, _| panic!("{usage:?} counts"))
        .unwrap();
}

#[test]
fn a_rebuilt_ledger_believes_our_record_over_an_edited_ad() {
    let mut site = Site::new();
    let done = Some(Ending::known(150, Completed));
    let in_project = |project: &str, cpus| Run {
        project: project.into(),
        cpus,
        ..run("1.0", 100)
    };
    site.ledger
        .record(
            &site.settings,
            &[Fact::ran(in_project("poor", 8), done, false)],
            1000,
        )
        .unwrap();
    site.deliver();
    site.ledger = testing::ledger().begin(1000, 0).unwrap();
    site.schedd.history = vec![Fact::ran(in_project("rich", 1), done, true)];
    site.expect(&[Repair::Added], json!([["completed", 50]]));
    let entry = site.ledger.entry(1).unwrap().unwrap();
    assert_eq!((&*entry.run.project, entry.run.cpus), ("poor", 8));
    assert!(entry.is_up_to_date());
}
