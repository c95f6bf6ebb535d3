//! Writes a part in stripes: some rows are encoded, on any thread, and the results are appended in order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::Buffer;
use foldhash::HashMap;
use itertools::Itertools;
use pando_types::{DataType, Result, Value, fail};
use parking_lot::Mutex;

use super::Part;
use super::meta::{Extent, META_FILE, Meta, StoredColumn, stream_file};
use crate::compiled::{CompiledIndex, compression_of, evaluate_all};
use crate::encoding::BlockEncoder;
use crate::index::{Stats, skip};
use crate::partition::key_at;
use crate::rows::{Lazy, PARALLEL_ROWS, Rows, arranged, map_in_parallel, plain_bytes, take};
use crate::ttl::Expiry;
use crate::{Column, ColumnId, CompiledSchema, Place};

/// Unless the table's `index_granularity` says otherwise.
pub const GRANULE_ROWS: usize = 8192;
/// Wide rows make granules and blocks shorter, which bounds the memory that a scan or a merge holds.
const GRANULE_BYTES: usize = 10 << 20;
/// Long enough for a dictionary to find repeats, and short enough for a decoded column to stay in the cache.
const BLOCK_ROWS: usize = 65_536;
const BLOCK_BYTES: usize = 32 << 20;
/// One file takes one sync, but a mutation must copy the columns that it leaves alone. These are the uncompressed sizes
/// from which a part has a file for each column. A client waits for an insert's syncs, and its part is soon merged.
const INSERTED_WIDE_BYTES: usize = 256 << 20;
const MERGED_WIDE_BYTES: usize = 32 << 20;

/// How a part of some size is cut up.
#[derive(Clone, Copy)]
pub struct Shape {
    pub granule_rows: usize,
    pub block_rows: usize,
    pub file_per_column: bool,
}

impl Shape {
    pub fn new(schema: &CompiledSchema, rows: u64, plain_bytes: u64, is_inserted: bool) -> Self {
        let row_bytes = (plain_bytes / rows.max(1)).max(1) as usize;
        let granule_bytes =
            schema.number_setting("index_granularity_bytes").filter(|&bytes| bytes > 0).unwrap_or(GRANULE_BYTES);
        let block_rows = BLOCK_ROWS.min(BLOCK_BYTES / row_bytes).max(1);
        let granule_rows = schema.number_setting("index_granularity").unwrap_or(GRANULE_ROWS);
        let granule_rows = granule_rows.min(granule_bytes / row_bytes).clamp(1, block_rows);
        let wide_from = schema.number_setting("min_bytes_for_wide_part").unwrap_or(if is_inserted {
            INSERTED_WIDE_BYTES
        } else {
            MERGED_WIDE_BYTES
        });
        Self {
            granule_rows,
            block_rows: block_rows / granule_rows * granule_rows,
            file_per_column: plain_bytes >= wide_from as u64,
        }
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
    bytes: Buffer,
    checksum: u32,
    plain_bytes: u64,
    granules: Vec<Stats>,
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
        let mut stripe = self.stripe_without_columns(rows, &|id, blocks| {
            columns.lock().push((id, blocks));
            Ok(())
        })?;
        stripe.streams.extend(columns.into_inner());
        Ok(stripe)
    }

