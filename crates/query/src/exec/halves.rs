//! Groups by a UUID or an IPv6 address as by two numbers, which are quicker to hash, move and compare than 16 bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use pando_functions::columns::Number;
use pando_types::{DataType, Result};

use super::keys::{as_words, from_words};
use crate::batch::{Batch, flattened};

pub(super) fn suits(ty: &DataType) -> bool {
    matches!(ty, DataType::Uuid | DataType::IPv6)
}

/// Puts two columns in place of the first.
pub(super) fn split_first(mut batch: Batch) -> Result<Batch> {
    let values = flattened(&batch.columns[0])?;
    let (mut lows, mut highs) = (vec![0; batch.rows], vec![0; batch.rows]);
    for ((low, high), word) in lows.iter_mut().zip(&mut highs).zip(as_words(values.as_binary_view())) {
        (*low, *high) = (word as u64, (word >> 64) as u64);
    }
    batch.columns.splice(..1, [u64::array(lows), u64::array(highs)]);
    Ok(batch)
}

/// Undoes [`split_first`].
pub(super) fn join_first(mut batch: Batch) -> Batch {
    let halves = u64::slice(&batch.columns[0]).iter().zip(u64::slice(&batch.columns[1]));
    let values = from_words(halves.map(|(&low, &high)| u128::from(high) << 64 | u128::from(low)));
    batch.columns.splice(..2, [Arc::new(values) as ArrayRef]);
    batch
}
