use std::{
    fs::{self, File},
    path::PathBuf,
};

use super::{format::*, reader::*, writer::*};
use crate::{model::Fact, sys::state_dir, testing::run};

fn fact(job: &str) -> Fact {
    Fact::ran(run(job, 100), None, false)
}

fn line(job: &str) -> Vec<u8> {
    let mut line = Vec::new();
    encode(&fact(job), &mut line);
    line
}

fn take(reader: &mut Reader) -> Vec<Fact> {
    let mut all = Vec::new();
    let keep = |facts| -> Result<(), ()> {
        all.extend(facts);
        Ok(())
    };
    reader.take_in(keep).unwrap();
    all
}

#[test]
fn is_empty_once_taken_in() {
    let directory = tempfile::tempdir().unwrap();
    let (mut writer, mut reader) = (
        Writer::new(directory.path(), "ap", 1),
        Reader::new(directory.path(), ["ap"], Access::Consume),
    );
    for job in ["1.0", "2.0"] {
        writer.append(&mut line(job).repeat(5000)).unwrap();
        assert!(files(directory.path()).unwrap().len() > 1);
        assert_eq!(take(&mut reader), vec![fact(job); 5000]);
        assert_eq!(take(&mut reader), []);
        assert_eq!(files(directory.path()).unwrap(), [] as [PathBuf; 0]);
    }
}

#[test]
fn keeps_what_the_ledger_did_not_take() {
    let directory = tempfile::tempdir().unwrap();
    Writer::new(directory.path(), "ap", 1)
        .append(&mut line("1.0"))
        .unwrap();
    let mut reader = Reader::new(directory.path(), ["ap"], Access::Consume);
    for _ in 0..2 {
        assert!(reader.take_in(|_| Err("disk full")).is_err());
    }
    assert_eq!(take(&mut reader), [fact("1.0")]);
}

#[test]
fn the_writer_goes_round_a_held_lock() {
    let directory = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(directory.path(), "ap", 1);
    writer.append(&mut line("1.0")).unwrap();
    let held = File::open(&files(directory.path()).unwrap()[0]).unwrap();
    held.lock().unwrap();
    writer.append(&mut line("2.0")).unwrap();
    assert_eq!(
        take(&mut Reader::new(directory.path(), ["ap"], Access::Consume)),
        [fact("1.0"), fact("2.0")]
    );
}

#[test]
fn a_damaged_line_costs_only_itself() {
    let directory = tempfile::tempdir().unwrap();
    let flipped = String::from_utf8(line("2.0"))
        .unwrap()
        .replace("2.0", "9.0")
        .into_bytes();
    let newer = [b"2", &line("4.0")[1..]].concat();
    let torn = line("5.0")[..40].to_vec();
    let mut lines = [
        line("1.0"),
        flipped.clone(),
        b"\0\xff\n".into(),
        line("3.0"),
        newer.clone(),
        torn.clone(),
    ]
    .concat();
    Writer::new(directory.path(), "ap", 1)
        .append(&mut lines)
        .unwrap();
    let mut reader = Reader::new(directory.path(), ["ap"], Access::Consume);
    assert_eq!(
        [take(&mut reader), take(&mut reader)].concat(),
        [fact("1.0"), fact("3.0")]
    );
    let aside = fs::read(directory.path().join(state_dir::DAMAGED_LINES)).unwrap();
    assert_eq!(
        aside,
        [flipped, b"\0\xff\n".into(), newer, torn, b"\n".into()].concat()
    );
}

#[test]
fn reads_format_1() {
    let facts: Vec<Fact> = (crate::testing::sample("formats/spool-1").split(|&byte| byte == b'\n'))
        .filter(|line| !line.is_empty())
        .map(|line| decode(line).unwrap())
        .collect();
    let Fact::Ran {
        run,
        end: Some(end),
        late: false,
        ..
    } = &facts[1]
    else {
        panic!("{facts:?}")
    };
    assert_eq!(
        (&*run.key.job, &*run.user, run.cpus, &run.nodes[0].gpus[..]),
        ("1.0", "ann", 3, &["CUDA0".to_owned()][..])
    );
    assert_eq!(
        (end.time, end.outcome.name()),
        (1_800_000_060, "out_of_memory")
    );
    assert!(matches!(&facts[2], Fact::Ended { key, .. } if key.attempt == 2));
}

#[test]
fn leaves_the_files_of_another_schedd_alone_and_says_so() {
    let directory = tempfile::tempdir().unwrap();
    for (source, job) in [("ap", "1.0"), ("other", "2.0")] {
        Writer::new(directory.path(), source, 1)
            .append(&mut line(job))
            .unwrap();
    }
    fs::write(
        directory.path().join("spool/0-of-an-older-plugin"),
        line("3.0"),
    )
    .unwrap();
    let mut taken = Vec::new();
    let outcome =
        Reader::new(directory.path(), ["ap"], Access::Consume).take_in(|facts| -> Result<(), ()> {
            taken.extend(facts);
            Ok(())
        });
    assert_eq!(taken, [fact("3.0"), fact("1.0")]);
    assert!(
        matches!(outcome, Err(ReadError::Unreadable(cause)) if cause.to_string().starts_with("another schedd"))
    );
}
