//! Reads numbers, dates and times.

use super::{POWERS_OF_TEN, ZEROS};
use crate::time::{SECONDS_PER_DAY, day_number};
use crate::{Error, ErrorCode, Result, TimeZone};

/// How much of a bad value an error message repeats, in bytes.
const SHOWN_BYTES: usize = 80;

#[cold]
pub fn cannot_parse(code: ErrorCode, text: &[u8], wanted: impl std::fmt::Display) -> Error {
    let shown = String::from_utf8_lossy(&text[..text.len().min(SHOWN_BYTES)]);
    Error::new(code, format!("Cannot parse {} as {wanted}", crate::text::quote_string(&shown)))
}

/// A whole number that fits `T`. One that doesn't is `None`, never a wrapped value.
#[inline]
pub fn read_integer<T: TryFrom<i128>>(text: &[u8]) -> Option<T> {
    let (negative, digits) = split_sign(text);
    let magnitude = i128::from(value_of(digits)?);
    T::try_from(if negative { -magnitude } else { magnitude }).ok()
}

#[inline]
pub fn parse_integer<T: TryFrom<i128>>(text: &[u8]) -> Result<T> {
    read_integer(text).ok_or_else(|| {
        let kind = if T::try_from(-1).is_ok() { "Int" } else { "UInt" };
        cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, text, format_args!("{kind}{}", 8 * size_of::<T>()))
    })
}

/// Eight digits as four numbers of two, in 16 bits each.
#[inline]
fn digit_pairs(digits: [u8; 8]) -> Option<u64> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let word = u64::from_le_bytes(digits) ^ ZEROS;
    let are_digits = (word | word.wrapping_add(EACH * 6)) & (EACH * 0xf0) == 0;
    are_digits.then(|| (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff)
}

#[inline]
fn two_digit_numbers(digits: [u8; 8]) -> Option<[u32; 4]> {
    digit_pairs(digits).map(|pairs| [0, 16, 32, 48].map(|shift| u32::from((pairs >> shift) as u8)))
}

/// The number that one or more digits spell.
#[inline]
fn value_of(digits: &[u8]) -> Option<u64> {
    let (eights, rest) = digits.as_chunks::<8>();
    let mut sum = 0u64;
    for eight in eights {
        let pairs = digit_pairs(*eight)?;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        sum = sum.checked_mul(100_000_000)?.checked_add((fours & 0xffff) * 10_000 + (fours >> 32))?;
    }
    for byte in rest {
        let digit = byte.wrapping_sub(b'0');
        sum = sum.checked_mul(10)?.checked_add(digit.into()).filter(|_| digit < 10)?;
    }
    (!digits.is_empty()).then_some(sum)
}

#[inline]
pub fn read_float<T: fast_float2::FastFloat>(text: &[u8]) -> Option<T> {
    fast_float2::parse(text).ok()
}

#[inline]
pub fn parse_float<T: fast_float2::FastFloat>(text: &[u8]) -> Result<T> {
    read_float(text).ok_or_else(|| cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, text, "a floating-point number"))
}

pub fn parse_bool(text: &[u8]) -> Result<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    if is_any(&["1", "true", "t", "yes", "y", "on", "enable", "enabled"]) {
        Ok(true)
    } else if is_any(&["0", "false", "f", "no", "n", "off", "disable", "disabled"]) {
        Ok(false)
    } else {
        Err(cannot_parse(ErrorCode::CANNOT_PARSE_BOOL, text, "Bool"))
    }
}

/// The unscaled digits of a decimal. Digits beyond `scale` are cut off, as in ClickHouse.
pub fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Result<i128> {
    let (negative, rest) = split_sign(text);
    let parse = || {
        let (mantissa, exponent) = match rest.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&rest[..at], parse_integer::<i16>(&rest[at + 1..]).ok()?),
            None => (rest, 0),
        };
        let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
        let mut digits = mantissa[..point].iter().chain(mantissa.get(point + 1..).unwrap_or_default());
        if mantissa.is_empty() || mantissa == b"." || !digits.clone().all(u8::is_ascii_digit) {
            return None;
        }
        let kept = point as i64 + i64::from(exponent) + i64::from(scale);
        let next =
            |sum: i128, _| sum.checked_mul(10)?.checked_add(digits.next().map_or(0, |digit| digit - b'0').into());
        (0..kept).try_fold(0, next)
    };
    let magnitude = short_decimal(rest, scale).map(i128::from).or_else(parse);
    let fitting = magnitude.filter(|&magnitude| magnitude < POWERS_OF_TEN[usize::from(precision)]);
    fitting
        .map(|magnitude| if negative { -magnitude } else { magnitude })
        .ok_or_else(|| cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, text, format_args!("Decimal({precision}, {scale})")))
}

/// The usual decimal, which has no exponent and no digit to cut off, and fits 64 bits.
#[inline]
fn short_decimal(text: &[u8], scale: u8) -> Option<u64> {
    let (mut sum, mut point) = (0u64, None);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => sum = sum.checked_mul(10)?.checked_add((byte - b'0').into())?,
            b'.' if point.is_none() && at > 0 => point = Some(at),
            _ => return None,
        }
    }
    let missing = usize::from(scale).checked_sub(point.map_or(0, |at| text.len() - at - 1))?;
    sum.checked_mul(POWERS_OF_TEN[missing].try_into().ok()?).filter(|_| !text.is_empty())
}

/// A day number, from a date that starts with its year: `2024-03-01`, `2024/3/1` or `20240301`.
pub fn parse_date(text: &[u8]) -> Result<i64> {
    let mut rest = Digits(text);
    let day = rest.date().filter(|_| rest.0.is_empty());
    day.ok_or_else(|| cannot_parse(ErrorCode::CANNOT_PARSE_DATE, text, "a date, written as YYYY-MM-DD"))
}

