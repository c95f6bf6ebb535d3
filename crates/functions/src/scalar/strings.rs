//! Measuring, cutting and building strings. They are bytes, except in the functions named `…UTF8`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray};
use pando_types::kernels::{VIEW_PADDING, append_first, append_row, total_length};
use pando_types::{DataType, Result, error, fail};

use super::arrays;
use super::lists::{is_array, is_map};
use crate::columns::{self, Datum, INLINE_BYTES, Joined, Number, bits_array, build_strings, cut_strings};
use crate::kernel::{Call, Kernel, MANY};
use crate::registry::Registry;

/// The longest string that `repeat` and the padding functions make, in bytes, as in ClickHouse.
const MAX_REPEATED_BYTES: usize = 1 << 30;

pub(super) fn register(all: &mut Registry) {
    all.add("length octet_length", |call| {
        by_length(call, DataType::UInt64, |lengths| u64::array(columns::map(lengths, u64::from)))
    });
    all.add("empty", |call| emptiness(call, true));
    all.add("notEmpty", |call| emptiness(call, false));
    all.add(
        "lengthUTF8 char_length character_length",
        of_one(|| Kernel::of_text(DataType::UInt64, |text| Ok(u64::array(text.count(begins_character))))),
    );
    all.add("isValidUTF8", of_one(|| Kernel::string_test(|text| str::from_utf8(text).is_ok())));
    all.add("lower lcase", by_byte(|byte| byte.to_ascii_lowercase()));
    all.add("upper ucase", by_byte(|byte| byte.to_ascii_uppercase()));
    all.add("lowerUTF8", rewriting(|text, out| recase(text, u8::to_ascii_lowercase, str::to_lowercase, out)));
    all.add("upperUTF8", rewriting(|text, out| recase(text, u8::to_ascii_uppercase, str::to_uppercase, out)));
    all.add("reverse", |call| match call.types().next() {
        Some(DataType::Array(_)) => arrays::reverse(call),
        _ => call.expect(&[DataType::is_string]).map(|()| Kernel::new(call.ty(0).clone(), reverse).costly()),
    });
    all.add("trimLeft ltrim", |call| trim(call, true, false));
    all.add("trimRight rtrim", |call| trim(call, false, true));
    all.add("trimBoth trim", |call| trim(call, true, true));
    all.add("substring substr mid", |call| piece(call, 1, false, substring));
    all.add("substringUTF8", |call| piece(call, 1, true, substring));
    all.add("left", |call| piece(call, 0, false, |length, count, _| substring(length, 1, count)));
    all.add("leftUTF8", |call| piece(call, 0, true, |length, count, _| substring(length, 1, count)));
    all.add("right", |call| piece(call, 0, false, right));
    all.add("rightUTF8", |call| piece(call, 0, true, right));
    all.add("leftPad lpad", |call| pad(call, true));
    all.add("rightPad rpad", |call| pad(call, false));
    all.add("concat", |call| match call.arguments.len() {
        0 => Kernel::constant(DataType::String, ""),
        _ if call.types().all(is_array) => arrays::concat(call, is_array),
        _ if call.types().all(is_map) => arrays::concat(call, is_map),
        _ if call.types().all(|ty| matches!(ty, DataType::Tuple(_))) => Err(call.illegal()),
        _ => join(call, false),
    });
    all.add("concatWithSeparator concat_ws", |call| join(call, true));
    all.add("repeat", |call| {
        call.expect(&[DataType::is_string, DataType::is_integer])?;
        let run = |args: &[Datum], rows| {
            let (text, times) = (args[0].strings(), args[1].numbers::<i64>());
            build_strings(rows, |row, out| {
                cycle(text(row), text(row).len().saturating_mul(times(row).max(0) as usize), out)
            })
        };
        Ok(Kernel::new(DataType::String, run).takes([call.ty(0).clone(), DataType::Int64]).can_fail())
    });
    all.add("format", format);
}

pub(super) fn of_one(kernel: impl Fn() -> Kernel) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| call.expect(&[DataType::is_string]).map(|()| kernel())
}

