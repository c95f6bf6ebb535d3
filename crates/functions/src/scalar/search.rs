//! Finding substrings, `LIKE` patterns and regular expressions.

use arrow::array::{AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use memchr::memmem::{self, Finder};
use pando_types::{DataType, Result, fail};

use super::array_sets::has_at_end;
use super::compiled::{Compiled, Copies};
use super::extractor::Extractor;
use super::lists::{Lists, is_array};
use super::patterns::{Like, LikePart, like_parts, needle_of, regex};
use super::strings::starts;
use crate::columns::{self, Datum, Joined, Number, bits_array, cut_strings, map_bytes, split_strings};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

pub(super) const TWO_STRINGS: [fn(&DataType) -> bool; 2] = [DataType::is_string; 2];

/// Each takes a pass over all the text, where a search of one string can stop at its first match.
const FEW_NEEDLES: usize = 16;

pub(super) fn register(all: &mut Registry) {
    for (name, ignore_case, wanted) in
        [("like", false, true), ("notLike", false, false), ("ilike", true, true), ("notILike", true, false)]
    {
        all.add(name, move |call| like(call, ignore_case, wanted));
    }
    all.add("match regexp_matches regexp_like", |call| {
        let compiled = patterns_of(call, regex)?;
        let needle = compiled.constant().and_then(|pattern| needle_of(&pattern));
        Ok(matching(call, compiled, needle, true, |pattern, text, _| pattern.is_match(text)))
    });
    all.add("startsWith starts_with", |call| at_end(call, true));
    all.add("endsWith ends_with", |call| at_end(call, false));
    all.add("position", |call| match constant_needle(call) {
        Some(finder) => Ok(Kernel::of_text(DataType::UInt64, move |strings| {
            let mut places = vec![0; strings.rows()];
            strings.for_each_match(&finder, |row, start| {
                places[row] = (start - strings.range(row).start + 1) as u64;
                false
            });
            Ok(u64::array(places))
        })),
        None => searching(call, Text::Bytes, position),
    });
    all.add("positionUTF8", |call| searching(call, Text::Characters, position));
    all.add("positionCaseInsensitive instr", |call| searching(call, Text::Caseless, position));
    all.add("countSubstrings", |call| match constant_needle(call) {
        Some(finder) => Ok(Kernel::of_text(DataType::UInt64, move |strings| Ok(u64::array(count(strings, &finder))))),
        None => {
            searching(
                call,
                Text::Bytes,
                |finder, text, _| {
                    if finder.needle().is_empty() { 0 } else { finder.find_iter(text).count() }
                },
            )
        }
    });
    all.add("hasToken", |call| {
        call.expect(&TWO_STRINGS)?;
        let (finder, separates) =
            (Finder::new(call.bytes(1)?).into_owned(), |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric());
        if finder.needle().iter().any(separates) {
            fail!(BAD_ARGUMENTS, "The token of hasToken must not contain separators");
        }
        let length = finder.needle().len();
        let is_whole = move |text: &[u8], at: usize| {
            text[..at].last().is_none_or(separates) && text.get(at + length).is_none_or(separates)
        };
        Ok(Kernel::of_text(DataType::UInt8, move |strings| Ok(bits_array(strings.having(&finder, is_whole)))))
    });
    all.add("multiSearchAny", |call| {
        call.expect(&[DataType::is_string, |ty| {
            is_array(ty) && ty.element().is_some_and(|ty| matches!(ty, DataType::String | DataType::Nothing))
        }])?;
        let run = |args: &[Datum], rows| {
            let (text, lists) = (args[0].strings(), Lists::of(&args[1]));
            let finders: Vec<_> = lists.members.as_binary_view().bytes_iter().map(Finder::new).collect();
            if args[1].constant && finders.len() <= FEW_NEEDLES && finders.iter().all(|one| !one.needle().is_empty()) {
                return Joined::map(args[0].array.as_binary_view(), &|strings| {
                    let add = |found: BooleanBuffer, one| &found | &strings.having(one, |_, _| true);
                    Ok(bits_array(finders.iter().fold(BooleanBuffer::new_unset(strings.rows()), add)))
                });
            }
            Ok(bits_array(BooleanBuffer::collect_bool(rows, |row| {
                // As in ClickHouse, an empty string does not have even the empty needle.
                !text(row).is_empty() && finders[lists.range(row)].iter().any(|one| one.find(text(row)).is_some())
            })))
        };
        Ok(Kernel::new(DataType::UInt8, run).takes([call.ty(0).clone(), DataType::array(DataType::String)]).costly())
    });
    all.add("extract", |call| {
        let extractors = Copies::new(call.expect(&TWO_STRINGS).and_then(|()| Extractor::new(call.bytes(1)?))?);
        let run = move |args: &[Datum], _| {
            let mut own = extractors.lend();
            Ok(cut_strings(args[0].array.as_binary_view(), |_, text| own.find(text).map_or(&[], |(_, group)| group)))
        };
        Ok(Kernel::new(DataType::String, run).costly())
    });
    all.add("extractAll", |call| {
        let extractors = Copies::new(call.expect(&TWO_STRINGS).and_then(|()| Extractor::new(call.bytes(1)?))?);
        let run = move |args: &[Datum], _| {
            let mut own = extractors.lend();
            split_strings(args[0].array.as_binary_view(), |_, mut rest, pieces| {
                while let Some((whole, group)) = own.find(rest).filter(|(whole, _)| !whole.is_empty()) {
                    pieces.push(group);
                    rest = &rest[whole.end..];
                }
            })
        };
        Ok(Kernel::new(DataType::array(DataType::String), run).costly())
    });
}

/// For a call of a string and a constant that is not empty.
fn constant_needle(call: &Call) -> Option<Finder<'static>> {
    let needle = call.expect(&TWO_STRINGS).and_then(|()| call.bytes(1)).ok()?;
    (!needle.is_empty()).then(|| Finder::new(needle).into_owned())
}

