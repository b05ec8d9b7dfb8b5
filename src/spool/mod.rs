//! The spool: files of facts that the plugin appends and the courier takes into the ledger.
//!
//! A line is the format version, the CRC-32 of the rest in hex, and a fact as JSON. Both sides
//! lock a file without waiting: the plugin to append to it, the courier to delete it.

use std::{
    collections::HashMap,
    fs::{
        File, {self},
    },
    io::{
        Read, Seek, SeekFrom, Write, {self},
    },
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{model::Fact, sys::state_dir};

const VERSION: &str = "1";
/// The courier takes in one file at a time, so this bounds its memory.
const FULL: u64 = 1 << 20;

pub fn encode(fact: &Fact, lines: &mut Vec<u8>) {
    if let Ok(json) = serde_json::to_string(fact) {
        let _ = writeln!(
            lines,
            "{VERSION} {:08x} {json}",
            crc32fast::hash(json.as_bytes())
        );
    }
}

pub fn decode(line: &[u8]) -> Result<Fact> {
    let (version, rest) = str::from_utf8(line)?
        .split_once(' ')
        .context("it is no spool line")?;
    let (checksum, json) = rest.split_once(' ').context("it is cut short")?;
    ensure!(
        u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(json.as_bytes())),
        "its checksum is wrong"
    );
    ensure!(
        version == VERSION,
        "it has format {version}, and this ccsync knows {VERSION}"
    );
    Ok(serde_json::from_str(json)?)
}

pub struct Writer {
    directory: PathBuf,
    /// Makes file names that sort by age, and that no earlier schedd has used.
    prefix: String,
    number: u32,
}

impl Writer {
    pub fn new(state_dir: &Path, now: i64) -> Self {
        Self {
            directory: state_dir.join(state_dir::SPOOL),
            prefix: format!("{now}-{}", std::process::id()),
            number: 0,
        }
    }

    pub fn prepare(&self) -> io::Result<()> {
        state_dir::create_directory(&self.directory)
    }

    /// Removes from `lines` what was written. The rest is whole lines, to be offered again.
    pub fn append(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        while !lines.is_empty() {
            let (mut file, length) = self.open()?;
            let beyond = lines
                .iter()
                .skip(FULL as usize)
                .position(|&byte| byte == b'\n');
            let portion = beyond.map_or(lines.len(), |beyond| FULL as usize + beyond + 1);
            if let Err(error) = file.write_all(&lines[..portion]) {
                // Keep the whole lines, which the courier may have read, and cut off the torn one.
                let written = file
                    .metadata()
                    .map_or(0, |about| about.len().saturating_sub(length))
                    as usize;
                let whole =
                    memchr::memrchr(b'\n', &lines[..written.min(portion)]).map_or(0, |end| end + 1);
                if file.set_len(length + whole as u64).is_err() {
                    self.number += 1;
                }
                lines.drain(..whole);
                return Err(error);
            }
            lines.drain(..portion);
        }
        Ok(())
    }

    fn open(&mut self) -> io::Result<(File, u64)> {
        for _ in 0..3 {
            let path = self
                .directory
                .join(format!("{}-{:08}", self.prefix, self.number));
            let file = state_dir::private_file(&path)
                .or_else(|_| self.prepare().and_then(|()| state_dir::private_file(&path)))?;
            if file.try_lock().is_ok() {
                let about = file.metadata()?;
                if about.nlink() > 0 && about.len() < FULL {
                    return Ok((file, about.len()));
                }
            }
            self.number += 1;
        }
        Err(io::Error::other("no spool file can be locked"))
    }
}

pub struct Reader {
    state_dir: PathBuf,
    /// How far each file is in the ledger. A restart forgets it, and states the facts again.
    offsets: HashMap<PathBuf, u64>,
    /// Only the holder of the state directory's lock deletes files and sets lines aside.
    tidies: bool,
}

