//! Finds where JSON values end, and reads one as a given type. Strings may hold any bytes, as ClickHouse allows.

use std::ops::Range;

use pando_types::{DataType, ErrorCode, Result, TimeZone, Value, error, fail, kernels, text};

use super::window::{Split, Stop};

/// A member of an object, or with no key, of an array.
pub struct Member {
    /// With its quotes.
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
}

pub fn skip_space(text: &[u8], at: usize) -> Split<(usize, u8)> {
    let at = at + text[at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
    Ok((at, *text.get(at).ok_or(Stop::Incomplete)?))
}

pub fn unexpected(text: &[u8], at: usize, wanted: &str) -> Stop {
    Stop::Bad(
        at,
        text::cannot_parse(
            ErrorCode::CANNOT_PARSE_INPUT_ASSERTION_FAILED,
            &text[at..],
            format_args!("JSON: expected {wanted}"),
        ),
    )
}

/// Where the value that starts at `start` ends. What is nested in it is checked only when it is read.
pub fn value_end(text: &[u8], start: usize) -> Split {
    let (mut at, mut depth) = (start, 0usize);
    loop {
        match *text.get(at).ok_or(Stop::Incomplete)? {
            b'"' => loop {
                at +=
                    1 + memchr::memchr2(b'"', b'\\', text.get(at + 1..).unwrap_or_default()).ok_or(Stop::Incomplete)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            _ => {
                let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let length = text[at..].iter().position(|byte| !is_word(byte)).ok_or(Stop::Incomplete)?;
                return if length > 0 { Ok(at + length) } else { Err(unexpected(text, at, "a value")) };
            }
        }
        at += 1;
        if depth == 0 {
            return Ok(at);
        }
    }
}

/// The key that starts at `at`, and where its value starts.
pub fn key(text: &[u8], at: usize) -> Split<(Range<usize>, usize)> {
    if text[at] != b'"' {
        return Err(unexpected(text, at, "a name in double quotes"));
    }
    let end = value_end(text, at)?;
    match skip_space(text, end)? {
        (colon, b':') => Ok((at..end, skip_space(text, colon + 1)?.0)),
        (other, _) => Err(unexpected(text, other, "':'")),
    }
}

/// Splits the array or object that `text` starts with into its members, and gives its length.
pub fn split_members(text: &[u8], members: &mut Vec<Member>) -> Split {
    members.clear();
    let (is_object, close) = (text[0] == b'{', if text[0] == b'{' { b'}' } else { b']' });
    let (mut at, mut next) = skip_space(text, 1)?;
    while next != close {
        let (key, start) = if is_object { key(text, at).map(|(key, start)| (Some(key), start))? } else { (None, at) };
        let end = value_end(text, start)?;
        members.push(Member { key, value: start..end });
        (at, next) = match skip_space(text, end)? {
            (comma, b',') => skip_space(text, comma + 1)?,
            (at, next) if next == close => (at, next),
            (other, _) => return Err(unexpected(text, other, "',' or a closing bracket")),
        };
    }
    Ok(at + 1)
}

/// The members of a whole array or object, each with its key's text.
pub fn members_of(json: &[u8]) -> Result<Vec<(Vec<u8>, &[u8])>> {
    let mut members = Vec::new();
    match split_members(json, &mut members) {
        Ok(_) => {}
        Err(Stop::Bad(_, error)) => return Err(error),
        Err(Stop::Incomplete) => fail!(CANNOT_PARSE_INPUT_ASSERTION_FAILED, "A JSON value's brackets do not match"),
    }
    let member = |Member { key, value }| Ok((key.map_or(Ok(Vec::new()), |key| unquote(&json[key]))?, &json[value]));
    members.into_iter().map(member).collect()
}

/// The contents of a string, or any other value as it is written.
pub fn unquote(json: &[u8]) -> Result<Vec<u8>> {
    let [b'"', .., b'"'] = json else { return Ok(json.to_vec()) };
    let mut out = Vec::with_capacity(json.len());
    unquote_into(json, &mut out).map(|_| out)
}

/// Appends the contents of the string that `json` starts with, and gives the bytes that it takes.
pub fn unquote_into(json: &[u8], out: &mut Vec<u8>) -> Result<usize> {
    let bad = || error!(CANNOT_PARSE_ESCAPE_SEQUENCE, "A JSON string has a bad escape sequence");
    let mut rest = &json[1..];
    loop {
        let at = text::find(rest, |byte| (byte == b'"') | (byte == b'\\')).ok_or_else(bad)?;
        kernels::append(out, rest, at);
        rest = &rest[at..];
        match *rest {
            [b'"', ..] => return Ok(json.len() - rest.len() + 1),
            [_, b'u', ..] => {
                let mut units = Vec::new();
                while let [b'\\', b'u', tail @ ..] = rest {
                    let (digits, tail) = tail.split_at_checked(4).ok_or_else(bad)?;
                    let unit = str::from_utf8(digits).ok().and_then(|digits| u16::from_str_radix(digits, 16).ok());
                    units.push(unit.ok_or_else(bad)?);
                    rest = tail;
                }
                out.extend(String::from_utf16(&units).map_err(|_| bad())?.bytes());
                continue;
            }
            [_, byte @ (b'"' | b'\\' | b'/'), ..] => out.push(byte),
            [_, letter, ..] if let Some(index) = b"bfnrt".iter().position(|&known| known == letter) => {
                out.push(b"\x08\x0c\n\r\t"[index]);
            }
            _ => return Err(bad()),
        }
        rest = &rest[2..];
    }
}

/// `null` gives NULL whatever the type. Within an array or a tuple, it gives the member's default.
pub fn parse(ty: &DataType, json: &[u8], zone: TimeZone) -> Result<Value> {
    let inner = |ty: &DataType, json: &[u8]| {
        parse(ty, json, zone).map(|value| if value.is_null() { ty.default_value() } else { value })
    };
    let mismatch = || text::cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, json, ty);
    Ok(match (ty.base(), json[0]) {
        _ if json == b"null" => Value::Null,
        (DataType::Map(key, mapped), b'{') => {
            let pair = |(name, json): (Vec<u8>, _)| {
                Ok(Value::Tuple(vec![text::parse_value(key, &name, zone)?, inner(mapped, json)?]))
            };
            Value::Array(members_of(json)?.into_iter().map(pair).collect::<Result<_>>()?)
        }
        (_, b'[') if let Some(element) = ty.element() => {
            Value::Array(members_of(json)?.into_iter().map(|(_, json)| inner(&element, json)).collect::<Result<_>>()?)
        }
        (DataType::Tuple(elements), b'[') => {
            let members =
                Some(members_of(json)?).filter(|members| members.len() == elements.len()).ok_or_else(mismatch)?;
            Value::Tuple(
                elements
                    .iter()
                    .zip(members)
                    .map(|(element, (_, json))| inner(&element.ty, json))
                    .collect::<Result<_>>()?,
            )
        }
        (DataType::Tuple(elements), b'{') if elements.iter().all(|element| !element.name.is_empty()) => {
            let members = members_of(json)?;
            let named = |name: &str| {
                members.iter().find(|(key, _)| key == name.as_bytes()).map_or(&b"null"[..], |member| member.1)
            };
            Value::Tuple(
                elements.iter().map(|element| inner(&element.ty, named(&element.name))).collect::<Result<_>>()?,
            )
        }
        _ if ty.is_number() && matches!(json, b"true" | b"false") => {
            text::parse_value(ty, if json == b"true" { b"1" } else { b"0" }, zone)?
        }
        _ => text::parse_value(ty, &unquote(json)?, zone)?,
    })
}
