//! `make campaign`: thousands of runs on real schedulers while everything is killed at random,
//! compared in the end with the schedulers' own logs.

mod support;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    process::Child,
    thread,
};

use serde_json::Value;
use support::{
    cluster, json_list,
    model::Version,
    nats::{self, Broker},
    now, pause, pool,
    receiver::{Behind, Fault, Receiver},
    rig, sh, token, try_sh, wait_for,
};

const DISKS: [&str; 2] = [pool::STATE, cluster::STATE];

/// In seconds. The default would only make the campaign longer.
const RECONCILE_INTERVAL: f64 = 60.0;

/// A run as a scheduler's log has it.
struct Logged {
    job: String,
    start: i64,
    /// `None` if the scheduler has forgotten the run in a crash.
    state: Option<String>,
    /// Slurm logs a second end if it forgot the first, or if a job that has ended is requeued.
    earlier_states: Vec<String>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn kill_one(pattern: &str) {
    rig::processes(pattern)
        .into_iter()
        .take(1)
        .for_each(rig::kill);
}

fn submit_to_slurm(count: u64) {
    for job in 0..count {
        let options = [
            "-p gpu --gres=gpu:1 /lab/job.sh 2",
            "/lab/job.sh 0",
            "-N2 /lab/job.sh 4",
            "/lab/job.sh never",
        ][job as usize % 4];
        while try_sh(&format!(
            "runuser -u alice -- sbatch -o /dev/null --time=1 {options}"
        ))
        .0 != 0
        {
            pause(1.0);
        }
        pause(0.2);
    }
}

fn stop(sync: &mut Child) {
    sync.kill().unwrap();
    sync.wait().unwrap();
}

fn strike(
    random: &mut fastrand::Rng,
    receiver: &Receiver,
    sync: &mut Child,
    broker: &mut Option<Broker>,
) -> &'static str {
    let outage = f64::from(random.u8(1..8));
    let with_server = |act: fn(&mut support::backend::Backend)| match &mut receiver.front().behind {
        Behind::Real(backend) => act(backend),
        Behind::StandIn(_) => unreachable!(),
    };
    match random.u8(0..if broker.is_some() { 21 } else { 19 }) {
        14 => {
            rig::kill(cluster::pid("slurmdbd"));
            pause(5.0 * outage);
            cluster::start_slurmdbd();
            "slurmdbd killed"
        }
        15 => {
            fs::write("/lab/blank", "").unwrap();
            pause(outage);
            fs::remove_file("/lab/blank").unwrap();
            "Slurm's queue shown as empty"
        }
        16 => {
            stop(sync);
            sh(&format!("rm -f {}/ledger*", cluster::STATE));
            "Slurm's ledger and its mark lost"
        }
        17 => {
            stop(sync);
            let ledger = format!("{}/ledger.sqlite", cluster::STATE);
            try_sh(&format!(
                "if [ -e /lab/backup ]; then rm -f {ledger}*; mv /lab/backup {ledger}; else ccsync backup --scheduler slurm /lab/backup; fi"
            ));
            "Slurm's ledger copied or restored"
        }
        18 => {
            let damage = "UPDATE records SET json = 'x' || json WHERE row = (SELECT row FROM records ORDER BY random() LIMIT 1)";
            for disk in DISKS {
                let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE;
                let ledger =
                    rusqlite::Connection::open_with_flags(format!("{disk}/ledger.sqlite"), flags);
                // A ledger that has just been lost has no row to damage.
                let _ = ledger.and_then(|ledger| ledger.execute_batch(damage));
            }
            "a row damaged in each ledger"
        }
        19.. => {
            *broker = None;
            pause(outage);
            *broker = Some(Broker::start(""));
            "broker killed"
        }
        0 => (kill_one("^condor_schedd"), "schedd killed").1,
        1 | 2 => {
            (
                kill_one("^/opt/ccsync/ccsync courier --worker"),
                "courier killed",
            )
                .1
        }
        3 => {
            (
                kill_one("^/opt/ccsync/ccsync courier$"),
                "courier's supervisor killed",
            )
                .1
        }
        4 | 5 => {
            sync.kill().unwrap();
            pause(outage);
            "slurm-sync killed"
        }
        6 => {
            rig::kill(cluster::pid("slurmctld"));
            pause(outage);
            sh("slurmctld");
            "slurmctld killed"
        }
        7 => {
            with_server(|backend| backend.kill());
            pause(outage);
            with_server(|backend| backend.start());
            "server killed"
        }
        8 => {
            fs::write("/lab/token", token::with(&["api"], 1)).unwrap();
            pause(2.0 + outage);
            fs::write("/lab/token", token::good()).unwrap();
            "token expired"
        }
        9 => {
            DISKS
                .iter()
                .for_each(|disk| _ = try_sh(&format!("cat /dev/zero >{disk}/filler")));
            pause(outage);
            DISKS
                .iter()
                .for_each(|disk| _ = sh(&format!("rm {disk}/filler")));
            "state disks filled"
        }
        10 => {
            receiver.set_fault(Fault::LosesFirstAnswers);
            pause(outage);
            receiver.set_fault(Fault::None);
            "answers lost"
        }
        _ => {
            try_sh("condor_q -allusers -run -af:j | head -n 3 | xargs -r condor_vacate_job");
            try_sh("squeue -h -t running -o %A | tail -n 2 | xargs -r scontrol requeue");
            "jobs evicted and requeued"
        }
    }
}

