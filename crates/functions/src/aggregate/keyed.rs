//! The combinators that run a function apart for each key within a group: `-Map` and `-Resample`.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use pando_types::{DataType, Result, TimeZone, Value, fail, list_array, tuple_array};

use super::combinators::update_where;
use super::uniques::identities;
use super::{Accumulator, Aggregate, Groups, grown};
use crate::Cast;
use crate::cast::WIDE;
use crate::columns::{self, Number, list_parts};

/// ClickHouse's limit on the intervals of `-Resample`.
const MAX_INTERVALS: i128 = 1 << 20;

/// Its arguments are a key and then those of each function. It gives an array of tuples in order of key: the key, and
/// what each function made of its rows.
struct Keyed {
    key: DataType,
    /// Each with its number of arguments.
    functions: Vec<(Box<dyn Accumulator>, usize)>,
    /// For each group, the functions' own group for each key.
    cells: Vec<BTreeMap<Value, u32>>,
    /// The same by a group and a key's identity, which is quicker to search.
    known: hashbrown::HashMap<(u32, u128), u32>,
    count: usize,
    /// Every group has the keys below this, with or without rows.
    always: u64,
}

fn keyed(key: DataType, functions: Vec<(Aggregate, usize)>, always: u64) -> Aggregate {
    let entries = |part: fn(&Aggregate) -> &DataType| {
        DataType::array(DataType::tuple([&key].into_iter().chain(functions.iter().map(|(one, _)| part(one))).cloned()))
    };
    let (result, state) = (entries(Aggregate::result_type), entries(Aggregate::state_type));
    let make = move || {
        let functions = functions.iter().map(|(function, arguments)| (function.accumulator(), *arguments)).collect();
        Keyed { key: key.clone(), functions, cells: Vec::new(), known: Default::default(), count: 0, always }
    };
    Aggregate::new(result, state, make).never_null()
}

impl Keyed {
    fn cell(&mut self, group: usize, key: Value) -> u32 {
        *self.cells[group].entry(key).or_insert_with(|| {
            self.count += 1;
            self.count as u32 - 1
        })
    }

    fn cells_of(&mut self, keys: &ArrayRef, groups: Groups) -> Result<Vec<u32>> {
        grown(&mut self.cells, groups.count());
        let cell = |(row, identity)| {
            let group = groups.group_of(row);
            if let Some(&cell) = self.known.get(&(group as u32, identity)) {
                return cell;
            }
            let cell = self.cell(group, Value::from_array(keys, row));
            self.known.insert((group as u32, identity), cell);
            cell
        };
        Ok(identities(std::slice::from_ref(keys), keys.len())?.into_iter().enumerate().map(cell).collect())
    }

    fn entries(
        &mut self,
        groups: usize,
        part: fn(&mut dyn Accumulator, usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        grown(&mut self.cells, groups);
        for (group, key) in (0..groups).flat_map({
            let always = self.always;
            move |group| (0..always).map(move |key| (group, key))
        }) {
            self.cell(group, key.into());
        }
        let cells = &self.cells[..groups];
        let (keys, places): (Vec<_>, Vec<_>) = cells.iter().flatten().map(|(key, &cell)| (key.clone(), cell)).unzip();
        let mut columns = vec![Value::to_array(&self.key, &keys)?];
        for (function, _) in &mut self.functions {
            columns.push(columns::take(&part(&mut **function, self.count)?, places.clone())?);
        }
        list_array(OffsetBuffer::from_lengths(cells.iter().map(BTreeMap::len)), tuple_array(columns, keys.len())?)
    }
}

impl Accumulator for Keyed {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        let (cells, mut rest) = (self.cells_of(&arguments[0], groups)?, &arguments[1..]);
        self.functions.iter_mut().try_for_each(|(function, count)| {
            function.update(rest.split_off(..*count).unwrap_or_default(), Groups::Each(&cells, self.count))
        })
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let (offsets, entries) = list_parts(states);
        let columns = entries.as_struct().columns();
        let cells = self.cells_of(&columns[0], Groups::Each(&groups.of_members(&offsets), groups.count()))?;
        let mut pairs = self.functions.iter_mut().zip(&columns[1..]);
        pairs.try_for_each(|((function, _), states)| function.merge(states, Groups::Each(&cells, self.count)))
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        self.entries(groups, |function, cells| function.states(cells))
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        self.entries(groups, |function, cells| function.results(cells))
    }

    fn bytes(&self) -> usize {
        let own = size_of_val(self.cells.as_slice())
            + 2 * self.count * (size_of::<(Value, u32)>() + size_of::<((u32, u128), u32)>());
        own + self.functions.iter().map(|(function, _)| function.bytes()).sum::<usize>()
    }
}

/// One array for each element of the tuples in `entries`.
fn unzipped(entries: &ArrayRef) -> Result<Vec<ArrayRef>> {
    let (offsets, members) = list_parts(entries);
    members.as_struct().columns().iter().map(|column| list_array(offsets.clone(), column.clone())).collect()
}

/// An array of one function's results, in order of a key that is a number.
fn numbered(function: Aggregate, arguments: usize, always: u64) -> Aggregate {
    let result = DataType::array(function.result.clone());
    keyed(DataType::UInt64, vec![(function, arguments)], always)
        .finished_by(result, |inner, groups| Ok(unzipped(&inner.results(groups)?)?.remove(1)))
}

