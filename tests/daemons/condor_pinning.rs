//! A pinned job runs as it would without us, and no record names CPUs to which it was not pinned.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    model::Version::V15,
    node::{self, witness},
    pool::{self, submit},
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const PROGRAM: &str = "/opt/ccsync/ccsync-affinity";

/// It passes the startd's test of Docker, and notes what each container is created with.
const DOCKER: &str = r#"#!/bin/bash
case $1 in
    -v) echo 'Docker version 26.1.5, build a72d7cd' ;;
    info) echo 'Server Version: 26.1.5' ;;
    create) printf '%s\n' "$@" | sed -n 's/^--cpuset-cpus=//p' | grep . >>/lab/seen/docker || echo none >>/lab/seen/docker; echo 0123abcd ;;
    start) sleep 1 ;;
    inspect) [[ $* == *Architecture* ]] && echo amd64 && exit
        printf '%s\n' 'ContainerId="0123abcd"' Pid=1 'Name="job"' Running=false ExitCode=0 'StartedAt=""' 'FinishedAt=""' 'DockerError=""' 'OOMKilled="false"' ;;
    rm | rmi) echo "${@: -1}" ;;
esac
"#;

fn fake_docker() -> &'static str {
    fs::write("/lab/docker", DOCKER).unwrap();
    sh("chmod 755 /lab/docker");
    "DOCKER = /lab/docker\nDOCKER_PERFORM_TEST = false\n"
}

fn wait_until_the_node_says(pinned: &str) {
    wait_for(pinned, || {
        sh("condor_status -constraint 'PartitionableSlot' -af CpuIdsArePinned") == pinned
    });
}

fn reconfigure(lines: &str) {
    fs::write("/etc/condor/config.d/99.conf", lines).unwrap();
    sh("condor_reconfig");
}

fn ids_of_last(receiver: &Receiver, count: usize) -> Value {
    pool::wait_until_empty();
    receiver.ended_jobs(count).pop().unwrap()["resources"][0]["hwthreads"].take()
}

/// What a user can tell of three jobs: a shell's variables, output and exit, and the holds of two that cannot start.
fn what_users_see() -> Vec<String> {
    let script = "#!/bin/bash\nenv | sort\necho \"$# $2\" >&2\nexit 3\n";
    fs::write("/lab/show", script).unwrap();
    sh("chmod 755 /lab/show; touch /lab/plain; rm -f /lab/out /lab/err");
    let shown = submit(
        r#"executable = /lab/show; arguments = "a 'b  c'"; environment = "IFS=: PS1=mine OLDPWD=/tmp"; output = /lab/out; error = /lab/err"#,
    );
    let mut seen = Vec::new();
    for executable in ["/lab/missing", "/lab/plain"] {
        let job = submit(&format!("executable = {executable}"));
        pool::wait_until(job, "JobStatus == 5");
        seen.push(sh(&format!(
            "condor_q {job} -af HoldReasonCode HoldReasonSubCode; condor_rm {job} >/dev/null"
        )));
    }
    pool::wait_until_empty();
    seen.push(sh(&format!("condor_history {shown} -af ExitCode")));
    seen.push(rig::read("/lab/err"));
    // Process ids and the slot's number differ between any two jobs.
    seen.push(sh("sed '/^_CONDOR_ANCESTOR/d; s/[0-9]\\+/N/g' /lab/out"));
    seen
}

#[test]
fn a_pinned_job_has_the_environment_output_exit_and_hold_of_an_unpinned_one() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        fs::write(
            "/lab/wrapper",
            "#!/bin/sh\ntouch /lab/wrapped\nexec \"$@\"\n",
        )
        .unwrap();
        sh("chmod 755 /lab/wrapper");
        node::start(&receiver, "");
        let pinned = what_users_see();
        assert_eq!(pinned[..4], ["6 2", "6 13", "3", "2 b  c\n"]);
        assert!(receiver.ended_jobs(3)[0]["resources"][0]["hwthreads"].is_array());

        // The starters alone go without the program, so that the slots stay as they are.
        sh(&format!("mv {PROGRAM} /lab/program"));
        assert_eq!(what_users_see(), pinned);

        sh(&format!("mv /lab/program {PROGRAM}"));
        reconfigure("USER_JOB_WRAPPER = /lab/wrapper");
        let job = witness("");
        let ids = ids_of_last(&receiver, 7);
        assert_eq!(ids, json!(node::processors_seen_by(job)));
        assert_eq!(ids.as_array().unwrap().len(), 1);
        sh("test -e /lab/wrapped");
    });
}

