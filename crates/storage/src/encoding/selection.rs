//! Which rows of a block to decode.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;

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
            compact(&mut values, mask);
            values.truncate(self.count);
        }
        values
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

/// Moves the values whose bit is set to the front.
fn compact<T: Word>(values: &mut [T], mask: &BooleanBuffer) {
    let (mut kept, mut at) = (0, 0);
    let words = mask.bit_chunks();
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512bw") {
        // SAFETY: the processor has the features that the function is compiled for.
        kept = unsafe { compact_avx512(values, words.iter()) };
        at = words.chunk_len() * 64;
    }
    for mut word in words.iter_padded().skip(at / 64) {
        if word == u64::MAX {
            values.copy_within(at..at + 64, kept);
            kept += 64;
        } else {
            while word != 0 {
                values[kept] = values[at + word.trailing_zeros() as usize];
                kept += 1;
                word &= word - 1;
            }
        }
        at += 64;
    }
}

/// Compacts 64 values for each word of the mask, and says how many it kept.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
fn compact_avx512<T: Word>(values: &mut [T], mask: impl Iterator<Item = u64>) -> usize {
    use std::arch::x86_64::*;

    let lanes = 64 / size_of::<T>();
    let (mut kept, mut at) = (0, 0);
    for word in mask {
        for vector in 0..size_of::<T>() {
            let bits = word >> (vector * lanes) & u64::MAX >> (64 - lanes);
            // SAFETY: the slice is 64 bytes long, and the load needs no alignment.
            let input = unsafe { _mm512_loadu_si512(values[at..at + lanes].as_ptr().cast()) };
            let output = match size_of::<T>() {
                1 => _mm512_maskz_compress_epi8(bits, input),
                2 => _mm512_maskz_compress_epi16(bits as u32, input),
                4 => _mm512_maskz_compress_epi32(bits as u16, input),
                _ => _mm512_maskz_compress_epi64(bits as u8, input),
            };
            // SAFETY: likewise. As `kept <= at`, the store covers only values that were already loaded.
            unsafe { _mm512_storeu_si512(values[kept..kept + lanes].as_mut_ptr().cast(), output) };
            kept += bits.count_ones() as usize;
            at += lanes;
        }
    }
    kept
}
