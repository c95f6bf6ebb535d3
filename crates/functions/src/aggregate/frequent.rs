//! `topK`, by Misra and Gries's summary: when there are too many counts, all are lowered until enough reach zero.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use pando_types::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, folding, value_bytes};
use super::{Aggregate, AggregateCall, Groups};

/// The fewest values that are counted exactly.
const MIN_COUNTERS: usize = 1024;

pub(super) fn frequent(call: &AggregateCall) -> Result<Aggregate> {
    let wanted = call.size(0, Some(10), 0xFF_FFFF)?;
    let counters = (wanted * call.size(1, Some(3), 0xFF_FFFF)?).max(MIN_COUNTERS);
    Ok(folding(DataType::array(call.ty(0).clone()), Frequent { wanted, counters }).never_null())
}

struct Frequent {
    wanted: usize,
    counters: usize,
}

/// Stored in the order of the values, which gives every replica the same bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Value, u64>", into = "BTreeMap<Value, u64>")]
struct Counts(HashTable<Counter>);

#[derive(Clone)]
struct Counter {
    value: Value,
    /// Kept, so that growing and merging read no string.
    hash: u64,
    count: u64,
}

/// Bytes hash as the [`Value`] that holds them does.
fn hash_of(value: &(impl Hash + ?Sized)) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(value)
}

impl Counter {
    fn new(value: Value, count: u64) -> Self {
        Self { hash: hash_of(&value), value, count }
    }

    /// The most frequent first, and the lesser value among equals.
    fn by_frequency(&self, other: &Self) -> Ordering {
        other.count.cmp(&self.count).then_with(|| self.value.cmp(&other.value))
    }
}

impl Counts {
    fn insert(&mut self, new: Counter) {
        self.0.insert_unique(new.hash, new, |counter| counter.hash);
    }

    /// False if the value has no counter.
    #[inline]
    fn raise(&mut self, hash: u64, is_it: impl Fn(&Value) -> bool, weight: u64) -> bool {
        let found = self.0.find_mut(hash, |counter| counter.hash == hash && is_it(&counter.value));
        found.map(|counter| counter.count = counter.count.saturating_add(weight)).is_some()
    }

    fn add(&mut self, new: Counter) {
        if !self.raise(new.hash, |value| *value == new.value, new.count) {
            self.insert(new);
        }
    }
}

impl From<BTreeMap<Value, u64>> for Counts {
    fn from(stored: BTreeMap<Value, u64>) -> Self {
        let mut counts = Self(HashTable::with_capacity(stored.len()));
        stored.into_iter().for_each(|(value, count)| counts.insert(Counter::new(value, count)));
        counts
    }
}

impl From<Counts> for BTreeMap<Value, u64> {
    fn from(counts: Counts) -> Self {
        counts.0.into_iter().map(|counter| (counter.value, counter.count)).collect()
    }
}

impl Frequent {
    #[inline]
    fn trim(&self, counts: &mut Counts) {
        if counts.0.len() > 2 * self.counters {
            let mut all: Vec<_> = counts.0.drain().collect();
            let floor = all.select_nth_unstable_by(self.counters, Counter::by_frequency).1.count;
            // Some that tie with the floor stay, so that there is an answer even if no value repeats.
            all.into_iter().take(self.counters).for_each(|it| counts.insert(Counter { count: it.count - floor, ..it }));
        }
    }
}

impl Fold for Frequent {
    type State = Counts;

    fn update(&self, states: &mut [Counts], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let strings = arguments[0].as_binary_view_opt();
        groups.for_each(|row, group| {
            let count = arguments.get(1).map_or(1, |weights| Value::from_array(weights, row).as_u64().unwrap_or(0));
            let (counts, value) = (&mut states[group], || Value::from_array(&arguments[0], row));
            match strings.map(|strings| strings.value(row)).map(|text| (text, hash_of(text))) {
                Some((text, hash)) if counts.raise(hash, |value| value.as_bytes() == Some(text), count) => return,
                Some((_, hash)) => counts.insert(Counter { value: value(), hash, count }),
                None => counts.add(Counter::new(value(), count)),
            }
            self.trim(counts);
        });
        Ok(())
    }

    fn merge(&self, into: &mut Counts, mut other: Counts) {
        if into.0.len() < other.0.len() {
            std::mem::swap(into, &mut other);
        }
        other.0.into_iter().for_each(|counter| into.add(counter));
        self.trim(into);
    }

    fn result(&self, state: &Counts) -> Result<Value> {
        let mut ranked: Vec<_> = state.0.iter().collect();
        if self.wanted < ranked.len() {
            ranked.select_nth_unstable_by(self.wanted, |a, b| a.by_frequency(b));
            ranked.truncate(self.wanted);
        }
        ranked.sort_unstable_by(|a, b| a.by_frequency(b));
        Ok(Value::Array(ranked.into_iter().map(|counter| counter.value.clone()).collect()))
    }

    fn heap_bytes(state: &Counts) -> usize {
        state.0.capacity()
            * state.0.iter().next().map_or(0, |counter| value_bytes(&counter.value) + 2 * size_of::<u64>())
    }
}
