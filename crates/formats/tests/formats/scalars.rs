//! The shortcuts for numbers and dates, against the plain ways.

use pando_types::time::{CALENDAR_DAYS, date_of};

use crate::*;

#[test]
fn whole_numbers_of_every_length_print_and_parse() {
    let edges = (0..20).map(|power| 10i128.pow(power)).chain([1 << 63, 1 << 64]).flat_map(|edge| edge - 2..edge);
    let spread = (0..20_000i128).map(|n| (n * 0x9E37_79B9_7F4A_7C15 % (1 << 64)) >> (n % 64));
    for number in edges.chain(spread).flat_map(|number| [number, -number]) {
        let mut printed = Vec::new();
        text::write_integer(number, &mut printed);
        assert_eq!(printed, number.to_string().as_bytes());
        assert_eq!(text::read_integer(&printed), Some(number));
    }
    assert_eq!(text::read_integer::<i128>(b"18446744073709551616"), None);
    assert_eq!(text::read_integer::<i128>(b"1234567:"), None);
}

#[test]
fn days_of_the_whole_calendar_print_and_parse() {
    let (first, last) = CALENDAR_DAYS.into_inner();
    for day in (first..last).step_by(29).chain(first..first + 800).chain(0..50_000).chain([last]) {
        let mut printed = Vec::new();
        text::write_date(day, &mut printed);
        assert_eq!(printed, date_of(day).to_string().as_bytes());
        assert_eq!(text::parse_date(&printed), Ok(day));
    }
}
