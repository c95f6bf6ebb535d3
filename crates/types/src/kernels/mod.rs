//! The innermost loops that storage, functions and operators share.
//!
//! Each picks its vector instructions as it runs, and has a plain form for processors that lack them.

mod masks;
mod strings;
mod views;

pub(crate) use masks::top_bits;
pub use masks::{compact, set_positions, spread, test};
pub use strings::{
    append, append_exactly, append_first, append_row, compare_rows, concat, hash_bytes, hash_wide, mix, repacked,
    same_bytes, table_seed, total_length,
};
pub use views::{VIEW_PADDING, prefix_rank, strings_in, strings_of_lengths, view};

/// Starts to fetch a value into the cache, if there is one at `index`.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, which reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The least and the greatest value. With none, the greatest possible and the least.
#[multiversion::multiversion(targets("x86_64+avx2+bmi2+fma"))]
pub fn bounds<T: Copy + Ord + num_traits::Bounded>(values: &[T]) -> (T, T) {
    let (mut low, mut high) = (T::max_value(), T::min_value());
    for &value in values {
        (low, high) = (low.min(value), high.max(value));
    }
    (low, high)
}
