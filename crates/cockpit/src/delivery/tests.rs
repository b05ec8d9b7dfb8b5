//! Every phase with every input. A cell has the next phase, and the next request or what is waited for.

use base::model::{Fact, Gap};
use serde_json::json;
use strum::EnumCount;

use super::{state::*, *};
use crate::{
    Answer, Change, Failure, Sighting, Way,
    hardware::Placement,
    testing::{self, ended, no_answer},
};

const NOW: i64 = 1000;

#[rustfmt::skip]
const TABLE: [(&str, [&str; Phase::COUNT]); 19] = [
    //                     Find                  Start                 AwaitListing             Open               Stopping               Amend               Done                Replace               Erased
    ("due",               ["Find Look",          "AwaitListing Start", "AwaitListing Look",     "Open Look",       "Stopping LookAfresh", "Amend LookAfresh", "Amend LookAfresh", "Replace LookAfresh", "Erased idle"]),
    ("sees nothing",      ["AwaitListing Start", "Start retry",        "AwaitListing Start",    "AwaitListing Start", "AwaitListing Start", "Done idle",       "Done retry",       "AwaitListing Start", "Erased idle"]),
    ("sees a holder",     ["Find NewId",         "Start retry",        "AwaitListing NewId",    "Find NewId",      "Find NewId",          "Done idle",        "Done retry",       "Find NewId",         "Erased idle"]),
    ("sees it running",   ["Stopping Stop",      "Start retry",        "Stopping Stop",         "Stopping Stop",   "Stopping Stop",       "Stopping Stop",    "Done retry",       "Replace StartTrial", "Erased idle"]),
    ("sees it bare",      ["Open Change",        "Start retry",        "Open Change",           "Open Change",     "Open Change",         "Open Change",      "Done retry",       "Replace StartTrial", "Erased idle"]),
    ("sees it ended",     ["Done idle",          "Start retry",        "Done idle",             "Done idle",       "Done idle",           "Done idle",        "Done retry",       "Replace StartTrial", "Erased idle"]),
    ("sees our guess",    ["Replace now",        "Start retry",        "Replace now",           "Replace now",     "Replace now",         "Replace now",      "Done retry",       "Replace StartTrial", "Erased idle"]),
    ("stored",            ["Find retry",         "Start retry",        "AwaitListing commit",   "Open retry",      "Stopping retry",      "Amend retry",      "Done retry",       "Replace LookAfresh", "Erased idle"]),
    ("published",         ["Find retry",         "Start retry",        "AwaitListing commit",   "Open retry",      "Stopping LookAfresh", "Amend retry",      "Done retry",       "Replace LookAfresh", "Erased idle"]),
    ("cached",            ["Find retry",         "Start retry",        "AwaitListing commit",   "Open retry",      "Stopping retry",      "Amend retry",      "Done retry",       "Replace retry",      "Erased idle"]),
    ("id taken",          ["Find retry",         "Start retry",        "AwaitListing LookAtHolder", "Open retry",  "Stopping retry",      "Amend retry",      "Done retry",       "Replace LookAfresh", "Erased idle"]),
    ("stopped",           ["Find retry",         "Start retry",        "AwaitListing retry",    "Open retry",      "Done idle",           "Amend retry",      "Done retry",       "Replace retry",      "Erased idle"]),
    ("not stopped",       ["Find retry",         "Start retry",        "AwaitListing retry",    "Open retry",      "Stopping LookAfresh", "Amend retry",      "Done retry",       "Replace retry",      "Erased idle"]),
    ("too large",         ["Find now",           "Start now",          "Start now",             "Open now",        "Stopping now",        "Amend now",        "Done now",         "Replace now",        "Erased idle"]),
    ("new id",            ["AwaitListing Start", "Start retry",        "AwaitListing Start",    "Open retry",      "Stopping retry",      "Amend retry",      "Done retry",       "Replace retry",      "Erased idle"]),
    ("has no data",       ["Find retry",         "Start retry",        "AwaitListing retry",    "Open retry",      "Stopping retry",      "Amend retry",      "Done retry",       "Find Look",          "Erased idle"]),
    ("outage",            ["Find retry",         "Start retry",        "AwaitListing retry",    "Open retry",      "Stopping retry",      "Amend retry",      "Done retry",       "Replace retry",      "Erased idle"]),
    ("start refused",     ["Find refused",       "Start refused",      "Start refused",         "Open refused",    "Stopping refused",    "Amend refused",    "Done refused",     "Replace refused",    "Erased idle"]),
    ("addition refused",  ["Find refused",       "Start refused",      "AwaitListing refused",  "Open retry",      "Stopping refused",    "Amend retry",      "Done refused",     "Replace refused",    "Erased idle"]),
];

fn phases() -> [Phase; Phase::COUNT] {
    let sent = Sent {
        first_at: NOW,
        last_at: NOW,
        ..Sent::default()
    };
    [
        Phase::Find(FindReason::Late),
        Phase::Start(Attempts::default()),
        Phase::AwaitListing {
            sent,
            reply: StartReply::None,
        },
        Phase::Open(Additions::default()),
        Phase::Stopping(Stopping {
            target: Target::Listed,
            sent_at: NOW,
            is_lengthened: false,
        }),
        Phase::Amend(Additions::default()),
        Phase::Done,
        Phase::Replace,
        Phase::Erased,
    ]
}