pub(super) fn rewriting(
    write: impl Fn(&[u8], &mut Vec<u8>) + Copy + Send + Sync + 'static,
) -> impl Fn(&Call) -> Result<Kernel> {
    of_one(move || {
        Kernel::rewrite(move |text, out| {
            write(text, out);
            Ok(())
        })
    })
}

fn reverse(args: &[Datum], _: usize) -> Result<ArrayRef> {
    let strings = args[0].array.as_binary_view();
    if total_length(strings, INLINE_BYTES as u32) > 0 {
        return Joined::map(strings, &reversed);
    }
    let backwards =
        |view: u128| (view >> 32).swap_bytes().unbounded_shr(128 - 8 * view as u32) << 32 | u128::from(view as u32);
    // SAFETY: each view keeps its length, holds as many bytes, and then has zeros.
    Ok(Arc::new(unsafe {
        BinaryViewArray::new_unchecked(columns::map(strings.views(), backwards).into(), Vec::new(), None)
    }))
}

/// The whole text backwards has each string backwards, and the last string first.
fn reversed(strings: &Joined) -> Result<ArrayRef> {
    let mut text = Vec::with_capacity(strings.text().len() + VIEW_PADDING);
    text.extend_from_slice(strings.text());
    text.reverse();
    let total = text.len();
    let place = |row| ((total - strings.range(row).end) as u32, strings.range(row).len() as u32);
    columns::strings_at(text, (0..strings.rows()).map(place))
}

/// Changes each byte alone, whole buffers at a time. `change` must leave zero as it is.
fn by_byte(change: impl Fn(u8) -> u8 + Copy + Send + Sync + 'static) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        let run = move |args: &[Datum], _| columns::map_bytes(args[0].array.as_binary_view(), change);
        call.expect(&[DataType::is_string]).map(|()| Kernel::new(call.ty(0).clone(), run).costly())
    }
}

/// A value of a fixed size is empty if it is all zeros.
fn emptiness(call: &Call, wanted: bool) -> Result<Kernel> {
    call.count(1..=1)?;
    match (call.ty(0), wanted) {
        (DataType::FixedString(_) | DataType::Uuid | DataType::IPv6, _) => {
            Ok(Kernel::string_test(move |bytes| bytes.iter().all(|&byte| byte == 0) == wanted))
        }
        (DataType::IPv4, _) => {
            Ok(Kernel::unary(DataType::UInt8, move |address: u32| u8::from((address == 0) == wanted)))
        }
        (_, true) => by_length(call, DataType::UInt8, |lengths| bits_array(columns::test(lengths, |n| n == 0))),
        (_, false) => by_length(call, DataType::UInt8, |lengths| bits_array(columns::test(lengths, |n| n != 0))),
    }
}

fn by_length(call: &Call, result: DataType, finish: fn(&[u32]) -> ArrayRef) -> Result<Kernel> {
    call.expect(&[|ty| ty.is_string() || ty.element().is_some()])?;
    Ok(Kernel::new(result, move |args, _| {
        Ok(finish(&match args[0].array.as_binary_view_opt() {
            Some(strings) => columns::map(strings.views(), |view| view as u32),
            None => args[0].array.as_list::<i32>().offsets().lengths().map(|length| length as u32).collect(),
        }))
    }))
}

fn begins_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

/// Where each UTF-8 character begins.
pub(super) fn starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(|&at| begins_character(text[at]))
}

fn characters(text: &[u8]) -> usize {
    if text.is_ascii() { text.len() } else { text.iter().filter(|&&byte| begins_character(byte)).count() }
}

#[inline]
fn recase(text: &[u8], ascii: fn(&u8) -> u8, unicode: fn(&str) -> String, out: &mut Vec<u8>) {
    match text.is_ascii() {
        true => out.extend(text.iter().map(ascii)),
        false => out.extend_from_slice(unicode(&String::from_utf8_lossy(text)).as_bytes()),
    }
}

