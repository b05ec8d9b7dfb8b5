//! Several job ids, as `sacct --jobs` takes them and `squeue` prints them: `15,40_[1-9:2%4]`.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, bail, ensure};

use super::{Run, WrittenId};
use crate::sys::text::excerpt;

/// `1-9:2` is every second task from 1 to 9.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TaskRange {
    first: u32,
    last: u32,
    step: u32,
}

impl TaskRange {
    fn parse(text: &str) -> Option<Self> {
        let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let range = Self {
            first: first.trim().parse().ok()?,
            last: last.trim().parse().ok()?,
            step: step.trim().parse().ok()?,
        };
        (range.first <= range.last && range.step > 0).then_some(range)
    }

    fn has(self, task: u32) -> bool {
        (self.first..=self.last).contains(&task) && (task - self.first).is_multiple_of(self.step)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedId {
    written: String,
    /// For a range of tasks, this is their array.
    pub id: WrittenId,
    /// Empty unless it is a range of tasks.
    tasks: Vec<TaskRange>,
}

impl ListedId {
    fn parse(text: &str) -> Result<Self> {
        let (id, tasks) = match text.split_once("_[") {
            Some((array, tasks)) if tasks.contains(['-', ',', '%']) => {
                let tasks = task_ranges(tasks).with_context(|| {
                    format!(
                        "{} is not a range of tasks such as 14_[1-3,7]",
                        excerpt(text)
                    )
                })?;
                (array.parse()?, tasks)
            }
            _ => (text.parse()?, Vec::new()),
        };
        Ok(Self {
            written: text.into(),
            id,
            tasks,
        })
    }

    /// Whether a run that `id` names is also within the range of tasks.
    pub fn admits(&self, run: &Run) -> bool {
        if self.tasks.is_empty() {
            return true;
        }
        match run.written_id().parse() {
            Ok(WrittenId::Task { array, task }) if self.id == WrittenId::Number(array) => {
                self.tasks.iter().any(|range| range.has(task))
            }
            _ => false,
        }
    }
}

impl fmt::Display for ListedId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.written)
    }
}

/// From what follows the opening bracket. After `%` comes how many tasks may run at once.
fn task_ranges(text: &str) -> Option<Vec<TaskRange>> {
    let ranges = text.strip_suffix(']')?.split('%').next()?;
    ranges.split(',').map(TaskRange::parse).collect()
}

/// It is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdList(Vec<ListedId>);

impl FromStr for IdList {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut is_in_brackets = false;
        let ends_an_id = |c: char| {
            match c {
                '[' => is_in_brackets = true,
                ']' => is_in_brackets = false,
                _ => {}
            }
            !is_in_brackets && (c == ',' || c.is_whitespace())
        };
        let written = text.split(ends_an_id).filter(|id| !id.is_empty());
        let ids: Vec<ListedId> = written.map(ListedId::parse).collect::<Result<_>>()?;
        ensure!(!ids.is_empty(), "{} has no job id", excerpt(text));
        Ok(Self(ids))
    }
}

impl IdList {
    pub fn items(&self) -> &[ListedId] {
        &self.0
    }

    /// `None` if it lists several.
    pub fn only(&self) -> Option<WrittenId> {
        match &self.0[..] {
            [item] => Some(item.id),
            _ => None,
        }
    }

    /// For a command that tells of one job. A range of tasks stands for its array.
    pub fn parse_one(text: &str) -> Result<WrittenId> {
        match text.parse::<Self>()?.only() {
            Some(id) => Ok(id),
            None => bail!("give one id; ccsync jobs --id takes a list"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::meta, testing};

    #[test]
    fn lists_and_ranges_name_their_runs() {
        let task = |task: u32| Run {
            array_id: Some(40),
            meta: vec![(meta::SLURM_INFO.into(), format!("ArrayTaskId={task}"))],
            ..testing::run(&(40 + task).to_string(), 1)
        };
        let runs = [testing::run("15", 1), task(1), task(2), task(3)];
        for (text, expected) in [
            ("15,40_3", "15 40_3"),
            ("15, 40_[2]\n", "15 40_2"),
            ("40_[1-2]", "40_1 40_2"),
            ("40_[1,3-9%2],15.batch", "15 40_1 40_3"),
            ("40_[1-3:2]", "40_1 40_3"),
            ("41_[1-3]", ""),
        ] {
            let list: IdList = text.parse().unwrap();
            let is_named = |run: &&Run| {
                let mut items = list.items().iter();
                items.any(|item| item.id.names(run) && item.admits(run))
            };
            let named = Vec::from_iter(runs.iter().filter(is_named).map(Run::written_id));
            assert_eq!(named.join(" "), expected, "{text}");
        }
        for text in ["", ",", "15,x", "40_[3-1]", "40_[1-", "40_[1-3:0]"] {
            assert!(text.parse::<IdList>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_stands_for_its_array_where_one_id_is_wanted() {
        assert_eq!(
            IdList::parse_one("40_[1-2]").unwrap(),
            WrittenId::Number(40)
        );
        assert!(IdList::parse_one("15,16").is_err());
    }
}
