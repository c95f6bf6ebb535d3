//! What is known of some values, and whether any of them can pass a test.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use pando_types::Value;

use crate::{RisingFunction, Test};

/// The values other than NULL lie between two bounds, in [`Value`]'s order.
#[derive(Clone, Debug)]
pub struct ValueRange {
    /// `None` if there are only NULLs.
    ends: Option<(Bound<Value>, Bound<Value>)>,
    has_nulls: bool,
}

impl ValueRange {
    pub const UNKNOWN: Self = Self { ends: Some((Unbounded, Unbounded)), has_nulls: true };

    pub fn point(value: Value) -> Self {
        Self::sorted(Included(value.clone()), Included(value))
    }

    pub fn closed(low: Option<Value>, high: Option<Value>, has_nulls: bool) -> Self {
        Self { ends: Some((low.map_or(Unbounded, Included), high.map_or(Unbounded, Included))), has_nulls }
    }

    /// A stretch of the sort order, in which NULL comes last.
    pub fn sorted(low: Bound<Value>, high: Bound<Value>) -> Self {
        let has_nulls = matches!(high, Unbounded | Included(Value::Null)) && !matches!(low, Excluded(Value::Null));
        let ends = match (low, high) {
            (Included(Value::Null) | Excluded(Value::Null), _) => None,
            (low, Included(Value::Null) | Excluded(Value::Null)) => Some((low, Unbounded)),
            ends => Some(ends),
        };
        Self { ends, has_nulls }
    }

    /// A range that holds all of these.
    pub fn covering(all: &[Self]) -> Self {
        let (ends, has_nulls) = (all.iter().flat_map(|range| &range.ends), all.iter().any(|range| range.has_nulls));
        let widest = ends.map(|(low, high)| (value_at(low), value_at(high))).reduce(|(low, high), (from, to)| {
            (low.zip(from).map(|(a, b)| a.min(b)), high.zip(to).map(|(a, b)| a.max(b)))
        });
        match widest {
            Some((low, high)) => Self::closed(low.cloned(), high.cloned(), has_nulls),
            None => Self { ends: None, has_nulls },
        }
    }

    pub fn into_ends(self) -> Option<(Value, Value)> {
        match self.ends? {
            (Included(low), Included(high)) if !self.has_nulls => Some((low, high)),
            _ => None,
        }
    }

    /// The range of a function's results. It may give NULL where its input is not, or the reverse.
    pub fn through(&self, RisingFunction(function): &RisingFunction) -> Self {
        let map = |bound| function(value_at(bound)?).filter(|result| !result.is_null());
        match &self.ends {
            Some((low, high)) => match (map(low), map(high)) {
                // The function does not rise here after all, and a range that holds nothing would hide every row.
                (Some(low), Some(high)) if low > high => Self::UNKNOWN,
                (low, high) => Self::closed(low, high, true),
            },
            None => Self::UNKNOWN,
        }
    }

    pub fn may_pass(&self, test: &Test) -> bool {
        let Some((low, high)) = &self.ends else { return matches!(test, Test::IsNull) && self.has_nulls };
        let (low, high) = (low.as_ref(), high.as_ref());
        let point = match (low, high) {
            (Included(low), Included(high)) if low == high => Some(low),
            _ => None,
        };
        match test {
            Test::IsNull => self.has_nulls,
            Test::IsNotNull => true,
            Test::Range(from, to) => meet(low, to.as_ref()) && meet(from.as_ref(), high),
            Test::In(values) => {
                let first = values.partition_point(|value| !meet(low, Included(value)));
                values.get(first).is_some_and(|value| meet(Included(value), high))
            }
            // NaN is unequal even to itself.
            Test::NotEqual(value) => point != Some(value) || value.as_f64().is_some_and(f64::is_nan),
            Test::Has(member) => point.and_then(Value::as_slice).is_none_or(|members| members.contains(member)),
            Test::Contains { bytes, .. } => {
                point.and_then(Value::as_bytes).is_none_or(|text| memchr::memmem::find(text, bytes).is_some())
            }
        }
    }
}

fn value_at(bound: &Bound<Value>) -> Option<&Value> {
    match bound {
        Included(value) | Excluded(value) => Some(value),
        Unbounded => None,
    }
}

/// Whether some value could be both above `low` and below `high`.
fn meet(low: Bound<&Value>, high: Bound<&Value>) -> bool {
    match (low, high) {
        (Unbounded, _) | (_, Unbounded) => true,
        (Included(low), Included(high)) => low <= high,
        (Included(low) | Excluded(low), Included(high) | Excluded(high)) => low < high,
    }
}
