//! Making arrays, and moving their members.
//!
//! No function here takes a lambda. The binder turns `arrayFilter(f, a)` into `arrayFilter(arrayMap(f, a), a)`, so
//! each gets the lambda's results as its first argument.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use pando_types::{DataType, Result, Value, default_array, fail, list_array, tuple_array};

use super::lists::{Lists, allow, assemble, collect, element_of, is_array, is_map, rearrange};
use super::strings::substring;
use crate::columns::{Datum, Number, append_range, fill_nulls, list_parts, owners};
use crate::kernel::{Call, Kernel, MANY, any};
use crate::registry::Registry;
use crate::supertype::supertype_of;
use crate::{supertype, with_integer};

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("array", |call| {
        let element = supertype_of(&call.arguments)?;
        let takes = vec![element.clone(); call.arguments.len()];
        let result = DataType::array(element.clone());
        Ok(Kernel::new(result, move |args, rows| of_columns(&element, args, rows)).takes(takes))
    });
    for name in "String UInt8 UInt16 UInt32 UInt64 Int8 Int16 Int32 Int64 Float32 Float64 Date DateTime".split(' ') {
        all.add(&format!("emptyArray{name}"), move |call| {
            call.count(0..=0)?;
            Kernel::constant(DataType::array(name.parse()?), Value::Array(Vec::new()))
        });
    }
    all.add("range", range);
    all.add_seeing_nulls("arrayWithConstant", with_constant);
    all.add("arrayConcat", |call| concat(call, is_array));
    all.add_seeing_nulls("arrayPushBack", unless_null(|call| push(call, true)));
    all.add_seeing_nulls("arrayPushFront", unless_null(|call| push(call, false)));
    all.add("arrayPopBack", |call| part(call, |range| range.start..range.end.max(range.start + 1) - 1));
    all.add("arrayPopFront", |call| part(call, |range| range.start + 1..range.end));
    all.add_seeing_nulls("arraySlice slice", unless_null(slice));
    all.add_seeing_nulls("arrayResize", unless_null(resize));
    all.add("arrayReverse", reverse);
    all.add("arrayFlatten flatten", flatten);
    all.add("arrayZip", |call| {
        let elements = (0..call.count(1..=MANY)?).map(|index| element_of(call, index)).collect::<Result<Vec<_>>>()?;
        Ok(zip(DataType::array(DataType::tuple(elements))))
    });
    all.add("arrayEnumerate", |call| {
        call.expect(&[is_array])?;
        Ok(Kernel::new(DataType::array(DataType::UInt32), |args, _| {
            let offsets = list_parts(&args[0].array).0;
            let numbers = offsets.lengths().flat_map(|length| 1..=length as u32).collect();
            list_array(offsets, u32::array(numbers))
        }))
    });
    all.add("arrayFilter", filter);
    all.add("arraySort", |call| sort(call, false));
    all.add("arrayReverseSort", |call| sort(call, true));
    all.add_bound("one array", &["arrayJoin unnest"]);
    all.add_bound("a lambda", &["arrayMap", "arrayFirst", "arrayLast", "arrayFirstOrNull", "arrayLastOrNull"]);
}

/// Gives NULL where the array is the literal `NULL`.
fn unless_null(resolve: fn(&Call) -> Result<Kernel>) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| match call.types().next().map(DataType::base) {
        Some(DataType::Nothing) => Kernel::constant(DataType::Nothing.nullable(), Value::Null),
        _ => resolve(call),
    }
}

/// For each row, an array of that row's values in `columns`.
pub(super) fn of_columns(element: &DataType, columns: &[Datum], rows: usize) -> Result<ArrayRef> {
    if columns.is_empty() {
        return list_array(OffsetBuffer::new_zeroed(rows), default_array(element, 0)?);
    }
    if let [only] = columns {
        return list_array(OffsetBuffer::from_repeated_length(1, rows), only.clone().into_array(rows)?);
    }
    assemble(&columns.iter().map(|column| &column.array).collect::<Vec<_>>(), rows, |row, starts, out| {
        out.extend(columns.iter().zip(starts).map(|(column, start)| (start + column.position(row)) as u32));
        Ok(())
    })
}

