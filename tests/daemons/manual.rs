//! Each command as the manual has it: installed in the usual places, and with no flag that swaps in a copy.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::support::{
    cluster, model::Version::V15, node, pool, probes, receiver::Receiver, rig, sh, token, try_sh,
    wait_for,
};

/// With what its output must have. `ID` is a job that has ended, and `PROBES` the file that Slurm needs.
const COMMANDS: [(&str, &str); 30] = [
    ("check", "ok"),
    ("status", "running"),
    ("explain ID", "is delivered"),
    ("jobs", "delivered"),
    ("usage", "CORE"),
    ("usage --site", "CORE"),
    ("usage --fullness", "states of"),
    ("jobs --site all", "/monitoring/job/"),
    ("statements --output /tmp/statements", "No statement"),
    ("waste", "long enough to count"),
    ("waste --running", "none was measured to be idle"),
    ("notify", "No mail is due"),
    ("gpus", "free"),
    ("nodes", "CPUS"),
    ("gpu-map PROBES", "00000000:40:00.0"),
    ("link ID", "/monitoring/jobs/"),
    ("execute-config", "MACHINE_RESOURCE_CpuIds = c000_"),
    ("cockpit-config --probe", "ccsync-probe"),
    ("migrate --output /lab/migrated", "Wrote"),
    ("retire", "No record would be left running"),
    ("reconcile", "Nothing to repair"),
    ("retry", "refused"),
    ("resend --id ID", "Nothing to replace"),
    ("backfill --since 1h", "0"),
    ("rebind", "already"),
    ("forget --id ID", "would leave ccsync usage"),
    ("backup /root/ledger.sqlite", "Wrote"),
    ("scrub --drop --yes", "scripts and"),
    ("erase --user alice --yes", "deleted 1 record"),
    ("cockpit-init /srv/cockpit", "has a private ClusterCockpit"),
];

/// As `make install PREFIX=/usr` does. The rig's own copies go, so that nothing finds them.
fn install(group: &str) {
    pool::mount_sys();
    sh("ccsync manuals /lab/share; mv /opt/ccsync /lab/built
        cd /project; BUILT=/lab/built SHARE=/lab/share scripts/install.sh '' /usr /etc");
    sh("install \"${CC_BACKEND:-/lab/built/stand-in-backend}\" /usr/bin/cc-backend");
    fs::write("/etc/ccsync/token", token::good()).unwrap();
    sh(
        "mkdir /etc/cc-slurm-adapter; echo '{\"ccRestUrl\": \"http://127.0.0.1\"}' >/etc/cc-slurm-adapter/config.json",
    );
    fs::write("/etc/ccsync/watch-token", token::watch()).unwrap();
    sh(&format!(
        "chown root:{group} /etc/ccsync/*token && chmod 640 /etc/ccsync/*token"
    ));
}

fn run_every_command(job: &str, probes: &str) {
    for (command, expected) in COMMANDS {
        let command = command.replace("ID", job).replace("PROBES", probes);
        let (code, output, remarks) = try_sh(&format!("ccsync {command}"));
        let all = output + &remarks;
        assert!(code == 0 && all.contains(expected), "{command}: {all}");
    }
}

#[test]
fn no_command_is_left_out() {
    let help = sh(&format!("{} --help", env!("CARGO_BIN_EXE_ccsync")));
    let list = help.split("Commands:\n").nth(1).unwrap();
    let name = |line: &str| line.split_whitespace().next().map(str::to_owned);
    let mut offered: BTreeSet<String> = list.lines().map_while(name).collect();
    offered.remove("help");
    let tested = COMMANDS.iter().filter_map(|(command, _)| name(command));
    assert_eq!(offered, tested.collect());
}

#[test]
fn for_htcondor() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        install("condor");
        node::prepare_witness();
        node::confine_to_two_processors();
        sh(&format!(
            "sed -i -E '/^#(SCHEDD|CCSYNC_(URL|APIKEY|CLUSTER|JOB)|SYSTEM|PROTECTED)/s/^#//; s,https://cockpit.example.org,{},; s/mycluster/lab/' /etc/condor/config.d/50-ccsync.conf
            ccsync execute-config --output /etc/condor/config.d/99-ccsync-execute.conf",
            receiver.url
        ));
        pool::start("CCSYNC_WATCH_TOKEN_FILE = /etc/ccsync/watch-token");
        let job = node::witness("request_gpus = 1");
        let record = receiver.ended_jobs(1).remove(0);
        assert_eq!(
            record["resources"][0]["hwthreads"],
            json!(node::processors_seen_by(job))
        );
        sh("ccsync gpu-map --output /etc/ccsync/gpu-map.json; test -s /lab/log/CcsyncLog");
        wait_for("the ledger", || sh("ccsync jobs").contains("delivered"));
        run_every_command("1.0", "");
    });
}

#[test]
fn for_slurm() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        install("slurm");
        // The rig's g05 has other GPUs than its subcluster, on purpose.
        cluster::start("accounting", "PrologSlurmctld=/usr/bin/slurm-sync-prolog");
        let gpu_node = probes::gpu_node_of_the_rig();
        let lines = (1..=8).map(|number| gpu_node.probe("ccsync", &format!("g0{number}")));
        fs::write("/lab/probes", String::from_iter(lines)).unwrap();
        sh(&format!(
            "sed -i -E '/^# ?(url|token_file|watch_token_file|job_name) =/s/^# ?//; s,https://cockpit.example.org,{},' /etc/ccsync/slurm-sync.toml
            install -d -o slurm -g slurm {}
            echo 'ignore_hosts = \"g05\"' >>/etc/ccsync/slurm-sync.toml
            ccsync gpu-map /lab/probes --output /etc/ccsync/gpu-map.json
            sed -i -E '/^# ?gpu_map =/s/^# ?//' /etc/ccsync/slurm-sync.toml",
            receiver.url,
            cluster::STATE
        ));
        let job = cluster::submit("-p gpu --gpus=1", "600");
        cluster::wait_until(job, "RUNNING");
        assert!(sh("slurm-sync --dry-run --once").contains("start_job"));
        let sync = cluster::start_sync();
        receiver.wait_for_table(&["numAcc"], json!([[1]]));
        sh(&format!("scancel {job}"));
        wait_for("the ledger", || sh("ccsync jobs").contains("delivered"));
        run_every_command(&job.to_string(), "/lab/probes");
        cluster::kill(sync);
    });
}
