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
    measure::{compare, median, quantile, seconds},
    support::{cluster, model::Version, pause, receiver::Receiver, rig, sh, token, wait_for},
};

/// sdiag counts by user, so the bridge is the only thing that runs as bob.
const BOB: u32 = 2002;

fn configure(receiver: &Receiver) {
    fs::write("/lab/token", token::good()).unwrap();
    let lines = format!(
        "url = '{}'\ntoken_file = 'token'\nstate_dir = 'state'",
        receiver.url
    );
    fs::write("/lab/ours.toml", lines).unwrap();
}

fn seconds_spent_on_bob() -> f64 {
    let microseconds = sh("sdiag | sed -n 's/^\\s*bob .*total_time:\\([0-9]*\\).*/\\1/p'");
    microseconds.parse::<f64>().unwrap() / 1e6
}

/// The controller's time for a bridge from its start on, and the time that has passed, with one job a second.
fn cost_of(bridge: &mut Command) -> (f64, f64) {
    sh("sdiag --reset");
    let log = fs::File::create("/lab/log/bridge.log").unwrap();
    let mut bridge = bridge
        .uid(BOB)
        .gid(BOB)
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .unwrap();
    let began = Instant::now();
    for second in 1..=600 {
        cluster::submit("", "10");
        pause((f64::from(second) - began.elapsed().as_secs_f64()).max(0.0));
    }
    let cost = (seconds_spent_on_bob(), began.elapsed().as_secs_f64());
    assert!(
        bridge.try_wait().unwrap().is_none(),
        "{}",
        rig::read("/lab/log/bridge.log")
    );
    cluster::kill(bridge);
    cost
}

pub fn long_queue() {
    let receiver = Receiver::stand_in(Version::V15, None);
    cluster::start("accounting", "MaxJobCount=200000\nMaxArraySize=1001");
    sh("sacctmgr -i modify user bob set AdminLevel=Operator");
    // A task that is changed by itself becomes a job of its own, which is quicker than submitting each.
    sh("for _ in $(seq 100); do
            array=$(runuser -u alice -- sbatch --parsable --hold --array=1-1000 job.sh 0)
            scontrol update job ${array}_[1-999] comment=split
        done");
    assert_eq!(sh("squeue -h -t pending -o %A | sort -u | wc -l"), "100000");

    configure(&receiver);
    let (ours, time) = cost_of(Command::new("slurm-sync").args(["--config", "/lab/ours.toml"]));
    compare(
        "the controller's time for us",
        ours,
        time,
        "s",
        "at most 0.005x",
    );
    println!("  runs recorded: {}", receiver.jobs().len());

    if let Ok(program) = env::var("OTHER_PROGRAM") {
        let receiver = Receiver::stand_in(Version::V15, None);
        let config = serde_json::json!({
            "ccRestUrl": receiver.url, "ccRestJwt": token::good(),
            "pidFilePath": "/lab/pid", "prepSockListenPath": "/lab/socket", "lastRunPath": "/lab/last",
        });
        fs::write("/lab/theirs.json", config.to_string()).unwrap();
        let (theirs, time) =
            cost_of(Command::new(program).args(["-daemon", "-config", "/lab/theirs.json"]));
        compare("the same for the other program", theirs, time, "s", "none");
        println!("  starts sent: {}", receiver.posted("start_job/").len());
    }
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
    configure(&receiver);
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
