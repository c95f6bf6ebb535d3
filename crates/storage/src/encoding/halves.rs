//! UUIDs and IPv6 addresses as two numbers each, which are far quicker to pack and unpack than text.

use arrow::buffer::Buffer;

use super::ints::{self, Ints};
use super::selection::Selection;
use super::strung::PADDING;
use super::wire::{Parsed, Reader, Writer};

pub const BYTES: usize = 16;

pub struct Halves {
    /// The first eight bytes and the last, each with its first byte as the most significant.
    numbers: [Ints<u64>; 2],
    pub count: usize,
}

impl Halves {
    /// Text that happens to have this length shrinks more as text.
    pub fn suit(entries: &[&[u8]]) -> bool {
        entries.iter().all(|entry| entry.len() == BYTES)
            && entries.iter().take(64).any(|entry| str::from_utf8(entry).is_err())
    }

    pub fn write(entries: &[&[u8]], out: &mut Writer) {
        for half in 0..2 {
            let number = |entry: &&[u8]| u64::from_be_bytes(entry.as_chunks().0[half]);
            ints::write(&Vec::from_iter(entries.iter().map(number)), out);
        }
    }

    pub fn parse(input: &mut Reader, count: usize) -> Parsed<Self> {
        Ok(Self { numbers: [Ints::parse(input, count)?, Ints::parse(input, count)?], count })
    }

    /// The bytes of the wanted entries, end to end and padded.
    pub fn text(&self, wanted: &Selection) -> Buffer {
        let [firsts, lasts] = self.numbers.each_ref().map(|half| half.read(wanted));
        let mut text = Vec::with_capacity(firsts.len() + PADDING / BYTES);
        text.extend(firsts.iter().zip(&lasts).map(|(first, last)| [first.to_be(), last.to_be()]));
        text.extend([[0; 2]; PADDING / BYTES]);
        Buffer::from_vec(text.into_flattened())
    }

    pub fn write_kept(&self, kept: &Selection, out: &mut Writer) {
        self.numbers.iter().for_each(|half| ints::write(&half.select(kept), out));
    }
}
