//! Drops rows whose key has come up before, for integers that lie close enough together to have a bit each.
//!
//! A million keys then fit the cache, where their hash table would not. It may let a repeat through, never the reverse.

use std::cell::Cell;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use pando_functions::columns;
use pando_types::kernels::bounds;

use super::with_bits;
use crate::exec::memory::Reservation;

/// The widest range of first keys that gets a sieve, which then takes 8 MiB.
const MOST_VALUES: u64 = 1 << 25;

pub(in crate::exec) struct Sieve {
    /// The key of the first bit.
    first: u64,
    seen: Vec<u64>,
    _reservation: Reservation,
}

fn is_plain(keys: &ArrayRef) -> bool {
    keys.data_type().is_integer() && keys.null_count() == 0
}

impl Sieve {
    /// For keys like these, and as far again beyond them.
    pub fn around(keys: &ArrayRef, mut reservation: Reservation) -> Option<Self> {
        fn wide_bounds<T: Copy + Ord + num_traits::Bounded + Into<u64>>(keys: &[T]) -> [u64; 2] {
            <[T; 2]>::from(bounds(keys)).map(Into::into)
        }
        let [low, high] = is_plain(keys).then(|| with_bits!(keys, bits => wide_bounds(&bits)))?;
        let range = high.checked_sub(low).filter(|&range| range < MOST_VALUES)?;
        let words = range as usize / 32 + 2;
        let first = low.saturating_sub(range / 2);
        reservation.fits(8 * words).then(|| Self { first, seen: vec![0; words], _reservation: reservation })
    }

    /// The rows to keep. `None` stands for all.
    pub fn unseen(&mut self, keys: &ArrayRef) -> Option<BooleanBuffer> {
        is_plain(keys).then(|| with_bits!(keys, bits => self.mark(&bits)))
    }

    fn mark<T: Copy + Into<u64>>(&mut self, keys: &[T]) -> BooleanBuffer {
        let (first, seen) = (self.first, Cell::from_mut(&mut self.seen[..]).as_slice_of_cells());
        columns::test(keys, |key| {
            let place = key.into().wrapping_sub(first);
            let bit = 1 << (place % 64);
            seen.get((place / 64) as usize).is_none_or(|word| word.replace(word.get() | bit) & bit == 0)
        })
    }
}
