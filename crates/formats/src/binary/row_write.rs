//! Writes values in RowBinary.

use arrow::array::{Array, AsArray};
use arrow::buffer::Buffer;
use arrow::datatypes::Float32Type;
use pando_types::text::Printer;
use pando_types::{DataType, to_bfloat16};

use super::{WriteExt, fixed_length, flip_if_uuid, number_bytes};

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
                return Box::new(move |row, out| super::native_write::string(strings, row, out));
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
