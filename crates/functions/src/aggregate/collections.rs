//! Functions that gather a group's values, or count its distinct ones.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use pando_types::{DataType, Result, Value, error};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, folding, value_bytes};
use super::{Aggregate, AggregateCall, Declaration, Groups};
use crate::kernel::MANY;
use crate::scalar::hash_rows;

type HashSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("uniqExact countDistinct", 0, |call| {
        call.count(1..=MANY).map(|_| folding(DataType::UInt64, ExactCount).never_null())
    }),
    ("uniq uniqCombined uniqCombined64 uniqHLL12", 1, |call| {
        call.count(1..=MANY).map(|_| folding(DataType::UInt64, Sketch).never_null())
    }),
    ("groupArray array_agg", 1, |call| gather(call, false)),
    ("groupUniqArray", 1, |call| gather(call, true)),
    ("sumMap", 0, sum_map),
];

/// The values of one row, as one.
pub(super) fn row_value(arguments: &[ArrayRef], row: usize) -> Value {
    match arguments {
        [only] => Value::from_array(only, row),
        _ => Value::Tuple(arguments.iter().map(|argument| Value::from_array(argument, row)).collect()),
    }
}

struct ExactCount;

impl Fold for ExactCount {
    type State = HashSet<Value>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        groups.for_each(|row, group| states[group].extend([row_value(arguments, row)]));
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        into.extend(other);
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        Ok(Value::UInt(state.len() as u64))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.capacity() * state.iter().next().map_or(0, value_bytes)
    }
}

/// Adaptive sampling: keeps the hashes that end in `level` zero bits, raising the level whenever too many do.
///
/// The count is exact up to [`SKETCH_HASHES`], and within about 0.5% above it. It doesn't depend on the order of rows.
struct Sketch;

const SKETCH_HASHES: usize = 1 << 16;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sample {
    level: u32,
    hashes: HashSet<u64>,
}

impl Sample {
    fn add(&mut self, hash: u64) {
        if hash.trailing_zeros() >= self.level && self.hashes.insert(hash) {
            while self.hashes.len() > SKETCH_HASHES {
                self.raise(self.level + 1);
            }
        }
    }

    fn raise(&mut self, level: u32) {
        if level > self.level {
            self.level = level;
            self.hashes.retain(|hash| hash.trailing_zeros() >= level);
        }
    }
}

impl Fold for Sketch {
    type State = Sample;

    fn update(&self, states: &mut [Sample], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let hashes = hash_rows(arguments);
        groups.for_each(|row, group| states[group].add(hashes[row]));
        Ok(())
    }

    fn merge(&self, into: &mut Sample, other: Sample) {
        into.raise(other.level);
        other.hashes.into_iter().for_each(|hash| into.add(hash));
    }

    fn result(&self, state: &Sample) -> Result<Value> {
        Ok(Value::UInt((state.hashes.len() as u64).checked_shl(state.level).unwrap_or(u64::MAX)))
    }

    fn heap_bytes(state: &Sample) -> usize {
        state.hashes.capacity() * size_of::<u64>()
    }
}

fn gather(call: &AggregateCall, distinct: bool) -> Result<Aggregate> {
    call.count(1..=1)?;
    let limit = call.parameters.first().map_or(Some(u64::MAX), Value::as_u64).filter(|&limit| limit > 0);
    let limit = limit
        .ok_or_else(|| error!(BAD_ARGUMENTS, "The parameter of {} must be a positive integer", call.name))?
        as usize;
    let result = DataType::array(call.ty(0).clone());
    Ok(if distinct { folding(result, DistinctValues(limit)) } else { folding(result, Values(limit)) }.never_null())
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
    fn add(&self, state: &mut std::collections::BTreeSet<Value>, value: Value) {
        if state.insert(value) && state.len() > self.0 {
            state.pop_last();
        }
    }
}

impl Fold for DistinctValues {
    type State = std::collections::BTreeSet<Value>;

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

fn sum_map(call: &AggregateCall) -> Result<Aggregate> {
    call.count(1..=2)?;
    let total = |ty: &DataType| match ty {
        DataType::Decimal { .. } | DataType::Nullable(_) => Err(call.illegal()),
        _ => Ok(Aggregate::resolve("sum", &[], std::slice::from_ref(ty))?.result),
    };
    let result = match call.types().collect::<Vec<_>>()[..] {
        [DataType::Map(key, value)] => DataType::Map(Box::new(key.plain().clone()), Box::new(total(value)?)),
        [keys @ DataType::Array(_), DataType::Array(value)] => {
            DataType::tuple([keys.clone(), DataType::array(total(value)?)])
        }
        _ => return Err(call.illegal()),
    };
    Ok(folding(result, SumByKey { as_map: call.arguments.len() == 1 }).never_null())
}

struct SumByKey {
    as_map: bool,
}

fn add_to_key(totals: &mut BTreeMap<Value, Value>, key: Value, next: Value) {
    let add = |total: &mut Value| match (total, &next) {
        (Value::UInt(total), Value::UInt(next)) => *total = total.wrapping_add(*next),
        (Value::Int(total), Value::Int(next)) => *total = total.wrapping_add(*next),
        (total, next) => *total = Value::Float(total.as_f64().unwrap_or(0.0) + next.as_f64().unwrap_or(0.0)),
    };
    totals.entry(key).and_modify(add).or_insert(next);
}

impl Fold for SumByKey {
    type State = BTreeMap<Value, Value>;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        for row in 0..groups.rows() {
            let arrays: Vec<_> = arguments.iter().map(|argument| Value::from_array(argument, row)).collect();
            let arrays: Vec<_> = arrays.iter().filter_map(Value::as_slice).collect();
            let pairs: Vec<_> = match arrays[..] {
                [pairs] => pairs.iter().filter_map(Value::as_slice).map(|pair| (&pair[0], &pair[1])).collect(),
                [keys, values] if keys.len() == values.len() => keys.iter().zip(values).collect(),
                _ => return Err(error!(BAD_ARGUMENTS, "The keys and values of sumMap must have equal sizes")),
            };
            pairs
                .into_iter()
                .for_each(|(key, value)| add_to_key(&mut states[groups.group_of(row)], key.clone(), value.clone()));
        }
        Ok(())
    }

    fn merge(&self, into: &mut Self::State, other: Self::State) {
        other.into_iter().for_each(|(key, value)| add_to_key(into, key, value));
    }

    fn result(&self, state: &Self::State) -> Result<Value> {
        let pairs = state.iter().map(|(key, total)| (key.clone(), total.clone()));
        if self.as_map {
            return Ok(Value::Array(pairs.map(|(key, total)| Value::Tuple(vec![key, total])).collect()));
        }
        let (keys, totals) = pairs.filter(|(_, total)| *total != Value::UInt(0)).unzip();
        Ok(Value::Tuple(vec![Value::Array(keys), Value::Array(totals)]))
    }

    fn heap_bytes(state: &Self::State) -> usize {
        4 * state.len() * state.keys().next().map_or(0, value_bytes)
    }
}
