//! `cockpit-config` on a site whose nodes differ, or are unusual.

use std::{env, fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    self,
    backend::Backend,
    http::{self, Request},
    probes::{
        self, MadeUpNode, NO_SERVER, node, nodes_by_subcluster, probe, probe_with, read,
        site_with_nodes,
    },
    saved::Site,
};

const CCSYNC: &str = env!("CARGO_BIN_EXE_ccsync");
const AMD_CARD: &str = "gpu=0000:c1:00.0/amd/MI210";

/// Returns the warnings.
fn configure(site: &Site, probes: &str) -> String {
    let (code, _, warnings) =
        probes::configure(site, probes, "--collector-url https://cockpit.test");
    assert_eq!(code, 0, "{warnings}");
    warnings
}

fn subcluster(site: &Site, position: usize) -> Value {
    read(site, "cluster.json")["subClusters"][position].take()
}

fn gpu_collectors(site: &Site, file: &str) -> Vec<&'static str> {
    let collectors = read(site, file)["collectors"].take();
    let names = ["nvidia", "rocm_smi"].into_iter();
    names.filter(|name| collectors[name].is_object()).collect()
}

fn metric(site: &Site, name: &str) -> Value {
    let cluster = read(site, "cluster.json");
    let mut all = cluster["metricConfig"].as_array().unwrap().iter();
    all.find(|metric| metric["name"] == name).unwrap().clone()
}

#[test]
fn other_models_get_other_subclusters_unless_the_site_has_joined_them() {
    let site = site_with_nodes(
        NO_SERVER,
        &[node("g1", 4, 1), node("g2", 4, 1), node("g3", 4, 1)],
    );
    let card = |host, model| probe_with(host, &format!("gpu=0000:3b:00.0/nvidia/{model}"));
    let probes = card("g1", "A30")
        + &card("g2", "L40S")
        + &card("g3", "A30").replace("Some_CPU", "Then_CPU");
    configure(&site, &probes);
    assert_eq!(
        nodes_by_subcluster(&site),
        json!([["c4g1", "g1"], ["c4g1-2", "g2"], ["c4g1-3", "g3"]])
    );
    assert_eq!(
        subcluster(&site, 1)["topology"]["accelerators"][0]["model"],
        "L40S"
    );
    assert_eq!(subcluster(&site, 2)["processorType"], "Then CPU");

    let mut joined = subcluster(&site, 0);
    joined["nodes"] = "g[1-3]".into();
    site.write(
        "cluster.json",
        &json!({"subClusters": [joined]}).to_string(),
    );
    let warnings = configure(&site, &probes);
    assert!(warnings.contains("Some CPU with L40S in g2"), "{warnings}");
    assert_eq!(nodes_by_subcluster(&site), json!([["c4g1", "g[1-3]"]]));
}

#[test]
fn a_card_that_no_job_gets_is_named_and_left_out() {
    let cards = |model| format!("gpu=0000:02:00.0/nvidia/{model} gpu=0000:42:00.0/nvidia/A100");
    let slurms = " device=0000:42:00.0,/dev/nvidia1 gres=gpu,/dev/nvidia1";
    for (fields, expected) in [
        (cards("NVIDIA_DGX_Display"), &["00000000:42:00.0"][..]),
        (cards("T400") + slurms, &["00000000:42:00.0"]),
        (cards("T400"), &["00000000:02:00.0", "00000000:42:00.0"]),
    ] {
        let site = site_with_nodes(NO_SERVER, &[node("g1", 4, 1)]);
        let warnings = configure(&site, &probe_with("g1", &fields));
        assert!(
            warnings.contains("on g1, the probe has 2 GPUs, and the scheduler 1"),
            "{warnings}"
        );
        let all = subcluster(&site, 0)["topology"]["accelerators"].take();
        let ids = all
            .as_array()
            .unwrap()
            .iter()
            .map(|gpu| gpu["id"].as_str().unwrap());
        assert_eq!(Vec::from_iter(ids), expected);
    }
}

#[test]
fn slurm_may_leave_the_e_cores_out() {
    let shape = "NodeName=w1 CoresPerSocket=2 CPUTot=8 Sockets=2 State=IDLE ThreadsPerCore=2\n";
    let site = site_with_nodes(NO_SERVER, &[shape.into()]);
    configure(&site, &probe_with("w1", "cpu=8/0/0/8 cpu=9/1/1/9"));
    assert_eq!(subcluster(&site, 0)["topology"]["node"][9], 9);
    assert_eq!(metric(&site, "cpu_load")["peak"], 8);
}

