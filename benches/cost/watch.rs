//! One look at 2,000 running GPU jobs on 500 nodes of a real cc-backend.

use std::{fs, time::Instant};

use serde_json::{Value, json};

use crate::{
    measure::cost,
    support::{
        backend::Backend,
        http::{self, Request},
        json_list, now, pause,
        saved::gpu_job,
        sh, token,
    },
};

const NODES: u32 = 500;
const CARDS: u32 = 4;
const THREADS: u32 = 16;
/// One card in this many is idle.
const IDLE_SHARE: u32 = 20;
const QUERY: &str = r#"query($scope: MetricScope!, $metric: String!, $from: Time!, $to: Time!) {
  nodeMetricsList(cluster: "lab", subCluster: "gpu", stateFilter: "notindb", nodeFilter: "", scopes: [$scope], metrics: [$metric],
    from: $from, to: $to, resolution: 0, page: {page: 1, itemsPerPage: 1000000}) {
    items { host metrics { name metric { timestep series { id data } } } } } }"#;

fn post(url: &str, path: &str, token: String, body: String) -> String {
    let request = Request {
        method: "POST".into(),
        path: path.into(),
        token,
        body: body.into(),
    };
    let (status, answer) = http::send(&http::agent(), url, &request).unwrap();
    assert_eq!(status, 200, "{answer}");
    answer
}

fn feed(url: &str, node: u32) {
    let card = |card: u32| {
        let load = if (node * CARDS + card).is_multiple_of(IDLE_SHARE) {
            0
        } else {
            90
        };
        format!(
            "acc_utilization,cluster=lab,hostname=x{node:03},type=accelerator,type-id=00000000:4{card}:00.0 value={load}"
        )
    };
    let thread = |thread| {
        format!("cpu_user,cluster=lab,hostname=x{node:03},type=hwthread,type-id={thread} value=80")
    };
    let mut lines = String::new();
    for series in (0..CARDS).map(card).chain((0..THREADS).map(thread)) {
        lines.extend(
            (now() - 3900..now() + 900)
                .step_by(60)
                .map(|time| format!("{series} {time}\n")),
        );
    }
    post(url, "/api/write?cluster=lab", token::good(), lines);
}

fn seconds_for_the_series_alone(url: &str) -> f64 {
    let time = |seconds| jiff::Timestamp::from_second(seconds).unwrap().to_string();
    let began = Instant::now();
    for (metric, scope) in [("acc_utilization", "accelerator"), ("cpu_user", "hwthread")] {
        let variables = json!({"metric": metric, "scope": scope, "from": time(now() - 3600), "to": time(now())});
        let answer = post(
            url,
            "/query",
            token::watch(),
            json!({"query": QUERY, "variables": variables}).to_string(),
        );
        assert!(answer.contains("x499"), "{answer:.300}");
    }
    began.elapsed().as_secs_f64()
}

fn look_at_jobs_of_age(hours: i64) {
    let Some(mut backend) = Backend::from_environment() else {
        return println!("not measured: CC_BACKEND is not set");
    };
    backend.kill();
    let cluster = backend
        .directory
        .path()
        .join("var/job-archive/lab/cluster.json");
    sh(&format!(
        "sed -i 's/,node01/,x[000-499]/' {}",
        cluster.display()
    ));
    backend.start();
    let url = format!("http://{}", backend.address);
    (0..NODES).for_each(|node| feed(&url, node));

    let ids = Value::from_iter((0..CARDS).map(|card| format!("00000000:4{card}:00.0")));
    fs::write("/lab/map.json", json!({"x[000-499]": ids}).to_string()).unwrap();
    fs::write("/lab/token", token::good()).unwrap();
    fs::write("/lab/watch", token::watch()).unwrap();
    sh(
        "printf '#!/bin/sh\\n[ $1 != --version ] || echo slurm 24.11.5\\n' >/lab/squeue; chmod 755 /lab/squeue",
    );
    let settings = "cluster = 'lab'\ntoken_file = 'token'\nwatch_token_file = 'watch'\ngpu_map = 'map.json'\nslurm_bin_dir = '/lab'";
    fs::write(
        "/lab/site.toml",
        format!("url = '{url}'\nstate_dir = 'state{hours}'\n{settings}"),
    )
    .unwrap();
    let job = |at: u32| {
        let card = at % CARDS;
        gpu_job(at + 1, "RUNNING", now() - hours * 3600)
            .replace("g01", &format!("x{:03}", at / CARDS))
            .replace("IDX:1", &format!("IDX:{card}"))
            .replace(
                "CPU_IDs=0-1",
                &format!("CPU_IDs={}-{}", 2 * card, 2 * card + 1),
            )
    };
    fs::write(
        "/lab/jobs.txt",
        String::from_iter((0..NODES * CARDS).map(job)),
    )
    .unwrap();
    sh("slurm-sync --config /lab/site.toml --input /lab/jobs.txt");
    pause(3.0);

    let command = "ccsync --config /lab/site.toml waste --running --json";
    assert_eq!(
        json_list(&sh(command)).len() as u32,
        NODES * CARDS / IDLE_SHARE
    );
    let alone = (0..3)
        .map(|_| seconds_for_the_series_alone(&url))
        .fold(f64::MAX, f64::min);
    let look = cost(3, command);
    println!(
        "jobs of {hours} hours: {:.2} s, which is {:.2}x the series alone (target: 2x), and {:.0} MB (target: under 100 MB)",
        look.seconds,
        look.seconds / alone,
        look.megabytes
    );

    let deliver = |id| {
        fs::write(
            "/lab/one.txt",
            gpu_job(id, "COMPLETED", now() - 700).replace("g01", "x000"),
        )
        .unwrap();
        cost(1, "slurm-sync --config /lab/one.toml --input /lab/one.txt").seconds
    };
    fs::write(
        "/lab/one.toml",
        format!("url = '{url}'\nstate_dir = 'one{hours}'\n{settings}"),
    )
    .unwrap();
    let undisturbed = deliver(5001);
    let looks = std::thread::spawn(move || cost(3, command));
    println!(
        "  a delivery during the looks: {:.2} s, for {undisturbed:.2} s without them",
        deliver(5002)
    );
    looks.join().unwrap();
}

pub fn run() {
    look_at_jobs_of_age(2);
    look_at_jobs_of_age(14 * 24);
}