/// The seconds since 1970 on the clock, for the usual spelling only: `2024-03-01 10:00:00`.
#[inline(always)]
pub fn read_local_time(text: &[u8]) -> Option<i64> {
    let [a, b, c, d, b'-', e, f, b'-', g, h, b' ', i, j, b':', k, l, b':', m, n] = *text else { return None };
    let [century, year, month, day] = two_digit_numbers([a, b, c, d, e, f, g, h])?;
    let [_, hour @ ..24, minute @ ..60, second @ ..60] = two_digit_numbers([b'0', b'0', i, j, k, l, m, n])? else {
        return None;
    };
    Some(
        day_number((century * 100 + year) as i32, month, day)? * SECONDS_PER_DAY
            + i64::from(hour * 3600 + minute * 60 + second),
    )
}

/// Ticks of 10^-`scale` seconds, from a Unix time or from a date with an optional time, fraction and UTC offset.
pub fn parse_date_time(text: &[u8], scale: u8, zone: TimeZone) -> Result<i64> {
    // These many digits are milliseconds, microseconds or nanoseconds.
    if scale > 0
        && matches!(text.len(), 13 | 16 | 19)
        && let Ok(ticks) = parse_integer::<u64>(text)
    {
        let scaled = i128::from(ticks) * 10i128.pow(scale.into()) / 10i128.pow(text.len() as u32 - 10);
        return scaled.try_into().map_err(|_| cannot_parse(ErrorCode::CANNOT_PARSE_DATETIME, text, "a time"));
    }
    let mut rest = Digits(text);
    let written = rest.date_time(scale, zone).filter(|_| rest.0.is_empty());
    // Four digits could be a year, so ClickHouse wants five or more in a Unix time.
    let is_unix_time = |text: &[u8]| text.len() > 4 || text == b"0";
    let ticks = written.or_else(|| parse_decimal(text, 19, scale).ok().filter(|_| is_unix_time(text))?.try_into().ok());
    ticks.ok_or_else(|| cannot_parse(ErrorCode::CANNOT_PARSE_DATETIME, text, "a time, written as YYYY-MM-DD hh:mm:ss"))
}

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

struct Digits<'a>(&'a [u8]);

impl Digits<'_> {
    #[inline]
    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let length = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..length).filter(|_| length >= fewest)?;
        Some(digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
    }

    #[inline]
    fn eat(&mut self, any_of: &[u8]) -> bool {
        self.0.first().is_some_and(|byte| any_of.contains(byte)) && self.0.split_off_first().is_some()
    }

    #[inline]
    fn date(&mut self) -> Option<i64> {
        if let [a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..] = *self.0
            && let Some([century, year, month, day]) = two_digit_numbers([a, b, c, d, e, f, g, h])
            && let Some(day) = day_number((century * 100 + year) as i32, month, day)
        {
            self.0 = rest;
            return Some(day);
        }
        self.loose_date()
    }

    fn loose_date(&mut self) -> Option<i64> {
        let year = self.number(4, 4)?;
        let separated = self.eat(b"-/.");
        let fewest = if separated { 1 } else { 2 };
        let month = self.number(fewest, 2)?;
        let day = (self.eat(b"-/.") == separated).then(|| self.number(fewest, 2))??;
        // MySQL's zero date, which ClickHouse reads as the default.
        if (year, month, day) == (0, 0, 0) { Some(0) } else { day_number(year as i32, month, day) }
    }

    fn date_time(&mut self, scale: u8, zone: TimeZone) -> Option<i64> {
        let (day, ticks_per_second) = (self.date()?, 10i64.pow(scale.into()));
        if !self.eat(b" T") {
            return zone.to_utc(day * SECONDS_PER_DAY).checked_mul(ticks_per_second);
        }
        let second = self.second_of_day()?;
        let mut fraction = 0;
        if self.eat(b".") {
            fraction = (0..scale).fold(0, |sum, _| sum * 10 + i64::from(self.number(1, 1).unwrap_or(0)));
            while self.number(1, 9).is_some() {}
        }
        let local = day * SECONDS_PER_DAY + i64::from(second);
        let seconds = if self.0.is_empty() { zone.to_utc(local) } else { local - self.utc_offset()? };
        seconds.checked_mul(ticks_per_second)?.checked_add(fraction)
    }

    #[inline]
    fn second_of_day(&mut self) -> Option<u32> {
        let (hour, minute, second) = match *self.0 {
            [a, b, b':', c, d, b':', e, f, ref rest @ ..] => {
                let [_, hour, minute, second] = two_digit_numbers([b'0', b'0', a, b, c, d, e, f])?;
                self.0 = rest;
                (hour, minute, second)
            }
            _ => {
                let (hour, minute) = (self.number(1, 2).filter(|_| self.eat(b":"))?, self.number(2, 2)?);
                (hour, minute, if self.eat(b":") { self.number(2, 2)? } else { 0 })
            }
        };
        (hour < 24 && minute < 60 && second <= 60).then_some(hour * 3600 + minute * 60 + second)
    }

    fn utc_offset(&mut self) -> Option<i64> {
        self.eat(b" ");
        if matches!(self.0, b"Z" | b"UTC") {
            self.0 = &[];
            return Some(0);
        }
        let sign = if self.eat(b"-") { -1 } else { self.eat(b"+").then_some(1)? };
        let hours = self.number(2, 2)?;
        self.eat(b":");
        let minutes = if self.0.is_empty() { 0 } else { self.number(2, 2)? };
        (hours < 24 && minutes < 60).then_some(sign * i64::from(hours * 3600 + minutes * 60))
    }
}
