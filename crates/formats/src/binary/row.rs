//! One value in RowBinary.

use std::io::BufRead;

use arrow::datatypes::DataType as ArrowType;
use pando_types::{DataType, Result, Value, from_bfloat16, to_bfloat16};

use super::{ReadExt, WriteExt, fixed_length, flip_if_uuid};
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

pub fn write(ty: &DataType, value: &Value, out: &mut Vec<u8>) {
    out.extend(ty.is_nullable().then_some(u8::from(value.is_null())));
    match (ty.base(), value) {
        (_, Value::Null) => {}
        (DataType::Tuple(elements), Value::Tuple(members)) => {
            elements.iter().zip(members).for_each(|(element, member)| write(&element.ty, member, out));
        }
        (_, Value::Array(members)) if let Some(element) = ty.element() => {
            out.varint(members.len() as u64);
            members.iter().for_each(|member| write(&element, member, out));
        }
        (DataType::BFloat16, Value::Float(number)) => out.extend(to_bfloat16(*number as f32).to_le_bytes()),
        (DataType::Float32, Value::Float(number)) => out.extend((*number as f32).to_le_bytes()),
        (_, Value::Float(number)) => out.extend(number.to_le_bytes()),
        (_, Value::Bytes(bytes)) if let Some(length) = fixed_length(ty) => {
            let start = out.len();
            out.extend_from_slice(bytes);
            out.resize(start + length, 0);
            flip_if_uuid(ty, &mut out[start..]);
        }
        (_, Value::Bytes(bytes)) => out.string(bytes),
        _ => out.extend(&value.as_i128().unwrap_or_default().to_le_bytes()[..ty.width().unwrap_or_default()]),
    }
}
