//! Moving dates and times by intervals, and measuring between them.

use chrono::Datelike;
use pando_types::time::{CALENDAR_DAYS, SECONDS_PER_DAY, date_of};
use pando_types::{DataType, IntervalUnit, Result};

use super::clock::{
    ByDay, Clock, NANOSECONDS_PER_SECOND, Step, first_day_of, month_bounds, month_number, ticks_of, unit_named,
};
use super::dates::start_of_week;
use crate::columns::{Datum, Number, map_pairs};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    all.add("dateDiff date_diff timestampDiff timestamp_diff", |call| measure(call, true));
    all.add("age", |call| measure(call, false));
    for (verb, sign) in [("add", 1), ("subtract", -1)] {
        for unit in IntervalUnit::ALL {
            all.add(&format!("{verb}{unit:?}s"), move |call| {
                call.expect_some(&[is_moved, |ty| ty.is_integer() || ty.is_float(), DataType::is_string], 1)?;
                shift(call, 0, unit, sign)
            });
        }
    }
    for unit in IntervalUnit::ALL {
        all.add(&format!("toInterval{unit:?}"), move |call| {
            call.expect(&[|ty| ty.is_number() || ty.is_string()])?;
            Ok(Kernel::identity(DataType::Interval(unit)).takes([DataType::Int64]))
        });
    }
}

fn is_moved(ty: &DataType) -> bool {
    ty.is_date_or_time() || *ty == DataType::String
}

pub(super) fn is_operation(call: &Call) -> bool {
    call.types().any(DataType::is_date_or_time)
        || call.types().any(is_moved) && call.types().any(|ty| matches!(ty, DataType::Interval(_)))
}

/// `+` and `-` where one side is a date or a time.
pub(super) fn operator(call: &Call, subtract: bool) -> Result<Kernel> {
    use DataType as T;
    let time = usize::from(!is_moved(call.ty(0)));
    let unit = match (call.ty(time), call.ty(1 - time)) {
        _ if subtract && time == 1 => return Err(call.illegal()),
        (T::Date, T::Date) | (T::Date32, T::Date32) | (T::DateTime(_), T::DateTime(_)) if subtract => {
            return Ok(Kernel::binary(T::Int32, i32::wrapping_sub).takes([T::Int32, T::Int32]));
        }
        (a, b) if subtract && a.is_time() && b.is_time() => {
            let seconds = T::Decimal { precision: 18, scale: a.scale().max(b.scale()) };
            return Ok(Kernel::binary(seconds.clone(), i64::wrapping_sub).takes([seconds.clone(), seconds]));
        }
        (_, T::Interval(unit)) => *unit,
        (moved, amount) if amount.is_integer() || amount.is_float() => {
            if moved.is_date() {
                IntervalUnit::Day
            } else {
                IntervalUnit::Second
            }
        }
        _ => return Err(call.illegal()),
    };
    shift(call, time, unit, if subtract { -1 } else { 1 })
}

/// Moves the argument at `time` by the other one.
fn shift(call: &Call, time: usize, unit: IntervalUnit, sign: i64) -> Result<Kernel> {
    let (from, step, named) = (call.ty(time), Step::from(unit), call.named_zone(2)?);
    let result = match (from, step) {
        (DataType::Date | DataType::Date32, Step::Ticks(_)) => return Err(call.illegal()),
        (DataType::String, Step::Ticks(digits)) => DataType::DateTime64 { scale: digits.max(3), zone: named },
        (_, Step::Ticks(digits)) => DataType::DateTime64 { scale: from.scale().max(digits), zone: named },
        (DataType::Date, Step::Seconds(_)) => DataType::DateTime(named),
        (DataType::Date32, Step::Seconds(_)) | (DataType::String, _) => DataType::DateTime64 { scale: 3, zone: named },
        _ => from.in_zone(named),
    };
    let Clock { zone, is_date, ticks_per_second } = Clock::new(&result, named.unwrap_or(call.zone));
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
    let ticks_per_unit = match step {
        Step::Days(size) if is_date => Some(size),
        Step::Days(size) if zone.is_utc() => Some(size * SECONDS_PER_DAY * ticks_per_second),
        Step::Seconds(size) => Some(size * ticks_per_second),
        Step::Ticks(digits) => Some(ticks_per_second / 10i64.pow(digits.into())),
        Step::Months(_) | Step::Days(_) => None,
    };
    let split_days = ByDay::default();
    // As in ClickHouse, months stop at 1970 in a type that cannot go further back, while smaller units wrap around.
    let earliest = if matches!(result, DataType::Date | DataType::DateTime(_)) { 0 } else { i64::MIN };
    let run = move |args: &[Datum], _| {
        let (times, amounts): (Datum, _) = (i64::array(ticks_of(&args[time])).into(), &args[1 - time]);
        Ok(i64::array(match (ticks_per_unit, step) {
            (Some(size), _) => {
                map_pairs(&times, amounts, |ticks: i64, n: i64| ticks.wrapping_add(n.wrapping_mul(size * sign)))
            }
            (None, Step::Months(size)) if is_date => {
                let (first, last) = CALENDAR_DAYS.into_inner();
                let dates = split_days.map(i64::slice(&times.array), |day| month_and_day(day.clamp(first, last)));
                map_pairs(&i32::array(dates).into(), amounts, |date, n: i64| {
                    add_months(date, n.wrapping_mul(size * sign)).max(earliest)
                })
            }
            (None, Step::Months(size)) => map_pairs(&times, amounts, |ticks, n: i64| {
                on_calendar(ticks, &|day| add_months(month_and_day(day), n.wrapping_mul(size * sign))).max(earliest)
            }),
            (None, _) => {
                let size = if unit == IntervalUnit::Week { 7 * sign } else { sign };
                map_pairs(&times, amounts, |ticks, n: i64| {
                    on_calendar(ticks, &|day| day.wrapping_add(n.wrapping_mul(size)))
                })
            }
        }))
    };
    let mut takes = [result.clone(), DataType::Int64];
    takes.rotate_left(time);
    Ok(Kernel::new(DataType::Int64, run).takes(takes).held_as(result))
}

