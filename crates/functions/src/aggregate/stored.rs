//! The bytes that an `AggregateFunction` column holds: a version, and then the state as a [`Value`] in postcard's form.
//!
//! States of numbers, strings and tuples are read and written straight from their columns, making no `Value`.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType as Arrow;
use num_traits::NumCast;
use pando_types::{DataType, Result, Value, fail, tuple_array};
use serde::{Deserialize, Serialize};

use super::fold::{decode, encode};
use crate::columns::{Number, add_nulls, build_strings};
use crate::with_number;

const VERSION: u8 = 1;

/// How a [`Value`] begins. The bytes or the members that are counted here follow it.
#[derive(Serialize, Deserialize)]
enum Head {
    Null,
    UInt(u64),
    Int(i64),
    Int128(i128),
    Float(f64),
    Bytes(usize),
    Array(usize),
    Tuple(usize),
}

pub(super) fn store(states: &ArrayRef) -> Result<ArrayRef> {
    let write = writer(states);
    build_strings(states.len(), |row, out| {
        out.push(VERSION);
        write(row, out)
    })
}

type Write<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

fn writer(column: &ArrayRef) -> Write<'_> {
    fn numbers<'a, T: Number>(column: &'a ArrayRef, head: impl Fn(T) -> Head + 'a) -> Write<'a> {
        let numbers = T::slice(column);
        Box::new(move |row, out| encode(&head(numbers[row]), out))
    }
    let write: Write = match column.data_type() {
        Arrow::UInt64 => numbers(column, Head::UInt),
        Arrow::Int64 => numbers(column, Head::Int),
        Arrow::Decimal128(..) => numbers(column, Head::Int128),
        Arrow::Float64 => numbers(column, Head::Float),
        Arrow::BinaryView => {
            let strings = column.as_binary_view();
            Box::new(move |row, out| {
                let bytes = strings.value(row);
                encode(&Head::Bytes(bytes.len()), out).map(|()| out.extend_from_slice(bytes))
            })
        }
        Arrow::Struct(_) => {
            let members: Vec<_> = column.as_struct().columns().iter().map(writer).collect();
            Box::new(move |row, out| {
                encode(&Head::Tuple(members.len()), out)?;
                members.iter().try_for_each(|write| write(row, out))
            })
        }
        _ => return Box::new(move |row, out| encode(&Value::from_array(column, row), out)),
    };
    let Some(nulls) = column.nulls() else { return write };
    Box::new(move |row, out| if nulls.is_null(row) { encode(&Head::Null, out) } else { write(row, out) })
}

/// `empty` stands in for the empty string, which is a column's default.
pub(super) fn load(stored: &ArrayRef, ty: &DataType, empty: &[u8]) -> Result<ArrayRef> {
    let mut bodies = Vec::with_capacity(stored.len());
    for bytes in stored.as_binary_view().bytes_iter() {
        let (&version, body) = bytes.split_first().or(empty.split_first()).unwrap_or((&VERSION, &[]));
        if version != VERSION {
            fail!(UNKNOWN_FORMAT_VERSION, "An aggregate state has the unknown format version {version}");
        }
        bodies.push(body);
    }
    match read(ty, &mut bodies.clone()) {
        Some(states) => Ok(states),
        None => Value::to_array(ty, &bodies.into_iter().map(decode).collect::<Result<Vec<_>>>()?),
    }
}

#[inline(always)]
fn take_head(bytes: &mut &[u8]) -> Option<Head> {
    // The variants' numbers are part of the stored format.
    const UINT: u8 = 1;
    const TUPLE: u8 = 7;
    let head;
    // Small counts and short tuples are most of what states hold, and take one byte after their variant's number.
    (head, *bytes) = match **bytes {
        [UINT, small @ ..0x80, ref rest @ ..] => (Head::UInt(small.into()), rest),
        [TUPLE, size @ ..0x80, ref rest @ ..] => (Head::Tuple(size.into()), rest),
        _ => postcard::take_from_bytes(bytes).ok()?,
    };
    Some(head)
}

/// Takes a value from the front of each row. `None` leaves arrays, and anything unexpected, to [`Value`].
fn read(ty: &DataType, rows: &mut [&[u8]]) -> Option<ArrayRef> {
    match ty.plain() {
        DataType::Tuple(members) => {
            let is_tuple = |row| matches!(take_head(row), Some(Head::Tuple(size)) if size == members.len());
            rows.iter_mut().all(is_tuple).then_some(())?;
            tuple_array(members.iter().map(|member| read(&member.ty, rows)).collect::<Option<_>>()?, rows.len()).ok()
        }
        DataType::String => {
            let take = |row: &mut _| match take_head(row)? {
                Head::Bytes(length) => row.split_off(..length),
                _ => None,
            };
            let strings: Vec<&[u8]> = rows.iter_mut().map(take).collect::<Option<_>>()?;
            let copy = |row: usize, out: &mut Vec<u8>| {
                out.extend_from_slice(strings[row]);
                Ok(())
            };
            build_strings(strings.len(), copy).ok()
        }
        ty if ty.to_arrow().is_primitive() && *ty.base() != DataType::Nothing => {
            with_number!(ty.to_arrow(), T => read_numbers::<T>(rows, ty.is_nullable()))
        }
        _ => None,
    }
}

fn read_numbers<T: Number + NumCast>(rows: &mut [&[u8]], nullable: bool) -> Option<ArrayRef> {
    let is_valid = |row: &&[u8]| !matches!(take_head(&mut &**row), Some(Head::Null));
    let nulls = nullable.then(|| NullBuffer::from_iter(rows.iter().map(is_valid)));
    let mut numbers = Vec::with_capacity(rows.len());
    for row in rows {
        numbers.push(match take_head(row)? {
            Head::Null if nullable => T::default(),
            Head::UInt(number) => NumCast::from(number)?,
            Head::Int(number) => NumCast::from(number)?,
            Head::Int128(number) => NumCast::from(number)?,
            Head::Float(number) if T::ARROW.is_floating() => NumCast::from(number)?,
            _ => return None,
        });
    }
    Some(add_nulls(T::array(numbers), nulls.as_ref()))
}
