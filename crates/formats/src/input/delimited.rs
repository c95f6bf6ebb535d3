//! Reads CSV and TabSeparated.

use std::ops::Range;

use arrow::array::ArrayRef;
use itertools::Itertools;
use pando_types::{DataType, Error, Field, Result, default_array, error, text, tuple_array};

use super::builder::{BlockBuilder, ColumnBuilder};
use super::header::{find_column, match_names, named_fields};
use super::pieces::ParseRows;
use super::plain::{Layout, PlainRows, Syntax};
use super::window::{Split, Stop, Window};
use super::{InputBlock, InputColumn};
use crate::format::{Family, Header};
use crate::options::*;
use crate::output::csv_leaves;
use crate::{Format, Options};

struct Cell {
    /// Without any quotes.
    text: Range<usize>,
    quote: Option<u8>,
    /// Whether it holds a doubled quote or a backslash escape.
    escaped: bool,
}

#[derive(Clone)]
struct Dialect {
    is_csv: bool,
    delimiter: u8,
    /// The bytes at which a field without quotes ends, or needs a closer look.
    stops: [bool; 256],
    quotes: Vec<u8>,
    trim: bool,
    null: Vec<u8>,
    empty_as_default: bool,
    allow_empty_rows: bool,
    ragged: bool,
}

