//! A list of byte strings: their lengths, then their bytes, raw or compressed with FSST or LZ4.
//!
//! FSST compresses each string on its own, so a reader expands only the strings that it wants, and a deletion copies
//! the others as they are. LZ4 is for text whose repeats are longer than FSST's eight-byte symbols.

use std::sync::OnceLock;

use arrow::array::BinaryViewArray;
use arrow::buffer::{BooleanBuffer, Buffer};
use fsst::{Compressor, Decompressor, Symbol};

use super::ints::{self, Ints};
use super::selection::Selection;
use super::wire::{Malformed, Parsed, Reader, Writer, ensure};

const RAW: u8 = 0;
const FSST: u8 = 1;
const LZ4: u8 = 2;

/// Zeros after the last string, so that a view can be made from one 16-byte load.
const PADDING: usize = 16;
/// Fewer bytes than this are not worth compressing.
const MIN_LZ4_BYTES: usize = 512;
/// Training a symbol table takes a millisecond or two, and storing one takes 2 KB.
const MIN_FSST_BYTES: usize = 32 << 10;
/// The codecs are compared on this much text, which is as far back as LZ4 looks.
const TRIAL_BYTES: usize = 64 << 10;
/// LZ4 cannot expand a single string, so it must shrink to this share of FSST's size.
const LZ4_SHARE: f64 = 0.7;
/// A table is kept from block to block until the text shrinks this much less than it did at first.
const RETRAIN_AFTER: f64 = 1.15;

/// Writes the entries of a column's blocks, remembering what suited the earlier ones.
#[derive(Default)]
pub struct EntryWriter {
    /// The codec in use, with the ratio that it first achieved. `None` stands for LZ4.
    trained: Option<(Option<Box<Compressor>>, Option<f64>)>,
}

impl EntryWriter {
    pub fn write(&mut self, entries: &[&[u8]], compress: bool, out: &mut Writer) {
        let lengths: Vec<u32> = entries.iter().map(|entry| entry.len() as u32).collect();
        let total: usize = lengths.iter().map(|&length| length as usize).sum();
        ints::write(&lengths, out);
        if !compress || total < MIN_LZ4_BYTES {
            return write_raw(entries.concat(), out);
        }
        if total < MIN_FSST_BYTES {
            return write_lz4(entries.concat(), out);
        }
        let (symbols, first_ratio) = self.trained.get_or_insert_with(|| (train(entries), None));
        let start = out.0.len();
        match symbols {
            Some(symbols) => {
                let (lengths, codes) = compress_each(symbols, entries, total);
                write_fsst(&SymbolTable::of(symbols), &lengths, &codes, out);
            }
            None => write_lz4(entries.concat(), out),
        }
        let ratio = (out.0.len() - start) as f64 / total as f64;
        if ratio > *first_ratio.get_or_insert(ratio) * RETRAIN_AFTER {
            self.trained = None;
        }
    }
}

/// A symbol table for text like `entries`, unless LZ4 does far better or neither helps.
fn train(entries: &[&[u8]]) -> Option<Box<Compressor>> {
    let symbols = Compressor::train(&entries.to_vec());
    let mut trial = Vec::with_capacity(TRIAL_BYTES);
    for entry in entries {
        trial.extend_from_slice(&entry[..entry.len().min(TRIAL_BYTES - trial.len())]);
        if trial.len() == TRIAL_BYTES {
            break;
        }
    }
    let (by_fsst, by_lz4) = (symbols.compress(&trial).len() as f64, lz4_flex::block::compress(&trial).len() as f64);
    (by_fsst * LZ4_SHARE < by_lz4 && by_fsst < 0.9 * trial.len() as f64).then(|| Box::new(symbols))
}

