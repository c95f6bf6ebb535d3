//! A list of byte strings, raw or compressed with FSST or LZ4.
//!
//! FSST compresses each string on its own, so a reader expands only the strings that it wants, and a deletion copies
//! the others as they are. LZ4 is for text whose repeats are longer than FSST's symbols and the strings' shared prefixes.

use arrow::array::BinaryViewArray;
use arrow::buffer::{BooleanBuffer, Buffer};
use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memmem::FinderBuilder;
use pando_types::kernels::{append_exactly, strings_in, strings_of_lengths};

use super::ints::{self, Ints};
use super::prefixes::Prefixes;
use super::selection::Selection;
use super::strung::{PADDING, Strung, sum};
use super::symbols::{Matcher, SymbolTable};
use super::wire::{LZ4_MOST_GROWTH, Malformed, Parsed, Reader, Writer, ensure};

const RAW: u8 = 0;
const FSST: u8 = 1;
const LZ4: u8 = 2;

/// Fewer bytes than this are not worth compressing.
const MIN_LZ4_BYTES: usize = 512;
/// Training a symbol table takes a millisecond or two, and storing one takes 2 KB.
const MIN_FSST_BYTES: usize = 32 << 10;
/// The codecs are compared on this much text, which is as far back as LZ4 looks.
const TRIAL_BYTES: usize = 64 << 10;
/// LZ4 cannot expand a single string, so it must shrink to this share of FSST's size.
const LZ4_SHARE: f64 = 0.7;
/// A table is kept from block to block until the text shrinks this much less than it did at first.
const RETRAIN_AFTER: f64 = 1.1;

/// Writes the entries of a column's blocks, remembering what suited the earlier ones.
#[derive(Default)]
pub struct EntryWriter {
    /// The codec in use, with the ratio that it first achieved. `None` stands for LZ4.
    trained: Option<(Option<Box<Matcher>>, Option<f64>)>,
}

impl EntryWriter {
    pub fn write(&mut self, mut entries: Vec<&[u8]>, compress: bool, out: &mut Writer) {
        let total: usize = entries.iter().map(|entry| entry.len()).sum();
        let is_large = compress && total >= MIN_FSST_BYTES;
        Prefixes::write(if is_large { &mut entries } else { &mut [] }, out);
        let lengths: Vec<u32> = entries.iter().map(|entry| entry.len() as u32).collect();
        let mut text = Vec::with_capacity(total + PADDING);
        entries.iter().for_each(|entry| append_exactly(&mut text, entry));
        if !is_large {
            return write_plainly(&lengths, &text, compress && total >= MIN_LZ4_BYTES, out);
        }
        let (start, total) = (out.0.len(), text.len());
        let (matcher, first_ratio) = self.trained.get_or_insert_with(|| (train(&entries, &text), None));
        match matcher {
            Some(matcher) => {
                text.extend([0; PADDING]);
                let (counts, codes) = matcher.compress(&text, &lengths);
                write_fsst_head(&lengths, &matcher.table, out);
                Strung::write(&counts, &codes, out);
            }
            None => write_plainly(&lengths, &text, true, out),
        }
        let ratio = (out.0.len() - start) as f64 / total.max(1) as f64;
        if ratio > *first_ratio.get_or_insert(ratio) * RETRAIN_AFTER {
            self.trained = None;
        }
    }
}

/// A symbol table for text like this, unless LZ4 does far better or neither helps.
fn train(entries: &Vec<&[u8]>, text: &[u8]) -> Option<Box<Matcher>> {
    let (matcher, trial) = (Matcher::new(SymbolTable::train(entries)), &text[..text.len().min(TRIAL_BYTES)]);
    let by_fsst = matcher.compress(&[trial, &[0; PADDING]].concat(), &[trial.len() as u32]).1.len() as f64;
    let by_lz4 = lz4_flex::block::compress(trial).len() as f64;
    (by_fsst * LZ4_SHARE < by_lz4 && by_fsst < 0.9 * trial.len() as f64).then(|| Box::new(matcher))
}

fn write_plainly(lengths: &[u32], text: &[u8], try_lz4: bool, out: &mut Writer) {
    match try_lz4.then(|| lz4_flex::block::compress(text)).filter(|compressed| compressed.len() <= text.len() / 8 * 7) {
        Some(compressed) => {
            out.byte(LZ4);
            ints::write(lengths, out);
            out.bytes(&compressed);
        }
        None => {
            out.byte(RAW);
            Strung::write(lengths, text, out);
        }
    }
}

fn write_fsst_head(lengths: &[u32], table: &SymbolTable, out: &mut Writer) {
    out.byte(FSST);
    ints::write(lengths, out);
    table.write(out);
}

pub struct Entries {
    prefixes: Option<Prefixes>,
    /// What follows the prefixes: text, or with `symbols`, codes.
    rest: Strung,
    /// The table, and the length that each string's codes expand to.
    symbols: Option<Box<(Ints<u32>, SymbolTable)>>,
}

