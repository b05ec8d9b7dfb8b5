use std::{
    collections::HashSet,
    fs,
    os::unix::fs::{FileExt, PermissionsExt},
    path::PathBuf,
};

use base::{
    model::{Cores, Ending, Epilogue, Fact, Names, Outcome::*, Run},
    sys::state_dir::LEDGER,
};

use crate::{
    migration::FORMAT,
    testing::{self, BareDelivery, SCHEDD, done, ended, record, run, running, sample, settings},
    *,
};

fn attempt(start: i64, attempt: u32) -> Run {
    let mut run = run("1.0", start);
    run.key.attempt = attempt;
    run
}

fn ledger_with(facts: &[Fact]) -> Ledger {
    let mut ledger = Ledger::in_memory().unwrap();
    record(&mut ledger, facts, 0);
    let news = record(&mut ledger, facts, 0);
    assert_eq!(news, 0, "stating it again is harmless");
    ledger
}

fn after(facts: &[Fact]) -> Vec<Tracked<BareDelivery>> {
    ledger_with(facts).list_tracked(Selection::All).unwrap()
}

struct Directory(tempfile::TempDir);

impl Directory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join(LEDGER)
    }

    fn open(&self, now: i64) -> Ledger {
        Ledger::open_or_create(self.0.path(), now).unwrap()
    }
}

#[test]
fn later_runs_get_ids_of_their_own() {
    let fact = |number| Fact::ran(attempt(100, number), done(100), false);
    let entries = after(&Vec::from_iter((1..=300).map(fact)));
    assert!(entries.iter().map(|entry| entry.number).eq(1..=300));
    assert_eq!(entries[0].delivery.id, 1 << 32);
    let later: HashSet<i64> = entries[1..].iter().map(|entry| entry.delivery.id).collect();
    assert!(later.len() == 299 && later.iter().all(|&id| id < 1 << 32));
}

#[test]
fn a_reused_job_id_starts_counting_again() {
    for (start, has_first_id) in [(200, false), (100 + 86_400, true)] {
        let mut reused = attempt(start, 1);
        reused.submitted = 150;
        let entries = after(&[ended("1.0", 100, 110), Fact::ran(reused, None, true)]);
        assert_eq!(entries[1].number, 1);
        assert_eq!(entries[1].delivery.id == 1 << 32, has_first_id);
    }
}

#[test]
fn keeps_the_first_record_and_the_first_true_ending() {
    let mut edited = attempt(100, 1);
    edited.user = "eve".into();
    let entries = after(&[
        Fact::ran(attempt(100, 1), Some(Ending::vanished(105)), false),
        Fact::ran(edited.clone(), done(110), true),
        Fact::ran(edited, Some(Ending::known(120, Failed)), true),
    ]);
    let [entry] = entries.try_into().unwrap();
    assert_eq!((&*entry.run.user, entry.end), ("ann", done(110)));
}

#[test]
fn knows_a_run_whose_owner_edited_its_key() {
    let late = |start, number, end| Fact::ran(attempt(start, number), done(end), true);
    for edited in [late(7, 1, 110), late(100, 9, 110)] {
        let [entry] = after(&[running("1.0", 100), edited]).try_into().unwrap();
        assert_eq!((entry.run.key.start, entry.end), (100, done(110)));
    }
    let both_edited = [ended("1.0", 100, 200), late(150, 9, 200)];
    assert_eq!(after(&both_edited).len(), 1);
    let in_one_second = [late(100, 1, 100), late(100, 2, 110)];
    assert_eq!(after(&in_one_second).len(), 2);
}

#[test]
fn an_ending_invents_no_run_and_never_precedes_the_start() {
    let ending = || Fact::ended(attempt(100, 1).key, Ending::known(40, Completed));
    assert_eq!(after(&[ending()]), []);
    assert_eq!(after(&[running("1.0", 100), ending()])[0].end, done(100));
}

#[test]
fn prunes_only_what_is_delivered_and_old() {
    let stops = [("1.0", 10), ("2.0", 10), ("3.0", 90)];
    let mut ledger = ledger_with(&stops.map(|(job, stop)| ended(job, 1, stop)));
    testing::mark_delivered(&mut ledger, &[1, 3]);
    assert_eq!(ledger.prune(50, 100, 0).unwrap(), 1);
    for table in ["runs", "records"] {
        let rows = format!("SELECT row FROM {table} ORDER BY row");
        assert_eq!(ledger.db.column::<i64>(&rows, []).unwrap(), [2, 3]);
    }
}

#[test]
fn a_clock_that_is_set_back_delays_nothing() {
    let mut ledger = ledger_with(&[running("1.0", 1)]);
    let mut entry = ledger.tracked::<BareDelivery>(1).unwrap().unwrap();
    entry.delivery.schedule = Schedule::SendAt(10_000);
    ledger.save([&mut entry], 0).unwrap();
    let due = [9_990, 10_000, 5_000].map(|now| ledger.due::<BareDelivery>(now, 9).unwrap().len());
    assert_eq!(due, [0, 1, 1]);
}

