//! Types the commands of the two start pages, with the real cc-backend and the real collector.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster, eventually, node, pool, rig, sh, try_sh, wait_for};

const SERVER: &str = "https://cockpit.example.org:8443";

/// The page's blocks of shell commands, with the rig's one host and its cluster's name.
fn blocks_of(page: &str) -> Vec<String> {
    let text = rig::read(&format!("/project/docs/{page}"));
    let blocks = text
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    blocks
        .map(|block| {
            block
                .replace("n01,g01", "node01")
                .replace("SUBCLUSTER", "*")
        })
        .collect()
}

/// One machine plays all parts. It has no package, no systemd and no clush.
fn prepare() {
    pool::mount_sys();
    sh(
        r#"ccsync manuals /lab/share; mv /opt/ccsync /lab/built; mkdir -p /root/work
        echo '127.0.0.1 cockpit.example.org' >>/etc/hosts
        install "${CC_BACKEND:?}" /usr/bin/cc-backend
        install "${CC_COLLECTOR:?}" /usr/bin/cc-metric-collector
        install /project/tests/rigs/systemctl.sh /usr/bin/systemctl
        printf '#!/bin/sh\nshift 2; exec "$@"\n' >/usr/bin/clush
        printf '#!/bin/sh\ncd /project; BUILT=/lab/built SHARE=/lab/share scripts/install.sh "" /usr /etc\n' >/usr/bin/apt
        chmod 755 /usr/bin/clush /usr/bin/apt"#,
    );
}

fn as_root(block: &str) -> String {
    sh(&format!("cd /root/work\n{block}"))
}

fn set_up_the_server(block: &str) {
    as_root(block);
    as_root("cp -r /srv/cockpit/for-ccsync .");
}

#[allow(deprecated, reason = "the product uses the same provider")]
fn request(method: &str, path: &str, token: &str, body: &Value) -> (u16, String) {
    let roots =
        ureq::tls::Certificate::from_pem(&fs::read("/etc/ccsync/cockpit.pem").unwrap()).unwrap();
    let tls = ureq::tls::TlsConfig::builder()
        .root_certs([roots].into())
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .tls_config(tls.build());
    let request = http::Request::builder()
        .method(method)
        .uri(format!("{SERVER}{path}"));
    let request = request
        .header("X-Auth-Token", token)
        .header("Content-Type", "application/json");
    let mut answer = config
        .build()
        .new_agent()
        .run(request.body(body.to_string()).unwrap())
        .unwrap();
    (
        answer.status().as_u16(),
        answer.body_mut().read_to_string().unwrap(),
    )
}

/// Alice's job has `sha1sum` in its script, and is the server's first.
fn assert_plotted_and_private(job: &str) {
    let has_data = || try_sh("ccsync check").1.contains("last jobs have metrics");
    assert!(
        (0..3).any(|_| eventually(has_data)),
        "{}",
        try_sh("ccsync check").1
    );
    println!("{}", sh("ccsync check"));
    assert!(sh(&format!("ccsync link {job}")).starts_with(SERVER));

    let bridge = rig::read("/etc/ccsync/token").trim().to_owned();
    let (_, listing) = request(
        "GET",
        "/api/jobs/?state=running&with-metadata=true",
        &bridge,
        &Value::Null,
    );
    assert!(listing.contains("sha1sum"), "{listing}");
    let record = serde_json::from_str::<Value>(&listing).unwrap()["jobs"][0].take();
    let row = &record["id"];
    let (_, plots) = request(
        "POST",
        &format!("/api/jobs/{row}"),
        &bridge,
        &json!(["cpu_user"]),
    );
    let series =
        serde_json::from_str::<Value>(&plots).unwrap()["Data"][0]["metric"]["series"].take();
    assert!(series[0]["statistics"]["max"].as_f64().is_some(), "{plots}");

    let settings: Value =
        serde_json::from_str(&rig::read("/etc/cc-metric-collector/collector.json")).unwrap();
    let of_a_node = settings["sinks"]["cockpit"]["jwt"].as_str().unwrap();
    let of_bob = sh(
        "runuser -u bob -- sh -ec 'cd; cc-backend -init; cc-backend -add-user ccsync-bridge:api:x; cc-backend -jwt ccsync-bridge'",
    );
    let query = json!({"query": "{ jobs { items { metaData } } }"});
    let key = json!({"jobId": record["jobId"], "cluster": record["cluster"], "startTime": record["startTime"]});
    for token in [
        of_a_node,
        of_bob
            .split_whitespace()
            .find(|word| word.starts_with("eyJ"))
            .unwrap(),
    ] {
        for (method, path, body) in [
            ("GET", "/api/jobs/?with-metadata=true".into(), &Value::Null),
            ("GET", format!("/api/jobs/{row}"), &Value::Null),
            (
                "GET",
                "/userapi/jobs/?with-metadata=true".into(),
                &Value::Null,
            ),
            ("GET", format!("/userapi/jobs/{row}"), &Value::Null),
            ("POST", "/query".into(), &query),
            ("DELETE", "/api/jobs/delete_job/".into(), &key),
            (
                "DELETE",
                format!("/api/jobs/delete_job/{row}"),
                &Value::Null,
            ),
        ] {
            let (status, answer) = request(method, &path, token, body);
            println!("{method} {path}: {status}");
            assert!(!answer.contains("sha1sum"), "{method} {path}: {answer}");
        }
    }
    assert_eq!(
        request("GET", &format!("/api/jobs/{row}"), &bridge, &Value::Null).0,
        200
    );
    let places = "/srv /etc/ccsync /etc/cc-metric-collector /var/lib/ccsync /var/lib/condor/ccsync /root /run/ccsync";
    let readable = try_sh(&format!(
        "runuser -u bob -- grep -rlsE 'eyJ|sha1sum|PRIVATE' {places}"
    ));
    assert_eq!(readable.1, "");
}

