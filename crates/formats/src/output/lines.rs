//! The text formats that put each row between fixed separators: TabSeparated, CSV, TSKV, Values and Markdown.

use arrow::array::{Array, ArrayRef, AsArray};
use pando_types::{DataType, Field, Result, TimeZone, text};

use super::{Epilogue, WriteRows};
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
    scratch: Vec<u8>,
}

/// The fields of CSV, which spreads a tuple's elements over several.
pub fn csv_leaves(fields: &[Field]) -> Vec<Field> {
    let leaves = |field: &Field| match &field.ty {
        DataType::Tuple(elements) if !elements.is_empty() => {
            let leaf = |(element, number): (&Field, usize)| {
                let name = if element.name.is_empty() { number.to_string() } else { element.name.clone() };
                Field::new(format!("{}.{name}", field.name), element.ty.clone())
            };
            csv_leaves(&elements.iter().zip(1..).map(leaf).collect::<Vec<_>>())
        }
        _ => vec![field.clone()],
    };
    fields.iter().flat_map(leaves).collect()
}

fn csv_leaf_columns((field, column): (&Field, &ArrayRef)) -> Vec<ArrayRef> {
    match &field.ty {
        DataType::Tuple(elements) if !elements.is_empty() => {
            elements.iter().zip(column.as_struct().columns()).flat_map(csv_leaf_columns).collect()
        }
        _ => vec![column.clone()],
    }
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
            scratch: Vec::new(),
        }
    }

    fn line(&self, out: &mut Vec<u8>, mut cell: impl FnMut(usize, &Field, &mut Vec<u8>)) {
        let [before, between, after] = &self.separators;
        for (index, field) in self.fields.iter().enumerate() {
            out.extend_from_slice(if index == 0 { before } else { between });
            cell(index, field, out);
        }
        out.extend_from_slice(after);
    }

    /// Writes text that may need quotes or escapes.
    fn string(&self, bytes: &[u8], out: &mut Vec<u8>) {
        match self.format.family {
            Family::Tsv { raw: true } => out.extend_from_slice(bytes),
            Family::Csv => {
                out.push(b'"');
                for piece in bytes.split_inclusive(|&byte| byte == b'"') {
                    out.extend_from_slice(piece);
                    out.extend(piece.ends_with(b"\"").then_some(b'"'));
                }
                out.push(b'"');
            }
            Family::Values => {
                out.push(b'\'');
                text::escape(bytes, b'\'', out);
                out.push(b'\'');
            }
            Family::Markdown => text::escape(bytes, b'|', out),
            _ => text::escape(bytes, b'\'', out),
        }
    }
}

impl WriteRows for Writer {
    fn start(&mut self, out: &mut Vec<u8>) {
        if self.format.header >= Header::Names || self.format.family == Family::Markdown {
            self.line(out, |_, field, out| self.string(field.name.as_bytes(), out));
        }
        if self.format.header == Header::NamesAndTypes {
            self.line(out, |_, field, out| self.string(field.ty.to_string().as_bytes(), out));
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
        let is_bare =
            |field: &Field| if family == Family::Csv { field.ty.is_number() } else { !text::is_quoted(&field.ty) };
        let bare: Vec<bool> = self.fields.iter().map(is_bare).collect();
        let mut scratch = std::mem::take(&mut self.scratch);
        for row in 0..rows {
            out.extend((std::mem::replace(&mut self.has_rows, true) && family == Family::Values).then_some(b','));
            self.line(out, |index, Field { name, ty }, out| {
                let column = &columns[index];
                if family == Family::Tskv {
                    text::escape(name.as_bytes(), b'=', out);
                    out.push(b'=');
                }
                if column.is_null(row) {
                    out.extend_from_slice(self.null.as_bytes());
                } else if bare[index] {
                    text::write_cell(ty, column, row, self.zone, out);
                } else if ty.is_string() {
                    self.string(column.as_binary_view().value(row), out);
                } else {
                    scratch.clear();
                    text::write_cell(ty, column, row, self.zone, &mut scratch);
                    self.string(&scratch, out);
                }
            });
        }
        self.scratch = scratch;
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
