//! What the scheduler can tell of a run's figures only later. No delivery waits for it.

use std::collections::HashMap;

use base::{config::HostNames, model::Run};
use ledger::{Entry, LateFigure, Selection, Topic};

use super::{Plan, Reconciler};
use crate::Result;

/// The rest waits for the next reconciliation.
const MOST_RUNS: u32 = 5000;
/// In seconds. A run can reach the ledger this long after its end.
const LATENESS: i64 = 3600;

/// In cards. `None` if none of the run's cards is divided.
fn share_of_cards(
    run: &Run,
    divided: &HashMap<(String, String), u32>,
    names: HostNames,
) -> Option<f64> {
    let mut parts_of_cards = Vec::new();
    for node in &run.nodes {
        let parts_of = |gpu: &String| {
            divided
                .get(&(names.of(node).to_owned(), gpu.clone()))
                .copied()
                .unwrap_or(1)
        };
        parts_of_cards.extend(node.gpus.iter().map(parts_of));
    }
    parts_of_cards.iter().find(|&&parts| parts > 1)?;
    let one_part_of_each: f64 = parts_of_cards
        .iter()
        .map(|&parts| 1.0 / f64::from(parts))
        .sum();
    let cards = parts_of_cards.len() as f64;
    let parts_held = run.allotment.gpu_parts.map_or(cards, f64::from);
    Some((one_part_of_each * parts_held / cards).min(cards))
}

impl Reconciler<'_> {
    pub(super) fn complete_figures(&self, plan: &mut Plan) -> Result<()> {
        self.fetch_missing_usage(plan)?;
        self.divide_shared_cards(plan)
    }

    fn fetch_missing_usage(&self, plan: &mut Plan) -> Result<()> {
        let entries = self.ledger.awaiting_usage(MOST_RUNS)?;
        let rows = Vec::from_iter(entries.iter().map(|entry| entry.row));
        let mut facts = Vec::from_iter(entries.into_iter().map(Entry::into_fact));
        self.scheduler.add_usage(&mut facts);
        for (row, fact) in rows.into_iter().zip(facts) {
            if !fact.epilogue().awaits_usage {
                plan.figures
                    .push((row, LateFigure::Usage(fact.epilogue().clone())));
            }
        }
        Ok(())
    }

    /// An HTCondor job's ad does not tell that its card is divided. Only the machine's does.
    fn divide_shared_cards(&self, plan: &mut Plan) -> Result<()> {
        if self.settings.origin.submit_id().is_none() {
            return Ok(());
        }
        let last_pass = self
            .ledger
            .last_success(Topic::Reconciliation)?
            .unwrap_or(0);
        let mut whole = Vec::new();
        self.ledger
            .each(Selection::Since(last_pass - LATENESS), |entry| {
                if entry.run.gpus > 0 && entry.run.allotment.gpu_share.is_none() {
                    whole.push(entry);
                }
            })?;
        if whole.is_empty() {
            return Ok(());
        }
        let divided = self.scheduler.divided_gpus()?;
        for entry in whole {
            let share = share_of_cards(&entry.run, &divided, self.settings.host_names);
            plan.figures
                .extend(share.map(|cards| (entry.row, LateFigure::GpuShare(cards))));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing;

    #[test]
    fn a_divided_card_is_charged_by_its_parts() {
        let divided = HashMap::from([(("n01".to_owned(), "a".to_owned()), 4)]);
        let share = |gpu: &str, parts| {
            let mut run = testing::run("1.0", 1);
            run.nodes[0].gpus = vec![gpu.into()];
            run.allotment.gpu_parts = parts;
            share_of_cards(&run, &divided, HostNames::Short)
        };
        assert_eq!(
            [share("a", None), share("a", Some(3)), share("b", None)],
            [Some(0.25), Some(0.75), None]
        );
    }
}
