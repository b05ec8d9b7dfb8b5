//! What it costs slurmdbd to tell the steps of ended jobs.

use std::fs;

use crate::{
    measure::{compare, cpu_seconds_with_children},
    support::{cluster, json_list, rig, sh, wait_for},
};

const JOBS: usize = 10_000;
const STEPS_OF_THE_FIRST: usize = 5_000;

/// Copies one real job and its step in slurmdbd's database.
fn multiply_the_job() {
    let copy = |table: &str, count: usize, changes: &str| {
        format!(
            "CREATE TEMPORARY TABLE copy AS SELECT t.*, seq FROM lab_{table}_table t, seq_1_to_{count} WHERE job_db_inx = @first;
             UPDATE copy SET {changes}; ALTER TABLE copy DROP seq;
             INSERT INTO lab_{table}_table SELECT * FROM copy; DROP TABLE copy;"
        )
    };
    let statements = [
        "SET @first = (SELECT job_db_inx FROM lab_job_table);".into(),
        copy(
            "job",
            JOBS - 1,
            "job_db_inx = @first + seq, id_job = 1 + seq",
        ),
        copy("step", JOBS - 1, "job_db_inx = @first + seq"),
        copy("step", STEPS_OF_THE_FIRST - 1, "id_step = seq"),
    ];
    fs::write("/lab/copy.sql", statements.concat()).unwrap();
    sh("mariadb --socket=/run/mysqld/mysqld.sock slurm_acct_db </lab/copy.sql");
}

/// The seconds that slurmdbd and its database spend on a back-fill of all jobs.
fn cost_of_a_backfill(step_usage: bool) -> f64 {
    let settings = format!("state_dir = '{step_usage}'\nstep_usage = {step_usage}");
    fs::write("/lab/ours.toml", settings).unwrap();
    sh("slurm-sync --config /lab/ours.toml --once");
    let daemons = [cluster::pid("slurmdbd"), rig::processes("^mariadbd")[0]];
    let cpu = || daemons.map(cpu_seconds_with_children).iter().sum::<f64>();
    let before = cpu();
    sh("ccsync backfill --since 1h --rate 100000 --config /lab/ours.toml");
    cpu() - before
}

pub fn run() {
    cluster::start("accounting", "JobAcctGatherType=jobacct_gather/linux");
    let job = cluster::submit("", "1");
    wait_for("its end in accounting", || {
        sh(&format!("sacct -nj {job} -o state"))
            .matches("COMPLETED")
            .count()
            == 2
    });
    multiply_the_job();
    let [without, with] = [false, true].map(cost_of_a_backfill);
    let runs = json_list(&sh("ccsync jobs --json --config /lab/ours.toml"));
    let measured = runs.iter().filter(|run| run["cpuSeconds"].is_number());
    assert_eq!(measured.count(), JOBS);
    compare(
        "slurmdbd's CPU for 10,000 ended jobs with their steps, against the jobs alone",
        with,
        without,
        "s",
        "none",
    );
}
