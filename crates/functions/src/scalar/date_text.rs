//! Writing and reading times by MySQL's patterns, such as `%Y-%m-%d %H:%i:%s`, and reading them by best effort.

use chrono::{Datelike, NaiveDate};
use pando_types::time::{
    CALENDAR_DAYS, MONTH_NAMES, SECONDS_PER_DAY, WEEKDAY_NAMES, date_of, day_number, year_month_day,
};
use pando_types::{DataType, ErrorCode, Result, TimeZone, Value, fail, text};

use super::clock::{Clock, ticks_of};
use super::conversion::{FAILURES, reading};
use crate::Cast;
use crate::cast::parse_time;
use crate::columns::{Datum, build_strings};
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
    let (clock, pattern) = (Clock::of(call, 2)?, pieces(call.bytes(1)?)?);
    let template = Template::of(&pattern);
    let run = move |args: &[Datum], rows| {
        let (times, ticks) = (clock.map(&args[0], |local, offset| (local, offset)), ticks_of(&args[0]));
        build_strings(rows, |row, out| {
            let ((local, offset), per_second) = (times[row], clock.ticks_per_second);
            if let Some(template) =
                template.as_ref().filter(|_| CALENDAR_DAYS.contains(&local.div_euclid(SECONDS_PER_DAY)))
            {
                template.fill(local, out);
                return Ok(());
            }
            let time = Written {
                date: date_of(local.div_euclid(SECONDS_PER_DAY)),
                second: local.rem_euclid(SECONDS_PER_DAY) as u32,
                microsecond: (ticks[row].rem_euclid(per_second) * 1_000_000 / per_second) as u32,
                offset,
            };
            pattern.iter().for_each(|piece| match *piece {
                Piece::Byte(byte) => out.push(byte),
                Piece::Field(letter) => time.write(letter, out),
            });
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).takes([ty]))
}

/// A short pattern whose fields are all pairs of digits of `YYYYMMDDhhmmss`, so that each has a fixed place.
struct Template {
    text: [u8; 32],
    length: usize,
    /// Each pair's place in the text, and which pair it is.
    pairs: Vec<(usize, usize)>,
}

impl Template {
    fn of(pattern: &[Piece]) -> Option<Self> {
        let (mut text, mut pairs) = (Vec::new(), Vec::new());
        for piece in pattern {
            let own = match *piece {
                Piece::Byte(byte) => {
                    text.push(byte);
                    continue;
                }
                Piece::Field(b'Y') => 0..2,
                Piece::Field(letter) => b"CymdHiS".iter().position(|&own| own == letter).map(|pair| pair..pair + 1)?,
            };
            for pair in own {
                pairs.push((text.len(), pair));
                text.extend(b"00");
            }
        }
        let length = text.len();
        text.resize(32, 0);
        (length <= text.len()).then(|| Some(Self { text: *text.as_array()?, length, pairs }))?
    }

    #[inline]
    fn fill(&self, local: i64, out: &mut Vec<u8>) {
        let (year, month, day) = year_month_day(local.div_euclid(SECONDS_PER_DAY));
        let (second, start) = (local.rem_euclid(SECONDS_PER_DAY) as u32, out.len());
        let numbers = [year / 100, year % 100, month, day, second / 3600, second / 60 % 60, second % 60];
        out.extend_from_slice(&self.text);
        let text = &mut out[start..];
        for &(place, pair) in &self.pairs {
            text[place..place + 2]
                .copy_from_slice(&[numbers[pair] / 10, numbers[pair] % 10].map(|digit| b'0' + digit as u8));
        }
        out.truncate(start + self.length);
    }
}

struct Written {
    date: NaiveDate,
    /// Of the day.
    second: u32,
    microsecond: u32,
    offset: i64,
}

impl Written {
    #[inline(always)]
    fn write(&self, letter: u8, out: &mut Vec<u8>) {
        let Self { date, second, .. } = *self;
        let (year, weekday) = (date.year().unsigned_abs(), || date.weekday().num_days_from_monday());
        let (number, width) = match letter {
            b'a' => return out.extend(&WEEKDAY_NAMES[weekday() as usize].as_bytes()[..3]),
            b'W' => return out.extend(WEEKDAY_NAMES[weekday() as usize].as_bytes()),
            b'b' => return out.extend(&MONTH_NAMES[date.month0() as usize].as_bytes()[..3]),
            b'M' => return out.extend(MONTH_NAMES[date.month0() as usize].as_bytes()),
            b'p' => return out.extend(if second < 12 * 3600 { b"AM" } else { b"PM" }),
            b'z' => {
                out.push(if self.offset < 0 { b'-' } else { b'+' });
                let minutes = self.offset.unsigned_abs() as u32 / 60;
                (minutes / 60 * 100 + minutes % 60, 4)
            }
            b'Y' => (year, 4),
            b'C' => (year / 100, 2),
            b'y' => (year % 100, 2),
            b'G' => (date.iso_week().year().unsigned_abs(), 4),
            b'g' => (date.iso_week().year().unsigned_abs() % 100, 2),
            b'Q' => (date.quarter(), 1),
            b'c' | b'm' => (date.month(), 2),
            b'V' => (date.iso_week().week(), 2),
            b'j' => (date.ordinal(), 3),
            b'd' => (date.day(), 2),
            b'e' => (date.day(), 1),
            b'u' => (weekday() + 1, 1),
            b'w' => ((weekday() + 1) % 7, 1),
            b'H' | b'k' => (second / 3600, 2),
            b'h' | b'I' | b'l' => ((second / 3600 + 11) % 12 + 1, 2),
            b'i' => (second / 60 % 60, 2),
            b'f' => (self.microsecond, 6),
            _ => (second % 60, 2),
        };
        let digit = |unit: u32| b'0' + (number / unit % 10) as u8;
        match (number, width) {
            (..100, 2) => out.extend_from_slice(&[digit(10), digit(1)]),
            (..10_000, 4) => out.extend_from_slice(&[digit(1000), digit(100), digit(10), digit(1)]),
            _ => text::write_padded(number, width, out),
        }
    }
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
