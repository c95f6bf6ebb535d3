//! Prints a lone value of any type. For the rows of a column, [`Style::printer`](super::Style::printer) is quicker.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::quoting::write_in_quotes;
use super::scalars::*;
use crate::{DataType, TimeZone, Value};

/// Whether values of this type are written in quotes inside an array, or in Values.
pub(super) fn is_quoted(ty: &DataType) -> bool {
    use DataType as T;
    !ty.is_number() && !matches!(ty.base(), T::Nothing | T::Interval(_) | T::Array(_) | T::Tuple(_) | T::Map(..))
}

/// Appends a value as it stands inside an array, or in Values.
pub fn write_quoted_value(ty: &DataType, value: &Value, zone: TimeZone, out: &mut Vec<u8>) {
    let start = out.len();
    write_value(ty, value, zone, out);
    if is_quoted(ty) && !value.is_null() {
        let bare = out.split_off(start);
        write_in_quotes(&bare, b'\'', out);
    }
}

/// Appends a value as `toString` gives it: a string is bare, and NULL is `NULL`.
pub fn write_value(ty: &DataType, value: &Value, zone: TimeZone, out: &mut Vec<u8>) {
    use DataType as T;
    let integer = value.as_i128().unwrap_or_default();
    match (ty.base(), value) {
        (_, Value::Null) | (T::Nothing, _) => out.extend_from_slice(b"NULL"),
        (T::Bool, _) => out.extend_from_slice(if integer == 0 { b"false" } else { b"true" }),
        (T::BFloat16 | T::Float32, Value::Float(number)) => write_float(*number as f32, out),
        (_, Value::Float(number)) => write_float(*number, out),
        (T::Decimal { scale, .. }, _) => write_decimal(integer, *scale, out),
        (T::Date | T::Date32, _) => write_date(integer as i64, out),
        (T::DateTime(_) | T::DateTime64 { .. }, _) => {
            write_date_time(integer as i64, ty.scale(), ty.zone().unwrap_or(zone), out)
        }
        (T::Enum8(values) | T::Enum16(values), _)
            if let Ok(at) = values.binary_search_by_key(&integer, |(_, number)| (*number).into()) =>
        {
            out.extend_from_slice(values[at].0.as_bytes());
        }
        (T::IPv4, _) => write_ipv4(integer as u32, out),
        (_, Value::Bytes(bytes)) => write_bytes(ty, bytes, out),
        (T::Array(element), Value::Array(members)) => {
            write_list(b"[]", members, out, |member, out| write_quoted_value(element, member, zone, out));
        }
        (T::Tuple(elements), Value::Tuple(members)) => {
            write_list(b"()", elements.iter().zip(members), out, |(element, member), out| {
                write_quoted_value(&element.ty, member, zone, out);
            });
        }
        (T::Map(key, mapped), Value::Array(pairs)) => {
            write_list(b"{}", pairs.iter().filter_map(Value::as_slice), out, |pair, out| {
                write_quoted_value(key, &pair[0], zone, out);
                out.push(b':');
                write_quoted_value(mapped, &pair[1], zone, out);
            });
        }
        _ => write_integer(integer, out),
    }
}

/// For the types that are held as bytes.
pub(super) fn write_bytes(ty: &DataType, bytes: &[u8], out: &mut Vec<u8>) {
    match (ty.base(), bytes.as_array::<16>()) {
        (DataType::IPv6, Some(&octets)) => {
            let address = Ipv6Addr::from(octets);
            let text = match u32::try_from(address.to_bits()) {
                Ok(embedded @ 0x1_0000..) => format!("::{}", Ipv4Addr::from(embedded)),
                _ => address.to_string(),
            };
            out.extend_from_slice(text.as_bytes());
        }
        (DataType::Uuid, Some(&held)) => {
            let uuid = uuid::Uuid::from_bytes(swap_uuid_halves(held));
            out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
        }
        _ => out.extend_from_slice(bytes),
    }
}

#[inline]
pub(super) fn write_list<T>(
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}
