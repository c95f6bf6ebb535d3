//! The bytes of a block: tags, counts, and arrays that are aligned so that a reader can use them where they lie.

use arrow::buffer::{Buffer, ScalarBuffer};

use super::word::Word;

const ALIGNMENT: usize = 8;
/// Far more encodings within one another than a writer makes. It bounds the parser's stack.
const MAX_NESTING: usize = 16;
/// LZ4 makes at most this many bytes of one.
pub const LZ4_MOST_GROWTH: usize = 255;

/// A block's bytes do not have the shape that they claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl From<Malformed> for pando_types::Error {
    fn from(Malformed(problem): Malformed) -> Self {
        pando_types::error!(CORRUPTED_DATA, "Malformed block: {problem}")
    }
}

pub type Parsed<T> = Result<T, Malformed>;

pub fn ensure(holds: bool, problem: &'static str) -> Parsed<()> {
    if holds { Ok(()) } else { Err(Malformed(problem)) }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    pub fn count(&mut self, count: usize) {
        self.0.extend((count as u64).to_le_bytes());
    }

    pub fn words<T: Word>(&mut self, words: &[T]) {
        self.align();
        self.0.extend_from_slice(bytemuck::cast_slice(words));
    }

    /// Bytes that say how many they are.
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.words(bytes);
    }

    pub fn align(&mut self) {
        self.0.resize(self.0.len().next_multiple_of(ALIGNMENT), 0);
    }
}

pub struct Reader {
    bytes: Buffer,
    position: usize,
    nesting: usize,
}

impl Reader {
    pub fn new(bytes: Buffer) -> Self {
        let aligned = bytes.as_ptr().align_offset(ALIGNMENT) == 0;
        Self { bytes: if aligned { bytes } else { Buffer::from(bytes.as_slice()) }, position: 0, nesting: 0 }
    }

    /// Parses an encoding that may hold others.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        ensure(self.nesting < MAX_NESTING, "encodings are nested too deeply")?;
        self.nesting += 1;
        parse(self).inspect(|_| self.nesting -= 1)
    }

    fn advance(&mut self, length: usize) -> Parsed<usize> {
        let start = self.position;
        let end = start.checked_add(length).filter(|&end| end <= self.bytes.len());
        self.position = end.ok_or(Malformed("the block is cut short"))?;
        Ok(start)
    }

    pub fn byte(&mut self) -> Parsed<u8> {
        self.advance(1).map(|at| self.bytes[at])
    }

    pub fn count(&mut self) -> Parsed<usize> {
        let at = self.advance(8)?;
        let count = u64::from_le(bytemuck::pod_read_unaligned(&self.bytes[at..at + 8]));
        ensure(count <= u32::MAX.into(), "a count is out of range")?;
        Ok(count as usize)
    }

    pub fn words<T: Word>(&mut self, count: usize) -> Parsed<ScalarBuffer<T>> {
        self.position = self.position.next_multiple_of(ALIGNMENT);
        let at = self.advance(count * size_of::<T>())?;
        Ok(self.bytes.slice_with_length(at, count * size_of::<T>()).into())
    }

    pub fn bytes(&mut self) -> Parsed<Buffer> {
        let length = self.count()?;
        Ok(self.words::<u8>(length)?.into_inner())
    }
}
