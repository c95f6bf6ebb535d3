//! `CAST`: from any type to any other that ClickHouse allows.

mod numbers;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use pando_types::{
    DataType, Result, TimeZone, Value, default_array, error, fail, list_array, text, tuple_array, with_nulls,
};

use crate::columns::{self, Datum, Number};
use crate::with_integer;

type Convert = dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub struct Cast {
    convert: Arc<Convert>,
    can_fail: bool,
}

impl Cast {
    pub fn new(from: &DataType, to: &DataType, zone: TimeZone) -> Result<Self> {
        let (from, to) = (from.plain(), to.plain());
        if from == to {
            return Ok(Self::unchanged());
        }
        if from.is_nullable() {
            return Self::from_nullable(from.base(), to, zone);
        }
        if to.is_nullable() && from.is_string() && !to.is_string() && to.enum_values().is_none() && to.can_be_nullable()
        {
            return Ok(Self::parsing(to, zone, true));
        }
        Self::between_bases(from, to.base(), zone)
    }

    /// From text. If `lenient`, what cannot be read becomes the default of `to`, which is NULL if `to` has it.
    pub(crate) fn parsing(to: &DataType, zone: TimeZone, lenient: bool) -> Self {
        let to = to.clone();
        let parse = move |array: &ArrayRef| {
            let one = |bytes: &[u8]| {
                parse_loosely(to.base(), bytes, zone).or_else(|e| if lenient { Ok(to.default_value()) } else { Err(e) })
            };
            Value::to_array(&to, &array.as_binary_view().bytes_iter().map(one).collect::<Result<Vec<_>>>()?)
        };
        Self { convert: Arc::new(parse), can_fail: !lenient }
    }

    pub fn can_fail(&self) -> bool {
        self.can_fail
    }

    pub fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        (self.convert)(array)
    }

    pub(crate) fn apply_to_datum(&self, datum: &Datum) -> Result<Datum> {
        Ok(Datum { array: self.apply(&datum.clone().without_bits().array)?, constant: datum.constant })
    }

    fn total(convert: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { convert: Arc::new(convert), can_fail: false }
    }

    fn partial(convert: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { convert: Arc::new(convert), can_fail: true }
    }

    fn unchanged() -> Self {
        Self::total(|array| Ok(array.clone()))
    }

    fn then(self, next: Self) -> Self {
        Self {
            can_fail: self.can_fail || next.can_fail,
            convert: Arc::new(move |array| next.apply(&self.apply(array)?)),
        }
    }

    fn from_nullable(from: &DataType, to: &DataType, zone: TimeZone) -> Result<Self> {
        let (inner, to) = (Self::new(from, to, zone)?, to.clone());
        let can_fail = inner.can_fail || !to.is_nullable();
        let convert = move |array: &ArrayRef| {
            let values = with_nulls(array, None);
            let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else { return inner.apply(&values) };
            let converted = if !to.is_nullable() {
                fail!(CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN, "Cannot convert NULL to {to}, which is not Nullable")
            } else if nulls.null_count() == nulls.len() {
                default_array(&to, nulls.len())?
            } else if inner.can_fail {
                columns::spread(&inner.apply(&columns::filter(&[values], nulls.inner())?[0])?, nulls.inner())?
            } else {
                inner.apply(&values)?
            };
            Ok(columns::add_nulls(converted, Some(nulls)))
        };
        Ok(Self { convert: Arc::new(convert), can_fail })
    }

    fn between_bases(from: &DataType, to: &DataType, zone: TimeZone) -> Result<Self> {
        use DataType as T;
        let impossible = || error!(CANNOT_CONVERT_TYPE, "Cannot convert {from} to {to}");
        Ok(match (from, to) {
            _ if from == to => Self::unchanged(),
            (T::Nothing, _) => {
                let to = to.clone();
                Self::total(move |array| default_array(&to, array.len()))
            }
            (T::FixedString(_), T::String) => Self::total(|array| {
                let end = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
                Ok(columns::cut_strings(array.as_binary_view(), |_, bytes| &bytes[..end(bytes)]))
            }),
            (T::FixedString(16), T::IPv6) | (T::IPv6, T::FixedString(16)) => Self::unchanged(),
            (T::FixedString(_), _) => Self::new(from, &T::String, zone)?.then(Self::new(&T::String, to, zone)?),
            (T::String, _) => Self::parsing(to, zone, false),
            (_, T::String) => Self::printing(from.clone(), zone),
            (T::IPv4, T::IPv6) | (T::Enum8(_) | T::Enum16(_), T::Enum8(_) | T::Enum16(_)) => {
                Self::printing(from.clone(), zone).then(Self::parsing(to, zone, false))
            }
            (T::Array(_) | T::Map(..), T::Array(_) | T::Map(..)) => {
                let (from, to) = from.element().zip(to.element()).ok_or_else(impossible)?;
                let inner = Self::new(&from, &to, zone)?;
                let can_fail = inner.can_fail;
                let convert = move |array: &ArrayRef| {
                    let (offsets, members) = columns::list_parts(array);
                    list_array(offsets, inner.apply(&members)?)
                };
                Self { convert: Arc::new(convert), can_fail }
            }
            (T::Tuple(from), T::Tuple(to)) if from.len() == to.len() => {
                let by_name =
                    to.iter().map(|to| from.iter().position(|from| from.name == to.name && !to.name.is_empty()));
                let sources = by_name.collect::<Option<Vec<_>>>().unwrap_or_else(|| (0..to.len()).collect());
                let casts = sources
                    .into_iter()
                    .zip(to)
                    .map(|(source, to)| Ok((source, Self::new(&from[source].ty, &to.ty, zone)?)));
                let casts = casts.collect::<Result<Vec<_>>>()?;
                let can_fail = casts.iter().any(|(_, cast)| cast.can_fail);
                let convert = move |array: &ArrayRef| {
                    let elements = casts.iter().map(|(source, cast)| cast.apply(array.as_struct().column(*source)));
                    tuple_array(elements.collect::<Result<_>>()?, array.len())
                };
                Self { convert: Arc::new(convert), can_fail }
            }
            (
                T::AggregateFunction { function: a, arguments: x, .. },
                T::AggregateFunction { function: b, arguments: y, .. },
            ) if a == b && x.iter().map(T::plain).eq(y.iter().map(T::plain)) => Self::unchanged(),
            _ if from.width().is_some() && to.width().is_some() && *to != T::Nothing => {
                numbers::between(from, to, zone)
            }
            _ => return Err(impossible()),
        })
    }

    fn printing(from: DataType, zone: TimeZone) -> Self {
        if from.is_integer() && from != DataType::Bool {
            return with_integer!(from.to_arrow(), N => Self::total(|array| {
                let numbers = N::slice(array);
                columns::build_strings(numbers.len(), |row, out| {
                    text::write_integer(numbers[row], out);
                    Ok(())
                })
            }));
        }
        Self::total(move |array| {
            columns::build_strings(array.len(), |row, out| {
                text::write_cell(&from, array, row, zone, out);
                Ok(())
            })
        })
    }
}

