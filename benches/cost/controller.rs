//! What `slurm-sync` and its hook cost a real slurmctld.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use crate::{
    measure::{compare, cpu_seconds_with_children, median, quantile, seconds},
    support::{
        cluster, model::Version, pause, receiver::Receiver, rig, sh, token, try_sh, wait_for,
    },
};

/// sdiag counts by user, so a bridge runs as one that does nothing else.
const BOB: u32 = 2002;

fn configure(receiver: &Receiver, more_lines: &str) {
    fs::write("/lab/token", token::good()).unwrap();
    let lines = format!(
        "url = '{}'\ntoken_file = 'token'\nstate_dir = 'state'\n{more_lines}",
        receiver.url
    );
    fs::write("/lab/ours.toml", lines).unwrap();
}

fn seconds_spent_on(user: &str) -> f64 {
    let microseconds = sh(&format!(
        "sdiag | sed -n 's/^\\s*{user} .*total_time:\\([0-9]*\\).*/\\1/p'"
    ));
    microseconds.parse::<f64>().unwrap() / 1e6
}

/// Prints the controller's time for a bridge from its start on, against the time that has passed, with one job a second.
///
/// sdiag counts the time on the clock, so two bridges at once would be charged for waiting for each other.
fn measure(bridge: &mut Command, what: &str, target: &str) {
    let log = fs::File::create("/lab/log/bridge.log").unwrap();
    bridge.uid(BOB).gid(BOB);
    bridge.stdout(log.try_clone().unwrap()).stderr(log);
    sh("sdiag --reset");
    let mut bridge = bridge.spawn().unwrap();
    let began = Instant::now();
    for second in 1..=600 {
        cluster::submit("", "10");
        pause((f64::from(second) - began.elapsed().as_secs_f64()).max(0.0));
    }
    let time = began.elapsed().as_secs_f64();
    assert!(bridge.try_wait().unwrap().is_none(), "the bridge has ended");
    cluster::kill(bridge);
    let what = format!("the controller's time, {what}");
    compare(&what, seconds_spent_on("bob"), time, "s", target);
    println!(
        "{}",
        sh("sdiag | grep -E 'REQUEST_(.*INFO|JOB_STATE|BATCH_SCRIPT)'")
    );
}

/// A task that is changed by itself becomes a job of its own, which is quicker than submitting each.
fn add_held_jobs(thousands: u32) {
    sh(&format!(
        "for _ in $(seq {thousands}); do
            array=$(runuser -u alice -- sbatch --parsable --hold --array=1-1000 job.sh 0)
            scontrol update job ${{array}}_[1-999] comment=split
        done"
    ));
}

fn start_with_a_long_queue() {
    cluster::start("accounting", "MaxJobCount=200000\nMaxArraySize=1001");
    add_held_jobs(100);
    assert_eq!(sh("squeue -h -t pending -o %A | sort -u | wc -l"), "100000");
    sh("sacctmgr -i modify user bob set AdminLevel=Operator; install -d -o bob /lab/state");
}

fn measure_ours(more_lines: &str, what: &str, target: &str) {
    let receiver = Receiver::stand_in(Version::V15, None);
    configure(&receiver, more_lines);
    let mut ours = Command::new("slurm-sync");
    measure(ours.args(["--config", "/lab/ours.toml"]), what, target);
    println!("  runs recorded: {}", receiver.jobs().len());
}

/// From beta's machine, lab is a further cluster.
fn measure_from_beta(lines_for_lab: &str, what: &str, target: &str) {
    start_with_a_long_queue();
    sh("/project/tests/rigs/second-slurm.sh beta >/lab/log/beta-start.log 2>&1");
    let further = "slurm_conf = '/etc/slurm/beta/slurm.conf'\nclusters = 'lab'\n[per_cluster.lab]";
    measure_ours(&format!("{further}\n{lines_for_lab}"), what, target);
}

pub fn further_cluster() {
    let its_file = "slurm_conf = '/etc/slurm/slurm.conf'";
    measure_from_beta(
        its_file,
        "as a further cluster with its slurm_conf",
        "at most 0.005x",
    );
}

