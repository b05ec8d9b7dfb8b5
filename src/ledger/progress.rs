//! How far ClusterCockpit has a run.

use rusqlite::Row;

use crate::model::Gaps;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sent {
    #[default]
    Nothing = 0,
    Start = 1,
    Stop = 2,
}

/// Who ended the job on the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StoppedBy {
    /// Nobody yet, or a request whose answer we did not see.
    #[default]
    Unknown = 0,
    OurRequest = 1,
    /// An older bridge, or a ledger that is gone. It saw the end, which we have only from history.
    Predecessor = 2,
    /// cc-slurm-adapter, whose one record of the job includes this later run. It gets none of its own.
    OneRecordForAll = 3,
}

/// What we know of the server's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    /// `None` until a start is stored.
    pub cluster: Option<String>,
    /// `None` also for a run that format 1 delivered.
    pub digest: Option<i64>,
    pub gaps: Gaps,
    /// For each node. It is empty if the server has none, and for a run that format 1 delivered.
    pub gpu_ids: Vec<Vec<String>>,
    pub stopped_by: StoppedBy,
    /// How it differs from the ledger's.
    pub conflict: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub sent: Sent,
    /// The server may have the run already, and is asked before the start is sent.
    pub late: bool,
    pub stored: Stored,
    /// Failures in a row that concerned this run alone.
    pub tries: u32,
    pub not_before: i64,
    pub refused: bool,
    pub message: Option<String>,
}

impl Progress {
    pub(super) const COLUMNS: &str = "sent, late, cluster, deliveries.digest, gaps, stopped_by, conflict, tries, not_before, refused, message, gpu_ids";

    /// `first` is the position of `COLUMNS` in the row.
    pub(super) fn from_row(row: &Row, first: usize) -> rusqlite::Result<Self> {
        let sent = match row.get(first)? {
            0 => Sent::Nothing,
            1 => Sent::Start,
            _ => Sent::Stop,
        };
        let stopped_by = match row.get(first + 5)? {
            1 => StoppedBy::OurRequest,
            2 => StoppedBy::Predecessor,
            3 => StoppedBy::OneRecordForAll,
            _ => StoppedBy::Unknown,
        };
        Ok(Self {
            sent,
            late: row.get(first + 1)?,
            stored: Stored {
                cluster: row.get(first + 2)?,
                digest: row.get(first + 3)?,
                gaps: Gaps(row.get(first + 4)?),
                gpu_ids: serde_json::from_str(
                    row.get_ref(first + 11)?.as_str_or_null()?.unwrap_or("[]"),
                )
                .unwrap_or_default(),
                stopped_by,
                conflict: row.get(first + 6)?,
            },
            tries: row.get(first + 7)?,
            not_before: row.get(first + 8)?,
            refused: row.get(first + 9)?,
            message: row.get(first + 10)?,
        })
    }

    pub fn forget_failures(&mut self) {
        self.tries = 0;
        self.not_before = 0;
        self.refused = false;
        self.message = None;
    }
}
