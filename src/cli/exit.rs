//! Exit codes, as in `sysexits.h`.

use std::{fmt, io, process::ExitCode};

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

/// An error that knows its exit code.
#[derive(Debug)]
struct Coded(Exit, anyhow::Error);

impl fmt::Display for Coded {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#}", self.1)
    }
}

impl std::error::Error for Coded {}

impl Exit {
    pub fn of(error: &anyhow::Error) -> Self {
        error
            .downcast_ref::<Coded>()
            .map_or(Self::Io, |coded| coded.0)
    }

    pub fn because(self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let error = error.into();
        if error.is::<Coded>() {
            error
        } else {
            Coded(self, error).into()
        }
    }

    pub fn saying(self, message: impl fmt::Display) -> anyhow::Error {
        self.because(anyhow::anyhow!("{message}"))
    }
}

pub trait OrExit<T> {
    fn or_exit(self, code: Exit) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrExit<T> for Result<T, E> {
    fn or_exit(self, code: Exit) -> anyhow::Result<T> {
        self.map_err(|error| code.because(error))
    }
}

/// Parses the command line, runs `main` and reports how it went.
pub fn run<Arguments: clap::Parser>(
    main: impl FnOnce(Arguments) -> anyhow::Result<()>,
) -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(arguments) => main(arguments),
        Err(help) => {
            let _ = help.print();
            return ExitCode::from(if help.use_stderr() {
                Exit::Usage as u8
            } else {
                0
            });
        }
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    log::error!("{error:#}");
    ExitCode::from(Exit::of(&error) as u8)
}
