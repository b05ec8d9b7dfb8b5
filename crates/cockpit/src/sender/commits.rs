//! Notices the server's commit, which is when 1.5 first lists a start without a tag.
//!
//! It asks only whether the second of a waiting run has one job more than it had. So however long
//! the wait is, each record is read back about once.

use std::collections::HashMap;

use crate::{Api, Delivery, Failure, Index, Outline, Transport, api::Span};

/// In seconds. A server without a cache answers within the first.
const EAGER_FOR: i64 = 10;
const PATIENT_INTERVAL: i64 = 4;
/// While there is more to send, which comes first.
const BUSY_INTERVAL: i64 = 60;
const MOST_SECONDS: usize = 10_000;

#[derive(Default)]
pub struct Commits {
    asked_at: Option<i64>,
    /// Chooses the second run to ask for, since the oldest may be lost.
    pub turn: u32,
    /// How many jobs each second had when it was last listed.
    sizes: HashMap<i64, usize>,
    latest_listed_start: i64,
    /// As that was when the listings were last dropped.
    pub committed_through: i64,
    pub commit_time: i64,
    /// The longest that a start was seen to wait in the server's cache, in seconds.
    pub longest_unlisted: i64,
}

impl Commits {
    pub fn is_time(&mut self, oldest: &Outline, is_busy: bool, now: i64) -> bool {
        let sent_at = oldest.delivery.unlisted_since().unwrap_or(0);
        let asked_at = *self.asked_at.get_or_insert(now - 1);
        let interval = match now - sent_at {
            _ if is_busy => BUSY_INTERVAL,
            ..EAGER_FOR => 1,
            _ => PATIENT_INTERVAL,
        };
        if (0..interval).contains(&(now - asked_at)) {
            return false;
        }
        self.asked_at = Some(now);
        self.turn = self.turn.wrapping_add(1);
        true
    }

    pub fn rest(&mut self) {
        self.asked_at = None;
    }

    pub fn note_size(&mut self, index: &Index, start: i64) {
        if self.sizes.len() > MOST_SECONDS {
            self.sizes.clear();
        }
        let size = index.ids_at(start).map(|ids| (start, ids.len()));
        self.sizes.extend(size);
    }

    pub fn note_listed(&mut self, delivery: &Delivery) {
        if let Some(sent_at) = delivery.only_start_at() {
            self.latest_listed_start = sent_at;
        }
    }

    pub fn drop_listings(&mut self, index: &mut Index) {
        index.forget();
        self.committed_through = self.latest_listed_start;
    }

    /// Whether the server now lists a job with the id and start of this waiting run.
    pub fn sees<T: Transport>(
        &mut self,
        run: &Outline,
        api: &mut Api<T>,
        index: &mut Index,
        now: i64,
    ) -> Result<bool, Failure> {
        let start = run.key.start;
        let second = Span::new(api.cluster(), start, start);
        if !api.has_more_jobs(second, self.sizes.get(&start).copied().unwrap_or(0))? {
            if let Some(sent_at) = run.delivery.unlisted_since()
                && run.delivery.is_in_the_cache()
            {
                self.longest_unlisted = self.longest_unlisted.max(now - sent_at);
            }
            return Ok(false);
        }
        self.drop_listings(index);
        index.fetch(api, [start].into())?;
        self.note_size(index, start);
        let is_listed = index.lists(run.delivery.id(), start);
        if let Some(sent_at) = run.delivery.unlisted_since()
            && is_listed
        {
            self.commit_time = now - sent_at;
        }
        Ok(is_listed)
    }
}
