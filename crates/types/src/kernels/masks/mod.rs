//! Between values and masks with a bit for each.
//!
//! The vector forms take 64 places for each word of a mask. They say how many set bits and how many places they have
//! dealt with, and plain code does the rest.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ArrowNativeType;
use multiversion::multiversion;

/// With fewer bits set than one in this many, going from bit to bit is quicker than moving whole vectors.
#[cfg(target_arch = "x86_64")]
const SPARSE_ONE_IN: usize = 12;

/// One bit per input.
#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
pub fn test<T: Copy>(inputs: &[T], holds: impl Fn(T) -> bool) -> BooleanBuffer {
    let mut words = vec![0u64; inputs.len().div_ceil(64)];
    let (whole, rest) = inputs.as_chunks::<64>();
    for (word, chunk) in words.iter_mut().zip(whole) {
        let mut flags = [0u8; 64];
        for (flag, &input) in flags.iter_mut().zip(chunk) {
            *flag = if holds(input) { u8::MAX } else { 0 };
        }
        *word = top_bits(&flags);
    }
    for (index, &input) in rest.iter().enumerate() {
        words[whole.len()] |= u64::from(holds(input)) << index;
    }
    BooleanBuffer::new(Buffer::from_vec(words), 0, inputs.len())
}

/// The top bit of each of up to 64 bytes, which come in sixteens.
#[inline(always)]
pub(crate) fn top_bits<const N: usize>(flags: &[u8; N]) -> u64 {
    let mut word = 0;
    for (index, sixteen) in flags.as_chunks::<16>().0.iter().enumerate() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such processor has SSE2, and the load takes exactly these 16 bytes, at any alignment.
        let bits = unsafe {
            std::arch::x86_64::_mm_movemask_epi8(std::arch::x86_64::_mm_loadu_si128(sixteen.as_ptr().cast())) as u64
        };
        #[cfg(not(target_arch = "x86_64"))]
        let bits = sixteen.iter().enumerate().fold(0, |bits, (bit, flag)| bits | u64::from(flag >> 7) << bit);
        word |= bits << (16 * index);
    }
    word
}

/// The places of the set bits.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
pub fn set_positions(mask: &BooleanBuffer) -> Vec<u32> {
    // Taking this many from a word at a time, whether or not it has them, spares a wrong guess at where each word ends.
    const EAGER: usize = 12;
    let mut places = Vec::with_capacity(mask.count_set_bits() + EAGER);
    for (mut word, first) in mask.bit_chunks().iter_padded().zip((0..).step_by(64)) {
        while word != 0 {
            let (count, mut some) = (EAGER.min(word.count_ones() as usize), [0; EAGER]);
            for place in &mut some {
                (*place, word) = (first + word.trailing_zeros(), word & word.wrapping_sub(1));
            }
            super::append_first(&mut places, some, count);
        }
    }
    places
}

/// Keeps the values whose bit is set.
pub fn compact<T: ArrowNativeType>(values: &mut Vec<T>, mask: &BooleanBuffer) {
    let (mut kept, mut at, words) = (0, 0, mask.bit_chunks());
    #[cfg(target_arch = "x86_64")]
    if avx512::suits::<T>() {
        // SAFETY: the processor has the features that the function is compiled for.
        (kept, at) = unsafe { avx512::compact(values, words.iter()) };
    } else if avx2::suits::<T>() && mask.count_set_bits() > mask.len() / SPARSE_ONE_IN {
        // SAFETY: likewise.
        (kept, at) = unsafe { avx2::compact(values, words.iter()) };
    }
    for mut word in words.iter_padded().skip(at / 64) {
        if word == u64::MAX {
            values.copy_within(at..at + 64, kept);
            (kept, word) = (kept + 64, 0);
        }
        while word != 0 {
            values[kept] = values[at + word.trailing_zeros() as usize];
            (kept, word) = (kept + 1, word & (word - 1));
        }
        at += 64;
    }
    values.truncate(kept);
}

/// The reverse of [`compact`]: deals `values` out to the places whose bit is set, and leaves the others.
pub fn spread<T: ArrowNativeType>(values: &[T], mask: &BooleanBuffer, places: &mut [T]) {
    let (mut used, mut at) = (0, 0);
    #[cfg(target_arch = "x86_64")]
    if values.len() > mask.len() / SPARSE_ONE_IN {
        let words = mask.bit_chunks();
        if avx512::suits::<T>() {
            // SAFETY: the processor has the features that the function is compiled for.
            (used, at) = unsafe { avx512::spread(values, words.iter(), places) };
        } else if avx2::suits::<T>() {
            // SAFETY: likewise.
            (used, at) = unsafe { avx2::spread(values, words.iter(), places) };
        }
    }
    let rest = mask.slice(at, mask.len() - at);
    rest.set_indices().zip(&values[used..]).for_each(|(place, &value)| places[at + place] = value);
}
