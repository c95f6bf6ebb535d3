//! Writes numbers, addresses, dates and times.

use std::ops::Range;
use std::sync::LazyLock;

use chrono::Datelike;

use super::{POWERS_OF_TEN, ZEROS};
use crate::TimeZone;
use crate::kernels::{append_exactly, append_first};
use crate::time::{CALENDAR_DAYS, SECONDS_PER_DAY, date_of, year_month_day};

const EIGHT_DIGITS: u64 = 100_000_000;

/// Up to 64 bits, it takes no branch on each digit and no copy of a varying length, as `itoa` does.
#[inline(always)]
pub fn write_integer(number: impl Into<i128>, out: &mut Vec<u8>) {
    let number = number.into();
    let Ok(magnitude) = u64::try_from(number.unsigned_abs()) else {
        return out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    };
    append_first(out, *b"-", (number < 0).into());
    if magnitude < EIGHT_DIGITS {
        return write_leading(magnitude as u32, out);
    }
    let upper = magnitude / EIGHT_DIGITS;
    if upper < EIGHT_DIGITS {
        write_leading(upper as u32, out);
    } else {
        write_leading((upper / EIGHT_DIGITS) as u32, out);
        out.extend_from_slice(&eight_digits((upper % EIGHT_DIGITS) as u32));
    }
    out.extend_from_slice(&eight_digits((magnitude % EIGHT_DIGITS) as u32));
}

/// The numbers that [`integer_view`] takes, whose text has at most twelve bytes.
pub const SHORT_INTEGERS: Range<i64> = -99_999_999_999..1_000_000_000_000;

/// A number's text as one of Arrow's views.
#[inline(always)]
pub fn integer_view(number: i64) -> u128 {
    let (magnitude, sign) = (number.unsigned_abs(), u32::from(number < 0));
    let (first, rest) = (FOUR_DIGITS[(magnitude / EIGHT_DIGITS) as usize], (magnitude % EIGHT_DIGITS) as u32);
    let digits = u128::from(first) | u128::from(u64::from_le_bytes(eight_digits(rest))) << 32;
    let zeros = ((digits ^ u128::from_le_bytes([b'0'; 16])) | 1 << 88).trailing_zeros() / 8 - sign;
    // A minus takes the place of the last leading zero.
    ((digits >> (8 * zeros)) ^ u128::from(sign * u32::from(b'0' ^ b'-'))) << 32 | u128::from(12 - zeros)
}

/// A number below 10^8, without leading zeros.
#[inline(always)]
fn write_leading(number: u32, out: &mut Vec<u8>) {
    let digits = u64::from_le_bytes(eight_digits(number));
    let zeros = ((digits ^ ZEROS) | 1 << 56).trailing_zeros() / 8;
    append_first(out, (digits >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
}

/// Looking digits up takes a third of the steps of working them out, each of which waits for the last.
static FOUR_DIGITS: [u32; 10_000] = {
    let (mut digits, mut number) = ([0; _], 0);
    while number < 10_000 {
        let spelled = (number / 1000) | (number / 100 % 10) << 8 | (number / 10 % 10) << 16 | (number % 10) << 24;
        digits[number as usize] = spelled | ZEROS as u32;
        number += 1;
    }
    digits
};

/// A number below 10^8, with leading zeros.
#[inline(always)]
fn eight_digits(number: u32) -> [u8; 8] {
    let [high, low] = [number / 10_000, number % 10_000].map(|four| u64::from(FOUR_DIGITS[four as usize]));
    (high | low << 32).to_le_bytes()
}

/// The shortest digits that read back exactly. As in ClickHouse, sizes from 1e-6 to below 1e21 have no exponent.
pub fn write_float<T: zmij::Float + Into<f64>>(number: T, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    // The library writes these sizes without an exponent too.
    if (1e-4..1e9).contains(&number.into().abs()) {
        let shortest = buffer.format_finite(number).as_bytes();
        // Looking for ".0" would wait for the digits, which have only just been stored.
        let is_whole = f64::from(number.into() as i32) == number.into();
        return append_exactly(out, &shortest[..shortest.len() - 2 * usize::from(is_whole)]);
    }
    let shortest = if number.into().is_nan() { "nan" } else { buffer.format(number) };
    let has_exponent = crate::text::find(shortest.as_bytes(), |byte| byte == b'e');
    let scientific = has_exponent.and_then(|at| Some((&shortest[..at], shortest[at + 1..].parse::<i32>().ok()?)));
    let Some((mantissa, exponent)) = scientific else {
        return out.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
    };
    if !(-6..=20).contains(&exponent) {
        out.extend_from_slice(mantissa.as_bytes());
        out.push(b'e');
        return write_integer(exponent, out);
    }
    let digits = mantissa.bytes().filter(u8::is_ascii_digit);
    out.extend(mantissa.starts_with('-').then_some(b'-'));
    if exponent < 0 {
        out.extend(b"0.".iter().copied().chain((exponent..-1).map(|_| b'0')).chain(digits));
    } else {
        let (whole, count) = (exponent as usize + 1, digits.clone().count());
        out.extend(digits.clone().chain(std::iter::repeat(b'0')).take(whole));
        out.extend((count > whole).then_some(b'.').into_iter().chain(digits.skip(whole)));
    }
}

/// Without trailing zeros, as ClickHouse prints by default.
#[inline(always)]
pub fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let (Ok(magnitude @ ..100_000_000), ..8) = (u32::try_from(unscaled.unsigned_abs()), scale) else {
        return write_long_decimal(unscaled, scale, out);
    };
    // The point goes between the digits, so nothing is divided.
    let (digits, point) = (u64::from_le_bytes(eight_digits(magnitude)), 8 - u32::from(scale));
    let zeros = ((digits ^ ZEROS).trailing_zeros() / 8).min(point - 1);
    let places = u32::from(scale).saturating_sub((digits ^ ZEROS).leading_zeros() / 8) as usize;
    append_first(out, *b"-", (unscaled < 0).into());
    append_first(out, (digits >> (8 * zeros)).to_le_bytes(), (point - zeros) as usize);
    append_first(out, (digits >> (8 * (point - 1)) & !0xff | u64::from(b'.')).to_le_bytes(), places + places.min(1));
}

fn write_long_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let unit = POWERS_OF_TEN[usize::from(scale)];
    if let (Ok(unscaled), Ok(unit)) = (i64::try_from(unscaled), i64::try_from(unit)) {
        write_fraction((unscaled / unit).into(), (unscaled % unit).into(), unit.into(), out)
    } else {
        write_fraction(unscaled / unit, unscaled % unit, unit, out)
    }
}

