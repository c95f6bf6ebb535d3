//! Arrays as sets, and other functions that ask only which members are equal.

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use pando_types::{DataType, Result, list_array, tuple_array, with_nulls};

use super::lists::{Lists, Tally, element_of, identify, is_array, rearrange};
use crate::columns::{Datum, Number, bits_array, filter, owners, test};
use crate::kernel::{Call, Kernel, MANY};
use crate::registry::Registry;
use crate::{comparison_type, with_one_zero};

pub(super) fn register(all: &mut Registry) {
    all.add("hasAll", |call| overlap(call, |found, sought| found == sought));
    all.add("hasAny", has_any);
    all.add("arrayIntersect", intersect);
    all.add("arrayDistinct", |call| {
        call.expect(&[is_array])?;
        Ok(Kernel::new(DataType::array(element_of(call, 0)?.base().clone()), |args, rows| {
            let (list, occurrences) = occurrences(args, rows)?;
            let kept = &test(&occurrences, |count| count == 1)
                & &Datum::from(list.members.clone()).validity(occurrences.len());
            let members = filter(&[with_nulls(&list.members, None)], &kept)?.remove(0);
            list_array(OffsetBuffer::new(list.counts_before(&kept).into()), members)
        }))
    });
    all.add("arrayUniq", |call| {
        counting(call, DataType::UInt32, |list, occurrences| {
            Ok(u32::array(list.counts(&test(&occurrences, |count| count == 1))))
        })
    });
    all.add("arrayEnumerateUniq", |call| {
        counting(call, DataType::array(DataType::UInt32), |list, occurrences| {
            list_array(list.offsets, u32::array(occurrences))
        })
    });
    all.add("arrayCompact", |call| {
        rearrange(call, 1..=2, |keys| {
            let numbers = identify(&[keys])?.0.remove(0);
            Ok(move |range: Range<usize>, out: &mut Vec<u32>| {
                out.extend(
                    range.clone().filter(|&at| at == range.start || numbers[at] != numbers[at - 1]).map(|at| at as u32),
                );
            })
        })
    });
}

/// For each member, how often its row has held it so far. The members of several arrays count as tuples.
fn occurrences(args: &[Datum], rows: usize) -> Result<(Lists, Vec<u32>)> {
    let mut lists = Lists::aligned(args, rows)?;
    let tuples = match lists.as_slice() {
        [only] => only.members.clone(),
        _ => tuple_array(lists.iter().map(|list| list.members.clone()).collect(), lists[0].members.len())?,
    };
    let ((mut numbers, count), list) = (identify(&[&tuples])?, lists.swap_remove(0));
    let (mut numbers, mut tally) = (numbers.remove(0), Tally::new(count));
    // One loop over all members takes no branch on an array's length.
    for (number, row) in numbers.iter_mut().zip(owners(&list.offsets)) {
        *number = tally.add(row as usize, *number);
    }
    Ok((list, numbers))
}

fn counting(call: &Call, result: DataType, finish: fn(Lists, Vec<u32>) -> Result<ArrayRef>) -> Result<Kernel> {
    let count = call.count(1..=MANY)?;
    (0..count).try_for_each(|index| element_of(call, index).map(drop))?;
    let kernel =
        Kernel::new(result, move |args, rows| occurrences(args, rows).and_then(|(list, counts)| finish(list, counts)));
    Ok(if count > 1 { kernel.can_fail() } else { kernel })
}

/// The arrays, and a number for each member that only its equals share.
fn numbered(args: &[Datum]) -> Result<(Vec<Lists>, Vec<Vec<u32>>, Tally)> {
    let lists: Vec<_> = args.iter().map(Lists::of).collect();
    let (numbers, count) = identify(&lists.iter().map(|list| &list.members).collect::<Vec<_>>())?;
    Ok((lists, numbers, Tally::new(count)))
}

/// As in ClickHouse, searches take 0 and -0 as equal, while the functions that make sets keep them apart.
fn numbered_for_search(args: &[Datum]) -> Result<(Vec<Lists>, Vec<Vec<u32>>, Tally)> {
    let plain = |list: &Datum| Ok(Datum { array: with_one_zero(&list.array)?, ..*list });
    numbered(&args.iter().map(plain).collect::<Result<Vec<_>>>()?)
}

