//! Replacing what a substring or a regular expression matches, and splitting at it.

use arrow::array::{ArrayRef, AsArray};
use memchr::memmem::Finder;
use pando_types::kernels::append;
use pando_types::{DataType, Result, fail};
use regex::bytes::{CaptureLocations, Regex};

use super::compiled::Compiled;
use super::patterns::regex;
use super::search::TWO_STRINGS;
use crate::columns::{Datum, Joined, build_strings, split_strings, strings_of};
use crate::headroom::{check_column, largest_column};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    all.add("replaceOne", |call| replace(call, 1));
    all.add("replaceAll replace", |call| replace(call, usize::MAX));
    all.add("replaceRegexpOne", |call| replace_regex(call, 1));
    all.add("replaceRegexpAll regexp_replace", |call| replace_regex(call, usize::MAX));
    all.add("splitByChar", |call| match *call.bytes(0)? {
        [separator] if call.expect(&TWO_STRINGS).is_ok() => {
            let split = move |strings: &Joined| strings.split(separator);
            let run = move |args: &[Datum], _| Joined::map(args[1].array.as_binary_view(), &split);
            Ok(Kernel::new(DataType::array(DataType::String), run).costly())
        }
        [separator] => {
            split(call, move |text| pando_types::text::find(text, |byte| byte == separator).map(|at| (at, at + 1)))
        }
        _ => fail!(BAD_ARGUMENTS, "The separator of splitByChar must be exactly one byte"),
    });
    all.add("splitByString", |call| {
        let finder = Finder::new(call.bytes(0)?).into_owned();
        split(call, move |text| finder.find(text).map(|at| (at, at + finder.needle().len())))
    });
    all.add("splitByRegexp", |call| {
        let pattern = regex(call.bytes(0)?)?;
        split(call, move |text| {
            pattern.find(text).filter(|found| !found.is_empty()).map(|found| (found.start(), found.end()))
        })
    });
}

const THREE_STRINGS: [fn(&DataType) -> bool; 3] = [DataType::is_string; 3];

/// `separator` finds where the first separator starts and ends. With none at all, each byte is a piece.
fn split(call: &Call, separator: impl Fn(&[u8]) -> Option<(usize, usize)> + Send + Sync + 'static) -> Result<Kernel> {
    let given = call.expect_some(&[DataType::is_string, DataType::is_string, DataType::is_integer], 1)?;
    let most = if given == 3 { call.integer(2)? } else { 0 };
    let (most, by_bytes) = (if most > 0 { most as usize } else { usize::MAX }, call.bytes(0)?.is_empty());
    let run = move |args: &[Datum], _| {
        split_strings(args[1].array.as_binary_view(), |_, mut rest, pieces| {
            if by_bytes {
                return pieces.extend(rest.chunks(1).take(most));
            }
            while let Some((start, end)) = separator(rest) {
                pieces.push(&rest[..start]);
                rest = &rest[end..];
            }
            pieces.push(rest);
            pieces.truncate(most);
        })
    };
    Ok(Kernel::new(DataType::array(DataType::String), run).costly())
}

fn replace(call: &Call, most: usize) -> Result<Kernel> {
    call.expect(&THREE_STRINGS)?;
    if let (Ok(needle), Ok(replacement)) = (call.bytes(1), call.bytes(2)) {
        let (finder, replacement) = (Finder::new(needle).into_owned(), replacement.to_vec());
        return Ok(Kernel::of_text(DataType::String, move |strings| {
            replaced(strings, &finder, &replacement, most > 1)
        }));
    }
    let finders = Compiled::new(&call.arguments[1], |needle| Ok(Finder::new(needle).into_owned()))?;
    let run = move |args: &[Datum], rows| {
        let (texts, mut finders, replacement) = (args[0].strings(), finders.reader(&args[1]), args[2].appender());
        build_strings(rows, |row, out| {
            let (text, finder, mut copied) = (texts(row), finders.at(row)?, 0);
            for at in finder.find_iter(text).take(if finder.needle().is_empty() { 0 } else { most }) {
                out.extend_from_slice(&text[copied..at]);
                replacement(row, out);
                copied = at + finder.needle().len();
            }
            out.extend_from_slice(&text[copied..]);
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).costly())
}

/// Replaces the first match in each string, or `all`.
fn replaced(strings: &Joined, finder: &Finder, replacement: &[u8], all: bool) -> Result<ArrayRef> {
    let mut lengths = Vec::from_iter((0..strings.rows()).map(|row| strings.range(row).len() as u32));
    let (removed, added, whole) = (finder.needle().len(), replacement.len(), strings.text().len());
    let (padded, mut text, mut copied) = ([replacement, &[0; 64]].concat(), Vec::with_capacity(whole + 128), 0);
    let limit = largest_column().min(i32::MAX as usize);
    // Copying as the search goes finds the text still in the cache.
    strings.for_each_match(finder, |row, start| {
        if text.len() > limit {
            return false;
        }
        strings.append(copied..start, &mut text);
        append(&mut text, &padded, added);
        copied = start + removed;
        lengths[row] = (lengths[row] - removed as u32).saturating_add(added as u32);
        all
    });
    check_column(text.len() + whole - copied)?;
    strings.append(copied..whole, &mut text);
    strings_of(text, &lengths)
}

fn replace_regex(call: &Call, most: usize) -> Result<Kernel> {
    call.expect(&THREE_STRINGS)?;
    let patterns = Compiled::new(&call.arguments[1], regex)?;
    let run = move |args: &[Datum], rows| {
        let (texts, mut patterns, template) = (args[0].strings(), patterns.reader(&args[1]), args[2].strings());
        let mut scratch = None;
        build_strings(rows, |row, out| {
            let pattern = patterns.at(row)?;
            let found = scratch.take().filter(|_| args[1].constant).unwrap_or_else(|| pattern.capture_locations());
            let most = if pattern.as_str().is_empty() { 0 } else { most };
            substitute(pattern, scratch.insert(found), texts(row), template(row), most, out)
        })
    };
    Ok(Kernel::new(DataType::String, run).costly().can_fail())
}

/// In `template`, `\1` stands for a group, and a backslash before anything else is dropped.
fn substitute(
    pattern: &Regex,
    found: &mut CaptureLocations,
    text: &[u8],
    template: &[u8],
    most: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (mut copied, mut from) = (0, 0);
    for _ in 0..most {
        let Some(whole) = (from <= text.len()).then(|| pattern.captures_read_at(found, text, from)).flatten() else {
            break;
        };
        out.extend_from_slice(&text[copied..whole.start()]);
        let mut bytes = template.iter().copied();
        while let Some(byte) = bytes.next() {
            match (byte == b'\\').then(|| bytes.next()).flatten() {
                Some(digit @ b'0'..=b'9') if usize::from(digit - b'0') >= found.len() => {
                    fail!(BAD_ARGUMENTS, "The regular expression has no group {}", char::from(digit))
                }
                Some(digit @ b'0'..=b'9') => {
                    out.extend(found.get((digit - b'0').into()).map_or(&[][..], |(start, end)| &text[start..end]))
                }
                escaped => out.push(escaped.unwrap_or(byte)),
            }
        }
        (copied, from) = (whole.end(), whole.end() + usize::from(whole.is_empty()));
    }
    out.extend_from_slice(&text[copied..]);
    Ok(())
}
