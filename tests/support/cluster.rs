//! A real Slurm cluster, and `slurm-sync` beside it. It needs the rig.

use std::{
    fs,
    process::{Child, Command},
};

use serde_json::{Value, json};

use super::{
    merged, output,
    receiver::{Receiver, take_details},
    rig, run_hash, sh, token, try_sh, wait_for,
};

pub const STATE: &str = "/var/lib/ccsync";
pub const SCRIPT: &str = "#!/bin/bash\nsleep \"$1\"\n";

/// `kind` is `plain`, `accounting` or `one-node`.
pub fn start(kind: &str, lines: &str) {
    sh(&format!(
        "/project/tests/rigs/slurm.sh {kind} '{lines}' >/lab/log/start.log 2>&1 || {{ cat /lab/log/start.log; exit 1; }}"
    ));
    fs::write("/lab/job.sh", SCRIPT).unwrap();
}

pub fn configure(receiver: &Receiver, lines: &str) {
    fs::write("/lab/token", token::good()).unwrap();
    fs::create_dir_all("/etc/ccsync").unwrap();
    let usual =
        "token_file = '/lab/token'\ngpu_map = '/project/examples/gpu-map.json'\ninterval = 0.5";
    fs::write(
        "/etc/ccsync/slurm-sync.toml",
        format!("url = '{}'\n{usual}\n{lines}\n", receiver.url),
    )
    .unwrap();
}

/// Lets a shell script run before each of Slurm's commands that `slurm-sync` makes. Returns the setting for that.
pub fn intercept(script: &str) -> &'static str {
    fs::create_dir_all("/lab/bin").unwrap();
    for command in ["squeue", "scontrol", "sacct", "sdiag"] {
        fs::write(
            format!("/lab/bin/{command}"),
            format!("#!/bin/bash\n{script}\nexec /usr/bin/{command} \"$@\"\n"),
        )
        .unwrap();
    }
    sh("chmod 755 /lab/bin/*");
    "slurm_bin_dir = '/lab/bin'"
}

pub fn start_sync() -> Child {
    start_sync_with(&[])
}

pub fn start_sync_with(arguments: &[&str]) -> Child {
    let log = fs::File::options()
        .append(true)
        .create(true)
        .open("/lab/log/slurm-sync.log")
        .unwrap();
    Command::new("slurm-sync")
        .args(arguments)
        .stderr(log)
        .spawn()
        .unwrap()
}

pub fn kill(mut sync: Child) {
    sync.kill().unwrap();
    sync.wait().unwrap();
}

pub fn sync_log() -> String {
    rig::read("/lab/log/slurm-sync.log")
}

pub fn start_slurmdbd() {
    sh("LD_LIBRARY_PATH=/opt/mariadb-client slurmdbd");
}

pub fn pid(daemon: &str) -> u32 {
    rig::read(&format!("/lab/log/{daemon}.pid"))
        .trim()
        .parse()
        .unwrap()
}

/// Submits the script, which sleeps for `seconds` or fails if that is not a number.
pub fn submit_as(user: &str, options: &[&str], seconds: &str) -> i64 {
    let mut sbatch = Command::new("runuser");
    sbatch
        .args([
            "-u",
            user,
            "--",
            "sbatch",
            "--parsable",
            "--output=/dev/null",
            "--time=30",
        ])
        .args(options);
    output(sbatch.args(["/lab/job.sh", seconds]))
        .parse()
        .unwrap()
}

pub fn submit(options: &str, seconds: &str) -> i64 {
    submit_as(
        "alice",
        &Vec::from_iter(options.split_whitespace()),
        seconds,
    )
}

/// A field of `squeue --Format`.
pub fn field(job: i64, name: &str) -> String {
    let listing = try_sh(&format!(
        "SLURM_TIME_FORMAT=%s squeue -ah -t all -O JobID:20,{name}:99"
    ))
    .1;
    listing
        .lines()
        .find_map(|line| line.strip_prefix(&format!("{job} ")))
        .unwrap_or_default()
        .trim()
        .into()
}

pub fn wait_until(job: i64, state: &str) {
    wait_for(&format!("job {job} to be {state}"), || {
        field(job, "State") == state
    });
}

pub fn time(job: i64, name: &str) -> i64 {
    field(job, name).parse().unwrap()
}

/// Waits until the ledger has `count` runs of a job.
pub fn wait_until_recorded(job: i64, count: usize) {
    wait_for(&format!("run {count} of job {job}"), || {
        try_sh("ccsync jobs --json --scheduler slurm")
            .1
            .matches(&format!("\"schedulerJobId\": \"{job}\""))
            .count()
            >= count
    });
}

/// The record of a job's latest run, with Slurm's own times. `particulars` holds the rest.
pub fn expected(job: i64, number: i64, particulars: Value) -> Value {
    let start = time(job, "StartTime");
    let usual = json!({
        "jobId": if number == 1 { job } else { 1 << 32 | run_hash(&job.to_string(), start, 0) },
        "arrayJobId": 0, "cluster": "lab", "user": "alice", "project": "", "partition": "batch", "shared": "multi_user",
        "walltime": 1800, "numNodes": 1, "numHwthreads": 2, "numAcc": 0, "tags": [], "jobState": "completed",
        "metaData": {
            "jobName": "job.sh", "jobScript": SCRIPT, "scheduler": "slurm", "schedulerJobId": job.to_string(),
            "runNumber": number.to_string(), "source": "lab",
        },
        "startTime": start, "duration": time(job, "EndTime") - start,
    });
    merged(usual, &particulars)
}

/// A node with the given cores, counted across sockets, and GPU indices.
pub fn node(host: &str, cores: std::ops::Range<u32>, gpus: &[u32]) -> Value {
    let threads = cores
        .clone()
        .chain(cores.map(|core| core + 8).filter(|_| host != "s01"));
    let mut node = json!({"hostname": host, "hwthreads": Vec::from_iter(threads)});
    if !gpus.is_empty() {
        node["accelerators"] = gpus
            .iter()
            .map(|index| format!("00000000:4{index}:00.0"))
            .collect();
    }
    node
}

/// Slurm's own commands tell their version only once they have a configuration.
pub fn is_release_22() -> bool {
    sh("dpkg-query --show slurmctld").contains("\t22.")
}

/// Compares whole records. `slurmInfo` differs between releases, so only its frame is checked.
pub fn assert_records(receiver: &Receiver, mut expected: Vec<Value>) {
    expected.sort_by_key(|job| {
        job["metaData"]["schedulerJobId"]
            .as_str()
            .unwrap()
            .parse::<u32>()
            .unwrap()
    });
    let jobs = receiver.ended_jobs(expected.len());
    assert_eq!(jobs.len(), expected.len(), "{:#}", json!(jobs));
    for (mut job, expected) in jobs.into_iter().zip(expected) {
        let details = take_details(&mut job);
        let info = details["slurmInfo"].as_str().unwrap();
        assert!(
            details["submitTime"]
                .as_str()
                .unwrap()
                .parse::<i64>()
                .unwrap()
                <= job["startTime"].as_i64().unwrap()
        );
        assert!(
            info.starts_with(&format!(
                "JobId={}\n",
                job["metaData"]["schedulerJobId"].as_str().unwrap()
            )) && info.lines().any(|line| line == "WorkDir=/lab"),
            "{info}"
        );
        assert_eq!(job, expected);
    }
}
