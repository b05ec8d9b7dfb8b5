//! How many cores and GPUs the cluster has had, hour by hour, from the states of its nodes.

use std::ops::Range;

use base::model::{Amount, Condition, Machine, MachineState};
use rusqlite::params;

use crate::{Ledger, Result, Sql};

const HOUR: i64 = 3600;

/// Of cores or of GPUs: their number at one time, or that number times seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Supply {
    pub total: f64,
    pub down: f64,
    pub allocated: f64,
}

impl Supply {
    fn add(&mut self, machine: &Machine, amount: Amount) {
        self.total += amount.total as f64;
        self.allocated += amount.used.min(amount.total) as f64;
        // Slurm's own reports count a node as down only once its last job has left.
        if machine.state == MachineState::Down && machine.condition != Some(Condition::Draining) {
            self.down += amount.total.saturating_sub(amount.used) as f64;
        }
    }

    fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            total: self.total + other.total * factor,
            down: self.down + other.down * factor,
            allocated: self.allocated + other.allocated * factor,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capacity {
    /// For which the states are known.
    pub seconds: f64,
    pub cpus: Supply,
    pub gpus: Supply,
}

impl Capacity {
    pub fn of_one_second(machines: &[Machine]) -> Self {
        let mut capacity = Self {
            seconds: 1.0,
            ..Self::default()
        };
        for machine in machines {
            capacity.cpus.add(machine, machine.cpus);
            capacity.gpus.add(machine, machine.gpus);
        }
        capacity
    }

    pub fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            seconds: self.seconds + other.seconds * factor,
            cpus: self.cpus.plus(other.cpus, factor),
            gpus: self.gpus.plus(other.gpus, factor),
        }
    }
}

fn overlap(a: &Range<i64>, b: &Range<i64>) -> f64 {
    (a.end.min(b.end) - a.start.max(b.start)).max(0) as f64
}

impl Ledger {
    /// The nodes have been as in `each_second` for the whole span.
    pub fn note_capacity(&self, span: Range<i64>, each_second: Capacity) -> Result<()> {
        let add = "INSERT INTO capacity VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE SET
            first = min(first, ?2), last = max(last, ?3), seconds = seconds + ?4,
            cpus = cpus + ?5, cpus_down = cpus_down + ?6, cpus_allocated = cpus_allocated + ?7,
            gpus = gpus + ?8, gpus_down = gpus_down + ?9, gpus_allocated = gpus_allocated + ?10";
        let change = self.change()?;
        for hour in (span.start - span.start % HOUR..span.end).step_by(HOUR as usize) {
            let (first, last) = (span.start.max(hour), span.end.min(hour + HOUR));
            let Capacity {
                seconds,
                cpus,
                gpus,
            } = Capacity::default().plus(each_second, (last - first) as f64);
            let values = params![
                hour,
                first,
                last,
                seconds,
                cpus.total,
                cpus.down,
                cpus.allocated,
                gpus.total,
                gpus.down,
                gpus.allocated
            ];
            change.run(add, values)?;
        }
        Ok(change.commit()?)
    }

    /// An hour that the period cuts counts in proportion.
    pub fn capacity(&self, period: &Range<i64>) -> Result<Capacity> {
        let mut sum = Capacity::default();
        let query = "SELECT * FROM capacity WHERE hour > ?1 AND hour < ?2";
        self.db
            .rows(query, (period.start - HOUR, period.end), |row| {
                let supply = |[total, down, allocated]: [&str; 3]| -> Result<Supply> {
                    Ok(Supply {
                        total: row.get(total)?,
                        down: row.get(down)?,
                        allocated: row.get(allocated)?,
                    })
                };
                let of_hour = Capacity {
                    seconds: row.get("seconds")?,
                    cpus: supply(["cpus", "cpus_down", "cpus_allocated"])?,
                    gpus: supply(["gpus", "gpus_down", "gpus_allocated"])?,
                };
                let span: Range<i64> = row.get("first")?..row.get("last")?;
                sum = sum.plus(
                    of_hour,
                    overlap(&span, period) / overlap(&span, &span).max(1.0),
                );
                Ok(())
            })?;
        Ok(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draining_node_is_not_down_and_hours_are_cut_in_proportion() {
        let node = |used, state, condition| Machine {
            cpus: Amount { used, total: 8 },
            state,
            condition,
            ..Machine::default()
        };
        let machines = [
            node(2, MachineState::Mixed, None),
            node(4, MachineState::Down, Some(Condition::Draining)),
            node(0, MachineState::Down, Some(Condition::Drained)),
        ];
        let ledger = crate::testing::ledger();
        ledger
            .note_capacity(7000..7400, Capacity::of_one_second(&machines))
            .unwrap();
        let capacity = ledger.capacity(&(7100..9000)).unwrap();
        assert_eq!(capacity.seconds, 300.0);
        assert_eq!(
            capacity.cpus,
            Supply {
                total: 7200.0,
                down: 2400.0,
                allocated: 1800.0
            }
        );
    }
}
