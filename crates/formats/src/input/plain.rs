//! Reads text rows in one pass, as long as they are laid out like the row before and spell their values plainly.
//!
//! Programs write every row alike: the same keys in the same order, with the same spaces. A format's own parser reads one
//! row, and hands over the bytes that stood between its values. A row that strays from them in any way is dropped here and
//! left to that parser. So this module reports no errors, and what it accepts must mean the same to that parser.

use std::ops::Range;

use pando_types::text::{self, find};
use pando_types::{DataType, Result, TimeZone, Value};

use super::builder::{BlockBuilder, ColumnBuilder};
use super::json_value;
use super::store::{Store, Values};
use super::window::Window;

/// The most rows that pass between two tries, while every try fails.
const LONGEST_WAIT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Tsv { escapes: bool },
    Csv { delimiter: u8 },
    Sql,
    Json,
}

pub struct Layout {
    pub syntax: Syntax,
    /// The bytes before each value, and the column that it fills.
    pub cells: Vec<(Vec<u8>, Option<usize>)>,
    pub end: Vec<u8>,
}

impl Layout {
    /// That of `row`, given where its values are.
    pub fn of(syntax: Syntax, row: &[u8], values: impl Iterator<Item = (Range<usize>, Option<usize>)>) -> Self {
        let mut end = 0;
        let cells =
            values.map(|(value, target)| (row[std::mem::replace(&mut end, value.end)..value.start].to_vec(), target));
        Self { syntax, cells: cells.collect(), end: row[end..].to_vec() }
    }
}

#[derive(Default)]
pub struct PlainRows {
    /// The rows to let pass before the next try, and how many that were after the last.
    wait: usize,
    last_wait: usize,
}

impl PlainRows {
    /// Reads on from the row that a parser has just added, whose `layout` this is.
    pub fn follow(
        &mut self,
        window: &mut Window,
        builder: &mut BlockBuilder,
        layout: impl FnOnce(&[u8]) -> Option<Layout>,
    ) -> Result<()> {
        if self.wait > 0 || window.unread() <= 1 {
            self.wait = self.wait.saturating_sub(1);
            return Ok(());
        }
        let rows = match layout(window.record()) {
            Some(layout) => read_rows(&layout, window, builder)?,
            None => 0,
        };
        // Making a layout costs about as much as it saves on a few rows.
        self.last_wait = if rows < 4 { LONGEST_WAIT.min(2 * self.last_wait + 1) } else { 0 };
        self.wait = self.last_wait;
        Ok(())
    }
}

fn read_rows(layout: &Layout, window: &mut Window, builder: &mut BlockBuilder) -> Result<usize> {
    let (text, longest) = window.ahead();
    let punctuation = layout.cells.iter().map(|(before, _)| before.len()).sum::<usize>() + layout.end.len();
    let (mut scratch, mut rest, mut rows) = (Vec::new(), text, 0);
    while !builder.is_full() {
        let is_gap = |byte: &&u8| matches!(layout.syntax, Syntax::Sql | Syntax::Json) && b", \t\n\r".contains(byte);
        let row = &rest[rest.iter().take_while(is_gap).count()..];
        let mut cursor = Cursor { rest: row, syntax: layout.syntax, scratch: &mut scratch };
        let length = cursor.row(layout, builder).map(|()| row.len() - cursor.rest.len());
        // A row in which every field is empty has rules of its own.
        let Some(length) = length.filter(|&length| length > punctuation && length <= longest) else {
            builder.drop_row();
            break;
        };
        builder.end_row(length)?;
        (rest, rows) = (cursor.rest, rows + 1);
    }
    window.skip(text.len() - rest.len());
    Ok(rows)
}

/// Each method gives `None` to leave the row to the format's own parser.
struct Cursor<'a, 's> {
    rest: &'a [u8],
    syntax: Syntax,
    scratch: &'s mut Vec<u8>,
}