pub fn further_cluster_by_name() {
    measure_from_beta(
        "",
        "as a further cluster without a slurm_conf",
        "under 0.02x",
    );
}

pub fn long_queue() {
    start_with_a_long_queue();
    measure_ours("", "as this machine's cluster", "at most 0.005x");

    if let Ok(program) = env::var("OTHER_PROGRAM") {
        let receiver = Receiver::stand_in(Version::V15, None);
        let config = serde_json::json!({
            "ccRestUrl": receiver.url, "ccRestJwt": token::good(),
            "pidFilePath": "/lab/pid", "prepSockListenPath": "/lab/socket", "lastRunPath": "/lab/last",
        });
        fs::write("/lab/theirs.json", config.to_string()).unwrap();
        let mut theirs = Command::new(program);
        theirs.args(["-daemon", "-config", "/lab/theirs.json"]);
        measure(&mut theirs, "for the other program", "none");
        println!("  starts sent: {}", receiver.posted("start_job/").len());
    }
}

/// The controller's time for one call of the hook, in µs.
fn cost_of_the_hook() -> f64 {
    const CALLS: u32 = 300;
    let job = cluster::submit("-p gpu --gres=gpu:1", "600");
    cluster::wait_until(job, "RUNNING");
    sh("sdiag --reset");
    let environment = format!("SLURM_JOB_ID={job} SLURM_CLUSTER_NAME=lab SLURM_JOB_USER=alice");
    sh(&format!(
        "for _ in $(seq {CALLS}); do runuser -u bob -- env {environment} slurm-sync-prolog --config /lab/ours.toml; done"
    ));
    assert_eq!(rig::read("/lab/state/prolog/lab-last-result"), "");
    seconds_spent_on("bob") * 1e6 / f64::from(CALLS)
}

pub fn many_nodes() {
    cluster::start("plain", "");
    fs::write("/lab/ours.toml", "state_dir = 'state'").unwrap();
    let few = cost_of_the_hook();
    sh(
        "echo 'NodeName=x[0001-4986] NodeAddr=127.0.1.1 CPUs=64 State=DOWN' >>/etc/slurm/slurm.conf
        echo 'PartitionName=far Nodes=x[0001-4986]' >>/etc/slurm/slurm.conf
        scontrol reconfigure",
    );
    wait_for("the nodes", || {
        try_sh("sinfo -hN -o %N | sort -u | wc -l").1 == "5000"
    });
    compare(
        "a call of the hook with 5,000 nodes, against 14",
        cost_of_the_hook(),
        few,
        "µs",
        "at most 2x",
    );
}

/// Each job is submitted by itself, because accounting has no row for a task that waits.
fn submit_jobs_that_wait_for_s01(jobs: u32) {
    sh(&format!(
        "seq {jobs} | runuser -u alice -- xargs -P3 -I{{}} sbatch -Q -w s01 job.sh 0"
    ));
}

/// What slurmdbd and its database spend on one reconciliation, in ms.
fn cost_of_a_reconciliation(pending_jobs: u32) -> f64 {
    // The kernel counts CPU time in steps of 10 ms.
    const ROUNDS: u32 = 500;
    wait_for("all jobs in accounting", || {
        try_sh("sacct -aXn -S now-1hour -o state | grep -c PENDING").1 == pending_jobs.to_string()
    });
    let daemons = [cluster::pid("slurmdbd"), rig::processes("^mariadbd")[0]];
    let cpu = || daemons.map(cpu_seconds_with_children).iter().sum::<f64>();
    let before = cpu();
    sh(&format!(
        "for _ in $(seq {ROUNDS}); do ccsync reconcile --dry-run --since 1h --config /lab/ours.toml; done"
    ));
    (cpu() - before) * 1000.0 / f64::from(ROUNDS)
}

pub fn accounting() {
    cluster::start("accounting", "MaxJobCount=200000");
    fs::write("/lab/ours.toml", "state_dir = 'state'").unwrap();
    sh("scontrol update NodeName=s01 State=drain Reason=bench");
    submit_jobs_that_wait_for_s01(1_000);
    let few = cost_of_a_reconciliation(1_000);
    submit_jobs_that_wait_for_s01(19_000);
    compare(
        "a reconciliation with 20,000 pending jobs, against 1,000",
        cost_of_a_reconciliation(20_000),
        few,
        "ms",
        "about 1x",
    );
}

