//! What the service leaves for `ccsync status`: how each of its activities is going.

use strum::{IntoStaticStr, VariantArray};

use crate::{Ledger, Result, Sql};

/// The ledger stores the names, so they are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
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
    Watch,
}

impl Topic {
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
            Self::Watch => "watching running jobs",
            Self::Housekeeping => "pruning the ledger",
        }
    }
}

impl Ledger {
    /// Notes that something worked at `time`, or with `problem` that it does not work now.
    pub fn note(&self, topic: Topic, time: i64, problem: Option<&str>) -> Result<()> {
        let upsert = "INSERT INTO notes VALUES (?1, iif(?3 IS NULL, ?2, 0), ?3)
                      ON CONFLICT DO UPDATE SET time = iif(?3 IS NULL, ?2, time), problem = ?3";
        self.db.run(upsert, (topic.into_str(), time, problem))?;
        Ok(())
    }

    /// For a new service, whose settings may be different.
    pub fn forget_problems(&self) -> Result<()> {
        let update = "UPDATE notes SET problem = NULL WHERE problem IS NOT NULL";
        Ok(self.db.execute_batch(update)?)
    }

    pub fn note_server_url(&self, url: &str) -> Result<()> {
        self.db
            .run("INSERT OR REPLACE INTO server VALUES (1, ?1)", [url])
            .map(drop)
    }

    pub fn server_url(&self) -> Result<Option<String>> {
        self.db.value("SELECT url FROM server", [])
    }

    pub fn last_success(&self, topic: Topic) -> Result<Option<i64>> {
        let query = "SELECT time FROM notes WHERE topic = ?1 AND time > 0";
        self.db.value(query, [topic.into_str()])
    }

    pub fn problem(&self, topic: Topic) -> Result<Option<String>> {
        let query = "SELECT problem FROM notes WHERE topic = ?1";
        self.db.value(query, [topic.into_str()])
    }
}
