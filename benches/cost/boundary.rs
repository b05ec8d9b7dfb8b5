//! The plugin alone, through its C boundary.

use std::{process::Command, sync::atomic::Ordering::Relaxed};

use crate::{
    host::{self, Call::*, call, text},
    measure::{ALLOCATIONS, BYTES_IN_USE, best_of, compare, cpu_seconds, seconds},
    support::{output, rig, sh},
};

const PROCS_PER_CLUSTER: usize = 100;

/// One in eleven jobs is running.
fn replay_queue(jobs: usize) -> Vec<f64> {
    let keys = Vec::from_iter((0..jobs).map(|job| {
        text(format!(
            "{}.{}",
            job / PROCS_PER_CLUSTER + 1,
            job % PROCS_PER_CLUSTER
        ))
    }));
    let before = BYTES_IN_USE.load(Relaxed);
    let time = seconds(|| {
        for (job, key) in keys.iter().enumerate() {
            if job % PROCS_PER_CLUSTER == 0 {
                host::new_cluster(job / PROCS_PER_CLUSTER + 1);
            }
            host::new_job(key);
            if job % 11 == 0 {
                host::start_job(key, c"1800000000");
            }
        }
        call(Live);
    });
    let (held, allocations) = (
        BYTES_IN_USE.load(Relaxed) - before,
        ALLOCATIONS.load(Relaxed),
    );
    keys.iter().for_each(|key| {
        [c"Environment", c"ImageSize", c"DiskUsage"]
            .into_iter()
            .for_each(|name| call(Set(key, name, c"\"x\"")))
    });
    let for_ignored = ALLOCATIONS.load(Relaxed) - allocations;
    keys.iter().for_each(|key| call(Destroy(key)));
    (1..=jobs / PROCS_PER_CLUSTER)
        .for_each(|cluster| call(Destroy(&text(format!("0{cluster}.-1")))));
    let left = BYTES_IN_USE.load(Relaxed) - before;
    vec![time, held as f64 / 1e6, for_ignored as f64, left as f64]
}

fn set_on_cluster(procs: usize) -> Vec<f64> {
    call(Live);
    host::new_cluster(1);
    for key in (0..procs).map(|proc| text(format!("1.{proc}"))) {
        host::new_job(&key);
        call(Set(&key, c"RequestCpus", c"2"));
    }
    vec![seconds(|| {
        (0..1_000_000).for_each(|_| call(Set(c"01.-1", c"AcctGroup", c"\"physics\"")))
    })]
}

/// Makes the callbacks that a real schedd has made, from the log of its queue.
fn repeat_log(path: &str) -> Vec<f64> {
    let log = rig::read(path);
    let lines = Vec::from_iter(
        log.lines()
            .map(|line| Vec::from_iter(line.splitn(4, ' ').map(text))),
    );
    call(Live);
    let cpu = || {
        // The kernel brings its count up to date when we give up the processor.
        crate::support::pause(0.01);
        cpu_seconds(std::process::id())
    };
    let before = cpu();
    for words in &lines {
        match (words[0].to_bytes(), &words[1..]) {
            (b"101", [key, ..]) => call(New(key)),
            (b"102", [key, ..]) => call(Destroy(key)),
            (b"103", [key, name, value]) => call(Set(key, name, value)),
            (b"104", [key, name, ..]) => call(Delete(key, name)),
            (b"105", _) => call(Begin),
            (b"106", _) => call(End),
            _ => {}
        }
    }
    vec![cpu() - before, lines.len() as f64]
}

pub fn main(arguments: &[String]) {
    call(Start(&[
        "CCSYNC_STATE_DIR=/lab/replay".into(),
        "CCSYNC_PROGRAM=/bin/true".into(),
    ]));
    let figures = match arguments[0].as_str() {
        "queue" => replay_queue(arguments[1].parse().unwrap()),
        "cluster" => set_on_cluster(arguments[1].parse().unwrap()),
        _ => repeat_log(&arguments[1]),
    };
    println!("{figures:?}");
}

/// From a process of its own.
pub fn figures(kind: &str, size: impl ToString) -> Vec<f64> {
    sh("rm -rf /lab/replay");
    let mut command = Command::new(std::env::current_exe().unwrap());
    serde_json::from_str(&output(command.args(["--replay", kind, &size.to_string()]))).unwrap()
}

pub fn run() {
    let [tenth, whole] = best_of(9, [110_000, 1_100_000], |jobs| figures("queue", jobs));
    let [small, large] = best_of(9, [10, 100_000], |procs| figures("cluster", procs));
    compare(
        "replay of 1,000,000 queued and 100,000 running jobs, time",
        whole[0],
        tenth[0],
        "s",
        "at most 11x",
    );
    compare("the same, memory", whole[1], tenth[1], "MB", "at most 11x");
    println!(
        "allocations for 3,300,000 ignored attributes: {}; bytes still held after all jobs have left: {}",
        whole[2], whole[3]
    );
    compare(
        "one attribute on a cluster of 100,000 procs",
        large[0],
        small[0],
        "us",
        "1x",
    );
}
