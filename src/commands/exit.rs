//! Exit codes, as in `sysexits.h`.

use std::{fmt::Display, io};

use crate::{ledger, scheduler, service};

pub type Result<T> = std::result::Result<T, Abort>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The command worked, and found something wrong.
    Unhealthy = 1,
    Usage = 64,
    BadData = 65,
    NoInput = 66,
    Unavailable = 69,
    Io = 74,
    TryLater = 75,
    NoPermission = 77,
    Config = 78,
}

#[derive(Debug)]
pub enum Abort {
    /// Whoever read the output has seen enough, which is no fault.
    OutputClosed,
    Exit(Exit, String),
}

impl Exit {
    /// For passing on that of a child process.
    pub fn from_code(code: i32) -> Option<Self> {
        let all = [
            Self::Unhealthy,
            Self::Usage,
            Self::BadData,
            Self::NoInput,
            Self::Unavailable,
            Self::Io,
            Self::TryLater,
            Self::NoPermission,
            Self::Config,
        ];
        all.into_iter().find(|exit| *exit as i32 == code)
    }

    pub fn saying(self, message: impl Display) -> Abort {
        Abort::Exit(self, format!("{message:#}"))
    }
}

pub trait OrExit<T> {
    fn or_exit(self, code: Exit) -> Result<T>;
}

impl<T> OrExit<T> for anyhow::Result<T> {
    fn or_exit(self, code: Exit) -> Result<T> {
        self.map_err(|error| code.saying(error))
    }
}

impl From<io::Error> for Abort {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::OutputClosed,
            _ => Exit::Io.saying(error),
        }
    }
}

impl From<ledger::Error> for Abort {
    fn from(error: ledger::Error) -> Self {
        let code = match error {
            ledger::Error::Newer(_) => Exit::BadData,
            ledger::Error::Denied(_) => Exit::NoPermission,
            ledger::Error::Damaged(_) | ledger::Error::Unusable(_) => Exit::Io,
        };
        code.saying(error)
    }
}

impl From<scheduler::Error> for Abort {
    fn from(error: scheduler::Error) -> Self {
        let code = match error {
            scheduler::Error::Ledger(error) => return error.into(),
            scheduler::Error::Unavailable(_) => Exit::Unavailable,
            scheduler::Error::HiddenJobs(_) => Exit::NoPermission,
            scheduler::Error::Misconfigured(_) => Exit::Config,
        };
        code.saying(error)
    }
}

impl From<service::Error> for Abort {
    fn from(error: service::Error) -> Self {
        let code = match error {
            service::Error::Ledger(error) => return error.into(),
            service::Error::Scheduler(error) => return error.into(),
            service::Error::Busy(_) | service::Error::NeedsRestart(_) => Exit::TryLater,
            service::Error::Server(_) => Exit::Unavailable,
            service::Error::Misconfigured(_) | service::Error::OtherSource(_) => Exit::Config,
            service::Error::Unresolved(_) => Exit::Unhealthy,
            service::Error::System(_) => Exit::Io,
        };
        code.saying(error)
    }
}
