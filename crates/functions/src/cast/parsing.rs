//! Casts from text. They take more spellings than the input formats do, and bend values that are out of range.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use pando_types::time::{day_number, rolled_day_number};
use pando_types::{DataType, ErrorCode, Result, TimeZone, Value, text, with_nulls};

use super::{Cast, range_of};
use crate::columns::{Number, test};
use crate::{with_integer, with_number};

impl Cast {
    /// If `lenient`, what cannot be read becomes the zero of `to`, which is NULL if `to` has it.
    pub(crate) fn parsing(to: &DataType, zone: TimeZone, lenient: bool) -> Self {
        let base = to.base().clone();
        let general = Self::parsing_with(to, lenient, move |bytes| parse(&base, bytes, zone, !lenient));
        match to.base() {
            DataType::Bool => general,
            DataType::Float64 => general.trying(to, lenient, text::read_float::<f64>),
            DataType::DateTime(own) if !lenient => {
                let zone = own.unwrap_or(zone);
                general.trying(to, false, move |bytes| u32::try_from(zone.to_utc(text::read_local_time(bytes)?)).ok())
            }
            ty if ty.is_integer() => {
                with_integer!(ty.to_arrow(), N => general.trying(to, lenient, text::read_integer::<N>))
            }
            _ => general,
        }
    }

    /// Reads the usual spellings with `read`, and makes no error that would only be dropped. Where one would be shown,
    /// `self` does the whole column.
    fn trying<N: Number>(
        self,
        to: &DataType,
        lenient: bool,
        read: impl Fn(&[u8]) -> Option<N> + Send + Sync + 'static,
    ) -> Self {
        let (is_nullable, can_fail) = (to.is_nullable(), self.can_fail);
        let convert = move |array: &ArrayRef| {
            let (strings, mut numbers) = (array.as_binary_view(), vec![N::default(); array.len()]);
            let mut was_read = vec![false; array.len()];
            for ((number, was_read), bytes) in numbers.iter_mut().zip(&mut was_read).zip(strings.bytes_iter()) {
                match read(bytes) {
                    Some(value) => (*number, *was_read) = (value, true),
                    None if !lenient => return self.apply(array),
                    None => {}
                }
            }
            let failures = is_nullable.then(|| NullBuffer::new(test(&was_read, |was_read| was_read)));
            Ok(with_nulls(&N::array(numbers), failures.filter(|failures| failures.null_count() > 0)))
        };
        Self { convert: Arc::new(convert), can_fail }
    }

    pub(crate) fn parsing_with(
        to: &DataType,
        lenient: bool,
        parse: impl Fn(&[u8]) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        let (to, zero) = (to.clone(), zero_of(to));
        let convert = move |array: &ArrayRef| {
            let one = |bytes| parse(bytes).or_else(|error| if lenient { Ok(zero.clone()) } else { Err(error) });
            collect(&to, &mut array.as_binary_view().bytes_iter().map(one))
        };
        Self { convert: Arc::new(convert), can_fail: !lenient }
    }
}

/// What stands for text that is no value. For `Date32` it is not the default value, but 1900-01-01.
fn zero_of(ty: &DataType) -> Value {
    if *ty == DataType::Date32 { day_number(1900, 1, 1).into() } else { ty.default_value() }
}

/// [`Value::to_array`], without holding the values first if they are numbers.
#[allow(clippy::unnecessary_cast, reason = "the dispatch includes the types that are cast from")]
pub(crate) fn collect(ty: &DataType, values: &mut dyn Iterator<Item = Result<Value>>) -> Result<ArrayRef> {
    if ty.width().is_none() {
        return Value::to_array(ty, &values.collect::<Result<Vec<_>>>()?);
    }
    let mut valid = Vec::new();
    let array = with_number!(ty.to_arrow(), N => {
        let mut number = |value: Value| {
            valid.push(!value.is_null());
            if let Value::Float(number) = value { number as N } else { value.as_i128().unwrap_or_default() as N }
        };
        N::array(values.map(|value| value.map(&mut number)).collect::<Result<_>>()?)
    });
    Ok(with_nulls(&array, valid.contains(&false).then(|| NullBuffer::from(valid))))
}

fn parse(ty: &DataType, bytes: &[u8], zone: TimeZone, wraps: bool) -> Result<Value> {
    if ty.is_time() {
        // The usual spelling needs no guessing, which is slower.
        let plain = || parse_plain_time(ty, bytes, zone);
        return match bytes {
            [b'1'..=b'9', _, _, _, b'-', ..] => plain().or_else(|_| parse_time(ty, bytes, zone)),
            _ => parse_time(ty, bytes, zone).or_else(|error| plain().map_err(|_| error)),
        };
    }
    text::parse_value(ty, bytes, zone).or_else(|error| {
        let bent = match ty {
            DataType::Date | DataType::Date32 => bent_date(ty, bytes),
            DataType::Bool => None,
            // A decimal may have as many digits as its width allows.
            DataType::Decimal { precision, scale } => {
                let widest = [9, 18, 38].into_iter().find(|most| most >= precision).unwrap_or(*precision);
                text::parse_value(&DataType::Decimal { precision: widest, scale: *scale }, bytes, zone).ok()
            }
            _ if ty.is_integer() && wraps => {
                text::parse_integer::<i128>(bytes).ok().filter(|&wide| wide >= 0 || ty.is_signed()).map(Value::from)
            }
            _ => None,
        };
        bent.ok_or(error)
    })
}

/// A date may be followed by a time, run past the end of its month, or lie outside its type's range.
fn bent_date(ty: &DataType, bytes: &[u8]) -> Option<Value> {
    let has_time = bytes.len() >= 19 && text::parse_date_time(bytes, 0, TimeZone::UTC).is_ok();
    let date = if has_time { &bytes[..10] } else { bytes };
    let fields: Vec<_> = date.split(|byte| !byte.is_ascii_digit()).collect();
    let [year @ [_, _, _, _], month @ ([_] | [_, _]), day @ ([_] | [_, _])] = fields[..] else { return None };
    let [year, month, day] = [year, month, day].map(|digits| text::parse_integer(digits).unwrap_or_default());
    let (first, last) = range_of(ty);
    Some(rolled_day_number(year, month, day).map_or(zero_of(ty), |day| day.clamp(first, last).into()))
}

/// Only the spellings that begin with the year, and Unix times.
pub(crate) fn parse_plain_time(ty: &DataType, bytes: &[u8], zone: TimeZone) -> Result<Value> {
    let ((first, last), unit) = (range_of(ty), 10i64.pow(ty.scale().into()));
    let ticks = text::parse_date_time(bytes, ty.scale(), ty.zone().unwrap_or(zone))?;
    Ok(Value::Int(ticks.clamp(first.saturating_mul(unit), (last + 1).saturating_mul(unit) - 1)))
}

/// Any spelling.
pub(crate) fn parse_time(ty: &DataType, bytes: &[u8], zone: TimeZone) -> Result<Value> {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let unreadable = || text::cannot_parse(ErrorCode::CANNOT_PARSE_DATETIME, bytes, ty);
    let (seconds, nanoseconds) =
        text::parse_best_effort(bytes, ty.zone().unwrap_or(zone), now).ok_or_else(unreadable)?;
    let (first, last) = range_of(ty);
    let fraction = nanoseconds / 10u32.pow(9 - u32::from(ty.scale()));
    let whole = seconds.clamp(first, last).checked_mul(10i64.pow(ty.scale().into()));
    whole.and_then(|whole| whole.checked_add(fraction.into())).map(Value::Int).ok_or_else(unreadable)
}
