//! Writes numbers, addresses, dates and times.

use std::sync::LazyLock;

use chrono::Datelike;

use super::{POWERS_OF_TEN, ZEROS};
use crate::TimeZone;
use crate::time::{CALENDAR_DAYS, SECONDS_PER_DAY, date_of, year_month_day};

/// Up to 64 bits, it takes no branch on each digit and no copy of a varying length, as `itoa` does.
#[inline]
pub fn write_integer(number: impl Into<i128>, out: &mut Vec<u8>) {
    const EIGHT: u64 = 100_000_000;
    let number = number.into();
    let Ok(magnitude) = u64::try_from(number.unsigned_abs()) else {
        return out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    };
    let end = out.len() + usize::from(number < 0);
    out.push(b'-');
    out.truncate(end);
    let (first, eights) = match magnitude {
        ..EIGHT => (magnitude, 0),
        _ if magnitude < EIGHT * EIGHT => (magnitude / EIGHT, 1),
        _ => (magnitude / (EIGHT * EIGHT), 2),
    };
    let digits = u64::from_le_bytes(eight_digits(first as u32));
    let zeros = ((digits ^ ZEROS) | 1 << 56).trailing_zeros() / 8;
    out.extend_from_slice(&(digits >> (8 * zeros)).to_le_bytes());
    out.truncate(end + 8 - zeros as usize);
    if eights > 1 {
        out.extend_from_slice(&eight_digits((magnitude / EIGHT % EIGHT) as u32));
    }
    if eights > 0 {
        out.extend_from_slice(&eight_digits((magnitude % EIGHT) as u32));
    }
}

/// A number below 10^8, with leading zeros. Each step halves every group of digits, by multiplying instead of dividing.
#[inline]
fn eight_digits(number: u32) -> [u8; 8] {
    let fours = u64::from(number / 10_000) | u64::from(number % 10_000) << 32;
    let high = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = high | (fours - high * 100) << 16;
    let high = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    (high | (pairs - high * 10) << 8 | ZEROS).to_le_bytes()
}

/// The shortest digits that read back exactly. As in ClickHouse, sizes from 1e-6 to below 1e21 have no exponent.
pub fn write_float<T: zmij::Float + Into<f64>>(number: T, out: &mut Vec<u8>) {
    let mut buffer = zmij::Buffer::new();
    // The library writes these sizes without an exponent too.
    if (1e-4..1e9).contains(&number.into().abs()) {
        let shortest = buffer.format_finite(number);
        return out.extend_from_slice(shortest.strip_suffix(".0").unwrap_or(shortest).as_bytes());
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
pub fn write_decimal(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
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
        out.extend_from_slice(&text);
        out.truncate(out.len() + usize::from(length) - text.len());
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

pub fn write_date(day: i64, out: &mut Vec<u8>) {
    if !CALENDAR_DAYS.contains(&day) {
        let date = date_of(day);
        write_padded(date.year(), 4, out);
        return out.extend(format!("-{:02}-{:02}", date.month(), date.day()).bytes());
    }
    let (year, month, day) = year_month_day(day);
    let [a, b, c, d, e, f, g, h] = eight_digits(year * 10_000 + month * 100 + day);
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
}

#[inline]
pub fn write_date_time(ticks: i64, scale: u8, zone: TimeZone, out: &mut Vec<u8>) {
    let ticks_per_second = POWERS_OF_TEN[usize::from(scale)] as i64;
    let local = zone.to_local(ticks.div_euclid(ticks_per_second));
    let second = local.rem_euclid(SECONDS_PER_DAY) as u32;
    write_date(local.div_euclid(SECONDS_PER_DAY), out);
    let [_, _, a, b, c, d, e, f] = eight_digits(second / 3600 * 10_000 + second / 60 % 60 * 100 + second % 60);
    out.extend_from_slice(&[b' ', a, b, b':', c, d, b':', e, f]);
    if scale > 0 {
        out.push(b'.');
        write_padded(ticks.rem_euclid(ticks_per_second), scale.into(), out);
    }
}
