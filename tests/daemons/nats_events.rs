//! Events for the other consumers of a real broker.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    cluster::{self, submit, wait_until},
    http,
    model::{Event, Version::V15},
    nats::{self, Broker, Consumer},
    now, pause, pool,
    receiver::{Fault, Receiver},
    rig,
    saved::gpu_job,
    sh, try_sh, wait_for,
};

/// Those of the body and of the objects in it.
fn keys(body: &Value) -> Vec<String> {
    let of = |object: &Value, prefix: &str| {
        Vec::from_iter(
            object
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| format!("{prefix}{key}")),
        )
    };
    [
        of(body, ""),
        of(&body["metaData"], "metaData."),
        of(&body["resources"][0], "resources."),
    ]
    .concat()
}

#[test]
fn slurm_events_have_the_adapters_form_and_outlast_either_outage() {
    rig::inside(|| {
        let broker = Broker::start("");
        let consumer = Consumer::of("jobs");
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "");
        cluster::configure(
            &receiver,
            &format!("nats_url = '{}'\ntimeout = 300", nats::URL),
        );
        let sync = cluster::start_sync();
        let job = submit("-p gpu --gres=gpu:1", "3");
        consumer.wait_for(&["start_job 1", "stop_job 1"]);

        let captured = rig::read("/project/tests/samples/adapter-events.txt");
        let theirs = Vec::from_iter(captured.lines().filter_map(Event::parse));
        assert_eq!(theirs.len(), 2);
        for ((ours, theirs), time) in consumer
            .events()
            .iter()
            .zip(theirs)
            .zip(["StartTime", "EndTime"])
        {
            assert_eq!(
                (&ours.measurement, &ours.tags),
                (&theirs.measurement, &theirs.tags)
            );
            assert_eq!(ours.nanoseconds, cluster::time(job, time) * 1_000_000_000);
            for key in keys(&theirs.body) {
                assert!(keys(&ours.body).contains(&key), "{key}");
            }
        }
        assert_eq!(
            consumer.events()[0].body["resources"],
            json!([cluster::node("g01", 0..1, &[0])])
        );

        receiver.set_fault(Fault::Hangs);
        submit("", "0");
        consumer.wait_for(&["start_job 1", "stop_job 1", "start_job 2", "stop_job 2"]);
        receiver.set_fault(Fault::None);

        wait_for("an empty queue of events", || {
            try_sh("ccsync status --json")
                .1
                .contains("\"waitingEvents\": 0")
        });
        drop(broker);
        submit("", "never");
        assert_eq!(receiver.ended_jobs(3).len(), 3);
        wait_for("a problem", || {
            try_sh("ccsync status")
                .1
                .contains("PROBLEM events: no answer from the NATS broker")
        });
        assert!(
            try_sh("ccsync check")
                .1
                .contains("that the broker is running")
        );
        cluster::kill(sync);

        let _broker = Broker::start("");
        let consumer = Consumer::of("jobs");
        let sync = cluster::start_sync();
        consumer.wait_for(&["start_job 3", "stop_job 3"]);
        cluster::kill(sync);
    });
}

#[test]
fn a_backfill_and_a_resend_are_no_events() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let consumer = Consumer::of("jobs");
        let receiver = Receiver::start(V15);
        cluster::start("accounting", "MinJobAge=2");
        submit("", "0");
        wait_for("Slurm to forget", || sh("squeue -ah -t all").is_empty());
        cluster::configure(&receiver, &format!("nats_url = '{}'", nats::URL));
        sh("ccsync backfill --since 1h");
        cluster::configure(
            &receiver,
            &format!("nats_url = '{}'\njob_name = 'new'", nats::URL),
        );
        sh("ccsync resend --yes");
        wait_until(submit("", "600"), "RUNNING");
        sh("slurm-sync --once");
        consumer.wait_for(&["start_job 2"]);
        receiver.wait_for_table(&["jobName"], json!([["new"], ["new"]]));
    });
}

#[test]
fn htcondor_events_come_from_the_courier() {
    rig::inside(|| {
        let _broker = Broker::start(
            "no_auth_user: reader\nauthorization { users: [{user: reader, password: x}, {user: bridge, password: hush1234}] }",
        );
        let consumer = Consumer::of("site.jobs");
        let receiver = Receiver::start(V15);
        fs::write("/lab/password", "\u{feff}hush1234\r\n").unwrap();
        let nats = "CCSYNC_NATS_URL = 127.0.0.1\nCCSYNC_NATS_SUBJECT = site.jobs\nCCSYNC_NATS_USER = bridge\nCCSYNC_NATS_PASSWORD_FILE = /lab/password";
        pool::start(&format!(
            "{}{nats}\nCCSYNC_LOG_LEVEL = debug",
            pool::knobs(&receiver)
        ));
        pool::submit("arguments = 0; request_gpus = 1");
        consumer.wait_for(&["start_job 4294967297", "stop_job 4294967297"]);
        let events = consumer.events();
        assert_eq!(
            events[0].body["resources"][0]["accelerators"],
            json!(["00000000:40:00.0"])
        );
        assert_eq!(events[1].tags["partition"], "main");
        assert!(sh("ccsync check").contains("the broker takes events on site.jobs"));
        pause(1.0);
        assert_eq!(
            try_sh("grep -rl hush1234 /lab/log /var/lib/condor/ccsync").1,
            ""
        );
    });
}

