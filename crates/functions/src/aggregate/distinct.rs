//! A group's distinct values. They are stored and given in order, so every replica has the same bytes.

use std::marker::PhantomData;

use arrow::array::ArrayRef;
use num_traits::AsPrimitive;
use pando_types::kernels::mix;
use pando_types::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::fold::{AsValue, Fold, folding, number_arrays, value_bytes};
use super::uniques::{HashSet, identities, row_value};
use super::{Aggregate, Groups};
use crate::columns::Number;
use crate::with_integer;

/// A state of integers is not sorted before it has this many.
const UNSORTED_INTEGERS: usize = 1024;
/// How many of a batch's latest integers are remembered, in order to pass over their repeats.
const RECENT_BITS: u32 = 13;

/// An array of the distinct values. Several arguments count as one tuple, which is then the type.
pub(super) fn distinct_values(ty: &DataType) -> Aggregate {
    let (result, held_as) = (DataType::array(ty.clone()), ty.to_arrow());
    if !held_as.is_integer() || ty.is_nullable() {
        return folding(result, OfValues);
    }
    with_integer!(held_as, T => folding(result, OfIntegers::<T>(PhantomData)))
}

struct OfValues;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Value>", into = "Vec<Value>")]
struct Values {
    /// Those that came by a merge may repeat others.
    values: Vec<Value>,
    /// How many there were when repeats were last removed.
    settled: usize,
    seen: HashSet<u128>,
}

impl From<Vec<Value>> for Values {
    fn from(values: Vec<Value>) -> Self {
        Self { settled: values.len(), values, seen: HashSet::default() }
    }
}

impl From<Values> for Vec<Value> {
    fn from(state: Values) -> Self {
        in_order(state.values)
    }
}

fn in_order(mut values: Vec<Value>) -> Vec<Value> {
    values.sort();
    values.dedup();
    values
}

impl Fold for OfValues {
    type State = Values;

    fn update(&self, states: &mut [Values], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let identities = identities(arguments, groups.rows())?;
        groups.for_each(|row, group| {
            if states[group].seen.insert(identities[row]) {
                states[group].values.push(row_value(arguments, row));
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Values, other: Values) {
        into.values.extend(other.values);
        if into.values.len() > 2 * into.settled {
            into.values = in_order(std::mem::take(&mut into.values));
            into.settled = into.values.len();
        }
    }

    fn result(&self, state: &Values) -> Result<Value> {
        Ok(Value::Array(in_order(state.values.clone())))
    }

    fn heap_bytes(Values { values, seen, .. }: &Values) -> usize {
        seen.capacity() * size_of::<u128>() + values.capacity() * values.first().map_or(0, value_bytes)
    }
}

/// Sorting a list now and then is quicker than a hash table for each group, which no cache would hold.
struct OfIntegers<T>(PhantomData<T>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<AsValue<T>>", into = "Vec<AsValue<T>>")]
#[serde(bound = "T: Number + Ord, f64: AsPrimitive<T>, i128: AsPrimitive<T>")]
struct Integers<T: Number> {
    numbers: Vec<AsValue<T>>,
    /// How many there were when repeats were last removed.
    settled: usize,
}

impl<T: Number + Ord> Integers<T> {
    fn settle(&mut self) {
        self.numbers.sort_unstable_by_key(|number| number.0);
        self.numbers.dedup();
        self.settled = self.numbers.len();
    }

    #[inline]
    fn settle_if_doubled(&mut self) {
        if self.numbers.len() > UNSORTED_INTEGERS.max(2 * self.settled) {
            self.settle();
        }
    }
}

impl<T: Number> From<Vec<AsValue<T>>> for Integers<T> {
    fn from(numbers: Vec<AsValue<T>>) -> Self {
        Self { settled: numbers.len(), numbers }
    }
}

impl<T: Number + Ord> From<Integers<T>> for Vec<AsValue<T>> {
    fn from(mut state: Integers<T>) -> Self {
        state.settle();
        state.numbers
    }
}

impl<T: Number + Ord + AsPrimitive<u64>> Fold for OfIntegers<T>
where
    f64: AsPrimitive<T>,
    i128: AsPrimitive<T>,
{
    type State = Integers<T>;

    fn update(&self, states: &mut [Integers<T>], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let (numbers, slots) = (T::slice(&arguments[0]), groups.rows().next_power_of_two().min(1 << RECENT_BITS));
        let mut recent = vec![(u32::MAX, T::default()); slots];
        groups.for_each(|row, group| {
            let (seen, state) = ((group as u32, numbers[row]), &mut states[group]);
            let slot = &mut recent[seen.1.as_().wrapping_add(mix(group as u64)) as usize & (slots - 1)];
            if std::mem::replace(slot, seen) != seen {
                state.numbers.push(AsValue(seen.1));
                state.settle_if_doubled();
            }
        });
        Ok(())
    }

    fn merge(&self, into: &mut Integers<T>, other: Integers<T>) {
        into.numbers.extend(other.numbers);
        into.settle_if_doubled();
    }

    fn result(&self, state: &Integers<T>) -> Result<Value> {
        Ok(Value::Array(Vec::from(state.clone()).into_iter().map(Value::from).collect()))
    }

    fn results(&self, states: &[Integers<T>], _: &DataType) -> Result<ArrayRef> {
        number_arrays(&Vec::from_iter(states.iter().cloned().map(Vec::from)))
    }

    fn heap_bytes(state: &Integers<T>) -> usize {
        state.numbers.capacity() * size_of::<T>()
    }
}
