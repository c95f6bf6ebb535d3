//! The fields of one row of CSV or TabSeparated: where they end, and what their quotes and escapes mean.

use std::ops::Range;

use pando_types::{Result, error, text};

use super::builder::ColumnBuilder;
use super::plain::{Layout, Syntax};
use super::window::{Split, Stop};
use crate::format::Family;
use crate::options::*;
use crate::{Format, Options};

pub struct Cell {
    /// Without any quotes.
    pub text: Range<usize>,
    pub quote: Option<u8>,
    /// Whether it holds a doubled quote or a backslash escape.
    escaped: bool,
}

#[derive(Clone)]
pub struct Dialect {
    pub is_csv: bool,
    delimiter: u8,
    /// The bytes at which a field without quotes ends, or needs a closer look.
    stops: [bool; 256],
    quotes: Vec<u8>,
    trim: bool,
    null: Vec<u8>,
    empty_as_default: bool,
    pub allow_empty_rows: bool,
    pub ragged: bool,
}

impl Dialect {
    pub fn new(format: Format, Options { settings, csv_delimiter, .. }: &Options) -> Self {
        let is_csv = format.family == Family::Csv;
        let delimiter = if is_csv { *csv_delimiter } else { b'\t' };
        let has_escapes = format.family == Family::Tsv { raw: false };
        let quotes = [(b'"', CSV_DOUBLE_QUOTES), (b'\'', CSV_SINGLE_QUOTES)];
        let empty_as_default = if is_csv { CSV_EMPTY_AS_DEFAULT } else { TSV_EMPTY_AS_DEFAULT };
        Self {
            is_csv,
            delimiter,
            stops: std::array::from_fn(|byte| {
                [delimiter, b'\n', b'\r'].contains(&(byte as u8)) || has_escapes && byte as u8 == b'\\'
            }),
            quotes: quotes
                .into_iter()
                .filter(|(_, allowed)| is_csv && settings.get(*allowed))
                .map(|(quote, _)| quote)
                .collect(),
            trim: is_csv && settings.get(CSV_TRIM),
            null: settings.get(if is_csv { CSV_NULL } else { TSV_NULL }).into_bytes(),
            empty_as_default: settings.get(empty_as_default),
            allow_empty_rows: settings.explicit(empty_as_default).is_some(),
            ragged: settings.get(if is_csv { CSV_RAGGED } else { TSV_RAGGED }),
        }
    }

    /// That of the rows that follow `row`, unless a setting gives plain text another meaning.
    pub fn layout(&self, row: &[u8], targets: &[Option<usize>]) -> Option<Layout> {
        let (syntax, is_usual) = match self.is_csv {
            true => (Syntax::Csv { delimiter: self.delimiter }, self.quotes == b"\"" && self.empty_as_default),
            false => (Syntax::Tsv { escapes: self.stops[usize::from(b'\\')] }, !self.empty_as_default),
        };
        let before = |index| if index == 0 { Vec::new() } else { vec![self.delimiter] };
        (is_usual && self.null == b"\\N" && b",;|\t".contains(&self.delimiter)).then(|| Layout {
            syntax,
            cells: targets.iter().enumerate().map(|(index, &target)| (before(index), target)).collect(),
            end: Vec::from(if row.ends_with(b"\r\n") { "\r\n" } else { "\n" }),
        })
    }

    pub fn setting(&self, suffix: &str) -> String {
        format!("input_format_{}_{suffix}", if self.is_csv { "csv" } else { "tsv" })
    }

