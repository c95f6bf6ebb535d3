//! Makes a part of inserted rows.

use std::sync::mpsc;

use arrow::array::RecordBatch;
use pando_types::{Result, fail};

use crate::compiled::evaluate_all;
use crate::merge::Purpose;
use crate::part::stripe::{Shape, StripeEncoder, is_wide};
use crate::part::writer::PartWriter;
use crate::partition::key_at;
use crate::rows::{Arranged, PARALLEL_ROWS, Rows, map_in_parallel, plain_bytes};
use crate::{CompiledSchema, Part, Place};

/// From this uncompressed size on, a part has a file for each column. A client waits for each one's sync, and the part
/// is soon merged.
const WIDE_BYTES: usize = 256 << 20;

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
    let shape = Shape::new(schema, rows.len() as u64, bytes);
    schema.sort_and_reduce(&mut rows, Purpose::Insert)?;
    let mut writer =
        PartWriter::create(place, schema.partition_id(&partition), partition, is_wide(schema, bytes, WIDE_BYTES))?;
    writer.declare_all(schema)?;
    let encoder = StripeEncoder::new(schema, shape, None);
    if rows.len() < PARALLEL_ROWS {
        writer.append(encoder.stripe(&rows)?)?;
        return writer.finish();
    }
    // This thread writes each column, and waits for the disk, while the cores encode the next.
    let ((sender, columns), mut rest) = (mpsc::channel(), None);
    rayon::in_place_scope(|scope| {
        let (encoder, rows, rest) = (&encoder, &rows, &mut rest);
        scope.spawn(move |_| {
            *rest = Some(encoder.stripe_without_columns(rows, &|id, blocks| drop(sender.send((id, blocks)))))
        });
        columns.into_iter().try_for_each(|(id, blocks)| writer.append_stream(id, blocks))
    })?;
    writer.append(rest.expect("a scope waits for its work")?)?;
    writer.finish()
}
