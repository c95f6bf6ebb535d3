//! Functions that gather a group's values, or count its distinct ones.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use arrow::array::ArrayRef;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::distinct::distinct_values;
use super::fold::{AsValue, Fold, folding, number_arrays, value_bytes};
use super::sample::Sampling;
use super::uniques::{HashSet, identities, row_value};
use super::{Aggregate, AggregateCall, Declaration, Groups};
use crate::columns::Number;
use crate::kernel::MANY;
use crate::with_number;

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("uniqExact countDistinct", 0, |call| {
        call.count(1..=MANY).map(|_| folding(DataType::UInt64, ExactCount).never_null())
    }),
    ("uniq uniqCombined uniqCombined64 uniqHLL12", 1, |call| {
        call.count(1..=MANY).map(|_| folding(DataType::UInt64, Sampling).never_null())
    }),
    ("groupArray array_agg", 1, |call| gather(call, false)),
    ("groupUniqArray", 1, |call| gather(call, true)),
    ("uniqUpTo", 1, |call| {
        call.count(1..=MANY)?;
        let most = if call.parameters == [Value::UInt(0)] { 0 } else { call.size(0, Some(5), 100)? };
        Ok(folding(DataType::UInt64, OfFew(DistinctValues(most + 1), |values| Value::UInt(values.len() as u64)))
            .never_null())
    }),
    ("singleValueOrNull", 0, |call| {
        call.expect(&[DataType::can_be_nullable])?;
        let only = |values: &BTreeSet<Value>| values.first().filter(|_| values.len() == 1).cloned().into();
        Ok(folding(call.ty(0).nullable(), OfFew(DistinctValues(2), only)))
    }),
];

struct ExactCount;

impl Fold for ExactCount {
    type State = HashSet<u128>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let identities = identities(arguments, groups.rows())?;
        groups.for_each(|row, group| _ = states[group].insert(identities[row]));
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        into.extend(other);
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        Ok(Value::UInt(state.len() as u64))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.capacity() * size_of::<u128>()
    }
}

fn gather(call: &AggregateCall, distinct: bool) -> Result<Aggregate> {
    call.count(1..=1)?;
    let limit = call.size(0, Some(u64::MAX), u64::MAX)?;
    let result = DataType::array(call.ty(0).clone());
    let aggregate = match (distinct, call.ty(0).to_arrow()) {
        (true, _) if call.parameters.is_empty() => distinct_values(call.ty(0)),
        (true, _) => folding(result, DistinctValues(limit)),
        (false, ty) if ty.is_primitive() => with_number!(ty, T => folding(result, Numbers::<T>(limit, PhantomData))),
        (false, _) => folding(result, Values(limit)),
    };
    Ok(aggregate.never_null())
}

/// [`Values`] for numbers, whose states have the same bytes.
struct Numbers<T>(usize, PhantomData<T>);

/// Without a limit, a long stretch of numbers is a piece of its own, so that it is copied only into the result.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<AsValue<T>>", into = "Vec<AsValue<T>>")]
#[serde(bound = "T: Number, f64: AsPrimitive<T>, i128: AsPrimitive<T>")]
struct Pieces<T: Number> {
    earlier: Vec<Vec<AsValue<T>>>,
    earlier_capacity: usize,
    latest: Vec<AsValue<T>>,
}

const PIECE_NUMBERS: usize = 4096;

impl<T: Number> Pieces<T> {
    fn all(&self) -> impl Iterator<Item = &Vec<AsValue<T>>> + Clone {
        self.earlier.iter().chain([&self.latest])
    }

    fn add(&mut self, piece: Vec<AsValue<T>>, limit: usize) {
        match limit == usize::MAX && piece.len() >= PIECE_NUMBERS {
            true => {
                self.earlier_capacity += self.latest.capacity();
                self.earlier.push(std::mem::replace(&mut self.latest, piece));
            }
            false => self.latest.extend(piece.into_iter().take(limit.saturating_sub(self.latest.len()))),
        }
    }
}

impl<T: Number> From<Vec<AsValue<T>>> for Pieces<T> {
    fn from(latest: Vec<AsValue<T>>) -> Self {
        Self { earlier: Vec::new(), earlier_capacity: 0, latest }
    }
}

impl<T: Number> From<Pieces<T>> for Vec<AsValue<T>> {
    fn from(pieces: Pieces<T>) -> Self {
        pieces.all().flatten().copied().collect()
    }
}

impl<T: Number> Fold for Numbers<T>
where
    f64: AsPrimitive<T>,
    i128: AsPrimitive<T>,
{
    type State = Pieces<T>;

    fn update(&self, states: &mut [Pieces<T>], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let numbers = T::slice(&arguments[0]);
        if let (Groups::One(_), [only]) = (groups, &mut *states) {
            only.add(numbers.iter().take(self.0).copied().map(AsValue).collect(), self.0);
            return Ok(());
        }
        groups.for_each(|row, group| {
            if states[group].latest.len() < self.0 {
                states[group].latest.push(AsValue(numbers[row]));
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Pieces<T>, other: Pieces<T>) {
        other.earlier.into_iter().chain([other.latest]).for_each(|piece| into.add(piece, self.0));
    }

    fn result(&self, state: &Pieces<T>) -> Result<Value> {
        Ok(Value::Array(state.all().flatten().copied().map(Value::from).collect()))
    }

    fn results(&self, states: &[Pieces<T>], _: &DataType) -> Result<ArrayRef> {
        number_arrays(states.iter().map(Pieces::all))
    }

    fn heap_bytes(state: &Pieces<T>) -> usize {
        (state.earlier_capacity + state.latest.capacity()) * size_of::<T>()
    }
}

/// The first values, up to a limit.
struct Values(usize);

impl Fold for Values {
    type State = Vec<Value>;

    fn update(&self, states: &mut [Vec<Value>], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        groups.for_each(|row, group| {
            let has_room = states[group].len() < self.0;
            states[group].extend(has_room.then(|| row_value(arguments, row)));
        });
        Ok(())
    }

    fn merge(&self, into: &mut Vec<Value>, other: Vec<Value>) {
        into.extend(other.into_iter().take(self.0.saturating_sub(into.len())));
    }

    fn result(&self, state: &Vec<Value>) -> Result<Value> {
        Ok(Value::Array(state.clone()))
    }

    fn heap_bytes(state: &Vec<Value>) -> usize {
        state.capacity() * state.first().map_or(0, value_bytes)
    }
}

/// The least distinct values, up to a limit. Keeping them in order gives every replica the same array.
struct DistinctValues(usize);

impl DistinctValues {
    fn add(&self, state: &mut BTreeSet<Value>, value: Value) {
        if state.insert(value) && state.len() > self.0 {
            state.pop_last();
        }
    }
}

impl Fold for DistinctValues {
    type State = BTreeSet<Value>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        groups.for_each(|row, group| self.add(&mut states[group], row_value(arguments, row)));
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        other.into_iter().for_each(|value| self.add(into, value));
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        Ok(Value::Array(state.iter().cloned().collect()))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        2 * state.len() * state.first().map_or(0, value_bytes)
    }
}

/// Something made of the first few distinct values.
struct OfFew(DistinctValues, fn(&BTreeSet<Value>) -> Value);

impl Fold for OfFew {
    type State = <DistinctValues as Fold>::State;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        self.0.update(states, arguments, groups)
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        self.0.merge(into, other);
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        Ok(self.1(state))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        DistinctValues::heap_bytes(state)
    }
}
