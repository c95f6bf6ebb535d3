//! Values in RowBinary.

use std::io::BufRead;

use arrow::array::{Array, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType as ArrowType, Float32Type};
use pando_types::text::Printer;
use pando_types::{DataType, Result, Value, from_bfloat16, to_bfloat16};

use super::{ReadExt, WriteExt, fixed_length, flip_if_uuid, number_bytes};
use crate::Limits;

/// Also gives the memory that the value takes.
pub fn read(input: &mut dyn BufRead, ty: &DataType, limits: &Limits) -> Result<(Value, usize)> {
    let mut size = 0;
    let mut grow = |bytes: usize| {
        size += bytes;
        if size > limits.value_bytes { Err(limits.value_is_too_large()) } else { Ok(()) }
    };
    let value = value(input, ty, &mut grow)?;
    Ok((value, size + size_of::<Value>()))
}

/// `grow` is told of memory before it is taken.
fn value(input: &mut dyn BufRead, ty: &DataType, grow: &mut impl FnMut(usize) -> Result<()>) -> Result<Value> {
    if ty.is_nullable() && input.byte()? != 0 {
        return Ok(Value::Null);
    }
    Ok(match (ty.base(), ty.to_arrow()) {
        (DataType::Tuple(elements), _) => {
            grow(elements.len() * size_of::<Value>())?;
            Value::Tuple(elements.iter().map(|element| value(input, &element.ty, grow)).collect::<Result<_>>()?)
        }
        _ if let Some(element) = ty.element() => {
            let length = input.length()?;
            grow(length * size_of::<Value>())?;
            Value::Array((0..length).map(|_| value(input, &element, grow)).collect::<Result<_>>()?)
        }
        (DataType::BFloat16, _) => from_bfloat16(u16::from_le_bytes(input.array()?)).into(),
        (_, ArrowType::Float32) => f32::from_le_bytes(input.array()?).into(),
        (_, ArrowType::Float64) => f64::from_le_bytes(input.array()?).into(),
        (_, arrow) if let Some(width) = arrow.primitive_width() => {
            let mut bytes = [0; 16];
            input.read_exact(&mut bytes[16 - width..])?;
            let shift = 8 * (16 - width);
            match arrow.is_unsigned_integer() {
                true => Value::UInt((u128::from_le_bytes(bytes) >> shift) as u64),
                false => Value::Int128(i128::from_le_bytes(bytes) >> shift),
            }
        }
        _ if let Some(length) = fixed_length(ty) => {
            grow(length)?;
            let mut bytes = input.exactly(length)?;
            flip_if_uuid(ty, &mut bytes);
            Value::Bytes(bytes)
        }
        _ => {
            let length = input.length()?;
            grow(length)?;
            Value::Bytes(input.exactly(length)?)
        }
    })
}

pub fn writer<'a>(ty: &'a DataType, array: &'a dyn Array) -> Printer<'a> {
    let write = valid_writer(ty, array);
    match array.nulls() {
        _ if !ty.is_nullable() => write,
        nulls => Box::new(move |row, out| {
            let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
            out.push(is_null.into());
            if !is_null {
                write(row, out);
            }
        }),
    }
}

fn valid_writer<'a>(ty: &'a DataType, array: &'a dyn Array) -> Printer<'a> {
    let tuple = |elements: Vec<Printer<'a>>| -> Printer<'a> {
        Box::new(move |row, out| elements.iter().for_each(|write| write(row, out)))
    };
    let list = |member: Printer<'a>| -> Printer<'a> {
        let offsets = array.as_list::<i32>().value_offsets();
        Box::new(move |row, out| {
            let members = offsets[row] as usize..offsets[row + 1] as usize;
            out.varint(members.len() as u64);
            members.for_each(|at| member(at, out));
        })
    };
    match ty.base() {
        DataType::Tuple(elements) => {
            let columns = elements.iter().zip(array.as_struct().columns());
            tuple(columns.map(|(element, column)| writer(&element.ty, column)).collect())
        }
        DataType::Array(element) => list(writer(element, array.as_list::<i32>().values())),
        DataType::Map(key, mapped) => {
            let pairs = array.as_list::<i32>().values().as_struct();
            list(tuple(vec![writer(key, pairs.column(0)), writer(mapped, pairs.column(1))]))
        }
        DataType::BFloat16 => {
            let numbers = array.as_primitive::<Float32Type>();
            Box::new(move |row, out| out.extend(to_bfloat16(numbers.value(row)).to_le_bytes()))
        }
        _ if let Some(width) = ty.width() => {
            let bytes = number_bytes(array, width);
            match width {
                1 => numbers::<1>(bytes),
                2 => numbers::<2>(bytes),
                4 => numbers::<4>(bytes),
                8 => numbers::<8>(bytes),
                _ => numbers::<16>(bytes),
            }
        }
        _ => {
            let strings = array.as_binary_view();
            let Some(length) = fixed_length(ty) else {
                return Box::new(move |row, out| out.string(strings.value(row)));
            };
            Box::new(move |row, out| {
                let start = out.len();
                out.extend_from_slice(strings.value(row));
                out.resize(start + length, 0);
                flip_if_uuid(ty, &mut out[start..]);
            })
        }
    }
}

fn numbers<const WIDTH: usize>(bytes: Buffer) -> Printer<'static> {
    Box::new(move |row, out| out.extend_from_slice(&bytes.as_chunks::<WIDTH>().0[row]))
}
