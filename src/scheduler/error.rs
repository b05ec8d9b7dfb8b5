//! Why a scheduler's runs cannot be had.

use crate::ledger;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It does not answer, or not in a way that we can read. That may pass.
    #[error("{0:#}")]
    Unavailable(anyhow::Error),
    /// It answers, but keeps other users' jobs from us.
    #[error("{0}")]
    HiddenJobs(String),
    #[error("{0:#}")]
    Misconfigured(anyhow::Error),
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
}

impl From<anyhow::Error> for Error {
    fn from(cause: anyhow::Error) -> Self {
        Self::Unavailable(cause)
    }
}
