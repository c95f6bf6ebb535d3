//! A hash table that numbers keys of 64 or 128 bits.
//!
//! The slots hold only numbers, and the keys lie side by side in the order of those. Small slots let the table be mostly
//! empty and still fit the cache, so that a key is nearly always in the first slot that is tried.

use num_traits::{AsPrimitive, PrimInt};
use pando_functions::columns;
use pando_types::kernels::{bounds, mix, prefetch, table_seed};

use super::{CACHED_SLOTS, CHUNK, MISSING, slots_for};

pub(super) trait Word: PrimInt + From<u64> + AsPrimitive<u64> {
    fn hash(self, seed: u64) -> u64;
}

impl Word for u64 {
    #[inline(always)]
    fn hash(self, seed: u64) -> u64 {
        mix(self ^ seed)
    }
}

impl Word for u128 {
    #[inline(always)]
    fn hash(self, seed: u64) -> u64 {
        pando_types::kernels::hash_wide(self, seed)
    }
}

/// The widest range of this many keys that is worth a slot for each value in it.
pub(in crate::exec) fn widest_direct_range(keys: usize) -> usize {
    (16 * keys).clamp(1 << 10, 1 << 20).max(4 * keys)
}

pub(super) struct Words<W> {
    /// A power of two. [`MISSING`] where empty.
    slots: Vec<u32>,
    keys: Vec<W>,
    /// The least and the greatest key, for as long as there is a slot for each value between them. A key's own low bits
    /// then name its slot, and nothing is hashed or compared.
    direct: Option<(W, W)>,
    expected: usize,
    seed: u64,
}

impl<W: Word> Default for Words<W> {
    fn default() -> Self {
        let direct = Some((W::max_value(), W::zero()));
        Self { slots: vec![MISSING; 16], keys: Vec::new(), direct, expected: 0, seed: table_seed() }
    }
}

impl<W: Word> Words<W> {
    /// In the order of their numbers.
    pub fn keys(&self) -> &[W] {
        &self.keys
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.slots.as_slice()) + size_of_val(self.keys.as_slice())
    }

    pub fn reserve(&mut self, keys: usize) {
        self.expected = keys;
        self.keys.reserve(keys.saturating_sub(self.keys.len()));
    }

    /// Fills in the slot where the search for each key starts. Once the table has outgrown the cache, also starts to
    /// fetch what each search will read, so that the waits for memory overlap.
    #[inline(always)]
    fn find_homes(&self, keys: &[W], homes: &mut [u32]) {
        let (shift, seed) = (self.slots.len().leading_zeros() + 1, self.seed);
        homes.iter_mut().zip(keys).for_each(|(home, key)| *home = (key.hash(seed) >> shift) as u32);
        if self.slots.len() > CACHED_SLOTS {
            homes.iter().for_each(|&home| prefetch(&self.slots, home as usize));
            let last = self.keys.len();
            homes.iter().for_each(|&home| prefetch(&self.keys, last.min(self.slots[home as usize] as usize)));
        }
    }

    fn rebuild(&mut self, slots: usize) {
        let (keys, mut homes) = (std::mem::take(&mut self.keys), [0; CHUNK]);
        self.slots = vec![MISSING; slots];
        for (keys, first) in keys.chunks(CHUNK).zip((0u32..).step_by(CHUNK)) {
            match self.direct {
                Some(_) => homes.iter_mut().zip(keys).for_each(|(home, key)| *home = key.as_() as u32),
                None => self.find_homes(keys, &mut homes[..keys.len()]),
            }
            for (&home, number) in homes[..keys.len()].iter().zip(first..) {
                let mut index = home as usize;
                while self.slots[index & (slots - 1)] != MISSING {
                    index += 1;
                }
                self.slots[index & (slots - 1)] = number;
            }
        }
        self.keys = keys;
    }

    /// Makes room for these keys if the table can stay direct, and otherwise turns to hashing for good.
    fn stays_direct(&mut self, keys: &[W]) -> bool {
        let Some((low, high)) = self.direct else { return false };
        let (least, greatest) = bounds(keys);
        let (low, high, count) = (low.min(least), high.max(greatest), self.expected.max(self.keys.len() + keys.len()));
        let range = high.saturating_sub(low).to_usize().filter(|&range| range < widest_direct_range(count));
        self.direct = range.map(|_| (low, high));
        match range {
            Some(range) if range < self.slots.len() => {}
            Some(range) => self.rebuild((range + 1).next_power_of_two()),
            None => self.rebuild(slots_for(self.expected.max(self.keys.len()))),
        }
        range.is_some()
    }

    pub fn insert(&mut self, keys: &[W]) -> Vec<u32> {
        let mut numbers = vec![0; keys.len()];
        if self.stays_direct(keys) {
            let (mask, slots, known) = (self.slots.len() - 1, &mut self.slots[..], &mut self.keys);
            for (number, &key) in numbers.iter_mut().zip(keys) {
                let slot = &mut slots[key.as_() as usize & mask];
                if *slot == MISSING {
                    *slot = known.len() as u32;
                    known.push(key);
                }
                *number = *slot;
            }
            return numbers;
        }
        for (keys, numbers) in keys.chunks(CHUNK).zip(numbers.chunks_mut(CHUNK)) {
            if slots_for(self.keys.len() + keys.len()) > self.slots.len() {
                self.rebuild(slots_for(self.keys.len() + keys.len()));
            }
            self.find_homes(keys, numbers);
            let (mask, slots, known) = (self.slots.len() - 1, &mut self.slots[..], &mut self.keys);
            for (number, &key) in numbers.iter_mut().zip(keys) {
                let mut index = *number as usize;
                *number = loop {
                    let slot = &mut slots[index & mask];
                    match known.get(*slot as usize) {
                        Some(&held) if held == key => break *slot,
                        Some(_) => index += 1,
                        None => {
                            *slot = known.len() as u32;
                            known.push(key);
                            break *slot;
                        }
                    }
                };
            }
        }
        numbers
    }

    pub fn find(&self, keys: &[W]) -> Vec<u32> {
        let (mask, slots, known) = (self.slots.len() - 1, &self.slots[..], &self.keys[..]);
        if let Some((low, high)) = self.direct {
            let outside = |key: W| u32::from((key < low) | (key > high)) * MISSING;
            return columns::map(keys, |key| slots[key.as_() as usize & mask] | outside(key));
        }
        let (mut numbers, last) = (vec![0; keys.len()], known.len() - 1);
        for (keys, numbers) in keys.chunks(CHUNK).zip(numbers.chunks_mut(CHUNK)) {
            self.find_homes(keys, numbers);
            for (number, &key) in numbers.iter_mut().zip(keys) {
                let mut index = *number as usize;
                // One branch for both outcomes, since whether a key is there cannot be predicted.
                *number = loop {
                    let slot = slots[index & mask];
                    if std::hint::select_unpredictable(slot == MISSING, key, known[last.min(slot as usize)]) == key {
                        break slot;
                    }
                    index += 1;
                };
            }
        }
        numbers
    }
}
