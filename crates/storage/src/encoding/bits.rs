//! Bitmaps: storing them, and moving between "one bit a row" and "one bit a selected row".

use arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;
use pando_types::kernels;

use super::ints::{self, Ints};
use super::wire::{Parsed, Reader, Writer};

pub(super) fn write(bits: &BooleanBuffer, out: &mut Writer) {
    ints::write_nested(&bits.bit_chunks().iter_padded().take(bits.len().div_ceil(64)).collect::<Vec<_>>(), 1, out);
}

pub(super) fn parse(input: &mut Reader, length: usize) -> Parsed<BooleanBuffer> {
    let words = length.div_ceil(64);
    Ok(from_words(Ints::<u64>::parse_checked(input, words)?.decode(0..words), length))
}

fn from_words(words: Vec<u64>, length: usize) -> BooleanBuffer {
    BooleanBuffer::new(Buffer::from_vec(words), 0, length)
}

/// The bits at the positions where `mask` is set.
#[multiversion(targets("x86_64+bmi2+popcnt"))]
pub fn gather(bits: &BooleanBuffer, mask: &BooleanBuffer) -> BooleanBuffer {
    let (bits, masks) = (words_of(bits), words_of(mask));
    let (mut out, mut used, mut current) = (vec![0; masks.len() + 1], 0, 0);
    for (&bits, &mask) in bits.iter().zip(&masks) {
        let (joined, after) =
            (u128::from(extract(bits, mask)) << (used % 64) | current, used + mask.count_ones() as usize);
        out[used / 64] = joined as u64;
        (current, used) = (std::hint::select_unpredictable(after / 64 > used / 64, joined >> 64, joined), after);
    }
    out[used / 64] = current as u64;
    from_words(out, used)
}

fn words_of(bits: &BooleanBuffer) -> Vec<u64> {
    let (chunks, mut words) = (bits.bit_chunks(), Vec::with_capacity(bits.len() / 64 + 3));
    words.extend(chunks.iter());
    words.push(chunks.remainder_bits());
    words
}

/// The inverse of [`gather`]: deals `bits` out to the positions where `mask` is set.
#[multiversion(targets("x86_64+bmi2+popcnt"))]
pub fn scatter(bits: &BooleanBuffer, mask: &BooleanBuffer) -> BooleanBuffer {
    let (mut source, mut words, mut used) = (words_of(bits), words_of(mask), 0);
    source.extend([0, 0]);
    for word in &mut words {
        let next = (u128::from(source[used / 64 + 1]) << 64 | u128::from(source[used / 64])) >> (used % 64);
        used += word.count_ones() as usize;
        *word = deposit(next as u64, *word);
    }
    from_words(words, mask.len())
}

/// For each code, the bit of `table` that it names.
pub fn look_up(codes: &[u32], table: &BooleanBuffer) -> BooleanBuffer {
    match table.count_set_bits() {
        0 => BooleanBuffer::new_unset(codes.len()),
        all if all == table.len() => BooleanBuffer::new_set(codes.len()),
        1 => equal(codes, table.set_indices().sum::<usize>() as u32),
        most if most + 1 == table.len() => !&equal(codes, (!table).set_indices().sum::<usize>() as u32),
        _ => {
            let table: Vec<bool> = table.iter().collect();
            kernels::test(codes, |code| table[code as usize])
        }
    }
}

/// Where `values` equal `wanted`.
pub fn equal<T: Copy + PartialEq>(values: &[T], wanted: T) -> BooleanBuffer {
    kernels::test(values, |value| value == wanted)
}

#[inline(always)]
fn extract(bits: u64, mask: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has the instruction.
        return unsafe { std::arch::x86_64::_pext_u64(bits, mask) };
    }
    positions(mask).enumerate().fold(0, |out, (to, from)| out | (bits >> from & 1) << to)
}

#[inline(always)]
fn deposit(bits: u64, mask: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has the instruction.
        return unsafe { std::arch::x86_64::_pdep_u64(bits, mask) };
    }
    positions(mask).enumerate().fold(0, |out, (from, to)| out | (bits >> from & 1) << to)
}

fn positions(mask: u64) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(mask), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(u64::trailing_zeros)
}
