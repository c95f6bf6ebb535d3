//! Tuples and maps.

use arrow::array::{ArrayRef, AsArray};
use pando_types::{DataType, Result, Value, error, fail, list_array, tuple_array};

use super::arrays;
use crate::columns::{Datum, list_parts};
use crate::kernel::{Call, Kernel, any};
use crate::registry::Registry;
use crate::supertype;

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("tuple", |call| {
        Ok(Kernel::new(DataType::tuple(call.types().cloned()), |args, rows| {
            tuple_array(whole_arrays(args, rows)?, rows)
        }))
    });
    all.add_seeing_nulls("tupleElement", |call| {
        call.count(2..=2)?;
        element(call, call.ty(0).plain())
    });
    all.add_seeing_nulls("map", |call| {
        if call.arguments.len() % 2 == 1 {
            fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "Function map takes an even number of arguments");
        }
        let (key, value) = (supertype(call.types().step_by(2))?, supertype(call.types().skip(1).step_by(2))?);
        let (pair, takes) = (DataType::tuple([key.clone(), value.clone()]), [key.clone(), value.clone()]);
        let run = move |args: &[Datum], rows| {
            let pairs = args.chunks(2).map(|pair| tuple_array(whole_arrays(pair, rows)?, rows));
            arrays::of_columns(&pair, &pairs.collect::<Result<Vec<_>>>()?, rows)
        };
        Ok(Kernel::new(DataType::Map(Box::new(key), Box::new(value)), run)
            .takes(takes.into_iter().cycle().take(call.arguments.len())))
    });
    all.add("mapKeys", |call| map_side(call, 0));
    all.add("mapValues", |call| map_side(call, 1));
    all.add_seeing_nulls("mapContainsKey mapContains", |call| {
        call.expect(&[is_map, any])?;
        let DataType::Map(key, _) = call.ty(0).plain() else { return Err(call.illegal()) };
        let contains = |row: Vec<Value>| Ok(lookup(&row[0], &row[1]).is_some().into());
        Ok(Kernel::by_row(DataType::UInt8, contains).takes([call.ty(0).clone(), supertype([&**key, call.ty(1)])?]))
    });
}

pub(super) fn whole_arrays(args: &[Datum], rows: usize) -> Result<Vec<ArrayRef>> {
    args.iter().map(|argument| argument.clone().into_array(rows)).collect()
}

fn is_map(ty: &DataType) -> bool {
    matches!(ty.plain(), DataType::Map(..))
}

pub(super) fn lookup<'a>(map: &'a Value, key: &Value) -> Option<&'a Value> {
    map.as_slice()?.iter().filter_map(Value::as_slice).find(|pair| pair[0] == *key).map(|pair| &pair[1])
}

/// An element of a tuple, or of each tuple in an array.
fn element(call: &Call, ty: &DataType) -> Result<Kernel> {
    match ty {
        DataType::Tuple(elements) => {
            let index = call.constant(1, "name or number", |selector| match selector.as_str() {
                Some(name) => Some(elements.iter().position(|element| element.name == name)),
                None => Some(usize::try_from(selector.as_i64()? - 1).ok().filter(|&index| index < elements.len())),
            })?;
            let index = index.ok_or_else(|| error!(ARGUMENT_OUT_OF_BOUND, "{ty} has no such element"))?;
            Ok(Kernel::new(elements[index].ty.clone(), move |args, _| {
                Ok(args[0].array.as_struct().column(index).clone())
            }))
        }
        DataType::Array(member) => {
            let Kernel { result, run, .. } = element(call, member.plain())?;
            Ok(Kernel::new(DataType::array(result), move |args, _| {
                let (offsets, members) = list_parts(&args[0].array);
                list_array(offsets, run(&[members.clone().into()], members.len())?)
            }))
        }
        _ => Err(call.illegal()),
    }
}

fn map_side(call: &Call, side: usize) -> Result<Kernel> {
    call.count(1..=1)?;
    let DataType::Map(key, value) = call.ty(0) else { return Err(call.illegal()) };
    Ok(Kernel::new(DataType::array([key, value][side].as_ref().clone()), move |args, _| {
        let (offsets, pairs) = list_parts(&args[0].array);
        list_array(offsets, pairs.as_struct().column(side).clone())
    }))
}