/// `None` unless the ad says that the run from `start` has exited by itself.
fn state_after_exit(ad: &Value, start: i64) -> Option<&'static str> {
    let end = &ad["ToE"];
    let has_exited =
        end["HowCode"] == 0 && end["When"].as_i64() >= Some(start) && end["ExitBySignal"] == false;
    let state = if end["ExitCode"] == 0 {
        "completed"
    } else {
        "failed"
    };
    has_exited.then_some(state)
}

/// The startd is never killed, so its history has every run that it was given.
fn condor_log() -> Vec<Logged> {
    let run_of = |ad: &Value| {
        [
            "ClusterId",
            "ProcId",
            "NumJobMatches",
            "JobCurrentStartDate",
        ]
        .map(|name| ad[name].as_i64().unwrap())
    };
    let mut epochs = pool::epochs();
    // A schedd that was killed before it heard of a run shows the executing date of the run before, which may be in its second.
    epochs.dedup_by(|next, before| {
        let is_unchanged = |name: &&str| next[name] == before[name];
        next["VacateReasonCode"] == 1008
            && [
                "GlobalJobId",
                "JobCurrentStartExecutingDate",
                "NumJobStarts",
            ]
            .iter()
            .all(is_unchanged)
    });
    let heard_of: HashMap<[i64; 4], &Value> = epochs.iter().map(|ad| (run_of(ad), ad)).collect();
    let logged = |ad: &Value| {
        let [cluster, proc, _, start] = run_of(ad);
        // The startd can miss the exit of a very short run, which the shadow still hears of.
        let state = heard_of.get(&run_of(ad)).map(|epoch| {
            let exit = state_after_exit(ad, start).or(state_after_exit(epoch, start));
            exit.unwrap_or("preempted").into()
        });
        Logged {
            job: format!("{cluster}.{proc}"),
            start,
            state,
            earlier_states: Vec::new(),
        }
    };
    let attributes = "ClusterId,ProcId,NumJobMatches,JobCurrentStartDate,ToE";
    json_list(&sh(&format!(
        "condor_history -file /lab/log/startd_history -json -attributes {attributes}"
    )))
    .iter()
    .map(logged)
    .collect()
}