fn compress_each(symbols: &Compressor, entries: &[&[u8]], total: usize) -> (Vec<u32>, Vec<u8>) {
    let mut codes = Vec::with_capacity(2 * total + 8);
    let lengths = entries.iter().map(|entry| {
        // SAFETY: a byte takes at most two codes, so the spare room suffices; the call fills as much as it returns.
        unsafe {
            let length = symbols.compress_into(entry, codes.spare_capacity_mut());
            codes.set_len(codes.len() + length);
            length as u32
        }
    });
    (lengths.collect(), codes)
}

fn write_raw(mut text: Vec<u8>, out: &mut Writer) {
    text.extend([0; PADDING]);
    out.byte(RAW);
    out.bytes(&text);
}

fn write_lz4(text: Vec<u8>, out: &mut Writer) {
    let compressed = lz4_flex::block::compress(&text);
    if compressed.len() > text.len() / 8 * 7 {
        return write_raw(text, out);
    }
    out.byte(LZ4);
    out.bytes(&compressed);
}

fn write_fsst(table: &SymbolTable, lengths: &[u32], codes: &[u8], out: &mut Writer) {
    out.byte(FSST);
    out.words(&table.symbols.map(Symbol::to_u64));
    out.words(&table.lengths);
    ints::write(lengths, out);
    out.bytes(codes);
}

struct SymbolTable {
    symbols: [Symbol; 255],
    lengths: [u8; 255],
}

impl SymbolTable {
    fn of(compressor: &Compressor) -> Self {
        Self {
            symbols: std::array::from_fn(|code| compressor.symbol_table().get(code).copied().unwrap_or(Symbol::ZERO)),
            lengths: std::array::from_fn(|code| compressor.symbol_lengths().get(code).copied().unwrap_or(0)),
        }
    }

    fn parse(input: &mut Reader) -> Parsed<Self> {
        let (symbols, lengths) = (input.words::<u64>(255)?, input.words::<u8>(255)?);
        ensure(lengths.iter().all(|&length| length <= 8), "a symbol is too long")?;
        Ok(Self {
            symbols: std::array::from_fn(|code| Symbol::from_slice(&symbols[code].to_le_bytes())),
            lengths: std::array::from_fn(|code| lengths[code]),
        })
    }

    fn expand(&self, codes: &[u8], total: usize) -> Parsed<Buffer> {
        let mut text = Vec::with_capacity(total + 8 * PADDING);
        let length = Decompressor::new(&self.symbols, &self.lengths).decompress_into(codes, text.spare_capacity_mut());
        ensure(length == total, "strings do not match their lengths")?;
        // SAFETY: the call filled as many bytes as it returned.
        unsafe { text.set_len(length) };
        text.extend([0; PADDING]);
        Ok(Buffer::from_vec(text))
    }
}

/// Strings that lie end to end in `bytes`.
struct Strung {
    lengths: Ints<u32>,
    count: usize,
    offsets: OnceLock<Vec<u32>>,
    bytes: Buffer,
}

impl Strung {
    fn offsets(&self) -> &[u32] {
        self.offsets.get_or_init(|| {
            let mut offsets = self.lengths.decode(0..self.count);
            offsets.insert(0, 0);
            ints::accumulate(&mut offsets);
            offsets
        })
    }

    /// The bytes of the wanted strings, end to end.
    fn gather(&self, wanted: &Selection) -> Parsed<Buffer> {
        let range = wanted.range();
        if wanted.count() == self.count {
            return Ok(self.bytes.clone());
        }
        let offsets = &self.offsets()[range.start..=range.end];
        ensure(offsets[range.len()] as usize <= self.bytes.len(), "strings overrun their block")?;
        let Some(mask) = wanted.mask() else {
            return Ok(self.bytes.slice_with_length(offsets[0] as usize, (offsets[range.len()] - offsets[0]) as usize));
        };
        let mut bytes = Vec::with_capacity(self.bytes.len() / self.count * wanted.count() * 2);
        for (start, end) in mask.set_slices() {
            bytes.extend_from_slice(&self.bytes[offsets[start] as usize..offsets[end] as usize]);
        }
        Ok(Buffer::from_vec(bytes))
    }
}