pub fn files(state_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(state_dir.join(state_dir::SPOOL)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let is_file = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
    let mut paths: Vec<PathBuf> = entries
        .flatten()
        .filter(is_file)
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    Ok(paths)
}

impl Reader {
    pub fn new(state_dir: &Path, tidies: bool) -> Self {
        Self {
            state_dir: state_dir.into(),
            offsets: HashMap::new(),
            tidies,
        }
    }

    /// Hands all new facts to `store`, and deletes the files that had none.
    pub fn take_in(&mut self, mut store: impl FnMut(Vec<Fact>) -> Result<()>) -> Result<()> {
        let mut first_error = None;
        for path in files(&self.state_dir).context("cannot list the spool")? {
            let result = self
                .take_file(&path, &mut store)
                .with_context(|| format!("cannot take in {}", path.display()));
            first_error = first_error.or(result.err());
        }
        first_error.map_or(Ok(()), Err)
    }

    fn take_file(
        &mut self,
        path: &Path,
        store: &mut impl FnMut(Vec<Fact>) -> Result<()>,
    ) -> Result<()> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let offset = self.offsets.get(path).copied().unwrap_or(0);
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.read_to_end(&mut bytes)?;
        if let Some(end) = memchr::memrchr(b'\n', &bytes) {
            self.take_lines(path, &bytes[..end], store)?;
            self.offsets.insert(path.into(), offset + end as u64 + 1);
        } else if self.tidies
            && file.try_lock().is_ok()
            && file.metadata()?.len() <= offset + bytes.len() as u64
        {
            // Nobody is writing, so an unfinished line will stay that way.
            self.take_lines(path, &bytes, store)?;
            fs::remove_file(path)?;
            self.offsets.remove(path);
        }
        Ok(())
    }

    fn take_lines(
        &self,
        path: &Path,
        lines: &[u8],
        store: &mut impl FnMut(Vec<Fact>) -> Result<()>,
    ) -> Result<()> {
        let (mut facts, mut damaged) = (Vec::new(), Vec::new());
        for line in lines
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty())
        {
            match decode(line) {
                Ok(fact) => facts.push(fact),
                Err(cause) => damaged.push((line, cause)),
            }
        }
        if !facts.is_empty() {
            store(facts)?;
        }
        let aside = self.state_dir.join(state_dir::DAMAGED_LINES);
        for (line, cause) in damaged.into_iter().filter(|_| self.tidies) {
            state_dir::private_file(&aside)?.write_all(&[line, b"\n"].concat())?;
            log::warn!(
                "a line of {} is kept aside in {}: {cause}",
                path.display(),
                aside.display()
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    fn fact(job: &str) -> Fact {
        Fact::ran(run(job, 100), None, false)
    }

    fn line(job: &str) -> Vec<u8> {
        let mut line = Vec::new();
        encode(&fact(job), &mut line);
        line
    }

    fn take(reader: &mut Reader) -> Vec<Fact> {
        let mut all = Vec::new();
        let keep = |facts| {
            all.extend(facts);
            Ok(())
        };
        reader.take_in(keep).unwrap();
        all
    }

    #[test]
    fn is_empty_once_taken_in() {
        let directory = tempfile::tempdir().unwrap();
        let (mut writer, mut reader) = (
            Writer::new(directory.path(), 1),
            Reader::new(directory.path(), true),
        );
        for job in ["1.0", "2.0"] {
            writer.append(&mut line(job).repeat(5000)).unwrap();
            assert!(files(directory.path()).unwrap().len() > 1);
            assert_eq!(take(&mut reader), vec![fact(job); 5000]);
            assert_eq!(take(&mut reader), []);
            assert_eq!(files(directory.path()).unwrap(), [] as [PathBuf; 0]);
        }
    }

    #[test]
    fn keeps_what_the_ledger_did_not_take() {
        let directory = tempfile::tempdir().unwrap();
        Writer::new(directory.path(), 1)
            .append(&mut line("1.0"))
            .unwrap();
        let mut reader = Reader::new(directory.path(), true);
        for _ in 0..2 {
            assert!(reader.take_in(|_| anyhow::bail!("disk full")).is_err());
        }
        assert_eq!(take(&mut reader), [fact("1.0")]);
    }

    #[test]
    fn the_writer_goes_round_a_held_lock() {
        let directory = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(directory.path(), 1);
        writer.append(&mut line("1.0")).unwrap();
        let held = File::open(&files(directory.path()).unwrap()[0]).unwrap();
        held.lock().unwrap();
        writer.append(&mut line("2.0")).unwrap();
        assert_eq!(
            take(&mut Reader::new(directory.path(), true)),
            [fact("1.0"), fact("2.0")]
        );
    }

    #[test]
    fn a_damaged_line_costs_only_itself() {
        let directory = tempfile::tempdir().unwrap();
        let flipped = String::from_utf8(line("2.0"))
            .unwrap()
            .replace("2.0", "9.0")
            .into_bytes();
        let newer = [b"2", &line("4.0")[1..]].concat();
        let torn = line("5.0")[..40].to_vec();
        let mut lines = [
            line("1.0"),
            flipped.clone(),
            b"\0\xff\n".into(),
            line("3.0"),
            newer.clone(),
            torn.clone(),
        ]
        .concat();
        Writer::new(directory.path(), 1).append(&mut lines).unwrap();
        let mut reader = Reader::new(directory.path(), true);
        assert_eq!(
            [take(&mut reader), take(&mut reader)].concat(),
            [fact("1.0"), fact("3.0")]
        );
        let aside = fs::read(directory.path().join(state_dir::DAMAGED_LINES)).unwrap();
        assert_eq!(
            aside,
            [flipped, b"\0\xff\n".into(), newer, torn, b"\n".into()].concat()
        );
    }

    #[test]
    fn reads_format_1() {
        let facts: Vec<Fact> = (crate::testing::sample("formats/spool-1")
            .split(|&byte| byte == b'\n'))
        .filter(|line| !line.is_empty())
        .map(|line| decode(line).unwrap())
        .collect();
        let Fact::Ran {
            run,
            end: Some(end),
            late: false,
        } = &facts[1]
        else {
            panic!("{facts:?}")
        };
        assert_eq!(
            (&*run.key.job, &*run.user, run.cpus, &run.nodes[0].gpus[..]),
            ("1.0", "ann", 3, &["CUDA0".to_owned()][..])
        );
        assert_eq!(
            (end.time, end.outcome.name()),
            (1_800_000_060, "out_of_memory")
        );
        assert!(matches!(&facts[2], Fact::Ended { key, .. } if key.attempt == 2));
    }
}
