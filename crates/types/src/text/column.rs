//! Prints the rows of a column. The type is looked at once, and not for each row.

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;

use super::escaper::Escaper;
use super::json::JsonStyle;
use super::print::{is_quoted, write_bytes, write_list, write_value};
use super::quoting::escape;
use super::scalars::*;
use crate::{DataType, TimeZone, Value};

/// This many repay making an [`Escaper`].
const MANY_STRINGS: usize = 256;

/// Appends one row of a column.
pub type Printer<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

/// How text is set off from what stands around it.
#[derive(Clone, Copy)]
pub enum Style {
    /// Not at all, as in `toString`.
    Bare,
    /// With backslashes before control characters and this byte, as in TabSeparated.
    Escaped(u8),
    Csv,
    /// As a literal, which is also how it stands inside an array.
    Sql,
    Json(JsonStyle),
}

impl Style {
    #[inline]
    pub fn string(self, bytes: &[u8], out: &mut Vec<u8>) {
        self.quote(out);
        self.escape(bytes, out);
        self.quote(out);
    }

    #[inline]
    pub(super) fn quote(self, out: &mut Vec<u8>) {
        match self {
            Self::Bare | Self::Escaped(_) => {}
            Self::Sql => out.push(b'\''),
            Self::Csv | Self::Json(_) => out.push(b'"'),
        }
    }

    #[inline]
    pub(super) fn escape(self, mut bytes: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Bare => out.extend_from_slice(bytes),
            Self::Escaped(special) => escape(bytes, special, out),
            Self::Sql => escape(bytes, b'\'', out),
            Self::Json(json) => json.escape(bytes, out),
            Self::Csv => {
                while let Some(at) = super::find(bytes, |byte| byte == b'"') {
                    out.extend_from_slice(&bytes[..=at]);
                    out.push(b'"');
                    bytes = &bytes[at + 1..];
                }
                out.extend_from_slice(bytes);
            }
        }
    }

    /// `null` is the spelling of a row that is NULL as a whole.
    pub fn printer<'a>(self, ty: &'a DataType, array: &'a dyn Array, zone: TimeZone, null: &'a [u8]) -> Printer<'a> {
        let print = self.valid(ty, array, zone);
        match array.nulls() {
            Some(nulls) => Box::new(move |row, out| match nulls.is_null(row) {
                true => out.extend_from_slice(null),
                false => print(row, out),
            }),
            None => print,
        }
    }

    /// For the rows that are not NULL.
    fn valid<'a>(self, ty: &'a DataType, array: &'a dyn Array, zone: TimeZone) -> Printer<'a> {
        use DataType as T;
        match (self, ty.base()) {
            (_, T::String | T::FixedString(_)) => {
                let strings = array.as_binary_view();
                if strings.len() < MANY_STRINGS {
                    return Box::new(move |row, out| self.string(strings.value(row), out));
                }
                let escaper = Escaper::new(self);
                Box::new(move |row, out| escaper.write(strings, row, out))
            }
            (Self::Json(json), T::Array(_) | T::Map(..) | T::Tuple(_)) => json.nested(ty, array, zone),
            (Self::Json(json), T::BFloat16 | T::Float32) => json.float::<Float32Type>(array),
            (Self::Json(json), T::Float64) => json.float::<Float64Type>(array),
            (_, base) => {
                let bare = bare(ty, array, zone);
                let needs_quotes = match (self, base) {
                    (Self::Json(json), T::UInt64 | T::Int64) => json.quote_64bit,
                    (Self::Json(json), T::Decimal { .. }) => json.quote_decimals,
                    (Self::Csv, _) => !ty.is_number(),
                    _ => is_quoted(ty),
                };
                match self {
                    _ if !needs_quotes => bare,
                    _ if may_hold_any_byte(ty) => self.quoted_and_escaped(bare),
                    Self::Bare | Self::Escaped(_) => bare,
                    _ => self.quoted(bare),
                }
            }
        }
    }

    fn quoted<'a>(self, print: Printer<'a>) -> Printer<'a> {
        Box::new(move |row, out| {
            self.quote(out);
            print(row, out);
            self.quote(out);
        })
    }

    fn quoted_and_escaped<'a>(self, print: Printer<'a>) -> Printer<'a> {
        Box::new(move |row, out| {
            let start = out.len();
            print(row, out);
            let bare = out.split_off(start);
            self.string(&bare, out);
        })
    }
}

fn may_hold_any_byte(ty: &DataType) -> bool {
    use DataType as T;
    match ty.base() {
        T::Array(element) => may_hold_any_byte(element),
        T::Map(key, mapped) => may_hold_any_byte(key) || may_hold_any_byte(mapped),
        T::Tuple(elements) => elements.iter().any(|element| may_hold_any_byte(&element.ty)),
        base => !(ty.is_number() || ty.is_date_or_time() || matches!(base, T::Uuid | T::IPv4 | T::IPv6)),
    }
}

fn each<'a, N: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(N::Native, &mut Vec<u8>) + Send + Sync + 'a,
) -> Printer<'a> {
    let numbers: &[N::Native] = array.as_primitive::<N>().values();
    Box::new(move |row, out| write(numbers[row], out))
}

