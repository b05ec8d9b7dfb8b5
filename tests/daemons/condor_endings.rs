//! Why each run ended, on its page and in the commands.

use serde_json::{Value, json};

use crate::support::{
    json_list,
    model::Version::V15,
    pool::{self, STATE, submit},
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

fn reasons(receiver: &Receiver, count: usize) -> Vec<String> {
    let all = || -> Option<Vec<String>> {
        let reason = |job: &Value| Some(job["metaData"]["endReason"].as_str()?.to_owned());
        receiver.jobs().iter().map(reason).collect()
    };
    wait_for("each reason", || {
        all().is_some_and(|all| all.len() == count)
    });
    all().unwrap()
}

#[test]
fn every_ending_has_its_reason_in_words() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(
            &(pool::knobs(&receiver)
                + "SYSTEM_PERIODIC_REMOVE = Doomed =?= true && NumJobStarts > 0"),
        );
        submit("arguments = 600; +Doomed = true");
        submit("arguments = 600; periodic_remove = NumJobStarts > 0");
        let removed = submit("arguments = 600");
        pool::wait_until_executing(removed, 1);
        sh(&format!("condor_rm -reason 'wrong input, <b>' {removed}"));
        submit("arguments = never");
        pool::wait_until_empty();
        let drained = submit("arguments = 600");
        pool::wait_until_executing(drained, 1);
        sh("condor_drain -fast node01.pool.test");

        let reasons = reasons(&receiver, 5);
        let causes = [
            "SYSTEM_PERIODIC_REMOVE",
            "PeriodicRemove",
            "wrong input, <b>",
            "exited with code 1",
            "drain",
        ];
        let jobs = json_list(&sh("ccsync jobs --json"));
        for (position, cause) in causes.into_iter().enumerate() {
            let reason = &reasons[position];
            assert!(reason.contains(cause), "{reason}");
            let id = format!("{}.0", position + 1);
            let listed = jobs.iter().find(|job| job["id"] == id).unwrap();
            assert_eq!(listed["endReason"], json!(reason));
            let story = sh(&format!("ccsync explain {id}"));
            assert!(story.contains(reason), "{story}");
        }
        assert!(sh("ccsync jobs --csv --id 4").contains(",1,,it exited with code 1,"));
    });
}

#[test]
fn a_run_that_is_recovered_while_its_job_is_held_has_that_hold() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start("");
        let held = submit("arguments = 600");
        pool::wait_until_executing(held, 1);
        sh(&format!("condor_hold -reason 'look at it first' {held}"));
        pool::wait_until(held, "JobStatus == 5 && ShadowBday is undefined");
        pool::configure(&pool::knobs(&receiver));
        sh(&format!(
            "install -d -o condor {STATE}; sleep 1; ccsync backfill --since 1h"
        ));
        assert_eq!(receiver.table(&["jobState"]), json!([["cancelled"]]));
        assert!(reasons(&receiver, 1)[0].contains("look at it first"));
    });
}

#[test]
fn a_first_run_keeps_its_peak_memory_across_a_restart() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(
            &(pool::knobs(&receiver)
                + "STARTER_INITIAL_UPDATE_INTERVAL = 1\nSTARTER_UPDATE_INTERVAL = 1\nPID_SNAPSHOT_INTERVAL = 1\nSHADOW_QUEUE_UPDATE_INTERVAL = 1"),
        );
        let script = "#!/bin/bash\n(x=$(head -c 30000000 /dev/zero | tr '\\0' x); until [ -e /lab/free ]; do sleep 0.1; done)\nuntil [ -e /lab/open ]; do sleep 0.1; done\n";
        std::fs::write("/lab/hungry", script).unwrap();
        sh("chmod 755 /lab/hungry");
        let job = submit("executable = /lab/hungry; request_memory = 512");
        pool::wait_until(job, "ResidentSetSize_RAW > 30000");
        sh("touch /lab/free; sleep 4");
        // The second restart reads a log that the first has compacted.
        pool::restart_schedd();
        pool::restart_schedd();
        let peak: u64 = sh(&format!("condor_q {job} -af ResidentSetSize_RAW"))
            .parse()
            .unwrap();
        pool::open_gate();
        receiver.wait_for_table(
            &["peakMemoryMB"],
            json!([[peak.div_ceil(1024).to_string()]]),
        );
        assert_eq!(try_sh("ccsync status").0, 0);
    });
}
