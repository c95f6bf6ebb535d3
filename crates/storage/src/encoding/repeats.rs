//! Finds the strings that are equal.

use std::hash::BuildHasher;

use arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN};
use arrow::buffer::BooleanBuffer;
use foldhash::fast::RandomState;
use pando_types::kernels::{self, hash_bytes, hash_wide, prefetch, same_bytes};

/// The most distinct strings that count as few. Their table stays in the fastest cache.
const FEW: usize = 512;
/// Setting the empty strings aside pays from this share on.
const EMPTY_ONE_IN: usize = 4;

/// The row where each distinct string first comes up, and for each row the index of its string in that list.
pub fn find_repeats(strings: &BinaryViewArray) -> (Vec<u32>, Vec<u32>) {
    let seed = RandomState::default().hash_one(0);
    if let Some(found) = among_few(strings.views(), seed) {
        return found;
    }
    let is_empty = kernels::test(strings.views(), |view| view as u32 == 0);
    match is_empty.count_set_bits() > is_empty.len() / EMPTY_ONE_IN {
        true => beside_empty_ones(strings, &is_empty, seed),
        false => among_many(strings, seed),
    }
}

/// Gives up at a long string, or when there are too many distinct ones.
fn among_few(views: &[u128], seed: u64) -> Option<(Vec<u32>, Vec<u32>)> {
    const EMPTY: u16 = u16::MAX;
    let (mut slots, mut distinct) = ([EMPTY; 16 * FEW], Vec::new());
    let (mut firsts, mut codes) = (Vec::new(), Vec::with_capacity(views.len()));
    for (row, &view) in views.iter().enumerate() {
        let mut slot = hash_wide(view, seed) as usize % slots.len();
        while distinct.get(usize::from(slots[slot])).is_some_and(|known| *known != view) {
            slot = (slot + 1) % slots.len();
        }
        if slots[slot] == EMPTY {
            if distinct.len() == FEW || view as u32 > MAX_INLINE_VIEW_LEN {
                return None;
            }
            slots[slot] = distinct.len() as u16;
            distinct.push(view);
            firsts.push(row as u32);
        }
        codes.push(slots[slot].into());
    }
    Some((firsts, codes))
}

/// Looks up only the first of the empty strings. Each of the others would cost a wrong guess at whether it is new.
fn beside_empty_ones(strings: &BinaryViewArray, is_empty: &BooleanBuffer, seed: u64) -> (Vec<u32>, Vec<u32>) {
    let (mut rows, views) = (Vec::from_iter((!is_empty).set_indices_u32()), strings.views());
    let first_empty = is_empty.set_indices().next().expect("some strings are empty");
    rows.insert(first_empty, first_empty as u32);
    let picked = rows.iter().map(|&row| views[row as usize]).collect();
    // SAFETY: each view is a copy of one from a valid array with the same buffers.
    let picked = unsafe { BinaryViewArray::new_unchecked(picked, strings.data_buffers().to_vec(), None) };
    let (firsts, picked_codes) = among_many(&picked, seed);
    let mut codes = vec![picked_codes[first_empty]; views.len()];
    rows.iter().zip(picked_codes).for_each(|(&row, code)| codes[row as usize] = code);
    (super::ints::translate(&firsts, &rows), codes)
}

fn among_many(strings: &BinaryViewArray, seed: u64) -> (Vec<u32>, Vec<u32>) {
    let (views, is_long) = (strings.views().as_ref(), |view: u128| view as u32 > MAX_INLINE_VIEW_LEN);
    // Each row's hash gives way to its code. Long strings get a pass of their own, which needs no branch on the length.
    let mut codes: Vec<u32> = views.iter().map(|&view| hash_wide(view, seed) as u32).collect();
    for row in kernels::test(views, is_long).set_indices() {
        codes[row] = hash_bytes(strings.value(row), seed) as u32;
    }
    let same = |a: usize, b: usize| {
        views[a] == views[b] || is_long(views[a]) && same_bytes(strings.value(a), strings.value(b))
    };
    // Open addressing. The bits of a hash that pick a slot are replaced, in the slot, by a first row plus one.
    let mut slots = vec![0u32; (2 * views.len()).next_power_of_two()];
    let (mut firsts, low_bits) = (Vec::new(), slots.len() - 1);
    for row in 0..views.len() {
        prefetch(&slots, codes[(row + 8).min(views.len() - 1)] as usize & low_bits);
        let (mut slot, tag) = (codes[row] as usize & low_bits, codes[row] as usize & !low_bits);
        codes[row] = loop {
            let held = slots[slot] as usize;
            if held == 0 {
                slots[slot] = (tag | (row + 1)) as u32;
                firsts.push(row as u32);
                break firsts.len() as u32 - 1;
            }
            if held & !low_bits == tag && same((held & low_bits) - 1, row) {
                break codes[(held & low_bits) - 1];
            }
            slot = (slot + 1) & low_bits;
        };
    }
    (firsts, codes)
}
