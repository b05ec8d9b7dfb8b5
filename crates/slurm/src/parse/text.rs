//! The records of `scontrol -d show job`, multi-line or `-o`.
//!
//! Names, comments and paths are printed unescaped, so lines mean nothing. What we rely on is a
//! record's core, from `JobState=` to `MinCPUsNode=`, which holds no free text. The head before it
//! and the tail after it are searched for the rest.

use std::{ops::Range, sync::LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use base::{
    model::{Field, Sharing},
    sys::text::{cut, excerpt},
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use memchr::memmem::{self, Finder};
use nom::{
    IResult, Parser,
    bytes::complete::{tag, take_till, take_till1},
    character::complete::{char, multispace0, space1, u32 as number},
    combinator::{not, opt},
    multi::many0,
    sequence::{delimited, preceded, terminated},
};

use super::node_lines::{self, Line};
use crate::{Job, State, job};

pub const EMPTY_QUEUE: &str = "No jobs in the system";

/// `Key=value`, or a stray word as a key without a value.
fn field(input: &str) -> IResult<&str, (&str, &str)> {
    let key = take_till1(|c: char| c == '=' || c.is_ascii_whitespace());
    let value = take_till(|c: char| c.is_ascii_whitespace());
    preceded(multispace0, (key, preceded(opt(char('=')), value))).parse(input)
}

/// The offsets of a key. In a text as short as a record, setting up a cleverer search costs more.
fn places<'a>(text: &'a str, key: &'a str) -> impl DoubleEndedIterator<Item = usize> + 'a {
    memchr::memchr_iter(key.as_bytes()[0], text.as_bytes())
        .filter(move |&at| text[at..].starts_with(key))
}

fn begins_word(text: &str, at: usize) -> bool {
    text[..at].ends_with(|c: char| c.is_ascii_whitespace())
}

struct Header<'a> {
    id: u32,
    fields: Vec<(&'a str, &'a str)>,
}

/// From `JobId=` up to and including `JobName=`.
fn header(input: &str) -> IResult<&str, Header<'_>> {
    let other = preceded((space1, not(tag("JobName="))), field);
    let id = preceded(tag("JobId="), number);
    let fields = terminated(many0(other), (space1, tag("JobName=")));
    let (rest, (id, fields)) = (id, fields).parse(input)?;
    Ok((rest, Header { id, fields }))
}

fn owner(input: &str) -> IResult<&str, String> {
    let name = preceded(tag("UserId="), take_till(|c| c == '('));
    let (rest, (name, uid)) = (name, delimited(char('('), number, char(')'))).parse(input)?;
    Ok((rest, job::user_name(name, uid)))
}

/// The offsets and ids of all lines that begin like a record.
pub fn headers(text: &str) -> impl Iterator<Item = (usize, u32)> {
    let begins_line = |&at: &usize| {
        let before = text[..at].trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with('\n')
    };
    let line = |at: usize| text[at..].lines().next().unwrap_or_default();
    places(text, "JobId=")
        .filter(begins_line)
        .filter_map(move |at| Some((at, header(line(at)).ok()?.1.id)))
}

#[derive(Default)]
struct Core<'a> {
    span: Range<usize>,
    job: Job,
    times: [&'a str; 3],
    eligible_time: &'a str,
    resize_time: &'a str,
    lines: Vec<Line<'a>>,
}

/// Most jobs of a long queue wait, and of those we need so little that their fields are not even
/// split. `rest` follows the state.
fn waiting_core<'a>(text: &'a str, at: usize, rest: &'a str) -> Option<Core<'a>> {
    static END: LazyLock<Finder> = LazyLock::new(|| Finder::new("MinCPUsNode="));
    // The search ends at the next record or core, or a run of forged ones would each scan all the rest.
    let is_a_key = |rest: &str| rest.starts_with("JobId=") || rest.starts_with("JobState=");
    let next = places(rest, "Job").find(|&at| is_a_key(&rest[at..]) && begins_word(rest, at));
    let mut ends = END.find_iter(&rest.as_bytes()[..next.unwrap_or(rest.len())]);
    let fields = &rest[..ends.find(|&at| begins_word(rest, at))?];
    let mut job = Job {
        is_batch: !matches!(word(fields, "BatchFlag="), "0" | ""),
        ..Job::default()
    };
    job.set_field(Field::Dependency, word(fields, "Dependency="));
    let span = at..text.len() - rest.len() + fields.len();
    Some(Core {
        span,
        job,
        times: [word(fields, "SubmitTime="), "", ""],
        ..Core::default()
    })
}