fn trim(call: &Call, left: bool, right: bool) -> Result<Kernel> {
    let given = call.expect_some(&[DataType::is_string, DataType::is_string], 1)?;
    let letters = if given == 2 { call.text(1)? } else { " " }.as_bytes();
    let unwanted: [bool; 256] = std::array::from_fn(|byte| letters.contains(&(byte as u8)));
    Ok(Kernel::cut(move |mut text| {
        while left
            && let [first, rest @ ..] = text
            && unwanted[usize::from(*first)]
        {
            text = rest;
        }
        while right
            && let [rest @ .., last] = text
            && unwanted[usize::from(*last)]
        {
            text = rest;
        }
        text
    }))
}

/// The range that starts at `offset`, counted from 1 or from the end, and takes `count`, or leaves `-count` at the end.
#[inline]
pub(super) fn substring(length: usize, offset: i64, count: i64) -> std::ops::Range<usize> {
    let length = length as i64;
    let start = match offset {
        0 => return 0..0,
        1.. => offset - 1,
        _ => length.saturating_add(offset),
    };
    let end = if count < 0 { length.saturating_add(count) } else { start.saturating_add(count) };
    let start = start.clamp(0, length);
    start as usize..end.clamp(start, length) as usize
}

fn right(length: usize, count: i64, _: i64) -> std::ops::Range<usize> {
    let kept = if count < 0 { (length as i64).saturating_add(count).max(0) } else { count };
    length.saturating_sub(kept as usize)..length
}

/// Cuts the range that `range` picks from a string's length and one or two numbers.
fn piece(
    call: &Call,
    optional: usize,
    utf8: bool,
    range: impl Fn(usize, i64, i64) -> std::ops::Range<usize> + Send + Sync + 'static,
) -> Result<Kernel> {
    let tests: [fn(&DataType) -> bool; 3] =
        [|ty| ty.is_string() || ty.enum_values().is_some(), DataType::is_integer, DataType::is_integer];
    call.expect_some(&tests[..2 + optional], optional)?;
    let run = move |args: &[Datum], rows| {
        let (first, second) = (args[1].numbers::<i64>(), args.get(2).map(Datum::numbers::<i64>));
        let range = |row, length| range(length, first(row), second.as_ref().map_or(i64::MAX, |second| second(row)));
        Ok(cut_strings(args[0].clone().into_array(rows)?.as_binary_view(), |row, text| {
            if !utf8 || text.is_ascii() {
                return &text[range(row, text.len())];
            }
            let (characters, byte) =
                (range(row, self::characters(text)), |n| starts(text).nth(n).unwrap_or(text.len()));
            &text[byte(characters.start)..byte(characters.end)]
        }))
    };
    Ok(Kernel::new(DataType::String, run).takes([as_text(call.ty(0)), DataType::Int64, DataType::Int64]))
}

#[inline(always)]
fn cycle(pattern: &[u8], length: usize, out: &mut Vec<u8>) -> Result<()> {
    if length > MAX_REPEATED_BYTES {
        fail!(TOO_LARGE_STRING_SIZE, "A string of {length} bytes is too large: the limit is {MAX_REPEATED_BYTES}");
    }
    crate::headroom::check_column(out.len() + length)?;
    let (start, end) = (out.len(), out.len() + length);
    match pattern {
        [] => {}
        &[byte] if length <= 16 => append_first(out, [byte; 16], length),
        &[byte] => out.resize(end, byte),
        _ => {
            out.extend_from_slice(&pattern[..length.min(pattern.len())]);
            while out.len() < end {
                out.extend_from_within(start..start + (out.len() - start).min(end - out.len()));
            }
        }
    }
    Ok(())
}

