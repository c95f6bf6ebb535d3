//! Walks JSON text in place. The text is checked once, and after that nothing can fail.

use std::borrow::Cow;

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
        let text = text.trim_ascii();
        (str::from_utf8(text).is_ok() && after_value(text, 0)?.is_empty()).then_some(Self(text))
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
        self.members().find_map(|(own, value)| (own?.string()? == key).then_some(value))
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
        match memchr::memchr(b'\\', inside) {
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
fn after_value(text: &[u8], depth: usize) -> Option<&[u8]> {
    let (close, inside) = match text.split_first()? {
        (b'"', inside) => return after_string(inside),
        (b't', _) => return text.strip_prefix(b"true"),
        (b'f', _) => return text.strip_prefix(b"false"),
        (b'n', _) => return text.strip_prefix(b"null"),
        (b'[', inside) if depth < MAX_DEPTH => (b']', inside),
        (b'{', inside) if depth < MAX_DEPTH => (b'}', inside),
        _ => return after_number(text),
    };
    let mut rest = inside.trim_ascii_start();
    if rest.first() == Some(&close) {
        return Some(&rest[1..]);
    }
    loop {
        if close == b'}' {
            rest = after_string(rest.strip_prefix(b"\"")?)?.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
        }
        match after_value(rest, depth + 1)?.trim_ascii_start().split_first()? {
            (b',', after) => rest = after.trim_ascii_start(),
            (&mark, after) => return (mark == close).then_some(after),
        }
    }
}

fn after_string(mut rest: &[u8]) -> Option<&[u8]> {
    loop {
        rest = match &rest[rest.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ')?..] {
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
