//! Finding a member of an array or a map, by its place, its value or its key.

use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use pando_types::{DataType, Result, Value, default_array, fail, list_array};

use super::comparison::same;
use super::lists::{Lists, element_of, identify, is_array, is_map};
use crate::choose::choose;
use crate::columns::{Datum, Number, bits_array, map, owners, take, test};
use crate::kernel::{Call, Kernel, any};
use crate::registry::Registry;
use crate::{comparison_type, exact_constant, with_one_zero};

/// The position of a member that is not there.
const MISSING: u32 = u32::MAX;

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("arrayElement", |call| element(call, false).map(Kernel::keeps_dictionary));
    all.add_seeing_nulls("arrayElementOrNull", |call| element(call, true).map(Kernel::keeps_dictionary));
    all.add_seeing_nulls("has", has);
    all.add_seeing_nulls("indexOf", |call| search(call, Wanted::First, DataType::UInt64, u64::array));
    all.add_seeing_nulls("countEqual", |call| search(call, Wanted::Count, DataType::UInt64, u64::array));
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    /// The place of the first equal member, from 1, or else 0.
    First,
    Count,
}

pub(super) fn has(call: &Call) -> Result<Kernel> {
    search(call, Wanted::First, DataType::UInt8, |places| bits_array(test(&places, |place| place > 0)))
}

/// Looks among an array's members or a map's keys.
fn search(call: &Call, wanted: Wanted, result: DataType, finish: fn(Vec<u64>) -> ArrayRef) -> Result<Kernel> {
    call.expect(&[|ty| ty.element().is_some(), any])?;
    let (takes, in_map) = (search_types(call)?, is_map(call.ty(0)));
    let run = move |args: &[Datum], _| {
        let list = if in_map { keys_of(&args[0])? } else { args[0].clone() };
        Ok(finish(find(&list, &args[1], wanted)?))
    };
    Ok(Kernel::new(result, run).takes(takes))
}

/// The types in which the members and the sought value are compared. A constant is converted if that loses nothing.
fn search_types(call: &Call) -> Result<[DataType; 2]> {
    let member = if let DataType::Map(key, _) = call.ty(0).plain() { (**key).clone() } else { element_of(call, 0)? };
    let fits = |value: &Value| {
        member.is_scalar()
            && *member.base() != DataType::Nothing
            && matches!(exact_constant(value, call.ty(1), &member, call.zone), Ok(Some(_)))
    };
    let common = match call.arguments[1].constant.as_ref().is_some_and(fits) {
        true => member.nullable_if(call.ty(1).is_nullable()),
        false => comparison_type(&member, call.ty(1))?,
    };
    Ok(match call.ty(0).plain() {
        DataType::Map(_, value) => [DataType::Map(Box::new(common.base().clone()), value.clone()), common],
        _ => [DataType::array(common.clone()), common],
    })
}

fn keys_of(maps: &Datum) -> Result<Datum> {
    let pairs = Lists::of(maps);
    Ok(Datum {
        array: list_array(pairs.offsets, pairs.members.as_struct().column(0).clone())?,
        constant: maps.constant,
    })
}

fn find(list: &Datum, sought: &Datum, wanted: Wanted) -> Result<Vec<u64>> {
    let lists = Lists::of(list);
    if list.constant && !sought.constant {
        let (numbers, count) = identify(&[&with_one_zero(&lists.members)?, &with_one_zero(&sought.array)?])?;
        let mut answers = vec![0; count];
        for (at, &member) in numbers[0].iter().enumerate().rev() {
            answers[member as usize] = 1 + if wanted == Wanted::First { at as u64 } else { answers[member as usize] };
        }
        return Ok(map(&numbers[1], |value| answers[value as usize]));
    }
    let beside = if sought.constant { sought.clone() } else { take(&sought.array, owners(&lists.offsets))?.into() };
    let equal: BooleanBuffer = same(&lists.members.clone().into(), &beside, lists.members.len())?;
    Ok(map(&if wanted == Wanted::First { lists.first_places(&equal) } else { lists.counts(&equal) }, u64::from))
}