/// `None` if what stands at `at` only looks like the beginning of a core.
fn core(text: &str, at: usize) -> Option<Core<'_>> {
    let (mut rest, (_, state)) = field(&text[at..]).ok()?;
    let state = State::from_word(state);
    if state == State::Waiting {
        return waiting_core(text, at, rest);
    }
    let mut core = Core::default();
    let job = &mut core.job;
    job.state = state;
    job.completing = job.state == State::Completing;
    let count = |value: &str| value.parse().unwrap_or(0);
    loop {
        let (after, (key, value)) = field(rest).ok()?;
        rest = after;
        match (key, core.lines.last_mut()) {
            ("JobState" | "JobId", _) => return None,
            ("MinCPUsNode", _) => break,
            ("Restarts", _) => job.restarts = count(value),
            ("ExitCode", _) => job.exit = job::exit(value),
            ("BatchFlag", _) => job.is_batch = value != "0",
            ("TimeLimit", _) => job.time_limit = job::duration(value),
            ("SubmitTime", _) => core.times[0] = value,
            ("StartTime", _) => core.times[1] = value,
            ("EndTime", _) => core.times[2] = value,
            ("EligibleTime", _) => core.eligible_time = value,
            ("ResizeTime", _) => core.resize_time = value,
            ("CronJob", _) => job.is_cron = value == "Yes",
            ("Partition", _) => job.partition = value.into(),
            ("NodeList", _) if value != "(null)" => job.node_list = value.into(),
            ("NumCPUs", _) => job.cpus = count(value),
            ("ReqB:S:C:T", _) => job.sockets_per_node = value.split(':').nth(1).map_or(0, count),
            ("NumTasks", _) => job.tasks = count(value),
            ("Dependency", _) => job.set_field(Field::Dependency, value),
            ("AllocTRES" | "TRES", _) => job.set_field(Field::Tres, value),
            ("ReqTRES", _) => job.set_field(Field::AskedTres, value),
            ("JOB_GRES", _) => job.set_field(Field::HeldGres, value),
            ("Nodes", _) => core.lines.push(Line {
                nodes: value,
                ..Line::default()
            }),
            ("CPU_IDs", Some(line)) => line.cpu_ids = value,
            ("GRES" | "GRES_IDX", Some(line)) => line.gres = value,
            _ => {}
        }
    }
    Some(Core {
        span: at..text.len() - rest.len(),
        ..core
    })
}

fn cores(text: &str) -> impl Iterator<Item = Core<'_>> {
    memmem::find_iter(text.as_bytes(), "JobState=")
        .filter(|&at| begins_word(text, at))
        .filter_map(|at| core(text, at))
}

/// 0 for `Unknown` and its like. When the clock goes back a local time occurs twice: this is the
/// first of the two, unless that lies before `not_before`.
fn time(text: &str, not_before: i64, zone: &TimeZone) -> Result<i64> {
    if matches!(text, "Unknown" | "None" | "N/A" | "NONE" | "") {
        return Ok(0);
    }
    let local = || {
        let both = zone.to_ambiguous_timestamp(text.parse::<DateTime>().ok()?);
        let first = both.earlier().ok()?.as_second();
        let second = both.later().ok()?.as_second();
        Some(if first < not_before { second } else { first })
    };
    let epoch = text.parse::<u32>().ok().map(i64::from);
    let with_offset = || Some(text.parse::<Timestamp>().ok()?.as_second());
    let advice = "save the output with SLURM_TIME_FORMAT=%s";
    let time = epoch.or_else(with_offset).or_else(local);
    time.with_context(|| format!("{} is not a time; {advice}", excerpt(text)))
}