/// Types the page up to the first job, and returns the command that submits it. `flags` go to `cockpit-config`.
pub fn set_up_slurm(flags: &str) -> String {
    prepare();
    cluster::start("one-node", "TaskPlugin=task/affinity");
    let [
        server,
        ccsync,
        files,
        start_server,
        start_collector,
        first_job,
    ] = blocks_of("start-slurm.md").try_into().unwrap();
    set_up_the_server(&server);
    for block in [
        ccsync,
        with_flags(&files, flags),
        start_server.replace("mycluster", "lab"),
        start_collector,
    ] {
        as_root(&block);
    }
    let [service, submit, ..] = Vec::from_iter(first_job.lines())[..] else {
        panic!()
    };
    as_root(service);
    submit.into()
}

/// The same for HTCondor.
pub fn set_up_htcondor(flags: &str) -> String {
    prepare();
    node::confine_to_two_processors();
    let [
        server,
        ccsync,
        idtoken,
        execute,
        files,
        start_server,
        start_collector,
        first_job,
    ] = blocks_of("start-htcondor.md").try_into().unwrap();
    set_up_the_server(&server);
    pool::start("MACHINE_RESOURCE_INVENTORY_GPUs =\nMACHINE_RESOURCE_GPUs = 0");
    as_root(&ccsync);
    // This pool needs no IDTOKEN. `condor_tokens` runs that command in one that does.
    assert!(rig::read("/project/docs/htcondor.md").contains(&idtoken));
    as_root(&execute);
    wait_for("the startd", || {
        try_sh("condor_status -af CpuIdsArePinned").1 == "starter"
    });
    for block in [with_flags(&files, flags), start_server, start_collector] {
        as_root(&block);
    }
    let [restart, wait, submit, ..] = Vec::from_iter(first_job.lines())[..] else {
        panic!()
    };
    as_root(restart);
    as_root(wait);
    wait_for("the courier", || {
        try_sh("ccsync status").1.contains("alive")
    });
    submit.into()
}

fn with_flags(block: &str, flags: &str) -> String {
    block.replace(
        "cockpit-config probes",
        &format!("cockpit-config {flags} probes"),
    )
}

#[test]
#[ignore = "it needs the real programs that CC_BACKEND and CC_COLLECTOR name"]
fn for_slurm() {
    rig::inside(|| {
        let submit = set_up_slurm("");
        let job = sh(&format!("cd /lab; runuser -u alice -- {submit}"));
        assert_plotted_and_private(job.split(' ').next_back().unwrap());
    });
}

#[test]
#[ignore = "it needs the real programs that CC_BACKEND and CC_COLLECTOR name"]
fn for_htcondor() {
    rig::inside(|| {
        let submit = set_up_htcondor("");
        sh(&format!("cd /lab; runuser -u alice -- {submit}"));
        assert_plotted_and_private("1.0");
    });
}