/// Every allocation in the controller's log, with its end from the job completion log.
fn slurm_log() -> Vec<Logged> {
    let time = |text: &str| {
        format!("{}Z", &text[..19])
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    let field = |line: &str, key: &str| {
        line.split(' ')
            .find_map(|word| word.strip_prefix(key))
            .unwrap()
            .to_owned()
    };
    let completions = rig::read("/lab/log/jobcomp.log");
    let ends = Vec::from_iter(completions.lines().map(|line| {
        (
            field(line, "JobId="),
            time(&field(line, "StartTime=")),
            field(line, "JobState="),
        )
    }));
    let run = |line: &str| {
        let (job, start) = (field(line, "JobId="), time(&line[1..]));
        let of_the_run = ends
            .iter()
            .filter(|end| end.0 == job && (0..=2).contains(&(start - end.1)));
        let mut states = Vec::from_iter(of_the_run.map(|end| {
            end.2
                .to_lowercase()
                .replace("pending", "preempted")
                .replace("requeued", "preempted")
        }));
        Logged {
            job,
            start,
            state: states.pop(),
            earlier_states: states,
        }
    };
    rig::read("/lab/log/slurmctld.log")
        .lines()
        .filter(|line| line.contains("sched: Allocate JobId="))
        .map(run)
        .collect()
}

/// Why a record's state is not the log's. `crashes` are the times at which its scheduler was killed.
fn known_cause(job: &Value, logged: &str, crashes: &[i64]) -> Option<&'static str> {
    let start = job["startTime"].as_i64().unwrap();
    // Slurm saves its state every five seconds.
    let until = start + job["duration"].as_i64().unwrap() + 10;
    let has_crashed = crashes.iter().any(|time| (start..=until).contains(time));
    let scheduler = job["metaData"]["scheduler"].as_str().unwrap();
    match (scheduler, job["jobState"].as_str().unwrap(), logged) {
        ("htcondor", "node_fail", _) if has_crashed => Some("the schedd could not reconnect"),
        ("slurm", "completed" | "failed", "timeout" | "preempted") | ("slurm", "preempted", _)
            if has_crashed =>
        {
            Some("slurmctld forgot the end")
        }
        _ => None,
    }
}

/// Slurm saves its state every five seconds. After a crash in between it runs the job as if for the first time.
fn is_unknown_to_slurm(run: &Logged, crashes: &[i64]) -> bool {
    let was_unsaved = |time: &i64| (run.start - 5..=run.start + 5).contains(time);
    let accounted = sh(&format!(
        "SLURM_TIME_FORMAT=%s sacct -aXDPn -S now-1day -j {} -o Start",
        run.job
    ));
    let mut starts = accounted
        .lines()
        .filter_map(|line| line.parse::<i64>().ok());
    crashes.iter().any(was_unsaved) && !starts.any(|start| (0..=2).contains(&(run.start - start)))
}

fn is_accounted_as_ended(run: &Logged) -> bool {
    let rows = sh(&format!(
        "SLURM_TIME_FORMAT=%s sacct -aXDPn -S now-1day -j {} -o Start,End",
        run.job
    ));
    let mut times = rows.lines().filter_map(|row| row.split_once('|'));
    times.any(|(start, end)| {
        start
            .parse()
            .is_ok_and(|start: i64| (0..=2).contains(&(run.start - start)))
            && end != "Unknown"
    })
}

/// The server's records that the ledger lacks or has otherwise, and that `status` does not name.
fn count_silent_differences(scheduler: &str, recorded: &[Value], ledger: &[Value]) -> usize {
    let (code, status, _) = try_sh(&format!("ccsync status --scheduler {scheduler}"));
    println!("{status}");
    let names_conflicts = code != 0 && status.contains("must be wrong");
    let mut count = 0;
    for job in recorded {
        let (id, start) = (&job["jobId"], &job["startTime"]);
        let run = ledger
            .iter()
            .find(|run| run["jobId"] == *id && run["startTime"] == *start);
        let stop = start.as_i64().unwrap() + job["duration"].as_i64().unwrap();
        let is_the_same =
            run.is_some_and(|run| run["state"] == job["jobState"] && run["stopTime"] == stop);
        let is_named = names_conflicts && run.is_some_and(|run| run["delivery"] == "conflict");
        if !is_the_same && !is_named {
            println!("  the ledger has {run:?} for {job}");
            count += 1;
        }
    }
    println!("{scheduler}: the ledger differs in silence from {count} of the server's records");
    count
}

/// A conflict is right only if Slurm has itself told two ends of the run.
fn assert_no_false_conflict() {
    let ended_twice = slurm_log()
        .into_iter()
        .filter(|run| !run.earlier_states.is_empty());
    let excused = Vec::from_iter(ended_twice.map(|run| format!("job {} is wrong", run.job)));
    for log in [cluster::sync_log(), pool::courier_log()] {
        for line in log
            .lines()
            .filter(|line| line.contains("is wrong on the server"))
        {
            assert!(excused.iter().any(|words| line.contains(words)), "{line}");
        }
    }
}

