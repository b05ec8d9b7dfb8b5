//! A saved output of Slurm, in place of Slurm.

use std::{
    collections::HashMap,
    fs::File,
    io::{
        BufRead, BufReader, Read, {self},
    },
    path::Path,
};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde_json::de::{IoRead, StrRead};

use crate::{
    cli::exit::{Exit, OrExit},
    model::{Ending, RunKey, hostlist},
    slurm::{
        job::{Job, State},
        parse::{json, text},
        poll::Source,
    },
    sys::command::MAX_OUTPUT,
};

/// The bytes of text that are parsed at a time.
const PORTION: usize = 128 << 10;

#[derive(Debug, PartialEq)]
pub struct Saved {
    pub jobs: Vec<Job>,
    /// One line for each record that cannot be read.
    pub problems: Vec<String>,
}

impl Saved {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let open = || -> Result<Box<dyn Read>> {
            if path == Path::new("-") {
                return Ok(Box::new(io::stdin()));
            }
            let file = File::open(path)?;
            ensure!(
                file.metadata()?.len() <= MAX_OUTPUT,
                "it is larger than the limit of {MAX_OUTPUT} bytes"
            );
            Ok(Box::new(file))
        };
        let unreadable = || format!("cannot read {}", path.display());
        let input = open().with_context(unreadable).or_exit(Exit::NoInput)?;
        let mut saved = Self::parse(input, &TimeZone::system())
            .with_context(unreadable)
            .or_exit(Exit::BadData)?;
        saved
            .problems
            .iter_mut()
            .for_each(|problem| *problem = format!("{}, {problem}", path.display()));
        Ok(saved)
    }

    /// An output can have hundreds of megabytes, so it is not held in memory as Slurm wrote it.
    pub fn parse(input: impl Read, zone: &TimeZone) -> Result<Self> {
        let mut input = BufReader::with_capacity(1 << 16, input.take(MAX_OUTPUT + 1));
        let whole = |jobs| Self {
            jobs,
            problems: Vec::new(),
        };
        let start = input.fill_buf()?;
        if start.starts_with(b"{") {
            return json::jobs(IoRead::new(input)).map(whole);
        }
        let saved =
            if start.starts_with(b"JobId=") && start.contains(&b'\n') && !start.contains(&b'\r') {
                Self::parse_text(&mut input, PORTION, zone)
            } else {
                // An editor or a mail program has had it.
                let mut bytes = Vec::new();
                input.read_to_end(&mut bytes)?;
                ensure!(
                    !bytes.starts_with(b"\x1f\x8b"),
                    "it is compressed; unpack it first"
                );
                match crate::sys::text::decode(bytes) {
                    json if json.trim_start().starts_with('{') => {
                        json::jobs(StrRead::new(&json)).map(whole)
                    }
                    text => Self::parse_text(text.as_bytes(), PORTION, zone),
                }
            };
        ensure!(
            input.get_ref().limit() > 0,
            "it is larger than the limit of {MAX_OUTPUT} bytes"
        );
        saved
    }

    pub(super) fn parse_text(
        mut input: impl BufRead,
        portion: usize,
        zone: &TimeZone,
    ) -> Result<Self> {
        let mut saved = Self {
            jobs: Vec::new(),
            problems: Vec::new(),
        };
        let (mut unread, mut line) = (Vec::new(), 1);
        loop {
            // At least as much again, so that a huge record is not parsed over and over.
            input
                .by_ref()
                .take(portion.max(unread.len()) as u64)
                .read_to_end(&mut unread)?;
            input.read_until(b'\n', &mut unread)?;
            let (text, is_all) = (
                crate::sys::text::lossy(unread),
                input.fill_buf()?.is_empty(),
            );
            let mut records = Vec::from_iter(text::records(&text, zone));
            ensure!(
                !is_all || !records.is_empty() || text.contains(text::EMPTY_QUEUE),
                "it is neither the output of scontrol -d show job nor Slurm's JSON"
            );
            // The last good record may go on in the next portion, and nothing before it can.
            let last = records.iter().rposition(|(_, record)| record.is_ok());
            let (count, used) = if is_all {
                (records.len(), 0)
            } else {
                last.map_or((0, 0), |last| (last, records[last].0))
            };
            let mut counted = 0;
            let mut line_at = |at: usize| {
                line += memchr::memchr_iter(
                    b'\n',
                    &text.as_bytes()[std::mem::replace(&mut counted, at)..at],
                )
                .count();
                line
            };
            for (at, record) in records.drain(..count) {
                match record.and_then(|job| hostlist::expand(&job.node_list).map(|_| job)) {
                    Ok(job) => saved.jobs.push(job),
                    Err(cause) => saved
                        .problems
                        .push(format!("record at line {}: {cause:#}", line_at(at))),
                }
            }
            if is_all {
                return Ok(saved);
            }
            line_at(used);
            unread = text.into_bytes();
            unread.drain(..used);
        }
    }
}

impl Source for Saved {
    /// The time is the latest that the output proves to have passed.
    fn listing(&mut self) -> Result<(Vec<Job>, i64)> {
        let passed = |job: &Job| match job.state {
            _ if !job.has_run() => job.submit,
            State::Running => job.start,
            _ => job.end,
        };
        let time = self.jobs.iter().map(passed).max().unwrap_or(0);
        Ok((std::mem::take(&mut self.jobs), time))
    }

    /// The listing has them already.
    fn details(&mut self, jobs: &[&Job]) -> HashMap<u32, Result<Option<Job>>> {
        jobs.iter().map(|job| (job.id, Ok(None))).collect()
    }

    fn outcomes(&mut self, _: &[&Job]) -> Vec<Job> {
        Vec::new()
    }

    fn confirm_gone(&mut self, runs: &[RunKey]) -> Result<()> {
        ensure!(
            self.problems.is_empty(),
            "records could not be read, which leaves {} open",
            crate::sys::text::counted(runs.len(), "running job")
        );
        Ok(())
    }

    fn endings(&mut self, _: &[RunKey]) -> Option<Result<HashMap<RunKey, Ending>>> {
        None
    }
}
