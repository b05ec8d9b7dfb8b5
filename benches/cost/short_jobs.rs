//! A steady stream of jobs of up to ten seconds, to a real cc-backend with its default commit.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use crate::{
    host::Host,
    support::{backend::Backend, http, pause},
};

const COMMIT_INTERVAL: usize = 120;
const SECONDS: usize = 3 * COMMIT_INTERVAL;

fn backlog() -> i64 {
    let ledger = rusqlite::Connection::open("/lab/state/ledger.sqlite").unwrap();
    ledger
        .query_row(
            "SELECT count(*) FROM deliveries WHERE is_backlog",
            [],
            |row| row.get(0),
        )
        .unwrap()
}

fn at_rate(jobs_a_second: usize) {
    let Some(backend) = Backend::with(None, "2m") else {
        return println!("not measured: CC_BACKEND is not set");
    };
    let requests = Arc::new(AtomicUsize::new(0));
    let (counter, agent, address) = (
        Arc::clone(&requests),
        http::agent(),
        format!("http://{}", backend.address),
    );
    let url = http::serve(None, move |_, request| {
        counter.fetch_add(1, Relaxed);
        http::send(&agent, &address, &request)
    });
    let mut host = Host::start("/lab/state", &url);
    let tenth = jobs_a_second / 10;
    let mut largest_backlogs = [0; SECONDS / COMMIT_INTERVAL];
    let began = Instant::now();
    for second in 0..SECONDS + 10 {
        if second < SECONDS {
            host.jobs(
                "start-now",
                second * jobs_a_second..(second + 1) * jobs_a_second,
            );
        }
        // A tenth of each second's jobs lasts one second, a tenth two, and so on.
        for length in (1..=10).filter(|&length| length <= second && second - length < SECONDS) {
            let first = (second - length) * jobs_a_second + (length - 1) * tenth;
            host.jobs("end-now", first..first + tenth);
        }
        pause(((second + 1) as f64 - began.elapsed().as_secs_f64()).max(0.0));
        if let Some(largest) = largest_backlogs
            .get_mut(second / COMMIT_INTERVAL)
            .filter(|_| second > 5)
        {
            *largest = backlog().max(*largest);
        }
    }
    while backlog() > 0 {
        assert!(
            began.elapsed().as_secs() < 3 * SECONDS as u64,
            "the backlog does not drain"
        );
        pause(1.0);
    }
    let each = requests.load(Relaxed) as f64 / (SECONDS * jobs_a_second) as f64;
    println!(
        "{jobs_a_second} jobs a second: {each:.2} requests for each run (target: at most 2.5)"
    );
    println!(
        "  the largest backlog in each interval of the commit: {largest_backlogs:?} (target: bounded)"
    );
    println!(
        "  the last run was delivered {:.0} s after the last start",
        began.elapsed().as_secs_f64() - SECONDS as f64
    );
}

pub fn twenty_a_second() {
    at_rate(20);
}

pub fn a_hundred_a_second() {
    at_rate(100);
}
