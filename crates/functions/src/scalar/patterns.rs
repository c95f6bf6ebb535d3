//! `LIKE` patterns and ClickHouse's regular expressions, as matchers.

use memchr::memmem::Finder;
use pando_types::{Result, error};
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind, Look};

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

#[derive(Clone)]
pub(super) enum Like {
    /// A prefix, texts that follow in this order, and a suffix, with anything between them.
    Pieces(Vec<u8>, Vec<Finder<'static>>, Vec<u8>),
    Regex(Regex),
}

impl Like {
    pub fn new(pattern: &[u8], ignore_case: bool) -> Result<Self> {
        use LikePart::{AnyCharacter, AnyText, Text};
        if pattern.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1 {
            return Err(error!(CANNOT_PARSE_ESCAPE_SEQUENCE, "A pattern of LIKE cannot end with a lone backslash"));
        }
        let parts = like_parts(pattern);
        Ok(match parts.as_slice() {
            mut between if !ignore_case && parts.contains(&AnyText) && !parts.contains(&AnyCharacter) => {
                let text = |part: &LikePart| if let Text(text) = part { text.clone() } else { Vec::new() };
                let ends = [between.split_off_first(), between.split_off_last()];
                let [prefix, suffix] = ends.map(|end| end.map(text).unwrap_or_default());
                let texts = between.iter().filter(|part| **part != AnyText);
                Self::Pieces(prefix, texts.map(|part| Finder::new(&text(part)).into_owned()).collect(), suffix)
            }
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

    /// The longest text that a match must have between its ends.
    pub fn needle(&self) -> Option<Finder<'static>> {
        let Self::Pieces(_, finders, _) = self else { return None };
        finders.iter().max_by_key(|finder| finder.needle().len()).cloned()
    }

    /// Whether a string matches as soon as it has the [`Self::needle`].
    pub fn is_one_needle(&self) -> bool {
        matches!(self, Self::Pieces(prefix, finders, suffix) if prefix.is_empty() && finders.len() == 1 && suffix.is_empty())
    }

    #[inline]
    pub fn matches<'a>(&self, text: &'a [u8]) -> bool {
        match self {
            Self::Pieces(prefix, finders, suffix) => {
                // Comparing with nothing would still cost a call.
                let rest = if prefix.is_empty() { Some(text) } else { text.strip_prefix(&prefix[..]) };
                let rest = if suffix.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(&suffix[..])) };
                let find = |rest: &'a [u8], finder: &Finder| Some(&rest[finder.find(rest)? + finder.needle().len()..]);
                rest.and_then(|rest| finders.iter().try_fold(rest, find)).is_some()
            }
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

/// The pieces that a compiled expression matches one after another.
pub(super) fn sequence_of(pattern: &Regex) -> Vec<Hir> {
    let parsed =
        ParserBuilder::new().utf8(false).dot_matches_new_line(true).octal(true).build().parse(pattern.as_str());
    match parsed.as_ref().map(Hir::kind) {
        Ok(HirKind::Concat(parts)) => parts.clone(),
        _ => Vec::from_iter(parsed),
    }
}

/// The longest text that every match has, unless the expression is tied to the start and so gives up at once.
pub(super) fn needle_of(pattern: &Regex) -> Option<Finder<'static>> {
    let parts = sequence_of(pattern);
    let texts =
        parts.iter().filter_map(|part| if let HirKind::Literal(text) = part.kind() { Some(&text.0) } else { None });
    let is_tied = matches!(parts.first()?.kind(), HirKind::Look(Look::Start));
    texts
        .max_by_key(|text| text.len())
        .filter(|text| text.len() > 1 && !is_tied)
        .map(|text| Finder::new(text).into_owned())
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
