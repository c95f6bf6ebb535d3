//! Calendar fields, buckets of time, and times as text.

use chrono::{Datelike, NaiveDate};
use pando_types::time::{SECONDS_PER_DAY, date_of, day_number};
use pando_types::{DataType, IntervalUnit, Result, TimeZone, fail, text};

use crate::columns::{self, Datum, Number};
use crate::dispatch;
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

/// 1970-01-05.
const FIRST_MONDAY: i64 = 4;

pub(super) fn register(all: &mut Registry) {
    use DataType::{Date, UInt8, UInt16, UInt32, UInt64};
    all.add("toYear year", calendar(UInt16, true, |date| date.year().into()));
    all.add("toQuarter quarter", calendar(UInt8, false, |date| date.quarter().into()));
    all.add("toMonth month", calendar(UInt8, false, |date| date.month().into()));
    all.add("toDayOfYear dayofyear", calendar(UInt16, false, |date| date.ordinal().into()));
    all.add("toDayOfMonth day dayofmonth", calendar(UInt8, false, |date| date.day().into()));
    all.add("toDayOfWeek dayofweek", calendar(UInt8, false, |date| date.weekday().number_from_monday().into()));
    all.add("toISOWeek", calendar(UInt8, false, |date| date.iso_week().week().into()));
    all.add("toISOYear", calendar(UInt16, true, |date| date.iso_week().year().into()));
    all.add("toYYYYMM", calendar(UInt32, true, |date| digits_of(date) / 100));
    all.add("toYYYYMMDD", calendar(UInt32, true, digits_of));
    all.add(
        "toLastDayOfMonth last_day",
        calendar(Date, true, |date| {
            i64::from(date.to_epoch_days()) + i64::from(date.num_days_in_month()) - i64::from(date.day())
        }),
    );
    all.add("toHour hour", clock(UInt8, |local| local.rem_euclid(SECONDS_PER_DAY) / 3600));
    all.add("toMinute minute", clock(UInt8, |local| local.rem_euclid(3600) / 60));
    all.add("toSecond second", clock(UInt8, |local| local.rem_euclid(60)));
    all.add(
        "toYYYYMMDDhhmmss",
        clock(UInt64, |local| {
            let second = local.rem_euclid(SECONDS_PER_DAY);
            digits_of(date_of(local.div_euclid(SECONDS_PER_DAY))) * 1_000_000
                + second / 3600 * 10_000
                + second / 60 % 60 * 100
                + second % 60
        }),
    );
    for (name, unit, count) in [
        ("toStartOfYear", IntervalUnit::Year, 1),
        ("toStartOfQuarter", IntervalUnit::Quarter, 1),
        ("toStartOfMonth", IntervalUnit::Month, 1),
        ("toMonday", IntervalUnit::Week, 1),
        ("toStartOfDay", IntervalUnit::Day, 1),
        ("toStartOfHour", IntervalUnit::Hour, 1),
        ("toStartOfFifteenMinutes", IntervalUnit::Minute, 15),
        ("toStartOfTenMinutes", IntervalUnit::Minute, 10),
        ("toStartOfFiveMinutes toStartOfFiveMinute", IntervalUnit::Minute, 5),
        ("toStartOfMinute", IntervalUnit::Minute, 1),
    ] {
        all.add(name, move |call| {
            call.expect_some(&[DataType::is_date_or_time, DataType::is_string], 1)?;
            bucket(call, 0, call.named_zone(1)?, unit, count)
        });
    }
    all.add("toStartOfInterval", |call| {
        call.expect_some(&[DataType::is_date_or_time, crate::kernel::any, DataType::is_string], 1)?;
        let DataType::Interval(unit) = call.ty(1) else { return Err(call.illegal()) };
        bucket(call, 0, call.named_zone(2)?, *unit, call.integer(1)?)
    });
    all.add("dateTrunc date_trunc", |call| {
        call.expect_some(&[DataType::is_string, DataType::is_date_or_time, DataType::is_string], 1)?;
        bucket(call, 1, call.named_zone(2)?, unit_named(call.text(0)?)?, 1)
    });
    all.add("toStartOfWeek", |call| {
        let given = call.expect_some(&[DataType::is_date_or_time, DataType::is_integer, DataType::is_string], 2)?;
        let first = FIRST_MONDAY - i64::from(given == 1 || call.integer(1)? % 2 == 0);
        let clock = Clock::new(call.ty(0), call.named_zone(2)?.unwrap_or(call.zone));
        clock.by_day(0, Date, move |day| day - (day - first).rem_euclid(7))
    });
    all.add("formatDateTime", |call| {
        call.expect_some(&[DataType::is_date_or_time, DataType::is_string, DataType::is_string], 1)?;
        format_date_time(Clock::new(call.ty(0), call.named_zone(2)?.unwrap_or(call.zone)), call.text(1)?)
    });
}

