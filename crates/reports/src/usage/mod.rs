//! Usage, waits, fullness and waste: what one pass of the `reader` has summed, and the reports that follow from it.

mod fullness;
mod group;
mod hours;
mod keys;
mod reader;
mod resource;
mod rows;
mod sums;
mod waits;
mod waste;
mod worst;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use cockpit::Tracked;
use ledger::{Capacity, Usage};

pub use self::{
    fullness::Fullness,
    group::Group,
    hours::Hours,
    reader::{Reader, Tally},
    resource::Resource,
    waste::Waste,
};
use crate::Provenance;

pub(crate) use self::{
    fullness::Parts,
    resource::hours_in_words,
    rows::Row,
    sums::{Sum, Sums, rolled_up},
    worst::WorstRuns,
};

/// What a survey is to find out.
pub struct Question {
    pub groups: Vec<Group>,
    /// How many parts of a project's name count.
    pub project_depth: usize,
    pub period: Range<i64>,
    /// What the waste is ranked by, if it is wanted.
    pub waste_of: Option<Resource>,
    /// Whether CSV and JSON end with the total.
    pub has_total: bool,
    pub has_charts: bool,
}

/// What only the page shows.
pub(crate) struct Charts {
    pub by_day: Sums,
    pub by_project: Sums,
    pub by_size: Sums,
}

pub struct Survey {
    pub(crate) sums: Sums,
    pub(crate) charts: Option<Charts>,
    pub(crate) clusters: BTreeSet<String>,
    pub(crate) worst: WorstRuns,
    capacities: BTreeMap<String, Capacity>,
    period: Range<i64>,
    has_total: bool,
}

impl Survey {
    pub fn new(question: &Question) -> Self {
        let sums_by =
            |groups: &[Group]| Sums::new(groups, question.project_depth, question.period.clone());
        let mut sums = sums_by(&question.groups);
        if question.waste_of.is_none() && !question.has_charts {
            sums = sums.without_waste();
        }
        Self {
            sums,
            charts: question.has_charts.then(|| Charts {
                by_day: sums_by(&[Group::Day]),
                by_project: sums_by(&[Group::Project]),
                by_size: sums_by(&[Group::Size]),
            }),
            clusters: BTreeSet::new(),
            worst: WorstRuns::new(question.waste_of.unwrap_or(Resource::Gpu)),
            capacities: BTreeMap::new(),
            has_total: question.has_total,
            period: question.period.clone(),
        }
    }

    pub fn usage(&self) -> Hours<'_> {
        Hours::new(&self.sums, self.has_total)
    }

    pub fn waste(&self) -> Waste<'_> {
        Waste::new(&self.sums, &self.worst, self.has_total)
    }

    pub fn fullness(&self) -> Fullness {
        let mut all = Capacity::default();
        for capacity in self.capacities.values() {
            let seconds = all.seconds.max(capacity.seconds);
            all = Capacity {
                seconds,
                ..all.plus(*capacity, 1.0)
            };
        }
        Fullness::new(all, &self.sums)
    }
}

impl Tally for Survey {
    fn period(&self) -> Range<i64> {
        self.period.clone()
    }

    fn add(&mut self, usage: &Usage, entry: Option<&Tracked>, from: &Provenance) {
        self.sums.add(usage, &from.cluster);
        if let Some(Charts {
            by_day,
            by_project,
            by_size,
        }) = &mut self.charts
        {
            for sums in [by_day, by_project, by_size] {
                sums.add(usage, &from.cluster);
            }
            self.clusters.insert(from.cluster.clone());
        }
        if let Some(entry) = entry {
            self.worst.consider(entry, usage.amounts.shares, from);
        }
    }

    /// Several access points of a pool can have seen the same nodes.
    fn add_capacity(&mut self, cluster: &str, capacity: Capacity) {
        let known = self.capacities.entry(cluster.into()).or_default();
        if capacity.seconds > known.seconds {
            *known = capacity;
        }
    }
}
