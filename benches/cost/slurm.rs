//! `slurm-sync` on generated output, and beside a real Slurm with a long queue.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    measure::{best_of, compare, cost, cpu_seconds_with_children},
    support::{cluster, model::Version, pause, receiver::Receiver, sh, token, wait_for},
};

/// Four jobs to a node of 64 cores, made from one real record in each form.
fn generate(jobs: usize) {
    let sample = fs::read_to_string("/project/examples/scontrol.txt").unwrap();
    let text = &sample[sample.find("JobId=11 ").unwrap()..];
    let text = text
        .lines()
        .filter(|line| !line.contains("Nodes=g02"))
        .collect::<Vec<_>>()
        .join("\n");
    let captured =
        sh("zcat /project/tests/samples/slurm/24.11.5/allocations-running/show-job.json.gz");
    let mut job = serde_json::from_str::<Value>(&captured).unwrap()["jobs"][7].take();
    let [mut as_text, mut as_json] = ["txt", "json"]
        .map(|form| BufWriter::new(File::create(format!("/lab/{jobs}.{form}")).unwrap()));
    write!(as_json, "{{\"jobs\": [").unwrap();
    for index in 0..jobs {
        let (host, quarter) = (format!("n{:04}", index / 4), index % 4);
        let record = text
            .replace("JobId=11", &format!("JobId={}", index + 1))
            .replace("g[01-02]", &host)
            .replace("g01", &host);
        writeln!(
            as_text,
            "{}",
            record.replace(
                "CPU_IDs=2-3",
                &format!("CPU_IDs={}-{}", quarter * 32, quarter * 32 + 31)
            )
        )
        .unwrap();
        let core = |socket: usize, core: usize| json!({"index": core, "status": [if socket * 2 + core / 16 == quarter { "ALLOCATED" } else { "UNALLOCATED" }]});
        let sockets = [0, 1].map(|socket| json!({"index": socket, "cores": Vec::from_iter((0..32).map(|index| core(socket, index)))}));
        (job["job_id"], job["nodes"]) = (json!(index + 1), json!(host));
        job["job_resources"]["nodes"]["allocation"] = json!([{"name": host, "sockets": sockets}]);
        write!(as_json, "{}{job:#}", if index > 0 { "," } else { "" }).unwrap();
    }
    write!(as_json, "]}}").unwrap();
}

pub fn first_poll() {
    [2000, 20_000].into_iter().for_each(generate);
    sh("sync");
    for form in ["json", "txt"] {
        let poll = |jobs| {
            sh("rm -rf /lab/state");
            let cost = cost(
                1,
                &format!("slurm-sync --input /lab/{jobs}.{form} --state-dir /lab/state"),
            );
            vec![cost.seconds, cost.megabytes]
        };
        let [tenth, whole] = best_of(7, [2000, 20_000], poll);
        assert!(
            sh("ccsync status --prometheus --state-dir /lab/state")
                .contains("running_runs{scheduler=\"slurm\"} 20000")
        );
        compare(
            &format!("first poll of 20,000 running jobs from {form}"),
            whole[0],
            tenth[0],
            "s",
            "at most 11x",
        );
        println!("  peak memory: {:.0} MB (target: under 150 MB)", whole[1]);
    }
    sh("rm /lab/*.json /lab/*.txt");
}

/// Five pending jobs to each that runs, as text.
fn generate_long_queue(running: usize) {
    let sample = fs::read_to_string("/project/examples/scontrol.txt").unwrap();
    let lines = sample[sample.find("JobId=11 ").unwrap()..].lines();
    let text = Vec::from_iter(lines.filter(|line| !line.contains("Nodes=g02"))).join("\n");
    let mut file = BufWriter::new(File::create(format!("/lab/{running}.txt")).unwrap());
    for index in 0..6 * running {
        let host = format!("n{:05}", index / 24);
        let state = if index % 6 == 0 {
            "=RUNNING"
        } else {
            "=PENDING"
        };
        let record = text
            .replace("JobId=11", &format!("JobId={}", index + 1))
            .replace("=RUNNING", state);
        writeln!(
            file,
            "{}",
            record.replace("g[01-02]", &host).replace("g01", &host)
        )
        .unwrap();
    }
}

