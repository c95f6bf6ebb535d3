//! Walks JSON text in place. The text is checked once, and after that nothing can fail.

use std::borrow::Cow;
use std::cmp::Ordering;

use pando_types::text;

/// Deeper documents are not JSON, to ClickHouse either. It also bounds the recursion here.
const MAX_DEPTH: usize = 1024;

/// The text of exactly one valid value.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a [u8]);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Null,
    Bool(bool),
    Number,
    String,
    Array,
    Object,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        Self::parse_and_get(text, &[])
    }

    /// [`Self::parse`], and then [`Self::get`] with each key, in one pass over the text.
    pub fn parse_and_get(text: &'a [u8], keys: &[&[u8]]) -> Option<Self> {
        let (text, mut found) = (text.trim_ascii(), None);
        let is_valid =
            (text.is_ascii() || str::from_utf8(text).is_ok()) && after_sought(text, 0, keys, &mut found)?.is_empty();
        found.filter(|_| is_valid)
    }

    pub fn text(self) -> &'a [u8] {
        self.0
    }

    pub fn kind(self) -> Kind {
        match self.0[0] {
            b'n' => Kind::Null,
            first @ (b't' | b'f') => Kind::Bool(first == b't'),
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    /// An array's members, or an object's with their keys. Anything else has none.
    pub fn members(self) -> impl Iterator<Item = (Option<Self>, Self)> {
        let is_object = self.kind() == Kind::Object;
        let mut rest = if is_object || self.kind() == Kind::Array { self.0 } else { &[] };
        // Each value follows one mark: a bracket, a comma or a colon.
        let mut next = move || {
            let text = rest.trim_ascii_start().get(1..)?.trim_ascii_start();
            rest = after_value(text, 0)?;
            Some(Self(&text[..text.len() - rest.len()]))
        };
        std::iter::from_fn(move || Some((if is_object { Some(next()?) } else { None }, next()?)))
    }

    pub fn get(self, key: &[u8]) -> Option<Self> {
        self.members().find_map(|(own, value)| own?.spells(key).then_some(value))
    }

    /// For a string. An escape only ever makes its text longer.
    #[inline(always)]
    fn spells(self, wanted: &[u8]) -> bool {
        let inside = &self.0[1..self.0.len() - 1];
        match inside.len().cmp(&wanted.len()) {
            Ordering::Less => false,
            _ if inside.contains(&b'\\') => self.string().is_some_and(|text| text == wanted),
            order => order.is_eq() && inside.iter().eq(wanted),
        }
    }

    /// A member by its place, from 1 or from the end.
    pub fn at(self, place: i64) -> Option<Self> {
        let index = if place < 0 {
            self.members().count().checked_sub(place.unsigned_abs() as usize)
        } else {
            (place as usize).checked_sub(1)
        };
        self.members().nth(index?).map(|(_, value)| value)
    }

    pub fn string(self) -> Option<Cow<'a, [u8]>> {
        let inside = self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        match text::find(inside, |byte| byte == b'\\') {
            None => Some(inside.into()),
            Some(_) => serde_json::from_slice::<String>(self.0).ok().map(|text| text.into_bytes().into()),
        }
    }

    /// Appends the value without spaces, and with its strings and numbers in one spelling.
    pub fn write(self, out: &mut Vec<u8>) {
        match self.kind() {
            Kind::String => text::JsonStyle::default().string(self.string().unwrap_or_default(), out),
            Kind::Number if text::parse_integer::<i128>(self.0).is_err() => {
                text::write_float(text::parse_float::<f64>(self.0).unwrap_or_default(), out);
            }
            Kind::Array | Kind::Object => {
                out.push(self.0[0]);
                for (index, (key, value)) in self.members().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    if let Some(key) = key {
                        key.write(out);
                        out.push(b':');
                    }
                    value.write(out);
                }
                out.extend(self.0.last());
            }
            _ => out.extend_from_slice(self.0),
        }
    }
}

/// What follows the value that `text` starts with, if it starts with one.
#[inline(always)]
fn after_value(text: &[u8], depth: usize) -> Option<&[u8]> {
    match text.split_first()? {
        (b'"', inside) => after_string(inside),
        (b't', _) => text.strip_prefix(b"true"),
        (b'f', _) => text.strip_prefix(b"false"),
        (b'n', _) => text.strip_prefix(b"null"),
        (b'[' | b'{', _) => after_members(text, depth, &[], &mut None),
        _ => after_number(text),
    }
}

/// [`after_value`], which also notes the value that `keys` lead to.
#[inline(always)]
fn after_sought<'a>(text: &'a [u8], depth: usize, keys: &[&[u8]], found: &mut Option<Json<'a>>) -> Option<&'a [u8]> {
    if !keys.is_empty() && text.starts_with(b"{") {
        return after_members(text, depth, keys, found);
    }
    let rest = after_value(text, depth)?;
    *found = keys.is_empty().then(|| Json(&text[..text.len() - rest.len()]));
    Some(rest)
}

/// For an array or an object. Of the members with the first key, only the first counts.
fn after_members<'a>(
    text: &'a [u8],
    depth: usize,
    mut keys: &[&[u8]],
    found: &mut Option<Json<'a>>,
) -> Option<&'a [u8]> {
    let (close, mut rest) = (if text[0] == b'[' { b']' } else { b'}' }, text[1..].trim_ascii_start());
    if depth >= MAX_DEPTH {
        return None;
    } else if rest.first() == Some(&close) {
        return Some(&rest[1..]);
    }
    loop {
        let mut is_sought = false;
        if close == b'}' {
            let after_key = after_string(rest.strip_prefix(b"\"")?)?;
            is_sought = keys.first().is_some_and(|key| Json(&rest[..rest.len() - after_key.len()]).spells(key));
            rest = after_key.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        }
        let after = match is_sought {
            true => after_sought(rest, depth + 1, &std::mem::take(&mut keys)[1..], found),
            false => after_value(rest, depth + 1),
        };
        match after?.trim_ascii_start().split_first()? {
            (b',', after) => rest = after.trim_ascii_start(),
            (&mark, after) => return (mark == close).then_some(after),
        }
    }
}

#[inline(always)]
fn after_string(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        rest = match &rest[text::find(rest, |byte| (byte == b'"') | (byte == b'\\') | (byte < b' '))?..] {
            [b'"', after @ ..] => return Some(after),
            [b'\\', b'u', after @ ..] if after.get(..4)?.iter().all(u8::is_ascii_hexdigit) => after,
            [b'\\', letter, after @ ..] if b"\"\\/bfnrt".contains(letter) => after,
            _ => return None,
        };
    }
}

fn after_number(text: &[u8]) -> Option<&[u8]> {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let rest = unsigned.strip_prefix(b"0").or_else(|| after_digits(unsigned))?;
    match rest.strip_prefix(b".").map_or(Some(rest), after_digits)? {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => after_digits(exponent),
        rest => Some(rest),
    }
}
