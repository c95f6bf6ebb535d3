//! A sliding window over text, which hands out one whole record at a time and knows its line.

use std::io::{BufRead, Read};

use pando_types::{Error, Result, fail};

const READ_BYTES: usize = 256 << 10;
/// Past this, a quote was almost surely left open, and the rest of the input would pile up in memory.
const MAX_RECORD_BYTES: usize = 512 << 20;

pub struct Window<'a> {
    input: Box<dyn BufRead + 'a>,
    bytes: Vec<u8>,
    /// Where the current record starts and ends.
    start: usize,
    end: usize,
    at_end: bool,
    /// The lines that ended before `bytes` starts.
    lines_before: usize,
}

/// Why no record could be split off.
pub enum Stop {
    /// It goes on beyond the text so far.
    Incomplete,
    /// An error at this offset.
    Bad(usize, Error),
}

pub type Split<T = usize> = Result<T, Stop>;

impl<'a> Window<'a> {
    pub fn new(input: Box<dyn BufRead + 'a>) -> Result<Self> {
        let mut window = Self { input, bytes: Vec::new(), start: 0, end: 0, at_end: false, lines_before: 0 };
        window.read_more()?;
        match *window.bytes.as_slice() {
            [0xef, 0xbb, 0xbf, ..] => window.end = 3,
            [0xff, 0xfe, ..]
            | [0xfe, 0xff, ..]
            | [1..=255, 0, 1..=255, 0, 1..=255, 0, ..]
            | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => {
                fail!(
                    INCORRECT_DATA,
                    "The input is UTF-16. Save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`"
                )
            }
            [0x1f, 0x8b, 8, ..] => {
                fail!(INCORRECT_DATA, "The input is gzip. Unpack it, or send it with `Content-Encoding: gzip`")
            }
            [b'P', b'K', 3, 4, ..] => {
                fail!(INCORRECT_DATA, "The input is a ZIP archive or a workbook. Unpack it, or save it as CSV")
            }
            _ => {}
        }
        Ok(window)
    }

    /// Drops what came before the current record, and at least doubles the rest, so a long record is not scanned often.
    fn read_more(&mut self) -> Result<()> {
        self.lines_before += count_lines(&self.bytes, self.start);
        self.bytes.drain(..self.start);
        (self.start, self.end) = (0, 0);
        if self.bytes.len() > MAX_RECORD_BYTES {
            fail!(
                INCORRECT_DATA,
                "{}: the row is longer than {MAX_RECORD_BYTES} bytes. Is a quote left open?",
                self.line(0)
            );
        }
        let wanted = READ_BYTES.max(self.bytes.len());
        self.at_end = (&mut self.input).take(wanted as u64).read_to_end(&mut self.bytes)? < wanted;
        Ok(())
    }

    /// Moves to the next record, if any text is left. `split` gets that text, with whether it is all there is, and gives
    /// the record's length.
    pub fn advance(&mut self, mut split: impl FnMut(&[u8], bool) -> Split) -> Result<bool> {
        self.start = self.end;
        loop {
            let text = &self.bytes[self.start..];
            match if text.is_empty() { Err(Stop::Incomplete) } else { split(text, self.at_end) } {
                Ok(length) => {
                    self.end = self.start + length;
                    return Ok(true);
                }
                Err(Stop::Bad(offset, error)) => return Err(error.context(self.line(offset))),
                Err(Stop::Incomplete) if !self.at_end => self.read_more()?,
                Err(Stop::Incomplete) if text.is_empty() => return Ok(false),
                Err(Stop::Incomplete) => {
                    let line = self.line(text.len() - text.trim_ascii_start().len());
                    fail!(
                        CANNOT_PARSE_INPUT_ASSERTION_FAILED,
                        "{line}: the input ends within a row. Is a quote or a bracket left open?"
                    )
                }
            }
        }
    }

    /// Makes the next [`Self::advance`] give the current record again.
    pub fn rewind(&mut self) {
        self.end = self.start;
    }

    pub fn record(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Names the line of a byte of the current record.
    pub fn line(&self, offset: usize) -> String {
        format!("Line {}", 1 + self.lines_before + count_lines(&self.bytes, self.start + offset))
    }

    /// Says that an error is about the field at `offset`, which is the record's `index`-th from 0.
    pub fn locate(&self, error: Error, offset: usize, index: usize, name: &str) -> Error {
        error.context(format!("{}, column {} ({name})", self.line(offset), index + 1))
    }
}

/// The line ends before `end`: LF, CRLF, or CR alone.
fn count_lines(bytes: &[u8], end: usize) -> usize {
    let lone_returns = memchr::memchr_iter(b'\r', &bytes[..end]).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', &bytes[..end]).count() + lone_returns.count()
}
