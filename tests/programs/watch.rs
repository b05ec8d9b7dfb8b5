//! `waste --running` and `notify`, against the stand-in or a real server.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{
    json_list,
    model::Version::V15,
    now,
    receiver::Receiver,
    saved::{Site, gpu_job},
    smtp::MailServer,
    token, wait_for,
};

/// Job 6 is suspended.
const SQUEUE: &str = "#!/bin/sh\n[ $1 = --version ] && echo slurm 24.11.5 || echo '6|'\n";

struct Watched {
    site: Site,
    post: MailServer,
    _receiver: Receiver,
}

fn executable(site: &Site, name: &str, text: &str) {
    fs::set_permissions(site.write(name, text), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Job N runs on node g0N with GPUs 1 and 2, and has run for half an hour.
fn cluster(settings: &str) -> Watched {
    let (receiver, post) = (Receiver::exactly(V15), MailServer::start());
    let map = fs::canonicalize("../../examples/gpu-map.json").unwrap();
    let usual = format!(
        "gpu_map = '{}'\nslurm_bin_dir = '.'\nwatch_token_file = 'watch'\nidle_window = 600\nmail_domain = 'x.org'\nmail_relay = '{}'",
        map.display(),
        post.url
    );
    let site = Site::new(&receiver.url, &format!("{usual}\n{settings}"));
    site.write("watch", &token::watch());
    executable(&site, "squeue", SQUEUE);
    let (began, now) = (now() - 1800, now());
    let feed = |host, loads: [u32; 4], times: std::ops::Range<i64>| {
        for (card, load) in loads.into_iter().enumerate() {
            receiver.feed(host, &format!("00000000:4{card}:00.0"), load, times.clone());
        }
    };
    feed("g01", [0, 90, 90, 0], began..now + 300);
    feed("g02", [0, 90, 90, 0], began..began + 600);
    feed("g02", [0; 4], began + 600..now + 300);
    feed("g03", [0, 90, 0, 0], began..now + 300);
    feed("g04", [0; 4], began..now - 400);
    feed("g06", [0; 4], began..now + 300);
    // The server would show the idle GPU 3 under the name of GPU 2.
    for (card, load) in [(1, 90), (2, 90), (3, 0)] {
        receiver.feed(
            "g07",
            &format!("00000000:4{card}:00.0"),
            load,
            began..now + 300,
        );
    }
    let job = |id: u32| {
        gpu_job(id, "RUNNING", began)
            .replace("g01", &format!("g0{id}"))
            .replace("gpu:1(IDX:1)", "gpu:2(IDX:1-2)")
    };
    let jobs = [1, 2, 3, 4, 6, 7].map(job).concat().replace(
        "JobId=2 JobName=train",
        "JobId=2 JobName=a\x1b[2J\rBcc: e@x.org",
    );
    assert_eq!(site.sync_text(&jobs).0, 0);
    wait_for("the server's commit", || receiver.listing().len() == 6);
    Watched {
        site,
        post,
        _receiver: receiver,
    }
}

#[test]
fn only_jobs_that_were_measured_idle_are_listed() {
    let Watched { site, .. } = &cluster("");
    let (code, output, remarks) = site.ccsync("waste --running --json");
    let listed = Value::from_iter(
        json_list(&output)
            .iter()
            .map(|job| json!([job["id"], job["user"], job["idleGpus"]])),
    );
    assert_eq!(
        (code, listed),
        (0, json!([["2", "ann", 2], ["3", "ann", 1]])),
        "{remarks}"
    );
    assert!(
        remarks.contains("(4), because its metrics have gaps")
            && remarks.contains("(7), because the server has series for only some"),
        "{remarks}"
    );
    assert_eq!(site.ccsync("waste --running --json --user bob").1, "[]");
    assert!(
        site.ccsync("waste --running --csv")
            .1
            .starts_with("id,user,idleGpus,idleCores")
    );

    let story = site.ccsync("explain 3").1;
    assert!(
        story.contains("90% on g03/00000000:41:00.0, 0% on g03/00000000:42:00.0")
            && story.contains("flags it as idle"),
        "{story}"
    );
    assert!(
        site.ccsync("explain 6")
            .1
            .contains("does not flag it as idle, because it is suspended")
    );
    let gpus = json_list(&site.ccsync("gpus --json").1);
    assert_eq!(
        json!([gpus[0]["host"], gpus[0]["load"]]),
        json!(["g01", 0.9])
    );

    site.edit_config("idle_window = 600", "idle_window = 3600");
    assert!(
        site.ccsync("waste --running")
            .1
            .contains("Too young to be judged: 6 jobs")
    );
    site.edit_config("idle_window = 3600", "idle_window = 600");

    site.write("watch", &token::good());
    assert!(site.ccsync("waste --running").2.contains("support staff"));
    site.edit_config("watch_token_file", "#");
    let (code, _, advice) = site.ccsync("waste --running");
    assert!(code == 78 && advice.contains("-jwt"), "{advice}");
}

#[test]
fn a_user_gets_one_mail_once_and_a_failure_loses_none() {
    let Watched { site, post, .. } =
        &cluster("mail_reply_to = 'help@x.org'\nmail_text_file = 'text'\n#mail_from = 'hpc@x.org'");
    site.write("text", "Ask in room 12.\r\n");
    assert!(
        site.ccsync("notify")
            .1
            .contains("Subject: 2 of your jobs on lab leave GPUs idle")
    );
    assert_eq!(site.ccsync("notify --yes").0, 78);
    site.edit_config("#mail_from", "mail_from");
    post.set_down(true);
    assert_eq!(site.ccsync("notify --yes").0, 1);
    post.set_down(false);
    for _ in 0..2 {
        assert_eq!(site.ccsync("notify --yes").0, 0);
    }
    let [mail] = &post.take()[..] else {
        panic!("not one mail")
    };
    for part in [
        "RCPT TO:<ann@x.org>",
        "Reply-To: help@x.org",
        "scancel 2",
        "scancel 3",
        "/monitoring/job/",
        "Ask in room 12.",
    ] {
        assert!(mail.contains(part), "{part}: {mail}");
    }
    assert!(
        !mail.contains("\nBcc") && !mail.contains('\x1b') && mail.matches("RCPT").count() == 1,
        "{mail}"
    );

    let ledger = rusqlite::Connection::open(site.0.path().join("state/ledger.sqlite")).unwrap();
    ledger
        .execute_batch("UPDATE notices SET sent_at = sent_at - 86400")
        .unwrap();
    site.ccsync("notify --yes");
    assert_eq!(post.take().len(), 1);
}

#[test]
fn a_trial_mails_only_the_administrator_and_a_command_gets_each_finding() {
    let Watched { site, post, .. } = &cluster(
        "mail_from = 'hpc@x.org'\nmail_trial_to = 'root@x.org'\nidle_command = 'hook'\nexempt_qos = 'normal'",
    );
    executable(site, "hook", "#!/bin/sh\ncat >>\"$0.log\"\n");
    assert_eq!(site.ccsync("notify --yes").1, "No mail is due.");
    site.edit_config("exempt_qos", "#");
    let recipients = "root@x.org (a trial, in place of ann@x.org)";
    assert!(
        site.ccsync("notify")
            .1
            .starts_with(&format!("To: {recipients}"))
    );
    assert!(
        site.ccsync("notify --yes")
            .1
            .starts_with(&format!("Sent to {recipients}"))
    );
    assert!(post.take()[0].starts_with("RCPT TO:<root@x.org>"));
    site.edit_config("mail_trial_to", "#");
    site.ccsync("notify --yes");
    assert!(post.take()[0].starts_with("RCPT TO:<ann@x.org>"));
    let findings = fs::read_to_string(site.0.path().join("hook.log")).unwrap();
    let ids = findings
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].take());
    assert_eq!(Value::from_iter(ids), json!(["2", "3"]));
}

#[test]
fn a_failed_report_leaves_the_earlier_page() {
    let site = Site::new("http://127.0.0.1:1", "");
    let page = site.write("page.html", "last month");
    assert_eq!(
        site.ccsync(&format!("usage --html {}", page.display())).0,
        66
    );
    assert_eq!(fs::read_to_string(page).unwrap(), "last month");
}
