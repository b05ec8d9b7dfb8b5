//! Past runs, from `condor_history` and from the ads that are still in the queue.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, BufRead, BufReader},
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result};
use base::{
    model::{Fact, Run, cluster_and_proc},
    sys::{command::Tools, text},
};
use jobads::record::RecordRules;
use ledger::scheduler::{HistoryState, steps};

use super::{
    ad_list,
    local_schedd::LocalSchedd,
    spill::Spill,
    whole_ad::{self, AdKind, Found},
};
use crate::queue_log::ARGUMENTS;

const CLUSTERS_PER_CALL: usize = 2000;
/// History is only roughly in the order of time.
const SLACK: i64 = 600;

/// HTCondor keeps two histories, and a site can switch off either.
#[derive(Clone, Copy)]
enum Log {
    /// One ad for each job that has left the queue.
    Jobs,
    /// One ad for each run.
    Epochs,
}

impl Log {
    const BOTH: [Self; 2] = [Self::Jobs, Self::Epochs];

    fn knob(self) -> &'static str {
        match self {
            Self::Jobs => "HISTORY",
            Self::Epochs => "JOB_EPOCH_HISTORY",
        }
    }

    /// Without `-local`, a `SCHEDD_HOST` would have it ask that schedd, which stops at a limit without a word.
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Jobs => &["-local"],
            Self::Epochs => &["-epochs", "-local"],
        }
    }

    fn kind(self) -> AdKind {
        match self {
            Self::Jobs => AdKind::Job,
            Self::Epochs => AdKind::Epoch,
        }
    }

    fn time_attribute(self) -> &'static str {
        match self {
            Self::Jobs => "EnteredCurrentStatus",
            Self::Epochs => "EpochWriteDate",
        }
    }

    /// The condition at which reading backwards can stop.
    fn older_than(self, time: i64) -> String {
        match self {
            // A job that was left in the queue is written long after its time.
            Self::Jobs => format!(
                "EnteredCurrentStatus < {time} && JobFinishedHookDone < {time} && unparse(LeaveJobInQueue) == \"false\""
            ),
            Self::Epochs => format!("EpochWriteDate < {time}"),
        }
    }
}

/// How much output is to be expected.
#[derive(Clone, Copy)]
enum Length {
    Short,
    /// It goes through a file, and may take the time of that many short ones.
    Long {
        steps: u32,
    },
}

pub struct History<'a> {
    pub schedd: &'a LocalSchedd,
    /// The names that our schedd has or had. Several schedds can write to one history.
    pub names: Vec<String>,
    pub rules: &'a RecordRules,
    /// Counts the ads that cannot be read.
    pub skipped: &'a AtomicUsize,
}

type Visit<'a> = dyn FnMut(Found) -> Result<()> + 'a;

fn collect_into(all: &mut Vec<Found>) -> impl FnMut(Found) -> Result<()> {
    |found| {
        all.push(found);
        Ok(())
    }
}

