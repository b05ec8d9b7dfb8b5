//! Log lines, to standard error or a file. Every message is one printable line.

use std::{
    env,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use log::{Level, LevelFilter, Log, Metadata, Record};
use nix::fcntl::OFlag;

use super::{text::printable, time};

const ROTATE_AT: u64 = 10 << 20;

static CLUSTER: Mutex<Option<String>> = Mutex::new(None);
static LOGGER: Logger = Logger(Mutex::new(Destination::Terminal));

enum Destination {
    Terminal,
    /// journald adds the time, and reads the priority from the start of the line.
    Journal,
    File(PathBuf),
}

/// The file is opened for each line, because two processes write it. It rotates as HTCondor's own logs do.
fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .append(true)
        .create(true)
        .custom_flags(OFlag::O_NOFOLLOW.bits())
        .open(path)?;
    file.write_all(line.as_bytes())?;
    if file.metadata()?.len() > ROTATE_AT {
        fs::rename(path, path.with_extension("old"))?;
    }
    Ok(())
}

impl Destination {
    fn write(&self, record: &Record) -> io::Result<()> {
        let (label, priority) = match record.level() {
            Level::Error => ("error: ", 3),
            Level::Warn => ("warning: ", 4),
            Level::Info => ("", 6),
            Level::Debug | Level::Trace => ("debug: ", 7),
        };
        let cluster = CLUSTER.lock().ok().and_then(|cluster| cluster.clone());
        let cluster = cluster.map(|name| format!("[{name}] ")).unwrap_or_default();
        let line = format!("{cluster}{}\n", printable(&record.args().to_string()));
        match self {
            Self::Terminal => io::stderr().write_all(format!("{label}{line}").as_bytes()),
            Self::Journal => io::stderr().write_all(format!("<{priority}>{line}").as_bytes()),
            Self::File(path) => {
                append(path, &format!("{} {label}{line}", time::local(time::now())))
            }
        }
    }
}

struct Logger(Mutex<Destination>);

impl Log for Logger {
    /// Only our own lines, because the HTTP library would log the token.
    fn enabled(&self, about: &Metadata) -> bool {
        about.target().starts_with("ccsync")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata())
            && let Ok(destination) = self.0.lock()
        {
            // There is nowhere to tell of a failure.
            let _ = destination.write(record);
        }
    }

    fn flush(&self) {}
}

fn install(destination: Destination, level: LevelFilter) {
    if let Ok(mut present) = LOGGER.0.lock() {
        *present = destination;
    }
    // It fails only the second time.
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(level);
}

/// The variable is inherited, so it counts only if it names the stream that we have.
fn standard_error_is_the_journal() -> bool {
    let Ok(stream) = nix::sys::stat::fstat(io::stderr()) else {
        return false;
    };
    env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.st_dev, stream.st_ino))
}

/// For the lines that follow.
pub fn name_cluster(name: Option<&str>) {
    if let Ok(mut cluster) = CLUSTER.lock() {
        *cluster = name.map(str::to_owned);
    }
}

pub fn to_standard_error(level: LevelFilter) {
    let destination = if standard_error_is_the_journal() {
        Destination::Journal
    } else {
        Destination::Terminal
    };
    install(destination, level);
}

pub fn to_file(path: &Path, level: LevelFilter) {
    install(Destination::File(path.into()), level);
    std::panic::set_hook(Box::new(|panic| {
        log::error!("internal error, please report it: {panic}")
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_file_is_rotated_made_again_and_no_link() {
        let directory = tempfile::tempdir().unwrap();
        let [path, old] = ["Log", "Log.old"].map(|name| directory.path().join(name));
        let write = || {
            Destination::File(path.clone()).write(
                &Record::builder()
                    .level(Level::Warn)
                    .args(format_args!("a\nb"))
                    .build(),
            )
        };
        fs::write(&path, vec![b'x'; ROTATE_AT as usize]).unwrap();
        write().unwrap();
        write().unwrap();
        assert!(fs::metadata(&old).unwrap().len() > ROTATE_AT);
        assert_eq!(
            &fs::read_to_string(&path).unwrap()[20..],
            "warning: a\\nb\n"
        );
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink(&old, &path).unwrap();
        assert!(write().is_err());
    }
}
