//! Makes a part of inserted rows.

use arrow::array::RecordBatch;
use pando_types::{Result, fail};

use crate::compiled::evaluate_all;
use crate::merge::Purpose;
use crate::part::writer::{PartWriter, Shape, StripeEncoder};
use crate::partition::key_at;
use crate::rows::{Arranged, Rows, plain_bytes};
use crate::{CompiledSchema, Part, Place};

/// Sorts rows of one partition, applies the table's engine to them and writes them. The part is not synced.
pub fn write_part(place: &Place, schema: &CompiledSchema, batches: &[RecordBatch]) -> Result<Part> {
    let Some(first) = batches.iter().find(|batch| batch.num_rows() > 0) else {
        fail!(NO_DATA_TO_INSERT, "A new part needs at least one row");
    };
    let partition = key_at(&evaluate_all(&schema.partition_key, &first.slice(0, 1))?, 0);
    let bytes: usize = batches.iter().flat_map(RecordBatch::columns).map(|values| plain_bytes(values)).sum();
    let mut rows = Arranged::new(batches.to_vec());
    let shape = Shape::new(schema, rows.len() as u64, bytes as u64);
    schema.sort_and_reduce(&mut rows, Purpose::Insert)?;
    let stripe = StripeEncoder::new(schema, shape, None).stripe(&rows)?;
    let mut writer = PartWriter::create(place, schema.partition_id(&partition), partition, shape.file_per_column)?;
    writer.declare_all(schema)?;
    writer.append(stripe)?;
    writer.finish()
}
