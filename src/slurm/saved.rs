//! A saved output of Slurm, in place of Slurm.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use serde_json::de::{IoRead, StrRead};

use super::{
    job::{Job, State},
    json,
    poll::Source,
    text,
};
use crate::{
    command::MAX_OUTPUT,
    exit::{Exit, OrExit},
    run::{Ending, RunKey},
};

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
        let mut saved =
            Self::parse(input, &TimeZone::system()).with_context(unreadable).or_exit(Exit::BadData)?;
        saved.problems.iter_mut().for_each(|problem| *problem = format!("{}, {problem}", path.display()));
        Ok(saved)
    }

    pub fn parse(input: impl Read, zone: &TimeZone) -> Result<Self> {
        let mut input = BufReader::with_capacity(1 << 16, input.take(MAX_OUTPUT + 1));
        let whole = |jobs| Self { jobs, problems: Vec::new() };
        // JSON can be hundreds of megabytes, so it is not held in memory.
        if input.fill_buf()?.starts_with(b"{") {
            return json::jobs(IoRead::new(input)).map(whole);
        }
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_OUTPUT, "it is larger than the limit of {MAX_OUTPUT} bytes");
        ensure!(!bytes.starts_with(b"\x1f\x8b"), "it is compressed; unpack it first");
        let text = crate::text::decode(bytes);
        if text.trim_start().starts_with('{') {
            return json::jobs(StrRead::new(&text)).map(whole);
        }
        let mut records = text::records(&text, zone).peekable();
        ensure!(
            records.peek().is_some() || text.contains(text::EMPTY_QUEUE),
            "it is neither the output of scontrol -d show job nor Slurm's JSON"
        );
        let (mut saved, mut line, mut counted) = (whole(Vec::new()), 1, 0);
        for (at, record) in records {
            match record.and_then(|job| crate::hostlist::expand(&job.node_list).map(|_| job)) {
                Ok(job) => saved.jobs.push(job),
                Err(cause) => {
                    (line, counted) = (line + text[counted..at].matches('\n').count(), at);
                    saved.problems.push(format!("record at line {line}: {cause:#}"));
                }
            }
        }
        Ok(saved)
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
            "{} running jobs stay open, because records could not be read",
            runs.len()
        );
        Ok(())
    }

    fn endings(&mut self, _: &[RunKey]) -> Option<Result<HashMap<RunKey, Ending>>> {
        None
    }
}
