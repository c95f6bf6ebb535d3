//! Divides unsigned numbers by multiplying with the divisor's reciprocal, which is several times faster.

#[derive(Clone, Copy)]
pub(crate) struct Divisor {
    /// These have 65 and 33 bits, of which the top one is left out and added back after multiplying.
    wide_reciprocal: u64,
    narrow_reciprocal: u32,
    shift: u32,
}

impl Divisor {
    /// `divisor` is at least 2.
    pub fn new(divisor: u64) -> Self {
        let shift = (divisor - 1).ilog2();
        let reciprocal = |bits: u32| (((1u128 << (shift + 1)) - u128::from(divisor)) << bits) / u128::from(divisor) + 1;
        Self { wide_reciprocal: reciprocal(64) as u64, narrow_reciprocal: reciprocal(32) as u32, shift }
    }

    #[inline(always)]
    pub fn wide(self, number: u64) -> u64 {
        let high = ((u128::from(number) * u128::from(self.wide_reciprocal)) >> 64) as u64;
        (((number - high) >> 1) + high) >> self.shift
    }

    /// For a divisor that fits 32 bits too. This works on whole vectors.
    #[inline(always)]
    pub fn narrow(self, number: u32) -> u32 {
        let high = ((u64::from(number) * u64::from(self.narrow_reciprocal)) >> 32) as u32;
        (((number - high) >> 1) + high) >> self.shift
    }
}
