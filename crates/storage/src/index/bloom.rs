//! A Bloom filter over 64-bit hashes.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Bloom {
    bits: Vec<u8>,
    probes: u32,
}

impl Bloom {
    pub fn new(bytes: usize, probes: u32) -> Self {
        Self { bits: vec![0; bytes.max(8)], probes }
    }

    /// The smallest filter that holds `items` with this rate of false positives.
    pub fn sized_for(items: usize, false_positives: f64) -> Self {
        let probes = -false_positives.log2();
        Self::new(
            (items as f64 * probes / std::f64::consts::LN_2 / 8.0).ceil() as usize,
            probes.round().max(1.0) as u32,
        )
    }

    fn places(&self, hash: u64) -> impl Iterator<Item = (usize, u8)> + use<> {
        let (bits, step) = (8 * self.bits.len() as u128, hash.rotate_left(32) | 1);
        (0..u64::from(self.probes)).map(move |probe| {
            let bit = ((u128::from(hash.wrapping_add(probe.wrapping_mul(step))) * bits) >> 64) as usize;
            (bit / 8, 1 << (bit % 8))
        })
    }

    pub fn insert(&mut self, hash: u64) {
        self.places(hash).for_each(|(byte, bit)| self.bits[byte] |= bit);
    }

    pub fn may_contain(&self, hash: u64) -> bool {
        self.places(hash).all(|(byte, bit)| self.bits[byte] & bit != 0)
    }
}
