//! Between arrays and their members.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use pando_types::kernels::append_first;
use pando_types::{Result, fail};

/// A list array's offsets from 0, and just the members that they cover, which differ in a slice.
pub fn list_parts(array: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let list = array.as_list::<i32>();
    let (first, last) = (list.offsets()[0], list.offsets()[list.len()]);
    let offsets =
        if first == 0 { list.offsets().clone() } else { OffsetBuffer::from_lengths(list.offsets().lengths()) };
    (offsets, list.values().slice(first as usize, (last - first) as usize))
}

/// The row that each member belongs to, given offsets from 0.
pub fn owners(offsets: &[i32]) -> Vec<u32> {
    // Counting the rows that have ended takes no branch on a row's length, as repeating each row's number would.
    let mut owners = vec![0u32; offsets[offsets.len() - 1] as usize + 1];
    offsets[1..].iter().for_each(|&end| owners[end as usize] += 1);
    owners.pop();
    let mut ended = 0;
    for owner in &mut owners {
        ended += *owner;
        *owner = ended;
    }
    owners
}

/// For each offset, how many of the bits before it are set.
#[multiversion::multiversion(targets("x86_64+bmi2+popcnt"))]
pub(crate) fn counts_before(offsets: &[i32], bits: &BooleanBuffer) -> Vec<i32> {
    let (chunks, mut before) = (bits.bit_chunks(), 0);
    let mut words = vec![(0, 0); chunks.chunk_len() + 1];
    for (slot, word) in words.iter_mut().zip(chunks.iter()) {
        (*slot, before) = ((word, before), before + word.count_ones());
    }
    words[chunks.chunk_len()] = (chunks.remainder_bits(), before);
    let mut counts = vec![0; offsets.len()];
    for (count, &at) in counts.iter_mut().zip(offsets) {
        let (word, before) = words[at as usize / 64];
        *count = (before + (word & !(u64::MAX << (at as usize % 64))).count_ones()) as i32;
    }
    counts
}

/// Appends the numbers of a range. One that is short takes no branch on its length.
#[inline(always)]
pub fn append_range(out: &mut Vec<u32>, range: Range<usize>) {
    const EAGER: usize = 8;
    match range.len() {
        length @ ..=EAGER => {
            let numbers: [u32; EAGER] = std::array::from_fn(|step| (range.start + step) as u32);
            append_first(out, numbers, length);
        }
        _ => out.extend(range.start as u32..range.end as u32),
    }
}

/// [`list_parts`] of several list arrays, whose rows must have equal sizes.
pub fn aligned_members(lists: &[ArrayRef]) -> Result<(OffsetBuffer<i32>, Vec<ArrayRef>)> {
    let (mut offsets, members): (Vec<_>, Vec<_>) = lists.iter().map(|list| list_parts(list)).unzip();
    if offsets.iter().any(|other| other[..] != offsets[0][..]) {
        fail!(SIZES_OF_ARRAYS_DONT_MATCH, "The arrays must have equal sizes");
    }
    Ok((offsets.swap_remove(0), members))
}
