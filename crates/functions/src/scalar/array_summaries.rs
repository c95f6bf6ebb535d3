//! Counting, adding and aggregating over each array's members.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::ArrowNativeTypeOp;
use pando_types::{DataType, Result, list_array};

use super::lists::{Lists, element_of, is_array};
use crate::columns::{Datum, Number, build_strings, map, whole_arrays};
use crate::kernel::{Call, Kernel, MANY};
use crate::registry::Registry;
use crate::{Aggregate, with_number};

pub(super) fn register(all: &mut Registry) {
    all.add("arrayExists", exists);
    all.add("arrayAll", every);
    all.add("arrayCount", |call| by_truth(call, DataType::UInt64, Lists::counts));
    all.add("arrayFirstIndex", |call| by_truth(call, DataType::UInt32, Lists::first_places));
    all.add("arraySum", |call| numbers_of(call).and_then(|_| reduce(call, "sum", 0..1)));
    all.add("arrayAvg", |call| numbers_of(call).and_then(|_| reduce(call, "avgOrDefault", 0..1)));
    all.add("arrayMin", |call| reduce(call, "min", 0..1));
    all.add("arrayMax", |call| reduce(call, "max", 0..1));
    all.add("arrayReduce", |call| reduce(call, call.text(0)?, 1..call.count(2..=MANY)?));
    all.add("arrayCumSum", |call| {
        let total = Aggregate::resolve("sum", &[], &[numbers_of(call)?])?.result_type().clone();
        Ok(running(total, true))
    });
    all.add("arrayDifference", |call| {
        call.expect(&[is_array])?;
        let difference = match element_of(call, 0)? {
            ty if ty.is_nullable() => return Err(call.illegal()),
            ty if ty.is_float() => DataType::Float64,
            ty if ty.is_decimal() => ty,
            DataType::DateTime64 { scale, .. } => DataType::Decimal { precision: 18, scale },
            ty if ty.is_integer() || ty.is_date_or_time() => DataType::integer(true, 2 * ty.width().unwrap_or(8)),
            _ => return Err(call.illegal()),
        };
        Ok(running(difference, false))
    });
    all.add("arrayStringConcat array_to_string", |call| {
        call.expect_some(&[is_array, DataType::is_string], 1)?;
        let run = |args: &[Datum], rows| {
            let (list, separator) = (Lists::of(&args[0]), args.get(1).map(Datum::strings));
            let pieces = list.members.as_binary_view();
            build_strings(rows, |row, out| {
                for (index, at) in list.range(row).filter(|&at| pieces.is_valid(at)).enumerate() {
                    if let Some(separator) = separator.as_ref().filter(|_| index > 0) {
                        out.extend_from_slice(separator(row));
                    }
                    out.extend_from_slice(pieces.value(at));
                }
                Ok(())
            })
        };
        let piece = Some(element_of(call, 0)?).filter(DataType::is_string).unwrap_or(DataType::String.nullable());
        Ok(Kernel::new(DataType::String, run).takes([DataType::array(piece)]))
    });
}

pub(super) fn holds_conditions(ty: &DataType) -> bool {
    ty.element().is_some_and(|element| element.is_condition())
}

pub(super) fn exists(call: &Call) -> Result<Kernel> {
    by_truth(call, DataType::UInt8, |lists, holds| map(&lists.counts(holds), |count| u32::from(count > 0)))
}

/// Turns arrays, and which of their members are true, into a result for each.
type Summary = fn(&Lists, &BooleanBuffer) -> Vec<u32>;

fn by_truth(call: &Call, result: DataType, summary: Summary) -> Result<Kernel> {
    call.expect(&[holds_conditions])?;
    let run = move |args: &[Datum], _| {
        let list = Lists::of(&args[0]);
        let bits = Datum::from(list.members.clone()).truth(list.members.len());
        Ok(u32::array(summary(&list, &bits)))
    };
    Kernel::new(DataType::UInt32, run).cast_to(&result, call.zone)
}

/// The type of the members of the one argument, which are numbers.
fn numbers_of(call: &Call) -> Result<DataType> {
    call.count(1..=1)?;
    Some(element_of(call, 0)?).filter(|ty| ty.is_number() && !ty.is_nullable()).ok_or_else(|| call.illegal())
}

/// Each member's sum with all before it, or else its difference from the one before it.
fn running(ty: DataType, sums: bool) -> Kernel {
    let run = move |args: &[Datum], rows| {
        let list = Lists::of(&args[0]);
        let results = with_number!(list.members.data_type(), T => {
            let mut numbers = T::slice(&list.members).to_vec();
            for row in 0..rows {
                let numbers = &mut numbers[list.range(row)];
                let mut earlier = numbers.first().copied().filter(|_| !sums).unwrap_or_default();
                for number in numbers {
                    let result = if sums { number.add_wrapping(earlier) } else { number.sub_wrapping(earlier) };
                    (earlier, *number) = (if sums { result } else { *number }, result);
                }
            }
            T::array(numbers)
        });
        list_array(list.offsets, results)
    };
    Kernel::new(DataType::array(ty.clone()), run).takes([DataType::array(ty)])
}

/// Runs an aggregate function, written as `name` or `name(parameters)`, over the members of each row's arrays.
fn reduce(call: &Call, function: &str, arrays: Range<usize>) -> Result<Kernel> {
    call.count(arrays.end..=arrays.end)?;
    let DataType::AggregateFunction { function, parameters, .. } = format!("AggregateFunction({function})").parse()?
    else {
        return Err(call.illegal());
    };
    let members = arrays.clone().map(|index| element_of(call, index)).collect::<Result<Vec<_>>>()?;
    let aggregate =
        Aggregate::resolve(&function, &crate::aggregate::parse_parameters(&parameters)?, &members)?.over_arrays();
    let kernel = Kernel::new(aggregate.result_type().clone(), move |args, rows| {
        aggregate.of_each_row(&whole_arrays(&args[arrays.clone()], rows)?, rows)
    });
    Ok(kernel.can_fail())
}

pub(super) fn every(call: &Call) -> Result<Kernel> {
    by_truth(call, DataType::UInt8, |lists, holds| map(&lists.counts(&!holds), |count| u32::from(count == 0)))
}
