//! Writing and reading times by MySQL's patterns, such as `%Y-%m-%d %H:%i:%s`, and reading them by best effort.

use arrow::array::{ArrayRef, AsArray};
use chrono::{Datelike, NaiveDate};
use pando_types::kernels::{VIEW_PADDING, append_row};
use pando_types::time::{MONTH_NAMES, SECONDS_PER_DAY, WEEKDAY_NAMES, date_of, day_number};
use pando_types::{DataType, ErrorCode, Result, TimeZone, Value, fail, text};

use super::clock::{Clock, ticks_of};
use super::conversion::{FAILURES, reading};
use crate::Cast;
use crate::cast::{parse_time, range_of};
use crate::columns::{Datum, Number, build_strings, strings_of};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    all.add("formatDateTime date_format", format);
    all.add("fromUnixTimestamp from_unixtime", |call| match call.count(1..=3)? {
        1 => call
            .expect(&[DataType::is_integer])
            .map(|()| Kernel::identity(DataType::DateTime(None)).takes([DataType::DateTime(None)])),
        _ => format(call),
    });
    for (suffix, lenient, nullable) in FAILURES {
        let aliases = if lenient { "" } else { " to_unixtime" };
        all.add(&format!("parseDateTime{suffix}{aliases}"), move |call| {
            let given = call.expect_some(&[DataType::is_string as fn(&DataType) -> bool; 3], 2)?;
            let (pattern, zone) =
                (pieces(if given > 1 { call.bytes(1)? } else { b"%F %T" })?, call.named_zone(2)?.unwrap_or(call.zone));
            if let Some(Piece::Field(letter)) =
                pattern.iter().find(|piece| matches!(piece, Piece::Field(letter) if b"CgGQuVw".contains(letter)))
            {
                fail!(NOT_IMPLEMENTED, "Function {} does not support %{}", call.name, char::from(*letter));
            }
            let to = DataType::DateTime(Some(zone)).nullable_if(nullable);
            let unreadable =
                |bytes: &[u8]| text::cannot_parse(ErrorCode::CANNOT_PARSE_DATETIME, bytes, "a time of that pattern");
            let read =
                move |bytes: &[u8]| parse(&pattern, bytes, zone).map(Value::from).ok_or_else(|| unreadable(bytes));
            Ok(reading(Cast::parsing_with(&to, lenient, read), to))
        });
        let best_effort = move |to: DataType, zone| {
            let (result, ty) = (to.nullable_if(nullable), to);
            reading(Cast::parsing_with(&result, lenient, move |bytes| parse_time(&ty, bytes, zone)), result)
        };
        all.add(&format!("parseDateTimeBestEffort{suffix}"), move |call| {
            call.expect_some(&[DataType::is_string, DataType::is_string], 1)?;
            Ok(best_effort(DataType::DateTime(call.named_zone(1)?), call.zone))
        });
        all.add(&format!("parseDateTime64BestEffort{suffix}"), move |call| {
            let given = call.expect_some(&[DataType::is_string, DataType::is_integer, DataType::is_string], 2)?;
            let ty: DataType = format!("DateTime64({})", if given > 1 { call.integer(1)? } else { 3 }).parse()?;
            Ok(best_effort(ty.in_zone(call.named_zone(2)?), call.zone))
        });
    }
}

enum Piece {
    Byte(u8),
    /// The letter after a `%`.
    Field(u8),
}

fn pieces(pattern: &[u8]) -> Result<Vec<Piece>> {
    let (mut all, mut bytes) = (Vec::new(), pattern.iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next()) {
            None | Some(Some(b'%')) => all.push(Piece::Byte(byte)),
            Some(Some(b'n')) => all.push(Piece::Byte(b'\n')),
            Some(Some(b't')) => all.push(Piece::Byte(b'\t')),
            Some(Some(b'D')) => all.extend(pieces(b"%m/%d/%y")?),
            Some(Some(b'F')) => all.extend(pieces(b"%Y-%m-%d")?),
            Some(Some(b'r')) => all.extend(pieces(b"%I:%i %p")?),
            Some(Some(b'R')) => all.extend(pieces(b"%H:%i")?),
            Some(Some(b'T')) => all.extend(pieces(b"%H:%i:%S")?),
            Some(Some(letter)) if b"abcCdefgGhHiIjklmMpQsSuVwWyYz".contains(&letter) => all.push(Piece::Field(letter)),
            Some(other) => {
                fail!(NOT_IMPLEMENTED, "A time's pattern cannot have %{}", char::from(other.unwrap_or(b' ')))
            }
        }
    }
    Ok(all)
}