#[inline(always)]
fn write_fraction(whole: i128, fraction: i128, unit: i128, out: &mut Vec<u8>) {
    if whole == 0 && fraction < 0 {
        out.push(b'-');
    }
    write_integer(whole, out);
    if fraction == 0 {
        return;
    }
    // Adding the unit keeps the leading zeros, and the point takes the place of its 1.
    let point = out.len();
    match unit.checked_add(fraction.abs()) {
        Some(padded) => write_integer(padded, out),
        None => out.extend(format!("1{}", fraction.abs()).bytes()),
    }
    out[point] = b'.';
    while out.pop_if(|digit| *digit == b'0').is_some() {}
}

pub fn write_ipv4(address: u32, out: &mut Vec<u8>) {
    /// Each octet's digits and a dot, and their length.
    static OCTETS: LazyLock<[([u8; 4], u8); 256]> = LazyLock::new(|| {
        let spelled =
            |text: String| (std::array::from_fn(|at| *text.as_bytes().get(at).unwrap_or(&0)), text.len() as u8);
        std::array::from_fn(|octet| spelled(format!("{octet}.")))
    });
    let octets = &*OCTETS;
    for (text, length) in address.to_be_bytes().map(|octet| octets[usize::from(octet)]) {
        append_first(out, text, length.into());
    }
    out.pop();
}

#[inline]
pub fn write_padded(number: impl itoa::Integer, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    (digits.len()..width).for_each(|_| out.push(b'0'));
    out.extend_from_slice(digits.as_bytes());
}

/// `YYYYMMDD` for one of [`CALENDAR_DAYS`].
#[inline(always)]
pub fn date_digits(day: i64) -> [u8; 8] {
    fn worked_out(day: i64) -> [u8; 8] {
        let (year, month, day) = year_month_day(day);
        eight_digits(year * 10_000 + month * 100 + day)
    }
    static OF_DATES: LazyLock<Vec<[u8; 8]>> = LazyLock::new(|| (0..=u16::MAX.into()).map(worked_out).collect());
    OF_DATES.get(day as usize).copied().unwrap_or_else(|| worked_out(day))
}

/// `00hhmmss` for a second of the day.
#[inline(always)]
pub fn time_digits(second: u32) -> [u8; 8] {
    let (hour, rest) = (second / 3600, second % 3600);
    let [hour, rest] = [hour, rest + rest / 60 * 40].map(|four| u64::from(FOUR_DIGITS[four as usize]));
    (hour | rest << 32).to_le_bytes()
}

#[inline(always)]
pub fn write_date(day: i64, out: &mut Vec<u8>) {
    #[cold]
    fn beyond_calendar(day: i64, out: &mut Vec<u8>) {
        let date = date_of(day);
        write_padded(date.year(), 4, out);
        out.extend(format!("-{:02}-{:02}", date.month(), date.day()).bytes());
    }
    if !CALENDAR_DAYS.contains(&day) {
        return beyond_calendar(day, out);
    }
    let [a, b, c, d, e, f, g, h] = date_digits(day);
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

#[inline(always)]
pub fn write_date_time(ticks: i64, scale: u8, zone: TimeZone, out: &mut Vec<u8>) {
    let ticks_per_second = POWERS_OF_TEN[usize::from(scale)] as i64;
    let local = zone.to_local(if scale == 0 { ticks } else { ticks.div_euclid(ticks_per_second) });
    write_date(local.div_euclid(SECONDS_PER_DAY), out);
    let [_, _, a, b, c, d, e, f] = time_digits(local.rem_euclid(SECONDS_PER_DAY) as u32);
    out.extend_from_slice(&[b' ', a, b, b':', c, d, b':', e, f]);
    if scale > 0 {
        out.push(b'.');
        write_padded(ticks.rem_euclid(ticks_per_second), scale.into(), out);
    }
}
