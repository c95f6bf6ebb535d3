//! Finding, replacing and splitting by substrings, `LIKE` patterns and regular expressions.

use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;
use memchr::memmem::{self, Finder};
use pando_types::{DataType, Result, Value, error, fail};
use regex::bytes::{NoExpand, Regex, RegexBuilder};

use crate::columns::{Datum, Number, bits_array, cut_strings};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

const TWO_STRINGS: [fn(&DataType) -> bool; 2] = [DataType::is_string; 2];

pub(super) fn register(all: &mut Registry) {
    all.add("like", |call| like(call, false, true));
    all.add("notLike", |call| like(call, false, false));
    all.add("ilike", |call| like(call, true, true));
    all.add("notILike", |call| like(call, true, false));
    all.add("match regexp_matches", |call| {
        let pattern = constant_regex(call)?;
        Ok(Kernel::string_test(move |text| pattern.is_match(text)))
    });
    all.add("startsWith", pair_test(<[u8]>::starts_with));
    all.add("endsWith", pair_test(<[u8]>::ends_with));
    all.add("position", pair_count(|text, needle| memmem::find(text, needle).map_or(0, |at| at + 1)));
    all.add(
        "positionUTF8",
        pair_count(|text, needle| {
            memmem::find(text, needle).map_or(0, |at| super::strings::starts(&text[..at]).count() + 1)
        }),
    );
    all.add(
        "positionCaseInsensitive",
        pair_count(|text, needle| {
            memmem::find(&text.to_ascii_lowercase(), &needle.to_ascii_lowercase()).map_or(0, |at| at + 1)
        }),
    );
    all.add(
        "countSubstrings",
        pair_count(|text, needle| if needle.is_empty() { 0 } else { memmem::find_iter(text, needle).count() }),
    );
    all.add("hasToken", |call| {
        call.expect(&TWO_STRINGS)?;
        let (token, separates) =
            (call.text(1)?.as_bytes().to_vec(), |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric());
        if token.is_empty() || token.iter().any(separates) {
            fail!(BAD_ARGUMENTS, "The token of hasToken must not be empty or contain separators");
        }
        Ok(Kernel::string_test(move |text| text.split(separates).any(|word| word == token)))
    });
    all.add("multiSearchAny", |call| {
        call.expect(&[DataType::is_string, |ty| ty.element().is_some()])?;
        let needles = call.constant(1, "array of strings", |array| {
            array.as_slice()?.iter().map(Value::as_bytes).collect::<Option<Vec<_>>>()
        })?;
        let finders: Vec<_> = needles.into_iter().map(|needle| Finder::new(needle).into_owned()).collect();
        Ok(Kernel::string_test(move |text| finders.iter().any(|finder| finder.find(text).is_some())))
    });
    all.add("extract", |call| {
        let pattern = constant_regex(call)?;
        let group = usize::from(pattern.captures_len() > 1);
        let run = move |args: &[Datum], _| {
            // A clone has search state of its own, where a shared one would be fought over by threads.
            let (pattern, mut found) = (pattern.clone(), pattern.capture_locations());
            Ok(cut_strings(args[0].array.as_binary_view(), |_, text| {
                pattern
                    .captures_read(&mut found, text)
                    .and_then(|_| found.get(group))
                    .map_or(&[], |(start, end)| &text[start..end])
            }))
        };
        Ok(Kernel::new(DataType::String, run).costly())
    });
    all.add("extractAll", |call| {
        let pattern = constant_regex(call)?;
        let group = usize::from(pattern.captures_len() > 1);
        Ok(pieces(0, move |text| {
            pattern
                .captures_iter(text)
                .map(|found| found.get(group).map_or(&[][..], |piece| piece.as_bytes()))
                .collect()
        }))
    });
    all.add("replaceOne", |call| replace(call, false, 1));
    all.add("replaceAll replace", |call| replace(call, false, 0));
    all.add("replaceRegexpOne", |call| replace(call, true, 1));
    all.add("replaceRegexpAll regexp_replace", |call| replace(call, true, 0));
    all.add("splitByChar", |call| split(call, false));
    all.add("splitByString", |call| split(call, false));
    all.add("splitByRegexp", |call| split(call, true));
}

