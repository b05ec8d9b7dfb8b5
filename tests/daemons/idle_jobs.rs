//! Real jobs of both schedulers, with fed GPU series. They must outlast a window, which takes minutes.

use std::{env, fs, ops::Range, process::Command};

use serde_json::{Value, json};

use crate::support::{
    cluster, json_list, model::Version::V15, now, pause, pool, receiver::Receiver, rig, sh, token,
    try_sh, wait_for,
};

const WINDOW: i64 = 120;
const MAIL_SERVER: &str = "127.0.0.1:2525";

fn wait_until(time: i64) {
    pause((time - now()).max(0) as f64);
}

/// The load of each card of a job, until a minute has passed and from then on.
fn loads(name: &str) -> [[u32; 2]; 2] {
    match name {
        "stalls" => [[90, 90], [0, 0]],
        "one-of-two" => [[90, 0], [90, 0]],
        "unmeasured" => [[0, 0], [0, 0]],
        _ => [[90, 90], [90, 90]],
    }
}

fn feed_host(receiver: &Receiver, host: &str, times: Range<i64>) {
    let mut cards = [[0; 2]; 4];
    for job in receiver
        .listing()
        .iter()
        .filter(|job| job["resources"][0]["hostname"] == host)
    {
        let [at_first, later] = loads(job["metaData"]["jobName"].as_str().unwrap());
        for (at, id) in job["resources"][0]["accelerators"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
        {
            let card: usize = id.as_str().unwrap()[10..11].parse().unwrap();
            cards[card] = [at_first[at], later[at]];
        }
    }
    for (card, [at_first, later]) in cards.into_iter().enumerate() {
        let id = format!("00000000:4{card}:00.0");
        receiver.feed(host, &id, at_first, times.start..times.start + 1);
        receiver.feed(host, &id, later, times.start + 60..times.end);
    }
}

fn idle_now() -> Value {
    let jobs = json_list(&sh("ccsync --scheduler slurm waste --running --json"));
    let mut names = Vec::from_iter(jobs.iter().map(|job| json!([job["name"], job["idleGpus"]])));
    names.sort_by_key(Value::to_string);
    names.into()
}

#[test]
#[ignore = "it takes seven minutes, and needs Postfix's smtp-sink, which SMTP_SINK names"]
fn exactly_the_idle_jobs_are_listed_and_mailed() {
    rig::inside(|| {
        let receiver = Receiver::start(V15);
        sh("install -d -o nobody /lab/mail");
        let mut post = Command::new(env::var("SMTP_SINK").unwrap())
            .args(["-u", "nobody", "-d", "/lab/mail/%M.", MAIL_SERVER, "10"])
            .spawn()
            .unwrap();
        fs::write("/lab/watch", token::watch()).unwrap();
        cluster::start("plain", "");
        cluster::configure(
            &receiver,
            &format!(
                "watch_token_file = '/lab/watch'\nidle_window = {WINDOW}\nmail_from = 'hpc@x.org'\nmail_domain = 'x.org'\nmail_relay = 'smtp://{MAIL_SERVER}'"
            ),
        );
        pool::start(&format!(
            "{}CCSYNC_WATCH_TOKEN_FILE = /lab/watch\nCCSYNC_IDLE_WINDOW = {WINDOW}\nCCSYNC_MAIL_FROM = hpc@x.org\nCCSYNC_MAIL_RELAY = smtp://{MAIL_SERVER}\nEMAIL_DOMAIN = pool.org",
            pool::knobs(&receiver)
        ));
        let sync = cluster::start_sync();
        let jobs = [
            ("busy", 1),
            ("stalls", 1),
            ("one-of-two", 2),
            ("unmeasured", 1),
        ];
        for ((name, gpus), node) in jobs.into_iter().zip(1..) {
            cluster::submit(
                &format!("-J {name} -p gpu -w g0{node} --gres=gpu:{gpus}"),
                "900",
            );
        }
        for (name, gpus) in &jobs[..3] {
            pool::submit(&format!(
                "arguments = 900; batch_name = {name}; request_gpus = {gpus}"
            ));
        }
        wait_for("seven records", || receiver.listing().len() == 7);

        let began = now();
        let first_look = began + 2 * WINDOW + 5;
        for host in ["g01", "g02", "g03", "node01"] {
            feed_host(&receiver, host, began..first_look);
        }
        feed_host(&receiver, "g04", began..began + 61);
        wait_until(first_look);
        let twice = json!([
            ["one-of-two", 1],
            ["one-of-two", 1],
            ["stalls", 1],
            ["stalls", 1]
        ]);
        assert_eq!(idle_now(), twice);
        println!(
            "{:?}",
            try_sh("ccsync --scheduler htcondor waste --running")
        );
        for scheduler in ["slurm", "htcondor", "slurm", "htcondor"] {
            println!(
                "{}",
                sh(&format!("ccsync --scheduler {scheduler} notify --yes"))
            );
        }
        let mails = sh("cat /lab/mail/*");
        println!("{mails}");
        assert_eq!(
            sh("cat /lab/mail/* | grep '^To:' | sort"),
            "To: alice@pool.org\nTo: alice@x.org"
        );
        assert_eq!(
            sh("cat /lab/mail/* | grep -oE '(scancel|condor_rm) [0-9.]*[0-9]' | sort -u"),
            "condor_rm 2.0\ncondor_rm 3.0\nscancel 2\nscancel 3"
        );

        // The pool has one node, so its collector dies last.
        wait_until(first_look + WINDOW + 60);
        assert_eq!(idle_now(), json!([]));
        cluster::kill(sync);
        post.kill().unwrap();
        post.wait().unwrap();
    });
}