#[test]
fn docker_gets_the_processors_of_the_record() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(&receiver, fake_docker());
        let jobs = [
            "universe = docker; docker_image = debian",
            "container_image = docker://debian; request_cpus = 2",
        ];
        for (number, lines) in jobs.into_iter().enumerate() {
            submit(lines);
            let ids = ids_of_last(&receiver, number + 1);
            let cpuset = sh("tail -n 1 /lab/seen/docker");
            assert_eq!(ids, json!(node::processors(&cpuset)));
            assert_eq!(ids.as_array().unwrap().len(), number + 1);
        }
    });
}

#[test]
fn without_an_answer_jobs_run_unpinned_and_get_no_ids_until_there_is_one_again() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(&receiver, "");
        let running = pool::submit_until_gate("");
        pool::wait_until_executing(running, 1);
        let refusing =
            "#!/bin/sh\n[ \"$1\" != -direct ] || exit 1\nexec /lab/condor_status \"$@\"\n";
        sh("mv /usr/bin/condor_status /lab");
        fs::write("/usr/bin/condor_status", refusing).unwrap();
        sh("chmod 755 /usr/bin/condor_status; condor_reconfig");

        let unpinned = witness("");
        wait_for("its end", || {
            !sh(&format!("condor_history {unpinned} -af ExitCode")).is_empty()
        });
        wait_until_the_node_says("false");
        let report = try_sh("ccsync check").1;
        assert!(report.contains("ccsync-unpinned has the cause"), "{report}");
        assert!(sh("cat $(condor_config_val LOCK)/ccsync-unpinned").contains("condor_status"));
        pool::open_gate();
        assert_eq!(ids_of_last(&receiver, 2), Value::Null);
        assert_eq!(node::processors_seen_by(unpinned).len(), 2);
        receiver.wait_for_table(
            &["schedulerJobId", "jobState"],
            json!([["1.0", "completed"], ["2.0", "completed"]]),
        );

        sh("mv /lab/condor_status /usr/bin");
        witness("");
        wait_until_the_node_says("starter");
        pool::wait_until_empty();
        // Another user, because a claim from before still has the node's earlier word.
        wait_for("the claims to end", || {
            sh("condor_status -claimed -af Name").is_empty()
        });
        let pinned = witness("");
        assert_eq!(
            ids_of_last(&receiver, 4),
            json!(node::processors_seen_by(pinned))
        );
    });
}

#[test]
fn jobs_still_run_once_the_package_is_removed_and_a_claim_from_before_gives_no_ids() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(&receiver, "");
        let before = pool::submit_until_gate("request_cpus = 2");
        pool::wait_until_executing(before, 1);
        let after = witness("request_cpus = 2");
        sh(&format!(
            "rm {PROGRAM}; /project/packaging/debian/postrm remove"
        ));
        wait_until_the_node_says("false");
        pool::open_gate();
        assert_eq!(ids_of_last(&receiver, 2), Value::Null);
        receiver.wait_for_table(&["jobState"], json!([["completed"], ["completed"]]));
        assert_eq!(sh(&format!("wc -l </lab/seen/{after}.0")), "1");
    });
}

#[test]
fn pinning_resumes_when_the_package_is_installed_again() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(&receiver, "");
        sh(&format!(
            "mv {PROGRAM} /lab/program; /project/packaging/debian/postrm remove"
        ));
        wait_until_the_node_says("false");
        sh(&format!(
            "mv /lab/program {PROGRAM}; /project/packaging/debian/postinst configure"
        ));
        wait_until_the_node_says("starter");
        assert_is_pinned_to_its_one_id(&receiver, witness(""), 1);
    });
}

#[track_caller]
fn assert_is_pinned_to_its_one_id(receiver: &Receiver, job: u32, count: usize) {
    let ids = ids_of_last(receiver, count);
    assert_eq!(ids, json!(node::processors_seen_by(job)));
    assert_eq!(ids.as_array().unwrap().len(), 1);
}

