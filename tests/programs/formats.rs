//! The ledgers in `tests/samples/formats`, each with a run in every state of delivery.

use std::{
    fs::{self, File},
    io,
};

use serde_json::{Value, json};

use crate::support::{self, model::Version::V15, receiver::Receiver, saved::Site};

const SAMPLES: &str = "../../tests/samples/formats";
const DELIVERIES: [&str; 5] = ["started", "pending", "delivered", "refused", "pending"];

/// The server gets what the ledger's writer had sent.
fn site(receiver: &Receiver, sample: &str) -> Site {
    for line in fs::read_to_string(format!("{SAMPLES}/ledger-1-every-state.sent.jsonl"))
        .unwrap()
        .lines()
    {
        let sent: Value = serde_json::from_str(line).unwrap();
        assert!(
            receiver
                .call("POST", sent["route"].as_str().unwrap(), &sent["body"])
                .0
                < 300
        );
    }
    let site = Site::new(&receiver.url, "");
    let state = site.0.path().join("state");
    fs::create_dir(&state).unwrap();
    let mut packed =
        flate2::read::GzDecoder::new(File::open(format!("{SAMPLES}/{sample}.gz")).unwrap());
    io::copy(
        &mut packed,
        &mut File::create(state.join("ledger.sqlite")).unwrap(),
    )
    .unwrap();
    site
}

#[test]
fn each_ledger_opens_whole_and_sends_nothing_twice() {
    for sample in ["ledger-1-every-state", "ledger-2", "ledger-3", "ledger-4"] {
        let receiver = Receiver::exactly(V15);
        let site = site(&receiver, sample);
        let before = site.ccsync("jobs --json").1;
        assert_eq!(site.jobs("", "delivery"), json!(DELIVERIES));
        site.sync_until_delivered();
        let ids = |route| {
            Value::from_iter(
                receiver
                    .posted(route)
                    .iter()
                    .map(|body| body["jobId"].clone()),
            )
        };
        assert_eq!(
            (ids("start_job/"), ids("stop_job/")),
            (json!([5]), json!([12, 5]))
        );
        assert_eq!(
            receiver.table(&["jobId", "jobState", "source"]),
            json!([
                [3, "failed", null],
                [11, "running", null],
                [12, "timeout", null],
                [5, "failed", "lab"]
            ])
        );
        let lasting = |jobs: &str| {
            let mut jobs = support::json_list(jobs);
            for job in &mut jobs {
                job.as_object_mut().unwrap().retain(|key, _| {
                    !["delivery", "reason", "duration", "link", "source"].contains(&key.as_str())
                });
            }
            jobs
        };
        assert_eq!(lasting(&site.ccsync("jobs --json").1), lasting(&before));
    }
}

#[test]
fn a_ledger_that_an_older_service_holds_is_read_and_not_changed() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver, "ledger-1-every-state");
    let state = site.0.path().join("state");
    let before = fs::read(state.join("ledger.sqlite")).unwrap();
    let lock = File::create(state.join("lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(site.jobs("", "delivery"), json!(DELIVERIES));
    assert!(
        site.ccsync("status")
            .1
            .contains("the service is an older version")
    );
    let (code, _, complaint) = site.ccsync("retry");
    assert!(
        code == 75 && complaint.contains("an older version of ccsync is still using"),
        "{complaint}"
    );
    assert!(fs::read(state.join("ledger.sqlite")).unwrap() == before);
}

#[test]
fn a_command_converts_a_ledger_that_no_service_holds_and_never_another_machines() {
    let receiver = Receiver::stand_in(V15, None);
    let site = site(&receiver, "ledger-2");
    let file = site.0.path().join("state/ledger.sqlite");
    let before = fs::read(&file).unwrap();
    let of_the_copy = site.ccsync(&format!(
        "usage --until 2030-01-01 --by state --ledger {}",
        file.display()
    ));
    assert!(
        of_the_copy.1.contains("failed") && fs::read(&file).unwrap() == before,
        "{of_the_copy:?}"
    );

    assert!(
        site.ccsync("jobs")
            .2
            .contains("the ledger now has format 4")
    );
    assert_eq!(site.ccsync("jobs").2, "");
}
