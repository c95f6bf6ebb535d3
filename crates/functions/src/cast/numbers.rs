//! Casts between the types that are held as numbers: numbers proper, decimals, dates, times and enums.

use arrow::array::ArrayRef;
use pando_types::time::SECONDS_PER_DAY;
use pando_types::{DataType, TimeZone, error, fail};

use super::Cast;
use crate::columns::{Number, map};
use crate::with_number;

pub(super) fn between(from: &DataType, to: &DataType, zone: TimeZone) -> Cast {
    use DataType as T;
    let is_time = |ty: &DataType| ty.is_date_or_time() && !ty.is_date();
    let is_scaled = |ty: &DataType| matches!(ty, T::Decimal { .. } | T::DateTime64 { .. });
    let zone = from.zone().or(to.zone()).unwrap_or(zone);
    let ticks = 10i64.pow(from.scale().min(18).into());
    match to {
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
        T::Date | T::Date32 if is_time(from) => {
            via_i64(from, to, move |time| zone.to_local(time.div_euclid(ticks)).div_euclid(SECONDS_PER_DAY))
        }
        // A number too large to be a day is a Unix time.
        T::Date | T::Date32 if from.is_number() && !is_scaled(from) => {
            let (first, last) = if *to == T::Date { (0, u16::MAX.into()) } else { (-25_567, 120_529) };
            let day = move |number: i64| {
                if number > last { zone.to_local(number.min(u32::MAX.into())) / SECONDS_PER_DAY } else { number }
            };
            via_i64(from, to, move |number| day(number).clamp(first, last))
        }
        _ if is_time(to) && from.is_date() => {
            let ticks = 10i64.pow(to.scale().into());
            via_i64(from, to, move |day| zone.start_of_day(day).saturating_mul(ticks))
        }
        T::DateTime(_) if from.is_number() && !is_scaled(from) && *from != T::UInt32 => {
            via_i64(from, to, |seconds| seconds.clamp(0, u32::MAX.into()))
        }
        _ if to.is_float() && is_scaled(from) => {
            let unit = 10f64.powi(from.scale().into());
            wrapping(from, &T::Float64).then(each(move |digits: f64| digits / unit)).then(wrapping(&T::Float64, to))
        }
        _ if from.is_float() && is_scaled(to) => {
            let unit = 10f64.powi(to.scale().into());
            // NaN becomes the largest number, which overflows every decimal.
            let digits = each(move |number: f64| if number.is_nan() { i128::MAX } else { (number * unit) as i128 });
            wrapping(from, &T::Float64).then(digits).then(narrowing(to))
        }
        _ if is_scaled(to) && from.scale() == to.scale() && fits_without_a_check(from, to) => wrapping(from, to),
        _ if is_scaled(from) || is_scaled(to) => {
            let factor = 10i128.pow(from.scale().abs_diff(to.scale()).into());
            let rescale = match from.scale() < to.scale() {
                true => each(move |digits: i128| digits.saturating_mul(factor)),
                false => each(move |digits: i128| digits / factor),
            };
            wrapping(from, &WIDE).then(rescale).then(if is_scaled(to) { narrowing(to) } else { wrapping(&WIDE, to) })
        }
        _ => wrapping(from, to),
    }
}

const WIDE: DataType = DataType::Decimal { precision: pando_types::MAX_DECIMAL_PRECISION, scale: 0 };

fn fits_without_a_check(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Decimal { precision: from, .. }, DataType::Decimal { precision: to, .. }) => from <= to,
        _ => from.width() < to.width() || from.to_arrow() == to.to_arrow() && !to.is_decimal(),
    }
}

fn each<T: Number, U: Number>(f: impl Fn(T) -> U + Send + Sync + 'static) -> Cast {
    Cast::total(move |array| Ok(U::array(map(T::slice(array), &f))))
}

fn via_i64(from: &DataType, to: &DataType, f: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Cast {
    wrapping(from, &DataType::Int64).then(each(f)).then(wrapping(&DataType::Int64, to))
}

/// From 128 bits to a decimal or a `DateTime64`, failing on what it cannot hold.
fn narrowing(to: &DataType) -> Cast {
    let limit = if let DataType::Decimal { precision, .. } = to { 10u128.pow((*precision).into()) } else { 1 << 63 };
    let overflow = error!(DECIMAL_OVERFLOW, "A value does not fit {to}");
    let check = move |array: &ArrayRef| {
        if i128::slice(array).iter().all(|digits| digits.unsigned_abs() < limit) {
            Ok(array.clone())
        } else {
            Err(overflow.clone())
        }
    };
    Cast::partial(check).then(wrapping(&WIDE, to))
}

/// Changes only how the number is held, dropping the bits that don't fit.
#[allow(clippy::unnecessary_cast, reason = "the dispatch includes each type paired with itself")]
fn wrapping(from: &DataType, to: &DataType) -> Cast {
    if from.to_arrow() == to.to_arrow() {
        return Cast::unchanged();
    }
    // Rust saturates a float that is cast straight to a narrow integer, where ClickHouse wraps.
    if from.is_float() && !to.is_float() {
        let whole = crate::dispatch!(from.to_arrow(), [Float32 f32, Float64 f64], N => {
            each(|number: N| if number < 0.0 { number as i64 } else { number as u64 as i64 })
        });
        return whole.then(wrapping(&DataType::Int64, to));
    }
    with_number!(from.to_arrow(), A => with_number!(to.to_arrow(), B => each(|number: A| number as B)))
}
