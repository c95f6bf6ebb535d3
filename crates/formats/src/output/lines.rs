//! The text formats that put each row between fixed separators: TabSeparated, CSV, TSKV, Values and Markdown.

use arrow::array::ArrayRef;
use pando_types::text::{self, Style};
use pando_types::{Field, Result, TimeZone};

use super::{Epilogue, Rows, WriteRows};
use crate::csv_tuples::{csv_leaf_columns, csv_leaves};
use crate::format::{Family, Header};
use crate::options::{CSV_CRLF, CSV_NULL, TSV_CRLF, TSV_NULL};
use crate::{Format, Options};

pub struct Writer {
    format: Format,
    fields: Vec<Field>,
    /// Before CSV spreads their tuples.
    whole_fields: Vec<Field>,
    zone: TimeZone,
    null: String,
    /// What comes before a row, between its fields, and after it.
    separators: [Vec<u8>; 3],
    has_rows: bool,
    style: Style,
}

impl Writer {
    pub fn new(format: Format, fields: Vec<Field>, Options { settings, zone, csv_delimiter, .. }: &Options) -> Self {
        let is_csv = format.family == Family::Csv;
        let line_end: &[u8] = if settings.get(if is_csv { CSV_CRLF } else { TSV_CRLF }) { b"\r\n" } else { b"\n" };
        let separators: [&[u8]; 3] = match format.family {
            Family::Csv => [b"", &[*csv_delimiter], line_end],
            Family::Values => [b"(", b",", b")"],
            Family::Markdown => [b"| ", b" | ", b" |\n"],
            _ => [b"", b"\t", line_end],
        };
        Self {
            format,
            fields: if is_csv { csv_leaves(&fields) } else { fields.clone() },
            whole_fields: fields,
            zone: *zone,
            null: if format.family == Family::Values {
                "NULL".to_owned()
            } else {
                settings.get(if is_csv { CSV_NULL } else { TSV_NULL })
            },
            separators: separators.map(<[u8]>::to_vec),
            has_rows: false,
            style: match format.family {
                Family::Tsv { raw: true } => Style::Bare,
                Family::Csv => Style::Csv,
                Family::Values => Style::Sql,
                Family::Markdown => Style::Escaped(b'|'),
                _ => Style::Escaped(b'\''),
            },
        }
    }

    fn header(&self, text: impl Fn(&Field) -> String, out: &mut Vec<u8>) {
        let [before, between, after] = &self.separators;
        for (index, field) in self.fields.iter().enumerate() {
            out.extend_from_slice(if index == 0 { before } else { between });
            self.style.string(text(field).as_bytes(), out);
        }
        out.extend_from_slice(after);
    }
}

impl WriteRows for Writer {
    fn start(&mut self, out: &mut Vec<u8>) {
        if self.format.header >= Header::Names || self.format.family == Family::Markdown {
            self.header(|field| field.name.clone(), out);
        }
        if self.format.header == Header::NamesAndTypes {
            self.header(|field| field.ty.to_string(), out);
        }
        if self.format.family == Family::Markdown {
            self.fields
                .iter()
                .for_each(|field| out.extend(if super::pretty::aligns_right(&field.ty) { b"|-:" } else { b"|:-" }));
            out.extend(b"|\n");
        }
    }

    fn write(&mut self, columns: &[ArrayRef], rows: usize, out: &mut Vec<u8>) -> Result<()> {
        let family = self.format.family;
        let leaves = || self.whole_fields.iter().zip(columns).flat_map(csv_leaf_columns).collect();
        let columns = if family == Family::Csv { leaves() } else { columns.to_vec() };
        let [first, between, after] = &self.separators;
        let cells = self.fields.iter().zip(&columns).enumerate().map(|(index, (field, column))| {
            let mut before = if index == 0 { first.clone() } else { between.clone() };
            if family == Family::Tskv {
                text::escape(field.name.as_bytes(), b'=', &mut before);
                before.push(b'=');
            }
            (before, self.style.printer(&field.ty, column, self.zone, self.null.as_bytes()))
        });
        Rows::new(cells, after, if family == Family::Values { b"," } else { b"" }).write(rows, self.has_rows, out);
        self.has_rows = true;
        Ok(())
    }

    fn finish(&mut self, Epilogue { totals, extremes, .. }: &Epilogue, out: &mut Vec<u8>) -> Result<()> {
        if matches!(self.format.family, Family::Csv | Family::Tsv { .. }) {
            for rows in totals.iter().chain(extremes) {
                out.push(b'\n');
                self.write(rows.columns(), rows.num_rows(), out)?;
            }
        }
        Ok(())
    }
}
