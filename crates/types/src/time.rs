//! The calendar on day numbers.

pub const SECONDS_PER_DAY: i64 = 86_400;
/// The day numbers of 0000-01-01 and 9999-12-31, between which `Date32` and `DateTime64` lie.
pub const CALENDAR_DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAY_NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// The date of a day number. Days beyond the calendar's range give its ends.
#[inline]
pub fn date_of(day: i64) -> chrono::NaiveDate {
    let end = if day < 0 { chrono::NaiveDate::MIN } else { chrono::NaiveDate::MAX };
    day.try_into().ok().and_then(chrono::NaiveDate::from_epoch_days).unwrap_or(end)
}

/// The days from the 1st of March of the year -400 to 1970. From a March on, a leap day is the last of its year.
const DAYS_BEFORE_1970: i64 = 719_468 + DAYS_IN_400_YEARS as i64;
const DAYS_IN_400_YEARS: u32 = 146_097;

/// [`date_of`] for one of [`CALENDAR_DAYS`], without tables or branches (Neri and Schneider, 2022).
#[inline]
pub fn year_month_day(day: i64) -> (u32, u32, u32) {
    let quarters = 4 * (day + DAYS_BEFORE_1970) as u32 + 3;
    let (century, quarters) = (quarters / DAYS_IN_400_YEARS, (quarters % DAYS_IN_400_YEARS) | 3);
    let (year, day_of_year) = (100 * century + quarters / 1461, quarters % 1461 / 4);
    let (scaled, is_early) = (2141 * day_of_year + 197_913, u32::from(day_of_year >= 306));
    (year + is_early - 400, (scaled >> 16) - 12 * is_early, (scaled & 0xffff) / 2141 + 1)
}

/// The day number of a date, if there is such a date.
#[inline]
pub fn day_number(year: i32, month: u32, day: u32) -> Option<i64> {
    const FEWEST_DAYS: [u32; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    if let (0..=9999, 1..=12, 1..) = (year, month, day)
        && day <= FEWEST_DAYS[month as usize]
    {
        let is_early = u32::from(month < 3);
        let (year, month) = (year as u32 + 400 - is_early, month + 12 * is_early);
        let days = 1461 * year / 4 - year / 100 + year / 400 + (979 * month - 2919) / 32 + day - 1;
        return Some(i64::from(days) - DAYS_BEFORE_1970);
    }
    chrono::NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days().into())
}

/// [`day_number`], where a day up to the 31st may run past the end of its month into the next.
pub fn rolled_day_number(year: i64, month: i64, day: i64) -> Option<i64> {
    let first = day_number(year.try_into().ok()?, month.try_into().ok()?, 1)?;
    (1..=31).contains(&day).then(|| first + day - 1)
}