fn format(call: &Call) -> Result<Kernel> {
    call.expect_some(&[|ty| ty.is_date_or_time() || ty.is_integer(), DataType::is_string, DataType::is_string], 1)?;
    let ty = if call.ty(0).is_integer() { DataType::DateTime(None) } else { call.ty(0).clone() };
    let (clock, stretches) = (Clock::of(call, 2)?, stretches(&pieces(call.bytes(1)?)?));
    let run = move |args: &[Datum], rows| {
        let (first, last) = range_of(&DataType::Int64);
        crate::headroom::check_column(stretches.len() * rows * 2 * size_of::<u128>())?;
        let times = match *args[0].array.data_type() == u32::ARROW {
            true => clock.map_days(&args[0], |day, second| (day as i32, second)),
            false => clock.map(&args[0], |local, _| {
                let local = local.clamp(first, last);
                (local.div_euclid(SECONDS_PER_DAY) as i32, local.rem_euclid(SECONDS_PER_DAY) as u32)
            }),
        };
        let column = |stretch: &Stretch| match stretch {
            Stretch::Fixed { text, pairs } => filled_in(text, pairs, &times),
            Stretch::Field(b'f') => {
                let (ticks, per_second) = (ticks_of(&args[0]), clock.ticks_per_second);
                build_strings(rows, |row, out| {
                    text::write_padded(ticks[row].rem_euclid(per_second) * 1_000_000 / per_second, 6, out);
                    Ok(())
                })
            }
            Stretch::Field(b'z') => {
                let offsets = clock.map(&args[0], |_, offset| offset);
                build_strings(rows, |row, out| {
                    let minutes = offsets[row].unsigned_abs() / 60;
                    out.push(if offsets[row] < 0 { b'-' } else { b'+' });
                    text::write_padded(minutes / 60 * 100 + minutes % 60, 4, out);
                    Ok(())
                })
            }
            Stretch::Field(letter) => build_strings(rows, |row, out| {
                write_field(*letter, date_of(times[row].0.into()), times[row].1, out);
                Ok(())
            }),
        };
        match <[_; 1]>::try_from(stretches.iter().map(column).collect::<Result<Vec<_>>>()?) {
            Ok([only]) => Ok(only),
            Err(columns) => {
                let columns = Vec::from_iter(columns.iter().map(|column| column.as_binary_view()));
                build_strings(rows, |row, out| {
                    columns.iter().for_each(|column| append_row(out, column, row));
                    Ok(())
                })
            }
        }
    };
    Ok(Kernel::new(DataType::String, run).takes([ty]))
}

enum Stretch {
    /// Text in which some places take a pair of digits of `YYYYMMDD00hhmmss`.
    Fixed {
        text: Vec<u8>,
        pairs: Vec<(usize, usize)>,
    },
    Field(u8),
}

/// `times` are days and their seconds.
fn filled_in(text: &[u8], pairs: &[(usize, usize)], times: &[(i32, u32)]) -> Result<ArrayRef> {
    crate::headroom::check_column(text.len() * times.len())?;
    let digits = |&(day, second): &(i32, u32)| [text::date_digits(day.into()), text::time_digits(second)];
    let (digits, mut all) = (Vec::from_iter(times.iter().map(digits)), text.repeat(times.len() + VIEW_PADDING));
    all.truncate(text.len() * times.len());
    for &(place, pair) in pairs {
        for (row, digits) in all.chunks_exact_mut(text.len()).zip(&digits) {
            row[place..place + 2].copy_from_slice(&digits.as_flattened()[2 * pair..][..2]);
        }
    }
    strings_of(all, &vec![text.len() as u32; times.len()])
}

fn stretches(pattern: &[Piece]) -> Vec<Stretch> {
    let mut all = Vec::new();
    for piece in pattern {
        let (byte, own): (Option<u8>, &[usize]) = match *piece {
            Piece::Byte(byte) => (Some(byte), &[]),
            Piece::Field(b'Y') => (None, &[0, 1]),
            Piece::Field(b'C') => (None, &[0]),
            Piece::Field(b'y') => (None, &[1]),
            Piece::Field(b'c' | b'm') => (None, &[2]),
            Piece::Field(b'd') => (None, &[3]),
            Piece::Field(b'H' | b'k') => (None, &[5]),
            Piece::Field(b'i') => (None, &[6]),
            Piece::Field(b's' | b'S') => (None, &[7]),
            Piece::Field(letter) => {
                all.push(Stretch::Field(letter));
                continue;
            }
        };
        if !matches!(all.last(), Some(Stretch::Fixed { .. })) {
            all.push(Stretch::Fixed { text: Vec::new(), pairs: Vec::new() });
        }
        if let Some(Stretch::Fixed { text, pairs }) = all.last_mut() {
            text.extend(byte);
            for &pair in own {
                pairs.push((text.len(), pair));
                text.extend(b"00");
            }
        }
    }
    all
}

