//! Arrays.
//!
//! No function here takes a lambda. The binder turns `arrayFilter(f, a)` into `arrayFilter(arrayMap(f, a), a)`, so
//! each gets the lambda's results as its first argument.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_comparator};
use arrow::buffer::OffsetBuffer;
use arrow::compute::SortOptions;
use pando_types::{DataType, Result, Value, default_array, fail, list_array};

use super::strings::substring;
use super::tuples::{lookup, whole_arrays};
use crate::columns::{Datum, Number, list_parts};
use crate::kernel::{Call, Kernel, MANY, any};
use crate::registry::Registry;
use crate::{Aggregate, Groups, comparison_type, supertype};

/// The most members that `range` makes for one block, as in ClickHouse.
const MAX_RANGE_MEMBERS: i128 = 500_000_000;

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("array", |call| {
        let element = supertype(call.types().map(DataType::plain))?;
        let takes = vec![element.clone(); call.arguments.len()];
        let result = DataType::array(element.clone());
        Ok(Kernel::new(result, move |args, rows| of_columns(&element, &whole_arrays(args, rows)?, rows)).takes(takes))
    });
    for name in [
        "String", "UInt8", "UInt16", "UInt32", "UInt64", "Int8", "Int16", "Int32", "Int64", "Float32", "Float64",
        "Date",
    ] {
        all.add(&format!("emptyArray{name}"), move |_| {
            Kernel::constant(DataType::array(name.parse()?), Value::Array(Vec::new()))
        });
    }
    all.add("range", range);
    all.add_seeing_nulls("arrayElement", element);
    all.add_seeing_nulls("has", |call| search(call, DataType::UInt8, |matches| matches.any(|equal| equal).into()));
    all.add_seeing_nulls("indexOf", |call| search(call, DataType::UInt64, first_position));
    all.add_seeing_nulls("countEqual", |call| {
        search(call, DataType::UInt64, |matches| matches.filter(|&equal| equal).count() as u64)
    });
    all.add("hasAll", |call| compare_sets(call, |set, wanted| wanted.iter().all(|member| set.contains(member))));
    all.add("hasAny", |call| compare_sets(call, |set, wanted| wanted.iter().any(|member| set.contains(member))));
    all.add("arrayConcat", concat);
    all.add("arrayReverse", reverse);
    all.add("arrayPopBack", |call| {
        rearrange(call, 1..=1, |_| Ok(|range: Range<usize>| range.start..range.end.max(range.start + 1) - 1))
    });
    all.add("arrayPopFront", |call| rearrange(call, 1..=1, |_| Ok(|range: Range<usize>| range.skip(1))));
    all.add("arraySlice", |call| {
        call.expect_some(&[is_array, DataType::is_integer, DataType::is_integer], 1)?;
        let slice = |row: Vec<Value>| {
            let number = |index: usize| row.get(index).and_then(Value::as_i64);
            let all = members(&row[0]);
            Ok(Value::Array(all[substring(all.len(), number(1).unwrap_or(1), number(2).unwrap_or(i64::MAX))].to_vec()))
        };
        Ok(Kernel::by_row(call.ty(0).clone(), slice))
    });
    all.add("arrayFilter", |call| {
        rearrange(call, 2..=2, |conditions| {
            let keep = Datum::from(conditions.clone()).truth(conditions.len());
            Ok(move |range: Range<usize>| range.filter(|&at| keep.value(at)).collect::<Vec<_>>())
        })
    });
    all.add("arraySort", |call| sort(call, false));
    all.add("arrayReverseSort", |call| sort(call, true));
    all.add("arrayDistinct", |call| {
        call.expect(&[is_array])?;
        Ok(Kernel::by_row(DataType::array(element_of(call, 0)?.base().clone()), |row| {
            let mut seen = HashSet::new();
            Ok(Value::Array(
                members(&row[0]).iter().filter(|member| !member.is_null() && seen.insert(*member)).cloned().collect(),
            ))
        }))
    });
    all.add("arrayUniq", |call| {
        call.expect(&[is_array])?;
        Ok(Kernel::by_row(DataType::UInt32, |row| {
            Ok((members(&row[0]).iter().collect::<HashSet<_>>().len() as u32).into())
        }))
    });
    all.add("arrayEnumerate", |call| {
        call.expect(&[is_array])?;
        Ok(Kernel::new(DataType::array(DataType::UInt32), |args, _| {
            let offsets = list_parts(&args[0].array).0;
            let numbers = offsets.lengths().flat_map(|length| 1..=length as u32).collect();
            list_array(offsets, u32::array(numbers))
        }))
    });
    all.add("arrayStringConcat", |call| {
        call.expect_some(&[is_array, DataType::is_string], 1)?;
        let join = |row: Vec<Value>| {
            let pieces: Vec<_> = members(&row[0]).iter().filter_map(Value::as_bytes).collect();
            Ok(Value::Bytes(pieces.join(row.get(1).and_then(Value::as_bytes).unwrap_or_default())))
        };
        Ok(Kernel::by_row(DataType::String, join).takes([DataType::array(DataType::String.nullable())]))
    });
    all.add("arrayExists", |call| by_truth(call, DataType::UInt8, |bits| bits.any(|bit| bit).into()));
    all.add("arrayAll", |call| by_truth(call, DataType::UInt8, |bits| bits.all(|bit| bit).into()));
    all.add("arrayCount", |call| by_truth(call, DataType::UInt32, |bits| bits.filter(|&bit| bit).count() as u64));
    all.add("arrayFirstIndex", |call| by_truth(call, DataType::UInt32, first_position));
    all.add("arraySum", |call| reduce(call, "sum", 0..1));
    all.add("arrayMin", |call| reduce(call, "min", 0..1));
    all.add("arrayMax", |call| reduce(call, "max", 0..1));
    all.add("arrayAvg", |call| reduce(call, "avgOrDefault", 0..1));
    all.add("arrayReduce", |call| reduce(call, call.text(0)?, 1..call.count(2..=MANY)?));
}

