//! HTCondor's recipe for high availability: two hosts take turns with one schedd and its spool.

use std::fs;

use serde_json::json;

use crate::support::{
    model::Version::V15,
    pool::{self, submit},
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const SCHEDD: &str = "had-schedd@";

const SHARED: &str = "
    SCHEDD_NAME = had-schedd@
    DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR STARTD
    COLLECTOR_HOST = 127.0.0.1:9618
    SHARED_PORT_PORT = 9618
    SEC_USE_FAMILY_SESSION = false
    CCSYNC_RECONCILE_INTERVAL = 2";

/// A master with a host name of its own. It is configured through its environment, as in a container.
fn start_host(host: &str, state_dir: &str) {
    let settings = format!(
        "export _CONDOR_DAEMON_LIST='MASTER SCHEDD' _CONDOR_MASTER_HA_LIST=SCHEDD _CONDOR_HA_LOCK_URL=file:/lab/spool
        export _CONDOR_HA_POLL_PERIOD=1 _CONDOR_HA_LOCK_HOLD_TIME=10 _CONDOR_SPOOL=/lab/spool _CONDOR_USE_SHARED_PORT=false
        export _CONDOR_LOG=/lab/log/{host} _CONDOR_LOCK=/lab/log/{host} _CONDOR_PROCD_ADDRESS=/lab/log/{host}/procd
        export _CONDOR_CCSYNC_STATE_DIR={state_dir}"
    );
    fs::write(format!("/lab/{host}.env"), settings).unwrap();
    sh(&format!(
        "echo '127.0.0.1 {host}.pool.test {host}' >>/etc/hosts; install -d -o condor /lab/log/{host} /lab/spool {state_dir}"
    ));
    on(host, &format!("condor_master -pidfile /lab/log/{host}/pid"));
}

#[track_caller]
fn on(host: &str, command: &str) -> String {
    sh(&format!(
        ". /lab/{host}.env; export _CONDOR_NETWORK_HOSTNAME={host}.pool.test; {command}"
    ))
}

/// Its master and all that it has started.
fn cut_power(host: &str) {
    try_sh(&format!(
        "kill -KILL $(grep -lzx _CONDOR_LOG=/lab/log/{host} /proc/[0-9]*/environ | cut -d / -f 3)"
    ));
}

fn fail_over(state_dirs: [&str; 2]) {
    let receiver = Receiver::start(V15);
    // The test's own commands find the schedd through its spool.
    pool::start_without_schedd(
        &(pool::knobs(&receiver)
            + SHARED
            + "\nSCHEDD_ADDRESS_FILE = /lab/spool/.schedd_address\nSCHEDD_DAEMON_AD_FILE = /lab/spool/.schedd_classad\nHISTORY = /lab/spool/history"),
    );
    start_host("ap1", state_dirs[0]);
    pool::schedd();
    start_host("ap2", state_dirs[1]);
    submit("arguments = 0");
    pool::wait_until_empty();
    let running = pool::submit_until_gate("queue 2");
    let fields = &["source", "schedulerJobId", "runNumber", "jobState"];
    let jobs = |state| {
        vec![
            json!([SCHEDD, "1.0", "1", "completed"]),
            json!([SCHEDD, "2.0", "1", state]),
            json!([SCHEDD, "2.1", "1", state]),
        ]
    };
    receiver.wait_for_table(fields, json!(jobs("running")));
    pool::wait_until(running, "ProcId == 0 && JobCurrentStartExecutingDate > 0");
    pool::wait_until(running, "ProcId == 1 && JobCurrentStartExecutingDate > 0");

    cut_power("ap1");
    wait_for("the other host to reconnect", || {
        rig::read("/lab/log/ap2/ShadowLog")
            .matches("Reconnect SUCCESS")
            .count()
            == 2
    });
    pool::open_gate();
    submit("arguments = 0");
    let mut all = jobs("completed");
    all.push(json!([SCHEDD, "3.0", "1", "completed"]));
    receiver.wait_for_table(fields, json!(all));
    on("ap2", "ccsync backfill --since 1h && ccsync status");
    assert!(on("ap2", "ccsync explain 2.1").contains("is delivered"));
    assert_eq!(receiver.table(fields), json!(all));
}

#[test]
fn with_a_state_directory_on_each_host_each_run_has_one_record() {
    rig::inside(|| fail_over(["/lab/state1", "/lab/state2"]));
}

#[test]
fn with_a_shared_state_directory_each_run_has_one_record() {
    rig::inside(|| fail_over(["/lab/state", "/lab/state"]));
}
