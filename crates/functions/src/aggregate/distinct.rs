//! A group's distinct values. They are stored and given in order, so every replica has the same bytes.

use std::marker::PhantomData;

use arrow::array::ArrayRef;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, Value};
use serde::{Deserialize, Serialize};

use super::fold::{AsValue, Fold, folding, number_arrays, value_bytes};
use super::pile::Pile;
use super::uniques::{HashSet, identities, row_value};
use super::{Aggregate, Groups};
use crate::columns::Number;
use crate::with_integer;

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

struct OfIntegers<T>(PhantomData<T>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<AsValue<T>>", into = "Vec<AsValue<T>>")]
#[serde(bound = "T: Number + Ord + AsPrimitive<u64>, f64: AsPrimitive<T>, i128: AsPrimitive<T>")]
struct Integers<T: Number>(Pile<T>);

impl<T: Number> From<Vec<AsValue<T>>> for Integers<T> {
    fn from(numbers: Vec<AsValue<T>>) -> Self {
        Self(Vec::from_iter(numbers.into_iter().map(|number| number.0)).into())
    }
}

impl<T: Number + Ord + AsPrimitive<u64>> From<Integers<T>> for Vec<AsValue<T>> {
    fn from(state: Integers<T>) -> Self {
        let mut numbers = state.0.into_distinct();
        numbers.sort_unstable();
        numbers.into_iter().map(AsValue).collect()
    }
}

impl<T: Number + Ord + AsPrimitive<u64>> Fold for OfIntegers<T>
where
    f64: AsPrimitive<T>,
    i128: AsPrimitive<T>,
{
    type State = Integers<T>;

    fn update(&self, states: &mut [Integers<T>], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let numbers = T::slice(&arguments[0]);
        groups.for_each(|row, group| _ = states[group].0.push(numbers[row]));
        Ok(())
    }

    fn merge(&self, into: &mut Integers<T>, other: Integers<T>) {
        into.0.append(other.0);
    }

    fn result(&self, state: &Integers<T>) -> Result<Value> {
        Ok(Value::Array(Vec::from(state.clone()).into_iter().map(Value::from).collect()))
    }

    fn results(&self, states: &[Integers<T>], _: &DataType) -> Result<ArrayRef> {
        number_arrays(Vec::from_iter(states.iter().cloned().map(Vec::from)).iter().map(|numbers| [numbers]))
    }

    fn heap_bytes(state: &Integers<T>) -> usize {
        state.0.heap_bytes()
    }
}