/// Turns one flag per member into the row's result.
type Summary = fn(&mut Flags) -> u64;
type Flags<'a> = Box<dyn Iterator<Item = bool> + 'a>;

fn first_position(flags: &mut Flags) -> u64 {
    flags.position(|flag| flag).map_or(0, |at| at as u64 + 1)
}

fn is_array(ty: &DataType) -> bool {
    matches!(ty.plain(), DataType::Array(_))
}

fn element_of(call: &Call, index: usize) -> Result<DataType> {
    call.ty(index).element().filter(|_| is_array(call.ty(index))).ok_or_else(|| call.illegal())
}

fn members(array: &Value) -> &[Value] {
    array.as_slice().unwrap_or_default()
}

fn range_of(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// For each row, an array of that row's values in `columns`.
pub(super) fn of_columns(element: &DataType, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let order: Vec<_> = (0..rows).flat_map(|row| (0..columns.len()).map(move |column| (column, row))).collect();
    let sources: Vec<_> = columns.iter().map(AsRef::as_ref).collect();
    let members =
        if columns.is_empty() { default_array(element, 0)? } else { arrow::compute::interleave(&sources, &order)? };
    list_array(OffsetBuffer::from_repeated_length(columns.len(), rows), members)
}

fn range(call: &Call) -> Result<Kernel> {
    call.expect_some(&[DataType::is_integer, DataType::is_integer, DataType::is_integer], 2)?;
    let result = DataType::array(supertype(call.types())?);
    let run = |args: &[Datum], rows| {
        let (mut numbers, mut lengths) = (Vec::new(), Vec::new());
        for row in 0..rows {
            let number = |index: usize| args.get(index).and_then(|argument| argument.value(row).as_i128());
            let (start, end) = number(1).map_or((Some(0), number(0)), |end| (number(0), Some(end)));
            let (start, end, step) = (start.unwrap_or(0), end.unwrap_or(0), number(2).unwrap_or(1));
            let count = (end - start + step - step.signum()).checked_div(step).map(|count| count.max(0));
            let Some(count) = count.filter(|count| count + numbers.len() as i128 <= MAX_RANGE_MEMBERS) else {
                fail!(
                    ARGUMENT_OUT_OF_BOUND,
                    "Function range needs a step other than 0, and makes at most {MAX_RANGE_MEMBERS} members"
                );
            };
            numbers.extend((0..count).map(|index| (start + index * step) as i64));
            lengths.push(count as usize);
        }
        list_array(OffsetBuffer::from_lengths(lengths), i64::array(numbers))
    };
    Kernel::new(DataType::array(DataType::Int64), run).can_fail().cast_to(&result, call.zone)
}

fn element(call: &Call) -> Result<Kernel> {
    call.count(2..=2)?;
    if let DataType::Map(key, value) = call.ty(0).plain() {
        let default = value.default_value();
        let find = move |row: Vec<Value>| Ok(lookup(&row[0], &row[1]).unwrap_or(&default).clone());
        return Ok(
            Kernel::by_row(value.plain().clone(), find).takes([call.ty(0).clone(), supertype([&**key, call.ty(1)])?])
        );
    }
    call.expect(&[is_array, DataType::is_integer])?;
    let result = element_of(call, 0)?.plain().nullable_if(call.ty(1).is_nullable());
    let default = default_array(&result, 1)?;
    let run = move |args: &[Datum], rows| {
        let (list, index) = (args[0].array.as_list::<i32>(), args[1].numbers::<i64>());
        let locate = |row| {
            let (mut range, index) = (range_of(list.offsets(), args[0].position(row)), index(row));
            let at = if index > 0 { range.nth(index as usize - 1) } else { range.nth_back(!index as usize) };
            at.filter(|_| args[1].array.is_valid(args[1].position(row))).map_or((1, 0), |at| (0, at))
        };
        Ok(arrow::compute::interleave(&[list.values(), &default], &(0..rows).map(locate).collect::<Vec<_>>())?)
    };
    Ok(Kernel::new(result, run).takes([call.ty(0).clone(), DataType::Int64.nullable()]))
}

fn search(call: &Call, result: DataType, summary: Summary) -> Result<Kernel> {
    call.expect(&[is_array, any])?;
    let common = comparison_type(&element_of(call, 0)?, call.ty(1))?;
    let run = move |args: &[Datum], rows| {
        let list = args[0].array.as_list::<i32>();
        let order = &make_comparator(list.values(), &args[1].array, SortOptions::default())?;
        let one = |row| {
            let range = range_of(list.offsets(), args[0].position(row));
            summary(&mut (Box::new(range.map(move |at| order(at, args[1].position(row)).is_eq())) as Flags))
        };
        Ok(u64::array((0..rows).map(one).collect()))
    };
    Kernel::new(DataType::UInt64, run).takes([DataType::array(common.clone()), common]).cast_to(&result, call.zone)
}

fn by_truth(call: &Call, result: DataType, summary: Summary) -> Result<Kernel> {
    call.expect(&[|ty| {
        ty.element().is_some_and(|element| element.is_number() || *element.base() == DataType::Nothing)
    }])?;
    let run = move |args: &[Datum], rows| {
        let (offsets, conditions) = list_parts(&args[0].array);
        let bits = Datum::from(conditions.clone()).truth(conditions.len());
        Ok(u64::array(
            (0..rows)
                .map(|row| summary(&mut (Box::new(range_of(&offsets, row).map(|at| bits.value(at))) as Flags)))
                .collect(),
        ))
    };
    Kernel::new(DataType::UInt64, run).cast_to(&result, call.zone)
}

fn compare_sets(call: &Call, holds: fn(&HashSet<&Value>, &[Value]) -> bool) -> Result<Kernel> {
    call.expect(&[is_array, is_array])?;
    let common = comparison_type(call.ty(0), call.ty(1))?;
    let test = move |row: Vec<Value>| Ok(holds(&members(&row[0]).iter().collect(), members(&row[1])).into());
    Ok(Kernel::by_row(DataType::UInt8, test).takes([common.clone(), common]))
}

pub(super) fn concat(call: &Call) -> Result<Kernel> {
    let (count, common) = (call.count(1..=MANY)?, supertype(call.types())?);
    element_of(call, 0)?;
    Ok(Kernel::by_row(common.clone(), |row| Ok(Value::Array(row.iter().flat_map(members).cloned().collect())))
        .takes(vec![common; count]))
}

pub(super) fn reverse(call: &Call) -> Result<Kernel> {
    rearrange(call, 1..=1, |_| Ok(|range: Range<usize>| range.rev()))
}

fn sort(call: &Call, descending: bool) -> Result<Kernel> {
    rearrange(call, 1..=2, move |keys| {
        let order = make_comparator(keys, keys, SortOptions { descending, nulls_first: false })?;
        Ok(move |range: Range<usize>| {
            let mut positions: Vec<_> = range.collect();
            positions.sort_by(|&a, &b| order(a, b));
            positions
        })
    })
}

/// Picks members of the last argument. `picker` sees the members of the first, which has the same shape.
fn rearrange<Pick: Fn(Range<usize>) -> Positions, Positions: IntoIterator<Item = usize>>(
    call: &Call,
    count: std::ops::RangeInclusive<usize>,
    picker: impl Fn(&ArrayRef) -> Result<Pick> + Send + Sync + 'static,
) -> Result<Kernel> {
    let last = call.count(count)? - 1;
    element_of(call, 0).and(element_of(call, last))?;
    Ok(Kernel::new(call.ty(last).clone(), move |args, rows| {
        let arrays = whole_arrays(args, rows)?;
        let ((offsets, guide), (own_offsets, members)) = (list_parts(&arrays[0]), list_parts(&arrays[last]));
        if offsets != own_offsets {
            fail!(SIZES_OF_ARRAYS_DONT_MATCH, "The arrays must have equal sizes");
        }
        let (pick, mut positions) = (picker(&guide)?, Vec::new());
        let lengths =
            (0..rows).map(|row| pick(range_of(&offsets, row)).into_iter().map(|at| positions.push(at as u32)).count());
        let picked = OffsetBuffer::from_lengths(lengths);
        list_array(picked, arrow::compute::take(&members, &UInt32Array::from(positions), None)?)
    }))
}

/// Runs an aggregate function over the members of each row's arrays.
fn reduce(call: &Call, name: &str, arrays: Range<usize>) -> Result<Kernel> {
    call.count(arrays.end..=arrays.end)?;
    let aggregate = Aggregate::resolve(
        &format!("{name}Array"),
        &[],
        &call.types().skip(arrays.start).cloned().collect::<Vec<_>>(),
    )?;
    Ok(Kernel::new(aggregate.result_type().clone(), move |args, rows| {
        let mut accumulator = aggregate.accumulator();
        accumulator.update(
            &whole_arrays(&args[arrays.clone()], rows)?,
            Groups::Each(&(0..rows as u32).collect::<Vec<_>>(), rows),
        )?;
        accumulator.results(rows)
    }))
}
