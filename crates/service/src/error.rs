//! Why the service, or one of its activities, has failed.

use std::path::PathBuf;

use base::{
    exit::{Abort, Exit},
    model::OtherSource,
};
use cockpit::Failure;
use ledger::scheduler;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another process is delivering from {}", .0.display())]
    Busy(PathBuf),
    #[error(transparent)]
    Ledger(#[from] ledger::Error),
    #[error(transparent)]
    Scheduler(scheduler::Error),
    #[error(transparent)]
    OtherSource(#[from] OtherSource),
    #[error("{0}")]
    Server(String),
    #[error("{0:#}")]
    Misconfigured(anyhow::Error),
    #[error("{0}")]
    NeedsRestart(String),
    /// It needs a decision of the administrator's.
    #[error("{0}")]
    Unresolved(String),
    #[error("{0:#}")]
    System(anyhow::Error),
}

impl From<scheduler::Error> for Error {
    fn from(error: scheduler::Error) -> Self {
        match error {
            scheduler::Error::Ledger(error) => Self::Ledger(error),
            other => Self::Scheduler(other),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Server(failure.to_string())
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Ledger(error) => return error.into(),
            Error::Scheduler(error) => return error.into(),
            Error::Busy(_) | Error::NeedsRestart(_) => Exit::TryLater,
            Error::Server(_) => Exit::Unavailable,
            Error::Misconfigured(_) | Error::OtherSource(_) => Exit::Config,
            Error::Unresolved(_) => Exit::Unhealthy,
            Error::System(_) => Exit::Io,
        };
        code.saying(error)
    }
}