#[test]
fn a_slot_with_any_prefix_is_pinned_or_gives_no_ids() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(
            &receiver,
            "SLOT_TYPE_1 = cpus=1\nSLOT_TYPE_1_NAME_PREFIX = a100
             SLOT_TYPE_2 = cpus=1\nSLOT_TYPE_2_NAME_PREFIX = gpu0slot\nNUM_SLOTS_TYPE_2 = 1
             SLOT_TYPE_2_PARTITIONABLE = true\nENFORCE_CPU_AFFINITY = false",
        );
        assert_is_pinned_to_its_one_id(&receiver, witness("requirements = SlotID == 1"), 1);
        assert!(sh("condor_history 1 -af LastRemoteHost").starts_with("a1001_1@"));

        witness("requirements = SlotID == 2");
        assert_eq!(ids_of_last(&receiver, 2), Value::Null);
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("first number in a slot's name is 0"),
            "{report}"
        );
    });
}

#[test]
fn the_only_slot_of_a_node_is_pinned_whatever_its_log_is_called() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::prepare_witness();
        let [first, _] = node::confine_to_two_processors();
        let ids = pool::id_knobs(&format!("--reserve {first}"));
        let slot = "SLOT_TYPE_1_PARTITIONABLE = false\nSTARTD_RESOURCE_PREFIX = vm\nSTARTER_LOG = $(LOG)/vm.vmware";
        pool::start(&(pool::knobs(&receiver) + &ids + slot));
        assert_is_pinned_to_its_one_id(&receiver, witness(""), 1);
    });
}

#[test]
fn a_knob_that_overrides_the_pinning_gives_no_ids_and_is_named() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(&receiver, "SLOT_TYPE_1.ENFORCE_CPU_AFFINITY = false");
        let job = witness("");
        assert_eq!(ids_of_last(&receiver, 1), Value::Null);
        assert_eq!(node::processors_seen_by(job).len(), 2);
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("SLOT_TYPE_1.ENFORCE_CPU_AFFINITY overrides"),
            "{report}"
        );
    });
}

#[test]
fn a_consumption_policy_hands_out_an_id_for_each_cpu() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(
            &receiver,
            "CONSUMPTION_POLICY = true\nCONSUMPTION_CPUS = quantize(TARGET.RequestCpus, {2})\nSTART = true",
        );
        let job = witness("");
        let ids = ids_of_last(&receiver, 1);
        assert_eq!(ids, json!(node::processors_seen_by(job)));
        assert_eq!(ids.as_array().unwrap().len(), 2);
    });
}

#[test]
fn the_package_refuses_a_node_whose_job_wrapper_leads_to_the_removed_file() {
    rig::inside(|| {
        sh(r#"ln -s /usr/lib/ccsync/ccsync-pin /lab/link
            echo 'exec /usr/lib/ccsync/ccsync-pin "$@"' >/lab/calls-it
            echo 'exec "$@" # once through ccsync-pin' >/lab/own"#);
        let wrappers = [
            "/usr/lib/ccsync/ccsync-pin",
            "/lab/link",
            "/lab/calls-it",
            "/lab/own",
            "",
        ];
        let is_refused = wrappers.map(|wrapper| {
            pool::configure(&format!("USER_JOB_WRAPPER = {wrapper}"));
            let (code, _, complaint) = try_sh("/project/packaging/debian/preinst upgrade");
            code == 1 && complaint.contains("run ccsync execute-config again")
        });
        assert_eq!(is_refused, [true, true, true, false, false]);
    });
}

#[test]
fn a_parallel_job_on_an_unpinned_node_gets_its_gpus_and_no_cpu_ids() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        node::start(
            &receiver,
            &format!("{}\nASSIGN_CPU_AFFINITY = true", node::STATIC_SLOTS),
        );
        witness("universe = parallel; machine_count = 2; request_gpus = 2; arguments = 0 15");
        let node = receiver.ended_jobs(1).remove(0)["resources"][0].take();
        assert_eq!(node["accelerators"].as_array().unwrap().len(), 4);
        assert_eq!(node["hwthreads"], Value::Null);
    });
}

#[test]
fn execute_config_keeps_to_the_processors_of_the_startd() {
    rig::inside(|| {
        let [_, second] = node::confine_to_two_processors();
        pool::mount_sys();
        pool::start("");
        sh(&format!(
            "taskset -cp {second} $(pgrep -o -x condor_startd)"
        ));
        assert_eq!(
            sh("ccsync execute-config | sed -n 's/^MACHINE_RESOURCE_CpuIds = //p'"),
            format!("c000_{second:03}")
        );
    });
}
