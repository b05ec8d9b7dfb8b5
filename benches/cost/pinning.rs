//! What `ccsync-affinity` adds to the start of a job.

use crate::{
    measure::{median, quantile},
    support::{model::Version, node, pool, receiver::Receiver, rig, sh},
};

const JOBS: usize = 300;
const PRECISE_LOGS: &str = "ALL_DEBUG = D_SUB_SECOND D_TIMESTAMP
    STARTER_LOG_NAME_APPEND = Cluster
    MAX_DEFAULT_LOG = 1000000000\n";

fn milliseconds(log: &str, marker: &str) -> Vec<f64> {
    let time = |line: &str| line.split(' ').next().unwrap().parse::<f64>().unwrap() * 1000.0;
    let log = rig::read(&format!("/lab/log/{log}"));
    let lines = log.lines().filter(|line| line.contains(marker));
    lines.map(time).collect()
}

/// From the request at the startd to the starter's first line, which it writes once it has its configuration.
fn start_delays() -> Vec<f64> {
    let cluster = pool::submit(&format!(
        "executable = /bin/true; should_transfer_files = no; request_cpus = 2; queue {JOBS}"
    ));
    while sh("grep -c '^\\*\\*\\*' /var/spool/condor/history || true")
        != (cluster as usize * JOBS).to_string()
    {
        crate::support::pause(1.0);
    }
    let requests = milliseconds("StartLog", "claim-activation protocol successful");
    let starters = milliseconds(&format!("StarterLog.{cluster}"), "STARTING UP");
    assert_eq!(starters.len(), JOBS);
    let requests = &requests[requests.len() - JOBS..];
    let delay = |(request, starter): (&f64, f64)| starter - request;
    requests.iter().zip(starters).map(delay).collect()
}

pub fn run() {
    let receiver = Receiver::stand_in(Version::V14, None);
    node::start(&receiver, PRECISE_LOGS);
    let with = start_delays();
    sh("grep -q . /run/lock/condor/ccsync-slot1_1; rm /opt/ccsync/ccsync-affinity");
    let usual = median(start_delays());
    println!(
        "added to a starter's start of {usual:.0} ms: median {:.0} ms, p99 {:.0} ms (target: p99 under 100 ms)",
        median(with.clone()) - usual,
        quantile(with, 0.99) - usual
    );
}
