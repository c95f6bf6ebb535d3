//! Moving dates and times by intervals, and measuring between them.

use chrono::{Datelike, Months};
use pando_types::time::{SECONDS_PER_DAY, date_of};
use pando_types::{DataType, IntervalUnit, Result};

use super::dates::{Clock, held_as, unit_named};
use crate::columns::{Datum, Number, map_pairs};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

/// How an interval is counted: months and days move the calendar, and the rest is elapsed time.
enum Step {
    Months(i64),
    Days(i64),
    Nanoseconds(i64),
}

const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

fn step_of(unit: IntervalUnit) -> Step {
    match unit {
        IntervalUnit::Year => Step::Months(12),
        IntervalUnit::Quarter => Step::Months(3),
        IntervalUnit::Month => Step::Months(1),
        IntervalUnit::Week => Step::Days(7),
        IntervalUnit::Day => Step::Days(1),
        IntervalUnit::Hour => Step::Nanoseconds(3600 * NANOSECONDS_PER_SECOND),
        IntervalUnit::Minute => Step::Nanoseconds(60 * NANOSECONDS_PER_SECOND),
        IntervalUnit::Second => Step::Nanoseconds(NANOSECONDS_PER_SECOND),
        IntervalUnit::Millisecond => Step::Nanoseconds(1_000_000),
        IntervalUnit::Microsecond => Step::Nanoseconds(1000),
        IntervalUnit::Nanosecond => Step::Nanoseconds(1),
    }
}

pub(super) fn register(all: &mut Registry) {
    for unit in IntervalUnit::ALL {
        all.add(&format!("toInterval{unit:?}"), move |call| {
            call.expect(&[|ty| ty.is_number() || ty.is_string()])?;
            Ok(Kernel::identity(DataType::Interval(unit)).takes([DataType::Int64]))
        });
        for (verb, sign) in [("add", 1), ("subtract", -1)] {
            all.add(&format!("{verb}{unit:?}s"), move |call| {
                call.expect(&[DataType::is_date_or_time, DataType::is_number])?;
                shift(call, 0, unit, sign)
            });
        }
    }
    all.add("dateDiff date_diff timestampDiff", date_diff);
}

/// `+` and `-` where one side is a date or a time.
pub(super) fn operator(call: &Call, subtract: bool) -> Result<Kernel> {
    use DataType as T;
    let time = usize::from(!call.ty(0).is_date_or_time());
    let unit = match (call.ty(time), call.ty(1 - time)) {
        _ if subtract && time == 1 => return Err(call.illegal()),
        (T::Date | T::Date32, T::Date | T::Date32) | (T::DateTime(_), T::DateTime(_)) if subtract => {
            return Ok(Kernel::binary(T::Int32, i32::wrapping_sub).takes([T::Int32, T::Int32]));
        }
        (_, T::Interval(unit)) => *unit,
        (date, amount) if amount.is_integer() && date.is_date() => IntervalUnit::Day,
        (_, amount) if amount.is_integer() => IntervalUnit::Second,
        _ => return Err(call.illegal()),
    };
    shift(call, time, unit, if subtract { -1 } else { 1 })
}

