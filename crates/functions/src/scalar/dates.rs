//! The fields of dates and times, and making them from fields.

use chrono::{Datelike, NaiveDate};
use pando_types::time::{SECONDS_PER_DAY, date_of, day_number, rolled_day_number};
use pando_types::{DataType, Result};

use super::clock::{Clock, ticks_of};
use crate::cast::range_of;
use crate::columns::{Datum, Number, map};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    use DataType::{UInt8, UInt16, UInt32, UInt64};
    all.add_bound(
        "constant arguments",
        &["now current_timestamp localtimestamp", "now64", "today current_date curdate", "yesterday"],
    );
    all.add("toYear year", calendar(UInt16, true, |date| date.year().into()));
    all.add("toQuarter quarter", calendar(UInt8, false, |date| date.quarter().into()));
    all.add("toMonth month", calendar(UInt8, false, |date| date.month().into()));
    all.add("toDayOfYear dayofyear day_of_year", calendar(UInt16, false, |date| date.ordinal().into()));
    all.add("toDayOfMonth day dayofmonth day_of_month", calendar(UInt8, false, |date| date.day().into()));
    all.add("toDayOfWeek dayofweek day_of_week", with_mode(day_of_week));
    all.add("toWeek week", with_mode(week));
    all.add("toISOWeek week_of_year", calendar(UInt8, false, |date| date.iso_week().week().into()));
    all.add("toISOYear year_of_week", calendar(UInt16, true, |date| date.iso_week().year().max(0).into()));
    all.add("toYYYYMM", calendar(UInt32, true, |date| digits_of(date) / 100));
    all.add("toYYYYMMDD", calendar(UInt32, true, digits_of));
    all.add("toHour hour", time_of_day(|second| second / 3600));
    all.add("toMinute minute", time_of_day(|second| second / 60 % 60));
    all.add("toSecond second", time_of_day(|second| second % 60));
    all.add("toMillisecond millisecond", |call| {
        call.expect_some(&[DataType::is_time, DataType::is_string], 1)?;
        let per_second = Clock::of(call, 1)?.ticks_per_second;
        let millisecond = move |ticks: i64| (ticks.rem_euclid(per_second) * 1000 / per_second) as u16;
        Ok(Kernel::new(UInt16, move |args, _| Ok(u16::array(map(&ticks_of(&args[0]), millisecond)))))
    });
    all.add("toYYYYMMDDhhmmss", |call| {
        call.expect_some(&[DataType::is_date_or_time, DataType::is_string], 1)?;
        let digits = |local: i64, _| {
            let (date, second) =
                (digits_of(date_of(local.div_euclid(SECONDS_PER_DAY))), local.rem_euclid(SECONDS_PER_DAY));
            (date * 1_000_000 + second / 3600 * 10_000 + second / 60 % 60 * 100 + second % 60) as u64
        };
        let clock = Clock::of(call, 1)?;
        Ok(Kernel::new(UInt64, move |args, _| Ok(u64::array(clock.map(&args[0], digits)))))
    });
    all.add("makeDate", |call| {
        let given = call.expect_some(&[DataType::is_number as fn(&DataType) -> bool; 3], 1)?;
        Ok(from_fields(DataType::Date, given, move |[year, month, day, ..]| {
            let day = match given {
                3 => rolled_day_number(year, month, day),
                _ => {
                    rolled_day_number(year, 1, 1).filter(|_| (1..=366).contains(&month)).map(|first| first + month - 1)
                }
            };
            day.filter(|&day| year >= 1970 && u16::try_from(day).is_ok()).unwrap_or(0)
        }))
    });
    all.add("makeDateTime", |call| {
        call.count(6..=7)?;
        if !call.types().take(6).all(DataType::is_number) {
            return Err(call.illegal());
        }
        let result = DataType::DateTime(call.named_zone(6)?);
        let (zone, (first, last)) = (result.zone().unwrap_or(call.zone), range_of(&result));
        Ok(from_fields(result, 6, move |[year, month, day, hour, minute, second]| {
            let is_time = [hour, minute, second].iter().all(|field| (0..100).contains(field));
            let local = |day| day * SECONDS_PER_DAY + hour * 3600 + minute * 60 + second;
            let day = rolled_day_number(year.min(9999), month, day).filter(|_| is_time);
            day.map_or(first, |day| zone.to_utc(local(day)).clamp(first, last))
        }))
    });
}

