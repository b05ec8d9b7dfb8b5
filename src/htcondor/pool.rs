//! Asks the local schedd and its history, through HTCondor's own tools.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    config::knobs::Config,
    htcondor::{
        record::Rules,
        tools::{config_val, slots, whole_ad, whole_ad::Found},
    },
    model::{Fact, Machine, cluster_and_proc},
    scheduler::{Queue, Runs, Scheduler},
    spool,
    sys::command::Tools,
};

/// A job that is held or removed has its shadow until it is off the node.
const ON_NODES: &str =
    "JobStatus == 2 || JobStatus == 6 || JobStatus == 7 || ShadowBday isnt undefined";
const CLUSTERS_PER_CALL: usize = 2000;
/// History is only roughly in the order of time.
const SLACK: i64 = 600;

pub struct Pool {
    tools: Tools,
    rules: Rules,
    state_dir: PathBuf,
    queue_log: PathBuf,
}

/// The log begins with `107 SEQUENCE CreationTimestamp TIME`, and keeps the time when it is compacted.
fn creation_time(queue_log: &Path) -> Result<i64> {
    let mut start = Vec::new();
    File::open(queue_log)?.take(100).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start
        .split_whitespace()
        .skip_while(|word| *word != "CreationTimestamp");
    words
        .nth(1)
        .and_then(|time| time.parse().ok())
        .context("it has no creation time")
}

impl Pool {
    pub fn new(config: &Config) -> Self {
        let Config {
            settings,
            rules,
            queue_log,
            ..
        } = config;
        Self {
            tools: settings.tools.clone(),
            rules: rules.clone(),
            state_dir: settings.state_dir.clone(),
            queue_log: queue_log.clone(),
        }
    }

    fn ads(&self, tool: &str, arguments: &[&str]) -> Result<Vec<Found>> {
        let output = self.tools.run(
            tool,
            &[
                arguments,
                &[
                    "-json",
                    "-attributes",
                    &whole_ad::attribute_list(&self.rules),
                ],
            ]
            .concat(),
        )?;
        whole_ad::parse(&output, arguments.contains(&"-epochs"), &self.rules)
            .with_context(|| format!("cannot read the output of {tool}"))
    }

    /// Reads both histories backwards until `since`. `constraint` gets the attribute with an ad's time.
    fn history(&self, since: i64, constraint: impl Fn(&str) -> String) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        let since = since - SLACK;
        // A job that was left in the queue is written long after its time.
        let of_jobs = format!(
            "EnteredCurrentStatus < {since} && JobFinishedHookDone < {since} && unparse(LeaveJobInQueue) == \"false\""
        );
        let of_epochs = format!("EpochWriteDate < {since}");
        let histories = [
            ("HISTORY", &[][..], "EnteredCurrentStatus", of_jobs),
            (
                "JOB_EPOCH_HISTORY",
                &["-epochs"],
                "EpochWriteDate",
                of_epochs,
            ),
        ];
        for (knob, option, time, too_old) in histories {
            if config_val::is_set(&self.tools, knob)? {
                found.extend(
                    self.ads(
                        "condor_history",
                        &[
                            option,
                            &["-since", &too_old, "-constraint", &constraint(time)],
                        ]
                        .concat(),
                    )?,
                );
            }
        }
        Ok(found)
    }
}

impl Runs for Pool {
    fn queue(&mut self) -> Result<Queue> {
        let listing = self.tools.run(
            "condor_q",
            &[
                "-allusers",
                "-constraint",
                ON_NODES,
                "-af:j",
                "int(JobCurrentStartDate)",
            ],
        )?;
        let job = |line: &str| {
            let (job, start) = line
                .split_once(' ')
                .filter(|(job, _)| cluster_and_proc(job).is_some())?;
            Some((job.to_owned(), start.trim().parse().ok()))
        };
        let on_nodes = listing
            .lines()
            .map(job)
            .collect::<Option<_>>()
            .context("cannot read the output of condor_q")?;
        let created = creation_time(&self.queue_log)
            .with_context(|| format!("cannot read {}", self.queue_log.display()))?;
        Ok(Queue {
            on_nodes,
            created,
            heals_itself: false,
        })
    }

    fn unread(&mut self) -> Result<Vec<Fact>> {
        let mut all = Vec::new();
        spool::Reader::new(&self.state_dir, false).take_in(|mut facts| {
            all.append(&mut facts);
            Ok(())
        })?;
        Ok(all)
    }

    fn ended_between(&mut self, from: i64, until: i64) -> Result<Vec<Fact>> {
        Ok(whole_ad::in_order(self.history(from, |time| {
            format!("{time} >= {from} && {time} < {until}")
        })?))
    }

    fn runs_of(&mut self, jobs: &BTreeSet<String>, since: i64) -> Result<Vec<Fact>> {
        let cluster_of = |job: &str| cluster_and_proc(job).map(|(cluster, _)| cluster.to_string());
        let clusters: BTreeSet<String> = jobs.iter().filter_map(|job| cluster_of(job)).collect();
        let mut found = Vec::new();
        for some in Vec::from_iter(clusters).chunks(CLUSTERS_PER_CALL) {
            let constraint = format!(
                "JobCurrentStartDate isnt undefined && member(ClusterId, {{{}}})",
                some.join(",")
            );
            // The queue first: a job that leaves it meanwhile is in the history by then.
            found.extend(self.ads("condor_q", &["-allusers", "-constraint", &constraint])?);
            found.extend(self.history(since, |_| constraint.clone())?);
        }
        let of_other_procs = |leader: &Found| {
            let (cluster, leader_job) =
                (cluster_of(&leader.fact.key().job), &leader.fact.key().job);
            Vec::from_iter(
                jobs.iter()
                    .filter(|job| *job != leader_job && cluster_of(job) == cluster)
                    .filter_map(|job| leader.ending_for(job)),
            )
        };
        let others: Vec<Found> = found
            .iter()
            .filter(|found| found.is_parallel)
            .flat_map(of_other_procs)
            .collect();
        found.retain(|found| {
            jobs.contains(&found.fact.key().job)
                && found.fact.end().is_none_or(|end| end.time >= since)
        });
        Ok(whole_ad::in_order(
            found.into_iter().chain(others).collect(),
        ))
    }
}

impl Scheduler for Pool {
    fn check_history(&mut self) -> Result<()> {
        anyhow::ensure!(
            config_val::is_set(&self.tools, "HISTORY")?
                || config_val::is_set(&self.tools, "JOB_EPOCH_HISTORY")?,
            "neither HISTORY nor JOB_EPOCH_HISTORY is set"
        );
        Ok(())
    }

    fn machines(&mut self) -> Result<Vec<Machine>> {
        let output = self.tools.run(
            "condor_status",
            &["-json", "-attributes", slots::ATTRIBUTES],
        )?;
        Ok(slots::machines(
            &slots::parse(&output).context("cannot read the output of condor_status")?,
            &self.rules,
        ))
    }
}
