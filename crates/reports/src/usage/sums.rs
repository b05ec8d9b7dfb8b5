//! Sums usage by the groups of a report.

use std::ops::Range;

use base::{
    model::{Outcome, Shares, hostlist::short_name},
    sys::time,
};
use ledger::{Amounts, Usage};

use super::{Group, keys::Keys, rows::Row, waits::Waits};

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub runs: u64,
    pub core_hours: f64,
    pub gpu_hours: f64,
    pub failed_core_hours: f64,
    pub failed_gpu_hours: f64,
    pub preempted_core_hours: f64,
    pub preempted_gpu_hours: f64,
    pub billing_hours: f64,
}

impl Sum {
    fn add(&mut self, usage: &Usage, amounts: Amounts, runs: u32) {
        self.runs += u64::from(runs);
        self.billing_hours += amounts.billing_seconds / 3600.0;
        let core_hours = amounts.core_seconds / 3600.0;
        let gpu_hours = amounts.gpu_seconds / 3600.0;
        self.core_hours += core_hours;
        self.gpu_hours += gpu_hours;
        match Outcome::from_name(&usage.labels.state) {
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

/// A run that goes on from one piece of the period into the next counts once.
fn runs_in(usage: &Usage, period_start: i64) -> u32 {
    let Amounts { begun, carried, .. } = usage.amounts;
    if usage.span.start == period_start {
        begun + carried
    } else {
        begun
    }
}

/// The first `depth` parts of a project's name.
pub fn rolled_up(project: &str, depth: usize) -> String {
    Vec::from_iter(project.split('.').take(depth)).join(".")
}

/// The number that the total has among the rows.
const TOTAL: u32 = u32::MAX;

pub struct Sums {
    pub groups: Vec<Group>,
    /// How many parts of a project's name count.
    project_depth: usize,
    period: Range<i64>,
    keys: Keys,
    /// By row.
    sums: Vec<Sum>,
    /// By row. A report without waste saves half its memory by leaving them out.
    shares: Option<Vec<Shares>>,
    waits: Waits,
    pub total: Sum,
    pub total_shares: Shares,
}

impl Sums {
    pub fn new(groups: &[Group], project_depth: usize, period: Range<i64>) -> Self {
        Self {
            groups: groups.into(),
            project_depth,
            period,
            keys: Keys::default(),
            sums: Vec::new(),
            shares: Some(Vec::new()),
            waits: Waits::default(),
            total: Sum::default(),
            total_shares: Shares::default(),
        }
    }

    pub fn without_waste(self) -> Self {
        Self {
            shares: None,
            ..self
        }
    }

    /// `usage` lies within the period.
    pub fn add(&mut self, usage: &Usage, cluster: &str) {
        let runs = if usage.is_further_host {
            0
        } else {
            runs_in(usage, self.period.start)
        };
        self.total.add(usage, usage.amounts, runs);
        self.total_shares += usage.amounts.shares;
        self.waits.add(TOTAL, &usage.waits);
        let pieces = if self.groups.contains(&Group::Day) {
            usage.split(time::day_of)
        } else if self.groups.contains(&Group::Month) {
            usage.split(time::month_of)
        } else {
            return self.add_to_its_rows(usage, cluster, self.period.start);
        };
        for (piece, part) in pieces {
            self.add_to_its_rows(&part, cluster, piece.start.max(self.period.start));
        }
    }

    fn add_to_its_rows(&mut self, usage: &Usage, cluster: &str, period_start: i64) {
        let labels = &usage.labels;
        let mut add = |host: &str, amounts: Amounts, runs: u32| {
            let value = |group: &Group| match group {
                Group::User => labels.user.clone(),
                Group::Project => rolled_up(&labels.project, self.project_depth),
                Group::Partition => labels.partition.clone(),
                Group::Cluster => cluster.into(),
                Group::State => labels.state.clone(),
                Group::Month => time::name_of_month(usage.span.start),
                Group::Day => time::name_of_day(usage.span.start),
                Group::Host => short_name(host).into(),
                Group::GpuModel => labels.gpu_model.clone(),
                Group::Qos => labels.qos.clone(),
                Group::Size => labels.size.clone(),
            };
            let row = self
                .keys
                .row_of(&Vec::from_iter(self.groups.iter().map(value)));
            if row == self.sums.len() {
                self.sums.push(Sum::default());
            }
            self.sums[row].add(usage, amounts, runs);
            if let Some(shares) = &mut self.shares {
                shares.resize(self.sums.len(), Shares::default());
                shares[row] += amounts.shares;
            }
            self.waits.add(row as u32, &usage.waits);
        };
        let runs = runs_in(usage, period_start);
        if self.groups.contains(&Group::Host) {
            usage
                .by_host()
                .for_each(|(host, amounts)| add(host, amounts, runs));
        } else {
            add(
                "",
                usage.amounts,
                if usage.is_further_host { 0 } else { runs },
            );
        }
    }

    /// By the values of their groups. With one group that is not a time, the largest comes first.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut order = Vec::from_iter(0..self.sums.len() as u32);
        order.sort_unstable_by(|&a, &b| self.keys.compare(a, b));
        if matches!(self.groups[..], [group] if group != Group::Month && group != Group::Day) {
            let hours = |row: u32| self.sums[row as usize].core_hours;
            order.sort_by(|&a, &b| hours(b).total_cmp(&hours(a)));
        }
        order.into_iter().map(|row| Row {
            values: Some(self.keys.key_of(row)),
            sum: self.sums[row as usize],
            shares: self
                .shares
                .as_ref()
                .map_or(Shares::default(), |all| all[row as usize]),
            waits: self.waits.of(row),
        })
    }

    pub fn total_row(&self) -> Row<'_> {
        Row {
            values: None,
            sum: self.total,
            shares: self.total_shares,
            waits: self.waits.of(TOTAL),
        }
    }
}

#[cfg(test)]
mod tests {
    use cockpit::Tracked;