fn range(call: &Call) -> Result<Kernel> {
    call.expect_some(&[DataType::is_integer, DataType::is_integer, DataType::is_integer], 2)?;
    let ty = supertype(call.types())?;
    if call.arguments.len() == 1 && ty.is_unsigned() {
        let from_zero = |args: &[Datum], rows| {
            let counts = u64::slice(&args[0].array);
            let (offsets, numbers) = collect(rows, |row, out| {
                allow(out.len(), counts[row].into()).map(|count| append_range(out, 0..count))
            })?;
            list_array(offsets, u32::array(numbers))
        };
        let kernel = Kernel::new(DataType::array(DataType::UInt32), from_zero).takes([DataType::UInt64]).can_fail();
        return kernel.cast_to(&DataType::array(ty), call.zone);
    }
    let run = |args: &[Datum], rows| {
        let bounds: Vec<_> = args.iter().map(Datum::numbers::<i128>).collect();
        let (mut offsets, mut lines, mut total) = (vec![0], Vec::with_capacity(rows), 0);
        for row in 0..rows {
            let (start, end) = if bounds.len() > 1 { (bounds[0](row), bounds[1](row)) } else { (0, bounds[0](row)) };
            let step = bounds.get(2).map_or(1, |step| step(row));
            let count = match step {
                0 if start < end => fail!(ARGUMENT_OUT_OF_BOUND, "The step of range must not be 0"),
                0 | 1 => end - start,
                _ => (end - start + step - step.signum()) / step,
            };
            // A member is its place among all rows' members times its row's step, plus this.
            lines.push((step as i64, (start as i64).wrapping_sub((total as i64).wrapping_mul(step as i64))));
            total += allow(total, count.max(0) as u128)?;
            offsets.push(total as i32);
        }
        let member = |(place, row): (usize, u32)| {
            let (step, origin) = lines[row as usize];
            origin.wrapping_add(step.wrapping_mul(place as i64))
        };
        let numbers = owners(&offsets).into_iter().enumerate().map(member).collect();
        list_array(OffsetBuffer::new(offsets.into()), i64::array(numbers))
    };
    let kernel = Kernel::new(DataType::array(DataType::Int64), run).takes([crate::cast::WIDE; 3]).can_fail();
    kernel.cast_to(&DataType::array(ty), call.zone)
}

