//! Rounding dates and times down to the start of a span.

use chrono::Datelike;
use pando_types::time::{SECONDS_PER_DAY, date_of, day_number};
use pando_types::{DataType, IntervalUnit, Result, TimeZone, fail};

use super::clock::{Clock, Step, month_number, unit_named};
use super::dates::{clock_and_mode, start_of_week};
use crate::cast::range_of;
use crate::columns::{Datum, Number};
use crate::divisor::Divisor;
use crate::kernel::{Call, Kernel, any};
use crate::registry::Registry;

/// 1970-01-05.
const FIRST_MONDAY: i64 = 4;

pub(super) fn register(all: &mut Registry) {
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
            let zone = call.named_zone(1)?;
            let result = if unit > IntervalUnit::Day { DataType::Date } else { DataType::DateTime(zone) };
            Bucket { call, index: 0, zone, result }.of(unit, count)
        });
    }
    all.add("toStartOfSecond", |call| {
        call.expect_some(&[|ty| matches!(ty, DataType::DateTime64 { .. }), DataType::is_string], 1)?;
        let zone = call.named_zone(1)?;
        Bucket { call, index: 0, zone, result: call.ty(0).in_zone(zone) }.of(IntervalUnit::Second, 1)
    });
    all.add("toStartOfWeek", |call| {
        let (ty, clock, mode) = clock_and_mode(call)?;
        let start = move |day| start_of_week(day, mode & 1 == 1).clamp(0, u16::MAX.into());
        Ok(clock.by_day(0, DataType::Date, start).rising(ty == *call.ty(0)).takes([ty]))
    });
    all.add("toLastDayOfMonth last_day last_day_of_month", |call| {
        call.expect_some(&[DataType::is_date_or_time, DataType::is_string], 1)?;
        let last = |day| day + i64::from(date_of(day).num_days_in_month()) - i64::from(date_of(day).day());
        Ok(Clock::of(call, 1)?.by_day(0, DataType::Date, move |day| last(day).clamp(0, u16::MAX.into())).rising(true))
    });
    all.add("toStartOfInterval date_bin time_bucket", |call| {
        call.expect_some(&[DataType::is_date_or_time, any, DataType::is_string], 1)?;
        let (&DataType::Interval(unit), zone) = (call.ty(1), call.named_zone(2)?) else { return Err(call.illegal()) };
        let result = match (call.ty(0), unit.into()) {
            (&DataType::DateTime64 { scale, .. }, Step::Ticks(digits)) => {
                DataType::DateTime64 { scale: scale.max(digits), zone }
            }
            (ty, _) => ty.in_zone(zone),
        };
        Bucket { call, index: 0, zone, result }.of(unit, call.integer(1)?)
    });
    all.add("dateTrunc date_trunc", |call| {
        call.expect_some(&[DataType::is_string, DataType::is_date_or_time, DataType::is_string], 1)?;
        let (unit, zone) = (unit_named(call.text(0)?)?, call.named_zone(2)?);
        let result = match (matches!(call.ty(1), DataType::Date | DataType::DateTime(_)), unit.into()) {
            (true, _) if unit > IntervalUnit::Day => DataType::Date,
            (false, _) if unit > IntervalUnit::Day => DataType::Date32,
            (true, _) => DataType::DateTime(zone),
            (false, Step::Ticks(scale)) => DataType::DateTime64 { scale, zone },
            (false, _) => DataType::DateTime64 { scale: 0, zone },
        };
        Bucket { call, index: 1, zone, result }.of(unit, 1)
    });
}

struct Bucket<'a> {
    call: &'a Call<'a>,
    /// Which argument is rounded.
    index: usize,
    zone: Option<TimeZone>,
    /// A start that this type cannot hold becomes its nearest value.
    result: DataType,
}

