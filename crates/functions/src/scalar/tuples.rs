//! Tuples and maps. A map is held as an array of pairs, so most of its functions are those of arrays.

use arrow::array::AsArray;
use pando_types::{DataType, Result, error, fail, list_array, tuple_array};

use super::lists::is_map;
use super::{array_search, array_summaries, arrays};
use crate::columns::{Datum, add_nulls, list_parts, whole_arrays};
use crate::kernel::{Call, Kernel, any};
use crate::registry::Registry;
use crate::supertype::supertype_of;

pub(super) fn register(all: &mut Registry) {
    all.add_seeing_nulls("tuple", |call| {
        Ok(Kernel::new(DataType::tuple(call.types().cloned()), |args, rows| {
            tuple_array(whole_arrays(args, rows)?, rows)
        }))
    });
    all.add_seeing_nulls("tupleElement", |call| {
        call.count(2..=3)?;
        element(call, call.ty(0).plain())
    });
    all.add_bound("one tuple, and a place in a list of expressions", &["untuple"]);
    all.add_seeing_nulls("map", |call| {
        if call.arguments.len() % 2 == 1 {
            fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "Function map takes an even number of arguments");
        }
        let side = |first| supertype_of(call.arguments.iter().skip(first).step_by(2));
        let takes = [side(0)?, side(1)?];
        let (pair, result) = (DataType::tuple(takes.clone()), map_of(takes[0].clone(), takes[1].clone())?);
        let run = move |args: &[Datum], rows| {
            let pairs = args.chunks(2).map(|pair| Ok(tuple_array(whole_arrays(pair, rows)?, rows)?.into()));
            arrays::of_columns(&pair, &pairs.collect::<Result<Vec<_>>>()?, rows)
        };
        Ok(Kernel::new(result, run).takes(takes.into_iter().cycle().take(call.arguments.len())))
    });
    all.add("mapFromArrays map_from_arrays", |call| {
        call.count(2..=2)?;
        let (key, value) = call.ty(0).element().zip(call.ty(1).element()).ok_or_else(|| call.illegal())?;
        let kernel = arrays::zip(map_of(key.base().clone(), value)?);
        Ok(kernel.takes(key.is_nullable().then(|| DataType::array(key.base().clone()))))
    });
    all.add("mapKeys map_keys", |call| map_side(call, 0));
    all.add("mapValues map_values", |call| map_side(call, 1));
    all.add_seeing_nulls("mapContainsKey mapContains", |call| {
        call.expect(&[is_map, any]).and_then(|()| array_search::has(call))
    });
    all.add("mapConcat", |call| arrays::concat(call, is_map));
    all.add("mapFilter", arrays::filter);
    all.add("mapExists", array_summaries::exists);
    all.add("mapAll", array_summaries::every);
    all.add_bound("a lambda that gives a key and a value, and a map", &["mapApply"]);
    all.add("mapSort", |call| arrays::sort(call, false));
}

fn map_of(key: DataType, value: DataType) -> Result<DataType> {
    if key.is_nullable() {
        fail!(BAD_ARGUMENTS, "A Map cannot have a key of type {key}");
    }
    Ok(DataType::Map(Box::new(key), Box::new(value)))
}

/// An element of a tuple, or of each tuple in an array.
fn element(call: &Call, ty: &DataType) -> Result<Kernel> {
    match ty {
        DataType::Tuple(elements) => {
            let index = call.constant(1, "name or number", |selector| {
                Some(match (selector.as_str(), selector.as_i64()) {
                    (Some(name), _) => {
                        (0..elements.len()).find(|&at| elements[at].name == name || (at + 1).to_string() == name)
                    }
                    (_, Some(place @ 1..)) => (0..elements.len()).nth(place as usize - 1),
                    (_, place) => (0..elements.len()).nth_back(!place? as usize),
                })
            })?;
            match index {
                Some(index) => Ok(Kernel::new(elements[index].ty.clone(), move |args, rows| {
                    Datum { array: args[0].array.as_struct().column(index).clone(), ..args[0] }.into_array(rows)
                })),
                None if call.arguments.len() == 3 && ty == call.ty(0) => {
                    Ok(Kernel::new(call.ty(2).clone(), |args, rows| args[2].clone().into_array(rows)))
                }
                None => Err(error!(ARGUMENT_OUT_OF_BOUND, "{ty} has no such element")),
            }
        }
        DataType::Nullable(inner) => {
            let Kernel { result, run, .. } = element(call, inner)?;
            let is_nullable = result.can_be_nullable();
            Ok(Kernel::new(result.nullable(), move |args, rows| {
                Ok(add_nulls(run(args, rows)?, args[0].nulls(rows).as_ref().filter(|_| is_nullable)))
            }))
        }
        DataType::Nothing => Kernel::constant(DataType::Nothing, 0u8),
        DataType::Array(member) => {
            let Kernel { result, run, .. } = element(call, member.plain())?;
            Ok(Kernel::new(DataType::array(result), move |args, rows| {
                let (offsets, members) = list_parts(&args[0].clone().into_array(rows)?);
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