fn with_constant(call: &Call) -> Result<Kernel> {
    call.expect(&[|ty| ty.is_integer() && !ty.is_nullable(), any])?;
    let run = |args: &[Datum], rows| {
        let count = args[0].numbers::<u64>();
        assemble(&[&args[1].array], rows, |row, _, out| {
            out.extend(repeat_n(args[1].position(row) as u32, allow(out.len(), count(row).into())?));
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::array(call.ty(1).plain().clone()), run).takes([DataType::UInt64]).can_fail())
}

pub(super) fn concat(call: &Call, accepts: fn(&DataType) -> bool) -> Result<Kernel> {
    let count = call.count(1..=MANY)?;
    if !call.types().all(accepts) {
        return Err(call.illegal());
    }
    let run = |args: &[Datum], rows| {
        let lists: Vec<_> = args.iter().map(Lists::of).collect();
        assemble(&lists.iter().map(|list| &list.members).collect::<Vec<_>>(), rows, |row, starts, out| {
            for (list, start) in lists.iter().zip(starts) {
                append_range(out, moved(list.range(row), *start));
            }
            Ok(())
        })
    };
    let common = supertype_of(&call.arguments)?;
    Ok(Kernel::new(common.clone(), run).takes(vec![common; count]))
}

fn push(call: &Call, back: bool) -> Result<Kernel> {
    call.expect(&[is_array, any])?;
    let element = supertype([&element_of(call, 0)?, call.ty(1)])?.without_low_cardinality();
    let run = move |args: &[Datum], rows| {
        let list = Lists::of(&args[0]);
        assemble(&[&list.members, &args[1].array], rows, |row, starts, out| {
            let new = (starts[1] + args[1].position(row)) as u32;
            out.extend((!back).then_some(new));
            append_range(out, list.range(row));
            out.extend(back.then_some(new));
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::array(element.clone()), run).takes([DataType::array(element.clone()), element]))
}

fn moved(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

fn part(call: &Call, kept: fn(Range<usize>) -> Range<usize>) -> Result<Kernel> {
    rearrange(call, 1..=1, move |_| Ok(move |range, out: &mut Vec<u32>| append_range(out, kept(range))))
}

fn is_count(ty: &DataType) -> bool {
    ty.is_integer() || *ty.base() == DataType::Nothing
}

/// A NULL offset or length is the same as none.
fn slice(call: &Call) -> Result<Kernel> {
    call.expect_some(&[is_array, is_count, is_count], 1)?;
    let run = |args: &[Datum], rows| {
        let or_else = |index: usize, missing: i64| {
            let missing = i64::array(vec![missing]);
            let Some(given) = args.get(index) else { return Ok(Datum { array: missing, constant: true }) };
            fill_nulls(&given.array, &missing).map(|array| Datum { array, constant: given.constant })
        };
        let (list, offsets, counts) = (Lists::of(&args[0]), or_else(1, 1)?, or_else(2, i64::MAX)?);
        let (offset, count) = (offsets.numbers::<i64>(), counts.numbers::<i64>());
        list.pick(rows, |row, out| {
            let whole = list.range(row);
            append_range(out, moved(substring(whole.len(), offset(row), count(row)), whole.start));
        })
    };
    let (result, number) = (call.ty(0).without_low_cardinality(), DataType::Int64.nullable());
    Ok(Kernel::new(result.clone(), run).takes([result, number.clone(), number]))
}

/// A negative size works on the array's left end.
fn resize(call: &Call) -> Result<Kernel> {
    call.expect_some(&[is_array, |ty| ty.is_integer() && !ty.is_nullable(), any], 1)?;
    let element = supertype([&element_of(call, 0)?].into_iter().chain(call.types().skip(2)))?.without_low_cardinality();
    let default = Datum::constant(&element, &element.default_value())?;
    let run = move |args: &[Datum], rows| {
        let (list, size, filler) = (Lists::of(&args[0]), args[1].numbers::<i64>(), args.get(2).unwrap_or(&default));
        assemble(&[&list.members, &filler.array], rows, |row, starts, out| {
            let (wanted, whole) = (allow(out.len(), size(row).unsigned_abs().into())?, list.range(row));
            let added = repeat_n((starts[1] + filler.position(row)) as u32, wanted.saturating_sub(whole.len()));
            let own = whole.start as u32..whole.end as u32;
            match size(row) < 0 {
                true => out.extend(added.chain(own.clone().skip(own.len().saturating_sub(wanted)))),
                false => out.extend(own.take(wanted).chain(added)),
            }
            Ok(())
        })
    };
    let result = DataType::array(element.clone());
    Ok(Kernel::new(result.clone(), run).takes([result, DataType::Int64, element]).can_fail())
}

pub(super) fn reverse(call: &Call) -> Result<Kernel> {
    rearrange(call, 1..=1, |_| {
        Ok(|range: Range<usize>, out: &mut Vec<u32>| out.extend(range.rev().map(|at| at as u32)))
    })
}

fn flatten(call: &Call) -> Result<Kernel> {
    call.expect(&[is_array])?;
    let (mut result, mut depth) = (call.ty(0).clone(), 0);
    while let Some(inner) = result.element().filter(is_array) {
        (result, depth) = (inner, depth + 1);
    }
    Ok(Kernel::new(result, move |args, _| {
        let (mut offsets, mut members) = list_parts(&args[0].array);
        for _ in 0..depth {
            let inner = members.as_list::<i32>();
            offsets = OffsetBuffer::new(offsets.iter().map(|&at| inner.offsets()[at as usize]).collect());
            members = inner.values().clone();
        }
        list_array(offsets, members)
    }))
}

/// Tuples of the arguments' members.
pub(super) fn zip(result: DataType) -> Kernel {
    let kernel = Kernel::new(result, |args, rows| {
        let lists = Lists::aligned(args, rows)?;
        let members = lists.iter().map(|list| list.members.clone()).collect();
        list_array(lists[0].offsets.clone(), tuple_array(members, lists[0].members.len())?)
    });
    kernel.can_fail()
}

pub(super) fn filter(call: &Call) -> Result<Kernel> {
    call.expect(&[super::array_summaries::holds_conditions, any])?;
    if is_map(call.ty(1)) != call.name.starts_with("map") || call.ty(1).element().is_none() {
        return Err(call.illegal());
    }
    Ok(Kernel::new(call.ty(1).clone(), |args, rows| {
        let lists = Lists::aligned(args, rows)?;
        let keep = Datum::from(lists[0].members.clone()).truth(lists[0].members.len());
        let members = crate::columns::filter(std::slice::from_ref(&lists[1].members), &keep)?.remove(0);
        list_array(OffsetBuffer::new(lists[0].counts_before(&keep).into()), members)
    }))
}

/// NaN and then NULL come last in either direction.
pub(super) fn sort(call: &Call, descending: bool) -> Result<Kernel> {
    if let [only] = call.arguments.as_slice()
        && is_array(&only.ty)
        && call.name.starts_with("array")
        && only.ty.element().is_some_and(|ty| ty.to_arrow().is_integer() && !ty.is_nullable())
    {
        return Ok(Kernel::new(only.ty.clone(), move |args, rows| sorted_integers(&args[0], rows, descending)));
    }
    rearrange(call, 1..=2, move |keys| {
        let order = crate::floats::comparator(keys, keys, descending)?;
        Ok(move |range: Range<usize>, out: &mut Vec<u32>| {
            let start = out.len();
            append_range(out, range);
            out[start..].sort_by(|&a, &b| order(a as usize, b as usize));
        })
    })
}

fn sorted_integers(arrays: &Datum, rows: usize, descending: bool) -> Result<ArrayRef> {
    let list = Lists::of(arrays);
    let members = with_integer!(list.members.data_type(), T => {
        let mut numbers = T::slice(&list.members).to_vec();
        for row in 0..rows {
            let numbers = &mut numbers[list.range(row)];
            numbers.sort_unstable();
            if descending {
                numbers.reverse();
            }
        }
        T::array(numbers)
    });
    list_array(list.offsets, members)
}
