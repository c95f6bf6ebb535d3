//! Parquet files, as batches of Arrow.

use std::io::Read;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use pando_types::{Error, Result, batch_of, error};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, LogicalType, ZstdLevel};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::TypePtr;

use super::{Batches, EXTENSION, UUID_EXTENSION, WriteBatches, unreadable};

const BATCH_ROWS: usize = 65_536;
/// A row group is held in memory until it ends, which it does at this many encoded bytes.
const ROW_GROUP_BYTES: usize = 128 << 20;

/// The index comes last, so the input waits on disk until all of it is there.
pub fn read(mut input: impl Read) -> Result<(SchemaRef, Batches<'static>)> {
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut input, &mut file)?;
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?;
    // The library reads a UUID as mere bytes, so those columns get the mark that they would have in an Arrow file.
    let marked = |(field, stored): (&FieldRef, &TypePtr)| match stored.get_basic_info().logical_type_ref() {
        Some(LogicalType::Uuid) => {
            Field::clone(field).with_metadata([(EXTENSION.into(), UUID_EXTENSION.into())].into())
        }
        _ => Field::clone(field),
    };
    let fields = builder.schema().fields().iter().zip(builder.parquet_schema().root_schema().get_fields());
    let schema = SchemaRef::new(Schema::new(fields.map(marked).collect::<Vec<_>>()));
    let batches = builder.with_batch_size(BATCH_ROWS).build().map_err(unreadable)?;
    let own = schema.clone();
    let with_marks = move |batch: RecordBatch| batch_of(own.clone(), batch.columns().to_vec(), batch.num_rows());
    Ok((schema, Box::new(batches.map(move |batch| with_marks(batch.map_err(unreadable)?)))))
}

fn unwritable(cause: parquet::errors::ParquetError) -> Error {
    error!(NOT_IMPLEMENTED, "Cannot write Parquet: {cause}")
}

pub fn writer(schema: SchemaRef) -> Result<Box<dyn WriteBatches>> {
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    Ok(Box::new(ArrowWriter::try_new(Vec::new(), schema, Some(properties.build())).map_err(unwritable)?))
}

impl WriteBatches for ArrowWriter<Vec<u8>> {
    fn put(&mut self, batch: Option<&RecordBatch>) -> Result<&mut Vec<u8>> {
        match batch {
            Some(batch) => self
                .write(batch)
                .and_then(|()| if self.in_progress_size() > ROW_GROUP_BYTES { self.flush() } else { Ok(()) }),
            None => self.finish().map(drop),
        }
        .map_err(unwritable)?;
        Ok(self.inner_mut())
    }
}
