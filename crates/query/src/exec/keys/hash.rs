//! Hashes of keys. Nodes that shuffle rows must agree on them, so they are the same on every processor.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::row::{RowConverter, SortField};
use pando_functions::columns::{self, INLINE_BYTES};
use pando_functions::with_one_zero;
use pando_types::Result;
use pando_types::kernels::{hash_bytes, mix};

use super::{bits_of, with_bits};
use crate::batch::flattened;
use crate::exec::coded::as_coded;

#[inline(always)]
pub(super) fn hash_string(strings: &BinaryViewArray, row: usize, seed: u64) -> u64 {
    let view = strings.views()[row];
    if view as u32 as usize <= INLINE_BYTES {
        pando_types::kernels::hash_wide(view, seed)
    } else {
        hash_bytes(strings.value(row), seed)
    }
}

fn hashes_of(array: &ArrayRef) -> Result<Vec<u64>> {
    if let Some(coded) = as_coded(array).filter(|coded| coded.values().len() <= coded.len()) {
        let entries = hashes_of(coded.values())?;
        return Ok(columns::map(coded.keys().values(), |code| entries[code as usize]));
    }
    let array = &with_one_zero(&flattened(array)?)?;
    let mut hashes: Vec<u64> = if let Some(strings) = array.as_binary_view_opt() {
        (0..strings.len()).map(|row| hash_string(strings, row, 0)).collect()
    } else if array.data_type().primitive_width().is_some_and(|width| width <= 8) {
        with_bits!(array, bits => columns::map(&bits, Into::into))
    } else {
        let rows = RowConverter::new(vec![SortField::new(array.data_type().clone())])?
            .convert_columns(std::slice::from_ref(array))?;
        rows.iter().map(|row| hash_bytes(row.data(), 0)).collect()
    };
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = 0);
    }
    Ok(hashes)
}

/// For each row, a number below `parts` that depends only on its keys and the salt.
pub(in crate::exec) fn parts_of(keys: &[ArrayRef], rows: usize, parts: usize, salt: u64) -> Result<Vec<u32>> {
    let (start, part) = (mix(!salt), |hash: u64| (((mix(hash) >> 32) * parts as u64) >> 32) as u32);
    let is_plain = |key: &ArrayRef| key.null_count() == 0 && key.data_type().is_integer();
    if let [only] = keys
        && is_plain(only)
    {
        return Ok(with_bits!(only, bits => columns::map(&bits, |bits| part(absorb(start, bits)))));
    }
    if let [first, second] = keys
        && keys.iter().all(|key| is_plain(key) && key.data_type().primitive_width() == Some(8))
    {
        let part = |first: u64, second: u64| part(absorb(absorb(start, first), second));
        return Ok(columns::zip_map(&bits_of(first), &bits_of(second), part));
    }
    let mut combined = vec![start; rows];
    for key in keys {
        match is_plain(key) {
            true => with_bits!(key, bits => absorb_each(&mut combined, &bits)),
            false => absorb_each(&mut combined, &hashes_of(key)?),
        }
    }
    Ok(columns::map(&combined, part))
}

#[inline(always)]
fn absorb(hash: u64, next: impl Into<u64>) -> u64 {
    mix(hash ^ next.into())
}

fn absorb_each<T: Copy + Into<u64>>(hashes: &mut [u64], next: &[T]) {
    hashes.iter_mut().zip(next).for_each(|(hash, &next)| *hash = absorb(*hash, next));
}
