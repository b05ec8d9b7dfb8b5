//! A made-up month of a small cluster, so that the demo's page has something to show.

use std::fs;

use base::{
    model::{Ending, Epilogue, Fact, Load, Origin, Outcome, SeriesLoads, Source},
    sys::time::{self, DAY},
};
use fastrand::Rng;
use ledger::{Capacity, Ledger, Supply, testing};

use crate::support::sh;

const PROJECTS: [&str; 5] = [
    "physics",
    "biology",
    "language-models",
    "climate",
    "teaching",
];
const CORES: f64 = 4096.0;
const GPUS: f64 = 64.0;

fn made_up_run(job: u32, start: i64, users: usize, random: &mut Rng) -> Fact {
    let user = random.usize(0..users).min(random.usize(0..users));
    let mut run = testing::run(&job.to_string(), start);
    run.user = format!("user{:02}", user + 1);
    run.project = PROJECTS[user % PROJECTS.len()].into();
    run.gpus = random.choice([0, 0, 0, 0, 1, 1, 2, 8]).unwrap();
    run.cpus = if run.gpus > 0 {
        8 * run.gpus
    } else {
        random.choice([1, 8, 32, 128, 512]).unwrap()
    };
    run.allotment.memory_mb = Some(2000 * u64::from(run.cpus));
    run.allotment.ready_at = Some(start - random.i64(0..60 * i64::from(run.cpus + 20 * run.gpus)));
    let seconds = random.u64(600..12 * 3600);
    let habit = [0.95, 0.5, 0.9, 0.25, 0.8][user % 5];
    let busy = (seconds as f64 * habit * (0.8 + 0.2 * random.f64())) as u64;
    let card = Load {
        units: 1,
        seen: seconds,
        busy,
    };
    let measured = Epilogue {
        cpu_milliseconds: Some(1000 * busy * u64::from(run.cpus)),
        peak_memory_mb: Some(random.u64(300..1800) * u64::from(run.cpus)),
        series: Some(SeriesLoads {
            gpus: vec![card; run.gpus as usize],
            cpus: None,
        }),
        ..Epilogue::default()
    };
    let told = if random.u8(0..12) == 0 {
        Epilogue::default()
    } else {
        measured
    };
    Fact::ran(
        run,
        Some(Ending::known(start + seconds as i64, Outcome::Completed)),
        false,
    )
    .with(told)
}

/// `TEST_USERS` sets another number of users.
pub fn write_page() {
    let users = std::env::var("TEST_USERS").map_or(24, |count| count.parse().unwrap());
    let month = time::month_of(time::month_of(time::now()).start - 1);
    let random = &mut Rng::with_seed(1);
    fs::create_dir("/lab/month").unwrap();
    let mut ledger = Ledger::open_or_create("/lab/month".as_ref(), 0).unwrap();
    ledger
        .edit_binding(|binding| binding.rename(Source::Told("demo".into()), 0))
        .unwrap();
    let mut job = 1000;
    for (day, first) in (month.start..month.end).step_by(DAY as usize).enumerate() {
        let mut facts = Vec::new();
        for _ in 0..if day % 7 < 5 { 125 } else { 60 } {
            job += 1;
            facts.push(made_up_run(
                job,
                first + random.i64(0..DAY / 2),
                users,
                random,
            ));
        }
        ledger
            .record(&testing::settings(Origin::Slurm), &facts, 0)
            .unwrap();
    }
    let totals: serde_json::Value =
        serde_json::from_str(&sh("ccsync usage --ledger /lab/month --by cluster --json")).unwrap();
    let hours = (month.end - month.start) as f64 / 3600.0;
    let supply = |total: f64, key: &str| Supply {
        total,
        down: total / 25.0,
        allocated: totals[0][key].as_f64().unwrap() / hours,
    };
    let each_second = Capacity {
        seconds: 1.0,
        cpus: supply(CORES, "coreHours"),
        gpus: supply(GPUS, "gpuHours"),
    };
    ledger.note_capacity(month, each_second).unwrap();
    drop(ledger);

    println!("\n== A made-up month");
    for flags in ["--by size", "--fullness"] {
        println!(
            "\n$ ccsync usage {flags}\n{}",
            sh(&format!("ccsync usage --ledger /lab/month {flags}"))
        );
    }
    sh(
        "ccsync waste --ledger /lab/month --html /lab/report.html; ccsync statements --ledger /lab/month --output /lab/statements",
    );
}
