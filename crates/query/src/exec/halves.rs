//! Groups by a UUID or an IPv6 address as by two numbers, which are quicker to hash, move and compare than 16 bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::Buffer;
use pando_functions::columns::Number;
use pando_types::kernels::{VIEW_PADDING, strings_in};
use pando_types::{DataType, Result, error};

use crate::batch::{Batch, flattened};

const WIDTH: usize = 16;

pub(super) fn suits(ty: &DataType) -> bool {
    matches!(ty, DataType::Uuid | DataType::IPv6)
}

/// Puts two columns in place of the first.
pub(super) fn split_first(mut batch: Batch) -> Result<Batch> {
    let values = flattened(&batch.columns[0])?;
    let word = |bytes: &[u8]| bytes.as_array().map_or(0, |bytes| u128::from_le_bytes(*bytes));
    let (mut lows, mut highs) = (vec![0; batch.rows], vec![0; batch.rows]);
    for ((low, high), bytes) in lows.iter_mut().zip(&mut highs).zip(values.as_binary_view().bytes_iter()) {
        (*low, *high) = (word(bytes) as u64, (word(bytes) >> 64) as u64);
    }
    batch.columns.splice(..1, [u64::array(lows), u64::array(highs)]);
    Ok(batch)
}

/// Undoes [`split_first`].
pub(super) fn join_first(mut batch: Batch) -> Result<Batch> {
    let mut text = Vec::with_capacity(WIDTH * batch.rows + VIEW_PADDING);
    for (low, high) in u64::slice(&batch.columns[0]).iter().zip(u64::slice(&batch.columns[1])) {
        text.extend_from_slice([low.to_le_bytes(), high.to_le_bytes()].as_flattened());
    }
    text.extend([0; VIEW_PADDING]);
    let places = (0..batch.rows).map(|row| ((row * WIDTH) as u32, WIDTH as u32));
    let values: BinaryViewArray =
        strings_in(Buffer::from_vec(text), places).ok_or_else(|| error!(LOGICAL_ERROR, "A batch has too many keys"))?;
    batch.columns.splice(..2, [Arc::new(values) as ArrayRef]);
    Ok(batch)
}
