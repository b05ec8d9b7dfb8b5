//! Sums usage by the groups of a report.

use std::{collections::BTreeMap, ops::Range};

use serde::Serialize;

use crate::{ledger::Usage, model::Outcome, sys::time};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Group {
    User,
    Project,
    Partition,
    Cluster,
    State,
    Month,
}

impl Group {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Project => "project",
            Self::Partition => "partition",
            Self::Cluster => "cluster",
            Self::State => "state",
            Self::Month => "month",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::User => "USER",
            Self::Project => "PROJECT",
            Self::Partition => "PARTITION",
            Self::Cluster => "CLUSTER",
            Self::State => "STATE",
            Self::Month => "MONTH",
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sum {
    pub runs: u64,
    pub core_hours: f64,
    pub gpu_hours: f64,
    pub failed_core_hours: f64,
    pub failed_gpu_hours: f64,
    pub preempted_core_hours: f64,
    pub preempted_gpu_hours: f64,
}

impl Sum {
    /// A run that goes on from one piece of the period into the next counts once.
    fn add(&mut self, usage: &Usage, period: &Range<i64>) {
        self.runs += u64::from(usage.begun);
        if usage.span.start == period.start {
            self.runs += u64::from(usage.carried);
        }
        let core_hours = usage.core_seconds / 3600.0;
        let gpu_hours = usage.gpu_seconds / 3600.0;
        self.core_hours += core_hours;
        self.gpu_hours += gpu_hours;
        match Outcome::from_name(&usage.state) {
            Some(
                Outcome::Failed | Outcome::OutOfMemory | Outcome::NodeFail | Outcome::BootFail,
            ) => {
                self.failed_core_hours += core_hours;
                self.failed_gpu_hours += gpu_hours;
            }
            Some(Outcome::Preempted) => {
                self.preempted_core_hours += core_hours;
                self.preempted_gpu_hours += gpu_hours;
            }
            _ => {}
        }
    }
}

pub struct Sums {
    groups: Vec<Group>,
    /// How many parts of a project's name count.
    project_depth: usize,
    period: Range<i64>,
    by_values: BTreeMap<Vec<String>, Sum>,
    pub total: Sum,
}

impl Sums {
    pub fn new(groups: &[Group], project_depth: usize, period: Range<i64>) -> Self {
        Self {
            groups: groups.into(),
            project_depth,
            period,
            by_values: BTreeMap::new(),
            total: Sum::default(),
        }
    }

    /// `usage` lies within the period.
    pub fn add(&mut self, usage: &Usage, cluster: &str) {
        self.total.add(usage, &self.period);
        if !self.groups.contains(&Group::Month) {
            return self.add_to_its_row(usage, cluster, &self.period.clone());
        }
        for (month, part) in usage.split(time::month_of) {
            self.add_to_its_row(
                &part,
                cluster,
                &(month.start.max(self.period.start)..month.end),
            );
        }
    }

    fn add_to_its_row(&mut self, usage: &Usage, cluster: &str, period: &Range<i64>) {
        let value = |group: &Group| match group {
            Group::User => usage.user.clone(),
            Group::Project => {
                Vec::from_iter(usage.project.split('.').take(self.project_depth)).join(".")
            }
            Group::Partition => usage.partition.clone(),
            Group::Cluster => cluster.into(),
            Group::State => usage.state.clone(),
            Group::Month => time::name_of_month(usage.span.start),
        };
        let values = self.groups.iter().map(value).collect();
        self.by_values.entry(values).or_default().add(usage, period);
    }

    /// By the values of their groups. With one group but the month, the largest comes first.
    pub fn rows(&self) -> Vec<(&[String], Sum)> {
        let mut rows = Vec::from_iter(
            self.by_values
                .iter()
                .map(|(values, sum)| (&values[..], *sum)),
        );
        if self.groups.len() == 1 && self.groups != [Group::Month] {
            rows.sort_by(|(_, a), (_, b)| b.core_hours.total_cmp(&a.core_hours));
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ledger::Ledger,
        model::{Ending, Epilogue, Fact, Origin, Run, Suspension},
        testing::{self, settings},
    };

    fn report(ledger: &Ledger, groups: &[Group], period: &Range<i64>) -> Vec<String> {
        let mut sums = Sums::new(groups, 1, period.clone());
        ledger
            .each_usage(period, 1 << 32, |usage| sums.add(&usage, "lab"))
            .unwrap();
        let line = |(values, sum): (&[String], Sum)| {
            format!(
                "{} {} {:.2} {:.2} {:.2}",
                values.join(" "),
                sum.runs,
                sum.core_hours,
                sum.failed_core_hours,
                sum.preempted_core_hours
            )
        };
        sums.rows()
            .into_iter()
            .chain([(&[][..], sums.total)])
            .map(line)
            .collect()
    }

    #[test]
    fn a_report_stays_the_same_through_pruning_and_a_second_import() {
        let hour = |hours: i64| time::parse_month("2025-02").unwrap().start + hours * 3600;
        let ran = |job, project: &str, from, until, outcome| {
            Fact::ran(
                Run {
                    project: project.into(),
                    ..testing::run(job, hour(from))
                },
                Some(Ending::known(hour(until), outcome)),
                false,
            )
        };
        let suspended = |hours: i64| Epilogue {
            suspension: Some(Suspension {
                seconds: hours * 3600,
                counted_from: Some(0),
                open_since: None,
            }),
            ..Epilogue::default()
        };
        let facts = [
            ran("1", "physics.theory", -30, 50, Outcome::Failed),
            ran("2", "physics", 1, 1, Outcome::Completed),
            ran("3", "bio", 2, 6, Outcome::Preempted).with(suspended(1)),
            ran("3", "bio", 10, 20, Outcome::Completed).with(suspended(3)),
        ];
        let mut ledger = testing::ledger();
        let check = |ledger: &Ledger| {
            assert_eq!(
                report(
                    ledger,
                    &[Group::Month, Group::Project],
                    &time::parse_quarter("2025q1").unwrap()
                ),
                [
                    "2025-01 physics 1 30.00 30.00 0.00",
                    "2025-02 bio 2 11.00 0.00 3.00",
                    "2025-02 physics 2 50.00 50.00 0.00",
                    " 4 91.00 80.00 3.00"
                ]
            );
            assert_eq!(
                report(ledger, &[Group::User], &time::day_of(hour(24))),
                ["ann 1 24.00 24.00 0.00", " 1 24.00 24.00 0.00"]
            );
        };
        for round in 0..2 {
            assert_eq!(
                ledger.record(&settings(Origin::Slurm), &facts, 0).unwrap(),
                4
            );
            check(&ledger);
            crate::testing::mark_delivered(&mut ledger, &[1, 2, 3, 4].map(|row| 4 * round + row));
            assert_eq!(ledger.prune(hour(99), 9).unwrap(), 4);
            check(&ledger);
        }
    }
}
