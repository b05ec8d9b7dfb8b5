//! What trackers state about runs.
//!
//! The spool stores these types as JSON, so their field names are a format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Ending, Epilogue, Lack, Run, RunKey};

/// Stating a fact twice is harmless: the ledger keeps the first record and the first true ending.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Ran {
        run: Box<Run>,
        end: Option<Ending>,
        /// Found after the event, so that the ledger or the server may know it already.
        late: bool,
        /// The scheduler shows it like this at this moment. A fact from the spool may be old.
        #[serde(skip)]
        is_seen_now: bool,
        #[serde(default, skip_serializing_if = "Epilogue::is_empty")]
        epilogue: Epilogue,
        /// The ledger holds a new run back until it has these.
        #[serde(skip)]
        lacks: Vec<Lack>,
    },
    /// Ends the run if the ledger has it, and invents none.
    Ended {
        key: RunKey,
        end: Ending,
        #[serde(default, skip_serializing_if = "Epilogue::is_empty")]
        epilogue: Epilogue,
        #[serde(skip)]
        lacks: Vec<Lack>,
    },
}

impl Fact {
    pub fn ran(run: Run, end: Option<Ending>, late: bool) -> Self {
        Self::Ran {
            run: Box::new(run),
            end,
            late,
            is_seen_now: false,
            epilogue: Epilogue::default(),
            lacks: Vec::new(),
        }
    }

    pub fn ended(key: RunKey, end: Ending) -> Self {
        Self::Ended {
            key,
            end,
            epilogue: Epilogue::default(),
            lacks: Vec::new(),
        }
    }

    pub fn with(mut self, told: Epilogue) -> Self {
        let (Self::Ran { epilogue, .. } | Self::Ended { epilogue, .. }) = &mut self;
        // Not every output that tells how a run ended also tells that.
        let suspension = told.suspension.or(epilogue.suspension);
        *epilogue = Epilogue { suspension, ..told };
        self
    }

    pub fn seen_now(mut self) -> Self {
        if let Self::Ran { is_seen_now, .. } = &mut self {
            *is_seen_now = true;
        }
        self
    }

    pub fn shows_it_running_now(&self) -> bool {
        matches!(
            self,
            Self::Ran {
                is_seen_now: true,
                end: None,
                ..
            }
        )
    }

    pub fn lacking(mut self, missing: impl IntoIterator<Item = Lack>) -> Self {
        self.lacks_mut().extend(missing);
        self
    }

    pub fn lacks(&self) -> &[Lack] {
        let (Self::Ran { lacks, .. } | Self::Ended { lacks, .. }) = self;
        lacks
    }

    pub fn lacks_mut(&mut self) -> &mut Vec<Lack> {
        let (Self::Ran { lacks, .. } | Self::Ended { lacks, .. }) = self;
        lacks
    }

    pub fn epilogue_mut(&mut self) -> &mut Epilogue {
        let (Self::Ran { epilogue, .. } | Self::Ended { epilogue, .. }) = self;
        epilogue
    }

    pub fn epilogue(&self) -> &Epilogue {
        let (Self::Ran { epilogue, .. } | Self::Ended { epilogue, .. }) = self;
        epilogue
    }

    pub fn run(&self) -> Option<&Run> {
        match self {
            Self::Ran { run, .. } => Some(run),
            Self::Ended { .. } => None,
        }
    }

    pub fn key(&self) -> &RunKey {
        match self {
            Self::Ran { run, .. } => &run.key,
            Self::Ended { key, .. } => key,
        }
    }

    pub fn end(&self) -> Option<Ending> {
        match self {
            Self::Ran { end, .. } => *end,
            Self::Ended { end, .. } => Some(*end),
        }
    }

    /// Its ending, unless that is a guess.
    pub fn true_end(&self) -> Option<Ending> {
        self.end().filter(|end| !end.inferred)
    }
}

/// For the log.
impl fmt::Display for Fact {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let RunKey {
            job,
            start,
            attempt,
        } = self.key();
        write!(out, "job {job}, start {start}, attempt {attempt}: ")?;
        match self.end() {
            Some(end) => write!(out, "{} at {}", end.outcome.name(), end.time),
            None => out.write_str("running"),
        }
    }
}
