//! What is measured of a run can come after its ending, and after its delivery.

use base::model::{Epilogue, Run, SeriesLoads};
use rusqlite::Connection;

use crate::{Entry, Ledger, Result, Sql, deliveries, records};

/// Slurm has 0 for an unused card and for one that it cannot see. An earlier run on the node tells which.
pub(super) fn with_known_watchers(
    db: &Connection,
    run: &Run,
    mut epilogue: Epilogue,
) -> Result<Epilogue> {
    if epilogue.gpu_ceiling.is_none() {
        return Ok(epilogue);
    }
    if let ([node], true) = (&run.nodes[..], epilogue.gpus_are_watched) {
        db.run(
            "INSERT OR IGNORE INTO hosts_with_watched_gpus VALUES (?1)",
            [&node.host],
        )?;
    }
    let mut are_all_watched = true;
    for node in &run.nodes {
        are_all_watched &= db.finds(
            "SELECT 1 FROM hosts_with_watched_gpus WHERE host = ?1",
            [&node.host],
        )?;
    }
    epilogue.gpus_are_watched |= are_all_watched;
    Ok(epilogue)
}

/// Something that is learned of a run later.
pub enum LateFigure {
    /// What Slurm's accounting has told.
    Usage(Epilogue),
    /// `None` for a record that is being replaced.
    Series(Option<SeriesLoads>),
    /// In cards.
    GpuShare(f64),
}

impl Ledger {
    /// The runs whose usage accounting has yet to tell, the latest first.
    pub fn awaiting_usage(&self, limit: u32) -> Result<Vec<Entry>> {
        let query = r#"SELECT row FROM runs WHERE instr(epilogue, '"awaits_usage":true') ORDER BY stop DESC LIMIT ?1"#;
        let mut entries = Vec::new();
        for row in self.db.column(query, [limit])? {
            entries.extend(self.entry_without_script(row)?);
        }
        Ok(entries)
    }

    /// By row. A record whose info tab would change is sent the change.
    pub fn note_late_figures(&mut self, figures: &[(i64, LateFigure)], now: i64) -> Result<()> {
        let change = self.change()?;
        for (row, figure) in figures {
            let Some(mut entry) = self.entry(*row)? else {
                continue;
            };
            let before = entry.details();
            match figure {
                LateFigure::Usage(usage) => {
                    let told = entry.epilogue.with_usage_of(usage);
                    entry.epilogue = with_known_watchers(&change, &entry.run, told)?;
                }
                LateFigure::Series(series) => entry.epilogue.series = series.clone(),
                LateFigure::GpuShare(cards) => {
                    entry.run.allotment.gpu_share = Some(*cards);
                    records::write_record(&change, *row, &entry.run)?;
                }
            }
            records::write_epilogue(&change, *row, &entry.epilogue)?;
            if entry.details() != before {
                deliveries::wake(&change, *row, now)?;
            }
        }
        Ok(change.commit()?)
    }
}
