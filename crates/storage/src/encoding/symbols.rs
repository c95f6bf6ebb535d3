//! FSST: a table of up to 255 symbols of up to eight bytes, and text written as their one-byte codes.
//!
//! The `fsst` crate trains the table and expands codes. Compressing is done here, since finding a symbol has to wait for
//! the length of the one before, and only working on several strings in turn keeps the processor busy meanwhile.

use std::hint::select_unpredictable;

use arrow::buffer::Buffer;
use fsst::{Compressor, Decompressor, ESCAPE_CODE, Symbol};
use itertools::Itertools;
use pando_types::kernels;

use super::strung::PADDING;
use super::wire::{Parsed, Reader, Writer, ensure};

/// How many strings are compressed in turn.
const STREAMS: usize = 4;
const SLOT_BITS: u32 = 13;
const PAIRS: usize = 1 << 16;

pub struct SymbolTable {
    symbols: [Symbol; 255],
    lengths: [u8; 255],
}

impl SymbolTable {
    pub fn train(sample: &Vec<&[u8]>) -> Self {
        let trained = Compressor::train(sample);
        Self {
            symbols: std::array::from_fn(|code| trained.symbol_table().get(code).copied().unwrap_or(Symbol::ZERO)),
            lengths: std::array::from_fn(|code| trained.symbol_lengths().get(code).copied().unwrap_or(0)),
        }
    }

    pub fn write(&self, out: &mut Writer) {
        out.words(&self.symbols.map(Symbol::to_u64));
        out.words(&self.lengths);
    }

    pub fn parse(input: &mut Reader) -> Parsed<Self> {
        let (symbols, lengths) = (input.words::<u64>(255)?, input.words::<u8>(255)?);
        ensure(lengths.iter().all(|&length| length <= 8), "a symbol is too long")?;
        Ok(Self {
            symbols: std::array::from_fn(|code| Symbol::from_slice(&symbols[code].to_le_bytes())),
            lengths: std::array::from_fn(|code| lengths[code]),
        })
    }

    /// The `total` bytes that `codes` stand for, padded.
    pub fn expand(&self, codes: &[u8], total: usize) -> Parsed<Buffer> {
        ensure(total <= size_of::<Symbol>() * codes.len(), "strings do not match their lengths")?;
        let mut text = Vec::with_capacity(total + 4 * PADDING);
        let length = Decompressor::new(&self.symbols, &self.lengths).decompress_into(codes, text.spare_capacity_mut());
        ensure(length == total, "strings do not match their lengths")?;
        // SAFETY: the call filled as many bytes as it returned.
        unsafe { text.set_len(length) };
        text.extend([0; PADDING]);
        Ok(Buffer::from_vec(text))
    }

    /// Each symbol of these lengths, as its bytes and its match.
    fn of_length(&self, lengths: std::ops::RangeInclusive<u8>) -> impl Iterator<Item = (u64, Match)> {
        let all = (0..).zip(self.symbols.iter().zip(&self.lengths));
        all.filter(move |(_, (_, length))| lengths.contains(length))
            .map(|(code, (symbol, &length))| (symbol.to_u64(), matching(code, length)))
    }
}

/// A code, with the length of its symbol in the high byte.
type Match = u16;

fn matching(code: u8, length: u8) -> Match {
    u16::from_le_bytes([code, length])
}

#[derive(Clone, Copy)]
struct LongSymbol {
    bytes: u64,
    mask: u64,
    found: Match,
}

/// Finds the longest symbol that some text starts with.
pub struct Matcher {
    pub table: SymbolTable,
    /// The best match of one or two bytes for each pair of bytes, then for each byte that ends a string.
    short: Box<[Match; PAIRS + 256]>,
    /// For a hash of three bytes, the code of the one longer symbol that may start with them.
    slots: Box<[u8; 1 << SLOT_BITS]>,
    long: Box<[LongSymbol; 256]>,
    multiplier: u32,
}

#[inline(always)]
fn slot(word: u64, multiplier: u32) -> usize {
    (((word as u32) << 8).wrapping_mul(multiplier) >> (u32::BITS - SLOT_BITS)) as usize
}

/// How far one stream has got.
#[derive(Clone, Copy)]
struct Cursor {
    string: usize,
    read: usize,
    written: usize,
}

