//! Casts between the types that are held as numbers: numbers proper, decimals, dates, times and enums.

use arrow::array::ArrayRef;
use pando_types::time::{CALENDAR_DAYS, SECONDS_PER_DAY};
use pando_types::{DataType, Error, TimeZone, error, fail, from_bfloat16, to_bfloat16};

use super::Cast;
use crate::columns::{Number, map, test};
use crate::with_number;

/// Holds any integer, and any decimal's unscaled digits.
pub(crate) const WIDE: DataType = DataType::Decimal { precision: pando_types::MAX_DECIMAL_PRECISION, scale: 0 };

/// The first and last day of a date type, or second of a time type.
pub(crate) fn range_of(ty: &DataType) -> (i64, i64) {
    let (first, last) = CALENDAR_DAYS.into_inner();
    match ty.base() {
        DataType::Date => (0, u16::MAX.into()),
        DataType::DateTime(_) => (0, u32::MAX.into()),
        DataType::Date32 => (first, last),
        _ => (first * SECONDS_PER_DAY, (last + 1) * SECONDS_PER_DAY - 1),
    }
}

pub(super) fn between(from: &DataType, to: &DataType, zone: TimeZone) -> Cast {
    use DataType as T;
    let is_scaled = |ty: &DataType| matches!(ty, T::Decimal { .. } | T::DateTime64 { .. });
    let zone = from.zone().or(to.zone()).unwrap_or(zone);
    let ticks = 10i64.pow(from.scale().min(18).into());
    let (first, last) = range_of(to);
    let is_plain_number = from.is_number() && !is_scaled(from);
    match to {
        T::BFloat16 => between(from, &T::Float32, zone).then(each(|number: f32| from_bfloat16(to_bfloat16(number)))),
        T::Bool => with_number!(from.to_arrow(), N => each(|number: N| u8::from(number != N::default()))),
        T::Enum8(values) | T::Enum16(values) => {
            let (values, name) = (values.clone(), to.to_string());
            let check = Cast::partial(move |array| {
                let is_member =
                    |number: &&i64| values.binary_search_by_key(*number, |(_, member)| (*member).into()).is_ok();
                match i64::slice(array).iter().find(|number| !is_member(number)) {
                    Some(stray) => fail!(UNKNOWN_ELEMENT_OF_ENUM, "{stray} is not a member of {name}"),
                    None => Ok(array.clone()),
                }
            });
            wrapping(from, &T::Int64).then(check).then(wrapping(&T::Int64, to))
        }
        T::Date if matches!(from, T::DateTime(_)) && zone.is_utc() => {
            each(|time: u32| (time / SECONDS_PER_DAY as u32) as u16)
        }
        // West of UTC, the first hours of `DateTime` lie before the first `Date`.
        T::Date if matches!(from, T::DateTime(_)) => {
            via_i64(from, to, move |time| (zone.to_local(time) / SECONDS_PER_DAY).max(0))
        }
        T::Date | T::Date32 if from.is_time() => {
            via_i64(from, to, move |time| zone.to_local(time.div_euclid(ticks)).div_euclid(SECONDS_PER_DAY))
        }
        // A number too large to be a day is a Unix time.
        T::Date | T::Date32 if is_plain_number => {
            let latest = range_of(&if *to == T::Date { T::DateTime(None) } else { T::Int64 }).1;
            let day = move |number: i64| {
                if number > last { zone.to_local(number.min(latest)) / SECONDS_PER_DAY } else { number }
            };
            via_i64(from, to, move |number| day(number).clamp(first, last))
        }
        // East of UTC, the first `Date` begins before the first `DateTime`.
        T::DateTime(_) if *from == T::Date => {
            let first_day = i64::from(zone.start_of_day(0) < 0);
            via_i64(from, to, move |day| zone.start_of_day(day.max(first_day)))
        }
        _ if to.is_time() && from.is_date() => {
            let ticks = 10i64.pow(to.scale().into());
            via_i64(from, to, move |day| zone.start_of_day(day).saturating_mul(ticks))
        }
        T::DateTime(_) if is_plain_number && *from != T::UInt32 => {
            via_i64(from, to, move |seconds| seconds.clamp(first, last))
        }
        T::DateTime(_) if from.is_time() && is_scaled(from) => via_i64(from, to, move |time| time.div_euclid(ticks)),
        T::DateTime64 { .. } if *from == T::Float64 => {
            each(move |seconds: f64| seconds.clamp(first as f64, last as f64)).then(scaling_float(to))
        }
        T::DateTime64 { .. } if from.is_integer() => {
            via_i64(from, &T::Int64, move |seconds| seconds.clamp(first, last)).then(rescaling(&T::Int64, to))
        }
        _ if to.is_float() && is_scaled(from) => {
            let unit = 10f64.powi(from.scale().into());
            wrapping(from, &T::Float64).then(each(move |digits: f64| digits / unit)).then(wrapping(&T::Float64, to))
        }
        _ if from.is_float() && is_scaled(to) => match from {
            // The product is rounded to the float's own precision, so that 0.1 in either gives 0.1.
            T::BFloat16 | T::Float32 => {
                let unit = 10f32.powi(to.scale().into());
                each(move |number: f32| digits_of((number * unit).into())).then(narrowing(to))
            }
            _ => scaling_float(to),
        },
        _ if from.is_float() && !to.is_float() => truncating(from, to),
        _ if is_scaled(from) || is_scaled(to) => rescaling(from, to),
        _ => wrapping(from, to),
    }
}

