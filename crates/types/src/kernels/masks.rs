//! Between values and masks with a bit for each.

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ArrowNativeType;
use multiversion::multiversion;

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

#[inline(always)]
fn top_bits(flags: &[u8; 64]) -> u64 {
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

/// Keeps the values whose bit is set.
pub fn compact<T: ArrowNativeType>(values: &mut Vec<T>, mask: &BooleanBuffer) {
    let (mut kept, mut at, words) = (0, 0, mask.bit_chunks());
    #[cfg(target_arch = "x86_64")]
    if wide::suits::<T>() {
        // SAFETY: the processor has the features that the function is compiled for.
        (kept, at) = (unsafe { wide::compact(values, words.iter()) }, words.chunk_len() * 64);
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
    if wide::suits::<T>() && values.len() > mask.len() / 16 {
        let words = mask.bit_chunks();
        // SAFETY: the processor has the features that the function is compiled for.
        (used, at) = (unsafe { wide::spread(values, words.iter(), places) }, words.chunk_len() * 64);
    }
    let rest = mask.slice(at, mask.len() - at);
    rest.set_indices().zip(&values[used..]).for_each(|(place, &value)| places[at + place] = value);
}

/// With AVX-512, which moves a vector's lanes by a mask in one instruction. Each function takes 64 places for each word
/// of the mask, and says how many of its bits were set.
#[cfg(target_arch = "x86_64")]
mod wide {
    use std::arch::x86_64::*;

    use arrow::datatypes::ArrowNativeType;

    pub fn suits<T>() -> bool {
        size_of::<T>() <= 8 && is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512bw")
    }

    #[inline(always)]
    fn lanes_of<T>(word: u64, vector: usize) -> u64 {
        let lanes = 64 / size_of::<T>();
        word >> (vector * lanes) & u64::MAX >> (64 - lanes)
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
    pub fn compact<T: ArrowNativeType>(values: &mut [T], mask: impl Iterator<Item = u64>) -> usize {
        let (lanes, mut kept, mut at) = (64 / size_of::<T>(), 0, 0);
        for word in mask {
            for vector in 0..size_of::<T>() {
                let bits = lanes_of::<T>(word, vector);
                // SAFETY: the slice is 64 bytes long, and the load needs no alignment.
                let input = unsafe { _mm512_loadu_si512(values[at..at + lanes].as_ptr().cast()) };
                let output = match size_of::<T>() {
                    1 => _mm512_maskz_compress_epi8(bits, input),
                    2 => _mm512_maskz_compress_epi16(bits as u32, input),
                    4 => _mm512_maskz_compress_epi32(bits as u16, input),
                    _ => _mm512_maskz_compress_epi64(bits as u8, input),
                };
                // SAFETY: likewise. As `kept <= at`, the store covers only values that were already loaded.
                unsafe { _mm512_storeu_si512(values[kept..kept + lanes].as_mut_ptr().cast(), output) };
                (kept, at) = (kept + bits.count_ones() as usize, at + lanes);
            }
        }
        kept
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
    pub fn spread<T: ArrowNativeType>(values: &[T], mask: impl Iterator<Item = u64>, places: &mut [T]) -> usize {
        let (lanes, mut used, mut at) = (64 / size_of::<T>(), 0, 0);
        for word in mask {
            for vector in 0..size_of::<T>() {
                let bits = lanes_of::<T>(word, vector);
                let (from, to) = (&values[used..][..bits.count_ones() as usize], &mut places[at..at + lanes]);
                // SAFETY: `to` is 64 bytes long, and an expanding load reads one value of `from` for each bit.
                unsafe {
                    let (old, source) = (_mm512_loadu_si512(to.as_ptr().cast()), from.as_ptr());
                    let new = match size_of::<T>() {
                        1 => _mm512_mask_expandloadu_epi8(old, bits, source.cast()),
                        2 => _mm512_mask_expandloadu_epi16(old, bits as u32, source.cast()),
                        4 => _mm512_mask_expandloadu_epi32(old, bits as u16, source.cast()),
                        _ => _mm512_mask_expandloadu_epi64(old, bits as u8, source.cast()),
                    };
                    _mm512_storeu_si512(to.as_mut_ptr().cast(), new);
                }
                (used, at) = (used + from.len(), at + lanes);
            }
        }
        used
    }
}
