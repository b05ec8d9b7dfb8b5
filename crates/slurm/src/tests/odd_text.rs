//! The text of `scontrol` when it is old, damaged or forged.

use std::collections::HashSet;

use base::model::Field;
use proptest::prelude::*;

use super::*;
use crate::{parse::text, testing::sample, tools::details};

const RECORD: &str = "JobId=7 JobName=NAME
   UserId=ann(1001) GroupId=lab(1) MCS_label=N/A
   Priority=1 Nice=0 Account=bio QOS=normal
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1
   SubmitTime=90 StartTime=100 EndTime=Unknown
   Partition=p NodeList=n01
     Nodes=n01 CPU_IDs=0-1 Mem=1 GRES=gpu(IDX:1)
   MinCPUsNode=1 OverSubscribe=OK
   StdOut=/out

";

fn only(record: &str) -> Job {
    let [job] = read(record.as_bytes()).try_into().unwrap();
    job
}

#[test]
fn takes_an_editors_line_ends_but_not_those_in_a_name() {
    for line_end in ["\r\n", "\r"] {
        let edited = format!("\u{feff}{}", RECORD.replace('\n', line_end));
        assert_eq!(only(&edited), only(RECORD));
    }
    let record = RECORD.replace("NAME", "a\nname\r\nb");
    assert_eq!(only(&record).name, "a\nname\r\nb");
}

#[test]
fn reads_old_releases() {
    for (detail, tail, gpus) in [
        ("", "Gres=gpu:2", (0, 2)),
        (" GRES_IDX=", "Gres=(null)", (0, 0)),
        (" GRES_IDX=gpu:k80(IDX:2-3)", "", (2, 2)),
    ] {
        let record = RECORD
            .replace(" GRES=gpu(IDX:1)", detail)
            .replace("OverSubscribe=OK", tail);
        let run = only(&record).run(&RecordRules::default()).unwrap();
        assert_eq!((run.nodes[0].gpus.len(), run.gpus), gpus);
    }
}

#[test]
fn reads_of_a_waiting_job_what_the_tracker_needs() {
    let waiting = RECORD
        .replace("RUNNING", "PENDING")
        .replace("Dependency=(null)", "Dependency=afterok:3");
    let expected = Job {
        id: 7,
        submit: 90,
        is_batch: true,
        fields: vec![(Field::Dependency, "afterok:3".into())],
        ..Job::default()
    };
    let next = RECORD.replace("JobId=7", "JobId=8");
    for separator in ["\n   ", " ", "\n"] {
        let both = waiting.replace("\n   ", separator) + &next;
        assert_eq!(read(both.as_bytes()), [expected.clone(), only(&next)]);
    }
    let named_like_one = RECORD.replace("NAME", "x JobState=PENDING");
    assert_eq!(only(&named_like_one).start, 100);
}

#[test]
fn reads_a_run_across_the_autumn_clock_change() {
    let record = RECORD.replace(
        "SubmitTime=90 StartTime=100 EndTime=Unknown",
        "StartTime=2025-10-26T02:50:00 EndTime=2025-10-26T02:10:00",
    );
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let job = &Saved::parse(record.as_bytes(), &zone).unwrap().jobs[0];
    assert_eq!((job.start, job.end - job.start), (1_761_439_800, 1200));
}

#[test]
fn a_bad_record_is_named_and_blocks_no_other() {
    let text = [
        RECORD,
        &RECORD.replace("Nodes=n01", "Nodes=n[0-99999999999]"),
        &RECORD.replace("JobId=7", "JobId=9"),
        &RECORD[..150],
    ]
    .concat();
    let saved = Saved::parse(text.as_bytes(), &TimeZone::UTC).unwrap();
    assert_eq!(Vec::from_iter(saved.jobs.iter().map(|job| job.id)), [7, 9]);
    assert!(saved.problems[0].starts_with("record at line 12: job 7: bad host list"));
    assert!(saved.problems[1].starts_with("record at line 34: the record is cut short"));
}

#[test]
fn a_whole_forged_record_changes_no_other_job() {
    let honest = RECORD
        .replace("JobId=7", "JobId=8")
        .replace("ann(1001)", "bob(1002)");
    let forgery = honest.replace("IDX:1", "IDX:0-3");
    let listed = HashSet::from([7, 8, 9]);
    for free_text in ["NAME", "/out"] {
        let forger = RECORD.replace(free_text, &format!("x\n\n{forgery}"));
        let bystander = RECORD.replace("JobId=7", "JobId=9");
        let sure = details::beyond_doubt(&[&*forger, &honest, &bystander].concat(), &listed);
        // The others are asked for one by one.
        assert_eq!(Vec::from_iter(sure.into_values()), [only(&bystander)]);

        let mut listing = only(RECORD);
        listing.allocations.clear();
        let own = details::checked(&listing, text::readings(&forger)).unwrap();
        assert_eq!((own.id, &*own.user, &*own.node_list), (7, "ann", "n01"));
        assert_eq!(own.allocations, []);
    }
}

#[test]
fn odd_names_keep_their_details_in_text_mode() {
    let output =
        String::from_utf8(sample("slurm/24.11.5/odd-text-valid-utf8/show-job.txt")).unwrap();
    let jobs = read(output.as_bytes());
    let sure = details::beyond_doubt(&output, &jobs.iter().map(|job| job.id).collect());
    assert_eq!(sure, jobs.into_iter().map(|job| (job.id, job)).collect());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_name_round_trips(name in "(x| |\n|   |é|UserId=bob\\(2\\) |JobState=FAILED|\nJobId=9 JobName=|Account=z QOS=){0,8}") {
        let expected = Job { name: name.clone(), ..only(RECORD) };
        prop_assert_eq!(Vec::from_iter(text::readings(&RECORD.replace("NAME", &name))), [expected]);
    }

    #[test]
    fn the_size_of_the_portions_changes_nothing(
        cuts in prop::collection::vec((0..RECORD.len(), 0..RECORD.len(), 0..4u8), 1..8),
        portion in 1..900usize,
    ) {
        let piece = |&(from, until, kind): &(usize, usize, u8)| match kind {
            0 => RECORD[from.min(until)..until].to_owned(),
            1 => RECORD.replace("RUNNING", "PENDING"),
            2 => RECORD.replace("/out", &RECORD[..until]),
            _ => RECORD.to_owned(),
        };
        let text = String::from_iter(cuts.iter().map(piece));
        let parse = |portion| Saved::parse_text(text.as_bytes(), portion, &TimeZone::UTC).ok();
        prop_assert_eq!(parse(portion), parse(usize::MAX));
    }

    #[test]
    fn damage_yields_no_further_jobs(at in 0..RECORD.len(), length in 0..40usize, junk in "[\n =é(\\[9-]{0,6}") {
        let damaged = format!("{}{junk}{}", &RECORD[..at], RECORD.get(at + length..).unwrap_or(""));
        prop_assert!(Saved::parse(damaged.as_bytes(), &TimeZone::UTC).map_or(0, |saved| saved.jobs.len()) <= 1);
    }
}
