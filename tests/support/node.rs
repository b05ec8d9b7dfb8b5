//! An execute node that pins its jobs, and jobs that tell what they really had. It needs the rig.

use std::fs;

use super::{pool, receiver::Receiver, rig, sh};

/// Each run notes its job, its processors and its GPUs. A job fails for as many runs as its argument says.
const WITNESS: &str = r#"#!/bin/bash
job=$(awk '$1 == "ClusterId" { c = $3 } $1 == "ProcId" { p = $3 } END { print c "." p }' "$_CONDOR_JOB_AD")
gpus=$(awk '$1 == "AssignedGPUs" { gsub(/"/, ""); print $3 }' "$_CONDOR_MACHINE_AD")
echo "$(awk '$1 == "Cpus_allowed_list:" { print $2 }' /proc/self/status) $gpus" >>"/lab/seen/$job"
sleep "${2:-1}"
[[ $(wc -l <"/lab/seen/$job") -gt ${1:-0} ]]
"#;

pub const STATIC_SLOTS: &str =
    "SLOT_TYPE_1 = cpus=1\nSLOT_TYPE_1_PARTITIONABLE = false\nNUM_SLOTS_TYPE_1 = 2\nSTART = true";

pub fn processors(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (low, high) = part.split_once('-').unwrap_or((part, part));
        low.parse::<u32>().unwrap()..=high.parse().unwrap()
    };
    list.split(',').flat_map(range).collect()
}

/// So that the node is alike on every machine. All that the test starts inherits it.
pub fn confine_to_two_processors() -> [u32; 2] {
    let test = std::process::id();
    let allowed = processors(&rig::status(test, "Cpus_allowed_list"));
    assert!(
        allowed.len() >= 2 && allowed[1] < 16,
        "this test needs two of the processors 0 to 15"
    );
    sh(&format!(
        "taskset -acp {},{} {test}",
        allowed[0], allowed[1]
    ));
    [allowed[0], allowed[1]]
}

pub fn prepare_witness() {
    fs::write("/lab/witness", WITNESS).unwrap();
    sh("chmod 755 /lab/witness; install -d -m 777 /lab/seen");
}

/// The pool's own START comes first, as a site's would.
pub fn start(receiver: &Receiver, lines: &str) {
    prepare_witness();
    confine_to_two_processors();
    pool::start(&(pool::knobs(receiver) + &pool::id_knobs("") + lines));
}

pub fn witness(lines: &str) -> u32 {
    pool::submit(&format!("executable = /lab/witness; {lines}"))
}

/// In its last run.
pub fn processors_seen_by(cluster: u32) -> Vec<u32> {
    processors(&sh(&format!(
        "tail -n 1 /lab/seen/{cluster}.0 | cut -d ' ' -f 1"
    )))
}