/// The text after `key`, where that begins a word.
fn after<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let at = places(text, key).find(|&at| begins_word(text, at))?;
    Some(&text[at + key.len()..])
}

fn split_at_last<'a>(text: &'a str, key: &str) -> Option<(&'a str, &'a str)> {
    let at = places(text, key).next_back()?;
    Some((&text[..at], &text[at + key.len()..]))
}

fn word<'a>(text: &'a str, key: &str) -> &'a str {
    let rest = after(text, key).unwrap_or_default();
    rest.split(char::is_whitespace).next().unwrap_or_default()
}

/// A value that may hold spaces: up to the end of the line, or the next word that looks like a key.
fn phrase<'a>(text: &'a str, key: &str) -> &'a str {
    let rest = after(text, key).unwrap_or_default();
    let line = rest.lines().next().unwrap_or_default();
    let is_key = |rest: &str| {
        let name = rest.split_once('=').map_or("", |(name, _)| name);
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_alphabetic())
    };
    let end = places(line, " ").find(|at| is_key(cut(&line[at + 1..], 32)));
    line[..end.unwrap_or(line.len())].trim_end()
}

/// Takes off the line break or space that scontrol put after a value.
fn without_separator(text: &str) -> &str {
    let before_indent = text.trim_end_matches([' ', '\t']).strip_suffix('\n');
    before_indent.or(text.strip_suffix(' ')).unwrap_or(text)
}

fn read_head(job: &mut Job, head: &str) -> Result<()> {
    let (rest, header) = header(head.trim_start())
        .map_err(|_| anyhow!("it does not begin with JobId= and JobName="))?;
    job.id = header.id;
    for (key, value) in header.fields {
        match key {
            "ArrayJobId" => job.array_id = value.parse().ok(),
            "ArrayTaskId" => job.set_field(Field::ArrayTask, value),
            "HetJobId" | "PackJobId" => job.set_field(Field::HetJob, value),
            _ => {}
        }
    }
    if job.state == State::Waiting {
        return Ok(());
    }
    // The name comes before the real owner, so the last one is the real one.
    let mut from_the_last = places(rest, "UserId=").rev();
    let found = from_the_last.find_map(|at| Some((at, owner(&rest[at..]).ok()?)));
    let (name_end, (after_owner, user)) = found.context("it has no UserId")?;
    let mut name = without_separator(&rest[..name_end]);
    for key in ["HetJobIdSet=", "PackJobIdSet=", "SLUID="] {
        if let Some((before, _)) = split_at_last(name, key)
            .filter(|(before, value)| before.ends_with(' ') && !value.contains(' '))
        {
            name = without_separator(before);
        }
    }
    let (account, rest) = after(after_owner, "Account=")
        .and_then(|rest| split_at_last(rest, " QOS="))
        .unwrap_or_default();
    // A terminal that has padded the owner's line has padded the name's too.
    let owners_line = after_owner.split_once('\n');
    if owners_line.is_some_and(|(line, _)| line.ends_with("  ")) {
        name = name.trim_end_matches(' ');
    }
    job.name = name.into();
    job.user = user;
    let group = word(after_owner, "GroupId=");
    job.set_field(Field::Group, group.split('(').next().unwrap_or_default());
    job.account = if account == "(null)" { "" } else { account }.into();
    let qos = rest.split_whitespace().next();
    job.set_field(Field::Qos, qos.unwrap_or_default());
    job.set_field(Field::Wckey, word(rest, "WCKey="));
    Ok(())
}

