//! Reports on the whole site, waits, statements and digests, against the stand-in or a real server.

use std::fs;

use base::sys::time::{self, DAY};
use serde_json::{Value, json};

use crate::support::{
    json_list,
    model::Version::V15,
    now,
    receiver::{Fault, Receiver},
    saved::{Site, gpu_job},
    smtp::MailServer,
};

fn last_month() -> std::ops::Range<i64> {
    time::month_of(time::month_of(now() - DAY / 4).start - 1)
}

/// It has two cores and a GPU.
fn job(id: u32, user: &str, project: &str, began: i64, hours: i64, wait: i64) -> String {
    gpu_job(id, "COMPLETED", began)
        .replace(
            &format!("EndTime={}", began + 600),
            &format!("EndTime={}", began + hours * 3600),
        )
        .replace(
            &format!("SubmitTime={began}"),
            &format!("SubmitTime={}", began - DAY),
        )
        .replace(
            &format!("EligibleTime={began}"),
            &format!("EligibleTime={}", began - wait),
        )
        .replace("UserId=ann", &format!("UserId={user}"))
        .replace("Account=bio", &format!("Account={project}"))
}

/// Two ledgers of one cluster. Job 1 began 60 days before the month, and has its last ten hours in it.
fn two_sources(settings: &str) -> (Receiver, [Site; 2]) {
    let receiver = Receiver::start(V15);
    let first = last_month().start;
    let jobs = [
        job(1, "ann", "bio", first - 60 * DAY, 60 * 24 + 10, 0)
            + &job(2, "ann", "bio.cells", first + DAY, 5, 60),
        job(3, "bob", "bio", first + 2 * DAY, 1, 3600)
            + &job(4, "eve", "../=x", first + 3 * DAY, 2, 10),
    ];
    let sites = jobs.map(|text| {
        let site = Site::new(&receiver.url, &format!("keep_days = 3650\n{settings}"));
        assert_eq!(site.sync_text(&text).0, 0);
        site
    });
    receiver.ended_jobs(4);
    (receiver, sites)
}

fn figures(site: &Site, command: &str, fields: &[&str]) -> Value {
    let (code, output, error) = site.ccsync(&format!("{command} --json"));
    assert_eq!(code, 0, "{error}");
    let of_row = |row: &Value| Value::from_iter(fields.iter().map(|field| row[field].clone()));
    json_list(&output).iter().map(of_row).collect()
}

#[test]
fn the_site_has_the_sum_of_the_ledgers_and_their_waits() {
    let (receiver, [one, other]) = two_sources("");
    let usage = format!("usage --month {}", time::name_of_month(last_month().start));
    let fields = ["user", "runs", "coreHours", "gpuHours", "medianWaitSeconds"];
    let [ann, eve, bob] = [
        json!(["ann", 2, 30.0, 15.0, 55]),
        json!(["eve", 1, 4.0, 2.0, 11]),
        json!(["bob", 1, 2.0, 1.0, 3657]),
    ];
    assert_eq!(figures(&one, &usage, &fields), json!([ann]));
    assert_eq!(figures(&other, &usage, &fields), json!([eve, bob]));
    for flag in ["--site", "--site lab", "--site all"] {
        assert_eq!(
            figures(&one, &format!("{usage} {flag}"), &fields),
            json!([ann, eve, bob])
        );
    }
    assert_eq!(
        figures(
            &one,
            "usage --site --by size",
            &[
                "size",
                "runsWithWait",
                "medianWaitSeconds",
                "p90WaitSeconds"
            ]
        ),
        json!([["1 GPU", 4, 11, 3657]])
    );
    let listed = figures(
        &one,
        "jobs --site --user bob",
        &["id", "submitTime", "waitSeconds", "link"],
    );
    assert_eq!(
        json!([listed[0][0], listed[0][1], listed[0][2]]),
        json!(["3", last_month().start + DAY, 3600])
    );
    assert!(listed[0][3].as_str().unwrap().starts_with(&receiver.url));
    let (code, _, error) = one.ccsync("usage --site nowhere");
    assert!(code == 64 && error.contains("only lab"), "{error}");

    receiver.set_fault(Fault::HasUnreadableArchive);
    let (code, output, error) = one.ccsync("usage --site");
    assert_eq!((code, output.as_str()), (69, ""), "{error}");
}

