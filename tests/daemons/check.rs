//! `ccsync check` names the cause of each typical mistake, beside real schedulers.

use std::fs;

use serde_json::Value;

use crate::support::{
    cluster, json_list,
    model::{CLUSTER_JSON, Version::V15},
    pool,
    receiver::Receiver,
    rig, sh, try_sh, wait_for,
};

const MAP: &str = include_str!("../../examples/gpu-map.json");

/// Asserts that exactly this check fails, for this cause, and that the remedy says this.
#[track_caller]
fn names(check: &str, cause: &str, remedy: &str) {
    let (code, report, _) = try_sh("ccsync check --json");
    let failures = Vec::from_iter(
        json_list(&report)
            .into_iter()
            .filter(|finding| finding["result"] == "failed"),
    );
    let says =
        |finding: &Value, key: &str, phrase: &str| finding[key].as_str().unwrap().contains(phrase);
    assert!(
        code == 1 && failures.iter().all(|finding| finding["check"] == check),
        "{report}"
    );
    assert!(
        says(&failures[0], "message", cause) && says(&failures[0], "remedy", remedy),
        "{report}"
    );
}

/// One test for each mistake, on a pool whose check passes until the mistake is made.
macro_rules! mistakes {
    ($($name:ident: $make:expr => $check:literal, $cause:literal, $remedy:literal;)*) => {$(
        #[test]
        fn $name() {
            rig::inside(|| {
                let receiver = Receiver::stand_in(V15, None);
                // Without the periodic work, whose failures would be further findings.
                pool::start(&format!("{}CCSYNC_RECONCILE_INTERVAL = 0\nCCSYNC_NODE_STATE_INTERVAL = 0", pool::knobs(&receiver)));
                wait_for("a clean check", || try_sh("ccsync check").0 == 0);
                assert!(!sh("ccsync check").contains("settings have changed"));
                let make: fn(&Receiver) = $make;
                make(&receiver);
                names($check, $cause, $remedy);
            });
        }
    )*};
}

fn set(knob: &str) {
    fs::write("/etc/condor/config.d/99-mistake.conf", format!("{knob}\n")).unwrap();
}

fn write(path: &str, content: String) {
    fs::write(path, content).unwrap();
}

fn use_map(map: String) {
    write("/lab/map.json", map);
    set("CCSYNC_GPU_MAP = /lab/map.json");
}

mistakes! {
    url_without_scheme: |_| set("CCSYNC_URL = cockpit") => "configuration", "CCSYNC_URL: the URL must start", "config.d";
    plugin_not_listed: |_| set("SCHEDD.PLUGINS =") => "plugin", "not in SCHEDD.PLUGINS", "condor_restart";
    plugin_not_restarted: |_| set("CCSYNC_STATE_DIR = /var/lib/condor/other") => "plugin", "has not started the courier", "condor_restart";
    token_unreadable: |_| _ = sh("chmod 600 /lab/token") => "token", "Permission denied", "chown root:condor /lab/token";
    ledger_of_root: |_| _ = sh(&format!("chown root {}/ledger.sqlite", pool::STATE)) => "state", "ledger.sqlite belongs to root", "chown -R condor";
    metrics_in_no_directory: |_| set("CCSYNC_METRICS_FILE = /srv/none/ccsync.prom") => "metrics", "cannot write to /srv/none", "create that directory";
    fixed_but_not_restarted: |_| {
        sh("mv /lab/token /lab/moved");
        pool::submit("arguments = 0");
        wait_for("a failed delivery", || try_sh("ccsync status").1.contains("PROBLEM delivery"));
        set("CCSYNC_APIKEY_FILE = /lab/moved");
    } => "service", "the settings have changed", "condor_restart";
    gpu_map_broken: |_| use_map(MAP.replace("],", "").replace("},", "}")) => "gpu-map", "at line 8", "gpu-map";
    gpu_not_mapped: |_| use_map(MAP.replace("GPU-b1", "GPU-ff")) => "gpus", "GPU-b1223334 on node01", "gpu-map";
        gpus_swapped: |_| use_map(MAP.replace(":40:", ":x:").replace(":41:", ":40:").replace(":x:", ":41:")) => "gpus", "GPU-a0223334 on node01 is at 00000000:40:00.0, not", "gpu-map";
    short_pci_domain: |_| use_map(MAP.replace("00000000:", "0000:")) => "gpus", "length of the PCI domain", "exactly as the server";
    lower_case_id: |server| {
        server.front().model().cluster = serde_json::from_str(&CLUSTER_JSON.replace(":40:", ":4F:")).unwrap();
        use_map(MAP.replace(":40:", ":4f:"));
    } => "gpus", "letter case: the server has 00000000:4F:00.0 for 00000000:4f:00.0 on g01", "exactly as the server";
}

