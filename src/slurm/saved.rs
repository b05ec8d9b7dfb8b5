//! A saved output of Slurm, in place of Slurm.

use std::{
    collections::HashMap,
    fs::File,
    io,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Result, anyhow, ensure};
use jiff::tz::TimeZone;
use serde_json::de::IoRead;

use super::{
    job::{Job, State},
    parse::{json, text},
    poll::QueueView,
};
use crate::{
    model::{RunKey, hostlist},
    scheduler,
    sys::{
        command::MAX_OUTPUT,
        text::{counted, decoder},
    },
};

/// The bytes of text that are parsed at a time.
const PORTION: usize = 128 << 10;
const GZIP_MARK: &[u8] = b"\x1f";

#[derive(Debug, PartialEq)]
pub struct Saved {
    pub jobs: Vec<Job>,
    /// One line for each record that cannot be read.
    pub problems: Vec<String>,
}

fn count_lines(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

/// What an editor has put in place of Slurm's LF. The first line decides, because Slurm prints a
/// CR in a job's name as it is.
fn foreign_line_end(start: &[u8]) -> Option<&'static str> {
    match &start[memchr::memchr2(b'\r', b'\n', start)?..] {
        [b'\r', b'\n', ..] => Some("\r\n"),
        [b'\r', rest @ ..] if !rest.contains(&b'\n') => Some("\r"),
        _ => None,
    }
}

impl Saved {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Box<dyn Read>> {
        if path == Path::new("-") {
            return Ok(Box::new(io::stdin()));
        }
        let file = File::open(path)?;
        ensure!(
            file.metadata()?.len() <= MAX_OUTPUT,
            "it is larger than the limit of {MAX_OUTPUT} bytes"
        );
        Ok(Box::new(file))
    }

    /// An output can have hundreds of megabytes, so it is not held in memory as Slurm wrote it.
    pub fn parse(input: impl Read, zone: &TimeZone) -> Result<Self> {
        let mut limited = input.take(MAX_OUTPUT + 1);
        let saved = Self::parse_either_form(decoder(&mut limited), zone);
        ensure!(
            limited.limit() > 0,
            "it is larger than the limit of {MAX_OUTPUT} bytes"
        );
        saved
    }

    fn parse_either_form(mut input: impl Read, zone: &TimeZone) -> Result<Self> {
        let mut start = Vec::new();
        input
            .by_ref()
            .take(PORTION as u64)
            .read_to_end(&mut start)?;
        ensure!(
            !start.starts_with(GZIP_MARK),
            "it is compressed; unpack it first"
        );
        let whole = BufReader::with_capacity(PORTION, start.chain(input));
        if start.trim_ascii_start().starts_with(b"{") {
            let jobs = json::jobs(IoRead::new(whole))?;
            return Ok(Self {
                jobs,
                problems: Vec::new(),
            });
        }
        match foreign_line_end(&start) {
            None => Self::parse_text(whole, PORTION, zone),
            Some(line_end) => {
                let text = io::read_to_string(whole)?.replace(line_end, "\n");
                Self::parse_text(text.as_bytes(), PORTION, zone)
            }
        }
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
        let mut unread = Vec::new();
        let mut first_line = 1;
        loop {
            // At least as much again, so that a huge record is not parsed over and over.
            let more = portion.max(unread.len()) as u64;
            input.by_ref().take(more).read_to_end(&mut unread)?;
            input.read_until(b'\n', &mut unread)?;
            let text = String::from_utf8(unread)?;
            let mut records = Vec::from_iter(text::records(&text, zone));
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
        }
    }

    /// Each record comes with its offset in `text`, which begins at `line` of the input.
    fn add_records(&mut self, records: Vec<(usize, Result<Job>)>, text: &str, mut line: usize) {
        let mut counted_up_to = 0;
        for (offset, record) in records {
            match record.and_then(|job| hostlist::expand(&job.node_list).map(|_| job)) {
                Ok(job) => self.jobs.push(job),
                Err(cause) => {
                    line += count_lines(&text[counted_up_to..offset]);
                    counted_up_to = offset;
                    self.problems
                        .push(format!("record at line {line}: {cause:#}"));
                }
            }
        }
    }
}

impl QueueView for Saved {
    /// The time is the latest that the output proves to have passed.
    fn listing(&mut self) -> scheduler::Result<(Vec<Job>, i64)> {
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

    fn confirm_gone(&mut self, runs: &[RunKey]) -> scheduler::Result<()> {
        if !self.problems.is_empty() {
            let open = counted(runs.len(), "running job");
            return Err(anyhow!("records could not be read, which leaves {open} open").into());
        }
        Ok(())
    }

    fn accounted(&mut self, _: &[RunKey]) -> Option<Result<HashMap<RunKey, Job>>> {
        None
    }
}
