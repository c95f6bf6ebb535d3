//! Reads a value of any type.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use super::quoting::unquote;
use super::scalars::*;
use crate::{DataType, ErrorCode, Result, TimeZone, Value, fail};

/// Reads the whole of `text` as `CAST` does: a string is bare, and no spelling means NULL.
/// A value that the type cannot hold is an error, never a wrapped or clamped one.
pub fn parse_value(ty: &DataType, text: &[u8], zone: TimeZone) -> Result<Value> {
    use DataType as T;
    let ty = ty.base();
    let bad = |code| cannot_parse(code, text, ty);
    Ok(match ty {
        T::Bool | T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64 | T::Date | T::DateTime(_) | T::IPv4 => {
            Value::UInt(parse_whole(ty, text, zone)? as u64)
        }
        T::Decimal { precision: 19.., .. } => parse_whole(ty, text, zone)?.into(),
        T::BFloat16 => crate::from_bfloat16(crate::to_bfloat16(parse_float(text)?)).into(),
        T::Float32 => parse_float::<f32>(text)?.into(),
        T::Float64 => parse_float::<f64>(text)?.into(),
        T::String | T::AggregateFunction { .. } => text.into(),
        T::FixedString(length) if text.len() > *length => {
            fail!(TOO_LARGE_STRING_SIZE, "{} bytes do not fit {ty}", text.len())
        }
        T::FixedString(length) => {
            Value::Bytes(text.iter().copied().chain(std::iter::repeat(0)).take(*length).collect())
        }
        T::Uuid => {
            let uuid = uuid::Uuid::try_parse_ascii(text).map_err(|_| bad(ErrorCode::CANNOT_PARSE_UUID))?;
            swap_uuid_halves(uuid.into_bytes()).as_slice().into()
        }
        T::IPv6 => match str::from_utf8(text).unwrap_or_default().parse() {
            Ok(IpAddr::V4(address)) => address.to_ipv6_mapped().octets().as_slice().into(),
            Ok(IpAddr::V6(address)) => address.octets().as_slice().into(),
            Err(_) => return Err(bad(ErrorCode::CANNOT_PARSE_IPV6)),
        },
        T::Array(_) | T::Tuple(_) | T::Map(..) => match parse_quoted(ty, text, zone)? {
            (value, length) if text[length..].trim_ascii().is_empty() => value,
            _ => return Err(bad(ErrorCode::CANNOT_PARSE_TEXT)),
        },
        _ => Value::Int(parse_whole(ty, text, zone)? as i64),
    })
}

/// [`parse_value`] for a type that is held as whole numbers, and has no wrapper such as `Nullable`.
#[inline]
pub fn parse_whole(ty: &DataType, text: &[u8], zone: TimeZone) -> Result<i128> {
    use DataType as T;
    let bad = |code| cannot_parse(code, text, ty);
    let within = |range: RangeInclusive<i64>, number: i64| match range.contains(&number) {
        true => Ok(number.into()),
        false => Err(cannot_parse(
            ErrorCode::VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE,
            text,
            format_args!("{ty}: it is out of range"),
        )),
    };
    match ty {
        T::Bool => parse_bool(text).map(i128::from),
        T::UInt8 => parse_integer::<u8>(text).map(i128::from),
        T::UInt16 => parse_integer::<u16>(text).map(i128::from),
        T::UInt32 => parse_integer::<u32>(text).map(i128::from),
        T::UInt64 => parse_integer::<u64>(text).map(i128::from),
        T::Int8 => parse_integer::<i8>(text).map(i128::from),
        T::Int16 => parse_integer::<i16>(text).map(i128::from),
        T::Int32 => parse_integer::<i32>(text).map(i128::from),
        T::Int64 | T::Interval(_) => parse_integer::<i64>(text).map(i128::from),
        T::Decimal { precision, scale } => parse_decimal(text, *precision, *scale),
        T::Date => within(0..=u16::MAX.into(), parse_date(text)?),
        T::Date32 => within(crate::time::CALENDAR_DAYS, parse_date(text)?),
        T::DateTime(own) => within(0..=u32::MAX.into(), parse_date_time(text, 0, own.unwrap_or(zone))?),
        T::DateTime64 { scale, zone: own } => parse_date_time(text, *scale, own.unwrap_or(zone)).map(i128::from),
        T::IPv4 => {
            let address = str::from_utf8(text).unwrap_or_default().parse::<Ipv4Addr>();
            address.map(|address| address.to_bits().into()).map_err(|_| bad(ErrorCode::CANNOT_PARSE_IPV4))
        }
        T::Enum8(values) | T::Enum16(values) => {
            let by_name = values.iter().find(|(name, _)| name.as_bytes() == text);
            let by_number =
                || parse_integer::<i16>(text).ok().and_then(|n| values.iter().find(|(_, number)| *number == n));
            Ok(by_name.or_else(by_number).ok_or_else(|| bad(ErrorCode::UNKNOWN_ELEMENT_OF_ENUM))?.1.into())
        }
        _ => Err(bad(ErrorCode::CANNOT_PARSE_TEXT)),
    }
}

