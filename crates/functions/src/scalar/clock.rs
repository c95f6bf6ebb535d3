//! Reads any date or time type as seconds since 1970 on the clocks of one zone.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::DataType as Arrow;
use num_traits::{AsPrimitive, Bounded};
use pando_types::kernels::bounds;
use pando_types::time::{CALENDAR_DAYS, SECONDS_PER_DAY};
use pando_types::{DataType, IntervalUnit, Result, TimeZone, error};

use crate::columns::{self, Datum, Number};
use crate::kernel::{Call, Kernel};
use crate::{dispatch, with_integer};

pub(super) const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub zone: TimeZone,
    pub is_date: bool,
    pub ticks_per_second: i64,
}

/// A column's numbers, whichever of the widths of dates and times they have.
pub(super) fn ticks_of(times: &Datum) -> Vec<i64> {
    dispatch!(times.array.data_type(), [UInt16 u16, Int32 i32, UInt32 u32, Int64 i64], T => {
        columns::map(T::slice(&times.array), i64::from)
    })
}

/// The answers of one function of a day. Rows tend to share a few days, so each is worked out once.
#[derive(Default)]
pub(super) struct ByDay<U>(Mutex<Arc<(i64, Vec<U>)>>);

impl<U: Copy> ByDay<U> {
    pub fn map<T: Copy + Ord + Bounded + Into<i64>>(&self, days: &[T], f: impl Fn(i64) -> U) -> Vec<U> {
        let [first, last] = <[T; 2]>::from(bounds(days)).map(T::into);
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = lock().clone();
        if first < known.0 || last >= known.0 + known.1.len() as i64 {
            if last.abs_diff(first) >= days.len() as u64 {
                return days.iter().map(|&day| f(day.into())).collect();
            }
            // The next rows will probably reach a little further.
            let margin = (last - first) / 8;
            known = Arc::new((first - margin, (first - margin..=last + margin).map(f).collect()));
            *lock() = known.clone();
        }
        let (first, answers) = (known.0, known.1.as_slice());
        days.iter().map(|&day| answers[(day.into() - first) as usize]).collect()
    }
}

/// Stands for the offset of a day on which it changes.
const UNSTEADY: i32 = i32::MIN;

thread_local! {
    /// For the zone that was last used, the offset of each UTC day.
    static STEADY_OFFSETS: RefCell<(TimeZone, ByDay<i32>)> = RefCell::default();
}

impl Clock {
    pub fn new(ty: &DataType, zone: TimeZone) -> Self {
        Self { zone, is_date: ty.is_date(), ticks_per_second: 10i64.pow(ty.scale().into()) }
    }

    /// For the first argument, in the zone that the optional argument at `zone_index` names, or else in its own.
    pub fn of(call: &Call, zone_index: usize) -> Result<Self> {
        Ok(Self::new(call.ty(0), call.named_zone(zone_index)?.unwrap_or(call.zone)))
    }

    /// Calls `f` with each row's local seconds and its UTC offset. A date is midnight, with no offset.
    pub fn map<U>(self, times: &Datum, f: impl Fn(i64, i64) -> U) -> Vec<U> {
        let seconds = self.seconds(times);
        if self.is_date || self.zone.is_utc() {
            return columns::map(&seconds, |local| f(local, 0));
        }
        let offsets = self.offsets(&seconds, &columns::map(&seconds, |utc| utc.div_euclid(SECONDS_PER_DAY)));
        columns::zip_map(&seconds, &offsets, |utc, offset| f(utc + i64::from(offset), offset.into()))
    }

    /// Calls `f` with each row's local day and second of the day.
    pub fn map_days<U>(self, times: &Datum, f: impl Fn(i64, u32) -> U) -> Vec<U> {
        const DAY: u32 = SECONDS_PER_DAY as u32;
        if *times.array.data_type() != u32::ARROW {
            return self
                .map(times, |local, _| f(local.div_euclid(SECONDS_PER_DAY), local.rem_euclid(SECONDS_PER_DAY) as u32));
        }
        // In 32 bits, dividing works on whole vectors.
        let times = u32::slice(&times.array);
        if self.zone.is_utc() {
            return columns::map(times, |time| f((time / DAY).into(), time % DAY));
        }
        let offsets = self.offsets(times, &columns::map(times, |time| time / DAY));
        columns::zip_map(times, &offsets, |time, offset| {
            let since_yesterday = (time % DAY + DAY).wrapping_add_signed(offset);
            f(i64::from(time / DAY + since_yesterday / DAY) - 1, since_yesterday % DAY)
        })
    }

    fn seconds(self, times: &Datum) -> Vec<i64> {
        match self {
            Self { is_date: true, .. } => columns::map(&ticks_of(times), |day| day * SECONDS_PER_DAY),
            Self { ticks_per_second: 1, .. } => ticks_of(times),
            Self { ticks_per_second: 1000, .. } => columns::map(&ticks_of(times), |ticks| ticks.div_euclid(1000)),
            _ => columns::map(&ticks_of(times), |ticks| ticks.div_euclid(self.ticks_per_second)),
        }
    }

