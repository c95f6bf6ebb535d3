//! `uniq`, by adaptive sampling: keeps the hashes that end in `level` zero bits, raising the level whenever too many do.
//!
//! The count is exact up to [`MOST_HASHES`], and within about 0.5% above it. It doesn't depend on the order of rows.

use arrow::array::ArrayRef;
use pando_types::{Result, Value};
use serde::{Deserialize, Serialize};

use super::Groups;
use super::fold::Fold;
use super::pile::Pile;
use crate::columns::{compacted, test};
use crate::scalar::hash_rows;

const MOST_HASHES: usize = 1 << 16;

pub(super) struct Sampling;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "(u32, Vec<u64>)", into = "(u32, Vec<u64>)")]
pub(super) struct Sample {
    level: u32,
    hashes: Pile<u64>,
}

impl From<(u32, Vec<u64>)> for Sample {
    fn from((level, hashes): (u32, Vec<u64>)) -> Self {
        Self { level, hashes: hashes.into() }
    }
}

impl From<Sample> for (u32, Vec<u64>) {
    fn from(mut sample: Sample) -> Self {
        sample.thin();
        (sample.level, sample.hashes.into_distinct())
    }
}

impl Sample {
    #[inline(always)]
    fn add(&mut self, hash: u64) {
        if hash.trailing_zeros() >= self.level && self.hashes.push(hash) {
            self.thin();
        }
    }

    fn thin(&mut self) {
        self.hashes.settle();
        while self.hashes.len() > MOST_HASHES {
            self.raise(self.level + 1);
        }
    }

    fn raise(&mut self, level: u32) {
        if level > self.level {
            self.level = level;
            self.hashes.retain(|hash| hash.trailing_zeros() >= level);
        }
    }
}

impl Fold for Sampling {
    type State = Sample;

    fn update(&self, states: &mut [Sample], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let hashes = hash_rows(arguments);
        if let (Groups::One(_), [only @ Sample { level: 1..64, .. }]) = (groups, &mut *states) {
            // Whether a hash is sampled cannot be predicted, so that is found for all of them first.
            let low_bits = (1 << only.level) - 1;
            compacted(&hashes, &test(&hashes, |hash| hash & low_bits == 0)).into_iter().for_each(|hash| only.add(hash));
            return Ok(());
        }
        groups.for_each(|row, group| states[group].add(hashes[row]));
        Ok(())
    }

    fn merge(&self, into: &mut Sample, mut other: Sample) {
        into.raise(other.level);
        other.raise(into.level);
        if into.hashes.append(other.hashes) {
            into.thin();
        }
    }

    fn result(&self, state: &Sample) -> Result<Value> {
        let (level, hashes) = state.clone().into();
        Ok(Value::UInt((hashes.len() as u64).checked_shl(level).unwrap_or(u64::MAX)))
    }

    fn heap_bytes(state: &Sample) -> usize {
        state.hashes.heap_bytes()
    }
}
