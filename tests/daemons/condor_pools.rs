//! What real pools have: flocking, stock policies, spooled jobs and damaged histories.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    model::Version::V15,
    pool::{self, submit},
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

/// Its one node has the short name of ours.
const OTHER_POOL: &str = "
    include : /etc/condor/condor_config
    include : /project/tests/rigs/pool.conf
    LOCAL_CONFIG_DIR =
    LOCAL_CONFIG_FILE =
    DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR STARTD
    COLLECTOR_HOST = 127.0.0.1:9700
    SHARED_PORT_PORT = 9700
    DAEMON_SOCKET_DIR = /lab/other/sockets
    SEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION = true
    STARTD_NAME = far@node01.other.test
    LOG = /lab/other
    LOCK = /lab/other
    RUN = /lab/other
    SPOOL = /lab/other/spool
    EXECUTE = /lab/other/execute
    IsFar = true
    STARTD_ATTRS = IsFar
";

#[test]
fn flocked_runs_and_ignored_users_are_left_out() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        pool::start(
            &(pool::knobs(&receiver)
                + "FLOCK_TO = 127.0.0.1:9700\nCCSYNC_IGNORE_USERS = bob\nMIN_FLOCK_LEVEL = 1\nSEC_ENABLE_MATCH_PASSWORD_AUTHENTICATION = true"),
        );
        fs::write("/lab/other.conf", OTHER_POOL).unwrap();
        sh(
            "install -d -o condor /lab/other/{,spool,execute}; CONDOR_CONFIG=/lab/other.conf condor_master",
        );
        submit("arguments = 1; requirements = IsFar =?= true");
        submit("arguments = 0; requirements = IsFar =!= true");
        sh("runuser -u bob -- condor_submit /lab/job.sub");
        pool::wait_until_empty();
        assert!(sh("condor_history 1 -af LastRemoteHost").ends_with("node01.other.test"));
        receiver.ended_jobs(1);
        sh("ccsync backfill --since 1h");
        assert_eq!(receiver.table(&["schedulerJobId"]), json!([["2.0"]]));
    });
}

#[test]
fn the_holds_of_the_stock_policies_have_their_true_state() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let policies = "POLLING_INTERVAL = 1
            use POLICY : Hold_If_Memory_Exceeded
            MEMORY_EXCEEDED = TARGET.Hungry =?= true
            use POLICY : Hold_If_Runtime_Exceeds
            MAX_JOB_RUNTIME = (TARGET.Limit ?: 9999)";
        pool::start(&(pool::knobs(&receiver) + policies));
        submit("arguments = 600; +Hungry = true");
        submit("arguments = 600; +Limit = 2");
        receiver.wait_for_table(&["jobState"], json!([["out_of_memory"], ["timeout"]]));
    });
}

#[test]
fn backfill_reads_a_torn_history_once_and_whole() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let site =
            "JOB_EPOCH_HISTORY =\nSCHEDD_HOST = node01.pool.test\nHISTORY_HELPER_MAX_HISTORY = 1\n";
        pool::start(site);
        submit("arguments = 0; queue 4");
        pool::wait_until_empty();
        sh("runuser -u alice -- condor_submit -spool /lab/job.sub");
        wait_for("the spooled jobs", || {
            sh("condor_q -allusers -af JobStatus") == "4\n4\n4\n4"
        });
        sh(
            r#"awk '/^Cmd = / && ++n == 2 { $0 = "Cmd = \"/bin/sl" } 1' /var/spool/condor/history >/lab/torn; cp /lab/torn /var/spool/condor/history"#,
        );
        fs::create_dir("/lab/bin").unwrap();
        fs::write(
            "/lab/bin/condor_history",
            "#!/bin/sh\necho >>/lab/log/reads\nexec /usr/bin/condor_history \"$@\"\n",
        )
        .unwrap();
        sh("chmod 755 /lab/bin/*; ln -s /usr/bin/condor_q /lab/bin");
        pool::configure(&format!("{}{site}BIN = /lab/bin", pool::knobs(&receiver)));
        let (code, counts, error) = try_sh("ccsync backfill --since 100d --json");
        assert!(code == 1 && error.contains("1 record"), "{error}");
        let counts: Value = serde_json::from_str(&counts).unwrap();
        assert_eq!(
            counts,
            json!({"found": 7, "imported": 7, "refused": 0, "skipped": 1, "leftOut": {}})
        );
        assert_eq!(
            (receiver.ended_jobs(7).len(), rig::read("/lab/log/reads")),
            (7, "\n".into())
        );
    });
}

#[test]
fn check_knows_each_way_to_load_plugins() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        let knobs = pool::knobs(&receiver);
        pool::start(&knobs.replace(
            "SCHEDD.PLUGINS = /opt/ccsync/libccsync.so",
            "PLUGIN_DIR = /lab/none\nSCHEDD.PLUGIN_DIR = /opt/ccsync",
        ));
        wait_for("a clean check", || try_sh("ccsync check").0 == 0);
        pool::configure(&(knobs + "PLUGINS = /usr/lib/other.so"));
        let report = sh("ccsync check");
        assert!(
            report.contains("keeps the schedd from loading /usr/lib/other.so"),
            "{report}"
        );
    });
}
