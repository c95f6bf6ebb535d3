//! Numbers the distinct keys of `GROUP BY`, `JOIN`, `IN` and `LIMIT BY`, from 0.
//!
//! Every key column becomes a few bits: a number is its own bits, and anything else is first numbered by a table of
//! strings. The bits are packed into words of up to 128. A wider key is numbered in steps, each of which packs the
//! previous step's number with further columns.

mod hash;
mod packing;
mod sieve;
mod strings;
mod texts;
mod words;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::DataType as Arrow;
use arrow::row::{RowConverter, SortField};
pub(super) use hash::parts_of;
use num_traits::AsPrimitive;
use packing::{pack, unpack};
use pando_functions::columns::{self, Number};
use pando_functions::with_one_zero;
use pando_types::kernels::bounds;
use pando_types::{DataType, Result, with_nulls};
pub(super) use sieve::Sieve;
use texts::Texts;
pub(super) use texts::{as_words, from_words};
use words::Words;
pub(super) use words::widest_direct_range;

use super::coded::{Repeats, as_coded};
use super::memory::Reservation;
use crate::batch::{Batch, flattened};

/// The number of a key that the table doesn't have.
pub(super) const MISSING: u32 = u32::MAX;

/// Keys are looked up this many at a time, so that what is fetched for them is still cached when it is read.
const CHUNK: usize = 256;
/// A batch of this many rows repays filling a slot for every value of a narrow key.
const NARROW_KEY_ROWS: usize = 8192;
/// Comparing whole vectors with so many integers is quicker than looking each value up.
const FEW_MEMBERS: usize = 8;
const CACHED_SLOTS: usize = 1 << 18;

/// A table is kept very sparse for as long as it fits the cache, since each collision costs a mispredicted branch.
fn slots_for(keys: usize) -> usize {
    (6 * keys).clamp(16, CACHED_SLOTS).max(2 * keys + keys / 2).next_power_of_two()
}

/// Runs `body` with `bits` as the column's values in an unsigned type of their own width.
macro_rules! with_bits {
    ($array:expr, $bits:ident => $body:expr) => {
        with_bits!(@ $array, $bits, $body, 1 u8, 2 u16, 4 u32, _ u64)
    };
    (@ $array:expr, $bits:ident, $body:expr, $($width:tt $unsigned:ty),*) => {
        match $array.data_type().primitive_width().unwrap_or_default() {
            $($width => {
                let $bits = $crate::exec::keys::bits_of::<$unsigned>($array);
                $body
            })*
        }
    };
}
use with_bits;

pub(crate) struct KeyTable {
    columns: Vec<Column>,
    /// None if the key is one string, whose own number then serves.
    steps: Vec<Step>,
    /// For a key that is one integer of up to 16 bits, the number of each value that [`Self::insert`] has met.
    by_value: Vec<u32>,
    /// How many keys have been inserted one by one, as opposed to those that were found equal by their codes.
    pub(super) lookups: usize,
    /// For a table that outlives the operator that built it.
    pub(super) reservation: Option<Reservation>,
}

struct Column {
    arrow: Arrow,
    nullable: bool,
    strings: Option<Texts>,
    /// Turns arrays, tuples and wide decimals into strings.
    converter: Option<RowConverter>,
}

struct Step {
    /// Each column's index, and the lowest bit of its field, which in a Nullable one marks a NULL.
    fields: Vec<(usize, u32)>,
    table: Table,
}

enum Table {
    Narrow(Words<u64>),
    Wide(Words<u128>),
}

impl Column {
    fn new(ty: &DataType) -> Result<Self> {
        let arrow = ty.to_arrow();
        let is_number = arrow.primitive_width().is_some_and(|width| width <= 8);
        let converter =
            (!is_number && arrow != Arrow::BinaryView).then(|| RowConverter::new(vec![SortField::new(arrow.clone())]));
        Ok(Self {
            nullable: ty.is_nullable(),
            strings: (!is_number).then(|| Texts::new(ty)),
            converter: converter.transpose()?,
            arrow,
        })
    }

