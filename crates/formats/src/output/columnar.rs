//! Writes Arrow, ArrowStream and Parquet.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use itertools::Itertools;
use pando_types::{Field, Result, batch_of, default_array};

use super::{Epilogue, WriteRows};
use crate::Options;
use crate::columnar::{Export, WriteBatches, parquet};
use crate::format::Family;
use crate::options::{ARROW_STRING_AS_STRING, PARQUET_STRING_AS_STRING};

pub struct Writer {
    fields: Vec<Field>,
    export: Export,
    target: Box<dyn WriteBatches>,
}

impl WriteBatches for FileWriter<Vec<u8>> {
    fn put(&mut self, batch: Option<&RecordBatch>) -> Result<&mut Vec<u8>> {
        if let Some(batch) = batch { self.write(batch) } else { self.finish() }?;
        Ok(self.get_mut())
    }
}

impl WriteBatches for StreamWriter<Vec<u8>> {
    fn put(&mut self, batch: Option<&RecordBatch>) -> Result<&mut Vec<u8>> {
        if let Some(batch) = batch { self.write(batch) } else { self.finish() }?;
        Ok(self.get_mut())
    }
}

fn exported(export: Export, fields: &[Field], columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
    let exported = fields.iter().zip(columns).map(|(field, column)| export.column(field, column));
    let (fields, columns): (Vec<_>, _) = exported.process_results(|all| all.unzip())?;
    batch_of(Arc::new(Schema::new(fields)), columns, rows)
}

impl Writer {
    pub fn new(family: Family, fields: &[Field], options: &Options) -> Result<Self> {
        let for_parquet = family == Family::Parquet;
        let strings_as_text =
            options.settings.get(if for_parquet { PARQUET_STRING_AS_STRING } else { ARROW_STRING_AS_STRING });
        let export = Export { for_parquet, strings_as_text, zone: options.zone };
        let no_rows: Vec<_> = fields.iter().map(|field| default_array(&field.ty, 0)).try_collect()?;
        let schema = exported(export, fields, &no_rows, 0)?.schema();
        let target: Box<dyn WriteBatches> = match family {
            Family::Arrow { file: true } => Box::new(FileWriter::try_new(Vec::new(), &schema)?),
            Family::Arrow { file: false } => Box::new(StreamWriter::try_new(Vec::new(), &schema)?),
            _ => parquet::writer(schema)?,
        };
        Ok(Self { fields: fields.to_vec(), export, target })
    }
}

impl WriteRows for Writer {
    fn write(&mut self, columns: &[ArrayRef], rows: usize, out: &mut Vec<u8>) -> Result<()> {
        out.append(self.target.put(Some(&exported(self.export, &self.fields, columns, rows)?))?);
        Ok(())
    }

    fn finish(&mut self, _: &Epilogue, out: &mut Vec<u8>) -> Result<()> {
        out.append(self.target.put(None)?);
        Ok(())
    }
}