pub struct Entries(Layout);

enum Layout {
    Text(Strung),
    Fsst { lengths: Ints<u32>, table: Box<SymbolTable>, codes: Strung },
}

impl Entries {
    pub fn parse(input: &mut Reader, count: usize) -> Parsed<Self> {
        let lengths = Ints::<u32>::parse(input, count)?;
        let strung = |lengths, bytes| Strung { lengths, count, offsets: OnceLock::new(), bytes };
        Ok(Self(match input.byte()? {
            RAW => Layout::Text(strung(lengths, input.bytes()?)),
            LZ4 => {
                let total = sum(&lengths.decode(0..count));
                let mut text = vec![0; total + PADDING];
                let expanded = lz4_flex::block::decompress_into(&input.bytes()?, &mut text);
                ensure(expanded.is_ok_and(|length| length == total), "LZ4 text does not match its length")?;
                Layout::Text(strung(lengths, Buffer::from_vec(text)))
            }
            FSST => {
                let table = Box::new(SymbolTable::parse(input)?);
                Layout::Fsst { lengths, table, codes: strung(Ints::parse(input, count)?, input.bytes()?) }
            }
            _ => return Err(Malformed("a string encoding is unknown")),
        }))
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Layout::Text(strung) | Layout::Fsst { codes: strung, .. } => strung.count,
        }
    }

    pub fn read(&self, wanted: &Selection) -> Parsed<BinaryViewArray> {
        match &self.0 {
            Layout::Text(text) => {
                let offsets = text.offsets();
                ensure(offsets.is_sorted(), "strings overrun their block")?;
                ensure(offsets[text.count] as usize + PADDING <= text.bytes.len(), "strings overrun their block")?;
                let views = wanted.map(|entry| view(&text.bytes, offsets[entry], offsets[entry + 1] - offsets[entry]));
                Ok(array(views, text.bytes.clone()))
            }
            Layout::Fsst { lengths, table, codes } => {
                let lengths = lengths.select(wanted);
                let text = table.expand(&codes.gather(wanted)?, sum(&lengths))?;
                ensure(u32::try_from(text.len()).is_ok(), "strings overrun their block")?;
                let mut end = 0;
                let views = lengths.iter().map(|&length| {
                    end += length;
                    view(&text, end - length, length)
                });
                Ok(array(views.collect(), text))
            }
        }
    }

    /// Writes the kept entries without expanding them. `false`, with nothing written, unless they are FSST.
    pub fn write_kept(&self, kept: &BooleanBuffer, out: &mut Writer) -> Parsed<bool> {
        let Layout::Fsst { lengths, table, codes } = &self.0 else { return Ok(false) };
        let kept = Selection::new(0..codes.count, Some(kept));
        ints::write(&lengths.select(&kept), out);
        write_fsst(table, &codes.lengths.select(&kept), &codes.gather(&kept)?, out);
        Ok(true)
    }
}

fn sum(lengths: &[u32]) -> usize {
    lengths.iter().map(|&length| length as usize).sum()
}

/// Arrow's view of `length` bytes at `offset` in the array's only buffer.
#[inline]
fn view(text: &[u8], offset: u32, length: u32) -> u128 {
    let head = u128::from_le(bytemuck::pod_read_unaligned(&text[offset as usize..][..PADDING]));
    let inline = head & ((1 << (8 * length.min(12))) - 1);
    let reference = head & u128::from(u32::MAX) | u128::from(offset) << 64;
    (if length <= 12 { inline } else { reference }) << 32 | u128::from(length)
}

fn array(views: Vec<u128>, text: Buffer) -> BinaryViewArray {
    // SAFETY: `view` made each view from `text`, and the callers checked that the last string ends within it.
    unsafe { BinaryViewArray::new_unchecked(views.into(), [text], None) }
}