fn bare<'a>(ty: &'a DataType, array: &'a dyn Array, zone: TimeZone) -> Printer<'a> {
    use DataType as T;
    let (scale, own_zone) = (ty.scale(), ty.zone().unwrap_or(zone));
    let literal = |ty, array| Style::Sql.printer(ty, array, zone, b"NULL");
    match ty.base() {
        T::UInt8 => each::<UInt8Type>(array, write_integer),
        T::UInt16 => each::<UInt16Type>(array, write_integer),
        T::UInt32 => each::<UInt32Type>(array, write_integer),
        T::UInt64 => each::<UInt64Type>(array, write_integer),
        T::Int8 => each::<Int8Type>(array, write_integer),
        T::Int16 => each::<Int16Type>(array, write_integer),
        T::Int32 => each::<Int32Type>(array, write_integer),
        T::Int64 => each::<Int64Type>(array, write_integer),
        T::Float32 => each::<Float32Type>(array, write_float),
        T::Float64 => each::<Float64Type>(array, write_float),
        T::Decimal { precision: ..=9, .. } => {
            each::<Int32Type>(array, move |n, out| write_decimal(n.into(), scale, out))
        }
        T::Decimal { precision: ..=18, .. } => {
            each::<Int64Type>(array, move |n, out| write_decimal(n.into(), scale, out))
        }
        T::IPv4 => each::<UInt32Type>(array, write_ipv4),
        T::Date => each::<UInt16Type>(array, |day, out| write_date(day.into(), out)),
        T::DateTime(_) => each::<UInt32Type>(array, move |time, out| write_date_time(time.into(), 0, own_zone, out)),
        T::DateTime64 { .. } => each::<Int64Type>(array, move |time, out| write_date_time(time, scale, own_zone, out)),
        T::Array(element) => list(b"[]", array, literal(element, members(array))),
        T::Map(key, mapped) => {
            let pairs = members(array).as_struct();
            list(b"{}", array, pair(literal(key, pairs.column(0)), literal(mapped, pairs.column(1))))
        }
        T::Tuple(elements) => {
            let columns = elements.iter().zip(array.as_struct().columns());
            tuple(b"()", columns.map(|(element, column)| literal(&element.ty, column)).collect())
        }
        _ if let Some(strings) = array.as_binary_view_opt() => {
            Box::new(move |row, out| write_bytes(ty, strings.value(row), out))
        }
        _ => Box::new(move |row, out| write_value(ty, &Value::from_array(array, row), zone, out)),
    }
}

fn members(lists: &dyn Array) -> &dyn Array {
    lists.as_list::<i32>().values()
}

fn list<'a>(brackets: &'static [u8; 2], lists: &'a dyn Array, member: Printer<'a>) -> Printer<'a> {
    let offsets = lists.as_list::<i32>().value_offsets();
    Box::new(move |row, out| write_list(brackets, offsets[row] as usize..offsets[row + 1] as usize, out, &member))
}

fn pair<'a>(key: Printer<'a>, value: Printer<'a>) -> Printer<'a> {
    Box::new(move |row, out| {
        key(row, out);
        out.push(b':');
        value(row, out);
    })
}

fn tuple<'a>(brackets: &'static [u8; 2], elements: Vec<Printer<'a>>) -> Printer<'a> {
    Box::new(move |row, out| write_list(brackets, &elements, out, |element, out| element(row, out)))
}

impl JsonStyle {
    fn float<'a, N: ArrowPrimitiveType<Native: zmij::Float + Into<f64>>>(self, array: &'a dyn Array) -> Printer<'a> {
        each::<N>(array, move |number, out| {
            if number.into().is_finite() {
                write_float(number, out);
            } else if self.quote_denormals {
                out.push(b'"');
                write_float(number, out);
                out.push(b'"');
            } else {
                out.extend_from_slice(b"null");
            }
        })
    }

    fn nested<'a>(self, ty: &'a DataType, array: &'a dyn Array, zone: TimeZone) -> Printer<'a> {
        let style = Style::Json(self);
        let json = |ty, array| style.printer(ty, array, zone, b"null");
        match ty.base() {
            DataType::Array(element) => list(b"[]", array, json(element, members(array))),
            DataType::Map(key, mapped) => {
                let pairs = members(array).as_struct();
                let key = match key.is_string() {
                    true => json(key, pairs.column(0)),
                    false => style.quoted_and_escaped(Style::Bare.printer(key, pairs.column(0), zone, b"NULL")),
                };
                list(b"{}", array, pair(key, json(mapped, pairs.column(1))))
            }
            DataType::Tuple(elements) => {
                let is_named = elements.first().is_some_and(|element| !element.name.is_empty());
                let columns = elements.iter().zip(array.as_struct().columns()).map(|(element, column)| {
                    let name = Box::new(move |_, out: &mut _| self.string(&element.name, out));
                    if is_named { pair(name, json(&element.ty, column)) } else { json(&element.ty, column) }
                });
                tuple(if is_named { b"{}" } else { b"[]" }, columns.collect())
            }
            _ => bare(ty, array, zone),
        }
    }
}