#[test]
fn sets_a_damaged_ledger_aside() {
    for offset in [0, 4096] {
        let directory = Directory::new();
        drop(directory.open(5));
        let file = fs::File::options().write(true).open(directory.file());
        let file = file.unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        file.write_all_at(&[0x55; 64], offset).unwrap();
        let damaged = fs::read(directory.file()).unwrap();
        assert_eq!(directory.open(9).list(Selection::All).unwrap(), []);
        let aside = directory.file().with_file_name("ledger.damaged-9.sqlite");
        assert_eq!(fs::read(aside).unwrap(), damaged);
    }
}

#[test]
fn refuses_a_newer_ledger_and_leaves_it_alone() {
    let directory = Directory::new();
    let upgrade = format!("PRAGMA user_version = {}", FORMAT + 1);
    directory.open(5).db.execute_batch(&upgrade).unwrap();
    let before = fs::read(directory.file()).unwrap();
    let error = Ledger::open_or_create(directory.0.path(), 6).err().unwrap();
    let cause = &format!(
        "ledger.sqlite: it has format {}, from a newer ccsync",
        FORMAT + 1
    );
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(fs::read(directory.file()).unwrap(), before);
}

#[test]
fn reads_format_1() {
    let directory = Directory::new();
    fs::write(directory.file(), sample("formats/ledger-1")).unwrap();
    let [ended, running] = directory
        .open(5)
        .due::<BareDelivery>(0, 9)
        .unwrap()
        .try_into()
        .unwrap();
    assert_eq!((ended.delivery.id, &*ended.run.user), (3, "bob"));
    assert_eq!(ended.end, Some(Ending::known(1_798_175_864, Failed)));
    let node = &running.run.nodes[0];
    assert_eq!(node.gpus, ["1", "3"]);
    assert_eq!(node.cores, Some(Cores::Threads((2..4).collect())));
}

#[test]
fn a_run_that_is_ignored_from_now_on_still_ends() {
    let mut ledger = ledger_with(&[running("1.0", 1)]);
    let mut settings = settings(SCHEDD);
    let hosts = Names::parse_hosts("n01").unwrap();
    settings.ignore.set_hosts(hosts);
    let facts = [ended("1.0", 1, 9), ended("2.0", 1, 9)];
    ledger.record(&settings, &facts, 0).unwrap();
    let [entry] = ledger.list(Selection::All).unwrap().try_into().unwrap();
    assert_eq!(entry.end, done(9));
}

#[test]
fn a_writer_overwrites_neither_a_newer_delivery_nor_the_news_of_an_end() {
    let mut ledger = ledger_with(&[running("1.0", 1)]);
    let mut read_first = ledger.tracked::<BareDelivery>(1).unwrap().unwrap();
    let mut read_too = read_first.clone();
    record(&mut ledger, &[ended("1.0", 1, 5)], 0);
    read_first.delivery = BareDelivery {
        id: 7,
        schedule: Schedule::Rest,
    };
    read_too.delivery.id = 8;
    let stale = ledger.save([&mut read_first, &mut read_too], 0).unwrap();
    assert_eq!(stale, [1]);
    assert_eq!(ledger.due::<BareDelivery>(0, 9).unwrap()[0].delivery.id, 7);
}

#[test]
fn a_past_hour_of_a_running_job_is_the_same_whenever_it_is_asked_for() {
    let ledger = ledger_with(&[running("1.0", 100)]);
    for now in 9000..9200 {
        let mut seconds = 0.0;
        let add =
            |usage: Usage, _: Option<&Tracked<BareDelivery>>| seconds += usage.amounts.core_seconds;
        ledger.each_usage(&(3600..7200), 0, now, add).unwrap();
        assert_eq!(seconds, 3600.0, "at {now}");
    }
}

fn blind_periods(ledger: &Ledger) -> Vec<(i64, i64)> {
    let times = ledger.blind_times().unwrap().into_iter();
    times
        .map(|time| (time.period.start, time.period.end))
        .collect()
}

fn core_seconds(ledger: &Ledger) -> f64 {
    let mut seconds = 0.0;
    let add =
        |usage: Usage, _: Option<&Tracked<BareDelivery>>| seconds += usage.amounts.core_seconds;
    ledger
        .each_usage(&(0..1_000_000), 0, 1_000_000, add)
        .unwrap();
    seconds
}

#[test]
fn an_emptied_file_is_blind_for_a_week() {
    let directory = Directory::new();
    assert_eq!(blind_periods(&directory.open(5)), []);
    fs::write(directory.file(), "").unwrap();
    assert_eq!(
        blind_periods(&directory.open(1_000_000)),
        [(395_200, 1_000_000)]
    );
}

