//! What the service leaves for `ccsync status`: how each of its activities is going.

use rusqlite::OptionalExtension;

use super::{Ledger, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// Reading the spool, or polling Slurm.
    Intake,
    Delivery,
    Events,
    GpuMap,
    Reconciliation,
    NodeStates,
    Metrics,
    Housekeeping,
}

impl Topic {
    /// Those whose failure is a problem of its own.
    pub const ACTIVITIES: [Self; 8] = [
        Self::Intake,
        Self::Delivery,
        Self::Events,
        Self::GpuMap,
        Self::Reconciliation,
        Self::NodeStates,
        Self::Metrics,
        Self::Housekeeping,
    ];

    /// For a sentence.
    pub fn activity(self) -> &'static str {
        match self {
            Self::Intake => "taking in runs",
            Self::Delivery => "delivery",
            Self::Events => "publishing events",
            Self::GpuMap => "reading the GPU map",
            Self::Reconciliation => "reconciliation",
            Self::NodeStates => "reporting node states",
            Self::Metrics => "writing the metrics file",
            Self::Housekeeping => "pruning the ledger",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Intake => "intake",
            Self::Delivery => "delivery",
            Self::Events => "events",
            Self::GpuMap => "gpu_map",
            Self::Reconciliation => "reconciliation",
            Self::NodeStates => "node_states",
            Self::Metrics => "metrics",
            Self::Housekeeping => "housekeeping",
        }
    }
}

impl Ledger {
    /// Notes that something worked at `time`, or with `problem` that it does not work now.
    pub fn note(&self, topic: Topic, time: i64, problem: Option<&str>) -> Result<()> {
        let upsert = "INSERT INTO notes VALUES (?1, iif(?3 IS NULL, ?2, 0), ?3)
                      ON CONFLICT DO UPDATE SET time = iif(?3 IS NULL, ?2, time), problem = ?3";
        self.db
            .prepare_cached(upsert)?
            .execute((topic.name(), time, problem))?;
        Ok(())
    }

    /// For a new service, whose settings may be different.
    pub fn forget_problems(&self) -> Result<()> {
        self.db.execute(
            "UPDATE notes SET problem = NULL WHERE problem IS NOT NULL",
            [],
        )?;
        Ok(())
    }

    pub fn last_success(&self, topic: Topic) -> Result<Option<i64>> {
        let mut query = self
            .db
            .prepare_cached("SELECT time FROM notes WHERE topic = ?1 AND time > 0")?;
        Ok(query
            .query_row([topic.name()], |row| row.get(0))
            .optional()?)
    }

    pub fn problem(&self, topic: Topic) -> Result<Option<String>> {
        let mut query = self
            .db
            .prepare_cached("SELECT problem FROM notes WHERE topic = ?1")?;
        Ok(query
            .query_row([topic.name()], |row| row.get(0))
            .optional()?
            .flatten())
    }
}
