//! Reads CSV and TabSeparated: the header, and then row after row.

use itertools::Itertools;
use pando_types::{DataType, Error, Field, Result, error};

use super::InputBlock;
use super::builder::{BlockBuilder, ColumnBuilder};
use super::dialect::{Cell, Dialect};
use super::header::{find_column, match_names, named_fields};
use super::pieces::ParseRows;
use super::plain::PlainRows;
use super::window::{Stop, Window};
use crate::csv_tuples::{csv_leaves, join_tuples};
use crate::format::Header;
use crate::options::*;
use crate::{Format, Options};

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
