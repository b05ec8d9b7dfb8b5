//! Readers that keep a saved output from filling the memory, whatever is in it.

use std::io::{self, BufRead, Cursor, Read};

/// The most bytes in one record, line or JSON string.
pub const MAX_RECORD: usize = 128 << 20;

pub fn too_long() -> String {
    format!("one of its records is longer than the limit of {MAX_RECORD} bytes")
}

/// Fails once more than `MAX_RECORD` bytes have come without the byte that ends a line or a string.
pub struct Delimited<R> {
    input: R,
    delimiter: u8,
    since_the_last: usize,
}

impl<R: Read> Delimited<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self {
            input,
            delimiter,
            since_the_last: 0,
        }
    }
}

impl<R: Read> Read for Delimited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.since_the_last = match memchr::memrchr(self.delimiter, &buffer[..count]) {
            Some(at) => count - at,
            None => self.since_the_last + count,
        };
        if self.since_the_last > MAX_RECORD {
            return Err(io::Error::other(too_long()));
        }
        Ok(count)
    }
}

/// What an editor has put in place of Slurm's LF.
#[derive(Clone, Copy)]
pub enum ForeignLineEnd {
    CrLf,
    Cr,
}

impl ForeignLineEnd {
    /// The first line decides, because Slurm prints a CR in a job's name as it is.
    pub fn of(start: &[u8]) -> Option<Self> {
        match &start[memchr::memchr2(b'\r', b'\n', start)?..] {
            [b'\r', b'\n', ..] => Some(Self::CrLf),
            [b'\r', rest @ ..] if !rest.contains(&b'\n') => Some(Self::Cr),
            _ => None,
        }
    }

    pub fn last_byte(self) -> u8 {
        match self {
            Self::CrLf => b'\n',
            Self::Cr => b'\r',
        }
    }

    fn bytes(self) -> &'static [u8] {
        match self {
            Self::CrLf => b"\r\n",
            Self::Cr => b"\r",
        }
    }
}

/// Puts Slurm's LF back, one line at a time.
pub struct WithLineFeeds<R> {
    input: R,
    line_end: ForeignLineEnd,
    line: Cursor<Vec<u8>>,
}

impl<R: BufRead> WithLineFeeds<R> {
    pub fn new(input: R, line_end: ForeignLineEnd) -> Self {
        Self {
            input,
            line_end,
            line: Cursor::default(),
        }
    }
}

impl<R: BufRead> Read for WithLineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.fill_buf()?.is_empty() {
            self.line.set_position(0);
            let line = self.line.get_mut();
            line.clear();
            self.input.read_until(self.line_end.last_byte(), line)?;
            if let Some(content) = line.strip_suffix(self.line_end.bytes()) {
                line.truncate(content.len());
                line.push(b'\n');
            }
        }
        self.line.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_line_is_refused() {
        let mut endless = Delimited::new(io::repeat(b'a'), b'\n');
        let error = io::copy(&mut endless, &mut io::sink()).unwrap_err();
        assert_eq!(error.to_string(), too_long());
    }

    #[test]
    fn only_the_editors_line_ends_are_replaced() {
        for (saved, expected) in [("a\r\nb\rc\r\n\r\nd", "a\nb\rc\n\nd"), ("a\rb\r", "a\nb\n")] {
            let line_end = ForeignLineEnd::of(saved.as_bytes()).unwrap();
            let restored = io::read_to_string(WithLineFeeds::new(saved.as_bytes(), line_end));
            assert_eq!(restored.unwrap(), expected);
        }
    }
}
