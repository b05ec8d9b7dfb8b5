//! The CPU and GPU ids in HTCondor's records, against what each job really has.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::support::{
    model::Version::V15,
    node::{STATIC_SLOTS, processors, start, witness},
    pool::{self, STATE, submit},
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const FORGERIES: &str = r#"+MachineAttrAssignedCpuIds0 = "c00$(Process)"; +AssignedCpuIds = "c007"; +MachineAttrGpuPciIds0 = "0000:4$(Process):00.0"; +RemotePool = "x$(Process)""#;

/// The simulated GPU-b1223334 is at 00000000:41:00.0.
fn resource(seen: &str) -> Value {
    let (cpus, gpus) = seen.split_once(' ').unwrap();
    let mut resource = json!({"hostname": "node01", "hwthreads": processors(cpus)});
    if !gpus.is_empty() {
        resource["accelerators"] = gpus
            .split(',')
            .map(|gpu| format!("00000000:4{}:00.0", &gpu[5..6]))
            .collect();
    }
    json!([resource])
}

#[track_caller]
fn assert_ids_are_true(receiver: &Receiver, runs: usize) -> Vec<Value> {
    let jobs = receiver.ended_jobs(runs);
    assert_eq!(jobs.len(), runs);
    for job in &jobs {
        let meta = |key: &str| job["metaData"][key].as_str().unwrap();
        let seen = rig::read(&format!("/lab/seen/{}", meta("schedulerJobId")));
        let seen = seen
            .lines()
            .nth(meta("runNumber").parse::<usize>().unwrap() - 1)
            .unwrap();
        assert_eq!(job["resources"], resource(seen), "{job}");
        assert_eq!(
            job["numHwthreads"],
            job["resources"][0]["hwthreads"].as_array().unwrap().len()
        );
    }
    jobs
}

#[test]
fn each_run_has_the_processors_that_it_was_pinned_to_live_and_from_history() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start(&receiver, "");
        witness("request_gpus = 2; queue 6");
        pool::wait_until_empty();
        witness("request_cpus = 2; request_gpus = 3");
        pool::wait_until_empty();
        witness("arguments = 1; max_retries = 1");
        let forger = witness(&format!(
            "{FORGERIES}; request_gpus = 1; hold = true; queue 4"
        ));
        assert_ne!(
            try_sh(&format!(
                "runuser -u alice -- condor_qedit {forger} MachineAttrAssignedCpuIds0 '\"c005\"'"
            ))
            .0,
            0
        );
        sh(&format!("condor_release {forger}"));
        pool::wait_until_empty();
        let jobs = assert_ids_are_true(&receiver, 13);
        let sets = BTreeSet::from_iter(
            jobs.iter()
                .map(|job| job["resources"][0]["hwthreads"].to_string()),
        );
        assert_eq!(sets.len(), 3, "each processor alone, and both");
        assert!(
            rig::read("/lab/log/SchedLog").contains("switching to job"),
            "no claim was reused"
        );
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("jobs will get their CPU ids on 1 host") && !report.contains("FAILED"),
            "{report}"
        );
        assert!(
            report.contains("the epoch history reaches back"),
            "{report}"
        );

        let second = Receiver::start(V15);
        sh(&format!(
            "echo 'CCSYNC_URL = {}\nCCSYNC_STATE_DIR = {STATE}2' >/etc/condor/config.d/99.conf; ccsync backfill --since 1h",
            second.url
        ));
        // An ad in the history cannot show who wrote its RemotePool.
        assert_ids_are_true(&second, 9);

        sh("echo 'ASSIGN_CPU_AFFINITY = true' >/etc/condor/config.d/99.conf; condor_reconfig");
        wait_for("the complaint", || {
            try_sh("ccsync check")
                .1
                .contains("jobs are not pinned, and so get no ids")
        });
        witness("");
        assert_eq!(
            receiver.ended_jobs(14)[13]["resources"],
            json!([{"hostname": "node01"}])
        );
    });
}

#[test]
fn static_slots_have_their_own_ids() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start(&receiver, STATIC_SLOTS);
        submit("executable = /lab/witness; request_gpus = 2; arguments = 0 3; queue 4");
        let jobs = assert_ids_are_true(&receiver, 4);
        assert_eq!(
            BTreeSet::from_iter(jobs.iter().map(|job| job["resources"].to_string())).len(),
            2
        );
    });
}

