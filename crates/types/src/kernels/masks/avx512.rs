//! AVX-512 moves a vector's lanes by a mask in one instruction.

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
pub fn compact<T: ArrowNativeType>(values: &mut [T], mask: impl Iterator<Item = u64>) -> (usize, usize) {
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
    (kept, at)
}

#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
pub fn spread<T: ArrowNativeType>(values: &[T], mask: impl Iterator<Item = u64>, places: &mut [T]) -> (usize, usize) {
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
    (used, at)
}
