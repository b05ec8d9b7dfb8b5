//! A real schedd without a plugin, with ours, and with the one that `OTHER_PLUGIN` names.

use crate::{
    boundary,
    measure::{compare, cpu_seconds, median, megabytes, seconds},
    support::{
        model::Version,
        pause, pool,
        receiver::{Fault, Receiver},
        sh, token, try_sh,
    },
};

/// HTCondor's defaults. The rig's short intervals would pad the baseline with scans of the queue.
const USUAL_PACE: &str =
    "SCHEDD_INTERVAL = 300\nSCHEDD_MIN_INTERVAL = 5\nPERIODIC_EXPR_INTERVAL = 60
                              NEGOTIATOR_INTERVAL = 60\nUPDATE_INTERVAL = 300\n";

struct Figures {
    megabytes: f64,
    cpu: f64,
}

/// The node has more CPUs than the machine, so its ids are made up, and no job is pinned. Both sides of a comparison have
/// them, because the schedd records them without the plugin too.
pub fn with_ids() -> String {
    sh("mkdir -p /lab/cpu; cd /lab/cpu; echo 0-15 >online
    for n in {0..15}; do mkdir -p cpu$n/topology; echo 0 >cpu$n/topology/physical_package_id; echo $n >cpu$n/topology/thread_siblings_list; done");
    sh("printf '#!/bin/sh\necho StartersPinJobs = true\n' >/lab/pretend; chmod 755 /lab/pretend");
    format!(
        "{USUAL_PACE}{}",
        pool::id_knobs("--cpu-dir /lab/cpu --reserve '' --program /lab/pretend")
    )
}

pub fn with_everything_on(receiver: &Receiver) -> String {
    pool::knobs(receiver)
        + "CCSYNC_JOB_NAME = {id} {node} {name}\nCCSYNC_GPU_RESOURCES = MIGs\nCCSYNC_PROJECT_ATTR = ProjectName\n"
}

fn restart_empty(knobs: &str) -> u32 {
    pool::configure(&(with_ids() + knobs));
    sh("rm -rf /var/spool/condor/job_queue.log* /var/spool/condor/history /var/lib/condor/ccsync");
    pool::crash_schedd();
    pool::schedd()
}

pub fn queue_50_000_jobs() {
    for _ in 0..50 {
        pool::submit(
            "arguments = --input /data/run-$(Cluster)/part-$RANDOM_INTEGER(0, 999999999).root --seed $(Process)$RANDOM_INTEGER(0, 999999999); requirements = false; accounting_group = physics; queue 1000",
        );
    }
}

pub fn run_2_000_jobs() {
    pool::submit(
        "executable = /bin/true; should_transfer_files = no; accounting_group = physics; priority = 9; queue 2000",
    );
    // Not condor_q, which would add to the cost.
    while try_sh("grep -c '^\\*\\*\\*' /var/spool/condor/history").1 != "2000" {
        pause(0.5);
    }
}

fn work(knobs: &str) -> Figures {
    let schedd = restart_empty(knobs);
    let before = cpu_seconds(schedd);
    queue_50_000_jobs();
    run_2_000_jobs();
    // Only by now has the schedd surely sorted all queued jobs for the negotiator, which takes memory.
    Figures {
        megabytes: megabytes(schedd, "VmRSS"),
        cpu: cpu_seconds(schedd) - before,
    }
}

/// The slowest of many calls, while jobs start and end.
fn slowest_query(knobs: &str) -> f64 {
    restart_empty(knobs);
    pool::submit(
        "executable = /bin/true; should_transfer_files = no; accounting_group = physics; queue 20",
    );
    let began = std::time::Instant::now();
    let queries =
        std::iter::repeat_with(|| pause(0.1)).take_while(|()| began.elapsed().as_secs() < 10);
    queries
        .map(|()| seconds(|| _ = try_sh("timeout 20 condor_q -totals")))
        .fold(0.0, f64::max)
}

pub fn run() {
    let receiver = Receiver::stand_in(Version::V14, None);
    let ours = with_everything_on(&receiver);
    let other = std::env::var("OTHER_PLUGIN").map(|path| {
        format!(
            "{ours}SCHEDD.PLUGINS = {path}\nCCSYNC_GPU_MAP =\nCCSYNC_URL = {}\nCCSYNC_APIKEY = {}",
            receiver.url,
            token::good()
        )
    });
    pool::start(&with_ids());
    let rounds = std::env::var("TEST_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap());
    let pairs = Vec::from_iter((0..rounds).map(|_| [work(""), work(&ours)]));
    let of = |side: usize| Figures {
        megabytes: median(pairs.iter().map(|pair| pair[side].megabytes)),
        cpu: median(pairs.iter().map(|pair| pair[side].cpu)),
    };
    let (without, with) = (of(0), of(1));
    assert!(
        receiver.posted("stop_job/").len() >= 2000,
        "the plugin was at work"
    );
    compare(
        "memory with 50,000 queued jobs",
        with.megabytes,
        without.megabytes,
        "MB",
        "at most 1.02x",
    );
    compare(
        "CPU for those and 2,000 short jobs",
        with.cpu,
        without.cpu,
        "s",
        "see instructions",
    );
    for [without, with] in &pairs {
        println!(
            "  {:.1} MB, {:.1} s without; {:.1} MB, {:.1} s with",
            without.megabytes, without.cpu, with.megabytes, with.cpu
        );
    }
    let alone = boundary::figures("log", "/var/spool/condor/job_queue.log");
    println!(
        "  the same {} callbacks made to the plugin alone: {:.3} s, {:.2}% of the schedd's CPU",
        alone[1],
        alone[0],
        alone[0] / without.cpu * 100.0
    );
    if let Ok(other) = &other {
        let theirs = work(other);
        compare(
            "the other plugin's memory",
            theirs.megabytes,
            without.megabytes,
            "MB",
            "none",
        );
        compare(
            "the other plugin's CPU",
            theirs.cpu,
            without.cpu,
            "s",
            "none",
        );
    }
    receiver.set_fault(Fault::Hangs);
    let baseline = slowest_query("");
    compare(
        "slowest condor_q while the server hangs",
        slowest_query(&ours),
        baseline,
        "s",
        "none",
    );
    other.iter().for_each(|other| {
        compare(
            "the same with the other plugin, cut off at 20 s",
            slowest_query(other),
            baseline,
            "s",
            "none",
        )
    });
}
