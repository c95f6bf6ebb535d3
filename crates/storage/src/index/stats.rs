//! The least and greatest value of a column in a granule.

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType as ArrowType, Decimal128Type};
use multiversion::multiversion;
use pando_types::Value;
use pando_types::kernels::prefix_rank;
use serde::{Deserialize, Serialize};

use super::range::ValueRange;
use crate::ordinal::{Ordinal, with_ordinal_type};

/// Bounds are [`Ordinal`]s. A string's is its first four bytes, which Arrow keeps at hand, and a 128-bit decimal's is
/// clamped to 64 bits. If every value is NULL, `low` is above `high`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stats {
    low: u64,
    high: u64,
    has_nulls: bool,
}

impl Stats {
    pub fn of(array: &dyn Array) -> Self {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let (low, high) = with_ordinal_type! { array.data_type(),
            T => extremes(array.as_primitive::<T>().values(), nulls, Ordinal::ordinal),
            _ => match array.data_type() {
                ArrowType::Decimal128(..) => extremes(array.as_primitive::<Decimal128Type>().values(), nulls, |value| {
                    (value.clamp(i64::MIN.into(), i64::MAX.into()) as i64).ordinal()
                }),
                ArrowType::BinaryView => {
                    extremes(array.as_binary_view().views(), nulls, |view| prefix_rank(view).into())
                }
                _ => (0, u64::MAX),
            }
        };
        Self { low, high, has_nulls: nulls.is_some() }
    }

    pub fn union(all: &[Self]) -> Self {
        all.iter().fold(Self { low: u64::MAX, high: 0, has_nulls: false }, |a, b| Self {
            low: a.low.min(b.low),
            high: a.high.max(b.high),
            has_nulls: a.has_nulls || b.has_nulls,
        })
    }

    pub(super) fn range(self, ty: &ArrowType) -> ValueRange {
        if self.low > self.high {
            return ValueRange::point(Value::Null);
        }
        let (low, high) = with_ordinal_type! { ty,
            T => {
                let value = <T as ArrowPrimitiveType>::Native::value_of;
                (Some(value(self.low)), Some(value(self.high)))
            },
            _ => match ty {
                ArrowType::Decimal128(..) => {
                    let unclamped = |ordinal| (ordinal != 0 && ordinal != u64::MAX).then(|| i64::value_of(ordinal));
                    (unclamped(self.low), unclamped(self.high))
                }
                ArrowType::BinaryView => {
                    // Short strings are padded with zeros, and all that share a prefix come before the next prefix.
                    let mut low = (self.low as u32).to_be_bytes().to_vec();
                    while low.pop_if(|byte| *byte == 0).is_some() {}
                    let high = (self.high as u32).checked_add(1).map(|next| next.to_be_bytes().to_vec());
                    (Some(Value::Bytes(low)), high.map(Value::Bytes))
                }
                _ => (None, None),
            }
        };
        ValueRange::closed(low, high, self.has_nulls)
    }

    pub fn bounds(self, ty: &ArrowType) -> Option<(Value, Value)> {
        self.range(ty).into_ends().filter(|(_, high)| !high.as_f64().is_some_and(f64::is_nan))
    }
}

#[multiversion(targets = "simd")]
fn extremes<T: Copy>(values: &[T], nulls: Option<&NullBuffer>, ordinal: impl Fn(T) -> u64) -> (u64, u64) {
    let (mut low, mut high) = (u64::MAX, 0);
    let mut widen = |value| (low, high) = (low.min(ordinal(value)), high.max(ordinal(value)));
    match nulls {
        Some(nulls) => nulls.valid_indices().for_each(|row| widen(values[row])),
        None => {
            for &value in values {
                widen(value);
            }
        }
    }
    (low, high)
}