#[test]
fn each_project_gets_files_that_name_nobody_else() {
    let (_receiver, [site, _other]) = two_sources("");
    let folder = site.0.path().join("out/statements");
    let month = time::name_of_month(last_month().start);
    let (code, _, error) = site.ccsync(&format!(
        "statements --site --month {month} --output {}",
        folder.display()
    ));
    assert_eq!(code, 0, "{error}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 9);
    assert_eq!(fs::read_dir(folder.parent().unwrap()).unwrap().count(), 1);
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let hours_before = (last_month().start - time::month_of(last_month().start - 1).start) / 3600;
    let total = format!(
        "{month},bio,TOTAL,2,22.00,11.00,{}.00,{hours_before}.00,,1.00,",
        2 * hours_before
    );
    assert!(read("bio.csv").contains(&total), "{}", read("bio.csv"));
    let page = read("bio.html");
    assert!(
        page.contains(">bob<") && !page.contains(">eve<") && page.contains("in the month before")
    );
    assert!(page.contains("<b>2</b>runs") && page.contains("no GPU time was measured"));
    assert!(read("%2E.%2F%3Dx.csv").contains(",eve,1,4.00,"));
}

#[test]
fn a_statement_and_a_digest_are_mailed_once() {
    let post = MailServer::start();
    let settings = format!(
        "mail_from = 'hpc@x.org'\nmail_domain = 'x.org'\nmail_relay = '{}'\nmail_address_file = 'addresses'\ndigest_core_hours = 10",
        post.url
    );
    let (receiver, [site, other]) = two_sources(&settings);
    site.write(
        "addresses",
        "project:bio head@x.org\nproject:gone old@x.org\n",
    );
    let monday = time::week_of(time::week_of(now() - DAY / 4).start - 1).start;
    other.edit_config("keep_days", "read_only = true\nkeep_days");
    let jobs = job(5, "joe", "art", monday, 10, 0) + &job(6, "kim", "art", monday + 1, 1, 0);
    other.sync_text(&jobs);
    // Accounting has told that each has used one second.
    let ledger = rusqlite::Connection::open(other.0.path().join("state/ledger.sqlite")).unwrap();
    ledger.execute_batch("UPDATE runs SET epilogue = json_set(epilogue, '$.cpu_milliseconds', 1000) WHERE job IN ('5', '6')").unwrap();
    other.edit_config("read_only = true", "");
    assert_eq!(other.sync_text(&jobs).0, 0);
    receiver.ended_jobs(6);
    let waste = |site: &Site, flag: &str| {
        let report = site.ccsync(&format!("waste --project art --json {flag}")).1;
        serde_json::from_str::<Value>(&report).unwrap()["total"].take()
    };
    assert_eq!(waste(&site, "--site"), waste(&other, ""));
    assert!(waste(&site, "--site")["cpu"]["idleHours"].as_f64() > Some(21.9));

    post.set_down(true);
    assert_eq!(site.ccsync("notify --yes").0, 1);
    post.set_down(false);
    for _ in 0..2 {
        assert_eq!(site.ccsync("notify --yes").0, 0);
    }
    let [statement, digest] = &post.take()[..] else {
        panic!("not two mails")
    };
    for part in [
        "RCPT TO:<head@x.org>",
        "Core-hours: 32",
        "bio.html",
        "bio.csv",
    ] {
        assert!(statement.contains(part), "{part}: {statement}");
    }
    for part in [
        "RCPT TO:<joe@x.org>",
        "20.0 of 20 core-hours",
        &receiver.url,
    ] {
        assert!(digest.contains(part), "{part}: {digest}");
    }
}