    fn value_bits(&self) -> u32 {
        if self.strings.is_some() { u32::BITS } else { 8 * self.arrow.primitive_width().unwrap_or_default() as u32 }
    }
}

/// A key column as numbers. `number` numbers strings.
fn as_numbers(
    array: &ArrayRef,
    converter: Option<&RowConverter>,
    number: impl FnOnce(&BinaryViewArray) -> Vec<u32>,
) -> Result<ArrayRef> {
    if let Some(coded) = as_coded(array).filter(|coded| coded.values().len() <= coded.len()) {
        return Ok(arrow::compute::take(&as_numbers(coded.values(), converter, number)?, coded.keys(), None)?);
    }
    let array = with_one_zero(&flattened(array)?)?;
    let numbers = match converter {
        Some(converter) => {
            number(&BinaryViewArray::from_iter_values(&converter.convert_columns(std::slice::from_ref(&array))?))
        }
        None if array.data_type().is_primitive() => return Ok(array),
        None => number(array.as_binary_view()),
    };
    Ok(Arc::new(UInt32Array::new(numbers.into(), array.nulls().cloned())))
}

impl KeyTable {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<Self> {
        let columns = types.into_iter().map(Column::new).collect::<Result<Vec<_>>>()?;
        let mut layouts: Vec<(Vec<(usize, u32)>, u32)> = vec![(Vec::new(), 0)];
        for (index, column) in columns.iter().enumerate() {
            let bits = column.value_bits() + u32::from(column.nullable);
            if layouts[layouts.len() - 1].1 + bits > u128::BITS {
                layouts.push((Vec::new(), u32::BITS));
            }
            let (fields, used) = layouts.last_mut().expect("there is a first layout");
            fields.push((index, *used));
            *used += bits;
        }
        let step = |(fields, used)| Step {
            fields,
            table: if used <= u64::BITS { Table::Narrow(Words::default()) } else { Table::Wide(Words::default()) },
        };
        let is_one_string = matches!(columns.as_slice(), [only] if only.strings.is_some() && !only.nullable);
        let steps = if is_one_string { Vec::new() } else { layouts.into_iter().map(step).collect() };
        Ok(Self { columns, steps, by_value: Vec::new(), lookups: 0, reservation: None })
    }

    pub fn len(&self) -> usize {
        match self.steps.last().map(|step| &step.table) {
            Some(Table::Narrow(words)) => words.keys().len(),
            Some(Table::Wide(words)) => words.keys().len(),
            None => self.columns[0].strings.as_ref().map_or(0, Texts::len),
        }
    }

    /// Makes room for this many keys in all, which saves growing in steps.
    pub fn reserve(&mut self, keys: usize) {
        match self.steps.last_mut().map(|step| &mut step.table) {
            Some(Table::Narrow(words)) => words.reserve(keys),
            Some(Table::Wide(words)) => words.reserve(keys),
            None => {
                self.columns.iter_mut().flat_map(|column| &mut column.strings).for_each(|strings| strings.reserve(keys))
            }
        }
    }

    pub fn bytes(&self) -> usize {
        let step = |step: &Step| match &step.table {
            Table::Narrow(words) => words.bytes(),
            Table::Wide(words) => words.bytes(),
        };
        let strings = self.columns.iter().flat_map(|column| &column.strings).map(Texts::bytes);
        self.steps.iter().map(step).chain(strings).sum::<usize>() + size_of_val(self.by_value.as_slice())
    }

    /// Each row's number. NULL is a key like any other.
    pub fn insert(&mut self, keys: &Batch) -> Result<Vec<u32>> {
        match keys.columns.as_slice() {
            [only] if keys.rows < NARROW_KEY_ROWS || only.null_count() > 0 => self.insert_repeating(keys),
            [only] if matches!(only.data_type(), Arrow::UInt8 | Arrow::Int8) => self.insert_narrow::<u8>(keys),
            [only] if matches!(only.data_type(), Arrow::UInt16 | Arrow::Int16) => self.insert_narrow::<u16>(keys),
            _ => self.insert_repeating(keys),
        }
    }

