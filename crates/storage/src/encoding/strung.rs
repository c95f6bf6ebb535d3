//! Byte strings that lie end to end, with their lengths.

use std::sync::OnceLock;

use arrow::buffer::Buffer;
use pando_types::kernels::append;

use super::ints::{self, Ints};
use super::selection::Selection;
use super::wire::{Parsed, Reader, Writer, ensure};

/// Zeros after the last string, so that any string can be read with loads of a fixed size.
pub const PADDING: usize = 32;

pub struct Strung {
    pub lengths: Ints<u32>,
    pub count: usize,
    /// Padded.
    pub bytes: Buffer,
    offsets: OnceLock<Parsed<Vec<u32>>>,
}

impl Strung {
    pub fn new(lengths: Ints<u32>, count: usize, bytes: Buffer) -> Self {
        Self { lengths, count, bytes, offsets: OnceLock::new() }
    }

    /// `bytes` come without padding.
    pub fn write(lengths: &[u32], bytes: &[u8], out: &mut Writer) {
        ints::write(lengths, out);
        out.count(bytes.len() + PADDING);
        out.words(bytes);
        out.0.extend([0; PADDING]);
    }

    pub fn parse(input: &mut Reader, count: usize) -> Parsed<Self> {
        let (lengths, bytes) = (Ints::parse(input, count)?, input.bytes()?);
        ensure(bytes.len() >= PADDING, "strings lack their padding").map(|()| Self::new(lengths, count, bytes))
    }

    /// Where each string starts, then where the last ends.
    pub fn offsets(&self) -> Parsed<&[u32]> {
        let offsets = self.offsets.get_or_init(|| {
            let mut offsets = self.lengths.decode(0..self.count);
            offsets.insert(0, 0);
            let total = ints::accumulate(&mut offsets);
            ensure(total + PADDING as u64 == self.bytes.len() as u64, "strings do not match their lengths")
                .map(|()| offsets)
        });
        offsets.as_deref().map_err(|&problem| problem)
    }

    /// The bytes of the wanted strings, end to end.
    pub fn gather(&self, wanted: &Selection) -> Parsed<Buffer> {
        if wanted.count() == self.count {
            return Ok(self.bytes.slice_with_length(0, self.bytes.len() - PADDING));
        }
        let offsets = &self.offsets()?[wanted.range().start..=wanted.range().end];
        let Some(mask) = wanted.mask() else {
            return Ok(self
                .bytes
                .slice_with_length(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize));
        };
        let mut bytes = Vec::with_capacity(self.bytes.len().div_ceil(self.count) * wanted.count() * 5 / 4 + PADDING);
        let mut copy = |start: usize, end: usize| {
            append(&mut bytes, &self.bytes[offsets[start] as usize..], (offsets[end] - offsets[start]) as usize);
        };
        // Finding runs costs a mispredicted branch each, which only long ones repay.
        if wanted.count() > mask.len() / 10 * 9 {
            mask.set_slices().for_each(|(start, end)| copy(start, end));
        } else {
            mask.set_indices().for_each(|string| copy(string, string + 1));
        }
        Ok(Buffer::from_vec(bytes))
    }

    pub fn write_kept(&self, kept: &Selection, out: &mut Writer) -> Parsed<()> {
        self.gather(kept).map(|bytes| Self::write(&self.lengths.select(kept), &bytes, out))
    }
}

pub fn sum(lengths: &[u32]) -> usize {
    lengths.iter().map(|&length| length as usize).sum()
}