/// Reads the literal that `text` starts with, as it stands inside an array or in Values, and returns the number of
/// bytes that it takes. `NULL` gives the type's default, which is NULL for a Nullable type.
pub fn parse_quoted(ty: &DataType, text: &[u8], zone: TimeZone) -> Result<(Value, usize)> {
    let mut reader = Literals { rest: text, zone };
    let value = reader.value(ty)?;
    Ok((value, text.len() - reader.rest.len()))
}

struct Literals<'a> {
    rest: &'a [u8],
    zone: TimeZone,
}

impl Literals<'_> {
    fn value(&mut self, ty: &DataType) -> Result<Value> {
        self.rest = self.rest.trim_ascii_start();
        let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-._".contains(byte);
        let (word, after) = self.rest.split_at(self.rest.iter().take_while(is_word).count());
        if word.eq_ignore_ascii_case(b"NULL") {
            self.rest = after;
            return Ok(ty.default_value());
        }
        match ty.base() {
            _ if self.rest.starts_with(b"'") || self.rest.starts_with(b"\"") => {
                let (text, length) = unquote(self.rest)?;
                self.rest = &self.rest[length..];
                if *ty.base() == DataType::String { Ok(Value::Bytes(text)) } else { parse_value(ty, &text, self.zone) }
            }
            DataType::Array(element) => self.list(ty, b"[]", |reader, _| reader.value(element)).map(Value::Array),
            DataType::Map(key, mapped) => self
                .list(ty, b"{}", |reader, _| {
                    let key = reader.value(key)?;
                    reader.expect(b':', ty)?;
                    Ok(Value::Tuple(vec![key, reader.value(mapped)?]))
                })
                .map(Value::Array),
            DataType::Tuple(elements) => {
                let start = self.rest;
                let wrong_length = || cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, start, ty);
                let members =
                    self.list(ty, b"()", |reader, at| reader.value(&elements.get(at).ok_or_else(wrong_length)?.ty))?;
                if members.len() == elements.len() { Ok(Value::Tuple(members)) } else { Err(wrong_length()) }
            }
            _ if ty.is_string() => {
                Err(cannot_parse(ErrorCode::CANNOT_PARSE_QUOTED_STRING, self.rest, "a quoted string"))
            }
            // Unlike text, a number counts seconds however many digits it has.
            _ if ty.is_time() && word.len() > 12 && word.iter().all(u8::is_ascii_digit) => {
                Err(cannot_parse(ErrorCode::CANNOT_PARSE_DATETIME, word, ty))
            }
            // Without quotes, 20240301 is a number and 2024-03-01 a subtraction.
            _ if ty.is_date_or_time() && parse_date(word).is_ok() => {
                Err(cannot_parse(ErrorCode::CANNOT_PARSE_DATE, word, "a date, which needs quotes here"))
            }
            _ => {
                self.rest = after;
                parse_value(ty, word, self.zone)
            }
        }
    }

    fn list(
        &mut self,
        ty: &DataType,
        brackets: &[u8; 2],
        member: impl Fn(&mut Self, usize) -> Result<Value>,
    ) -> Result<Vec<Value>> {
        self.expect(brackets[0], ty)?;
        let mut members = Vec::new();
        while !self.eat(brackets[1]) {
            if !members.is_empty() {
                self.expect(b',', ty)?;
            }
            members.push(member(self, members.len())?);
        }
        Ok(members)
    }

    fn eat(&mut self, wanted: u8) -> bool {
        self.rest.trim_ascii_start().strip_prefix(&[wanted]).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, wanted: u8, ty: &DataType) -> Result<()> {
        let missing = |rest| {
            cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, rest, format_args!("{ty}: expected '{}'", char::from(wanted)))
        };
        if self.eat(wanted) { Ok(()) } else { Err(missing(self.rest)) }
    }
}