    fn insert_narrow<T: Number + Into<usize>>(&mut self, keys: &Batch) -> Result<Vec<u32>> {
        let values = bits_of::<T>(&keys.columns[0]);
        self.by_value.resize(1 << (8 * size_of::<T>()), MISSING);
        let known = &self.by_value[..1 << (8 * size_of::<T>())];
        let numbers: Vec<u32> = values.iter().map(|&value| known[Into::<usize>::into(value)]).collect();
        if bounds(&numbers).1 != MISSING {
            return Ok(numbers);
        }
        let numbers = self.insert_repeating(keys)?;
        values.iter().zip(&numbers).for_each(|(&value, &number)| self.by_value[Into::<usize>::into(value)] = number);
        Ok(numbers)
    }

    fn insert_repeating(&mut self, keys: &Batch) -> Result<Vec<u32>> {
        match Repeats::find(&keys.columns, keys.rows) {
            Some(repeats) => {
                self.insert_each(&keys.take(repeats.firsts.clone())?).map(|numbers| repeats.spread(numbers))
            }
            None => self.insert_each(keys),
        }
    }

    /// Each row's number, or [`MISSING`]. A NULL matches only in a column that the table holds as Nullable.
    pub fn find(&self, keys: &Batch) -> Result<Vec<u32>> {
        match Repeats::find(&keys.columns, keys.rows) {
            Some(repeats) => self.find_each(&keys.take(repeats.firsts.clone())?).map(|numbers| repeats.spread(numbers)),
            None => self.find_each(keys),
        }
    }

    pub fn contains(&self, keys: &Batch) -> Result<BooleanBuffer> {
        if let ([values], [Column { nullable: false, .. }], [Step { table: Table::Narrow(words), .. }]) =
            (&keys.columns[..], &self.columns[..], &self.steps[..])
            && (1..=FEW_MEMBERS).contains(&words.keys().len())
            && values.data_type().is_integer()
            && values.null_count() == 0
        {
            return Ok(with_bits!(values, bits => among_few(&bits, words.keys())));
        }
        Ok(columns::test(&self.find(keys)?, |number| number != MISSING))
    }

    /// [`Self::insert`], with new keys numbered in the order of their rows.
    pub fn insert_each(&mut self, keys: &Batch) -> Result<Vec<u32>> {
        self.lookups += keys.rows;
        // A dictionary's unused entries must not become keys.
        let keys = if self.steps.is_empty() { &keys.flattened()? } else { keys };
        let numbered = |(Column { converter, strings, .. }, array): (&mut Column, &ArrayRef)| {
            as_numbers(array, converter.as_ref(), |texts| {
                strings.as_mut().map(|strings| strings.insert(texts)).unwrap_or_default()
            })
        };
        let numbered = Batch {
            columns: self.columns.iter_mut().zip(&keys.columns).map(numbered).collect::<Result<_>>()?,
            rows: keys.rows,
        };
        if self.steps.is_empty() {
            return Ok(into_numbers(numbered));
        }
        let mut numbers = Vec::new();
        for Step { fields, table } in &mut self.steps {
            numbers = match table {
                Table::Narrow(words) => words.insert(&pack(&self.columns, fields, &numbered, &numbers)),
                Table::Wide(words) => words.insert(&pack(&self.columns, fields, &numbered, &numbers)),
            };
        }
        Ok(numbers)
    }