impl History<'_> {
    pub fn exists(&self) -> bool {
        Log::BOTH
            .iter()
            .any(|log| self.schedd.has_history(log.knob()))
    }

    pub fn ended_between(&self, from: i64, until: i64) -> Result<Vec<Fact>> {
        let mut found = Vec::new();
        self.read_span(from, until, Length::Short, &mut collect_into(&mut found))?;
        Ok(whole_ad::in_order(found))
    }

    /// For a long span. The files can only be read from their end, so they are read once, and not for each step.
    pub fn in_portions(
        &self,
        from: i64,
        until: i64,
    ) -> Result<impl Iterator<Item = Result<Vec<Fact>>> + use<>> {
        let mut spill = Spill::new()?;
        let length = Length::Long {
            steps: steps(from, until).count() as u32,
        };
        self.read_span(from, until, length, &mut |found| spill.add(&found))?;
        spill.portions()
    }

    fn read_span(&self, from: i64, until: i64, length: Length, visit: &mut Visit) -> Result<()> {
        let in_span = |log: Log| format!("{0} >= {from} && {0} < {until}", log.time_attribute());
        // A spooled job stays in the queue, and out of the history, until its output is fetched.
        // Of a hold, only the job's own ad knows.
        let left_in_the_queue = format!(
            "member(JobStatus, {{3, 4, 5}}) && JobCurrentStartDate isnt undefined && ShadowBday is undefined && {}",
            in_span(Log::Jobs)
        );
        if let Err(cause) = self.read_queue(&left_in_the_queue, visit) {
            log::warn!("ended jobs that are still in the queue are left out: {cause:#}");
        }
        self.read_back_to(from, in_span, length, visit)
    }

    fn read_queue(&self, constraint: &str, visit: &mut Visit) -> Result<()> {
        self.ads(
            "condor_q",
            AdKind::Job,
            &["-allusers", "-constraint", constraint],
            Length::Short,
            visit,
        )
    }

    pub fn runs_of(&self, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        let clusters: BTreeSet<i64> = jobs.iter().filter_map(|job| cluster_of(job)).collect();
        let clusters: Vec<String> = clusters.iter().map(i64::to_string).collect();
        let mut found = Vec::new();
        for some in clusters.chunks(CLUSTERS_PER_CALL) {
            let constraint = format!(
                "JobCurrentStartDate isnt undefined && member(ClusterId, {{{}}})",
                some.join(",")
            );
            // The queue first: a job that leaves it meanwhile is in the history by then.
            let visit = &mut collect_into(&mut found);
            self.read_queue(&constraint, visit)?;
            self.read_back_to(since, |_| constraint.clone(), Length::Short, visit)?;
        }
        let followers = endings_of_other_procs(&found, jobs);
        found.retain(|found| {
            jobs.contains(&found.fact.key().job)
                && found.fact.end().is_none_or(|end| end.time >= since)
        });
        found.extend(followers);
        Ok(whole_ad::in_order(found))
    }

    fn read_back_to(
        &self,
        since: i64,
        constraint: impl Fn(Log) -> String,
        length: Length,
        visit: &mut Visit,
    ) -> Result<()> {
        let is_ours = |name: &String| {
            self.names
                .iter()
                .any(|ours| ours.eq_ignore_ascii_case(name))
        };
        let visit_ours = &mut |found: Found| {
            if found.schedd.as_ref().is_none_or(is_ours) {
                visit(found)
            } else {
                Ok(())
            }
        };
        for log in Log::BOTH {
            if !self.schedd.has_history(log.knob()) {
                continue;
            }
            let older = log.older_than(since - SLACK);
            let constraint = constraint(log);
            let selection = [log.flags(), &["-since", &older, "-constraint", &constraint]].concat();
            self.ads("condor_history", log.kind(), &selection, length, visit_ours)?;
        }
        Ok(())
    }

    /// When the oldest run in the epoch history ended. `None` if it has none.
    pub fn oldest_epoch(&self) -> Result<Option<i64>> {
        self.oldest_in(Log::Epochs)
    }

    /// Without epochs, the jobs' history is the best that the site has.
    pub fn state(&self) -> Result<HistoryState> {
        let mut logs = [Log::Epochs, Log::Jobs].into_iter();
        let Some(log) = logs.find(|log| self.schedd.has_history(log.knob())) else {
            return Ok(HistoryState::Missing);
        };
        if !self.schedd.has_rotated(log.knob()) {
            return Ok(HistoryState::WholeSince(i64::MIN));
        }
        Ok(HistoryState::WholeSince(
            self.oldest_in(log)?.unwrap_or(i64::MIN),
        ))
    }

    fn oldest_in(&self, log: Log) -> Result<Option<i64>> {
        let arguments = [
            log.flags(),
            &["-forwards", "-limit", "1", "-af", log.time_attribute()],
        ]
        .concat();
        let output = self.schedd.tools().run("condor_history", &arguments)?;
        Ok(output.lines().find_map(|line| line.trim().parse().ok()))
    }

    fn ads(
        &self,
        tool: &str,
        kind: AdKind,
        selection: &[&str],
        length: Length,
        visit: &mut Visit,
    ) -> Result<()> {
        let attributes = whole_ad::attribute_list(self.rules);
        let arguments = [selection, &["-json", "-attributes", &attributes]].concat();
        let tools = self.schedd.tools();
        let output: Box<dyn BufRead> = match length {
            Length::Short => Box::new(io::Cursor::new(tools.run(tool, &arguments)?)),
            Length::Long { steps } => Box::new(BufReader::new(text::decoder(
                tools.run_into_file(tool, &arguments, steps)?,
            ))),
        };
        let skipped = whole_ad::each(output, kind, self.rules, visit)
            .with_context(|| format!("cannot read the output of {tool}"))?;
        self.skipped.fetch_add(skipped, Ordering::Relaxed);
        Ok(())
    }
}

/// The arguments of those of these runs whose job is in the history, by job id and submit time.
pub fn arguments_of(tools: &Tools, runs: &[&Run]) -> Result<HashMap<(String, i64), String>> {
    let since = runs.iter().map(|run| run.key.start).min().unwrap_or(0);
    let clusters: BTreeSet<String> = runs
        .iter()
        .filter_map(|run| Some(cluster_of(&run.key.job)?.to_string()))
        .collect();
    let constraint = format!(
        "member(ClusterId, {{{}}})",
        Vec::from_iter(clusters).join(",")
    );
    let attributes = format!("ClusterId,ProcId,QDate,{}", ARGUMENTS.join(","));
    let older = Log::Jobs.older_than(since - SLACK);
    let selection = [
        "-since",
        &older,
        "-constraint",
        &constraint,
        "-json",
        "-attributes",
        &attributes,
    ];
    let output = tools.run("condor_history", &[Log::Jobs.flags(), &selection].concat())?;
    let mut arguments = HashMap::new();
    ad_list::each(output.as_bytes(), |ad| {
        let ad = serde_json::Value::Object(ad);
        let text = ARGUMENTS
            .iter()
            .filter_map(|name| ad[name].as_str())
            .find(|text| !text.is_empty());
        let job = format!("{}.{}", ad["ClusterId"], ad["ProcId"]);
        arguments.insert(
            (job, ad["QDate"].as_i64().unwrap_or(0)),
            text.unwrap_or_default().to_owned(),
        );
        Ok(())
    })?;
    Ok(arguments)
}

fn cluster_of(job: &str) -> Option<i64> {
    cluster_and_proc(job).map(|(cluster, _)| cluster)
}

/// History has only proc 0 of a parallel job, and the others end with it.
fn endings_of_other_procs(found: &[Found], jobs: &BTreeSet<String>) -> Vec<Found> {
    let mut endings = Vec::new();
    for leader in found.iter().filter(|found| found.is_parallel) {
        let leader_job = &leader.fact.key().job;
        for job in jobs {
            if job != leader_job && cluster_of(job) == cluster_of(leader_job) {
                endings.extend(leader.ending_for(job));
            }
        }
    }
    endings
}
