//! Writes batches in any output format.

mod columnar;
mod json;
mod lines;
mod pretty;
mod rows;

use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use pando_types::{Field, Result, fail};

use self::rows::Rows;
use crate::binary::{WriteExt, native_write, row_write};
use crate::format::{Family, Header};
use crate::{Format, Options};

/// What follows a result's rows. A format leaves out what it has no place for.
#[derive(Clone, Debug, Default)]
pub struct Epilogue {
    pub totals: Option<RecordBatch>,
    /// Two rows: the least values, and the greatest.
    pub extremes: Option<RecordBatch>,
    pub rows_before_limit: Option<u64>,
    pub elapsed: Duration,
    pub rows_read: u64,
    pub bytes_read: u64,
}

trait WriteRows: Send {
    fn start(&mut self, _out: &mut Vec<u8>) {}

    fn write(&mut self, columns: &[ArrayRef], rows: usize, out: &mut Vec<u8>) -> Result<()>;

    fn finish(&mut self, _epilogue: &Epilogue, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

pub struct Encoder {
    writer: Box<dyn WriteRows>,
    started: bool,
}

impl Encoder {
    pub fn new(format: Format, fields: &[Field], options: &Options) -> Result<Self> {
        let fields = fields.to_vec();
        let writer: Box<dyn WriteRows> = match format.family {
            _ if !format.is_output() => fail!(UNKNOWN_FORMAT, "Format {format} is only for input"),
            Family::Json { document, compact } => {
                Box::new(json::Writer::new(fields, document, compact, format.header, options))
            }
            Family::Pretty(grid) => Box::new(pretty::Writer::new(fields, Some(grid), options)),
            Family::Vertical => Box::new(pretty::Writer::new(fields, None, options)),
            Family::Native => Box::new(Native { fields, revision: options.revision }),
            Family::RowBinary { .. } => Box::new(RowBinary { fields, header: format.header }),
            Family::Arrow { .. } | Family::Parquet => Box::new(columnar::Writer::new(format.family, &fields, options)?),
            Family::Null => Box::new(Null),
            Family::Csv | Family::Tsv { .. } | Family::Tskv | Family::Values | Family::Markdown => {
                Box::new(lines::Writer::new(format, fields, options))
            }
        };
        Ok(Self { writer, started: false })
    }

    fn start(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.started, true) {
            self.writer.start(out);
        }
    }

    pub fn write(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        self.start(out);
        if batch.num_rows() == 0 { Ok(()) } else { self.writer.write(batch.columns(), batch.num_rows(), out) }
    }

    pub fn finish(mut self, mut epilogue: Epilogue, out: &mut Vec<u8>) -> Result<()> {
        self.start(out);
        epilogue.totals.take_if(|totals| totals.num_rows() != 1);
        epilogue.extremes.take_if(|extremes| extremes.num_rows() != 2);
        self.writer.finish(&epilogue, out)
    }
}

struct Null;

impl WriteRows for Null {
    fn write(&mut self, _: &[ArrayRef], _: usize, _: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

struct Native {
    fields: Vec<Field>,
    revision: u64,
}

impl WriteRows for Native {
    fn write(&mut self, columns: &[ArrayRef], _: usize, out: &mut Vec<u8>) -> Result<()> {
        native_write::block(&self.fields, columns, self.revision, out)
    }
}

struct RowBinary {
    fields: Vec<Field>,
    header: Header,
}

impl WriteRows for RowBinary {
    fn start(&mut self, out: &mut Vec<u8>) {
        if self.header >= Header::Names {
            out.varint(self.fields.len() as u64);
            self.fields.iter().for_each(|field| out.string(&field.name));
        }
        if self.header == Header::NamesAndTypes {
            self.fields.iter().for_each(|field| out.string(field.ty.to_string()));
        }
    }

    fn write(&mut self, columns: &[ArrayRef], rows: usize, out: &mut Vec<u8>) -> Result<()> {
        let cells =
            self.fields.iter().zip(columns).map(|(field, column)| (Vec::new(), row_write::writer(&field.ty, column)));
        Rows::new(cells, b"", b"").write(rows, false, out);
        Ok(())
    }
}
