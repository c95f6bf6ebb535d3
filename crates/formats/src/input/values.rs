//! Reads Values: rows of SQL in brackets. Literals are read here, and anything else goes to the query engine.

use std::io::BufRead;
use std::ops::Range;

use pando_types::{Field, Result, Value, error, fail, text};

use super::builder::{BlockBuilder, ColumnBuilder};
use super::plain::{Layout, PlainRows, Syntax};
use super::window::{Split, Stop, Window};
use super::{Evaluate, InputBlock, ReadBlock};
use crate::Options;

pub struct Reader<'a> {
    window: Window<'a>,
    builder: BlockBuilder,
    evaluate: Option<Evaluate>,
    cells: Vec<Range<usize>>,
    plain: PlainRows,
}

impl<'a> Reader<'a> {
    pub fn new(
        fields: &[Field],
        options: &Options,
        input: Box<dyn BufRead + 'a>,
        evaluate: Option<Evaluate>,
    ) -> Result<Self> {
        Ok(Self {
            window: Window::new(input, options)?,
            builder: BlockBuilder::new(fields.to_vec(), options),
            evaluate,
            cells: Vec::new(),
            plain: PlainRows::default(),
        })
    }
}

impl ReadBlock for Reader<'_> {
    fn next_block(&mut self) -> Result<Option<InputBlock>> {
        while !self.builder.is_full() && self.window.advance(|text, at_end| split(text, at_end, &mut self.cells))? {
            let (record, expected) = (self.window.record(), self.builder.columns.len());
            let Some(first) = self.cells.first() else { continue };
            if self.cells.len() != expected {
                let (line, found) = (self.window.line(first.start), self.cells.len());
                fail!(
                    SYNTAX_ERROR,
                    "{line}, column {}: the row has {found} values instead of {expected}",
                    found.min(expected) + 1
                );
            }
            for (index, (cell, column)) in self.cells.iter().zip(&mut self.builder.columns).enumerate() {
                if let Err(error) = push(record[cell.clone()].trim_ascii(), column, self.evaluate.as_ref()) {
                    return Err(self.window.locate(error, cell.start, index, &column.field.name));
                }
            }
            self.builder.end_row(record.len())?;
            self.plain.follow(&mut self.window, &mut self.builder, |row| {
                let trimmed = |cell: &Range<usize>| {
                    let start = cell.end - row[cell.clone()].trim_ascii_start().len();
                    start..start + row[cell.clone()].trim_ascii().len()
                };
                Some(Layout::of(Syntax::Sql, row, self.cells.iter().map(trimmed).zip((0..).map(Some))))
            })?;
        }
        self.builder.take()
    }
}

fn push(sql: &[u8], column: &mut ColumnBuilder, evaluate: Option<&Evaluate>) -> Result<()> {
    if sql.eq_ignore_ascii_case(b"DEFAULT") {
        return column.push_omitted();
    }
    if sql.eq_ignore_ascii_case(b"NULL") {
        return column.push(Value::Null);
    }
    let ty = &column.field.ty;
    let value = match (text::parse_quoted(ty, sql, column.zone), evaluate, str::from_utf8(sql)) {
        (Ok((value, length)), ..) if length == sql.len() => value,
        (_, Some(evaluate), Ok(sql)) => evaluate(sql, ty)?,
        (Err(error), ..) => return Err(error),
        (Ok(_), ..) => return Err(text::cannot_parse(pando_types::ErrorCode::CANNOT_PARSE_TEXT, sql, ty)),
    };
    column.push(value)
}

/// Splits off one row, or else the commas, spaces and comments before the next, which leaves `cells` empty.
fn split(text: &[u8], at_end: bool, cells: &mut Vec<Range<usize>>) -> Split {
    cells.clear();
    match text[0] {
        b'(' => {}
        byte if byte.is_ascii_whitespace() || b",;".contains(&byte) => return Ok(1),
        _ if let Some(length) = comment(text, at_end)? => return Ok(length),
        _ => {
            let found = text::cannot_parse(pando_types::ErrorCode::SYNTAX_ERROR, text, "a row of Values");
            return Err(Stop::Bad(0, error!(SYNTAX_ERROR, "{}: expected '('", found.message)));
        }
    }
    let (mut at, mut start, mut depth) = (1, 1, 0usize);
    loop {
        match *text.get(at).ok_or(Stop::Incomplete)? {
            quote @ (b'\'' | b'"' | b'`') => loop {
                at += 1 + memchr::memchr2(quote, b'\\', text.get(at + 1..).unwrap_or_default())
                    .ok_or(Stop::Incomplete)?;
                if text[at] == quote {
                    break;
                }
                at += 1;
            },
            b'(' | b'[' | b'{' => depth += 1,
            b')' if depth == 0 => {
                // A comma may follow the last value.
                cells.extend(
                    Some(start..at).filter(|last| cells.is_empty() || !text[last.clone()].trim_ascii().is_empty()),
                );
                return Ok(at + 1);
            }
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            b',' if depth == 0 => cells.push(std::mem::replace(&mut start, at + 1)..at),
            b'-' | b'/' => at += comment(&text[at..], at_end)?.map_or(0, |length| length - 1),
            _ => {}
        }
        at += 1;
    }
}

/// The length of the comment that `text` starts with, if it does.
fn comment(text: &[u8], at_end: bool) -> Split<Option<usize>> {
    let end = match text {
        [b'-', b'-', ..] => memchr::memchr(b'\n', text).or(at_end.then_some(text.len())),
        [b'/', b'*', rest @ ..] => memchr::memmem::find(rest, b"*/").map(|at| at + 4),
        [b'-' | b'/'] if !at_end => None,
        _ => return Ok(None),
    };
    end.map(Some).ok_or(Stop::Incomplete)
}