#[test]
fn nothing_set_up_yet_on_a_machine_without_slurm() {
    rig::inside(|| {
        sh("install -D -t /etc/ccsync /project/packaging/slurm-sync.toml; rm /usr/bin/squeue");
        pool::start("");
        let report = try_sh("ccsync check").1;
        assert!(
            report.contains("CCSYNC_URL: not set") && !report.contains("slurm"),
            "{report}"
        );
    });
}

#[test]
fn slurm_topology_and_service() {
    rig::inside(|| {
        let receiver = Receiver::stand_in(V15, None);
        cluster::start("plain", "");
        cluster::configure(&receiver, "");
        assert!(sh("ccsync check").contains("slurm-sync has not run yet"));
        let sync = cluster::start_sync();
        wait_for("the service", || try_sh("ccsync status").0 == 0);
        write(
            "/lab/cluster.json",
            CLUSTER_JSON
                .replace("n[01-04],c01", "n[01-03],c01")
                .replace("\"s01\"", "\"s01,n04\""),
        );
        cluster::configure(&receiver, "topology = '/lab/cluster.json'");
        names(
            "topology",
            "x 1 threads, but the scheduler has 2 x 4 x 2: n04",
            "slurm.conf",
        );
        cluster::configure(&receiver, "");
        cluster::kill(sync);
        names("service", "not running", "systemctl enable --now");
        assert_eq!(try_sh("ccsync status").0, 1);
    });
}

#[test]
fn slurm_unit_that_may_do_less_than_root() {
    rig::inside(|| {
        cluster::start("plain", "");
        let receiver = Receiver::stand_in(V15, None);
        cluster::configure(&receiver, "");
        // No systemd runs in the rig. This is what it shows root of the packaged unit.
        write(
            "/usr/bin/systemctl",
            "#!/bin/sh\n[ $(id -u) = 0 ] && cat /lab/unit\n".into(),
        );
        let unit = |change: &str| {
            let usual = "LoadState=loaded\nResult=success\nUser=bob\nProtectSystem=strict\nStateDirectory=ccsync\nReadWritePaths=-/var/lib/node_exporter";
            write("/lab/unit", format!("{usual}\n{change}\n"));
        };
        unit("");
        sh("ccsync check; chmod 600 /lab/token");
        names("token", "Permission denied", "chown root:bob");
        sh("chmod 644 /lab/token; chmod 600 /etc/ccsync/slurm-sync.toml");
        names(
            "configuration",
            "slurm-sync.toml: Permission denied",
            "let bob read it",
        );
        sh("chmod 644 /etc/ccsync/slurm-sync.toml");
        unit("User=nemo");
        names("service", "cannot become nemo", "systemctl edit");
        unit("Result=exit-code");
        names("service", "has failed", "journalctl");
        cluster::configure(&receiver, "state_dir = '/srv/state'");
        unit("");
        names(
            "service",
            "may not write to /srv/state",
            "ReadWritePaths=/srv/state",
        );
        unit("ReadWritePaths=/srv");
        names(
            "service",
            "bob cannot write to /srv/state",
            "install -d -o bob",
        );
        sh("install -d -o bob -m 700 /srv/state; mkdir -m 700 /srv/state/lost+found; ccsync check");
        sh("chmod 600 /etc/ccsync/slurm-sync.toml");
        names(
            "configuration",
            "slurm-sync.toml: Permission denied",
            "let bob read it",
        );
    });
}

#[test]
fn slurm_warnings_and_a_user_who_is_not_the_services() {
    rig::inside(|| {
        cluster::start("plain", "MinJobAge=30");
        let receiver = Receiver::stand_in(V15, None);
        cluster::configure(&receiver, "tag_runs = true");
        sh("sed -i 's/^interval.*/interval = 20/' /etc/ccsync/slurm-sync.toml");
        let report = sh("ccsync check");
        for warning in [
            "forgets a job after 30 s",
            "every user may read /lab/token",
            "set up slurmdbd",
            "a retention with omit-tagged user or all never removes",
        ] {
            assert!(report.contains(warning), "{report}");
        }
        let (code, report, _) = try_sh("runuser -u alice -- ccsync check");
        assert!(
            code == 1 && report.ends_with("-> run this as root"),
            "{report}"
        );
    });
}