fn digits_of(date: NaiveDate) -> i64 {
    i64::from(date.year()) * 10_000 + i64::from(date.month() * 100 + date.day())
}

fn calendar(result: DataType, rising: bool, field: fn(NaiveDate) -> i64) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect_some(&[DataType::is_date_or_time, DataType::is_string], 1)?;
        Ok(Clock::of(call, 1)?.by_day(0, result.clone(), move |day| field(date_of(day))).rising(rising))
    }
}

fn time_of_day(field: impl Fn(u32) -> u32 + Copy + Send + Sync + 'static) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect_some(&[DataType::is_time, DataType::is_string], 1)?;
        let (clock, read) = (Clock::of(call, 1)?, move |_, second| field(second) as u8);
        Ok(Kernel::new(DataType::UInt8, move |args, _| Ok(u8::array(clock.map_days(&args[0], read)))))
    }
}

/// For the functions that take a date, a time or its text, a mode and a zone: the first's type, its clock and the mode.
pub(super) fn clock_and_mode(call: &Call) -> Result<(DataType, Clock, i64)> {
    let given = call.expect_some(
        &[|ty| ty.is_date_or_time() || *ty == DataType::String, DataType::is_unsigned, DataType::is_string],
        2,
    )?;
    let zone = call.named_zone(2)?;
    let ty = if call.ty(0).is_string() { DataType::DateTime64 { scale: 3, zone } } else { call.ty(0).clone() };
    let clock = Clock::new(&ty, zone.unwrap_or(call.zone));
    Ok((ty, clock, if given > 1 { call.integer(1)? } else { 0 }))
}

fn with_mode(field: fn(i64, i64) -> i64) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        let (ty, clock, mode) = clock_and_mode(call)?;
        Ok(clock.by_day(0, DataType::UInt8, move |day| field(day, mode)).takes([ty]))
    }
}

/// The first day of the week that holds `day`. 1970 began on a Thursday.
pub(super) fn start_of_week(day: i64, from_monday: bool) -> i64 {
    day - (day + if from_monday { 3 } else { 4 }).rem_euclid(7)
}

/// Modes 0 and 1 count from Monday, and 2 and 3 from Sunday. Modes 1 and 2 count from 0.
fn day_of_week(day: i64, mode: i64) -> i64 {
    day - start_of_week(day, mode & 2 == 0) + i64::from(matches!(mode & 3, 0 | 3))
}

/// MySQL's modes 0 to 7, and 8 and 9, in which the first week is the one that holds 1 January.
fn week(day: i64, mode: i64) -> i64 {
    let (from_monday, from_one, from_new_year) = (mode & 1 == 1, mode & 2 == 2, mode & 8 == 8);
    let first_week = |year: i32| {
        // The day of January that the first week holds: 7 if it must be whole, and 4 if most of it is enough.
        let held = if from_new_year {
            1
        } else if (mode & 4 == 4) == from_monday {
            7
        } else {
            4
        };
        start_of_week(day_number(year, 1, held).unwrap_or(day), from_monday)
    };
    let year = date_of(day).year();
    let start = match from_one || from_new_year {
        true => [year + 1, year, year - 1].into_iter().map(first_week).find(|&start| start <= day).unwrap_or(day),
        false => first_week(year),
    };
    (day - start).div_euclid(7) + 1
}

fn from_fields(result: DataType, count: usize, make: impl Fn([i64; 6]) -> i64 + Send + Sync + 'static) -> Kernel {
    let run = move |args: &[Datum], rows| {
        let fields: Vec<_> = args[..count].iter().map(Datum::numbers::<f64>).collect();
        let row = |row| make(std::array::from_fn(|index| fields.get(index).map_or(0, |field| field(row) as i64)));
        Ok(i64::array((0..rows).map(row).collect()))
    };
    Kernel::new(DataType::Int64, run).takes(vec![DataType::Float64; count]).held_as(result)
}
