//! The Slurm intake alone, with polls that are too rare to see every run.

use std::collections::BTreeSet;

use base::model::Origin;
use fastrand::Rng;
use ledger::{Ledger, Selection};

use super::{BEGINNING, World, slurm::Cluster};
use crate::testing;

fn runs_in(ledger: &Ledger) -> BTreeSet<(u32, i64)> {
    let keys = ledger
        .list(Selection::All)
        .unwrap()
        .into_iter()
        .map(|entry| entry.run.key);
    keys.map(|key| (key.job.parse().unwrap(), key.start))
        .collect()
}

/// Returns the number of runs.
pub fn history(seed: u64) -> usize {
    let random = &mut Rng::with_seed(seed);
    let settings = testing::settings(Origin::Slurm);
    let mut cluster = Cluster::new("lab", random);
    let mut ledger = testing::ledger();
    let mut now = BEGINNING;
    while cluster.advance(random, now) {
        if random.u8(0..3) == 0 {
            cluster.poll(&mut ledger, &settings, now);
            assert!(
                cluster.shown.is_subset(&runs_in(&ledger)),
                "a run that was listed is lost"
            );
        }
        now += random.choice([0, 1, 1, 2, 7, 400]).unwrap();
    }
    for _ in 0..5 {
        now += 601;
        cluster.take_in(&mut ledger, &settings, now);
    }

    let happened = BTreeSet::from_iter(cluster.slurm.past.iter().map(|job| (job.id, job.start)));
    let recorded = runs_in(&ledger);
    assert!(recorded.is_subset(&happened), "invented: {recorded:?}");
    let counts = ledger.counts().unwrap();
    assert_eq!(
        (counts.running, counts.held, cluster.slurm.notes.len()),
        (0, 0, 0)
    );
    if cluster.slurm.has_hook {
        assert_eq!(recorded, happened, "a run that was noted is lost");
    }
    if cluster.slurm.has_hook || cluster.slurm.has_accounting {
        for entry in ledger.list(Selection::All).unwrap() {
            assert_eq!(entry.run.project, "bio", "{entry:?}");
        }
    }
    recorded.len()
}
