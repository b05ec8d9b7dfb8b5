//! Visits every job of a cluster, without a request that is too large and past unreadable entries.

use std::ops::RangeInclusive;

use crate::{Api, Failure, ServerJob, Setback, Span, Transport};

/// With scripts, such a page is some megabytes.
const JOBS_ON_A_PAGE: usize = 500;
/// Each takes dozens of requests to single out. More of them mean that old archives are gone as a whole.
const MOST_UNREADABLE: usize = 200;

/// It goes by start times and not by page numbers, so jobs can come and go meanwhile.
pub struct Walk {
    cluster: String,
    /// The last comes next.
    periods: Vec<RangeInclusive<i64>>,
    unreadable: usize,
}

fn is_unreadable(listing: &Result<Vec<ServerJob>, Failure>) -> bool {
    matches!(listing, Err(Failure::Later(Setback::Unexplained, _)))
}

impl Walk {
    pub fn new(cluster: &str, starts: RangeInclusive<i64>) -> Self {
        Self {
            cluster: cluster.to_owned(),
            periods: vec![starts],
            unreadable: 0,
        }
    }

    /// The jobs that the server could not list. If the walk has given up, there can be more.
    pub fn unreadable(&self) -> usize {
        self.unreadable
    }

    pub fn has_given_up(&self) -> bool {
        self.unreadable >= MOST_UNREADABLE
    }

    /// Some jobs with their metadata, which started after those of the page before. `None` at the end.
    pub fn next_page<T: Transport>(
        &mut self,
        api: &mut Api<T>,
    ) -> Result<Option<Vec<ServerJob>>, Failure> {
        while !self.has_given_up()
            && let Some(period) = self.periods.pop()
        {
            let (first, last) = period.into_inner();
            let span = Span::new(&self.cluster, first, last);
            let can_be_split = first < last;
            if can_be_split && api.has_more_jobs(span.clone(), JOBS_ON_A_PAGE)? {
                self.split(first, last);
                continue;
            }
            let listing = api.all_whole_jobs_in(&span);
            if !is_unreadable(&listing) {
                return listing.map(Some);
            }
            if !can_be_split {
                return self.one_by_one(api, &span).map(Some);
            }
            self.split(first, last);
        }
        Ok(None)
    }

    fn split(&mut self, first: i64, last: i64) {
        let middle = first.midpoint(last);
        self.periods.push(middle + 1..=last);
        self.periods.push(first..=middle);
    }

    fn one_by_one<T: Transport>(
        &mut self,
        api: &mut Api<T>,
        span: &Span,
    ) -> Result<Vec<ServerJob>, Failure> {
        let mut jobs = Vec::new();
        for position in 0.. {
            let listing = api.whole_job_at(span, position);
            if is_unreadable(&listing) {
                self.unreadable += 1;
                if self.unreadable == MOST_UNREADABLE {
                    break;
                }
                continue;
            }
            let Some(job) = listing?.pop() else {
                break;
            };
            jobs.push(job);
        }
        Ok(jobs)
    }
}