/// The position of the member at each place. Either the arrays or the places may be one for all rows.
#[multiversion::multiversion(targets("x86_64+avx2+bmi2+fma"))]
fn locate(offsets: &[i32], places: &[i64], rows: usize) -> Vec<u32> {
    let narrow = |place: i64| place.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    let position = |start: i32, end: i32, place: i32| {
        // 0, and places beyond either end, wrap around to beyond the length.
        let within = place.wrapping_add(select_unpredictable(place > 0, -1, end - start)) as u32;
        select_unpredictable(within < (end - start) as u32, within.wrapping_add(start as u32), MISSING)
    };
    let mut positions = vec![0; rows];
    let ranges = offsets.iter().zip(&offsets[1..]);
    match (offsets, places) {
        (_, &[place]) => {
            for (slot, (&start, &end)) in positions.iter_mut().zip(ranges) {
                *slot = position(start, end, narrow(place));
            }
        }
        (&[start, end], _) => return map(places, |place| position(start, end, narrow(place))),
        _ => {
            for ((slot, (&start, &end)), &place) in positions.iter_mut().zip(ranges).zip(places) {
                *slot = position(start, end, narrow(place));
            }
        }
    }
    positions
}

/// A member that is not there is the default of its type, or NULL.
fn element(call: &Call, or_null: bool) -> Result<Kernel> {
    call.count(2..=2)?;
    if call.types().any(|ty| *ty.base() == DataType::Nothing) {
        return Kernel::constant(DataType::Nothing.nullable(), Value::Null);
    }
    let (member, takes) = match call.ty(0).plain() {
        DataType::Map(_, value) => ((**value).clone(), search_types(call)?),
        _ => {
            call.expect(&[is_array, DataType::is_integer])?;
            let place = if *call.ty(1).base() == DataType::UInt64 { DataType::UInt64 } else { DataType::Int64 };
            (element_of(call, 0)?, [call.ty(0).clone(), place.nullable()])
        }
    };
    let (in_map, member) = (is_map(call.ty(0)), member.without_low_cardinality().nullable_if(or_null));
    if or_null && !member.is_nullable() {
        fail!(NOT_IMPLEMENTED, "Function {} cannot make a {member} NULL", call.name);
    }
    let result = member.nullable_if(call.ty(1).is_nullable());
    let (default, null) = (default_array(&member, 1)?, default_array(&result, 1)?);
    let run = move |args: &[Datum], rows| {
        let lists = Lists::of(&args[0]);
        let signed = |places: &[u64]| i64::array(map(places, |place| place.min(i64::MAX as u64) as i64));
        let (members, places) = match args[1].array.data_type() {
            _ if in_map => {
                let places = find(&keys_of(&args[0])?, &args[1], Wanted::First)?;
                (lists.members.as_struct().column(1), signed(&places).into())
            }
            arrow::datatypes::DataType::UInt64 => {
                (&lists.members, Datum { array: signed(u64::slice(&args[1].array)), ..args[1] })
            }
            _ => (&lists.members, args[1].clone()),
        };
        let nulls = args[1].nulls(rows);
        let positions = locate(&lists.offsets, i64::slice(&places.array), rows);
        let values = match members.is_empty() {
            true => take(&default, vec![0; rows])?,
            false if members.len() < rows / 8 => {
                let with_default = pando_types::kernels::concat(&[members, &default])?;
                let last = members.len() as u32;
                take(&with_default, map(&positions, |position| position.min(last)))?
            }
            false if members.data_type().is_nested() => {
                let place = |&position: &u32| if position == MISSING { (1, 0) } else { (0, position as usize) };
                arrow::compute::interleave(&[members, &default], &Vec::from_iter(positions.iter().map(place)))?
            }
            false => {
                let own = take(members, map(&positions, |position| if position == MISSING { 0 } else { position }))?;
                let found = test(&positions, |position| position != MISSING);
                choose(&found, &own.into(), &Datum { array: default.clone(), constant: true })?
            }
        };
        match nulls {
            Some(nulls) => choose(nulls.inner(), &values.into(), &Datum { array: null.clone(), constant: true }),
            None => Ok(values),
        }
    };
    Ok(Kernel::new(result, run).takes(takes))
}
