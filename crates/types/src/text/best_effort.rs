//! Reads a time in any of the common spellings: ISO 8601, RFC 822, day first, month names, Unix times.

use chrono::Datelike;

use crate::TimeZone;
use crate::time::{MONTH_NAMES, SECONDS_PER_DAY, WEEKDAY_NAMES, date_of, day_number};

/// Seconds since 1970 and nanoseconds, or `None` if `text` is no time. Without a year, it is the latest such time
/// that is not after `now`.
pub fn parse_best_effort(text: &[u8], zone: TimeZone, now: impl FnOnce() -> i64) -> Option<(i64, u32)> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    while let Some(&next) = reader.rest.first() {
        let digits = reader.digits();
        if let Some(unix_time) = reader.unix_time(digits) {
            return reader.rest.is_empty().then_some(unix_time);
        }
        match next {
            b'0'..=b'9' => reader.numbers(digits)?,
            _ if reader.eat(b",") => reader.has_comma = true,
            _ if reader.eat(b" ") => {}
            _ if reader.eat(b".") => reader.nanoseconds = reader.time.and(Some(nanoseconds(reader.digits())))?,
            _ if reader.eat(b"+-") => reader.offset(next == b'-')?,
            _ => reader.word()?,
        }
    }
    reader.finish(zone, now)
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a [u8],
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    /// The hour, minute and second.
    time: Option<[u32; 3]>,
    /// An hour that stands alone, as in `3 May 2020 5 pm`.
    lone_hour: u32,
    nanoseconds: u32,
    offset: Option<i64>,
    afternoon: Option<bool>,
    has_comma: bool,
}

fn number(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'))
}

fn nanoseconds(fraction: &[u8]) -> u32 {
    let kept = &fraction[..fraction.len().min(9)];
    number(kept) * 10u32.pow(9 - kept.len() as u32)
}

fn pairs(digits: &[u8]) -> [u32; 3] {
    [0, 2, 4].map(|at| digits.get(at..at + 2).map_or(0, number))
}

/// Fills a field, unless it was given before.
fn set<T>(field: &mut Option<T>, value: T) -> Option<()> {
    field.replace(value).is_none().then_some(())
}

/// The place in `names`, from 1, of the one that begins as `word` does.
fn named(names: &[&str], word: &[u8]) -> Option<u32> {
    let start = word.get(..3)?;
    names.iter().position(|name| name.as_bytes()[..3].eq_ignore_ascii_case(start)).map(|at| at as u32 + 1)
}