fn count(strings: &Joined, finder: &Finder) -> Vec<u64> {
    if let &[only] = finder.needle() {
        return strings.count(|byte| byte == only);
    }
    let mut counts = vec![0; strings.rows()];
    strings.for_each_match(finder, |row, _| {
        counts[row] += 1;
        true
    });
    counts
}

/// Whether `ILIKE` can lower the strings, whole buffers at a time, and do without a regular expression.
///
/// Only `k` and `s` have other cases outside ASCII. Like ClickHouse, a search for one plain text passes over those.
fn folds_as_ascii(pattern: &[u8]) -> bool {
    let is_one_text = like_parts(pattern).iter().filter(|part| **part != LikePart::AnyText).count() <= 1;
    pattern.is_ascii() && (is_one_text || !pattern.iter().any(|letter| b"kKsS".contains(letter)))
}

fn like(call: &Call, ignore_case: bool, wanted: bool) -> Result<Kernel> {
    let lowers = ignore_case && call.bytes(1).is_ok_and(folds_as_ascii);
    let compile = move |text: &[u8]| match lowers {
        true => Like::new(&text.to_ascii_lowercase(), false),
        false => Like::new(text, ignore_case),
    };
    let compiled = patterns_of(call, compile)?;
    let needle = compiled.constant().and_then(|like| like.needle());
    let matches = |like: &Like, text: &[u8], has_needle| has_needle && like.is_one_needle() || like.matches(text);
    let kernel = matching(call, compiled, needle, wanted, matches);
    if !lowers {
        return Ok(kernel);
    }
    let test = kernel.run;
    let run = move |args: &[Datum], rows| {
        let array = map_bytes(args[0].array.as_binary_view(), |byte| byte.to_ascii_lowercase())?;
        test(&[Datum { array, ..args[0] }, args[1].clone()], rows)
    };
    Ok(Kernel { run: Box::new(run), ..kernel })
}

fn patterns_of<T: Clone + Send + Sync + 'static>(
    call: &Call,
    compile: impl Fn(&[u8]) -> Result<T> + Send + Sync + 'static,
) -> Result<Compiled<T>> {
    call.expect(&[|ty| ty.is_string() || ty.enum_values().is_some(), DataType::is_string])?;
    Compiled::new(&call.arguments[1], compile)
}