#[test]
fn a_parallel_job_gets_its_ids_from_the_collector() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        // On a busy machine, the dedicated scheduler can lose its claim on a dynamic slot.
        start(&receiver, STATIC_SLOTS);
        witness("universe = parallel; machine_count = 2; request_gpus = 2; arguments = 0 15");
        let job = receiver.ended_jobs(1).remove(0);
        let seen = rig::read("/lab/seen/1.0");
        let ids = |resources: &[Value], key| {
            BTreeSet::from_iter(
                resources
                    .iter()
                    .flat_map(|nodes| nodes[0][key].as_array().unwrap())
                    .map(Value::to_string),
            )
        };
        for (key, count) in [("hwthreads", 2), ("accelerators", 4)] {
            let true_ids = ids(&Vec::from_iter(seen.lines().map(resource)), key);
            assert_eq!(
                (true_ids.len(), ids(&[job["resources"].clone()], key)),
                (count, true_ids)
            );
        }
    });
}

#[test]
fn no_owner_can_forge_ids_on_a_node_that_has_none() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let knobs = pool::id_knobs("--gpus-only");
        pool::start(&(pool::knobs(&receiver) + &knobs + "GpuPciIds ="));
        submit(&format!(
            "arguments = 0; request_gpus = 1; {FORGERIES}; queue 2"
        ));
        for job in receiver.ended_jobs(2) {
            assert_eq!(job["resources"], json!([{"hostname": "node01"}]));
        }
        wait_for("the count", || {
            try_sh("ccsync status --prometheus")
                .1
                .contains("cause=\"cpus_not_told\"} 2")
        });
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("whole node on node01") && report.contains("do not have GpuPciIds"),
            "{report}"
        );
    });
}

#[test]
fn a_further_resource_counts_as_gpus() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        fs::write(
            "/lab/map.json",
            r#"{"node01": {"MIG-a": "00000000:42:00.0"}}"#,
        )
        .unwrap();
        pool::start(
            &(pool::knobs(&receiver)
                + "MACHINE_RESOURCE_MIGs = MIG-a\nCCSYNC_GPU_RESOURCES = MIGs\nCCSYNC_GPU_MAP = /lab/map.json"),
        );
        submit("arguments = 0; request_MIGs = 1");
        receiver.wait_for_table(
            &["numAcc", "resources"],
            json!([[1, [{"hostname": "node01", "accelerators": ["00000000:42:00.0"]}]]]),
        );
    });
}

#[test]
fn execute_config_keeps_the_sites_cpus_and_offers_whole_cores() {
    rig::inside(|| {
        // Four cores, whose threads are n and n + 4.
        sh(
            "mkdir /lab/cpu; cd /lab/cpu; echo 0-7 >online; echo 7 >isolated
            for n in {0..7}; do mkdir -p cpu$n/topology; echo 0 >cpu$n/topology/physical_package_id
                echo $((n % 4)),$((n % 4 + 4)) >cpu$n/topology/thread_siblings_list; done",
        );
        let names = |site: &str, options: &str| {
            pool::configure(site);
            sh(&format!(
                "ccsync execute-config --cpu-dir /lab/cpu {options} | sed -n 's/^MACHINE_RESOURCE_CpuIds = //p'"
            ))
        };
        assert_eq!(
            names("", "--reserve 5"),
            "c000_000,c000_004,c001_002,c001_006"
        );
        assert_eq!(names("", "").split(',').count(), 6);
        assert_eq!(
            names("NUM_CPUS = 8 - 4", ""),
            "c000_001,c000_005,c001_002,c001_006"
        );
        assert_eq!(
            names("COUNT_HYPERTHREAD_CPUS = false", "--reserve 0"),
            "c000_001_005,c001_002_006"
        );

        assert_eq!(
            names("NUM_CPUS = 4", "--whole-cores"),
            "c000_001_005,c001_002_006"
        );
        let remarks = |options: &str| {
            try_sh(&format!(
                "ccsync execute-config --cpu-dir /lab/cpu {options}"
            ))
            .2
        };
        assert!(remarks("").contains("with --whole-cores the node has 2 CPUs"));
        assert!(!remarks("--whole-cores").contains("share a core"));
    });
}
