//! A pool with Debian's stock security, in which daemons know their clients by IDTOKENS.

use serde_json::{Value, json};

use crate::support::{
    model::Version::V15,
    node::{self, witness},
    pool,
    receiver::Receiver,
    rig, sh, try_sh,
};

/// A collector on another machine cannot tell a user by a local file, and this one may not.
const STOCK_SECURITY: &str = "
    use SECURITY : recommended_v9_0
    SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS
    COLLECTOR.SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
    COLLECTOR.SEC_READ_AUTHENTICATION_METHODS = IDTOKENS
    TRUST_DOMAIN = pool.test
";
const READING_NEEDS_A_TOKEN: &str = "
    SEC_READ_AUTHENTICATION = REQUIRED
    SCHEDD.SEC_READ_AUTHENTICATION_METHODS = IDTOKENS
    ALLOW_READ = *@pool.test condor_pool@*
";

/// With the signing key and the daemons' token that `get_htcondor` leaves on each machine.
fn start_pool(receiver: &Receiver, lines: &str) {
    pool::configure(STOCK_SECURITY);
    sh(
        "install -d -m 700 /etc/condor/passwords.d /etc/condor/tokens.d
        umask 077
        head -c 48 /dev/urandom | base64 >/etc/condor/passwords.d/POOL
        condor_token_create -identity condor@pool.test >/etc/condor/tokens.d/condor",
    );
    node::start(receiver, &format!("{STOCK_SECURITY}{lines}"));
}

fn finding_on_the_scheduler() -> Value {
    let findings: Vec<Value> = serde_json::from_str(&try_sh("ccsync check --json").1).unwrap();
    let mut findings = findings.into_iter();
    findings
        .find(|finding| finding["check"] == "scheduler")
        .unwrap()
}

fn take_the_step_that_check_prints() {
    let finding = finding_on_the_scheduler();
    assert_eq!(finding["result"], "failed", "{finding}");
    let remedy = finding["remedy"].as_str().unwrap();
    sh(remedy.split_once("run: ").expect(remedy).1);
    assert_eq!(finding_on_the_scheduler()["result"], "ok");
}

#[test]
fn one_command_lets_check_and_nodes_ask_the_collector() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_pool(&receiver, "");
        let job = witness("");
        let ids = receiver.ended_jobs(1)[0]["resources"][0]["hwthreads"].take();
        assert_eq!(ids, json!(node::processors_seen_by(job)));

        let (code, _, complaint) = try_sh("ccsync nodes");
        assert!(
            code != 0 && complaint.contains("wants a token"),
            "{complaint}"
        );
        take_the_step_that_check_prints();
        assert!(sh("ccsync nodes").contains("node01"));
        assert_eq!(
            sh("stat -c '%U %a' ~condor/.condor/tokens.d/ccsync"),
            "condor 600"
        );
    });
}

#[test]
fn the_same_command_lets_reconciliation_ask_a_schedd_that_wants_a_token() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        start_pool(&receiver, READING_NEEDS_A_TOKEN);
        let (code, _, complaint) = try_sh("ccsync reconcile");
        assert!(
            code != 0 && complaint.contains("wants a token"),
            "{complaint}"
        );
        take_the_step_that_check_prints();
        sh("ccsync reconcile");
    });
}