/// The months since the year 0, and in the low five bits, the days since the first of the month.
fn month_and_day(day: i64) -> i32 {
    // A time at either end of the calendar can be a day beyond it in its zone.
    let day = day.clamp(CALENDAR_DAYS.start() - 1, CALENDAR_DAYS.end() + 1);
    let month = month_number(day);
    (month << 5 | (day - first_day_of(month))) as i32
}

/// Keeps the day of the month, or takes the last day of a month that is too short for it.
#[inline(always)]
fn add_months(month_and_day: i32, months: i64) -> i64 {
    let (first, last) = CALENDAR_DAYS.into_inner();
    let moved = i64::from(month_and_day >> 5) + months.clamp(i32::MIN.into(), i32::MAX.into());
    let (start, next) = month_bounds(moved);
    (start + i64::from(month_and_day & 31)).min(next - 1).clamp(first, last)
}

#[derive(Clone, Copy)]
struct Moment {
    local: i64,
    utc: i64,
    nanosecond: i64,
}

impl Moment {
    fn day(self) -> i64 {
        self.local.div_euclid(SECONDS_PER_DAY)
    }

    fn nanoseconds(self, seconds: i64) -> i128 {
        i128::from(seconds) * i128::from(NANOSECONDS_PER_SECOND) + i128::from(self.nanosecond)
    }
}

fn moments(clock: Clock, times: &Datum, needs_utc: bool) -> Vec<Moment> {
    let mut moments = clock.map(times, |local, offset| Moment { local, utc: local - offset, nanosecond: 0 });
    if clock.is_date && needs_utc {
        moments.iter_mut().for_each(|moment| moment.utc = clock.zone.start_of_day(moment.day()));
    }
    if clock.ticks_per_second > 1 {
        for (moment, ticks) in moments.iter_mut().zip(ticks_of(times)) {
            moment.nanosecond =
                ticks.rem_euclid(clock.ticks_per_second) * (NANOSECONDS_PER_SECOND / clock.ticks_per_second);
        }
    }
    moments
}

fn measure(call: &Call, counts_boundaries: bool) -> Result<Kernel> {
    call.expect_some(
        &[DataType::is_string, DataType::is_date_or_time, DataType::is_date_or_time, DataType::is_string],
        1,
    )?;
    let step = Step::from(unit_named(call.text(0)?)?);
    let named = (call.arguments.len() == 4).then(|| call.named_zone(3)).transpose()?.flatten();
    let clocks = [1, 2].map(|index| Clock::new(call.ty(index), named.or(call.ty(index).zone()).unwrap_or(call.zone)));
    Ok(Kernel::new(DataType::Int64, move |args, rows| {
        if counts_boundaries && matches!(step, Step::Days(1)) {
            let [starts, ends] = [0, 1].map(|side| i64::array(clocks[side].days(&args[side + 1])).into());
            return Ok(i64::array(map_pairs(&ends, &starts, i64::wrapping_sub)));
        }
        let between = if counts_boundaries { boundaries_between } else { whole_units_between };
        let needs_utc = matches!(step, Step::Seconds(_) | Step::Ticks(_));
        let [starts, ends] = [0, 1].map(|side| moments(clocks[side], &args[side + 1], needs_utc));
        Ok(i64::array(
            (0..rows).map(|row| between(step, starts[args[1].position(row)], ends[args[2].position(row)])).collect(),
        ))
    }))
}

fn boundaries_between(step: Step, start: Moment, end: Moment) -> i64 {
    let units_since_1970 = |moment: Moment| match step {
        Step::Months(size) => month_number(moment.day()).div_euclid(size),
        Step::Days(1) => moment.day(),
        // ClickHouse rounds toward 1970 here, so it counts the two weeks around that New Year as one.
        Step::Days(_) => (start_of_week(moment.day(), true) + 7) / 7,
        // Some zones' hours begin in the middle of UTC's.
        Step::Seconds(size) => (moment.utc + (moment.local - moment.utc).rem_euclid(size)).div_euclid(size),
        Step::Ticks(digits) => moment.nanoseconds(moment.utc).div_euclid(10i128.pow(9 - u32::from(digits))) as i64,
    };
    units_since_1970(end).wrapping_sub(units_since_1970(start))
}

fn whole_units_between(step: Step, start: Moment, end: Moment) -> i64 {
    let second = i128::from(NANOSECONDS_PER_SECOND);
    let elapsed = end.nanoseconds(end.utc) - start.nanoseconds(start.utc);
    let shown = end.nanoseconds(end.local) - start.nanoseconds(start.local);
    match step {
        Step::Months(_) if shown < 0 => -whole_units_between(step, end, start),
        Step::Months(size) => {
            let within = |moment: Moment| {
                (date_of(moment.day()).day(), moment.local.rem_euclid(SECONDS_PER_DAY), moment.nanosecond)
            };
            (month_number(end.day()) - month_number(start.day()) - i64::from(within(end) < within(start))) / size
        }
        Step::Days(size) => (shown / (second * i128::from(size * SECONDS_PER_DAY))) as i64,
        Step::Seconds(size) => (elapsed / (second * i128::from(size))) as i64,
        Step::Ticks(digits) => (elapsed / 10i128.pow(9 - u32::from(digits))) as i64,
    }
}
