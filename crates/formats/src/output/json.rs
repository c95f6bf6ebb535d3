//! Writes the JSON formats, laid out as ClickHouse lays them out.

use std::io::Write;

use arrow::array::ArrayRef;
use pando_types::{DataType, Field, Result, TimeZone, Value, text};

use super::{Statistics, WriteRows};
use crate::Options;
use crate::format::Header;
use crate::options::{JSON_ESCAPE_SLASHES, JSON_QUOTE_64BIT, JSON_QUOTE_DECIMALS, JSON_QUOTE_DENORMALS};

pub struct Writer {
    fields: Vec<Field>,
    document: bool,
    compact: bool,
    header: Header,
    zone: TimeZone,
    quote_64bit: bool,
    quote_denormals: bool,
    quote_decimals: bool,
    escape_slashes: bool,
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
            quote_64bit: settings.get(JSON_QUOTE_64BIT),
            quote_denormals: settings.get(JSON_QUOTE_DENORMALS),
            quote_decimals: settings.get(JSON_QUOTE_DECIMALS),
            escape_slashes: settings.get(JSON_ESCAPE_SLASHES),
            rows: 0,
        }
    }

    /// A document is always valid UTF-8. The formats without one pass any bytes through.
    fn string(&self, bytes: impl AsRef<[u8]>, out: &mut Vec<u8>) {
        let repaired = self.document.then(|| String::from_utf8_lossy(bytes.as_ref()));
        out.push(b'"');
        for &byte in repaired.as_ref().map_or(bytes.as_ref(), |text| text.as_bytes()) {
            match byte {
                b'"' | b'\\' => out.extend([b'\\', byte]),
                b'/' if self.escape_slashes => out.extend(b"\\/"),
                0x20.. => out.push(byte),
                _ if let Some(index) = b"\x08\x0c\n\r\t".iter().position(|&known| known == byte) => {
                    out.extend([b'\\', b"bfnrt"[index]])
                }
                _ => out.extend(format!("\\u{byte:04X}").bytes()),
            }
        }
        out.push(b'"');
    }

    fn value_as_string(&self, ty: &DataType, value: &Value, out: &mut Vec<u8>) {
        let mut bare = Vec::new();
        text::write_value(ty, value, self.zone, &mut bare);
        self.string(bare, out);
    }

    fn value(&self, ty: &DataType, value: &Value, out: &mut Vec<u8>) {
        match (ty.base(), value) {
            (_, Value::Null) => out.extend(b"null"),
            (_, Value::Float(number)) if !number.is_finite() && !self.quote_denormals => out.extend(b"null"),
            (_, Value::Float(number)) if !number.is_finite() => self.value_as_string(ty, value, out),
            (DataType::String, Value::Bytes(bytes)) => self.string(bytes, out),
            (DataType::Array(element), Value::Array(members)) => {
                list(["[", ",", "]"], members, out, |member, out| self.value(element, member, out));
            }
            (DataType::Map(key, mapped), Value::Array(pairs)) => {
                list(["{", ",", "}"], pairs.iter().filter_map(Value::as_slice), out, |pair, out| {
                    self.value_as_string(key, &pair[0], out);
                    out.push(b':');
                    self.value(mapped, &pair[1], out);
                })
            }
            (DataType::Tuple(elements), Value::Tuple(members)) => {
                let is_named = elements.first().is_some_and(|element| !element.name.is_empty());
                list(
                    if is_named { ["{", ",", "}"] } else { ["[", ",", "]"] },
                    elements.iter().zip(members),
                    out,
                    |(element, member), out| {
                        if is_named {
                            self.string(&element.name, out);
                            out.push(b':');
                        }
                        self.value(&element.ty, member, out);
                    },
                );
            }
            (DataType::UInt64 | DataType::Int64, _) if self.quote_64bit => self.value_as_string(ty, value, out),
            (DataType::Decimal { .. }, _) if self.quote_decimals => self.value_as_string(ty, value, out),
            _ if text::is_quoted(ty) => self.value_as_string(ty, value, out),
            _ => text::write_value(ty, value, self.zone, out),
        }
    }

    /// `spread` lays an object out over several lines.
    fn row(&self, columns: &[ArrayRef], row: usize, spread: [&str; 3], out: &mut Vec<u8>) {
        let punctuation = match (self.compact, self.document) {
            (true, _) => ["[", ", ", "]"],
            (false, false) => ["{", ",", "}"],
            (false, true) => spread,
        };
        list(punctuation, self.fields.iter().zip(columns), out, |(field, column), out| {
            if !self.compact {
                self.string(&field.name, out);
                out.extend(if self.document { &b": "[..] } else { b":" });
            }
            self.value(&field.ty, &Value::from_array(column, row), out);
        });
    }
}

impl WriteRows for Writer {
    fn start(&mut self, out: &mut Vec<u8>) {
        if self.header >= Header::Names {
            list(["[", ", ", "]\n"], &self.fields, out, |field, out| self.string(&field.name, out));
        }
        if self.header == Header::NamesAndTypes {
            list(["[", ", ", "]\n"], &self.fields, out, |field, out| self.string(field.ty.to_string(), out));
        }
        if self.document {
            list(["{\n\t\"meta\":\n\t[\n", ",\n", "\n\t],\n\n\t\"data\":\n\t[\n"], &self.fields, out, |field, out| {
                let punctuation = ["\t\t{\n\t\t\t\"name\": ", ",\n\t\t\t\"type\": ", "\n\t\t}"];
                list(punctuation, [field.name.clone(), field.ty.to_string()], out, |text, out| self.string(text, out));
            });
        }
    }

    fn write(&mut self, columns: &[ArrayRef], rows: usize, out: &mut Vec<u8>) -> Result<()> {
        for row in 0..rows {
            if self.document {
                out.extend(if self.rows > 0 { &b",\n\t\t"[..] } else { b"\t\t" });
            }
            self.row(columns, row, ["{\n\t\t\t", ",\n\t\t\t", "\n\t\t}"], out);
            out.extend((!self.document).then_some(b'\n'));
            self.rows += 1;
        }
        Ok(())
    }

    fn finish(&mut self, totals: Option<&[ArrayRef]>, statistics: &Statistics, out: &mut Vec<u8>) -> Result<()> {
        if !self.document {
            return Ok(());
        }
        out.extend(b"\n\t],\n\n");
        if let Some(totals) = totals {
            out.extend(if self.compact { &b"\t\"totals\": "[..] } else { b"\t\"totals\":\n\t" });
            self.row(totals, 0, ["{\n\t\t", ",\n\t\t", "\n\t}"], out);
            out.extend(b",\n\n");
        }
        let Statistics { elapsed, rows_read, bytes_read } = statistics;
        write!(
            out,
            "\t\"rows\": {},\n\n\t\"statistics\":\n\t{{\n\t\t\"elapsed\": {},\n",
            self.rows,
            elapsed.as_secs_f64()
        )?;
        Ok(write!(out, "\t\t\"rows_read\": {rows_read},\n\t\t\"bytes_read\": {bytes_read}\n\t}}\n}}\n")?)
    }
}
