//! Reports on a whole site and with very many rows, and what pruning leaves of wide jobs.

use std::{fs, time::Instant};

use base::{
    config::Settings,
    model::{Ending, Fact, Node, Origin, Outcome},
};
use ledger::{Ledger, testing};

use crate::{
    commands::fill_ledger,
    measure::cost,
    support::{
        backend::Backend,
        http::{self, Request},
        now, pause,
        saved::gpu_job,
        sh, token,
    },
};

pub fn whole_site() {
    const RECORDS: usize = 100_000;
    const PAGE: usize = 500;
    let Some(mut backend) = Backend::from_environment() else {
        return println!("not measured: CC_BACKEND is not set");
    };
    let url = format!("http://{}", backend.address);
    fs::write("/lab/token", token::good()).unwrap();
    fs::write(
        "/lab/site.toml",
        format!("url = '{url}'\ncluster = 'lab'\ntoken_file = 'token'\nstate_dir = 'state'"),
    )
    .unwrap();
    fs::write("/lab/jobs.txt", gpu_job(1, "COMPLETED", now() - 3600)).unwrap();
    sh("slurm-sync --config /lab/site.toml --input /lab/jobs.txt");
    pause(3.0);
    backend.kill();
    // The copies start 25 s apart. They count as not archived, so neither side reads an archive.
    let database = rusqlite::Connection::open(backend.directory.path().join("var/job.db")).unwrap();
    let columns = "SELECT group_concat(name) FROM pragma_table_info('job') WHERE name NOT IN ('id', 'job_id', 'start_time')";
    let columns: String = database.query_row(columns, [], |row| row.get(0)).unwrap();
    let copy = format!(
        "UPDATE job SET monitoring_status = 2;
         WITH RECURSIVE n(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM n WHERE n < {RECORDS})
         INSERT INTO job (job_id, start_time, {columns}) SELECT n, start_time - 25 * n, {columns} FROM n, job WHERE job_id = 1"
    );
    database.execute_batch(&copy).unwrap();
    drop(database);
    backend.start();

    let (agent, began) = (http::agent(), Instant::now());
    for page in 1..=RECORDS / PAGE {
        let path =
            format!("/api/jobs/?cluster=lab&with-metadata=true&items-per-page={PAGE}&page={page}");
        let request = Request {
            method: "GET".into(),
            path,
            token: token::good(),
            body: Vec::new(),
        };
        assert_eq!(http::send(&agent, &url, &request).unwrap().0, 200);
    }
    let alone = began.elapsed().as_secs_f64();
    let report = cost(1, "ccsync --config /lab/site.toml usage --site");
    assert!(sh("ccsync --config /lab/site.toml usage --site").contains(&RECORDS.to_string()));
    println!(
        "usage --site: {:.1} s, which is {:.2}x the listing alone (target: 1.5x), and {:.0} MB (target: under 100 MB)",
        report.seconds,
        report.seconds / alone,
        report.megabytes
    );

    // One record now claims an archive entry that is not there.
    let database = rusqlite::Connection::open(backend.directory.path().join("var/job.db")).unwrap();
    database
        .execute_batch("UPDATE job SET monitoring_status = 3 WHERE job_id = 5000")
        .unwrap();
    let output = sh("ccsync --config /lab/site.toml usage --site 2>&1");
    assert!(
        output.contains("leaves out 1 job") && output.contains("99999"),
        "{output}"
    );
}

pub fn many_rows() {
    fill_ledger(1_000_000);
    let ledger = rusqlite::Connection::open("/lab/state/ledger.sqlite").unwrap();
    ledger
        .execute_batch("UPDATE records SET json = json_set(json, '$.nodes[0].host', 'n' || (row / 500), '$.allotment.ready_at', 1)")
        .unwrap();
    drop(ledger);
    let report = cost(
        1,
        "ccsync usage --ledger /lab/state --by user,host --until 2100-01-01",
    );
    println!(
        "usage --by user,host with a row for each of 1,000,000 runs: {:.0} MB (target: under 200 MB)",
        report.megabytes
    );
    sh("rm -r /lab/state");
}

pub fn pruning() {
    const JOBS: i64 = 1504;
    let random = &mut fastrand::Rng::with_seed(1);
    let fact = |job: i64| {
        let mut run = testing::run(&job.to_string(), 1_800_000_000 + job * 1000);
        let first = random.u32(0..4000);
        run.nodes = (first..first + random.u32(1..=1000))
            .map(|node| Node::named(format!("n{node:04}")))
            .collect();
        let end = Ending::known(
            run.key.start + random.i64(60..2 * 86_400),
            Outcome::Completed,
        );
        Fact::ran(run, Some(end), false)
    };
    let facts = Vec::from_iter((1..=JOBS).map(fact));
    fs::create_dir("/lab/wide").unwrap();
    let mut ledger = Ledger::open_or_create("/lab/wide".as_ref(), 0).unwrap();
    let settings: Settings = testing::settings(Origin::Slurm);
    ledger.record(&settings, &facts, 0).unwrap();
    testing::mark_delivered(&mut ledger, &Vec::from_iter(1..=JOBS));
    let megabytes = |ledger: &mut Ledger| {
        ledger.rewrite_file_if_small().unwrap();
        ledger.empty_log().unwrap();
        fs::metadata("/lab/wide/ledger.sqlite").unwrap().len() as f64 / 1e6
    };
    let before = megabytes(&mut ledger);
    assert_eq!(
        ledger.prune(1 << 32, JOBS as u32, 300).unwrap(),
        JOBS as usize
    );
    println!(
        "{JOBS} jobs of up to 1,000 nodes: {before:.1} MB before pruning, {:.1} MB after (target: less)",
        megabytes(&mut ledger)
    );
}
