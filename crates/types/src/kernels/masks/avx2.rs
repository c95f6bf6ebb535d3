//! AVX2 moves a vector's lanes by a list of their numbers, which a table gives for each byte of a mask.

use std::arch::x86_64::*;

use arrow::datatypes::ArrowNativeType;

/// For each byte: the places of its set bits, and for each place, how many set bits come before it.
static PLACES: [[u8; 8]; 256] = TABLES.0;
static RANKS: [[u8; 8]; 256] = TABLES.1;
const TABLES: ([[u8; 8]; 256], [[u8; 8]; 256]) = {
    let (mut places, mut ranks, mut at) = ([[0; 8]; 256], [[UNSET; 8]; 256], 0usize);
    while at < 256 * 8 {
        let (byte, place) = (at / 8, at % 8);
        if byte >> place & 1 == 1 {
            let rank = (byte & ((1 << place) - 1)).count_ones();
            (places[byte][rank as usize], ranks[byte][place]) = (place as u8, rank as u8);
        }
        at += 1;
    }
    (places, ranks)
};
/// The rank of a place whose bit is not set. A blend looks only at the top bit.
const UNSET: u8 = 0xff;
/// Four bits, each twice, since a lane of 64 bits moves as two of 32.
const DOUBLED: [u8; 16] = [0, 3, 12, 15, 48, 51, 60, 63, 192, 195, 204, 207, 240, 243, 252, 255];

pub fn suits<T>() -> bool {
    matches!(size_of::<T>(), 2 | 4 | 8) && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt")
}

const fn lanes<T>() -> usize {
    if size_of::<T>() == 8 { 4 } else { 8 }
}

/// The first lanes of `from` in the order that `table` has for `bits`. Where it has none, those of `to` stay.
#[inline]
#[target_feature(enable = "avx2")]
fn moved<T: ArrowNativeType>(from: &[T], to: &[T], table: &[[u8; 8]; 256], bits: u8) -> __m256i {
    let (from, to) = (from[..lanes::<T>()].as_ptr(), to[..lanes::<T>()].as_ptr());
    let byte = if size_of::<T>() == 8 { DOUBLED[usize::from(bits & 15)] } else { bits };
    let order = _mm_cvtsi64_si128(i64::from_le_bytes(table[usize::from(byte)]));
    if size_of::<T>() == 2 {
        let order = _mm_cvtepi8_epi16(order);
        let bytes = _mm_add_epi16(_mm_mullo_epi16(order, _mm_set1_epi16(0x0202)), _mm_set1_epi16(0x0100));
        // SAFETY: eight lanes are 16 bytes, and the loads need no alignment.
        let (from, to) = unsafe { (_mm_loadu_si128(from.cast()), _mm_loadu_si128(to.cast())) };
        return _mm256_castsi128_si256(_mm_blendv_epi8(_mm_shuffle_epi8(from, bytes), to, _mm_srai_epi16::<15>(order)));
    }
    // SAFETY: the lanes are 32 bytes, and the loads need no alignment.
    let (from, to) = unsafe { (_mm256_loadu_si256(from.cast()), _mm256_loadu_si256(to.cast())) };
    let order = _mm256_cvtepi8_epi32(order);
    _mm256_blendv_epi8(_mm256_permutevar8x32_epi32(from, order), to, order)
}

#[inline]
#[target_feature(enable = "avx2")]
fn store<T: ArrowNativeType>(vector: __m256i, to: &mut [T]) {
    let to = to[..lanes::<T>()].as_mut_ptr();
    // SAFETY: each store covers exactly those lanes, and any bits make a number.
    unsafe {
        match size_of::<T>() {
            2 => _mm_storeu_si128(to.cast(), _mm256_castsi256_si128(vector)),
            _ => _mm256_storeu_si256(to.cast(), vector),
        }
    }
}

#[inline(always)]
fn bits_of<T>(word: u64, first: usize) -> u8 {
    (word >> first) as u8 & (u8::MAX >> (8 - lanes::<T>()))
}

#[target_feature(enable = "avx2,popcnt")]
pub fn compact<T: ArrowNativeType>(values: &mut [T], mask: impl Iterator<Item = u64>) -> (usize, usize) {
    let (mut kept, mut at) = (0, 0);
    for word in mask {
        for first in (0..64).step_by(lanes::<T>()) {
            let (from, bits) = (&values[at + first..], bits_of::<T>(word, first));
            // As `kept <= at + first`, the store covers only values that were already loaded.
            store(moved(from, from, &PLACES, bits), &mut values[kept..]);
            kept += bits.count_ones() as usize;
        }
        at += 64;
    }
    (kept, at)
}

#[target_feature(enable = "avx2,popcnt")]
pub fn spread<T: ArrowNativeType>(values: &[T], mask: impl Iterator<Item = u64>, places: &mut [T]) -> (usize, usize) {
    let (mut used, mut at) = (0, 0);
    for word in mask {
        // A whole vector is loaded however few of its lanes are used, so the last values are left to the caller.
        if used + word.count_ones() as usize + lanes::<T>() > values.len() {
            break;
        }
        for first in (0..64).step_by(lanes::<T>()) {
            let (to, bits) = (&mut places[at + first..], bits_of::<T>(word, first));
            store(moved(&values[used..], to, &RANKS, bits), to);
            used += bits.count_ones() as usize;
        }
        at += 64;
    }
    (used, at)
}
