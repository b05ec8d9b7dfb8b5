//! Tells the cards that the scheduler gives out from the others, such as one for a display.

use std::collections::{BTreeMap, BTreeSet};

use base::sys::text::{counted, some_of};

use super::{
    kinds::Probed,
    probe::{Gpu, Kind},
};

/// `None` if nothing shows which they are.
fn scheduled_cards<'a>(Probed { machine, probe }: &Probed<'a>) -> Option<BTreeSet<&'a Gpu>> {
    let count = machine.gpus.total as usize;
    if count == 0 {
        return Some(BTreeSet::new());
    }
    let listed = probe.cards_in_slurms_order("gpu");
    if listed.len() == count && listed.iter().all(Option::is_some) {
        return Some(listed.into_iter().flatten().collect());
    }
    let cards = probe.kind.gpus.iter();
    let computing = BTreeSet::from_iter(cards.filter(|gpu| !gpu.model.contains("Display")));
    (computing.len() == count).then_some(computing)
}

/// Each host's kind, with the cards that no job gets among its `spare_gpus`.
pub fn set_spare_ones_apart<'a>(hosts: &BTreeMap<&'a str, Probed>) -> BTreeMap<&'a str, Kind> {
    let mut kinds = BTreeMap::new();
    let mut hosts_by_warning: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (&host, probed) in hosts {
        let mut kind = probed.probe.kind.clone();
        let (seen, given_out) = (kind.gpus.len(), probed.machine.gpus.total as usize);
        if let Some(scheduled) = scheduled_cards(probed) {
            (kind.gpus, kind.spare_gpus) = kind
                .gpus
                .into_iter()
                .partition(|gpu| scheduled.contains(gpu));
        }
        if seen > given_out {
            let warning = format!(
                "the probe has {}, and the scheduler {given_out}; {}",
                counted(seen, "GPU"),
                outcome(&kind.spare_gpus)
            );
            hosts_by_warning.entry(warning).or_default().push(host);
        }
        kinds.insert(host, kind);
    }
    for (warning, hosts) in hosts_by_warning {
        log::warn!("on {}, {warning}", some_of(&hosts, 5));
    }
    kinds
}

fn outcome(spare: &[Gpu]) -> String {
    if spare.is_empty() {
        return "the topology gets all of them, since nothing shows which ones jobs get".into();
    }
    let names = Vec::from_iter(
        spare
            .iter()
            .map(|gpu| format!("{} at {}", gpu.model, gpu.address)),
    );
    format!("a new topology leaves out {}", some_of(&names, 8))
}