impl<'a> Cursor<'a, '_> {
    fn row(&mut self, layout: &Layout, builder: &mut BlockBuilder) -> Option<()> {
        for (before, target) in &layout.cells {
            self.eat_all(before)?;
            match target {
                Some(target) => self.cell(&mut builder.columns[*target])?,
                None if self.syntax == Syntax::Json => _ = self.take(json_value::value_end(self.rest, 0).ok()?),
                None => _ = self.field(false)?,
            }
        }
        self.eat_all(&layout.end)
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    #[inline(always)]
    fn eat_all(&mut self, bytes: &[u8]) -> Option<()> {
        let found = match (bytes, self.rest.get(..bytes.len())?) {
            ([], _) => true,
            ([byte], here) => *byte == here[0],
            (_, here) => bytes == here,
        };
        found.then(|| _ = self.take(bytes.len()))
    }

    #[inline(always)]
    fn eat_null(&mut self) -> bool {
        let rest = match self.syntax {
            Syntax::Tsv { .. } | Syntax::Csv { .. } => self.rest.strip_prefix(b"\\N"),
            Syntax::Sql => self.rest.strip_prefix(b"NULL"),
            Syntax::Json => self.rest.strip_prefix(b"null"),
        };
        rest.map(|rest| self.rest = rest).is_some()
    }

    #[inline(always)]
    fn cell(&mut self, column: &mut ColumnBuilder) -> Option<()> {
        if self.eat_null() {
            return column.push(Value::Null).ok();
        }
        let is_nested = matches!(column.store.values, Values::Lists { .. } | Values::Tuples(_));
        match self.syntax {
            Syntax::Sql | Syntax::Json => self.value(&mut column.store, column.zone),
            Syntax::Csv { delimiter } if [delimiter, b'\n', b'\r'].contains(self.rest.first()?) => {
                column.push_omitted().ok()
            }
            _ => match self.field(!is_nested)? {
                [] if column.store.ty != DataType::String => None,
                rest if is_nested => {
                    let mut within = Cursor { rest, syntax: Syntax::Sql, scratch: &mut Vec::new() };
                    within.nested(&mut column.store, column.zone).filter(|()| within.rest.is_empty())
                }
                text => column.store.push_text(text, column.zone).ok(),
            },
        }
    }

    /// A field of CSV or TabSeparated. An array's backslashes belong to the strings within it, so it isn't to `unescape`.
    #[inline(always)]
    fn field(&mut self, unescape: bool) -> Option<&[u8]> {
        let is_line_end = |byte| (byte == b'\n') | (byte == b'\r');
        match self.syntax {
            Syntax::Csv { .. } if self.rest.starts_with(b"\"") => {
                self.take(1);
                let first = self.take(find(self.rest, |byte| byte == b'"')?);
                if !self.rest.starts_with(b"\"\"") {
                    self.take(1);
                    return Some(first);
                }
                first.clone_into(self.scratch);
                while self.eat(b'"') && self.rest.starts_with(b"\"") {
                    let next = self.take(1 + find(&self.rest[1..], |byte| byte == b'"')?);
                    self.scratch.extend_from_slice(next);
                }
                Some(self.scratch)
            }
            Syntax::Csv { delimiter } => {
                match self.take(find(self.rest, |byte| (byte == delimiter) | is_line_end(byte))?) {
                    [b' ' | b'\t', ..] | [.., b' ' | b'\t'] => None,
                    text => Some(text),
                }
            }
            _ => {
                let backslash = if self.syntax == (Syntax::Tsv { escapes: true }) { b'\\' } else { b'\t' };
                let (mut end, mut is_escaped) = (0, false);
                loop {
                    end +=
                        find(self.rest.get(end..)?, |byte| (byte == b'\t') | is_line_end(byte) | (byte == backslash))?;
                    if self.rest[end] != b'\\' {
                        break;
                    }
                    (end, is_escaped) = (end + 2, true);
                }
                let text = self.take(end);
                if !(is_escaped && unescape) {
                    return Some(text);
                }
                self.scratch.clear();
                text::unescape(text, self.scratch).ok()?;
                Some(self.scratch)
            }
        }
    }

    /// A string of SQL or JSON.
    #[inline(always)]
    fn quoted(&mut self) -> Option<&[u8]> {
        let quote = if self.syntax == Syntax::Json { b'"' } else { b'\'' };
        let within = self.rest.strip_prefix(&[quote])?;
        let end = find(within, |byte| (byte == quote) | (byte == b'\\'))?;
        if within[end] == quote && within.get(end + 1) != Some(&quote) {
            self.take(end + 2);
            return Some(&within[..end]);
        }
        self.scratch.clear();
        let length = match self.syntax {
            Syntax::Json => json_value::unquote_into(self.rest, self.scratch),
            _ => text::unquote_into(self.rest, self.scratch),
        };
        self.take(length.ok()?);
        Some(self.scratch)
    }

    /// A value of SQL or JSON, other than NULL.
    #[inline(always)]
    fn value(&mut self, store: &mut Store, zone: TimeZone) -> Option<()> {
        let text = match (&store.values, self.rest.first()?) {
            (Values::Lists { .. } | Values::Tuples(_), _) => return self.nested(store, zone),
            (_, b'\'' | b'"') => self.quoted()?,
            _ if store.is_number || self.syntax == Syntax::Json && store.ty.is_time() => {
                let is_bracket = |byte| (byte == b']') | (byte == b'}');
                self.take(find(self.rest, |byte| (byte < b'-') | (byte == b'/') | (byte == b':') | is_bracket(byte))?)
            }
            _ => return None,
        };
        store.push_text(text, zone).ok()
    }

    fn member(&mut self, store: &mut Store, zone: TimeZone) -> Option<()> {
        if self.eat_null() { store.is_nullable.then(|| store.push_null()) } else { self.value(store, zone) }
    }

    fn nested(&mut self, store: &mut Store, zone: TimeZone) -> Option<()> {
        let is_json = self.syntax == Syntax::Json;
        match (&mut store.values, &store.ty, self.rest.split_off_first()?) {
            (Values::Lists { members, .. }, DataType::Array(_), b'[') => {
                self.list(b']', |cursor, _| cursor.member(members, zone))?;
            }
            (Values::Lists { members, .. }, DataType::Map(..), b'{') => {
                self.list(b'}', |cursor, _| {
                    let Values::Tuples(pair) = &mut members.values else { return None };
                    match is_json {
                        true => pair[0].push_text(cursor.quoted()?, zone).ok()?,
                        false => cursor.member(&mut pair[0], zone)?,
                    }
                    cursor.separator(b':')?;
                    cursor.member(&mut pair[1], zone)?;
                    members.end_row();
                    Some(())
                })?;
            }
            (Values::Tuples(elements), DataType::Tuple(fields), &open) => {
                let close = match (open, is_json) {
                    (b'(', false) => b')',
                    (b'[', true) => b']',
                    (b'{', true) => b'}',
                    _ => return None,
                };
                let count = self.list(close, |cursor, at| {
                    if open == b'{' {
                        let name = fields.get(at)?.name.as_bytes();
                        cursor.quoted().filter(|key| *key == name && !key.is_empty())?;
                        cursor.separator(b':')?;
                    }
                    cursor.member(elements.get_mut(at)?, zone)
                })?;
                (count == elements.len()).then_some(())?;
            }
            _ => return None,
        }
        store.end_row();
        Some(())
    }

    /// Reads members up to `close`, and gives their number.
    #[inline(always)]
    fn list(&mut self, close: u8, mut member: impl FnMut(&mut Self, usize) -> Option<()>) -> Option<usize> {
        let mut count = 0;
        while !self.eat(close) {
            if count > 0 {
                self.separator(b',')?;
            }
            member(self, count)?;
            count += 1;
        }
        Some(count)
    }

    #[inline(always)]
    fn separator(&mut self, byte: u8) -> Option<()> {
        self.eat(byte).then(|| _ = self.eat(b' '))
    }
}
