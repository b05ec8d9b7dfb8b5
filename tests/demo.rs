//! `make demo`: a few jobs on real schedulers, and what ccsync tells of them.

#[path = "demo/month.rs"]
mod month;
mod support;

use std::fs;

use support::{
    cluster, model::Version, now, pool, receiver::Receiver, rig, saved::gpu_job, sh, token, try_sh,
    wait_for,
};

/// As the administrator would type them.
fn show(commands: &[&str]) {
    wait_for("the delivery", || {
        try_sh("ccsync jobs --undelivered --json").1 == "[]"
    });
    for command in commands {
        println!("\n$ ccsync {command}\n{}", sh(&format!("ccsync {command}")));
    }
}

fn htcondor() {
    let receiver = Receiver::start(Version::V15);
    println!(
        "== {}, with the plugin and four simulated GPUs",
        sh("condor_version | awk 'NR == 1 {print \"HTCondor\", $2}'")
    );
    pool::start(&(pool::knobs(&receiver) + "CCSYNC_JOB_NAME = {id} {name}"));
    println!("One job takes two GPUs, one fails, and one is evicted and runs again.");
    pool::submit(
        "arguments = 3; request_gpus = 2; request_cpus = 4; accounting_group = physics; batch_name = training",
    );
    pool::submit("executable = /bin/false; batch_name = broken");
    let evicted = pool::submit("arguments = 6; batch_name = evicted");
    pool::wait_until_executing(evicted, 1);
    sh(&format!("condor_vacate_job {evicted}"));
    pool::wait_until_empty();
    receiver.ended_jobs(4);
    show(&["jobs", "usage --by project"]);
    // The commands are to find Slurm from here on.
    pool::configure("");
}

fn slurm() {
    let receiver = Receiver::start(Version::V15);
    cluster::start(
        "accounting",
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1",
    );
    println!(
        "\n== {}, with slurm-sync and 14 simulated nodes",
        sh("squeue --version")
    );
    cluster::configure(&receiver, "job_name = '{id} {name}'\nshort_run = 0");
    sh("chmod 640 /lab/token");
    let sync = cluster::start_sync();
    println!("One job takes GPUs on two nodes, one fails, and one is requeued and runs again.");
    cluster::submit(
        "-J training -A physics -p gpu -N2 -c4 --gres=gpu:a100:2",
        "5",
    );
    cluster::submit("-J broken", "never");
    let requeued = cluster::submit("-J requeued", "5");
    cluster::wait_until_recorded(requeued, 1);
    sh(&format!("scontrol requeue {requeued}"));
    println!("Bob's job asks for 16 cores and 12,000 MB, and sleeps.");
    cluster::submit_as("bob", &["-J", "wasteful", "-c16", "--mem=12000"], "8");
    receiver.ended_jobs(5);
    show(&["jobs", "usage --by project", "check", "explain 4", "waste"]);
    cluster::kill(sync);
}

/// A job from a saved listing, which has run for three hours, and made-up series for its GPUs.
fn idle_job() {
    let receiver = Receiver::start(Version::V15);
    println!("\n== A made-up job that has used only one of its two GPUs for the last hour");
    let began = now() - 3 * 3600;
    let job = gpu_job(4711, "RUNNING", began)
        .replace("gpu:1(IDX:1)", "gpu:2(IDX:1-2)")
        .replace("gres/gpu=1", "gres/gpu=2");
    for (card, load) in [0, 94, 0, 0].into_iter().enumerate() {
        receiver.feed(
            "g01",
            &format!("00000000:4{card}:00.0"),
            load,
            began..now() + 60,
        );
    }
    fs::write("/lab/watch", token::watch()).unwrap();
    fs::write("/lab/idle.txt", job).unwrap();
    let settings = "cluster = 'lab'\nstate_dir = '/lab/idle'\nwatch_token_file = '/lab/watch'\nmail_from = 'hpc@example.org'\nmail_domain = 'example.org'";
    cluster::configure(&receiver, settings);
    sh("slurm-sync --input /lab/idle.txt");
    wait_for("the server's commit", || receiver.listing().len() == 1);
    show(&["waste --running", "notify"]);
}

fn main() {
    rig::inside(|| {
        htcondor();
        slurm();
        idle_job();
        month::write_page();
    });
}
