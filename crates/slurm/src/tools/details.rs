//! Fetches the details of listed jobs, as JSON or as text that is checked against the listing.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use base::{
    model::{Field, RunKey, hostlist},
    sys::command::Tools,
};
use serde_json::de::StrRead;

use super::{controller::Release, listing, squeue};
use crate::{
    Job, Scope, job,
    parse::{json, text},
};

/// Up to this many jobs are asked for one by one, which costs the controller next to nothing.
const FEW: usize = 8;
/// About what one such question takes.
const TIME_FOR_ONE: Duration = Duration::from_millis(10);
/// While a listing waits for details, the other runs that it has found are not yet in the ledger.
const TIME_WITHIN_A_LISTING: Duration = Duration::from_secs(2);
/// These releases print wrong cores in JSON, and would print the whole queue if it were tried.
const WITH_WRONG_JSON: Range<Release> = Release(23, 0, 0)..Release(24, 5, 2);

/// Their own JSON does not tell how a job shares its nodes, but that of an older parser does.
const WITHOUT_SHARING: Range<Release> = Release(26, 5, 0)..Release(27, 0, 0);
const JSON: &str = "--json";

/// By job id. A job that was not tried has no entry, and one that Slurm no longer has `Ok(None)`.
pub type Fetched = HashMap<u32, Result<Option<Job>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Of 22.05, which can only print the whole queue.
    OldJson,
    /// With the flag that asks for it.
    Json(&'static str),
    #[default]
    Text,
}

pub fn json_flag(release: Release) -> &'static str {
    if WITHOUT_SHARING.contains(&release) {
        "--json=v0.0.44"
    } else {
        JSON
    }
}

impl Form {
    pub fn detect(tools: &Tools, release: Release) -> Result<Self> {
        // Before 22.05 the JSON names no nodes.
        if release.0 < 22 || WITH_WRONG_JSON.contains(&release) {
            return Ok(Self::Text);
        }
        // It needs a plugin that a site may not have built.
        let flag = json_flag(release);
        let has_pings = |output: String| output.contains("\"pings\"");
        if release.0 == 22 && queue_as_json(tools, &[JSON]).is_ok() {
            return Ok(Self::OldJson);
        }
        if release.0 > 22 && tools.run("scontrol", &[flag, "ping"]).is_ok_and(has_pings) {
            return Ok(Self::Json(flag));
        }
        // It must have been the option that failed, not the controller.
        listing::ask(tools, Scope::All)?;
        Ok(Self::Text)
    }
}

#[derive(Default)]
pub struct Fetcher {
    pub form: Form,
    /// What a command that can only print the whole queue has printed during this poll.
    whole_queue: Option<HashMap<u32, Job>>,
    /// The details from which this poll's listing was made.
    at_hand: HashMap<RunKey, Job>,
}

impl Fetcher {
    pub fn forget(&mut self) {
        self.whole_queue = None;
        self.at_hand.clear();
    }

    /// Lists a job from its details and keeps those, so that a new run takes one question.
    /// Text cannot do that, because it counts only where a listing agrees.
    pub fn list_from_details(&mut self, tools: &Tools, id: u32) -> Option<Job> {
        let Form::Json(flag) = self.form else {
            return None;
        };
        let tools = tools.within(TIME_WITHIN_A_LISTING);
        let details = one_as_json(&tools, Name::Job(id), flag).ok()??;
        let row = listing::row_from(&details)?;
        self.at_hand.insert(row.key(), details);
        Some(row)
    }

    pub fn fetch(&mut self, tools: &Tools, jobs: &[&Job], patience: Option<Duration>) -> Fetched {
        let mut fetched = Fetched::new();
        let mut missing = Vec::new();
        for &job in jobs {
            if let Some(details) = self.at_hand.remove(&job.key()) {
                fetched.insert(job.id, Ok(Some(details)));
            } else {
                missing.push(job);
            }
        }
        fetched.extend(self.ask(tools, &missing, patience));
        fetched
    }