fn pad(call: &Call, left: bool) -> Result<Kernel> {
    let given = call.expect_some(&[DataType::is_string, DataType::is_integer, DataType::is_string], 1)?;
    let filler = if given == 3 && !call.bytes(2)?.is_empty() { call.bytes(2)? } else { b" " }.to_vec();
    let run = move |args: &[Datum], rows| {
        if let (true, &[length]) = (args[1].constant, i64::slice(&args[1].array))
            && (0..=INLINE_BYTES as i64).contains(&length)
        {
            return Ok(padded_within_views(args[0].array.as_binary_view(), length as usize, &filler, left));
        }
        let (text, append, length) = (args[0].strings(), args[0].appender(), args[1].numbers::<i64>());
        build_strings(rows, |row, out| {
            let (start, length) = (out.len(), length(row).max(0) as usize);
            let missing = length.saturating_sub(text(row).len());
            if left {
                cycle(&filler, missing, out)?;
                append(row, out);
            } else {
                append(row, out);
                cycle(&filler, missing, out)?;
            }
            out.truncate(start + length);
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).takes([call.ty(0).clone(), DataType::Int64]).can_fail())
}

/// For a `length` that a view holds itself.
fn padded_within_views(strings: &BinaryViewArray, length: usize, filler: &[u8], left: bool) -> ArrayRef {
    let fill = u128::from_le_bytes(std::array::from_fn(|at| filler[at % filler.len()]));
    let masks: [u128; 16] = std::array::from_fn(|bytes| (1 << (8 * bytes)) - 1);
    let padded = |(row, &view): (usize, &u128)| {
        let head = match view as u32 as usize > INLINE_BYTES {
            true => strings.value(row)[..INLINE_BYTES].iter().rfold(0, |head, &byte| head << 8 | u128::from(byte)),
            false => view >> 32,
        };
        let kept = length.min(view as u32 as usize);
        let (text, fill) = (head & masks[kept], fill & masks[length - kept]);
        let whole = if left { fill | text << (8 * (length - kept)) } else { text | fill << (8 * kept) };
        whole << 32 | length as u128
    };
    let views = strings.views().iter().enumerate().map(padded).collect();
    // SAFETY: each view holds its whole text, and then zeros.
    Arc::new(unsafe { BinaryViewArray::new_unchecked(views, Vec::new(), None) })
}

fn join(call: &Call, separated: bool) -> Result<Kernel> {
    call.count(1..=MANY)?;
    let run = move |args: &[Datum], rows| {
        let pieces: Vec<_> = args.iter().map(Datum::appender).collect();
        build_strings(rows, |row, out| {
            for (index, piece) in pieces.iter().enumerate().skip(separated.into()) {
                if separated && index > 1 {
                    pieces[0](row, out);
                }
                piece(row, out);
            }
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).takes(call.types().map(as_text)))
}

/// Puts arguments in place of `{}`, or of `{0}`, `{1}` and so on. A doubled brace stands for itself.
fn format(call: &Call) -> Result<Kernel> {
    let (count, mut rest) = (call.count(2..=MANY)?, call.text(0)?);
    let malformed = || error!(BAD_ARGUMENTS, "The braces in the pattern of format do not match its arguments");
    // Each piece is literal text, and then the argument that follows it.
    let (mut pieces, mut unnumbered, mut numbered) = (Vec::new(), 0, false);
    while let Some(at) = rest.find(['{', '}']) {
        let (text, brace, after) = (&rest[..at], &rest[at..=at], &rest[at + 1..]);
        if let Some(after) = after.strip_prefix(brace) {
            pieces.push(([text, brace].concat(), None));
            rest = after;
            continue;
        }
        let number;
        (number, rest) = after.split_once('}').filter(|_| brace == "{").ok_or_else(malformed)?;
        (unnumbered, numbered) = (unnumbered + usize::from(number.is_empty()), numbered || !number.is_empty());
        let index =
            if number.is_empty() { Some(unnumbered) } else { number.parse::<u32>().ok().map(|n| n as usize + 1) };
        let index = index.filter(|&index| index < count && !(numbered && unnumbered > 0)).ok_or_else(malformed)?;
        pieces.push((text.to_owned(), Some(index)));
    }
    pieces.push((rest.to_owned(), None));
    let texts = BinaryViewArray::from_iter_values(pieces.iter().map(|(text, _)| text));
    let run = move |args: &[Datum], rows| {
        let arguments: Vec<_> = args.iter().map(Datum::appender).collect();
        build_strings(rows, |row, out| {
            for (index, (_, argument)) in pieces.iter().enumerate() {
                append_row(out, &texts, index);
                argument.iter().for_each(|&argument| arguments[argument](row, out));
            }
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).takes(call.types().map(as_text)))
}

/// A `FixedString` keeps its padding.
fn as_text(ty: &DataType) -> DataType {
    if ty.is_string() { ty.clone() } else { DataType::String }
}
