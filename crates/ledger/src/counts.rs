//! The figures of `ccsync status`. They come from indexes, so that runs that are well cost nothing.

use base::model::{Gap, Gaps};
use strum::VariantArray;

use crate::{DeliveryState, LONGEST_DELAY, Ledger, Result, Sql, Tracked, rows::IS_FREE};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub running: u32,
    pub due: u32,
    pub due_since: Option<i64>,
    pub refused: u32,
    pub conflicts: u32,
    pub held: u32,
    pub events: u32,
}

/// The runs that were sent without some ids, for one cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incomplete {
    pub gap: Gap,
    pub runs: u32,
    /// `i64::MAX` while one of them runs.
    pub last_end: i64,
}

/// The runs of which the server lacks something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub due_now: u32,
    /// For the server's commit, or for their turn after it.
    pub waiting: u32,
}

impl Ledger {
    /// Without those that a failure has put off.
    pub fn backlog_up_to(&self, last_row: i64, now: i64) -> Result<Backlog> {
        let query = format!(
"SELECT count(*) FILTER (WHERE is_due), count(*) FILTER (WHERE NOT is_due AND (duty = 2 OR failures = 0))
             FROM (SELECT *, duty = 1 AND not_before NOT BETWEEN ?2 + 1 AND ?2 + {LONGEST_DELAY} AS is_due
                   FROM deliveries WHERE is_backlog AND row <= ?1 AND {IS_FREE})"
        );
        let mut query = self.db.prepare_cached(&query)?;
        let (due_now, waiting) = query.query_row((last_row, now), |row| row.try_into())?;
        Ok(Backlog { due_now, waiting })
    }

    pub fn counts(&self) -> Result<Counts> {
        let query = format!(
            "SELECT count(*) AS due, min(due_since) AS due_since,
                (SELECT count(*) FROM runs WHERE stop IS NULL) AS running,
                (SELECT count(*) FROM deliveries WHERE duty = 3) AS refused,
                (SELECT count(*) FROM deliveries WHERE has_conflict) AS conflicts,
                (SELECT count(DISTINCT row) FROM holds) AS held,
                (SELECT count(*) FROM events) AS events
            FROM deliveries WHERE is_backlog AND {IS_FREE}"
        );
        let counts = |row: &rusqlite::Row| {
            Ok(Counts {
                running: row.get("running")?,
                due: row.get("due")?,
                due_since: row.get("due_since")?,
                refused: row.get("refused")?,
                conflicts: row.get("conflicts")?,
                held: row.get("held")?,
                events: row.get("events")?,
            })
        };
        Ok(self.db.prepare_cached(&query)?.query_row([], counts)?)
    }

    /// One for each cause.
    pub fn incomplete(&self) -> Result<Vec<Incomplete>> {
        let query = "SELECT gaps, count(*), max(coalesce(stop, ?1))
                     FROM deliveries CROSS JOIN runs USING (row) WHERE gaps != 0 GROUP BY gaps";
        let groups: Vec<(_, u32, i64)> =
            self.db.rows(query, [i64::MAX], |row| Ok(row.try_into()?))?;
        let of_gap = |gap| {
            let having = || groups.iter().filter(|(gaps, ..)| Gaps(*gaps).has(gap));
            Incomplete {
                gap,
                runs: having().map(|(_, runs, _)| runs).sum(),
                last_end: having().map(|(.., end)| *end).max().unwrap_or(0),
            }
        };
        Ok(Gap::VARIANTS.iter().copied().map(of_gap).collect())
    }

    pub fn first_refused<D: DeliveryState>(&self, limit: u32) -> Result<Vec<Tracked<D>>> {
        self.collect("WHERE duty = 3 ORDER BY row LIMIT ?1", [limit])
    }

    pub fn first_conflict<D: DeliveryState>(&self) -> Result<Option<Tracked<D>>> {
        let clause = "WHERE has_conflict ORDER BY row LIMIT 1";
        Ok(self.collect(clause, [])?.pop())
    }

    /// Of the runs that a failure has put off.
    pub fn most_stubborn<D: DeliveryState>(&self) -> Result<Option<Tracked<D>>> {
        let clause = "WHERE duty = 1 AND not_before > 0 AND failures > 0 ORDER BY is_stubborn DESC, row LIMIT 1";
        Ok(self.collect(clause, [])?.pop())
    }
}