    pub fn split(&self, text: &[u8], at_end: bool, cells: &mut Vec<Cell>) -> Split {
        cells.clear();
        let is_space = |byte: &&u8| matches!(byte, b' ' | b'\t') && **byte != self.delimiter;
        let mut at = 0;
        loop {
            let spaces = if self.is_csv { text[at..].iter().take_while(is_space).count() } else { 0 };
            let mut escaped = false;
            if let Some(&quote) = text.get(at + spaces).filter(|byte| self.quotes.contains(byte)) {
                let start = at + spaces + 1;
                at = start;
                loop {
                    at += memchr::memchr(quote, &text[at..]).ok_or(Stop::Incomplete)? + 1;
                    if text.get(at) != Some(&quote) {
                        break;
                    }
                    (at, escaped) = (at + 1, true);
                }
                cells.push(Cell { text: start..at - 1, quote: Some(quote), escaped });
                at += text[at..].iter().take_while(is_space).count();
            } else {
                let start = at + if self.trim { spaces } else { 0 };
                loop {
                    at += text[at..].iter().take_while(|&&byte| !self.stops[usize::from(byte)]).count();
                    match text.get(at) {
                        Some(b'\\') if self.delimiter != b'\\' => (at, escaped) = (text.len().min(at + 2), true),
                        _ => break,
                    }
                }
                let spaces = if self.trim { text[start..at].iter().rev().take_while(is_space).count() } else { 0 };
                cells.push(Cell { text: start..at - spaces, quote: None, escaped });
            }
            match text[at..] {
                [byte, ..] if byte == self.delimiter => at += 1,
                [] | [b'\r'] if !at_end => return Err(Stop::Incomplete),
                [] => return Ok(at),
                [b'\r', b'\n', ..] => return Ok(at + 2),
                [b'\r' | b'\n', ..] => return Ok(at + 1),
                [byte, ..] => {
                    let advice = self
                        .other_delimiter(&[byte])
                        .unwrap_or("A quote within a quoted field must be doubled".to_owned());
                    let error = error!(
                        CANNOT_PARSE_INPUT_ASSERTION_FAILED,
                        "Field {} goes on after its closing quote. {advice}",
                        cells.len()
                    );
                    return Err(Stop::Bad(at, error));
                }
            }
        }
    }

    /// Advice, if `text` seems to be separated by something other than the delimiter.
    pub fn other_delimiter(&self, text: &[u8]) -> Option<String> {
        let count = |wanted: &u8| memchr::memchr_iter(*wanted, text).count();
        let other =
            b",;\t|".iter().filter(|&other| count(other) > count(&self.delimiter)).max_by_key(|other| count(other))?;
        let format = if self.is_csv { "" } else { "use the format CSV and " };
        let other = text::quote_string(&char::from(*other).to_string());
        Some(format!("If fields are separated by {other}, {format}set format_csv_delimiter={other}"))
    }

    pub fn unescaped<'t>(&self, record: &'t [u8], cell: &Cell, scratch: &'t mut Vec<u8>) -> Result<&'t [u8]> {
        let text = &record[cell.text.clone()];
        if !cell.escaped {
            return Ok(text);
        }
        scratch.clear();
        match cell.quote {
            Some(quote) => {
                let mut rest = text;
                while let Some(at) = memchr::memchr(quote, rest) {
                    scratch.extend_from_slice(&rest[..=at]);
                    rest = &rest[at + 2..];
                }
                scratch.extend_from_slice(rest);
            }
            None => text::unescape(text, scratch)?,
        }
        Ok(scratch)
    }

    pub fn push(&self, record: &[u8], cell: &Cell, column: &mut ColumnBuilder, scratch: &mut Vec<u8>) -> Result<()> {
        let (raw, ty) = (&record[cell.text.clone()], &column.field.ty);
        match cell.quote {
            None if raw.is_empty() && self.empty_as_default => column.push_omitted(),
            None if raw == self.null => column.push(pando_types::Value::Null),
            _ if raw.is_empty() && !ty.is_string() && ty.enum_values().is_none() => column.push_omitted(),
            // In TabSeparated, an array's escapes belong to the strings within it.
            None if cell.escaped && !ty.is_scalar() && ty.to_arrow().is_nested() => column.push_text(raw),
            _ => column.push_text(self.unescaped(record, cell, scratch)?),
        }
    }
}
