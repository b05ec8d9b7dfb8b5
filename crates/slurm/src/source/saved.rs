//! A saved output of Slurm, in place of Slurm.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Result, anyhow, ensure};
use base::sys::{command::MAX_OUTPUT, text::decoder};
use jiff::tz::TimeZone;
use ledger::scheduler;
use serde_json::de::IoRead;

use super::{
    Job, Scope, Setup, Slurm,
    readers::{self, Delimited, ForeignLineEnd, MAX_RECORD, WithLineFeeds},
};
use crate::{
    State,
    parse::{json, text},
};

/// The bytes of text that are parsed at a time.
const PORTION: usize = 128 << 10;
/// The sum of `Job::size` in one output.
const MAX_SIZE: u64 = 1 << 21;
/// No output tells `OverTimeLimit`.
const ASSUMED_GRACE: i64 = 3600;
const GZIP_MARK: &[u8] = b"\x1f";

#[derive(Debug, Default, PartialEq)]
pub struct Saved {
    size: u64,
    pub jobs: Vec<Job>,
    /// One line for each record that cannot be read.
    pub problems: Vec<String>,
}

fn check_size(size: u64) -> Result<()> {
    ensure!(
        size <= MAX_SIZE,
        "its jobs have more than the limit of {MAX_SIZE} hosts, CPU ranges and GPUs"
    );
    Ok(())
}

fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

/// Other JSON with an empty list of jobs would end every running one.
fn is_of_the_queue(start: &[u8]) -> bool {
    let has = |mark: &str| memchr::memmem::find(start, mark.as_bytes()).is_some();
    let has_an_old_plugin = has("\"openapi/v0.") || has("\"openapi\\/v0.");
    has("\"job_state\"") || has("\"last_update\"") || has_an_old_plugin || !has("\"jobs\"")
}

fn check_bytes(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MAX_OUTPUT,
        "it is larger than the limit of {MAX_OUTPUT} bytes"
    );
    Ok(())
}

impl Saved {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Box<dyn Read>> {
        if path == Path::new("-") {
            return Ok(Box::new(io::stdin()));
        }
        let file = File::open(path)?;
        check_bytes(file.metadata()?.len())?;
        Ok(Box::new(file))
    }

    /// An output can have hundreds of megabytes, so it is not held in memory as Slurm wrote it.
    pub fn parse(input: impl Read, zone: &TimeZone) -> Result<Self> {
        let mut limited = input.take(MAX_OUTPUT + 1);
        let saved = Self::parse_either_form(decoder(&mut limited), zone);
        check_bytes(MAX_OUTPUT + 1 - limited.limit())?;
        saved.map(Self::with_each_job_once)
    }

    fn parse_either_form(mut input: impl Read, zone: &TimeZone) -> Result<Self> {
        let mut start = Vec::new();
        (&mut input).take(PORTION as u64).read_to_end(&mut start)?;
        ensure!(
            !start.starts_with(GZIP_MARK),
            "it is compressed; unpack it first"
        );
        ensure!(
            !start.starts_with(b"\0"),
            "it begins with a NUL byte, so it is neither the output of scontrol -d show job nor Slurm's JSON"
        );
        let whole = |delimiter| {
            BufReader::with_capacity(PORTION, Delimited::new(start.chain(input), delimiter))
        };
        if start.trim_ascii_start().starts_with(b"{") {
            ensure!(
                is_of_the_queue(&start),
                "it shows no job_state, so it is not a queue as squeue --json prints it; the output of sacct --json cannot be read, but ccsync backfill imports those runs"
            );
            return Self::parse_json(whole(b'"'));
        }
        match ForeignLineEnd::of(&start) {
            None => Self::parse_text(whole(b'\n'), PORTION, zone),
            Some(line_end) => {
                let restored = WithLineFeeds::new(whole(line_end.last_byte()), line_end);
                Self::parse_text(BufReader::new(restored), PORTION, zone)
            }
        }
    }

