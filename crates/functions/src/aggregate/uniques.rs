//! Telling a group's values apart without making a [`Value`] of each row.

use arrow::array::{Array, ArrayRef, AsArray};
use pando_types::{Result, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Groups;
use super::fold::{encode, value_bytes};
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

/// Distinct values. They are stored in order, which gives every replica the same bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Value>", into = "Vec<Value>")]
pub(super) struct Uniques {
    /// Those that came by a merge may repeat others.
    values: Vec<Value>,
    /// How many there were when repeats were last removed.
    settled: usize,
    seen: HashSet<u128>,
}

impl Uniques {
    pub fn update(states: &mut [Self], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let identities = identities(arguments, groups.rows())?;
        groups.for_each(|row, group| {
            if states[group].seen.insert(identities[row]) {
                states[group].values.push(row_value(arguments, row));
            }
        });
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.values.extend(other.values);
        if self.values.len() > 2 * self.settled {
            self.values = in_order(std::mem::take(&mut self.values));
            self.settled = self.values.len();
        }
    }

    pub fn sorted(&self) -> Vec<Value> {
        in_order(self.values.clone())
    }

    pub fn bytes(&self) -> usize {
        self.seen.capacity() * size_of::<u128>() + self.values.capacity() * self.values.first().map_or(0, value_bytes)
    }
}

fn in_order(mut values: Vec<Value>) -> Vec<Value> {
    let is_signed = values.iter().all(|value| matches!(value, Value::Int(_)));
    if is_signed || values.iter().all(|value| matches!(value, Value::UInt(_))) {
        let mut numbers: Vec<i128> = values.iter().filter_map(Value::as_i128).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let value = |number: i128| if is_signed { Value::Int(number as i64) } else { Value::UInt(number as u64) };
        return numbers.into_iter().map(value).collect();
    }
    values.sort();
    values.dedup();
    values
}

impl From<Vec<Value>> for Uniques {
    fn from(values: Vec<Value>) -> Self {
        Self { settled: values.len(), values, seen: HashSet::default() }
    }
}

impl From<Uniques> for Vec<Value> {
    fn from(uniques: Uniques) -> Self {
        in_order(uniques.values)
    }
}
