//! The way from the plugin to the server.

use std::{
    sync::{
        Mutex,
        mpsc::{self, Receiver as Channel},
    },
    time::Instant,
};

use crate::{
    commands,
    host::Host,
    measure::{self, compare, cpu_seconds, median, megabytes, quantile, seconds},
    support::{
        backend::Backend,
        http::{self, Request},
        model::{Model, Version},
        pause, rig, sh, wait_for,
    },
};

type Arrivals = Channel<(Instant, Request)>;

/// A server that takes everything at once, and lists nothing. The channel has each POST with its time of arrival.
fn fast_server() -> (String, Arrivals) {
    let (arrived, arrivals) = mpsc::channel();
    let url = http::serve(None, move |_, request| {
        if request.method == "GET" {
            return Some((200, r#"{"jobs":[]}"#.into()));
        }
        let reply = if request.path.contains("start_job") {
            (201, r#"{"msg":"success"}"#.into())
        } else {
            // The server answers a stop with the job, whose id and state the request has too.
            (200, String::from_utf8_lossy(&request.body).into_owned())
        };
        arrived.send((Instant::now(), request)).ok().map(|()| reply)
    });
    (url, arrivals)
}

fn start_for_a_fast_server(url: &str) -> Host {
    Host::with_knobs("/lab/state", url, "CCSYNC_COMMIT_WAIT=0")
}

/// The stand-in, 50 ms away. It has committed whenever it is asked for a listing.
fn distant_stand_in() -> (String, Arrivals) {
    let (arrived, arrivals) = mpsc::channel();
    let model = Mutex::new(Model::new(Version::V15));
    let url = http::serve(None, move |_, request| {
        pause(0.05);
        let mut model = model.lock().unwrap();
        if request.method == "GET" {
            model.commit_cache();
        }
        let path = request.path.strip_prefix("/api/").unwrap();
        let reply = model.handle(&request.method, path, &request.body);
        arrived.send((Instant::now(), request)).ok().map(|()| reply)
    });
    (url, arrivals)
}

/// From the courier's start until the server has confirmed the whole backlog.
fn seconds_to_drain(url: &str, knobs: &str) -> f64 {
    sh("rm -rf /lab/state; cp -a /lab/backlog /lab/state");
    let _host = Host::with_knobs("/lab/state", url, knobs);
    // Not by `ccsync status`, which would take CPU from the server, as nothing does in the bare loop.
    let ledger = rusqlite::Connection::open("/lab/state/ledger.sqlite").unwrap();
    let due = "SELECT 1 FROM deliveries WHERE is_backlog";
    let began = Instant::now();
    seconds(|| {
        while ledger.prepare_cached(due).unwrap().exists([]).unwrap() {
            assert!(
                began.elapsed().as_secs() < 300,
                "the backlog does not drain: {}",
                rig::read("/lab/log/CcsyncLog")
            );
            pause(0.02);
        }
    })
}

/// The milliseconds from each start and end to its POST.
fn delays(host: &mut Host, arrivals: &Arrivals, runs: usize) -> Vec<f64> {
    let steps = (0..=runs).flat_map(|proc| [("start", proc), ("end", proc)]);
    let delay = |(verb, proc)| {
        pause(0.01);
        let began = Instant::now();
        host.jobs(verb, proc..proc + 1);
        (arrivals.recv().unwrap().0 - began).as_secs_f64() * 1e3
    };
    // The first run waits for the courier to start.
    Vec::from_iter(steps.map(delay)).split_off(2)
}

pub fn latency() {
    let (url, arrivals) = fast_server();
    let mut host = start_for_a_fast_server(&url);
    let delays = delays(&mut host, &arrivals, 500);
    println!(
        "from callback to POST: median {:.1} ms, p99 {:.1} ms (target: p99 under 100 ms)",
        median(delays.clone()),
        quantile(delays, 0.99)
    );
    pause(2.0);
    let before = cpu_seconds(host.courier());
    pause(15.0);
    println!(
        "idle courier: {:.3}% of a core",
        (cpu_seconds(host.courier()) - before) / 15.0 * 100.0
    );
}

pub fn build_backlog(state_dir: &str, runs: usize) {
    let mut host = Host::start(state_dir, "");
    host.jobs("both", 0..runs);
    wait_for("an empty spool", || {
        sh(&format!("ls {state_dir}/spool")).is_empty()
    });
}

fn bare_loop(url: &str, requests: &[Request]) -> f64 {
    let agent = http::agent();
    seconds(|| {
        for request in requests {
            let (status, answer) = http::send(&agent, url, request).unwrap();
            // The loop does not wait for commits, and a stop that meets one can end another job.
            let has_met_a_commit = answer.contains("already been stopped");
            assert!(
                status < 300 || has_met_a_commit,
                "{}: {status} {answer}",
                request.path
            );
        }
    })
}

/// The requests, the seconds from the first to the last, and the courier's peak memory.
fn drain_once(runs: usize) -> (Vec<Request>, f64, f64) {
    let (url, arrivals) = fast_server();
    sh("rm -rf /lab/state; cp -a /lab/backlog /lab/state");
    let host = start_for_a_fast_server(&url);
    // Collected once a second, so that we take as little from the two sides as in the bare loop.
    let mut arrived = Vec::new();
    wait_for("the backlog to drain", || {
        pause(1.0);
        arrived.extend(arrivals.try_iter());
        arrived.len() == 2 * runs
    });
    let time = (arrived[2 * runs - 1].0 - arrived[0].0).as_secs_f64();
    (
        arrived.into_iter().map(|(_, request)| request).collect(),
        time,
        megabytes(host.courier(), "VmHWM"),
    )
}

pub fn drain() {
    const RUNS: usize = 100_000;
    build_backlog("/lab/backlog", RUNS);
    let round = |_| {
        let (requests, time, memory) = drain_once(RUNS);
        let (url, _arrivals) = fast_server();
        [
            RUNS as f64 / time,
            RUNS as f64 / bare_loop(&url, &requests),
            memory,
        ]
    };
    let rounds = Vec::from_iter((0..5).map(round));
    let [ours, bare, memory] =
        [0, 1, 2].map(|index| median(rounds.iter().map(|round| round[index])));
    compare("draining 100,000 runs", ours, bare, "runs/s", "none");
    println!(
        "  each round: {:.2?}",
        Vec::from_iter(rounds.iter().map(|round| round[0] / round[1]))
    );
    println!("the courier's peak memory: {memory:.1} MB (target: under 30 MB)");
}

const ONE_AT_A_TIME: &str = "CCSYNC_PARALLEL_REQUESTS=1";

pub fn distant_server() {
    const RUNS: usize = 10_000;
    const TIMED_RUNS: usize = 400;
    build_backlog("/lab/backlog", TIMED_RUNS);
    let rate = |knobs| {
        let (url, _arrivals) = distant_stand_in();
        TIMED_RUNS as f64 / seconds_to_drain(&url, knobs)
    };
    compare(
        "draining with 50 ms of latency",
        rate(""),
        rate(ONE_AT_A_TIME),
        "runs/s",
        "at least 6x",
    );

    sh("rm -rf /lab/state /lab/backlog");
    build_backlog("/lab/state", RUNS);
    let (url, arrivals) = distant_stand_in();
    let mut host = Host::start("/lab/state", &url);
    let delay = |proc| {
        pause(0.7);
        let began = Instant::now();
        host.jobs("start", proc..proc + 1);
        let id = format!("\"schedulerJobId\":\"1.{proc}\"");
        let (arrived, _) = arrivals
            .iter()
            .find(|(_, request)| String::from_utf8_lossy(&request.body).contains(&id))
            .unwrap();
        (arrived - began).as_secs_f64()
    };
    let longest = quantile((RUNS..RUNS + 15).map(delay), 1.0);
    println!(
        "the slowest of 15 new starts behind {RUNS} waiting runs: {longest:.2} s (target: within 2 s)"
    );
}

pub fn real_server() {
    const RUNS: usize = 3000;
    /// The seconds between the commits of `Backend::from_environment`.
    const ONE_COMMIT: f64 = 1.0;
    if Backend::from_environment().is_none() {
        return println!("not measured: CC_BACKEND is not set");
    }
    build_backlog("/lab/backlog", RUNS);
    let requests = drain_once(RUNS).0;
    let mut locked = 0;
    let mut rate = |knobs: Option<&str>| {
        let backend = Backend::from_environment().unwrap();
        let url = format!("http://{}", backend.address);
        let Some(knobs) = knobs else {
            return RUNS as f64 / bare_loop(&url, &requests);
        };
        let time = seconds_to_drain(&url, knobs) - ONE_COMMIT;
        locked += rig::read(backend.directory.path().join("log").to_str().unwrap())
            .matches("database is locked")
            .count();
        RUNS as f64 / time
    };
    let rounds =
        Vec::from_iter((0..3).map(|_| [None, Some(ONE_AT_A_TIME), Some("")].map(&mut rate)));
    println!("runs a second in each round, bare, one at a time and parallel: {rounds:.0?}");
    let [bare, serial, parallel] =
        [0, 1, 2].map(|side| median(rounds.iter().map(|round| round[side])));
    compare(
        "draining to a real cc-backend, against a bare loop",
        parallel,
        bare,
        "runs/s",
        "at least 0.9x",
    );
    compare(
        "the same against one request at a time",
        parallel,
        serial,
        "runs/s",
        "at least 1x",
    );
    println!("lines with \"database is locked\" in the server's log: {locked} (target: 0)");
}

pub fn large_ledger() {
    let figures = |runs: usize| {
        commands::fill_ledger(runs);
        let (url, arrivals) = fast_server();
        let delay = median(delays(&mut start_for_a_fast_server(&url), &arrivals, 100));
        (
            measure::cost(
                21,
                "ccsync status --prometheus --scheduler slurm --state-dir /lab/state",
            )
            .seconds
                * 1e3,
            delay,
        )
    };
    let (empty, full) = (figures(1), figures(1_000_000));
    compare(
        "ccsync status with 1,000,000 runs",
        full.0,
        empty.0,
        "ms",
        "at most 2x",
    );
    compare(
        "delivery of one run with 1,000,000 runs",
        full.1,
        empty.1,
        "ms",
        "at most 2x",
    );
    sh("rm -rf /lab/state");
}
