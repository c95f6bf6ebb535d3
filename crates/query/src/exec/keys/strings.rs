//! A hash table that numbers strings, and keeps one copy of each.

use arrow::array::{Array, BinaryViewArray, ByteView};
use arrow::buffer::Buffer;
use pando_functions::columns::INLINE_BYTES;
use pando_types::kernels::{append, prefetch, same_bytes, table_seed};

use super::hash::hash_string;
use super::{CHUNK, MISSING, slots_for};

const LARGEST_BUFFER: usize = 16 << 20;
const CACHED_STRINGS: usize = 16_384;

#[derive(Clone, Copy)]
struct Slot {
    /// Its top bits pick the home slot, so the table grows without reading any string.
    hash: u32,
    number: u32,
}

const EMPTY: Slot = Slot { hash: 0, number: MISSING };

pub(super) struct Strings {
    /// A power of two.
    slots: Vec<Slot>,
    /// Arrow's views of the strings, by number.
    views: Vec<u128>,
    buffers: Vec<Vec<u8>>,
    seed: u64,
}

impl Default for Strings {
    fn default() -> Self {
        Self { slots: vec![EMPTY; 16], views: Vec::new(), buffers: Vec::new(), seed: table_seed() }
    }
}

impl Strings {
    pub fn len(&self) -> usize {
        self.views.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.slots.as_slice())
            + size_of_val(self.views.as_slice())
            + self.buffers.iter().map(Vec::len).sum::<usize>()
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize
    }

    pub fn reserve(&mut self, strings: usize) {
        // These slots are twice the size of those that hold only a number.
        let size = slots_for(2 * strings) / 2;
        if size <= self.slots.len() {
            return;
        }
        let old = std::mem::replace(&mut self.slots, vec![EMPTY; size]);
        for slot in old.into_iter().filter(|slot| slot.number != MISSING) {
            let index = self.probe(slot.hash, |_| false);
            self.slots[index] = slot;
        }
    }

    /// The slot whose string has this hash and passes `is_it`, or else the empty one where it belongs.
    #[inline(always)]
    fn probe(&self, hash: u32, is_it: impl Fn(u32) -> bool) -> usize {
        let mut index = self.home(hash);
        loop {
            let slot = self.slots[index];
            if slot.number == MISSING || slot.hash == hash && is_it(slot.number) {
                return index;
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
    }

    #[inline(always)]
    fn slot_of(&self, strings: &BinaryViewArray, row: usize, hash: u32) -> usize {
        let view = strings.views()[row];
        self.probe(hash, |number| {
            let own = self.views[number as usize];
            if view as u32 as usize <= INLINE_BYTES {
                return own == view;
            }
            let ByteView { length, buffer_index, offset, .. } = own.into();
            own as u64 == view as u64
                && same_bytes(
                    &self.buffers[buffer_index as usize][offset as usize..][..length as usize],
                    strings.value(row),
                )
        })
    }

    /// Hashes some rows, and starts to fetch what each search will read, so that the waits for memory overlap.
    fn prepare(&self, strings: &BinaryViewArray, start: usize, hashes: &mut [u32]) {
        for (hash, row) in hashes.iter_mut().zip(start..) {
            *hash = (hash_string(strings, row, self.seed) >> 32) as u32;
            prefetch(&self.slots, self.home(*hash));
        }
        if self.len() > CACHED_STRINGS {
            let at_home = |&hash: &u32| (self.slots[self.home(hash)].number as usize).min(self.len() - 1);
            hashes.iter().map(at_home).for_each(|number| prefetch(&self.views, number));
            for view in hashes.iter().map(|hash| ByteView::from(self.views[at_home(hash)])) {
                let buffer =
                    self.buffers.get(view.buffer_index as usize).filter(|_| view.length as usize > INLINE_BYTES);
                buffer.into_iter().for_each(|buffer| prefetch(buffer, view.offset as usize));
            }
        }
    }

    pub fn insert(&mut self, strings: &BinaryViewArray) -> Vec<u32> {
        let mut numbers = vec![0; strings.len()];
        for (numbers, start) in numbers.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)) {
            self.reserve(self.len() + numbers.len());
            self.prepare(strings, start, numbers);
            for (number, row) in numbers.iter_mut().zip(start..) {
                let index = self.slot_of(strings, row, *number);
                if self.slots[index].number == MISSING {
                    self.slots[index] = Slot { hash: *number, number: self.len() as u32 };
                    self.keep(strings.views()[row], strings.data_buffers());
                }
                *number = self.slots[index].number;
            }
        }
        numbers
    }

    pub fn find(&self, strings: &BinaryViewArray) -> Vec<u32> {
        let mut numbers = vec![0; strings.len()];
        for (numbers, start) in numbers.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)) {
            self.prepare(strings, start, numbers);
            for (number, row) in numbers.iter_mut().zip(start..) {
                *number = self.slots[self.slot_of(strings, row, *number)].number;
            }
        }
        numbers
    }

    #[inline(always)]
    fn keep(&mut self, view: u128, buffers: &[Buffer]) {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        if length as usize <= INLINE_BYTES {
            return self.views.push(view);
        }
        let (text, room) = (&buffers[buffer_index as usize][offset as usize..], length as usize + 64);
        if self.buffers.last().is_none_or(|last| last.capacity() - last.len() < room) {
            let size = self.buffers.last().map_or(1024, |last| 2 * last.capacity()).min(LARGEST_BUFFER);
            self.buffers.push(Vec::with_capacity(size.max(room)));
        }
        let index = self.buffers.len() - 1;
        self.views.push(
            ByteView::from(view)
                .with_buffer_index(index as u32)
                .with_offset(self.buffers[index].len() as u32)
                .as_u128(),
        );
        append(&mut self.buffers[index], text, length as usize);
    }

    pub fn to_array(&self) -> BinaryViewArray {
        Self { slots: Vec::new(), views: self.views.clone(), buffers: self.buffers.clone(), seed: self.seed }
            .into_array()
    }

    pub fn into_array(self) -> BinaryViewArray {
        let buffers: Vec<_> = self.buffers.into_iter().map(Buffer::from_vec).collect();
        // SAFETY: `keep` copies a short view from a valid array, and points a long one at its copy of the same bytes.
        unsafe { BinaryViewArray::new_unchecked(self.views.into(), buffers, None) }
    }
}
