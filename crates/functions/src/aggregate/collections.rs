//! Functions that gather a group's values, or count its distinct ones.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use arrow::array::ArrayRef;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, Value};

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

impl<T: Number> Fold for Numbers<T>
where
    f64: AsPrimitive<T>,
    i128: AsPrimitive<T>,
{
    type State = Vec<AsValue<T>>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let numbers = T::slice(&arguments[0]);
        if let (Groups::One(_), [only]) = (groups, &mut *states) {
            only.extend(numbers.iter().take(self.0.saturating_sub(only.len())).copied().map(AsValue));
            return Ok(());
        }
        groups.for_each(|row, group| {
            if states[group].len() < self.0 {
                states[group].push(AsValue(numbers[row]));
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        into.extend_from_slice(&other[..other.len().min(self.0.saturating_sub(into.len()))]);
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        Ok(Value::Array(state.iter().copied().map(Value::from).collect()))
    }

    fn results(&self, states: &[Self::State], _: &DataType) -> Result<ArrayRef> {
        number_arrays(states)
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.capacity() * size_of::<T>()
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
