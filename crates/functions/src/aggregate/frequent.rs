//! `topK`, by Misra and Gries's summary: when there are too many counts, all are lowered until enough reach zero.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray, make_view};
use foldhash::fast::RandomState;
use hashbrown::hash_table::{Entry, HashTable};
use pando_types::kernels::{hash_wide, mix, table_seed};
use pando_types::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, folding, value_bytes};
use super::{Aggregate, AggregateCall, Groups};
use crate::columns::INLINE_BYTES;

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
    key: Key,
    count: u64,
}

/// A value, in a form that for the usual ones needs no memory of its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Negative(i64),
    Whole(u64),
    /// A string that fits a view: its first eight bytes and its next four, padded with zeros, and its length.
    Short(u64, u32, u8),
    /// With its hash, so that growing and merging read no string.
    Other(Box<(Value, u64)>),
}

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

impl Key {
    #[inline]
    fn of_view(view: u128) -> Self {
        Self::Short(((view >> 32) as u64).swap_bytes(), ((view >> 96) as u32).swap_bytes(), view as u8)
    }

    fn of(value: Value) -> Self {
        match value {
            Value::UInt(number) => Self::Whole(number),
            Value::Int(number) => u64::try_from(number).map_or(Self::Negative(number), Self::Whole),
            Value::Bytes(bytes) if bytes.len() <= INLINE_BYTES => Self::of_view(make_view(&bytes, 0, 0)),
            other => {
                let hash = HASHER.hash_one(&other);
                Self::Other(Box::new((other, hash)))
            }
        }
    }

    fn value(&self) -> Value {
        match *self {
            Self::Negative(number) => Value::Int(number),
            Self::Whole(number) => Value::UInt(number),
            Self::Short(first, next, length) => {
                Value::Bytes([&first.to_be_bytes()[..], &next.to_be_bytes()].concat()[..length.into()].to_vec())
            }
            Self::Other(ref held) => held.0.clone(),
        }
    }

    #[inline(always)]
    fn hash(&self) -> u64 {
        match *self {
            Self::Negative(number) => mix(number as u64 ^ table_seed()),
            Self::Whole(number) => mix(number ^ table_seed()),
            Self::Short(first, next, _) => hash_wide(u128::from(first) | u128::from(next) << 64, table_seed()),
            Self::Other(ref held) => held.1,
        }
    }
}

impl Counts {
    #[inline(always)]
    fn add(&mut self, new: Counter) {
        match self.0.entry(new.key.hash(), |counter| counter.key == new.key, |counter| counter.key.hash()) {
            Entry::Occupied(mut known) => known.get_mut().raise(new.count),
            Entry::Vacant(room) => drop(room.insert(new)),
        }
    }

    /// Copies a long string only if it has no counter yet. Bytes hash as the [`Value`] that holds them does.
    fn add_long(&mut self, text: &[u8], count: u64) {
        let is_it = |counter: &Counter| matches!(&counter.key, Key::Other(held) if held.0.as_bytes() == Some(text));
        let hash = HASHER.hash_one(text);
        match self.0.entry(hash, is_it, |counter| counter.key.hash()) {
            Entry::Occupied(mut known) => known.get_mut().raise(count),
            Entry::Vacant(room) => {
                room.insert(Counter { key: Key::Other(Box::new((Value::Bytes(text.to_vec()), hash))), count });
            }
        }
    }
}

impl Counter {
    fn raise(&mut self, by: u64) {
        self.count = self.count.saturating_add(by);
    }
}

impl From<BTreeMap<Value, u64>> for Counts {
    fn from(stored: BTreeMap<Value, u64>) -> Self {
        let mut counts = Self(HashTable::with_capacity(stored.len()));
        stored.into_iter().for_each(|(value, count)| counts.add(Counter { key: Key::of(value), count }));
        counts
    }
}

impl From<Counts> for BTreeMap<Value, u64> {
    fn from(counts: Counts) -> Self {
        counts.0.into_iter().map(|counter| (counter.key.value(), counter.count)).collect()
    }
}

impl Frequent {
    #[inline]
    fn trim(&self, counts: &mut Counts) {
        if counts.0.len() > 2 * self.counters {
            self.lower(counts);
        }
    }

    #[inline(never)]
    fn lower(&self, counts: &mut Counts) {
        let mut all: Vec<_> = counts.0.iter().map(|counter| Reverse(counter.count)).collect();
        let Reverse(floor) = *all.select_nth_unstable(self.counters).1;
        let mut kept: Vec<_> = counts.0.drain().collect();
        if all.iter().filter(|count| count.0 > floor).count() >= self.wanted {
            kept.retain(|counter| counter.count > floor);
        } else {
            // Some that tie with the floor stay, so that there is an answer even if no value repeats.
            kept.select_nth_unstable_by(self.wanted, |a, b| b.count.cmp(&a.count).then_with(|| a.key.cmp(&b.key)));
            kept.truncate(self.wanted);
        }
        for Counter { key, count } in kept {
            counts.0.insert_unique(key.hash(), Counter { key, count: count - floor }, |counter| counter.key.hash());
        }
    }
}

impl Fold for Frequent {
    type State = Counts;

    fn update(&self, states: &mut [Counts], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let strings = arguments[0].as_binary_view_opt();
        groups.for_each(|row, group| {
            let count = arguments.get(1).map_or(1, |weights| Value::from_array(weights, row).as_u64().unwrap_or(0));
            let counts = &mut states[group];
            match strings.map(|strings| (strings, strings.views()[row])) {
                Some((strings, view)) if view as u32 as usize > INLINE_BYTES => {
                    counts.add_long(strings.value(row), count)
                }
                short => {
                    let key = short
                        .map_or_else(|| Key::of(Value::from_array(&arguments[0], row)), |(_, view)| Key::of_view(view));
                    counts.add(Counter { key, count });
                }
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

    /// The most frequent first, and the lesser value among equals.
    fn result(&self, state: &Counts) -> Result<Value> {
        let mut counts: Vec<_> = state.0.iter().map(|counter| Reverse(counter.count)).collect();
        let least = if self.wanted < counts.len() { counts.select_nth_unstable(self.wanted - 1).1.0 } else { 0 };
        let contenders = state.0.iter().filter(|counter| counter.count >= least);
        let mut ranked: Vec<_> = contenders.map(|counter| (Reverse(counter.count), counter.key.value())).collect();
        ranked.sort_unstable();
        Ok(Value::Array(ranked.into_iter().take(self.wanted).map(|(_, value)| value).collect()))
    }

    fn heap_bytes(state: &Counts) -> usize {
        let held = |counter: &Counter| if let Key::Other(held) = &counter.key { value_bytes(&held.0) } else { 0 };
        state.0.capacity() * (size_of::<Counter>() + state.0.iter().take(8).map(held).sum::<usize>() / 8)
    }
}
