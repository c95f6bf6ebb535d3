//! `LIKE` patterns and ClickHouse's regular expressions, as matchers.

use memchr::memmem::Finder;
use pando_types::{Result, error};
use regex::bytes::{Regex, RegexBuilder};

use crate::columns::Datum;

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

pub(super) enum Like {
    Contains(Box<Finder<'static>>),
    /// A prefix and a suffix, with any text between them.
    Ends(Vec<u8>, Vec<u8>),
    Regex(Regex),
}

impl Like {
    pub fn new(pattern: &[u8], ignore_case: bool) -> Result<Self> {
        use LikePart::{AnyCharacter, AnyText, Text};
        if pattern.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            return Err(error!(CANNOT_PARSE_ESCAPE_SEQUENCE, "A pattern of LIKE cannot end with a lone backslash"));
        }
        let parts = like_parts(pattern);
        Ok(match (parts.as_slice(), ignore_case) {
            ([AnyText, Text(needle), AnyText], false) => Self::Contains(Box::new(Finder::new(needle).into_owned())),
            ([Text(prefix), AnyText], false) => Self::Ends(prefix.clone(), Vec::new()),
            ([AnyText, Text(suffix)], false) => Self::Ends(Vec::new(), suffix.clone()),
            _ => {
                let piece = |part: &LikePart| match part {
                    Text(text) => escaped(text),
                    AnyCharacter => ".".to_owned(),
                    AnyText => ANY_BYTES.to_owned(),
                };
                const ANY_BYTES: &str = "(?-u:.)*";
                // Without anchors where `%` makes them idle, the search can skip ahead to a literal.
                let whole = format!("^{}$", parts.iter().map(piece).collect::<String>());
                let open = whole.strip_prefix(&format!("^{ANY_BYTES}")).unwrap_or(&whole);
                let open = open.strip_suffix(&format!("{ANY_BYTES}$")).unwrap_or(open);
                Self::Regex(compile(&format!("{}{open}", if ignore_case { "(?i)" } else { "" }))?)
            }
        })
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        match self {
            Self::Contains(finder) => finder.find(text).is_some(),
            Self::Ends(prefix, suffix) => text.starts_with(prefix) && text.ends_with(suffix),
            Self::Regex(pattern) => pattern.is_match(text),
        }
    }
}

/// A regular expression that matches exactly these bytes.
pub(super) fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().fold(String::new(), |mut out, chunk| {
        out.push_str(&regex::escape(chunk.valid()));
        out.extend(chunk.invalid().iter().map(|byte| format!(r"(?-u:\x{byte:02X})")));
        out
    })
}

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    let built = RegexBuilder::new(pattern).dot_matches_new_line(true).octal(true).build();
    built.map_err(|cause| error!(CANNOT_COMPILE_REGEXP, "Cannot compile the regular expression: {cause}"))
}

/// Reads ClickHouse's dialect, RE2. Its shorthand classes are ASCII only, a class has no set operations, and a brace
/// that begins no count stands for itself.
pub(super) fn regex(pattern: &[u8]) -> Result<Regex> {
    const SHORTHANDS: [(char, &str); 10] = [
        ('d', "[0-9]"),
        ('D', "[^0-9]"),
        ('w', "[[:word:]]"),
        ('W', "[[:^word:]]"),
        ('s', r"[\t\n\f\r ]"),
        ('S', r"[^\t\n\f\r ]"),
        ('b', r"(?-u:\b)"),
        ('B', r"(?-u:\B)"),
        ('<', "<"),
        ('>', ">"),
    ];
    let text =
        str::from_utf8(pattern).map_err(|_| error!(CANNOT_COMPILE_REGEXP, "A regular expression must be UTF-8"))?;
    let (mut ours, mut letters, mut class_start) = (String::new(), text.chars(), None);
    while let Some(letter) = letters.next() {
        let (rest, in_class) = (letters.as_str(), class_start.is_some());
        let is_count = || {
            rest.split_once('}').is_some_and(|(count, _)| {
                count.starts_with(|c: char| c.is_ascii_digit()) && count.chars().all(|c| c.is_ascii_digit() || c == ',')
            })
        };
        match letter {
            '\\' => match letters.next() {
                Some(class) if let Some((_, spelled)) = SHORTHANDS.iter().find(|(short, _)| *short == class) => {
                    ours.push_str(spelled)
                }
                Some('Q') => {
                    let (literal, after) = rest[1..].split_once(r"\E").unwrap_or((&rest[1..], ""));
                    ours.push_str(&regex::escape(literal));
                    letters = after.chars();
                }
                Some('p' | 'P' | 'x')
                    if let Some((braced, after)) = rest.split_once('}').filter(|_| rest[1..].starts_with('{')) =>
                {
                    ours.extend(["\\", braced, "}"]);
                    letters = after.chars();
                }
                escaped => ours.extend(std::iter::once(letter).chain(escaped)),
            },
            '[' if in_class
                && rest.starts_with(':')
                && let Some((name, after)) = rest.split_once(":]") =>
            {
                ours.extend(["[", name, ":]"]);
                letters = after.chars();
            }
            '[' | '&' | '~' if in_class => ours.extend(['\\', letter]),
            '(' if !in_class && let Some(after) = rest.strip_prefix("?)") => letters = after.chars(),
            '{' if !is_count() => ours.push_str(r"\{"),
            _ => {
                match letter {
                    '[' => class_start = Some(ours.len()),
                    ']' => class_start = class_start.filter(|&start| matches!(&ours[start..], "[" | "[^")),
                    _ => {}
                }
                ours.push(letter);
            }
        }
    }
    compile(&ours)
}

/// What `compile` makes of an argument's text: once if it is a constant, and else whenever it differs from the row before.
pub(super) struct Compiled<T> {
    constant: Option<T>,
    compile: Box<Compiler<T>>,
}

type Compiler<T> = dyn Fn(&[u8]) -> Result<T> + Send + Sync;

impl<T> Compiled<T> {
    pub fn new(
        argument: &crate::Argument,
        compile: impl Fn(&[u8]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let constant = argument.constant.as_ref().and_then(|value| value.as_bytes()).map(&compile).transpose()?;
        Ok(Self { constant, compile: Box::new(compile) })
    }

    pub fn reader<'a>(&'a self, argument: &'a Datum) -> PatternReader<'a, T> {
        PatternReader { compiled: self, argument, latest: None }
    }
}

pub(super) struct PatternReader<'a, T> {
    compiled: &'a Compiled<T>,
    argument: &'a Datum,
    latest: Option<(&'a [u8], T)>,
}

impl<T> PatternReader<'_, T> {
    #[inline]
    pub fn at(&mut self, row: usize) -> Result<&T> {
        if let Some(constant) = &self.compiled.constant {
            return Ok(constant);
        }
        let text = self.argument.strings()(row);
        let known = self.latest.take().filter(|(latest, _)| *latest == text);
        let latest = known.map_or_else(|| (self.compiled.compile)(text).map(|made| (text, made)), Ok)?;
        Ok(&self.latest.insert(latest).1)
    }
}