pub(super) fn unit_named(name: &str) -> Result<IntervalUnit> {
    IntervalUnit::named(name).ok_or_else(|| pando_types::error!(BAD_ARGUMENTS, "'{name}' is not a unit of time"))
}

fn digits_of(date: NaiveDate) -> i64 {
    i64::from(date.year()) * 10_000 + i64::from(date.month() * 100 + date.day())
}

/// Reads any date or time type as seconds since 1970 on the clocks of one zone.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub zone: TimeZone,
    pub is_date: bool,
    pub ticks_per_second: i64,
}

impl Clock {
    pub fn new(ty: &DataType, zone: TimeZone) -> Self {
        Self { zone, is_date: ty.is_date(), ticks_per_second: 10i64.pow(ty.scale().into()) }
    }

    /// Calls `f` with each row's local seconds and its UTC offset.
    pub fn map<U>(self, times: &Datum, f: impl Fn(i64, i64) -> U) -> Vec<U> {
        dispatch!(times.array.data_type(), [UInt16 u16, Int32 i32, UInt32 u32, Int64 i64], T => {
            #[allow(clippy::useless_conversion, reason = "one of the types is i64 already")]
            let (times, widen) = (T::slice(&times.array), |time: T| i64::from(time));
            match self {
                Self { is_date: true, .. } => columns::map(times, |day| f(widen(day) * SECONDS_PER_DAY, 0)),
                Self { ticks_per_second: 1, .. } if self.zone.is_utc() => columns::map(times, |time| f(widen(time), 0)),
                _ => times.iter().map(|&time| {
                    let utc = widen(time).div_euclid(self.ticks_per_second);
                    let local = self.zone.to_local(utc);
                    f(local, local - utc)
                }).collect(),
            }
        })
    }

    /// A function of the day of the argument at `index`. Rows tend to share a few days, so each is worked out once.
    fn by_day(self, index: usize, result: DataType, f: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Result<Kernel> {
        let run = move |args: &[Datum], rows| {
            let days = self.map(&args[index], |local, _| local.div_euclid(SECONDS_PER_DAY) as i32);
            let (first, last) =
                days.iter().fold((i32::MAX, i32::MIN), |(first, last), &day| (first.min(day), last.max(day)));
            if last.abs_diff(first) as usize > rows {
                return Ok(i64::array(days.into_iter().map(|day| f(day.into())).collect()));
            }
            let answers: Vec<_> = (first..=last).map(|day| f(day.into())).collect();
            Ok(i64::array(columns::map(&days, |day| answers[(day - first) as usize])))
        };
        held_as(Kernel::new(DataType::Int64, run), result)
    }
}

/// Narrows a kernel's `Int64` results to the width of `result`, without reading any meaning into them.
pub(super) fn held_as(kernel: Kernel, result: DataType) -> Result<Kernel> {
    let width = DataType::integer(result.to_arrow().is_signed_integer(), result.width().unwrap_or(8));
    Ok(Kernel { result, ..kernel.cast_to(&width, TimeZone::UTC)? })
}

/// Whether no result of a bucket or calendar field can wrap around, which would break its order.
fn stays_in_range(ty: &DataType) -> bool {
    matches!(ty, DataType::Date | DataType::DateTime(_))
}

fn calendar(result: DataType, rising: bool, field: fn(NaiveDate) -> i64) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect_some(&[DataType::is_date_or_time, DataType::is_string], 1)?;
        let clock = Clock::new(call.ty(0), call.named_zone(1)?.unwrap_or(call.zone));
        let rising = rising && result != DataType::Date;
        Ok(clock.by_day(0, result.clone(), move |day| field(date_of(day)))?.rising(rising))
    }
}

fn clock(
    result: DataType,
    field: impl Fn(i64) -> i64 + Copy + Send + Sync + 'static,
) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect_some(&[DataType::is_date_or_time, DataType::is_string], 1)?;
        let clock = Clock::new(call.ty(0), call.named_zone(1)?.unwrap_or(call.zone));
        let run = move |args: &[Datum], _| Ok(i64::array(clock.map(&args[0], |local, _| field(local))));
        held_as(Kernel::new(DataType::Int64, run), result.clone())
    }
}