/// `second` is of the day.
fn write_field(letter: u8, date: NaiveDate, second: u32, out: &mut Vec<u8>) {
    let weekday = || date.weekday().num_days_from_monday();
    let (number, width) = match letter {
        b'a' => return out.extend(&WEEKDAY_NAMES[weekday() as usize].as_bytes()[..3]),
        b'W' => return out.extend(WEEKDAY_NAMES[weekday() as usize].as_bytes()),
        b'b' => return out.extend(&MONTH_NAMES[date.month0() as usize].as_bytes()[..3]),
        b'M' => return out.extend(MONTH_NAMES[date.month0() as usize].as_bytes()),
        b'p' => return out.extend(if second < 12 * 3600 { b"AM" } else { b"PM" }),
        b'G' => (date.iso_week().year().unsigned_abs(), 4),
        b'g' => (date.iso_week().year().unsigned_abs() % 100, 2),
        b'Q' => (date.quarter(), 1),
        b'V' => (date.iso_week().week(), 2),
        b'j' => (date.ordinal(), 3),
        b'e' => (date.day(), 1),
        b'u' => (weekday() + 1, 1),
        b'w' => ((weekday() + 1) % 7, 1),
        _ => ((second / 3600 + 11) % 12 + 1, 2),
    };
    text::write_padded(number, width, out);
}

fn number(rest: &mut &[u8], fewest: usize, most: usize) -> Option<u32> {
    let length = rest.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
    text::parse_integer(rest.split_off(..length).filter(|_| length >= fewest)?).ok()
}

/// Which of `names`, from 1, the text goes on with. Only the first `letters` of each are expected.
fn name(rest: &mut &[u8], names: &[&str], letters: usize) -> Option<u32> {
    names.iter().zip(1..).find_map(|(name, place)| {
        let name = &name.as_bytes()[..name.len().min(letters)];
        rest.get(..name.len())?.eq_ignore_ascii_case(name).then(|| rest.split_off(..name.len()).map(|_| place))?
    })
}

fn parse(pattern: &[Piece], mut bytes: &[u8], zone: TimeZone) -> Option<u32> {
    let rest = &mut bytes;
    let (mut year, mut month, mut day, mut ordinal, mut offset) = (None, None, None, None, None);
    let (mut hour, mut minute, mut second, mut of_half_day, mut afternoon) = (0, 0, 0, false, false);
    for piece in pattern {
        match *piece {
            Piece::Byte(byte) => drop(rest.split_off_first().filter(|next| **next == byte)?),
            Piece::Field(b'a') => drop(name(rest, &WEEKDAY_NAMES, 3)?),
            Piece::Field(b'W') => drop(name(rest, &WEEKDAY_NAMES, usize::MAX)?),
            Piece::Field(b'b') => month = Some(name(rest, &MONTH_NAMES, 3)?),
            Piece::Field(b'M') => month = Some(name(rest, &MONTH_NAMES, usize::MAX)?),
            Piece::Field(b'p') => afternoon = name(rest, &["AM", "PM"], 2)? == 2,
            Piece::Field(b'Y') => year = Some(number(rest, 4, 4)?),
            Piece::Field(b'y') => {
                year = Some(number(rest, 2, 2).map(|year| year + if year >= 70 { 1900 } else { 2000 })?)
            }
            Piece::Field(letter @ (b'c' | b'm')) => month = Some(number(rest, 1 + usize::from(letter == b'm'), 2)?),
            Piece::Field(b'j') => ordinal = Some(number(rest, 3, 3)?),
            Piece::Field(b'd') => day = Some(number(rest, 2, 2)?),
            Piece::Field(b'e') => {
                *rest = rest.strip_prefix(b" ").unwrap_or(rest);
                day = Some(number(rest, 1, 2)?);
            }
            Piece::Field(letter @ (b'H' | b'k' | b'h' | b'I' | b'l')) => {
                of_half_day = !matches!(letter, b'H' | b'k');
                let hours = if of_half_day { 1..=12 } else { 0..=23 };
                hour = number(rest, if matches!(letter, b'k' | b'l') { 1 } else { 2 }, 2)
                    .filter(|hour| hours.contains(hour))?;
            }
            Piece::Field(b'i') => minute = number(rest, 2, 2).filter(|&minute| minute < 60)?,
            Piece::Field(b'f') => drop(number(rest, 6, 6)?),
            Piece::Field(b'z') => {
                let sign = if name(rest, &["+", "-"], 1)? == 1 { 1 } else { -1 };
                offset = Some(sign * i64::from(number(rest, 2, 2)? * 3600 + number(rest, 2, 2)? * 60));
            }
            Piece::Field(_) => second = number(rest, 2, 2).filter(|&second| second < 60)?,
        }
    }
    let has_date = month.or(day).or(ordinal).is_some();
    let year = Some(year.unwrap_or(if has_date { 2000 } else { 1970 }) as i32)
        .filter(|year| rest.is_empty() && *year >= 1970)?;
    let day = match ordinal {
        Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal)?.to_epoch_days().into(),
        None => day_number(year, month.unwrap_or(1), day.unwrap_or(1))?,
    };
    let hour = if of_half_day { hour % 12 + 12 * u32::from(afternoon) } else { hour };
    let local = day * SECONDS_PER_DAY + i64::from(hour * 3600 + minute * 60 + second);
    offset.map_or_else(|| zone.to_utc(local), |offset| local - offset).try_into().ok()
}
