//! Telling a group's values apart without making a [`Value`] of each row.

use arrow::array::{Array, ArrayRef, AsArray};
use pando_types::{Result, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::fold::encode;
use crate::columns::{INLINE_BYTES, Number};
use crate::with_integer;

pub(super) type HashSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;

/// No number and no short string has these bits.
const NULL_IDENTITY: u128 = 1 << 127 | u32::MAX as u128;

/// The values of one row, as one.
pub(super) fn row_value(arguments: &[ArrayRef], row: usize) -> Value {
    match arguments {
        [only] => Value::from_array(only, row),
        _ => Value::Tuple(arguments.iter().map(|argument| Value::from_array(argument, row)).collect()),
    }
}

/// Numbers and short strings stand for themselves. As in ClickHouse, anything longer is known by a hash of 128 bits.
pub(super) fn identities(arguments: &[ArrayRef], rows: usize) -> Result<Vec<u128>> {
    let mut identities: Vec<u128> = match arguments {
        [only] if let Some(strings) = only.as_binary_view_opt() => {
            let identity = |(row, &view): (usize, &u128)| {
                if view as u32 as usize <= INLINE_BYTES { view } else { xxh3_128(strings.value(row)) }
            };
            strings.views().iter().enumerate().map(identity).collect()
        }
        [only] if only.data_type().is_integer() => {
            with_integer!(only.data_type(), T => T::slice(only).iter().map(|&number| number as u128).collect())
        }
        [only] if *only.data_type() == f64::ARROW => {
            f64::slice(only).iter().map(|number| number.to_bits().into()).collect()
        }
        _ => {
            let mut bytes = Vec::new();
            let of_values = |row: usize| {
                bytes.clear();
                encode(&row_value(arguments, row), &mut bytes).map(|()| xxh3_128(&bytes))
            };
            return (0..rows).map(of_values).collect();
        }
    };
    if let Some(nulls) = arguments[0].nulls() {
        (!nulls.inner()).set_indices().for_each(|row| identities[row] = NULL_IDENTITY);
    }
    Ok(identities)
}