    fn ask(&mut self, tools: &Tools, jobs: &[&Job], patience: Option<Duration>) -> Fetched {
        let few = match (self.form, patience) {
            (Form::OldJson, _) => 0,
            (_, Some(patience)) => patience.div_duration_f32(TIME_FOR_ONE) as usize,
            (_, None) => FEW,
        };
        let mut together =
            (jobs.len() > few || self.whole_queue.is_some()).then(|| self.together(tools, jobs));
        let began = Instant::now();
        let mut fetched = Fetched::new();
        let mut failures = 0;
        for (done, job) in jobs.iter().enumerate() {
            if together.is_none() && patience.is_some_and(|patience| began.elapsed() > patience) {
                together = Some(self.together(tools, &jobs[done..]));
            }
            let known = together.as_mut().and_then(|all| all.remove(&job.id));
            let details = match known {
                Some(details) if self.form == Form::Text => Ok(checked(job, [details])),
                Some(details) => Ok(Some(details)),
                // Each failure can take as long as the controller's timeout.
                None if failures == 2 => continue,
                None => match self.form {
                    Form::Json(flag) => {
                        one_as_json(tools, Name::of(job), flag).or_else(|_| one_as_text(tools, job))
                    }
                    Form::OldJson | Form::Text => one_as_text(tools, job),
                },
            };
            failures += usize::from(details.is_err());
            fetched.insert(job.id, details);
        }
        fetched
    }

    /// One job that cannot be printed fails them all, so they are then asked for one by one.
    fn together(&mut self, tools: &Tools, jobs: &[&Job]) -> HashMap<u32, Job> {
        let fetched = if let Form::Json(flag) = self.form {
            let ids: Vec<String> = jobs.iter().map(|job| job.id.to_string()).collect();
            queue_as_json(tools, &[flag, &format!("--jobs={}", ids.join(","))])
        } else {
            self.take_from_whole_queue(tools, jobs)
        };
        let fetched = fetched.inspect_err(|cause| log::warn!("{cause:#}"));
        fetched.unwrap_or_default()
    }

    fn take_from_whole_queue(&mut self, tools: &Tools, jobs: &[&Job]) -> Result<HashMap<u32, Job>> {
        let queue = match (self.whole_queue.take(), self.form) {
            (Some(queue), _) => queue,
            (None, Form::OldJson | Form::Json(_)) => queue_as_json(tools, &[JSON])?,
            (None, Form::Text) => {
                let listed = listing::ask(tools, Scope::All)?;
                let listed = listed.iter().map(|job| job.id).collect();
                beyond_doubt(&scontrol(tools, &["show", "job"])?, &listed)
            }
        };
        let queue = self.whole_queue.insert(queue);
        let taken = jobs.iter().filter_map(|job| queue.remove_entry(&job.id));
        Ok(taken.collect())
    }
}

/// How Slurm is asked for one job.
#[derive(Clone, Copy)]
pub enum Name<'a> {
    Job(u32),
    /// Its id is also that of its array, for which Slurm prints all tasks.
    LastTask(u32, &'a str),
}

impl<'a> Name<'a> {
    pub fn new(id: u32, array_task: Option<(u32, &'a str)>) -> Self {
        match array_task {
            Some((array, task)) if array == id => Self::LastTask(id, task),
            _ => Self::Job(id),
        }
    }

    fn of(listed: &'a Job) -> Self {
        let task = listed.field(Field::ArrayTask);
        Self::new(listed.id, listed.array_id.zip(task))
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Job(id) => write!(out, "{id}"),
            Self::LastTask(array, task) => write!(out, "{array}_{task}"),
        }
    }
}

fn scontrol(tools: &Tools, arguments: &[&str]) -> Result<String> {
    let scope = ["--all", "--local", "--details"];
    tools.run("scontrol", &[&scope, arguments].concat())
}

pub fn show_as_text(tools: &Tools, job: Name) -> Result<String> {
    scontrol(tools, &["show", "job", &job.to_string()])
}

/// For the last task, the JSON of scontrol has the whole array even by the task's name.
pub fn show_as_json(tools: &Tools, job: Name, flag: &str) -> Result<String> {
    match job {
        Name::Job(_) => scontrol(tools, &[flag, "show", "job", &job.to_string()]),
        Name::LastTask(..) => squeue(tools, &[flag, &format!("--jobs={job}")]),
    }
}

