//! What the ledger remembers of erased runs, so that no history brings them back.

use std::ops::Range;

use base::model::{Ending, Run, RunKey};
use rusqlite::Connection;

use crate::{Result, Sql};

/// The runs of one user that a time and a project choose. The daily sums can tell those apart too.
pub struct ErasedSpan<'a> {
    pub user: &'a str,
    /// With its subgroups. `None` stands for all.
    pub project: Option<&'a str>,
    pub period: Range<i64>,
}

/// The ledger has to recognise the name without having it.
pub(super) fn digest_of(user: &str) -> Vec<u8> {
    let digest = ring::digest::digest(&ring::digest::SHA256, user.as_bytes());
    digest.as_ref().to_vec()
}

pub(super) fn hash(key: &RunKey) -> i64 {
    hash_of_text(&format!("{}/{}/{}", key.job, key.start, key.attempt))
}

pub(super) fn hash_of_text(text: &str) -> i64 {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    let first = digest.as_ref().first_chunk().copied();
    i64::from_be_bytes(first.unwrap_or_default())
}

fn has_erased_key(db: &Connection, key: &RunKey) -> Result<bool> {
    let query = "SELECT 1 FROM erased_runs WHERE hash = ?1";
    db.finds(query, [hash(key)])
}

/// Whether a run that the ledger does not have must stay out of it.
pub(super) fn is_erased(db: &Connection, run: &Run, end: Option<Ending>) -> Result<bool> {
    if has_erased_key(db, &run.key)? {
        return Ok(true);
    }
    let Some(end) = end else {
        return Ok(false);
    };
    let query = "SELECT 1 FROM erased_spans WHERE user_digest = ?1
                 AND (project IS NULL OR project = ?2 OR instr(?2, project || '.') = 1)
                 AND ?3 < until AND ?4 >= since AND ?4 <= erased_at";
    let values = (digest_of(&run.user), &run.project, run.key.start, end.time);
    db.finds(query, values)
}

pub(super) fn remember(db: &Connection, key: &RunKey) -> Result<()> {
    let insert = "INSERT OR IGNORE INTO erased_runs VALUES (?1)";
    db.run(insert, [hash(key)])?;
    Ok(())
}
