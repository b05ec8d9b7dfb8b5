//! Jobs' arguments, from the schedd's own log of its queue. Keeping them in the plugin would cost the
//! schedd memory for each queued job, and asking it would cost a fork for each run.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use jobads::{ad::value::Value, record::JobId, tracker::Key};

/// In the new syntax and in the old. The first that a job has counts.
pub const ARGUMENTS: [&str; 2] = ["Arguments", "Args"];
/// A compaction drops the jobs that have left, whose facts may still be on their way.
const OLD_LOG_LIFE: Duration = Duration::from_secs(60);

/// Where a value stands in the file.
#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    length: u32,
}

enum LogRecord {
    New(Key),
    /// By its position in `ARGUMENTS`.
    Set(Key, usize, Option<Place>),
}

/// The log between two compactions.
struct Generation {
    reader: BufReader<File>,
    inode: u64,
    offset: u64,
    /// Those of a transaction whose end has not been written yet.
    uncommitted: Option<Vec<LogRecord>>,
    ads: HashMap<Key, [Option<Place>; 2]>,
}

impl Generation {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            inode: file.metadata()?.ino(),
            reader: BufReader::with_capacity(1 << 16, file),
            offset: 0,
            uncommitted: None,
            ads: HashMap::new(),
        })
    }

    fn read_on(&mut self) -> io::Result<()> {
        self.reader.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        loop {
            line.clear();
            self.reader.read_until(b'\n', &mut line)?;
            let Some(whole) = line.strip_suffix(b"\n") else {
                return Ok(());
            };
            self.take_line(whole);
            self.offset += line.len() as u64;
        }
    }

    /// A line is `OPERATION KEY NAME VALUE`.
    fn take_line(&mut self, line: &[u8]) -> Option<()> {
        let mut words = line.splitn(4, |&byte| byte == b' ');
        let change = match words.next()? {
            b"101" => LogRecord::New(Key::parse(words.next()?)?),
            b"103" | b"104" => {
                let key = words.next()?;
                let name = words.next()?;
                let position = ARGUMENTS
                    .iter()
                    .position(|known| known.as_bytes().eq_ignore_ascii_case(name))?;
                let place = words.next().map(|value| Place {
                    offset: self.offset + (line.len() - value.len()) as u64,
                    length: value.len() as u32,
                });
                LogRecord::Set(Key::parse(key)?, position, place)
            }
            b"105" => {
                self.uncommitted = Some(Vec::new());
                return None;
            }
            b"106" => {
                for change in self.uncommitted.take()? {
                    self.apply(change);
                }
                return None;
            }
            _ => return None,
        };
        match &mut self.uncommitted {
            Some(changes) => changes.push(change),
            None => self.apply(change),
        }
        Some(())
    }

    fn apply(&mut self, change: LogRecord) {
        match change {
            LogRecord::New(key) => _ = self.ads.insert(key, [None; 2]),
            LogRecord::Set(key, position, place) => {
                self.ads.entry(key).or_default()[position] = place
            }
        }
    }

    fn text_at(&self, place: Place) -> Option<String> {
        let mut value = vec![0; place.length as usize];
        self.reader
            .get_ref()
            .read_exact_at(&mut value, place.offset)
            .ok()?;
        Some(Value::parse(&String::from_utf8_lossy(&value))?.into_text())
    }

    fn arguments(&self, id: JobId) -> Option<String> {
        let own = self.ads.get(&Key::Job(id))?;
        let of_cluster = self
            .ads
            .get(&Key::Cluster(id.cluster))
            .copied()
            .unwrap_or_default();
        let places = own
            .iter()
            .zip(of_cluster)
            .filter_map(|(own, inherited)| own.or(inherited));
        let mut texts = places.filter_map(|place| self.text_at(place));
        Some(texts.find(|text| !text.is_empty()).unwrap_or_default())
    }
}

pub struct QueueLog {
    path: PathBuf,
    present: Option<Generation>,
    old: Option<(Generation, Instant)>,
}

impl QueueLog {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            present: None,
            old: None,
        }
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        self.old
            .take_if(|(_, since)| since.elapsed() > OLD_LOG_LIFE);
        let inode = fs::metadata(&self.path)?.ino();
        if let Some(present) = &mut self.present {
            present.read_on()?;
            if present.inode == inode {
                return Ok(());
            }
        }
        let mut next = Generation::open(&self.path)?;
        next.read_on()?;
        self.old = self.present.replace(next).map(|old| (old, Instant::now()));
        Ok(())
    }

    /// `None` if the log does not have the job. The schedd may not have flushed it yet.
    pub fn arguments(&self, id: JobId) -> Option<String> {
        let old = self.old.iter().map(|(old, _)| old);
        self.present
            .iter()
            .chain(old)
            .find_map(|log| log.arguments(id))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn follows_whole_transactions_through_a_compaction() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let mut file = File::create(&path).unwrap();
        let mut log = QueueLog::new(path.clone());
        let mut arguments = || {
            log.catch_up().unwrap();
            [0, 1].map(|proc| log.arguments(JobId { cluster: 7, proc }))
        };
        write!(file, "105 \n101 07.-1 Job Machine\n103 07.-1 Args \"a b\"\n101 7.0 Job Machine\n106 \n105 \n101 7.1 Job Machine\n103 7.1 args \"c").unwrap();
        assert_eq!(arguments(), [Some("a b".into()), None]);
        write!(file, " \\\"d\\\"\"\n106 \n102 7.1\n").unwrap();
        fs::write(directory.path().join("new"), "101 7.0 Job Machine\n").unwrap();
        fs::rename(directory.path().join("new"), &path).unwrap();
        assert_eq!(arguments(), [Some(String::new()), Some("c \"d\"".into())]);
    }
}
