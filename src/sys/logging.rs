//! Log lines, to standard error or a file. Every message is one printable line.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Result, ensure};
use log::{Level, LevelFilter, Record};
use log4rs::{
    Config, Handle,
    append::{
        Append,
        console::{ConsoleAppender, Target},
        rolling_file::{
            RollingFileAppender,
            policy::compound::{CompoundPolicy, roll::Roll, trigger::size::SizeTrigger},
        },
    },
    config::{Appender, Logger, Root},
    encode,
    encode::Encode,
};
use once_cell::sync::OnceCell;

use super::{text::printable, time};

const ROTATE_AT: u64 = 10 << 20;

static CLUSTER: Mutex<Option<String>> = Mutex::new(None);
static LOGGER: OnceCell<Handle> = OnceCell::new();

#[derive(Clone, Copy, Debug)]
enum LineFormat {
    Terminal,
    /// journald adds the time, and reads the priority from the start of the line.
    Journal,
    File,
}

impl Encode for LineFormat {
    fn encode(&self, out: &mut dyn encode::Write, record: &Record) -> Result<()> {
        let (label, priority) = match record.level() {
            Level::Error => ("error: ", 3),
            Level::Warn => ("warning: ", 4),
            Level::Info => ("", 6),
            Level::Debug | Level::Trace => ("debug: ", 7),
        };
        let start = match self {
            Self::Terminal => label.to_owned(),
            Self::Journal => format!("<{priority}>"),
            Self::File => format!("{} {label}", time::local(time::now())),
        };
        let cluster = CLUSTER.lock().ok().and_then(|cluster| cluster.clone());
        let cluster = cluster.map(|name| format!("[{name}] ")).unwrap_or_default();
        let line = format!(
            "{start}{cluster}{}\n",
            printable(&record.args().to_string())
        );
        Ok(out.write_all(line.as_bytes())?)
    }
}

/// Rotates as HTCondor's own logs do.
#[derive(Debug)]
struct MoveToOld;

impl Roll for MoveToOld {
    fn roll(&self, file: &Path) -> Result<()> {
        Ok(fs::rename(file, file.with_extension("old"))?)
    }
}

/// Opened for each line, because two processes write and rotate it.
#[derive(Debug)]
struct SharedFile(PathBuf);

impl Append for SharedFile {
    fn append(&self, record: &Record) -> Result<()> {
        ensure!(!self.0.is_symlink(), "{} is a link", self.0.display());
        let rotation =
            CompoundPolicy::new(Box::new(SizeTrigger::new(ROTATE_AT)), Box::new(MoveToOld));
        let builder = RollingFileAppender::builder().encoder(Box::new(LineFormat::File));
        builder.build(&self.0, Box::new(rotation))?.append(record)
    }

    fn flush(&self) {}
}

fn install(destination: Box<dyn Append>, level: LevelFilter) {
    // Only our own lines, because the HTTP library would log the token.
    let own_lines = Logger::builder()
        .appender("log")
        .build("ccsync", LevelFilter::Debug);
    let (config, _) = Config::builder()
        .appender(Appender::builder().build("log", destination))
        .logger(own_lines)
        .build_lossy(Root::builder().build(LevelFilter::Off));
    match LOGGER.get() {
        Some(logger) => logger.set_config(config),
        None => {
            let _ = LOGGER.get_or_try_init(|| log4rs::init_config(config));
        }
    }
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
    let format = if standard_error_is_the_journal() {
        LineFormat::Journal
    } else {
        LineFormat::Terminal
    };
    let console = ConsoleAppender::builder()
        .target(Target::Stderr)
        .encoder(Box::new(format));
    install(Box::new(console.build()), level);
}

pub fn to_file(path: &Path, level: LevelFilter) {
    install(Box::new(SharedFile(path.into())), level);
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
            SharedFile(path.clone()).append(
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
