//! Makes a part of inserted rows.

use arrow::array::RecordBatch;
use pando_types::{Result, fail};
use parking_lot::Mutex;

use crate::compiled::evaluate_all;
use crate::merge::Purpose;
use crate::part::writer::{PartWriter, Shape, StripeEncoder};
use crate::partition::key_at;
use crate::rows::{Arranged, Rows, map_in_parallel, plain_bytes};
use crate::{CompiledSchema, Part, Place};

/// Sorts rows of one partition, applies the table's engine to them and writes them. The part is not synced.
pub fn write_part(place: &Place, schema: &CompiledSchema, batches: &[RecordBatch]) -> Result<Part> {
    let Some(first) = batches.iter().find(|batch| batch.num_rows() > 0) else {
        fail!(NO_DATA_TO_INSERT, "A new part needs at least one row");
    };
    let partition = key_at(&evaluate_all(&schema.partition_key, &first.slice(0, 1))?, 0);
    let mut rows = Arranged::new(batches.to_vec());
    let measure =
        |batch: &RecordBatch| Ok(batch.columns().iter().map(|values| plain_bytes(values) as u64).sum::<u64>());
    let bytes = map_in_parallel(rows.len(), batches, measure)?.into_iter().sum();
    let shape = Shape::new(schema, rows.len() as u64, bytes, true);
    schema.sort_and_reduce(&mut rows, Purpose::Insert)?;
    let mut writer = PartWriter::create(place, schema.partition_id(&partition), partition, shape.file_per_column)?;
    writer.declare_all(schema)?;
    // The disk works on each column while the next is encoded.
    let (writer, encoder) = (Mutex::new(writer), StripeEncoder::new(schema, shape, None));
    let rest = encoder.stripe_without_columns(&rows, &|id, blocks| writer.lock().append_stream(id, blocks))?;
    let mut writer = writer.into_inner();
    writer.append(rest)?;
    writer.finish()
}
