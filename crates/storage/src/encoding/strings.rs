//! A block of strings: one entry for each row, or a dictionary of entries and a code for each row.

use std::sync::OnceLock;

use arrow::array::{Array, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::{BooleanBuffer, Buffer};
use pando_types::kernels::{repacked, total_length};

use super::codes::Codes;
use super::entries::{Entries, EntryWriter};
use super::ints::{self, renumber};
use super::repeats::find_repeats;
use super::selection::Selection;
use super::wire::{Parsed, Reader, Writer, ensure};

/// A dictionary pays for its codes when at most this share of the rows is distinct.
const MAX_DISTINCT_SHARE: f64 = 0.9;
/// After a block where a dictionary did not pay, this many are written without looking for repeats.
const BLOCKS_BETWEEN_TRIES: usize = 3;
/// Strings that are picked from more bytes than this are unlikely to be in the processor's cache.
const CACHED_BYTES: usize = 8 << 20;
/// Strings this long are read in one sweep wherever they lie, so a copy would only take memory.
const LONG_BYTES: usize = 256;

#[derive(Default)]
pub struct StringWriter {
    entries: EntryWriter,
    blocks_to_skip: usize,
}

impl StringWriter {
    pub fn write(&mut self, strings: &BinaryViewArray, compress: bool, out: &mut Writer) {
        let is_scattered = strings.data_buffers().iter().map(Buffer::len).sum::<usize>() > CACHED_BYTES
            && !lie_in_order(strings)
            && total_length(strings, 0) < LONG_BYTES * strings.len();
        // Sorting leaves strings far apart in memory. Fetching them first spares each later pass the waiting.
        let strings = &if is_scattered { repacked(strings) } else { strings.clone() };
        if self.blocks_to_skip > 0 {
            self.blocks_to_skip -= 1;
        } else {
            let (firsts, codes) = find_repeats(strings);
            if firsts.len() as f64 <= strings.len() as f64 * MAX_DISTINCT_SHARE {
                write_codes(codes, firsts.len(), out);
                return self.entries.write(
                    firsts.iter().map(|&row| strings.value(row as usize)).collect(),
                    compress,
                    out,
                );
            }
            self.blocks_to_skip = BLOCKS_BETWEEN_TRIES;
        }
        out.byte(0);
        self.entries.write(strings.bytes_iter().collect(), compress, out);
    }
}

/// Whether each of the first long strings comes soon after the one before it.
fn lie_in_order(strings: &BinaryViewArray) -> bool {
    const SAMPLE: usize = 64;
    const NEAR: u32 = 1024;
    let views = strings.views().iter().take(16 * SAMPLE).map(|&view| ByteView::from(view));
    let long = Vec::from_iter(views.filter(|view| view.length > MAX_INLINE_VIEW_LEN).take(SAMPLE));
    let follows = |[a, b]: &&[ByteView; 2]| a.buffer_index == b.buffer_index && b.offset.wrapping_sub(a.offset) < NEAR;
    long.array_windows().filter(follows).count() > SAMPLE / 4 * 3
}

fn write_codes(codes: Vec<u32>, entries: usize, out: &mut Writer) {
    out.byte(1);
    out.count(entries);
    Codes::write(codes, entries, out);
}

pub struct Strings {
    codes: Option<Codes>,
    entries: Entries,
    rows: usize,
    /// The whole dictionary, once expanded, since a query often filters on a column and then reads it.
    expanded: OnceLock<Parsed<BinaryViewArray>>,
}

impl Strings {
    pub fn parse(input: &mut Reader, rows: usize) -> Parsed<Self> {
        let (count, codes) = match input.byte()? {
            0 => (rows, None),
            _ => {
                let count = input.count()?;
                ensure(count <= rows, "a dictionary has more entries than there are rows")?;
                (count, Some(Codes::parse(input, rows, count)?))
            }
        };
        Ok(Self { codes, entries: Entries::parse(input, count)?, rows, expanded: OnceLock::new() })
    }

    pub fn read(&self, rows: &Selection) -> Parsed<BinaryViewArray> {
        let Some((entries, codes)) = self.dictionary(rows)? else { return self.entries.read(rows) };
        let (views, buffers, _) = entries.into_parts();
        // SAFETY: each view is a copy of one from a valid array with the same buffers.
        Ok(unsafe { BinaryViewArray::new_unchecked(ints::translate(&codes, &views).into(), buffers, None) })
    }

    /// Distinct strings, among them those of the selected rows, and each such row's index into them.
    pub fn dictionary(&self, rows: &Selection) -> Parsed<Option<(BinaryViewArray, Vec<u32>)>> {
        let Some(codes) = &self.codes else { return Ok(None) };
        let (mut codes, size) = (codes.select(rows), self.entries.len());
        // With this many rows nearly every entry is used, and finding the others would cost more than it saves.
        let enough = if rows.range().len() == self.rows { size.saturating_sub(1) } else { 8 * size };
        if rows.count() >= enough.min(self.rows / 4 * 3) || self.expanded.get().is_some() {
            let entries = self.expanded.get_or_init(|| self.entries.read(&Selection::all(0..size)));
            return Ok(Some((entries.clone()?, codes)));
        }
        let used = renumber(&mut codes, size);
        Ok(Some((self.entries.read(&Selection::new(0..size, Some(&used)))?, codes)))
    }

    /// The lengths of some strings and, with a dictionary, each selected row's index into them.
    pub fn lengths(&self, rows: &Selection) -> (Vec<u32>, Option<Vec<u32>>) {
        match &self.codes {
            Some(codes) => (self.entries.lengths(&Selection::all(0..self.entries.len())), Some(codes.select(rows))),
            None => (self.entries.lengths(rows), None),
        }
    }

    /// For each selected row, whether it contains `needle`. `None` where looking at its own string costs no more.
    pub fn containing(&self, rows: &Selection, needle: &[u8]) -> Parsed<Option<BooleanBuffer>> {
        let size = self.entries.len();
        if rows.count() < self.rows / 8 || size < self.rows / 16 || self.expanded.get().is_some() {
            return Ok(None);
        }
        let found = self.entries.containing(needle)?;
        Ok(Some(match &self.codes {
            Some(_) if !found.has_true() => BooleanBuffer::new_unset(rows.count()),
            Some(codes) => super::bits::look_up(&codes.select(rows), &found),
            None => rows.bits(&found),
        }))
    }

    /// Writes a block of the kept rows without putting any string together, or looking for repeats again.
    pub fn write_kept(&self, kept: &BooleanBuffer, out: &mut Writer) -> Parsed<()> {
        let Some(codes) = &self.codes else {
            out.byte(0);
            return self.entries.write_kept(kept, out);
        };
        let mut codes = codes.select(&Selection::new(0..self.rows, Some(kept)));
        let used = renumber(&mut codes, self.entries.len());
        write_codes(codes, used.count_set_bits(), out);
        self.entries.write_kept(&used, out)
    }
}
