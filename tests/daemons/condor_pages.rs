//! What a user finds on a job's page.

use serde_json::{Value, json};

use crate::support::{
    cluster,
    model::Version::V15,
    pool::{self, submit},
    receiver::{Fault, Receiver},
    rig, sh, wait_for,
};

fn info(job: &Value) -> Vec<&str> {
    job["metaData"]["slurmInfo"]
        .as_str()
        .unwrap()
        .lines()
        .collect()
}

#[test]
fn a_record_has_its_id_command_and_ending() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(&(pool::knobs(&receiver) + "CCSYNC_JOB_NAME = {id} {node} {name}"));
        submit(
            r#"executable = /bin/sh; arguments = "-c 'sleep 2 && exit $(Process)'"; +DAGNodeName = "B"; +DAGManJobId = 77; max_materialize = 1; queue 2"#,
        );
        submit(r#"executable = /bin/sh; arguments = "-c 'sleep 2 && kill -SEGV 0'""#);
        let held = submit(
            "arguments = 1; transfer_input_files = /lab/job.sub; transfer_output_files = missing",
        );
        let evicted = submit("arguments = 600");
        pool::wait_until_executing(evicted, 1);
        sh(&format!(
            "condor_qedit {evicted} Requirements false; condor_vacate_job {evicted}"
        ));
        pool::wait_until(held, "JobStatus == 5");
        receiver.wait_for_table(
            &["jobName", "jobScript", "exitCode", "exitSignal"],
            json!([
                [
                    "1.0 B sh",
                    "/bin/sh -c sleep' '2' '&&' 'exit' '0",
                    "0",
                    null
                ],
                [
                    "1.1 B sh",
                    "/bin/sh -c sleep' '2' '&&' 'exit' '1",
                    "1",
                    null
                ],
                [
                    "2.0 sh",
                    "/bin/sh -c sleep' '2' '&&' 'kill' '-SEGV' '0",
                    null,
                    "11"
                ],
                ["3.0 sleep", "/bin/sleep 1", null, null],
                ["4.0 sleep", "/bin/sleep 600", null, null],
            ]),
        );
        wait_for("each text", || {
            receiver.jobs().iter().all(|job| {
                info(job)
                    .iter()
                    .any(|line| line.starts_with("Exit") || line.starts_with("Reason"))
            })
        });
        let jobs = receiver.jobs();
        for line in [
            "JobId=1.1",
            "Run=1",
            "AccessPoint=node01.pool.test",
            "RequestCpus=1",
            "RequestMemoryMB=64",
            "DAG=77",
            "DAGNode=B",
            "ExitCode=1",
        ] {
            assert!(
                info(&jobs[1]).contains(&line),
                "{line}: {:?}",
                info(&jobs[1])
            );
        }
        assert_eq!(
            jobs[3]["metaData"]["endReason"],
            sh(&format!("condor_q {held} -af HoldReason"))
        );
        assert!(
            jobs[4]["metaData"]["endReason"].is_string()
                && jobs[0]["metaData"]["peakMemoryMB"].is_string(),
            "{}",
            jobs[4]
        );
        assert_eq!(
            sh("chmod 600 /lab/token; runuser -u bob -- ccsync link 1.1"),
            format!(
                "{}/monitoring/jobs/?cluster=lab&arrayJobId=11&jobName=1.1%20",
                receiver.url
            )
        );
    });
}

#[test]
fn a_refused_ending_holds_no_stop_for_long_and_a_site_can_keep_commands_out() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        receiver.set_fault(Fault::Forbids("exitCode"));
        pool::start(&(pool::knobs(&receiver) + "CCSYNC_JOB_SCRIPT = false"));
        submit("arguments = 2");
        let jobs = json!(receiver.ended_jobs(1)).to_string();
        assert!(!jobs.contains("/bin/sleep"), "{jobs}");
        assert_eq!(receiver.table(&["exitCode"]), json!([[null]]));
    });
}

#[test]
fn a_slurm_record_has_its_name_and_exit_too() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        cluster::start("plain", "");
        cluster::configure(&receiver, "job_name = '{id} {name}'");
        let sync = cluster::start_sync();
        for end in ["exit 0", "exit 3", "kill -SEGV $$"] {
            sh(&format!(
                "runuser -u alice -- sbatch -o /dev/null --wrap 'sleep 2; {end}'"
            ));
        }
        receiver.wait_for_table(
            &["jobName", "exitCode", "exitSignal"],
            json!([
                ["1 wrap", "0", null],
                ["2 wrap", "3", null],
                ["3 wrap", null, "11"]
            ]),
        );
        assert_eq!(
            sh("runuser -u bob -- ccsync link 2"),
            format!("{}/monitoring/jobs/?cluster=lab&jobId=2", receiver.url)
        );
        cluster::kill(sync);
    });
}