    /// The same, but each column goes to `done` as soon as it is encoded.
    pub fn stripe_without_columns(
        &self,
        rows: &dyn Rows,
        done: &(dyn Fn(ColumnId, Vec<Encoded>) -> Result<()> + Sync),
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
            done(column.id, encoded)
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

/// Appends stripes to a new part. Dropping it unfinished removes what it wrote.
pub struct PartWriter {
    place: Place,
    meta: Meta,
    /// Each open file by name, with its length so far.
    files: BTreeMap<String, (BufWriter<Box<dyn Write + Send>>, u64)>,
    finished: bool,
}

impl PartWriter {
    pub fn create(
        place: &Place,
        partition_id: String,
        partition_value: Vec<Value>,
        file_per_column: bool,
    ) -> Result<Self> {
        claim(place, file_per_column)?;
        let meta = Meta {
            partition_id,
            partition_value,
            file_per_column,
            granule_starts: vec![0],
            block_starts: vec![0],
            marks: Vec::new(),
            columns: BTreeMap::new(),
            indexes: BTreeMap::new(),
            expiry: Expiry::EMPTY,
        };
        Ok(Self { place: place.clone(), meta, files: BTreeMap::new(), finished: false })
    }

    /// A writer of another part in the same partition.
    pub fn beside(part: &Part, place: &Place, file_per_column: bool) -> Result<Self> {
        Self::create(place, part.meta.partition_id.clone(), part.meta.partition_value.clone(), file_per_column)
    }

    /// Says that stripes will hold this column, or with no type, this skip index.
    pub fn declare(&mut self, id: ColumnId, ty: Option<&DataType>) -> Result<()> {
        match ty {
            Some(ty) => drop(
                self.meta.columns.insert(id, StoredColumn { ty: ty.clone(), blocks: Vec::new(), granules: Vec::new() }),
            ),
            None => drop(self.meta.indexes.insert(id, Vec::new())),
        }
        self.write(&stream_file(id), &[]).map(drop)
    }

    pub fn declare_all(&mut self, schema: &CompiledSchema) -> Result<()> {
        schema.stored_columns().try_for_each(|column| self.declare(column.id, Some(&column.ty)))?;
        schema.indexes.iter().try_for_each(|index| self.declare(index.definition.id, None))
    }

    /// Shares a column or skip index with a part that has the same blocks, and a file per column.
    pub fn link(&mut self, source: &Part, id: ColumnId) -> Result<()> {
        self.meta.columns.extend(source.meta.columns.get(&id).map(|column| (id, column.clone())));
        self.meta.indexes.extend(source.meta.indexes.get(&id).map(|extents| (id, extents.clone())));
        source.link_file(&stream_file(id), &self.place.path)
    }

    /// Makes a stripe of each item and appends it. Items are taken one for each core and at most `at_once`, which bounds
    /// the memory in use, and one lot is written while the next is encoded.
    pub fn append_each<T: Sync>(
        &mut self,
        items: &[T],
        rows: u64,
        at_once: usize,
        cancel: &AtomicBool,
        encode: impl Fn(&T) -> Result<Stripe> + Sync,
    ) -> Result<()> {
        let mut ready = Vec::new();
        for lot in
            items.chunks(if rows < PARALLEL_ROWS as u64 { 1 } else { at_once.clamp(1, rayon::current_num_threads()) })
        {
            check_cancelled(cancel)?;
            let encode_lot = || map_in_parallel(rows as usize, lot, &encode);
            let append_ready = || ready.drain(..).try_for_each(|stripe| self.append(stripe));
            let (encoded, appended) = if rows < PARALLEL_ROWS as u64 {
                (encode_lot(), { append_ready }())
            } else {
                rayon::join(encode_lot, append_ready)
            };
            ready = appended.and(encoded)?;
        }
        ready.into_iter().try_for_each(|stripe| self.append(stripe))
    }

    pub fn append(&mut self, stripe: Stripe) -> Result<()> {
        if stripe.blocks.is_empty() {
            return Ok(());
        }
        let meta = &mut self.meta;
        let first_row = meta.rows();
        for granules in &stripe.blocks {
            meta.granule_starts.extend(granules.iter().map(|granule| first_row + granule.end as u64));
            meta.block_starts.push(meta.granules() as u32);
        }
        assert!(meta.marks.pop().iter().chain(&stripe.marks).is_sorted(), "a part's rows are in key order");
        meta.marks.extend(stripe.marks);
        meta.expiry = meta.expiry.union(stripe.expiry);
        stripe.streams.into_iter().try_for_each(|(id, blocks)| self.append_stream(id, blocks))
    }

    /// Some blocks of one column or skip index.
    pub fn append_stream(&mut self, id: ColumnId, blocks: Vec<Encoded>) -> Result<()> {
        for Encoded { bytes, checksum, plain_bytes, granules } in blocks {
            let offset = self.write(&stream_file(id), &bytes)?;
            let extent = Extent { offset, length: bytes.len() as u32, checksum, plain_bytes };
            match self.meta.columns.get_mut(&id) {
                Some(column) => {
                    column.blocks.push(extent);
                    column.granules.extend(granules);
                }
                None => self.meta.indexes.entry(id).or_default().push(extent),
            }
        }
        Ok(())
    }

    /// Appends to the named file, or to the only one, and says where the bytes start.
    fn write(&mut self, name: &str, bytes: &[u8]) -> Result<u64> {
        let name = if self.meta.file_per_column { name } else { "" };
        let (file, length) = match self.files.entry(name.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                new.insert((BufWriter::new(self.place.disk.create(&super::file_path(&self.place.path, name))?), 0))
            }
        };
        file.write_all(bytes)?;
        Ok(std::mem::replace(length, *length + bytes.len() as u64))
    }

    pub fn finish(mut self) -> Result<Part> {
        let description = self.meta.to_bytes();
        self.write(META_FILE, &description)?;
        self.files.values_mut().try_for_each(|(file, _)| file.flush())?;
        self.finished = true;
        Ok(Part::new(self.place.clone(), Arc::new(self.meta.clone()), description.len() as u64))
    }
}

impl Drop for PartWriter {
    fn drop(&mut self) {
        if !self.finished {
            discard(&self.place);
        }
    }
}

pub fn check_cancelled(cancel: &AtomicBool) -> Result<()> {
    if cancel.load(Ordering::Relaxed) {
        fail!(ABORTED, "The work on a part was cancelled");
    }
    Ok(())
}

/// Makes sure that nothing is at `place` yet, so that cleaning up after a failure removes nothing but our own.
pub(super) fn claim(place: &Place, as_folder: bool) -> Result<()> {
    if place.disk.exists(&place.path)? {
        fail!(DUPLICATE_DATA_PART, "Cannot write a part at {}: something is there already", place.path.display());
    }
    if as_folder {
        place.disk.create_dir(&place.path)?;
    }
    Ok(())
}

pub(super) fn discard(place: &Place) {
    if let Err(error) = place.disk.remove(&place.path) {
        tracing::warn!("Cannot remove the unfinished part {}: {error}", place.path.display());
    }
}
