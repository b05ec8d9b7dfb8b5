//! A job's id as its users write it: `4711`, `12.3`, `14_7` for a task of an array, and `10+1` for a part
//! of a heterogeneous job. The ledger's key for the last two is the plain number that Slurm also gives them.

use std::{fmt, str::FromStr};

use anyhow::Context;

use super::{Run, meta};
use crate::sys::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrittenId {
    /// A job, all jobs of an HTCondor cluster, an array or a heterogeneous job, or ClusterCockpit's id.
    Number(i64),
    /// In Slurm this is a step, which stands for its job.
    Proc {
        cluster: i64,
        proc: u32,
    },
    Task {
        array: i64,
        task: u32,
    },
    Part {
        leader: i64,
        offset: u32,
    },
}

/// Without what the schedulers' tools print around an id: the schedd and time of a `GlobalJobId`,
/// the brackets of a job log or of an array's task, and a step or subprocess.
fn bare(text: &str) -> String {
    let text = text.trim();
    let text = text.split('#').nth(1).unwrap_or(text);
    let text = text.replace(['(', ')', '[', ']'], "");
    let Some((job, step)) = text.rsplit_once('.') else {
        return text;
    };
    let is_a_step = ["batch", "extern", "interactive"].contains(&step)
        || (job.contains(['.', '_', '+']) && step.parse::<u32>().is_ok());
    if is_a_step { job.into() } else { text }
}

impl FromStr for WrittenId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|number| *number >= 0);
        let read = |text: &str| {
            let Some(at) = text.find(['.', '_', '+']) else {
                return Some(Self::Number(number(text)?));
            };
            let first = number(&text[..at])?;
            let second = text[at + 1..].parse().ok()?;
            Some(match &text[at..=at] {
                "." => Self::Proc {
                    cluster: first,
                    proc: second,
                },
                "_" => Self::Task {
                    array: first,
                    task: second,
                },
                _ => Self::Part {
                    leader: first,
                    offset: second,
                },
            })
        };
        read(&bare(text)).with_context(|| {
            format!(
                "{} is not a job id such as 4711, 14_7, 10+1 or 12.3",
                excerpt(text)
            )
        })
    }
}

impl fmt::Display for WrittenId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Proc { cluster, proc } => write!(out, "{cluster}.{proc}"),
            Self::Task { array, task } => write!(out, "{array}_{task}"),
            Self::Part { leader, offset } => write!(out, "{leader}+{offset}"),
        }
    }
}

impl WrittenId {
    pub fn in_slurm(self) -> Self {
        match self {
            Self::Proc { cluster, .. } => Self::Number(cluster),
            other => other,
        }
    }

    /// The job's key, where the id alone tells it.
    pub fn job(self) -> Option<String> {
        match self {
            Self::Number(_) | Self::Proc { .. } => Some(self.to_string()),
            Self::Part { leader, offset } => Some(leader.checked_add(offset.into())?.to_string()),
            Self::Task { .. } => None,
        }
    }

    /// The array or heterogeneous job among whose runs it is to be sought.
    pub fn family(self) -> Option<i64> {
        match self {
            Self::Number(number) | Self::Task { array: number, .. } => Some(number),
            Self::Proc { .. } | Self::Part { .. } => None,
        }
    }

    pub fn names(self, run: &Run) -> bool {
        match self {
            Self::Number(number) => {
                run.key.job.split('.').next() == Some(&number.to_string())
                    || run.family() == Some(number)
            }
            Self::Proc { cluster, .. } if run.key.job == cluster.to_string() => true,
            _ => self.to_string() == run.written_id(),
        }
    }
}

impl Run {
    /// These lines come before any that the job's owner can write.
    fn number_in_info(&self, label: &str) -> Option<i64> {
        let lines = self
            .meta(meta::SLURM_INFO)?
            .lines()
            .map_while(|line| line.split_once('='));
        let (_, value) = lines
            .take_while(|(name, _)| super::info::IDENTIFYING.contains(name))
            .find(|(name, _)| *name == label)?;
        value.parse().ok()
    }

    pub fn family(&self) -> Option<i64> {
        let known = self.array_id.or(self.allotment.dag);
        known.or_else(|| self.number_in_info("HetJobId"))
    }

    pub fn written_id(&self) -> String {
        let job = &self.key.job;
        if let Some((array, task)) = self.array_id.zip(self.number_in_info("ArrayTaskId")) {
            return format!("{array}_{task}");
        }
        match self.number_in_info("HetJobId").zip(job.parse::<i64>().ok()) {
            Some((leader, id)) if id >= leader => format!("{leader}+{}", id - leader),
            _ => job.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn each_form_names_its_own_runs() {
        let run = |job, array_id, info: &str| Run {
            array_id,
            meta: vec![(meta::SLURM_INFO.into(), info.into())],
            ..testing::run(job, 1)
        };
        let runs = [
            run("12.3", None, ""),
            run("21", Some(14), "JobId=21\nRestarts=0\nArrayTaskId=7"),
            run("11", None, "JobId=11\nRestarts=0\nHetJobId=10"),
            run("30", None, "JobId=30\nRestarts=0\nCommand=x\nHetJobId=10"),
        ];
        assert_eq!(
            runs.each_ref().map(Run::written_id),
            ["12.3", "14_7", "10+1", "30"]
        );
        for (written, job) in [
            ("12", "12.3"),
            (" 12.03 ", "12.3"),
            ("14", "21"),
            ("14_7", "21"),
            ("21", "21"),
            ("10", "11"),
            ("10+1", "11"),
            ("14_8", ""),
            ("1", ""),
        ] {
            let id: WrittenId = written.parse().unwrap();
            assert_eq!(
                String::from_iter(
                    runs.iter()
                        .filter(|run| id.names(run))
                        .map(|run| &*run.key.job)
                ),
                job,
                "{written}"
            );
        }
        for written in ["", "x", "1.", "1_[2-3]", "-1", "1.2.x"] {
            assert!(written.parse::<WrittenId>().is_err(), "{written}");
        }
        for (written, plain) in [
            ("15.batch", "15"),
            ("14_[7]", "14_7"),
            ("14_7.0", "14_7"),
            ("ap.example.org#12.3#1790000000", "12.3"),
            ("(007.000.000)", "7.0"),
        ] {
            assert_eq!(written.parse::<WrittenId>().unwrap().to_string(), plain);
        }
    }
}
