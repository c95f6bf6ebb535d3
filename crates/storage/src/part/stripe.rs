//! Cuts rows into granules and blocks, and encodes them. Any thread may do this, and the results are appended in order.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::Buffer;
use foldhash::HashMap;
use itertools::Itertools;
use pando_types::{Result, Value};
use parking_lot::Mutex;

use super::Part;
use crate::compiled::{CompiledIndex, compression_of, evaluate_all};
use crate::encoding::BlockEncoder;
use crate::index::{Stats, skip};
use crate::partition::key_at;
use crate::rows::{Lazy, Rows, arranged, map_in_parallel, plain_bytes, take};
use crate::ttl::Expiry;
use crate::{Column, ColumnId, CompiledSchema};

/// Unless the table's `index_granularity` says otherwise.
pub const GRANULE_ROWS: usize = 8192;
/// Wide rows make granules and blocks shorter, which bounds the memory that a scan or a merge holds.
const GRANULE_BYTES: usize = 10 << 20;
/// Long enough for a dictionary to find repeats, and short enough for a decoded column to stay in the cache.
const BLOCK_ROWS: usize = 65_536;
const BLOCK_BYTES: usize = 32 << 20;

/// How a part of some size is cut up.
#[derive(Clone, Copy)]
pub struct Shape {
    pub granule_rows: usize,
    pub block_rows: usize,
}

/// One file takes one sync, but a mutation must copy the columns that it leaves alone. So a part has a file for each
/// column from some uncompressed size on: the table's own, or else `usual`.
pub fn is_wide(schema: &CompiledSchema, plain_bytes: u64, usual: usize) -> bool {
    plain_bytes >= schema.number_setting("min_bytes_for_wide_part").unwrap_or(usual) as u64
}

impl Shape {
    pub fn new(schema: &CompiledSchema, rows: u64, plain_bytes: u64) -> Self {
        let row_bytes = (plain_bytes / rows.max(1)).max(1) as usize;
        let granule_bytes =
            schema.number_setting("index_granularity_bytes").filter(|&bytes| bytes > 0).unwrap_or(GRANULE_BYTES);
        let block_rows = BLOCK_ROWS.min(BLOCK_BYTES / row_bytes).max(1);
        let granule_rows = schema.number_setting("index_granularity").unwrap_or(GRANULE_ROWS);
        let granule_rows = granule_rows.min(granule_bytes / row_bytes).clamp(1, block_rows);
        Self { granule_rows, block_rows: block_rows / granule_rows * granule_rows }
    }

    /// The rows of each granule of each block. A short remainder joins the last block.
    pub fn cut(&self, rows: usize) -> Vec<Vec<Range<usize>>> {
        let blocks = ((rows + self.block_rows / 2) / self.block_rows).max(rows.min(1));
        let block = |block: usize| {
            let end = if block + 1 == blocks { rows } else { (block + 1) * self.block_rows };
            (block * self.block_rows..end)
                .step_by(self.granule_rows)
                .map(|start| start..end.min(start + self.granule_rows))
                .collect()
        };
        (0..blocks).map(block).collect()
    }
}

/// One block of one column or skip index, ready to append.
pub struct Encoded {
    pub(super) bytes: Buffer,
    pub(super) checksum: u32,
    pub(super) plain_bytes: u64,
    pub(super) granules: Vec<Stats>,
}

impl Encoded {
    pub fn new(bytes: Vec<u8>, plain_bytes: u64, granules: Vec<Stats>) -> Self {
        Self { checksum: crc32fast::hash(&bytes), bytes: Buffer::from_vec(bytes), plain_bytes, granules }
    }

    /// A block of another part, as it is.
    pub fn copy(part: &Part, id: ColumnId, block: usize) -> Result<Self> {
        let (extent, granules) = match part.meta.columns.get(&id) {
            Some(column) => (column.blocks[block], column.granules[part.meta.granules_of(block)].to_vec()),
            None => (part.meta.indexes[&id][block], Vec::new()),
        };
        Ok(Self {
            bytes: part.read_extent(id, &extent)?,
            checksum: extent.checksum,
            plain_bytes: extent.plain_bytes,
            granules,
        })
    }
}

/// Some consecutive blocks of a part.
pub struct Stripe {
    pub blocks: Vec<Vec<Range<usize>>>,
    /// The key of each granule's first row, then that of the last row.
    pub marks: Vec<Vec<Value>>,
    pub streams: Vec<(ColumnId, Vec<Encoded>)>,
    pub expiry: Expiry,
}

