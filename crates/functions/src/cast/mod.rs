//! `CAST`: from any type to any other that ClickHouse allows.

mod numbers;
mod parsing;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use num_traits::AsPrimitive;
use pando_types::kernels::bounds;
use pando_types::{
    DataType, Field, Result, TimeZone, Value, default_array, error, fail, list_array, text, tuple_array, with_nulls,
};

pub(crate) use numbers::{WIDE, range_of, wrapping};
pub(crate) use parsing::{collect, parse_plain_time, parse_time};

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
        let is_binary = matches!((from, to.base()), (DataType::FixedString(16), DataType::IPv6));
        if to.is_nullable()
            && from.is_string()
            && !to.is_string()
            && !is_binary
            && to.enum_values().is_none()
            && *to.base() != DataType::Bool
        {
            return Ok(Self::new(from, &DataType::String, zone)?.then(Self::parsing(to, zone, true)));
        }
        Self::between_bases(from, to.base(), zone)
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
            (T::Nothing, _) => Self::defaults(to.clone()),
            (T::FixedString(_), T::String) => Self::total(|array| Ok(without_padding(array))),
            (T::IPv6, T::IPv4) => Self::parsing_with(to, false, |bytes| {
                let address =
                    bytes.as_array().and_then(|&octets| std::net::Ipv6Addr::from_octets(octets).to_ipv4_mapped());
                address
                    .map(|address| address.to_bits().into())
                    .ok_or_else(|| error!(CANNOT_CONVERT_TYPE, "The IPv6 address holds no IPv4 address"))
            }),
            (T::Tuple(sides), T::Map(key, value)) if let [keys, values] = sides.as_slice() => {
                let member = |side: &Field| side.ty.element().ok_or_else(impossible);
                let pairs = T::array(T::tuple([member(keys)?, member(values)?]));
                let zip = Self::partial(|array| {
                    let (offsets, members) = columns::aligned_members(array.as_struct().columns())?;
                    let count = members[0].len();
                    list_array(offsets, tuple_array(members, count)?)
                });
                zip.then(Self::new(&pairs, &T::Map(key.clone(), value.clone()), zone)?)
            }
            (T::FixedString(16), T::IPv6) | (T::IPv6, T::FixedString(16)) => Self::unchanged(),
            (T::FixedString(_), _) => Self::new(from, &T::String, zone)?.then(Self::new(&T::String, to, zone)?),
            (T::String, _) => Self::parsing(to, zone, false),
            (_, T::String) if from.holds(&|ty| matches!(ty, T::AggregateFunction { .. })) => {
                fail!(NOT_IMPLEMENTED, "The state of an aggregate function cannot be converted to a string")
            }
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
            (T::Tuple(from), T::Tuple(to)) => Self::between_tuples(from, to, zone)?.ok_or_else(impossible)?,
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

    /// Elements go by name if the tuples share any name, and then those that `from` lacks get defaults.
    fn between_tuples(from: &[Field], to: &[Field], zone: TimeZone) -> Result<Option<Self>> {
        let namesake = |to: &Field| from.iter().position(|from| from.name == to.name && !to.name.is_empty());
        let by_name = to.iter().any(|to| namesake(to).is_some());
        if !by_name && from.len() != to.len() {
            return Ok(None);
        }
        let element = |(place, to): (usize, &Field)| match if by_name { namesake(to) } else { Some(place) } {
            Some(source) => Ok((source, Self::new(&from[source].ty, &to.ty, zone)?)),
            None => Ok((0, Self::defaults(to.ty.clone()))),
        };
        let casts = to.iter().enumerate().map(element).collect::<Result<Vec<_>>>()?;
        let can_fail = casts.iter().any(|(_, cast)| cast.can_fail);
        let convert = move |array: &ArrayRef| {
            let elements = casts.iter().map(|(source, cast)| cast.apply(array.as_struct().column(*source)));
            tuple_array(elements.collect::<Result<_>>()?, array.len())
        };
        Ok(Some(Self { convert: Arc::new(convert), can_fail }))
    }

    fn defaults(ty: DataType) -> Self {
        Self::total(move |array| default_array(&ty, array.len()))
    }

    fn printing(from: DataType, zone: TimeZone) -> Self {
        if from.is_integer() && from != DataType::Bool {
            return with_integer!(from.to_arrow(), N => Self::total(|array| {
                let numbers = N::slice(array);
                let is_short = |end: N| i64::try_from(i128::from(end)).is_ok_and(|end| text::SHORT_INTEGERS.contains(&end));
                if <[N; 2]>::from(bounds(numbers)).into_iter().all(is_short) {
                    let views = columns::map(numbers, #[inline(always)] |number| text::integer_view(number.as_()));
                    // SAFETY: each view holds its whole text, and then zeros.
                    return Ok(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), Vec::new(), None) }));
                }
                columns::build_strings(numbers.len(), |row, out| {
                    text::write_integer(numbers[row], out);
                    Ok(())
                })
            }));
        }
        Self::total(move |array| {
            let print = text::Style::Bare.printer(&from, array, zone, b"NULL");
            columns::build_strings(array.len(), |row, out| {
                print(row, out);
                Ok(())
            })
        })
    }
}

/// Strings without the zero bytes at their ends.
pub(crate) fn without_padding(strings: &ArrayRef) -> ArrayRef {
    let end = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    columns::cut_strings(strings.as_binary_view(), |_, bytes| &bytes[..end(bytes)])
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
        let member = |((member, from), to): ((&Value, &Field), &Field)| {
            Ok(exact_constant(member, &from.ty, &to.ty, zone)?
                .filter(|member| !member.is_null() || to.ty.is_nullable()))
        };
        return Ok(members.iter().zip(from).zip(to).map(member).collect::<Result<Option<_>>>()?.map(Value::Tuple));
    }
    if let Some(text) = value.as_bytes().filter(|_| from.is_string()) {
        return match text::parse_value(to, text, zone) {
            Err(_) if to.is_time() => parse_time(to, text, zone).map(Some),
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
    if common.is_float() && !from.is_decimal() && !to.is_decimal() {
        return Ok((converted == *value).then_some(converted));
    }
    Ok((convert(&converted, to, &common)? == convert(value, from, &common)?).then_some(converted))
}