/// Moves the argument at `time` by the other one.
fn shift(call: &Call, time: usize, unit: IntervalUnit, sign: i64) -> Result<Kernel> {
    let (from, step) = (call.ty(time), step_of(unit));
    let result = match (from, &step) {
        (_, &Step::Nanoseconds(size)) if size < NANOSECONDS_PER_SECOND => {
            DataType::DateTime64 { scale: from.scale().max(9 - size.ilog10() as u8), zone: from.zone() }
        }
        (DataType::Date, Step::Nanoseconds(_)) => DataType::DateTime(None),
        (DataType::Date32, Step::Nanoseconds(_)) => DataType::DateTime64 { scale: 3, zone: None },
        _ => from.clone(),
    };
    let Clock { zone, is_date, ticks_per_second } = Clock::new(&result, from.zone().unwrap_or(call.zone));
    let on_calendar = move |ticks: i64, move_day: &dyn Fn(i64) -> i64| {
        if is_date {
            return move_day(ticks);
        }
        let local = zone.to_local(ticks.div_euclid(ticks_per_second));
        let moved = move_day(local.div_euclid(SECONDS_PER_DAY))
            .wrapping_mul(SECONDS_PER_DAY)
            .wrapping_add(local.rem_euclid(SECONDS_PER_DAY));
        zone.to_utc(moved).wrapping_mul(ticks_per_second).wrapping_add(ticks.rem_euclid(ticks_per_second))
    };
    let moved = move |ticks: i64, amount: i64| match step {
        Step::Months(size) => on_calendar(ticks, &|day| add_months(day, amount.wrapping_mul(size * sign))),
        Step::Days(size) => on_calendar(ticks, &|day| day.wrapping_add(amount.wrapping_mul(size * sign))),
        Step::Nanoseconds(size) => {
            ticks.wrapping_add(amount.wrapping_mul(sign * size / (NANOSECONDS_PER_SECOND / ticks_per_second)))
        }
    };
    let widen = crate::Cast::new(
        &DataType::integer(result.to_arrow().is_signed_integer(), result.width().unwrap_or(8)),
        &DataType::Int64,
        zone,
    )?;
    let run = move |args: &[Datum], _| {
        Ok(i64::array(map_pairs(&widen.apply_to_datum(&args[time])?, &args[1 - time], &moved)))
    };
    let mut takes = [result.clone(), DataType::Int64];
    takes.rotate_left(time);
    held_as(Kernel::new(DataType::Int64, run).takes(takes), result)
}

/// Keeps the day of the month, or takes the last day of a month that is too short for it.
fn add_months(day: i64, months: i64) -> i64 {
    let (date, span) = (date_of(day), Months::new(months.unsigned_abs().try_into().unwrap_or(u32::MAX)));
    let moved = if months < 0 { date.checked_sub_months(span) } else { date.checked_add_months(span) };
    moved.map_or(day, |date| date.to_epoch_days().into())
}

/// How many boundaries of a unit lie between two times.
fn date_diff(call: &Call) -> Result<Kernel> {
    call.expect_some(
        &[DataType::is_string, DataType::is_date_or_time, DataType::is_date_or_time, DataType::is_string],
        1,
    )?;
    let step = step_of(unit_named(call.text(0)?)?);
    let named = (call.arguments.len() == 4).then(|| call.named_zone(3)).transpose()?.flatten();
    if let Step::Nanoseconds(size @ ..NANOSECONDS_PER_SECOND) = step {
        let ticks = DataType::DateTime64 { scale: 9 - size.ilog10() as u8, zone: named };
        let run = |args: &[Datum], _| Ok(i64::array(map_pairs(&args[2], &args[1], i64::wrapping_sub)));
        return Ok(Kernel::new(DataType::Int64, run).takes([DataType::String, ticks.clone(), ticks]));
    }
    let clocks = [1, 2].map(|index| Clock::new(call.ty(index), named.or(call.ty(index).zone()).unwrap_or(call.zone)));
    let units_since_1970 = move |clock: Clock, local: i64, offset: i64| {
        let day = local.div_euclid(SECONDS_PER_DAY);
        match step {
            Step::Months(size) => {
                (i64::from(date_of(day).year()) * 12 + i64::from(date_of(day).month0())).div_euclid(size)
            }
            // Weeks begin on Monday, and 1970 began on a Thursday.
            Step::Days(size) => (day + 3).div_euclid(size),
            Step::Nanoseconds(size) => {
                let utc = if clock.is_date { clock.zone.start_of_day(day) } else { local - offset };
                // Some zones' hours begin in the middle of UTC's.
                let seconds = size / NANOSECONDS_PER_SECOND;
                (utc + (local - utc).rem_euclid(seconds)).div_euclid(seconds)
            }
        }
    };
    Ok(Kernel::new(DataType::Int64, move |args, _| {
        let [start, end] = [0, 1].map(|side| {
            let (clock, times) = (clocks[side], &args[side + 1]);
            Datum {
                array: i64::array(clock.map(times, |local, offset| units_since_1970(clock, local, offset))),
                constant: times.constant,
            }
        });
        Ok(i64::array(map_pairs(&end, &start, i64::wrapping_sub)))
    }))
}
