//! Exit codes, as in `sysexits.h`.

use std::{fmt::Display, io};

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