/// `holds` is told how many of the second array's members the first has, and how many those are in all.
fn overlap(call: &Call, holds: fn(usize, usize) -> bool) -> Result<Kernel> {
    call.expect(&[is_array, is_array])?;
    let run = move |args: &[Datum], rows| {
        let (lists, numbers, mut tally) = numbered_for_search(args)?;
        Ok(bits_array(BooleanBuffer::collect_bool(rows, |row| {
            let owner = args[0].position(row);
            if owner == row {
                numbers[0][lists[0].range(row)].iter().for_each(|&member| *tally.of(row, member) = 1);
            }
            let sought = &numbers[1][lists[1].range(row)];
            holds(sought.iter().filter(|&&member| *tally.of(owner, member) > 0).count(), sought.len())
        })))
    };
    let common = comparison_type(call.ty(0), call.ty(1))?;
    Ok(Kernel::new(DataType::UInt8, run).takes([common.clone(), common]))
}

fn has_any(call: &Call) -> Result<Kernel> {
    let kernel = overlap(call, |found, _| found > 0)?;
    if call.arguments[1].constant.is_none() {
        return Ok(kernel);
    }
    let run = |args: &[Datum], _| {
        let (lists, numbers, mut tally) = numbered_for_search(args)?;
        numbers[1].iter().for_each(|&sought| _ = tally.add(0, sought));
        let is_sought = BooleanBuffer::collect_bool(numbers[0].len(), |member| *tally.of(0, numbers[0][member]) > 0);
        Ok(bits_array(test(&lists[0].counts(&is_sought), |count| count > 0)))
    };
    Ok(Kernel { run: Box::new(run), ..kernel })
}

/// `startsWith` and `endsWith`.
pub(super) fn has_at_end(call: &Call, front: bool) -> Result<Kernel> {
    call.expect(&[is_array, is_array])?;
    let run = move |args: &[Datum], rows| {
        let (lists, numbers, _) = numbered_for_search(args)?;
        Ok(bits_array(BooleanBuffer::collect_bool(rows, |row| {
            let (whole, end) = (&numbers[0][lists[0].range(row)], &numbers[1][lists[1].range(row)]);
            if front { whole.starts_with(end) } else { whole.ends_with(end) }
        })))
    };
    let common = comparison_type(call.ty(0), call.ty(1))?;
    Ok(Kernel::new(DataType::UInt8, run).takes([common.clone(), common]))
}

/// The narrowest type that holds whatever both `a` and `b` can hold.
fn shared_type(a: &DataType, b: &DataType) -> Result<DataType> {
    let base = match (a.base(), b.base()) {
        (DataType::Nothing, _) | (_, DataType::Nothing) => DataType::Nothing,
        (a, b) if a == b => a.clone(),
        (a, b) if a.is_integer() && b.is_integer() => {
            DataType::integer(a.is_signed() && b.is_signed(), a.width().min(b.width()).unwrap_or(8))
        }
        (integer, float) | (float, integer) if integer.is_integer() && float.is_float() => integer.clone(),
        (DataType::Array(a), DataType::Array(b)) => DataType::array(shared_type(a, b)?),
        (DataType::Tuple(a), DataType::Tuple(b)) => {
            DataType::tuple(a.iter().zip(b).map(|(a, b)| shared_type(&a.ty, &b.ty)).collect::<Result<Vec<_>>>()?)
        }
        (a, b) if a.is_float() && b.is_float() => DataType::Float32,
        (a, b) => crate::supertype([a, b])?,
    };
    Ok(base.nullable_if(a.is_nullable() && b.is_nullable()))
}

/// The members that every array has, in the order of the first.
fn intersect(call: &Call) -> Result<Kernel> {
    let count = call.count(1..=MANY)?;
    let (mut common, mut shared) = (call.ty(0).clone(), element_of(call, 0)?);
    for index in 1..count {
        (common, shared) =
            (comparison_type(&common, call.ty(index))?, shared_type(&shared, &element_of(call, index)?)?);
    }
    if shared == DataType::Nothing {
        return Kernel::constant(DataType::array(shared), pando_types::Value::Array(Vec::new()));
    }
    let run = move |args: &[Datum], rows| {
        let (lists, numbers, mut tally) = numbered(args)?;
        lists[0].pick(rows, |row, out| {
            // A value's count is how many of the arrays, taken from the last, have all had it.
            for (passed, index) in (0..count).rev().enumerate() {
                for at in lists[index].range(row) {
                    let had = tally.of(row, numbers[index][at]);
                    if *had as usize == passed {
                        *had += 1;
                        out.extend((index == 0).then_some(at as u32));
                    }
                }
            }
        })
    };
    Kernel::new(common.clone(), run).takes(vec![common; count]).cast_to(&DataType::array(shared), call.zone)
}