fn read_tail(job: &mut Job, tail: &str) {
    // From 26.05, OverSubscribe=NO says nothing about other jobs on the node, and Exclusive follows it.
    let rest = after(tail, "OverSubscribe=").unwrap_or_default();
    let mut words = rest.split_whitespace();
    let (sharing, next) = (words.next(), words.next().unwrap_or_default());
    job.sharing = match (sharing, next.strip_prefix("Exclusive=")) {
        (Some("NO" | "TOPO"), None) | (_, Some("NODE" | "TOPO")) => Sharing::Exclusive,
        (Some("USER"), None) | (_, Some("USER")) => Sharing::SingleUser,
        _ => Sharing::MultiUser,
    };
    job.set_field(Field::Features, word(tail, "Features="));
    job.set_field(Field::Reservation, word(tail, "Reservation="));
    job.set_field(Field::GresPerJob, word(tail, "TresPerJob="));
    job.set_field(Field::GresPerNode, word(tail, "TresPerNode="));
    job.set_field(Field::GresPerNode, word(tail, "Gres="));
    job.set_field(Field::GresPerTask, word(tail, "TresPerTask="));
    job.set_field(Field::GresPerSocket, word(tail, "TresPerSocket="));
    job.set_field(Field::Command, phrase(tail, "Command="));
    job.set_field(Field::WorkDir, phrase(tail, "WorkDir="));
    job.set_field(Field::Comment, phrase(tail, "Comment="));
    job.set_field(Field::StdOut, phrase(tail, "StdOut="));
    job.set_field(Field::StdErr, phrase(tail, "StdErr="));
    job.set_field(Field::Container, phrase(tail, "Container="));
}

fn assemble(text: &str, span: Range<usize>, core: Core, zone: &TimeZone) -> Result<Job> {
    let mut job = core.job;
    let [submit, start, end] = core.times;
    read_head(&mut job, &text[span.start..core.span.start])?;
    job.submit = time(submit, 0, zone)?;
    if job.state != State::Waiting {
        ensure!(!start.is_empty(), "job {} has no StartTime", job.id);
        job.eligible = time(core.eligible_time, job.submit, zone)?;
        job.start = time(start, job.submit, zone)?;
        job.end = time(end, job.start, zone)?;
        job.note_resize(time(core.resize_time, job.start, zone)?);
        job.allocations =
            node_lines::allocations(&core.lines).with_context(|| format!("job {}", job.id))?;
        job.shows_gres = core.lines.iter().any(|line| !line.gres.is_empty());
        read_tail(&mut job, &text[core.span.end..span.end]);
    }
    Ok(job)
}

/// Every way to read the record of one job. There is more than one if its owner has forged a core.
/// They are built one at a time, because a short forgery can stand for very many hosts.
pub fn readings(record: &str) -> impl Iterator<Item = Job> {
    cores(record).filter_map(|core| assemble(record, 0..record.len(), core, &TimeZone::UTC).ok())
}

/// The number of readings, without building any.
pub fn count_cores(record: &str) -> usize {
    cores(record).count()
}

/// All records of a saved output, each with its offset. Nothing checks them, so a user who forges
/// a whole record, core and all, is believed.
pub fn records<'a>(
    text: &'a str,
    zone: &'a TimeZone,
) -> impl Iterator<Item = (usize, Result<Job>)> + 'a {
    // The tail of a batch job has free text up to its StdOut, so the next record begins after that.
    let next_header = |gap: Range<usize>, after_batch_job: bool| {
        let paths = match after(&text[gap.clone()], "StdOut=") {
            Some(rest) if after_batch_job => Some(gap.end - rest.len()),
            _ => None,
        };
        let first_from = |from: usize| Some(from + headers(&text[from..gap.end]).next()?.0);
        paths.and_then(first_from).or_else(|| first_from(gap.start))
    };
    let mut cores = cores(text).peekable();
    let first_core = cores.peek().map_or(text.len(), |core| core.span.start);
    let mut start = next_header(0..first_core, false);
    std::iter::from_fn(move || {
        let Some(core) = cores.next() else {
            let cause = "the record is cut short: it has no JobState, or no MinCPUsNode after it";
            return start.take().map(|at| (at, Err(anyhow!(cause))));
        };
        let gap = core.span.end..cores.peek().map_or(text.len(), |next| next.span.start);
        let at = start.unwrap_or(core.span.start);
        start = next_header(gap.clone(), core.job.is_batch);
        Some((at, assemble(text, at..start.unwrap_or(gap.end), core, zone)))
    })
}
