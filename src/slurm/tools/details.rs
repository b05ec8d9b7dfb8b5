//! Fetches the details of listed jobs, as JSON or as text that is checked against the listing.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use serde_json::de::StrRead;

use super::{controller, listing};
use crate::{
    model::hostlist,
    slurm::{
        field::Field,
        job::Job,
        parse::{json, text},
    },
    sys::command::Tools,
};

/// Up to this many jobs are asked for one by one, which costs the controller next to nothing.
const FEW: usize = 8;
/// In 23.02 and 23.11 the alternative is the whole queue as JSON, so more are.
const FEW_WITHOUT_FILTER: usize = 200;

pub type Fetched = HashMap<u32, Result<Option<Job>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// With the release of the commands.
    Json(u32, u32),
    Text,
}

impl Form {
    pub fn detect(tools: &Tools) -> Result<Self> {
        let (year, month) = controller::client_release(tools)?;
        // Before 22.05 the JSON names no nodes. Later it needs a plugin that a site may not have built.
        let works = year >= 22
            && tools
                .run("squeue", &["--json", "--states=boot_fail"])
                .is_ok_and(|output| json::jobs(StrRead::new(&output)).is_ok());
        if !works {
            // It must have been the option that failed, not the controller.
            listing::all_jobs(tools)?;
        }
        Ok(if works {
            Self::Json(year, month)
        } else {
            Self::Text
        })
    }

    /// Whether the details show the outcome behind COMPLETING.
    pub fn shows_outcomes(self) -> bool {
        matches!(self, Self::Json(year, month) if (year, month) >= (23, 11))
    }
}

pub struct Fetcher {
    pub form: Form,
    /// What a command that can only print the whole queue has printed during this poll.
    whole_queue: Option<HashMap<u32, Job>>,
}

impl Fetcher {
    pub fn new(form: Form) -> Self {
        Self {
            form,
            whole_queue: None,
        }
    }

    pub fn forget(&mut self) {
        self.whole_queue = None;
    }

    pub fn fetch(&mut self, tools: &Tools, jobs: &[&Job]) -> Fetched {
        let (few, filters) = match self.form {
            Form::Json(22, _) => (0, false),
            Form::Json(23, _) => (FEW_WITHOUT_FILTER, false),
            Form::Json(..) => (FEW, true),
            Form::Text => (FEW, false),
        };
        let together = if jobs.len() <= few && self.whole_queue.is_none() {
            Ok(HashMap::new())
        } else if filters {
            let ids: Vec<String> = jobs.iter().map(|job| job.id.to_string()).collect();
            queue_as_json(tools, &[&format!("--jobs={}", ids.join(","))])
        } else {
            self.take_from_whole_queue(tools, jobs)
        };
        let mut together = match together {
            Ok(together) => together,
            Err(cause) => {
                return jobs
                    .iter()
                    .map(|job| (job.id, Err(anyhow!("{cause:#}"))))
                    .collect();
            }
        };
        let mut fetched = Fetched::new();
        let mut failures = 0;
        for job in jobs {
            let details = match together.remove(&job.id) {
                Some(details) if self.form == Form::Text => Ok(checked(job, [details])),
                Some(details) => Ok(Some(details)),
                None if few == 0 => Ok(None),
                // Each failure can take as long as the controller's timeout.
                None if failures == 2 => continue,
                None => self.fetch_one(tools, job),
            };
            failures += usize::from(details.is_err());
            fetched.insert(job.id, details);
        }
        fetched
    }

    fn take_from_whole_queue(&mut self, tools: &Tools, jobs: &[&Job]) -> Result<HashMap<u32, Job>> {
        let queue = match (self.whole_queue.take(), self.form) {
            (Some(queue), _) => queue,
            (None, Form::Json(..)) => queue_as_json(tools, &[])?,
            (None, Form::Text) => {
                let listed = listing::all_jobs(tools)?.iter().map(|job| job.id).collect();
                beyond_doubt(
                    &tools.run(
                        "scontrol",
                        &["--all", "--local", "--details", "show", "job"],
                    )?,
                    &listed,
                )
            }
        };
        let queue = self.whole_queue.insert(queue);
        Ok(jobs
            .iter()
            .filter_map(|job| queue.remove_entry(&job.id))
            .collect())
    }

    fn fetch_one(&self, tools: &Tools, listed: &Job) -> Result<Option<Job>> {
        // The id of an array's last task is also that of the array, and Slurm prints all its tasks.
        let id = match listed.array_id.zip(listed.field(Field::ArrayTask)) {
            Some((array, task)) if array == listed.id => format!("{array}_{task}"),
            _ => listed.id.to_string(),
        };
        if self.form == Form::Text {
            let output = tools.run(
                "scontrol",
                &["--all", "--local", "--details", "show", "job", &id],
            )?;
            // The leader of a heterogeneous job comes with its other parts, which have the same owner.
            return Ok(checked(listed, text::readings(&output)));
        }
        let output = tools.run(
            "scontrol",
            &[
                "--all",
                "--local",
                "--details",
                "--json",
                "show",
                "job",
                &id,
            ],
        )?;
        Ok(json::jobs(StrRead::new(&output))
            .context("cannot use the output of scontrol")?
            .into_iter()
            .find(|job| job.id == listed.id))
    }
}

fn queue_as_json(tools: &Tools, filter: &[&str]) -> Result<HashMap<u32, Job>> {
    let output = tools.run(
        "squeue",
        &[&["--all", "--local", "--states=all", "--json"], filter].concat(),
    )?;
    let jobs = json::jobs(StrRead::new(&output)).context("cannot use the output of squeue")?;
    Ok(jobs
        .into_iter()
        .filter(Job::has_run)
        .map(|job| (job.id, job))
        .collect())
}

/// The records in the text of the whole queue that no user can have forged or touched.
///
/// A listed job's real header is always printed. So if its id heads just one line, that line is real,
/// and if just one core follows before the next such line, that core is the job's own.
pub fn beyond_doubt(output: &str, listed: &HashSet<u32>) -> HashMap<u32, Job> {
    let mut places: HashMap<u32, Option<usize>> = HashMap::new();
    for (at, id) in text::headers(output).filter(|(_, id)| listed.contains(id)) {
        places
            .entry(id)
            .and_modify(|place| *place = None)
            .or_insert(Some(at));
    }
    let mut starts: Vec<usize> = places
        .into_values()
        .flatten()
        .chain([output.len()])
        .collect();
    starts.sort_unstable();
    let records = starts
        .windows(2)
        .map(|span| &output[span[0]..span[1]])
        .filter(|record| text::count_cores(record) == 1);
    records
        .flat_map(text::readings)
        .filter(Job::has_run)
        .map(|job| (job.id, job))
        .collect()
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
    let mut agreeing = readings
        .into_iter()
        .filter(|job| (job.id, job.start) == (listed.id, listed.start) && on_listed_hosts(job));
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
    let Job {
        array_id,
        state,
        completing,
        restarts,
        end,
        time_limit,
        user,
        partition,
        node_list,
        ..
    } = listed.clone();
    Some(Job {
        array_id,
        state,
        completing,
        restarts,
        end,
        time_limit,
        user,
        partition,
        node_list,
        ..job
    })
}