/// The leader of a heterogeneous job comes with its other parts, which have the same owner.
pub fn one_as_text(tools: &Tools, listed: &Job) -> Result<Option<Job>> {
    let record = show_as_text(tools, Name::of(listed))?;
    Ok(checked(listed, text::readings(&record)))
}

/// `None` if Slurm does not answer, or has only text in which the owner has forged another time.
pub fn start_of_present_size(tools: &Tools, listed: &Job) -> Option<i64> {
    let record = show_as_text(tools, Name::of(listed)).ok()?;
    let is_it =
        |job: &Job| job.id == listed.id && job.first_start.unwrap_or(job.start) == listed.start;
    let mut times = text::readings(&record).filter(is_it).map(|job| job.start);
    let time = times.next()?;
    if times.all(|other| other == time) {
        return Some(time);
    }
    Some(one_as_json(tools, Name::of(listed), JSON).ok()??.start)
}

fn one_as_json(tools: &Tools, name: Name, flag: &str) -> Result<Option<Job>> {
    let (Name::Job(id) | Name::LastTask(id, _)) = name;
    let output = show_as_json(tools, name, flag)?;
    let jobs = json::jobs(StrRead::new(&output)).context("cannot use the output of scontrol")?;
    Ok(jobs.into_iter().find(|job| job.id == id))
}

fn queue_as_json(tools: &Tools, arguments: &[&str]) -> Result<HashMap<u32, Job>> {
    let output = squeue(tools, arguments)?;
    let jobs = json::jobs(StrRead::new(&output)).context("cannot use the output of squeue")?;
    Ok(job::by_id(jobs.into_iter().filter(Job::has_run)))
}

/// The records in the text of the whole queue that no user can have forged or touched.
///
/// A listed job's real header is always printed. So if its id heads just one line, that line is real,
/// and if just one core follows before the next such line, that core is the job's own.
pub fn beyond_doubt(output: &str, listed: &HashSet<u32>) -> HashMap<u32, Job> {
    let mut places: HashMap<u32, Option<usize>> = HashMap::new();
    for (at, id) in text::headers(output).filter(|(_, id)| listed.contains(id)) {
        let is_the_first = !places.contains_key(&id);
        places.insert(id, is_the_first.then_some(at));
    }
    let mut starts = Vec::from_iter(places.into_values().flatten().chain([output.len()]));
    starts.sort_unstable();
    let records = starts.windows(2).map(|span| &output[span[0]..span[1]]);
    let sure = records.filter(|record| text::count_cores(record) == 1);
    job::by_id(sure.flat_map(text::readings).filter(Job::has_run))
}

/// The listing's job with the details of the readings that agree with it. If those differ among
/// themselves, the owner has forged one, and the job gets no cores or GPU ids.
pub fn checked(listed: &Job, readings: impl IntoIterator<Item = Job>) -> Option<Job> {
    let hosts = hostlist::expand(&listed.node_list).ok()?;
    let on_listed_hosts = |job: &Job| {
        let held: HashSet<&String> = job.allocations.iter().map(|node| &node.host).collect();
        hosts.iter().all(|host| held.contains(host))
            && (listed.completing || held.len() == hosts.len())
    };
    let agrees =
        |job: &Job| (job.id, job.start) == (listed.id, listed.start) && on_listed_hosts(job);
    let mut agreeing = readings.into_iter().filter(agrees);
    let mut job = agreeing.next()?;
    for other in agreeing {
        // The later one has the whole name before it.
        let is_in_doubt = other.allocations != job.allocations;
        job = other;
        if is_in_doubt {
            job.allocations.clear();
            job.shows_gres = false;
            job.cpus = listed.cpus;
            job.fields
                .retain(|(name, _)| ![Field::Tres, Field::HeldGres].contains(name));
        }
    }
    Some(Job {
        array_id: listed.array_id,
        state: listed.state,
        completing: listed.completing,
        restarts: listed.restarts,
        end: listed.end,
        exit: listed.exit,
        time_limit: listed.time_limit,
        user: listed.user.clone(),
        partition: listed.partition.clone(),
        node_list: listed.node_list.clone(),
        ..job
    })
}
