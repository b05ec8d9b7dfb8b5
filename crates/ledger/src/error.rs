//! Why the ledger cannot be used.

use std::{io, path::Path};

use base::exit::{Abort, Exit};
use rusqlite::{ErrorCode::*, types::FromSqlError};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Only a new ledger helps.
    #[error("{0}")]
    Damaged(String),
    /// It is from a newer ccsync, and must be left as it is.
    #[error("{0}")]
    Newer(String),
    /// This user may not look at it.
    #[error("{0}")]
    Denied(String),
    /// A full disk or the like, which may pass.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    pub(super) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::Damaged(format!("it is damaged: {cause}"))
    }

    pub(super) fn on_opening(mut self, path: &Path) -> Self {
        use Error::{Damaged, Denied, Newer, Unusable};
        let (Damaged(message) | Newer(message) | Denied(message) | Unusable(message)) = &mut self;
        *message = format!("cannot open {}: {message}", path.display());
        self
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error,
        };
        if matches!(
            cause,
            FromSqlConversionFailure(..)
                | IntegralValueOutOfRange(..)
                | InvalidColumnType(..)
                | Utf8Error(..)
        ) {
            return Self::damaged(cause);
        }
        match cause.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => Self::Damaged(cause.to_string()),
            _ => Self::Unusable(cause.to_string()),
        }
    }
}

impl From<FromSqlError> for Error {
    fn from(cause: FromSqlError) -> Self {
        Self::damaged(cause)
    }
}

impl From<serde_json::Error> for Error {
    fn from(cause: serde_json::Error) -> Self {
        Self::damaged(format!("a record cannot be read: {cause}"))
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Unusable(cause.to_string())
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Newer(_) => Exit::BadData,
            Error::Denied(_) => Exit::NoPermission,
            Error::Damaged(_) | Error::Unusable(_) => Exit::Io,
        };
        code.saying(error)
    }
}