/// A piece of a `LIKE` pattern.
#[derive(Debug, PartialEq)]
pub enum LikePart {
    Text(Vec<u8>),
    AnyCharacter,
    AnyText,
}

pub fn like_parts(pattern: &[u8]) -> Vec<LikePart> {
    let (mut parts, mut bytes) = (Vec::new(), pattern.iter().copied().peekable());
    while let Some(byte) = bytes.next() {
        let literal = if byte == b'\\' { bytes.next_if(|next| b"%_\\".contains(next)).unwrap_or(byte) } else { byte };
        match (byte, parts.last_mut()) {
            (b'%', Some(LikePart::AnyText)) => {}
            (b'%', _) => parts.push(LikePart::AnyText),
            (b'_', _) => parts.push(LikePart::AnyCharacter),
            (_, Some(LikePart::Text(text))) => text.push(literal),
            _ => parts.push(LikePart::Text(vec![literal])),
        }
    }
    parts
}

type Matcher = Box<dyn Fn(&[u8]) -> bool + Send + Sync>;

fn like_matcher(pattern: &[u8], ignore_case: bool) -> Result<Matcher> {
    use LikePart::{AnyText, Text};
    let parts = like_parts(pattern);
    Ok(match parts.as_slice() {
        [AnyText, Text(needle), AnyText] if !ignore_case => {
            let finder = Finder::new(needle).into_owned();
            Box::new(move |text| finder.find(text).is_some())
        }
        [Text(prefix), AnyText] if !ignore_case => {
            let prefix = prefix.clone();
            Box::new(move |text| text.starts_with(&prefix))
        }
        _ => {
            let piece = |part: &LikePart| match part {
                Text(text) => escaped(text),
                LikePart::AnyCharacter => ".".to_owned(),
                AnyText => "(?-u:.)*".to_owned(),
            };
            let pattern = regex(&format!(
                "{}^{}$",
                if ignore_case { "(?i)" } else { "" },
                parts.iter().map(piece).collect::<String>()
            ))?;
            Box::new(move |text| pattern.is_match(text))
        }
    })
}

fn like(call: &Call, ignore_case: bool, wanted: bool) -> Result<Kernel> {
    call.expect(&[|ty| ty.is_string() || ty.enum_values().is_some(), DataType::is_string])?;
    let kernel = match call.arguments[1].constant.as_ref().and_then(Value::as_bytes) {
        Some(pattern) => {
            let matches = like_matcher(pattern, ignore_case)?;
            Kernel::string_test(move |text| matches(text) == wanted)
        }
        None => Kernel::by_row(DataType::UInt8, move |row| {
            let [text, pattern] = [0, 1].map(|index| row[index].as_bytes().unwrap_or_default());
            Ok((like_matcher(pattern, ignore_case)?(text) == wanted).into())
        })
        .can_fail(),
    };
    Ok(kernel.takes([DataType::String]))
}

/// A regular expression that matches exactly these bytes.
fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().fold(String::new(), |mut out, chunk| {
        out.push_str(&regex::escape(chunk.valid()));
        out.extend(chunk.invalid().iter().map(|byte| format!(r"(?-u:\x{byte:02X})")));
        out
    })
}

fn regex(pattern: &str) -> Result<Regex> {
    let built = RegexBuilder::new(pattern).dot_matches_new_line(true).build();
    built.map_err(|cause| error!(CANNOT_COMPILE_REGEXP, "Cannot compile the regular expression: {cause}"))
}