pub fn large_first_poll() {
    let sizes = [10_000, 100_000];
    sizes.into_iter().for_each(generate_long_queue);
    sh("sync");
    let [tenth, whole] = best_of(5, sizes, |running| {
        sh("rm -rf /lab/state");
        let cost = cost(
            1,
            &format!("slurm-sync --input /lab/{running}.txt --state-dir /lab/state"),
        );
        vec![cost.cpu, cost.megabytes]
    });
    assert!(sh("ccsync status --prometheus --state-dir /lab/state").contains("\"} 100000\n"));
    compare(
        "first poll of 100,000 running and 500,000 pending jobs, CPU",
        whole[0],
        tenth[0],
        "s",
        "at most 11x",
    );
    println!("  peak memory: {:.0} MB", whole[1]);
    sh("rm -r /lab/*.txt /lab/state");
}

/// The CPU for each five seconds: of a service and its commands once it has settled, and of one
/// `scontrol -d show job` in each of the same intervals.
fn cpu_per_interval(command: &mut Command) -> (f64, f64) {
    // Whole minutes, because some things are done once a minute.
    const POLLS: u32 = 24;
    let mut service = command
        .stdout(Stdio::null())
        .stderr(File::create("/lab/log/service.log").unwrap())
        .spawn()
        .unwrap();
    pause(17.5);
    let before = cpu_seconds_with_children(service.id());
    let baseline = |_| {
        let cost = cost(1, "scontrol -d show job");
        pause((5.0 - cost.seconds).max(0.0));
        cost.cpu
    };
    let baseline: f64 = (0..POLLS).map(baseline).sum();
    assert!(
        service.try_wait().unwrap().is_none(),
        "{}",
        crate::support::rig::read("/lab/log/service.log")
    );
    let used = cpu_seconds_with_children(service.id()) - before;
    cluster::kill(service);
    (used / f64::from(POLLS), baseline / f64::from(POLLS))
}

pub fn idle_poll() {
    let (receiver, other) = (
        Receiver::stand_in(Version::V15, None),
        std::env::var("OTHER_PROGRAM"),
    );
    cluster::start(
        if other.is_ok() { "accounting" } else { "plain" },
        "MaxJobCount=20000\nPartitionName=many Nodes=g[01-08] OverSubscribe=FORCE:4",
    );
    sh("seq 200 | xargs -P2 -I{} sbatch -Q -o /dev/null -p many job.sh 9999");
    wait_for("200 running jobs", || {
        sh("squeue -h -t running").lines().count() == 200
    });
    sh("seq 10000 | xargs -P3 -I{} sbatch -Q --hold job.sh 0");

    fs::write("/lab/token", token::good()).unwrap();
    fs::write(
        "/lab/ours.toml",
        format!(
            "url = '{}'\ntoken_file = 'token'\nnode_state_interval = 0",
            receiver.url
        ),
    )
    .unwrap();
    let (ours, full) =
        cpu_per_interval(Command::new("slurm-sync").args(["--config", "/lab/ours.toml"]));
    assert_eq!(receiver.jobs().len(), 200);
    compare(
        "a poll with no change, CPU with children",
        ours,
        full,
        "s",
        "at most 0.25x",
    );
    sh("scontrol -d show job >/lab/jobs.txt");
    let commands = [
        "slurm-sync --dry-run --input /lab/jobs.txt",
        "scontrol -d show job",
    ];
    let [parse, print] = best_of(15, commands, |command| vec![cost(1, command).seconds]);
    compare(
        "reading and parsing its output, and printing 200 requests",
        parse[0],
        print[0],
        "s",
        "at most 0.1x",
    );

    if let Ok(program) = other {
        let paths = ["pidFilePath", "prepSockListenPath", "lastRunPath"]
            .map(|key| format!("\"{key}\": \"/lab/{key}\""))
            .join(",");
        fs::write(
            "/lab/theirs.json",
            format!(
                r#"{{"ccRestUrl": "{}", "ccRestJwt": "{}", "slurmPollInterval": 5, {paths}}}"#,
                receiver.url,
                token::good()
            ),
        )
        .unwrap();
        let (theirs, full) = cpu_per_interval(Command::new(program).args([
            "-daemon",
            "-config",
            "/lab/theirs.json",
        ]));
        compare(
            "the other program, for each five seconds",
            theirs,
            full,
            "s",
            "none",
        );
    }
}