/// Prints the comparison, and returns the number of runs that are lost, doubled, left running, or
/// in a wrong state without a known cause.
fn compare(
    scheduler: &str,
    mut logged: Vec<Logged>,
    crashes: &[i64],
    receiver: &Receiver,
) -> usize {
    let mut recorded = Vec::from_iter(
        receiver
            .jobs()
            .into_iter()
            .filter(|job| job["metaData"]["scheduler"] == scheduler),
    );
    let mut ledger = json_list(&sh(&format!("ccsync jobs --json --scheduler {scheduler}")));
    let silently_differing = count_silent_differences(scheduler, &recorded, &ledger);
    ledger.retain(|run| run["inferred"] == true);
    let (total, running) = (
        logged.len(),
        recorded
            .iter()
            .filter(|job| job["jobState"] == "running")
            .count(),
    );
    let (mut kinds, mut lost) = (BTreeMap::<String, Vec<String>>::new(), 0);
    let mut wrong = 0;
    let slack = if scheduler == "slurm" { 2 } else { 0 };
    // A run that the scheduler has heard of comes before another of its job in the same second.
    logged.sort_by_key(|run| run.state.is_none());
    for run in logged {
        let is_it = |job: &Value| {
            job["metaData"]["schedulerJobId"] == run.job
                && (0..=slack).contains(&(run.start - job["startTime"].as_i64().unwrap()))
        };
        let job = recorded
            .iter()
            .position(is_it)
            .map(|position| recorded.remove(position));
        let inferred = job
            .as_ref()
            .is_some_and(|job| ledger.iter().any(|run| run["jobId"] == job["jobId"]));
        let kind = match (
            job.as_ref().map(|job| job["jobState"].as_str().unwrap()),
            run.state.as_deref(),
        ) {
            (None, None) => "missing, and the crashed scheduler has no end for it".into(),
            (None, Some(_)) if scheduler == "slurm" && is_unknown_to_slurm(&run, crashes) => {
                "missing, and after its crash Slurm itself has no record of it".into()
            }
            (None, Some(_)) => (lost += 1, "lost".into()).1,
            (Some(_), Some(_))
                if inferred && scheduler == "slurm" && is_accounted_as_ended(&run) =>
            {
                wrong += 1;
                "inferred, though accounting has its end".into()
            }
            (Some(ours), theirs) if inferred => {
                format!(
                    "inferred as {ours}, logged as {}",
                    theirs.unwrap_or("nothing")
                )
            }
            (Some(ours), Some(theirs)) if ours == theirs => continue,
            (Some(ours), None) => {
                format!("recorded as {ours}, and the crashed scheduler has no end for it")
            }
            (Some(ours), Some(theirs)) if run.earlier_states.iter().any(|state| state == ours) => {
                format!("recorded as {ours}, logged as that and then as {theirs}")
            }
            (Some(ours), Some(theirs)) => {
                let cause = job
                    .as_ref()
                    .and_then(|job| known_cause(job, theirs, crashes));
                wrong += usize::from(cause.is_none());
                let cause = cause.unwrap_or("NO KNOWN CAUSE");
                format!("recorded as {ours}, logged as {theirs} ({cause})")
            }
        };
        kinds.entry(kind).or_default().push(run.job);
    }
    println!(
        "{scheduler}: {total} runs, {lost} lost, {wrong} wrong, {} doubled or invented, {running} left running",
        recorded.len()
    );
    for (kind, jobs) in kinds {
        println!("  {:4} {kind}, such as job {}", jobs.len(), jobs[0]);
    }
    recorded
        .iter()
        .for_each(|job| println!("  not in the log: {job}"));
    lost + wrong + recorded.len() + running + silently_differing
}