    fn find_each(&self, keys: &Batch) -> Result<Vec<u32>> {
        let numbered = |(Column { converter, strings, .. }, array): (&Column, &ArrayRef)| {
            as_numbers(array, converter.as_ref(), |texts| {
                strings.as_ref().map(|strings| strings.find(texts)).unwrap_or_default()
            })
        };
        let numbered = Batch {
            columns: self.columns.iter().zip(&keys.columns).map(numbered).collect::<Result<_>>()?,
            rows: keys.rows,
        };
        let unmatchable = self.columns.iter().zip(&numbered.columns).filter(|(column, _)| !column.nullable);
        let unmatchable: Vec<_> = unmatchable.filter_map(|(_, array)| array.nulls().cloned()).collect();
        let step = |numbers: Vec<u32>, Step { fields, table }: &Step| match table {
            Table::Narrow(words) => words.find(&pack(&self.columns, fields, &numbered, &numbers)),
            Table::Wide(words) => words.find(&pack(&self.columns, fields, &numbered, &numbers)),
        };
        let mut numbers =
            if self.steps.is_empty() { into_numbers(numbered) } else { self.steps.iter().fold(Vec::new(), step) };
        for nulls in unmatchable {
            (!nulls.inner()).set_indices().for_each(|row| numbers[row] = MISSING);
        }
        Ok(numbers)
    }

    /// The distinct keys, in the order of their numbers.
    pub fn keys(&self) -> Result<Vec<ArrayRef>> {
        self.keys_from(
            self.unpacked()?,
            self.columns.iter().map(|column| column.strings.as_ref().map(Texts::to_array)).collect(),
        )
    }

    pub fn into_keys(mut self) -> Result<Vec<ArrayRef>> {
        let unpacked = self.unpacked()?;
        let strings = self.columns.iter_mut().map(|column| column.strings.take().map(Texts::into_array)).collect();
        self.keys_from(unpacked, strings)
    }

    /// Each column that a step packs, with strings as their numbers.
    fn unpacked(&self) -> Result<Vec<Option<ArrayRef>>> {
        // Each step's keys hold the numbers of the step before, so they are taken apart from the last to the first.
        let (mut unpacked, mut rows) = (vec![None; self.columns.len()], None);
        for (index, Step { fields, table }) in self.steps.iter().enumerate().rev() {
            let has_previous = index > 0;
            rows = match table {
                Table::Narrow(words) => unpack(&self.columns, fields, words.keys(), rows, has_previous, &mut unpacked)?,
                Table::Wide(words) => unpack(&self.columns, fields, words.keys(), rows, has_previous, &mut unpacked)?,
            };
        }
        Ok(unpacked)
    }

    fn keys_from(
        &self,
        unpacked: Vec<Option<ArrayRef>>,
        strings: Vec<Option<BinaryViewArray>>,
    ) -> Result<Vec<ArrayRef>> {
        let restore = |(index, (column, strings)): (usize, (&Column, Option<BinaryViewArray>))| {
            let numbers = unpacked[index].as_ref();
            let values: ArrayRef = match (strings, &column.converter) {
                (None, _) => return Ok(numbers.expect("a number is packed by a step").clone()),
                (Some(strings), None) => Arc::new(strings),
                (Some(strings), Some(converter)) => {
                    let parser = converter.parser();
                    converter.convert_rows(strings.bytes_iter().map(|bytes| parser.parse(bytes)))?.remove(0)
                }
            };
            let Some(numbers) = numbers else { return Ok(values) };
            // Under a NULL is the number 0, which names a string as soon as there is any row.
            Ok(columns::add_nulls(arrow::compute::take(&values, &with_nulls(numbers, None), None)?, numbers.nulls()))
        };
        self.columns.iter().zip(strings).enumerate().map(restore).collect()
    }
}

fn among_few<T: Copy + PartialEq + 'static>(values: &[T], members: &[u64]) -> BooleanBuffer
where
    u64: AsPrimitive<T>,
{
    let members: [T; FEW_MEMBERS] = std::array::from_fn(|index| members[index % members.len()].as_());
    columns::test(values, |value| members.iter().fold(false, |found, &member| found | (value == member)))
}

fn into_numbers(mut numbered: Batch) -> Vec<u32> {
    let numbers: UInt32Array = numbered.columns.remove(0).as_primitive().clone();
    numbers.into_parts().1.into()
}

/// The bits of a column of numbers, whatever their type.
fn bits_of<T: Number>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}