#[test]
fn the_probe_names_a_processor_without_a_model_name() {
    for (cpuinfo, lscpu, name) in [
        (
            "CPU part\t: 0xd4f\n",
            "Model name:    Neoverse-V2",
            "Neoverse-V2",
        ),
        ("cpu\t\t: POWER9\n", "", "POWER9"),
        ("CPU part\t: 0xd4f\n", "Model name:    -", "aarch64"),
    ] {
        let site = site_with_nodes(NO_SERVER, &["NodeName=n1 CPUTot=1 State=IDLE\n".into()]);
        let node = MadeUpNode::new(&site.0.path().join("node"));
        node.write("proc/cpuinfo", cpuinfo);
        node.add_program("lscpu", &format!("echo '{lscpu}'"));
        node.add_program(
            "uname",
            "if [ $1 = -m ]; then echo aarch64; else echo n1; fi",
        );
        configure(&site, &node.probe(CCSYNC, "n1"));
        assert_eq!(subcluster(&site, 0)["processorType"], name);
    }
}

#[test]
fn a_probe_is_read_from_inside_ansibles_json() {
    let line = probe("n1", 4, 0);
    let answer =
        json!({"rc": 0, "stdout": line.replace('\n', "\r\n"), "stdout_lines": [line.trim()]});
    for saved in [
        format!("n1 | CHANGED => {answer:#}"),
        format!("n1 | CHANGED => {answer}"),
    ] {
        let site = site_with_nodes(NO_SERVER, &[node("n1", 4, 0)]);
        configure(&site, &saved);
        assert_eq!(nodes_by_subcluster(&site), json!([["c4", "n1"]]));
    }
}

fn mixed_site(url: &str) -> (Site, String) {
    let nodes = [
        node("small", 4, 0),
        node("large", 16, 0),
        node("amd", 4, 1),
        node("nvidia", 4, 2),
    ];
    let probes = probe("small", 4, 0)
        + &probe("large", 16, 0).replace("memory=64", "memory=96")
        + &probe_with("amd", AMD_CARD)
        + &probe("nvidia", 4, 2);
    (site_with_nodes(url, &nodes), probes)
}

#[test]
fn only_nodes_with_rocm_get_the_collector_for_amd() {
    let (site, probes) = mixed_site(NO_SERVER);
    configure(&site, &probes);
    assert_eq!(gpu_collectors(&site, "collector-c4.json"), [""; 0]);
    assert_eq!(gpu_collectors(&site, "collector-c4g1.json"), ["rocm_smi"]);
    assert_eq!(gpu_collectors(&site, "collector-c4g2.json"), ["nvidia"]);
    assert_eq!(gpu_collectors(&site, "collector.json"), ["nvidia"]);

    let site = site_with_nodes(
        NO_SERVER,
        &["NodeName=amd CPUTot=1 Gres=gpu:1 State=IDLE\n".into()],
    );
    let node = MadeUpNode::new(&site.0.path().join("node"));
    node.add_amd("0000:c1:00.0", "renderD128");
    for program in ["ldconfig", "slurmd"] {
        node.add_program(program, "true");
    }
    node.add_program("uname", "echo amd");
    let warnings = configure(&site, &node.probe(CCSYNC, "amd"));
    assert!(
        warnings.contains("crash the collector on amd"),
        "{warnings}"
    );
    assert_eq!(gpu_collectors(&site, "collector-c1g1.json"), [""; 0]);

    node.add_program("ldconfig", "echo librocm_smi64.so");
    configure(&site, &node.probe(CCSYNC, "amd"));
    assert_eq!(gpu_collectors(&site, "collector-c1g1.json"), ["rocm_smi"]);
}

#[test]
fn each_subcluster_gets_its_own_thresholds_and_the_sites_stay() {
    let (site, probes) = mixed_site(NO_SERVER);
    configure(&site, &probes);
    let of_small_nodes = json!({"name": "c4", "peak": 8, "normal": 8, "caution": 0, "alert": 0});
    assert_eq!(metric(&site, "cpu_load")["peak"], 32);
    assert_eq!(metric(&site, "cpu_load")["subClusters"][0], of_small_nodes);
    assert_eq!(
        metric(&site, "mem_used")["subClusters"][0],
        json!({"name": "c4", "peak": 64, "normal": 32, "caution": 57, "alert": 64, "lowerIsBetter": true})
    );

    // As 0.3 has written it.
    let mut cluster = read(&site, "cluster.json");
    cluster["metricConfig"][1]
        .as_object_mut()
        .unwrap()
        .remove("subClusters");
    site.write("cluster.json", &cluster.to_string());
    configure(&site, &probes);
    assert_eq!(metric(&site, "cpu_load")["subClusters"][0], of_small_nodes);

    cluster["metricConfig"][1]["caution"] = 5.into();
    site.write("cluster.json", &cluster.to_string());
    let warnings = configure(&site, &probes);
    assert_eq!(read(&site, "cluster.json"), cluster);
    assert!(warnings.contains("subcluster c4 has 8 CPUs"), "{warnings}");
}