fn campaign() {
    assert!(
        std::env::var_os("CC_BACKEND").is_some(),
        "the campaign needs a real server: set CC_BACKEND"
    );
    let random = &mut fastrand::Rng::with_seed(setting("TEST_SEED", 1));
    let mut broker = (setting("TEST_NATS", 0) > 0).then(|| Broker::start(""));
    let (receiver, url) = match broker {
        Some(_) => (Receiver::in_nats_mode("jobs"), nats::URL),
        None => (Receiver::start(Version::V15), ""),
    };
    // The hook writes no note on a disk with less than 64 MiB free.
    for (disk, user) in DISKS.iter().zip(["condor", "root"]) {
        sh(&format!(
            "mkdir -p {disk}; mount -t tmpfs -o size=128m,mode=700,uid=$(id -u {user}) state {disk}"
        ));
    }
    cluster::start(
        "accounting",
        "SchedulerType=sched/builtin\nMessageTimeout=5\nPrologSlurmctld=/opt/ccsync/slurm-sync-prolog",
    );
    let blank = cluster::intercept(
        "[ -e /lab/blank ] && [[ $0 = *squeue ]] && [ $1 != --version ] && exec echo 'JOBID|'",
    );
    // Slurm's events are what the server hears. HTCondor's go elsewhere, so that both ways are tried.
    cluster::configure(
        &receiver,
        &format!("nats_url = '{url}'\nreconcile_interval = {RECONCILE_INTERVAL}\n{blank}"),
    );
    pool::start(&format!(
        "{}CCSYNC_NATS_URL = {url}\nCCSYNC_NATS_SUBJECT = events\nCCSYNC_NATS_SERVER_SUBJECT = jobs\nCCSYNC_RECONCILE_INTERVAL = {RECONCILE_INTERVAL}",
        pool::knobs(&receiver)
    ));
    let mut sync = cluster::start_sync();
    wait_for("both services", || {
        try_sh("ccsync status --scheduler slurm && ccsync status --scheduler htcondor").0 == 0
    });

    let share = setting("TEST_CONDOR_RUNS", 2000).div_ceil(8);
    for lines in [
        "arguments = 0",
        "arguments = 0",
        "arguments = 1",
        "arguments = 3",
        "arguments = 1; request_gpus = 1",
        "arguments = never; max_retries = 2",
    ] {
        pool::submit(&format!(
            "{lines}; should_transfer_files = no; job_lease_duration = 120; queue {share}"
        ));
    }
    let submitter = thread::spawn(|| submit_to_slurm(setting("TEST_SLURM_RUNS", 1000)));
    let is_done = || {
        try_sh("condor_q -allusers -af ProcId && squeue -ah") == (0, String::new(), String::new())
    };
    let mut strikes = BTreeMap::<&str, Vec<i64>>::new();
    while !(submitter.is_finished() && is_done()) {
        let time = now();
        let kind = strike(random, &receiver, &mut sync, &mut broker);
        strikes.entry(kind).or_default().push(time);
        // Slurm holds a job whose launch a crash has spoiled.
        try_sh(
            "squeue -h -t pending -o '%A %r' | awk '/held/ {print $1}' | xargs -r scontrol release",
        );
        // It also drains a node on which that happened.
        try_sh("sinfo -h -t drain -o nodename=%N | xargs -r scontrol update state=resume");
        // As systemd would.
        if sync.try_wait().unwrap().is_some() {
            sync = cluster::start_sync();
        }
        pause(f64::from(random.u8(1..4)));
    }
    for (kind, times) in &strikes {
        println!("{:4} {kind}", times.len());
    }

    // A start looks for damaged rows, which otherwise happens once an hour.
    stop(&mut sync);
    sync = cluster::start_sync();
    kill_one("^/opt/ccsync/ccsync courier --worker");
    pause(2.5 * RECONCILE_INTERVAL);
    // A lost message with no later start behind it is repeated only after the longest wait for a commit.
    let deadline = now() + 400;
    let is_delivered = |scheduler| {
        let undelivered = sh(&format!(
            "ccsync jobs --undelivered --json --scheduler {scheduler}"
        ));
        json_list(&undelivered)
            .iter()
            .all(|run| run["delivery"] == "conflict")
    };
    while now() < deadline && !["slurm", "htcondor"].into_iter().all(is_delivered) {
        pause(5.0);
    }
    sh(
        "sacct -aXDP -S now-1day -o JobIDRaw,State,Start,End >/lab/log/sacct; cp -r /var/lib/ccsync /lab/slurm-state",
    );
    assert_eq!(
        rig::read(&format!("{}/prolog/lab-last-result", cluster::STATE)),
        ""
    );
    let times = |kind| strikes.get(kind).cloned().unwrap_or_default();
    let faults = compare("htcondor", condor_log(), &times("schedd killed"), &receiver)
        + compare("slurm", slurm_log(), &times("slurmctld killed"), &receiver);
    cluster::kill(sync);
    assert_eq!(faults, 0);
    assert_no_false_conflict();
}

fn main() {
    rig::inside(campaign);
}
