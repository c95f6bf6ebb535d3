//! A sliding window over text, which hands out one whole record at a time and knows its line.

use std::io::BufRead;

use pando_types::{Error, Result, fail};

use crate::Options;

const READ_BYTES: usize = 256 << 10;
/// More than an error quotes of what follows it. Waiting for that much makes the message the same wherever text is cut.
const QUOTED_BYTES: usize = 256;

pub struct Window<'a> {
    /// `None` over a piece, which has all its text from the start.
    input: Option<Box<dyn BufRead + 'a>>,
    bytes: Vec<u8>,
    /// Where the current record starts and ends.
    start: usize,
    end: usize,
    at_end: bool,
    /// The lines that ended before `bytes` starts.
    lines_before: usize,
    /// Without it, a quote that was left open would pile up the rest of the input in memory.
    longest_record: usize,
}

/// A stretch of the text, which can go to another thread.
#[derive(Default)]
pub struct Piece {
    bytes: Vec<u8>,
    /// How many of the bytes a window has handed out.
    used: usize,
    is_last: bool,
    lines_before: usize,
    longest_record: usize,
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
    pub fn new(input: Box<dyn BufRead + 'a>, options: &Options) -> Result<Self> {
        let whole = Piece { longest_record: options.limits.value_bytes, ..Piece::default() };
        let mut window = Self { input: Some(input), ..Self::over(whole) };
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

    pub fn over(Piece { bytes, used, is_last, lines_before, longest_record }: Piece) -> Self {
        Self { input: None, bytes, start: used, end: used, at_end: is_last, lines_before, longest_record }
    }

    pub fn into_piece(self) -> Piece {
        let Self { bytes, end, at_end, lines_before, longest_record, .. } = self;
        Piece { bytes, used: end, is_last: at_end, lines_before, longest_record }
    }

    /// The bytes in hand beyond the current record.
    pub fn unread(&self) -> usize {
        self.bytes.len() - self.end
    }

    /// Whether no text follows the bytes in hand.
    pub fn is_last(&self) -> bool {
        self.at_end
    }

    fn drop_read(&mut self) {
        self.lines_before += count_lines(&self.bytes, self.end);
        self.bytes.drain(..self.end);
        (self.start, self.end) = (0, 0);
    }

    fn read(&mut self, wanted: usize) -> Result<()> {
        let Some(input) = &mut self.input else { return Ok(()) };
        let end = self.bytes.len() + wanted;
        while self.bytes.len() < end && !self.at_end {
            let available = input.fill_buf()?;
            let length = available.len().min(end - self.bytes.len());
            self.bytes.extend_from_slice(&available[..length]);
            input.consume(length);
            self.at_end = length == 0;
        }
        Ok(())
    }

    /// Keeps only the record that is not yet whole, and at least doubles it, so a long one is not scanned often.
    fn read_more(&mut self) -> Result<()> {
        self.check_length(self.unread())?;
        if self.input.is_some() {
            self.drop_read();
        }
        self.read(READ_BYTES.max(self.unread().min(self.longest_record - self.unread())))
    }

    fn check_length(&self, record: usize) -> Result<()> {
        if record > self.longest_record {
            fail!(
                TOO_LARGE_STRING_SIZE,
                "{}: the row is longer than {} bytes, which is max_value_size. A quote may be left open",
                self.line(0),
                self.longest_record
            );
        }
        Ok(())
    }

    /// Adds the whole of the piece that follows.
    pub fn append(&mut self, piece: Piece) {
        if self.unread() == 0 {
            *self = Self::over(Piece { used: 0, ..piece });
        } else {
            self.drop_read();
            self.bytes.extend(piece.bytes);
            self.at_end = piece.is_last;
        }
    }

    /// Takes up to `lines` lines and `bytes` bytes, and tells whether it could stop before a line that `suits`.
    /// The cut depends on the text alone, and not on how it arrives.
    pub fn cut(&mut self, lines: usize, bytes: usize, suits: impl Fn(&[u8]) -> bool) -> Result<Option<(Piece, bool)>> {
        self.drop_read();
        let (mut scanned, mut found) = (0, 0);
        let most = loop {
            let in_hand = self.bytes.len().min(bytes);
            let ends = memchr::memchr_iter(b'\n', &self.bytes[scanned..in_hand]);
            let count = ends.clone().count();
            if found + count >= lines {
                break ends.take(lines - found).last().map_or(scanned, |at| scanned + at + 1);
            }
            (scanned, found) = (in_hand, found + count);
            if self.at_end || scanned >= bytes {
                break scanned;
            }
            self.read(READ_BYTES)?;
        };
        // What follows the cut tells whether a row starts there, and whether a CR before it stands alone.
        if !self.at_end && most == self.bytes.len() {
            self.read(READ_BYTES)?;
        }
        let is_last = self.at_end && most == self.bytes.len();
        let starts = memchr::memrchr_iter(b'\n', &self.bytes[..most]).map(|at| at + 1);
        let start = starts.take_while(|_| !is_last).find(|&start| suits(&self.bytes[start..]));
        let (length, lines_before) = (start.unwrap_or(most), self.lines_before);
        self.lines_before += count_lines(&self.bytes, length);
        // The next piece is likely to be as long, and growing to that would copy it several times.
        let mut after = Vec::with_capacity(if is_last { 0 } else { self.bytes.len() + READ_BYTES });
        after.extend_from_slice(&self.bytes[length..]);
        self.bytes.truncate(length);
        let bytes = std::mem::replace(&mut self.bytes, after);
        let piece = Piece { bytes, used: 0, is_last, lines_before, longest_record: self.longest_record };
        Ok((length > 0).then_some((piece, start.is_some())))
    }

    /// Moves to the next record, if a whole one is left. `split` gets that text, with whether it is all there is, and gives
    /// the record's length.
    pub fn advance(&mut self, mut split: impl FnMut(&[u8], bool) -> Split) -> Result<bool> {
        self.start = self.end;
        loop {
            let text = &self.bytes[self.start..];
            // Whether a CR ends a line by itself is not known until the next byte has come.
            let text = text.strip_suffix(b"\r").filter(|_| !self.at_end).unwrap_or(text);
            match if text.is_empty() { Err(Stop::Incomplete) } else { split(text, self.at_end) } {
                Ok(length) => {
                    self.check_length(length)?;
                    self.end = self.start + length;
                    return Ok(true);
                }
                Err(Stop::Bad(offset, error)) if self.at_end || offset + QUOTED_BYTES <= text.len() => {
                    return Err(error.context(self.line(offset)));
                }
                Err(_) if !self.at_end => {
                    self.read_more()?;
                    if self.input.is_none() {
                        return Ok(false);
                    }
                }
                Err(_) if text.is_empty() => return Ok(false),
                Err(_) => {
                    self.check_length(text.len())?;
                    let line = self.line(text.len() - text.trim_ascii_start().len());
                    fail!(
                        CANNOT_PARSE_INPUT_ASSERTION_FAILED,
                        "{line}: the input ends within a row. Is a quote or a bracket left open?"
                    )
                }
            }
        }
    }

    /// The text in hand beyond the current record, and the length that a record may have.
    pub fn ahead(&self) -> (&[u8], usize) {
        (&self.bytes[self.end..], self.longest_record)
    }

    /// Moves past whole records that were read from [`Self::ahead`].
    pub fn skip(&mut self, length: usize) {
        (self.start, self.end) = (self.end + length, self.end + length);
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
