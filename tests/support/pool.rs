//! A real one-node HTCondor pool with four simulated GPUs. It needs the rig.

use std::fs;

use serde_json::{Value, json};

use super::{
    json_list, merged,
    receiver::{Receiver, take_details},
    rig, run_hash, sh, token, try_sh, wait_for,
};

pub const STATE: &str = "/var/lib/condor/ccsync";

/// The lines that a site adds.
pub fn knobs(receiver: &Receiver) -> String {
    fs::write("/lab/token", token::good()).unwrap();
    format!(
        "SCHEDD.PLUGINS = {}/libccsync.so
         CCSYNC_URL = {}/
         CCSYNC_APIKEY_FILE = /lab/token
         CCSYNC_CLUSTER_NAME = lab
         CCSYNC_GPU_MAP = /project/examples/gpu-map.json
         CCSYNC_SUBMIT_ID = 1\n",
        rig::PREFIX,
        receiver.url
    )
}

pub fn mount_sys() {
    sh("mountpoint -q /sys || mount -t sysfs -o ro sysfs /sys");
}

/// The lines that `cpu-ids.md` has a site uncomment on its access point.
pub fn schedd_id_knobs() -> String {
    let packaged = rig::read("/project/packaging/50-ccsync.conf");
    let lines = packaged
        .lines()
        .filter(|line| line.contains("_ATTRS = $("))
        .map(|line| &line[1..]);
    Vec::from_iter(lines).join("\n")
}

/// What `cpu-ids.md` has a site do, on a node that is its own access point.
pub fn id_knobs(options: &str) -> String {
    mount_sys();
    format!(
        "{}\n{}\nCCSYNC_GPU_MAP =\n",
        schedd_id_knobs(),
        sh(&format!("ccsync execute-config {options}"))
    )
}

pub fn configure(lines: &str) {
    fs::write("/etc/condor/config.d/90-test.conf", format!("{lines}\n")).unwrap();
}

pub fn start(lines: &str) {
    start_without_schedd(lines);
    wait_for("the schedd", || try_sh("condor_q").0 == 0);
}