    /// The UTC offset at each of these seconds, which lie in these UTC days.
    fn offsets<T: Copy + Ord + Bounded + Into<i64>>(self, seconds: &[T], days: &[T]) -> Vec<i32> {
        let offset_at = |utc: i64| (self.zone.to_local(utc) - utc) as i32;
        let mut offsets = STEADY_OFFSETS.with_borrow_mut(|(zone, offsets)| {
            if *zone != self.zone {
                (*zone, *offsets) = (self.zone, ByDay::default());
            }
            // A day that ends with the offset that it began with had no other.
            offsets.map(days, |day| {
                let [early, late] = [day, day + 1].map(|day| offset_at(day.saturating_mul(SECONDS_PER_DAY)));
                if early == late { early } else { UNSTEADY }
            })
        });
        for row in columns::test(&offsets, |offset| offset == UNSTEADY).set_indices() {
            offsets[row] = offset_at(seconds[row].into());
        }
        offsets
    }

    /// A function of the day of the argument at `index`.
    pub fn by_day(self, index: usize, result: DataType, f: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Kernel {
        self.by_boxed_day(index, result, Box::new(f))
    }

    fn by_boxed_day(self, index: usize, result: DataType, f: Box<dyn Fn(i64) -> i64 + Send + Sync>) -> Kernel {
        with_integer!(result.to_arrow(), U => {
            let known = ByDay::default();
            Kernel::new(result, move |args, _| {
                let (times, f) = (&args[index], |day| AsPrimitive::<U>::as_(f(day)));
                Ok(U::array(match times.array.data_type() {
                    Arrow::UInt16 => known.map(u16::slice(&times.array), f),
                    Arrow::UInt32 => known.map(&self.map_days(times, |day, _| day as i32), f),
                    _ => known.map(&self.days(times), f),
                }))
            })
        })
    }

    pub fn days(self, times: &Datum) -> Vec<i64> {
        if self.is_date { ticks_of(times) } else { self.map_days(times, |day, _| day) }
    }
}

/// How an interval is counted: months and days move the calendar, and the rest is elapsed time.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Months(i64),
    Days(i64),
    Seconds(i64),
    /// A fraction of a second with this many digits.
    Ticks(u8),
}

impl From<IntervalUnit> for Step {
    fn from(unit: IntervalUnit) -> Self {
        match unit {
            IntervalUnit::Year => Self::Months(12),
            IntervalUnit::Quarter => Self::Months(3),
            IntervalUnit::Month => Self::Months(1),
            IntervalUnit::Week => Self::Days(7),
            IntervalUnit::Day => Self::Days(1),
            IntervalUnit::Hour => Self::Seconds(3600),
            IntervalUnit::Minute => Self::Seconds(60),
            IntervalUnit::Second => Self::Seconds(1),
            IntervalUnit::Millisecond => Self::Ticks(3),
            IntervalUnit::Microsecond => Self::Ticks(6),
            IntervalUnit::Nanosecond => Self::Ticks(9),
        }
    }
}

pub(super) fn unit_named(name: &str) -> Result<IntervalUnit> {
    const SHORT: [&str; 11] = ["ns", "us u", "ms", "ss s", "mi n", "hh h", "dd d", "wk ww", "mm m", "qq q", "yy yyyy"];
    let short = || SHORT.iter().position(|names| names.split(' ').any(|one| one.eq_ignore_ascii_case(name)));
    let unit = IntervalUnit::named(name).or_else(|| Some(IntervalUnit::ALL[short()?]));
    unit.ok_or_else(|| error!(BAD_ARGUMENTS, "'{name}' is not a unit of time"))
}

/// The calendar repeats every 400 years.
const CYCLE_MONTHS: i64 = 4800;
const CYCLE_DAYS: i64 = 146_097;

/// The days of a cycle before each of its months, and before the next cycle.
static DAYS_BEFORE: [u32; CYCLE_MONTHS as usize + 1] = {
    let (mut days, mut month) = ([0; _], 0);
    while month < CYCLE_MONTHS as usize {
        let is_leap = month / 12 % 4 == 0 && (month / 12 % 100 != 0 || month < 12);
        days[month + 1] = days[month] + [31, 28 + is_leap as u32, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month % 12];
        month += 1;
    }
    days
};

/// The first day of a month that is counted from the year 0.
#[inline]
pub(super) fn first_day_of(month: i64) -> i64 {
    month_bounds(month).0
}

/// [`first_day_of`] a month, and of the next.
#[inline(always)]
pub(super) fn month_bounds(month: i64) -> (i64, i64) {
    let (cycle, within) = (month.div_euclid(CYCLE_MONTHS), month.rem_euclid(CYCLE_MONTHS) as usize);
    let start = CALENDAR_DAYS.start() + cycle * CYCLE_DAYS;
    (start + i64::from(DAYS_BEFORE[within]), start + i64::from(DAYS_BEFORE[within + 1]))
}

/// Months since the year 0.
#[inline]
pub(super) fn month_number(day: i64) -> i64 {
    let guess = ((day - CALENDAR_DAYS.start()) * CYCLE_MONTHS).div_euclid(CYCLE_DAYS);
    guess + i64::from(first_day_of(guess + 1) <= day) - i64::from(first_day_of(guess) > day)
}
