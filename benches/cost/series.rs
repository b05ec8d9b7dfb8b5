//! Reading the archive of a job of 1,000 nodes and 7 days, beside one short job.

use std::{fs, sync::Mutex};

use serde_json::{Value, json};

use crate::{
    measure::cost,
    support::{
        http,
        model::{Model, Version},
        now,
        saved::gpu_job,
        sh, token,
    },
};

const NODES: usize = 1000;
const MINUTES: usize = 7 * 24 * 60;

fn plots() -> String {
    let data = vec!["73.25"; MINUTES].join(",");
    let series = Vec::from_iter(
        (0..NODES).map(|node| format!(r#"{{"hostname":"x{node:04}","data":[{data}]}}"#)),
    )
    .join(",");
    let plot = |name| {
        format!(
            r#"{{"name":"{name}","scope":"node","metric":{{"timestep":60,"series":[{series}]}}}}"#
        )
    };
    format!(
        r#"{{"Data":[{},{}]}}"#,
        plot("acc_utilization"),
        plot("cpu_user")
    )
}

pub fn run() {
    let mut model = Model::new(Version::V15);
    model.hosts.push("x0000".into());
    model.cluster["subClusters"][2]["nodes"] = json!("g01,x[0000-0999]");
    let model = Mutex::new(model);
    let url = http::serve(None, move |_, request| {
        let path = request.path.strip_prefix("/api/").unwrap();
        if request.method == "POST" && path["jobs/".len()..].parse::<u32>().is_ok() {
            sh("echo >>/lab/requests");
            return Some((200, plots()));
        }
        let mut model = model.lock().unwrap();
        model.commit_cache();
        model
            .jobs
            .iter_mut()
            .for_each(|job| job.body["monitoringStatus"] = json!(3));
        Some(model.handle(&request.method, path, &request.body))
    });
    let map = Value::from_iter(
        (0..NODES).map(|node| (format!("x{node:04}"), json!({"1": "00000000:41:00.0"}))),
    );
    fs::write("/lab/map.json", map.to_string()).unwrap();
    fs::write("/lab/token", token::good()).unwrap();
    fs::write("/lab/site.toml", format!("url = '{url}'\ncluster = 'lab'\ntoken_file = 'token'\nstate_dir = 'state'\ngpu_map = 'map.json'")).unwrap();
    let ending_now = |id, seconds: i64| {
        let began = now() - seconds;
        gpu_job(id, "COMPLETED", began).replace(
            &format!("EndTime={}", began + 600),
            &format!("EndTime={}", now()),
        )
    };
    let large = ending_now(1, 60 * MINUTES as i64)
        .replace("g01", "x[0000-0999]")
        .replace("NumNodes=1", "NumNodes=1000");
    fs::write("/lab/jobs.txt", large + &ending_now(2, 100)).unwrap();
    sh("slurm-sync --config /lab/site.toml --input /lab/jobs.txt; touch /lab/requests");
    fs::write(
        "/lab/reconcile.sh",
        "ccsync --config /lab/site.toml reconcile; ccsync --config /lab/site.toml reconcile; true",
    )
    .unwrap();
    let reading = cost(1, "sh /lab/reconcile.sh");
    assert!(sh("ccsync --config /lab/site.toml jobs --json").contains("\"gpuEfficiency\": 0.7325"));
    println!(
        "requests for series in two reconciliations: {} (target: 1)",
        sh("wc -l </lab/requests")
    );
    println!(
        "peak memory: {:.0} MB for an answer of {} MB (target: under 100 MB)",
        reading.megabytes,
        plots().len() >> 20
    );
}