/// Conversions take two spellings that input formats refuse: a time for a date, and an integer that wraps.
fn parse_loosely(ty: &DataType, bytes: &[u8], zone: TimeZone) -> Result<Value> {
    text::parse_value(ty, bytes, zone).or_else(|error| {
        if ty.is_date() && text::parse_date_time(bytes, 0, zone).is_ok() && matches!(bytes.get(10), Some(b' ' | b'T')) {
            return text::parse_value(ty, &bytes[..10], zone);
        }
        match text::parse_integer::<i128>(bytes) {
            Ok(wide) if ty.is_integer() && (wide >= 0 || ty.is_signed()) => {
                Ok(with_integer!(ty.to_arrow(), N => (wide as N).into()))
            }
            _ => Err(error),
        }
    })
}

/// A constant as a value of type `to`, or `None` if no value of that type equals it. Text is read as a `to`.
pub fn exact_constant(value: &Value, from: &DataType, to: &DataType, zone: TimeZone) -> Result<Option<Value>> {
    let (from, to) = (from.base(), to.base());
    if value.is_null() || from == to {
        return Ok(Some(value.clone()));
    }
    if let (DataType::Tuple(from), DataType::Tuple(to), Some(members)) = (from, to, value.as_slice())
        && from.len() == to.len()
    {
        let member = |((member, from), to): ((&Value, &pando_types::Field), &pando_types::Field)| {
            Ok(exact_constant(member, &from.ty, &to.ty, zone)?
                .filter(|member| !member.is_null() || to.ty.is_nullable()))
        };
        return Ok(members.iter().zip(from).zip(to).map(member).collect::<Result<Option<_>>>()?.map(Value::Tuple));
    }
    if let Some(text) = value.as_bytes().filter(|_| from.is_string()) {
        return match text::parse_value(to, text, zone) {
            Err(_) if to.is_string() || to.enum_values().is_some() => Ok(None),
            Err(_) if to.is_date() && text::parse_date_time(text, 0, zone).is_ok() => Ok(None),
            parsed => parsed.map(Some),
        };
    }
    let common = crate::comparison_type(from, to)?;
    let convert = |value: &Value, from: &DataType, to: &DataType| -> Result<Value> {
        Ok(Cast::new(from, to, zone)?.apply_to_datum(&Datum::constant(from, value)?)?.value(0))
    };
    let Ok(converted) = convert(value, from, to) else { return Ok(None) };
    Ok((convert(&converted, to, &common)? == convert(value, from, &common)?).then_some(converted))
}
