//! The administrator's commands on a large ledger.

use std::fs;

use crate::{
    delivery::build_backlog,
    measure::{Cost, best_of, compare, cost},
    support::{cluster, model::Version, probes, receiver::Receiver, sh, token},
};

fn change_ledger(statements: &str) {
    rusqlite::Connection::open("/lab/state/ledger.sqlite")
        .unwrap()
        .execute_batch(statements)
        .unwrap();
    sh("sync");
}

/// Makes `/lab/state` with delivered copies of one real run.
pub fn fill_ledger(runs: usize) {
    sh("rm -rf /lab/state");
    build_backlog("/lab/state", 1);
    change_ledger(&format!(
        "UPDATE runs SET job = '2.0'; UPDATE deliveries SET state = json_object('phase', 'done'), duty = 0, is_backlog = 0, id = 1;
         WITH RECURSIVE n(n) AS (SELECT 2 WHERE {runs} > 1 UNION ALL SELECT n + 1 FROM n WHERE n < {runs})
         INSERT INTO runs (row, submit_id, job, start, attempt, submitted, number, stop, outcome, epilogue)
         SELECT n, 0, (n + 1) || '.0', start, 1, 1, 1, stop + n % 1000, outcome, json_object('cpu_milliseconds', n % 9973) FROM n, runs WHERE row = 1;
         INSERT INTO deliveries (row, id, state, sequence)
         SELECT row, (row + 1) << 32, json_object('phase', 'done'), row FROM runs WHERE row > 1;
         INSERT INTO records SELECT runs.row, json, NULL FROM runs, records WHERE runs.row > 1 AND records.row = 1;
         UPDATE records SET json = json_set(json, '$.key.job', (row + 1) || '.0', '$.user', 'user' || (row % 500));
         INSERT OR REPLACE INTO cursors VALUES ('verified', {runs});"
    ));
}

pub fn run() {
    let sizes = [1, 100_000, 1_000_000];
    let receiver = Receiver::stand_in(Version::V15, None);
    cluster::start("plain", "");
    fs::write("/lab/token", token::good()).unwrap();
    for runs in sizes {
        fill_ledger(runs);
        change_ledger(r#"UPDATE binding SET json = '{"source": {"told": "lab"}}'"#);
        sh(&format!(
            "mv /lab/state /lab/{runs}; echo 'state_dir = \"{runs}\"' >/lab/{runs}.toml"
        ));
        // `retry` gets no server, so that it shows our own work.
        sh(&format!(
            "cp /lab/{runs}.toml /lab/{runs}-served.toml; printf 'url = \"{}\"\\ntoken_file = \"token\"\\n' >>/lab/{runs}-served.toml",
            receiver.url
        ));
    }
    let figures = |cost: Cost| vec![cost.cpu, cost.megabytes, cost.seconds * 1e3];

    for command in [
        "jobs",
        "jobs --json",
        "jobs --csv",
        "usage --by user,month --until 2100-01-01",
        "waste --until 2100-01-01",
        "waste --html /lab/page.html --until 2100-01-01",
        "retry",
    ] {
        let [tenth, whole] = best_of(3, [sizes[1], sizes[2]], |runs| {
            if command == "retry" {
                let ledger =
                    rusqlite::Connection::open(format!("/lab/{runs}/ledger.sqlite")).unwrap();
                ledger.execute_batch("UPDATE deliveries SET duty = 3, sequence = NULL, state = json_object('phase', json_object('open', json_object()), 'wait', json_object('refused', 'no subcluster found'))").unwrap();
            }
            figures(cost(
                1,
                &format!("ccsync --config /lab/{runs}.toml {command}"),
            ))
        });
        compare(
            &format!("{command} with 1,000,000 runs, CPU"),
            whole[0],
            tenth[0],
            "s",
            "at most 11x",
        );
        println!("  peak memory: {:.0} MB (target: under 100 MB)", whole[1]);
    }

    for command in ["jobs --id 2.0", "explain 2"] {
        let [empty, whole] = best_of(21, [sizes[0], sizes[2]], |runs| {
            figures(cost(
                1,
                &format!("ccsync --config /lab/{runs}-served.toml {command}"),
            ))
        });
        compare(
            &format!("{command} with 1,000,000 runs"),
            whole[2],
            empty[2],
            "ms",
            "at most 2x",
        );
        println!("  peak memory: {:.0} MB (target: under 100 MB)", whole[1]);
    }
    sh("rm -r /lab/1*");
}

/// Each node has a probe.
pub fn cockpit_config() {
    const KINDS: [(u32, u32); 5] = [(32, 0), (64, 0), (128, 0), (64, 4), (96, 8)];
    let command_for = |count: usize| {
        let lines = |line: fn(&str, u32, u32) -> String| {
            let kinds = (0..count).zip(KINDS.into_iter().cycle());
            Vec::from_iter(
                kinds.map(|(number, (cores, gpus))| line(&format!("n{number:05}"), cores, gpus)),
            )
        };
        let site = probes::site_with_nodes("http://cockpit.test", &lines(probes::node));
        site.write("probes", &lines(probes::probe).concat());
        let directory = site.0.keep();
        format!(
            "ccsync --config {0}/config.toml cockpit-config {0}/probes --output {0}",
            directory.display()
        )
    };
    let [tenth, whole] = [1_000, 10_000].map(|count| cost(1, &command_for(count)).seconds);
    compare(
        "10,000 nodes of five kinds, against 1,000",
        whole,
        tenth,
        "s",
        "under 10 s",
    );
}