fn each<T: Number, U: Number>(f: impl Fn(T) -> U + Send + Sync + 'static) -> Cast {
    Cast::total(move |array| Ok(U::array(map(T::slice(array), &f))))
}

/// Leaves the numbers as they are, if `holds` for all of them.
fn requiring<T: Number>(failure: Error, holds: impl Fn(T) -> bool + Send + Sync + 'static) -> Cast {
    Cast::partial(move |array: &ArrayRef| match test(T::slice(array), &holds).has_false() {
        true => Err(failure.clone()),
        false => Ok(array.clone()),
    })
}

/// What `Int64` cannot hold becomes its nearest value first.
fn via_i64(from: &DataType, to: &DataType, f: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Cast {
    let widen = match from {
        DataType::UInt64 => each(|number: u64| number.min(i64::MAX as u64) as i64),
        _ => wrapping(from, &DataType::Int64),
    };
    widen.then(each(f)).then(wrapping(&DataType::Int64, to))
}

/// Drops a float's fraction. As in ClickHouse on x86, one that is too large gives the least 32- or 64-bit integer.
fn truncating(from: &DataType, to: &DataType) -> Cast {
    let (least, limit) = match to.to_arrow() {
        arrow::datatypes::DataType::UInt64 => (i64::MIN, 2f64.powi(64)),
        arrow::datatypes::DataType::UInt32 | arrow::datatypes::DataType::Int64 => (i64::MIN, 2f64.powi(63)),
        _ => (i32::MIN.into(), 2f64.powi(31)),
    };
    let whole = move |number: f64| match number {
        _ if number >= limit => least,
        0.0.. => number as u64 as i64,
        _ => (number as i64).max(least),
    };
    let finite = requiring(error!(CANNOT_CONVERT_TYPE, "Cannot convert inf or nan to {to}"), f64::is_finite);
    wrapping(from, &DataType::Float64).then(finite).then(each(whole)).then(wrapping(&DataType::Int64, to))
}

/// NaN becomes the largest number, which overflows every decimal.
fn digits_of(scaled: f64) -> i128 {
    match scaled {
        // Converting to 64 bits is one instruction, and to 128 a call.
        -9e18..9e18 => (scaled as i64).into(),
        _ if scaled.is_nan() => i128::MAX,
        _ => scaled as i128,
    }
}

fn scaling_float(to: &DataType) -> Cast {
    let unit = 10f64.powi(to.scale().into());
    if to.width() != Some(8) {
        return each(move |number: f64| digits_of(number * unit)).then(narrowing(to));
    }
    let fits = move |number: f64| (number * unit >= i64::MIN as f64) & (number * unit < -(i64::MIN as f64));
    requiring(error!(DECIMAL_OVERFLOW, "A value does not fit {to}"), fits)
        .then(each(move |number: f64| (number * unit) as i64))
}

fn rescaling(from: &DataType, to: &DataType) -> Cast {
    let factor = 10i128.pow(from.scale().abs_diff(to.scale()).into());
    let ((least, most), (lowest, highest)) = (bounds(from), bounds(to));
    let fits = least.saturating_mul(factor) >= lowest && most.saturating_mul(factor) <= highest;
    let rescale = match from.scale() <= to.scale() {
        true if fits && factor == 1 => return wrapping(from, to),
        true if fits && to.width() == Some(8) => return via_i64(from, to, move |digits| digits * factor as i64),
        true => each(move |digits: i128| digits.saturating_mul(factor)),
        false => each(move |digits: i128| digits / factor),
    };
    wrapping(from, &WIDE).then(rescale).then(if fits { wrapping(&WIDE, to) } else { narrowing(to) })
}

/// The least and the greatest number that a type's width holds. As in ClickHouse, a decimal's precision is no limit.
fn bounds(ty: &DataType) -> (i128, i128) {
    match 8 * ty.width().unwrap_or(8) {
        128 => (1 - i128::MAX, i128::MAX - 1),
        bits if ty.to_arrow().is_signed_integer() => (-1 << (bits - 1), (1 << (bits - 1)) - 1),
        bits => (0, (1 << bits) - 1),
    }
}

/// From 128 bits, failing on what `to` cannot hold.
fn narrowing(to: &DataType) -> Cast {
    let (least, most) = bounds(to);
    let fits = move |digits: i128| (least..=most).contains(&digits);
    requiring(error!(DECIMAL_OVERFLOW, "A value does not fit {to}"), fits).then(wrapping(&WIDE, to))
}

/// Changes only how the number is held. An integer drops the bits that don't fit.
#[allow(clippy::unnecessary_cast, reason = "the dispatch includes each type paired with itself")]
pub(crate) fn wrapping(from: &DataType, to: &DataType) -> Cast {
    if from.to_arrow() == to.to_arrow() {
        return Cast::unchanged();
    }
    with_number!(from.to_arrow(), A => with_number!(to.to_arrow(), B => each(|number: A| number as B)))
}
