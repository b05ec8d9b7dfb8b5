//! Log lines, to standard error or a file. Every message is one printable line.

use std::{
    fs::{
        OpenOptions, {self},
    },
    io::{
        Write, {self},
    },
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::sys::text::printable;

const ROTATE_AT: u64 = 10 << 20;

enum Logger {
    Terminal,
    /// journald adds the time, and reads the priority from the start of the line.
    Journal,
    File(PathBuf),
}

impl Log for Logger {
    fn enabled(&self, about: &Metadata) -> bool {
        // The HTTP library would log the token.
        about.target().starts_with("ccsync")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (label, priority) = match record.level() {
            Level::Error => ("error: ", 3),
            Level::Warn => ("warning: ", 4),
            _ => ("", 6),
        };
        let message = record.args().to_string();
        let message = printable(&message);
        // A log that cannot be written is no reason to stop.
        let _ = match self {
            Self::Terminal => writeln!(io::stderr(), "{label}{message}"),
            Self::Journal => writeln!(io::stderr(), "<{priority}>{message}"),
            Self::File(path) => append(
                path,
                &format!(
                    "{} {label}{message}\n",
                    crate::sys::time::local(crate::sys::os::now())
                ),
            ),
        };
    }

    fn flush(&self) {}
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|about| about.is_file() && about.len() > ROTATE_AT) {
        fs::rename(path, path.with_extension("old"))?;
    }
    OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?
        .write_all(line.as_bytes())
}

fn install(logger: Logger) {
    if log::set_logger(Box::leak(Box::new(logger))).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

pub fn to_standard_error() {
    install(if std::env::var_os("JOURNAL_STREAM").is_some() {
        Logger::Journal
    } else {
        Logger::Terminal
    });
}

pub fn to_file(path: PathBuf) {
    install(Logger::File(path));
    std::panic::set_hook(Box::new(|panic| {
        log::error!("internal error, please report it: {panic}")
    }));
}
