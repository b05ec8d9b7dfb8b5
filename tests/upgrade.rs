//! `make upgrade-test`: a released version at work in a real schedd, and this one installed over it.

mod support;

use serde_json::json;
use support::{
    model::Version::V15,
    pool::{self, submit},
    receiver::{Fault, Receiver},
    rig, sh, try_sh, wait_for,
};

const WORKER: &str = "^/opt/site/ccsync courier --worker";

fn install(plugin: &str, program: &str) {
    sh(&format!(
        "install -D {plugin} /opt/site/libccsync.so; install {program} /opt/site/ccsync"
    ));
}

fn wait_for_deliveries(expected: &[&str]) {
    let deliveries = || {
        let mut jobs = support::json_list(&try_sh("ccsync jobs --json").1);
        jobs.sort_by_key(|job| job["jobId"].as_i64());
        Vec::from_iter(jobs.iter().map(|job| job["delivery"].clone()))
    };
    support::eventually(|| deliveries() == expected);
    assert_eq!(deliveries(), expected);
}

fn run_a_job() {
    let job = submit("arguments = 0");
    wait_for("its end", || {
        !sh(&format!("condor_history {job} -af ProcId")).is_empty()
    });
}

fn main() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        install("$OTHER_PLUGIN", "$OTHER_PROGRAM");
        pool::start(&(pool::knobs(&receiver) + "SCHEDD.PLUGINS = /opt/site/libccsync.so"));
        run_a_job();
        let running = submit("arguments = 600");
        wait_for_deliveries(&["delivered", "started"]);
        // The first release gave its records none.
        let old_source = receiver.table(&["source"])[0][0].take();
        receiver.set_fault(Fault::AnswersChanges((413, String::new())));
        run_a_job();
        wait_for_deliveries(&["delivered", "started", "refused"]);
        receiver.set_fault(Fault::Down);
        run_a_job();

        println!("the old plugin and the old courier, beside the new program");
        install("/opt/ccsync/libccsync.so", "/opt/ccsync/ccsync");
        wait_for_deliveries(&["delivered", "started", "refused", "pending"]);
        assert_eq!(try_sh("ccsync retry").0, 75);
        receiver.set_fault(Fault::None);
        wait_for_deliveries(&["delivered", "started", "refused", "delivered"]);
        assert_eq!(sh("ccsync reconcile --dry-run"), "Nothing to repair.");

        println!("the old plugin and a new worker, with a run in the spool");
        let worker = rig::processes(WORKER)[0];
        sh(&format!("kill -STOP {worker}"));
        run_a_job();
        receiver.front().requests.clear();
        rig::kill(worker);
        wait_for_deliveries(&["delivered", "started", "refused", "delivered", "delivered"]);
        sh("ccsync retry");

        println!("all new");
        pool::restart_schedd();
        sh(&format!("condor_rm {running}"));
        wait_for_deliveries(&["delivered"; 5]);
        sh("ccsync reconcile --since 1h; ccsync status");
        let source = "node01.pool.test";
        let mut records = receiver.table(&["schedulerJobId", "jobState", "source"]);
        records
            .as_array_mut()
            .unwrap()
            .sort_by_key(|record| record.to_string());
        assert_eq!(
            records,
            json!([
                ["1.0", "completed", old_source],
                ["2.0", "cancelled", old_source],
                ["3.0", "completed", source],
                ["4.0", "completed", old_source],
                ["5.0", "completed", source]
            ])
        );
        assert_eq!(
            [
                receiver.posted("start_job/").len(),
                receiver.posted("stop_job/").len()
            ],
            [2, 3]
        );
    });
}