impl<'a> Reader<'a> {
    fn take(&mut self, accept: fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| accept(byte)).count());
        taken
    }

    fn digits(&mut self) -> &'a [u8] {
        self.take(u8::is_ascii_digit)
    }

    fn short_number(&mut self) -> Option<u32> {
        Some(self.digits()).filter(|digits| matches!(digits.len(), 1 | 2)).map(number)
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        self.rest.first().is_some_and(|byte| any_of.contains(byte)) && self.rest.split_off_first().is_some()
    }

    fn unix_time(&mut self, digits: &[u8]) -> Option<(i64, u32)> {
        if !matches!(digits.len(), 9 | 10 | 13 | 16 | 19) || self.year.is_some() || self.time.is_some() {
            return None;
        }
        let (seconds, fraction) = digits.split_at(digits.len().min(10));
        let fraction = if fraction.is_empty() && self.eat(b".") { self.digits() } else { fraction };
        Some((super::parse_integer(seconds).ok()?, nanoseconds(fraction)))
    }

    /// What a run of digits begins, told by its length.
    fn numbers(&mut self, digits: &[u8]) -> Option<()> {
        match digits.len() {
            6 if self.year.is_some() || self.month.is_some() => set(&mut self.time, pairs(digits)),
            6 | 8 | 14 => {
                let [month, day, _] = pairs(&digits[4..]);
                (self.month, self.day) = (Some(month), (digits.len() > 6).then_some(day));
                self.time = self.time.or((digits.len() == 14).then(|| pairs(&digits[8..])));
                set(&mut self.year, number(&digits[..4]))
            }
            4 if self.year.is_some() => set(&mut self.time, pairs(digits)),
            4 => self.year_first(number(digits)),
            1 | 2 if self.eat(b":") => {
                let minute = self.short_number()?;
                let second = if self.eat(b":") { self.short_number()? } else { 0 };
                set(&mut self.time, [number(digits), minute, second])
            }
            1 | 2 if self.day.is_some() => {
                self.lone_hour = number(digits);
                Some(())
            }
            1 | 2 => self.day_first(number(digits)),
            _ => None,
        }
    }

    fn year_first(&mut self, year: u32) -> Option<()> {
        self.year = Some(year);
        let &[separator, b'0'..=b'9', ..] = self.rest else { return Some(()) };
        if self.month.is_none() && self.eat(&[separator]) {
            self.month = Some(self.short_number()?);
            if self.day.is_none() && self.eat(&[separator]) {
                self.day = Some(self.short_number()?);
            }
        }
        Some(())
    }

    fn day_first(&mut self, day: u32) -> Option<()> {
        self.day = Some(day);
        if !self.eat(b"/.-") {
            let ordinals = [b"st", b"nd", b"rd", b"th"];
            let is_ordinal =
                self.rest.get(..2).is_some_and(|ending| ordinals.iter().any(|one| one.eq_ignore_ascii_case(ending)));
            self.rest = &self.rest[if is_ordinal { 2 } else { 0 }..];
            return Some(());
        }
        let month = self.short_number().or_else(|| named(&MONTH_NAMES, self.take(u8::is_ascii_alphabetic)))?;
        let (month, day) = if month > 12 { (day, month) } else { (month, day) };
        self.day = Some(day);
        set(&mut self.month, month)?;
        if !self.eat(b"/.-") {
            return Some(());
        }
        let year = match self.digits() {
            digits @ [_, _, _, _] => number(digits),
            digits @ [_, _] => number(digits) + if number(digits) >= 70 { 1900 } else { 2000 },
            _ => return None,
        };
        set(&mut self.year, year)
    }

    fn offset(&mut self, negative: bool) -> Option<()> {
        let digits = self.digits();
        let (hours, minutes) = match digits.len() {
            length @ (4 | 6) if (negative || length == 6) && self.time.is_none() && self.day.is_some() => {
                return set(&mut self.time, pairs(digits));
            }
            3 | 4 => (number(digits) / 100, number(digits) % 100),
            1 | 2 => (number(digits), if self.eat(b":") { self.short_number()? } else { 0 }),
            _ => return None,
        };
        self.offset = Some(i64::from(hours * 3600 + minutes * 60) * if negative { -1 } else { 1 });
        Some(())
    }

    fn word(&mut self) -> Option<()> {
        let word = self.take(u8::is_ascii_alphabetic);
        match word.to_ascii_uppercase().as_slice() {
            b"T" => {}
            b"Z" | b"UTC" | b"GMT" => self.offset = Some(0),
            b"MSK" => self.offset = Some(3 * 3600),
            b"MSD" => self.offset = Some(4 * 3600),
            [half @ (b'A' | b'P'), b'M'] => self.afternoon = Some(*half == b'P'),
            _ if named(&WEEKDAY_NAMES, word).is_some() => drop(self.eat(b",")),
            _ => self.month = Some(named(&MONTH_NAMES, word)?),
        }
        Some(())
    }

    fn finish(self, zone: TimeZone, now: impl FnOnce() -> i64) -> Option<(i64, u32)> {
        let date = [self.year, self.month, self.day].map(|field| field.filter(|&number| number > 0));
        if self.has_comma && date.contains(&None) {
            return None;
        }
        if date == [None; 3] && self.time.is_none() {
            return None;
        }
        let [hour, minute, second] = self.time.unwrap_or([self.lone_hour, 0, 0]);
        let hour = match self.afternoon {
            Some(true) if hour < 12 => hour + 12,
            Some(false) if hour == 12 => 0,
            _ => hour,
        };
        let in_year = |year: i32| {
            let day = day_number(year, date[1].unwrap_or(1), date[2].unwrap_or(1))?;
            let local = day * SECONDS_PER_DAY + i64::from(hour * 3600 + minute * 60 + second);
            Some((self.offset.map_or_else(|| zone.to_utc(local), |offset| local - offset), self.nanoseconds))
        };
        if let Some(year) = date[0] {
            return in_year(year as i32);
        }
        let today = zone.to_local(now()) / SECONDS_PER_DAY;
        let is_ahead = (date[1].unwrap_or(1), date[2].unwrap_or(1)) > (date_of(today).month(), date_of(today).day());
        in_year(date_of(today).year() - i32::from(is_ahead))
    }
}