pub fn burst() {
    const JOBS: usize = 5000;
    let receiver = Receiver::stand_in(Version::V15, None);
    cluster::start(
        "plain",
        "PartitionName=many Nodes=n[01-04],g[01-08] OverSubscribe=FORCE:4",
    );
    sh(&format!(
        "seq {JOBS} | xargs -P3 -I{{}} sbatch -Q --hold -o /dev/null -p many job.sh 0"
    ));
    configure(&receiver, "");
    let mut sync = Command::new("slurm-sync")
        .args(["-v", "--config", "/lab/ours.toml"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let log = BufReader::new(sync.stderr.take().unwrap());
    let polls = thread::spawn(move || {
        let mut copy = fs::File::create("/lab/log/slurm-sync.log").unwrap();
        let lines = log
            .lines()
            .map(Result::unwrap)
            .inspect(move |line| writeln!(copy, "{line}").unwrap());
        Vec::from_iter(
            lines
                .filter(|line| line.contains(" listed, "))
                .map(|_| Instant::now()),
        )
    });

    // At a real site the nodes are other machines, and cannot take all CPUs from the controller.
    sh("for node in $(pgrep -x slurmd); do taskset --all-tasks --cpu-list --pid 1 $node; done");
    pause(6.0);
    let time = seconds(|| {
        sh(&format!("scontrol release $(seq -s, {JOBS})"));
        while !sh("squeue -h -t pending,running -o %A").is_empty() {
            pause(5.0);
        }
    });
    let jobs = receiver.ended_jobs(JOBS);
    cluster::kill(sync);
    let polls = polls.join().unwrap();
    let longest = quantile(
        polls
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).as_secs_f64()),
        1.0,
    );
    compare(
        &format!("the longest gap between polls, with {JOBS} starts in {time:.0} s"),
        longest,
        5.0,
        "s",
        "at most 2x",
    );
    let scripts = jobs
        .iter()
        .filter(|job| job["metaData"]["jobScript"] == cluster::SCRIPT);
    println!(
        "  {} runs, {} with their script (target: all)",
        jobs.len(),
        scripts.count()
    );
}

/// The milliseconds from each allocation to the first line of its job's script.
fn start_delays(jobs: usize) -> Vec<f64> {
    sh(": >/lab/log/slurmctld.log; : >/lab/begun");
    for job in 1..=jobs {
        sh("sbatch -Q -o /dev/null --wrap 'date +%s%3N >>/lab/begun'");
        wait_for("the job", || rig::read("/lab/begun").lines().count() == job);
    }
    let log = rig::read("/lab/log/slurmctld.log");
    let allocations = log
        .lines()
        .filter(|line| line.contains("Allocate JobId=") || line.contains("Started JobId="));
    let time = |line: &str| {
        format!("{}Z", &line[1..24])
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_millisecond()
    };
    let delays = Vec::from_iter(
        allocations
            .zip(rig::read("/lab/begun").lines())
            .map(|(line, begun)| (begun.parse::<i64>().unwrap() - time(line)) as f64),
    );
    assert_eq!(delays.len(), jobs);
    delays
}

pub fn hook() {
    const JOBS: usize = 150;
    cluster::start("plain", "");
    let without = start_delays(JOBS);
    sh(
        "echo PrologSlurmctld=/opt/ccsync/slurm-sync-prolog >>/etc/slurm/slurm.conf; scontrol reconfigure",
    );
    pause(5.0);
    let with = start_delays(JOBS);
    assert_eq!(
        sh("ls /var/lib/ccsync/prolog/*.note | wc -l"),
        JOBS.to_string()
    );
    let usual = median(without);
    println!(
        "added to a start of {usual:.0} ms: median {:.0} ms, p99 {:.0} ms (target: p99 under 100 ms)",
        median(with.clone()) - usual,
        quantile(with, 0.99) - usual
    );
}
