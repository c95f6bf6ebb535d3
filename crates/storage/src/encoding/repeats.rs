//! Finds the strings that are equal.
//!
//! Whether a string is new cannot be predicted, and a wrong guess costs more than hashing it. So unless there are only a
//! few distinct strings, the work is done in passes that have no branch on the outcome.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN};
use foldhash::fast::RandomState;
use pando_types::kernels::{self, hash_bytes, hash_wide, same_bytes};

/// The most distinct strings that count as few. Their table stays in the fastest cache.
const FEW: usize = 512;

/// The row where each distinct string first comes up, and for each row the index of its string in that list.
pub fn find_repeats(strings: &BinaryViewArray) -> (Vec<u32>, Vec<u32>) {
    let seed = RandomState::default().hash_one(0);
    among_few(strings.views(), seed).unwrap_or_else(|| number(earliest_rows(strings, seed)))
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

/// For each row, the first that has the same string.
fn earliest_rows(strings: &BinaryViewArray, seed: u64) -> Vec<u32> {
    let views = strings.views().as_ref();
    let mut hashes: Vec<u32> = views.iter().map(|&view| hash_wide(view, seed) as u32).collect();
    for row in kernels::test(views, |view| view as u32 > MAX_INLINE_VIEW_LEN).set_indices() {
        hashes[row] = hash_bytes(strings.value(row), seed) as u32;
    }
    // In each round, the first of the open rows that share a slot takes it. The rows that differ from it stay open.
    let mut open: Vec<u32> = (0..views.len() as u32).collect();
    let (mut earliest, mut alike) = (vec![0; views.len()], vec![0; views.len()]);
    let (mut slots, mut multiplier) = (vec![0; (2 * views.len()).next_power_of_two()], 1u32);
    while !open.is_empty() {
        let shift = u32::BITS.saturating_sub((2 * open.len()).next_power_of_two().ilog2());
        let slot_of = |row: u32| (hashes[row as usize].wrapping_mul(multiplier) >> shift) as usize;
        open.iter().rev().for_each(|&row| slots[slot_of(row)] = row);
        let (mut still_open, mut to_compare) = (0, 0);
        for index in 0..open.len() {
            let (row, first) = (open[index], slots[slot_of(open[index])]);
            let same_hash = hashes[row as usize] == hashes[first as usize];
            (earliest[row as usize], open[still_open], alike[to_compare]) = (first, row, row);
            still_open += usize::from(!same_hash);
            to_compare += usize::from(same_hash & (views[row as usize] != views[first as usize]));
        }
        open.truncate(still_open);
        let differs =
            |&row: &u32| !same_bytes(strings.value(row as usize), strings.value(earliest[row as usize] as usize));
        open.extend(alike[..to_compare].iter().copied().filter(differs));
        multiplier = multiplier.wrapping_mul(0x9e37_79b1);
    }
    earliest
}

/// Numbers the distinct strings in the order in which they come up.
fn number(earliest: Vec<u32>) -> (Vec<u32>, Vec<u32>) {
    let (mut firsts, mut codes, mut count) = (vec![0; earliest.len()], earliest, 0);
    for row in 0..codes.len() {
        let first = codes[row] as usize;
        (firsts[count], codes[row]) = (row as u32, select_unpredictable(first == row, count as u32, codes[first]));
        count += usize::from(first == row);
    }
    firsts.truncate(count);
    (firsts, codes)
}
