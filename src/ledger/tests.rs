use std::{
    fs,
    os::unix::fs::{FileExt, PermissionsExt},
};

use super::{migration::FORMAT, *};
use crate::{
    model::{Ending, Fact, Origin, Outcome::*, Run, RunKey},
    sys::state_dir::LEDGER,
    testing::{SCHEDD, run, sample, settings},
};

fn attempt(start: i64, attempt: u32) -> Run {
    Run {
        key: RunKey {
            job: "1.0".into(),
            start,
            attempt,
        },
        ..run("1.0", 0)
    }
}

fn done(time: i64) -> Option<Ending> {
    Some(Ending::known(time, Completed))
}

fn after(facts: &[Fact]) -> Vec<Entry> {
    let mut ledger = Ledger::in_memory().unwrap();
    ledger.record(&settings(SCHEDD), facts, 0).unwrap();
    assert_eq!(
        ledger.record(&settings(SCHEDD), facts, 0).unwrap(),
        0,
        "stating it again is harmless"
    );
    ledger.list(Selection::All).unwrap()
}

#[test]
fn later_runs_get_ids_of_their_own() {
    let entries = after(&Vec::from_iter(
        (1..=300).map(|n| Fact::ran(attempt(100, n), done(100), false)),
    ));
    assert!(entries.iter().map(|entry| entry.number).eq(1..=300));
    assert_eq!(entries[0].delivery.id, 1 << 32);
    assert!(entries[1..].iter().all(|entry| entry.delivery.id < 1 << 32));
    assert_eq!(
        entries
            .iter()
            .map(|entry| entry.delivery.id)
            .collect::<std::collections::HashSet<_>>()
            .len(),
        300
    );
}

#[test]
fn a_reused_job_id_starts_counting_again() {
    for (start, has_first_id) in [(200, false), (100 + 86_400, true)] {
        let reused = Run {
            submitted: 150,
            ..attempt(start, 1)
        };
        let entries = after(&[
            Fact::ran(attempt(100, 1), done(110), false),
            Fact::ran(reused, None, true),
        ]);
        assert_eq!(
            (entries[1].number, entries[1].delivery.id == 1 << 32),
            (1, has_first_id)
        );
    }
}

#[test]
fn keeps_the_first_record_and_the_first_true_ending() {
    let edited = Run {
        user: "eve".into(),
        ..attempt(100, 1)
    };
    let entries = after(&[
        Fact::ran(attempt(100, 1), Some(Ending::vanished(105)), false),
        Fact::ran(edited.clone(), done(110), true),
        Fact::ran(edited, Some(Ending::known(120, Failed)), true),
    ]);
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| (&*entry.run.user, entry.end))),
        [("ann", done(110))]
    );
}

#[test]
fn knows_a_run_whose_owner_edited_its_key() {
    for edited in [attempt(7, 1), attempt(100, 9)] {
        let entries = after(&[
            Fact::ran(attempt(100, 1), None, false),
            Fact::ran(edited, done(110), true),
        ]);
        assert_eq!(
            Vec::from_iter(entries.iter().map(|entry| (entry.run.key.start, entry.end))),
            [(100, done(110))]
        );
    }
    let both_edited = [
        Fact::ran(attempt(100, 1), done(200), false),
        Fact::ran(attempt(150, 9), done(200), true),
    ];
    assert_eq!(after(&both_edited).len(), 1);
    let in_one_second = [
        Fact::ran(attempt(100, 1), done(100), true),
        Fact::ran(attempt(100, 2), done(110), true),
    ];
    assert_eq!(after(&in_one_second).len(), 2);
}

#[test]
fn an_ending_invents_no_run_and_never_precedes_the_start() {
    let ended = Fact::ended(attempt(100, 1).key, Ending::known(40, Failed));
    assert_eq!(after(std::slice::from_ref(&ended)), []);
    assert_eq!(
        after(&[Fact::ran(attempt(100, 1), None, false), ended])[0].end,
        Some(Ending::known(100, Failed))
    );
}

#[test]
fn prunes_only_what_is_delivered_and_old() {
    let mut ledger = Ledger::in_memory().unwrap();
    let facts = [("1", 10), ("2", 10), ("3", 90)]
        .map(|(job, stop)| Fact::ran(run(job, 1), done(stop), false));
    ledger.record(&settings(Origin::Slurm), &facts, 0).unwrap();
    crate::testing::mark_delivered(&mut ledger, &[1, 3]);
    assert_eq!(ledger.prune(50, 100, 0).unwrap(), 1);
    assert_eq!(
        Vec::from_iter(
            ledger
                .list(Selection::All)
                .unwrap()
                .iter()
                .map(|entry| entry.delivery.id)
        ),
        [2, 3]
    );
    assert_eq!(
        ledger
            .db
            .query_row("SELECT count(*) FROM records", [], |row| row.get(0)),
        Ok(2)
    );
}

