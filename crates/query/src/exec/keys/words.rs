//! A hash table that numbers keys of 64 or 128 bits.
//!
//! Keys are looked up in two passes. The first tries each key's home slot without a branch, so the processor has many
//! fetches from memory under way at once. The second sees to the few keys that were not at home.

use std::ops::{BitOr, Shl};

use super::hash::{mix, table_seed};
use super::{CHUNK, MISSING};

pub(super) trait Word: Copy + Default + Eq + From<u64> + BitOr<Output = Self> + Shl<u32, Output = Self> {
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
        mix(mix(self as u64 ^ seed) ^ (self >> 64) as u64)
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Slot<W> {
    key: W,
    /// [`MISSING`] in an empty slot.
    number: u32,
}

pub(super) struct Words<W> {
    /// A power of two, at most half full.
    slots: Vec<Slot<W>>,
    len: usize,
    seed: u64,
}

impl<W: Word> Default for Words<W> {
    fn default() -> Self {
        Self { slots: vec![Self::empty(); 16], len: 0, seed: table_seed() }
    }
}

impl<W: Word> Words<W> {
    fn empty() -> Slot<W> {
        Slot { key: W::default(), number: MISSING }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
    }

    #[inline(always)]
    fn home(&self, key: W) -> usize {
        (key.hash(self.seed) >> (self.slots.len().leading_zeros() + 1)) as usize
    }

    /// The slot that holds the key, or else the empty one where it belongs.
    #[inline(always)]
    fn slot_of(&self, key: W) -> usize {
        let mut index = self.home(key);
        while self.slots[index].number != MISSING && { self.slots[index].key } != key {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }

    pub fn reserve(&mut self, keys: usize) {
        if 2 * keys <= self.slots.len() {
            return;
        }
        let old = std::mem::replace(&mut self.slots, vec![Self::empty(); (2 * keys).next_power_of_two()]);
        for slot in old.into_iter().filter(|slot| slot.number != MISSING) {
            let index = self.slot_of(slot.key);
            self.slots[index] = slot;
        }
    }

    /// Fills in the numbers of the keys that are at home, and lists the rows for which `is_unsettled(found, vacant)`.
    #[inline(always)]
    fn first_pass(
        &self,
        keys: &[W],
        numbers: &mut [u32],
        unsettled: &mut [u16; CHUNK],
        is_unsettled: impl Fn(bool, bool) -> bool,
    ) -> usize {
        let mut count = 0;
        for (row, (&key, number)) in keys.iter().zip(numbers).enumerate() {
            let slot = self.slots[self.home(key)];
            *number = slot.number;
            unsettled[count % CHUNK] = row as u16;
            count += usize::from(is_unsettled({ slot.key } == key, slot.number == MISSING));
        }
        count
    }

    /// Adds to `new_rows` the rows whose keys the table didn't have.
    pub fn insert(&mut self, keys: &[W], new_rows: &mut Vec<u32>) -> Vec<u32> {
        let (mut numbers, mut unsettled) = (vec![0; keys.len()], [0; CHUNK]);
        for (chunk, (keys, numbers)) in keys.chunks(CHUNK).zip(numbers.chunks_mut(CHUNK)).enumerate() {
            self.reserve(self.len + keys.len());
            let count = self.first_pass(keys, numbers, &mut unsettled, |found, vacant| !found | vacant);
            for row in unsettled[..count].iter().map(|&row| usize::from(row)) {
                let index = self.slot_of(keys[row]);
                if self.slots[index].number == MISSING {
                    self.slots[index] = Slot { key: keys[row], number: self.len as u32 };
                    self.len += 1;
                    new_rows.push((chunk * CHUNK + row) as u32);
                }
                numbers[row] = self.slots[index].number;
            }
        }
        numbers
    }

    pub fn find(&self, keys: &[W]) -> Vec<u32> {
        let (mut numbers, mut unsettled) = (vec![0; keys.len()], [0; CHUNK]);
        for (keys, numbers) in keys.chunks(CHUNK).zip(numbers.chunks_mut(CHUNK)) {
            let count = self.first_pass(keys, numbers, &mut unsettled, |found, vacant| !found & !vacant);
            for row in unsettled[..count].iter().map(|&row| usize::from(row)) {
                numbers[row] = self.slots[self.slot_of(keys[row])].number;
            }
        }
        numbers
    }
}
