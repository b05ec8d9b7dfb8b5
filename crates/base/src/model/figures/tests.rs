use fastrand::Rng;

use super::*;
use crate::{
    model::{Ending, Epilogue, Outcome, Run},
    testing,
};

const SECONDS: i64 = 1000;

fn run_of(job: &str, cpus: u32, gpus: u32) -> Run {
    let mut run = Run {
        cpus,
        gpus,
        ..testing::run(job, 0)
    };
    run.allotment.memory_mb = Some(12_000);
    run
}

fn judge<'a>(run: &'a Run, told: &'a Epilogue, suspended: i64) -> Consumption<'a> {
    Consumption::new(
        run,
        Some(Ending::known(SECONDS, Outcome::Completed)),
        told,
        suspended,
    )
}

/// Each card with the seconds in which it was seen, and was busy.
fn with_cards(cards: &[(u64, u64)]) -> Epilogue {
    let gpus = cards
        .iter()
        .map(|&(seen, busy)| Load {
            units: 1,
            seen,
            busy,
        })
        .collect();
    Epilogue {
        series: Some(SeriesLoads { gpus, cpus: None }),
        ..Epilogue::default()
    }
}

fn share(allocated: f64, measured: f64, idle: f64) -> Share {
    Share {
        allocated,
        measured,
        idle,
    }
}

#[test]
fn what_was_not_seen_is_not_idle() {
    let run = run_of("1", 1, 2);
    assert_eq!(
        judge(&run, &with_cards(&[(0, 0), (0, 0)]), 0).shares().gpu,
        share(2000.0, 0.0, 0.0)
    );
    let one_seen = with_cards(&[(1000, 750)]);
    assert_eq!(
        judge(&run, &one_seen, 0).shares().gpu,
        share(2000.0, 1000.0, 250.0)
    );
    assert_eq!(
        judge(&run, &one_seen, 0).efficiency().gpu_efficiency,
        Some(0.75)
    );
}

#[test]
fn an_idle_card_beside_a_busy_one_is_named() {
    let (run, told) = (run_of("1", 1, 2), with_cards(&[(1000, 900), (1000, 0)]));
    assert!(
        judge(&run, &told, 0).figures()[0]
            .value
            .starts_with("1 of 2 GPUs was idle")
    );
}

#[test]
fn a_suspension_is_charged_for_slurms_gpus_and_is_not_idle() {
    let (run, told) = (run_of("1", 4, 1), with_cards(&[(1000, 750)]));
    let shares = judge(&run, &told, 250).shares();
    assert_eq!(
        (shares.gpu, shares.cpu.allocated),
        (share(1000.0, 750.0, 0.0), 3000.0)
    );
}

#[test]
fn a_peak_proves_only_what_was_idle_and_yields_to_the_series() {
    let run = run_of("1", 1, 1);
    let with_peak = |ceiling, rest| Epilogue {
        gpu_ceiling: Some(ceiling),
        gpus_are_watched: true,
        ..rest
    };
    let gpu = |told: Epilogue| judge(&run, &told, 0).shares().gpu;
    assert_eq!(
        gpu(with_peak(100, Epilogue::default())),
        share(1000.0, 900.0, 900.0)
    );
    assert_eq!(
        gpu(with_peak(1000, Epilogue::default())),
        share(1000.0, 0.0, 0.0)
    );
    assert_eq!(
        gpu(with_peak(1000, with_cards(&[(1000, 0)]))),
        share(1000.0, 1000.0, 1000.0)
    );
    assert_eq!(
        gpu(Epilogue {
            gpu_ceiling: Some(0),
            ..Epilogue::default()
        }),
        share(1000.0, 0.0, 0.0)
    );
}

#[test]
fn a_thread_that_was_not_asked_for_is_no_waste() {
    let mut run = run_of("1", 8, 0);
    run.allotment.asked_cpus = Some(4);
    let told = Epilogue {
        cpu_milliseconds: Some(4_000_000),
        ..Epilogue::default()
    };
    let perfect = judge(&run, &told, 0);
    assert_eq!(
        (
            perfect.efficiency().cpu_efficiency,
            perfect.shares().cpu.idle
        ),
        (Some(0.5), 0.0)
    );
}

#[test]
fn the_series_win_over_a_forged_ad_and_say_so() {
    let run = run_of("1.0", 1, 1);
    let told = Epilogue {
        gpu_load: Some(1000),
        ..with_cards(&[(1000, 0)])
    };
    let forged = judge(&run, &told, SECONDS);
    assert_eq!(forged.shares().gpu, share(1000.0, 1000.0, 1000.0));
    assert!(
        forged.figures()[0]
            .value
            .ends_with("the job ad says 100%, which does not count")
    );
}

fn any_epilogue(random: &mut Rng) -> Epilogue {
    let mut maybe = |most: u64| random.bool().then(|| random.u64(0..most));
    Epilogue {
        cpu_milliseconds: maybe(10_000_000),
        peak_memory_mb: maybe(20_000),
        memory_ceiling_mb: maybe(20_000),
        gpu_load: maybe(5000),
        gpu_ceiling: maybe(1000).map(|load| load as u32),
        gpus_are_watched: true,
        ..Epilogue::default()
    }
}

#[test]
fn taking_samples_away_never_adds_idle_time() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..300 {
        let run = run_of(random.choice(["1", "1.0"]).unwrap(), 1, 1);
        let suspended = random.choice([0, 0, 100, 700]).unwrap();
        let mut samples =
            Vec::from_iter((0..10).map(|_| random.choice([0, 0, 3, 50, 100]).unwrap()));
        let mut before = f64::INFINITY;
        loop {
            let told = with_cards(&[(100 * samples.len() as u64, samples.iter().sum())]);
            let idle = judge(&run, &told, suspended).shares().gpu.idle;
            assert!(idle <= before + 1e-6, "{samples:?}");
            before = idle;
            if samples.pop().is_none() {
                break;
            }
        }
    }
}

#[test]
fn nothing_that_an_owner_can_write_lowers_an_htcondor_runs_allocation() {
    let random = &mut Rng::with_seed(2);
    let run = run_of("1.0", 4, 2);
    for _ in 0..1000 {
        let shares = judge(&run, &any_epilogue(random), random.i64(0..2_000_000)).shares();
        assert_eq!(
            (shares.cpu.allocated, shares.gpu.allocated),
            (4000.0, 2000.0)
        );
    }
}

#[test]
fn the_parts_lie_within_the_allocation_and_advice_is_above_every_peak() {
    let random = &mut Rng::with_seed(3);
    for _ in 0..2000 {
        let run = run_of(
            random.choice(["1", "1.0"]).unwrap(),
            random.u32(1..9),
            random.u32(0..4),
        );
        let mut told = any_epilogue(random);
        let seen = random.u64(0..1100);
        told.series = with_cards(&[(seen, random.u64(0..=seen))])
            .series
            .filter(|_| random.bool());
        let consumption = judge(&run, &told, random.i64(0..=SECONDS));
        let Shares { cpu, gpu, memory } = consumption.shares();
        for Share {
            allocated,
            measured,
            idle,
        } in [cpu, gpu, memory]
        {
            assert!(
                0.0 <= idle && idle <= measured && measured <= allocated,
                "{told:?}"
            );
        }
        if let Some(advised) = consumption.enough_memory() {
            assert!(Some(advised) > told.memory_ceiling_mb.max(told.peak_memory_mb));
        }
        let has_a_number = consumption.hints().iter().any(|hint| hint.contains("MB"));
        assert!(told.memory_ceiling_mb.is_some() || !has_a_number);
    }
}