/// The last three parameters are the start, the end and the step of the last argument.
pub(super) fn by_interval(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let bounds = parameters.split_last_chunk::<3>().and_then(|(own, [start, end, step])| {
        Some((own, start.as_i128()?, end.as_i128()?, step.as_i128().filter(|&step| step > 0)?))
    });
    let (Some((own, start, end, step)), Some((key, rest))) = (bounds, arguments.split_last()) else {
        fail!(BAD_ARGUMENTS, "The last parameters of {name}Resample are a start, an end and a positive step");
    };
    let intervals = ((end - start).max(0) + step - 1) / step;
    if key.width().is_none() || key.is_float() || key.scale() > 0 {
        fail!(ILLEGAL_TYPE_OF_ARGUMENT, "The last argument of {name}Resample must be an integer");
    } else if intervals > MAX_INTERVALS {
        fail!(ARGUMENT_OUT_OF_BOUND, "{name}Resample takes at most {MAX_INTERVALS} intervals");
    }
    let (widen, count) = (Cast::new(key, &WIDE.nullable(), TimeZone::UTC)?, rest.len());
    Ok(numbered(Aggregate::resolve(name, own, rest)?, count, intervals as u64).fed_by(
        move |inner, arguments, groups| {
            let keys = widen.apply(&arguments[count])?;
            let numbers = i128::slice(&keys);
            let within = BooleanBuffer::collect_bool(keys.len(), |row| {
                keys.is_valid(row) && (start..end).contains(&numbers[row])
            });
            let places = u64::array(columns::map(numbers, |key| ((key - start) / step) as u64));
            update_where(inner, &[&[places], &arguments[..count]].concat(), groups, &within)
        },
    ))
}

/// Takes a map. `sum`, `min` and `max` also take an array of keys and arrays of values, alone or in a tuple.
pub(super) fn by_key(name: &str, parameters: &[Value], arguments: &[DataType]) -> Result<Aggregate> {
    let plain: Vec<_> = arguments.iter().map(DataType::without_low_cardinality).collect();
    match plain.as_slice() {
        [DataType::Map(key, value)] => {
            let function = Aggregate::resolve(name, parameters, std::slice::from_ref(value))?;
            let result = DataType::Map(key.clone(), Box::new(function.result.clone()));
            let entries = keyed((**key).clone(), vec![(function, 1)], 0).over_arrays();
            Ok(Aggregate { result, ..entries.fed_by(|inner, maps, groups| inner.update(&unzipped(&maps[0])?, groups)) })
        }
        [DataType::Tuple(arrays)] => {
            let apart = of_arrays(name, &arrays.iter().map(|array| array.ty.clone()).collect::<Vec<_>>())?;
            Ok(apart.fed_by(|inner, tuples, groups| inner.update(tuples[0].as_struct().columns(), groups)))
        }
        arrays => of_arrays(name, arrays),
    }
}

/// `sumMap` leaves out the keys whose sums are all zero, or if they are Nullable, that had no value.
fn of_arrays(name: &str, arrays: &[DataType]) -> Result<Aggregate> {
    let (name, elements) =
        (name.to_ascii_lowercase(), arrays.iter().map(DataType::element).collect::<Option<Vec<_>>>());
    let (Some([key, values @ ..]), "sum" | "min" | "max", 2..) = (elements.as_deref(), name.as_str(), arrays.len())
    else {
        fail!(ILLEGAL_TYPE_OF_ARGUMENT, "Function {name}Map takes a Map");
    };
    let function = |value: &DataType| {
        let function = if name == "sum" && value.is_decimal() { "sumWithOverflow" } else { &name };
        Ok((Aggregate::resolve(function, &[], std::slice::from_ref(value))?, 1))
    };
    let functions = values.iter().map(function).collect::<Result<Vec<_>>>()?;
    let members = [key].into_iter().chain(functions.iter().map(|(function, _)| function.result.base()));
    let (result, drops_zeros) = (DataType::tuple(members.cloned().map(DataType::array)), name == "sum");
    let nullable: Vec<_> = values.iter().map(DataType::is_nullable).collect();
    Ok(keyed(key.clone(), functions, 0).over_arrays().finished_by(result, move |inner, groups| {
        let (offsets, entries) = list_parts(&inner.results(groups)?);
        let mut kept = columns::all_bits(!drops_zeros, entries.len());
        for (sums, nullable) in entries.as_struct().columns()[1..].iter().zip(&nullable).filter(|_| drops_zeros) {
            let sums = crate::Datum::from(sums.clone());
            kept |= &if *nullable { sums.validity(entries.len()) } else { sums.truth(entries.len()) };
        }
        let (keys, sums) = entries.as_struct().columns().split_at(1);
        let shown = keys.iter().cloned().chain(sums.iter().map(|sums| pando_types::with_nulls(sums, None)));
        let entries = tuple_array(shown.collect(), entries.len())?;
        let sizes =
            offsets.windows(2).map(|ends| kept.slice(ends[0] as usize, (ends[1] - ends[0]) as usize).count_set_bits());
        let entries = list_array(OffsetBuffer::from_lengths(sizes), columns::filter(&[entries], &kept)?.remove(0))?;
        tuple_array(unzipped(&entries)?, groups)
    }))
}
