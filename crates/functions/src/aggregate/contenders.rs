//! Narrows a whole column down to the rows that may be its least or its greatest, with no branch on a row.

use std::cmp::Ordering;

use arrow::array::{BinaryViewArray, ByteView};
use pando_types::kernels::{bounds, compact, prefix_rank, set_positions};

use crate::columns::{INLINE_BYTES, map, test};

/// So few are compared one by one.
const FEW: usize = 16;

/// Keeps the rows with the best first four bytes, then those of them with the best next eight, and so on.
pub(super) fn among_strings(strings: &BinaryViewArray, better: Ordering) -> Vec<u32> {
    let (views, flip) = (&strings.views()[..], if better.is_gt() { 0 } else { u64::MAX });
    let ranks = map(views, |view| prefix_rank(view) ^ flip as u32);
    let best = bounds(&ranks).1;
    let mut rows = set_positions(&test(&ranks, |rank| rank == best));
    let (buffers, mut at) = (Vec::from_iter(strings.data_buffers().iter().map(|buffer| buffer.as_slice())), 4);
    while rows.len() > FEW {
        let ranks = match rows.len() == views.len() {
            true => map(
                views,
                #[inline(always)]
                |view| word_at(view, &buffers, at) ^ flip,
            ),
            false => map(
                &rows,
                #[inline(always)]
                |row| word_at(views[row as usize], &buffers, at) ^ flip,
            ),
        };
        let (worst, best) = bounds(&ranks);
        if worst != best {
            compact(&mut rows, &test(&ranks, |rank| rank == best));
        } else {
            // Copies of one entry of a dictionary would stay to their last byte.
            let (first, view) = (rows[0], views[rows[0] as usize]);
            rows.retain(|&row| row == first || views[row as usize] != view);
            if rows.iter().all(|&row| views[row as usize] as u32 as usize <= at + 8) {
                break;
            }
        }
        at += 8;
    }
    rows
}

/// Eight bytes of a string, with zeros past its end, as a number that sorts as they do. `at` is 4, 12, 20 and so on.
#[inline(always)]
fn word_at(view: u128, buffers: &[&[u8]], at: usize) -> u64 {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    let left = (length as usize).saturating_sub(at).min(8);
    let word = if length as usize <= INLINE_BYTES {
        (view >> 64) as u64
    } else {
        let (text, start) = (buffers[buffer_index as usize], offset as usize + at);
        match text.get(start..start + 8).and_then(<[u8]>::as_array) {
            Some(word) => u64::from_le_bytes(*word),
            None => last_bytes(text, start),
        }
    };
    word.swap_bytes() & !u64::MAX.unbounded_shr(8 * left as u32)
}

#[cold]
fn last_bytes(text: &[u8], start: usize) -> u64 {
    text.iter().skip(start).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}