/// Whether `matches` gives `wanted`. A constant pattern may have a `needle` that every match contains. It is then tried
/// only on the strings that have that, and is told so.
fn matching<T: Clone + Send + Sync + 'static>(
    call: &Call,
    compiled: Compiled<T>,
    needle: Option<Finder<'static>>,
    wanted: bool,
    matches: impl Fn(&T, &[u8], bool) -> bool + Send + Sync + 'static,
) -> Kernel {
    let run = move |args: &[Datum], rows| {
        if let Some((needle, pattern)) = needle.as_ref().zip(compiled.constant()) {
            return Joined::map(args[0].array.as_binary_view(), &|strings| {
                let mut marks = vec![false; strings.rows()];
                strings.for_each_match(needle, |row, _| {
                    marks[row] = matches(&pattern, &strings.text()[strings.range(row)], true);
                    false
                });
                Ok(bits_array(columns::test(&marks, |mark| mark == wanted)))
            });
        }
        let (text, mut patterns) = (args[0].strings(), compiled.reader(&args[1]));
        let holds = |pattern: &T, row| matches(pattern, text(row), false) == wanted;
        if args[1].constant {
            let pattern = patterns.at(0)?;
            return Ok(bits_array(BooleanBuffer::collect_bool(rows, |row| holds(pattern, row))));
        }
        let mut bits = BooleanBufferBuilder::new(rows);
        for row in 0..rows {
            bits.append(holds(patterns.at(row)?, row));
        }
        Ok(bits_array(bits.finish()))
    };
    let kernel = Kernel::new(DataType::UInt8, run).costly().takes(call.ty(0).enum_values().map(|_| DataType::String));
    if call.arguments[1].constant.is_some() { kernel } else { kernel.can_fail() }
}

fn at_end(call: &Call, front: bool) -> Result<Kernel> {
    if call.types().any(is_array) {
        return has_at_end(call, front);
    }
    call.expect(&TWO_STRINGS)?;
    Ok(Kernel::new(DataType::UInt8, move |args, rows| {
        let (text, end) = (args[0].strings(), args[1].strings());
        let holds = |row| if front { text(row).starts_with(end(row)) } else { text(row).ends_with(end(row)) };
        Ok(bits_array(BooleanBuffer::collect_bool(rows, holds)))
    }))
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
    Bytes,
    Characters,
    /// Bytes, with ASCII letters in either case alike.
    Caseless,
}

fn position(finder: &Finder, text: &[u8], place: &dyn Fn(usize) -> usize) -> usize {
    finder.find(text).map_or(0, place)
}

/// `search` gets the text from the optional start onward, and what turns a place in that into one in the whole, from 1.
fn searching(
    call: &Call,
    kind: Text,
    search: impl Fn(&Finder, &[u8], &dyn Fn(usize) -> usize) -> usize + Send + Sync + 'static,
) -> Result<Kernel> {
    call.expect_some(&[DataType::is_string, DataType::is_string, DataType::is_unsigned], 1)?;
    let folded =
        move |needle: &[u8]| if kind == Text::Caseless { needle.to_ascii_lowercase() } else { needle.to_vec() };
    let finders =
        Compiled::new(&call.arguments[1], move |needle| Ok(memmem::Finder::new(&folded(needle)).into_owned()))?;
    let run = move |args: &[Datum], rows| {
        let (texts, mut finders, mut lowered) = (args[0].strings(), finders.reader(&args[1]), Vec::new());
        let first = args.get(2).map(Datum::numbers::<u64>);
        let one = |row| {
            let mut text = texts(row);
            if kind == Text::Caseless {
                lowered.clear();
                lowered.extend(text.iter().map(u8::to_ascii_lowercase));
                text = &lowered;
            }
            let skipped = first.as_ref().map_or(0, |first| first(row).saturating_sub(1) as usize);
            let start =
                if kind == Text::Characters { starts(text).chain([text.len()]).nth(skipped) } else { Some(skipped) };
            let Some(rest) = start.and_then(|start| text.get(start..)) else { return Ok(0) };
            let place =
                |at: usize| 1 + skipped + if kind == Text::Characters { starts(&rest[..at]).count() } else { at };
            Ok(search(finders.at(row)?, rest, &place) as u64)
        };
        Ok(u64::array((0..rows).map(one).collect::<Result<_>>()?))
    };
    Ok(Kernel::new(DataType::UInt64, run).takes([call.ty(0).clone(), call.ty(1).clone(), DataType::UInt64]).costly())
}