    use super::*;
    use crate::testing::{self, settings};
    use base::model::{Ending, Epilogue, Fact, Origin, Run, Suspension};
    use ledger::Ledger;

    fn report(ledger: &Ledger, groups: &[Group], period: &Range<i64>) -> Vec<String> {
        let mut sums = Sums::new(groups, 1, period.clone());
        ledger
            .each_usage(period, 0, 1 << 32, |usage, _: Option<&Tracked>| {
                sums.add(&usage, "lab")
            })
            .unwrap();
        let line = |Row { values, sum, .. }| {
            format!(
                "{} {} {:.2} {:.2} {:.2}",
                values.unwrap_or_default().join(" "),
                sum.runs,
                sum.core_hours,
                sum.failed_core_hours,
                sum.preempted_core_hours
            )
        };
        sums.rows().chain([sums.total_row()]).map(line).collect()
    }

    #[test]
    fn hosts_and_waste_outlive_pruning() {
        let mut run = Run {
            cpus: 4,
            ..testing::run("1", 1_800_000_000)
        };
        run.nodes.push(base::model::Node {
            host: "n02.lab".into(),
            ..run.nodes[0].clone()
        });
        let told = Epilogue {
            cpu_milliseconds: Some(3_600_000),
            ..Epilogue::default()
        };
        let fact = Fact::ran(
            run,
            Some(Ending::known(1_800_003_600, Outcome::Completed)),
            false,
        );
        let mut ledger = testing::ledger();
        ledger
            .record(&settings(Origin::Slurm), &[fact.with(told)], 0)
            .unwrap();
        testing::mark_delivered(&mut ledger, &[1]);
        let period = 0..1 << 32;
        for pruned in [1, 0] {
            assert_eq!(
                report(&ledger, &[Group::Host], &period),
                [
                    "n01 1 2.00 0.00 0.00",
                    "n02 1 2.00 0.00 0.00",
                    " 1 4.00 0.00 0.00"
                ]
            );
            assert_eq!(
                report(&ledger, &[Group::User], &period)[0],
                "ann 1 4.00 0.00 0.00"
            );
            let mut idle = 0.0;
            ledger
                .each_usage(&period, 300, 1 << 32, |usage, _: Option<&Tracked>| {
                    idle += usage.amounts.shares.cpu.idle
                })
                .unwrap();
            assert_eq!(idle, 3.0 * 3600.0);
            assert_eq!(ledger.prune(1 << 32, 9, 300).unwrap(), pruned);
        }
    }

    #[test]
    fn waits_outlive_pruning() {
        let waited = |(job, wait): (&str, i64)| {
            let mut run = testing::run(job, 1_800_000_000);
            run.allotment.ready_at = Some(run.key.start - wait);
            Fact::ran(
                run,
                Some(Ending::known(1_800_200_000, Outcome::Completed)),
                false,
            )
        };
        let facts = [("1", 0), ("2", 5), ("3", 3657), ("4", -1)].map(waited);
        let mut ledger = testing::ledger();
        ledger.record(&settings(Origin::Slurm), &facts, 0).unwrap();
        testing::mark_delivered(&mut ledger, &[1, 2, 3, 4]);
        for pruned in [4, 0] {
            let mut sums = Sums::new(&[Group::Day], 1, 0..1 << 32);
            ledger
                .each_usage(&(0..1 << 32), 0, 1 << 32, |usage, _: Option<&Tracked>| {
                    sums.add(&usage, "lab")
                })
                .unwrap();
            let waits = Vec::from_iter(sums.rows().map(|row| {
                row.waits
                    .map(|waits| (waits.runs, waits.median, waits.ninetieth))
            }));
            assert_eq!(waits[..2], [Some((3, 5, 3657)), None]);
            assert_eq!(ledger.prune(1 << 32, 9, 0).unwrap(), pruned);
        }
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
            assert_eq!(ledger.prune(hour(99), 9, 0).unwrap(), 4);
            check(&ledger);
        }
    }
}