impl Matcher {
    pub fn new(table: SymbolTable) -> Self {
        let mut singles = [matching(ESCAPE_CODE, 1); 256];
        table.of_length(1..=1).for_each(|(byte, found)| singles[byte as usize] = found);
        let mut short: Box<[Match; PAIRS + 256]> =
            singles.repeat(257).try_into().expect("257 rows of 256 fill the table");
        table.of_length(2..=2).for_each(|(pair, found)| short[pair as usize] = found);

        // A symbol that loses its slot is merely never used, but a few tries nearly always give each its own.
        let symbols = table.of_length(3..=8).collect_vec();
        let multipliers = std::iter::successors(Some(0x9e37_79b1u32), |last| Some(last.wrapping_mul(0x2c92_77b5) | 1));
        let is_perfect = |&multiplier: &u32| symbols.iter().map(|&(bytes, _)| slot(bytes, multiplier)).all_unique();
        let multiplier = multipliers.take(200).find(is_perfect).unwrap_or(0x9e37_79b1);
        let (mut slots, mut long) =
            (Box::new([ESCAPE_CODE; _]), Box::new([LongSymbol { bytes: 1, mask: 0, found: 0 }; _]));
        for (bytes, found) in symbols {
            let [code, length] = found.to_le_bytes();
            slots[slot(bytes, multiplier)] = code;
            long[usize::from(code)] = LongSymbol { bytes, mask: u64::MAX >> (64 - 8 * length), found };
        }
        Self { table, short, slots, long, multiplier }
    }

    /// Compresses strings that lie end to end in `text`, which is padded. Gives the number of codes in each, and the codes.
    pub fn compress(&self, text: &[u8], lengths: &[u32]) -> (Vec<u32>, Vec<u8>) {
        let (mut ends, has_text) = (lengths.to_vec(), kernels::test(lengths, |length| length > 0));
        kernels::compact(&mut ends, &has_text);
        let total = super::ints::accumulate(&mut ends) as usize;
        assert!(total + PADDING <= text.len() && total < 1 << 31, "the text is padded, and a block is far below 2 GiB");
        // A byte takes at most two codes, so a stream that writes from twice its offset never reaches the next.
        let (mut codes, mut written) = (Vec::<u8>::with_capacity(2 * total), vec![0u32; ends.len()]);
        let starts: [Cursor; STREAMS + 1] = std::array::from_fn(|stream| {
            let string = ends.partition_point(|&end| end as usize <= total * stream / STREAMS);
            let read = string.checked_sub(1).map_or(0, |last| ends[last] as usize);
            Cursor { string, read, written: 2 * read }
        });
        let (out, marks) = (codes.as_mut_ptr(), written.as_mut_ptr());
        // SAFETY: each call below is on a cursor with text left in its stream. So `string` is one of `ends`, eight bytes
        // at `read` lie within the padded text, and `written`, being at most twice `read`, is two or more from the end.
        let step = |cursor: &mut Cursor| unsafe {
            let left = *ends.get_unchecked(cursor.string) as usize - cursor.read;
            let word = text.as_ptr().add(cursor.read).cast::<u64>().read_unaligned();
            let [code, length] = self.longest(word, left).to_le_bytes();
            out.add(cursor.written).cast::<[u8; 2]>().write([code, word as u8]);
            cursor.written += 1 + usize::from(code == ESCAPE_CODE);
            cursor.read += usize::from(length);
            marks.add(cursor.string).write(cursor.written as u32);
            cursor.string += usize::from(usize::from(length) == left);
        };
        let mut cursors: [Cursor; STREAMS] = std::array::from_fn(|stream| starts[stream]);
        // A step takes at most eight bytes, so this many need no check.
        while let Some(steps @ 1..) =
            (0..STREAMS).map(|stream| (starts[stream + 1].read - cursors[stream].read) / 8).min()
        {
            let [mut a, mut b, mut c, mut d] = cursors;
            for _ in 0..steps {
                step(&mut a);
                step(&mut b);
                step(&mut c);
                step(&mut d);
            }
            cursors = [a, b, c, d];
        }
        for (cursor, next) in cursors.iter_mut().zip(&starts[1..]) {
            while cursor.read < next.read {
                step(cursor);
            }
        }
        for (start, end) in starts.iter().zip(cursors) {
            let length = end.written - start.written;
            // SAFETY: the stream filled these bytes, and they move towards the front, to just after those moved before.
            unsafe {
                let front = codes.as_mut_ptr();
                front.add(start.written).copy_to(front.add(codes.len()), length);
                codes.set_len(codes.len() + length);
            }
            let mut previous = start.written as u32;
            written[start.string..end.string]
                .iter_mut()
                .for_each(|mark| *mark -= std::mem::replace(&mut previous, *mark));
        }
        if written.len() == lengths.len() {
            return (written, codes);
        }
        let mut counts = vec![0; lengths.len()];
        kernels::spread(&written, &has_text, &mut counts);
        (counts, codes)
    }

    /// The match for a string's next eight bytes, of which `left` (at least one) belong to it. It is never longer than that.
    #[inline(always)]
    fn longest(&self, word: u64, left: usize) -> Match {
        let long = &self.long[usize::from(self.slots[slot(word, self.multiplier)])];
        let short = self.short[select_unpredictable(left >= 2, word as usize & 0xffff, PAIRS + (word as usize & 0xff))];
        let fitting = select_unpredictable(usize::from(long.found >> 8) <= left, long.found, short);
        select_unpredictable(word & long.mask == long.bytes, fitting, short)
    }
}