/// The start of the span of `count` units that holds the argument at `index`.
fn bucket(call: &Call, index: usize, named: Option<TimeZone>, unit: IntervalUnit, count: i64) -> Result<Kernel> {
    if !(1..=i32::MAX.into()).contains(&count) {
        fail!(ARGUMENT_OUT_OF_BOUND, "The interval of function {} must be positive", call.name);
    }
    let (ty, time) = (call.ty(index), DataType::DateTime(named));
    let clock = Clock::new(ty, named.unwrap_or(call.zone));
    let months = |months: i64, origin: i64| {
        clock.by_day(index, DataType::Date, move |day| {
            let month = i64::from(date_of(day).year()) * 12 + i64::from(date_of(day).month0());
            let start = month - (month - origin).rem_euclid(months);
            day_number(start.div_euclid(12) as i32, start.rem_euclid(12) as u32 + 1, 1).unwrap_or(0).max(0)
        })
    };
    let seconds = |seconds: i64, within_day: bool| {
        let start = move |local: i64, offset: i64| {
            let counted = if within_day {
                local.rem_euclid(SECONDS_PER_DAY)
            } else if seconds <= 900 {
                local
            } else {
                local - offset
            };
            (local - offset - counted.rem_euclid(seconds)).max(0) as u32
        };
        // The usual sizes are spelled out so that their divisions are by constants.
        let run = move |args: &[Datum], _| {
            Ok(u32::array(match seconds {
                3600 if within_day => {
                    clock.map(&args[index], |local, offset| (local - offset - local.rem_euclid(3600)).max(0) as u32)
                }
                60 => clock.map(&args[index], |local, offset| (local - offset - local.rem_euclid(60)).max(0) as u32),
                _ => clock.map(&args[index], start),
            }))
        };
        if ty.is_date() { Err(call.illegal()) } else { Ok(Kernel::new(time.clone(), run)) }
    };
    let kernel = match unit {
        IntervalUnit::Year => months(12 * count, 0),
        IntervalUnit::Quarter => months(3 * count, 1900 * 12),
        IntervalUnit::Month => months(count, 1900 * 12),
        IntervalUnit::Week => {
            clock.by_day(index, DataType::Date, move |day| (day - (day - FIRST_MONDAY).rem_euclid(7 * count)).max(0))
        }
        IntervalUnit::Day => clock.by_day(index, time.clone(), move |day| {
            clock.zone.start_of_day(day - day.rem_euclid(count)).clamp(0, u32::MAX.into())
        }),
        IntervalUnit::Hour => seconds(3600 * count, true),
        IntervalUnit::Minute => seconds(60 * count, false),
        IntervalUnit::Second => seconds(count, false),
        _ => fail!(NOT_IMPLEMENTED, "Function {} does not support intervals shorter than a second", call.name),
    };
    // A span of several hours that holds a change of clocks can start earlier than the one before it.
    Ok(kernel?.rising(index == 0 && stays_in_range(ty) && (count == 1 || clock.zone.is_utc())))
}

fn format_date_time(clock: Clock, pattern: &str) -> Result<Kernel> {
    let mut pieces = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match (letter, (letter == '%').then(|| letters.next()).flatten()) {
            (
                '%',
                Some(same @ ('a' | 'b' | 'C' | 'd' | 'D' | 'e' | 'F' | 'g' | 'G' | 'H' | 'I' | 'j' | 'm' | 'n' | 'p')),
            )
            | ('%', Some(same @ ('R' | 'S' | 't' | 'T' | 'u' | 'V' | 'w' | 'y' | 'Y' | '%'))) => {
                pieces.extend(['%', same])
            }
            ('%', Some(mysql)) if let Some(at) = "iMWshckl".find(mysql) => {
                pieces.push_str(["%M", "%B", "%A", "%S", "%I", "%m", "%H", "%I"][at]);
            }
            ('%', other) => fail!(NOT_IMPLEMENTED, "formatDateTime does not support %{}", other.unwrap_or(' ')),
            _ => pieces.push(letter),
        }
    }
    let items = chrono::format::StrftimeItems::new(&pieces).parse_to_owned().unwrap_or_default();
    Ok(Kernel::new(DataType::String, move |args, rows| {
        let locals = clock.map(&args[0], |local, _| local);
        columns::build_strings(rows, |row, out| {
            match chrono::DateTime::from_timestamp(locals[row], 0) {
                Some(time) => out.extend(time.naive_utc().format_with_items(items.iter()).to_string().bytes()),
                None => text::write_integer(locals[row], out),
            }
            Ok(())
        })
    }))
}
