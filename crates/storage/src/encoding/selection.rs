//! Which rows of a block to decode.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use pando_types::kernels;

use super::word::Word;

/// Below one row in this many, fetching values one by one beats unpacking them all and dropping most.
const SPARSE_ONE_IN: usize = 24;

#[derive(Clone, Debug)]
pub struct Selection {
    range: Range<usize>,
    /// One bit for each row of the range.
    mask: Option<BooleanBuffer>,
    count: usize,
}

impl Selection {
    pub fn new(range: Range<usize>, mask: Option<&BooleanBuffer>) -> Self {
        assert!(mask.is_none_or(|mask| mask.len() == range.len()), "a mask has one bit for each row");
        let count = mask.map_or(range.len(), BooleanBuffer::count_set_bits);
        Self { mask: mask.filter(|_| count < range.len()).cloned(), range, count }
    }

    pub fn all(range: Range<usize>) -> Self {
        Self::new(range, None)
    }

    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    pub fn mask(&self) -> Option<&BooleanBuffer> {
        self.mask.as_ref()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.count * SPARSE_ONE_IN < self.range.len()
    }

    /// Calls `value` with the position in the block of each selected row.
    pub(super) fn map<T>(&self, mut value: impl FnMut(usize) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.count);
        match &self.mask {
            Some(mask) => values.extend(mask.set_indices().map(|row| value(self.range.start + row))),
            None => values.extend(self.range().map(value)),
        }
        values
    }

    /// Given a value for each row of the range, keeps those of the selected rows.
    pub(super) fn keep<T: Word>(&self, mut values: Vec<T>) -> Vec<T> {
        if let Some(mask) = &self.mask {
            kernels::compact(&mut values, mask);
        }
        values
    }

    /// The same selection among only the rows that `places`, which covers the whole block, marks.
    pub(super) fn among(&self, places: &BooleanBuffer) -> Self {
        let within = places.slice(self.range.start, self.range.len());
        let before = places.slice(0, self.range.start).count_set_bits();
        let mask = self.mask().map(|mask| super::bits::gather(mask, &within));
        Self::new(before..before + within.count_set_bits(), mask.as_ref())
    }

    /// The selected ones among bits that cover the whole block.
    pub(super) fn bits(&self, bits: &BooleanBuffer) -> BooleanBuffer {
        let bits = bits.slice(self.range.start, self.range.len());
        match &self.mask {
            Some(mask) => super::bits::gather(&bits, mask),
            None => bits,
        }
    }
}
