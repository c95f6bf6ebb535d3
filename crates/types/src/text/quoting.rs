//! Quotes and backslash escapes, as SQL and TabSeparated share them.

use crate::{Result, fail};

/// The place of the first byte that is `wanted`. It tests 16 at a time, if `wanted` has no branch: use `|`, not `||`.
#[inline(always)]
pub fn find(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> Option<usize> {
    let Some(last) = bytes.len().checked_sub(16) else { return bytes.iter().position(|&byte| wanted(byte)) };
    let mut start = 0;
    loop {
        let mut hits = *bytes[start..].first_chunk::<16>()?;
        for byte in &mut hits {
            *byte = if wanted(*byte) { 0xff } else { 0 };
        }
        match first_hit(hits) {
            None if start == last => return None,
            None => start = last.min(start + 16),
            Some(at) => return Some(start + at),
        }
    }
}

#[inline(always)]
fn first_hit(hits: [u8; 16]) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and the load takes the array's 16 bytes, at any alignment.
    let at = unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_movemask_epi8};
        _mm_movemask_epi8(_mm_loadu_si128(hits.as_ptr().cast())).trailing_zeros()
    };
    #[cfg(not(target_arch = "x86_64"))]
    let at = u128::from_le_bytes(hits).trailing_zeros() / 8;
    (at < 16).then_some(at as usize)
}

/// Appends `bytes` with control characters, backslashes and `quote` escaped.
pub fn escape(bytes: &[u8], quote: u8, out: &mut Vec<u8>) {
    let mut rest = bytes;
    while let Some(at) = find(rest, |byte| (byte < 0x0e) | (byte == b'\\') | (byte == quote)) {
        out.extend_from_slice(&rest[..at]);
        match rest[at] {
            0 => out.extend_from_slice(b"\\0"),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            control if control < 0x0e => out.push(control),
            byte => out.extend_from_slice(&[b'\\', byte]),
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
}

/// Appends `bytes` with their backslash escapes undone.
pub fn unescape(bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut rest = bytes;
    while let Some(at) = find(rest, |byte| byte == b'\\') {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at + 1..];
        rest = &rest[unescape_one(rest, out)?..];
    }
    out.extend_from_slice(rest);
    Ok(())
}

/// Undoes the escape that follows a backslash, and returns its length.
fn unescape_one(after_backslash: &[u8], out: &mut Vec<u8>) -> Result<usize> {
    let hex = |digit: u8| char::from(digit).to_digit(16);
    match *after_backslash {
        [] => fail!(CANNOT_PARSE_ESCAPE_SEQUENCE, "The text ends with a lone backslash"),
        [b'x', high, low, ..] if let (Some(high), Some(low)) = (hex(high), hex(low)) => {
            out.push((high * 16 + low) as u8);
            return Ok(3);
        }
        [b'x', ..] => fail!(CANNOT_PARSE_ESCAPE_SEQUENCE, "\\x must be followed by two hexadecimal digits"),
        [b'N', ..] => {}
        [byte @ (b'\\' | b'\'' | b'"' | b'`' | b'/' | b'=' | ..0x20 | 0x7f), ..] => out.push(byte),
        [letter, ..] if let Some(index) = b"0abefnrtv".iter().position(|&known| known == letter) => {
            out.push(b"\0\x07\x08\x1b\x0c\n\r\t\x0b"[index]);
        }
        // Other escapes keep their backslash, so that patterns such as '\d' and '\%' mean what they say.
        [byte, ..] => out.extend_from_slice(&[b'\\', byte]),
    }
    Ok(1)
}

/// Reads the quoted string that `text` starts with, whatever its quote is. Returns it and the bytes that it took.
pub fn unquote(text: &[u8]) -> Result<(Vec<u8>, usize)> {
    let mut out = Vec::new();
    unquote_into(text, &mut out).map(|length| (out, length))
}

/// [`unquote`], which appends the string to `out`.
pub fn unquote_into(text: &[u8], out: &mut Vec<u8>) -> Result<usize> {
    let Some(&quote) = text.first() else { fail!(CANNOT_PARSE_QUOTED_STRING, "Expected a quoted string") };
    let mut at = 1;
    while let Some(run) = find(&text[at..], |byte| (byte == quote) | (byte == b'\\')) {
        out.extend_from_slice(&text[at..at + run]);
        at += run + 1;
        if text[at - 1] == b'\\' {
            at += unescape_one(&text[at..], out)?;
        } else if text.get(at) == Some(&quote) {
            out.push(quote);
            at += 1;
        } else {
            return Ok(at);
        }
    }
    fail!(CANNOT_PARSE_QUOTED_STRING, "A quoted string is not closed")
}

pub(super) fn write_in_quotes(bytes: &[u8], quote: u8, out: &mut Vec<u8>) {
    out.push(quote);
    escape(bytes, quote, out);
    out.push(quote);
}

fn quoted(text: &str, quote: u8) -> String {
    let mut out = Vec::with_capacity(text.len() + 2);
    write_in_quotes(text.as_bytes(), quote, &mut out);
    String::from_utf8(out).expect("escaping touches only ASCII")
}

/// A SQL string literal.
pub fn quote_string(text: &str) -> String {
    quoted(text, b'\'')
}

pub fn quote_identifier(name: &str) -> String {
    quoted(name, b'`')
}

/// Whether `name` is only ASCII letters, digits and underscores, and starts with no digit.
pub fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Leaves plain words bare. Of SQL's keywords it knows only those that ClickHouse quotes too.
pub fn quote_identifier_if_needed(name: &str) -> String {
    let is_reserved = ["all", "distinct", "from", "null", "select", "table", "values"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(name));
    if is_word(name) && !is_reserved { name.to_owned() } else { quote_identifier(name) }
}