/// In ClickHouse's dialect, RE2, the shorthand classes are ASCII only.
fn user_regex(pattern: &str) -> Result<Regex> {
    let (mut ascii, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        match (letter == '\\').then(|| letters.next()).flatten() {
            Some(class) if let Some(at) = "dDwWsSbB".find(class) => ascii.push_str(
                [
                    "[0-9]",
                    "[^0-9]",
                    "[[:word:]]",
                    "[[:^word:]]",
                    r"[\t\n\f\r ]",
                    r"[^\t\n\f\r ]",
                    r"(?-u:\b)",
                    r"(?-u:\B)",
                ][at],
            ),
            escaped => ascii.extend(std::iter::once(letter).chain(escaped)),
        }
    }
    regex(&ascii)
}

fn constant_regex(call: &Call) -> Result<Regex> {
    call.expect(&TWO_STRINGS)?;
    user_regex(call.text(1)?)
}

fn pair_test(holds: fn(&[u8], &[u8]) -> bool) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&TWO_STRINGS)?;
        Ok(Kernel::new(DataType::UInt8, move |args, rows| {
            let (text, needle) = (args[0].strings(), args[1].strings());
            Ok(bits_array(BooleanBuffer::collect_bool(rows, |row| holds(text(row), needle(row)))))
        }))
    }
}

fn pair_count(count: fn(&[u8], &[u8]) -> usize) -> impl Fn(&Call) -> Result<Kernel> {
    move |call| {
        call.expect(&TWO_STRINGS)?;
        let run = move |args: &[Datum], rows| {
            let (text, needle) = (args[0].strings(), args[1].strings());
            Ok(u64::array((0..rows).map(|row| count(text(row), needle(row)) as u64).collect()))
        };
        Ok(Kernel::new(DataType::UInt64, run).costly())
    }
}

/// An array of pieces of the argument at `index`.
fn pieces(index: usize, cut: impl Fn(&[u8]) -> Vec<&[u8]> + Send + Sync + 'static) -> Kernel {
    let run = move |args: &[Datum], rows| {
        let (text, mut members) = (args[index].strings(), arrow::array::BinaryViewBuilder::new());
        let add = |row| cut(text(row)).into_iter().map(|piece| members.append_value(piece)).count();
        let offsets = arrow::buffer::OffsetBuffer::from_lengths((0..rows).map(add));
        pando_types::list_array(offsets, std::sync::Arc::new(members.finish()))
    };
    Kernel::new(DataType::array(DataType::String), run).costly()
}

fn split(call: &Call, is_regex: bool) -> Result<Kernel> {
    call.expect(&TWO_STRINGS)?;
    let separator = call.constant(0, "string", Value::as_bytes)?;
    if separator.is_empty() {
        return Ok(pieces(1, |text| text.chunks(1).collect()));
    }
    let pattern = if is_regex { user_regex(call.text(0)?)? } else { regex(&escaped(separator))? };
    Ok(pieces(1, move |text| pattern.split(text).collect()))
}

/// A `limit` of 0 replaces every match.
fn replace(call: &Call, is_regex: bool, limit: usize) -> Result<Kernel> {
    call.expect(&[DataType::is_string, DataType::is_string, DataType::is_string])?;
    let (needle, replacement) =
        (call.constant(1, "string", Value::as_bytes)?, call.constant(2, "string", Value::as_bytes)?.to_vec());
    if needle.is_empty() {
        return Ok(Kernel::identity(DataType::String));
    }
    let pattern = if is_regex { user_regex(call.text(1)?)? } else { regex(&escaped(needle))? };
    // ClickHouse writes a group as \1 and a backslash as \\, where the regex crate writes ${1}, and a dollar as $$.
    let template =
        regex(r"\\([0-9])|\\(\\)|\$")?.replace_all(&replacement, |found: &regex::bytes::Captures| match found.get(1) {
            Some(group) => [b"${", group.as_bytes(), b"}"].concat(),
            None => found.get(2).map_or(&b"$$"[..], |backslash| backslash.as_bytes()).to_vec(),
        });
    let template = template.into_owned();
    Ok(Kernel::rewrite(move |text, out| {
        out.extend_from_slice(&match is_regex {
            true => pattern.replacen(text, limit, template.as_slice()),
            false => pattern.replacen(text, limit, NoExpand(&replacement)),
        });
        Ok(())
    }))
}