#[test]
fn a_damaged_record_costs_only_its_run() {
    let mut ledger = ledger_with(&[ended("1.0", 10, 20), ended("2.0", 10, 40)]);
    testing::damage(&ledger, 1);
    assert_eq!(core_seconds(&ledger), 30.0);
    ledger.set_damaged_runs_aside(99).unwrap();
    assert_eq!(ledger.damaged_since(0).unwrap(), ["1.0"]);
    assert_eq!(blind_periods(&ledger), [(10, 21)]);
    assert_eq!(record(&mut ledger, &[ended("1.0", 10, 20)], 99), 1);
}

#[test]
fn damage_to_any_index_loses_no_run_and_no_sum() {
    let directory = Directory::new();
    let mut ledger = directory.open(5);
    let runs = Vec::from_iter((1..=40).map(|job| ended(&format!("{job}.0"), 10, 10 + job)));
    record(&mut ledger, &runs, 100);
    testing::mark_delivered(&mut ledger, &Vec::from_iter(1..=40));
    assert_eq!(ledger.prune(31, 100, 0).unwrap(), 20);
    let roots: Vec<u32> = ledger
        .db
        .column(
            "SELECT rootpage FROM sqlite_schema WHERE type = 'index'",
            [],
        )
        .unwrap();
    drop(ledger);
    let sound = fs::read(directory.file()).unwrap();
    for (root, now) in roots.into_iter().zip(1000..) {
        let mut damaged = sound.clone();
        damaged[(root as usize - 1) * 4096..][..16].fill(0x55);
        fs::write(directory.file(), damaged).unwrap();
        let ledger = directory.open(now);
        assert_eq!(
            (core_seconds(&ledger), blind_periods(&ledger)),
            (820.0, vec![]),
            "page {root}"
        );
    }
}

#[test]
fn a_damaged_page_of_records_costs_only_its_runs() {
    let directory = Directory::new();
    let runs = Vec::from_iter((1..=200).map(|job| ended(&format!("{job}.0"), 10, 11)));
    record(&mut directory.open(5), &runs, 100);
    let mut bytes = fs::read(directory.file()).unwrap();
    let has_the_run = |page: &&mut [u8]| page.windows(13).any(|text| text == b"\"job\":\"100.0\"");
    bytes.chunks_mut(4096).find(has_the_run).unwrap()[..16].fill(0x55);
    fs::write(directory.file(), bytes).unwrap();
    let ledger = directory.open(1000);
    let lost = ledger.damaged_since(0).unwrap();
    assert!(
        lost.contains(&"100.0".into()) && lost.len() < 30,
        "{lost:?}"
    );
    assert_eq!(ledger.list(Selection::All).unwrap().len() + lost.len(), 200);
}

#[test]
fn only_a_present_sighting_reopens_and_only_a_guess() {
    let guessed = Fact::ran(attempt(100, 1), Some(Ending::vanished(105)), false);
    let seen = running("1.0", 100).seen_now();
    assert_eq!(
        after(&[guessed.clone(), running("1.0", 100)])[0].end,
        Some(Ending::vanished(105))
    );
    let mut ledger = ledger_with(&[guessed]);
    record(&mut ledger, std::slice::from_ref(&seen), 0);
    assert_eq!(ledger.running().unwrap().len(), 1);
    assert_eq!(after(&[ended("1.0", 100, 110), seen])[0].end, done(110));
}

#[test]
fn the_bare_end_of_a_pruned_run_is_no_new_run() {
    let of_slurm = |start| Fact::ran(attempt(start, 0), done(200), true);
    let mut ledger = ledger_with(&[of_slurm(100)]);
    testing::mark_delivered(&mut ledger, &[1]);
    assert_eq!(ledger.prune(300, 9, 0).unwrap(), 1);
    assert_eq!(record(&mut ledger, &[of_slurm(200)], 400), 0);
}

#[test]
fn a_pause_of_the_feed_is_blind_beyond_the_schedulers_memory() {
    let ledger = Ledger::in_memory().unwrap().begin(1000).unwrap();
    for now in [1005, 1305, 2000, 2005] {
        ledger.note_feed(now, 300).unwrap();
    }
    assert_eq!(blind_periods(&ledger), [(1305, 1700)]);
}

#[test]
fn an_untouched_gpu_is_idle_where_slurm_has_been_seen_to_measure() {
    let of_slurm = |job, ceiling, gpus_are_watched| {
        let told = Epilogue {
            gpu_ceiling: Some(ceiling),
            gpus_are_watched,
            ..Epilogue::default()
        };
        Fact::ran(
            Run {
                gpus: 1,
                ..run(job, 100)
            },
            done(900),
            true,
        )
        .with(told)
    };
    let runs = after(&[
        of_slurm("1", 0, false),
        of_slurm("2", 900, true),
        of_slurm("3", 0, false),
    ]);
    let efficiency = |run: &Tracked<BareDelivery>| run.consumption().efficiency().gpu_efficiency;
    assert_eq!(
        Vec::from_iter(runs.iter().map(efficiency)),
        [None, None, Some(0.0)]
    );
}