/// Sends the events of the saved output, and returns the exit code and the log.
fn publish_with(lines: &str) -> (i32, String) {
    sh("rm -rf /lab/state");
    fs::write(
        "/lab/nats.toml",
        format!("state_dir = 'state'\ncluster = 'lab'\ntimeout = 5\n{lines}"),
    )
    .unwrap();
    let (code, _, log) =
        try_sh("slurm-sync -v --config /lab/nats.toml --input /project/examples/scontrol.txt");
    let waiting = try_sh("ccsync status --json --config /lab/nats.toml")
        .1
        .contains("\"waitingEvents\": 1");
    assert_eq!(waiting, code == 69, "{log}");
    (code, log)
}

/// A JWT as `nsc` makes it.
fn jwt(issuer: &nkeys::KeyPair, subject: &nkeys::KeyPair, nats: Value) -> String {
    use base64::prelude::*;
    let claims = json!({"jti": "x", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap())
    )
}

#[test]
fn each_way_to_log_in_works_and_a_refusal_loses_no_event() {
    rig::inside(|| {
        let [operator, account, user] = [
            nkeys::KeyPair::new_operator(),
            nkeys::KeyPair::new_account(),
            nkeys::KeyPair::new_user(),
        ];
        let seed = user.seed().unwrap();
        let user_jwt = jwt(
            &account,
            &user,
            json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}),
        );
        let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1});
        let operated = format!(
            "operator: {}\nresolver: MEMORY\nresolver_preload: {{ {}: {} }}",
            jwt(
                &operator,
                &operator,
                json!({"type": "operator", "version": 2})
            ),
            account.public_key(),
            jwt(
                &operator,
                &account,
                json!({"type": "account", "version": 2, "limits": limits})
            )
        );
        let (certificate, key, _) = http::self_signed(&["127.0.0.1"], 2100);
        let client = rcgen::generate_simple_self_signed(["bridge".to_owned()]).unwrap();
        for (name, content) in [
            ("password", "hush1234".to_owned()),
            ("seed", format!("{seed}\r\n")),
            (
                "creds",
                format!(
                    "-----BEGIN NATS USER JWT-----\n{user_jwt}\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
                ),
            ),
            ("broker.pem", certificate),
            ("broker.key", key),
            ("client.pem", client.cert.pem()),
            ("client.key", client.signing_key.serialize_pem()),
        ] {
            fs::write(format!("/lab/{name}"), content).unwrap();
        }

        let password = "nats_user = 'bridge'\nnats_password_file = 'password'";
        let only = |subject| {
            format!(
                "authorization {{ users: [{{user: bridge, password: hush1234, permissions: {{publish: {subject}, subscribe: {{deny: \">\"}}}}}}] }}"
            )
        };
        let tls = "tls { cert_file: /lab/broker.pem, key_file: /lab/broker.key, ca_file: /lab/client.pem, verify: true }";
        for (broker, wrong, right) in [
            (only("jobs"), "nats_user = 'bridge'", password),
            (
                only("jobs"),
                &*format!("{password}\nnats_subject = 'other'"),
                password,
            ),
            (
                format!(
                    "authorization {{ users: [{{nkey: {}}}] }}",
                    user.public_key()
                ),
                "nats_nkey_file = 'password'",
                "nats_nkey_file = 'seed'",
            ),
            (
                operated,
                "nats_credentials_file = 'seed'",
                "nats_credentials_file = 'creds'",
            ),
            (
                tls.into(),
                "ca_file = 'broker.pem'",
                "ca_file = 'broker.pem'\nclient_certificate = 'client.pem'\nclient_key = 'client.key'",
            ),
        ] {
            let _broker = Broker::start(&broker);
            for (lines, expected) in [(wrong, 69), (right, 0)] {
                let (code, log) = publish_with(&format!("nats_url = '{}'\n{lines}", nats::URL));
                assert!(
                    code == expected && !log.contains("hush1234") && !log.contains(&seed),
                    "{lines}: {code} {log}"
                );
            }
        }

        let _plain = Broker::start("");
        assert_eq!(
            publish_with("nats_url = 'tls://127.0.0.1'\nca_file = 'broker.pem'").0,
            69
        );
    });
}

#[test]
fn no_consumer_hears_a_start_after_its_successors_or_of_a_finished_job_again() {
    rig::inside(|| {
        let _broker = Broker::start("");
        let consumer = Consumer::of("jobs");
        let receiver = Receiver::start(V15);
        cluster::configure(
            &receiver,
            &format!("nats_url = '{}'\ncluster = 'lab'", nats::URL),
        );
        let record = |jobs: &[(u32, &str, i64)]| {
            let text = jobs
                .iter()
                .map(|&(id, state, began)| gpu_job(id, state, began));
            fs::write("/lab/jobs.txt", String::from_iter(text)).unwrap();
            sh("slurm-sync --cluster lab --input /lab/jobs.txt");
        };
        // A run that ended before the ledger began gets no events.
        let began = now();
        // Listed in the wrong order, and all on the same cores.
        record(&[(3, "RUNNING", began + 1400), (1, "COMPLETED", began)]);
        record(&[(3, "RUNNING", began + 1400), (2, "COMPLETED", began + 700)]);
        let heard = ["start_job 1", "stop_job 1", "start_job 3", "stop_job 2"];
        consumer.wait_for(&heard);

        let lost = json!({"jobId": 1, "cluster": "lab", "startTime": began});
        assert_eq!(receiver.call("DELETE", "jobs/delete_job/", &lost).0, 200);
        sh("ccsync resend --yes");
        record(&[(3, "RUNNING", began + 1400), (1, "COMPLETED", began)]);
        assert_eq!(consumer.live(), heard);
    });
}
