//! Work on a few threads at once.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

/// Begins the items in their order, and none after a result that `goes_on` refuses. Returns the
/// results of those that were begun.
pub fn map_while<Item: Sync, Done: Send + Sync>(
    items: &[Item],
    threads: usize,
    work: impl Fn(&Item) -> Done + Sync,
    goes_on: fn(&Done) -> bool,
) -> Vec<Done> {
    let results: Vec<OnceLock<Done>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_turns = || loop {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let Some(item) = items.get(index) else { return };
        if !goes_on(results[index].get_or_init(|| work(item))) {
            next.store(items.len(), Ordering::Relaxed);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can be had, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    results
        .into_iter()
        .map_while(OnceLock::into_inner)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn works_side_by_side_and_keeps_the_order() {
        let all_four = Barrier::new(4);
        let double = |number: &u32| {
            all_four.wait();
            2 * number
        };
        assert_eq!(map_while(&[1, 2, 3, 4], 4, double, |_| true), [2, 4, 6, 8]);
    }

    #[test]
    fn begins_nothing_after_a_refusal() {
        assert_eq!(
            map_while(&[1, 0, 3], 1, |number| *number, |number| *number > 0),
            [1, 0]
        );
    }
}