#[test]
fn a_clock_that_is_set_back_delays_nothing() {
    let mut ledger = Ledger::in_memory().unwrap();
    ledger
        .record(
            &settings(SCHEDD),
            &[Fact::ran(run("1.0", 1), None, false)],
            0,
        )
        .unwrap();
    let mut entry = ledger.entry(1).unwrap().unwrap();
    entry.delivery.duty = Duty::SendAt(10_000);
    ledger.save([&mut entry], 0).unwrap();
    assert_eq!(
        [9_990, 10_000, 5_000].map(|now| ledger.due(now, 9).unwrap().len()),
        [0, 1, 1]
    );
}

#[test]
fn sets_a_damaged_ledger_aside() {
    for offset in [0, 4096] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(LEDGER);
        drop(Ledger::open_or_create(directory.path(), 5).unwrap());
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        fs::File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .write_all_at(&[0x55; 64], offset)
            .unwrap();
        let damaged = fs::read(&path).unwrap();
        assert_eq!(
            Ledger::open_or_create(directory.path(), 9)
                .unwrap()
                .list(Selection::All)
                .unwrap(),
            []
        );
        assert_eq!(
            fs::read(directory.path().join("ledger.damaged-9.sqlite")).unwrap(),
            damaged
        );
    }
}

#[test]
fn refuses_a_newer_ledger_and_leaves_it_alone() {
    let directory = tempfile::tempdir().unwrap();
    Ledger::open_or_create(directory.path(), 5)
        .unwrap()
        .db
        .pragma_update(None, "user_version", FORMAT + 1)
        .unwrap();
    let before = fs::read(directory.path().join(LEDGER)).unwrap();
    let error = Ledger::open_or_create(directory.path(), 6).err().unwrap();
    assert!(
        format!("{error:#}").contains("ledger.sqlite: it has format 4, from a newer ccsync"),
        "{error:#}"
    );
    assert_eq!(fs::read(directory.path().join(LEDGER)).unwrap(), before);
}

#[test]
fn reads_format_1() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join(LEDGER), sample("formats/ledger-1")).unwrap();
    let [ended, running] = &Ledger::open_or_create(directory.path(), 5)
        .unwrap()
        .due(0, 9)
        .unwrap()[..]
    else {
        panic!()
    };
    assert_eq!(
        (ended.delivery.id, &*ended.run.user, ended.end),
        (3, "bob", Some(Ending::known(1_798_175_864, Failed)))
    );
    let node = &running.run.nodes[0];
    assert_eq!(
        (&node.gpus, &node.cores),
        (
            &vec!["1".into(), "3".into()],
            &Some(crate::model::Cores::Threads((2..4).collect()))
        )
    );
}

#[test]
fn a_damaged_record_or_an_emptied_file_starts_a_recovery() {
    let directory = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::open_or_create(directory.path(), 5).unwrap();
    ledger
        .record(
            &settings(SCHEDD),
            &[Fact::ran(run("1.0", 1), None, false)],
            0,
        )
        .unwrap();
    ledger
        .db
        .execute("UPDATE records SET json = '{\"cpus\": []}'", [])
        .unwrap();
    drop(ledger);
    for now in [1_000_000, 2_000_000] {
        let ledger = Ledger::open_or_create(directory.path(), now).unwrap();
        assert_eq!(ledger.cursor(Cursor::History).unwrap(), Some(now - 604_800));
        drop(ledger);
        fs::write(directory.path().join(LEDGER), "").unwrap();
    }
}

#[test]
fn a_run_that_is_ignored_from_now_on_still_ends() {
    let (mut ledger, mut settings) = (Ledger::in_memory().unwrap(), settings(SCHEDD));
    ledger
        .record(&settings, &[Fact::ran(run("1.0", 1), None, false)], 0)
        .unwrap();
    settings
        .ignore
        .set_hosts(crate::model::Names::parse_hosts("n01").unwrap());
    ledger
        .record(
            &settings,
            &["1.0", "2.0"].map(|job| Fact::ran(run(job, 1), done(9), false)),
            0,
        )
        .unwrap();
    assert_eq!(
        Vec::from_iter(
            ledger
                .list(Selection::All)
                .unwrap()
                .iter()
                .map(|entry| entry.end)
        ),
        [done(9)]
    );
}

#[test]
fn a_writer_overwrites_neither_a_newer_delivery_nor_the_news_of_an_end() {
    let mut ledger = Ledger::in_memory().unwrap();
    let settings = settings(SCHEDD);
    ledger
        .record(&settings, &[Fact::ran(run("1.0", 1), None, false)], 0)
        .unwrap();
    let mut read_first = ledger.entry(1).unwrap().unwrap();
    let mut read_too = read_first.clone();
    ledger
        .record(&settings, &[Fact::ran(run("1.0", 1), done(5), false)], 0)
        .unwrap();
    (read_first.delivery.stage, read_first.delivery.duty) = (Stage::Seen, Duty::Rest);
    assert_eq!(
        ledger.save([&mut read_first, &mut read_too], 0).unwrap(),
        [1]
    );
    assert_eq!(ledger.due(0, 9).unwrap()[0].delivery.stage, Stage::Seen);
}
