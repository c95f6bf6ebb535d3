//! Counting and adding.

use std::marker::PhantomData;

use arrow::array::{ArrayRef, AsArray};
use multiversion::multiversion;
use num_traits::AsPrimitive;
use pando_types::{DataType, MAX_DECIMAL_PRECISION, Result, tuple_array};

use super::{Accumulator, Aggregate, AggregateCall, Declaration, Groups, grown};
use crate::columns::Number;
use crate::{dispatch, with_number};

pub(super) const FUNCTIONS: &[Declaration] = &[
    ("count", 0, |call| {
        call.count(0..=1)?;
        Ok(Aggregate::new(DataType::UInt64, DataType::UInt64, Count::default).never_null())
    }),
    ("sum", 0, sum),
    ("sumWithOverflow", 0, |call| {
        call.expect(&[DataType::is_number])?;
        Ok(with_number!(call.ty(0).to_arrow(), T => sum_as::<T, T>(call.ty(0).clone())))
    }),
    ("avg", 0, average),
];

#[derive(Default)]
pub(super) struct Count(Vec<u64>);

impl Accumulator for Count {
    fn update(&mut self, _: &[ArrayRef], groups: Groups) -> Result<()> {
        let counts = grown(&mut self.0, groups.count());
        match groups {
            Groups::One(rows) => counts[0] += rows as u64,
            Groups::Each(ids, _) => add_by_group(counts, ids, ids, |_| 1),
        }
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        add(&mut self.0, u64::slice(states), groups);
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        self.results(groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        Ok(u64::array(grown(&mut self.0, groups).to_vec()))
    }

    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

struct Sum<T, Total>(Vec<Total>, PhantomData<T>);

impl<T: Number + AsPrimitive<Total>, Total: Number + AsPrimitive<Total>> Accumulator for Sum<T, Total> {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        add(&mut self.0, T::slice(&arguments[0]), groups);
        Ok(())
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        add(&mut self.0, Total::slice(states), groups);
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        self.results(groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        Ok(Total::array(grown(&mut self.0, groups).to_vec()))
    }

    fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

fn add<T: Number + AsPrimitive<Total>, Total: Number>(totals: &mut Vec<Total>, numbers: &[T], groups: Groups) {
    let totals = grown(totals, groups.count());
    match groups {
        Groups::One(_) => totals[0] = totals[0].add_wrapping(total_of(numbers)),
        Groups::Each(ids, _) => add_by_group(totals, ids, numbers, T::as_),
    }
}

#[multiversion(targets("x86_64+avx2+bmi2+fma"))]
fn total_of<T: Number + AsPrimitive<Total>, Total: Number>(numbers: &[T]) -> Total {
    // Separate running totals let floats vectorise too, which may not be reordered otherwise.
    let (mut lanes, (whole, rest)) = ([Total::ZERO; 16], numbers.as_chunks::<16>());
    for chunk in whole {
        for (lane, number) in lanes.iter_mut().zip(chunk) {
            *lane = lane.add_wrapping(number.as_());
        }
    }
    rest.iter().map(|number| number.as_()).chain(lanes).reduce(Total::add_wrapping).unwrap_or_default()
}

fn add_by_group<T: Copy, Total: Number>(totals: &mut [Total], ids: &[u32], values: &[T], widen: impl Fn(T) -> Total) {
    const FEW_GROUPS: usize = 256;
    const COPIES: usize = 4;
    if totals.len() > FEW_GROUPS || ids.len() < COPIES * FEW_GROUPS {
        let mut add = |id: u32, value: T| totals[id as usize] = totals[id as usize].add_wrapping(widen(value));
        let ((id_chunks, last_ids), (value_chunks, last_values)) = (ids.as_chunks::<8>(), values.as_chunks::<8>());
        for (&ids, &values) in id_chunks.iter().zip(value_chunks) {
            (0..8).for_each(|index| add(ids[index], values[index]));
        }
        return last_ids.iter().zip(last_values).for_each(|(&id, &value)| add(id, value));
    }
    // With few groups, each row would wait for the one before it to store the same total. Copies break that chain.
    let mut copies = [[Total::ZERO; COPIES]; FEW_GROUPS];
    let ((id_chunks, last_ids), (value_chunks, last_values)) =
        (ids.as_chunks::<COPIES>(), values.as_chunks::<COPIES>());
    for (ids, values) in id_chunks.iter().zip(value_chunks) {
        for copy in 0..COPIES {
            let total = &mut copies[ids[copy] as usize % FEW_GROUPS][copy];
            *total = total.add_wrapping(widen(values[copy]));
        }
    }
    for (total, copies) in totals.iter_mut().zip(copies) {
        *total = copies.into_iter().fold(*total, Total::add_wrapping);
    }
    add_by_group(totals, last_ids, last_values, widen);
}

fn sum_as<T: Number + AsPrimitive<Total>, Total: Number + AsPrimitive<Total>>(result: DataType) -> Aggregate {
    Aggregate::new(result.clone(), result, || Sum::<T, Total>(Vec::new(), PhantomData))
}

fn sum(call: &AggregateCall) -> Result<Aggregate> {
    call.expect(&[|ty| ty.is_number() || ty.enum_values().is_some()])?;
    Ok(match call.ty(0) {
        ty if ty.is_decimal() => dispatch!(ty.to_arrow(), [Int32 i32, Int64 i64, Decimal128 i128], T => {
            sum_as::<T, i128>(DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: ty.scale() })
        }),
        ty if ty.is_float() => {
            dispatch!(ty.to_arrow(), [Float32 f32, Float64 f64], T => sum_as::<T, f64>(DataType::Float64))
        }
        ty if ty.is_unsigned() => {
            dispatch!(ty.to_arrow(), [UInt8 u8, UInt16 u16, UInt32 u32, UInt64 u64], T => sum_as::<T, u64>(DataType::UInt64))
        }
        ty => {
            dispatch!(ty.to_arrow(), [Int8 i8, Int16 i16, Int32 i32, Int64 i64], T => sum_as::<T, i64>(DataType::Int64))
        }
    })
}

struct Average {
    sum: Box<dyn Accumulator>,
    count: Count,
    to_float: crate::Cast,
}

fn average(call: &AggregateCall) -> Result<Aggregate> {
    let sum = sum(call)?;
    let to_float = crate::Cast::new(&sum.result, &DataType::Float64, call.zone)?;
    let state = DataType::tuple([sum.state.clone(), DataType::UInt64]);
    Ok(Aggregate::new(DataType::Float64, state, move || Average {
        sum: sum.accumulator(),
        count: Count::default(),
        to_float: to_float.clone(),
    }))
}

impl Accumulator for Average {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        self.sum.update(arguments, groups).and(self.count.update(arguments, groups))
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        self.sum.merge(states.as_struct().column(0), groups).and(self.count.merge(states.as_struct().column(1), groups))
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        tuple_array(vec![self.sum.states(groups)?, self.count.states(groups)?], groups)
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        let sums = self.to_float.apply(&self.sum.results(groups)?)?;
        Ok(f64::array(
            f64::slice(&sums)
                .iter()
                .zip(grown(&mut self.count.0, groups))
                .map(|(sum, count)| sum / *count as f64)
                .collect(),
        ))
    }

    fn bytes(&self) -> usize {
        self.sum.bytes() + self.count.bytes()
    }
}