    fn parse_json(input: impl Read) -> Result<Self> {
        let mut saved = Self::default();
        for job in json::jobs(IoRead::new(input))? {
            let id = job.id;
            if let Err(cause) = saved.add(job) {
                saved.problems.push(format!("job {id}: {cause:#}"));
            }
            check_size(saved.size)?;
        }
        Ok(saved)
    }

    fn add(&mut self, job: Job) -> Result<()> {
        self.size += job.size()?;
        self.jobs.push(job);
        Ok(())
    }

    /// Of several snapshots in one file, the later counts.
    fn with_each_job_once(mut self) -> Self {
        if self.jobs.is_sorted_by(|a, b| a.id < b.id) {
            return self;
        }
        let place = |(position, job): (usize, &Job)| (job.id, (position, job.start));
        let last: HashMap<u32, _> = self.jobs.iter().enumerate().map(place).collect();
        let mut positions = 0..;
        self.jobs.retain(|job @ Job { id, .. }| {
            let (position, start) = last[id];
            if job.has_run() && job.start != start {
                log::warn!(
                    "job {id} is listed again with another run, and only the later record counts"
                );
            }
            positions.next() == Some(position)
        });
        self
    }

    pub(crate) fn parse_text(
        mut input: impl BufRead,
        portion: usize,
        zone: &TimeZone,
    ) -> Result<Self> {
        let mut saved = Self::default();
        let mut unread = Vec::new();
        let mut first_line = 1;
        loop {
            // At least as much again, so that a huge record is not parsed over and over.
            let more = portion.max(unread.len()).min(MAX_RECORD + 1 - unread.len()) as u64;
            input.by_ref().take(more).read_to_end(&mut unread)?;
            input.read_until(b'\n', &mut unread)?;
            let text = String::from_utf8(unread)?;
            let mut records = Vec::new();
            let mut size = saved.size;
            for (offset, record) in text::records(&text, zone) {
                size += record.as_ref().map_or(0, |job| job.size().unwrap_or(0));
                check_size(size)?;
                records.push((offset, record));
            }
            if input.fill_buf()?.is_empty() {
                ensure!(
                    !records.is_empty() || text.contains(text::EMPTY_QUEUE),
                    "it is neither the output of scontrol -d show job nor Slurm's JSON"
                );
                saved.add_records(records, &text, first_line);
                return Ok(saved);
            }
            // The last good record may go on in the next portion, and nothing before it can.
            let mut used = 0;
            if let Some(last) = records.iter().rposition(|(_, record)| record.is_ok()) {
                used = records[last].0;
                records.truncate(last);
                saved.add_records(records, &text, first_line);
                first_line += count_lines(&text[..used]);
            }
            unread = text.into_bytes();
            unread.drain(..used);
            ensure!(unread.len() <= MAX_RECORD, readers::too_long());
        }
    }

    /// Each record comes with its offset in `text`, which begins at `line` of the input.
    fn add_records(&mut self, records: Vec<(usize, Result<Job>)>, text: &str, mut line: usize) {
        let mut counted_up_to = 0;
        for (offset, record) in records {
            if let Err(cause) = record.and_then(|job| self.add(job)) {
                line += count_lines(&text[counted_up_to..offset]);
                counted_up_to = offset;
                self.problems
                    .push(format!("record at line {line}: {cause:#}"));
            }
        }
    }
}

impl Slurm for Saved {
    /// The time is the latest that the output proves to have passed.
    fn begin_poll(&mut self) -> scheduler::Result<Setup> {
        let passed = |job: &Job| match job.state {
            _ if !job.has_run() => job.submit,
            State::Running => job.start,
            _ => job.end,
        };
        Ok(Setup {
            time: self.jobs.iter().map(passed).max().unwrap_or(0),
            long_queue: usize::MAX,
            grace: ASSUMED_GRACE,
            ..Setup::default()
        })
    }

    fn list(&mut self, _: Scope) -> Result<Vec<Job>> {
        Ok(std::mem::take(&mut self.jobs))
    }

    fn look_again(&mut self) -> scheduler::Result<Vec<Job>> {
        if !self.problems.is_empty() {
            return Err(anyhow!("records could not be read").into());
        }
        Ok(Vec::new())
    }
}
