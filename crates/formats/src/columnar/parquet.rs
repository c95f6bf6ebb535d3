//! Parquet files, as batches of Arrow.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType as Arrow, Field, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use itertools::Itertools;
use pando_types::{Error, Result, batch_of, error};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, LogicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::TypePtr;
use rayon::prelude::*;

use super::{Batches, EXTENSION, UUID_EXTENSION, WriteBatches, unreadable};

const BATCH_ROWS: usize = 65_536;
/// A row group is held in memory until it ends, which it does at this many rows or encoded bytes.
const ROW_GROUP_ROWS: usize = 1 << 20;
const ROW_GROUP_BYTES: usize = 128 << 20;
/// A dictionary that outgrows this no longer fits a core's cache, and saves little.
const DICTIONARY_BYTES: usize = 128 << 10;
/// Fewer rows than this are not worth waking other cores for.
const PARALLEL_ROWS: usize = 4096;

/// A file that several threads read, each at a place of its own.
#[derive(Clone)]
struct Shared {
    file: Arc<File>,
    length: u64,
    place: u64,
}

impl Read for Shared {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(out, self.place).inspect(|&length| self.place += length as u64)
    }
}

impl Length for Shared {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Shared {
    type T = BufReader<Self>;

    fn get_read(&self, place: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(Self { place, ..self.clone() }))
    }

    fn get_bytes(&self, place: u64, length: usize) -> Result<Bytes, ParquetError> {
        if place.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page lies beyond the end".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, place)?;
        Ok(bytes.into())
    }
}

/// Strings that are read as views are not copied out of their pages and dictionaries.
fn with_views(metadata: &ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    let viewed = |field: &FieldRef| match field.data_type() {
        Arrow::Utf8 | Arrow::LargeUtf8 => Field::clone(field).with_data_type(Arrow::Utf8View),
        Arrow::Binary | Arrow::LargeBinary => Field::clone(field).with_data_type(Arrow::BinaryView),
        _ => Field::clone(field),
    };
    let schema = Schema::new(metadata.schema().fields().iter().map(viewed).collect_vec());
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), ArrowReaderOptions::new().with_schema(schema.into()))
}

/// The index comes last, so the input waits on disk until all of it is there.
pub fn read(input: impl Read) -> Result<(SchemaRef, Batches<'static>)> {
    let mut file = tempfile::tempfile()?;
    let length = io::copy(&mut BufReader::with_capacity(1 << 18, input), &mut file)?;
    let file = Shared { file: file.into(), length, place: 0 };
    let metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(unreadable)?;
    let metadata = with_views(&metadata).unwrap_or(metadata);
    // The library reads a UUID as mere bytes, so those columns get the mark that they would have in an Arrow file.
    let marked = |(field, stored): (&FieldRef, &TypePtr)| match stored.get_basic_info().logical_type_ref() {
        Some(LogicalType::Uuid) => {
            Field::clone(field).with_metadata([(EXTENSION.into(), UUID_EXTENSION.into())].into())
        }
        _ => Field::clone(field),
    };
    let fields = metadata.schema().fields().iter().zip(metadata.parquet_schema().root_schema().get_fields());
    let schema = SchemaRef::new(Schema::new(fields.map(marked).collect::<Vec<_>>()));
    // Each core gets a reader of its own, for some of the columns.
    let is_large = metadata.metadata().file_metadata().num_rows() >= PARALLEL_ROWS as i64;
    let (count, tasks) = (schema.fields().len(), if is_large { 4 * rayon::current_num_threads() } else { 1 });
    let reader = |columns| {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
        let columns = ProjectionMask::roots(metadata.parquet_schema(), columns);
        builder.with_projection(columns).with_batch_size(BATCH_ROWS).build().map_err(unreadable)
    };
    let mut readers: Vec<_> = (0..count).chunks(count.div_ceil(tasks).max(1)).into_iter().map(reader).try_collect()?;
    let own = schema.clone();
    let mut next = move || {
        let parts = readers.par_iter_mut().map(|reader| reader.next().transpose().map_err(unreadable));
        let parts: Vec<_> = parts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        let columns = parts.iter().flat_map(RecordBatch::columns).cloned().collect();
        parts.first().map(|first| batch_of(own.clone(), columns, first.num_rows()).map_err(unreadable)).transpose()
    };
    Ok((schema, Box::new(std::iter::from_fn(move || next().transpose()))))
}

fn unwritable(cause: ParquetError) -> Error {
    error!(NOT_IMPLEMENTED, "Cannot write Parquet: {cause}")
}

struct Writer {
    file: SerializedFileWriter<Vec<u8>>,
    groups: ArrowRowGroupWriterFactory,
    /// Those of the row group that is being written.
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
}

pub fn writer(schema: SchemaRef) -> Result<Box<dyn WriteBatches>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES);
    let whole = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()));
    let (file, groups) = whole.and_then(ArrowWriter::into_serialized_writer).map_err(unwritable)?;
    Ok(Box::new(Writer { file, groups, columns: Vec::new(), rows: 0 }))
}

impl Writer {
    /// How many columns a core takes at least.
    fn share(&self) -> usize {
        if self.rows < PARALLEL_ROWS { usize::MAX } else { 1 }
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<(), ParquetError> {
        if self.rows == 0 {
            self.columns = self.groups.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        self.rows += batch.num_rows();
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let leaves: Vec<_> = columns.map(|(field, column)| compute_leaves(field, column)).flatten_ok().try_collect()?;
        let share = self.share();
        self.columns
            .par_iter_mut()
            .zip(&leaves)
            .with_min_len(share)
            .try_for_each(|(column, leaf)| column.write(leaf))?;
        let bytes: usize = self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        if self.rows >= ROW_GROUP_ROWS || bytes > ROW_GROUP_BYTES { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<(), ParquetError> {
        let columns = std::mem::take(&mut self.columns).into_par_iter().with_min_len(self.share());
        let chunks = columns.map(ArrowColumnWriter::close).collect::<Result<Vec<_>, _>>()?;
        if std::mem::take(&mut self.rows) > 0 {
            let mut group = self.file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }
}

impl WriteBatches for Writer {
    fn put(&mut self, batch: Option<&RecordBatch>) -> Result<&mut Vec<u8>> {
        match batch {
            Some(batch) => self.write(batch),
            None => self.end_group().and_then(|()| self.file.finish().map(drop)),
        }
        .map_err(unwritable)?;
        Ok(self.file.inner_mut())
    }
}
