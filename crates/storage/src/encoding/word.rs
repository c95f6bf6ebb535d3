//! The unsigned integers that every fixed-width value is stored as.

use std::hash::Hash;

use arrow::datatypes::ArrowNativeType;
use num_traits::{PrimInt, WrappingAdd, WrappingSub};

pub trait Word: ArrowNativeType + bytemuck::Pod + PrimInt + WrappingAdd + WrappingSub + Hash {
    const BITS: usize = 8 * size_of::<Self>();
    /// How many fit in 1024 bits, which is a whole number of vector registers on every processor.
    const LANES: usize = 1024 / Self::BITS;

    /// How many bits it takes to write this number.
    #[inline(always)]
    fn width(self) -> usize {
        Self::BITS - self.leading_zeros() as usize
    }
}

impl Word for u8 {}
impl Word for u16 {}
impl Word for u32 {}
impl Word for u64 {}
