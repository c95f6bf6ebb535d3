//! A column's strings as one text. One pass over that is far quicker than a short pass over each string.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BinaryViewArray, ByteView};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer};
use memchr::memmem::Finder;
use pando_types::kernels::{self, VIEW_PADDING};
use pando_types::{Result, list_array};

use super::strings::too_large;
use super::{INLINE_BYTES, counts_before, map, test};
use crate::headroom::{check_column, check_members};

/// Copies of a dictionary's entries share their bytes, so a column can stand for more text than fits in memory.
const MOST_COPIED_BYTES: usize = 16 << 20;

pub(crate) struct Joined {
    /// With padding after the last string.
    bytes: Buffer,
    /// Where each string starts, and then where the last ends.
    offsets: Vec<i32>,
}

impl Joined {
    /// Runs `work` on as many of the strings at a time as can be joined, and puts the results together.
    pub fn map(strings: &BinaryViewArray, work: &impl Fn(&Self) -> Result<ArrayRef>) -> Result<ArrayRef> {
        if let Some(joined) = Self::in_place(strings) {
            return work(&joined);
        }
        let (total, rows) = (kernels::total_length(strings, 0), strings.len());
        if total <= MOST_COPIED_BYTES || rows == 1 {
            return work(&Self::copied(strings, total)?);
        }
        let first = Self::map(&strings.slice(0, rows / 2), work)?;
        let second = Self::map(&strings.slice(rows / 2, rows - rows / 2), work)?;
        check_column(first.get_buffer_memory_size() + second.get_buffer_memory_size())?;
        kernels::concat(&[&first, &second])
    }

    /// Long strings that come from storage or from a function already lie end to end.
    fn in_place(strings: &BinaryViewArray) -> Option<Self> {
        let (views, [buffer]) = (strings.views(), strings.data_buffers()) else { return None };
        let (first, last) = (ByteView::from(*views.first()?), ByteView::from(*views.last()?));
        let follows = |(&view, &next): (&u128, &u128)| {
            (view as u32 as usize > INLINE_BYTES)
                & (((view >> 96) as u32).wrapping_add(view as u32) == (next >> 96) as u32)
        };
        let is_whole = last.length as usize > INLINE_BYTES
            && last.offset as usize + last.length as usize + VIEW_PADDING <= buffer.len().min(i32::MAX as usize)
            && views.iter().zip(&views[1..]).all(follows);
        is_whole.then(|| {
            let mut offsets = Vec::with_capacity(views.len() + 1);
            offsets.extend(views.iter().map(|view| ((view >> 96) as u32 - first.offset) as i32));
            offsets.push((last.offset + last.length - first.offset) as i32);
            Self { bytes: buffer.slice(first.offset as usize), offsets }
        })
    }

    fn copied(strings: &BinaryViewArray, total: usize) -> Result<Self> {
        i32::try_from(total + VIEW_PADDING).map_err(|_| too_large())?;
        let (mut bytes, mut offsets) = (Vec::with_capacity(total + 128), vec![0; strings.len() + 1]);
        for (row, end) in offsets[1..].iter_mut().enumerate() {
            kernels::append_row(&mut bytes, strings, row);
            *end = bytes.len() as i32;
        }
        bytes.extend([0; VIEW_PADDING]);
        Ok(Self { bytes: Buffer::from_vec(bytes), offsets })
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn text(&self) -> &[u8] {
        &self.bytes[..self.offsets[self.rows()] as usize]
    }

    /// Appends a piece of the text.
    #[inline(always)]
    pub fn append(&self, piece: Range<usize>, out: &mut Vec<u8>) {
        kernels::append(out, &self.bytes[piece.start..], piece.len());
    }

    #[inline]
    pub fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    /// For each string, how many of its bytes pass.
    pub fn count(&self, passes: impl Fn(u8) -> bool) -> Vec<u64> {
        let before = counts_before(&self.offsets, &test(self.text(), passes));
        before.array_windows().map(|[start, end]| (end - start) as u64).collect()
    }

    /// Calls `visit` with the row and the start in the text of each match that lies within one string. It says whether
    /// to look for more in that row. Matches do not overlap, and an empty needle has none.
    #[inline]
    pub fn for_each_match(&self, finder: &Finder, mut visit: impl FnMut(usize, usize) -> bool) {
        let (text, length, mut row, mut from) = (self.text(), finder.needle().len(), 0, 0);
        while length > 0
            && let Some(start) = finder.find(&text[from..]).map(|found| from + found)
        {
            row = self.row_at(start, row);
            let end = self.offsets[row + 1] as usize;
            from = if start + length <= end && visit(row, start) { start + length } else { end };
        }
    }

    /// The row that a place in the text belongs to, which is not before `row`.
    #[inline]
    fn row_at(&self, place: usize, mut row: usize) -> usize {
        const STRIDE: usize = 8;
        let passed = |ends: &[i32]| ends.iter().filter(|&&end| end <= place as i32).count();
        // Counting takes no branch on how far the row is.
        while let Some(ends) = self.offsets[row + 1..].first_chunk::<STRIDE>() {
            let count = passed(ends);
            row += count;
            if count < STRIDE {
                return row;
            }
        }
        row + passed(&self.offsets[row + 1..])
    }

    /// The strings that have a match at which `holds`, given the string and the match's place in it.
    pub fn having(&self, finder: &Finder, holds: impl Fn(&[u8], usize) -> bool) -> BooleanBuffer {
        let mut marks = vec![false; self.rows()];
        self.for_each_match(finder, |row, start| {
            let range = self.range(row);
            marks[row] = holds(&self.bytes[range.clone()], start - range.start);
            !marks[row]
        });
        test(&marks, |mark| mark)
    }

    /// For each string, an array of its pieces between the separators. No bytes are copied.
    pub fn split(&self, separator: u8) -> Result<ArrayRef> {
        let marks = test(self.text(), |byte| byte == separator);
        let before = counts_before(&self.offsets, &marks);
        let pieces = check_members(before[self.rows()] as usize + self.rows())?;
        // A piece ends at each separator and at the end of each string. A string's first starts with the string.
        let mut ends = vec![u32::MAX; pieces];
        let offsets: Vec<i32> = before.iter().zip(0..).map(|(before, row)| before + row).collect();
        let last_pieces = map(&offsets[1..], |next| next as usize - 1);
        let mut is_cut = vec![true; pieces];
        for (&last, &end) in last_pieces.iter().zip(&self.offsets[1..]) {
            (ends[last], is_cut[last]) = (end as u32, false);
        }
        kernels::spread(&kernels::set_positions(&marks), &test(&is_cut, |is_cut| is_cut), &mut ends);
        let mut next = 0;
        let place = move |(&end, &is_cut): (&u32, &bool)| {
            let start = std::mem::replace(&mut next, end + u32::from(is_cut));
            (start, end - start)
        };
        let padded = self.bytes.slice_with_length(0, self.text().len() + VIEW_PADDING);
        let members = kernels::strings_in(padded, ends.iter().zip(&is_cut).map(place)).ok_or_else(too_large)?;
        list_array(OffsetBuffer::new(offsets.into()), std::sync::Arc::new(members))
    }
}