/// Encodes rows. It is shared by the threads that work on one part.
pub struct StripeEncoder<'a> {
    pub schema: &'a CompiledSchema,
    pub shape: Shape,
    /// When the TTL was applied to these rows, if it was.
    expired_at: Option<u32>,
    /// Encoders that are not in use, with what they have learnt about their column.
    idle: Mutex<HashMap<ColumnId, Vec<BlockEncoder>>>,
}

impl<'a> StripeEncoder<'a> {
    pub fn new(schema: &'a CompiledSchema, shape: Shape, expired_at: Option<u32>) -> Self {
        Self { schema, shape, expired_at, idle: Mutex::default() }
    }

    /// Encodes every stored column and skip index of sorted rows.
    pub fn stripe(&self, rows: &dyn Rows) -> Result<Stripe> {
        let columns = Mutex::new(Vec::new());
        let mut stripe = self.stripe_without_columns(rows, &|id, blocks| columns.lock().push((id, blocks)))?;
        stripe.streams.extend(columns.into_inner());
        Ok(stripe)
    }

    /// The same, but each column goes to `done` as soon as it is encoded.
    pub fn stripe_without_columns(
        &self,
        rows: &dyn Rows,
        done: &(dyn Fn(ColumnId, Vec<Encoded>) + Sync),
    ) -> Result<Stripe> {
        let (schema, blocks) = (self.schema, self.shape.cut(rows.len()));
        let indexed = schema.indexes.iter().flat_map(CompiledIndex::inputs);
        let needed_again =
            schema.key_columns().chain(indexed).chain(schema.ttl.inputs()).map(|column| column.id).collect_vec();
        // Strings take longest, so they start first.
        let columns = schema.stored_columns().sorted_by_key(|column| column.ty.width().is_some()).collect_vec();
        let kept = Mutex::new(HashMap::<ColumnId, ArrayRef>::default());
        map_in_parallel(rows.len(), &columns, |column| {
            let is_kept = needed_again.contains(&column.id);
            let (values, order) = if is_kept { (rows.column(column)?, None) } else { rows.unarranged(column)? };
            let encoded = map_in_parallel(rows.len(), &blocks, |granules| {
                let block = granules[0].start..granules[granules.len() - 1].end;
                self.block(column, &arranged(values.clone(), order, block)?, granules)
            })?;
            kept.lock().extend(is_kept.then_some((column.id, values)));
            done(column.id, encoded);
            Ok(())
        })?;
        let kept = kept.into_inner();
        let rows = Lazy(rows.len(), |column: &Column| Ok(kept[&column.id].clone()));
        let streams = map_in_parallel(rows.len(), &schema.indexes, |index| self.index(index, &rows, &blocks))?;
        Ok(Stripe { marks: self.marks(&rows, &blocks)?, expiry: self.expiry(&rows)?, streams, blocks })
    }

    /// Encodes a block, whose values are just the rows that `granules` cover.
    pub fn block(&self, column: &Column, block: &dyn Array, granules: &[Range<usize>]) -> Result<Encoded> {
        let idle = self.idle.lock().get_mut(&column.id).and_then(Vec::pop);
        let mut encoder = idle.map_or_else(|| compression_of(column).map(BlockEncoder::new), Ok)?;
        let bytes = encoder.encode(block)?;
        self.idle.lock().entry(column.id).or_default().push(encoder);
        let stats = granules.iter().map(|rows| Stats::of(&block.slice(rows.start - granules[0].start, rows.len())));
        Ok(Encoded::new(bytes, plain_bytes(block) as u64, stats.collect()))
    }

    pub fn index(
        &self,
        index: &CompiledIndex,
        rows: &dyn Rows,
        blocks: &[Vec<Range<usize>>],
    ) -> Result<(ColumnId, Vec<Encoded>)> {
        let members = evaluate_all(&index.formulas, rows)?;
        let block = |granules: &Vec<_>| Encoded::new(skip::build(&index.definition, &members, granules), 0, Vec::new());
        Ok((index.definition.id, blocks.iter().map(block).collect()))
    }

    pub fn marks(&self, rows: &dyn Rows, blocks: &[Vec<Range<usize>>]) -> Result<Vec<Vec<Value>>> {
        let marked = blocks.iter().flatten().map(|granule| granule.start).chain(rows.len().checked_sub(1));
        let marked = UInt32Array::from_iter_values(marked.map(|row| row as u32));
        let marked_rows = Lazy(marked.len(), |column: &Column| take(&rows.column(column)?, &marked));
        let members = evaluate_all(&self.schema.sorting_key, &marked_rows)?;
        Ok((0..marked.len()).map(|row| key_at(&members, row)).collect())
    }

    pub fn expiry(&self, rows: &dyn Rows) -> Result<Expiry> {
        self.schema.ttl.expiry(rows, self.expired_at)
    }
}