fn take(delivery: &mut Delivery, fact: Fact, news: News) -> Option<Request> {
    let mut ledger = testing::ledger();
    testing::record(&mut ledger, &[fact], NOW);
    let situation = Situation {
        entry: &ledger.entry(1).unwrap().unwrap(),
        placement: Some(&Placement::default()),
        tags: &[],
        tags_are_in_the_start: false,
        cluster: "lab",
        conditions: Conditions {
            now: NOW,
            way: Way::Rest,
            starts_are_overheard: false,
            commit_wait: 300,
            may_stop_unlisted: false,
            committed_through: 0,
            commit_time: 0,
            start_delay: 0,
        },
    };
    delivery.take(news, situation)
}

fn sighting(state: &str, duration: i64, meta: serde_json::Value) -> Sighting {
    let job = json!({"id": 1, "jobId": 0, "cluster": "lab", "startTime": 100, "jobState": state, "duration": duration, "metaData": meta});
    Sighting {
        records: vec![serde_json::from_value(job).unwrap()],
        ..Sighting::default()
    }
}

fn cell(phase: Phase, input: &str) -> String {
    let details = json!({"source": "ap", "endReason": "it completed", "slurmInfo": "JobId=1.0\nReason=it completed"});
    let seen = match input {
        "sees a holder" => Sighting {
            holder_started_with_us: true,
            ..Sighting::default()
        },
        "sees it running" => sighting("running", 0, details),
        "sees it bare" => sighting("running", 0, json!({"source": "ap"})),
        "sees it ended" => sighting("completed", 50, details),
        "sees our guess" => sighting(
            "failed",
            20,
            json!({"source": "ap", "endingIsInferred": "true"}),
        ),
        _ => Sighting::default(),
    };
    let edit = Request::Change(1, Change::edit("key", String::new()));
    let news = match input {
        "due" => News::Due,
        "stored" => News::Answered(Answer::Stored),
        "published" => News::Answered(Answer::Published),
        "cached" => News::Answered(Answer::Cached),
        "id taken" => News::Answered(Answer::IdTaken(9)),
        "stopped" => News::Answered(Answer::Stopped(Some(1))),
        "not stopped" => News::Answered(Answer::NotStoppable),
        "too large" => News::Answered(Answer::TooLarge("413".into())),
        "new id" => News::NewId(7, 1),
        "has no data" => News::HasData(false),
        "outage" => News::Failed(&Request::Start, no_answer("down".into())),
        "start refused" => News::Failed(&Request::Start, Failure::Refused("no".into())),
        "addition refused" => News::Failed(&edit, Failure::Refused("no".into())),
        _ => News::Saw(&seen),
    };
    let mut delivery = Delivery::in_phase(phase);
    let next = match take(&mut delivery, ended("1.0", 100, 150), news) {
        Some(request) => request.into(),
        None => match delivery.wait {
            Wait::Idle => "idle",
            Wait::Now => "now",
            Wait::Until(_) => "until",
            Wait::Commit { .. } => "commit",
            Wait::Retry { .. } => "retry",
            Wait::Refused(_) => "refused",
        },
    };
    format!("{} {next}", <&str>::from(delivery.phase))
}

#[test]
fn every_phase_with_every_piece_of_news() {
    for (input, expected) in TABLE {
        assert_eq!(
            phases().map(|phase| cell(phase, input)),
            expected,
            "{input}"
        );
    }
}

#[test]
fn every_phase_with_every_order() {
    for phase in phases() {
        let after = |order| {
            let delivery = Delivery::in_phase(phase).obey(order);
            (delivery.phase, delivery.wait)
        };
        let due_in = |next| match phase {
            Phase::Erased => (phase, Wait::Idle),
            _ => (next, Wait::Now),
        };
        let after_a_loss = if phase == Phase::Replace {
            phase
        } else {
            Phase::Find(FindReason::Lost)
        };
        assert_eq!(after(Order::Retry), due_in(phase));
        assert_eq!(after(Order::FindAgain), due_in(after_a_loss));
        assert_eq!(
            after(Order::Replace { force: false }),
            due_in(Phase::Replace)
        );
        assert_eq!(after(Order::NoteGap(Gap::NoMetrics)), (phase, Wait::Idle));
        assert_eq!(after(Order::NoteConflict(None)), (phase, Wait::Idle));
    }
}

#[test]
fn no_failure_makes_a_kept_record_look_replaced() {
    let mut delivery = Delivery::in_phase(Phase::Done).obey(Order::Replace { force: false });
    let seen = sighting("completed", 50, json!({}));
    for news in [
        News::HasData(false),
        News::Failed(&Request::Look, no_answer("502".into())),
        News::Due,
        News::Saw(&seen),
    ] {
        take(&mut delivery, testing::running("1.0", 100), news);
    }
    assert!(delivery.is_idle() && delivery.was_kept_for_its_plots() && !delivery.was_replaced());
}
