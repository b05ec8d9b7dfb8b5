//! Why a scheduler's runs cannot be had.

use base::{
    exit::{Abort, Exit},
    spool::reader::ReadError,
};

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
    Ledger(#[from] crate::Error),
}

impl From<anyhow::Error> for Error {
    fn from(cause: anyhow::Error) -> Self {
        Self::Unavailable(cause)
    }
}

impl From<ReadError<crate::Error>> for Error {
    fn from(error: ReadError<crate::Error>) -> Self {
        match error {
            ReadError::Unreadable(cause) => Self::Unavailable(cause),
            ReadError::NotStored(cause) => Self::Ledger(cause),
        }
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Ledger(error) => return error.into(),
            Error::Unavailable(_) => Exit::Unavailable,
            Error::HiddenJobs(_) => Exit::NoPermission,
            Error::Misconfigured(_) => Exit::Config,
        };
        code.saying(error)
    }
}
