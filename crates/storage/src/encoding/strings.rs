//! A block of strings: one entry for each row, or a dictionary of entries and a code for each row.

use std::hash::BuildHasher;

use arrow::array::{Array, BinaryViewArray};
use arrow::buffer::BooleanBuffer;
use foldhash::fast::RandomState;

use super::bits;
use super::entries::{Entries, EntryWriter};
use super::ints::{self, Ints};
use super::selection::Selection;
use super::wire::{Parsed, Reader, Writer};

/// A dictionary pays for its codes when at most this share of the rows is distinct.
const MAX_DISTINCT_SHARE: f64 = 0.85;
/// After a block where a dictionary did not pay, this many are written without looking for repeats.
const BLOCKS_BETWEEN_TRIES: usize = 3;
/// The longest string that Arrow keeps inside its view.
const INLINE: u32 = 12;

#[derive(Default)]
pub struct StringWriter {
    entries: EntryWriter,
    blocks_to_skip: usize,
}

impl StringWriter {
    pub fn write(&mut self, strings: &BinaryViewArray, compress: bool, out: &mut Writer) {
        if self.blocks_to_skip > 0 {
            self.blocks_to_skip -= 1;
        } else {
            let (firsts, codes) = find_repeats(strings);
            if firsts.len() as f64 <= strings.len() as f64 * MAX_DISTINCT_SHARE {
                write_codes(&codes, firsts.len(), out);
                let entries: Vec<_> = firsts.iter().map(|&row| strings.value(row as usize)).collect();
                return self.entries.write(&entries, compress, out);
            }
            self.blocks_to_skip = BLOCKS_BETWEEN_TRIES;
        }
        out.byte(0);
        self.entries.write(&strings.bytes_iter().collect::<Vec<_>>(), compress, out);
    }
}

fn write_codes(codes: &[u32], entries: usize, out: &mut Writer) {
    out.byte(1);
    out.count(entries);
    ints::write(codes, out);
}

/// The row where each distinct string first comes up, and for each row the index of its string in that list.
pub fn find_repeats(strings: &BinaryViewArray) -> (Vec<u32>, Vec<u32>) {
    let (views, hasher) = (strings.views(), RandomState::default());
    // Hashing in a pass of its own lets the processor overlap the cache misses of strings that lie far apart.
    let hash = |(row, &view): (usize, &u128)| match view as u32 {
        ..=INLINE => hasher.hash_one(view) as u32,
        _ => hasher.hash_one(strings.value(row)) as u32,
    };
    let hashes: Vec<u32> = views.iter().enumerate().map(hash).collect();
    let same = |a: usize, b: usize| {
        views[a] == views[b]
            || views[a] as u32 > INLINE && hashes[a] == hashes[b] && strings.value(a) == strings.value(b)
    };
    // Open addressing; a slot holds a code plus one.
    let mut slots = vec![0u32; (2 * views.len()).next_power_of_two()];
    let (mut firsts, wrap) = (Vec::<u32>::new(), slots.len() - 1);
    let code = |(row, &hash): (usize, &u32)| {
        let mut slot = hash as usize & wrap;
        while let Some(code) = slots[slot].checked_sub(1) {
            if same(firsts[code as usize] as usize, row) {
                return code;
            }
            slot = (slot + 1) & wrap;
        }
        firsts.push(row as u32);
        slots[slot] = firsts.len() as u32;
        slots[slot] - 1
    };
    let codes = hashes.iter().enumerate().map(code).collect();
    (firsts, codes)
}

pub struct Strings {
    codes: Option<Ints<u32>>,
    entries: Entries,
    rows: usize,
}

impl Strings {
    pub fn parse(input: &mut Reader, rows: usize) -> Parsed<Self> {
        let (count, codes) = match input.byte()? {
            0 => (rows, None),
            _ => (input.count()?, Some(Ints::parse(input, rows)?)),
        };
        Ok(Self { codes, entries: Entries::parse(input, count)?, rows })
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
        let all_used = rows.count() >= self.rows / 4 * 3 || rows.count() > 8 * size;
        let used = (!all_used).then(|| renumber(&mut codes, size));
        Ok(Some((self.entries.read(&Selection::new(0..size, used.as_ref()))?, codes)))
    }

    /// Writes a block of the kept rows without expanding any string, where the encoding allows that.
    pub fn write_kept(&self, kept: &BooleanBuffer, out: &mut Writer) -> Parsed<bool> {
        let Some(codes) = &self.codes else {
            out.byte(0);
            return self.entries.write_kept(kept, out);
        };
        let mut codes = codes.select(&Selection::new(0..self.rows, Some(kept)));
        let used = renumber(&mut codes, self.entries.len());
        write_codes(&codes, used.count_set_bits(), out);
        self.entries.write_kept(&used, out)
    }
}

/// Finds which of `size` entries the codes use, and makes the codes count only those.
fn renumber(codes: &mut [u32], size: usize) -> BooleanBuffer {
    let mut ranks = vec![0u32; size];
    codes.iter().for_each(|&code| ranks[code as usize] = 1);
    let used = bits::equal(&ranks, 1);
    ints::accumulate(&mut ranks);
    codes.iter_mut().for_each(|code| *code = ranks[*code as usize] - 1);
    used
}
