//! Distinct integers, gathered in a list whose repeats are removed whenever it has doubled.
//!
//! A hash table for each group would miss the cache on nearly every row. Appending does not, and one table at a time fits.

use num_traits::AsPrimitive;
use pando_types::kernels::{mix, prefetch, table_seed};

/// Repeats are left in a list until it has this many numbers.
const FEWEST: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Pile<T> {
    numbers: Vec<T>,
    /// How many there were when repeats were last removed.
    settled: usize,
}

impl<T> From<Vec<T>> for Pile<T> {
    fn from(distinct: Vec<T>) -> Self {
        Self { settled: distinct.len(), numbers: distinct }
    }
}

impl<T: AsPrimitive<u64> + PartialEq> Pile<T> {
    /// True if that made it remove repeats.
    #[inline(always)]
    pub fn push(&mut self, number: T) -> bool {
        self.numbers.push(number);
        self.settle_if_doubled()
    }

    pub fn append(&mut self, other: Self) -> bool {
        self.numbers.extend(other.numbers);
        self.settle_if_doubled()
    }

    #[inline(always)]
    fn settle_if_doubled(&mut self) -> bool {
        let has_doubled = self.numbers.len() >= FEWEST.max(2 * self.settled);
        if has_doubled {
            self.settle();
        }
        has_doubled
    }

    #[inline(never)]
    pub fn settle(&mut self) {
        let Some(&first) = self.numbers.first().filter(|_| self.settled < self.numbers.len()) else { return };
        // The first number marks the empty slots, and so needs none itself.
        let size = (self.numbers.len() * if self.numbers.len() < 1 << 12 { 4 } else { 2 }).next_power_of_two();
        let (mut slots, seed, shift) = (vec![first; size], table_seed(), size.leading_zeros() + 1);
        let homes = Vec::from_iter(self.numbers.iter().map(|number| (mix(number.as_() ^ seed) >> shift) as usize));
        let (mut kept, numbers) = (1, &mut self.numbers[..]);
        for index in 1..numbers.len() {
            prefetch(&slots, homes[(index + 16).min(homes.len() - 1)]);
            let (number, mut slot) = (numbers[index], homes[index]);
            // One branch serves a new number and a repeat, since which it is cannot be predicted.
            while std::hint::select_unpredictable(slots[slot] == first, number, slots[slot]) != number {
                slot = (slot + 1) & (size - 1);
            }
            let held = slots[slot];
            slots[slot] = std::hint::select_unpredictable(number == first, held, number);
            numbers[kept] = number;
            kept += usize::from((held != number) & (number != first));
        }
        self.numbers.truncate(kept);
        self.settled = kept;
    }

    /// Repeats among them were removed no earlier than the last call that said so.
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn retain(&mut self, keep: impl Fn(T) -> bool) {
        self.settle();
        self.numbers.retain(|&number| keep(number));
        self.settled = self.numbers.len();
    }

    pub fn into_distinct(mut self) -> Vec<T> {
        self.settle();
        self.numbers
    }

    pub fn heap_bytes(&self) -> usize {
        self.numbers.capacity() * size_of::<T>()
    }
}
