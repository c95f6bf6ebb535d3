//! Writes the JSON formats, laid out as ClickHouse lays them out.

use std::io::Write;

use arrow::array::ArrayRef;
use pando_types::text::{JsonStyle, Style};
use pando_types::{Field, Result, TimeZone};

use super::{Epilogue, Rows, WriteRows};
use crate::Options;
use crate::format::Header;
use crate::options::{JSON_ESCAPE_SLASHES, JSON_QUOTE_64BIT, JSON_QUOTE_DECIMALS, JSON_QUOTE_DENORMALS};

pub struct Writer {
    fields: Vec<Field>,
    document: bool,
    compact: bool,
    header: Header,
    style: JsonStyle,
    zone: TimeZone,
    rows: usize,
}

fn list<T>(
    punctuation: [&str; 3],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    let [open, between, close] = punctuation;
    out.extend(open.bytes());
    for (index, item) in items.into_iter().enumerate() {
        out.extend(between.bytes().filter(|_| index > 0));
        write(item, out);
    }
    out.extend(close.bytes());
}

impl Writer {
    pub fn new(
        fields: Vec<Field>,
        document: bool,
        compact: bool,
        header: Header,
        Options { settings, zone, .. }: &Options,
    ) -> Self {
        Self {
            fields,
            document,
            compact,
            header,
            zone: *zone,
            style: JsonStyle {
                quote_64bit: settings.get(JSON_QUOTE_64BIT),
                quote_denormals: settings.get(JSON_QUOTE_DENORMALS),
                quote_decimals: settings.get(JSON_QUOTE_DECIMALS),
                escape_slashes: settings.get(JSON_ESCAPE_SLASHES),
                // A document is always valid UTF-8. The formats without one pass any bytes through.
                repair_utf8: document,
            },
            rows: 0,
        }
    }

    /// `spread` lays an object out over several lines.
    fn rows<'a>(&'a self, columns: &'a [ArrayRef], spread: [&str; 3]) -> Rows<'a> {
        let [open, between, close] = match (self.compact, self.document) {
            (true, true) => ["[", ", ", "]"],
            (true, false) => ["[", ", ", "]\n"],
            (false, false) => ["{", ",", "}\n"],
            (false, true) => spread,
        };
        let cells = self.fields.iter().zip(columns).enumerate().map(|(index, (field, column))| {
            let mut before = Vec::from(if index == 0 { open } else { between });
            if !self.compact {
                self.style.string(&field.name, &mut before);
                before.extend(if self.document { &b": "[..] } else { b":" });
            }
            (before, Style::Json(self.style).printer(&field.ty, column, self.zone, b"null"))
        });
        Rows::new(cells, close.as_bytes(), if self.document { b",\n\t\t" } else { b"" })
    }
}

impl WriteRows for Writer {
    fn start(&mut self, out: &mut Vec<u8>) {
        if self.header >= Header::Names {
            list(["[", ", ", "]\n"], &self.fields, out, |field, out| self.style.string(&field.name, out));
        }
        if self.header == Header::NamesAndTypes {
            list(["[", ", ", "]\n"], &self.fields, out, |field, out| self.style.string(field.ty.to_string(), out));
        }
        if self.document {
            list(["{\n\t\"meta\":\n\t[\n", ",\n", "\n\t],\n\n\t\"data\":\n\t[\n"], &self.fields, out, |field, out| {
                let punctuation = ["\t\t{\n\t\t\t\"name\": ", ",\n\t\t\t\"type\": ", "\n\t\t}"];
                list(punctuation, [field.name.clone(), field.ty.to_string()], out, |text, out| {
                    self.style.string(text, out)
                });
            });
        }
    }

    fn write(&mut self, columns: &[ArrayRef], rows: usize, out: &mut Vec<u8>) -> Result<()> {
        if self.document && self.rows == 0 {
            out.extend(b"\t\t");
        }
        self.rows(columns, ["{\n\t\t\t", ",\n\t\t\t", "\n\t\t}"]).write(rows, self.rows > 0, out);
        self.rows += rows;
        Ok(())
    }

    fn finish(&mut self, epilogue: &Epilogue, out: &mut Vec<u8>) -> Result<()> {
        let Epilogue { totals, extremes, rows_before_limit, elapsed, rows_read, bytes_read } = epilogue;
        if !self.document {
            return Ok(());
        }
        out.extend(b"\n\t],\n\n");
        if let Some(totals) = totals {
            out.extend(if self.compact { &b"\t\"totals\": "[..] } else { b"\t\"totals\":\n\t" });
            self.rows(totals.columns(), ["{\n\t\t", ",\n\t\t", "\n\t}"]).write_one(0, out);
            out.extend(b",\n\n");
        }
        if let Some(extremes) = extremes {
            list(["\t\"extremes\":\n\t{\n", ",\n", "\n\t},\n\n"], [(0, "min"), (1, "max")], out, |(row, name), out| {
                out.extend(format!("\t\t\"{name}\":{}", if self.compact { " " } else { "\n\t\t" }).bytes());
                self.rows(extremes.columns(), ["{\n\t\t\t", ",\n\t\t\t", "\n\t\t}"]).write_one(row, out);
            });
        }
        write!(out, "\t\"rows\": {},\n\n", self.rows)?;
        if let Some(rows) = rows_before_limit {
            write!(out, "\t\"rows_before_limit_at_least\": {rows},\n\n")?;
        }
        write!(out, "\t\"statistics\":\n\t{{\n\t\t\"elapsed\": {},\n", elapsed.as_secs_f64())?;
        Ok(write!(out, "\t\t\"rows_read\": {rows_read},\n\t\t\"bytes_read\": {bytes_read}\n\t}}\n}}\n")?)
    }
}