impl Dialect {
    fn new(format: Format, Options { settings, csv_delimiter, .. }: &Options) -> Self {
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
    fn layout(&self, row: &[u8], targets: &[Option<usize>]) -> Option<Layout> {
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

    fn setting(&self, suffix: &str) -> String {
        format!("input_format_{}_{suffix}", if self.is_csv { "csv" } else { "tsv" })
    }

    fn split(&self, text: &[u8], at_end: bool, cells: &mut Vec<Cell>) -> Split {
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
    fn other_delimiter(&self, text: &[u8]) -> Option<String> {
        let count = |wanted: &u8| memchr::memchr_iter(*wanted, text).count();
        let other =
            b",;\t|".iter().filter(|&other| count(other) > count(&self.delimiter)).max_by_key(|other| count(other))?;
        let format = if self.is_csv { "" } else { "use the format CSV and " };
        let other = text::quote_string(&char::from(*other).to_string());
        Some(format!("If fields are separated by {other}, {format}set format_csv_delimiter={other}"))
    }

    fn unescaped<'t>(&self, record: &'t [u8], cell: &Cell, scratch: &'t mut Vec<u8>) -> Result<&'t [u8]> {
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

    fn push(&self, record: &[u8], cell: &Cell, column: &mut ColumnBuilder, scratch: &mut Vec<u8>) -> Result<()> {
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

pub struct Parser {
    dialect: Dialect,
    /// The table's columns, where CSV spreads some of them over several fields.
    tuples: Option<Vec<Field>>,
    /// For each field of a row, the builder's column that it fills.
    targets: Vec<Option<usize>>,
    builder: BlockBuilder,
    cells: Vec<Cell>,
    scratch: Vec<u8>,
    rows_read: usize,
    plain: PlainRows,
}

impl Parser {
    pub fn new(format: Format, fields: &[Field], options: &Options, window: &mut Window) -> Result<Self> {
        let dialect = Dialect::new(format, options);
        let leaves = if dialect.is_csv { csv_leaves(fields) } else { fields.to_vec() };
        let (skip, detect) =
            if dialect.is_csv { (CSV_SKIP_LINES, CSV_DETECT_HEADER) } else { (TSV_SKIP_LINES, TSV_DETECT_HEADER) };
        let mut parser = Self {
            dialect,
            tuples: (leaves != fields).then(|| fields.to_vec()),
            targets: (0..leaves.len()).map(Some).collect(),
            builder: BlockBuilder::new(leaves.clone(), options),
            cells: Vec::new(),
            scratch: Vec::new(),
            rows_read: 0,
            plain: PlainRows::default(),
        };
        let whole_line = |text: &[u8], at_end: bool| {
            memchr::memchr(b'\n', text).map(|at| at + 1).or(at_end.then_some(text.len())).ok_or(Stop::Incomplete)
        };
        for _ in 0..options.settings.get(skip) {
            if !window.advance(whole_line)? {
                break;
            }
        }
        if format.header != Header::None || options.settings.get(detect) {
            parser.read_header(window, format.header, &leaves, options)?;
        }
        Ok(parser)
    }

    fn read_header(&mut self, window: &mut Window, header: Header, fields: &[Field], options: &Options) -> Result<()> {
        let Some(names) = self.next_texts(window, header != Header::None || fields.len() > 1)? else { return Ok(()) };
        // Where every column is a string, a row of their names may be data.
        let is_detected = || {
            let mut columns = names.iter().map(|name| find_column(fields, name));
            columns.clone().all(|column| column.is_some())
                && columns.all_unique()
                && !fields.iter().all(|field| field.ty.is_string())
        };
        if header == Header::None && !is_detected() {
            window.rewind();
            return Ok(());
        }
        let targets = match_names(fields, &names, options)
            .map_err(|error| self.with_advice(window, error.context(window.line(0))))?;
        let (named, targets) = named_fields(fields, &targets);
        (self.builder, self.targets) = (BlockBuilder::new(named, options), targets);
        if header != Header::Names
            && let Some(types) = self.next_texts(window, false)?
            && !types.iter().all(|name| name.parse::<DataType>().is_ok())
        {
            if header == Header::NamesAndTypes {
                return Err(error!(INCORRECT_DATA, "{}: the row below the names does not hold types", window.line(0)));
            }
            window.rewind();
        }
        Ok(())
    }

    fn advance(&mut self, window: &mut Window, skip_blank: bool) -> Result<bool> {
        while window.advance(|text, at_end| self.dialect.split(text, at_end, &mut self.cells))? {
            if !(skip_blank && self.cells.len() == 1 && window.record().trim_ascii().is_empty()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn next_texts(&mut self, window: &mut Window, skip_blank: bool) -> Result<Option<Vec<String>>> {
        if !self.advance(window, skip_blank)? {
            return Ok(None);
        }
        let record = window.record();
        let text = |cell: &Cell| {
            let text = self.dialect.unescaped(record, cell, &mut self.scratch).unwrap_or(&record[cell.text.clone()]);
            String::from_utf8_lossy(text).into_owned()
        };
        Ok(Some(self.cells.iter().map(text).collect()))
    }

    /// Adds what most often explains an error at the start of a file.
    fn with_advice(&self, window: &Window, mut error: Error) -> Error {
        if self.rows_read == 0 {
            let skip = self.dialect.setting("skip_first_lines");
            let advice = self.dialect.other_delimiter(window.record());
            error.message += &format!(
                ". {}",
                advice.unwrap_or(format!("If this line is a title or a comment, skip it with {skip}"))
            );
        }
        error
    }

    fn push_row(&mut self, window: &Window) -> Result<()> {
        let (record, expected) = (window.record(), self.targets.len());
        let is_empty = |cell: &Cell| cell.text.is_empty() && cell.quote.is_none();
        // ClickHouse lets a row of CSV end with a delimiter.
        let fits = self
            .cells
            .get(expected..)
            .is_some_and(|extra| extra.iter().all(is_empty) && (self.dialect.is_csv || extra.is_empty()));
        if !fits && !self.dialect.ragged {
            let (line, found) = (window.line(0), self.cells.len());
            let (column, setting) = (found.min(expected) + 1, self.dialect.setting("allow_variable_number_of_columns"));
            return Err(self.with_advice(window, error!(
                CANNOT_PARSE_INPUT_ASSERTION_FAILED,
                "{line}, column {column}: the row has {found} fields instead of {expected}. If that is meant, set {setting}=1"
            )));
        }
        let can_be_empty = |column: &ColumnBuilder| {
            column.field.ty.is_nullable() || !self.dialect.is_csv && column.field.ty.is_string()
        };
        if expected > 1
            && self.cells.iter().all(is_empty)
            && !self.dialect.allow_empty_rows
            && !self.builder.columns.iter().all(can_be_empty)
        {
            let (line, setting) = (window.line(0), self.dialect.setting("empty_as_default"));
            return Err(error!(
                INCORRECT_DATA,
                "{line}: every field is empty. Remove the row, or set {setting}=1 to load a row of defaults"
            ));
        }
        for (index, (cell, target)) in self.cells.iter().zip(&self.targets).enumerate() {
            let Some(column) = target.map(|target| &mut self.builder.columns[target]) else { continue };
            if let Err(error) = self.dialect.push(record, cell, column, &mut self.scratch) {
                return Err(window.locate(error, cell.text.start, index, &column.field.name));
            }
        }
        self.rows_read += 1;
        self.builder.end_row(record.len())
    }
}

impl ParseRows for Parser {
    type Place = ();

    fn place(&self) {}

    fn fork(&self) -> Self {
        Self {
            dialect: self.dialect.clone(),
            tuples: self.tuples.clone(),
            targets: self.targets.clone(),
            builder: self.builder.fork(),
            cells: Vec::new(),
            scratch: Vec::new(),
            rows_read: self.rows_read,
            plain: PlainRows::default(),
        }
    }

    fn may_start_row(&self, _: &[u8]) -> bool {
        true
    }

    fn next_block(&mut self, window: &mut Window) -> Result<Option<InputBlock>> {
        // With one column, a blank line is a value.
        while !self.builder.is_full() && self.advance(window, self.targets.len() > 1)? {
            self.push_row(window)?;
            self.plain.follow(window, &mut self.builder, |row| self.dialect.layout(row, &self.targets))?;
        }
        match (self.builder.take()?, &self.tuples) {
            (Some(block), Some(fields)) => join_tuples(block, fields).map(Some),
            (block, _) => Ok(block),
        }
    }
}

/// Puts together the tuples that CSV spread over several fields.
fn join_tuples(block: InputBlock, fields: &[Field]) -> Result<InputBlock> {
    let leaf = |field: &Field| block.columns.iter().find(|column| column.field.name == field.name);
    fn assemble(ty: &DataType, leaves: &mut dyn Iterator<Item = ArrayRef>, rows: usize) -> Result<ArrayRef> {
        match ty {
            DataType::Tuple(elements) if !elements.is_empty() => {
                tuple_array(elements.iter().map(|element| assemble(&element.ty, leaves, rows)).try_collect()?, rows)
            }
            _ => leaves.next().map_or_else(|| default_array(ty, rows), Ok),
        }
    }
    let mut columns = Vec::new();
    for field in fields {
        let leaves = csv_leaves(std::slice::from_ref(field));
        if let Some(column) = leaf(field) {
            columns.push(column.clone());
        } else if leaves.iter().any(|field| leaf(field).is_some()) {
            let values = |field: &Field| {
                leaf(field).map_or_else(|| default_array(&field.ty, block.rows), |leaf| Ok(leaf.values.clone()))
            };
            let leaves: Vec<_> = leaves.iter().map(values).try_collect()?;
            columns.push(InputColumn {
                field: field.clone(),
                values: assemble(&field.ty, &mut leaves.into_iter(), block.rows)?,
                omitted: None,
            });
        }
    }
    Ok(InputBlock { rows: block.rows, columns })
}