/// The server's shipped job classes if `CC_JOB_CLASSES` names their directory, or else a rule like its `lowload`.
fn switch_job_classes_on(backend: &Backend) {
    let classes = backend.directory.path().join("var/tagger/jobclasses");
    if let Some(shipped) = env::var_os("CC_JOB_CLASSES") {
        support::output(Command::new("cp").arg("-rT").arg(shipped).arg(classes));
        return;
    }
    let class = json!({
        "name": "Low load", "tag": "lowload", "parameters": [], "metrics": ["cpu_load"], "requirements": [],
        "variables": [], "rule": "cpu_load.avg < cpu_load.limits.peak * 0.85", "hint": "The load was low.",
    });
    fs::write(classes.join("lowload.json"), class.to_string()).unwrap();
}

fn call(backend: &Backend, method: &str, path: &str, body: String) -> (u16, String) {
    let request = Request {
        method: method.into(),
        path: path.into(),
        token: support::token::good(),
        body: body.into(),
    };
    let url = format!("http://{}", backend.address);
    http::send(&http::agent(), &url, &request).unwrap_or_else(|| panic!("{}", backend.log()))
}

fn post(backend: &Backend, path: &str, body: String) {
    let (status, answer) = call(backend, "POST", path, body);
    assert!(status < 300, "{path}: {answer}");
}

/// The listing fails while the server writes a job's archive, and then counts as empty.
fn jobs_with_low_load(backend: &Backend) -> Vec<Value> {
    let (_, answer) = call(backend, "GET", "/api/jobs/", String::new());
    let listing: Value = serde_json::from_str(&answer).unwrap();
    let jobs = listing["jobs"].as_array().into_iter().flatten();
    let tagged = jobs.filter(|job| job["tags"].to_string().contains("lowload"));
    tagged.map(|job| job["jobId"].clone()).collect()
}

/// A job of twenty minutes that has the whole node.
fn run_job(backend: &Backend, id: u32, host: &str, load: u32) {
    let start = support::now() - 1500;
    let sample =
        |time| format!("cpu_load,cluster=lab,hostname={host},type=node value={load} {time}\n");
    let samples = (start..start + 1400).step_by(60).map(sample);
    post(backend, "/api/write?cluster=lab", samples.collect());
    let key = json!({"jobId": id, "cluster": "lab", "startTime": start});
    // The server crashes when it classifies a job without metaData.
    let job = json!({"metaData": {"jobName": "solve"}, "user": "ann", "project": "bio", "numNodes": 1, "shared": "none", "resources": [{"hostname": host}], "tags": [{"type": "test", "name": "test", "scope": "global"}]});
    post(
        backend,
        "/api/jobs/start_job/",
        support::merged(job, &key).to_string(),
    );
    let stop = json!({"stopTime": start + 1200, "jobState": "completed"});
    post(
        backend,
        "/api/jobs/stop_job/",
        support::merged(stop, &key).to_string(),
    );
}

#[test]
#[ignore = "it needs the real programs that CC_BACKEND and CC_COLLECTOR name"]
fn the_real_programs_take_a_mixed_sites_files_and_tag_no_busy_job() {
    let mut backend = Backend::from_environment().expect("CC_BACKEND");
    let url = format!("http://{}", backend.address);
    let (site, probes) = mixed_site(&url);
    site.edit_config(
        "cluster =",
        "collector_token_file = 'collectors'\ncluster =",
    );
    site.write(
        "collectors",
        &support::token::with(&["api", "user"], 86_400),
    );
    let (code, _, warnings) = probes::configure(&site, &probes, &format!("--collector-url {url}"));
    assert_eq!(code, 0, "{warnings}");
    backend.kill();
    let servers_file = backend
        .directory
        .path()
        .join("var/job-archive/lab/cluster.json");
    fs::copy(site.0.path().join("cluster.json"), servers_file).unwrap();
    switch_job_classes_on(&backend);
    backend.start();

    for file in ["collector.json", "collector-c4.json", "collector-c4g2.json"] {
        // With -once, the collector still waits for one interval.
        let mut settings = read(&site, file);
        settings["main"]["interval"] = "2s".into();
        let hurried = site.write("hurried.json", &settings.to_string());
        let mut collector = Command::new(env::var_os("CC_COLLECTOR").expect("CC_COLLECTOR"));
        support::output(collector.args(["-once", "-config"]).arg(hurried));
    }

    // The server classifies in this order, so the tag of the second shows that the first is done.
    run_job(&backend, 1, "small", 8);
    run_job(&backend, 2, "large", 8);
    let mut tagged = Vec::new();
    support::wait_for("the job class", || {
        tagged = jobs_with_low_load(&backend);
        tagged.contains(&json!(2))
    });
    assert_eq!(tagged, [2]);
}