impl Bucket<'_> {
    fn of(self, unit: IntervalUnit, count: i64) -> Result<Kernel> {
        if !(1..=i32::MAX.into()).contains(&count) {
            fail!(ARGUMENT_OUT_OF_BOUND, "The interval of function {} must be positive", self.call.name);
        }
        let ty = self.call.ty(self.index);
        let clock = Clock::new(ty, self.zone.unwrap_or(self.call.zone));
        let kernel = match unit.into() {
            Step::Months(size) => self.of_days(clock, move |day| {
                let (month, origin) = (month_number(day), if size == 12 { 0 } else { 1900 * 12 });
                let start = month - (month - origin).rem_euclid(size * count);
                day_number(start.div_euclid(12) as i32, start.rem_euclid(12) as u32 + 1, 1).unwrap_or(i32::MIN.into())
            }),
            Step::Days(size) => {
                let origin = if size == 7 { FIRST_MONDAY } else { 0 };
                self.of_days(clock, move |day| day - (day - origin).rem_euclid(size * count))
            }
            Step::Seconds(size) if ty.is_time() => self.of_seconds(clock, size, count),
            Step::Ticks(digits) if matches!(ty, DataType::DateTime64 { .. }) => {
                let scale = ty.scale().max(digits);
                let (span, dropped) =
                    (count * 10i64.pow((scale - digits).into()), 10i64.pow((scale - self.result.scale()).into()));
                let start = move |ticks: i64| ticks.wrapping_sub(ticks.rem_euclid(span)) / dropped;
                let mut takes = vec![DataType::String; self.index];
                takes.push(DataType::DateTime64 { scale, zone: None });
                let index = self.index;
                let run =
                    move |args: &[Datum], _| Ok(i64::array(crate::columns::map(i64::slice(&args[index].array), start)));
                Kernel::new(self.result.clone(), run).takes(takes)
            }
            _ => return Err(self.call.illegal()),
        };
        // Where clocks go back, a span of several hours can start earlier than the one before it.
        Ok(kernel.rising(self.index == 0 && (count == 1 || unit != IntervalUnit::Hour || clock.zone.is_utc())))
    }

    /// Turns a day or a second into the result's own number.
    fn held(&self) -> impl Fn(i64) -> i64 + Copy + use<> {
        let ((first, last), ticks) = (range_of(&self.result), 10i64.pow(self.result.scale().into()));
        move |start| start.clamp(first, last).saturating_mul(ticks)
    }

    fn of_days(&self, clock: Clock, first_day: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Kernel {
        let (held, is_date) = (self.held(), self.result.is_date());
        clock.by_day(self.index, self.result.clone(), move |day| {
            held(if is_date { first_day(day) } else { clock.zone.start_of_day(first_day(day)) })
        })
    }

    /// Hours are counted from local midnight, and minutes from 1970. As in ClickHouse, so are seconds, except in a zone
    /// that has been a fraction of an hour from UTC.
    fn of_seconds(&self, clock: Clock, size: i64, count: i64) -> Kernel {
        let (index, held, span) = (self.index, self.held(), size * count);
        let mut samples = (0..u32::MAX.into()).step_by(120 * SECONDS_PER_DAY as usize);
        let from_midnight = size == 1
            && span % 60 != 0
            && 900 % span != 0
            && samples.any(|utc| (clock.zone.to_local(utc) - utc) % 3600 != 0);
        let counted = move |local: i64, offset: i64| match size {
            3600 => local.rem_euclid(SECONDS_PER_DAY),
            _ if from_midnight => local - offset - clock.zone.start_of_day(local.div_euclid(SECONDS_PER_DAY)),
            _ if 900 % span == 0 => local,
            _ => local - offset,
        };
        if matches!(self.result, DataType::DateTime(_)) && (span == 60 || span == 3600 && size == 3600) {
            // The usual sizes are spelled out so that their divisions are by constants.
            let narrow = |start: i64| start.clamp(0, u32::MAX.into()) as u32;
            return Kernel::new(self.result.clone(), move |args, _| {
                Ok(u32::array(match span {
                    60 => clock.map(&args[index], |local, offset| narrow(local - offset - local.rem_euclid(60))),
                    _ => clock.map(&args[index], |local, offset| narrow(local - offset - local.rem_euclid(3600))),
                }))
            });
        }
        if size != 3600
            && !from_midnight
            && [self.call.ty(index), &self.result].iter().all(|ty| matches!(ty, DataType::DateTime(_)))
            && (clock.zone.is_utc() || 900 % span != 0)
            && let Ok(span @ 2..) = u32::try_from(span)
        {
            let by = Divisor::new(span.into());
            let start = move |time: u32| by.narrow(time) * span;
            return Kernel::new(self.result.clone(), move |args, _| {
                Ok(u32::array(crate::columns::map(u32::slice(&args[index].array), start)))
            });
        }
        let start = move |local: i64, offset: i64| {
            let passed = counted(local, offset).rem_euclid(span);
            // Clocks may have changed since a span of several hours began.
            held(if size == 3600 && count > 1 {
                clock.zone.first_instant(local - passed)
            } else {
                local - offset - passed
            })
        };
        Kernel::new(DataType::Int64, move |args, _| Ok(i64::array(clock.map(&args[index], start))))
            .held_as(self.result.clone())
    }
}