impl Entries {
    pub fn parse(input: &mut Reader, count: usize) -> Parsed<Self> {
        let (prefixes, tag) = (Prefixes::parse(input, count)?, input.byte()?);
        let symbols =
            if tag == FSST { Some(Box::new((Ints::parse(input, count)?, SymbolTable::parse(input)?))) } else { None };
        let rest = match tag {
            RAW | FSST => Strung::parse(input, count)?,
            LZ4 => {
                let (lengths, compressed) = (Ints::parse_checked(input, count)?, input.bytes()?);
                let total = sum(&lengths.decode(0..count));
                ensure(total <= LZ4_MOST_GROWTH * compressed.len(), "LZ4 text does not match its length")?;
                let mut text = vec![0; total + PADDING];
                let expanded = lz4_flex::block::decompress_into(&compressed, &mut text[..total]);
                ensure(expanded.is_ok_and(|length| length == total), "LZ4 text does not match its length")?;
                Strung::new(lengths, count, Buffer::from_vec(text))
            }
            _ => return Err(Malformed("a string encoding is unknown")),
        };
        Ok(Self { prefixes, rest, symbols })
    }

    pub fn len(&self) -> usize {
        self.rest.count
    }

    pub fn read(&self, wanted: &Selection) -> Parsed<BinaryViewArray> {
        let strings = if let (None, None) = (&self.symbols, &self.prefixes) {
            let offsets = self.rest.offsets()?;
            let places = wanted.map(|entry| (offsets[entry], offsets[entry + 1] - offsets[entry]));
            strings_in(self.rest.bytes.clone(), places.into_iter())
        } else {
            let (mut lengths, mut text) = self.endings(wanted)?;
            if let Some(prefixes) = &self.prefixes {
                text = prefixes.join(wanted, &text, &mut lengths)?;
            }
            strings_of_lengths(text, &lengths)
        };
        strings.ok_or(Malformed("strings overrun their block"))
    }

    /// The lengths and text of what follows the wanted strings' prefixes.
    fn endings(&self, wanted: &Selection) -> Parsed<(Vec<u32>, Buffer)> {
        let stored = self.rest.gather(wanted)?;
        let Some((lengths, table)) = self.symbols.as_deref() else {
            return Ok((self.rest.lengths.select(wanted), stored));
        };
        let lengths = lengths.select(wanted);
        table.expand(&stored, sum(&lengths)).map(|text| (lengths, text))
    }

    pub fn lengths(&self, wanted: &Selection) -> Vec<u32> {
        let mut lengths = self.symbols.as_deref().map_or(&self.rest.lengths, |(lengths, _)| lengths).select(wanted);
        if let Some(prefixes) = &self.prefixes {
            lengths.iter_mut().zip(prefixes.lengths(wanted)).for_each(|(length, prefix)| *length += prefix);
        }
        lengths
    }

    /// The entries that contain `needle`. One search goes through the text of all, and no string is put together.
    pub fn containing(&self, needle: &[u8]) -> Parsed<BooleanBuffer> {
        let (mut ends, text) = self.endings(&Selection::all(0..self.len()))?;
        let total = ints::accumulate(&mut ends) as usize;
        let text = text.get(..total).ok_or(Malformed("strings do not match their lengths"))?;
        let finder = FinderBuilder::new().build_forward_with_ranker(Frequencies::in_sample_of(text), needle);
        let (mut marks, mut entry, mut from) = (vec![false; ends.len()], 0, 0);
        while let Some(start) = finder.find(&text[from..]).map(|found| from + found).filter(|&start| start < total) {
            entry += ends[entry..].iter().take_while(|&&end| end as usize <= start).count();
            from = ends[entry] as usize;
            marks[entry] = start + needle.len() <= from;
        }
        if let Some(prefixes) = &self.prefixes {
            let start = |entry: usize| entry.checked_sub(1).map_or(0, |before| ends[before] as usize);
            prefixes.mark_containing(needle, |entry| &text[start(entry)..ends[entry] as usize], &mut marks)?;
        }
        Ok(super::bits::equal(&marks, true))
    }

    /// Writes the kept entries. Those in FSST are not expanded.
    pub fn write_kept(&self, kept: &BooleanBuffer, out: &mut Writer) -> Parsed<()> {
        let kept = Selection::new(0..self.len(), Some(kept));
        Prefixes::write_kept(self.prefixes.as_ref(), &kept, out)?;
        let Some((lengths, table)) = self.symbols.as_deref() else {
            let (lengths, text) = self.endings(&kept)?;
            write_plainly(&lengths, &text, text.len() >= MIN_LZ4_BYTES, out);
            return Ok(());
        };
        write_fsst_head(&lengths.select(&kept), table, out);
        self.rest.write_kept(&kept, out)
    }
}

/// Lets a search look first for the two bytes of its needle that are rarest in this very text.
struct Frequencies([u8; 256]);

impl Frequencies {
    fn in_sample_of(text: &[u8]) -> Self {
        let mut counts = [0u8; 256];
        text.iter()
            .take(2048)
            .for_each(|&byte| counts[usize::from(byte)] = counts[usize::from(byte)].saturating_add(1));
        Self(counts)
    }
}

impl HeuristicFrequencyRank for Frequencies {
    fn rank(&self, byte: u8) -> u8 {
        self.0[usize::from(byte)].min(200)
    }
}
