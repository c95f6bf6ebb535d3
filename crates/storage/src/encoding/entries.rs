//! A list of byte strings, raw, compressed with FSST or LZ4, or as pairs of numbers.
//!
//! FSST compresses each string on its own, so a reader expands only the strings that it wants, and a deletion copies
//! the others as they are. LZ4 is for text whose repeats are longer than FSST's symbols and the strings' shared prefixes.

use arrow::array::BinaryViewArray;
use arrow::buffer::{BooleanBuffer, Buffer};
use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memmem::FinderBuilder;
use pando_types::kernels::{append_exactly, strings_in, strings_of_lengths};

use super::halves::{self, Halves};
use super::ints::{self, Ints};
use super::prefixes::Prefixes;
use super::selection::Selection;
use super::strung::{PADDING, Strung, sum};
use super::symbols::{Matcher, SymbolTable};
use super::wire::{LZ4_MOST_GROWTH, Malformed, Parsed, Reader, Writer, ensure};

const RAW: u8 = 0;
const FSST: u8 = 1;
const LZ4: u8 = 2;
const HALVES: u8 = 3;

/// Fewer bytes than this are not worth compressing.
const MIN_LZ4_BYTES: usize = 512;
/// Storing a symbol table takes 2 KB.
const MIN_FSST_BYTES: usize = 32 << 10;
/// Training one takes as long as the rest of a small insert, so it waits until a column has had this much text.
const MIN_TRAINING_BYTES: usize = 128 << 10;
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
    bytes_seen: usize,
}

impl EntryWriter {
    pub fn write(&mut self, mut entries: Vec<&[u8]>, compress: bool, out: &mut Writer) {
        if compress && Halves::suit(&entries) {
            Prefixes::write(&mut [], out);
            out.byte(HALVES);
            return Halves::write(&entries, out);
        }
        let total: usize = entries.iter().map(|entry| entry.len()).sum();
        self.bytes_seen += total;
        let is_large = compress && total >= MIN_FSST_BYTES && self.bytes_seen >= MIN_TRAINING_BYTES;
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
    rest: Rest,
}

/// What follows the prefixes.
enum Rest {
    Text(Strung),
    /// With the length that each string's codes expand to.
    Codes(Strung, Ints<u32>, Box<SymbolTable>),
    Halves(Halves),
}

impl Entries {
    pub fn parse(input: &mut Reader, count: usize) -> Parsed<Self> {
        let prefixes = Prefixes::parse(input, count)?;
        let rest = match input.byte()? {
            RAW => Rest::Text(Strung::parse(input, count)?),
            FSST => {
                let (lengths, table) = (Ints::parse(input, count)?, SymbolTable::parse(input)?);
                Rest::Codes(Strung::parse(input, count)?, lengths, Box::new(table))
            }
            LZ4 => {
                let (lengths, compressed) = (Ints::parse_checked(input, count)?, input.bytes()?);
                let total = sum(&lengths.decode(0..count));
                ensure(total <= LZ4_MOST_GROWTH * compressed.len(), "LZ4 text does not match its length")?;
                let mut text = vec![0; total + PADDING];
                let expanded = lz4_flex::block::decompress_into(&compressed, &mut text[..total]);
                ensure(expanded.is_ok_and(|length| length == total), "LZ4 text does not match its length")?;
                Rest::Text(Strung::new(lengths, count, Buffer::from_vec(text)))
            }
            HALVES => Rest::Halves(Halves::parse(input, count)?),
            _ => return Err(Malformed("a string encoding is unknown")),
        };
        Ok(Self { prefixes, rest })
    }

    pub fn len(&self) -> usize {
        match &self.rest {
            Rest::Text(strings) | Rest::Codes(strings, ..) => strings.count,
            Rest::Halves(halves) => halves.count,
        }
    }

    pub fn read(&self, wanted: &Selection) -> Parsed<BinaryViewArray> {
        let strings = if let (Rest::Text(strings), None) = (&self.rest, &self.prefixes) {
            let offsets = strings.offsets()?;
            let places = wanted.map(|entry| (offsets[entry], offsets[entry + 1] - offsets[entry]));
            strings_in(strings.bytes.clone(), places.into_iter())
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
        let lengths = self.ending_lengths(wanted);
        let text = match &self.rest {
            Rest::Text(strings) => strings.gather(wanted)?,
            Rest::Codes(codes, _, table) => table.expand(&codes.gather(wanted)?, sum(&lengths))?,
            Rest::Halves(halves) => halves.text(wanted),
        };
        Ok((lengths, text))
    }

    fn ending_lengths(&self, wanted: &Selection) -> Vec<u32> {
        match &self.rest {
            Rest::Text(Strung { lengths, .. }) | Rest::Codes(_, lengths, _) => lengths.select(wanted),
            Rest::Halves(_) => vec![halves::BYTES as u32; wanted.count()],
        }
    }

    pub fn lengths(&self, wanted: &Selection) -> Vec<u32> {
        let mut lengths = self.ending_lengths(wanted);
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
        match &self.rest {
            Rest::Text(_) => {
                let (lengths, text) = self.endings(&kept)?;
                write_plainly(&lengths, &text, text.len() >= MIN_LZ4_BYTES, out);
            }
            Rest::Codes(codes, lengths, table) => {
                write_fsst_head(&lengths.select(&kept), table, out);
                codes.write_kept(&kept, out)?;
            }
            Rest::Halves(halves) => {
                out.byte(HALVES);
                halves.write_kept(&kept, out);
            }
        }
        Ok(())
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
