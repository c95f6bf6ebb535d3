//! Parquet files, as batches of Arrow.

use std::io::Read;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use pando_types::{Error, Result, error};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::{Batches, WriteBatches, unreadable};

const BATCH_ROWS: usize = 65_536;
/// A row group is held in memory until it ends, which it does at this many encoded bytes.
const ROW_GROUP_BYTES: usize = 128 << 20;

/// The index comes last, so the input waits on disk until all of it is there.
pub fn read(mut input: impl Read) -> Result<(SchemaRef, Batches<'static>)> {
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut input, &mut file)?;
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(unreadable)?;
    let (schema, batches) =
        (builder.schema().clone(), builder.with_batch_size(BATCH_ROWS).build().map_err(unreadable)?);
    Ok((schema, Box::new(batches.map(|batch| batch.map_err(unreadable)))))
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