/// It does not wait for one.
pub fn start_without_schedd(lines: &str) {
    sh("rm -f /etc/condor/config.d/00-*
        cp /project/tests/rigs/pool.conf /etc/condor/config.d/10-pool.conf
        install -d -o condor -g condor /run/condor /run/lock/condor");
    configure(lines);
    sh("condor_master");
    wait_for("the pool", || {
        try_sh("[ -n \"$(condor_status -af Name)\" ]").0 == 0
    });
}

pub fn schedd() -> u32 {
    wait_for("the schedd", || try_sh("condor_q -totals").0 == 0);
    sh("pgrep -o -x condor_schedd").parse().unwrap()
}

/// Kills the schedd, and waits for the master to start the next.
pub fn crash_schedd() {
    let old = schedd();
    rig::kill(old);
    wait_for("a new schedd", || schedd() != old);
}

pub fn restart_schedd() {
    let old = schedd();
    sh(&format!("kill -QUIT {old}"));
    wait_for("a new schedd", || schedd() != old);
}

/// Submits as alice, from lines separated by `;`, and returns the cluster. The default is `sleep`.
pub fn submit(lines: &str) -> u32 {
    let defaults = "executable = /bin/sleep; transfer_executable = false; should_transfer_files = yes; request_memory = 64; request_disk = 1024";
    let queue = if lines.contains("queue") { "" } else { "queue" };
    fs::write(
        "/lab/job.sub",
        format!("{defaults};{lines};{queue}\n").replace(';', "\n"),
    )
    .unwrap();
    sh("runuser -u alice -- condor_submit -terse /lab/job.sub")
        .split('.')
        .next()
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

/// A job that ends well, and not before `open_gate`.
pub fn submit_until_gate(lines: &str) -> u32 {
    fs::write(
        "/lab/gate.sh",
        "#!/bin/sh\nuntil [ -e /lab/open ]; do sleep 0.1; done\n",
    )
    .unwrap();
    sh("chmod 755 /lab/gate.sh");
    submit(&format!(
        "executable = /lab/gate.sh; batch_name = sleep; {lines}"
    ))
}

pub fn open_gate() {
    fs::write("/lab/open", "").unwrap();
}

pub fn wait_until(cluster: u32, condition: &str) {
    wait_for(condition, || {
        !try_sh(&format!(
            "condor_q -allusers -constraint 'ClusterId == {cluster} && ({condition})' -af ProcId"
        ))
        .1
        .is_empty()
    });
}

/// Waits until the job is executing for the `nth` time.
pub fn wait_until_executing(cluster: u32, nth: u32) {
    wait_until(
        cluster,
        &format!(
            "JobStatus == 2 && JobCurrentStartExecutingDate >= JobCurrentStartDate && NumJobMatches >= {nth}"
        ),
    );
}

pub fn wait_until_empty() {
    wait_for("an empty queue", || {
        try_sh("condor_q -allusers -af ProcId") == (0, String::new(), String::new())
    });
}

/// The shadows' own record of each run that executed, by job and time.
pub fn epochs() -> Vec<Value> {
    let mut ads = json_list(&sh("condor_history -epochs -json -file /lab/log/epochs"));
    ads.retain(|ad| {
        ad["JobCurrentStartExecutingDate"].as_i64() >= ad["JobCurrentStartDate"].as_i64()
    });
    // A match that failed to activate has the executing date of the run before, which may be in its second.
    ads.retain(|ad| !matches!(ad["VacateReasonCode"].as_i64(), Some(1006 | 1026..=1036)));
    ads.sort_by_key(|ad| ["ClusterId", "ProcId", "NumJobMatches"].map(|name| ad[name].as_i64()));
    // A run that is held on exit is written twice.
    ads.dedup_by_key(|ad| (ad["GlobalJobId"].clone(), ad["NumJobMatches"].clone()));
    ads
}

/// The record that a run must have. `particulars` holds what the scenario knows about it.
pub fn expected(epoch: &Value, number: usize, particulars: &Value) -> Value {
    let [cluster, proc, start, attempt, end] = [
        "ClusterId",
        "ProcId",
        "JobCurrentStartDate",
        "NumJobMatches",
        "EpochWriteDate",
    ]
    .map(|name| epoch[name].as_i64().unwrap());
    let job = format!("{cluster}.{proc}");
    let id = if number == 1 {
        cluster << 32 | proc << 2 | 1
    } else {
        run_hash(&job, start, attempt) >> 6 << 6 | 1
    };
    let mut resource = json!({"hostname": "node01"});
    if let Some(gpus) = epoch["AssignedGPUs"].as_str() {
        // The simulated GPU-b1223334 is at 00000000:41:00.0.
        resource["accelerators"] = gpus
            .split(',')
            .map(|gpu| format!("00000000:4{}:00.0", &gpu[5..6]))
            .collect();
    }
    let command = [&epoch["Cmd"], &epoch["Arguments"], &epoch["Args"]]
        .map(|part| part.as_str().unwrap_or_default());
    let command = Vec::from_iter(command.into_iter().filter(|part| !part.is_empty())).join(" ");
    let usual = json!({
        "jobId": id, "arrayJobId": cluster * 10 + 1, "cluster": "lab", "user": "alice", "project": "", "partition": "main",
        "shared": "multi_user", "walltime": 0, "numNodes": 1, "numHwthreads": 1, "numAcc": 0, "resources": [resource],
        "metaData": {
            "jobName": "sleep", "scheduler": "htcondor", "schedulerJobId": job, "submitId": "1", "jobScript": command,
            "source": "node01.pool.test",
            "runNumber": number.to_string(), "schedulerAttempt": attempt.to_string(),
        },
        "tags": [], "startTime": start, "duration": end - start, "jobState": "completed",
    });
    merged(usual, particulars)
}

/// Compares whole records with the epoch history. `runs` has the particulars of each, in order.
pub fn assert_records(receiver: &Receiver, runs: &[Value]) {
    let (jobs, epochs) = (receiver.ended_jobs(runs.len()), epochs());
    assert_eq!(
        (jobs.len(), epochs.len()),
        (runs.len(), runs.len()),
        "{:#}",
        json!(jobs)
    );
    for (index, mut job) in jobs.into_iter().enumerate() {
        assert_eq!(
            take_details(&mut job)["submitTime"],
            epochs[index]["QDate"].to_string()
        );
        let same_job = |other: &&Value| other["GlobalJobId"] == epochs[index]["GlobalJobId"];
        let mut expected = expected(
            &epochs[index],
            epochs[..=index].iter().filter(same_job).count(),
            &runs[index],
        );
        // The shadow and the schedd each read the clock for themselves, on a machine that may be busy.
        if (job["duration"].as_i64().unwrap() - expected["duration"].as_i64().unwrap()).abs() <= 10
        {
            expected["duration"] = job["duration"].clone();
        }
        // The wording of this one differs between releases.
        if let (Some(reason), true) = (
            job["metaData"].get("lastVacateReason"),
            expected["metaData"]["schedulerAttempt"] != "1",
        ) {
            expected["metaData"]["lastVacateReason"] = reason.clone();
        }
        assert_eq!(job, expected);
    }
}

/// Our lines in the schedd's log.
pub fn schedd_log() -> Vec<String> {
    rig::read("/lab/log/SchedLog")
        .lines()
        .filter_map(|line| Some(line.split_once(" ccsync: ")?.1.to_owned()))
        .collect()
}

pub fn courier_log() -> String {
    rig::read("/lab/log/CcsyncLog")
}

pub fn courier_errors() -> Vec<String> {
    courier_log()
        .lines()
        .filter_map(|line| Some(line.split_once(" error: ")?.1.to_owned()))
        .collect()
}
